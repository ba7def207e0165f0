//! The daemon's tasks: one for each source and each sink, so that none can hold up another.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Engine;
use super::poller::Poller;
use crate::model::HOUR;
use crate::sink;
use crate::source::Outcome;

/// A sink has this long to finish its batch. After that the batch is abandoned, and sent again at the next start.
const GRACE: Duration = Duration::from_secs(3);
/// A source looks this often for a new key, an edited list or a clock that has jumped.
const POLL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const AFTER_STORE_ERROR: Duration = Duration::from_secs(10);

/// Ways to ask the running tasks to work now.
#[derive(Clone, Default)]
pub struct Handles {
    sources: BTreeMap<String, mpsc::Sender<oneshot::Sender<Outcome>>>,
    pub sinks: BTreeMap<String, sink::Handle>,
}

impl Handles {
    pub async fn poll(&self, source: &str) -> Outcome {
        let (sender, receiver) = oneshot::channel();
        if let Some(task) = self.sources.get(source) {
            let _ = task.send(sender).await;
        }
        receiver.await.unwrap_or(Outcome::Failed { error: "the source was stopped".into() })
    }

    /// Asks for a poll without waiting for it. One that is already asked for is not doubled.
    pub fn wake(&self, source: &str) {
        self.sources.get(source).map(|task| task.try_send(oneshot::channel().0));
    }
}

struct Task {
    /// What it was started from. It is left alone while that stays the same.
    digest: String,
    stop: CancellationToken,
    join: JoinHandle<()>,
}

impl Task {
    async fn finish(mut self, deadline: Instant) {
        self.stop.cancel();
        if tokio::time::timeout_at(deadline, &mut self.join).await.is_err() {
            self.join.abort();
            let _ = self.join.await;
        }
    }
}

/// When a loop last came round.
#[derive(Clone)]
struct Heartbeat(Arc<Mutex<Instant>>);

impl Heartbeat {
    fn new() -> Self {
        Self(Arc::new(Mutex::new(Instant::now())))
    }

    fn beat(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    fn silence(&self) -> Duration {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).elapsed()
    }
}

#[derive(Default)]
pub struct TaskSet {
    sources: BTreeMap<String, (Task, Heartbeat)>,
    sinks: BTreeMap<String, Task>,
    pub handles: Handles,
}

impl TaskSet {
    /// Stops the tasks that `next` would not start as they are, or all of them.
    pub async fn stop_outdated(&mut self, next: Option<&Engine>) {
        let keeps_source =
            |task: &Task| next.is_some_and(|engine| engine.config.polling_digest == task.digest);
        let keeps_sink = |name: &str, task: &Task| {
            next.and_then(|engine| sink_digest(engine, name)).as_ref() == Some(&task.digest)
        };
        let sources =
            self.sources.extract_if(.., |_, (task, _)| !keeps_source(task)).map(|(_, (task, _))| task);
        let sinks = self.sinks.extract_if(.., |name, task| !keeps_sink(name, task)).map(|(_, task)| task);
        let deadline = Instant::now() + GRACE;
        futures_util::future::join_all(sources.chain(sinks).map(|task| task.finish(deadline))).await;
        self.handles.sources.retain(|name, _| self.sources.contains_key(name));
        self.handles.sinks.retain(|name, _| self.sinks.contains_key(name));
    }

    /// Starts the tasks that are not running.
    pub fn start_missing(&mut self, engine: &Engine) -> Result<()> {
        for name in engine.config.sinks.keys() {
            let Some(digest) = sink_digest(engine, name).filter(|_| !self.sinks.contains_key(name)) else {
                continue;
            };
            let stop = CancellationToken::new();
            let (handle, follow) = engine.worker(name, true)?.follow(stop.clone());
            self.handles.sinks.insert(name.clone(), handle);
            self.sinks.insert(name.clone(), Task { digest, stop, join: tokio::spawn(follow) });
        }
        for name in engine.config.sources.keys() {
            if self.sources.contains_key(name) {
                continue;
            }
            let (stop, heartbeat, (sender, requests)) =
                (CancellationToken::new(), Heartbeat::new(), mpsc::channel(1));
            let polling = keep_polling(Poller::new(engine, name)?, name.clone(), requests, heartbeat.clone());
            // A poll commits batch by batch, so it can be dropped at any point.
            let polling = stop.clone().run_until_cancelled_owned(polling);
            let join = tokio::spawn(async { polling.await.unwrap_or(()) });
            self.handles.sources.insert(name.clone(), sender);
            self.sources.insert(
                name.clone(),
                (Task { digest: engine.config.polling_digest.clone(), stop, join }, heartbeat),
            );
        }
        Ok(())
    }

    /// A task that has ended by itself, which only a bug can cause.
    pub fn crashed_task(&self) -> Option<&String> {
        let sources = self.sources.iter().map(|(name, (task, _))| (name, task));
        sources.chain(&self.sinks).find(|(_, task)| task.join.is_finished()).map(|(name, _)| name)
    }

    /// Every call has a time limit, so a poll this long is stuck. A sink's steps are limited where they run.
    pub fn is_stuck(&self) -> bool {
        self.sources.values().any(|(_, heartbeat)| heartbeat.silence() > HOUR * 2)
    }
}

fn sink_digest(engine: &Engine, name: &str) -> Option<String> {
    let settings = engine.config.sinks.get(name)?;
    let sink::Context { digest, sources, .. } =
        settings.context(name, engine.config.sources_of(settings), &engine.store, true);
    // A syslog sink does not care which sources there are, and would lose its connection.
    Some(digest + &if settings.type_name == sink::Type::Syslog { String::new() } else { sources.join(",") })
}

async fn keep_polling(
    mut poller: Poller,
    source: String,
    mut requests: mpsc::Receiver<oneshot::Sender<Outcome>>,
    heartbeat: Heartbeat,
) {
    loop {
        heartbeat.beat();
        let wait = poller.tick().await.map(|wait| wait.min(POLL_CHECK_INTERVAL)).unwrap_or_else(|error| {
            tracing::error!(source, "{error:#}");
            AFTER_STORE_ERROR
        });
        tokio::select! {
            biased;
            Some(asker) = requests.recv() => drop(asker.send(poller.poll_now().await)),
            () = tokio::time::sleep(wait) => {}
        }
    }
}
