//! Work that needs the lock. A command does it itself if it can take the lock, and otherwise asks the
//! daemon that has it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Engine;
use super::poller::Poller;
use super::tasks::Handles;
use crate::api::Key;
use crate::config::Config;
use crate::model::Time;
use crate::settings::Secret;
use crate::sink::{DeliveryOutcome, RunMode};
use crate::source::Outcome;
use crate::store::lock::{self, Attempt};
use crate::store::{Mailbox, Store};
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
    /// Bring the store into line with the config and the allowances, and no more.
    Reconcile,
    /// Do the same, and then let every sink catch up.
    Deliver,
    /// Poll every source, then let every sink catch up.
    Sync,
    Approve {
        source: String,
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
}

impl Answer {
    pub fn succeeded(&self) -> bool {
        !self.sources.values().any(|outcome| matches!(outcome, Outcome::Failed { .. }))
            && self.sinks.values().all(|report| report.error.is_none())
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
            let engine = Engine::start(as_owner(config).await?, clock.clone(), &lock).await?;
            let answer = perform(&engine, None, request).await?;
            engine.prune().await?;
            return Ok(answer);
        }
        if let Some(answer) = ask_daemon(config, request.clone()).await? {
            return Ok(answer);
        }
    }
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
pub(super) async fn perform(engine: &Engine, running: Option<&Handles>, request: Request) -> Result<Answer> {
    let mut answer = Answer::default();
    let mut sinks: Vec<String> = engine.config.sinks.keys().cloned().collect();
    match request {
        Request::Reconcile => return Ok(answer),
        Request::Deliver => {}
        Request::Sync => answer.sources = poll_all(engine, running).await?,
        Request::Approve { source } => {
            let outcome = approve(engine, source.clone()).await?;
            answer.sources.insert(source, outcome);
        }
        Request::Replay { sink, what } => {
            answer.notes.push(replay(engine, sink.clone(), what).await?);
            sinks = vec![sink];
        }
    }
    let outcomes = join_all(sinks.iter().map(|name| catch_up(engine, running, name))).await;
    for (name, outcome) in sinks.into_iter().zip(outcomes) {
        answer.sinks.insert(name, outcome?);
    }
    Ok(answer)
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

/// Polls the sources one after another, with the greatest weight first, so that scarce credits go to indicators.
pub async fn poll_all(engine: &Engine, running: Option<&Handles>) -> Result<BTreeMap<String, Outcome>> {
    let weight = |name: &String| engine.config.sources[name].plugin.profile().weight;
    let mut names: Vec<&String> = engine.config.sources.keys().collect();
    names.sort_by(|first, second| weight(second).total_cmp(&weight(first)));
    let mut outcomes = BTreeMap::new();
    for name in names {
        let outcome = match running {
            Some(handles) => handles.poll(name).await,
            None => Poller::new(engine, name)?.poll_now().await,
        };
        outcomes.insert(name.clone(), outcome);
    }
    Ok(outcomes)
}

async fn approve(engine: &Engine, name: String) -> Result<Outcome> {
    let digest = engine.config.sources.get(&name).map(|settings| settings.digest.clone());
    let protection = engine.protection.clone();
    let now = engine.clock.now();
    let approved = engine.store.write(move |tx| {
        let source = tx.source_writer(&name, now);
        // The held additions were found under other settings, which may have asked for more.
        if digest != Some(source.reader().status()?.settings) {
            source.forget_held_additions()?;
        }
        source.release_held(&protection.current())?;
        source.acknowledge_gaps()?;
        Ok(Outcome::Polled(source.change_counts()))
    });
    approved.await
}

/// Queues a replay, and returns a sentence that says what was queued.
async fn replay(engine: &Engine, name: String, what: Replay) -> Result<String> {
    if Config::find_by_name(&engine.config.sinks, "sink", &name)?.stream_filter().is_none() {
        bail!("`{name}` is a list, which has no events; delete its file to have it written again");
    }
    let now = engine.clock.now();
    let queued = engine.store.write(move |tx| {
        let sink = tx.sink_writer(&name, now);
        Ok(match what {
            Replay::Live => format!("queued {} as added", count(sink.send_live_records()?, "live record")),
            Replay::Refused => format!("queued {}", count(sink.retry_refused()?, "refused event")),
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
