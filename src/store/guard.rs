//! The shrink guard: a change too large to be believed waits for a person, or for time to confirm it.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::column::{Json, Word};
use super::{Reader, Tx};
use crate::model::{Cause, Listing, Time};
use crate::sys::text::count;

/// Below this many removals, only losing everything is suspicious.
const SMALLEST_SHRINK: u64 = 20;

pub struct Guard {
    pub now: Time,
    /// How long a held change must last before it is applied.
    pub hold: Duration,
    /// The same, while the snapshot is empty.
    pub hold_if_empty: Duration,
    /// How many polls must show it.
    pub polls: u32,
    pub max_added: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub since: Time,
    pub removals: u64,
    pub additions: u64,
    /// How many indicators the source listed before the hold.
    pub baseline: u64,
    /// Rows created from this version on are no part of the baseline.
    pub(super) version: Time,
}

impl std::fmt::Display for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let removals =
            (self.removals > 0).then(|| format!("{} of {}", count(self.removals, "removal"), self.baseline));
        let additions = (self.additions > 0).then(|| count(self.additions, "addition"));
        f.write_str(&removals.into_iter().chain(additions).collect::<Vec<_>>().join(" and "))
    }
}

/// A removal if it has a cause, and an addition if not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HeldChange {
    pub key: String,
    pub cause: Option<Cause>,
}

/// Rows known to have aged out are in none of these.
#[derive(Default)]
pub(super) struct Counts {
    pub live: u64,
    pub added: u64,
    pub dropped: u64,
    pub dropped_from_before_hold: u64,
}

/// The guard's decision on one snapshot, as it is carried out.
pub(super) struct Holding<'a> {
    guard: &'a Guard,
    source: &'a str,
    earlier: Option<Hold>,
    baseline: u64,
    wait: Duration,
    removals: Option<u64>,
    additions: Option<u64>,
}

impl Guard {
    pub(super) fn decide<'a>(
        &'a self,
        source: &'a str,
        counts: &Counts,
        earlier: Option<Hold>,
        empty: bool,
    ) -> Holding<'a> {
        let baseline =
            earlier.as_ref().filter(|hold| hold.removals > 0).map_or(counts.live, |hold| hold.baseline);
        let dropped = counts.dropped_from_before_hold;
        let all = counts.dropped == counts.live || dropped >= baseline;
        let shrinks = counts.dropped > 0 && (all || dropped * 2 > baseline && dropped >= SMALLEST_SHRINK);
        let floods = self.max_added.is_some_and(|most| counts.added > most);
        let wait = if empty { self.hold_if_empty.max(self.hold) } else { self.hold };
        Holding {
            guard: self,
            source,
            earlier,
            baseline,
            wait,
            removals: shrinks.then_some(0),
            additions: floods.then_some(0),
        }
    }
}

impl Holding<'_> {
    /// Whether this removal is held back.
    pub fn keeps_in(&mut self, tx: &mut Tx<'_>, key: &str, cause: Cause) -> Result<bool> {
        let held = self.removals.is_some() && self.hold(tx, key, Some(cause), None)?;
        self.removals = self.removals.map(|count| count + u64::from(held));
        Ok(held)
    }

    /// Whether this addition is held back.
    pub fn keeps_out(&mut self, tx: &mut Tx<'_>, key: &str, listing: &str) -> Result<bool> {
        let held = self.additions.is_some() && self.hold(tx, key, None, Some(listing))?;
        self.additions = self.additions.map(|count| count + u64::from(held));
        Ok(held)
    }

    fn hold(&self, tx: &mut Tx<'_>, key: &str, cause: Option<Cause>, listing: Option<&str>) -> Result<bool> {
        let sql = "SELECT since, polls, cause FROM held WHERE source = ? AND key = ?";
        let known =
            tx.one(sql, (self.source, key), |row| <(Time, u32, Option<Word<Cause>>)>::try_from(row))?;
        let (since, polls, first_cause) = known.unwrap_or((self.guard.now, 0, None));
        if self.guard.now.since(since) >= self.wait && polls + 1 >= self.guard.polls {
            return Ok(false);
        }
        let round = tx.version()?;
        tx.run(
            "INSERT OR REPLACE INTO held VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                self.source,
                key,
                first_cause.or(cause.map(Word)),
                listing,
                since.min(self.guard.now),
                polls + 1,
                round,
            ),
        )?;
        Ok(true)
    }

    /// Forgets what is no longer held, and returns whether anything still is.
    pub fn finish(self, tx: &mut Tx<'_>) -> Result<bool> {
        let (removals, additions) = (self.removals.unwrap_or(0), self.additions.unwrap_or(0));
        if self.earlier.is_none() && removals + additions == 0 {
            return Ok(false);
        }
        let round = tx.version()?;
        tx.run("DELETE FROM held WHERE source = ? AND round != ?", (self.source, round))?;
        let hold = (removals + additions > 0).then(|| Hold {
            since: self.earlier.as_ref().map_or(self.guard.now, |hold| hold.since),
            version: self
                .earlier
                .as_ref()
                .filter(|hold| hold.removals > 0)
                .map_or(round, |hold| hold.version),
            baseline: self.baseline,
            removals,
            additions,
        });
        if let (None, Some(hold)) = (&self.earlier, &hold) {
            let source = self.source;
            tracing::warn!(source, "holding {hold}; review with `iocsync approve {source} --dry-run`");
        }
        tx.run("UPDATE sources SET hold = ? WHERE name = ?", (hold.as_ref().map(Json), self.source))?;
        Ok(hold.is_some())
    }
}

impl Reader<'_> {
    pub fn hold(&self, source: &str) -> Result<Option<Hold>> {
        Ok(self.value::<Json<Hold>>("SELECT hold FROM sources WHERE name = ?", [source])?.map(|json| json.0))
    }

    pub fn held_changes(&self, source: &str, limit: usize) -> Result<Vec<HeldChange>> {
        self.all(
            "SELECT key, cause FROM held WHERE source = ? ORDER BY key LIMIT ?",
            (source, limit),
            read_held,
        )
    }

    /// The sources that hold a change to this key.
    pub fn holds_on(&self, key: &str) -> Result<Vec<(String, HeldChange)>> {
        let sql = "SELECT key, cause, source FROM sources CROSS JOIN held ON source = name WHERE key = ?";
        self.all(sql, [key], |row| Ok((row.get(2)?, read_held(row)?)))
    }
}

fn read_held(row: &rusqlite::Row<'_>) -> rusqlite::Result<HeldChange> {
    Ok(HeldChange { key: row.get(0)?, cause: row.get::<_, Option<Word<_>>>(1)?.map(|word| word.0) })
}

impl Tx<'_> {
    /// Forgets the held additions, which the next poll finds again if they are still wanted.
    pub fn forget_held_additions(&mut self, source: &str) -> Result<()> {
        self.run("DELETE FROM held WHERE source = ? AND cause IS NULL", [source]).map(drop)
    }

    /// Applies everything that is held for `source`.
    pub fn release(&mut self, source: &str) -> Result<()> {
        let db = self.reader.db;
        let mut statement = db.prepare("SELECT key, cause, listing FROM held WHERE source = ?")?;
        let mut rows = statement.query([source])?;
        while let Some(row) = rows.next()? {
            let HeldChange { key, cause } = read_held(row)?;
            match cause {
                Some(cause) => self.unlist(&key, source, cause)?,
                None => self.list(&key, source, row.get::<_, Json<Listing>>(2)?.0)?,
            }
        }
        self.run("DELETE FROM held WHERE source = ?", [source])?;
        self.run("UPDATE sources SET hold = NULL WHERE name = ?", [source]).map(drop)
    }
}
