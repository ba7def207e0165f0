//! The second database, which holds what iocsync has learnt from logs.
//!
//! It is a file of its own so that a flood of log lines never takes the lock that polls and lists need, and so that
//! what it says about people is in no backup and can be deleted alone. Everything here blocks.

mod brief;
mod contact_key;
mod contacts;
mod grouped;

use std::collections::BTreeMap;
use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use rusqlite::{Connection, OpenFlags, TransactionBehavior};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::brief::Brief;
pub use self::contacts::{NewContacts, StoredContact};
pub use self::grouped::{Announcement, Announcements};
use super::column::{Columns, Json, Packed};
use super::db::Db;
use super::open;
use crate::model::{DAY, Time};
use crate::policy::silence::Rhythm;
use crate::sys::atomic::{FileIdentity, FileStamp, OWNER_ONLY};

pub const FILE_NAME: &str = "sightings.db";
/// A damaged database is moved here.
const DAMAGED_FILE_NAME: &str = "sightings-damaged.db";
/// It says who contacted what, so it is not kept for good.
const DAMAGED_KEPT: Duration = DAY.saturating_mul(7);
const SIGHTINGS_KEPT: Duration = DAY.saturating_mul(90);
/// The daily counts name nobody.
pub const COUNTS_KEPT: Duration = DAY.saturating_mul(366);
/// The format is the number of these that have run. Never edit a released one.
const MIGRATIONS: [&str; 4] = [
    include_str!("schema.sql"),
    include_str!("schema-2.sql"),
    include_str!("schema-3.sql"),
    include_str!("schema-4.sql"),
];
const FORMAT_WITH_CHUNKS: u32 = 4;
/// The table `hits` has the totals under this name, which no source can have.
const ALL_SOURCES: &str = "";

/// How the reading of one log has gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct LogStatus {
    pub lines: u64,
    /// The lines in a known format.
    pub known_lines: u64,
    /// The lines that have no known format and no value.
    pub unrecognised_lines: u64,
    /// The lines that were too long, or came faster than they could be read.
    pub dropped_lines: u64,
    pub invalid_clients: u64,
    /// The datagrams and connections that came from an address outside `allow_from`, or beyond the limit.
    pub refused: u64,
    pub hits: u64,
    /// The contacts with an indicator that came from outside and were blocked. They are not among `hits`.
    pub probes: u64,
    /// The contacts with listed values that are protected or allowed. They are not among `hits`.
    pub protected_contacts: u64,
    /// The contacts that were forgotten early, to stay within `max_size`.
    pub evicted_contacts: u64,
    pub last_line: Option<Time>,
    #[serde(flatten)]
    pub rhythm: Rhythm,
    pub error: Option<String>,
}

/// The hits on one source's entries.
#[derive(Clone, Copy, Debug, Default)]
pub struct SourceHits {
    pub all: u64,
    /// The hits that no other source had.
    pub unique: u64,
    /// The blocked inbound contacts, which are no hits.
    pub probes: u64,
    pub blocked: u64,
    pub got_through: u64,
}

pub struct Database {
    path: PathBuf,
    identity: Option<FileIdentity>,
    connection: Connection,
}

/// The database was damaged or deleted. The next attempt makes a new one.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Gone(String);

/// A damaged database that has been set aside.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SetAside {
    pub path: PathBuf,
    pub time: Time,
}

impl SetAside {
    pub fn find(folder: &Path) -> Option<Self> {
        let path = folder.join(DAMAGED_FILE_NAME);
        Some(Self { time: FileStamp::at(&path)?.modified(), path })
    }

    pub fn prune(folder: &Path, now: Time) {
        if Self::find(folder).is_some_and(|found| now.since(found.time) > DAMAGED_KEPT) {
            let _ = std::fs::remove_file(folder.join(DAMAGED_FILE_NAME));
        }
    }
}

/// A transaction of the [`Database`].
pub struct Activity<'a> {
    db: Db<'a>,
}

impl Database {
    pub fn create(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        // Closing a file drops this process's SQLite locks on it, so an existing one must not be opened here.
        let _ = OpenOptions::new().write(true).create_new(true).mode(OWNER_ONLY).open(&path);
        let mut database = Self::open(path)?;
        let settings = "PRAGMA page_size = 8192; PRAGMA auto_vacuum = INCREMENTAL;
                        PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = 4194304";
        database.connection.execute_batch(settings).map_err(|error| database.explain(error.into()))?;
        database.upgrade()?;
        Ok(database)
    }

    /// Returns `None` if no log has been read yet.
    pub fn existing(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        if !path.exists() {
            return Ok(None);
        }
        let mut database = Self::open(path)?;
        match database.read(|activity| activity.format())? {
            0 => return Ok(None),
            // An earlier release may still be writing to it, so only the tracker upgrades the file itself.
            format if format < MIGRATIONS.len() => database = database.upgraded_copy()?,
            _ => {}
        }
        Ok(Some(database))
    }

    fn upgrade(&mut self) -> Result<()> {
        self.write(|activity| {
            for (format, migration) in (1..).zip(MIGRATIONS).skip(activity.format()?) {
                activity.db.0.execute_batch(migration)?;
                if format == FORMAT_WITH_CHUNKS {
                    activity.move_contacts_into_chunks()?;
                }
                activity.db.0.pragma_update(None, "user_version", format)?;
            }
            activity.add_missing_briefs()
        })
    }

    fn upgraded_copy(self) -> Result<Self> {
        // SQLite keeps a database without a name in a temporary file.
        let mut connection = Connection::open("")?;
        let copied = rusqlite::backup::Backup::new(&self.connection, &mut connection)
            .and_then(|backup| backup.step(-1));
        copied.map_err(|error| self.explain(error.into()))?;
        let mut copy = Self { connection, ..self };
        copy.upgrade()?;
        Ok(copy)
    }

    /// Like [`Self::existing`], for the holder of the state folder's lock, whose changes must reach the file.
    pub fn existing_to_change(folder: &Path) -> Result<Option<Self>> {
        folder.join(FILE_NAME).exists().then(|| Self::create(folder)).transpose()
    }

    /// Reads the database, if there is one that is not damaged.
    pub fn read_if_any<T>(folder: &Path, work: impl FnOnce(&Activity<'_>) -> Result<T>) -> Result<Option<T>> {
        match Self::existing(folder)
            .and_then(|found| found.map(|mut database| database.read(work)).transpose())
        {
            Err(error) if error.is::<Gone>() => Ok(None),
            read => read,
        }
    }

    /// Whether a file is a database of sightings. Nothing is written beside it.
    pub fn is_at(path: &Path) -> bool {
        let sql = "SELECT count(*) = 3 FROM sqlite_schema WHERE name IN ('logs', 'sightings', 'outbox')";
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .and_then(|db| db.query_row(sql, [], |row| row.get(0)))
            .unwrap_or(false)
    }

    pub fn copy(folder: &Path, target: &Path) -> Result<()> {
        open::copy(&folder.join(FILE_NAME), target)
    }

    fn open(path: PathBuf) -> Result<Self> {
        let connection = open::connect(&path, OpenFlags::empty()).with_context(|| cannot_use(&path))?;
        let database = Self { identity: FileIdentity::at(&path), path, connection };
        // What has been forgotten about people must not stay in the file's free pages.
        database
            .connection
            .execute_batch("PRAGMA secure_delete = ON")
            .map_err(|error| database.explain(error.into()))?;
        Ok(database)
    }

    /// Sets a damaged database aside, since nothing else rests on it. The error keeps no cause that the main store
    /// could take for its own.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let text = format!("{}: {error:#}", cannot_use(&self.path));
        if !open::is_corruption(&error) {
            return anyhow!(text);
        }
        let kept_as = self.path.with_file_name(DAMAGED_FILE_NAME);
        if FileIdentity::at(&self.path) == self.identity {
            for suffix in &super::FILE_SUFFIXES[1..] {
                let _ = std::fs::remove_file(self.path.with_file_name(format!("{FILE_NAME}{suffix}")));
            }
            if std::fs::rename(&self.path, &kept_as).is_err() {
                return anyhow!(text);
            }
            let _ = std::fs::File::open(&kept_as).and_then(|file| file.set_modified(SystemTime::now()));
            tracing::error!(
                "{} is damaged, and has been set aside as {}",
                self.path.display(),
                kept_as.display()
            );
        }
        Gone(text).into()
    }

    pub fn read<T>(&mut self, work: impl FnOnce(&Activity<'_>) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Deferred, work)
    }

    pub fn write<T>(&mut self, work: impl FnOnce(&Activity<'_>) -> Result<T>) -> Result<T> {
        self.transact(TransactionBehavior::Immediate, work)
    }

    fn transact<T>(
        &mut self,
        behaviour: TransactionBehavior,
        work: impl FnOnce(&Activity<'_>) -> Result<T>,
    ) -> Result<T> {
        if FileIdentity::at(&self.path) != self.identity {
            return Err(Gone(format!("{} was deleted or set aside while in use", self.path.display())).into());
        }
        let run = || {
            let transaction = self.connection.transaction_with_behavior(behaviour)?;
            let result = work(&Activity { db: Db(&transaction) })?;
            transaction.commit()?;
            anyhow::Ok(result)
        };
        run().map_err(|error| self.explain(error))
    }
}

fn cannot_use(path: &Path) -> String {
    format!("cannot use {}", path.display())
}

impl Activity<'_> {
    fn format(&self) -> Result<usize> {
        let format = self.db.value("PRAGMA user_version", [])?.unwrap_or(0);
        ensure!(format <= MIGRATIONS.len(), "it was written by a newer iocsync");
        Ok(format)
    }

    pub fn log_statuses(&self) -> Result<BTreeMap<String, LogStatus>> {
        let rows = self.db.all("SELECT name, status FROM logs", [], |row| Ok((row.get(0)?, row.json(1)?)))?;
        Ok(rows.into_iter().collect())
    }

    pub fn log_position<T: DeserializeOwned>(&self, log: &str) -> Result<Option<T>> {
        self.db.json("SELECT position FROM logs WHERE name = ?", [log])
    }

    pub fn log_exchanges<T: DeserializeOwned>(&self, log: &str) -> Result<Option<T>> {
        Ok(self
            .db
            .value::<Packed<T>>("SELECT exchanges FROM logs WHERE name = ?", [log])?
            .map(|packed| packed.0))
    }

    pub fn save_log(
        &self,
        log: &str,
        status: &LogStatus,
        position: &impl Serialize,
        exchanges: &impl Serialize,
    ) -> Result<()> {
        self.db.run(
            "INSERT OR REPLACE INTO logs VALUES (?, ?, ?, ?)",
            (log, Json(status), Json(position), Packed(exchanges)),
        )
    }

    /// Moves a log's state to its new name, unless that name has state already.
    pub fn rename_log(&self, old: &str, new: &str) -> Result<()> {
        if self.db.count_changed("UPDATE OR IGNORE logs SET name = ?2 WHERE name = ?1", [old, new])? > 0 {
            self.move_contacts(old, new)?;
        }
        Ok(())
    }

    /// Without a source, the hits are a day's total.
    pub fn count_hits(&self, source: Option<&str>, day: Time, hits: SourceHits) -> Result<()> {
        self.db.run(
        "INSERT INTO hits VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE
             SET hits = hits + ?3, unique_hits = unique_hits + ?4, probes = probes + ?5, blocked = blocked + ?6,
                 got_through = got_through + ?7",
        (source.unwrap_or(ALL_SOURCES), day, hits.all, hits.unique, hits.probes, hits.blocked, hits.got_through),
    )
    }

    /// Returns the hits of each day from `since` on: each source's, and with no source their total.
    pub fn daily_hits(&self, since: Time) -> Result<Vec<(Time, Option<String>, SourceHits)>> {
        let sql = "SELECT day, nullif(source, ?), hits, unique_hits, probes, blocked, got_through FROM hits WHERE day >= ?";
        self.db.all(sql, (ALL_SOURCES, since.floor(DAY)), |row| {
            let (day, source, all, unique, probes, blocked, got_through) = row.try_into()?;
            Ok((day, source, SourceHits { all, unique, probes, blocked, got_through }))
        })
    }

    /// `names` are a source's name, and any that it had before.
    pub fn hits_of(&self, names: &[&String], since: Time) -> Result<SourceHits> {
        let sql = "SELECT total(hits), total(unique_hits), total(probes), total(blocked), total(got_through) FROM hits
                   WHERE source IN (SELECT value FROM json_each(?)) AND day >= ?";
        let sums = self
            .db
            .one(sql, (Json(names), since.floor(DAY)), |row| <(f64, f64, f64, f64, f64)>::try_from(row))?;
        let [all, unique, probes, blocked, got_through] =
            <[f64; 5]>::from(sums.unwrap_or_default()).map(|sum| sum as u64);
        Ok(SourceHits { all, unique, probes, blocked, got_through })
    }

    /// Forgets what is old, and gives free pages back to the file system.
    pub fn prune(&self, now: Time) -> Result<()> {
        self.db.run("DELETE FROM sightings WHERE changed < ? AND due IS NULL", [now - SIGHTINGS_KEPT])?;
        self.db.run("DELETE FROM hits WHERE day < ?", [now - COUNTS_KEPT])?;
        self.db.all("PRAGMA incremental_vacuum", [], |_| Ok(())).map(drop)
    }
}
