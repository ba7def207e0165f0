//! Takes the values out of pasted text, such as a list, a mail or a ticket.

use std::collections::HashSet;

use super::Question;
use crate::model::{IndicatorType, Region, cve_id, has_real_suffix, refang};

const SEPARATORS: [char; 3] = [',', ';', '|'];
/// A run of this many hexadecimal digits is meant as a hash.
const MIN_HASH_DIGITS: usize = 24;

#[derive(Debug, Default, PartialEq)]
pub struct Paste {
    /// Each value once, in order, with whatever seems to be a mistyped one.
    pub values: Vec<String>,
    /// The lines that have none.
    pub other_lines: Vec<String>,
}

impl Paste {
    /// `is_known` says whether the store has a record for a text, which is then not split. Stops at `limit` values.
    pub fn read(text: &str, limit: usize, is_known: &dyn Fn(&str) -> bool) -> Self {
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        let mut paste = Self::default();
        let mut seen = HashSet::new();
        for line in &lines {
            let mut values = values_in(line, is_known).take(limit * 100).peekable();
            // A line alone may be a name, even one such as `Vorla Co.Ltd`.
            if lines.len() == 1 && (values.peek().is_none() || line.contains(' ') && is_known(line)) {
                return Self { values: vec![(*line).into()], other_lines: Vec::new() };
            }
            if values.peek().is_none() {
                paste.other_lines.push((*line).into());
            }
            let room = limit - paste.values.len();
            paste.values.extend(values.filter(|value| seen.insert(*value)).take(room).map(Into::into));
            if paste.values.len() == limit {
                break;
            }
        }
        paste
    }
}

fn values_in<'a>(line: &'a str, is_known: &'a dyn Fn(&str) -> bool) -> impl Iterator<Item = &'a str> {
    // A range may be written with spaces around its hyphen.
    let is_range = Question::parse(line).is_some_and(|question| question.value.network().is_some());
    let words = line.split(move |character: char| !is_range && character.is_whitespace());
    let parts = words.flat_map(move |word| split_word(word, is_known)).filter(|part| !part.is_empty());
    let is_prose = parts.clone().any(|part| !part.contains(['.', ':']) && part.contains(char::is_alphabetic));
    parts.filter_map(move |part| {
        // A ticket writes `host=bad.example` or `IP:192.0.2.1`.
        let after_label = part.split_once(['=', ':']).map(|(_, value)| value);
        let value =
            [Some(part), after_label].into_iter().flatten().find(|it| is_value(it, is_prose, is_known));
        value.or(seems_mistyped(part).then_some(part))
    })
}

/// A URL may have separators in its path, so it ends only where the next URL begins.
fn split_word<'a>(word: &'a str, is_known: &dyn Fn(&str) -> bool) -> Vec<&'a str> {
    if !word.contains(SEPARATORS) || word.starts_with("||") || word.contains("://") && is_known(word) {
        return vec![word];
    }
    let has_scheme = |text: &str| {
        let text = refang(text.trim_start_matches(['"', '\'', '<']));
        text.split_once("://")
            .is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()))
    };
    let mut parts = Vec::new();
    let (mut start, mut end) = (0, 0);
    let mut is_in_path = false;
    for piece in word.split(SEPARATORS) {
        if has_scheme(piece) || !is_in_path {
            parts.extend(word.get(start..end.max(1) - 1));
            start = end;
            is_in_path =
                has_scheme(piece) && piece.matches('/').count() > 2 && !piece.ends_with(['"', '\'', '>']);
        }
        end += piece.len() + 1;
    }
    parts.push(&word[start..]);
    parts
}

/// Prose has words such as `e.g.` and `report.pdf`, so there a name needs a real suffix.
fn is_value(text: &str, is_prose: bool, is_known: &dyn Fn(&str) -> bool) -> bool {
    let Some(Question { value, .. }) = Question::parse(text) else {
        return cve_id(text).is_some() || Region::parse(text).is_some();
    };
    !is_prose
        || value.kind != IndicatorType::Domain
        || has_real_suffix(&value.value)
        || refang(text) != text
        || is_known(text)
}

fn seems_mistyped(text: &str) -> bool {
    let text = refang(text);
    let text = text.trim_matches(|character: char| !character.is_alphanumeric());
    let is_like_address = text.matches('.').count() >= 3 && !text.contains(char::is_alphabetic);
    let is_like_hash = text.len() >= MIN_HASH_DIGITS && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_like_address || is_like_hash || text.contains("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(text: &str) -> Vec<String> {
        Paste::read(text, 50, &|text| {
            ["Vorla Co.Ltd", "http://a.example/?u=1,http://b.example/"].contains(&text)
        })
        .values
    }

    #[test]
    fn values_are_split_at_separators_unless_those_are_in_a_path() {
        for (text, expected) in [
            ("192.0.2.1, 192.0.2.2;bad[.]example", &["192.0.2.1", "192.0.2.2", "bad[.]example"][..]),
            ("https://a.example/a,hxxps://b.example/b", &["https://a.example/a", "hxxps://b.example/b"]),
            ("192.0.2.1,https://a.example,b.example", &["192.0.2.1", "https://a.example", "b.example"]),
            ("\"https://a.example/a\",\"b.example\"", &["\"https://a.example/a\"", "\"b.example\""]),
            ("https://a.example/x,b.example", &["https://a.example/x,b.example"]),
            ("http://a.example/?u=1,http://b.example/", &["http://a.example/?u=1,http://b.example/"]),
            ("192.0.2.1 - 192.0.2.9", &["192.0.2.1 - 192.0.2.9"]),
            ("a.corp b.corp\nAS64496", &["a.corp", "b.corp", "AS64496"]),
        ] {
            assert_eq!(values(text), expected, "{text}");
        }
    }

    #[test]
    fn a_name_stays_whole() {
        for name in ["Acme Steel, Inc.", "Nordic Freight S.p.A", "Vorla Co.Ltd"] {
            assert_eq!(values(name), [name]);
        }
    }

    #[test]
    fn a_ticket_gives_only_its_values() {
        let ticket = "Ticket #4711 (P2), 2026-10-01 10:32\nHi team,\nsince v2.1 we can't open host=bad.example, e.g. \
                      from 192.0.2.300 (see shot.png).\n--\nThanks, J.Doe\nbad.example";
        let paste = Paste::read(ticket, 50, &|_| false);
        assert_eq!(paste.values, ["bad.example", "192.0.2.300"]);
        assert_eq!(paste.other_lines.len(), 4);
    }
}
