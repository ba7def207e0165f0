//! Opens the database and brings its schema up to date. One that is not ours to change is left untouched.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::unistd::{AccessFlags, eaccess};
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};

use crate::sys::atomic::folder_of;

/// A released step is never edited: a change to the schema is a new step at the end.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql"), include_str!("schema-2.sql")];

/// "iocs" in ASCII.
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

/// Readers scan, or look up a few rows, and a large cache helps with neither.
pub fn reader(path: &Path) -> rusqlite::Result<Connection> {
    let db = connect(path, OpenFlags::empty())?;
    db.pragma_update(None, "cache_size", 32).map(|()| db)
}

pub fn writer(path: &Path) -> Result<Connection> {
    let open = || {
        let mut db = connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
        let version = recognise(&db)?;
        if version == 0 {
            // Smaller pages slow a first sync, and larger ones the scattered changes of later polls.
            db.pragma_update(None, "page_size", 8192)?;
            db.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        }
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
             PRAGMA journal_size_limit = 4194304;",
        )?;
        if version < MIGRATIONS.len() {
            migrate(&mut db)?;
        }
        anyhow::Ok(db)
    };
    open().map_err(|error| advise(error, path)).with_context(|| format!("cannot open {}", path.display()))
}

/// The schema version, unless the database belongs to another program or a later release.
fn recognise(db: &Connection) -> Result<usize> {
    let (application, version, tables): (i32, usize, usize) = db.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    if version > MIGRATIONS.len() {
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
        tx.execute_batch(step)?;
    }
    tx.pragma_update(None, "application_id", APPLICATION_ID)?;
    tx.pragma_update(None, "user_version", MIGRATIONS.len())?;
    Ok(tx.commit()?)
}

/// Adds what to do about the errors that need a person. This may block.
pub fn advise(error: anyhow::Error, path: &Path) -> anyhow::Error {
    let code = error.chain().find_map(|cause| cause.downcast_ref::<rusqlite::Error>()?.sqlite_error_code());
    match code {
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => anyhow::anyhow!(corrupt(path)),
        Some(ErrorCode::DiskFull) => anyhow::anyhow!("the disk under {} is full", path.display()),
        // SQLite keeps the system's reason to itself. Even to read, it needs to write beside the database.
        Some(ErrorCode::CannotOpen | ErrorCode::ReadOnly | ErrorCode::SystemIoFailure)
            if let Some((place, reason)) = unwritable(path) =>
        {
            anyhow::anyhow!("cannot write to {}: {reason}", place.display())
        }
        _ => error,
    }
}

fn unwritable(path: &Path) -> Option<(&Path, std::io::Error)> {
    [folder_of(path), path].into_iter().find_map(|place| {
        let refusal = eaccess(place, AccessFlags::W_OK).err().filter(|errno| *errno != Errno::ENOENT);
        refusal.map(|errno| (place, errno.into()))
    })
}

pub fn corrupt(path: &Path) -> String {
    format!(
        "the database {} is corrupt, and has not been changed. Restore a backup, or move it aside to start afresh: \
         lists stay in force, and stream sinks receive the live records again",
        path.display()
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn sqlite_has_the_fix_for_the_wal_reset_race() {
        assert!(rusqlite::version_number() >= 3_051_003, "{}", rusqlite::version());
    }
}
