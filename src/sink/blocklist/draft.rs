//! Renders a list, compares it with the files that are in place, and stages the new files. Everything here blocks.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::freshness::StampedFile;
use super::{Blocklist, Choice, ListState, Published, owner};
use crate::format::list::{List, Output, serial_of};
use crate::policy::guard::{Check, Limits, Suspicion};
use crate::policy::publish::{
    Owner, Readiness, Replacement, may_overwrite, may_render, may_take_over, next_generation,
};
use crate::protect::Protection;
use crate::settings;
use crate::sink::Context;
use crate::store::{Approval, Basis, Reader, SinkHold};
use crate::sys::atomic::{self, Access, Staged};
use crate::sys::sha256;

/// A zone's serial lies within this many bytes of its start.
const ZONE_HEADER_BYTES: u64 = 256;

/// A list that is ready to be put in place.
pub struct Draft {
    /// There is one for each of `files`, with the main file last. There are none if the files are already right.
    pub staged: Vec<Staged>,
    pub files: Vec<StampedFile>,
    /// What to store about the list. It is `None` if the stored state is still right.
    pub published: Option<Published>,
    pub hold: Option<SinkHold>,
    /// This is set if the list is made of the live indicators.
    pub basis: Option<Basis>,
}

pub struct Drafter<'a> {
    pub list: &'a Blocklist,
    pub context: &'a Context,
    pub path: &'a Path,
    pub list_state: &'a ListState,
    pub limits: &'a Limits,
}

/// A list's text, and how it compares with the files that are in place.
struct Rendered {
    output: Output,
    files: Vec<StampedFile>,
    digest: String,
    is_in_place: bool,
}

impl Drafter<'_> {
    pub fn draft(&self, store: &Reader<'_>, protection: &Protection) -> Result<Draft> {
        let main_file = StampedFile::now(self.path.into());
        let stored = &self.list_state.published;
        let was_published = stored.is_some();
        let readiness = Readiness {
            was_published,
            file_exists: main_file.stamp.is_some(),
            sources: self.context.sources.len(),
            sources_polled: self.context.sources_polled(store)?,
            has_blocks: !self.list_state.blocks.is_empty(),
            awaits_protection: protection.is_awaited(),
        };
        let leave_alone =
            Draft { staged: Vec::new(), files: vec![main_file], published: None, hold: None, basis: None };
        if !may_render(readiness) {
            return Ok(leave_alone);
        }

        let folder = self.context.store.folder();
        let we = Owner { state_dir: folder.canonicalize().unwrap_or(folder.into()), store: store.id()? };
        let other_owner = owner::read(self.path).filter(|owner| *owner != we);
        if let Some(hold) = other_owner.as_ref().and_then(|owner| self.hold_for_owner(&we, owner)) {
            return Ok(Draft { hold: Some(hold), ..leave_alone });
        }

        tracing::debug!(sink = self.context.name, "rendering the list");
        // A list's large buffers get pages of their own, which would come on top of what the last poll has freed.
        crate::sys::memory::trim();
        let Choice { selected, hold, basis } =
            self.list.choose(store, protection, self.limits, self.list_state)?;
        let Some((selected, counts)) = selected else { return Ok(Draft { hold, ..leave_alone }) };
        let mut published = Published { counts, ..stored.clone().unwrap_or_default() };
        published.taken_from = other_owner.map(|owner| owner.store).or(published.taken_from);
        published.generation = published.generation.max(self.serial_in_place());
        let mut rendered = self.render(&selected, published.generation);

        let has_contents = fs::metadata(self.path).is_ok_and(|file| file.len() > 0);
        let replacement = Replacement {
            was_published,
            new_entries: published.counts.entries,
            file_has_other_contents: has_contents && !rendered.is_in_place,
        };
        if !may_overwrite(replacement) {
            tracing::warn!(
                sink = self.context.name,
                "leaving the existing list in force: this store is new, and has nothing for it"
            );
            return Ok(leave_alone);
        }

        if !was_published || rendered.digest != published.digest {
            rendered = self.start_generation(&mut published, &selected, rendered);
        } else if !rendered.is_in_place {
            let path = self.path.display();
            tracing::warn!(sink = self.context.name, "{path} was deleted or changed; writing it again");
        }
        drop(selected);

        let mut staged = Vec::new();
        if !(rendered.is_in_place && self.has_configured_access()) {
            published.applied_in = None;
            staged = self.stage(&rendered.output)?;
        }
        owner::mark(staged.last().map_or(self.path, Staged::path), &we);
        let published =
            Some(published).filter(|published| !staged.is_empty() || Some(published) != stored.as_ref());
        Ok(Draft { staged, files: rendered.files, published, hold, basis })
    }

    /// Returns a hold if the file is another install's to write.
    fn hold_for_owner(&self, we: &Owner, owner: &Owner) -> Option<SinkHold> {
        let ListState { published, control, now, .. } = self.list_state;
        let last_taken_from = published.as_ref().and_then(|published| published.taken_from);
        if !self.limits.is_on(Check::SharedPaths)
            || control.approval == Some(Approval::Everything)
            || may_take_over(we, owner, last_taken_from, owner::has_state(owner))
        {
            return None;
        }
        let reason = Suspicion::SharedPath { state_dir: owner.state_dir.display().to_string() };
        Some(SinkHold {
            since: control.hold.as_ref().map_or(*now, |hold| hold.since),
            reason,
            filter: None,
            selection: None,
        })
    }

    /// Records that the list has new contents. If the format includes a serial, the list is rendered again with the new
    /// generation.
    fn start_generation(
        &self,
        published: &mut Published,
        selected: &List,
        mut rendered: Rendered,
    ) -> Rendered {
        published.time = self.context.clock.now();
        if !rendered.is_in_place || published.generation == 0 {
            published.generation = next_generation(published.generation, published.time);
            if self.list.format.has_serial {
                drop(rendered);
                rendered = self.render(selected, published.generation);
            }
        }
        published.digest.clone_from(&rendered.digest);
        published.applied_in = None;
        rendered
    }

    fn render(&self, selected: &List, generation: u32) -> Rendered {
        let output = self.list.render(selected, generation);
        let files = output.files(self.path).map(|(path, _)| StampedFile::now(path)).collect();
        let is_in_place = output.files(self.path).all(|(path, bytes)| has_bytes(&path, bytes));
        let digests: String = output.files(self.path).map(|(_, bytes)| sha256(bytes)).collect();
        Rendered { digest: sha256(digests.as_bytes()), output, files, is_in_place }
    }

    /// Files are staged under their own names, since checkers go by the extension, and rules name their datasets.
    fn stage(&self, output: &Output) -> Result<Vec<Staged>> {
        let mut staged = Vec::new();
        for (target, bytes) in output.files(self.path) {
            let path = staging_folder(self.path).join(target.file_name().unwrap_or_default());
            staged.push(Staged::at(path, &target, bytes, self.access())?);
        }
        Ok(staged)
    }

    fn access(&self) -> Access {
        settings::access(self.list.keys.mode, self.list.keys.group)
    }

    /// Whether the file has the mode and the group that the config names, if it names any.
    fn has_configured_access(&self) -> bool {
        let Ok(file) = fs::metadata(self.path) else { return false };
        let access = self.access();
        let has_mode = self.list.keys.mode.is_none() || file.mode() & 0o777 == access.mode;
        has_mode && access.group.is_none_or(|group| file.gid() == group)
    }

    /// Returns the serial of the zone that is in place, or 0.
    fn serial_in_place(&self) -> u32 {
        let mut start = Vec::new();
        let _ =
            fs::File::open(self.path).and_then(|file| file.take(ZONE_HEADER_BYTES).read_to_end(&mut start));
        serial_of(&String::from_utf8_lossy(&start)).unwrap_or(0)
    }
}

pub fn staging_folder(path: &Path) -> PathBuf {
    atomic::temporary_name(&atomic::resolve(path))
}

fn has_bytes(path: &Path, bytes: &[u8]) -> bool {
    fs::metadata(path).is_ok_and(|file| file.len() == bytes.len() as u64)
        && fs::read(path).is_ok_and(|found| found == bytes)
}
