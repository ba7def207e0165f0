//! The rows of the journal's two tables of changes, and how each becomes a [`Change`].

use std::ops::{ControlFlow, RangeInclusive};

use anyhow::Result;
use rusqlite::Row;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{ChangeVisitor, Segment};
use crate::model::{Action, Cause, Change, Entry, Event, Previous, Record, Time};
use crate::store::column::{Code, Columns, Json, Packed};
use crate::store::db::{Binder, Db, InsertRow};
use crate::store::indicators::{KeyedEntry, PAGE_ROWS};
use crate::store::listings::{LoadedListings, RefersToListings, SourceNames, StateRef, with_listings};

/// Hashes a random UUID and `seed` into an event id, so that every retry sends the same id.
pub fn event_id(random: Uuid, seed: u64) -> Uuid {
    uuid::Builder::from_random_bytes(xxh3_128_with_seed(random.as_bytes(), seed).to_be_bytes()).into_uuid()
}

impl Segment {
    /// Makes the event at `seq`, with the fields that all of this segment's events share.
    pub(super) fn event(&self, seq: u64, id: Uuid, action: Action, record: KeyedEntry) -> Event {
        Event {
            matched: Vec::new(),
            id,
            seq,
            time: self.time,
            action,
            key: record.key,
            entry: record.entry,
            previous: Previous::default(),
            cause: None,
            backfill: self.backfill,
            addressed: self.audience.is_some(),
            created: record.created,
            version: self.version,
        }
    }
}

/// A row of `indicator_changes`. `schema-3.sql` describes the fields.
pub struct IndicatorChange {
    pub seq: u64,
    pub action: Action,
    pub cause: Option<Cause>,
    pub prior: Option<u64>,
    pub created: Option<Time>,
    pub last_seen: Option<Time>,
    pub after: StateRef,
    pub before: Option<StateRef>,
    pub id: Option<Uuid>,
}

impl IndicatorChange {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            seq: row.get(0)?,
            action: row.code(1)?,
            cause: row.optional_code(2)?,
            prior: row.get(3)?,
            created: row.get(4)?,
            last_seen: row.get(5)?,
            after: row.packed(6)?,
            before: row.optional_packed(7)?,
            id: row.get::<_, Option<_>>(8)?.map(Uuid::from_bytes),
        })
    }

    pub fn find(db: Db<'_>, seq: u64) -> Result<Option<Self>> {
        db.one("SELECT * FROM indicator_changes WHERE seq = ?", [seq], Self::read)
    }

    /// Reads the first page of the rows within `seqs`.
    pub fn page(db: Db<'_>, seqs: RangeInclusive<u64>) -> Result<Vec<Self>> {
        let sql = format!(
            "SELECT * FROM indicator_changes WHERE seq BETWEEN ? AND ? ORDER BY seq LIMIT {PAGE_ROWS}"
        );
        db.all(&sql, [seqs.start(), seqs.end()], Self::read)
    }

    pub fn insert_all(db: Db<'_>, changes: &[Self]) -> Result<()> {
        db.insert_all("INSERT OR FAIL INTO indicator_changes", changes)
    }

    pub(super) fn each_in(
        db: Db<'_>,
        segment: &Segment,
        seqs: RangeInclusive<u64>,
        visit: ChangeVisitor<'_>,
    ) -> Result<ControlFlow<()>> {
        let names = SourceNames::load(db)?;
        let mut next = *seqs.start();
        loop {
            let page = Self::page(db, next..=*seqs.end())?;
            let Some(last) = page.last() else { return Ok(ControlFlow::Continue(())) };
            next = last.seq + 1;
            let flow = with_listings(db, &names, page, |row, listings| row.visit(segment, listings, visit))?;
            if flow.is_break() {
                return Ok(flow);
            }
        }
    }

    fn visit(
        self,
        segment: &Segment,
        listings: &mut LoadedListings<'_>,
        visit: ChangeVisitor<'_>,
    ) -> Result<ControlFlow<()>> {
        let created = self.created.unwrap_or(segment.version);
        let after = listings.resolve(&self.after)?;
        let bytes = after.bytes;
        let mut record = after.into_keyed_entry(created)?;
        if let Record::Indicator(indicator) = &mut record.entry.record {
            indicator.last_seen = self.last_seen;
        }
        let before = match &self.before {
            Some(before) => Some(listings.resolve(before)?.into_keyed_entry(created)?.entry),
            None => None,
        };
        let id = self.id.unwrap_or_else(|| event_id(segment.id, self.seq));
        let event = Event { cause: self.cause, ..segment.event(self.seq, id, self.action, record) };
        visit(Change { event, before }, bytes)
    }
}

impl RefersToListings for IndicatorChange {
    fn listing_ids(&self, ids: &mut Vec<u64>) {
        ids.extend(self.after.listing_ids());
        if let Some(before) = &self.before {
            ids.extend(before.listing_ids());
        }
    }
}

impl InsertRow for IndicatorChange {
    const COLUMNS: usize = 9;

    fn bind(&self, binder: &mut Binder<'_, '_>) -> rusqlite::Result<()> {
        binder.push(self.seq)?;
        binder.push(Code(self.action))?;
        binder.push(self.cause.map(Code))?;
        binder.push(self.prior)?;
        binder.push(self.created)?;
        binder.push(self.last_seen)?;
        binder.push(Packed(&self.after))?;
        binder.push(self.before.as_ref().map(Packed))?;
        binder.push(self.id.as_ref().map(Uuid::as_bytes))
    }
}

/// A row of `copied_changes`.
pub struct CopiedChange<'a> {
    pub seq: u64,
    pub id: Uuid,
    pub action: Action,
    pub cause: Option<Cause>,
    pub prior: Option<u64>,
    pub created: Time,
    pub key: &'a str,
    pub entry: &'a Entry,
    pub before: Option<&'a Entry>,
}

impl CopiedChange<'_> {
    pub fn insert(&self, db: Db<'_>) -> Result<()> {
        db.run(
            "INSERT INTO copied_changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                self.seq,
                self.id.as_bytes(),
                Code(self.action),
                self.cause.map(Code),
                self.prior,
                self.created,
                self.key,
                Json(self.entry),
                self.before.map(Json),
            ),
        )
    }

    pub(super) fn each_in(
        db: Db<'_>,
        segment: &Segment,
        seqs: RangeInclusive<u64>,
        visit: ChangeVisitor<'_>,
    ) -> Result<ControlFlow<()>> {
        let mut statement = db.prepare(
            "SELECT seq, id, action, cause, created, key, entry, before, octet_length(entry) FROM copied_changes
             WHERE seq BETWEEN ? AND ? ORDER BY seq",
        )?;
        let mut rows = statement.query([seqs.start(), seqs.end()])?;
        while let Some(row) = rows.next()? {
            let record = KeyedEntry { created: row.get(4)?, key: row.get(5)?, entry: row.json(6)? };
            let event = segment.event(row.get(0)?, Uuid::from_bytes(row.get(1)?), row.code(2)?, record);
            let event = Event { cause: row.optional_code(3)?, ..event };
            if visit(Change { event, before: row.optional_json(7)? }, row.get(8)?)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
