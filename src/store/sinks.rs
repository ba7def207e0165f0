//! What is kept for each sink: its position in the journal, its filter, its checkpoint and its health.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Tx;
use super::collections::{Collection, CollectionStart};
use super::column::{Coded, Columns, Json};

use super::db::Db;
use super::journal::{Bookmark, Content, Journal, Load, NewSegment, Segment};
use super::key::Key;
use crate::model::{Cause, Event, Filter, IndicatorType, Kind, Time};
use crate::policy::Detail;
use crate::policy::guard::{Admitted, Limits, judge_edit};
use crate::policy::hold::{self, HeldChange, Hold, ProposalBuilder};

/// This bounds a batch's memory, whatever the size of its records.
const BATCH_BYTES: usize = 2 << 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct SinkStatus {
    pub last_success: Option<Time>,
    /// When the destination last answered a probe.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_probe: Option<Time>,
    pub error: Option<String>,
    pub failing_since: Option<Time>,
    /// Whether the receiver did not accept the sink's credentials.
    pub denied: bool,
    pub delivered: u64,
    /// How many events the receiver has refused since it last accepted one.
    pub refused_in_a_row: usize,
    /// How many events at the start of the queue have been looked past, in search of one that the receiver accepts.
    pub events_looked_past: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<Repair>,
}

/// The last time that a list was found not to be in force, and was put back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Repair {
    pub time: Time,
    pub cause: String,
    /// How many repairs there have been in all.
    pub count: u64,
}

/// How a sink reads the store.
#[derive(Clone, Copy)]
pub enum SinkKind<'a> {
    /// It renders the live indicators, and has no position.
    List,
    /// It reads the journal through this filter.
    Stream(&'a Filter),
    /// It is a stream sink whose indicators are read from the journal only when a TAXII client asks.
    Collection(&'a Filter),
}

/// A sink that lags must see each change through the filter that it had when the change was made.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Filters {
    pub current: Filter,
    /// Each pair holds the last seq that an earlier filter applies to, and that filter.
    earlier: Vec<(u64, Filter)>,
}

impl Filters {
    pub fn at(&self, seq: u64) -> &Filter {
        let earlier = self.earlier.iter().find(|(last_seq, _)| seq <= *last_seq);
        earlier.map_or(&self.current, |(_, filter)| filter)
    }

    pub fn rename_source(&mut self, old: &str, new: &str) {
        self.current.rename_source(old, new);
        self.earlier.iter_mut().for_each(|(_, filter)| filter.rename_source(old, new));
    }

    pub fn can_ever_admit(&self, kind: Kind) -> bool {
        self.current.can_admit(kind) || self.earlier.iter().any(|(_, filter)| filter.can_admit(kind))
    }
}

#[derive(Clone, Debug)]
pub struct StoredSink {
    pub type_name: String,
    /// The last seq that was delivered. A list has none.
    pub position: Option<u64>,
    pub status: SinkStatus,
    pub(super) filters: Filters,
    pub(super) collection: Option<CollectionStart>,
    refreshed: Time,
    bookmark: Option<Bookmark>,
}

impl StoredSink {
    /// Returns the filter that a stream sink runs on, which is the old one while an edit is held.
    pub fn filter(&self) -> &Filter {
        &self.filters.current
    }
}

/// The next events for a sink.
#[derive(Debug, Default)]
pub struct Batch {
    pub events: Vec<Event>,
    /// How many more events count as delivered, because a collection reads them from the journal for itself.
    pub passed_over: u64,
    /// The position before these events.
    start: u64,
    /// The position after them. It is `None` if they are refused events that are being sent again.
    end: Option<u64>,
}

impl Batch {
    /// Whether the events had been set aside, and are sent again.
    pub fn is_retry(&self) -> bool {
        self.end.is_none()
    }

    /// Keeps only the first events, because the receiver took no more.
    pub fn truncate(&mut self, taken: usize) {
        let Some(first_left) = self.events.get(taken) else { return };
        if self.end.is_some() {
            self.end = Some(first_left.seq - 1);
        }
        self.events.truncate(taken);
    }
}

pub struct SinkReader<'a> {
    pub(super) db: Db<'a>,
    pub(super) name: &'a str,
}

impl SinkReader<'_> {
    pub fn get(&self) -> Result<Option<StoredSink>> {
        let sql = "SELECT type, position, status, filters, collection, refreshed, bookmark FROM sinks WHERE name = ?";
        self.db.one(sql, [self.name], |row| {
            Ok(StoredSink {
                type_name: row.get(0)?,
                position: row.get(1)?,
                status: row.json(2)?,
                filters: row.json(3)?,
                collection: row.optional_json(4)?,
                refreshed: row.get(5)?,
                bookmark: row.optional_json(6)?,
            })
        })
    }

    pub(super) fn require(&self) -> Result<StoredSink> {
        self.get()?.with_context(|| format!("the store knows no sink `{}`", self.name))
    }

    pub fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        self.db.json("SELECT checkpoint FROM sinks WHERE name = ?", [self.name])
    }

    /// Returns at most `limit` of the sink's next events, or `None` if it has caught up.
    pub fn next_batch(&self, limit: usize) -> Result<Option<Batch>> {
        let sink = self.require()?;
        let retried = self.events_to_retry(limit)?;
        if !retried.is_empty() {
            return Ok(Some(Batch { events: retried, ..Batch::default() }));
        }
        let start = sink.position.unwrap_or(0);
        let head = Journal(self.db).head()?;
        if start >= head {
            return Ok(None);
        }
        let mut batch = Batch { start, end: Some(head), ..Batch::default() };
        let mut bytes = 0;
        batch.passed_over = self.each_event(&sink, sink.collection.is_some(), &mut |event, size| {
            let seq = event.seq;
            batch.events.push(event);
            bytes += size;
            if batch.events.len() < limit && bytes < BATCH_BYTES {
                return ControlFlow::Continue(());
            }
            batch.end = Some(seq);
            ControlFlow::Break(())
        })?;
        Ok(Some(batch))
    }

    /// Whether the sink is new, and the load of the live records that it begins with has not come to this key yet.
    pub fn awaits_first_load(&self, key: &str) -> Result<bool> {
        let Some(StoredSink { position: Some(position), status, bookmark, collection: None, .. }) =
            self.get()?
        else {
            return Ok(false);
        };
        let Some(load) = Segment::at_or_after(self.db, position + 1)? else { return Ok(false) };
        let is_first = matches!(load.content, Content::Load(Load::All(_)))
            && load.audience.as_deref() == Some(self.name)
            && load.first_seq + status.delivered <= position + 1;
        // Indicators come first, in the order of their packed keys, and then reports.
        let place = |key: &str| Key::from_text(key).map_err(|_| key.to_owned());
        Ok(is_first && bookmark.is_none_or(|bookmark| place(&bookmark.key) < place(key)))
    }

    /// Visits every event that the sink has yet to receive.
    pub fn each_pending(&self, mut visit: impl FnMut(Event)) -> Result<()> {
        self.each_event(&self.require()?, false, &mut |event, _| {
            visit(event);
            ControlFlow::Continue(())
        })?;
        Ok(())
    }

    /// Visits the events after the sink's position, each with its size. If `may_pass_over` is set, runs of indicators
    /// that no filter narrows are only counted, and their number is returned.
    fn each_event(
        &self,
        sink: &StoredSink,
        may_pass_over: bool,
        visit: &mut dyn FnMut(Event, usize) -> ControlFlow<()>,
    ) -> Result<u64> {
        let Some(position) = sink.position else { return Ok(0) };
        let mut passed_over = 0;
        let mut next = position + 1;
        while let Some(segment) = Segment::at_or_after(self.db, next)? {
            let seqs = next.max(segment.first_seq)..=segment.last_seq;
            next = segment.last_seq + 1;
            let has_indicators = segment.content == Content::Indicators;
            let is_for_another = segment.audience.as_ref().is_some_and(|audience| audience != self.name);
            if is_for_another || has_indicators && !sink.filters.can_ever_admit(Kind::Indicator) {
                continue;
            }
            if may_pass_over && has_indicators && sink.filters.at(*seqs.start()).admits_every_indicator() {
                passed_over += next - seqs.start();
                continue;
            }
            let flow = segment.each_change(self.db, seqs, sink.bookmark.as_ref(), &mut |change, size| {
                let filter = sink.filters.at(change.event.seq);
                Ok(change.seen_through(filter).map_or(ControlFlow::Continue(()), |event| visit(event, size)))
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(passed_over)
    }
}

pub struct SinkWriter<'a> {
    pub(super) tx: &'a Tx<'a>,
    pub(super) name: &'a str,
    pub(super) now: Time,
}

impl<'a> SinkWriter<'a> {
    pub fn reader(&self) -> SinkReader<'a> {
        self.tx.sink(self.name)
    }

    pub fn collection(&self) -> Result<Collection<'a>> {
        self.tx.collection(self.name)
    }

    pub fn head(&self) -> Result<u64> {
        self.tx.journal().head()
    }

    /// Makes a row for a configured sink. A new stream sink is sent the live records, and one whose filter was edited is
    /// sent the difference, unless the guard holds the edit. A sink whose type has changed starts afresh.
    pub fn register(&self, type_name: &str, kind: SinkKind<'_>, limits: &Limits) -> Result<()> {
        let Some(sink) = self.reader().get()?.filter(|sink| sink.type_name == type_name) else {
            return self.create(type_name, kind);
        };
        self.tx
            .db
            .run("UPDATE sinks SET left_at = NULL WHERE name = ? AND left_at IS NOT NULL", [self.name])?;
        let (SinkKind::Stream(filter) | SinkKind::Collection(filter)) = kind else { return Ok(()) };
        // A sink that waits for `renamed_from` has received nothing that an edit could take away.
        let awaits_rename = self.tx.holds().awaits_rename(&self.reader().subject())?;
        let mut hold = None;
        if *filter != sink.filters.current && !self.tx.names_suspected_rename(filter)? {
            if !awaits_rename {
                hold = self.hold_on_edit(&sink.filters.current, filter, limits)?;
            }
            if hold.is_none() {
                self.replace_filter(sink, filter)?;
            }
        }
        if awaits_rename { Ok(()) } else { self.set_hold(hold) }
    }

    /// Returns the hold on an edit of the filter, unless the edit is harmless, approved or confirmed by time.
    fn hold_on_edit(&self, old: &Filter, new: &Filter, limits: &Limits) -> Result<Option<Hold>> {
        let [mut before, mut after] = [Admitted::default(), Admitted::default()];
        let mut changes = ProposalBuilder::new(serde_json::to_value(new)?);
        let is_tested = |kind: &&IndicatorType| old.can_admit_type(**kind) || new.can_admit_type(**kind);
        for kind in IndicatorType::VARIANTS.iter().filter(is_tested) {
            self.tx.indicators().each_live(*kind, Detail::Summary, &mut |entry| {
                let key = || format!("{kind}:{}", entry.record.title());
                let admitted = (old.admits(entry), new.admits(entry));
                match admitted {
                    (true, false) => changes.add(HeldChange::removal(key(), Cause::Filtered)),
                    (false, true) => changes.add(HeldChange::addition(key())),
                    _ => {}
                }
                if admitted.0 {
                    before.count(kind.family());
                }
                if admitted.1 {
                    after.count(kind.family());
                }
            })?;
        }
        let Some(reason) = judge_edit(&before, &after, limits) else { return Ok(None) };
        let present = Hold::new(self.reader().subject(), reason, changes.finish(before.total), self.now);
        Ok(hold::review(self.reader().hold()?.as_ref(), present, limits.hold.0))
    }

    fn create(&self, type_name: &str, kind: SinkKind<'_>) -> Result<()> {
        let head = self.head()?;
        let (filter, collection) = match kind {
            SinkKind::List => (None, None),
            SinkKind::Stream(filter) => (Some(filter), None),
            SinkKind::Collection(filter) => {
                (Some(filter), Some(CollectionStart { after_seq: head, includes_earlier: true }))
            }
        };
        let position = filter.is_some().then_some(head);
        let filters = Filters { current: filter.cloned().unwrap_or_default(), earlier: Vec::new() };
        self.tx.db.run("DELETE FROM sinks WHERE name = ?", [self.name])?;
        self.tx.db.run(
            "INSERT INTO sinks (name, type, position, filters, status, refreshed, collection)
             VALUES (?, ?, ?, ?, '{}', ?, ?)",
            (self.name, type_name, position, Json(filters), self.now, collection.map(Json)),
        )?;
        match kind {
            SinkKind::List => 0,
            SinkKind::Stream(filter) => self.queue(Load::All(filter.clone()))?,
            SinkKind::Collection(filter) => self.queue(Load::Reports(filter.clone()))?,
        };
        Ok(())
    }

    fn replace_filter(&self, sink: StoredSink, new: &Filter) -> Result<()> {
        let mut filters = sink.filters;
        // A collection reads each indicator's last change however old it is, so it needs every filter that it had.
        if sink.collection.is_none() {
            let pruned = self.tx.journal().pruned()?;
            filters.earlier.retain(|(last_seq, _)| *last_seq > pruned);
        }
        let old = std::mem::replace(&mut filters.current, new.clone());
        filters.earlier.push((self.head()?, old.clone()));
        self.queue(Load::FilterEdit { old, new: new.clone() })?;
        self.tx.db.run("UPDATE sinks SET filters = ? WHERE name = ?", (Json(filters), self.name))
    }

    /// Queues every live record inside the sink's filter as `added`, and returns how many there are.
    pub fn send_live_records(&self) -> Result<u64> {
        self.queue(Load::All(self.reader().require()?.filters.current))
    }

    /// Queues the active indicators as `refreshed` if `every` has passed, and returns how many there are.
    pub fn refresh_if_due(&self, every: Duration) -> Result<u64> {
        let StoredSink { refreshed, filters, .. } = self.reader().require()?;
        // A refresh is also due if the clock has been set far back.
        if (refreshed - every..refreshed + every).contains(&self.now) {
            return Ok(0);
        }
        self.tx.db.run("UPDATE sinks SET refreshed = ? WHERE name = ?", (self.now, self.name))?;
        self.queue(Load::Refresh(filters.current))
    }

    /// Appends a load for this sink to the journal, and returns how many records it has.
    fn queue(&self, load: Load) -> Result<u64> {
        let count = load.count(self.tx.db)?;
        if count > 0 {
            let audience = Some(self.name.into());
            let segment = NewSegment { content: Content::Load(load), backfill: false, audience };
            self.tx.extend_journal(segment, count, self.now)?;
        }
        Ok(count)
    }

    /// Moves the sink back to the first change at or after `since`, and returns the time of that change.
    pub fn rewind(&self, since: Time) -> Result<Option<Time>> {
        let sql = "SELECT max(first_seq, ?1 + 1), time FROM segments
                   WHERE last_seq > ?1 AND time >= ?2 ORDER BY first_seq LIMIT 1";
        let first =
            self.tx.db.one(sql, (self.tx.journal().pruned()?, since), |row| <(u64, Time)>::try_from(row))?;
        let Some((seq, time)) = first else { return Ok(None) };
        self.tx
            .db
            .run("UPDATE sinks SET position = min(position, ?) WHERE name = ?", (seq - 1, self.name))?;
        Ok(Some(time))
    }

    /// Records a delivered batch, and sets aside the events in it that were refused.
    pub fn advance(&self, batch: &Batch, refused: &[(usize, String)]) -> Result<()> {
        self.set_aside(&batch.events, refused)?;
        let Some(end) = batch.end else { return Ok(()) };
        let last_of_load = batch.events.last().filter(|event| event.addressed);
        let bookmark = last_of_load.map(|event| Json(Bookmark { seq: event.seq, key: event.key.clone() }));
        // A replay may have moved the position back while this batch was on its way.
        self.tx.db.run(
            "UPDATE sinks SET position = ?, bookmark = coalesce(?, bookmark) WHERE name = ? AND position = ?",
            (end, bookmark, self.name, batch.start),
        )
    }

    pub fn set_checkpoint(&self, checkpoint: &impl Serialize) -> Result<()> {
        self.tx.db.run("UPDATE sinks SET checkpoint = ? WHERE name = ?", (Json(checkpoint), self.name))
    }

    /// `update` is given the status and the time.
    pub fn update_status(&self, update: impl FnOnce(&mut SinkStatus, Time)) -> Result<()> {
        let before = self.reader().require()?.status;
        let mut status = before.clone();
        update(&mut status, self.now);
        if status == before {
            return Ok(());
        }
        self.tx.db.run("UPDATE sinks SET status = ? WHERE name = ?", (Json(status), self.name))
    }
}
