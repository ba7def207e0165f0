//! Finds whole values in text of no known format.
//!
//! One pass cuts the line into words, and notes which kinds of byte each has. Few words could be a value, and only
//! those are looked at again.

use std::borrow::Cow;

use super::{Facts, Finder, Value};
use crate::model::refang;

const IN_WORD: u8 = 1;
const DOT: u8 = 2;
const COLON: u8 = 4;
const NOT_ASCII: u8 = 8;
const SHORTEST_HASH: usize = 32;
/// Scripts from here on put no space between a word and a name, so their letters end a name.
const FIRST_UNSPACED_SCRIPT: char = '\u{2e80}';
const DEFANGED_DOTS: [&str; 4] = ["[.]", "(.)", "{.}", "[dot]"];
const JSON_ESCAPES: [(&str, &str); 5] =
    [(r"\\", " "), (r"\/", "/"), (r"\n", " "), (r"\t", " "), (r#"\""#, "\"")];
/// rsyslog writes a tab and a line feed like this.
const SYSLOG_ESCAPES: [(&str, &str); 2] = [("#011", " "), ("#012", " ")];

const BYTE_CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < classes.len() {
        classes[byte] = match byte as u8 {
            b'.' => IN_WORD | DOT,
            b':' => IN_WORD | COLON,
            b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'-' | b'_' => IN_WORD,
            128.. => IN_WORD | NOT_ASCII,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

pub fn scan(line: &str, facts: &Facts<'_>, finder: &mut Finder<'_>) {
    let mut line = Cow::from(line);
    if is_defanged(&line) {
        line = refang(&line).replace("hxxp", "http").into();
    }
    let escapes = if line.starts_with('{') { &JSON_ESCAPES[..] } else { &SYSLOG_ESCAPES };
    for (escape, plain) in escapes {
        if line.contains(escape) {
            line = line.replace(escape, plain).into();
        }
    }
    Scanner { line: &line, facts, finder, url_end: 0 }.scan();
}

fn is_defanged(line: &str) -> bool {
    let mut brackets = memchr::memchr3_iter(b'[', b'(', b'{', line.as_bytes());
    brackets.any(|index| DEFANGED_DOTS.iter().any(|dot| line[index..].starts_with(dot)))
}

struct Scanner<'a, 'f> {
    line: &'a str,
    facts: &'a Facts<'a>,
    finder: &'a mut Finder<'f>,
    /// Where the last URL ended. A host inside one URL does not begin another, or a long line would be read many times.
    url_end: usize,
}

impl Scanner<'_, '_> {
    fn scan(&mut self) {
        let mut start = 0;
        let mut classes = 0;
        for (index, byte) in self.line.bytes().enumerate() {
            let class = BYTE_CLASSES[usize::from(byte)];
            if class != 0 {
                classes |= class;
                continue;
            }
            if classes > IN_WORD || index - start >= SHORTEST_HASH {
                self.word(start, index, classes);
            }
            start = index + 1;
            classes = 0;
        }
        self.word(start, self.line.len(), classes);
    }

    fn word(&mut self, start: usize, end: usize, classes: u8) {
        let word = &self.line[start..end];
        if word.len() >= SHORTEST_HASH {
            for piece in word.split(|c: char| !c.is_ascii_alphanumeric()) {
                if piece.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                    self.finder.hash(piece, self.facts);
                }
            }
        }
        if classes & (COLON | NOT_ASCII) == 0 {
            if classes & DOT != 0 {
                self.host(start, end);
            }
            return;
        }
        if classes & COLON != 0 && self.ipv6(start, end) || classes & DOT == 0 {
            return;
        }
        let ends_name =
            |c: char| c == ':' || !c.is_ascii() && (!c.is_alphanumeric() || c >= FIRST_UNSPACED_SCRIPT);
        let mut piece_start = start;
        for (index, separator) in word.match_indices(ends_name) {
            self.host(piece_start, start + index);
            piece_start = start + index + separator.len();
        }
        self.host(piece_start, end);
    }

    /// Returns whether the word is an IPv6 address, perhaps after a label such as `src:`.
    fn ipv6(&mut self, start: usize, end: usize) -> bool {
        let word = self.line[start..end].trim_end_matches('.');
        let colons = word.bytes().filter(|byte| *byte == b':').count();
        if colons < 7 && !word.as_bytes().windows(2).any(|pair| pair == b"::") {
            return false;
        }
        let after_label = word.split_once(':').map_or("", |(_label, rest)| rest);
        let readings = [word, word.strip_suffix(':').unwrap_or_default(), after_label];
        let is_address = readings.iter().any(|text| self.finder.address(text, self.facts));
        if is_address && self.line[..start].ends_with("://[") {
            self.url(start - 1);
        }
        is_address
    }

    /// Takes a piece that has no colon, if it is a name or an IPv4 address.
    fn host(&mut self, start: usize, end: usize) {
        let piece = self.line[start..end].trim_start_matches(['.', '-']);
        let start = end - piece.len();
        let host = piece.trim_end_matches(['.', '-', '_']);
        let Some(last_dot) = host.bytes().rposition(|byte| byte == b'.') else { return };
        if host.as_bytes()[last_dot + 1].is_ascii_digit() {
            if !self.finder.address(host, self.facts) {
                // A range or a label, as in `192.0.2.1-192.0.2.9` or `from_192.0.2.1`, has addresses inside it.
                for part in host.split(['-', '_']).filter(|part| part.len() < host.len()) {
                    self.finder.address(part, self.facts);
                }
                return;
            }
        } else {
            self.finder.value(Value::Name(host), self.facts);
        }
        let (before, after) = (&self.line[..start], &self.line[end..]);
        let after_port =
            after.strip_prefix(':').map(|port| port.trim_start_matches(|c: char| c.is_ascii_digit()));
        if before.ends_with("://") || after_port.unwrap_or(after).starts_with('/') {
            self.url(start);
        } else if let Some(local) = before.strip_suffix('@') {
            let is_local = |byte: &u8| byte.is_ascii_alphanumeric() || b"._+-%".contains(byte);
            let length = local.bytes().rev().take_while(is_local).count();
            self.finder.value(Value::Email(&self.line[local.len() - length..start + host.len()]), self.facts);
        }
    }

    fn url(&mut self, host_start: usize) {
        if host_start < self.url_end {
            return;
        }
        let start = match self.line[..host_start].strip_suffix("://") {
            Some(before) => before.trim_end_matches(|c: char| c.is_ascii_alphabetic()).len(),
            None => host_start,
        };
        let rest = &self.line[start..];
        let length =
            rest.bytes().position(|byte| byte <= b' ' || b"\"<>`".contains(&byte)).unwrap_or(rest.len());
        let url = &rest[..length];
        self.url_end = start + length;
        self.finder.url(url, self.facts);
        // Punctuation at the end may belong to the URL or to the text around it, and so may a comma of a CSV row.
        let trimmed = url.trim_end_matches(['.', ',', ';', ':', '!', ')', ']', '\'']);
        for shorter in [trimmed, url.split([',', ';']).next().unwrap_or(url)] {
            if shorter.len() < url.len() {
                self.finder.url(shorter, self.facts);
            }
        }
    }
}
