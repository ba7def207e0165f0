//! Cuts a stream of bytes into chunks of whole records, in bounded memory. In most logs, a record is a line.

use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use flate2::bufread::MultiGzDecoder;
use liblzma::bufread::XzDecoder;
use liblzma::stream::{CONCATENATED, Stream};

use crate::parse::log::{Framing, Parser};

pub const MAX_LINE_BYTES: usize = 1 << 20;
const CHUNK_BYTES: usize = 128 << 10;
/// This is enough for `xz -9`.
const MAX_XZ_MEMORY_BYTES: u64 = 128 << 20;
/// The files that [`decompressed`] unpacks end like this.
pub const UNPACKED_ENDINGS: [&str; 3] = [".gz", ".xz", ".zst"];

/// Returns a log's bytes, which are decompressed if need be.
pub fn decompressed(log: impl Read + Send + 'static) -> io::Result<Box<dyn Read + Send>> {
    let mut log = BufReader::new(log);
    Ok(match log.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(log)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(log)?)
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Box::new(XzDecoder::new_stream(
            log,
            Stream::new_stream_decoder(MAX_XZ_MEMORY_BYTES, CONCATENATED)?,
        )),
        _ => Box::new(log),
    })
}

#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// Where the records are in `bytes`. This is `None` if each is a line, and ends in a line feed.
    pub records: Option<Vec<Range<usize>>>,
    /// The number of lines before these.
    pub lines_before: u64,
    /// How many lines were left out, just before these, for their length.
    pub long_lines: u64,
    /// How many bytes of the stream the chunk stands for.
    pub stream_bytes: u64,
}

impl Chunk {
    /// Visits each record, with the number of the line on which it begins.
    pub fn each_record(&self, mut visit: impl FnMut(Range<usize>, u64)) {
        let (mut counted, mut line) = (0, self.lines_before + 1);
        let Some(records) = &self.records else {
            for (line, end) in (line..).zip(memchr::memchr_iter(b'\n', &self.bytes)) {
                visit(std::mem::replace(&mut counted, end + 1)..end, line);
            }
            return;
        };
        for record in records {
            line += count_lines(&self.bytes[std::mem::replace(&mut counted, record.start)..record.start]);
            visit(record.clone(), line);
        }
    }
}

#[derive(Default)]
pub struct Splitter {
    /// Knows which first lines are the headers of tables.
    parser: Parser,
    /// This is `None` until enough of the log has been read to tell.
    framing: Option<Framing>,
    /// The beginning of a record whose end has not been read yet.
    partial: Vec<u8>,
    /// How much has been thrown away of a line that is too long.
    discarded: u64,
    lines: u64,
}

impl Splitter {
    /// Numbers the lines as if this many had come before. `head` has the log's first bytes, if those have been read.
    pub fn new(parser: &Parser, lines: u64, head: &[u8]) -> Self {
        Self { parser: parser.fresh(), framing: parser.framing(head), lines, ..Self::default() }
    }

    /// Splits a stream that has no beginning. A line's number may name its query, so each run begins at another.
    pub fn of_lines() -> Self {
        Self { framing: Some(Framing::Lines), lines: fastrand::u64(..u64::MAX / 2), ..Self::default() }
    }

    pub fn lines(&self) -> u64 {
        self.lines
    }

    /// Reads once, and returns the records that are whole now, if any. Returns `None` at the end of the stream.
    pub fn read(&mut self, stream: &mut dyn Read) -> io::Result<Option<Chunk>> {
        let kept = self.partial.len();
        self.partial.resize(kept + CHUNK_BYTES, 0);
        let read = stream.read(&mut self.partial[kept..]);
        self.partial.truncate(kept + read.as_ref().map_or(0, |length| *length));
        Ok((read? > 0).then(|| self.take(kept)))
    }

    /// Returns the last record of a stream, which may lack its end.
    pub fn finish(&mut self) -> Chunk {
        let has_text = self.partial.iter().any(|byte| matches!(byte, b'.' | b'0'..=b'9'));
        if self.framing.is_some_and(|framing| framing != Framing::Lines) {
            return self
                .take_records(Vec::from_iter(has_text.then_some(0..self.partial.len())), self.partial.len());
        }
        if self.partial.is_empty() && self.discarded == 0 {
            return Chunk::default();
        }
        self.partial.push(b'\n');
        let chunk = self.take_lines(0);
        Chunk { stream_bytes: chunk.stream_bytes - 1, ..chunk }
    }

    /// The first `searched` bytes were there at the last call.
    fn take(&mut self, searched: usize) -> Chunk {
        let searched = if self.framing.is_some() { searched } else { 0 };
        self.framing = self.framing.or_else(|| self.parser.framing(&self.partial));
        let Some(framing) = self.framing.or((self.partial.len() > MAX_LINE_BYTES).then_some(Framing::Lines))
        else {
            return Chunk::default();
        };
        let Some(found) = framing.records(&self.partial) else { return self.take_lines(searched) };
        if self.partial.len() - found.end <= MAX_LINE_BYTES {
            return self.take_records(found.ranges, found.end);
        }
        // An object that is too long for a record is a document, whose array has the records.
        if let Some(items) = found.open_array {
            let more = framing.records(&self.partial[items..]).unwrap_or_default();
            let more_ranges = more.ranges.iter().map(|range| range.start + items..range.end + items);
            return self
                .take_records(found.ranges.into_iter().chain(more_ranges).collect(), items + more.end);
        }
        let chunk = self.take_records(found.ranges, self.partial.len() - 1);
        // The next search must know whether it starts inside a string.
        self.partial = vec![if found.ends_in_string && framing == Framing::Json { b'"' } else { b' ' }];
        Chunk { long_lines: 1, ..chunk }
    }

    fn take_records(&mut self, records: Vec<Range<usize>>, end: usize) -> Chunk {
        let rest = self.partial.split_off(end);
        let bytes = std::mem::replace(&mut self.partial, rest);
        let lines_before = self.lines;
        self.lines += count_lines(&bytes);
        Chunk { bytes, records: Some(records), lines_before, long_lines: 0, stream_bytes: end as u64 }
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
        self.lines = lines_before + count_lines(&bytes);
        Chunk { bytes, records: None, lines_before, long_lines: is_too_long.into(), stream_bytes }
    }
}

pub fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}
