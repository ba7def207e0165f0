//! Cuts a stream of bytes into chunks of whole lines, in bounded memory.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

pub const MAX_LINE_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 128 << 10;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Returns a log's bytes, which are decompressed if need be.
pub fn decompressed(log: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut log = BufReader::new(log);
    let is_gzip = log.fill_buf()?.starts_with(&GZIP_MAGIC);
    Ok(if is_gzip { Box::new(MultiGzDecoder::new(log)) } else { Box::new(log) })
}

#[derive(Default)]
pub struct Chunk {
    /// Each line ends in a line feed.
    pub bytes: Vec<u8>,
    /// The number of lines before these.
    pub lines_before: u64,
    /// How many lines were left out, just before these, for their length.
    pub long_lines: u64,
    /// How many bytes of the stream the chunk stands for.
    pub stream_bytes: u64,
}

#[derive(Default)]
pub struct Splitter {
    /// The beginning of a line whose end has not been read yet.
    partial: Vec<u8>,
    /// How much has been thrown away of a line that is too long.
    discarded: u64,
    lines: u64,
}

impl Splitter {
    /// Numbers the lines as if this many had come before.
    pub fn after(lines: u64) -> Self {
        Self { lines, ..Self::default() }
    }

    /// Reads once, and returns the lines that are whole now, if any. Returns `None` at the end of the stream.
    pub fn read(&mut self, stream: &mut dyn Read) -> io::Result<Option<Chunk>> {
        let kept = self.partial.len();
        self.partial.resize(kept + CHUNK_BYTES, 0);
        let read = stream.read(&mut self.partial[kept..]);
        self.partial.truncate(kept + read.as_ref().map_or(0, |length| *length));
        Ok((read? > 0).then(|| self.take_lines(kept)))
    }

    /// Returns the last line of a stream that does not end in a line feed.
    pub fn finish(&mut self) -> Chunk {
        if self.partial.is_empty() && self.discarded == 0 {
            return Chunk::default();
        }
        self.partial.push(b'\n');
        let chunk = self.take_lines(self.partial.len() - 1);
        Chunk { stream_bytes: chunk.stream_bytes - 1, ..chunk }
    }

    /// The first `searched` bytes are known to have no line feed.
    fn take_lines(&mut self, searched: usize) -> Chunk {
        let mut line_ends =
            memchr::memchr_iter(b'\n', &self.partial[searched..]).map(|index| searched + index + 1);
        let Some(first_end) = line_ends.next() else {
            if self.discarded > 0 || self.partial.len() > MAX_LINE_BYTES {
                self.discarded += self.partial.len() as u64;
                self.partial.clear();
            }
            return Chunk::default();
        };
        let last_end = line_ends.next_back().unwrap_or(first_end);
        let rest = self.partial.split_off(last_end);
        let mut bytes = std::mem::replace(&mut self.partial, rest);
        let stream_bytes = self.discarded + bytes.len() as u64;
        let is_too_long = std::mem::take(&mut self.discarded) > 0 || first_end - 1 > MAX_LINE_BYTES;
        if is_too_long {
            bytes.drain(..first_end);
        }
        let lines_before = self.lines + u64::from(is_too_long);
        self.lines = lines_before + memchr::memchr_iter(b'\n', &bytes).count() as u64;
        Chunk { bytes, lines_before, long_lines: is_too_long.into(), stream_bytes }
    }
}
