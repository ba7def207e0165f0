//! Finds the few lines of a chunk that may name an indicator, so that `match` need not parse the others.
//!
//! It knows no format. It looks up every word that could be a value, and passes any line that it is unsure of. Every
//! name and IPv4 address has a dot, and every hash and IPv6 address is a run of hex digits and colons.
//!
//! It must know every escape that a reader undoes, or `match` would miss the value.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::Range;

use super::index::{Index, hash_text};
use super::marks::{Classes, Marks};
use crate::parse::log::{MAX_NAME_BYTES, addresses_in_word, parse_ipv4, take_labels};

/// An IPv6 address without `::` is at least this long.
const SHORTEST_FULL_IPV6: usize = "1:2:3:4:5:6:7:8".len();
const IPV6_GROUPS: usize = 8;
const SHORTEST_HASH: usize = 32;

/// Returns an offset within each record that must be parsed, in order.
pub fn offsets_to_parse(bytes: &[u8], index: &Index) -> Vec<usize> {
    let classes = Classes::of(bytes);
    let mut words = Words { bytes, ..Words::default() };
    each_run(&classes.in_name, &classes.dots, |word| words.add_dotted(word));
    each_run(&classes.hex_or_colon, &classes.colons.pairs(), |run| words.add_ipv6(run));
    each_run(&classes.hex_or_colon, &classes.hex_or_colon.full_bytes(), |run| words.add_hexadecimal(run));
    words.add_escapes(&classes.unusual);
    let Words { mut to_parse, addresses, hashes, .. } = words;
    // The index does not fit in the processor's cache. In a loop of their own, the look-ups wait for memory together.
    to_parse.extend(
        addresses.iter().filter(|(_, address)| index.knows_address(*address)).map(|(offset, _)| offset),
    );
    to_parse.extend(hashes.iter().filter(|(_, hash)| index.knows_text(*hash)).map(|(offset, _)| offset));
    to_parse.sort_unstable();
    to_parse
}

/// Visits each of the runs that has one of these marks in it.
fn each_run(runs: &Marks, marks: &Marks, mut visit: impl FnMut(Range<usize>)) {
    let mut searched = 0;
    while let Some(offset) = marks.next_from(searched) {
        let run = runs.run_around(offset);
        searched = run.end;
        visit(run);
    }
}

/// The words of a chunk that could be values, each with its offset.
#[derive(Default)]
struct Words<'a> {
    bytes: &'a [u8],
    addresses: Vec<(usize, IpAddr)>,
    /// The index's hashes of names, of their parents, and of files' hashes.
    hashes: Vec<(usize, u64)>,
    to_parse: Vec<usize>,
    lower_case: Vec<u8>,
}

impl Words<'_> {
    fn add_dotted(&mut self, Range { start, end }: Range<usize>) {
        let word = &self.bytes[start..end];
        if let Some(address) = parse_ipv4(word) {
            return self.addresses.push((start, address.into()));
        }
        // The word may follow an escaped line break or tab.
        if let ([.., b'\\'], [b'n' | b'r' | b't', _, ..]) = (&self.bytes[..start], word) {
            self.add_dotted(start + 1..end);
        }
        let word = if let [name @ .., b'.'] = word { name } else { word };
        let is_escaped = matches!(
            (self.bytes[..start].last(), self.bytes[start]),
            (Some(b'[' | b'(' | b'{'), b'.') | (Some(b'%'), _)
        );
        let is_plain = |byte: Option<&u8>| byte.is_none_or(u8::is_ascii_alphanumeric);
        if is_escaped || !is_plain(word.first()) || !is_plain(word.last()) {
            // Many such words are a full stop, an ellipsis or a file's ending.
            if is_escaped || word.iter().skip_while(|byte| **byte == b'.').any(|byte| *byte == b'.') {
                self.to_parse.push(start);
            }
            return;
        }
        let Some(last_dot) = word.iter().rposition(|byte| *byte == b'.') else { return };
        if word[last_dot + 1].is_ascii_digit() {
            // Most such words are decimal numbers. One with three dots may have an address inside it.
            if word[..last_dot].iter().filter(|byte| **byte == b'.').nth(1).is_some() {
                self.addresses.extend(addresses_in_word(word).map(|address| (start, address.into())));
            }
            return;
        }
        // tcpdump may write a port as its service's name.
        if word[0].is_ascii_digit() {
            self.addresses.extend(parse_ipv4(&word[..last_dot]).map(|address| (start, address.into())));
        }
        self.add_name(start, word);
    }

    fn add_name(&mut self, start: usize, word: &[u8]) {
        let Some(last_dot) = word.iter().rposition(|byte| *byte == b'.') else { return };
        if word.len() > MAX_NAME_BYTES {
            return self.to_parse.push(start);
        }
        let name = in_lower_case(word, &mut self.lower_case);
        self.hashes.push((start, hash_text(name)));
        for dot in (0..last_dot).filter(|offset| name[*offset] == b'.') {
            self.hashes.push((start, hash_text(&name[dot + 1..])));
        }
    }

    fn add_hexadecimal(&mut self, run: Range<usize>) {
        if run.len() < SHORTEST_FULL_IPV6 {
            return;
        }
        let mut pieces = 0;
        for piece in self.bytes[run.clone()].split(|byte| *byte == b':') {
            pieces += 1;
            if piece.len() >= SHORTEST_HASH {
                self.hashes.push((run.start, hash_text(in_lower_case(piece, &mut self.lower_case))));
            }
        }
        if pieces >= IPV6_GROUPS {
            self.add_ipv6(run);
        }
    }

    fn add_ipv6(&mut self, Range { start, end }: Range<usize>) {
        let joins = |byte: &u8| byte.is_ascii_alphabetic() || b".-_".contains(byte);
        let address =
            str::from_utf8(&self.bytes[start..end]).ok().and_then(|text| text.parse::<Ipv6Addr>().ok());
        // A port may follow after a dot, but then no other dot does.
        let has_port = matches!(self.bytes[end..], [b'.', b'0'..=b'9', ..])
            && self.bytes[end + 1..]
                .iter()
                .find(|byte| !byte.is_ascii_digit())
                .is_some_and(|byte| matches!(byte, b' ' | b':'));
        let neighbours = [self.bytes[..start].last(), self.bytes.get(end).filter(|_| !has_port)];
        match address.filter(|_| !neighbours.into_iter().flatten().any(joins)) {
            Some(address) => self.addresses.push((start, address.to_canonical())),
            None => self.to_parse.push(start),
        }
    }

    /// Finds the lines that may spell a value in a way that only their parser can read.
    fn add_escapes(&mut self, unusual: &Marks) {
        let mut searched = 0;
        while let Some(offset) = unusual.next_from(searched) {
            let rest = &self.bytes[offset..];
            searched = offset + 1;
            let is_escape = match rest {
                [b'\\', b'\\', ..] => {
                    searched += 1;
                    false
                }

                [
                    b'\\',
                    b'u',
                    b'0'..=b'9' | b'a'..=b'f' | b'A'..=b'F',
                    _,
                    _,
                    b'0'..=b'9' | b'a'..=b'f' | b'A'..=b'F',
                    ..,
                ] => true,
                [b'\\', b'b' | b'f', b'0'..=b'9' | b':', ..] => true,
                [b'(', b'1'..=b'9', ..] => {
                    let mut name = Vec::new();
                    searched += take_labels(rest, &mut name).saturating_sub(1);
                    self.add_name(offset, &name);
                    false
                }
                [b'#', ..] => rest.starts_with(b"#01") || self.bytes[..offset].ends_with(b"&"),
                [b'[', b'0'..=b'9', ..] => self.bytes[..offset].trim_ascii_end().ends_with(b"\"MESSAGE\":"),
                [128..=255, ..] | [b'[', b'd', b'o', b't', ..] | [b'%', b'2', b'e' | b'E', ..] => true,
                _ => false,
            };
            if is_escape {
                self.to_parse.push(offset);
            }
        }
    }
}

fn in_lower_case<'a>(word: &'a [u8], buffer: &'a mut Vec<u8>) -> &'a [u8] {
    if !word.iter().fold(false, |found, byte| found | byte.is_ascii_uppercase()) {
        return word;
    }
    word.clone_into(buffer);
    buffer.make_ascii_lowercase();
    buffer
}
