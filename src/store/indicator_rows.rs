//! The table of indicators, which has a row for each value: its state, and the summary of its listings.

use std::ops::{ControlFlow, Range};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::column::{Code, Coded};
use super::db::Db;
use super::key::Key;
use super::listings::{ListingRef, RefersToListings, SourceId, StateRef};
use super::long_fields::Field;
use super::sorted_chunks::{RowVisitor, SortedChunks};
use crate::model::{Confidence, Protected, Standing, Summary, Time};

/// Scans read this many rows at a time.
pub const PAGE_ROWS: usize = 512;
const INDICATORS: SortedChunks = SortedChunks("indicator_chunks");

/// A row's value. The order of the fields is part of the store's format. A scan decodes only the lists that it needs.
#[serde_with::serde_as]
#[derive(Serialize, Deserialize)]
pub struct Fields<'a> {
    /// This is the first byte, by which [`each_with_standing`] passes over a row.
    standing: Code<Standing>,
    pub protected: Protected,
    pub confidence: Option<Code<Confidence>>,
    pub source_count: Option<u32>,
    /// A `Vec<String>`, which may be a long field.
    #[serde_as(as = "serde_with::Bytes")]
    pub tags: &'a [u8],
    /// A `Vec<ListingRef>`. A removed indicator has the last that it had.
    #[serde_as(as = "serde_with::Bytes")]
    pub listings: &'a [u8],
    pub covered_by: Vec<SourceId>,
    #[serde(with = "postcard::fixint::le")]
    created: i64,
    last_seq: u64,
}

impl<'a> Fields<'a> {
    #[inline]
    pub fn decode(value: &'a [u8]) -> Result<Self> {
        Ok(postcard::from_bytes(value)?)
    }

    pub fn tags(&self, db: Db<'_>) -> Result<Vec<String>> {
        let mut tags: Vec<String> = postcard::from_bytes(self.tags)?;
        tags.fetch(db)?;
        Ok(tags)
    }

    pub fn listings(&self) -> Result<Vec<ListingRef>> {
        Ok(postcard::from_bytes(self.listings)?)
    }

    fn into_row(self, key: Key) -> Result<IndicatorRow> {
        let listings = self.listings()?;
        let Self { standing, protected, covered_by, created, last_seq, .. } = self;
        let state = StateRef { standing, protected, listings, covered_by };
        Ok(IndicatorRow { key, state, created: Time::from_micros(created), last_seq })
    }
}

/// Visits the key and the encoded [`Fields`] of each row from `first` until `end` that has one of these standings.
pub fn each_with_standing(
    db: Db<'_>,
    [first, end]: [&Key; 2],
    standings: &[Standing],
    visit: RowVisitor<'_>,
) -> Result<()> {
    INDICATORS.each_within(db, first.as_bytes()..end.as_bytes(), &mut |key, value| {
        let standing = value.first().copied().and_then(Standing::from_code);
        // A malformed row is passed on, so that it is an error and no silent loss.
        if standing.is_none_or(|standing| standings.contains(&standing)) {
            visit(key, value)
        } else {
            Ok(ControlFlow::Continue(()))
        }
    })
}

/// Like [`each_with_standing`], for the live indicators.
pub fn each_live(db: Db<'_>, between: [&Key; 2], visit: RowVisitor<'_>) -> Result<()> {
    each_with_standing(db, between, &[Standing::Live], visit)
}

/// Goes on until a page is full.
pub fn until_full<T>(page: &[T]) -> ControlFlow<()> {
    if page.len() < PAGE_ROWS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
}

/// A row, without its summary.
#[derive(Clone)]
pub struct IndicatorRow {
    pub key: Key,
    pub state: StateRef,
    pub created: Time,
    /// The indicator's latest change.
    pub last_seq: u64,
}

impl IndicatorRow {
    pub fn find(db: Db<'_>, key: &Key) -> Result<Option<Self>> {
        Ok(Self::find_all(db, &[key])?.pop().flatten())
    }

    /// Looks up keys that are sorted and distinct.
    pub fn find_all(db: Db<'_>, keys: &[&Key]) -> Result<Vec<Option<Self>>> {
        let mut found = vec![None; keys.len()];
        let wanted = Vec::from_iter(keys.iter().map(|key| key.as_bytes()));
        INDICATORS.each_with_key(db, &wanted, &mut |index, value| {
            found[index] = Some(Fields::decode(value)?.into_row(keys[index].clone())?);
            Ok(())
        })?;
        Ok(found)
    }

    /// Reads the next page of rows whose keys lie between these two.
    pub fn page(db: Db<'_>, after: &Key, end: &Key) -> Result<Vec<Self>> {
        Self::page_changed_after(db, [after, end], None)
    }

    /// Like [`Self::page`], for the rows that have changed after a seq, if one is given.
    pub fn page_changed_after(db: Db<'_>, [after, end]: [&Key; 2], seq: Option<u64>) -> Result<Vec<Self>> {
        let mut page = Vec::new();
        each_with_standing(db, [&after.next(), end], Standing::VARIANTS, &mut |key, value| {
            let fields = Fields::decode(value)?;
            if Some(fields.last_seq) > seq {
                page.push(fields.into_row(Key::from_bytes(key))?);
            }
            Ok(until_full(&page))
        })?;
        Ok(page)
    }
}

impl RefersToListings for IndicatorRow {
    fn listing_ids(&self, ids: &mut Vec<u64>) {
        ids.extend(self.state.listing_ids());
    }
}

/// Rows that wait to be written or deleted. They must come in the order of their keys.
#[derive(Default)]
pub struct RowEdits {
    /// Each key has the place of its new value in `values`, which is empty for a deletion.
    keys: Vec<(Key, Range<usize>)>,
    values: Vec<u8>,
    lists: Vec<u8>,
}

impl RowEdits {
    pub fn put(&mut self, db: Db<'_>, row: IndicatorRow, mut summary: Summary) -> Result<()> {
        let IndicatorRow {
            key,
            state: StateRef { standing, protected, listings, covered_by },
            created,
            last_seq,
        } = row;
        summary.tags.stow(db)?;
        self.lists.clear();
        let length_of_tags = postcard::to_io(&summary.tags, &mut self.lists)?.len();
        let (tags, listings) = postcard::to_io(&listings, &mut self.lists)?.split_at(length_of_tags);
        let fields = Fields {
            standing,
            protected,
            confidence: summary.confidence.map(Code),
            source_count: summary.source_count,
            tags,
            listings,
            covered_by,
            created: created.micros(),
            last_seq,
        };
        let start = self.values.len();
        postcard::to_io(&fields, &mut self.values)?;
        self.keys.push((key, start..self.values.len()));
        Ok(())
    }

    pub fn delete(&mut self, key: Key) {
        self.keys.push((key, 0..0));
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn save(self, db: Db<'_>) -> Result<()> {
        let keys = Vec::from_iter(self.keys.iter().map(|(key, _)| key.as_bytes()));
        INDICATORS.edit(db, &keys, &mut |index, _, new| {
            new.extend_from_slice(&self.values[self.keys[index].1.clone()]);
            Ok(())
        })
    }
}
