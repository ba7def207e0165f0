//! The running daemon. It keeps the tasks at work, and answers edits of the config and requests from other commands.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior};

use super::control::{self, Request};
use super::engine::StoredRules;
use super::heartbeat::Heartbeat;
use super::housekeeping::Housekeeping;
use super::operations::Operations;
use super::tasks::{Handles, TaskSet};
use super::watch::FileWatcher;
use super::{Engine, systemd};
use crate::config::Config;
use crate::server::{Backend, Server};
use crate::store::Mailbox;
use crate::store::lock::Lock;
use crate::sys::blocking;
use crate::sys::clock::Clock;
use crate::sys::signals::Signal;
use crate::sys::text::count;

/// The service reads the store this often, to see what other processes have done.
const TICK_INTERVAL: Duration = Duration::from_millis(250);
const STATUS_LINE_INTERVAL: Duration = Duration::from_secs(2);
const ANSWER_RETRY_INTERVAL: Duration = Duration::from_secs(5);
/// No reload or reconcile takes this long, so a service that has been busy for longer is stuck.
const LONGEST_BUSY_TIME: Duration = Duration::from_mins(15);

/// Tells the watchdog whether the daemon is alive, also while the service is busy.
#[derive(Clone)]
pub struct Liveness {
    last_round: Heartbeat,
    has_stuck_task: watch::Receiver<bool>,
}

impl Liveness {
    pub fn is_alive(&self) -> bool {
        self.last_round.silence() < LONGEST_BUSY_TIME && !*self.has_stuck_task.borrow()
    }
}

/// How far the store has come. It changes when a backfill beside the daemon writes, for example.
#[derive(Clone, Copy, Default, PartialEq)]
struct StoreProgress {
    head: u64,
    revision: u64,
    last_added: crate::model::Time,
}

pub struct Service {
    engine: Engine,
    lock: Lock,
    /// The error of the store that the lock file shows.
    store_error: Arc<Option<String>>,
    /// This runs apart, because it may have to wait for a long merge.
    health_report: Option<JoinHandle<()>>,
    tasks: TaskSet,
    server: Server,
    /// The handles of the tasks that are running now, for the server's webhooks.
    handles: watch::Sender<Handles>,
    watcher: FileWatcher,
    /// The digest of the watched files when they were last loaded.
    loaded_digest: String,
    /// Why the last edit of the config was not accepted.
    config_error: Option<String>,
    /// A full disk can keep the store from learning of a typo, or that it has been mended.
    is_config_error_stored: bool,
    /// What the store was last reconciled with.
    stored_rules: StoredRules,
    /// The attempt is repeated on every tick, so only its first failure is logged.
    reconcile_is_failing: bool,
    last_request: i64,
    progress: StoreProgress,
    housekeeping: Housekeeping,
    status_line: String,
    status_line_updated: Instant,
    last_round: Heartbeat,
    has_stuck_task: watch::Sender<bool>,
}

impl Service {
    pub async fn start(config: Arc<Config>, clock: Clock, lock: &Lock) -> Result<Self> {
        let mut watcher = FileWatcher::new();
        let loaded_digest = watcher.watch_and_digest(config.files()).await;
        let engine = Engine::start(config, clock, lock).await?;
        let config_error = engine.config.error_in_files.clone();
        let stored_error = config_error.clone();
        engine.store.write(|tx| tx.set_config_error(stored_error)).await?;
        let mut service = Self {
            stored_rules: engine.stored_rules().await?,
            lock: lock.clone(),
            store_error: Arc::default(),
            health_report: None,
            housekeeping: Housekeeping::start(&engine),
            engine,
            tasks: TaskSet::default(),
            server: Server::default(),
            handles: watch::Sender::default(),
            watcher,
            loaded_digest,
            config_error,
            is_config_error_stored: true,
            reconcile_is_failing: false,
            last_request: 0,
            progress: StoreProgress::default(),
            status_line: String::new(),
            status_line_updated: Instant::now(),
            last_round: Heartbeat::new(),
            has_stuck_task: watch::Sender::default(),
        };
        service.serve(&service.engine.clone()).await?;
        service.save_config().await;
        service.start_tasks()?;
        if let Err(error) = service.update_status_line().await {
            service.ensure_state_is_in_place().await?;
            return Err(error);
        }
        Ok(service)
    }

    pub fn liveness(&self) -> Liveness {
        Liveness { last_round: self.last_round.clone(), has_stuck_task: self.has_stuck_task.subscribe() }
    }

    /// Runs until a task crashes or the state is deleted, and returns that error. It may be cancelled at any point, to stop the daemon.
    pub async fn run(&mut self, signals: &mut mpsc::UnboundedReceiver<Signal>) -> anyhow::Error {
        let mut file_activity = self.watcher.activity();
        let mut ticks = tokio::time::interval(TICK_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            if let Some(name) = self.tasks.crashed_task() {
                return anyhow!("the task for `{name}` crashed; this is a bug");
            }
            if let Err(error) = self.ensure_state_is_in_place().await {
                return error
                    .context("stopping, so that no list is written from state that nobody else can see");
            }
            self.last_round.beat();
            self.has_stuck_task.send_replace(self.tasks.is_stuck() || self.housekeeping.is_stuck());
            tokio::select! {
                Some(signal) = signals.recv() => match signal {
                    Signal::Reload => self.reload().await,
                    Signal::PollNow => self.tasks.handles.wake_all(),
                    Signal::Stop => {}
                },
                _ = file_activity.recv() => self.reload_if_edited().await,
                _ = ticks.tick() => {
                    if let Err(error) = self.tick().await {
                        tracing::debug!("{error:#}");
                    }
                }
            }
        }
    }

    pub async fn stop(&mut self) {
        self.tasks.stop_outdated(None).await;
    }

    async fn ensure_state_is_in_place(&self) -> Result<()> {
        let lock = self.lock.clone();
        blocking(move || lock.ensure_in_place()).await?;
        self.engine.store.ensure_in_place().await
    }

    /// Leaves a copy of the config for the commands, and the next start, that run while its files have a typo.
    async fn save_config(&self) {
        let config = self.engine.config.clone();
        if let Err(error) = blocking(move || config.save_as_running()).await {
            tracing::warn!("{error:#}");
        }
    }

    fn start_tasks(&mut self) -> Result<()> {
        // A removed source could never clear the error. A source that still fails sets it again within seconds.
        self.engine.store_error.replace(Arc::default());
        self.tasks.start_missing(&self.engine)?;
        self.handles.send_replace(self.tasks.handles.clone());
        let config = &self.engine.config;
        tracing::info!(
            "running {} and {}",
            count(config.sources.len(), "source"),
            count(config.sinks.len(), "sink")
        );
        Ok(())
    }

    async fn serve(&mut self, engine: &Engine) -> Result<()> {
        let handles = self.handles.subscribe();
        let (config, store, clock) = (engine.config.clone(), engine.store.clone(), engine.clock.clone());
        let backend = Backend {
            perform: Arc::new(move |action, by| {
                let operations =
                    Operations { config: config.clone(), store: store.clone(), clock: clock.clone(), by };
                Box::pin(async move { operations.perform(action).await })
            }),
            setup: engine.setup.clone(),
            store: engine.store.clone(),
            clock: engine.clock.clone(),
            protection: engine.protection.clone(),
            changes: engine.notifier.clone(),
            trigger_poll: Arc::new(move |source| handles.borrow().wake(source)),
        };
        self.server.configure(engine.config.server.as_ref(), backend).await
    }

    async fn tick(&mut self) -> Result<()> {
        // The requests are read first, so that any allowance which was stored before them is seen too. They share one reconcile.
        let posted = Mailbox::new(&self.engine.store).requests_after::<Request>(self.last_request).await?;
        self.notify_sinks_of_progress().await?;
        self.show_store_error().await;
        // These requests follow something that their command has stored, such as an approval.
        let needs_reconcile = posted.iter().any(|posted| {
            matches!(posted.request, Ok(Request::Deliver | Request::Reconcile | Request::Poll(_)))
        });
        if !posted.is_empty() {
            // A command acts on the config that its user has just saved.
            self.reload_if_edited().await;
        }
        if !self.is_config_error_stored {
            self.store_config_error().await;
        }
        let reconciled = self.reconcile_if_needed(needs_reconcile).await;
        if let Err(error) = &reconciled
            && !self.reconcile_is_failing
        {
            tracing::error!("cannot apply the allowances and blocks: {error:#}");
        }
        self.reconcile_is_failing = reconciled.is_err();
        for posted in posted {
            self.last_request = posted.id;
            let reconciled = reconciled.as_ref().map_err(|error| anyhow!("{error:#}"));
            self.spawn_answer(posted.id, reconciled.and_then(|()| Ok(posted.request?)));
        }
        if self.housekeeping.is_due(self.engine.clock.now()) {
            // This hourly reconcile keeps current the holds that no poll would, such as that of a sink's edit.
            if let Err(error) = self.engine.reconcile().await {
                tracing::error!("{error:#}");
            }
            self.housekeeping = Housekeeping::start(&self.engine);
        }
        if self.status_line_updated.elapsed() >= STATUS_LINE_INTERVAL {
            if self.engine.has_host_changed().await? {
                self.reconcile_if_needed(true).await?;
            }
            self.report_health();
            self.server.record_fetches(&self.engine.store).await?;
            self.update_status_line().await?;
            self.engine.store.release_memory().await;
        }
        Ok(())
    }

    async fn notify_sinks_of_progress(&mut self) -> Result<()> {
        let read = self.engine.store.read(|store| {
            Ok(StoreProgress {
                head: store.journal().head()?,
                revision: store.revision()?,
                last_added: store.journal().last_added()?,
            })
        });
        let progress = read.await?;
        if progress != self.progress {
            self.progress = progress;
            self.engine.notifier.notify_sinks();
            self.engine.note_progress().await?;
        }
        Ok(())
    }

    /// Shows in the lock file why polls cannot be recorded, since `status` cannot learn that from the store.
    async fn show_store_error(&mut self) {
        let error = self.engine.store_error.current();
        if error != self.store_error {
            self.store_error = error.clone();
            let lock = self.lock.clone();
            blocking(move || lock.describe_holder(error.as_deref())).await;
        }
    }

    fn report_health(&mut self) {
        if self.health_report.as_ref().is_some_and(|task| !task.is_finished()) {
            return;
        }
        let engine = self.engine.clone();
        self.health_report = Some(tokio::spawn(async move {
            if let Err(error) = engine.report_health().await {
                tracing::debug!("cannot record the problems: {error:#}");
            }
        }));
    }

    async fn reconcile_if_needed(&mut self, is_requested: bool) -> Result<()> {
        let stored_rules = self.engine.stored_rules().await?;
        if is_requested || stored_rules != self.stored_rules {
            self.engine.reconcile().await?;
            self.stored_rules = stored_rules;
            self.engine.notifier.notify_sinks();
        }
        Ok(())
    }

    fn spawn_answer(&self, id: i64, request: Result<Request>) {
        let engine = self.engine.clone();
        let handles = self.tasks.handles.clone();
        let lock = self.lock.clone();
        tokio::spawn(async move {
            let performed = async { control::perform(&engine, Some(&handles), request?).await };
            let answer = performed.await.map_err(|error| format!("{error:#}"));
            // The command reads the lock file next, which must not show an error that its own poll has just ended.
            let store_error = engine.store_error.current();
            blocking(move || lock.describe_holder(store_error.as_deref())).await;
            let mailbox = Mailbox::new(&engine.store);
            while let Err(error) = mailbox.post_answer(id, answer.clone()).await {
                tracing::error!("cannot answer a command: {error:#}");
                tokio::time::sleep(ANSWER_RETRY_INTERVAL).await;
            }
        });
    }

    async fn update_status_line(&mut self) -> Result<()> {
        self.status_line_updated = Instant::now();
        let status = self.engine.status().await?;
        let line =
            status.problems.first().map_or_else(|| status.headline().to_lowercase(), ToString::to_string);
        if line != self.status_line {
            systemd::status(&line);
            self.status_line = line;
        }
        Ok(())
    }

    async fn reload_if_edited(&mut self) {
        let digest = self.watcher.watch_and_digest(self.engine.config.files()).await;
        // An invalid config may have named a file that has appeared since, and that is not watched.
        if digest != self.loaded_digest
            || self.config_error.is_some()
            || self.engine.has_unfinished_protection()
        {
            self.reload().await;
        }
    }

    async fn reload(&mut self) {
        systemd::reloading();
        let files = self.engine.config.files();
        self.loaded_digest = self.watcher.watch_and_digest(files.clone()).await;
        let error = self.replace_config().await.err().map(|error| format!("{error:#}"));
        if self.engine.config.files() != files {
            self.loaded_digest = self.watcher.watch_and_digest(self.engine.config.files()).await;
        }
        if error != self.config_error {
            if let Some(error) = &error {
                tracing::error!("the edit was refused, and the old settings keep running: {error}");
            }
            self.config_error = error;
            self.store_config_error().await;
        }
        systemd::ready();
    }

    async fn store_config_error(&mut self) {
        let error = self.config_error.clone();
        self.is_config_error_stored = self.engine.store.write(|tx| tx.set_config_error(error)).await.is_ok();
    }

    async fn replace_config(&mut self) -> Result<()> {
        let old = self.engine.config.clone();
        let location = old.location.clone();
        let mut config = blocking(move || Config::load(&location)).await?;
        ensure!(config.state_dir == old.state_dir, "`state_dir` cannot change without a restart");
        if let (Some(api), Some(old_api)) = (&mut config.api, &old.api) {
            api.pinned_key.clone_from(&old_api.pinned_key);
        }
        let next = self.engine.with_config(Arc::new(config)).await?;

        self.serve(&next).await?;
        self.tasks.stop_outdated(Some(&next)).await;
        if let Err(error) = next.reconcile().await {
            self.start_tasks()?;
            self.serve(&self.engine.clone()).await?;
            return Err(error);
        }
        self.engine = next;
        // An edit of `remember` must take effect now, and not within the hour.
        if !old.logs.is_empty()
            && let Err(error) = crate::sightings::prune(self.engine.log_context()).await
        {
            tracing::error!("{error:#}");
        }
        self.save_config().await;
        // A list's own protection changes no record, but the list checks it when it is notified.
        self.engine.notifier.notify_sinks();
        self.start_tasks()
    }
}
