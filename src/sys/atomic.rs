//! Replaces files atomically. A reader sees either the old contents or the new, even after a power cut.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::model::Time;

/// The mode of a new file until its [`Access`] is applied.
pub const OWNER_ONLY: u32 = 0o600;

/// The permissions and the group to give a file.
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

/// The metadata that changes when a file is edited or replaced.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct FileStamp {
    inode: u64,
    length: u64,
    modified: Time,
}

impl FileStamp {
    pub fn of(metadata: &fs::Metadata) -> Self {
        let micros = metadata.mtime().saturating_mul(1_000_000).saturating_add(metadata.mtime_nsec() / 1000);
        Self { inode: metadata.ino(), length: metadata.len(), modified: Time::from_micros(micros) }
    }

    pub fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(|metadata| Self::of(&metadata))
    }

    pub fn modified(self) -> Time {
        self.modified
    }
}

/// Tells a file from one that has taken its place. Unlike a [`FileStamp`], it stays the same when the file is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FileIdentity {
    device: u64,
    inode: u64,
}

impl FileIdentity {
    pub fn of(file: &fs::Metadata) -> Self {
        Self { device: file.dev(), inode: file.ino() }
    }

    pub fn at(path: &Path) -> Option<Self> {
        fs::metadata(path).ok().map(|file| Self::of(&file))
    }
}

type Fill<'a> = &'a mut dyn FnMut(&mut File) -> std::io::Result<()>;

/// A temporary file that holds the next contents of `target`. The file is deleted if this is dropped unpublished.
pub struct Staged {
    path: PathBuf,
    target: PathBuf,
}

impl Staged {
    /// Writes `bytes` to a temporary file beside `target`.
    pub fn new(target: &Path, bytes: &[u8], access: Access) -> Result<Self> {
        let target = resolve(target);
        Self::at(temporary_name(&target), &target, bytes, access)
    }

    /// Writes `bytes` to a temporary file at `path`.
    pub fn at(path: PathBuf, target: &Path, bytes: &[u8], access: Access) -> Result<Self> {
        Self::filled_by(path, target, access, &mut |file| file.write_all(bytes))
    }

    /// Creates a temporary file at `path`, and has `fill` write it.
    pub fn filled_by(path: PathBuf, target: &Path, access: Access, fill: Fill<'_>) -> Result<Self> {
        let staged = Self { path, target: resolve(target) };
        staged
            .write(fill, access)
            .and_then(|file| file.sync_all())
            .with_context(|| format!("cannot write {}", target.display()))?;
        Ok(staged)
    }

    fn write(&self, fill: Fill<'_>, access: Access) -> std::io::Result<File> {
        fs::create_dir_all(folder_of(&self.path))?;
        // Remove any leftover and create the file anew, so that a symbolic link planted here is never followed.
        let _ = fs::remove_file(&self.path);
        let mut file = File::options().write(true).create_new(true).mode(OWNER_ONLY).open(&self.path)?;
        fill(&mut file)?;
        access.apply(&file)?;
        Ok(file)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Renames the temporary file over the target.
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

/// Replaces many files beneath `folder`, each atomically. It waits for the disk twice, and not twice for each file.
pub fn write_many(folder: &Path, files: &BTreeMap<PathBuf, String>, access: Access) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let failed = |path: &Path| format!("cannot write {}", path.display());
    // A descriptor reports only the errors that came after it was opened.
    let opened =
        fs::create_dir_all(folder).and_then(|()| File::open(folder)).with_context(|| failed(folder))?;
    let sync = || nix::unistd::syncfs(&opened).with_context(|| failed(folder));
    let mut all = Vec::new();
    for (target, text) in files {
        let staged = all.push_mut(Staged { path: temporary_name(target), target: target.clone() });
        staged.write(&mut |file| file.write_all(text.as_bytes()), access).with_context(|| failed(target))?;
    }
    sync()?;
    for Staged { path, target } in &all {
        fs::rename(path, target).with_context(|| failed(target))?;
    }
    sync()
}

/// Returns a hidden name that ends in `.tmp`, so that the globs of log shippers and importers do not match the file.
pub fn temporary_name(target: &Path) -> PathBuf {
    target.with_file_name(format!(".{}.tmp", target.file_name().unwrap_or_default().display()))
}

pub fn sync_folder_of(path: &Path) -> std::io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Follows a symbolic link, so that the link's target is replaced and the link stays.
pub fn resolve(target: &Path) -> PathBuf {
    match fs::read_link(target) {
        Ok(link) => folder_of(target).join(link),
        Err(_) => target.to_owned(),
    }
}
