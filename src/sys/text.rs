//! Text files as people really save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

const MAX_BYTES: u64 = 64 << 20;

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "{} is larger than 64 MiB", path.display());
    Ok(decode(&bytes))
}

/// Decodes UTF-8, UTF-16 or Windows-1252, and ends every line with a line feed alone.
pub fn decode(bytes: &[u8]) -> String {
    // Reading from memory cannot fail.
    std::io::read_to_string(Tidy::new(bytes, encoding_of(bytes))).unwrap_or_default().replace('\u{feff}', "")
}

/// Like [`decode`], as it is read. The encoding is told from the first 64 KiB.
pub fn decoder(mut bytes: impl Read) -> std::io::Result<impl Read> {
    let mut start = Vec::new();
    bytes.by_ref().take(64 << 10).read_to_end(&mut start)?;
    let encoding = encoding_of(&start);
    Ok(Tidy::new(std::io::Cursor::new(start).chain(bytes), encoding))
}

struct Tidy<R> {
    text: DecodeReaderBytes<R, Vec<u8>>,
    after_return: bool,
}

impl<R: Read> Tidy<R> {
    fn new(bytes: R, encoding: &'static Encoding) -> Self {
        Self {
            text: DecodeReaderBytesBuilder::new().encoding(Some(encoding)).strip_bom(true).build(bytes),
            after_return: false,
        }
    }
}

impl<R: Read> Read for Tidy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let (read, mut kept) = (self.text.read(buffer)?, 0);
            for index in 0..read {
                let byte = buffer[index];
                let ends_a_pair = std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n';
                // DOS tools end a file with Ctrl-Z.
                if !ends_a_pair && byte != 0x1a {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}

/// The encoding of a file that begins with these bytes.
fn encoding_of(start: &[u8]) -> &'static Encoding {
    match (Encoding::for_bom(start), start) {
        (Some((encoding, _)), _) => encoding,
        (None, [1..=255, 0, ..]) => UTF_16LE,
        (None, [0, 1..=255, ..]) => UTF_16BE,
        _ if str::from_utf8(start).is_err_and(|error| error.error_len().is_some()) => WINDOWS_1252,
        _ => UTF_8,
    }
}

/// Outside text made safe for a terminal or a log: one line, no control codes, at most `max` characters.
pub fn printable(text: &str, max: usize) -> String {
    let reorders = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut chars = text.trim().chars().map(|c| if c.is_control() || reorders(c) { ' ' } else { c });
    let mut line: String = chars.by_ref().take(max).collect();
    if chars.next().is_some() {
        line.push('…');
    }
    line
}

/// Such as `1 event` or `3 events`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => match noun.strip_suffix("ry") {
            Some(stem) => format!("{number} {stem}ries"),
            None => format!("{number} {noun}s"),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let utf16: Vec<u8> = "café\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let marked = [&[0xff, 0xfe], &utf16[..]].concat();
        for bytes in ["café\n".as_bytes(), "\u{feff}café\r\n".as_bytes(), b"caf\xe9\r", &utf16, &marked] {
            assert_eq!(decode(bytes), "café\n");
        }
    }
}
