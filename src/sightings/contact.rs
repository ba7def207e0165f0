//! Turns a chunk of log lines into contacts.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;

use super::lines::Chunk;
use crate::model::{Observable, Time, normalise_name};
use crate::parse::log::{Calendar, Facts, Format, LineKind, Parser, Value};
use crate::sys::text::is_undecodable;

/// No line of a chunk is skipped until this many have been recognised, so that it is known whether a log is understood.
pub const SAMPLED_LINES: u64 = 8;

/// What one line says about a contact with one value. Other lines may be about the same contact.
#[derive(Clone, Debug)]
pub struct Contact {
    pub value: Observable,
    /// This is an address or a valid name, so no log can put other text into an output.
    pub client: Option<String>,
    pub time: Option<Time>,
    pub blocked: Option<bool>,
    /// The line's number, from 1.
    pub line: u64,
    /// The indicators that may hold the value, the narrowest first.
    pub candidates: Vec<Observable>,
    /// Whether the value is the address that began the connection.
    pub is_origin: bool,
    pub(super) line_kind: LineKind,
    pub(super) exchange: u64,
}

#[derive(Clone, Debug, Default)]
pub struct LineCounts {
    pub by_format: BTreeMap<Format, u64>,
    /// The lines that were not parsed, because they name nothing that is wanted.
    pub skipped: u64,
    /// The lines that have no known format and no value. Blank lines are not counted.
    pub unrecognised: u64,
    pub too_long: u64,
    /// The lines that are not UTF-8. They are searched all the same.
    pub binary: u64,
    /// Those of them that have control characters too, and so are text in no other encoding either.
    pub junk: u64,
    /// The contacts whose client is neither an address nor a name.
    pub invalid_clients: u64,
}

impl LineCounts {
    pub fn recognised(&self) -> u64 {
        self.by_format.values().sum()
    }

    pub fn total(&self) -> u64 {
        self.recognised() + self.skipped + self.unrecognised + self.too_long
    }

    pub fn add(&mut self, other: &Self) {
        for (format, lines) in &other.by_format {
            *self.by_format.entry(*format).or_default() += lines;
        }
        self.skipped += other.skipped;
        self.unrecognised += other.unrecognised;
        self.too_long += other.too_long;
        self.binary += other.binary;
        self.junk += other.junk;
        self.invalid_clients += other.invalid_clients;
    }
}

/// Decides which values become contacts.
pub trait Selector {
    /// Returns an offset within each line that may have a wanted value, in order, or `None` if any line may.
    fn offsets_to_parse(&self, _lines: &[u8]) -> Option<Vec<usize>> {
        None
    }

    /// A quick test, before the value is normalised.
    fn may_want(&self, value: Value<'_>) -> bool;

    /// Returns the indicators that may hold the value, or `None` to leave it out.
    fn select(&self, value: &Observable) -> Option<Vec<Observable>>;
}

pub fn read_chunk(
    parser: &mut Parser,
    chunk: &Chunk,
    calendar: &Calendar,
    selector: &impl Selector,
) -> (Vec<Contact>, LineCounts) {
    let mut contacts = Vec::new();
    let mut counts = LineCounts { too_long: chunk.long_lines, ..LineCounts::default() };
    let mut offsets = selector.offsets_to_parse(&chunk.bytes).map(VecDeque::from);
    let mut recognised = 0;
    let mut start = 0;
    for (number, end) in (chunk.lines_before + 1..).zip(memchr::memchr_iter(b'\n', &chunk.bytes)) {
        let bytes = &chunk.bytes[start..end];
        start = end + 1;
        let is_wanted = offsets.as_mut().is_none_or(|offsets| take_before(offsets, end));
        // A line that begins with `#` may tell how to read the others.
        if !is_wanted && recognised >= SAMPLED_LINES && !bytes.starts_with(b"#") {
            counts.skipped += 1;
            continue;
        }
        let line = String::from_utf8_lossy(bytes);
        if is_undecodable(&line) {
            counts.binary += 1;
            counts.junk += u64::from(line.contains(|c: char| c.is_control() && !c.is_whitespace()));
        }
        // A file that was truncated under its writer has zero bytes before its first line.
        let line = line.trim_start_matches('\0').trim_end_matches(['\r', '\0', ' ']);
        let mut visit = |value: Value<'_>, facts: &Facts<'_>| {
            if selector.may_want(value)
                && let Some(value) = value.normalise()
                && let Some(candidates) = selector.select(&value)
            {
                let contact = Contact::new(value, candidates, facts, number, calendar);
                counts.invalid_clients += u64::from(contact.client.is_none() && !facts.client.is_empty());
                contacts.push(contact);
            }
        };
        match parser.parse(line, number, &mut visit) {
            Some(format) => {
                *counts.by_format.entry(format).or_default() += 1;
                recognised += 1;
            }
            None => counts.unrecognised += u64::from(!line.trim_ascii().is_empty()),
        }
    }
    (contacts, counts)
}

/// Removes the offsets before `end`, and returns whether there were any.
fn take_before(offsets: &mut VecDeque<usize>, end: usize) -> bool {
    std::iter::from_fn(|| offsets.pop_front_if(|offset| *offset < end)).count() > 0
}

impl Contact {
    fn new(
        value: Observable,
        candidates: Vec<Observable>,
        facts: &Facts<'_>,
        line: u64,
        calendar: &Calendar,
    ) -> Self {
        let mut exchange = DefaultHasher::new();
        facts.exchange.hash(&mut exchange);
        Self {
            value,
            client: valid_client(facts.client),
            time: facts.time.read(calendar),
            blocked: facts.blocked,
            line,
            candidates,
            is_origin: facts.is_origin,
            line_kind: facts.line_kind,
            exchange: exchange.finish(),
        }
    }
}

fn valid_client(text: &str) -> Option<String> {
    // A link-local address may name its interface, as in `fe80::1%eth0`.
    let address = text.split_once('%').map_or(text, |(address, _)| address);
    match address.parse::<IpAddr>() {
        Ok(address) => Some(address.to_canonical().to_string()),
        Err(_) if text.is_ascii() && text.starts_with(|c: char| c.is_ascii_alphanumeric()) => {
            normalise_name(text)
        }
        Err(_) => None,
    }
}
