//! Keeps each indicator's `covered_by` up to date, for as long as a sink's filter has `min_sources`.
//!
//! It is a part of the record, so a stream sink gets an event when a range or a parent moves a value into its filter.

use anyhow::Result;

use super::column::{Code, Columns};
use super::db::Meta;
use super::editor::Editor;
use super::indicators::PAGE_ROWS;
use super::key::Key;
use super::listings::SourceNames;
use super::{Reader, Tx};
use crate::model::{Filter, IndicatorType, Standing, Time};
use crate::policy::Detail;
use crate::policy::agreement::{Containers, NESTING_TYPES};
use crate::policy::merge::Edit;
use crate::protect::Protection;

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
        Ok(())
    }
}

/// Indicators of these types have been added, removed or protected, or their sources have changed.
pub(super) fn follow_changes(
    tx: &Tx<'_>,
    kinds: &[IndicatorType],
    protection: &Protection,
    now: Time,
) -> Result<()> {
    if !tx.db.meta::<bool>(Meta::Agreement)? {
        return Ok(());
    }
    for kind in kinds.iter().filter(|kind| NESTING_TYPES.contains(kind)) {
        update(tx, *kind, &tx.containers(&[*kind])?, protection, now)?;
    }
    Ok(())
}

fn update(
    tx: &Tx<'_>,
    kind: IndicatorType,
    containers: &Containers,
    protection: &Protection,
    now: Time,
) -> Result<()> {
    let mut editor = Editor::new(tx, now, protection)?;
    let [mut after, end] = Key::bounds(kind);
    loop {
        let edits = outdated(tx, containers, &after, &end)?;
        let Some((last, _)) = edits.last() else { return editor.finish_without_agreement() };
        after = last.clone();
        editor.apply_all(edits)?;
    }
}

/// Returns the edits for the next page of live indicators between two keys whose `covered_by` has changed.
fn outdated(tx: &Tx<'_>, containers: &Containers, after: &Key, end: &Key) -> Result<Vec<(Key, Edit)>> {
    let names = SourceNames::load(tx.db)?;
    let sql =
        "SELECT key, covered_by FROM indicators WHERE key > ? AND key < ? AND standing = ? ORDER BY key";
    let mut statement = tx.db.prepare(sql)?;
    let mut rows = statement.query((after, end, Code(Standing::Live)))?;
    let mut edits = Vec::new();
    while edits.len() < PAGE_ROWS
        && let Some(row) = rows.next()?
    {
        let key: Key = row.get(0)?;
        let sources = containers.sources_around(&key.value()?);
        if sources != names.names(&row.optional_packed::<Vec<_>>(1)?.unwrap_or_default())? {
            edits.push((key, Edit::Cover(sources)));
        }
    }
    Ok(edits)
}
