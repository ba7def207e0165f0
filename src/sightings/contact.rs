//! Turns a chunk of a log into contacts.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;

use super::LineCounts;
use super::lines::Chunk;
use crate::model::{Observable, Time, normalise_name};
use crate::parse::log::{Calendar, Facts, LineKind, Parser, Value};
use crate::protect::is_local;
use crate::sys::text::{Encoding, is_undecodable, printable};

/// At least this many records of each chunk are parsed, so that it is known how much of a log is understood.
const SAMPLED_RECORDS: u64 = 2;
const MAX_USER_CHARS: usize = 128;
const MAX_TEXT_BYTES: usize = 8 << 10;

/// What one record says about a contact with one value. Other records may be about the same contact.
#[derive(Clone, Debug)]
pub struct Contact {
    pub value: Observable,
    /// This is an address or a valid name, so no log can put other text into an output.
    pub client: Option<String>,
    /// The client's host name, if `client` is its address.
    pub client_name: Option<String>,
    pub user: Option<String>,
    pub time: Option<Time>,
    pub blocked: Option<bool>,
    /// The number of the line on which the record begins, from 1.
    pub line: u64,
    /// The record, up to a limit, if the selector wants it.
    pub text: Option<Arc<str>>,
    /// The indicators that may hold the value, the narrowest first.
    pub candidates: Vec<Observable>,
    /// Whether the value is the address that began the connection.
    pub is_origin: bool,
    /// No other record has this number, in this log or another.
    pub(super) record: u64,
    pub(super) line_kind: LineKind,
    pub(super) exchange: u64,
    pub(super) repeats: u64,
}

/// Decides which values become contacts.
pub trait Selector {
    /// Whether a contact is to have the text of its record.
    const WANTS_TEXT: bool = false;

    /// Returns an offset within each line that may have a wanted value, in order, or `None` if any line may.
    fn offsets_to_parse(&self, _chunk: &Chunk) -> Option<Vec<usize>> {
        None
    }

    /// A quick test, before the value is normalised.
    fn may_want(&self, value: Value<'_>) -> bool;

    /// Returns the indicators that may hold the value, or `None` to leave it out.
    fn select(&self, value: &Observable) -> Option<Vec<Observable>>;
}

/// Reads the chunks of one log in order.
pub struct ChunkReader {
    parser: Parser,
    encoding: Encoding,
    /// Each reader starts at a random number, so that the records of two logs are never taken for one.
    next_record: u64,
    /// No record is skipped before one is understood, so a sample never condemns a log.
    has_understood: bool,
}

impl ChunkReader {
    pub fn new(parser: &Parser, encoding: Encoding) -> Self {
        Self {
            parser: parser.fresh(),
            encoding,
            next_record: fastrand::u64(..u64::MAX / 2),
            has_understood: false,
        }
    }

    pub fn go_on_from(&mut self, rotated: &Self) {
        self.parser.go_on_from(&rotated.parser);
    }

    pub fn read<S: Selector>(
        &mut self,
        chunk: &Chunk,
        calendar: &Calendar,
        selector: &S,
    ) -> (Vec<Contact>, LineCounts) {
        let mut contacts = Vec::new();
        let mut counts = LineCounts { too_long: chunk.long_lines, ..LineCounts::default() };
        // The lines with a hit are no fair sample of the others.
        let mut sample = LineCounts::default();
        let mut skipped = 0;
        let mut offsets = selector.offsets_to_parse(chunk).map(VecDeque::from);
        chunk.each_record(|range, line| {
            let is_wanted = offsets.as_mut().is_none_or(|offsets| take_before(offsets, range.end));
            let bytes = &chunk.bytes[range];
            // A line that begins with `#` may tell how to read the others.
            let is_sample = !is_wanted && !bytes.starts_with(b"#");
            if is_sample && self.has_understood && sample.total() >= SAMPLED_RECORDS {
                skipped += 1;
                return;
            }
            let counts = if is_sample { &mut sample } else { &mut counts };
            let text = self.encoding.decode_line(bytes);
            if is_undecodable(&text) {
                counts.binary += 1;
                counts.junk += u64::from(text.contains(|c: char| c.is_control() && !c.is_whitespace()));
            }
            // A file that was truncated under its writer has zero bytes before its first line.
            let text = text.trim_start_matches('\0').trim_end_matches(['\r', '\n', '\0', ' ']);
            if text.trim_ascii_start().is_empty() {
                return;
            }
            self.next_record += 1;
            let mut kept_text: Option<Arc<str>> = None;
            let mut visit = |value: Value<'_>, facts: &Facts<'_>| {
                if selector.may_want(value)
                    && let Some(value) = value.normalise()
                    && let Some(candidates) = selector.select(&value)
                {
                    let mut contact = Contact::new(value, candidates, facts, line, calendar);
                    contact.record = self.next_record;
                    if S::WANTS_TEXT {
                        let start = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
                        contact.text = Some(kept_text.get_or_insert_with(|| Arc::from(start)).clone());
                    }
                    counts.invalid_clients += u64::from(contact.client.is_none() && !facts.client.is_empty());
                    contacts.push(contact);
                }
            };
            let format = self.parser.parse(text, line, &mut visit);
            counts.count(format);
            self.has_understood |= counts.understood() > 0;
        });
        counts.add_sample(&sample, skipped);
        (contacts, counts)
    }
}

/// Removes the offsets before `end`, and returns whether there were any.
fn take_before(offsets: &mut VecDeque<usize>, end: usize) -> bool {
    std::iter::from_fn(|| offsets.pop_front_if(|offset| *offset < end)).count() > 0
}

impl Contact {
    /// Whether the value is only the address of the machine here that began the contact.
    pub fn is_from_local_address(&self) -> bool {
        self.is_origin && self.value.network().is_some_and(|network| is_local(network.addr()))
    }

    fn new(
        value: Observable,
        candidates: Vec<Observable>,
        facts: &Facts<'_>,
        line: u64,
        calendar: &Calendar,
    ) -> Self {
        let client = valid_client(facts.client);
        Self {
            value,
            client_name: valid_client(facts.client_name).filter(|name| Some(name) != client.as_ref()),
            client,
            user: Some(printable(facts.user, MAX_USER_CHARS)).filter(|user| !user.is_empty()),
            text: None,
            record: 0,
            repeats: facts.repeats.map_or(1, u64::from),
            time: facts.time.read(calendar),
            blocked: facts.blocked,
            line,
            candidates,
            is_origin: facts.is_origin,
            line_kind: facts.line_kind,
            exchange: facts.exchange.digest(),
        }
    }
}

fn valid_client(text: &str) -> Option<String> {
    if text.is_empty() {
        return None;
    }
    // A link-local address may name its interface, as in `fe80::1%eth0`.
    let address = text.split_once('%').map_or(text, |(address, _)| address);
    match address.parse::<IpAddr>() {
        // Only one spelling of an IPv4 address parses.
        Ok(IpAddr::V4(_)) => Some(address.into()),
        Ok(address) => Some(address.to_canonical().to_string()),
        Err(_) if text.is_ascii() && text.starts_with(|c: char| c.is_ascii_alphanumeric()) => {
            normalise_name(text)
        }
        Err(_) => None,
    }
}
