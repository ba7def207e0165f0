//! Tells whether a published list is still right, without rendering it.
//!
//! A list is rendered again only if the revisions, which count the changes to each type of indicator, have moved for
//! its types.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::draft::Drafter;
use super::{Blocklist, Published};

use crate::protect::Protection;
use crate::store::{Reader, Revisions};
use crate::sys::atomic::FileStamp;
use crate::sys::{RELEASE, sha256};

/// A file and how it looked, or `None` if it did not exist.
///
/// Each file is stamped before it is read or renamed. Otherwise a concurrent edit would be recorded as ours.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StampedFile {
    pub path: PathBuf,
    pub stamp: Option<FileStamp>,
}

impl StampedFile {
    pub fn now(path: PathBuf) -> Self {
        Self { stamp: FileStamp::at(&path), path }
    }
}

/// Everything that a list is rendered from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    /// The digest of the sink's table.
    settings: String,
    /// The fingerprint of the list's protection for each of the list's types.
    protection: Vec<String>,
    /// The digest of the list's blocks, its sources' reach, its countries and networks, its suspension and the guards' limits.
    blocks_and_limits: String,
    pub(super) is_stopped: bool,
    pub(super) approved_addresses: Option<u64>,
    /// Whether the list has a hold that has been approved, or that time has confirmed.
    pub(super) is_hold_due: bool,
    /// Another release may render the same records differently.
    release: String,
    /// How many of the list's sources there are, and how many have been polled. This is `None` once the list has been
    /// published, since it then no longer waits for any.
    pub(super) readiness: Option<[usize; 2]>,
    awaits_protection: bool,
    revisions: Revisions,
    /// The journal's head.
    pub(super) head: u64,
}

/// What a list was last rendered from, and how its files looked afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rendering {
    pub inputs: Inputs,
    pub outputs: Vec<StampedFile>,
}

impl Inputs {
    /// Reads the inputs as they are now. This blocks.
    pub fn read(drafter: &Drafter<'_>, protection: &Protection, store: &Reader<'_>) -> Result<Self> {
        let Drafter { list, context, list_state, limits, .. } = drafter;
        let readiness = match list_state.published {
            Some(_) => None,
            None => Some([context.sources.len(), context.sources_polled(store)?]),
        };
        let types = &list.selection.types;
        let protection = list.protection(protection);
        Ok(Self {
            settings: context.digest.clone(),
            protection: types.iter().map(|kind| protection.fingerprints().for_type(*kind)).collect(),
            blocks_and_limits: sha256(&serde_json::to_vec(&(
                &list_state.blocks,
                &list_state.reaches,
                (&list_state.chosen, &list_state.networks, list.is_emptied(list_state)),
                limits,
            ))?),
            is_stopped: list_state.is_stopped,
            approved_addresses: list_state.control.approved_addresses,
            is_hold_due: list_state.hold.as_ref().is_some_and(|hold| hold.is_due(list_state.now)),
            release: RELEASE.into(),
            readiness,
            awaits_protection: protection.is_awaited(),
            revisions: store.revisions(types)?,
            head: store.journal().head()?,
        })
    }

    /// Whether an indicator of the list's types has changed since `earlier`.
    pub fn has_other_revisions_than(&self, earlier: &Self) -> bool {
        self.revisions != earlier.revisions
    }
}

impl Rendering {
    /// Whether rendering the list from the inputs `now` would give the same files and counts. This blocks.
    pub fn is_current(&self, now: &Inputs, drafter: &Drafter<'_>, protection: &Protection) -> bool {
        let then = &self.inputs;
        let is_same_apart_from_records =
            *then == Inputs { revisions: then.revisions, head: then.head, ..now.clone() };
        if !is_same_apart_from_records
            || self.outputs.iter().any(|file| FileStamp::at(&file.path) != file.stamp)
        {
            return false;
        }
        if then.revisions == now.revisions || now.is_stopped {
            return true;
        }

        let counts =
            &drafter.list_state.published.as_ref().map(|stored| stored.counts.clone()).unwrap_or_default();
        let policy = drafter.list.policy(protection, drafter.list_state);
        let depends_on_details = policy.depends_on_details(counts);
        if depends_on_details && then.revisions.details != now.revisions.details {
            return false;
        }
        let sources_matter = depends_on_details || policy.depends_on_sources();
        let sources_changed = then.revisions.sources != now.revisions.sources;
        then.revisions.members == now.revisions.members && !(sources_matter && sources_changed)
    }
}

/// Everything here blocks.
impl Blocklist {
    /// Whether the files that are in place are those that were published.
    pub fn has_published_files(
        &self,
        state_dir: &Path,
        published: &Published,
        store: &Reader<'_>,
    ) -> Result<bool> {
        let path = self.path(state_dir);

        let stamped = published.rendering.iter().flat_map(|rendering| &rendering.outputs);
        if stamped.clone().next().is_some()
            && stamped.clone().all(|file| file.stamp.is_some() && FileStamp::at(&file.path) == file.stamp)
        {
            return Ok(true);
        }
        let companions =
            self.published_format(store)?.companions.iter().map(|it| self.companion_path(&path, it));
        let mut digests = String::new();
        for file in companions.chain([path.clone()]) {
            match std::fs::read(&file) {
                Ok(bytes) => digests += &sha256(&bytes),
                // A list writes only those of its companions that it needs.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(sha256(digests.as_bytes()) == published.digest)
    }

    /// Whether indicators of the list's types have changed since it last looked.
    pub fn is_behind_store(&self, published: &Published, store: &Reader<'_>) -> Result<bool> {
        let revisions = store.revisions(&self.selection.types)?;
        Ok(published.rendering.as_ref().is_none_or(|rendering| rendering.inputs.revisions != revisions))
    }
}
