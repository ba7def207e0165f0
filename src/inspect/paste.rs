//! Takes the values out of pasted text, such as a list, a mail or a ticket.

use std::collections::HashSet;

use super::Question;
use crate::model::{IndicatorType, Region, cve_id, has_real_suffix, parse_network, refang};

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
        let is_word = |word: &str| {
            !word.contains(['.', ':'])
                && word.chars().all(|c| !c.is_numeric())
                && word.contains(char::is_alphabetic)
        };
        let is_prose = text.split_whitespace().any(is_word);
        let mut paste = Self::default();
        let mut seen = HashSet::new();
        for line in &lines {
            // Markdown joins a link to its text, and some reports put spaces around a defanged dot.
            let spaced = line.replace("](", "] (").replace(" [.] ", "[.]");
            // A repeat is dropped before the store is asked about it, so a long line of them costs little.
            let mut values = values_in(&spaced, is_prose, is_known).peekable();
            // A line alone may be a name, even one such as `Vorla Co.Ltd`.
            if lines.len() == 1 && (values.peek().is_none() || line.contains(' ') && is_known(line)) {
                return Self { values: vec![(*line).into()], other_lines: Vec::new() };
            }
            if values.peek().is_none() {
                paste.other_lines.push((*line).into());
            }
            let room = limit - paste.values.len();
            paste
                .values
                .extend(values.filter(|value| seen.insert(value.to_string())).take(room).map(Into::into));
            if paste.values.len() == limit {
                break;
            }
        }
        paste
    }
}

fn values_in<'a>(
    line: &'a str,
    is_prose: bool,
    is_known: &'a dyn Fn(&str) -> bool,
) -> impl Iterator<Item = &'a str> {
    // A range may be written with spaces around its hyphen.
    let is_range = Question::parse(line).is_some_and(|question| question.value.network().is_some());
    let words = line.split(move |character: char| {
        !is_range && (character.is_whitespace() || matches!(character, '"' | '<' | '>'))
    });
    let (mut seen_words, mut seen_parts) = (HashSet::new(), HashSet::new());
    let parts = words
        .filter(move |word| seen_words.insert(*word))
        .flat_map(move |word| split_word(word, is_known))
        .filter(move |part| !part.is_empty() && seen_parts.insert(*part));
    parts.filter_map(move |part| {
        // A ticket writes `host=bad.example` or `IP:192.0.2.1`.
        let after_label = part.split_once(['=', ':']).map(|(_, value)| value);
        let value =
            [Some(part), after_label].into_iter().flatten().find(|it| is_value(it, is_prose, is_known));
        value.or(seems_mistyped(part).then_some(part))
    })
}

/// A URL may have separators in its path. They end it if an address or another URL follows, or if it is one of a row's cells.
fn split_word<'a>(word: &'a str, is_known: &dyn Fn(&str) -> bool) -> Vec<&'a str> {
    let pieces = Vec::from_iter(word.split(SEPARATORS));
    let has_scheme = |text: &str| refang(text).contains("://");
    let has_path = has_scheme(pieces[0]) && pieces[0].matches('/').count() > 2;
    let is_next_value = |piece: &&str| has_scheme(piece) || parse_network(&refang(piece)).is_some();
    let is_one_url =
        has_path && pieces.len() > 1 && (!pieces[1..].iter().any(is_next_value) || is_known(word));
    if is_one_url || word.starts_with("||") { vec![word] } else { pieces }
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
            (r#"{"url":"http://a.example/a","ip":"192.0.2.1"}"#, &["http://a.example/a", "192.0.2.1"]),
            ("2027-01-02,10.0.0.5,http://a.example/x.php,deny", &["10.0.0.5", "http://a.example/x.php"]),
            (r#"<a href="http://a.example/x">see</a> b [.] example"#, &["http://a.example/x", "b[.]example"]),
            ("[here](http://a.example/x)", &["(http://a.example/x)"]),
            ("https://a.example/x,b.example", &["https://a.example/x,b.example"]),
            ("http://a.example/?u=1,http://b.example/", &["http://a.example/?u=1,http://b.example/"]),
            ("192.0.2.1 - 192.0.2.9", &["192.0.2.1 - 192.0.2.9"]),
            ("a.corp b.corp\nAS64496", &["a.corp", "b.corp", "AS64496"]),
        ] {
            assert_eq!(values(text), expected, "{text}");
        }
    }

    #[test]
    fn no_number_of_repeats_hides_a_later_value() {
        assert_eq!(values(&("a.example,".repeat(9000) + "b.example")), ["a.example", "b.example"]);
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
                      from 192.0.2.300 (see shot.png).\n--\nThanks,\nJ.Doe\nbad.example";
        let paste = Paste::read(ticket, 50, &|_| false);
        assert_eq!(paste.values, ["bad.example", "192.0.2.300"]);
        assert_eq!(paste.other_lines.len(), 5);
    }
}
