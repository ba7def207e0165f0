//! Reads decoded text a line at a time, within a limit on a line's length. A line ends in LF, CRLF or CR.

use std::io::BufRead;

use anyhow::{Result, ensure};

pub struct Lines<R> {
    input: R,
    bytes: Vec<u8>,
    pub max_mib: usize,
    /// The number of the line that was read last, from 1.
    pub number: u64,
    /// The last line, if no line break follows it.
    pub unended: Option<String>,
    /// Such a line is left out if this is true of it.
    pub is_withheld: fn(&str) -> bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, bytes: Vec::new(), max_mib: 1, number: 0, unended: None, is_withheld: |_| false }
    }

    /// Replaces `text` with the next line and a line feed. Returns false at the end.
    pub fn read(&mut self, text: &mut String) -> Result<bool> {
        text.clear();
        self.append(text)
    }

    /// Like [`Self::read`], for a row that goes on in the next line.
    pub fn append(&mut self, text: &mut String) -> Result<bool> {
        self.bytes.clear();
        let line_break = loop {
            let buffer = self.input.fill_buf()?;
            let length = memchr::memchr2(b'\n', b'\r', buffer).unwrap_or(buffer.len());
            let line_break = buffer.get(length).copied();
            self.bytes.extend_from_slice(&buffer[..length]);
            self.input.consume(length + usize::from(line_break.is_some()));
            let fits = text.len() + self.bytes.len() < self.max_mib << 20;
            ensure!(fits, "line {} is longer than {} MiB", self.number + 1, self.max_mib);
            if line_break.is_some() || length == 0 {
                break line_break;
            }
        };
        // Files that were joined have a byte-order mark at the start of each.
        let line = str::from_utf8(&self.bytes)?.trim_start_matches('\u{feff}');
        match line_break {
            Some(b'\r') if self.input.fill_buf()?.starts_with(b"\n") => self.input.consume(1),
            Some(_) => {}
            None if line.is_empty() || (self.is_withheld)(self.unended.insert(line.into())) => {
                return Ok(false);
            }
            None => {}
        }
        self.number += 1;
        text.extend([line, "\n"]);
        Ok(true)
    }
}

/// Whether a trimmed line of a feed is a comment.
pub fn is_comment(line: &str) -> bool {
    line.starts_with(['#', '!'])
        || line.starts_with("//")
        || line.starts_with("; ")
        || line == ";"
        || line.starts_with("sep=")
}

/// Returns the line without a `#` comment at its end.
pub fn without_comment(line: &str) -> &str {
    let comment = line.match_indices('#').find(|(offset, _)| line[..*offset].ends_with(char::is_whitespace));
    comment.map_or(line, |(offset, _)| line[..offset].trim_end())
}
