//! Works out from a sample where a table has its values and fields. Where the sample leaves a choice, it fails.

use anyhow::{Result, bail, ensure};

use super::Column;
use super::header::{Table, commented_headers, headers};
use super::names::{self, Field};
use super::sample::Sample;
use crate::parse::cells::SPACES;
use crate::sys::text::printable;

const MAX_QUOTED_CHARS: usize = 200;

pub struct Layout {
    pub delimiter: char,
    /// The rows begin after this line.
    pub header_line: u64,
    /// This is empty if the table has no header.
    pub headings: Vec<String>,
    pub value_columns: Vec<usize>,
    pub fields: Vec<(Field, usize)>,
    /// Whether the operator has chosen the columns.
    pub is_chosen: bool,
}

impl Layout {
    /// Returns `None` if the feed is to be read as plain lines.
    pub fn find(sample: &Sample, columns: &[Column]) -> Result<Option<Self>> {
        if !columns.is_empty() {
            return Self::chosen(sample, columns).map(Some);
        }
        if let Some(layout) = Self::under_header(sample)? {
            return Ok(Some(layout));
        }
        for table in commented_headers(sample) {
            if let Some(layout) = table.by_commented_headings()? {
                return Ok(Some(layout));
            }
        }
        sample
            .delimiter()
            .map_or(Ok(None), |delimiter| Table::without_known_header(sample, delimiter).by_content())
    }

    /// Finds a table whose header names a column of values.
    pub fn under_header(sample: &Sample) -> Result<Option<Self>> {
        let mut unconfirmed = None;
        for table in headers(sample) {
            match table.by_headings()? {
                Some(layout) if table.confirms(&layout) => return Ok(Some(layout)),
                layout => unconfirmed = unconfirmed.or(layout),
            }
        }
        Ok(unconfirmed)
    }

    fn chosen(sample: &Sample, columns: &[Column]) -> Result<Self> {
        let fallback = Table::without_known_header(sample, sample.delimiter().unwrap_or(SPACES));
        let known_headings = printable(&fallback.headings.join(", "), MAX_QUOTED_CHARS);
        let has_names = columns.iter().any(|column| matches!(column, Column::Name(_)));
        let mut tables: Vec<Table> = headers(sample).into_iter().chain(commented_headers(sample)).collect();
        tables
            .retain(|table| has_names || table.headings.iter().any(|name| names::value_name(name).is_some()));
        tables.retain(|table| table.delimiter == fallback.delimiter || has_names);
        for table in tables.into_iter().chain([fallback]) {
            let found: Option<Vec<usize>> = columns.iter().map(|column| table.index_of(column)).collect();
            if let Some(value_columns) = found {
                return Ok(Self { is_chosen: true, ..table.layout(value_columns) });
            }
        }
        ensure!(
            known_headings.is_empty(),
            "`column` names none of its headings, which are: {known_headings}"
        );
        bail!("`column` names a heading, but it has no header; give the column's position from 1")
    }

    pub fn column_of(&self, wanted: Field) -> Option<usize> {
        self.fields.iter().find(|(field, _)| *field == wanted).map(|(_, column)| *column)
    }

    /// Returns the headings of the value columns, or else their positions.
    pub fn column_names(&self) -> Vec<String> {
        self.value_columns.iter().map(|column| column_name(&self.headings, *column)).collect()
    }
}

pub fn column_name(headings: &[String], column: usize) -> String {
    let heading = headings.get(column).filter(|heading| !heading.is_empty());
    heading.map_or((column + 1).to_string(), |heading| printable(heading, MAX_QUOTED_CHARS))
}
