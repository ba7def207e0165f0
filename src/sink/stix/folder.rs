//! Reads and writes a folder of STIX objects, laid out as `TYPE/ID/MODIFIED.json`. Every method blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::format::stix::Object;
use crate::model::Time;
use crate::sys::atomic::{self, Access, FileStamp};

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
    pub access: Access,
    /// How many versions of each object to keep. This is at least 1.
    pub keep_versions: usize,
}

impl Folder {
    /// Creates the folder, and fails unless the folder is writable.
    pub fn create(&self) -> Result<()> {
        fs::create_dir_all(&self.path)
            .and_then(|()| tempfile::tempfile_in(&self.path))
            .with_context(|| format!("cannot write in {}", self.path.display()))?;
        Ok(())
    }

    pub fn contains(&self, object: &Object) -> bool {
        self.version_path(object).exists()
    }

    /// Writes each object as a new version, unless the object is unchanged since its latest version.
    pub fn write_objects(&self, mut objects: Vec<Object>) -> Result<()> {
        // A later version of an object is compared with the one before it, so it waits for the next round.
        while !objects.is_empty() {
            let mut ids = BTreeSet::new();
            let first_versions;
            (first_versions, objects) = objects.into_iter().partition(|object| ids.insert(object.id.clone()));
            self.write_distinct(first_versions)?;
        }
        Ok(())
    }

    fn write_distinct(&self, objects: Vec<Object>) -> Result<()> {
        let (mut files, mut outdated) = (BTreeMap::new(), Vec::new());
        for object in objects {
            let versions = version_files(&self.object_folder(&object));
            let Some(object) = object.into_next_version(read_latest(&versions).as_ref()) else { continue };
            let file = self.version_path(&object);
            outdated.extend(
                versions.into_iter().rev().filter(|version| *version != file).skip(self.keep_versions - 1),
            );
            files.insert(file, to_json(&object)?);
        }
        atomic::write_many(&self.path, &files, self.access)?;
        Ok(outdated.iter().try_for_each(fs::remove_file)?)
    }

    pub fn write_json(&self, file: &Path, value: &impl serde::Serialize) -> Result<()> {
        atomic::write(file, to_json(value)?.as_bytes(), self.access)
    }

    /// Visits the latest version of each object that `producer_id` created. `only_type` limits the visit to one type.
    pub fn each_latest(
        &self,
        only_type: Option<&str>,
        producer_id: &str,
        mut visit: impl FnMut(Object) -> Result<()>,
    ) -> Result<()> {
        for type_folder in children(&self.path) {
            if only_type.is_some_and(|name| !type_folder.ends_with(name)) {
                continue;
            }
            for object_folder in children(&type_folder) {
                // Visitors build paths from the object's type and id, so these must match where the object was found.
                if let Some(object) = read_latest(&version_files(&object_folder))
                    && object.created_by_ref.as_deref() == Some(producer_id)
                    && self.object_folder(&object) == object_folder
                {
                    visit(object)?;
                }
            }
        }
        Ok(())
    }

    /// Removes the bundles and objects that have not changed since `cutoff`. Active indicators are kept.
    pub fn prune(&self, cutoff: Time, producer_id: &str) -> Result<()> {
        for bundle in children(&self.path).filter(|path| is_bundle(path)) {
            if FileStamp::at(&bundle).is_some_and(|stamp| stamp.modified() < cutoff) {
                fs::remove_file(bundle)?;
            }
        }
        self.each_latest(None, producer_id, |object| {
            if object.modified.is_some_and(|modified| modified.0 < cutoff) && !object.is_exempt_from_pruning()
            {
                fs::remove_dir_all(self.object_folder(&object))?;
            }
            Ok(())
        })
    }

    fn object_folder(&self, object: &Object) -> PathBuf {
        self.path.join(&object.kind).join(&object.id)
    }

    /// Returns the file for this version of the object. An object without versions is stored as `TYPE/ID.json`.
    fn version_path(&self, object: &Object) -> PathBuf {
        let folder = self.object_folder(object);
        match object.modified {
            Some(modified) => {
                let digits = modified.0.to_rfc3339_millis().replace(|c: char| !c.is_ascii_digit(), "");
                folder.join(digits + ".json")
            }
            None => folder.with_extension("json"),
        }
    }
}

fn to_json(value: &impl serde::Serialize) -> Result<String> {
    Ok(crate::format::escape_controls(serde_json::to_string_pretty(value)?) + "\n")
}

/// Returns the paths in a folder. A folder that cannot be read counts as empty.
fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "json")
}

fn is_bundle(path: &Path) -> bool {
    is_json(path) && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"bundle-"))
}

/// Returns the files of an object's versions, oldest first.
fn version_files(object_folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = children(object_folder).filter(|path| is_json(path)).collect();
    files.sort();
    files
}

/// Returns the newest version that can be read.
fn read_latest(versions: &[PathBuf]) -> Option<Object> {
    versions.iter().rev().find_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok())
}
