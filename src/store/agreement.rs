//! Keeps each indicator's `covered_by` up to date, for as long as a sink's filter has `min_sources`.
//!
//! It is a part of the record, so a stream sink gets an event when a range or a parent moves a value into its filter.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64;

use super::db::{Db, Meta};
use super::editor::Editor;
use super::indicator_rows::{Fields, each_live, until_full};
use super::key::Key;
use super::listings::SourceNames;
use super::{Reader, Tx};
use crate::model::{Filter, IndicatorType, Observable, Time, parents};
use crate::policy::Detail;
use crate::policy::agreement::{Containers, NESTING_TYPES};
use crate::policy::merge::Edit;
use crate::protect::Protection;

/// Looking up what is around one value costs about as much as reading this many indicators in a row.
const COST_OF_ONE_VALUE: u64 = 10;
/// More changed values than this take too much memory.
const MAX_SINGLE_VALUES: u64 = 5000;

impl Reader<'_> {
    /// Returns what completes the records for `filter`, if it has `min_sources` and no configured filter does.
    pub fn containers_for(&self, filter: &Filter) -> Result<Option<Containers>> {
        let is_needed = filter.tests_agreement() && !self.db.meta::<bool>(Meta::Agreement)?;
        is_needed.then(|| self.containers(&NESTING_TYPES)).transpose()
    }

    fn containers(&self, kinds: &[IndicatorType]) -> Result<Containers> {
        let mut containers = Containers::default();
        for kind in kinds {
            self.indicators().each_live(*kind, Detail::Summary, &mut |entry| containers.add(entry))?;
        }
        Ok(containers)
    }
}

impl Tx<'_> {
    /// Begins to keep `covered_by`, or empties it.
    pub fn keep_agreement(&self, is_kept: bool, protection: &Protection, now: Time) -> Result<()> {
        if self.db.meta::<bool>(Meta::Agreement)? == is_kept {
            return Ok(());
        }
        self.db.set_meta(Meta::Agreement, &is_kept)?;
        for kind in NESTING_TYPES {
            let containers = if is_kept { self.containers(&[kind])? } else { Containers::default() };
            update(self, kind, &containers, protection, now)?;
        }
        if is_kept { Ok(()) } else { self.db.run("DELETE FROM parents", []) }
    }
}

/// Indicators of these types have been added, removed or protected after the seq `since`, or their sources have changed.
pub(super) fn follow_changes(
    tx: &Tx<'_>,
    kinds: &[IndicatorType],
    since: u64,
    protection: &Protection,
    now: Time,
) -> Result<()> {
    if !tx.db.meta::<bool>(Meta::Agreement)? {
        return Ok(());
    }
    let listings: u64 = tx.db.value("SELECT sum(listings) FROM source_names", [])?.unwrap_or(0);
    let changed =
        tx.journal().changed_indicators(since, (listings / COST_OF_ONE_VALUE).clamp(1, MAX_SINGLE_VALUES))?;
    for kind in kinds.iter().filter(|kind| NESTING_TYPES.contains(kind)) {
        let of_kind = changed
            .as_ref()
            .map(|changed| Vec::from_iter(changed.iter().filter(|value| value.kind == *kind)));
        match of_kind {
            Some(values) if !may_hold_others(tx.db, &values)? => update_values(tx, &values, protection, now)?,
            _ => update(tx, *kind, &tx.containers(&[*kind])?, protection, now)?,
        }
    }
    Ok(())
}

fn hash_of(name: &str) -> i64 {
    xxh3_64(name.as_bytes()).cast_signed()
}

/// Whether a listed value may lie inside one of these.
fn may_hold_others(db: Db<'_>, values: &[&Observable]) -> Result<bool> {
    for value in values {
        // An upgraded store has no parents noted until all its names have been read once.
        let sql = "SELECT NOT EXISTS (SELECT 1 FROM parents) OR ? IN parents";
        let is_parent =
            value.kind == IndicatorType::Domain && db.value(sql, [hash_of(&value.value)])? == Some(true);
        if is_parent || value.range().is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

fn note_parents(db: Db<'_>, hashes: BTreeSet<i64>) -> Result<()> {
    hashes.into_iter().try_for_each(|hash| db.run("INSERT OR IGNORE INTO parents VALUES (?)", [hash]))
}

fn parent_hashes(value: &Observable) -> impl Iterator<Item = i64> {
    parents(&value.value).filter(|_| value.kind == IndicatorType::Domain).map(hash_of)
}

/// Updates values that hold no others, from the few indicators that can be around them.
fn update_values(tx: &Tx<'_>, values: &[&Observable], protection: &Protection, now: Time) -> Result<()> {
    note_parents(tx.db, values.iter().flat_map(|value| parent_hashes(value)).collect())?;
    let live = tx.indicators().live_among(values.iter().flat_map(|value| value.covering()))?;
    let mut containers = Containers::default();
    live.values().for_each(|entry| containers.add(entry));
    let mut edits = BTreeMap::new();
    for value in values {
        let sources = containers.sources_around(value);
        if live
            .get(value)
            .and_then(|entry| entry.record.indicator())
            .is_some_and(|known| known.covered_by != sources)
        {
            edits.insert(Key::of(value), Edit::Cover(sources));
        }
    }
    let mut editor = Editor::new(tx, now, protection)?;
    editor.apply_all(edits.into_iter().collect())?;
    editor.finish_without_agreement()
}

/// Updates every indicator of one type.
fn update(
    tx: &Tx<'_>,
    kind: IndicatorType,
    containers: &Containers,
    protection: &Protection,
    now: Time,
) -> Result<()> {
    let mut editor = Editor::new(tx, now, protection)?;
    let [mut after, end] = Key::bounds(kind);
    let mut parents = BTreeSet::new();
    loop {
        let edits = outdated(tx, containers, &after, &end, &mut parents)?;
        let Some((last, _)) = edits.last() else {
            note_parents(tx.db, parents)?;
            return editor.finish_without_agreement();
        };
        after = last.clone();
        editor.apply_all(edits)?;
    }
}

/// Returns the edits for the next page of live indicators between two keys whose `covered_by` has changed.
fn outdated(
    tx: &Tx<'_>,
    containers: &Containers,
    after: &Key,
    end: &Key,
    parents: &mut BTreeSet<i64>,
) -> Result<Vec<(Key, Edit)>> {
    let names = SourceNames::load(tx.db)?;
    let mut edits = Vec::new();
    each_live(tx.db, [&after.next(), end], &mut |key, fields| {
        let key = Key::from_bytes(key);
        let value = key.value()?;
        parents.extend(parent_hashes(&value));
        let sources = containers.sources_around(&value);
        if sources != names.names(&Fields::decode(fields)?.covered_by)? {
            edits.push((key, Edit::Cover(sources)));
        }
        Ok(until_full(&edits))
    })?;
    Ok(edits)
}
