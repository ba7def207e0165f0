//! The one way that a file is replaced: a reader sees the old bytes or the new, also after a power cut.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::Time;

/// Who may read a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Access {
    pub mode: u32,
    pub group: Option<u32>,
}

impl Default for Access {
    fn default() -> Self {
        Self { mode: 0o644, group: None }
    }
}

impl Access {
    pub fn apply(self, file: &File) -> std::io::Result<()> {
        if self.group.is_some() {
            fchown(file, None, self.group)?;
        }
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

/// Changes when a file is edited or replaced.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct FileStamp {
    inode: u64,
    length: u64,
    modified: Time,
}

impl FileStamp {
    pub fn of(file: &fs::Metadata) -> Self {
        let modified = Time::from_micros(
            file.mtime().saturating_mul(1_000_000).saturating_add(file.mtime_nsec() / 1000),
        );
        Self { inode: file.ino(), length: file.len(), modified }
    }

    pub fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(|file| Self::of(&file))
    }

    pub fn modified(self) -> Time {
        self.modified
    }
}

/// New contents that are on disk but not yet in place. Dropping them discards them.
pub struct Staged {
    path: PathBuf,
    target: PathBuf,
}

impl Staged {
    /// Stages under a hidden name that ends in `.tmp`, which no shipper's or importer's glob matches.
    pub fn new(target: &Path, bytes: &[u8], access: Access) -> Result<Self> {
        let target = resolve(target);
        Self::at(temporary_name(&target), &target, bytes, access)
    }

    pub fn at(path: PathBuf, target: &Path, bytes: &[u8], access: Access) -> Result<Self> {
        let staged = Self { path, target: resolve(target) };
        let write = || {
            fs::create_dir_all(folder_of(&staged.path))?;
            // Whatever a crash left here goes first, so that a planted link is never followed.
            let _ = fs::remove_file(&staged.path);
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&staged.path)?;
            file.write_all(bytes)?;
            access.apply(&file)?;
            file.sync_all()
        };
        write().with_context(|| format!("cannot write {}", target.display()))?;
        Ok(staged)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn publish(self) -> Result<()> {
        fs::rename(&self.path, &self.target)
            .and_then(|()| sync_folder_of(&self.target))
            .with_context(|| format!("cannot replace {}", self.target.display()))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub fn write(target: &Path, bytes: &[u8], access: Access) -> Result<()> {
    Staged::new(target, bytes, access)?.publish()
}

pub fn temporary_name(target: &Path) -> PathBuf {
    target.with_file_name(format!(".{}.tmp", target.file_name().unwrap_or_default().display()))
}

pub fn sync_folder_of(path: &Path) -> std::io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Follows a symbolic link, so that the file behind it is replaced and the link stays.
pub fn resolve(target: &Path) -> PathBuf {
    fs::read_link(target).map_or_else(|_| target.to_owned(), |link| folder_of(target).join(link))
}
