//! The rows of the journal's two tables of changes, and how each becomes a [`Change`].

use std::ops::{ControlFlow, RangeInclusive};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{ChangeVisitor, Segment};
use crate::model::{Action, Cause, Change, Entry, Event, Previous, Record, Time};
use crate::store::chunks::Chunks;
use crate::store::column::{AsCode, AsMicros, Code, Columns, Json};
use crate::store::db::Db;
use crate::store::indicator_rows::{PAGE_ROWS, until_full};
use crate::store::indicators::KeyedEntry;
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

pub const CHANGES: Chunks = Chunks("change_chunks");

/// A row of [`CHANGES`]. An indicator's latest change is kept for as long as the indicator is. The order of the fields
/// is part of the store's format.
#[serde_with::serde_as]
#[derive(Serialize, Deserialize)]
pub struct IndicatorChange {
    #[serde(skip)]
    pub seq: u64,
    #[serde_as(as = "AsCode")]
    pub action: Action,
    #[serde_as(as = "Option<AsCode>")]
    pub cause: Option<Cause>,
    /// The same indicator's previous change.
    pub prior: Option<u64>,
    /// This is `None` if it is the segment's version.
    #[serde_as(as = "Option<AsMicros>")]
    pub created: Option<Time>,
    /// This is as it was then, since that of the listings may have moved.
    #[serde_as(as = "Option<AsMicros>")]
    pub last_seen: Option<Time>,
    pub after: StateRef,
    pub before: Option<StateRef>,
    /// This is set only if an earlier format gave the event its id.
    pub id: Option<Uuid>,
}

impl IndicatorChange {
    pub fn find(db: Db<'_>, seq: u64) -> Result<Option<Self>> {
        Ok(Self::page(db, seq..=seq)?.pop())
    }

    /// Reads the first page of the rows within `seqs`.
    pub fn page(db: Db<'_>, seqs: RangeInclusive<u64>) -> Result<Vec<Self>> {
        let mut page = Vec::with_capacity(seqs.size_hint().0.min(PAGE_ROWS));
        CHANGES.each_within(db, seqs, &mut |seq, row| {
            page.push(Self { seq, ..postcard::from_bytes(row)? });
            Ok(until_full(&page))
        })?;
        Ok(page)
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
