//! The config's protection and each protection file as they were last accepted. They stay in force while an edit is held.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::column::{Columns, Json};
use super::db::Meta;
use super::{Reader, Tx};
use crate::model::{Audit, Operation, Operator, Time};
use crate::policy::guard::SizeHistory;
use crate::protect::Choices;
use crate::sys::host::Host;
use crate::sys::text::count;

#[derive(Clone, Debug)]
pub struct AcceptedFile {
    pub path: PathBuf,
    pub digest: String,
    pub entries: u64,
    pub sizes: SizeHistory,
}

impl Reader<'_> {
    pub fn accepted_choices(&self) -> Result<Option<Choices>> {
        self.db.meta(Meta::ProtectionChoices)
    }

    pub fn host(&self) -> Result<Host> {
        self.db.meta(Meta::Host)
    }

    /// Returns the files, and the sources, whose protection is stored.
    pub fn stored_protection(&self) -> Result<(Vec<PathBuf>, Vec<String>)> {
        let files = self
            .db
            .all("SELECT path FROM protection_files", [], |row| row.get::<_, String>(0).map(Into::into))?;
        Ok((files, self.db.all("SELECT DISTINCT source FROM protection_entries", [], |row| row.get(0))?))
    }

    pub fn accepted_file(&self, path: &Path) -> Result<Option<AcceptedFile>> {
        let sql = "SELECT digest, entries, sizes FROM protection_files WHERE path = ?";
        self.db.one(sql, [path.to_string_lossy()], |row| {
            Ok(AcceptedFile {
                path: path.into(),
                digest: row.get(0)?,
                entries: row.get(1)?,
                sizes: row.json(2)?,
            })
        })
    }

    pub fn accepted_text(&self, path: &Path) -> Result<Option<String>> {
        self.db.value("SELECT text FROM protection_files WHERE path = ?", [path.to_string_lossy()])
    }
}

impl Tx<'_> {
    pub fn accept_file(&self, file: &AcceptedFile, text: &str, now: Time) -> Result<()> {
        let AcceptedFile { path, digest, entries, sizes } = file;
        let name = path.to_string_lossy();
        if let Some(before) = self.accepted_file(path)? {
            let detail = format!("from {} to {entries}", count(before.entries, "entry"));
            self.audit(Audit::new(Operation::Config, &name, Operator::default(), now).with_detail(detail))?;
        }
        let sql = "INSERT OR REPLACE INTO protection_files VALUES (?, ?, ?, ?, ?)";
        self.db.run(sql, (name, digest, entries, Json(sizes), text))
    }

    pub fn set_host(&self, host: &Host) -> Result<()> {
        self.db.set_meta(Meta::Host, host)
    }

    pub fn accept_choices(&self, choices: &Choices) -> Result<()> {
        self.db.set_meta(Meta::ProtectionChoices, choices)
    }

    /// Forgets the files, and the entries of the sources, that are no longer in force.
    pub fn keep_protection_of(&self, choices: &Choices) -> Result<()> {
        let paths = Vec::from_iter(choices.files().iter().map(|path| path.to_string_lossy().into_owned()));
        self.db.run(
            "DELETE FROM protection_files WHERE path NOT IN (SELECT value FROM json_each(?))",
            [Json(paths)],
        )?;
        let sql = "DELETE FROM protection_entries WHERE source NOT IN (SELECT value FROM json_each(?))";
        self.db.run(sql, [Json(&choices.protecting_sources)])
    }
}
