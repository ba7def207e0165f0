//! Keeps the entries of the sources that protect, and the changes to them that the guard holds.

use std::collections::BTreeSet;

use anyhow::Result;

use super::column::{Json, Word};
use super::key::Key;
use super::sources::{SourceReader, SourceWriter};
use crate::model::{Cause, Observable, Time};
use crate::policy::guard::{Hold, Suspicion};
use crate::protect::SourceProgress;

impl SourceReader<'_> {
    pub fn protection_entries(&self) -> Result<BTreeSet<Observable>> {
        let sql = "SELECT key FROM protection_entries WHERE source = ?";
        self.db.all(sql, [self.name], |row| row.get::<_, Key>(0))?.iter().map(Key::value).collect()
    }

    pub fn protection_entry_count(&self) -> Result<u64> {
        let sql = "SELECT count(*) FROM protection_entries WHERE source = ?";
        Ok(self.db.value(sql, [self.name])?.unwrap_or(0))
    }
}

impl SourceWriter<'_> {
    /// Notes whether the source has `protects`. A source that changes its role starts afresh.
    pub fn set_protects(&self, protects: bool) -> Result<()> {
        if self.reader().control()?.protecting.is_some() == protects {
            return Ok(());
        }
        self.tx.db.run("DELETE FROM protection_entries WHERE source = ?", [self.name])?;
        self.tx.db.run("UPDATE sources SET cursor = NULL WHERE name = ?", [self.name])?;
        self.forget_hold()?;
        self.update_control(|control| control.protecting = protects.then(SourceProgress::default))
    }

    /// Replaces the entries `before` with `after`, and ends any hold.
    pub fn accept_protection(
        &self,
        before: &BTreeSet<Observable>,
        after: &BTreeSet<Observable>,
    ) -> Result<()> {
        for value in before.difference(after) {
            self.set_protection_entry(&Key::of(value), false)?;
        }
        for value in after.difference(before) {
            self.set_protection_entry(&Key::of(value), true)?;
        }
        self.forget_hold()?;
        self.note_accepted_protection(before != after)
    }

    /// Keeps the entries `before` in force, and stores the differences as held.
    pub fn hold_protection(
        &self,
        before: &BTreeSet<Observable>,
        after: &BTreeSet<Observable>,
        reason: Suspicion,
        now: Time,
    ) -> Result<()> {
        let earlier = self.reader().hold()?;
        self.forget_hold()?;
        for value in before.symmetric_difference(after) {
            let cause = before.contains(value).then_some(Word(Cause::Retracted));
            let sql = "INSERT INTO held (source, key, cause, since, polls, round) VALUES (?, ?, ?, ?, 0, 0)";
            self.tx.db.run(sql, (self.name, value.key(), cause, now))?;
        }
        if earlier.is_none() {
            let source = self.name;
            tracing::warn!(
                source,
                "held, because {reason}; review with `iocsync approve {source} --dry-run`"
            );
        }
        let hold = Hold {
            since: earlier.map_or(now, |hold| hold.since),
            removals: before.difference(after).count() as u64,
            additions: after.difference(before).count() as u64,
            regrades: 0,
            baseline: before.len() as u64,
            reason: Some(reason),
        };
        self.tx.db.run("UPDATE sources SET hold = ? WHERE name = ?", (Json(hold), self.name))
    }

    pub(super) fn release_held_protection(&self) -> Result<()> {
        let sql = "SELECT key, cause IS NULL FROM held WHERE source = ?";
        let changes = self.tx.db.all(sql, [self.name], |row| <(String, bool)>::try_from(row))?;
        for (key, is_addition) in &changes {
            self.set_protection_entry(&Key::from_text(key)?, *is_addition)?;
        }
        // What is approved is the new baseline, so the source forgets its peak.
        self.tx
            .db
            .run("UPDATE sources SET cursor = json_remove(cursor, '$.peak') WHERE name = ?", [self.name])?;
        if changes.is_empty() { Ok(()) } else { self.note_accepted_protection(true) }
    }

    fn set_protection_entry(&self, key: &Key, is_present: bool) -> Result<()> {
        let sql = if is_present {
            "INSERT OR IGNORE INTO protection_entries VALUES (?, ?)"
        } else {
            "DELETE FROM protection_entries WHERE source = ? AND key = ?"
        };
        self.tx.db.run(sql, (self.name, key))
    }

    fn note_accepted_protection(&self, has_changed: bool) -> Result<()> {
        self.update_control(|control| {
            let progress = control.protecting.get_or_insert_default();
            if has_changed || progress.revision == 0 {
                progress.revision += 1;
            }
        })
    }
}
