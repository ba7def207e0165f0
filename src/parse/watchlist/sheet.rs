//! Reads a spreadsheet that was saved as text, whatever its delimiter, and finds its columns by their headings.

use std::cmp::Reverse;
use std::io::Read;

use anyhow::{Context, Result, bail, ensure};

use crate::model::watchlist::{host_of, words};

const DELIMITERS: [u8; 4] = [b'\t', b';', b',', b'|'];
/// A sheet may have a title or notes above its headings.
const MAX_ROWS_ABOVE_HEADINGS: usize = 10;

/// The csv crate reads to the end of the file when a quote is not closed. This is put there, to show that it has.
const END_MARK: &str = "\n\0";

/// The names that one column may have.
pub type Headings = &'static [&'static str];

pub struct Sheet {
    headings: Vec<String>,
    rows: Vec<Vec<String>>,
}

/// A row that may be the one with the headings, if the file has this delimiter.
struct HeadingRow {
    known_columns: usize,
    delimiter: u8,
    position: usize,
    headings: Vec<String>,
}

impl Sheet {
    /// Returns `None` if none of the first rows has a heading of these columns.
    pub fn read(text: &str, columns: &[Headings]) -> Result<Option<Self>> {
        ensure!(!text.starts_with("PK\u{3}\u{4}"), "it is a workbook or an archive; save it as CSV");
        ensure!(!text.contains('\0'), "it is not text");
        let mut candidates = Vec::new();
        for delimiter in DELIMITERS {
            for (position, row) in
                rows(text, delimiter).take(MAX_ROWS_ABOVE_HEADINGS).map_while(Result::ok).enumerate()
            {
                let headings = Vec::from_iter(row.iter().map(|cell| words(cell).concat()));
                let is_present =
                    |names: &&Headings| headings.iter().any(|heading| names.contains(&heading.as_str()));
                let known_columns = columns.iter().filter(is_present).count();
                if known_columns > 0 {
                    candidates.push(HeadingRow { known_columns, delimiter, position, headings });
                }
            }
        }
        // Of equally good rows, the first is taken.
        let best = candidates.into_iter().min_by_key(|row| Reverse((row.known_columns, row.headings.len())));
        let Some(HeadingRow { delimiter, position, headings, .. }) = best else { return Ok(None) };
        // Under a single heading, a comma is part of a name.
        let delimiter = if headings.len() == 1 { b'\t' } else { delimiter };
        let mut rows = rows(text, delimiter).skip(position + 1).collect::<Result<Vec<_>>>()?;
        // Two exports may have been joined.
        rows.retain(|row| !row.iter().map(|cell| words(cell).concat()).eq(headings.iter().cloned()));
        for row in &rows {
            ensure!(
                row.iter().skip(headings.len()).all(String::is_empty),
                "the row of `{}` has more cells than there are headings; put a name that has a `{}` in quotes",
                crate::sys::text::printable(&row[0], 40),
                char::from(delimiter).escape_default()
            );
        }
        Ok(Some(Self { headings, rows }))
    }

    pub fn has(&self, column: Headings) -> bool {
        self.position(column).is_some()
    }

    fn position(&self, column: Headings) -> Option<usize> {
        column.iter().find_map(|name| self.headings.iter().position(|heading| heading == name))
    }

    /// Returns each row's cells in these columns. A cell is empty if the row or the sheet lacks it.
    pub fn cells<const N: usize>(&self, columns: [Headings; N]) -> impl Iterator<Item = [&str; N]> {
        let positions = columns.map(|column| self.position(column));
        self.rows
            .iter()
            .map(move |row| positions.map(|position| position.and_then(|it| row.get(it)).map_or("", |it| it)))
    }
}

fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Result<Vec<String>>> {
    let mut builder = csv::ReaderBuilder::new();
    let records = builder
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes().chain(END_MARK.as_bytes()))
        .into_records();
    let rows = records.map(|record| {
        let cells = record.context("it is not CSV")?;
        if let Some(cell) = cells.iter().find(|cell| cell.ends_with(END_MARK)) {
            let first_line = cell.lines().next().unwrap_or_default();
            bail!("the quote before `{}` is never closed", crate::sys::text::printable(first_line, 40));
        }
        Ok(Vec::from_iter(cells.iter().map(|cell| cell.trim().trim_matches(['"', '\0']).trim().to_owned())))
    });
    let is_comment = |row: &[String]| row[0].starts_with("# ") || row[0].starts_with("sep=");
    rows.filter(move |row| !row.as_ref().is_ok_and(|row| row.iter().all(String::is_empty) || is_comment(row)))
}

/// Returns the lines of a file that has one entry on each. Fails if the file seems to have several columns.
pub fn plain_lines(text: &str) -> Result<Vec<String>> {
    let lines =
        text.lines().map(|line| line.trim().trim_end_matches([',', ';', '\t']).trim_matches('"').trim());
    let lines =
        Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(String::from));
    // A comma alone may be that of `Acme, Inc.`.
    let has_columns = |line: &&String| {
        line.contains(['\t', ';', '|'])
            || line.matches(',').count() > 2
            || line.split(',').skip(1).any(|it| host_of(it).is_some())
    };
    let is_bare_comma = |line: &&String| line.split(',').skip(1).any(|rest| !rest.starts_with(' '));
    ensure!(
        lines.iter().filter(|line| has_columns(line) || is_bare_comma(line)).count() * 2 <= lines.len(),
        "it has several columns, but no heading says which is which; begin it with `name,domain` or `vendor,product`"
    );
    Ok(lines)
}
