//! Splits a file of values, as people keep them, into lines: a plain list, a hosts file or a table with a header.

use std::io::{self, BufRead, Read};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::{Observable, networks_between, refang};

const MAX_LINE_BYTES: u64 = 1 << 20;
/// A header must come within this many lines, comments aside.
const MAX_TITLE_LINES: usize = 20;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// Headings of the one column that holds values, and failing that of columns that each hold one type.
const VALUE_HEADINGS: [&str; 8] =
    ["value", "values", "indicator", "indicators", "ioc", "iocvalue", "observable", "entry"];
const TYPE_HEADINGS: [&str; 22] = [
    "ip",
    "ips",
    "ipaddress",
    "ipv4",
    "ipv6",
    "dstip",
    "address",
    "addresses",
    "cidr",
    "network",
    "range",
    "domain",
    "domains",
    "host",
    "hostname",
    "fqdn",
    "url",
    "hash",
    "md5",
    "sha1",
    "sha256",
    "email",
];
const NOTE_HEADINGS: [&str; 6] = ["reason", "comment", "comments", "description", "note", "notes"];

/// One line that is neither blank nor a comment.
#[derive(Debug, Default)]
pub struct Line<'a> {
    pub number: u64,
    /// The cells that must be values.
    pub values: Vec<&'a str>,
    /// Further cells that no heading accounts for: values or remarks.
    pub others: Vec<&'a str>,
    pub note: Option<&'a str>,
    /// Every cell of a table's row, under its heading.
    pub columns: Vec<(&'a str, &'a str)>,
}

/// Visits each line of UTF-8 text whose lines end in line feeds.
pub fn each_line<E: From<io::Error>>(
    mut text: impl BufRead,
    mut visit: impl FnMut(Line<'_>) -> Result<(), E>,
) -> Result<(), E> {
    let mut opening: Vec<(u64, String)> = Vec::new();
    let mut number = 0;
    let mut searching = true;
    loop {
        let mut line = String::new();
        if text.by_ref().take(MAX_LINE_BYTES).read_line(&mut line)? as u64 == MAX_LINE_BYTES {
            return Err(too_long(number + 1).into());
        }
        number += 1;
        if searching && let Some(header) = Header::read(&line) {
            return header.each_row(text, number, visit);
        }
        let at_end = line.is_empty();
        if let Some(plain) = plain_line(number, &line) {
            // What comes before a header is a title, so nothing is visited until it is clear that there is none.
            searching &=
                opening.len() < MAX_TITLE_LINES && !plain.values.iter().any(|cell| begins_like_a_value(cell));
            opening.push((number, line));
        }
        if !searching || at_end {
            for (number, line) in opening.drain(..) {
                plain_line(number, &line).map_or(Ok(()), &mut visit)?;
            }
        }
        if at_end {
            return Ok(());
        }
    }
}

fn too_long(line: u64) -> io::Error {
    io::Error::other(format!("line {line} is longer than 1 MiB"))
}

/// The CIDR ranges of `first-last`.
pub fn address_range(text: &str) -> Option<Vec<IpNet>> {
    let address = |text| refang(text).parse::<IpAddr>().ok();
    let (first, last) = text.split_once(['-', '–'])?;
    Some(networks_between(address(first)?, address(last)?).collect::<Vec<_>>())
        .filter(|networks| !networks.is_empty())
}

fn is_value(cell: &str) -> bool {
    Observable::detect(cell.trim_start_matches(['*', '.'])).is_some() || address_range(cell).is_some()
}

/// Even a mistyped address is no title.
fn begins_like_a_value(cell: &str) -> bool {
    let word = cell.split_whitespace().next().unwrap_or_default();
    is_value(cell)
        || is_value(word)
        || word.starts_with(|c: char| c.is_ascii_digit()) && word.matches('.').count() >= 3
}

fn is_comment(line: &str) -> bool {
    line.starts_with(['#', '!'])
        || line.starts_with("//")
        || line.starts_with("; ")
        || line.starts_with("sep=")
}

fn unquote(cell: &str) -> &str {
    // A spreadsheet keeps text as text with ="…" or a leading apostrophe.
    let cell = cell.trim();
    cell.strip_prefix("=\"").unwrap_or(cell).trim_matches(['"', '\'', '“', '”', '‘', '’']).trim()
}

fn plain_line(number: u64, line: &str) -> Option<Line<'_>> {
    let line = line.trim();
    if is_comment(unquote(line)) {
        return None;
    }
    let is_url = line.contains("://");
    let comment =
        line.match_indices('#').find(|(at, _)| !is_url || line[..*at].ends_with(char::is_whitespace));
    let comment = comment.or_else(|| line.match_indices(" //").next());
    let (content, note) =
        comment.map_or((line, None), |(at, mark)| (line[..at].trim(), Some(line[at + mark.len()..].trim())));
    // Commas and semicolons are legal inside a URL.
    let whole_url = is_url
        && !content.contains([' ', '\t', '"'])
        && !content.ends_with([',', ';'])
        && ![",http", ";http", "|http"].iter().any(|joint| content.contains(joint));
    let mut cells: Vec<&str> = content
        .split(|c: char| !whole_url && c.is_ascii() && DELIMITERS.contains(&(c as u8)))
        .map(unquote)
        .collect();
    cells.retain(|cell| !cell.is_empty());

    let words = || cells.iter().flat_map(|cell| cell.split_whitespace());
    if matches!(words().next()?, "0.0.0.0" | "127.0.0.1" | "::" | "::1")
        && words().nth(1).is_some_and(is_value)
    {
        return Some(Line { number, values: words().skip(1).collect(), note, ..Line::default() });
    }
    let others = cells.split_off(1);
    let note = note.or_else(|| others.iter().copied().find(|cell| !is_value(cell)));
    Some(Line { number, values: cells, others, note, ..Line::default() })
}

struct Header {
    delimiter: u8,
    headings: Vec<String>,
    value_columns: Vec<usize>,
    note_column: Option<usize>,
}

impl Header {
    fn read(line: &str) -> Option<Self> {
        if is_comment(line.trim()) {
            return None;
        }
        let delimiter = DELIMITERS
            .into_iter()
            .rev()
            .max_by_key(|delimiter| line.bytes().filter(|b| b == delimiter).count())?;
        let cells: Vec<&str> = line.split(char::from(delimiter)).map(unquote).collect();
        let headings: Vec<String> =
            cells.iter().map(|cell| cell.to_lowercase().replace([' ', '-'], "_")).collect();
        let columns = |names: &[&str]| -> Vec<usize> {
            (0..headings.len())
                .filter(|index| names.contains(&headings[*index].replace('_', "").as_str()))
                .collect()
        };
        let value_columns = [columns(&VALUE_HEADINGS), columns(&TYPE_HEADINGS)]
            .into_iter()
            .find(|found| !found.is_empty())?;
        let note_column = columns(&NOTE_HEADINGS).first().copied();
        (!cells.iter().any(|cell| is_value(cell))).then_some(Self {
            delimiter,
            headings,
            value_columns,
            note_column,
        })
    }

    fn each_row<E: From<io::Error>>(
        &self,
        rows: impl Read,
        lines_before: u64,
        mut visit: impl FnMut(Line<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut builder = csv::ReaderBuilder::new();
        let mut reader = builder
            .delimiter(self.delimiter)
            .has_headers(false)
            .flexible(true)
            .comment(Some(b'#'))
            .from_reader(rows.chain(&b"\n"[..]).take(MAX_LINE_BYTES));
        let mut row = csv::StringRecord::new();
        while reader.read_record(&mut row).map_err(io::Error::from)? {
            let cells: Vec<&str> = row.iter().map(unquote).collect();
            // The reader now stands after the row, which may have had blank lines before it.
            let inner_lines = row.as_slice().matches('\n').count() as u64;
            let start = row.position().map_or(1, csv::Position::line);
            let number = lines_before + (reader.position().line() - 1).saturating_sub(inner_lines).max(start);
            if reader.get_ref().limit() == 0 {
                return Err(too_long(lines_before + start).into());
            }
            reader.get_mut().set_limit(MAX_LINE_BYTES);
            // An unclosed quote swallows the rows after it.
            let swallowed = |line: &str| {
                line.split(char::from(self.delimiter)).nth(self.value_columns[0]).is_some_and(is_value)
            };
            if cells.iter().any(|cell| cell.lines().skip(1).any(swallowed)) {
                return Err(
                    io::Error::other(format!("line {number} opens a quote that it does not close")).into()
                );
            }
            let cell = |index: &usize| cells.get(*index).copied().filter(|cell| !cell.is_empty());
            let repeats_header = self
                .value_columns
                .iter()
                .all(|i| cell(i).is_some_and(|cell| cell.eq_ignore_ascii_case(&self.headings[*i])));
            if cells.iter().all(|cell| cell.is_empty()) || is_comment(cells[0]) || repeats_header {
                continue;
            }
            let values = self.value_columns.iter().filter_map(cell).collect();
            let columns = self.headings.iter().map(String::as_str).zip(cells.iter().copied()).collect();
            visit(Line {
                number,
                values,
                others: cells.get(self.headings.len()..).unwrap_or_default().into(),
                note: self.note_column.as_ref().and_then(cell),
                columns,
            })?;
        }
        // Comments alone can use up the limit, which would pass for the end of the file.
        if reader.get_ref().limit() == 0 {
            Err(too_long(lines_before + reader.position().line()).into())
        } else {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> io::Result<Vec<String>> {
        let mut found = Vec::new();
        each_line(text.as_bytes(), |line| {
            found.push(format!(
                "{}:{}:{}",
                line.number,
                line.values.join("+"),
                line.note.unwrap_or_default()
            ));
            io::Result::Ok(())
        })?;
        Ok(found)
    }

    #[test]
    fn reads_lists_hosts_files_and_tables() {
        for (text, expected) in [
            (
                "# list\n\n a.example  # ours\n\"192.0.2.1\",office\n;;\n",
                &["3:a.example:ours", "4:192.0.2.1:office"][..],
            ),
            (
                "http://a.example/x,y#z\n0.0.0.0 b.example\tc.example",
                &["1:http://a.example/x,y#z:", "2:b.example+c.example:"],
            ),
            (
                "Our partners;;\n\nOwner;Value;Reason\nme;a.example;\"x;\ny\"\n;;\n\nyou;b.example",
                &["4:a.example:x;\ny", "8:b.example:"],
            ),
            ("IP Address\tDomain\n192.0.2.1\ta.example\n", &["2:192.0.2.1+a.example:"]),
            ("no header here\na.example\n", &["1:no header here:", "2:a.example:"]),
            ("a.example,domain\n", &["1:a.example:domain"]),
        ] {
            assert_eq!(read(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn an_unclosed_quote_hides_no_rows() {
        let error = read("value,reason\na.example,\"oops\nb.example,fine\n").unwrap_err();
        assert_eq!(error.to_string(), "line 2 opens a quote that it does not close");
    }
}
