//! A snapshot is what a source's feed says in one poll: the rows that are new, sorted by key, and the marks on the
//! listings whose rows have not changed.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::key::Key;
use super::listings::ListingColumns;
use super::row_index::{KnownRows, RowHash, RowIndex};
use super::sorter::{Sorted, Sorter};
use crate::model::{Listing, Observable, RowStatus};
use crate::policy::merge::join_rows;

const MAX_JOINED_BYTES: usize = 16 << 20;

#[derive(PartialEq, Serialize, Deserialize)]
struct PackedRow {
    status: RowStatus<ListingColumns>,
    #[serde(with = "postcard::fixint::le")]
    hash: u64,
}

impl PackedRow {
    fn join(self, other: Self) -> Result<Self> {
        if self == other {
            return Ok(self);
        }
        let first = self.status.try_map(ListingColumns::unpack)?;
        let second = other.status.try_map(ListingColumns::unpack)?;
        let status = join_rows(first, second).try_map(ListingColumns::pack)?;
        let is_too_large = matches!(&status, RowStatus::Listed(listing) if listing.size() > MAX_JOINED_BYTES);
        anyhow::ensure!(
            !is_too_large,
            "the rows for one of its values have more than 16 MiB of tags and text"
        );
        // No one row gives the joined listing, so it has no hash.
        Ok(Self { status, hash: 0 })
    }
}

/// What a feed's new rows say about one value.
pub struct SnapshotRow {
    pub status: RowStatus,
    pub hash: Option<RowHash>,
}

pub struct SnapshotBuilder {
    rows: Sorter<PackedRow>,
    known: Option<KnownRows>,
}

impl SnapshotBuilder {
    /// Begins a snapshot that must be given every row. `folder` is where a large one is sorted.
    pub fn new(folder: &Path) -> Self {
        Self { rows: Sorter::new(folder), known: None }
    }

    pub(super) fn with_index(folder: &Path, index: RowIndex) -> Result<Self> {
        Ok(Self { known: Some(KnownRows::new(index)?), ..Self::new(folder) })
    }

    /// Returns whether the store has the listing that a row with this hash gives. If so, the row need not be pushed.
    pub fn recognise(&mut self, hash: RowHash) -> bool {
        self.known.as_mut().is_some_and(|known| known.recognise(hash))
    }

    /// Adds a row. The caller passes `hash` only if the row has one value and its bytes always parse to the same listing.
    pub fn push(&mut self, value: &Observable, status: RowStatus, hash: Option<RowHash>) -> Result<()> {
        let row =
            PackedRow { status: status.try_map(ListingColumns::pack)?, hash: hash.map_or(0, RowHash::get) };
        self.rows.push(&Key::of(value), &row)
    }

    pub fn finish(self) -> Result<Snapshot> {
        Ok(Snapshot {
            index: self.known.map(KnownRows::into_index).transpose()?,
            rows: self.rows.finish()?,
            is_partial: false,
        })
    }
}

pub struct Snapshot {
    rows: Sorted<PackedRow>,
    pub(super) index: Option<RowIndex>,
    /// Whether the snapshot has only the values that have changed, so that no other is absent.
    pub(super) is_partial: bool,
}

impl Snapshot {
    /// Visits each value that the rows list, in key order. The snapshot must have been given every row.
    pub fn each_listed(mut self, mut visit: impl FnMut(Observable, Listing) -> Result<()>) -> Result<()> {
        while let Some(batch) = self.next_batch()? {
            for (key, row) in batch {
                if let RowStatus::Listed(listing) = row.status {
                    visit(key.value()?, listing)?;
                }
            }
        }
        Ok(())
    }

    /// Returns the next rows in key order, one for each key, or `None` at the end.
    pub(super) fn next_batch(&mut self) -> Result<Option<Vec<(Key, SnapshotRow)>>> {
        let Some(batch) = self.rows.next_batch(PackedRow::join)? else { return Ok(None) };
        let mut rows = Vec::with_capacity(batch.len());
        for (key, row) in batch {
            let status = row.status.try_map(ListingColumns::unpack)?;
            rows.push((key, SnapshotRow { status, hash: RowHash::new(row.hash) }));
        }
        Ok(Some(rows))
    }
}
