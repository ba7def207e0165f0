//! Reads a list's files back, so that an answer about a list can rest on what is really in it.

use std::fmt::Display;
use std::io::{self, BufRead};

use ipnet::IpNet;

use crate::model::{NetworkText, parse_network};

/// What a line of a list tells its consumer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rule<'a> {
    Network(IpNet),
    /// A name without its subdomains, or any other value. Some formats write a URL without its scheme.
    Exact(&'a str),
    /// A name with its subdomains.
    Subtree(&'a str),
    /// A name that is let through with its subdomains, although a parent is listed.
    Exemption(&'a str),
}

impl Display for Rule<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Network(network) => NetworkText(*network).fmt(f),
            Self::Exact(text) | Self::Subtree(text) => f.write_str(text),
            Self::Exemption(name) => write!(f, "an exception for {name}"),
        }
    }
}

pub type RuleVisitor<'v> = &'v mut dyn FnMut(Rule<'_>);

/// Visits the rules on one line of a file that the format's `render` wrote. A line may have none.
pub type LineReader = fn(&str, RuleVisitor<'_>);

/// A file that a format writes beside its main file.
#[derive(Debug)]
pub struct Companion {
    /// The file's name is the main file's stem, followed by this.
    pub suffix: &'static str,
    pub read: LineReader,
}

pub fn each_rule(mut file: impl BufRead, read: LineReader, visit: RuleVisitor<'_>) -> io::Result<()> {
    let mut lines = Vec::new();
    loop {
        lines.clear();
        let buffered = file.fill_buf()?;
        lines.extend_from_slice(buffered);
        file.consume(lines.len());
        if lines.is_empty() {
            return Ok(());
        }
        file.read_until(b'\n', &mut lines)?;
        // Every value is ASCII, so only a remark can be changed here. The strict conversion is much the quicker one.
        let text = str::from_utf8(&lines).map_or_else(|_| String::from_utf8_lossy(&lines), Into::into);
        let mut start = 0;
        for end in
            memchr::memchr_iter(b'\n', text.as_bytes()).chain((!text.ends_with('\n')).then_some(text.len()))
        {
            read(text[start..end].trim_ascii(), visit);
            start = end + 1;
        }
    }
}

/// Reads a text that is one address, range or other value.
pub(super) fn value(text: &str, visit: RuleVisitor<'_>) {
    let may_be_address = text.ends_with(|c: char| c.is_ascii_digit()) || text.contains(':');
    match may_be_address.then(|| parse_network(text)).flatten() {
        Some(network) => visit(Rule::Network(network)),
        None if text.is_empty() => {}
        None => visit(Rule::Exact(text)),
    }
}

/// Reads a text that may be an address or a range, and ignores any other.
pub(super) fn network(text: Option<&str>, visit: RuleVisitor<'_>) {
    if let Some(network) = text.and_then(parse_network) {
        visit(Rule::Network(network));
    }
}

/// Returns the first cell of a CSV row, without its quotes.
pub(super) fn first_cell(row: &str) -> String {
    if !row.starts_with('"') {
        return row.split(',').next().unwrap_or_default().into();
    }
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(row.as_bytes());
    reader.records().flatten().next().and_then(|cells| cells.get(0).map(Into::into)).unwrap_or_default()
}
