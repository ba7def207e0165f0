//! Each protection file as it was last accepted.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Tx;
use super::column::{Columns, Json};
use super::db::Db;
use crate::model::{Audit, DAY, Operation, Operator, Time};
use crate::sys::text::count;

#[derive(Clone, Debug)]
pub struct AcceptedFile {
    pub path: PathBuf,
    pub digest: String,
    pub entries: u64,
    pub peak: FilePeak,
    pub hold: Option<FileHold>,
}

/// The file's largest recent size. A loss is measured from it, so that several small losses add up.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FilePeak {
    pub entries: u64,
    /// When the file was first found smaller.
    left_at: Time,
}

impl AcceptedFile {
    /// Returns the largest size of the last day.
    pub fn peak(&self, now: Time) -> FilePeak {
        let is_recent = self.peak.entries > self.entries && now.since(self.peak.left_at) < DAY;
        if is_recent { self.peak } else { FilePeak { entries: self.entries, left_at: now } }
    }
}

/// An edit of the file is being held.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileHold {
    pub since: Time,
    /// How many entries the file has now.
    pub entries: u64,
}

/// What is to be stored about a file that has been read.
pub enum FileUpdate {
    Accept {
        digest: String,
        entries: u64,
        text: String,
    },
    /// `None` ends a hold, because the file is back as it was.
    SetHold(Option<FileHold>),
}

pub struct ProtectionFiles<'a>(pub(super) Db<'a>);

impl ProtectionFiles<'_> {
    pub fn all(&self) -> Result<Vec<AcceptedFile>> {
        self.0.all(
            "SELECT path, digest, entries, peak, hold FROM protection_files ORDER BY path",
            [],
            |row| {
                let path = row.get::<_, String>(0)?.into();
                Ok(AcceptedFile {
                    path,
                    digest: row.get(1)?,
                    entries: row.get(2)?,
                    peak: row.json(3)?,
                    hold: row.optional_json(4)?,
                })
            },
        )
    }

    pub fn text(&self, path: &Path) -> Result<Option<String>> {
        self.0.value("SELECT text FROM protection_files WHERE path = ?", [path.to_string_lossy()])
    }
}

impl Tx<'_> {
    pub fn update_protection_file(&self, path: &Path, update: &FileUpdate, now: Time) -> Result<()> {
        let path = path.to_string_lossy();
        match update {
            FileUpdate::SetHold(hold) => {
                if let Some(FileHold { entries, .. }) = hold {
                    tracing::warn!(
                        "{path} has shrunk to {}, so its old entries stay protected",
                        count(*entries, "entry")
                    );
                }
                self.db.run(
                    "UPDATE protection_files SET hold = ? WHERE path = ?",
                    (hold.as_ref().map(Json), &path),
                )
            }
            FileUpdate::Accept { digest, entries, text } => {
                let mut peak = FilePeak { entries: *entries, left_at: now };
                let accepted = self.protection_files().all()?;
                if let Some(before) = accepted.iter().find(|file| file.path.to_string_lossy() == path) {
                    peak = before.peak(now);
                    let detail = format!("from {} to {entries}", count(before.entries, "entry"));
                    self.audit(
                        Audit::new(Operation::Config, &path, Operator::default(), now).with_detail(detail),
                    )?;
                }
                let sql = "INSERT OR REPLACE INTO protection_files VALUES (?, ?, ?, ?, NULL, ?)";
                self.db.run(sql, (&path, digest, entries, Json(peak), text))
            }
        }
    }

    /// Forgets the files that are not among these.
    pub fn keep_protection_files(&self, paths: &[PathBuf]) -> Result<()> {
        let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
        self.db.run(
            "DELETE FROM protection_files WHERE path NOT IN (SELECT value FROM json_each(?))",
            [Json(paths)],
        )
    }

    /// Forgets what the held files were, so that they are accepted as they are when they are next read.
    pub fn approve_protection_files(&self) -> Result<()> {
        self.db.run("DELETE FROM protection_files WHERE hold IS NOT NULL", [])
    }
}
