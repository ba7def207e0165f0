//! Finds damage to the store, and remembers it outside the database.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::db::Meta;
use super::row_index::{self, RowIndex};
use super::{FILE_NAME, Store};
use crate::model::{DAY, Time};
use crate::sys::atomic::FileStamp;

/// Checking a larger database at every start would take seconds.
const ALWAYS_CHECKED_BYTES: u64 = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error(
    "the database {} is corrupt, and has not been changed. Restore a backup, or move it aside to start afresh: \
     lists stay in force, and stream sinks receive the live records again",
    .0.display()
)]
pub struct Corrupt(PathBuf);

impl Corrupt {
    /// Leaves a mark beside the database, since the next command may not come to the damaged page. This blocks.
    pub(super) fn found(database: &Path) -> Self {
        // The file is empty, so even a full disk has room for it.
        let _ = File::create_new(mark_of(database));
        Self(database.into())
    }

    /// Returns the damage that has been found in a state folder, and when. This blocks.
    pub fn remembered(folder: &Path) -> Option<(Self, Time)> {
        let database = folder.join(FILE_NAME);
        let mark = FileStamp::at(&mark_of(&database))?;
        Some((Self(database), mark.modified()))
    }

    /// This blocks.
    pub fn forget(folder: &Path) {
        let _ = fs::remove_file(mark_of(&folder.join(FILE_NAME)));
    }
}

fn mark_of(database: &Path) -> PathBuf {
    database.with_extension("damaged")
}

impl Store {
    /// Reads every page if that is quick, or if damage has been found before.
    pub async fn check_if_quick(&self) -> Result<()> {
        let folder = self.folder().to_owned();
        let is_due = crate::sys::blocking(move || {
            fs::metadata(folder.join(FILE_NAME)).is_ok_and(|file| file.len() <= ALWAYS_CHECKED_BYTES)
                || Corrupt::remembered(&folder).is_some()
        });
        if is_due.await { self.check_pages().await } else { Ok(()) }
    }

    /// Checks the whole store once a day.
    pub async fn check_if_due(&self, now: Time) -> Result<()> {
        match self.read(|store| store.last_check()).await? {
            Some(last) if (last - DAY..last + DAY).contains(&now) => Ok(()),
            Some(_) => self.check(now).await,
            None => self.write(move |tx| tx.db.set_meta(Meta::Checked, &now)).await,
        }
    }

    /// Reads every page, builds again any source's index that differs from the indicators, and deletes unused long fields.
    pub async fn check(&self, now: Time) -> Result<()> {
        self.check_pages().await?;
        let damaged = self.read(|store| row_index::sources_with_wrong_index(store.db)).await?;
        let repaired = self.write(move |tx| {
            for (name, id) in damaged {
                RowIndex::rebuild(tx.db, &name)?.save(tx.db, id)?;
                // Values that the index had lost may have left the feed since.
                tx.source_writer(&name, now).update_control(|control| control.differs_from_feed = true)?;
            }
            super::long_fields::delete_unused(tx.db)?;
            tx.db.set_meta(Meta::Checked, &now)
        });
        repaired.await
    }

    async fn check_pages(&self) -> Result<()> {
        let folder = self.folder().to_owned();
        let checked = self.read(move |store| {
            // A page in this connection's cache may have been damaged on the disk since.
            store.db.0.execute_batch("PRAGMA shrink_memory")?;
            let verdict: Option<String> = store.db.value("PRAGMA quick_check(1)", [])?;
            ensure!(verdict.as_deref() == Some("ok"), Corrupt::found(&folder.join(FILE_NAME)));
            // The operator has done as the message said, so a new or older database is no surprise.
            if Corrupt::remembered(&folder).is_some() {
                super::HighWater::forget(&folder);
                Corrupt::forget(&folder);
            }
            Ok(())
        });
        checked.await
    }
}

impl super::Reader<'_> {
    fn last_check(&self) -> Result<Option<Time>> {
        self.db.meta(Meta::Checked)
    }
}
