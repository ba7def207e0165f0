//! Finds the lines of a sample that may be a table's header: after titles, on two rows, or in a comment.

use super::names::{self, Field, TypeLabel};
use super::sample::Sample;
use super::values::{self, is_value};
use super::{Column, plain};
use crate::parse::cells::{self, TableRow};

/// A table's header may follow at most this many title lines. Comments do not count.
const MAX_TITLE_LINES: usize = 20;
/// A title may have a link in it, but more lines with values than this mean that the rows have begun.
const MAX_TITLES_WITH_LINKS: usize = 2;
/// A line with more cells than this is not a header.
const MAX_COLUMNS: usize = 1000;
/// Only this many columns are examined for values that no heading announces.
pub const MAX_COLUMNS_EXAMINED: usize = 100;

/// One way to read the sample as a table.
pub struct Table {
    pub delimiter: char,
    pub header_line: u64,
    pub headings: Vec<String>,
    pub rows: Vec<TableRow>,
}

/// Returns a table for each line that may be a header, and for each pair of such lines.
pub fn headers(sample: &Sample) -> Vec<Table> {
    let mut tables = Vec::new();
    let mut lines_with_values = 0;
    for (index, line) in sample.lines.iter().enumerate().take(MAX_TITLE_LINES + 1) {
        if plain::parse(&line.text).is_some_and(|line| begins_like_a_value(line.values[0])) {
            break;
        }
        let delimiter =
            cells::delimiter_of(&line.text).or(sample.delimiter()).unwrap_or(cells::DELIMITERS[0]);
        let Some(mut table) = Table::with_header(sample, index, delimiter) else {
            lines_with_values += 1;
            continue;
        };
        let is_invalid_row =
            lines_with_values > 0 && table.headings.iter().any(|cell| cell.parse::<f64>().is_ok());
        if is_invalid_row || lines_with_values > MAX_TITLES_WITH_LINKS {
            break;
        }
        if let Some(mut two_rows) =
            Table::with_header(sample, index, delimiter).filter(Table::has_second_header_row)
        {
            let lower = two_rows.rows.remove(0);
            two_rows.header_line = lower.line;
            table.headings.resize(table.headings.len().max(lower.cells.len()), String::new());
            let joined = table
                .headings
                .iter()
                .enumerate()
                .map(|(column, upper)| join_headings(upper, lower.cell(column)));
            tables.push(Table { headings: joined.collect(), ..two_rows });
        }
        tables.push(table);
    }
    tables
}

/// The upper row of a header may name groups of columns, or each heading may be split over both rows.
fn join_headings(upper: &str, lower: &str) -> String {
    let joined = format!("{upper} {lower}");
    let is_known = |name: &&str| names::value_name(name).is_some() || names::field(name).is_some();
    let known = [joined.as_str(), lower, upper].into_iter().find(is_known);
    known.unwrap_or(if lower.is_empty() { upper } else { lower }).trim().into()
}

/// Returns a table for each comment that may be a header, the last comment first.
pub fn commented_headers(sample: &Sample) -> impl Iterator<Item = Table> {
    sample.comments.iter().rev().filter_map(|comment| {
        let delimiter =
            cells::delimiter_of(comment).filter(|delimiter| sample.delimiter() == Some(*delimiter))?;
        let headings =
            cells::split(comment, delimiter)?.into_iter().take(MAX_COLUMNS).map(Into::into).collect();
        Some(Table { delimiter, header_line: 0, headings, rows: sample.rows_from(0, delimiter) })
    })
}

/// A mistyped IPv4 address counts too. Otherwise its line could be silently skipped as a title.
pub fn begins_like_a_value(cell: &str) -> bool {
    let word = cell.split_whitespace().next().unwrap_or_default();
    let resembles_ipv4 = word.starts_with(|c: char| c.is_ascii_digit()) && word.matches('.').count() >= 3;
    is_value(cell) || is_value(word) || resembles_ipv4
}

fn has_value(row: &TableRow) -> bool {
    row.cells.iter().take(MAX_COLUMNS_EXAMINED).any(|cell| values::certain_family(cell).is_some())
}

fn has_number(row: &TableRow) -> bool {
    row.cells.iter().any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()))
}

impl Table {
    /// Returns `None` if the line at `index` holds a value, and so is no header.
    fn with_header(sample: &Sample, index: usize, delimiter: char) -> Option<Self> {
        let mut rows = sample.rows_from(index, delimiter).into_iter();
        let header = rows.next().filter(|header| header.cells.len() <= MAX_COLUMNS && !has_value(header))?;
        Some(Self { delimiter, header_line: header.line, headings: header.cells, rows: rows.collect() })
    }

    /// Takes a row before the first value as the header, if it has as many cells and no number or date.
    pub fn without_known_header(sample: &Sample, delimiter: char) -> Self {
        let mut rows = sample.rows_from(0, delimiter);
        let first_with_value = rows.iter().position(has_value).unwrap_or(rows.len().min(1));
        let width = rows.get(first_with_value).map_or(0, |row| row.cells.len());
        let Some(index) =
            rows[..first_with_value].iter().rposition(|row| row.cells.len() >= width && !has_number(row))
        else {
            return Self { delimiter, header_line: 0, headings: Vec::new(), rows };
        };
        let (header_line, headings) =
            (rows[index].line, rows[index].cells.iter().take(MAX_COLUMNS).cloned().collect());
        Self { delimiter, header_line, headings, rows: rows.split_off(index + 1) }
    }

    fn has_second_header_row(&self) -> bool {
        let is_unit = |cell: &String| {
            cell.starts_with(['(', '[']) || !cell.is_empty() && cell.trim_matches(['-', '=']).is_empty()
        };
        self.rows.first().filter(|row| row.cells.len() <= MAX_COLUMNS && !has_value(row)).is_some_and(|row| {
            let mut columns =
                row.cells.iter().zip(self.headings.iter().map(String::as_str).chain(std::iter::repeat("")));
            columns.any(|(lower, upper)| {
                let is_type = names::field(upper) == Some(Field::Type)
                    && names::type_label(lower) != TypeLabel::Unknown;
                let joined = join_headings(upper, lower);
                let adds_name = joined != upper
                    && (names::value_name(&joined).is_some() || names::field(&joined).is_some());
                !is_type && (adds_name || is_unit(lower))
            })
        })
    }

    pub fn index_of(&self, column: &Column) -> Option<usize> {
        match column {
            Column::Position(position) => Some(position.get() - 1),
            Column::Name(name) => self.headings.iter().position(|heading| names::is_same(heading, name)),
        }
    }
}
