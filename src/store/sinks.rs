//! Each sink's place in the journal, and the events written for one sink alone.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::column::{Json, json};
use super::journal::{COLUMNS, Draft, ENTRY, read_changes};
use super::{Meta, Reader, Tx};
use crate::model::{Action, Cause, Entry, Event, Filter, Time};

/// Bounds a batch's memory, whatever the size of its records.
const BATCH_BYTES: usize = 2 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkStatus {
    pub last_success: Option<Time>,
    pub error: Option<String>,
    pub failing_since: Option<Time>,
    /// Its credentials were refused.
    pub paused: bool,
    pub delivered: u64,
}

/// A sink that lags must see each change through the filter that it had when the change was made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Filters {
    current: Filter,
    /// Earlier filters, each with the last `seq` that it applies to.
    earlier: Vec<(u64, Filter)>,
}

impl Filters {
    pub fn at(&self, seq: u64) -> &Filter {
        self.earlier.iter().find(|(last, _)| seq <= *last).map_or(&self.current, |(_, filter)| filter)
    }
}

#[derive(Clone, Debug)]
pub struct StoredSink {
    pub kind: String,
    pub position: Option<u64>,
    pub status: SinkStatus,
    pub(super) filters: Filters,
    refreshed: Time,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub events: Vec<Event>,
    /// The position before these events.
    start: u64,
    /// The position after them, or `None` if they are refused ones being sent again.
    pub end: Option<u64>,
}

impl Reader<'_> {
    pub fn sink(&self, name: &str) -> Result<Option<StoredSink>> {
        self.one(
            "SELECT type, position, refreshed, status, filters FROM sinks WHERE name = ?",
            [name],
            |row| {
                let (kind, position, refreshed) = (row.get(0)?, row.get(1)?, row.get(2)?);
                Ok(StoredSink {
                    kind,
                    position,
                    refreshed,
                    status: json(row, "status")?,
                    filters: json(row, "filters")?,
                })
            },
        )
    }

    pub(super) fn known_sink(&self, name: &str) -> Result<StoredSink> {
        self.sink(name)?.with_context(|| format!("the store knows no sink `{name}`"))
    }

    pub fn checkpoint<T: DeserializeOwned>(&self, sink: &str) -> Result<Option<T>> {
        Ok(self.value::<Json<T>>("SELECT checkpoint FROM sinks WHERE name = ?", [sink])?.map(|json| json.0))
    }

    /// The sink's next events, from at most `limit` changes, or `None` if it has caught up.
    pub fn next_batch(&self, name: &str, limit: usize) -> Result<Option<Batch>> {
        let sink = self.known_sink(name)?;
        let again = self.refusals_to_retry(name, limit)?;
        if !again.is_empty() {
            return Ok(Some(Batch {
                events: again.into_iter().map(|refusal| refusal.event).collect(),
                start: 0,
                end: None,
            }));
        }
        self.batch_after(name, &sink.filters, sink.position.unwrap_or(0), limit)
    }

    fn batch_after(
        &self,
        name: &str,
        filters: &Filters,
        position: u64,
        limit: usize,
    ) -> Result<Option<Batch>> {
        let head = self.head()?;
        if position >= head {
            return Ok(None);
        }
        let sql = format!(
            "SELECT {COLUMNS} FROM journal WHERE seq > ?1 AND coalesce(audience, ?2) = ?2 ORDER BY seq"
        );
        let mut statement = self.db.prepare_cached(&sql)?;
        let mut rows = statement.query((position, name))?;
        let (mut events, mut bytes) = (Vec::new(), 0);
        while let Some(row) = rows.next()? {
            for change in read_changes(row)?.into_iter().filter(|change| change.event.seq > position) {
                let seq = change.event.seq;
                events.extend(change.seen_through(filters.at(seq)));
                if events.len() >= limit {
                    return Ok(Some(Batch { events, start: position, end: Some(seq) }));
                }
            }
            bytes += row.get_ref(ENTRY)?.as_bytes()?.len();
            if bytes >= BATCH_BYTES {
                return Ok(Some(Batch { events, start: position, end: Some(row.get("seq")?) }));
            }
        }
        Ok(Some(Batch { events, start: position, end: Some(head) }))
    }

    /// Visits every event that the sink has yet to receive.
    pub fn each_pending(&self, name: &str, mut visit: impl FnMut(Event)) -> Result<()> {
        let sink = self.known_sink(name)?;
        let mut position = sink.position;
        while let Some(after) = position
            && let Some(batch) = self.batch_after(name, &sink.filters, after, usize::MAX)?
        {
            batch.events.into_iter().for_each(&mut visit);
            position = batch.end;
        }
        Ok(())
    }

    /// How many changes lie beyond `position`, and when the first was made.
    pub fn lag(&self, position: u64) -> Result<(u64, Option<Time>)> {
        let oldest = self.value("SELECT time FROM journal WHERE seq > ? ORDER BY seq LIMIT 1", [position])?;
        Ok((self.head()?.saturating_sub(position), oldest))
    }

    /// Visits every live record with its key and `created`.
    pub fn each_record(&self, mut visit: impl FnMut(String, Entry, Time) -> Result<()>) -> Result<()> {
        self.each_live(None, |key, entry, created| visit(key.into(), entry, created))?;
        self.each_report(None, visit)
    }
}

impl Tx<'_> {
    /// Makes a row for a configured sink. A new stream sink is sent the live records, and one whose filter was edited
    /// the difference. `filter` is `None` for a list.
    pub fn register_sink(&mut self, name: &str, kind: &str, filter: Option<&Filter>) -> Result<()> {
        let head = self.head()?;
        let Some(mut sink) = self.sink(name)?.filter(|sink| sink.kind == kind) else {
            let filters = Filters { current: filter.cloned().unwrap_or_default(), earlier: Vec::new() };
            self.run("DELETE FROM sinks WHERE name = ?", [name])?;
            self.run(
                "INSERT INTO sinks (name, type, position, filters, status, refreshed) VALUES (?, ?, ?, ?, '{}', ?)",
                (name, kind, filter.map(|_| head), Json(filters), self.now),
            )?;
            return if filter.is_some() { self.send_live_records(name).map(drop) } else { Ok(()) };
        };
        self.run("UPDATE sinks SET left_at = NULL WHERE name = ? AND left_at IS NOT NULL", [name])?;
        let Some(filter) = filter.filter(|filter| **filter != sink.filters.current) else { return Ok(()) };
        let old = std::mem::replace(&mut sink.filters.current, filter.clone());
        self.address(name, |entry| match (old.admits(entry), filter.admits(entry)) {
            (false, true) => Some(Action::Added),
            (true, false) => Some(Action::Removed),
            _ => None,
        })?;
        let sql = "SELECT coalesce(first_seq, seq) FROM journal ORDER BY seq LIMIT 1";
        let oldest: u64 = self.value(sql, [])?.unwrap_or(head);
        sink.filters.earlier.retain(|(last, _)| *last >= oldest);
        sink.filters.earlier.push((head, old));
        self.run("UPDATE sinks SET filters = ? WHERE name = ?", (Json(&sink.filters), name)).map(drop)
    }

    /// Notes which sinks have left the config. They keep their positions for a while.
    pub fn note_departed_sinks(&mut self, configured: &[&String]) -> Result<()> {
        let sql = "UPDATE sinks SET left_at = ? WHERE left_at IS NULL AND name NOT IN (SELECT value FROM json_each(?))";
        self.run(sql, (self.now, Json(configured))).map(drop)
    }

    /// Queues every live record inside the sink's filter as `added`, and returns how many there are.
    pub fn send_live_records(&mut self, name: &str) -> Result<u64> {
        let filter = self.known_sink(name)?.filters.current;
        self.address(name, |entry| filter.admits(entry).then_some(Action::Added))
    }

    /// Announces the active indicators again if `every` has passed, and returns how many there are.
    pub fn refresh_if_due(&mut self, name: &str, every: Duration) -> Result<u64> {
        let StoredSink { refreshed, filters, .. } = self.known_sink(name)?;
        if (refreshed - every..refreshed + every).contains(&self.now) {
            return Ok(0);
        }
        self.run("UPDATE sinks SET refreshed = ? WHERE name = ?", (self.now, name))?;
        self.address(name, |entry| {
            (entry.is_active_indicator() && filters.current.admits(entry)).then_some(Action::Refreshed)
        })
    }

    fn address(&mut self, sink: &str, choose: impl Fn(&Entry) -> Option<Action>) -> Result<u64> {
        let mut written = 0;
        Reader { db: self.reader.db }.each_record(|key, entry, created| {
            if let Some(action) = choose(&entry) {
                let cause = (action == Action::Removed).then_some(Cause::Filtered);
                self.journal(&Draft {
                    cause,
                    audience: Some(sink),
                    ..Draft::new(action, &key, &entry, created)
                })?;
                written += 1;
            }
            Ok(())
        })?;
        Ok(written)
    }

    /// Moves a sink back to the first change at or after `since`. Returns the time of that change.
    pub fn rewind(&mut self, sink: &str, since: Time) -> Result<Option<Time>> {
        // A row that is kept only for a refused event may add what a pruned one removed.
        let sql = "SELECT coalesce(first_seq, seq), time FROM journal WHERE seq > ? AND time >= ? ORDER BY seq LIMIT 1";
        let first =
            self.one(sql, (self.meta::<u64>(Meta::Pruned)?, since), |row| <(u64, Time)>::try_from(row))?;
        if let Some((seq, _)) = first {
            self.run("UPDATE sinks SET position = min(position, ?) WHERE name = ?", (seq - 1, sink))?;
            self.is_news = true;
        }
        Ok(first.map(|(_, time)| time))
    }

    /// Records a delivered batch, and sets aside the events in it that were refused.
    pub fn advance(&mut self, sink: &str, batch: &Batch, refused: &[(usize, String)]) -> Result<()> {
        self.set_aside(sink, &batch.events, refused)?;
        // A replay may have moved the position back while this batch was on its way.
        self.run(
            "UPDATE sinks SET position = coalesce(?, position) WHERE name = ? AND position = ?",
            (batch.end, sink, batch.start),
        )
        .map(drop)
    }

    pub fn set_checkpoint(&mut self, sink: &str, checkpoint: &impl Serialize) -> Result<()> {
        self.run("UPDATE sinks SET checkpoint = ? WHERE name = ?", (Json(checkpoint), sink)).map(drop)
    }

    pub fn update_sink_status(
        &mut self,
        name: &str,
        update: impl FnOnce(&mut SinkStatus, Time),
    ) -> Result<()> {
        let before = self.known_sink(name)?.status;
        let mut status = before.clone();
        update(&mut status, self.now);
        if status != before {
            self.run("UPDATE sinks SET status = ? WHERE name = ?", (Json(status), name))?;
        }
        Ok(())
    }
}
