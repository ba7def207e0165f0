//! Follows the files of one log through rotation, truncation and restart. Everything here blocks.
//!
//! A stored position identifies its file by hashes of the first bytes and of those before the offset, and not by its
//! inode. So the same search finds the unread lines of a file that was renamed, copied and truncated, or compressed.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::lines::{Chunk, Splitter, decompressed};
use crate::model::Time;
use crate::sys::atomic::{FileIdentity, FileStamp, folder_of};

const MAX_FILES: usize = 200;
/// A position is known by this many of the file's first bytes, and as many just before the position.
const SAMPLE_BYTES: usize = 4096;
/// A program may go on writing to a file after it has been renamed.
const ROTATED_FILE_KEPT: Duration = Duration::from_mins(5);
const COMPRESSED_ENDINGS: [&str; 5] = [".gz", ".xz", ".bz2", ".zst", ".zip"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The name that the file had when the glob last matched it.
    path: PathBuf,
    offset: u64,
    /// The hashes of the file's first bytes, and of those just before `offset`.
    samples: [u64; 2],
    /// When the file had last been modified.
    modified: Time,
    /// When a rotated file was last of use. This is `None` while the glob matches the file.
    last_used: Option<Time>,
}

/// The first and the last bytes that have been read of a file.
#[derive(Clone, Default, PartialEq)]
pub struct Samples {
    pub head: Vec<u8>,
    pub tail: Vec<u8>,
}

impl Samples {
    fn extend(&mut self, bytes: &[u8]) {
        self.head.extend(bytes.iter().take(SAMPLE_BYTES - self.head.len()));
        self.tail.extend(&bytes[bytes.len().saturating_sub(SAMPLE_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(SAMPLE_BYTES));
    }

    fn read(file: &File, offset: u64) -> io::Result<Self> {
        let length = offset.min(SAMPLE_BYTES as u64);
        let mut samples = Self { head: vec![0; length as usize], tail: vec![0; length as usize] };
        file.read_exact_at(&mut samples.head, 0)?;
        file.read_exact_at(&mut samples.tail, offset - length)?;
        Ok(samples)
    }

    fn hashes(&self) -> [u64; 2] {
        [xxh3_64(&self.head), xxh3_64(&self.tail)]
    }
}

impl io::Write for Samples {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// One open file. `S` is what its reader must remember from one chunk to the next.
pub struct Followed<S> {
    pub state: S,
    /// The bytes that came before the first chunk, if the file was opened in the middle.
    pub earlier: Option<Samples>,
    path: PathBuf,
    file: File,
    identity: FileIdentity,
    /// This is set if the file is compressed.
    unpacked: Option<Box<dyn Read + Send>>,
    splitter: Splitter,
    offset: u64,
    samples: Samples,
    pub modified: Time,
    /// Whether the file has yet to be read to its end for the first time. Until then, its lines may be old.
    pub is_catching_up: bool,
    /// When the glob last matched the file, or it last had a new line.
    last_used: Time,
    is_current: bool,
}

impl<S: Default> Followed<S> {
    /// Opens a file at an offset. Fails if the file is shorter than that.
    fn open(path: &Path, offset: u64, now: Time) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        let mut unpacked = None;
        let mut samples = Samples::default();
        if path.extension().is_some_and(|ending| ending == "gz") {
            let stream = unpacked.insert(decompressed(file.try_clone()?)?);
            io::copy(&mut stream.take(offset), &mut samples)?;
        } else {
            samples = Samples::read(&file, offset)?;
            file.seek(SeekFrom::Start(offset))?;
        }
        Ok(Self {
            state: S::default(),
            earlier: (offset > 0).then(|| samples.clone()),
            path: path.into(),
            file,
            identity: FileIdentity::of(&metadata),
            unpacked,
            splitter: Splitter::default(),
            offset,
            samples,
            modified: FileStamp::of(&metadata).modified(),
            is_catching_up: true,
            last_used: now,
            is_current: false,
        })
    }

    fn position(&self) -> Position {
        Position {
            path: self.path.clone(),
            offset: self.offset,
            samples: self.samples.hashes(),
            modified: self.modified,
            last_used: (!self.is_current).then_some(self.last_used),
        }
    }

    /// Whether the file still has the bytes that were read from it.
    fn is_intact(&self) -> bool {
        self.unpacked.is_some() || Samples::read(&self.file, self.offset).is_ok_and(|now| now == self.samples)
    }

    /// Returns the next lines, or `None` if there are no more for now.
    pub fn read(&mut self, now: Time) -> Result<Option<Chunk>> {
        let stream: &mut dyn Read = self.unpacked.as_deref_mut().map_or(&mut self.file, |stream| stream);
        let chunk =
            self.splitter.read(stream).with_context(|| format!("cannot read {}", self.path.display()))?;
        // If the file was truncated and has grown again, the bytes are from the middle of its new lines.
        let Some(chunk) = chunk.filter(|_| self.is_intact()) else {
            self.is_catching_up = false;
            return Ok(None);
        };
        self.last_used = now;
        self.modified = FileStamp::of(&self.file.metadata()?).modified();
        self.offset += chunk.stream_bytes;
        if chunk.long_lines > 0 && self.unpacked.is_none() {
            self.samples = Samples::read(&self.file, self.offset)?;
        } else {
            self.samples.extend(&chunk.bytes);
        }
        Ok(Some(chunk))
    }
}

pub struct Files<S> {
    pattern: PathBuf,
    pub open: Vec<Followed<S>>,
    /// The positions whose files must be found again.
    lost: Vec<Position>,
    has_searched: bool,
}

impl<S: Default> Files<S> {
    pub fn new(pattern: &Path, positions: Vec<Position>) -> Self {
        Self { pattern: pattern.into(), open: Vec::new(), lost: positions, has_searched: false }
    }

    pub fn positions(&self) -> Vec<Position> {
        self.open.iter().map(Followed::position).chain(self.lost.iter().cloned()).collect()
    }

    /// Opens the files that are new, and closes those that are done with. An error leaves the others open.
    pub fn refresh(&mut self, now: Time) -> Result<()> {
        let truncated = self.open.extract_if(.., |file| !file.is_intact());
        self.lost.extend(truncated.map(|file| file.position()));
        let mut result = Ok(());
        let mut positions = std::mem::take(&mut self.lost);
        positions.sort_by_key(|position| (position.last_used.is_none(), position.modified));
        let mut newest_by_path = BTreeMap::new();
        for position in positions {
            let mut search = self.find_again(&position, now);
            // The file may have been renamed between the listing of its folder and its opening.
            if matches!(search, Ok(false)) {
                search = self.find_again(&position, now);
            }
            match search {
                Ok(is_found) => drop(newest_by_path.insert(position.path.clone(), (position, is_found))),
                // A file that cannot be opened now must not be read from its start later.
                Err(error) => {
                    result = Err(error);
                    self.lost.push(position);
                }
            }
        }
        // Only now is it known which rotated files have a position of their own.
        for (position, is_found) in newest_by_path.into_values() {
            if is_found || position.offset == 0 {
                self.open_rotated_after(&position, now);
            } else if position.last_used.is_none() {
                tracing::info!(
                    "{} was truncated or replaced, and no copy of it was found",
                    position.path.display()
                );
            }
        }
        self.open.iter_mut().for_each(|file| file.is_current = false);
        let paths = matching_files(&self.pattern)?;
        for path in paths.iter().take(MAX_FILES) {
            result = result.and(self.follow(path, now));
        }
        self.has_searched = true;
        self.open.retain(|file| {
            file.is_current || file.is_catching_up || now.since(file.last_used) < ROTATED_FILE_KEPT
        });
        // The lines of a rotated file came before those of the file that took its place.
        self.open.sort_by_key(|file| (file.is_current, file.modified));
        ensure!(paths.len() <= MAX_FILES, "{} matches more than {MAX_FILES} files", self.pattern.display());
        ensure!(!self.open.is_empty() || result.is_err(), "no file matches {}", self.pattern.display());
        result
    }

    fn follow(&mut self, path: &Path, now: Time) -> Result<()> {
        let identity = FileIdentity::at(path);
        if let Some(file) = self.open.iter_mut().find(|file| Some(file.identity) == identity) {
            file.path = path.into();
            file.is_current = true;
            file.last_used = now;
        } else if self.lost.iter().all(|position| position.path != path) {
            let file =
                Followed::open(path, 0, now).with_context(|| format!("cannot read {}", path.display()))?;
            self.open.push(Followed { is_current: true, is_catching_up: !self.has_searched, ..file });
        }
        Ok(())
    }

    /// Opens the file that has a position's bytes, under its old name or a rotated one. Returns whether there is one.
    fn find_again(&mut self, position: &Position, now: Time) -> Result<bool> {
        if position.offset == 0 {
            return Ok(false);
        }
        for (path, modified) in self.unopened_relatives(position) {
            if modified < position.modified && path != position.path {
                continue;
            }
            match Followed::open(&path, position.offset, now) {
                Ok(file) if file.samples.hashes() == position.samples => {
                    self.adopt(Followed { last_used: position.last_used.unwrap_or(now), ..file }, position);
                    return Ok(true);
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && path == position.path => {
                    return Err(error).with_context(|| format!("cannot read {}", path.display()));
                }
                _ => {}
            }
        }
        Ok(false)
    }

    /// Opens the files that were both begun and rotated after a position was stored. None of their lines has been read.
    fn open_rotated_after(&mut self, position: &Position, now: Time) {
        for (path, modified) in self.unopened_relatives(position) {
            if modified > position.modified
                && rotated_from(&path).is_some_and(|original| original == position.path)
                && !self.is_copy_of_open_file(&path)
                && let Ok(file) = Followed::open(&path, 0, now)
            {
                self.adopt(file, position);
            }
        }
    }

    /// While a log is being copied or compressed, its lines are in two files.
    fn is_copy_of_open_file(&self, path: &Path) -> bool {
        let mut head = Vec::new();
        // An unfinished compressed file ends in an error, after the bytes that it has so far.
        let _ = File::open(path)
            .and_then(decompressed)
            .and_then(|file| file.take(SAMPLE_BYTES as u64).read_to_end(&mut head));
        let begins_alike =
            |open: &Followed<S>| Samples::read(&open.file, head.len() as u64).is_ok_and(|it| it.head == head);
        self.open.iter().any(begins_alike)
    }

    fn unopened_relatives(&self, position: &Position) -> Vec<(PathBuf, Time)> {
        let mut relatives = relatives_of(&position.path);
        relatives
            .retain(|(path, _)| self.open.iter().all(|file| Some(file.identity) != FileIdentity::at(path)));
        relatives
    }

    fn adopt(&mut self, file: Followed<S>, position: &Position) {
        self.open.push(Followed { path: position.path.clone(), is_catching_up: !self.has_searched, ..file });
    }
}

/// Returns the files that match a glob, without the rotated copies of others that would.
pub fn matching_files(pattern: &Path) -> Result<Vec<PathBuf>> {
    match fs::metadata(pattern) {
        Ok(file) => {
            ensure!(file.is_file(), "{} is not a regular file", pattern.display());
            return Ok(vec![pattern.into()]);
        }
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            return Err(error).with_context(|| format!("cannot read {}", pattern.display()));
        }
        Err(_) => {}
    }
    let text = pattern.to_string_lossy();
    let glob = glob::Pattern::new(&text)?;
    let is_copy = |path: &Path| {
        let is_compressed = COMPRESSED_ENDINGS.iter().any(|ending| path.to_string_lossy().ends_with(ending));
        is_compressed || rotated_from(path).is_some_and(|original| glob.matches_path(&original))
    };
    Ok(glob::glob(&text)?.flatten().filter(|path| path.is_file() && !is_copy(path)).collect())
}

/// Returns the name that a file such as `dns.log.1` or `dns.log-20260101.gz` was rotated from.
fn rotated_from(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?;
    let name = name.strip_suffix(".gz").unwrap_or(name);
    let original = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '-' || c == '.');
    let suffix = &name[original.len()..];
    // A name such as `10.0.0.1`, `firewall-10.0.0.1` or `firewall-2` is a sender's, not a rotation.
    let is_rotation = match suffix.split_at_checked(1)? {
        (".", number) => !number.contains('.'),
        ("-", date) => date.len() >= "20260101".len() && !date.contains('.'),
        _ => false,
    };
    (is_rotation && !original.is_empty()).then(|| path.with_file_name(original))
}

/// Returns a file and those beside it whose names begin alike, with when each was modified. The file itself comes
/// first, and the others follow from the oldest on.
fn relatives_of(path: &Path) -> Vec<(PathBuf, Time)> {
    let stem = path.file_stem().unwrap_or_default().as_encoded_bytes();
    let mut relatives = Vec::new();
    for entry in fs::read_dir(folder_of(path)).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(stem)
            && let Some(file) =
                fs::metadata(entry.path()).ok().filter(|file| file.is_file() && file.size() > 0)
        {
            relatives.push((entry.path(), FileStamp::of(&file).modified()));
        }
    }
    relatives.sort_by_key(|(relative, modified)| (relative != path, *modified, relative.as_os_str().len()));
    relatives
}
