//! Everything that iocsync remembers, in one SQLite file, with a second for what it learns from logs. Only this module speaks SQL.
//!
//! Work happens in closures. [`Store::read`] lends a consistent [`Reader`], and [`Store::write`] a [`Tx`] that commits
//! whole or not at all, so rows, their events and the cursor that covers them are always stored together. Both give a
//! small view for each area of the schema. Sources, sinks and the credit meter get a handle that can write only their
//! own state.
//!
//! The store has no clock, and decides nothing: callers pass the time in, and the rules are in `policy`.

mod accepted_protection;
mod agreement;
mod allowances;
mod blocks;
mod chunks;
mod collections;
mod column;
mod controls;
mod damage;
mod db;
mod editor;
mod fetches;
mod guard_queries;
mod handles;
mod held_rows;
mod high_water;
mod holds;
mod indicator_rows;
mod indicators;
mod journal;
mod key;
mod ledger;
mod lifetime;
mod listings;
pub mod lock;
mod long_fields;
mod mailbox;
mod merge;
mod migrate;
mod networks;
mod notices;
mod open;
mod packets;
mod parts;
mod protecting;
mod protection;
mod prune;
mod receipts;
mod refused;
mod rename;
mod reports;
mod restore;
mod revisions;
mod rollback;
mod row_index;
pub mod sightings;
mod sign_ins;
mod sinks;
mod snapshot;
mod sorted_chunks;
mod sorter;
mod sources;
#[cfg(test)]
mod tests;
mod transaction;
mod trial;
mod turnover;

use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use accepted_protection::AcceptedFile;
use anyhow::{Context, Result, bail};
pub use collections::{Collection, DatedEvent, NewObject, StoredObject};
pub use controls::{Basis, ListSettings, Pause, Role, SinkControl, SourceControl, Suspension};
pub use fetches::Fetch;
pub use handles::{LedgerHandle, SinkHandle, SourceHandle};
pub use sign_ins::SignIn;

pub use damage::Corrupt;
pub use high_water::{HighWater, Loss};
pub use indicators::KeyedEntry;
pub use journal::Position;
pub use ledger::{Ledger, LedgerWriter};
pub use mailbox::Mailbox;
pub use merge::{MergeRules, ReadAgain};
pub use networks::Pages;
pub use notices::KnownProblem;
pub use open::{UpgradePending, is_disk_full, is_failure, is_store};
pub use parts::{Part, PartWriter};
pub use restore::Handover;

pub use prune::{ENDED_OBJECTS_KEPT, Retention};
pub use receipts::RECEIPTS_KEPT;
pub use reports::Arrival;
pub use revisions::Revisions;
pub use rollback::RollbackPlan;
pub use row_index::RowHash;
use rusqlite::{Connection, TransactionBehavior};
pub use sinks::{Batch, Repair, SinkKind, SinkStatus, SinkWriter};
pub use snapshot::{Snapshot, SnapshotBuilder};
pub use sources::{RecordedGap, SourceReader, SourceStatus, SourceWriter, StoredSource, Wait};
use tempfile::TempDir;
pub use transaction::{Reader, Tx};
pub use trial::{Trial, TrialListing};

use self::db::Db;
use self::lock::Lock;
use crate::sys::atomic::FileIdentity;
use crate::sys::{atomic, blocking, locked, memory, user};

pub const FILE_NAME: &str = "iocsync.db";
/// SQLite keeps a database in these files: itself, its write-ahead log, and that log's index.
pub const FILE_SUFFIXES: [&str; 3] = ["", "-wal", "-shm"];
/// A daemon stops within this time once a file of its store has been deleted.
const DAEMON_NOTICE_TIME: Duration = Duration::from_secs(10);
/// Sinks all read the store at the same moment, and should not each have to open it.
const IDLE_READERS: usize = 6;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    /// The files that the connections have open, in the order of [`FILE_SUFFIXES`].
    identities: [Option<FileIdentity>; 3],
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
    /// This is set if the store is a temporary one. It comes last, so that it outlasts the connections.
    _scratch: Option<TempDir>,
}

impl Store {
    /// Opens the store in `folder`, creating both if need be. A store of an earlier format is upgraded. If another
    /// process is doing that, this waits for it.
    pub async fn create(folder: &Path) -> Result<Self> {
        Self::open_when_upgraded(folder, UpgradePending::will_end).await
    }

    /// Like [`Self::create`], for the process that has the folder's lock.
    pub async fn create_with_lock(folder: &Path, lock: &Lock) -> Result<Self> {
        Self::open(folder, Some(lock.clone())).await
    }

    /// Opens the store in `folder` if there is one.
    pub async fn existing(folder: &Path) -> Result<Option<Self>> {
        if exists_in(folder).await? { Self::create(folder).await.map(Some) } else { Ok(None) }
    }

    /// Like [`Self::existing`], but it fails with [`UpgradePending`] instead of waiting for another process.
    pub async fn existing_without_waiting(folder: &Path) -> Result<Option<Self>> {
        if exists_in(folder).await? {
            Self::open_when_upgraded(folder, |_| false).await.map(Some)
        } else {
            Ok(None)
        }
    }

    /// Opens the store in `folder` if there is one that needs no upgrade.
    pub async fn existing_if_current(folder: &Path) -> Result<Option<Self>> {
        let (place, path) = (folder.to_owned(), folder.join(FILE_NAME));
        let is_current = move || {
            wait_for_deleted_log(&place);
            open::is_current(&path)
                .map_err(|error| open::explain_error(error, &path))
                .with_context(|| format!("cannot open {}", path.display()))
        };
        let is_current = exists_in(folder).await? && blocking(is_current).await?;
        if is_current { Self::open(folder, None).await.map(Some) } else { Ok(None) }
    }

    /// Opens the store in `folder` without upgrading it, which cannot be undone. If it is of an earlier format, or there
    /// is none, this gives a temporary copy.
    pub async fn existing_or_copy(folder: &Path) -> Result<Self> {
        match Self::existing_if_current(folder).await? {
            Some(store) => Ok(store),
            None => Self::copy_of(folder).await,
        }
    }

    /// Makes a temporary store that has what the one in `folder` has, if there is one.
    pub async fn copy_of(folder: &Path) -> Result<Self> {
        let scratch = blocking(tempfile::tempdir).await.context("cannot make a temporary folder")?;
        if exists_in(folder).await? {
            let (folder, target) = (folder.to_owned(), scratch.path().join(FILE_NAME));
            blocking(move || copy(&folder, &target)).await?;
        }
        blocking(move || Self::open_blocking(scratch.path().to_owned(), None, Some(scratch))).await
    }

    async fn open_when_upgraded(folder: &Path, should_wait: fn(&UpgradePending) -> bool) -> Result<Self> {
        let started = tokio::time::Instant::now();
        let mut has_warned = false;
        loop {
            let error = match Self::open(folder, None).await {
                Ok(store) => return Ok(store),
                Err(error) => error,
            };
            let Some(pending) = error.downcast_ref::<UpgradePending>() else { return Err(error) };
            if started.elapsed() >= lock::SETTLE_TIME {
                if !should_wait(pending) {
                    return Err(error);
                }
                if !has_warned {
                    tracing::warn!("waiting, because {pending}");
                    has_warned = true;
                }
            }
            tokio::time::sleep(lock::RETRY_INTERVAL).await;
        }
    }

    async fn open(folder: &Path, lock: Option<Lock>) -> Result<Self> {
        let folder = folder.to_owned();
        blocking(move || Self::open_blocking(folder, lock, None)).await
    }

    fn open_blocking(folder: PathBuf, lock: Option<Lock>, scratch: Option<TempDir>) -> Result<Self> {
        create_folder(&folder)?;
        if lock.is_none() {
            wait_for_deleted_log(&folder);
        }
        let writer = open::writer(&folder.join(FILE_NAME), lock)?;
        let files = files_in(&folder);
        files.iter().for_each(|file| user::chown_to_folder_owner(file));
        let identities = files.map(|file| FileIdentity::at(&file));
        Ok(Self(Arc::new(Shared {
            folder,
            identities,
            readers: Mutex::default(),
            writer: Mutex::new(writer),
            _scratch: scratch,
        })))
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        blocking(move || store.read_blocking(work)).await
    }

    /// Like [`Self::read`], for a caller that is already off the runtime.
    pub fn read_blocking<T>(&self, work: impl FnOnce(&Reader<'_>) -> Result<T>) -> Result<T> {
        let mut result = None;
        let read = self.0.read(Box::new(|reader| work(reader).map(|value| result = Some(value))));
        read.map_err(|error| open::explain_error(error, &self.0.folder.join(FILE_NAME)))?;
        result.context("the read did not run")
    }

    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.off_the_runtime(move |shared| {
            let mut result = None;
            shared.write(Box::new(|tx| work(tx).map(|value| result = Some(value))))?;
            result.context("the write did not run")
        })
        .await
    }

    /// Fails if a file of the database has been deleted or replaced since it was opened.
    pub async fn ensure_in_place(&self) -> Result<()> {
        let checked = self.off_the_runtime(|shared| {
            // A deleted log is still open here, so what it holds can be saved.
            shared.ensure_in_place().inspect_err(|_| drop(checkpoint(&locked(&shared.writer), "FULL")))
        });
        checked.await
    }

    /// Moves all that has been committed into the database's own file.
    pub async fn empty_log(&self) -> Result<()> {
        self.off_the_runtime(|shared| checkpoint(&locked(&shared.writer), "TRUNCATE")).await
    }

    /// Gives back the memory that the last poll left behind, unless a write is under way.
    pub async fn release_memory(&self) {
        let shared = self.0.clone();
        blocking(move || {
            if shared.writer.try_lock().is_ok_and(|db| db.execute_batch("PRAGMA shrink_memory").is_ok()) {
                memory::trim();
            }
        })
        .await
    }

    /// Runs blocking work on another thread, and explains the errors that need the operator.
    async fn off_the_runtime<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.0.clone();
        blocking(move || {
            work(&shared).map_err(|error| open::explain_error(error, &shared.folder.join(FILE_NAME)))
        })
        .await
    }
}

/// The work is boxed so that the code around it is compiled once, and not once for each caller.
type ReadWork<'a> = Box<dyn FnOnce(&Reader<'_>) -> Result<()> + 'a>;
type WriteWork<'a> = Box<dyn FnOnce(&Tx<'_>) -> Result<()> + 'a>;

impl Shared {
    fn ensure_in_place(&self) -> Result<()> {
        for (path, identity) in files_in(&self.folder).iter().zip(self.identities) {
            if identity.is_some() && FileIdentity::at(path) != identity {
                bail!("{} was deleted or replaced while in use", path.display());
            }
        }
        Ok(())
    }

    fn read(&self, work: ReadWork<'_>) -> Result<()> {
        let idle = locked(&self.readers).pop();
        let mut connection = match idle {
            Some(connection) => connection,
            None => {
                self.ensure_in_place()?;
                open::reader(&self.folder.join(FILE_NAME))?
            }
        };
        let result = work(&Reader { db: Db(&*connection.transaction()?) });
        let mut readers = locked(&self.readers);
        if readers.len() < IDLE_READERS {
            readers.push(connection);
        }
        result
    }

    fn write(&self, work: WriteWork<'_>) -> Result<()> {
        let mut connection = locked(&self.writer);
        // A write to a deleted database would succeed, and a list could then be published from what nobody else sees.
        self.ensure_in_place()?;
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let tx = Tx::new(Db(&transaction), &self.folder);
        work(&tx)?;
        let is_audited = tx.is_audited.get();
        tx.finish()?;
        transaction.commit()?;
        // A poll can be repeated, but an operator's decision must outlast the loss of the log.
        if is_audited {
            let _ = checkpoint(&connection, "PASSIVE");
        }
        Ok(())
    }
}

fn checkpoint(connection: &Connection, mode: &str) -> Result<()> {
    Ok(connection.query_row(&format!("PRAGMA wal_checkpoint({mode})"), [], |_| Ok(()))?)
}

fn files_in(folder: &Path) -> [PathBuf; 3] {
    FILE_SUFFIXES.map(|suffix| folder.join(format!("{FILE_NAME}{suffix}")))
}

/// Writes a consistent copy of the store in `folder` to `target`, in the format that it has. This blocks.
pub fn copy(folder: &Path, target: &Path) -> Result<()> {
    let database = folder.join(FILE_NAME);
    open::copy(&database, target)
        .map_err(|error| if open::is_corruption(&error) { Corrupt::found(&database).into() } else { error })
}

/// A second log beside a daemon's deleted one would corrupt the database, so this lets that daemon stop first. It blocks.
fn wait_for_deleted_log(folder: &Path) {
    let began = Instant::now();
    let [database, log_files @ ..] = files_in(folder);
    while began.elapsed() < DAEMON_NOTICE_TIME
        && database.exists()
        && !log_files.iter().all(|file| file.exists())
        && lock::holder(folder).is_some_and(|holder| holder.is_daemon() && holder.pid != std::process::id())
    {
        std::thread::sleep(lock::RETRY_INTERVAL);
    }
}

async fn exists_in(folder: &Path) -> Result<bool> {
    let path = folder.join(FILE_NAME);
    tokio::fs::try_exists(&path).await.with_context(|| format!("cannot open {}", path.display()))
}

/// Data that was fetched with a key is licensed to the key's holder, so other users cannot read the folder.
pub fn create_folder(folder: &Path) -> Result<()> {
    let create = || {
        // Outputs may share the parents, so those get the usual permissions.
        std::fs::create_dir_all(atomic::folder_of(folder))?;
        std::fs::DirBuilder::new().recursive(true).mode(0o750).create(folder)
    };
    create().with_context(|| format!("cannot create the state folder {}", folder.display()))
}
