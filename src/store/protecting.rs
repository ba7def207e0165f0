//! Keeps the entries of the sources that protect. They outlast their source for as long as its loss is held.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Role;
use super::held_rows::Holding;
use super::key::Key;
use super::sources::{SourceReader, SourceWriter};
use crate::model::{Cause, ChangeCounts, Observable};
use crate::policy::guard::{Limits, ProtectionChange, Verdict};
use crate::policy::hold::HeldChange;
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
    /// Replaces the source's entries and counts the changes, or returns `None` if the guard holds them.
    pub fn merge_protection(
        &self,
        after: &BTreeSet<Observable>,
        is_local: bool,
        limits: &Limits,
    ) -> Result<Option<ChangeCounts>> {
        let before = &self.reader().protection_entries()?;
        let is_first = self.reader().control()?.progress().is_none_or(SourceProgress::has_first_poll_ahead);
        let mut sizes = self.sizes()?;
        sizes.whole.record(before.len() as u64, self.now);
        let change = ProtectionChange { before, after, peak: sizes.whole.peak().size, is_first, is_local };
        if let Some(reason) = change.suspicion(limits) {
            let mut holding = Holding::new(self, Verdict::until_approved(reason, self.now));
            for value in before.difference(after) {
                holding.hold(HeldChange::removal(value.key(), Cause::Retracted), None)?;
            }
            for value in after.difference(before) {
                holding.hold(HeldChange::addition(value.key()), None)?;
            }
            return holding.finish(before.len() as u64).map(|_| None);
        }

        let mut counts = ChangeCounts::default();
        for value in before.symmetric_difference(after) {
            let is_added = after.contains(value);
            *if is_added { &mut counts.added } else { &mut counts.removed } += 1;
            self.set_protection_entry(&Key::of(value), is_added)?;
        }
        self.set_sizes(&sizes)?;
        self.drop_hold()?;
        self.note_accepted_protection(before != after)?;
        Ok(Some(counts))
    }

    pub(super) fn release_held_protection(&self) -> Result<()> {
        for change in self.tx.holds().changes(self.name, u32::MAX as usize)? {
            self.set_protection_entry(&Key::from_text(&change.key)?, change.cause.is_none())?;
        }
        self.note_accepted_protection(true)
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
            if let Role::Protecting(progress) = &mut control.role {
                progress.is_outdated = false;
                progress.revision += u64::from(has_changed || progress.revision == 0);
            }
        })
    }
}
