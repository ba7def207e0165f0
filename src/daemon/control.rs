//! Work that needs the lock. A command does it itself if it can take the lock, and otherwise asks the daemon that has.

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
use crate::model::{MINUTE, Time};
use crate::settings::Secret;
use crate::sink::DeliveryOutcome;
use crate::source::Outcome;
use crate::store::{Store, lock};
use crate::sys::clock::Clock;
use crate::sys::text::count;
use crate::sys::{blocking, user};

/// How long a single run waits for a sink that makes no progress.
pub const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Bring the store into line with the config and the allowances, and no more.
    Reconcile,
    /// The same, then let every sink catch up.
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

/// `command` is what another process is told holds the lock.
pub async fn execute(
    config: &Arc<Config>,
    clock: &Clock,
    command: &'static str,
    request: Request,
) -> Result<Answer> {
    loop {
        if let Ok(_lock) = lock::acquire(&config.state_dir, command).await? {
            let engine = Engine::start(as_owner(config).await?, clock.clone()).await?;
            let answer = perform(&engine, None, request).await?;
            engine.prune().await?;
            return Ok(answer);
        }
        if let Some(answer) = ask(config, clock, request.clone()).await? {
            return Ok(answer);
        }
    }
}

/// Becomes the owner of the state folder, if we are root and it is the service's. The key may be root's alone, so it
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

/// `None` if the daemon stopped before it answered.
async fn ask(config: &Config, clock: &Clock, request: Request) -> Result<Option<Answer>> {
    let store = Store::create(&config.state_dir, clock.clone()).await?;
    let id = store.write(move |tx| tx.post_request(&request)).await?;
    let answer = loop {
        tokio::time::sleep(Duration::from_millis(40)).await;
        let folder = config.state_dir.clone();
        let (answer, running) = store
            .read(move |store| Ok((store.answer::<Result<Answer, String>>(id)?, lock::holder(&folder))))
            .await?;
        if answer.is_some() || !running.is_some_and(|holder| holder.is_daemon()) {
            break answer;
        }
    };
    store.write(move |tx| tx.forget_request(id)).await?;
    answer.transpose().map_err(anyhow::Error::msg)
}

/// `running` are the daemon's tasks, if this is the daemon.
pub(super) async fn perform(engine: &Engine, running: Option<&Handles>, request: Request) -> Result<Answer> {
    let mut answer = Answer::default();
    let mut sinks: Vec<String> = engine.config.sinks.keys().cloned().collect();
    match request {
        Request::Reconcile => return Ok(answer),
        Request::Deliver => {}
        Request::Sync => answer.sources = poll_all(engine, running).await?,
        Request::Approve { source } => {
            let settings = engine.config.sources.get(&source).map(|settings| settings.digest.clone());
            let approve = engine.store.write(move |tx| {
                // They were found under other settings, which may have asked for more.
                if settings != Some(tx.source_status(&source)?.settings) {
                    tx.forget_held_additions(&source)?;
                }
                tx.release(&source)?;
                tx.acknowledge_gaps(&source)?;
                Ok((source, Outcome::Polled(tx.tally())))
            });
            answer.sources.extend([approve.await?]);
        }
        Request::Replay { sink, what } => {
            answer.notes.push(replay(engine, sink.clone(), what).await?);
            sinks = vec![sink];
        }
    }
    let flush = |name: String| async move {
        let report = match running {
            Some(handles) => {
                let handle = handles.sinks.get(&name).context("the daemon is reloading; try again")?;
                let late = DeliveryOutcome { delivered: 0, error: Some("it is still catching up".into()) };
                tokio::time::timeout(MINUTE * 2, handle.flush()).await.unwrap_or(late)
            }
            None => engine.worker(&name, false)?.drain(PATIENCE, &CancellationToken::new()).await,
        };
        Ok((name, report))
    };
    answer.sinks = join_all(sinks.into_iter().map(flush)).await.into_iter().collect::<Result<_>>()?;
    Ok(answer)
}

/// One after another, weightiest first, so that scarce credits go to indicators.
pub async fn poll_all(engine: &Engine, running: Option<&Handles>) -> Result<BTreeMap<String, Outcome>> {
    let mut sources: Vec<_> =
        engine.config.sources.iter().map(|(name, source)| (source.plugin.profile().weight, name)).collect();
    sources.sort_by(|a, b| b.0.total_cmp(&a.0));
    let mut outcomes = BTreeMap::new();
    for (_, name) in sources {
        let outcome = match running {
            Some(handles) => handles.poll(name).await,
            None => Poller::new(engine, name)?.poll_now().await,
        };
        outcomes.insert(name.clone(), outcome);
    }
    Ok(outcomes)
}

async fn replay(engine: &Engine, sink: String, what: Replay) -> Result<String> {
    if Config::named(&engine.config.sinks, "sink", &sink)?.stream_filter().is_none() {
        bail!("`{sink}` is a list, which has no events; delete its file to have it written again");
    }
    let queued = engine.store.write(move |tx| {
        Ok(match what {
            Replay::Live => format!("queued {} as added", count(tx.send_live_records(&sink)?, "live record")),
            Replay::Refused => format!("queued {}", count(tx.retry_refusals(&sink)?, "refused event")),
            Replay::Since(since) => match tx.rewind(&sink, since)? {
                Some(first) => format!(
                    "replaying from {}, the journal's first change in that range",
                    first.with_seconds()
                ),
                None => "the journal holds no change in that range".into(),
            },
        })
    });
    queued.await
}
