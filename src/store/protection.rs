//! Judges the stored indicators again after protection has changed.

use anyhow::Result;

use super::column::{Code, Coded, Columns};
use super::db::{Db, Meta};
use super::editor::Editor;
use super::indicators::PAGE_ROWS;
use super::key::{self, Key};
use super::listings::{ListingRef, SourceNames};
use super::{Reader, Tx};
use crate::model::{IndicatorType, Observable, Standing, Time};
use crate::policy::merge::Edit;
use crate::protect::{Fingerprints, Protection};

impl Reader<'_> {
    /// Identifies the protection that the stored indicators were last judged by.
    pub fn applied_protection(&self) -> Result<Fingerprints> {
        self.db.meta(Meta::ProtectionFingerprints)
    }
}

/// Only the types of indicator that the changed rules can protect are judged.
pub(super) fn apply(tx: &Tx<'_>, protection: &Protection, now: Time) -> Result<()> {
    let applied = tx.applied_protection()?;
    let current = protection.fingerprints();
    if applied == *current {
        return Ok(());
    }
    let mut editor = Editor::new(tx, now, protection)?;
    for kind in IndicatorType::VARIANTS {
        if applied.for_type(*kind) == current.for_type(*kind) {
            continue;
        }
        let [mut after, end] = Key::bounds(*kind);
        loop {
            let edits = misjudged(tx.db, protection, &after, &end)?;
            let is_last_page = edits.len() < PAGE_ROWS;
            after = edits.last().map_or(after, |(key, _)| key.clone());
            editor.apply_all(edits)?;
            if is_last_page {
                break;
            }
        }
    }
    editor.finish()?;
    // Lists also exempt protected names beneath listed ones, which changes no record.
    tx.note_lists_may_change();
    tx.db.set_meta(Meta::ProtectionFingerprints, current)
}

/// Returns the edits for the next page of live indicators between two keys whose protection has changed.
fn misjudged(db: Db<'_>, protection: &Protection, after: &Key, end: &Key) -> Result<Vec<(Key, Edit)>> {
    let sql = "SELECT key, protected, listings FROM indicators WHERE key > ? AND key < ? AND standing = ? ORDER BY key";
    let mut statement = db.prepare(sql)?;
    let mut rows = statement.query((after, end, Code(Standing::Live)))?;
    let mut value = Observable { kind: IndicatorType::Ipv4, value: String::new() };
    let names = SourceNames::load(db)?;
    let mut sources = Vec::new();
    let mut edits = Vec::new();
    while edits.len() < PAGE_ROWS
        && let Some(row) = rows.next()?
    {
        value.kind = key::unpack(row.get_ref(0)?.as_blob()?, &mut value.value)?;
        if protection.depends_on_sources() {
            sources.clear();
            for listing in row.packed::<Vec<ListingRef>>(2)? {
                sources.push(names.name(listing.source)?.into());
            }
        }
        let protected = protection.judge(&value, &sources);
        if protected != row.get(1)? {
            edits.push((row.get(0)?, Edit::Protect(protected)));
        }
    }
    Ok(edits)
}
