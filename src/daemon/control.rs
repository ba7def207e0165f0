//! Work that needs the lock. A command does it itself if it can take the lock, and otherwise asks the
//! daemon that has it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Engine;
use super::poller::Poller;
use super::tasks::Handles;
use crate::api::Key;
use crate::config::Config;
use crate::model::{Audit, Kind, Operation, Operator, Time};
use crate::server::ReviewOutdated;
use crate::settings::{self, Secret};
use crate::sightings;
use crate::sink::{DeliveryOutcome, RunMode};
use crate::source::{Outcome, Role};
use crate::store::lock::{self, Attempt, Lock};
use crate::store::{self, Mailbox, Pause, Store};
use crate::sys::clock::Clock;
use crate::sys::text::count;
use crate::sys::{blocking, user};

/// A command waits this long for a sink that makes no progress.
pub const SINK_STALL_TIMEOUT: Duration = Duration::from_secs(90);
/// The daemon answers after this long even if a sink is still catching up.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(120);
const ANSWER_CHECK_INTERVAL: Duration = Duration::from_millis(40);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Bring the store into line with the config and with what the operator has stored, and no more.
    Reconcile,
    /// Do the same, and then let every sink catch up.
    Deliver,
    /// Reconcile, and poll these sources.
    Poll(Vec<String>),
    /// Poll every source and read the logs, then let every sink catch up.
    Sync,

    /// Return a source to how it was at a time, or else before its last change, and pause it.
    Rollback {
        source: String,
        to: Option<Time>,
        by: Operator,
        /// The rollback is refused unless the source still has this token.
        reviewed: Option<String>,
    },
    Replay {
        sink: String,
        what: Replay,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Replay {
    Live,
    Since(Time),
    Refused,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    pub sources: BTreeMap<String, Outcome>,
    pub sinks: BTreeMap<String, DeliveryOutcome>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Why the logs could not be read, if they could not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log_error: Option<String>,
}

impl Answer {
    pub fn succeeded(&self) -> bool {
        !self.sources.values().any(|outcome| matches!(outcome, Outcome::Failed { .. }))
            && self.sinks.values().all(|report| report.error.is_none())
            && self.log_error.is_none()
    }
}

/// Carries out a request, here or in the daemon. Other processes are told that `command` holds the lock.
pub async fn execute(
    config: &Arc<Config>,
    clock: &Clock,
    command: &'static str,
    request: Request,
) -> Result<Answer> {
    loop {
        if let Attempt::Acquired(lock) = lock::acquire(&config.state_dir, command).await? {
            // The daemon's copy of the config may be written by its user, so no other process may act on it.
            if let Some(error) = &config.error_in_files {
                bail!(settings::Error::new(error));
            }
            let result = execute_here(config, clock, &lock, request).await;
            let store_error = match &result {
                Ok((_, of_polls)) => of_polls.clone(),
                Err(error) => store::is_failure(error).then(|| format!("{error:#}")),
            };
            blocking(move || lock.describe_holder(store_error.as_deref())).await;
            return Ok(result?.0);
        }
        if let Some(answer) = ask_daemon(config, request.clone()).await? {
            return Ok(answer);
        }
    }
}

/// Also returns why a poll could not be recorded, if one could not.
async fn execute_here(
    config: &Arc<Config>,
    clock: &Clock,
    lock: &Lock,
    request: Request,
) -> Result<(Answer, Option<String>)> {
    let engine = Engine::start(as_owner(config).await?, clock.clone(), lock).await?;
    let delivers = !matches!(request, Request::Reconcile | Request::Poll(_));
    let mut answer = perform(&engine, None, request).await?;
    // A receiver's address is known only once a delivery has been tried, which a list may have stopped.
    if delivers && engine.has_host_changed().await? {
        for (name, outcome) in perform(&engine, None, Request::Deliver).await?.sinks {
            if let Some(first) = answer.sinks.get_mut(&name) {
                *first = DeliveryOutcome { delivered: first.delivered + outcome.delivered, ..outcome };
            }
        }
    }
    if delivers {
        deliver_health_events(&engine, &mut answer).await?;
    }
    engine.note_progress().await?;
    engine.prune().await?;
    Ok((answer, Option::clone(&engine.store_error.current())))
}

/// Records the problems that a command has begun or ended, and sends their events.
async fn deliver_health_events(engine: &Engine, answer: &mut Answer) -> Result<()> {
    if !engine.report_health().await? {
        return Ok(());
    }
    // Every other stream sink must move past the events too, or it would seem to be behind.
    let streams = engine.config.sinks.iter().filter(|(_, sink)| !sink.type_name.is_list());
    if !streams.clone().any(|(_, sink)| sink.filter.can_admit(Kind::Health)) {
        return Ok(());
    }
    for (name, _) in streams {
        if let Some(outcome) = answer.sinks.get_mut(name).filter(|outcome| outcome.error.is_none()) {
            let more = catch_up(engine, None, name).await?;
            *outcome = DeliveryOutcome { delivered: outcome.delivered + more.delivered, error: more.error };
        }
    }
    Ok(())
}

/// Switches from root to the user who owns the state folder. The API key may be readable only by root, so it
/// is read first.
pub async fn as_owner(config: &Arc<Config>) -> Result<Arc<Config>> {
    let folder = config.state_dir.clone();
    let Some((user, group)) = blocking(move || user::other_owner(&folder)).await else {
        return Ok(config.clone());
    };
    let mut config = Config::clone(config);
    if let Some(api) = &mut config.api {
        api.pinned_key = Key::read(api).await.ok().map(|key| Secret::Inline(key.secret));
    }
    user::switch_to(user, group)?;
    Ok(Arc::new(config))
}

/// Returns `None` if the daemon stopped before it answered.
async fn ask_daemon(config: &Config, request: Request) -> Result<Option<Answer>> {
    let mailbox = Mailbox::new(&Store::create(&config.state_dir).await?);
    let id = mailbox.post_request(request).await?;
    let answer = loop {
        tokio::time::sleep(ANSWER_CHECK_INTERVAL).await;
        // The lock is checked first, so that an answer which comes just before the daemon stops is not missed.
        let folder = config.state_dir.clone();
        let is_running =
            blocking(move || lock::holder(&folder)).await.is_some_and(|holder| holder.is_daemon());
        let answer: Option<Result<Answer, String>> = mailbox.answer(id).await?;
        if answer.is_some() || !is_running {
            break answer;
        }
    };
    mailbox.forget_request(id).await?;
    answer.transpose().map_err(anyhow::Error::msg)
}

/// `running` has the daemon's tasks, if this process is the daemon.
pub async fn perform(engine: &Engine, running: Option<&Handles>, request: Request) -> Result<Answer> {
    let mut answer = Answer::default();
    let mut sinks: Vec<String> = engine.config.sinks.keys().cloned().collect();
    match request {
        Request::Reconcile => return Ok(answer),
        Request::Poll(names) => {
            for name in names.iter().filter(|name| engine.config.sources.contains_key(*name)) {
                poll_one(engine, running, name).await?;
            }
            return Ok(answer);
        }
        Request::Deliver => apply_protecting_sources(engine, running).await?,
        Request::Sync => {
            // A line that was written before the polls is a contact that came before their indicators.
            if running.is_some() {
                let _ = read_logs(engine, running).await;
            }
            answer.sources = poll_all(engine, running).await?;
            // The lists do not rest on the logs, and must not wait for them.
            answer.log_error = read_logs(engine, running).await.err().map(|error| format!("{error:#}"));
        }
        Request::Rollback { source, to, by, reviewed } => {
            let outcome = roll_back(engine, source.clone(), to, by, reviewed).await?;
            answer.sources.insert(source, outcome);
        }
        Request::Replay { sink, what } => {
            answer.notes.push(replay(engine, sink.clone(), what).await?);
            sinks = vec![sink];
        }
    }
    if running.is_none() && engine.has_host_changed().await? {
        engine.reconcile().await?;
    }
    let outcomes = join_all(sinks.iter().map(|name| catch_up(engine, running, name))).await;
    for (name, outcome) in sinks.into_iter().zip(outcomes) {
        answer.sinks.insert(name, outcome?);
    }
    Ok(answer)
}

async fn read_logs(engine: &Engine, running: Option<&Handles>) -> Result<()> {
    match running.map(|handles| &handles.logs) {
        Some(Some(logs)) => logs.catch_up().await,
        None if !engine.config.logs.is_empty() => sightings::read_once(engine.log_context()).await,
        _ => Ok(()),
    }
}

async fn catch_up(engine: &Engine, running: Option<&Handles>, sink: &str) -> Result<DeliveryOutcome> {
    let Some(handles) = running else {
        let mut worker = engine.worker(sink, RunMode::Command)?;
        return Ok(worker.drain(SINK_STALL_TIMEOUT, &CancellationToken::new()).await);
    };
    let handle = handles.sinks.get(sink).context("the daemon is reloading; try again")?;
    let late = DeliveryOutcome { delivered: 0, error: Some("it is still catching up".into()) };
    Ok(tokio::time::timeout(FLUSH_TIMEOUT, handle.flush()).await.unwrap_or(late))
}

/// Polls the sources one after another. Those that protect come first, and then those with the greatest weight, so
/// that scarce credits go to indicators.
pub async fn poll_all(engine: &Engine, running: Option<&Handles>) -> Result<BTreeMap<String, Outcome>> {
    let weight = |name: &String| engine.config.sources[name].plugin.profile().weight;
    let mut names: Vec<&String> = engine.config.sources.keys().collect();
    names.sort_by(|first, second| weight(second).total_cmp(&weight(first)));
    names.sort_by_key(|name| engine.config.sources[*name].role != Role::Protecting);
    let mut outcomes = BTreeMap::new();
    for name in names {
        outcomes.insert(name.clone(), poll_one(engine, running, name).await?);
    }
    Ok(outcomes)
}

async fn poll_one(engine: &Engine, running: Option<&Handles>, name: &str) -> Result<Outcome> {
    let outcome = match running {
        Some(handles) => handles.poll(name).await,
        None => Poller::new(engine, name)?.poll_now().await,
    };
    if engine.config.sources[name].role == Role::Protecting {
        apply_protecting_sources(engine, running).await?;
    }
    Ok(outcome)
}

/// Puts any new entries of the protecting sources in force. A daemon does that by itself, so there this waits.
async fn apply_protecting_sources(engine: &Engine, running: Option<&Handles>) -> Result<()> {
    let deadline = tokio::time::Instant::now() + FLUSH_TIMEOUT;
    while !engine.has_applied_protecting_sources().await? && tokio::time::Instant::now() < deadline {
        match running {
            Some(_) => tokio::time::sleep(ANSWER_CHECK_INTERVAL).await,
            None => return engine.reconcile().await,
        }
    }
    Ok(())
}

async fn roll_back(
    engine: &Engine,
    name: String,
    to: Option<Time>,
    by: Operator,
    reviewed: Option<String>,
) -> Result<Outcome> {
    let protection = engine.protection.clone();
    let now = engine.clock.now();
    let rolled_back = engine.store.write(move |tx| {
        let source = tx.source_writer(&name, now);
        ensure!(reviewed.is_none() || reviewed == Some(source.reader().rollback_token()?), ReviewOutdated);
        source.roll_back(to, &protection.current()).with_context(|| format!("cannot roll back `{name}`"))?;
        source.update_control(|control| control.pause = Some(Pause { since: now, by: by.clone() }))?;
        let counts = source.change_counts();
        let target = to.map_or("before its last change".into(), Time::to_rfc3339_seconds);
        tx.audit(
            Audit::new(Operation::Rollback, &format!("source {name}"), by, now)
                .with_detail(format!("to {target}: {counts}")),
        )?;
        Ok(Outcome::Polled(counts))
    });
    rolled_back.await
}

/// Queues a replay, and returns a sentence that says what was queued.
async fn replay(engine: &Engine, name: String, what: Replay) -> Result<String> {
    if Config::find_by_name(&engine.config.sinks, "sink", &name)?.type_name.is_list() {
        bail!("`{name}` is a list, which has no events; delete its file to have it written again");
    }
    let now = engine.clock.now();
    let queued = engine.store.write(move |tx| {
        let sink = tx.sink_writer(&name, now);
        Ok(match what {
            Replay::Live => format!("queued {} as added", count(sink.send_live_records()?, "live record")),
            Replay::Refused => {
                let overtaken = sink.discard_overtaken()?;
                let mut note = format!("queued {}", count(sink.retry_refused()?, "refused event"));
                if overtaken > 0 {
                    note += &format!(
                        ", and dropped {overtaken} that a later event of the same record has overtaken"
                    );
                }
                note
            }
            Replay::Since(since) => match sink.rewind(since)? {
                Some(first) => format!(
                    "replaying from {}, the journal's first change in that range",
                    first.to_rfc3339_seconds()
                ),
                None => "the journal holds no change in that range".into(),
            },
        })
    });
    queued.await
}
