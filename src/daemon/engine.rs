//! A config, a store and a client, reconciled with each other. Whoever makes one must hold the lock.

use std::sync::Arc;

use anyhow::Result;

use crate::api::Api;
use crate::config::Config;
use crate::model::{Allowance, Kind};
use crate::protect::{self, Protection};
use crate::settings;
use crate::sink::Worker;
use crate::store::Store;
use crate::sys::blocking;
use crate::sys::clock::Clock;

/// Checking a larger database at every start would take seconds.
const VERIFY_UP_TO: u64 = 32 << 20;

#[derive(Clone)]
pub struct Engine {
    pub config: Arc<Config>,
    pub store: Store,
    pub api: Option<Api>,
    /// As the files were when it was assembled.
    protection: Arc<Protection>,
}

/// Reads every protection file, the lists' own too, so that a bad one is a config error before anything is changed.
pub async fn load_protection(config: &Arc<Config>) -> Result<Arc<Protection>, settings::Error> {
    let config = config.clone();
    let loaded = blocking(move || {
        config.sinks.values().try_for_each(|sink| protect::load_files(sink.protection_files()).map(drop))?;
        protect::load(&config.protect, &config.own_hosts())
    });
    loaded.await.map(Arc::new).map_err(settings::Error::new)
}

impl Engine {
    pub async fn start(config: Arc<Config>, clock: Clock) -> Result<Self> {
        let store = Store::create(&config.state_dir, clock).await?;
        store.verify(VERIFY_UP_TO).await?;
        let engine = Self::assemble(config, &store, &store).await?;
        engine.reconcile().await?;
        Ok(engine)
    }

    /// Changes nothing yet. Credits are entered in `ledger`, which differs from `store` when that is a scratch copy.
    pub async fn assemble(config: Arc<Config>, store: &Store, ledger: &Store) -> Result<Self> {
        let api =
            Api::new(config.api.as_ref(), &config.api_needs(), ledger).await.map_err(settings::Error::new)?;
        Ok(Self { protection: load_protection(&config).await?, config, store: store.clone(), api })
    }

    /// Gives the store our protection with its allowances, without judging what is already stored.
    pub async fn protect(&self) -> Result<Arc<Protection>> {
        let (protection, now) = (self.protection.clone(), self.store.clock().now());
        let protection =
            self.store.read(move |store| Ok(protection.with_allowances(&store.allowances(now)?))).await?;
        self.store.set_protection(protection.clone());
        Ok(protection)
    }

    pub async fn allowances(&self) -> Result<Vec<Allowance>> {
        let now = self.store.clock().now();
        self.store.read(move |store| store.allowances(now)).await
    }

    /// Brings the store into line with the config, in one transaction.
    pub async fn reconcile(&self) -> Result<()> {
        self.protect().await?;
        let (config, now) = (self.config.clone(), self.store.clock().now());
        let reconciled = self.store.write(move |tx| {
            let mut account = tx.account()?;
            // No reply will confirm the time again, and retention must not wait for one.
            if !config.needs_key() && account.dated.take().is_some() {
                tx.set_account(&account)?;
            }
            let server_now = account.server_time(now);
            for stored in tx.sources()? {
                match config.sources.get(&stored.name) {
                    None => tx.retire_source(&stored.name, server_now)?,
                    Some(source) if source.plugin.profile().yields.contains(&Kind::Indicator) => {}
                    // It no longer gives indicators, and would never withdraw those that it gave.
                    Some(source) if stored.hold.is_some() || stored.status.settings != source.digest => {
                        tx.withdraw_listings(&stored.name, server_now)?;
                    }
                    Some(_) => {}
                }
            }
            config
                .sources
                .iter()
                .try_for_each(|(name, source)| tx.register_source(name, source.type_name.into()))?;
            tx.apply_protection()?;
            config.sinks.iter().try_for_each(|(name, sink)| {
                tx.register_sink(name, sink.type_name.into(), sink.stream_filter())
            })?;
            tx.note_departed_sinks(&config.sinks.keys().collect::<Vec<_>>())
        });
        reconciled.await
    }

    pub async fn prune(&self) -> Result<()> {
        let journal = self.config.journal.clone();
        self.store.write(move |tx| tx.prune(&journal)).await
    }

    pub fn worker(&self, name: &str, is_daemon: bool) -> Result<Worker> {
        let settings = Config::named(&self.config.sinks, "sink", name)?;
        Ok(Worker::new(
            settings,
            settings.context(name, self.config.sources_of(settings), &self.store, is_daemon),
        ))
    }
}
