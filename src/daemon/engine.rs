//! The engine joins a config, a store and an API client. Only the holder of the lock may reconcile it or poll with it.

use std::sync::Arc;

use anyhow::Result;

use crate::api::Api;
use crate::config::Config;
use crate::inspect::{Setup, Status};
use crate::model::{Allowance, Kind, Time};
use crate::protect::{self, Protection, SharedProtection};
use crate::sink::{self, Notifier, RunMode, Worker};
use crate::store::lock::Lock;
use crate::store::{LedgerHandle, SinkHandle, Store, Tx};
use crate::sys::blocking;
use crate::sys::clock::Clock;
use crate::{settings, source};

/// Checking a larger database at every start would take seconds.
const VERIFY_UP_TO_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub struct Engine {
    pub config: Arc<Config>,
    pub setup: Arc<Setup>,
    pub store: Store,
    pub clock: Clock,
    pub api: Option<Api>,
    /// The protection in force, with the allowances. The running tasks share it across reloads.
    pub protection: SharedProtection,
    pub notifier: Notifier,
    /// The protection that the config and its files gave when the engine was assembled.
    configured_protection: Arc<Protection>,
}

/// Reads every protection file, the lists' own too, so that a bad one is a config error before anything is changed.
pub async fn load_protection(config: &Arc<Config>) -> Result<Arc<Protection>, settings::Error> {
    let config = config.clone();
    let loaded = blocking(move || {
        for sink in config.sinks.values() {
            protect::load_files(sink.protection_files())?;
        }
        protect::load(&config.protect, &config.own_hosts())
    });
    loaded.await.map(Arc::new).map_err(settings::Error::new)
}

impl Engine {
    /// Opens the store, and brings it into line with the config.
    pub async fn start(config: Arc<Config>, clock: Clock, lock: &Lock) -> Result<Self> {
        let store = Store::create_with_lock(&config.state_dir, lock).await?;
        store.verify(VERIFY_UP_TO_BYTES).await?;
        let engine = Self::assemble(config, &store, &store, &clock).await?;
        engine.reconcile().await?;
        Ok(engine)
    }

    /// Changes nothing yet. Credits are entered in `ledger`, which differs from `store` when that is a scratch copy.
    pub async fn assemble(config: Arc<Config>, store: &Store, ledger: &Store, clock: &Clock) -> Result<Self> {
        let setup = config.setup();
        let api = Api::new(config.api.as_ref(), &setup.api_needs, LedgerHandle::new(ledger), clock).await;
        Ok(Self {
            api: api.map_err(settings::Error::new)?,
            configured_protection: load_protection(&config).await?,
            config,
            setup,
            store: store.clone(),
            clock: clock.clone(),
            protection: SharedProtection::default(),
            notifier: Notifier::default(),
        })
    }

    /// Assembles the engine that follows this one after a reload.
    pub async fn with_config(&self, config: Arc<Config>) -> Result<Self> {
        let next = Self::assemble(config, &self.store, &self.store, &self.clock).await?;
        Ok(Self { protection: self.protection.clone(), notifier: self.notifier.clone(), ..next })
    }

    /// Puts the configured protection and the allowances in force, without judging what is already stored.
    pub async fn activate_protection(&self) -> Result<Arc<Protection>> {
        let configured = self.configured_protection.clone();
        let allowances = self.allowances().await?;
        let protection = blocking(move || configured.with_allowances(&allowances)).await;
        self.protection.replace(protection.clone());
        Ok(protection)
    }

    pub async fn allowances(&self) -> Result<Vec<Allowance>> {
        let now = self.clock.now();
        self.store.read(move |store| store.allowances().in_force(now)).await
    }

    pub async fn status(&self) -> Result<Status> {
        Status::read(&self.setup, &self.store, self.clock.now()).await
    }

    /// Brings the store into line with the config and the allowances, in one transaction.
    pub async fn reconcile(&self) -> Result<()> {
        let earlier_protection = self.protection.current();
        let protection = self.activate_protection().await?;
        let config = self.config.clone();
        let now = self.clock.now();
        let reconciled = self.store.write(move |tx| {
            let head_before = tx.journal().head()?;
            reconcile_sources(tx, &config, now)?;
            tx.apply_protection(&protection, now)?;
            for (name, sink) in &config.sinks {
                let writer = tx.sink_writer(name, now);
                writer.register(sink.type_name.into(), sink.kind())?;
                sink.plugin.store_settings(&writer, head_before)?;
            }
            tx.note_departed_sinks(&config.sinks.keys().collect::<Vec<_>>(), now)
        });
        // The protection in force must stay the one that the store's indicators were judged by.
        reconciled.await.inspect_err(|_| self.protection.replace(earlier_protection))
    }

    pub async fn prune(&self) -> Result<()> {
        self.store.prune(&self.config.journal, self.clock.now()).await
    }

    pub fn worker(&self, name: &str, mode: RunMode) -> Result<Worker> {
        let settings = Config::find_by_name(&self.config.sinks, "sink", name)?;
        let context = sink::Context {
            name: name.into(),
            store: SinkHandle::new(&self.store, name),
            clock: self.clock.clone(),
            protection: self.protection.clone(),
            filter: settings.filter.clone(),
            refresh: settings.refresh,
            sources: self.config.sources_of(settings),
            digest: settings.table.digest(),
            mode,
        };
        Ok(Worker::new(settings, context))
    }

    pub fn source_context(&self, name: &str) -> source::Context {
        source::Context::new(name, &self.store, &self.clock, &self.protection, self.api.as_ref())
    }
}

fn reconcile_sources(tx: &Tx<'_>, config: &Config, now: Time) -> Result<()> {
    let mut account = tx.ledger().account()?;
    // Without a keyed source no reply will confirm the time again, and pruning must not wait for one.
    if !config.needs_key() && account.last_reply_date.take().is_some() {
        tx.ledger_writer().set_account(&account)?;
    }
    let server_now = account.server_time(now);
    for stored in tx.sources()? {
        let writer = tx.source_writer(&stored.name, now);
        let Some(source) = config.sources.get(&stored.name) else {
            writer.retire(server_now)?;
            continue;
        };
        // A source that has been edited to give no indicators would never withdraw those that it gave.
        let gives_indicators = source.plugin.profile().kinds.contains(&Kind::Indicator);
        if !gives_indicators && (stored.hold.is_some() || stored.status.settings != source.digest) {
            writer.withdraw_listings(server_now)?;
        }
    }
    for (name, source) in &config.sources {
        tx.source_writer(name, now).register(source.type_name.into())?;
    }
    Ok(())
}
