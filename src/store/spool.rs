//! Keyed lines that wait their turn: in memory while they are few, and in an unnamed file after that.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use tempfile::SpooledTempFile;

use super::locked;

const BUFFER_BYTES: usize = 64 << 10;

/// A key, a tab and the rest. Keys hold no control characters, so lines sort by key exactly as SQLite does.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Line {
    opening: Opening,
    text: String,
    key_length: usize,
}

impl Line {
    pub fn key(&self) -> &str {
        &self.text[..self.key_length]
    }

    pub fn rest(&self) -> &str {
        &self.text[self.key_length + 1..]
    }

    pub fn replace_rest(&mut self, rest: &str) {
        self.text.replace_range(self.key_length + 1.., rest);
    }
}

/// A line's first bytes as a number, which decides nearly every comparison without a look at its text.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Opening(u128);

impl Opening {
    pub fn of(text: &[u8]) -> Self {
        let padded = || std::array::from_fn(|index| text.get(index).copied().unwrap_or(0));
        Self(u128::from_be_bytes(text.first_chunk().copied().unwrap_or_else(padded)))
    }
}

pub struct Spool {
    file: BufWriter<SpooledTempFile>,
    /// Where each part begins.
    starts: Vec<u64>,
}

impl Spool {
    pub fn new(folder: &Path) -> Self {
        let file = tempfile::spooled_tempfile_in(1 << 20, folder);
        Self { file: BufWriter::with_capacity(4 * BUFFER_BYTES, file), starts: Vec::new() }
    }

    /// `pieces` make up a line whose key is `key_length` long.
    pub fn push(&mut self, key_length: usize, pieces: &[&[u8]]) -> io::Result<()> {
        let length: usize = pieces.iter().map(|piece| piece.len()).sum();
        self.file.write_all(&(length as u32).to_ne_bytes())?;
        self.file.write_all(&(key_length as u32).to_ne_bytes())?;
        pieces.iter().try_for_each(|piece| self.file.write_all(piece))
    }

    /// Begins a part that can be read on its own. However many there are, they take one descriptor.
    pub fn begin_part(&mut self) -> io::Result<()> {
        self.file.stream_position().map(|start| self.starts.push(start))
    }

    pub fn into_parts(mut self) -> io::Result<Vec<Lines>> {
        self.begin_part()?;
        let file = Arc::new(Mutex::new(self.file.into_inner().map_err(io::IntoInnerError::into_error)?));
        Ok(self.starts.array_windows().map(|[start, end]| Part::lines(file.clone(), *start..*end)).collect())
    }

    pub fn into_lines(self) -> io::Result<Lines> {
        let file = self.file.into_inner().map_err(io::IntoInnerError::into_error)?;
        Ok(Part::lines(Arc::new(Mutex::new(file)), 0..u64::MAX))
    }
}

struct Part {
    file: Arc<Mutex<SpooledTempFile>>,
    unread: Range<u64>,
}

impl Part {
    fn lines(file: Arc<Mutex<SpooledTempFile>>, unread: Range<u64>) -> Lines {
        Lines(BufReader::with_capacity(BUFFER_BYTES, Self { file, unread }))
    }
}

impl Read for Part {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = locked(&self.file);
        file.seek(SeekFrom::Start(self.unread.start))?;
        let read = (&mut *file).take(self.unread.end - self.unread.start).read(buffer)?;
        self.unread.start += read as u64;
        Ok(read)
    }
}

pub struct Lines(BufReader<Part>);

impl Lines {
    /// Replaces `line` with the next one, and returns whether there was one.
    pub fn next_into(&mut self, line: &mut Line) -> io::Result<bool> {
        if self.0.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let (length, key_length) = (self.number()?, self.number()?);
        let mut bytes = std::mem::take(&mut line.text).into_bytes();
        bytes.resize(length, 0);
        self.0.read_exact(&mut bytes)?;
        let opening = Opening::of(&bytes);
        *line = Line { opening, text: String::from_utf8(bytes).map_err(io::Error::other)?, key_length };
        Ok(true)
    }

    fn number(&mut self) -> io::Result<usize> {
        let mut bytes = [0; 4];
        self.0.read_exact(&mut bytes).map(|()| u32::from_ne_bytes(bytes) as usize)
    }
}
