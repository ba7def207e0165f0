//! Works out from a sample which columns of a table hold the indicators. Where the sample leaves a choice, it fails.

use anyhow::{Result, bail, ensure};

use super::cells::{self, SPACES};
use super::names::{self, Field, Tier, TypeLabel};
use super::sample::{Sample, SampleRow};
use super::values::{self, is_value};
use super::{Column, plain};
use crate::model::Family;
use crate::sys::text::printable;

/// A table's header may follow at most this many title lines. Comments do not count.
const MAX_TITLE_LINES: usize = 20;
/// Only this many columns are examined for values that no heading announces.
const MAX_COLUMNS_EXAMINED: usize = 100;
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

/// One way to read the sample as a table.
struct Table {
    delimiter: char,
    header_line: u64,
    headings: Vec<String>,
    rows: Vec<SampleRow>,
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
            if let Some(mut layout) = table.by_headings()?.filter(|layout| table.confirms(layout)) {
                // A comment may only describe the columns. So of several, the first counts, or else a file's hashes.
                let is_hash = |column: &usize| table.family_of(*column) == Some(Family::Hash);
                let has_url =
                    layout.value_columns.iter().any(|column| table.family_of(*column) == Some(Family::Url));
                let first = layout.value_columns[0];
                if first == 0 || !has_url {
                    layout
                        .value_columns
                        .retain(|column| *column == first || first > 0 && is_hash(&first) && is_hash(column));
                }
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

fn column_name(headings: &[String], column: usize) -> String {
    let heading = headings.get(column).filter(|heading| !heading.is_empty());
    heading.map_or((column + 1).to_string(), |heading| printable(heading, MAX_QUOTED_CHARS))
}

/// Returns a table for each line that may be a header, and for each pair of such lines.
fn headers(sample: &Sample) -> Vec<Table> {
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
        // A title may have a link in it. Otherwise a row with no value that follows rows with values is only invalid.
        if lines_with_values > 0 && table.headings.iter().any(|cell| cell.parse::<f64>().is_ok())
            || lines_with_values > 2
        {
            break;
        }
        if let Some(mut two_rows) =
            Table::with_header(sample, index, delimiter).filter(Table::has_second_header_row)
        {
            let lower = two_rows.rows.remove(0);
            two_rows.header_line = lower.last_line;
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
fn commented_headers(sample: &Sample) -> impl Iterator<Item = Table> {
    sample.comments.iter().rev().filter_map(|comment| {
        let delimiter =
            cells::delimiter_of(comment).filter(|delimiter| sample.delimiter() == Some(*delimiter))?;
        let headings = cells::split(comment, delimiter)?.into_iter().map(Into::into).collect();
        Some(Table { delimiter, header_line: 0, headings, rows: sample.rows_from(0, delimiter) })
    })
}

/// A mistyped IPv4 address counts too. Otherwise its line could be silently skipped as a title.
fn begins_like_a_value(cell: &str) -> bool {
    let word = cell.split_whitespace().next().unwrap_or_default();
    let resembles_ipv4 = word.starts_with(|c: char| c.is_ascii_digit()) && word.matches('.').count() >= 3;
    is_value(cell) || is_value(word) || resembles_ipv4
}

fn has_value(row: &SampleRow) -> bool {
    row.cells.iter().take(MAX_COLUMNS_EXAMINED).any(|cell| values::certain_family(cell).is_some())
}

fn has_number(row: &SampleRow) -> bool {
    row.cells.iter().any(|cell| cell.starts_with(|c: char| c.is_ascii_digit()))
}

impl Table {
    /// Returns `None` if the line at `index` holds a value, and so is no header.
    fn with_header(sample: &Sample, index: usize, delimiter: char) -> Option<Self> {
        let mut rows = sample.rows_from(index, delimiter).into_iter();
        let header = rows.next().filter(|header| !has_value(header))?;
        Some(Self { delimiter, header_line: header.last_line, headings: header.cells, rows: rows.collect() })
    }

    /// Takes a row before the first value as the header, if it has as many cells and no number or date.
    fn without_known_header(sample: &Sample, delimiter: char) -> Self {
        let mut rows = sample.rows_from(0, delimiter);
        let first_with_value = rows.iter().position(has_value).unwrap_or(rows.len().min(1));
        let width = rows.get(first_with_value).map_or(0, |row| row.cells.len());
        let Some(index) =
            rows[..first_with_value].iter().rposition(|row| row.cells.len() >= width && !has_number(row))
        else {
            return Self { delimiter, header_line: 0, headings: Vec::new(), rows };
        };
        let (header_line, headings) = (rows[index].last_line, rows[index].cells.clone());
        Self { delimiter, header_line, headings, rows: rows.split_off(index + 1) }
    }

    fn has_second_header_row(&self) -> bool {
        let is_unit = |cell: &String| {
            cell.starts_with(['(', '[']) || !cell.is_empty() && cell.trim_matches(['-', '=']).is_empty()
        };
        self.rows.first().filter(|row| !has_value(row)).is_some_and(|row| {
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

    fn index_of(&self, column: &Column) -> Option<usize> {
        match column {
            Column::Position(position) => Some(position.get() - 1),
            Column::Name(name) => self.headings.iter().position(|heading| names::is_same(heading, name)),
        }
    }

    fn filled_cells(&self, column: usize) -> impl Iterator<Item = &str> {
        self.rows.iter().map(move |row| row.cell(column)).filter(|cell| !cell.is_empty())
    }

    /// Whether the column passes the test in most of the rows.
    fn mostly(&self, column: usize, test: impl Fn(&str) -> bool) -> bool {
        self.filled_cells(column).filter(|cell| test(cell)).count() * 2 > self.rows.len()
    }

    /// Returns the family of the column's first value, if most rows have a value there.
    fn family_of(&self, column: usize) -> Option<Family> {
        let holds_values = self.mostly(column, |cell| values::certain_family(cell).is_some());
        self.filled_cells(column).find_map(values::certain_family).filter(|_| holds_values)
    }

    fn holds_types(&self, column: usize) -> bool {
        self.mostly(column, |cell| names::type_label(cell) != TypeLabel::Unknown)
    }

    fn has_any_value(&self, column: usize) -> bool {
        self.filled_cells(column)
            .any(|cell| begins_like_a_value(cell) || values::several_values(cell).is_some())
    }

    fn confirms(&self, layout: &Layout) -> bool {
        let is_confirmed = |column: &usize| match self.header_line {
            0 => self.family_of(*column).is_some(),
            _ => self.has_any_value(*column),
        };
        layout.value_columns.iter().any(is_confirmed)
    }

    fn by_headings(&self) -> Result<Option<Layout>> {
        let columns = || 0..self.headings.len();
        let with_field =
            |wanted| columns().find(|column| names::field(&self.headings[*column]) == Some(wanted));
        if let (Some(start), Some(end)) = (with_field(Field::RangeStart), with_field(Field::RangeEnd))
            && [start, end].iter().all(|column| self.family_of(*column) == Some(Family::Ip))
        {
            let mut layout = self.layout(vec![start]);
            layout.fields.retain(|(field, _)| *field != Field::PrefixLength);
            layout.fields.push((Field::RangeEnd, end));
            return Ok(Some(layout));
        }
        let find = |test: fn(&str) -> bool| columns().find(|column| test(&self.headings[*column]));
        let has_indicator_column = columns().any(|column| {
            names::value_name(&self.headings[column]).is_some_and(|name| name.tier == Tier::Indicator)
        });
        if let (Some(source), Some(destination)) =
            (find(names::is_source_address), find(names::is_destination_address))
            && !has_indicator_column
            && self.has_any_value(source)
        {
            return Err(self.ambiguity(&[source, destination]));
        }

        let mut unconfirmed = None;
        for tier in [Tier::Indicator, Tier::Type, Tier::Fallback] {
            let is_of_tier = |column: &usize| {
                names::value_name(&self.headings[*column]).is_some_and(|name| name.tier == tier)
            };
            let mut named: Vec<usize> = columns().filter(is_of_tier).collect();
            if named.iter().any(|column| self.has_any_value(*column)) {
                // A column such as `network` may hold something else, such as the name of a provider.
                named.retain(|column| {
                    self.has_any_value(*column) || self.filled_cells(*column).next().is_none()
                });
                return Ok(Some(self.layout(named)));
            }
            // Some publishers give the heading `indicator` to the type, and put the value in the next column.
            if let Some(column) =
                named.iter().find(|column| self.holds_types(**column) && self.has_any_value(**column + 1))
            {
                return Ok(Some(self.layout(vec![column + 1])));
            }
            if !named.is_empty() && tier != Tier::Fallback {
                unconfirmed.get_or_insert_with(|| self.layout(named));
            }
        }
        Ok(unconfirmed)
    }

    /// Chooses the column by what it holds, in a table with no heading that names one.
    fn by_content(&self) -> Result<Option<Layout>> {
        let width = self.rows.iter().map(|row| row.cells.len()).max().unwrap_or(0).min(MAX_COLUMNS_EXAMINED);
        let mut candidates: Vec<usize> =
            (0..width).filter(|column| self.family_of(*column).is_some()).collect();
        let Some(&first) = candidates.first() else { return Ok(None) };
        let has_header = !self.headings.is_empty();
        if !has_header && self.filled_cells(0).any(is_value) {
            return Ok(None);
        }
        if first > 0 && self.holds_types(first - 1) {
            return Ok(Some(self.layout(vec![first])));
        }
        let is_numbered = first > 0 && self.mostly(0, |cell| cell.parse::<u64>().is_ok());
        let is_context =
            |column: &usize| self.headings.get(*column).is_some_and(|heading| names::is_context(heading));
        if is_context(&first) {
            return Err(self.ambiguity(&candidates));
        }
        if !has_header && self.rows.len() == 1 {
            return Ok(None);
        }
        // After the row's first cell or its number, only a second value of the same kind leaves a doubt.
        if first == 0 || is_numbered {
            let family = self.family_of(first).filter(|family| has_header || *family == Family::Ip);
            candidates.retain(|column| *column == first || self.family_of(*column) == family);
        }
        candidates.retain(|column| !is_context(column));
        if candidates.len() > 1 {
            return Err(self.ambiguity(&candidates));
        }
        Ok((has_header || !is_numbered).then(|| self.layout(candidates)))
    }

    fn ambiguity(&self, columns: &[usize]) -> anyhow::Error {
        let names: Vec<String> = columns.iter().map(|column| column_name(&self.headings, *column)).collect();
        anyhow::anyhow!(
            "it does not say which column has the indicators; to block one of these, name it in `column`: {}",
            names.join(", ")
        )
    }

    fn layout(&self, mut value_columns: Vec<usize>) -> Layout {
        let is_prefix_length = |cell: &str| {
            cell.trim_start_matches('/').parse::<u8>().is_ok() || values::netmask_length(cell).is_some()
        };
        let mut fields = Vec::new();
        for (column, heading) in self.headings.iter().enumerate() {
            match names::field(heading) {
                None | Some(Field::RangeStart | Field::RangeEnd) => {}
                Some(Field::PrefixLength) if !self.mostly(column, is_prefix_length) => {}
                Some(field) => fields.push((field, column)),
            }
        }
        // A netmask looks like an address, and its heading may be one for values.
        if let Some((_, mask)) = fields.iter().find(|(field, _)| *field == Field::PrefixLength)
            && value_columns.len() > 1
        {
            value_columns.retain(|column| column != mask);
        }
        fields.retain(|(_, column)| !value_columns.contains(column));
        let before_value = value_columns.first().and_then(|column| column.checked_sub(1));
        if let Some(column) = before_value.filter(|column| self.holds_types(*column)) {
            fields.insert(0, (Field::Type, column));
        }
        Layout {
            delimiter: self.delimiter,
            header_line: self.header_line,
            headings: self.headings.clone(),
            value_columns,
            fields,
            is_chosen: false,
        }
    }
}
