//! Keeps what the sources on trial list. Their entries have a table of their own, which no list and no event reads.

use std::collections::HashSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::column::{Columns, Packed};
use super::db::{Db, Meta};
use super::indicator_rows::IndicatorRow;
use super::key::Key;
use super::lifetime::Departures;
use super::listings::{ListingColumns, SourceId, SourceNames};
use super::merge::{MergeRules, Merged};
use super::turnover::TurnoverCounter;
use super::{Reader, Role, Snapshot, SourceWriter};
use crate::model::{Action, Listing, Observable, RowStatus, Time};
use crate::policy::absence::Absence;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub entries: u64,
    pub changed: Option<Time>,
}

/// What one source on trial says about a value.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct TrialListing {
    pub key: String,
    pub source: String,
    pub since: Time,
    pub listing: Listing,
}

impl Reader<'_> {
    /// Returns a number that rises whenever a source on trial gains or loses an entry.
    pub fn trial_revision(&self) -> Result<u64> {
        self.db.meta(Meta::TrialRevision)
    }

    pub fn trial_listings(&self, value: &Observable) -> Result<Vec<TrialListing>> {
        let sql =
            "SELECT name, added, listing FROM trial_entries JOIN source_names ON id = source WHERE key = ?";
        let rows =
            self.db.all(sql, [Key::of(value)], |row| Ok((row.get(0)?, row.get(1)?, row.packed(2)?)))?;
        let unpack = |(source, since, columns)| {
            Ok(TrialListing {
                key: value.key(),
                source,
                since,
                listing: ListingColumns::fetch(columns, self.db)?.unpack()?,
            })
        };
        rows.into_iter().map(unpack).collect()
    }

    /// Visits each value on trial, with the name of its source.
    pub fn each_trial_entry(&self, visit: &mut dyn FnMut(Observable, &str)) -> Result<()> {
        let names = SourceNames::load(self.db)?;
        let mut statement = self.db.prepare("SELECT key, source FROM trial_entries")?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            visit(row.get::<_, Key>(0)?.value()?, names.name(SourceId(row.get(1)?))?);
        }
        Ok(())
    }
}

impl SourceWriter<'_> {
    pub(super) fn forget_trial_entries(&self) -> Result<()> {
        let sql = "DELETE FROM trial_entries WHERE source = (SELECT id FROM source_names WHERE name = ?)";
        self.tx.db.run(sql, [self.name])?;
        raise_revision(self.tx.db)
    }

    /// Makes the source's entries match `snapshot`. They block nothing, so no guard holds them.
    pub(super) fn merge_trial(
        &self,
        trial: Trial,
        mut snapshot: Snapshot,
        rules: &MergeRules<'_>,
    ) -> Result<Merged> {
        let db = self.tx.db;
        let source = SourceNames::register(db, self.name)?;
        let turnover = TurnoverCounter::new(db, source, trial.changed.is_none())?;
        let mut merge = TrialMerge { writer: self, source, trial, turnover };
        let mut named = HashSet::new();
        let mut departures = Departures::new(self, rules)?;
        while let Some(batch) = snapshot.next_batch()? {
            for (key, row) in batch {
                named.insert(xxh3_64(key.as_bytes()));
                match row.status {
                    RowStatus::Listed(listing) => {
                        departures.oldest.add(&listing);
                        merge.list(&key, listing)?
                    }
                    RowStatus::FalsePositive | RowStatus::Expired | RowStatus::Exempt => {
                        merge.unlist(&key)?
                    }
                    RowStatus::Unreadable => {}
                }
            }
        }
        let settled = snapshot.is_partial || merge.unlist_absent(&named, departures)?;
        merge.turnover.save(db, self.now)?;
        if merge.trial != trial {
            raise_revision(db)?;
            self.update_control(|control| control.role = Role::Trial(merge.trial))?;
        }
        Ok(Merged { settled })
    }
}

fn raise_revision(db: Db<'_>) -> Result<()> {
    db.set_meta(Meta::TrialRevision, &(db.meta::<u64>(Meta::TrialRevision)? + 1))
}

struct TrialMerge<'a> {
    writer: &'a SourceWriter<'a>,
    source: SourceId,
    trial: Trial,
    turnover: TurnoverCounter,
}

impl TrialMerge<'_> {
    fn list(&mut self, key: &Key, listing: Listing) -> Result<()> {
        let db = self.writer.tx.db;
        let listing = Packed(ListingColumns::pack(listing)?.stow(db)?);
        let sql = "INSERT OR IGNORE INTO trial_entries VALUES (?, ?, ?, ?)";
        if db.count_changed(sql, (key, self.source.0, self.writer.now, &listing))? == 0 {
            let sql =
                "UPDATE trial_entries SET listing = ?3 WHERE key = ?1 AND source = ?2 AND listing != ?3";
            return db.run(sql, (key, self.source.0, &listing));
        }
        self.trial.entries += 1;
        self.note(Action::Added);
        let live = IndicatorRow::find(db, key)?.filter(|row| row.state.is_live());
        self.turnover.count_addition(db, key, live.map(|row| row.state.sources()).unwrap_or_default())
    }

    fn unlist(&mut self, key: &Key) -> Result<()> {
        let sql = "DELETE FROM trial_entries WHERE key = ? AND source = ?";
        if self.writer.tx.db.count_changed(sql, (key, self.source.0))? > 0 {
            self.trial.entries -= 1;
            self.note(Action::Removed);
            self.turnover.count_removal();
        }
        Ok(())
    }

    /// Returns false if the source's `retain` keeps an entry that the feed no longer has.
    fn unlist_absent(&mut self, named: &HashSet<u64>, departures: Departures<'_>) -> Result<bool> {
        let mut statement =
            self.writer.tx.db.prepare("SELECT key, listing FROM trial_entries WHERE source = ?")?;
        let mut rows = statement.query([self.source.0])?;
        let mut gone = Vec::new();
        let mut retains_none = true;
        while let Some(row) = rows.next()? {
            let key: Key = row.get(0)?;
            if named.contains(&xxh3_64(key.as_bytes())) {
                continue;
            }
            match departures
                .judge(&key, &row.packed::<ListingColumns>(1)?.fetch(self.writer.tx.db)?.unpack()?)?
            {
                Absence::Retained => retains_none = false,
                Absence::AgedOut | Absence::Dropped(_) => gone.push(key),
            }
        }
        gone.iter().try_for_each(|key| self.unlist(key))?;
        departures.finish()?;
        Ok(retains_none)
    }

    fn note(&mut self, action: Action) {
        self.trial.changed = Some(self.writer.now);
        self.writer.tx.count_trial_change(action);
    }
}
