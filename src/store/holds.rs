//! Keeps the holds. `held_rows` has the changes of a held poll.

use anyhow::Result;
use rusqlite::Row;

use super::column::{Columns, Json};
use super::db::Db;
use super::{Reader, Tx};
use crate::model::{Filter, Subject};
use crate::policy::hold::Hold;

const SELECT: &str = "SELECT source, sink, file, reason, proposal, since, ends, approved FROM holds";
const OF_SUBJECT: &str = "WHERE source IS ?1 AND sink IS ?2 AND file IS ?3";

/// A view of what is held.
pub struct Holds<'a>(pub(super) Db<'a>);

impl Holds<'_> {
    pub fn all(&self) -> Result<Vec<Hold>> {
        self.0.all(&format!("{SELECT} ORDER BY source, sink, file"), [], read)
    }

    pub fn of(&self, subject: &Subject) -> Result<Option<Hold>> {
        self.0.one(&format!("{SELECT} {OF_SUBJECT}"), columns(subject), read)
    }

    /// Whether the subject does nothing until it is known whether it was renamed.
    pub fn awaits_rename(&self, subject: &Subject) -> Result<bool> {
        Ok(self.of(subject)?.is_some_and(|hold| hold.old_name().is_some()))
    }
}

impl Reader<'_> {
    /// Whether the filter names a source that waits for `renamed_from`, and so lists nothing yet.
    pub fn names_suspected_rename(&self, filter: &Filter) -> Result<bool> {
        for source in filter.named_sources() {
            if self.holds().awaits_rename(&Subject::Source(source.clone()))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Tx<'_> {
    /// Replaces or ends the hold on a subject. An approval that has arrived since `hold` was made is kept.
    pub fn set_hold(&self, subject: &Subject, hold: Option<Hold>) -> Result<()> {
        let earlier = self.holds().of(subject)?;
        let hold = hold.map(|hold| hold.following(earlier.as_ref()));
        if hold == earlier {
            return Ok(());
        }
        let [source, sink, file] = columns(subject);
        self.db.run(&format!("DELETE FROM holds {OF_SUBJECT}"), [&source, &sink, &file])?;
        let Some(Hold { reason, proposal, since, ends, approved, .. }) = hold else { return Ok(()) };
        if earlier.is_none() {
            let target = subject.target();
            tracing::warn!(
                "{subject} is held, because {reason}; review with `iocsync approve {target} --dry-run`"
            );
        }
        self.db.run(
            "INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (source, sink, file, Json(reason), Json(proposal), since, ends, approved),
        )
    }

    /// Approves the stored hold if it is the one that was `reviewed`, and returns whether it was.
    pub fn approve(&self, reviewed: &Hold) -> Result<bool> {
        let stored = self.holds().of(&reviewed.subject)?.filter(|stored| reviewed.covers(stored));
        let Some(stored) = stored else { return Ok(false) };
        self.set_hold(&reviewed.subject, Some(Hold { approved: true, ..stored }))?;
        Ok(true)
    }
}

/// Returns the values of the columns `source`, `sink` and `file`.
fn columns(subject: &Subject) -> [Option<String>; 3] {
    match subject {
        Subject::Source(name) => [Some(name.clone()), None, None],
        Subject::Sink(name) => [None, Some(name.clone()), None],
        Subject::ProtectionFile(path) => [None, None, Some(path.to_string_lossy().into())],
        Subject::Protection => [None, None, None],
        // These are never held, and no row has all three.
        Subject::Log(name) | Subject::Watchlist(name) => [(); 3].map(|()| Some(name.clone())),
    }
}

fn read(row: &Row<'_>) -> rusqlite::Result<Hold> {
    let subject = match (row.get(0)?, row.get(1)?, row.get::<_, Option<String>>(2)?) {
        (Some(source), _, _) => Subject::Source(source),
        (_, Some(sink), _) => Subject::Sink(sink),
        (_, _, Some(path)) => Subject::ProtectionFile(path.into()),
        _ => Subject::Protection,
    };
    Ok(Hold {
        subject,
        reason: row.json(3)?,
        proposal: row.json(4)?,
        since: row.get(5)?,
        ends: row.get(6)?,
        approved: row.get(7)?,
    })
}
