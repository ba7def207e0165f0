//! Narrow handles on the store. A source or a sink may read any record, but can write only its own state.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::ledger::{Ledger, LedgerWriter};
use super::sinks::SinkWriter;
use super::{Reader, SourceWriter, Store};
use crate::model::Time;

#[derive(Clone)]
pub struct SourceHandle {
    store: Store,
    name: Arc<str>,
}

impl SourceHandle {
    pub fn new(store: &Store, name: &str) -> Self {
        Self { store: store.clone(), name: name.into() }
    }

    /// Returns the folder for scratch files.
    pub fn folder(&self) -> &Path {
        self.store.folder()
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.store.read(work).await
    }

    pub async fn write<T: Send + 'static>(
        &self,
        now: Time,
        work: impl FnOnce(&SourceWriter<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let name = self.name.clone();
        self.store.write(move |tx| work(&tx.source_writer(&name, now))).await
    }
}

#[derive(Clone)]
pub struct SinkHandle {
    store: Store,
    name: Arc<str>,
}

impl SinkHandle {
    pub fn new(store: &Store, name: &str) -> Self {
        Self { store: store.clone(), name: name.into() }
    }

    /// Returns the state folder.
    pub fn folder(&self) -> &Path {
        self.store.folder()
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.store.read(work).await
    }

    pub async fn write<T: Send + 'static>(
        &self,
        now: Time,
        work: impl FnOnce(&SinkWriter<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let name = self.name.clone();
        self.store.write(move |tx| work(&tx.sink_writer(&name, now))).await
    }
}

/// This handle reaches only the credit ledger.
#[derive(Clone)]
pub struct LedgerHandle(Store);

impl LedgerHandle {
    pub fn new(store: &Store) -> Self {
        Self(store.clone())
    }

    /// Returns the folder for scratch files.
    pub fn folder(&self) -> &Path {
        self.0.folder()
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Ledger<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.read(move |reader| work(&reader.ledger())).await
    }

    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&LedgerWriter<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.0.write(move |tx| work(&tx.ledger_writer())).await
    }
}
