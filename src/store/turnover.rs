//! Counts, for the scorecard, how much each source changes and how often it lists a value before the others.

use std::collections::BTreeMap;

use anyhow::Result;

use super::SourceReader;
use super::db::Db;
use super::key::Key;
use super::listings::SourceId;
use crate::model::{DAY, Time};

#[derive(Clone, Copy, Debug, Default)]
pub struct Turnover {
    pub added: u64,
    pub removed: u64,
    /// How often a second source listed a value that only this one had.
    pub earlier: u64,
    /// How often this source listed a value that another had already.
    pub later: u64,
}

/// Counts one change to one source's listings.
pub struct TurnoverCounter {
    source: SourceId,
    /// A first sync says nothing about how quick or how steady a feed is.
    is_first_sync: bool,
    has_trials: bool,
    counts: BTreeMap<SourceId, Turnover>,
}

impl TurnoverCounter {
    pub fn new(db: Db<'_>, source: SourceId, is_first_sync: bool) -> Result<Self> {
        let has_trials = db.value::<bool>("SELECT 1 FROM trial_entries LIMIT 1", [])?.is_some();
        Ok(Self { source, is_first_sync, has_trials, counts: BTreeMap::new() })
    }

    /// `enforced_by` has the sources that list the value as a live indicator already.
    pub fn count_addition(&mut self, db: Db<'_>, key: &Key, mut enforced_by: Vec<SourceId>) -> Result<()> {
        if self.is_first_sync {
            return Ok(());
        }
        if self.has_trials {
            let sql = "SELECT source FROM trial_entries WHERE key = ? AND source != ?";
            enforced_by.extend(db.all(sql, (key, self.source.0), |row| Ok(SourceId(row.get(0)?)))?);
        }
        let own = self.counts.entry(self.source).or_default();
        own.added += 1;
        own.later += u64::from(!enforced_by.is_empty());
        if let [only] = enforced_by[..] {
            self.counts.entry(only).or_default().earlier += 1;
        }
        Ok(())
    }

    pub fn count_removal(&mut self) {
        self.counts.entry(self.source).or_default().removed += 1;
    }

    pub fn save(&self, db: Db<'_>, now: Time) -> Result<()> {
        for (source, counts) in &self.counts {
            db.run(
                "INSERT INTO turnover VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
                 SET added = added + ?3, removed = removed + ?4, earlier = earlier + ?5, later = later + ?6",
                (source.0, now.floor(DAY), counts.added, counts.removed, counts.earlier, counts.later),
            )?;
        }
        Ok(())
    }
}

impl SourceReader<'_> {
    /// Returns how many indicators the source listed at the end of a day.
    pub fn size_on(&self, day: Time) -> Result<u64> {
        let sql = "SELECT daily_sizes.listings FROM daily_sizes JOIN source_names ON id = source
                   WHERE name = ? AND day <= ? ORDER BY day DESC LIMIT 1";
        Ok(self.db.value(sql, (self.name, day))?.unwrap_or(0))
    }

    pub fn turnover(&self, since: Time) -> Result<Turnover> {
        let sql = "SELECT sum(added), sum(removed), sum(earlier), sum(later) FROM turnover
                   WHERE source = (SELECT id FROM source_names WHERE name = ?) AND day >= ? GROUP BY source";
        let sums = self.db.one(sql, (self.name, since.floor(DAY)), |row| {
            Ok(Turnover {
                added: row.get(0)?,
                removed: row.get(1)?,
                earlier: row.get(2)?,
                later: row.get(3)?,
            })
        });
        Ok(sums?.unwrap_or_default())
    }
}
