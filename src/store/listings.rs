//! The table of listings, and the references to its rows that indicators and the journal hold.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::chunks::{Chunks, NewRows};
use super::column::Code;
use super::db::Db;
use super::key::Key;
use super::long_fields::Field;
use crate::model::{Confidence, IndicatorState, Listing, Listings, Protected, Standing, Time};

/// Listings are loaded in groups of at most this size, unless those of one indicator are larger.
const MAX_BYTES_LOADED: usize = 2 << 20;
pub const LISTINGS: Chunks = Chunks("listing_chunks");

/// A row of `source_names`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SourceId(pub u32);

/// The names of the sources, by id.
pub struct SourceNames(foldhash::HashMap<SourceId, Arc<str>>);

impl SourceNames {
    pub fn load(db: Db<'_>) -> Result<Self> {
        let rows = db.all("SELECT id, name FROM source_names", [], |row| {
            Ok((SourceId(row.get(0)?), row.get::<_, String>(1)?.into()))
        })?;
        Ok(Self(rows.into_iter().collect()))
    }

    /// Returns the source's id, and gives it one if it has none.
    pub fn register(db: Db<'_>, name: &str) -> Result<SourceId> {
        db.run("INSERT OR IGNORE INTO source_names (name, index_revision) VALUES (?, 0)", [name])?;
        let id = db.value("SELECT id FROM source_names WHERE name = ?", [name])?;
        Ok(SourceId(id.context("the source was not registered")?))
    }

    pub fn id(&self, name: &str) -> Option<SourceId> {
        self.0.iter().find(|(_, known)| ***known == *name).map(|(id, _)| *id)
    }

    /// Returns the names in order.
    #[inline]
    pub fn names(&self, sources: &[SourceId]) -> Result<Vec<String>> {
        if sources.is_empty() {
            return Ok(Vec::new());
        }
        let mut names: Vec<String> =
            sources.iter().map(|source| Ok(self.name(*source)?.into())).collect::<Result<_>>()?;
        names.sort();
        Ok(names)
    }

    pub fn name(&self, source: SourceId) -> Result<&str> {
        Ok(self.shared_name(source)?)
    }

    fn shared_name(&self, source: SourceId) -> Result<&Arc<str>> {
        self.0.get(&source).context("the store refers to a source that it does not have")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListingRef {
    pub source: SourceId,
    pub id: u64,
}

/// An [`IndicatorState`] that refers to its listings instead of holding them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateRef {
    pub standing: Code<Standing>,
    pub protected: Protected,
    /// These are in the order of their sources' names.
    pub listings: Vec<ListingRef>,
    pub covered_by: Vec<SourceId>,
}

impl StateRef {
    pub fn is_live(&self) -> bool {
        self.standing.0 == Standing::Live
    }

    pub fn listing_ids(&self) -> impl Iterator<Item = u64> {
        self.listings.iter().map(|listing| listing.id)
    }

    pub fn sources(&self) -> Vec<SourceId> {
        self.listings.iter().map(|listing| listing.source).collect()
    }

    pub fn listing_of(&self, source: SourceId) -> Option<u64> {
        self.listings.iter().find(|listing| listing.source == source).map(|listing| listing.id)
    }
}

/// A listing as its columns hold it. Unlike a [`Listing`], it can be encoded with postcard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ListingColumns {
    pub(super) confidence: Option<Code<Confidence>>,
    pub(super) reason: Option<String>,
    pub(super) first_seen: Option<i64>,
    pub(super) last_seen: Option<i64>,
    pub(super) tags: Option<Vec<String>>,
    pub(super) publishers: Option<Vec<String>>,
    pub(super) source_count: Option<u32>,
    /// The unmodelled fields as JSON, if there are any.
    pub(super) extra: Option<String>,
}

impl ListingColumns {
    pub fn pack(listing: Listing) -> Result<Self> {
        Ok(Self {
            confidence: listing.confidence.map(Code),
            reason: listing.reason,
            first_seen: listing.first_seen.map(Time::micros),
            last_seen: listing.last_seen.map(Time::micros),
            tags: listing.tags,
            publishers: listing.publishers,
            source_count: listing.source_count,
            extra: if listing.extra.is_empty() { None } else { Some(serde_json::to_string(&listing.extra)?) },
        })
    }

    pub fn unpack(self) -> Result<Listing> {
        Ok(Listing {
            confidence: self.confidence.map(|code| code.0),
            reason: self.reason,
            first_seen: self.first_seen.map(Time::from_micros),
            last_seen: self.last_seen.map(Time::from_micros),
            tags: self.tags,
            publishers: self.publishers,
            source_count: self.source_count,
            extra: self.extra.as_deref().map(serde_json::from_str).transpose()?.unwrap_or_default(),
        })
    }

    /// Readies the listing for a table, by keeping its long fields apart.
    pub fn stow(mut self, db: Db<'_>) -> Result<Self> {
        self.reason.iter_mut().chain(&mut self.extra).try_for_each(|text| text.stow(db))?;
        self.tags.iter_mut().chain(&mut self.publishers).try_for_each(|names| names.stow(db))?;
        Ok(self)
    }

    /// Undoes [`Self::stow`].
    pub fn fetch(mut self, db: Db<'_>) -> Result<Self> {
        self.reason.iter_mut().chain(&mut self.extra).try_for_each(|text| text.fetch(db))?;
        self.tags.iter_mut().chain(&mut self.publishers).try_for_each(|names| names.fetch(db))?;
        Ok(self)
    }

    /// Estimates how much memory the listing takes.
    pub fn size(&self) -> usize {
        let names = self.tags.iter().chain(&self.publishers).flatten();
        let texts = self.reason.iter().chain(&self.extra).chain(names);
        size_of::<Self>() + texts.map(|text| size_of::<String>() + text.len()).sum::<usize>()
    }
}

/// A row of the table.
pub struct StoredListing {
    pub key: Key,
    pub columns: ListingColumns,
}

pub enum ListingEdit {
    /// The row gets this encoded value.
    Replace(Vec<u8>),
    Delete,
}

impl ListingEdit {
    pub fn replace(db: Db<'_>, key: &Key, listing: Listing) -> Result<Self> {
        let columns = ListingColumns::pack(listing)?.stow(db)?;
        Ok(Self::Replace(postcard::to_io(&(key, &columns), Vec::with_capacity(columns.size()))?))
    }
}

pub fn push(db: Db<'_>, rows: &mut NewRows, id: u64, key: &Key, columns: ListingColumns) -> Result<()> {
    rows.push(id, &(key, columns.stow(db)?))
}

pub fn edit(db: Db<'_>, edits: BTreeMap<u64, ListingEdit>) -> Result<()> {
    LISTINGS
        .edit(db, edits, |edit, _| Ok(if let ListingEdit::Replace(row) = edit { Some(row) } else { None }))
}

/// Visits the listings with these ids, which must be sorted and distinct. `visit` returns whether to go on.
pub fn each_with_id(
    db: Db<'_>,
    ids: &[u64],
    mut visit: impl FnMut(StoredListing) -> Result<bool>,
) -> Result<()> {
    LISTINGS.each_with_id(db, ids, &mut |_, row| {
        let (key, columns): (Key, ListingColumns) = postcard::from_bytes(row)?;
        let goes_on = visit(StoredListing { key, columns: columns.fetch(db)? })?;
        Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })
}

/// Something that refers to listings.
pub trait RefersToListings {
    /// Appends the id of each listing, once for each time that it is referred to, in the order in which they are resolved.
    fn listing_ids(&self, ids: &mut Vec<u64>);
}

/// Listings that were loaded together.
pub struct LoadedListings<'a> {
    names: &'a SourceNames,
    /// The references that have not been resolved yet, in order.
    references: std::vec::IntoIter<Reference>,
    keys: Vec<u8>,
}

struct Reference {
    id: u64,
    listing: Option<Arc<Listing>>,
    /// Where its key is in `keys`.
    key: Range<u32>,
    bytes: usize,
}

impl<'a> LoadedListings<'a> {
    /// Returns `None` if the listings of several items are too large to hold at once.
    fn load(db: Db<'_>, names: &'a SourceNames, items: &[impl RefersToListings]) -> Result<Option<Self>> {
        let mut ids = Vec::with_capacity(items.len());
        for item in items {
            item.listing_ids(&mut ids);
        }
        let mut references =
            Vec::from_iter(ids.iter().map(|id| Reference { id: *id, listing: None, key: 0..0, bytes: 0 }));
        let mut by_id = Vec::from_iter(ids.iter().copied().zip(0..));
        by_id.sort_unstable_by_key(|(id, _)| *id);
        ids.clear();
        ids.extend(by_id.iter().map(|(id, _)| *id));
        ids.dedup();

        let (mut by_id, mut keys, mut total) = (by_id.into_iter().peekable(), Vec::new(), 0);
        let (mut last_encoded, mut last, mut bytes) = (Vec::new(), Arc::default(), 0);
        let fits = |total| total <= MAX_BYTES_LOADED || items.len() == 1;
        LISTINGS.each_with_id(db, &ids, &mut |id, row| {
            let (key, encoded): (&[u8], _) = postcard::take_from_bytes(row)?;
            // Many feeds say the same of each of their values.
            if encoded != last_encoded {
                let columns = postcard::from_bytes::<ListingColumns>(encoded)?.fetch(db)?;
                encoded.clone_into(&mut last_encoded);
                bytes = columns.size();
                last = Arc::new(columns.unpack()?);
                total += bytes;
            }
            let start = keys.len() as u32;
            keys.extend_from_slice(key);
            while let Some((_, index)) = by_id.next_if(|(wanted, _)| *wanted == id) {
                references[index] =
                    Reference { id, listing: Some(last.clone()), key: start..keys.len() as u32, bytes };
            }
            total += key.len();
            Ok(if fits(total) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(fits(total).then(|| Self { names, references: references.into_iter(), keys }))
    }

    /// Replaces a state's references with the listings.
    pub fn resolve(&mut self, state: &StateRef) -> Result<Resolved> {
        let (mut key, mut bytes) = (0..0, 0);
        let mut listings = Vec::with_capacity(state.listings.len());
        for ListingRef { source, id } in &state.listings {
            let found = self.references.find(|reference| reference.id == *id);
            let Some(Reference { listing: Some(listing), key: its_key, bytes: its_bytes, .. }) = found else {
                bail!("the store refers to a listing that it does not have");
            };
            (key, bytes) = (its_key.start as usize..its_key.end as usize, bytes + its_bytes);
            listings.push((self.names.shared_name(*source)?.clone(), listing));
        }
        let state = IndicatorState {
            standing: state.standing.0,
            listings: Listings::from_iter(listings),
            protected: state.protected.clone(),
            covered_by: self.names.names(&state.covered_by)?,
        };
        Ok(Resolved { key: Key::from_bytes(&self.keys[key]), state, bytes })
    }
}

pub struct Resolved {
    pub key: Key,
    pub state: IndicatorState,
    /// An estimate of how much memory the listings take.
    pub bytes: usize,
}

/// Visits each item with the listings that it refers to, which are loaded many at a time.
pub fn with_listings<T: RefersToListings>(
    db: Db<'_>,
    names: &SourceNames,
    items: Vec<T>,
    mut visit: impl FnMut(T, &mut LoadedListings<'_>) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let mut group_size = items.len();
    let mut items = items.into_iter();
    while items.len() > 0 {
        group_size = group_size.min(items.len());
        let Some(mut loaded) = LoadedListings::load(db, names, &items.as_slice()[..group_size])? else {
            group_size /= 2;
            continue;
        };
        for item in items.by_ref().take(group_size) {
            if visit(item, &mut loaded)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
        }
        group_size *= 2;
    }
    Ok(ControlFlow::Continue(()))
}
