//! Opens the database and brings its schema up to date. A database of another program, or of a
//! later release, is left untouched.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, eaccess};
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use super::db::Db;
use super::lock::{self, Attempt, Holder, Lock};
use super::{Corrupt, HighWater, migrate};
use crate::sys::atomic::folder_of;

/// One step from a format to the next.
struct Migration {
    sql: &'static str,
    /// This runs after the SQL, for what SQL cannot do.
    move_data: Option<fn(Db<'_>) -> Result<()>>,
}

/// A released step is never edited: a change to the schema is a new step at the end.
const MIGRATIONS: [Migration; 7] = [
    Migration { sql: include_str!("schema.sql"), move_data: None },
    Migration { sql: include_str!("schema-2.sql"), move_data: None },
    Migration { sql: include_str!("schema-3.sql"), move_data: Some(migrate::to_format_3) },
    Migration { sql: include_str!("schema-4.sql"), move_data: Some(migrate::to_format_4) },
    Migration { sql: include_str!("schema-5.sql"), move_data: None },
    Migration { sql: include_str!("schema-6.sql"), move_data: None },
    Migration { sql: include_str!("schema-7.sql"), move_data: Some(migrate::to_format_7) },
];

/// The format that this release writes.
pub const FORMAT: usize = MIGRATIONS.len();

/// The store has an earlier format, and another process has the folder's lock.
#[derive(Debug)]
pub struct UpgradePending {
    pub holder: Holder,
}

impl UpgradePending {
    fn is_under_way(&self) -> bool {
        self.holder.format >= FORMAT
    }

    /// Whether waiting will help. It will not if the holder is a daemon of an earlier release.
    pub(super) fn will_end(&self) -> bool {
        self.is_under_way() || !self.holder.is_daemon()
    }
}

impl std::error::Error for UpgradePending {}

impl std::fmt::Display for UpgradePending {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.is_under_way() {
            write!(f, "{} is upgrading the store; the lists stay in force meanwhile", self.holder)
        } else {
            write!(f, "{} is of an earlier release; restart it, and the store will be upgraded", self.holder)
        }
    }
}

/// This is "iocs" in ASCII.
const APPLICATION_ID: i32 = 0x696f_6373;

pub fn connect(path: &Path, extra: OpenFlags) -> rusqlite::Result<Connection> {
    let db = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX | extra,
    )?;
    // Another process may be merging a million rows.
    db.busy_timeout(Duration::from_secs(120))?;
    db.set_prepared_statement_cache_capacity(64);
    Ok(db)
}

pub fn reader(path: &Path) -> rusqlite::Result<Connection> {
    let db = connect(path, OpenFlags::empty())?;
    // Readers scan, or look up a few rows, and a large cache helps with neither.
    db.pragma_update(None, "cache_size", 32)?;
    Ok(db)
}

/// `lock` is the folder's lock, if this process has it.
pub fn writer(path: &Path, lock: Option<Lock>) -> Result<Connection> {
    let open = || {
        // SQLite takes an empty file for a new database.
        if std::fs::metadata(path).is_ok_and(|file| file.len() == 0)
            && HighWater::read(folder_of(path)).is_some()
        {
            bail!(Corrupt::found(path));
        }
        let mut db = connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
        let format = recognise(&db)?;
        if format == 0 {
            // Smaller pages slow a first sync, and larger ones the scattered changes of later polls.
            db.pragma_update(None, "page_size", 8192)?;
            db.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        }
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
             PRAGMA journal_size_limit = 4194304;",
        )?;
        if format == 0 {
            migrate(&mut db)?;
        } else if format < FORMAT {
            // A daemon of an earlier release would fail if its tables changed under it.
            let _lock = lock.map_or_else(|| lock_for_upgrade(folder_of(path)), Ok)?;
            tracing::info!("upgrading the store from format {format} to {FORMAT}");
            migrate(&mut db)?;
        }
        anyhow::Ok(db)
    };
    open()
        .map_err(|error| explain_error(error, path))
        .with_context(|| format!("cannot open {}", path.display()))
}

pub fn is_current(path: &Path) -> Result<bool> {
    Ok(recognise(&reader(path)?)? == FORMAT)
}

/// Whether a file begins as a store of any release does. Nothing is opened as a database, so nothing is changed.
pub fn is_store(path: &Path) -> bool {
    const APPLICATION_ID_OFFSET: u64 = 68;
    let mut id = [0; 4];
    let read = std::fs::File::open(path).and_then(|file| file.read_exact_at(&mut id, APPLICATION_ID_OFFSET));
    read.is_ok() && i32::from_be_bytes(id) == APPLICATION_ID
}

/// Writes a consistent copy of a database to `target`, which must be empty or absent. The format stays as it is.
pub fn copy(database: &Path, target: &Path) -> Result<()> {
    let copied = connect(database, OpenFlags::SQLITE_OPEN_CREATE)
        .and_then(|db| db.execute("VACUUM INTO ?", [target.to_string_lossy()]));
    copied.with_context(|| format!("cannot copy {}", database.display()))?;
    Ok(())
}

fn lock_for_upgrade(folder: &Path) -> Result<Lock> {
    match lock::try_acquire(folder, "upgrade")? {
        Attempt::Acquired(lock) => Ok(lock),
        Attempt::HeldBy(holder) => Err(UpgradePending { holder }.into()),
    }
}

/// Returns the format, unless the database belongs to another program or a later release.
fn recognise(db: &Connection) -> Result<usize> {
    let (application, version, tables): (i32, usize, usize) = db.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    if version > FORMAT {
        bail!(
            "it was written by a newer iocsync (schema {version}; this one knows {}). It has not been changed: \
             upgrade iocsync, or restore a backup made by this version",
            MIGRATIONS.len()
        );
    }
    if application != APPLICATION_ID && tables > 0 {
        bail!("it is not an iocsync database. It has not been changed: set `state_dir` to another folder");
    }
    Ok(version)
}

fn migrate(db: &mut Connection) -> Result<()> {
    let tx = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    // Another process may have got here first.
    for step in &MIGRATIONS[recognise(&tx)?..] {
        tx.execute_batch(step.sql)?;
        if let Some(move_data) = step.move_data {
            move_data(Db(&tx))?;
        }
    }
    migrate::copy_refused_events(Db(&tx))?;
    tx.pragma_update(None, "application_id", APPLICATION_ID)?;
    tx.pragma_update(None, "user_version", FORMAT)?;
    Ok(tx.commit()?)
}

/// Rewords the errors that need the operator, so that they say what to do. This may block.
pub fn explain_error(error: anyhow::Error, path: &Path) -> anyhow::Error {
    match sqlite_code(&error) {
        _ if is_corruption(&error) => Corrupt::found(path).into(),
        // SQLite does not say why it could not grow its shared-memory file.
        Some(ErrorCode::SystemIoFailure) if is_disk_full(folder_of(path)) => disk_full(path),

        Some(ErrorCode::DiskFull) => disk_full(path),
        // SQLite does not pass on the system's reason. Even to read, it needs to write beside the database.
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::SystemIoFailure)
            if let Some((place, reason)) = unwritable(path) =>
        {
            Unwritable(format!("cannot write to {}: {reason}", place.display())).into()
        }
        _ => error,
    }
}

fn disk_full(path: &Path) -> anyhow::Error {
    Unwritable(format!("the disk under {} is full", path.display())).into()
}

/// Whether the folder's file system has too little room for even a small transaction. This blocks.
pub fn is_disk_full(folder: &Path) -> bool {
    const SMALL_TRANSACTION_BYTES: u128 = 64 << 10;
    nix::sys::statvfs::statvfs(folder).is_ok_and(|disk| {
        let available = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
        disk.blocks() > 0 && available < SMALL_TRANSACTION_BYTES
    })
}

/// Returns the folder or the file, whichever cannot be written, with the reason.
fn unwritable(path: &Path) -> Option<(&Path, std::io::Error)> {
    for place in [folder_of(path), path] {
        match eaccess(place, AccessFlags::W_OK) {
            Ok(()) | Err(Errno::ENOENT) => {}
            Err(errno) => return Some((place, errno.into())),
        }
    }
    None
}

/// The store cannot be written, for a reason that the operator can put right.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Unwritable(String);

/// Whether it is the store that has failed, and not the work that was done with it.
pub fn is_failure(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| cause.is::<rusqlite::Error>() || cause.is::<Unwritable>())
}

pub(super) fn is_corruption(error: &anyhow::Error) -> bool {
    matches!(sqlite_code(error), Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt))
}

fn sqlite_code(error: &anyhow::Error) -> Option<ErrorCode> {
    error.chain().find_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code())
}

#[cfg(test)]
mod tests {
    #[test]
    fn sqlite_has_the_fix_for_the_wal_reset_race() {
        assert!(rusqlite::version_number() >= 3_051_003, "{}", rusqlite::version());
    }
}
