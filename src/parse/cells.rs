//! Splits the rows of a table into cells, for feeds, protection files and watchlists.
//!
//! The `csv` crate cannot do this, because it ignores a quote that follows a space, and abuse.ch writes `"a", "b,c"`.

use std::borrow::Cow;
use std::io::BufRead;

use anyhow::{Result, ensure};

use super::lines::{Lines, without_comment};

/// On a tie, the earlier is preferred.
pub const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// This delimiter stands for any run of white space.
pub const SPACES: char = ' ';

/// A row that has been split, and the number of its line.
pub struct TableRow {
    pub line: u64,
    pub cells: Vec<String>,
}

impl TableRow {
    pub fn new(line: u64, cells: Vec<Cow<'_, str>>) -> Self {
        Self { line, cells: cells.into_iter().map(Into::into).collect() }
    }

    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }
}

/// Returns the commonest delimiter outside quotes, if the text has any.
pub fn delimiter_of(text: &str) -> Option<char> {
    let unquoted = || text.split('"').step_by(2);
    let frequency = |delimiter: &char| unquoted().map(|part| part.matches(*delimiter).count()).sum::<usize>();
    // The order is reversed because `max_by_key` picks the last of a tie.
    DELIMITERS.into_iter().rev().max_by_key(frequency).filter(|delimiter| frequency(delimiter) > 0)
}

/// Trims a cell, and drops the marks with which a spreadsheet or a word processor quotes text.
pub fn unquote(cell: &str) -> &str {
    let cell = cell.trim();
    cell.strip_prefix("=\"").unwrap_or(cell).trim_matches(['"', '\'', '“', '”', '‘', '’']).trim()
}

/// Returns `None` if the row ends inside a quoted cell.
pub fn split(row: &str, delimiter: char) -> Option<Vec<Cow<'_, str>>> {
    if delimiter == SPACES {
        return Some(row.split_whitespace().map(|cell| unquote(cell).into()).collect());
    }
    let mut cells = Vec::new();
    let mut rest = Some(row);
    while let Some(text) = rest {
        let quoted = text.trim_start_matches(' ').strip_prefix('"');
        let (inside, after) = match quoted {
            Some(quoted) => quoted.split_at(closing_quote(quoted)?),
            None => ("", text),
        };
        let (outside, next) =
            after.split_once(delimiter).map_or((after, None), |(cell, next)| (cell, Some(next)));
        rest = next;
        // A cell such as `"Acme" Holdings` goes on after its closing quote.
        let tail = || without_comment(&outside[1..]).trim_end();
        cells.push(match quoted {
            None => unquote(outside).into(),
            Some(_) if inside.contains('"') || !tail().is_empty() => {
                unquote(&(inside.replace("\"\"", "\"") + tail())).to_owned().into()
            }
            Some(_) => unquote(inside).into(),
        });
    }
    Some(cells)
}

/// Finds the first quote that is not doubled.
fn closing_quote(text: &str) -> Option<usize> {
    let mut offset = text.find('"')?;
    while text[offset + 1..].starts_with('"') {
        offset += 2 + text[offset + 2..].find('"')?;
    }
    Some(offset)
}

/// Replaces `row` with the next row that is neither blank nor a comment, and returns the number of its first line.
pub fn read_row(
    lines: &mut Lines<impl BufRead>,
    delimiter: char,
    is_comment: fn(&str) -> bool,
    row: &mut String,
) -> Result<Option<u64>> {
    loop {
        if !lines.read(row)? {
            return Ok(None);
        }
        let content = row.trim_matches(|c: char| c.is_whitespace() || c == delimiter || c == '"');
        let is_data = row.starts_with(delimiter) || !is_comment(unquote(row));
        if is_data && !content.is_empty() {
            break;
        }
    }
    let number = lines.number;
    let mut is_open = row.contains('"') && split(row, delimiter).is_none();
    while is_open {
        let start = row.len();
        ensure!(lines.append(row)?, "line {number} opens a quote that it does not close");
        // Only the new line is split, so that a row of many lines costs no more than its length.
        is_open = split(&format!("\"{}", &row[start..]), delimiter).is_none();
    }
    Ok(Some(number))
}
