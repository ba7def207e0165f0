//! Notes the signs that a text feed is not what its publisher meant to send: a message or a cut line.

use super::plain::{self, Line};
use super::{hosts, values};
use crate::model::{Family, Observable};

/// A feed with more rows than this is not a message.
const MAX_MESSAGE_ROWS: u64 = 10;
const OUTAGE_WORDS: [&str; 8] = [
    "unavailable",
    "unreachable",
    "maintenance",
    "temporarily",
    "exceeded",
    "unauthorized",
    "please",
    "sorry",
];

#[derive(Debug, Default)]
pub struct TextShape {
    /// The rows that begin with a value, if the feed is short enough to be a message.
    pub short_rows: Vec<ShortRow>,
    /// The value that the feed ends in, if no line break follows it.
    pub open_value: Option<Observable>,
    pub ends_with_line_break: bool,
}

/// A row that begins with a value.
#[derive(Debug)]
pub struct ShortRow {
    pub is_address: bool,
    /// What follows the value, apart from any comment.
    pub remark: String,
    pub line: String,
}

impl TextShape {
    /// `rows_before` is how many rows came before this one.
    pub(super) fn note_row(&mut self, text: &str, rows_before: u64) {
        if rows_before >= MAX_MESSAGE_ROWS {
            self.short_rows.clear();
            return;
        }
        let Some(mut line) = plain::parse(text) else { return };
        if let Some(super::text::Rule::Map(_, names)) = hosts::parse(text) {
            line = Line { values: names, ..Line::default() };
        }
        let text = line.values.iter().chain(&line.other_cells).copied().collect::<Vec<_>>().join(" ");
        let first_cell = line.values.first().copied().unwrap_or_default();
        let word = first_cell.split_whitespace().next().unwrap_or_default();
        let is_address = match Observable::detect(word.trim_start_matches("*.")) {
            Some(value) => value.kind.family() == Family::Ip,
            None if values::address_range(word).is_some() => true,
            None => return,
        };
        // The further cells of a row without a header are columns, unless a space shows that it is a sentence.
        let is_row_of_cells = first_cell == word && !line.is_spaced_like_prose;
        let remark =
            if is_row_of_cells { "" } else { text.trim_start().strip_prefix(word).unwrap_or_default() };
        self.short_rows.push(ShortRow { is_address, remark: remark.into(), line: text.clone() });
    }
}

/// Whether a line is a sentence such as `feeds.example is temporarily unavailable`, which a server may append to a list.
pub(super) fn tells_of_outage(line: &Line<'_>) -> bool {
    let mut words = line.values.iter().flat_map(|cell| cell.split_whitespace()).skip(1);
    words.any(|word| {
        let word = word.trim_matches(|c: char| c.is_ascii_punctuation());
        OUTAGE_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known))
    })
}

/// Whether a value at the very end of a feed, with no line break after it, may be used.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OpenLine {
    #[default]
    Read,
    /// Nothing shows that the reply is complete, so the value may be only the start of another.
    Withhold,
}
