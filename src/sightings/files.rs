//! Follows the files of one log through rotation, truncation and restart. Everything here blocks.
//!
//! A stored position identifies its file by hashes of the first bytes and of those before the offset, and not by its
//! inode. So the same search finds the unread lines of a file that was renamed, copied and truncated, or compressed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::contact::ChunkReader;
use super::lines::{Chunk, Splitter, UNPACKED_ENDINGS, count_lines, decompressed};
use super::recorder::recall;
use super::rotation::{is_in_series, matching_files, relatives_of, rotated_from};
use crate::model::Time;
use crate::parse::log::Parser;
use crate::sys::atomic::{FileIdentity, FileStamp};
use crate::sys::text::Encoding;

const MAX_FILES: usize = 200;
/// A position is known by this many of the file's first bytes, and as many just before the position.
const SAMPLE_BYTES: usize = 4096;
/// A program may go on writing to a file after it has been renamed.
const ROTATED_FILE_KEPT: Duration = Duration::from_mins(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The name that the file had when the glob last matched it.
    pub path: PathBuf,
    /// The file that `path` pointed to, if it is a link. It is rotated in its own folder.
    target: Option<PathBuf>,
    offset: u64,
    /// How many lines come before `offset`. An earlier release did not count them.
    lines: Option<u64>,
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

/// One open file.
pub struct Followed {
    pub reader: ChunkReader,
    /// The name under which the file was opened, which is a rotated one if it was found again.
    pub opened_as: PathBuf,
    target: Option<PathBuf>,
    /// The bytes that came before the first chunk, and how many lines, if the file was opened in the middle.
    earlier: Option<(Samples, u64)>,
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

/// Counts the lines that are written to it.
struct LineCounter(u64);

impl io::Write for LineCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += count_lines(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn link_target(path: &Path) -> Option<PathBuf> {
    fs::canonicalize(path).ok().filter(|_| path.is_symlink())
}

impl Files {
    /// Opens a file at a position, or else at its start. Fails if the file is shorter than that.
    fn open_file(&self, path: &Path, position: Option<&Position>, now: Time) -> io::Result<Followed> {
        let offset = position.map_or(0, |position| position.offset);
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        let mut unpacked = None;
        let mut samples = Samples::default();
        if UNPACKED_ENDINGS.iter().any(|ending| path.to_string_lossy().ends_with(ending)) {
            let stream = unpacked.insert(decompressed(file.try_clone()?)?);
            io::copy(&mut stream.take(offset), &mut samples)?;
        } else {
            samples = Samples::read(&file, offset)?;
            file.seek(SeekFrom::Start(offset))?;
        }
        let mut lines = LineCounter(position.and_then(|position| position.lines).unwrap_or(0));
        if position.is_some_and(|position| position.lines.is_none()) {
            io::copy(&mut decompressed(File::open(path)?)?.take(offset), &mut lines)?;
        }
        Ok(Followed {
            reader: ChunkReader::new(&self.parser, self.encoding),
            opened_as: path.into(),
            target: link_target(path),
            earlier: (offset > 0).then(|| (samples.clone(), lines.0)),
            path: path.into(),
            file,
            identity: FileIdentity::of(&metadata),
            unpacked,
            splitter: Splitter::new(&self.parser, lines.0, &samples.head),
            offset,
            samples,
            modified: FileStamp::of(&metadata).modified(),
            is_catching_up: true,
            last_used: now,
            is_current: false,
        })
    }
}

impl Followed {
    fn position(&self) -> Position {
        Position {
            path: self.path.clone(),
            target: self.target.clone(),
            offset: self.offset,
            lines: Some(self.splitter.lines()),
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

pub struct Files {
    pattern: PathBuf,
    parser: Parser,
    encoding: Encoding,
    pub open: Vec<Followed>,
    /// The positions whose files must be found again.
    lost: Vec<Position>,
    has_searched: bool,
}

impl Files {
    pub fn new(pattern: &Path, parser: Parser, encoding: Encoding, positions: Vec<Position>) -> Self {
        Self {
            pattern: pattern.into(),
            parser,
            encoding,
            open: Vec::new(),
            lost: positions,
            has_searched: false,
        }
    }

    pub fn positions(&self) -> Vec<Position> {
        self.open.iter().map(Followed::position).chain(self.lost.iter().cloned()).collect()
    }

    /// Returns an open file, ready to be read. They must be read in order, since a reply may be in the file after its query's.
    pub fn ready(&mut self, index: usize) -> &mut Followed {
        let (before, rest) = self.open.split_at_mut(index);
        let file = &mut rest[0];
        if let Some((samples, lines)) = file.earlier.take() {
            recall(&mut file.reader, samples, lines);
        } else if file.offset == 0
            && let Some(rotated) = before.iter().rfind(|other| other.path == file.path)
        {
            file.reader.go_on_from(&rotated.reader);
        }
        file
    }

    /// Opens the files that are new, and closes those that are done with. An error leaves the others open.
    pub fn refresh(&mut self, now: Time) -> Result<()> {
        let truncated = self.open.extract_if(.., |file| !file.is_intact());
        self.lost.extend(truncated.map(|file| file.position()));
        let mut result = Ok(());
        let mut positions = std::mem::take(&mut self.lost);
        positions.sort_by_key(|position| (position.last_used.is_none(), position.modified));
        let known_paths = BTreeSet::from_iter(positions.iter().map(|position| position.path.clone()));
        let mut newest_by_path = BTreeMap::new();
        for position in positions {
            let mut search = self.find_again(&position, &known_paths, now);
            // The file may have been renamed between the listing of its folder and its opening.
            if matches!(search, Ok(false)) {
                search = self.find_again(&position, &known_paths, now);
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
            file.opened_as = path.into();
            file.target = link_target(path);
            file.is_current = true;
            file.last_used = now;
        } else if self.lost.iter().all(|position| position.path != path) {
            let file =
                self.open_file(path, None, now).with_context(|| format!("cannot read {}", path.display()))?;
            self.open.push(Followed { is_current: true, is_catching_up: !self.has_searched, ..file });
        }
        Ok(())
    }

    /// Opens the file that has a position's bytes, under its old name, a rotated one, or a new one that the glob matches.
    /// Returns whether there is one.
    fn find_again(
        &mut self,
        position: &Position,
        known_paths: &BTreeSet<PathBuf>,
        now: Time,
    ) -> Result<bool> {
        if position.offset == 0 {
            return Ok(false);
        }
        let pattern = self.pattern.clone();
        let renamed = std::iter::once_with(|| matching_files(&pattern).unwrap_or_default())
            .flatten()
            .filter(|path| !known_paths.contains(path))
            .filter_map(|path| FileStamp::at(&path).map(|stamp| (path, stamp.modified())));
        for (path, modified) in self.unopened_relatives(position).into_iter().chain(renamed) {
            if modified < position.modified && path != position.path || self.is_open(&path) {
                continue;
            }
            match self.open_file(&path, Some(position), now) {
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
        let originals = [Some(&position.path), position.target.as_ref()];
        // Once a link points elsewhere, the files that it pointed to meanwhile are beside its old target.
        let new_target = link_target(&position.path);
        let old_target = position.target.as_ref().filter(|old| Some(*old) != new_target.as_ref());
        for (path, modified) in self.unopened_relatives(position) {
            let is_later_target = old_target.is_some_and(|old| is_in_series(old, &path));
            if modified > position.modified
                && (is_later_target
                    || rotated_from(&path).is_some_and(|original| originals.contains(&Some(&original))))
                && !self.is_copy_of_open_file(&path)
                && let Ok(file) = self.open_file(&path, None, now)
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
            |open: &Followed| Samples::read(&open.file, head.len() as u64).is_ok_and(|it| it.head == head);
        self.open.iter().any(begins_alike)
    }

    fn unopened_relatives(&self, position: &Position) -> Vec<(PathBuf, Time)> {
        let mut relatives = relatives_of(&position.path, false);
        let target = position.target.clone().or_else(|| link_target(&position.path));
        relatives.extend(target.iter().flat_map(|target| relatives_of(target, true)));
        relatives.retain(|(path, _)| !self.is_open(path));
        relatives
    }

    fn is_open(&self, path: &Path) -> bool {
        let identity = FileIdentity::at(path);
        self.open.iter().any(|file| Some(file.identity) == identity)
    }

    fn adopt(&mut self, file: Followed, position: &Position) {
        let (path, target) = (position.path.clone(), position.target.clone());
        self.open.push(Followed { path, target, is_catching_up: !self.has_searched, ..file });
    }
}
