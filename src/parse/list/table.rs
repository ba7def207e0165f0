//! Reads the rows of a table whose layout is known.

use std::borrow::Cow;
use std::io::BufRead;
use std::net::IpAddr;

use anyhow::{Result, ensure};
use ipnet::IpNet;

use super::layout::Layout;
use super::names::Field;
use super::plain::Line;
use super::rows::FeedRow;
use super::values::{self, is_value};
use crate::model::{Family, Observable};
use crate::parse::cells;
use crate::parse::lines::{Lines, is_comment};

impl Layout {
    /// Replaces `text` with the next row below the header, and returns the number of its line.
    pub fn read_row(&self, lines: &mut Lines<impl BufRead>, text: &mut String) -> Result<Option<u64>> {
        while lines.number < self.header_line && lines.read(text)? {}
        cells::read_row(lines, self.delimiter, is_comment, text)
    }

    /// Returns `None` for a second copy of the header, as in tables that have been concatenated.
    pub fn split<'a>(&self, text: &'a str, number: u64) -> Result<Option<Vec<Cow<'a, str>>>> {
        let mut cells = cells::split(text, self.delimiter).unwrap_or_default();
        ensure!(
            !cells.iter().any(|cell| self.contains_later_rows(cell)),
            "line {number} opens a quote that it does not close"
        );
        let is_heading = |column: &usize| {
            cells
                .get(*column)
                .zip(self.headings.get(*column))
                .is_some_and(|(cell, name)| cell.eq_ignore_ascii_case(name))
        };
        if self.value_columns.iter().all(is_heading) {
            return Ok(None);
        }
        // A delimiter in an earlier cell that has no quotes moves the value to the right.
        let column = self.value_columns[0];
        let surplus = cells.len().saturating_sub(self.headings.len());
        if surplus > 0
            && column < self.headings.len()
            && !is_value(&cells[column])
            && is_value(&cells[column + surplus])
        {
            cells.drain(column..column + surplus);
        }
        Ok(Some(cells))
    }

    /// Detects an unclosed quote, which makes the rows after the quote a part of one cell.
    fn contains_later_rows(&self, cell: &str) -> bool {
        cell.lines().skip(1).any(|line| {
            line.contains(self.delimiter)
                && line.split(self.delimiter).nth(self.value_columns[0]).is_some_and(is_value)
        })
    }

    /// Returns the row as a protection file needs it, with every one of its values.
    pub fn line<'a>(&self, cells: &'a [Cow<'a, str>]) -> Line<'a> {
        Line {
            values: self.value_columns.iter().filter_map(|column| filled_cell(cells, *column)).collect(),
            other_cells: cells.iter().skip(self.headings.len()).map(AsRef::as_ref).collect(),
            note: self.column_of(Field::Note).and_then(|column| filled_cell(cells, column)),
            is_spaced_like_prose: false,
        }
    }

    /// Joins an address with the column that has the end of its range, or its prefix length.
    pub fn range_in(&self, cells: &[Cow<'_, str>]) -> Option<String> {
        let field = |field| filled_cell(cells, self.column_of(field)?);
        let start = filled_cell(cells, self.value_columns[0])?;
        match field(Field::RangeEnd) {
            Some(end) => Some(format!("{start}-{end}")),
            None => values::network_at(start, field(Field::PrefixLength)?).map(|network| network.to_string()),
        }
    }

    pub fn feed_row<'a>(&self, cells: &'a [Cow<'a, str>]) -> FeedRow<'a> {
        let mut listed: Vec<&str> =
            self.value_columns.iter().filter_map(|column| filled_cell(cells, *column)).collect();
        for cell in &mut listed {
            if cell.contains(' ')
                && values::address_range(cell).is_none()
                && values::several_values(cell).is_none()
            {
                *cell = values::without_remark(cell);
            }
        }
        if listed.len() > 1 && !self.is_chosen {
            drop_context_of_url(&mut listed);
            drop_enclosing_ranges(&mut listed);
        }
        let field = |(field, column): &(Field, usize)| Some((*field, filled_cell(cells, *column)?.into()));
        FeedRow {
            cells: match self.range_in(cells) {
                Some(range) => vec![range.into()],
                None => listed.into_iter().map(Into::into).collect(),
            },
            fields: self.fields.iter().filter_map(field).collect(),
            ..FeedRow::default()
        }
    }
}

/// A row that is about a URL may give its host and address too, which other sites may share. And a row that is about
/// an address or a hash may give the URL of a report.
fn drop_context_of_url(cells: &mut Vec<&str>) {
    let found: Vec<Observable> = cells.iter().filter_map(|cell| values::detect(cell)).collect();
    // The host of an invalid URL must not be blocked in its place.
    if let Some(invalid) = cells.iter().copied().find(|cell| cell.contains("://") && !is_value(cell)) {
        *cells = vec![invalid];
        return;
    }
    let Some(url) = found.iter().find(|value| value.kind.family() == Family::Url) else { return };
    let is_report = found.iter().any(|other| other != url && values::is_report_on(url, other));
    // Columns whose names have nothing to do with each other are separate lists.
    let has_other_name = found.iter().any(|other| values::is_unrelated_name(url, other));
    cells.retain(|cell| match values::detect(cell).map(|value| value.kind.family()) {
        Some(Family::Url) => !is_report,
        Some(Family::Ip | Family::Domain) => is_report || has_other_name,
        _ => true,
    });
}

/// A range beside one of its own addresses is the network that the host is in.
fn drop_enclosing_ranges(cells: &mut Vec<&str>) {
    let addresses: Vec<IpAddr> = cells.iter().filter_map(|cell| values::address(cell)).collect();
    let encloses =
        |range: IpNet| addresses.iter().any(|address| range.contains(address) && *address != range.network());
    cells.retain(|cell| !cell.parse().is_ok_and(encloses));
}

fn filled_cell<'a>(cells: &'a [Cow<'a, str>], column: usize) -> Option<&'a str> {
    cells.get(column).map(AsRef::as_ref).filter(|cell| !cell.is_empty())
}
