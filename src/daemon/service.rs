//! `iocsync run`: keeps the tasks at work, and answers signals, edits and other commands.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, MissedTickBehavior};

use super::control::{self, Request};
use super::housekeeping::Housekeeping;
use super::tasks::{Handles, TaskSet};
use super::watch::Watch;
use super::{Engine, systemd};
use crate::config::Config;
use crate::inspect::Status;
use crate::model::{Allowance, HOUR};
use crate::server::Server;
use crate::store::lock;
use crate::sys::blocking;
use crate::sys::clock::Clock;
use crate::sys::signals::{self, Signal};
use crate::sys::text::count;

/// How often the store is asked, without writing, what other processes have done.
const TICK: Duration = Duration::from_millis(250);
const STATUS_LINE: Duration = Duration::from_secs(2);

struct Service {
    engine: Engine,
    tasks: TaskSet,
    server: Server,
    /// The tasks's handles as they are now, for the server's webhooks.
    handles: tokio::sync::watch::Sender<Handles>,
    watch: Watch,
    /// What the watched files held when they were last loaded.
    loaded: String,
    /// Why the last edit was refused.
    refusal: Option<String>,
    allowances: Vec<Allowance>,
    last_request: i64,
    /// The journal's head and the lists' revision, to notice a backfill beside us.
    progress: (u64, u64),
    housekeeping: Housekeeping,
    status_line: (Instant, String),
}

pub async fn run(config: Arc<Config>, clock: Clock) -> Result<()> {
    let mut signals = signals::listen(true)?;
    let _lock = lock::require(&config.state_dir, "run").await?;
    let mut service = Service::start(control::as_owner(&config).await?, clock).await?;
    systemd::ready();

    let mut activity = service.watch.activity();
    let watchdog = systemd::watchdog_interval();
    let [mut tick, mut feed] = [TICK, watchdog.unwrap_or(HOUR)].map(tokio::time::interval);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let result = loop {
        tokio::select! {
            signal = signals.recv() => match signal {
                Some(Signal::Reload) => service.reload().await,
                Some(Signal::PollNow) => service.engine.config.sources.keys().for_each(|name| service.tasks.handles.wake(name)),
                Some(Signal::Stop) | None => break Ok(()),
            },
            _ = activity.recv() => service.reload_if_edited().await,
            _ = feed.tick(), if watchdog.is_some() && service.is_alive() => systemd::feed_watchdog(),
            _ = tick.tick() => {
                if let Some(name) = service.tasks.crashed_task() {
                    break Err(anyhow::anyhow!("the task for `{name}` crashed; this is a bug"));
                }
                if let Err(error) = service.tick().await {
                    tracing::debug!("{error:#}");
                }
            }
        }
    };
    systemd::stopping();
    tracing::info!("stopping");
    service.tasks.stop_outdated(None).await;
    result
}

impl Service {
    async fn start(config: Arc<Config>, clock: Clock) -> Result<Self> {
        let mut watch = Watch::new();
        let loaded = watch.look(config.files()).await;
        let engine = Engine::start(config, clock).await?;
        engine.store.write(|tx| tx.set_config_error(None)).await?;
        let mut service = Self {
            allowances: engine.allowances().await?,
            housekeeping: Housekeeping::start(&engine),
            engine,
            tasks: TaskSet::default(),
            server: Server::default(),
            handles: Default::default(),
            watch,
            loaded,
            refusal: None,
            last_request: 0,
            progress: (0, 0),
            status_line: (Instant::now(), String::new()),
        };
        service.serve(&service.engine.clone()).await?;
        service.start_tasks().await?;
        service.update_status_line().await?;
        Ok(service)
    }

    async fn start_tasks(&mut self) -> Result<()> {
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
        self.server
            .configure(
                engine.config.server.as_ref(),
                &engine.config.setup(),
                &engine.store,
                Arc::new(move |source| handles.borrow().wake(source)),
            )
            .await
    }

    fn is_alive(&self) -> bool {
        !self.tasks.is_stuck() && !self.housekeeping.is_stuck()
    }

    async fn tick(&mut self) -> Result<()> {
        let (after, now) = (self.last_request, self.engine.store.clock().now());
        let seen = self.engine.store.read(move |store| {
            Ok((
                store.next_request::<Request>(after)?,
                store.allowances(now)?,
                (store.head()?, store.revision()?),
            ))
        });
        let (request, allowances, progress) = seen.await?;
        if std::mem::replace(&mut self.progress, progress) != progress {
            self.engine.store.announce_news();
        }
        // A command acts on the config that its user has just saved.
        if request.is_some() {
            self.reload_if_edited().await;
        }
        let mut reconciled = Ok(());
        if allowances != self.allowances {
            reconciled = self.engine.reconcile().await;
            self.allowances =
                if reconciled.is_ok() { allowances } else { std::mem::take(&mut self.allowances) };
        }
        if let Some((id, request)) = request {
            self.last_request = id;
            self.answer(id, reconciled.and_then(|()| Ok(request?)));
        }
        if self.housekeeping.is_due(now) {
            // Holds on sources that have left the config are released by time alone.
            self.engine.reconcile().await.unwrap_or_else(|error| tracing::error!("{error:#}"));
            self.housekeeping = Housekeeping::start(&self.engine);
        }
        if self.status_line.0.elapsed() >= STATUS_LINE {
            self.server.record_fetches(&self.engine.store).await?;
            self.update_status_line().await?;
            self.engine.store.shed_memory().await;
        }
        Ok(())
    }

    fn answer(&self, id: i64, request: Result<Request>) {
        let (engine, handles) = (self.engine.clone(), self.tasks.handles.clone());
        tokio::spawn(async move {
            let answer = async { control::perform(&engine, Some(&handles), request?).await }
                .await
                .map_err(|error| format!("{error:#}"));
            let post = |answer| engine.store.write(move |tx| tx.post_answer(id, &answer));
            while let Err(error) = post(answer.clone()).await {
                tracing::error!("cannot answer a command: {error:#}");
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
        });
    }

    async fn update_status_line(&mut self) -> Result<()> {
        self.status_line.0 = Instant::now();
        let status = Status::read(&self.engine.config.setup(), &self.engine.store).await?;
        let line = status.problems.first().cloned().unwrap_or("all is well".into());
        if line != self.status_line.1 {
            systemd::status(&line);
            self.status_line.1 = line;
        }
        Ok(())
    }

    async fn reload_if_edited(&mut self) {
        // A refused config may have named a file that has come since, and that we do not watch.
        if self.watch.look(self.engine.config.files()).await != self.loaded || self.refusal.is_some() {
            self.reload().await;
        }
    }

    async fn reload(&mut self) {
        systemd::reloading();
        self.loaded = self.watch.look(self.engine.config.files()).await;
        let files = self.engine.config.files();
        let refusal = self.replace_config().await.err().map(|error| format!("{error:#}"));
        if self.engine.config.files() != files {
            self.loaded = self.watch.look(self.engine.config.files()).await;
        }
        if refusal != self.refusal {
            refusal.iter().for_each(|error| {
                tracing::error!("the edit was refused, and the old settings keep running: {error}")
            });
            let error = refusal.clone();
            let _ = self.engine.store.write(|tx| tx.set_config_error(error)).await;
        }
        self.refusal = refusal;
        systemd::ready();
    }

    async fn replace_config(&mut self) -> Result<()> {
        let (location, old) = (self.engine.config.location.clone(), self.engine.config.clone());
        let mut config = blocking(move || Config::load(&location)).await?;
        ensure!(config.state_dir == old.state_dir, "`state_dir` cannot change without a restart");
        if let (Some(api), Some(old)) = (&mut config.api, &old.api) {
            api.pinned_key.clone_from(&old.pinned_key);
        }
        let config = Arc::new(config);
        let next = Engine::assemble(config, &self.engine.store, &self.engine.store).await?;

        self.serve(&next).await?;
        self.tasks.stop_outdated(Some(&next)).await;
        if let Err(error) = next.reconcile().await {
            self.start_tasks().await?;
            self.serve(&self.engine.clone()).await?;
            bail!(error);
        }
        self.engine = next;
        // A list's own protection files are no part of the store, but it looks at them when woken.
        self.engine.store.announce_news();
        self.start_tasks().await
    }
}
