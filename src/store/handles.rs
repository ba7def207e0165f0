//! Narrow handles on the store. A source or a sink may read any record, but can write only its own state.

use std::marker::PhantomData;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::ledger::{Ledger, LedgerWriter};
use super::sinks::{SinkWriter, StoredSink};
use super::{Reader, SourceWriter, Store, StoredSource};
use crate::model::Time;

#[derive(Clone)]
pub struct Handle<Owner> {
    store: Store,
    name: Arc<str>,
    owner: PhantomData<Owner>,
}

pub type SourceHandle = Handle<StoredSource>;
pub type SinkHandle = Handle<StoredSink>;

impl<Owner> Handle<Owner> {
    pub fn new(store: &Store, name: &str) -> Self {
        Self { store: store.clone(), name: name.into(), owner: PhantomData }
    }

    /// Returns the state folder, which also takes scratch files.
    pub fn folder(&self) -> &Path {
        self.store.folder()
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.store.read(work).await
    }
}

impl SourceHandle {
    pub async fn write<T: Send + 'static>(
        &self,
        now: Time,
        work: impl FnOnce(&SourceWriter<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let name = self.name.clone();
        self.store.write(move |tx| work(&tx.source_writer(&name, now))).await
    }
}

impl SinkHandle {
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
