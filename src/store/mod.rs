//! Everything that iocsync remembers, in one SQLite file. Only this module speaks SQL.
//!
//! Work happens in closures: [`Store::read`] lends a consistent [`Reader`], and [`Store::write`] a [`Tx`] that commits
//! whole or not at all. So rows, their events and the cursor that covers them are always stored together.

mod allowances;
mod column;
mod guard;
mod indicators;
mod journal;
mod ledger;
pub mod lock;
mod merge;
mod newcomers;
mod open;
mod prune;
mod refusals;
mod reports;
mod requests;
mod served;
mod sinks;
mod snapshot;
mod sources;
mod spool;

use std::ops::Deref;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use column::Json;
pub use guard::{Guard, HeldChange, Hold};
pub use indicators::Standing;
pub use journal::ChangeCounts;
pub use merge::{Absence, Departure};
pub use prune::Retention;
pub use reports::Arrival;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Row, TransactionBehavior};
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use served::{Fetch, ObjectQuery, StoredObject, Versions};
pub use sinks::SinkStatus;
pub use snapshot::{Snapshot, SnapshotBuilder};
pub use sources::{RecordedGap, SourceStatus, StoredSource};
use tokio::sync::watch;

use crate::model::Time;
use crate::protect::Protection;
use crate::sys::clock::Clock;
use crate::sys::{blocking, memory, user};

pub const FILE_NAME: &str = "iocsync.db";
/// Sinks look at the store all at once, and should not each have to open it.
const IDLE_READERS: usize = 6;

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    folder: PathBuf,
    clock: Clock,
    readers: Mutex<Vec<Connection>>,
    writer: Mutex<Connection>,
    protection: Mutex<Arc<Protection>>,
    news: watch::Sender<()>,
}

impl Store {
    /// Opens the store in `folder`, creating both if need be.
    pub async fn create(folder: &Path, clock: Clock) -> Result<Self> {
        let folder = folder.to_owned();
        blocking(move || {
            create_folder(&folder)?;
            let writer = open::writer(&folder.join(FILE_NAME))?;
            ["", "-wal", "-shm"]
                .iter()
                .for_each(|suffix| user::hand_over(&folder.join(format!("{FILE_NAME}{suffix}"))));
            Ok(Self(Arc::new(Shared {
                writer: Mutex::new(writer),
                readers: Mutex::default(),
                protection: Mutex::default(),
                news: watch::Sender::new(()),
                folder,
                clock,
            })))
        })
        .await
    }

    /// Opens the store in `folder` if there is one.
    pub async fn existing(folder: &Path, clock: Clock) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let exists =
            tokio::fs::try_exists(&path).await.with_context(|| format!("cannot open {}", path.display()))?;
        if exists { Self::create(folder, clock).await.map(Some) } else { Ok(None) }
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    pub fn clock(&self) -> &Clock {
        &self.0.clock
    }

    pub fn protection(&self) -> Arc<Protection> {
        locked(&self.0.protection).clone()
    }

    /// Sets the protection that indicators are judged by from now on.
    pub fn set_protection(&self, protection: Arc<Protection>) {
        *locked(&self.0.protection) = protection;
    }

    /// Changes whenever a sink may have something new to do.
    pub fn news(&self) -> watch::Receiver<()> {
        self.0.news.subscribe()
    }

    pub fn announce_news(&self) {
        self.0.news.send_replace(());
    }

    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.advised(move |Self(shared)| {
            let idle = locked(&shared.readers).pop();
            let mut db = idle.map_or_else(|| open::reader(&shared.folder.join(FILE_NAME)), Ok)?;
            let result = work(&Reader { db: &*db.transaction()? });
            let mut readers = locked(&shared.readers);
            if readers.len() < IDLE_READERS {
                readers.push(db);
            }
            result
        })
        .await
    }

    pub async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.advised(move |store| {
            let mut db = locked(&store.0.writer);
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let mut tx = Tx {
                reader: Reader { db: &transaction },
                folder: &store.0.folder,
                now: store.0.clock.now(),
                protection: store.protection(),
                version: None,
                tally: ChangeCounts::default(),
                indicators_changed: false,
                is_news: false,
            };
            let result = work(&mut tx)?;
            let is_news = tx.finish()?;
            transaction.commit()?;
            if is_news {
                store.announce_news();
            }
            Ok(result)
        })
        .await
    }

    /// Gives back the memory that the last poll left behind, unless one is under way.
    pub async fn shed_memory(&self) {
        let shared = self.0.clone();
        blocking(move || {
            if shared.writer.try_lock().is_ok_and(|db| db.execute_batch("PRAGMA shrink_memory").is_ok()) {
                memory::trim();
            }
        })
        .await
    }

    /// Reads every page, and fails if the database is damaged. One of over `most_bytes` is taken on trust: SQLite
    /// still refuses any damaged page that it comes to.
    pub async fn verify(&self, most_bytes: u64) -> Result<()> {
        let path = self.0.folder.join(FILE_NAME);
        self.read(move |store| {
            if std::fs::metadata(&path)?.len() > most_bytes {
                return Ok(());
            }
            let verdict: Option<String> = store.value("PRAGMA quick_check(1)", [])?;
            ensure!(verdict.as_deref() == Some("ok"), open::corrupt(&path));
            Ok(())
        })
        .await
    }

    /// Writes a consistent copy to `target`, which must be empty or absent.
    pub async fn copy_to(&self, target: &Path) -> Result<()> {
        let (source, target) = (self.0.folder.join(FILE_NAME), target.to_owned());
        blocking(move || {
            let db = open::connect(&source, OpenFlags::SQLITE_OPEN_CREATE)?;
            let copied = db.execute("VACUUM INTO ?", [target.to_string_lossy()]);
            copied.map(drop).with_context(|| format!("cannot write {}", target.display()))
        })
        .await
    }

    async fn advised<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        blocking(move || work(&store).map_err(|error| open::advise(error, &store.0.folder.join(FILE_NAME))))
            .await
    }
}

/// Keyed data is licensed to the key's holder, so other users cannot read the folder.
pub fn create_folder(folder: &Path) -> Result<()> {
    let create = || {
        // Outputs may share the parents.
        std::fs::create_dir_all(crate::sys::atomic::folder_of(folder))?;
        std::fs::DirBuilder::new().recursive(true).mode(0o750).create(folder)
    };
    create().with_context(|| format!("cannot create the state folder {}", folder.display()))
}

/// A panic inside a transaction has rolled it back, so the connection is still good.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Reader<'a> {
    db: &'a Connection,
}

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Meta {
    Account,
    ConfigError,
    Protection,
    /// The journal is whole after this `seq`.
    Pruned,
    Revision,
    Version,
}

impl Reader<'_> {
    /// Rises whenever anything that a list is rendered from changes.
    pub fn revision(&self) -> Result<u64> {
        self.meta(Meta::Revision)
    }

    /// Why the running daemon refused the config's last edit, if it did.
    pub fn config_error(&self) -> Result<Option<String>> {
        self.meta(Meta::ConfigError)
    }

    fn meta<T: DeserializeOwned + Default>(&self, name: Meta) -> Result<T> {
        let found: Option<Json<T>> =
            self.value("SELECT value FROM meta WHERE name = ?", [<&str>::from(name)])?;
        Ok(found.map(|json| json.0).unwrap_or_default())
    }

    /// The first column of the first row, unless it is NULL.
    fn value<T: rusqlite::types::FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.one(sql, params, |row| row.get(0))?.flatten())
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    fn all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<Result<_, _>>()?)
    }
}

pub struct Tx<'a> {
    reader: Reader<'a>,
    folder: &'a Path,
    now: Time,
    protection: Arc<Protection>,
    version: Option<Time>,
    tally: ChangeCounts,
    indicators_changed: bool,
    is_news: bool,
}

impl<'a> Deref for Tx<'a> {
    type Target = Reader<'a>;

    fn deref(&self) -> &Reader<'a> {
        &self.reader
    }
}

impl Tx<'_> {
    /// Where scratch files go.
    pub fn folder(&self) -> &Path {
        self.folder
    }

    /// The events journalled so far in this transaction.
    pub fn tally(&self) -> ChangeCounts {
        self.tally
    }

    pub fn set_config_error(&mut self, error: Option<String>) -> Result<()> {
        if self.config_error()? == error { Ok(()) } else { self.set_meta(Meta::ConfigError, &error) }
    }

    /// A time that is later for each transaction, even if the clock has gone back.
    fn version(&mut self) -> Result<Time> {
        if let Some(version) = self.version {
            return Ok(version);
        }
        let tick = Duration::from_millis(1);
        let version = self.now.floor(tick).max(self.meta::<Time>(Meta::Version)? + tick);
        self.set_meta(Meta::Version, &version)?;
        Ok(*self.version.insert(version))
    }

    fn set_meta(&self, name: Meta, value: &impl Serialize) -> Result<()> {
        self.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", (<&str>::from(name), Json(value))).map(drop)
    }

    /// Returns the number of rows changed.
    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    /// Returns whether sinks should be woken.
    fn finish(self) -> Result<bool> {
        if self.indicators_changed {
            self.set_meta(Meta::Revision, &(self.revision()? + 1))?;
        }
        self.count_changes()?;
        Ok(self.is_news || self.indicators_changed)
    }
}
