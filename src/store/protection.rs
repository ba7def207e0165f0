//! Judges the stored indicators again after protection has changed.

use anyhow::Result;

use super::column::Coded;
use super::db::{Db, Meta};
use super::editor::Editor;
use super::indicator_rows::{Fields, PAGE_ROWS, each_live, until_full};
use super::key::{self, Key};
use super::listings::SourceNames;
use super::{Reader, Tx};
use crate::model::{IndicatorType, Observable, Time};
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
    let mut value = Observable { kind: IndicatorType::Ipv4, value: String::new() };
    let names = SourceNames::load(db)?;
    let mut sources = Vec::new();
    let mut edits = Vec::new();
    each_live(db, [&after.next(), end], &mut |key, fields| {
        let fields = Fields::decode(fields)?;
        value.kind = key::unpack(key, &mut value.value)?;
        if protection.depends_on_sources() {
            sources.clear();
            for listing in fields.listings()? {
                sources.push(names.name(listing.source)?.into());
            }
        }
        let protected = protection.judge(&value, &sources);
        if protected != fields.protected {
            edits.push((Key::from_bytes(key), Edit::Protect(protected)));
        }
        Ok(until_full(&edits))
    })?;
    Ok(edits)
}
