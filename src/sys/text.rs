//! Decodes text files in the common encodings, and formats text for messages.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

const MAX_FILE_BYTES: u64 = 64 << 20;
/// How much of a stream is read to detect its encoding.
const PREVIEW_BYTES: u64 = 64 << 10;
const BYTE_ORDER_MARK: char = '\u{feff}';
/// DOS tools end a file with this byte.
const CTRL_Z: u8 = 0x1a;

/// Reads a whole file and decodes the contents with [`decode`].
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{} is larger than 64 MiB", path.display());
    Ok(decode(&bytes))
}

/// Decodes UTF-8, UTF-16 or Windows-1252, and turns every line ending into a line feed.
pub fn decode(bytes: &[u8]) -> String {
    let reader = NormalisingReader::new(bytes, detect_encoding(bytes));
    // Reading from memory cannot fail.
    std::io::read_to_string(reader).unwrap_or_default().replace(BYTE_ORDER_MARK, "")
}

/// Returns a reader that decodes a stream as [`decode`] does.
pub fn decoder(mut bytes: impl Read) -> std::io::Result<impl Read> {
    let mut preview = Vec::new();
    bytes.by_ref().take(PREVIEW_BYTES).read_to_end(&mut preview)?;
    let encoding = detect_encoding(&preview);
    Ok(NormalisingReader::new(std::io::Cursor::new(preview).chain(bytes), encoding))
}

/// Decodes to UTF-8, turns CRLF and CR into LF, and drops Ctrl-Z.
struct NormalisingReader<R> {
    decoded: DecodeReaderBytes<R, Vec<u8>>,
    previous_was_cr: bool,
}

impl<R: Read> NormalisingReader<R> {
    fn new(bytes: R, encoding: &'static Encoding) -> Self {
        Self {
            decoded: DecodeReaderBytesBuilder::new().encoding(Some(encoding)).strip_bom(true).build(bytes),
            previous_was_cr: false,
        }
    }
}

impl<R: Read> Read for NormalisingReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let length = self.decoded.read(buffer)?;
            if !self.previous_was_cr && memchr::memchr2(b'\r', CTRL_Z, &buffer[..length]).is_none() {
                return Ok(length);
            }
            let mut kept = 0;
            for index in 0..length {
                let byte = buffer[index];
                let ends_crlf = self.previous_was_cr && byte == b'\n';
                self.previous_was_cr = byte == b'\r';
                if !ends_crlf && byte != CTRL_Z {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            // Returning 0 means the end of the input, so read again if every byte was dropped.
            if kept > 0 || length == 0 {
                return Ok(kept);
            }
        }
    }
}

/// Guesses the encoding of a file from its first bytes.
fn detect_encoding(start: &[u8]) -> &'static Encoding {
    if let Some((encoding, _)) = Encoding::for_bom(start) {
        return encoding;
    }
    match start {
        [1..=255, 0, ..] => UTF_16LE,
        [0, 1..=255, ..] => UTF_16BE,
        // An error without a length only means that `start` ends in the middle of a character.
        _ if str::from_utf8(start).is_err_and(|error| error.error_len().is_some()) => WINDOWS_1252,
        _ => UTF_8,
    }
}

/// Makes untrusted text safe for a terminal or a log. The result is one line without control characters, and is cut
/// off after `max_chars`.
pub fn printable(text: &str, max_chars: usize) -> String {
    let mut chars = text.trim().chars().map(|c| if is_control_or_bidi(c) { ' ' } else { c });
    let mut line: String = chars.by_ref().take(max_chars).collect();
    if chars.next().is_some() {
        line.push('…');
    }
    line
}

/// Matches the control characters, Unicode's line and paragraph separators, and its bidirectional controls. On a screen,
/// each can make a text look like another.
pub fn is_control_or_bidi(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Formats a number with its noun, such as `1 event` or `3 events`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => match noun.strip_suffix("ry") {
            Some(stem) => format!("{number} {stem}ries"),
            None => format!("{number} {noun}s"),
        },
    }
}

/// Writes a share from 0 to 1. Rounding must not make a few look like none, or most look like all.
pub fn percent(share: Option<f64>) -> String {
    match share.map(|share| share * 100.0) {
        None => "-".into(),
        Some(percent) if percent > 0.0 && percent < 1.0 => "<1%".into(),
        Some(percent) if percent > 99.0 && percent < 100.0 => ">99%".into(),
        Some(percent) => format!("{percent:.0}%"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let utf16: Vec<u8> = "café\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        let with_bom = [&[0xff, 0xfe], &utf16[..]].concat();
        for bytes in ["café\n".as_bytes(), "\u{feff}café\r\n".as_bytes(), b"caf\xe9\r", &utf16, &with_bom] {
            assert_eq!(decode(bytes), "café\n");
        }
    }
}
