//! Keyed lines that wait their turn: in memory while they are few, and in an unnamed file after that.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use tempfile::SpooledTempFile;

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

pub struct Spool(BufWriter<SpooledTempFile>);

impl Spool {
    pub fn new(folder: &Path) -> Self {
        Self(BufWriter::with_capacity(4 * BUFFER_BYTES, tempfile::spooled_tempfile_in(1 << 20, folder)))
    }

    /// `parts` make up a line whose key is `key_length` long.
    pub fn push(&mut self, key_length: usize, parts: &[&[u8]]) -> io::Result<()> {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        self.0.write_all(&(length as u32).to_ne_bytes())?;
        self.0.write_all(&(key_length as u32).to_ne_bytes())?;
        parts.iter().try_for_each(|part| self.0.write_all(part))
    }

    pub fn into_lines(self) -> io::Result<Lines> {
        let mut file = self.0.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        Ok(Lines(BufReader::with_capacity(BUFFER_BYTES, file)))
    }
}

pub struct Lines(BufReader<SpooledTempFile>);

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
