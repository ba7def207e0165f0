//! The ordered log of changes that stream sinks read.

use anyhow::Result;
use rusqlite::Row;
use rusqlite::types::FromSqlError;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::column::{Json, Word};
use super::newcomers::Block;
use super::{Reader, Tx};
use crate::model::{Action, Cause, Change, DAY, Entry, Event, Filter, Previous, Time};

pub(super) const COLUMNS: &str =
    "seq, id, time, version, created, action, cause, backfill, audience, key, entry, before, first_seq";
/// The place of `entry` among them.
pub(super) const ENTRY: usize = 10;
const LONGEST_HISTORY: usize = 200;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeCounts {
    pub added: u64,
    pub updated: u64,
    pub removed: u64,
}

impl ChangeCounts {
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

impl std::ops::AddAssign for ChangeCounts {
    fn add_assign(&mut self, other: Self) {
        self.added += other.added;
        self.updated += other.updated;
        self.removed += other.removed;
    }
}

impl std::fmt::Display for ChangeCounts {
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
        let sql = "SELECT last_seq FROM indicators WHERE key = ?1 UNION ALL SELECT last_seq FROM reports WHERE key = ?1";
        let (mut link, mut changes) = (self.value(sql, [key])?, Vec::new());
        while let Some(seq) = link.filter(|_| changes.len() < LONGEST_HISTORY) {
            self.each_of(&[seq], |change| changes.push(change))?;
            link = self.value("SELECT prior FROM journal WHERE seq = ?", [seq])?;
        }
        Ok(unfiltered(changes.into_iter().rev()))
    }

    /// The newest events, newest first.
    pub fn latest(&self, limit: usize) -> Result<Vec<Event>> {
        let sql = format!("SELECT {COLUMNS} FROM journal WHERE audience IS NULL ORDER BY seq DESC LIMIT ?");
        let rows = self.all(&sql, [limit], read_changes)?;
        Ok(unfiltered(rows.into_iter().flat_map(|changes| changes.into_iter().rev()).take(limit)))
    }

    /// Visits those of these changes that the journal still has. `seqs` must rise, and then each row is read once.
    pub(super) fn each_of(&self, mut seqs: &[u64], mut visit: impl FnMut(Change)) -> Result<()> {
        let sql = format!("SELECT {COLUMNS} FROM journal WHERE seq >= ? ORDER BY seq LIMIT 1");
        while let Some(first) = seqs.first()
            && let Some((last, changes)) =
                self.one(&sql, [first], |row| Ok((row.get("seq")?, read_changes(row)?)))?
        {
            let wanted;
            (wanted, seqs) = seqs.split_at(seqs.partition_point(|seq| *seq <= last));
            changes.into_iter().filter(|change| wanted.contains(&change.event.seq)).for_each(&mut visit);
        }
        Ok(())
    }

    pub fn daily_changes(&self, since: Time) -> Result<Vec<(Time, ChangeCounts)>> {
        self.all(
            "SELECT day, added, updated, removed FROM daily_changes WHERE day >= ? ORDER BY day",
            [since],
            |row| {
                Ok((
                    row.get(0)?,
                    ChangeCounts { added: row.get(1)?, updated: row.get(2)?, removed: row.get(3)? },
                ))
            },
        )
    }
}

fn unfiltered(changes: impl Iterator<Item = Change>) -> Vec<Event> {
    changes.filter_map(|change| change.seen_through(&Filter::default())).collect()
}

/// Reads a row of [`COLUMNS`], which holds one change or a block of newcomers.
pub(super) fn read_changes(row: &Row<'_>) -> rusqlite::Result<Vec<Change>> {
    let (id, time, version, created) = (Uuid::from_bytes(row.get(1)?), row.get(2)?, row.get(3)?, row.get(4)?);
    let (Word(action), cause, backfill) = (row.get(5)?, row.get::<_, Option<Word<_>>>(6)?, row.get(7)?);
    let (cause, addressed) = (cause.map(|word| word.0), row.get_ref(8)?.as_str().is_ok());
    let change = |seq, id, key, entry, before| {
        let previous = Previous::default();
        let event = Event {
            id,
            seq,
            time,
            action,
            key,
            entry,
            previous,
            cause,
            backfill,
            addressed,
            created,
            version,
        };
        Change { event, before }
    };
    let Some(first_seq) = row.get::<_, Option<u64>>(12)? else {
        let (Json(entry), before) = (row.get(ENTRY)?, row.get::<_, Option<Json<_>>>(11)?);
        return Ok(vec![change(row.get(0)?, id, row.get(9)?, entry, before.map(|json| json.0))]);
    };
    let Json::<Block>(block) = row.get(ENTRY)?;
    let mut changes = Vec::with_capacity(block.len());
    for (seq, newcomer) in (first_seq..).zip(block.entries()) {
        let (key, entry) = newcomer.map_err(|error| FromSqlError::Other(error.into()))?;
        changes.push(change(seq, id_in_block(id, seq), key, entry, None));
    }
    Ok(changes)
}

/// As unlikely to be repeated as the block's own random id.
fn id_in_block(block: Uuid, seq: u64) -> Uuid {
    uuid::Builder::from_random_bytes(xxh3_128_with_seed(block.as_bytes(), seq).to_be_bytes()).into_uuid()
}
