//! Finds the objects of a collection that a TAXII request asks for.

use std::ops::ControlFlow;
use std::sync::Mutex;

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::BranchView;
use super::versions::{self, INDICATOR, Markings, Version, version_of};
use crate::format::event::json;
use crate::format::stix;
use crate::model::{Clearance, Observable, Time};
use crate::store::{Collection, ENDED_OBJECTS_KEPT, Reader, StoredObject};
use crate::sys::locked;

/// An empty `ids` or `types` matches every object.
#[derive(Debug, Default)]
pub struct ObjectQuery {
    pub after: Time,
    pub ids: Vec<String>,
    pub types: Vec<String>,
    pub versions: Versions,
    pub limit: usize,
}

/// Which versions of each object are wanted.
#[derive(Debug, Default)]
pub struct Versions {
    pub all: bool,
    pub first: bool,
    pub last: bool,
    pub exact: Vec<Time>,
}

impl ObjectQuery {
    fn wants_type(&self, kind: &str) -> bool {
        self.types.is_empty() || self.types.iter().any(|wanted| wanted == kind)
    }

    /// Returns those of one object's versions that match.
    fn matching(&self, versions: Vec<Version>) -> impl Iterator<Item = StoredObject> {
        let count = versions.len();
        versions.into_iter().enumerate().filter_map(move |(index, Version { added, object })| {
            let version = version_of(&object);
            let wants_version = self.versions.all
                || self.versions.first && index == 0
                || self.versions.last && index + 1 == count
                || self.versions.exact.contains(&version);
            let is_match = wants_version && added > self.after && self.wants_type(&object.kind);
            is_match.then(|| StoredObject { json: json(&object), id: object.id, version, added })
        })
    }
}

/// Finds an indicator by its STIX id, which is a one-way hash of its key. The index is built in memory when a client
/// first asks for an object by id, so that no sync has to pay for it.
#[derive(Default)]
pub struct IdIndex(Mutex<IndexedChanges>);

#[derive(Default)]
struct IndexedChanges {
    /// The journal's head when the index was last brought up to date.
    head: u64,
    /// How many entries the index had when it was last built from nothing.
    size_when_built: usize,
    /// These are sorted.
    entries: Vec<IndexEntry>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct IndexEntry {
    id_hash: u64,
    /// The seq of a change of the indicator.
    seq: u64,
}

impl IdIndex {
    fn find(&self, store: &Reader<'_>, id: &str) -> Result<Option<Observable>> {
        let mut index = locked(&self.0);
        index.catch_up(store)?;
        let id_hash = xxh3_64(id.as_bytes());
        let first = index.entries.partition_point(|entry| entry.id_hash < id_hash);
        for entry in index.entries[first..].iter().take_while(|entry| entry.id_hash == id_hash) {
            let value = store.journal().indicator_at(entry.seq)?;
            if value.as_ref().is_some_and(|value| stix::id(INDICATOR, &value.key()) == id) {
                return Ok(value);
            }
        }
        Ok(None)
    }
}

impl IndexedChanges {
    fn catch_up(&mut self, store: &Reader<'_>) -> Result<()> {
        let head = store.journal().head()?;
        if head <= self.head {
            return Ok(());
        }
        // Entries for changes that have been pruned would otherwise pile up.
        if self.entries.len() > self.size_when_built * 2 {
            *self = Self::default();
        }
        let is_first_build = self.head == 0;
        let caught_up = store.journal().each_indicator_after(self.head, |seq, key| {
            self.entries.push(IndexEntry { id_hash: xxh3_64(stix::id(INDICATOR, key).as_bytes()), seq });
        });
        self.entries.sort_unstable();
        caught_up?;
        self.head = head;
        if is_first_build {
            self.size_when_built = self.entries.len();
        }
        Ok(())
    }
}

/// A collection, as one request reads it.
struct Search<'a> {
    collection: Collection<'a>,
    /// This is `None` until the config has been applied to an upgraded store. Until then the collection shows only what it has stored.
    markings: Option<Markings>,
    clearance: &'a Clearance,
    branch: Option<&'a BranchView>,
    now: Time,
}

/// Returns the objects that match, in the order of their `date_added`.
pub fn find_objects(
    store: &Reader<'_>,
    sink: &str,
    query: &ObjectQuery,
    clearance: &Clearance,
    branch: Option<&BranchView>,
    index: &IdIndex,
    now: Time,
) -> Result<Vec<StoredObject>> {
    let search = Search {
        collection: store.collection(sink)?,
        markings: store.sink(sink).checkpoint()?,
        clearance,
        branch,
        now,
    };
    let mut found = Vec::new();
    if query.ids.is_empty() {
        found.extend(search.stored_page(query)?);
        found.extend(search.journal_page(query)?);
    }
    for id in &query.ids {
        let value = if id.starts_with(INDICATOR) { index.find(store, id)? } else { None };
        found.extend(query.matching(search.versions(id, value.as_ref())?));
    }
    found.sort_by_key(|object| object.added);
    found.dedup_by_key(|object| object.added);
    found.truncate(query.limit);
    Ok(found)
}

/// Returns whether the collection has any version of the object.
pub fn has_object(
    store: &Reader<'_>,
    sink: &str,
    id: &str,
    clearance: &Clearance,
    index: &IdIndex,
    now: Time,
) -> Result<bool> {
    let versions = Versions { last: true, ..Versions::default() };
    let query = ObjectQuery { ids: vec![id.into()], versions, limit: 1, ..ObjectQuery::default() };
    Ok(!find_objects(store, sink, &query, clearance, None, index, now)?.is_empty())
}

impl Search<'_> {
    /// Returns an object's versions, oldest first. `value` is the indicator that it stands for, if it is one.
    fn versions(&self, id: &str, value: Option<&Observable>) -> Result<Vec<Version>> {
        let mut versions = self.all_versions(id, value)?;
        for Version { object, .. } in &mut versions {
            match self.branch {
                Some(branch) => branch.label(object),
                None => object.x_iocsync_sources = None,
            }
        }
        let is_permitted = versions.iter().all(|version| version.object.is_permitted_by(self.clearance));
        Ok(if is_permitted { versions } else { Vec::new() })
    }

    fn all_versions(&self, id: &str, value: Option<&Observable>) -> Result<Vec<Version>> {
        let (Some(value), Some(markings)) = (value, &self.markings) else {
            return versions::stored(&self.collection, id);
        };
        let versions = versions::of_indicator(&self.collection, markings, value, self.branch.is_some())?;
        let ended_long_ago = |last: &Version| {
            !last.object.is_exempt_from_pruning() && last.added < self.now - ENDED_OBJECTS_KEPT
        };
        Ok(if versions.last().is_some_and(ended_long_ago) { Vec::new() } else { versions })
    }

    /// Returns the first matches among the stored objects.
    fn stored_page(&self, query: &ObjectQuery) -> Result<Vec<StoredObject>> {
        let mut page = Page { query, objects: Vec::new() };
        self.collection.each_stored(query.after, &query.types, |stored| {
            let value = stix::indicator_value(&serde_json::from_str(&stored.json)?);
            Ok(page.offer(stored.added, self.versions(&stored.id, value.as_ref())?))
        })?;
        Ok(page.objects)
    }

    /// Returns the first matches among the versions that are read from the journal.
    fn journal_page(&self, query: &ObjectQuery) -> Result<Vec<StoredObject>> {
        let mut page = Page { query, objects: Vec::new() };
        if self.markings.is_some() && query.wants_type(INDICATOR) {
            self.collection.each_event(query.after, |dated| {
                let value = Observable::from_key(&dated.event.key);
                let id = stix::id(INDICATOR, &dated.event.key);
                Ok(page.offer(dated.added, self.versions(&id, value.as_ref())?))
            })?;
        }
        Ok(page.objects)
    }
}

struct Page<'a> {
    query: &'a ObjectQuery,
    objects: Vec<StoredObject>,
}

impl Page<'_> {
    /// Adds the version whose `date_added` is `added`, if it matches the query. Returns `Break` when the page is full.
    fn offer(&mut self, added: Time, versions: Vec<Version>) -> ControlFlow<()> {
        self.objects.extend(self.query.matching(versions).find(|object| object.added == added));
        if self.objects.len() < self.query.limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}
