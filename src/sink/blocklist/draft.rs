//! Renders a list, compares it with the files that are in place, and stages the new files. Everything here blocks.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::freshness::StampedFile;
use super::{Blocklist, Published};
use crate::format::list::{List, Output, serial_of};
use crate::policy::publish::{Readiness, Replacement, may_overwrite, may_render, next_generation};
use crate::protect::Protection;
use crate::settings;
use crate::sink::Context;
use crate::store::Reader;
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
}

pub struct Drafter<'a> {
    pub list: &'a Blocklist,
    pub context: &'a Context,
    pub path: &'a Path,
    /// What this store last published.
    pub stored: Option<Published>,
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
        let was_published = self.stored.is_some();
        let readiness = Readiness {
            was_published,
            file_exists: main_file.stamp.is_some(),
            sources: self.context.sources.len(),
            sources_polled: self.context.sources_polled(store)?,
        };
        let leave_alone = Draft { staged: Vec::new(), files: vec![main_file], published: None };
        if !may_render(readiness) {
            return Ok(leave_alone);
        }

        tracing::debug!(sink = self.context.name, "rendering the list");
        let (selected, counts) = self.list.select(store, protection)?;
        let mut published = Published { counts, ..self.stored.clone().unwrap_or_default() };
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

        if rendered.is_in_place && self.has_configured_access() {
            let published = Some(published).filter(|published| Some(published) != self.stored.as_ref());
            return Ok(Draft { staged: Vec::new(), files: rendered.files, published });
        }
        published.applied_in = None;
        Ok(Draft { staged: self.stage(&rendered.output)?, files: rendered.files, published: Some(published) })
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
