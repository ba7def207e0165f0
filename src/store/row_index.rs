//! The index of one source's live listings, with the hash of the feed row that each came from.
//!
//! A poll normalises only the rows whose hash is new, and the listings whose hash it does not meet are the ones that
//! may have left the feed. A listing has a hash only if one row gives exactly that listing and no other. So a row that
//! shares its value with another, or that leaves out a field which it gave before, is normalised in every poll.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::ops::ControlFlow;

use anyhow::Result;

use serde::{Deserialize, Serialize};

use super::column::{Columns, Packed};
use super::db::Db;
use super::indicator_rows::{Fields, each_live};
use super::key::Key;
use super::listings::{SourceId, SourceNames};

const ENTRIES_PER_PART: usize = 4096;

pub type RowHash = NonZeroU64;

#[derive(Serialize, Deserialize)]
struct PackedEntry {
    /// The listing's id, less that of the entry before it.
    id_step: u64,
    /// This is zero if the listing has no hash.
    #[serde(with = "postcard::fixint::le")]
    hash: u64,
}

/// What the present poll has found out about a listing.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    /// The feed has no row for the value, as far as is known.
    Absent,
    /// The feed still has the row that the listing came from.
    Unchanged,
    /// The feed has a new row for the value.
    Named,
    /// The listing is no longer live.
    Removed,
}

/// The three vectors are parallel, and in the order of the listings' ids.
#[derive(Default)]
pub struct RowIndex {
    ids: Vec<u64>,
    hashes: Vec<Option<RowHash>>,
    marks: Vec<Mark>,
    /// The source's `index_revision` when the index was loaded.
    revision: u64,
    is_edited: bool,
}

impl RowIndex {
    /// SQLite does not notice damage inside a long value, so an index that makes no sense is built again.
    pub(super) fn load(db: Db<'_>, source: &str) -> Result<Self> {
        Self::load_if_whole(db, source)?.map_or_else(|| Self::rebuild(db, source), Ok)
    }

    fn load_if_whole(db: Db<'_>, source: &str) -> Result<Option<Self>> {
        let (mut ids, mut hashes) = (Vec::new(), Vec::new());
        let is_whole = each_entry(db, source, |id, hash| {
            ids.push(id);
            hashes.push(hash);
        })?;
        let (marks, revision) = (vec![Mark::Absent; ids.len()], stored_revision(db, source)?);
        Ok(is_whole.then_some(Self { ids, hashes, marks, revision, is_edited: false }))
    }

    /// Returns the ids of at most `size` of the source's listings, evenly spread, without loading the index.
    pub(super) fn sample(db: Db<'_>, source: &str, size: usize) -> Result<Vec<u64>> {
        let step = stored_count(db, source)?.unwrap_or(0).div_ceil(size).max(1);
        let (mut ids, mut until_next) = (Vec::new(), 0);
        let is_whole = each_entry(db, source, |id, _| {
            if until_next == 0 {
                ids.push(id);
                until_next = step;
            }
            until_next -= 1;
        })?;
        if !is_whole {
            ids = Self::rebuild(db, source)?.ids;
        }
        Ok(ids.iter().copied().step_by(ids.len().div_ceil(size).max(1)).collect())
    }

    /// The hashes are lost, so the next poll normalises every row.
    pub(super) fn rebuild(db: Db<'_>, source: &str) -> Result<Self> {
        tracing::error!(
            source,
            "the index of its listings was damaged, and is built again from the indicators"
        );
        let ids = live_listings(db)?.remove(source).unwrap_or_default();
        Ok(Self {
            hashes: vec![None; ids.len()],
            marks: vec![Mark::Absent; ids.len()],
            ids,
            revision: stored_revision(db, source)?,
            is_edited: true,
        })
    }

    /// Whether the stored index has been written since this one was loaded.
    pub(super) fn is_outdated(&self, db: Db<'_>, source: &str) -> Result<bool> {
        Ok(stored_revision(db, source)? != self.revision)
    }

    pub(super) fn save(&self, db: Db<'_>, source: SourceId) -> Result<()> {
        if !self.is_edited {
            return Ok(());
        }
        let listings = self.marks.iter().filter(|mark| **mark != Mark::Removed).count();
        let sql = "UPDATE source_names SET index_revision = index_revision + 1, listings = ? WHERE id = ?";
        db.run(sql, (listings, source.0))?;
        db.run("DELETE FROM row_index WHERE source = ?", [source.0])?;
        let mut last_id = 0;
        let live = (0..self.ids.len()).filter(|position| self.marks[*position] != Mark::Removed);
        let mut entries = live.map(|position| {
            let id_step = self.ids[position] - last_id;
            last_id = self.ids[position];
            PackedEntry { id_step, hash: self.hashes[position].map_or(0, RowHash::get) }
        });
        for part in 0_u32.. {
            let entries: Vec<_> = entries.by_ref().take(ENTRIES_PER_PART).collect();
            if entries.is_empty() {
                break;
            }
            db.run("INSERT INTO row_index VALUES (?, ?, ?)", (source.0, part, Packed(entries)))?;
        }
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.ids.len()
    }

    /// Returns the ids of the listings, including any that have been removed since the index was loaded.
    pub(super) fn ids(&self) -> &[u64] {
        &self.ids
    }

    pub(super) fn ids_marked(&self, mark: Mark) -> impl Iterator<Item = u64> {
        self.ids.iter().zip(&self.marks).filter(move |(_, found)| **found == mark).map(|(id, _)| *id)
    }

    /// Notes that the feed has a new row for a listing. Returns whether it also still has the old one.
    pub(super) fn mark_named(&mut self, id: u64) -> bool {
        let Ok(position) = self.ids.binary_search(&id) else { return false };
        std::mem::replace(&mut self.marks[position], Mark::Named) == Mark::Unchanged
    }

    pub(super) fn set_hash(&mut self, id: u64, hash: Option<RowHash>) {
        if let Ok(position) = self.ids.binary_search(&id) {
            self.is_edited |= self.hashes[position] != hash;
            self.hashes[position] = hash;
        }
    }

    /// `id` must be higher than any that the index has.
    pub(super) fn add(&mut self, id: u64, hash: Option<RowHash>) {
        self.ids.push(id);
        self.hashes.push(hash);
        self.marks.push(Mark::Named);
        self.is_edited = true;
    }

    pub(super) fn remove(&mut self, id: u64) {
        if let Ok(position) = self.ids.binary_search(&id) {
            self.marks[position] = Mark::Removed;
            self.is_edited = true;
        }
    }
}

/// Visits the stored entries of a source's index in order. Returns whether they make sense.
fn each_entry(db: Db<'_>, source: &str, mut visit: impl FnMut(u64, Option<RowHash>)) -> Result<bool> {
    let mut statement = db.prepare(
        "SELECT entries FROM row_index WHERE source = (SELECT id FROM source_names WHERE name = ?) ORDER BY part",
    )?;
    let mut rows = statement.query([source])?;
    let (mut id, mut count) = (0_u64, 0);
    while let Some(row) = rows.next()? {
        let Ok(entries) = row.packed::<Vec<PackedEntry>>(0) else { return Ok(false) };
        count += entries.len();
        for entry in entries {
            if entry.id_step == 0 {
                return Ok(false);
            }
            id = id.saturating_add(entry.id_step);
            visit(id, RowHash::new(entry.hash));
        }
    }
    Ok(stored_count(db, source)?.is_none_or(|stored| stored == count))
}

fn stored_count(db: Db<'_>, source: &str) -> Result<Option<usize>> {
    db.value("SELECT listings FROM source_names WHERE name = ?", [source])
}

/// Returns the ids of each source's live listings in order, as the indicators have them.
fn live_listings(db: Db<'_>) -> Result<BTreeMap<String, Vec<u64>>> {
    let names = SourceNames::load(db)?;
    let mut listings: BTreeMap<&str, Vec<u64>> = BTreeMap::new();
    each_live(db, Key::all().each_ref(), &mut |_, fields| {
        for listing in Fields::decode(fields)?.listings()? {
            listings.entry(names.name(listing.source)?).or_default().push(listing.id);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    listings.values_mut().for_each(|ids| ids.sort_unstable());
    Ok(listings.into_iter().map(|(name, ids)| (name.into(), ids)).collect())
}

pub(super) fn sources_with_wrong_index(db: Db<'_>) -> Result<Vec<(String, SourceId)>> {
    let mut listings = live_listings(db)?;
    let mut wrong = Vec::new();
    for (name, id) in
        db.all("SELECT name, id FROM source_names", [], |row| Ok((row.get::<_, String>(0)?, row.get(1)?)))?
    {
        let expected = listings.remove(&name).unwrap_or_default();
        if RowIndex::load_if_whole(db, &name)?.is_none_or(|index| index.ids != expected) {
            wrong.push((name, SourceId(id)));
        }
    }
    Ok(wrong)
}

pub(super) fn stored_revision(db: Db<'_>, source: &str) -> Result<u64> {
    Ok(db.value("SELECT index_revision FROM source_names WHERE name = ?", [source])?.unwrap_or(0))
}

/// A [`RowIndex`] that can be searched by hash while a feed is read.
///
/// Each search misses the processor's cache, which is most of what an unchanged row costs. A general hash table would miss
/// three times, so this one has the hash and its mark in one word, and probes linearly.
pub struct KnownRows {
    index: RowIndex,
    /// The index's ids are here meanwhile, each as a varint of its step, since this is when a poll takes the most memory.
    id_steps: Vec<u8>,
    /// A slot is zero, or a hash whose two lowest bits are [`USED`] and [`SEEN`].
    slots: Vec<u64>,
}

const USED: u64 = 1;
const SEEN: u64 = 2;

impl KnownRows {
    pub fn new(mut index: RowIndex) -> Result<Self> {
        let (mut id_steps, mut last_id) = (Vec::new(), 0);
        for id in std::mem::take(&mut index.ids) {
            postcard::to_io(&(id - std::mem::replace(&mut last_id, id)), &mut id_steps)?;
        }
        let mut known =
            Self { slots: vec![0; index.hashes.len() * 4 / 3 + 1], id_steps, index: RowIndex::default() };
        for hash in index.hashes.iter().flatten() {
            *known.slot_for(*hash) = hash.get() & !SEEN | USED;
        }
        Ok(Self { index, ..known })
    }

    /// Returns the hash's slot, or else the free one where it belongs.
    fn slot_for(&mut self, hash: RowHash) -> &mut u64 {
        let mut place = ((u128::from(hash.get()) * self.slots.len() as u128) >> 64) as usize;
        while self.slots[place] != 0 && (self.slots[place] ^ hash.get()) & !(USED | SEEN) != 0 {
            place = if place + 1 < self.slots.len() { place + 1 } else { 0 };
        }
        &mut self.slots[place]
    }

    /// Returns whether a listing came from a row with this hash, and if so marks it as unchanged.
    pub fn recognise(&mut self, hash: RowHash) -> bool {
        let slot = self.slot_for(hash);
        *slot |= if *slot == 0 { 0 } else { SEEN };
        *slot != 0
    }

    pub fn into_index(mut self) -> Result<RowIndex> {
        let mut index = std::mem::take(&mut self.index);
        for (hash, mark) in index.hashes.iter().zip(&mut index.marks) {
            if hash.is_some_and(|hash| *self.slot_for(hash) & SEEN != 0) {
                *mark = Mark::Unchanged;
            }
        }
        drop(self.slots);
        index.ids.reserve_exact(index.hashes.len());
        let (mut rest, mut id) = (self.id_steps.as_slice(), 0);
        while !rest.is_empty() {
            let step: u64;
            (step, rest) = postcard::take_from_bytes(rest)?;
            id += step;
            index.ids.push(id);
        }
        Ok(index)
    }
}
