//! A folder of STIX objects, as `TYPE/ID/MODIFIED.json`. Every method blocks.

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
    pub keep_versions: usize,
}

impl Folder {
    /// Fails unless it can be written to.
    pub fn create(&self) -> Result<()> {
        let created = fs::create_dir_all(&self.path).and_then(|()| tempfile::tempfile_in(&self.path));
        created.map(drop).with_context(|| format!("cannot write in {}", self.path.display()))
    }

    pub fn has(&self, object: &Object) -> bool {
        self.file_of(object).exists()
    }

    /// Writes each object as the next version of what is there, unless it says nothing new.
    pub fn put(&self, objects: Vec<Object>) -> Result<()> {
        for object in objects {
            let versions = versions(&self.home_of(&object));
            let Some(object) = object.succeeding(latest(&versions).as_ref()) else { continue };
            let file = self.file_of(&object);
            self.write(&file, &object)?;
            if versions.is_empty() {
                atomic::sync_folder_of(atomic::folder_of(&file))?;
            }
            versions
                .iter()
                .rev()
                .filter(|old| **old != file)
                .skip(self.keep_versions - 1)
                .try_for_each(fs::remove_file)?;
        }
        Ok(())
    }

    pub fn write(&self, file: &Path, json: &impl serde::Serialize) -> Result<()> {
        atomic::write(file, (serde_json::to_string_pretty(json)? + "\n").as_bytes(), self.access)
    }

    /// Visits the latest version of each object that `producer` made, of one type or of all.
    pub fn each_latest(
        &self,
        kind: Option<&str>,
        producer: &str,
        mut visit: impl FnMut(Object) -> Result<()>,
    ) -> Result<()> {
        let kinds = children(&self.path).filter(|path| kind.is_none_or(|kind| path.ends_with(kind)));
        let objects =
            kinds.flat_map(|kind| children(&kind)).filter_map(|home| Some((latest(&versions(&home))?, home)));
        objects
            .filter(|(object, home)| {
                object.created_by_ref.as_deref() == Some(producer) && self.home_of(object) == *home
            })
            .try_for_each(|(object, _)| visit(object))
    }

    /// Removes the bundles, and the objects other than active indicators, that have not changed since `old`.
    pub fn prune(&self, old: Time, producer: &str) -> Result<()> {
        for bundle in children(&self.path).filter(|path| {
            is_json(path)
                && path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"bundle-"))
        }) {
            if FileStamp::at(&bundle).is_some_and(|written| written.modified() < old) {
                fs::remove_file(bundle)?;
            }
        }
        self.each_latest(None, producer, |object| {
            let stale = object.modified.is_some_and(|modified| modified.0 < old) && !object.is_lasting();
            Ok(if stale { fs::remove_dir_all(self.home_of(&object)) } else { Ok(()) }?)
        })
    }

    fn home_of(&self, object: &Object) -> PathBuf {
        self.path.join(&object.kind).join(&object.id)
    }

    fn file_of(&self, object: &Object) -> PathBuf {
        match object.modified {
            Some(modified) => self
                .home_of(object)
                .join(modified.0.with_millis().replace(|c: char| !c.is_ascii_digit(), "") + ".json"),
            None => self.home_of(object).with_extension("json"),
        }
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn is_json(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "json")
}

/// Oldest first.
fn versions(home: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = children(home).filter(|path| is_json(path)).collect();
    files.sort();
    files
}

fn latest(versions: &[PathBuf]) -> Option<Object> {
    versions.iter().rev().find_map(|file| serde_json::from_slice(&fs::read(file).ok()?).ok())
}
