//! What a running sink may use.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::Filter;
use crate::policy::guard::SharedRules;
use crate::protect::SharedProtection;
use crate::store::{Reader, SinkControl, SinkHandle, SinkWriter};
use crate::sys::clock::Clock;

/// What kind of process a sink runs in.
#[derive(Clone, Copy, PartialEq)]
pub enum RunMode {
    Daemon,
    /// A command that lets the sink catch up, and then exits.
    Command,
}

#[derive(Clone)]
pub struct Context {
    pub name: String,
    pub store: SinkHandle,
    pub clock: Clock,
    pub protection: SharedProtection,
    pub guard: SharedRules,
    pub filter: Filter,
    /// How often the active indicators are sent again.
    pub refresh: Option<Duration>,
    /// The sources whose records the sink can receive.
    pub sources: Vec<String>,
    /// This changes when any of the sink's keys does.
    pub digest: String,
    pub mode: RunMode,
}

impl Context {
    /// Counts the sink's sources that have had a good poll into this store.
    pub fn sources_polled(&self, store: &Reader<'_>) -> Result<usize> {
        let mut polled = 0;
        for source in &self.sources {
            polled += usize::from(store.source(source).status()?.last_success.is_some());
        }
        Ok(polled)
    }

    /// Whether this store knows enough to remove what an earlier store left in the output.
    pub async fn may_sweep(&self) -> Result<bool> {
        let context = self.clone();
        let read = self.store.read(move |store| {
            Ok(context.sources_polled(store)? == context.sources.len() && store.journal().head()? > 0)
        });
        read.await
    }

    /// Changes this sink's own state in one transaction.
    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&SinkWriter<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.store.write(self.clock.now(), work).await
    }

    pub async fn control(&self) -> Result<SinkControl> {
        let name = self.name.clone();
        self.store.read(move |store| store.sink(&name).control()).await
    }

    pub async fn checkpoint<T: DeserializeOwned + Send + 'static>(&self) -> Result<Option<T>> {
        let name = self.name.clone();
        self.store.read(move |store| store.sink(&name).checkpoint()).await
    }

    pub async fn set_checkpoint(&self, checkpoint: impl Serialize + Send + 'static) -> Result<()> {
        self.write(move |sink| sink.set_checkpoint(&checkpoint)).await
    }
}
