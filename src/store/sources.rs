//! What is kept for each source: its cursor, how its polls went, its gaps and its bad rows.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::column::{Json, Word, json, optional_json};
use super::{Departure, Guard, Hold, Reader, Snapshot, Tx};
use crate::model::{Backlog, Cause, Gap, HOUR, Range, Reject, Time};

const REJECT_SAMPLES: usize = 20;

/// Its times are the server's, as far as that is known.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceStatus {
    pub last_attempt: Option<Time>,
    /// The digest of the settings that it was last polled with.
    pub settings: String,
    pub last_success: Option<Time>,
    pub newest_record: Option<Time>,
    pub failures: u32,
    pub error: Option<String>,
    /// When to try again after a failure, if that is sooner than the next poll.
    pub retry_at: Option<Time>,
    /// The key was refused, and only a person can mend that.
    pub parked: bool,
    /// Set while there are no credits to poll with.
    pub waiting_until: Option<Time>,
    /// How many rows of the last poll could not be read.
    pub rejected: u64,
    pub backlog: Vec<Backlog>,
}

#[derive(Clone, Debug)]
pub struct StoredSource {
    pub name: String,
    pub kind: String,
    pub hold: Option<Hold>,
    pub status: SourceStatus,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedGap {
    #[serde(flatten)]
    pub gap: Gap,
    pub acknowledged: bool,
}

impl Reader<'_> {
    pub fn sources(&self) -> Result<Vec<StoredSource>> {
        self.all("SELECT name, type, hold, status FROM sources ORDER BY name", [], |row| {
            Ok(StoredSource {
                name: row.get(0)?,
                kind: row.get(1)?,
                hold: optional_json(row, "hold")?,
                status: json(row, "status")?,
            })
        })
    }

    pub fn source_status(&self, source: &str) -> Result<SourceStatus> {
        let status: Option<Json<_>> = self.value("SELECT status FROM sources WHERE name = ?", [source])?;
        Ok(status.map(|json| json.0).unwrap_or_default())
    }

    pub fn cursor<T: DeserializeOwned>(&self, source: &str) -> Result<Option<T>> {
        Ok(self.value::<Json<T>>("SELECT cursor FROM sources WHERE name = ?", [source])?.map(|json| json.0))
    }

    pub fn gaps(&self, source: &str) -> Result<Vec<RecordedGap>> {
        self.all(
            "SELECT start, end, reason, rows, acknowledged FROM gaps WHERE source = ? ORDER BY start",
            [source],
            |row| {
                let (from, to, Word(reason), rows, acknowledged) = row.try_into()?;
                Ok(RecordedGap { gap: Gap { range: Range::new(from, to), reason, rows }, acknowledged })
            },
        )
    }

    pub fn rejects(&self, source: &str) -> Result<Vec<Reject>> {
        self.all("SELECT reason, sample FROM rejects WHERE source = ? ORDER BY rowid DESC", [source], |row| {
            Ok(Reject { reason: row.get(0)?, sample: row.get(1)? })
        })
    }

    pub fn backfill_progress<T: DeserializeOwned>(&self, source: &str, request: &str) -> Result<Option<T>> {
        let sql = "SELECT progress FROM backfills WHERE source = ? AND request = ?";
        Ok(self.value::<Json<T>>(sql, [source, request])?.map(|json| json.0))
    }
}

impl Tx<'_> {
    /// Makes a row for a configured source. One whose type has changed starts afresh.
    pub fn register_source(&mut self, name: &str, kind: &str) -> Result<()> {
        let changed = self.run(
            "INSERT INTO sources (name, type, status) VALUES (?1, ?2, '{}')
             ON CONFLICT DO UPDATE SET type = ?2, cursor = NULL, status = '{}' WHERE type != ?2",
            [name, kind],
        )?;
        if changed > 0 {
            self.run("DELETE FROM backfills WHERE source = ?", [name])?;
        }
        Ok(())
    }

    /// Withdraws the listings of a source that no longer gives any. Returns whether they are all gone.
    pub fn withdraw_listings(&mut self, source: &str, now: Time) -> Result<bool> {
        let guard = Guard { now, hold: HOUR * 6, hold_if_empty: HOUR * 6, polls: 0, max_added: None };
        Ok(self
            .merge(source, Snapshot::default(), &guard, &|_| Departure::Dropped(Cause::Unconfigured))?
            .settled)
    }

    /// Forgets a source that left the config, once its indicators have gone.
    pub fn retire_source(&mut self, source: &str, now: Time) -> Result<()> {
        // Should it come back, its feed must be compared again even if that has not changed.
        self.run("UPDATE sources SET cursor = NULL WHERE name = ?", [source])?;
        if self.withdraw_listings(source, now)? {
            self.run("DELETE FROM sources WHERE name = ?", [source])?;
        }
        Ok(())
    }

    pub fn set_cursor(&mut self, source: &str, cursor: &impl Serialize) -> Result<()> {
        // A reload may have retired the source while this batch waited for its turn.
        let known = self.run("UPDATE sources SET cursor = ? WHERE name = ?", (Json(cursor), source))? > 0;
        if known { Ok(()) } else { anyhow::bail!("the source `{source}` is no longer configured") }
    }

    pub fn set_source_status(&mut self, source: &str, status: &SourceStatus) -> Result<()> {
        // Lists wait for a source's first good poll.
        self.indicators_changed |=
            status.last_success.is_some() && self.source_status(source)?.last_success.is_none();
        self.run("UPDATE sources SET status = ? WHERE name = ?", (Json(status), source)).map(drop)
    }

    /// Records a gap. One that continues a known gap extends it, and is not announced again.
    pub fn record_gap(&mut self, source: &str, gap: Gap) -> Result<()> {
        let Gap { range, reason, rows } = gap;
        let extended = self.run(
            "UPDATE gaps SET start = min(start, ?3), end = max(end, ?4), rows = rows + ?5
             WHERE id = (SELECT id FROM gaps WHERE source = ?1 AND reason = ?2 AND start <= ?4 AND end >= ?3
                                               AND (NOT acknowledged OR reason IN ('credits', 'history')))",
            (source, Word(reason), range.from, range.to, rows),
        )?;
        if extended == 0 {
            self.run(
                "INSERT INTO gaps (source, start, end, reason, rows, acknowledged) VALUES (?, ?, ?, ?, ?, ?)",
                (source, range.from, range.to, Word(reason), rows, !reason.needs_a_person()),
            )?;
            tracing::warn!(source, "gap from {gap}");
        }
        Ok(())
    }

    pub fn acknowledge_gaps(&mut self, source: &str) -> Result<()> {
        self.run("UPDATE gaps SET acknowledged = 1 WHERE source = ?", [source]).map(drop)
    }

    pub fn keep_rejects(&mut self, source: &str, rejects: &[Reject]) -> Result<()> {
        for Reject { reason, sample } in rejects {
            if self.run(
                "INSERT OR IGNORE INTO rejects VALUES (?, ?, ?, ?)",
                (source, sample, reason, self.now),
            )? > 0
            {
                tracing::warn!(source, "skipped a row ({reason}): {sample}");
                self.run(
                    "DELETE FROM rejects WHERE source = ?1
                     AND rowid NOT IN (SELECT rowid FROM rejects WHERE source = ?1 ORDER BY rowid DESC LIMIT ?2)",
                    (source, REJECT_SAMPLES),
                )?;
            }
        }
        Ok(())
    }

    pub fn set_backfill_progress(
        &mut self,
        source: &str,
        request: &str,
        progress: &impl Serialize,
    ) -> Result<()> {
        self.run("INSERT OR REPLACE INTO backfills VALUES (?, ?, ?)", (source, request, Json(progress)))
            .map(drop)
    }

    pub fn forget_backfill(&mut self, source: &str, request: &str) -> Result<()> {
        self.run("DELETE FROM backfills WHERE source = ? AND request = ?", [source, request]).map(drop)
    }
}
