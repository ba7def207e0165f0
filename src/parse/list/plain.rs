//! Reads a line that has a value first, and perhaps remarks or further cells after it.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use super::values::{self, is_value};
use crate::model::{Family, Observable, any_byte, networks_between};
use crate::parse::cells::{DELIMITERS, unquote};
use crate::parse::lines::is_comment;
use crate::sys::text::is_undecodable;

/// Two addresses that span a CIDR network with at most this prefix length are its ends, and not two hosts.
const LONGEST_IMPLIED_PREFIX: u8 = 29;

/// One line that is neither blank nor a comment.
#[derive(Debug, Default)]
pub struct Line<'a> {
    /// The cells that must be values.
    pub values: Vec<&'a str>,
    /// The cells that have no heading. Each may be a value or a remark.
    pub other_cells: Vec<&'a str>,
    pub note: Option<&'a str>,
    /// Whether a comma has a space after it, as in a sentence.
    pub(super) is_spaced_like_prose: bool,
}

/// A comment or a blank line gives `None`.
pub fn parse(text: &str) -> Option<Line<'_>> {
    let text = text.trim();
    if is_comment(unquote(text)) {
        return None;
    }
    // Most lines are one name or one address.
    if !any_byte(text, |byte| !(byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-'))) {
        return Some(Line { values: vec![text], ..Line::default() });
    }
    let has_url = text.contains("://");
    // In a URL, `#` starts the fragment. So on a line with a URL, a comment needs a space before its `#`.
    let comment_marker = text
        .match_indices('#')
        .find(|(offset, _)| !has_url || text[..*offset].ends_with(char::is_whitespace))
        .or_else(|| text.match_indices(" //").next());
    let mut content = text;
    let mut note = None;
    if let Some((offset, marker)) = comment_marker {
        content = text[..offset].trim();
        note = Some(text[offset + marker.len()..].trim());
    }

    let mut cells = split(content, has_url);
    if cells.is_empty() {
        return None;
    }
    let other_cells = cells.split_off(1);
    let note = note.or_else(|| other_cells.iter().copied().find(|cell| !is_value(cell)));
    let is_spaced_like_prose = !other_cells.is_empty() && content.contains(", ");
    Some(Line { values: cells, other_cells, note, is_spaced_like_prose })
}

/// Splits a line at any delimiter. Commas and semicolons are legal inside a URL, so there they need more evidence.
fn split(content: &str, has_url: bool) -> Vec<&str> {
    let is_delimiter = |c: char| DELIMITERS.contains(&c);
    if !has_url {
        return content.split(is_delimiter).map(unquote).filter(|cell| !cell.is_empty()).collect();
    }
    let has_several_urls = [",http", ";http", "|http"].iter().any(|boundary| content.contains(boundary));
    let has_cells = content.contains([' ', '\t', '"']) || content.ends_with([',', ';']) || has_several_urls;
    // A tab, a delimiter beside a space or a quote, or one before the first URL shows how the line's cells end. Any other
    // is then part of a cell.
    let is_boundary = |offset: usize, c: char| {
        let has_gap =
            content[offset + 1..].starts_with([' ', '"']) || content[..offset].ends_with([' ', '"']);
        c == '\t'
            || has_gap
            || content[offset + 1..].starts_with("http") && !content[..offset].contains("://")
    };
    let boundary = content.char_indices().find(|(offset, c)| is_delimiter(*c) && is_boundary(*offset, *c));
    let mut is_quoted = false;
    let ends_cell = |c: char| {
        is_quoted ^= c == '"';
        has_cells && !is_quoted && boundary.map_or(is_delimiter(c), |(_, delimiter)| c == delimiter)
    };
    content.split(ends_cell).map(unquote).filter(|cell| !cell.is_empty()).collect()
}

impl<'a> Line<'a> {
    /// Returns what a feed's line lists. Only the first value counts, because a second value may be the address of
    /// whoever submitted the first.
    pub(super) fn listed_value(&self) -> Cow<'a, str> {
        let first = self.values.first().copied().unwrap_or_default();
        let is_single_word = self.other_cells.is_empty() && !first.contains(char::is_whitespace);
        if is_single_word {
            return first.into();
        }
        // In `ip,192.0.2.1` and `17,192.0.2.1`, a type or a row number comes before the value.
        let is_meant =
            |cell: &str| Observable::detect(cell).is_some() || is_undecodable(cell) && is_value(cell);
        if (Family::from_label(first).is_some() || first.parse::<u64>().is_ok())
            && let Some(cell) = self.other_cells.iter().find(|cell| is_meant(cell))
        {
            return (*cell).into();
        }
        if values::address_range(first).is_some() {
            return first.into();
        }
        let mut words = self.values.iter().chain(&self.other_cells).flat_map(|cell| cell.split_whitespace());
        let range =
            network_in_cells([words.next(), words.next(), words.next()].map(Option::unwrap_or_default));
        range.map_or(values::without_remark(first).into(), Into::into)
    }
}

/// Reads an address and a netmask, or a first address, a last address and perhaps the prefix length.
fn network_in_cells([first, second, third]: [&str; 3]) -> Option<String> {
    let start = values::address(first)?;
    // Cisco writes a netmask inverted, as `0.0.0.255`.
    let inverted =
        second.parse::<Ipv4Addr>().ok().filter(|mask| !mask.is_unspecified()).map(|mask| (!mask).to_string());
    if let Some(length) = values::netmask_length(second).or_else(|| values::netmask_length(&inverted?)) {
        return Some(format!("{start}/{length}"));
    }
    let mut networks = networks_between(start, values::address(second)?);
    let network = networks.next().filter(|_| networks.next().is_none())?;
    let has_prefix_length = third.trim_start_matches('/').parse() == Ok(network.prefix_len());
    (has_prefix_length || network.prefix_len() <= LONGEST_IMPLIED_PREFIX).then(|| network.to_string())
}

/// Whether a line ends in the word with which Postfix, ipset or a proxy's rules make an exception.
pub fn is_allow_rule(line: &str) -> bool {
    line.rsplit_once([' ', '\t', ',']).is_some_and(|(rule, word)| {
        matches!(word, "OK" | "PERMIT" | "DIRECT" | "nomatch") && !rule.contains('#')
    })
}

/// Returns the values of a line that has three or more of one family, and nothing else.
pub fn all_values(line: &str) -> Option<Vec<&str>> {
    let is_separator = |c: char| c.is_whitespace() || DELIMITERS.contains(&c);
    let cells: Vec<&str> = line.split(is_separator).map(unquote).filter(|cell| !cell.is_empty()).collect();
    let family = values::certain_family(cells.get(2)?)?;
    cells.iter().all(|cell| values::certain_family(cell) == Some(family)).then_some(cells)
}

/// Returns the value that a line ends in, if the line has no comment. That is the only value which a cut can change.
pub fn last_value(text: &str) -> Option<Observable> {
    let line = parse(text)?;
    let last_word = line.other_cells.last().or(line.values.last())?.split_whitespace().last()?;
    Observable::detect(values::without_wildcard(last_word)).filter(|_| text.ends_with(last_word))
}
