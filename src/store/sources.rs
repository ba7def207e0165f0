//! What is kept for each source: its listings, its cursor, how its polls went, its gaps and its rejected rows.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::column::{Columns, Json, Word};
use super::db::Db;
use super::editor::Editor;
use super::indicators::Indicators;
use super::listings;
use super::merge::{self, MergeRules, Merged};
use super::row_index::{self, RowIndex};
use super::{Role, Snapshot, SnapshotBuilder, Tx};
use crate::model::{
    Backlog, Cause, ChangeCounts, Entry, Gap, Indicator, Listing, Listings, Observable, Protected, Range,
    Reach, RejectedRow, RowStatus, Standing, Time,
};
use crate::policy::absence::Absence;
use crate::policy::guard::{Guard, Rules, Sizes};
use crate::policy::merge::Edit;
use crate::protect::Protection;

const REJECT_SAMPLES: usize = 20;

/// How a source's polls have gone. The times are the server's, as far as that is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceStatus {
    pub last_attempt: Option<Time>,
    /// The digest of the settings that the source was last polled with.
    pub settings: String,
    pub last_success: Option<Time>,
    /// The journal's head after the first good poll.
    pub first_sync_end: u64,
    pub newest_record: Option<Time>,
    pub failures: u32,
    pub error: Option<String>,
    pub failing_since: Option<Time>,
    /// When to try again after a failure, if that is sooner than the next poll.
    pub retry_at: Option<Time>,
    /// Whether the service denied the key, which only the operator can put right.
    pub parked: bool,
    /// This is set while there are no credits to poll with.
    pub waiting_until: Option<Time>,
    /// How many rows of the last poll could not be read.
    pub rejected: u64,
    /// The first of them whose value could not be decoded.
    pub undecodable: Option<String>,
    /// How many dates and confidences in the last poll could not be read, and one of them.
    pub unreadable_fields: u64,
    pub unreadable_field: Option<RejectedRow>,
    /// Why the last poll listed nothing, if its feed had nothing to list.
    pub why_empty: Option<String>,
    pub backlog: Vec<Backlog>,
    /// The dates of the stored reports that polls can no longer read again.
    pub out_of_reach: Option<Range>,
    /// How many addresses the source listed when its polls began to fail, and whether they have expired since.
    pub stale_addresses: u64,
    pub addresses_have_expired: bool,
    pub wait: Option<Wait>,
}

impl SourceStatus {
    /// Whether a change came before the end of the source's first good poll.
    pub fn is_in_first_sync(&self, seq: u64) -> bool {
        self.last_success.is_none() || seq <= self.first_sync_end
    }
}

/// A time before which the publisher must not be asked again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Wait {
    pub until: Time,
    /// Whether the server asked for the wait. Otherwise it is a preset's shortest interval.
    pub is_retry_after: bool,
    /// A digest of the keys that say where the feed is. The wait does not apply to another place.
    pub address: Option<String>,
}

#[derive(Clone, Debug)]
pub struct StoredSource {
    pub name: String,
    pub type_name: String,

    pub status: SourceStatus,
}

impl StoredSource {
    pub(super) fn all(db: Db<'_>) -> Result<Vec<Self>> {
        db.all("SELECT name, type, status FROM sources ORDER BY name", [], |row| {
            Ok(Self { name: row.get(0)?, type_name: row.get(1)?, status: row.json(2)? })
        })
    }
}

impl super::Reader<'_> {
    pub fn reaches(&self) -> Result<std::collections::BTreeMap<String, Reach>> {
        let sql = "SELECT name, reach FROM sources WHERE reach IS NOT NULL";
        Ok(self.db.all(sql, [], |row| Ok((row.get(0)?, row.json(1)?)))?.into_iter().collect())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RecordedGap {
    #[serde(flatten)]
    pub gap: Gap,
    pub acknowledged: bool,
}

/// How much a source lists.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listed {
    pub indicators: u64,
    /// When its listings last made an event, by this machine's clock. That is not known for a while after an upgrade.
    pub changed: Option<Time>,
}

pub struct SourceReader<'a> {
    pub(super) db: Db<'a>,
    pub(super) name: &'a str,
}

impl SourceReader<'_> {
    pub fn status(&self) -> Result<SourceStatus> {
        Ok(self.db.json("SELECT status FROM sources WHERE name = ?", [self.name])?.unwrap_or_default())
    }

    pub fn cursor<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.db.json("SELECT cursor FROM sources WHERE name = ?", [self.name])
    }

    pub fn listed(&self) -> Result<Listed> {
        if let Role::Trial(trial) = self.control()?.role {
            return Ok(Listed { indicators: trial.entries, changed: trial.changed });
        }
        let sql = "SELECT coalesce(listings, 0), changed FROM source_names WHERE name = ?";
        let listed =
            self.db.one(sql, [self.name], |row| Ok(Listed { indicators: row.get(0)?, changed: row.get(1)? }));
        Ok(listed?.unwrap_or_default())
    }

    /// Returns a number that rises whenever the source's listings change.
    pub fn revision(&self) -> Result<u64> {
        row_index::stored_revision(self.db, self.name)
    }

    /// Returns up to `size` of the source's live indicators, spread evenly over all of them.
    pub fn sample(&self, size: usize) -> Result<Vec<Entry>> {
        let values = self.sample_listings(size)?.into_iter().map(|(value, _)| value);
        Ok(Indicators(self.db).live_among(values)?.into_values().collect())
    }

    /// Like [`Self::sample`], but each record is as it would be if no other source listed its value.
    pub fn sample_alone(&self, size: usize) -> Result<Vec<Entry>> {
        let alone = |(value, listing)| {
            Indicator::entry(value, Listings::of(self.name, listing), Protected::No, false)
        };
        Ok(self.sample_listings(size)?.into_iter().filter_map(alone).collect())
    }

    fn sample_listings(&self, size: usize) -> Result<Vec<(Observable, Listing)>> {
        let ids = RowIndex::sample(self.db, self.name, size)?;
        let mut sample = Vec::new();
        listings::each_with_id(self.db, &ids, |stored| {
            sample.push((stored.key.value()?, stored.columns.unpack()?));
            Ok(true)
        })?;
        Ok(sample)
    }

    /// Whether any of the source's listings says how many parties have reported its value.
    pub fn gives_report_counts(&self) -> Result<bool> {
        let mut gives_counts = false;
        listings::each_with_id(self.db, RowIndex::load(self.db, self.name)?.ids(), |stored| {
            gives_counts = stored.columns.source_count.is_some() || stored.columns.publishers.is_some();
            Ok(!gives_counts)
        })?;
        Ok(gives_counts)
    }

    /// Returns the progress of each of the source's backfills.
    pub fn backfills<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.db.all("SELECT progress FROM backfills WHERE source = ? ORDER BY request", [self.name], |row| {
            row.json(0)
        })
    }

    /// Begins a snapshot that leaves out the rows which the source's listings came from. `folder` is for scratch files.
    pub fn begin_snapshot(&self, folder: &Path) -> Result<SnapshotBuilder> {
        SnapshotBuilder::with_index(folder, RowIndex::load(self.db, self.name)?)
    }

    pub fn gaps(&self) -> Result<Vec<RecordedGap>> {
        let sql = "SELECT start, end, reason, rows, acknowledged FROM gaps WHERE source = ? ORDER BY start";
        self.db.all(sql, [self.name], |row| {
            let (from, to, Word(reason), rows, acknowledged) = row.try_into()?;
            Ok(RecordedGap { gap: Gap { range: Range::new(from, to), reason, rows }, acknowledged })
        })
    }

    /// Returns samples of the rows that could not be read, newest first.
    pub fn rejects(&self) -> Result<Vec<RejectedRow>> {
        let sql = "SELECT reason, sample FROM rejects WHERE source = ? ORDER BY rowid DESC";
        self.db.all(sql, [self.name], |row| Ok(RejectedRow { reason: row.get(0)?, sample: row.get(1)? }))
    }

    pub fn backfill_progress<T: DeserializeOwned>(&self, request: &str) -> Result<Option<T>> {
        self.db.json("SELECT progress FROM backfills WHERE source = ? AND request = ?", [self.name, request])
    }
}

pub struct SourceWriter<'a> {
    pub(super) tx: &'a Tx<'a>,
    pub(super) name: &'a str,
    /// The time of any events, by this machine's clock.
    pub(super) now: Time,
}

impl<'a> SourceWriter<'a> {
    pub fn reader(&self) -> SourceReader<'a> {
        self.tx.source(self.name)
    }

    /// Returns how many events the transaction has journalled.
    pub fn change_counts(&self) -> ChangeCounts {
        self.tx.change_counts()
    }

    /// Makes a row for a configured source. A source whose type has changed starts afresh.
    pub fn register(&self, type_name: &str) -> Result<()> {
        let changed = self.tx.db.count_changed(
            "INSERT INTO sources (name, type, status) VALUES (?1, ?2, '{}')
             ON CONFLICT DO UPDATE SET type = ?2, cursor = NULL, status = '{}' WHERE type != ?2",
            [self.name, type_name],
        )?;
        if changed > 0 {
            self.tx.db.run("DELETE FROM backfills WHERE source = ?", [self.name])?;
            self.update_control(|control| control.backfilled.clear())?;
            self.forget_parts()?;
        }
        self.update_control(|control| control.registered = control.registered.or(Some(self.now)))
    }

    /// Makes the source's listings match `snapshot`, as far as the guard allows.
    pub fn merge(&self, snapshot: Snapshot, rules: &MergeRules<'_>) -> Result<Merged> {
        match self.reader().control()?.role {
            Role::Trial(trial) => self.merge_trial(trial, snapshot, rules),
            Role::Enforcing | Role::Protecting(_) => merge::merge(self, snapshot, rules),
        }
    }

    /// Stores the rows of a backfill whose values are not live. `standing_of` returns `None` for a row to leave out.
    pub fn backfill(
        &self,
        mut snapshot: Snapshot,
        protection: &Protection,
        standing_of: impl Fn(&Listing) -> Option<Standing>,
    ) -> Result<()> {
        ensure!(self.reader().control()?.role == Role::Enforcing, "a source on trial has no history");
        let mut editor = self.editor(protection)?.for_backfill();
        while let Some(batch) = snapshot.next_batch()? {
            let mut edits = Vec::new();
            for (key, row) in batch {
                if let RowStatus::Listed(listing) = row.status
                    && let Some(standing) = standing_of(&listing)
                {
                    edits.push((key, Edit::Backfill(listing, standing)));
                }
            }
            editor.apply_all(edits)?;
        }
        editor.finish()
    }

    /// Makes what the source lists now its baseline.
    pub(super) fn reset_sizes(&self) -> Result<()> {
        let mut sizes = self.sizes()?;
        sizes.reset();
        self.set_sizes(&sizes)
    }

    pub(super) fn sizes(&self) -> Result<Sizes> {
        Ok(self.tx.db.json("SELECT sizes FROM sources WHERE name = ?", [self.name])?.unwrap_or_default())
    }

    pub(super) fn set_sizes(&self, sizes: &Sizes) -> Result<()> {
        self.tx.db.run("UPDATE sources SET sizes = ? WHERE name = ?", (Json(sizes), self.name))
    }

    /// Makes an editor for changes outside a poll, which the guard's counts do not follow.
    pub(super) fn editor(&self, protection: &'a Protection) -> Result<Editor<'a>> {
        let mut sizes = self.sizes()?;
        sizes.forget_counts();
        self.set_sizes(&sizes)?;
        Editor::new(self.tx, self.now, protection)?
            .for_source(self.name, RowIndex::load(self.tx.db, self.name)?)
    }

    /// Withdraws the listings of a source that no longer gives any, and returns whether they are all gone.
    pub fn withdraw_listings(
        &self,
        rules: &Arc<Rules>,
        protection: &Protection,
        server_now: Time,
    ) -> Result<bool> {
        let rules = MergeRules {
            guard: Guard { rules: rules.clone(), now: server_now, is_withdrawn: true, ..Guard::default() },
            judge: &|_, _| Absence::Dropped(Cause::Unconfigured),
            retention: None,
            protection,
            open_value: None,
        };
        Ok(self.merge(SnapshotBuilder::new(self.tx.folder).finish()?, &rules)?.settled)
    }

    /// Forgets a source that has left the config, once its listings have gone.
    pub fn retire(&self, rules: &Arc<Rules>, protection: &Protection, server_now: Time) -> Result<()> {
        self.set_role(Role::Enforcing)?;
        self.set_reads("")?;
        self.set_chosen(None)?;
        // If the source comes back, its feed must be compared again even if that has not changed.
        self.tx.db.run("UPDATE sources SET cursor = NULL WHERE name = ?", [self.name])?;
        self.forget_parts()?;
        if self.withdraw_listings(rules, protection, server_now)? {
            self.tx.db.run("DELETE FROM sources WHERE name = ?", [self.name])?;
        }
        Ok(())
    }

    pub fn set_reach(&self, reach: &Reach) -> Result<()> {
        let stored = (*reach != Reach::default()).then_some(Json(reach));
        if self.tx.db.count_changed(
            "UPDATE sources SET reach = ?1 WHERE name = ?2 AND reach IS NOT ?1",
            (stored, self.name),
        )? > 0
        {
            self.tx.note_lists_may_change();
        }
        Ok(())
    }

    pub fn set_cursor(&self, cursor: &impl Serialize) -> Result<()> {
        let sql = "UPDATE sources SET cursor = ? WHERE name = ?";
        // A reload may have retired the source while this batch waited for its turn.
        let is_known = self.tx.db.count_changed(sql, (Json(cursor), self.name))? > 0;
        ensure!(is_known, "the source `{}` is no longer configured", self.name);
        Ok(())
    }

    pub fn set_status(&self, status: &SourceStatus) -> Result<()> {
        let mut status = status.clone();
        if status.last_success.is_some() && self.reader().status()?.last_success.is_none() {
            status.first_sync_end = self.tx.journal().head()?;
            // Lists wait for a source's first good poll.
            self.tx.note_lists_may_change();
        }
        self.tx.db.run("UPDATE sources SET status = ? WHERE name = ?", (Json(status), self.name))
    }

    /// Records a gap. A gap that continues a known one extends it, and is not logged again.
    pub fn record_gap(&self, gap: Gap) -> Result<()> {
        let Gap { range, reason, rows } = gap;
        let extended = self.tx.db.count_changed(
            "UPDATE gaps SET start = min(start, ?3), end = max(end, ?4), rows = rows + ?5
             WHERE id = (SELECT id FROM gaps WHERE source = ?1 AND reason = ?2 AND start <= ?4 AND end >= ?3
                                               AND (NOT acknowledged OR reason IN ('credits', 'history')))",
            (self.name, Word(reason), range.from, range.to, rows),
        )?;
        if extended == 0 {
            self.tx.db.run(
                "INSERT INTO gaps (source, start, end, reason, rows, acknowledged) VALUES (?, ?, ?, ?, ?, ?)",
                (self.name, range.from, range.to, Word(reason), rows, !reason.needs_attention()),
            )?;
            tracing::warn!(source = self.name, "gap from {gap}");
        }
        Ok(())
    }

    pub fn acknowledge_gaps(&self) -> Result<()> {
        self.tx.db.run("UPDATE gaps SET acknowledged = 1 WHERE source = ?", [self.name])
    }

    /// Keeps the newest samples of rejected rows, and logs those that are new.
    pub fn keep_rejects(&self, rejects: &[RejectedRow]) -> Result<()> {
        for RejectedRow { reason, sample } in rejects {
            let sql = "INSERT OR IGNORE INTO rejects VALUES (?, ?, ?, ?)";
            if self.tx.db.count_changed(sql, (self.name, sample, reason, self.now))? == 0 {
                continue;
            }
            tracing::warn!(source = self.name, "skipped a row ({reason}): {sample}");
            self.tx.db.run(
                "DELETE FROM rejects WHERE source = ?1
                 AND rowid NOT IN (SELECT rowid FROM rejects WHERE source = ?1 ORDER BY rowid DESC LIMIT ?2)",
                (self.name, REJECT_SAMPLES),
            )?;
        }
        Ok(())
    }

    pub fn set_backfill_progress(&self, request: &str, progress: &impl Serialize) -> Result<()> {
        self.tx
            .db
            .run("INSERT OR REPLACE INTO backfills VALUES (?, ?, ?)", (self.name, request, Json(progress)))
    }

    pub fn forget_backfill(&self, request: &str) -> Result<()> {
        self.tx.db.run("DELETE FROM backfills WHERE source = ? AND request = ?", [self.name, request])
    }
}
