//! What a TAXII collection is read from.
//!
//! The versions of an indicator are its changes in the journal, so they are not stored again. The table `objects` holds
//! only what the journal cannot give: the objects of reports, which share objects with each other; the indicators that
//! an edit of the collection's filter moved in or out; and whatever an earlier format stored.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::{Context, Result};
use rusqlite::Row;
use serde::{Deserialize, Serialize};

use super::column::Json;
use super::db::{Db, Meta};
use super::indicator_rows::IndicatorRow;
use super::journal::{Journal, Segment};
use super::key::Key;
use super::sinks::{Filters, SinkReader, SinkWriter};
use crate::model::{Action, Change, Event, Kind, Observable, Previous, Time};

/// Where in the journal a collection began to read indicators.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct CollectionStart {
    pub after_seq: u64,
    /// Whether the indicators that were live at `after_seq` are read from the journal. Otherwise the table `objects`
    /// has them.
    pub includes_earlier: bool,
}

/// A row of `objects`.
#[derive(Clone)]
pub struct StoredObject {
    pub id: String,
    pub version: Time,
    pub added: Time,
    pub json: String,
}

impl StoredObject {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self { id: row.get(0)?, version: row.get(1)?, added: row.get(2)?, json: row.get(3)? })
    }
}

pub struct NewObject<'a> {
    pub kind: &'a str,
    pub id: &'a str,
    pub version: Time,
    /// Whether the object stays however long it goes unchanged.
    pub is_exempt_from_pruning: bool,
    pub json: &'a str,
}

/// An indicator's event with its TAXII `date_added`.
pub struct DatedEvent {
    pub added: Time,
    pub event: Event,
}

/// A view of one collection.
pub struct Collection<'a> {
    db: Db<'a>,
    sink: &'a str,
    start: CollectionStart,
    filters: Filters,
}

impl<'a> Collection<'a> {
    /// A collection has this many versions of each object.
    pub const VERSIONS_KEPT: usize = 3;

    pub(super) fn new(db: Db<'a>, sink: &'a str) -> Result<Self> {
        let stored = SinkReader { db, name: sink }.require()?;
        let start = stored.collection.with_context(|| format!("`{sink}` is not a collection"))?;
        Ok(Self { db, sink, start, filters: stored.filters })
    }

    /// Returns the stored versions of an object, oldest first.
    pub fn stored_versions(&self, id: &str) -> Result<Vec<StoredObject>> {
        let sql = "SELECT id, version, added, json FROM objects WHERE sink = ? AND id = ? ORDER BY version";
        self.db.all(sql, [self.sink, id], StoredObject::read)
    }

    /// Visits the stored objects that were added after `after`, in that order. An empty `types` matches every type.
    pub fn each_stored(
        &self,
        after: Time,
        types: &[String],
        mut visit: impl FnMut(StoredObject) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let mut statement = self.db.prepare(
            "SELECT id, version, added, json FROM objects WHERE sink = ?1 AND added > ?2
             AND (?3 = '[]' OR type IN (SELECT value FROM json_each(?3))) ORDER BY added",
        )?;
        let mut rows = statement.query((self.sink, after, Json(types)))?;
        while let Some(row) = rows.next()? {
            if visit(StoredObject::read(row)?)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    /// Returns the events of one indicator that are in this collection, oldest first.
    pub fn events_of(&self, value: &Observable) -> Result<Vec<DatedEvent>> {
        let last_seq = IndicatorRow::find(self.db, &Key::of(value))?.map(|row| row.last_seq);
        let chain = Journal(self.db).chain(last_seq, 0)?;
        // Of the changes from before the collection began, only the last counts.
        let earlier = chain.partition_point(|(_, change)| change.event.seq <= self.start.after_seq);
        let relevant = chain.into_iter().skip(earlier.saturating_sub(1));
        Ok(relevant.filter_map(|(segment, change)| self.dated_event(&segment, change)).collect())
    }

    /// Visits the events of indicators that were added after `after`, in that order. Some are from before the collection
    /// began and had been superseded by then; [`Self::events_of`] leaves those out.
    pub fn each_event(
        &self,
        after: Time,
        mut visit: impl FnMut(DatedEvent) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if !self.filters.can_ever_admit(Kind::Indicator) {
            return Ok(());
        }
        let first = if self.start.includes_earlier { 1 } else { self.start.after_seq + 1 };
        let first = Segment::first_seq_added_after(self.db, after)?.max(first);
        let _ = Journal(self.db).each_indicator_change(first, |segment, change| {
            self.dated_event(segment, change).map_or(Ok(ControlFlow::Continue(())), &mut visit)
        })?;
        Ok(())
    }

    fn dated_event(&self, segment: &Segment, mut change: Change) -> Option<DatedEvent> {
        let seq = change.event.seq;
        if seq <= self.start.after_seq {
            let is_historical =
                change.event.record().indicator().is_some_and(|indicator| indicator.historical);
            if !self.start.includes_earlier || is_historical || change.event.action == Action::Removed {
                return None;
            }
            // The indicator enters the collection as it would in an initial load.
            let event = Event {
                action: Action::Added,
                previous: Previous::default(),
                backfill: false,
                ..change.event
            };
            change = Change { event, before: None };
        }
        let event = change.seen_through(self.filters.at(seq.max(self.start.after_seq)))?;
        Some(DatedEvent { added: segment.date_added(seq), event })
    }
}

impl SinkWriter<'_> {
    /// Stores a version of an object in this sink's collection, with a `date_added` that is later than any before.
    pub fn add_object(&self, object: &NewObject<'_>) -> Result<()> {
        let db = self.tx.db;
        let added = self.now.max(db.meta::<Time>(Meta::DateAdded)? + Duration::from_micros(1));
        db.set_meta(Meta::DateAdded, &added)?;
        self.insert_object(object, added)
    }

    /// Stores one of a new collection's first objects, with a `date_added` that is earlier than any other.
    pub fn prepend_object(&self, object: &NewObject<'_>) -> Result<()> {
        let sql = "SELECT min(added) - 1 FROM (SELECT min(added) AS added FROM segments
                                               UNION ALL SELECT min(added) FROM objects WHERE sink = ?)";
        match self.tx.db.value(sql, [self.name])? {
            Some(added) => self.insert_object(object, added),
            None => self.add_object(object),
        }
    }

    fn insert_object(&self, object: &NewObject<'_>, added: Time) -> Result<()> {
        let NewObject { kind, id, version, is_exempt_from_pruning, json } = object;
        self.tx.db.run(
            "INSERT OR REPLACE INTO objects VALUES (?, ?, ?, ?, ?, ?, ?)",
            (self.name, added, kind, id, version, is_exempt_from_pruning, json),
        )?;
        self.tx.db.run(
            "DELETE FROM objects WHERE sink = ?1 AND id = ?2 AND version <= (
                 SELECT version FROM objects WHERE sink = ?1 AND id = ?2 ORDER BY version DESC LIMIT 1 OFFSET ?3)",
            (self.name, id, Collection::VERSIONS_KEPT),
        )
    }
}
