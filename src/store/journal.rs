//! The ordered log of changes that stream sinks read.

use anyhow::Result;
use rusqlite::Row;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::column::{Json, Word};
use super::{Reader, Tx};
use crate::model::{Action, Cause, Change, DAY, Entry, Event, Filter, Previous, Time};

pub(super) const COLUMNS: &str =
    "seq, id, time, version, created, action, cause, backfill, audience, key, entry, before";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub added: u64,
    pub updated: u64,
    pub removed: u64,
}

impl Tally {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn count(&mut self, action: Action) {
        match action {
            Action::Added => self.added += 1,
            Action::Updated => self.updated += 1,
            Action::Removed => self.removed += 1,
            Action::Refreshed => {}
        }
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.added += other.added;
        self.updated += other.updated;
        self.removed += other.removed;
    }
}

impl std::fmt::Display for Tally {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} added, {} updated, {} removed", self.added, self.updated, self.removed)
    }
}

/// A change about to be journalled.
pub(super) struct Draft<'a> {
    pub action: Action,
    pub key: &'a str,
    pub entry: &'a Entry,
    pub created: Time,
    pub before: Option<&'a Entry>,
    pub cause: Option<Cause>,
    pub backfill: bool,
    pub audience: Option<&'a str>,
    pub prior: Option<u64>,
}

impl<'a> Draft<'a> {
    pub fn new(action: Action, key: &'a str, entry: &'a Entry, created: Time) -> Self {
        Self {
            action,
            key,
            entry,
            created,
            before: None,
            cause: None,
            backfill: false,
            audience: None,
            prior: None,
        }
    }
}

impl Tx<'_> {
    /// Returns the new row's `seq`.
    pub(super) fn journal(&mut self, draft: &Draft<'_>) -> Result<u64> {
        let version = self.version()?;
        self.run(
            "INSERT INTO journal (id, time, version, created, action, cause, backfill, audience, prior, key, entry, before)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                Uuid::new_v4().as_bytes(),
                self.now,
                version,
                draft.created,
                Word(draft.action),
                draft.cause.map(Word),
                draft.backfill,
                draft.audience,
                draft.prior,
                draft.key,
                Json(draft.entry),
                draft.before.map(Json),
            ),
        )?;
        let material = draft.before.is_none_or(|before| !before.compare(draft.entry).is_empty());
        if draft.audience.is_none() && material {
            self.tally.count(draft.action);
        }
        self.is_news = true;
        Ok(self.db.last_insert_rowid().unsigned_abs())
    }

    pub(super) fn count_changes(&self) -> Result<()> {
        if !self.tally.is_empty() {
            self.run(
                "INSERT INTO daily_changes VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT DO UPDATE SET added = added + ?2, updated = updated + ?3, removed = removed + ?4",
                (self.now.floor(DAY), self.tally.added, self.tally.updated, self.tally.removed),
            )?;
        }
        Ok(())
    }
}

impl Reader<'_> {
    /// The last `seq` given out.
    pub fn head(&self) -> Result<u64> {
        Ok(self.value("SELECT seq FROM sqlite_sequence WHERE name = 'journal'", [])?.unwrap_or(0))
    }

    /// The events of one record that are still in the journal, oldest first.
    pub fn history(&self, key: &str) -> Result<Vec<Event>> {
        let sql = format!(
            "WITH RECURSIVE chain(link) AS (
                 SELECT last_seq FROM indicators WHERE key = ?1
                 UNION ALL SELECT last_seq FROM reports WHERE key = ?1
                 UNION ALL SELECT prior FROM journal JOIN chain ON seq = link LIMIT 200)
             SELECT {COLUMNS} FROM chain CROSS JOIN journal ON seq = link ORDER BY seq"
        );
        Ok(unfiltered(self.all(&sql, [key], read_change)?))
    }

    /// The newest events, newest first.
    pub fn latest(&self, limit: usize) -> Result<Vec<Event>> {
        let sql = format!("SELECT {COLUMNS} FROM journal WHERE audience IS NULL ORDER BY seq DESC LIMIT ?");
        Ok(unfiltered(self.all(&sql, [limit], read_change)?))
    }

    pub fn daily_changes(&self, since: Time) -> Result<Vec<(Time, Tally)>> {
        self.all(
            "SELECT day, added, updated, removed FROM daily_changes WHERE day >= ? ORDER BY day",
            [since],
            |row| Ok((row.get(0)?, Tally { added: row.get(1)?, updated: row.get(2)?, removed: row.get(3)? })),
        )
    }
}

fn unfiltered(changes: Vec<Change>) -> Vec<Event> {
    changes.into_iter().filter_map(|change| change.seen_through(&Filter::default())).collect()
}

/// Reads a row of [`COLUMNS`].
pub(super) fn read_change(row: &Row<'_>) -> rusqlite::Result<Change> {
    let event = Event {
        seq: row.get(0)?,
        id: Uuid::from_bytes(row.get(1)?),
        time: row.get(2)?,
        version: row.get(3)?,
        created: row.get(4)?,
        action: row.get::<_, Word<_>>(5)?.0,
        cause: row.get::<_, Option<Word<_>>>(6)?.map(|word| word.0),
        backfill: row.get(7)?,
        addressed: row.get_ref(8)?.as_str().is_ok(),
        key: row.get(9)?,
        entry: row.get::<_, Json<_>>(10)?.0,
        previous: Previous::default(),
    };
    Ok(Change { event, before: row.get::<_, Option<Json<_>>>(11)?.map(|json| json.0) })
}
