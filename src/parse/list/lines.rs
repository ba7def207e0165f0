//! Reads text a line at a time, within the limit on a line's length.

use std::io::{BufRead, Read};

use anyhow::{Result, ensure};

const MAX_LINE_BYTES: u64 = 1 << 20;

pub struct Lines<R> {
    input: R,
    /// The number of the line that was read last, from 1.
    pub number: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, number: 0 }
    }

    /// Replaces `text` with the next line and its line break. Returns false at the end.
    pub fn read(&mut self, text: &mut String) -> Result<bool> {
        text.clear();
        self.append(text)
    }

    /// Like [`Self::read`], for a row that goes on in the next line.
    pub fn append(&mut self, text: &mut String) -> Result<bool> {
        self.number += 1;
        let length = self.input.by_ref().take(MAX_LINE_BYTES).read_line(text)?;
        ensure!((text.len() as u64) < MAX_LINE_BYTES, "line {} is longer than 1 MiB", self.number);
        Ok(length > 0)
    }
}

/// What a line in one of the line-based syntaxes asks for.
#[derive(Debug, PartialEq)]
pub enum Rule<'a> {
    Block(Vec<&'a str>),
    /// The names must not be blocked.
    Exempt(Vec<&'a str>),
    /// The names resolve to this address, which blocks them if the address is a sinkhole.
    Map(std::net::IpAddr, Vec<&'a str>),
    /// The line is a rule that blocks no whole value, for this reason.
    Ignored(&'static str),
    /// The line is part of the syntax, but is not a row.
    Preamble,
}

/// Whether a trimmed line is a comment.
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
