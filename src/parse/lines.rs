//! Splits a text file of values into lines and cells. The file may hold one value a line, be a hosts file, or be a table
//! with a header.

use std::io::{self, BufRead, Read};
use std::net::IpAddr;

use ipnet::IpNet;

use crate::model::{Observable, networks_between, refang};

const MAX_LINE_BYTES: u64 = 1 << 20;
/// A table's header may follow at most this many title lines. Comments do not count.
const MAX_TITLE_LINES: usize = 20;
const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The addresses that a hosts file maps blocked names to.
const SINKHOLE_ADDRESSES: [&str; 4] = ["0.0.0.0", "127.0.0.1", "::", "::1"];

/// The headings of a column that holds values of any type.
const VALUE_HEADINGS: [&str; 8] =
    ["value", "values", "indicator", "indicators", "ioc", "iocvalue", "observable", "entry"];
/// The headings of columns that each hold one type. These columns are used if no heading is in `VALUE_HEADINGS`.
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
    /// The cells that have no heading. Each may be a value or a remark.
    pub other_cells: Vec<&'a str>,
    pub note: Option<&'a str>,
    /// Whether a comma has a space after it, as in a sentence.
    pub is_spaced_like_prose: bool,
    /// The table's headings. This is empty if the file is not a table.
    headings: &'a [String],
    /// Every cell of a table's row.
    cells: &'a [&'a str],
}

impl<'a> Line<'a> {
    /// Replaces `bytes` with everything that this line says, so that two lines which say the same give the same bytes.
    pub fn write_identity(&self, bytes: &mut Vec<u8>) {
        // No UTF-8 text holds either byte.
        const END_OF_CELL: u8 = 0xfe;
        const END_OF_PART: u8 = 0xff;
        fn write_part(bytes: &mut Vec<u8>, cells: &[impl AsRef<str>]) {
            for cell in cells {
                bytes.extend_from_slice(cell.as_ref().as_bytes());
                bytes.push(END_OF_CELL);
            }
            bytes.push(END_OF_PART);
        }
        bytes.clear();
        write_part(bytes, &self.values);
        write_part(bytes, &self.other_cells);
        write_part(bytes, self.note.as_slice());
        write_part(bytes, self.headings);
        write_part(bytes, self.cells);
    }

    /// Returns the first cell under `heading` that is not empty.
    pub fn column(&self, heading: &str) -> Option<&'a str> {
        let mut columns = self.headings.iter().zip(self.cells);
        columns.find(|(name, cell)| *name == heading && !cell.is_empty()).map(|(_, cell)| *cell)
    }
}

/// A line that has been read but not yet visited.
struct PendingLine {
    number: u64,
    text: String,
}

/// Visits each line of UTF-8 text whose lines end in line feeds.
pub fn each_line<E: From<io::Error>>(
    mut input: impl BufRead,
    mut visit: impl FnMut(Line<'_>) -> Result<(), E>,
) -> Result<(), E> {
    // The lines before a header are a title, not values. So lines wait here for as long as a header may still follow.
    let mut pending: Vec<PendingLine> = Vec::new();
    let mut header_may_follow = true;
    let mut number = 0;
    loop {
        number += 1;
        let mut text = String::new();
        if input.by_ref().take(MAX_LINE_BYTES).read_line(&mut text)? as u64 == MAX_LINE_BYTES {
            return Err(line_too_long(number).into());
        }
        if header_may_follow && let Some(header) = Header::parse(&text) {
            return header.each_row(input, number, visit);
        }
        let at_end = text.is_empty();
        if let Some(line) = parse_plain_line(number, &text) {
            if pending.len() >= MAX_TITLE_LINES || line.values.iter().any(|cell| begins_like_a_value(cell)) {
                header_may_follow = false;
            }
            pending.push(PendingLine { number, text });
        }
        if !header_may_follow || at_end {
            for PendingLine { number, text } in pending.drain(..) {
                if let Some(line) = parse_plain_line(number, &text) {
                    visit(line)?;
                }
            }
        }
        if at_end {
            return Ok(());
        }
    }
}

fn line_too_long(number: u64) -> io::Error {
    io::Error::other(format!("line {number} is longer than 1 MiB"))
}

/// Parses an address range, written `first-last`, into CIDR networks.
pub fn address_range(text: &str) -> Option<Vec<IpNet>> {
    let address = |text| refang(text).parse::<IpAddr>().ok();
    let (first, last) = text.split_once(['-', '–'])?;
    let networks: Vec<IpNet> = networks_between(address(first)?, address(last)?).collect();
    if networks.is_empty() { None } else { Some(networks) }
}

/// Returns the value that a line ends in, if the line has no comment. That is the only value which a cut can change.
pub(super) fn last_value(text: &str) -> Option<Observable> {
    let line = parse_plain_line(0, text)?;
    let last_word = line.other_cells.last().or(line.values.last())?.split_whitespace().last()?;
    Observable::detect(last_word.trim_start_matches("*.")).filter(|_| text.ends_with(last_word))
}

fn is_value(cell: &str) -> bool {
    Observable::detect(cell.trim_start_matches(['*', '.'])).is_some() || address_range(cell).is_some()
}

/// A mistyped IPv4 address counts too. Otherwise its line could be silently skipped as a title.
fn begins_like_a_value(cell: &str) -> bool {
    let word = cell.split_whitespace().next().unwrap_or_default();
    is_value(cell) || is_value(word) || resembles_ipv4(word)
}

fn resembles_ipv4(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_digit()) && word.matches('.').count() >= 3
}

fn is_comment(line: &str) -> bool {
    line.starts_with(['#', '!'])
        || line.starts_with("//")
        || line.starts_with("; ")
        || line.starts_with("sep=")
}

fn unquote(cell: &str) -> &str {
    // A spreadsheet marks a cell as text with ="…" or with a leading apostrophe.
    let cell = cell.trim();
    cell.strip_prefix("=\"").unwrap_or(cell).trim_matches(['"', '\'', '“', '”', '‘', '’']).trim()
}

/// Parses a line of a file that has no header. A comment or a blank line gives `None`.
fn parse_plain_line(number: u64, text: &str) -> Option<Line<'_>> {
    let text = text.trim();
    if is_comment(unquote(text)) {
        return None;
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

    // Commas and semicolons are legal inside a URL, so a line that is one URL is not split.
    let is_one_url = has_url && !has_cells_beside_url(content);
    let mut cells: Vec<&str> = content
        .split(|c: char| !is_one_url && c.is_ascii() && DELIMITERS.contains(&(c as u8)))
        .map(unquote)
        .filter(|cell| !cell.is_empty())
        .collect();

    let words = || cells.iter().flat_map(|cell| cell.split_whitespace());
    let first_word = words().next()?;
    let is_hosts_entry = SINKHOLE_ADDRESSES.contains(&first_word) && words().nth(1).is_some_and(is_value);
    if is_hosts_entry {
        return Some(Line { number, values: words().skip(1).collect(), note, ..Line::default() });
    }
    let other_cells = cells.split_off(1);
    let note = note.or_else(|| other_cells.iter().copied().find(|cell| !is_value(cell)));
    let is_spaced_like_prose = !other_cells.is_empty() && content.contains(", ");
    Some(Line { number, values: cells, other_cells, note, is_spaced_like_prose, ..Line::default() })
}

fn has_cells_beside_url(content: &str) -> bool {
    content.contains([' ', '\t', '"'])
        || content.ends_with([',', ';'])
        || [",http", ";http", "|http"].iter().any(|boundary| content.contains(boundary))
}

/// The header line of a table.
struct Header {
    delimiter: u8,
    /// The headings in lower case, with underscores between their words.
    headings: Vec<String>,
    /// The indexes of the columns that hold values. There is at least one.
    value_columns: Vec<usize>,
    note_column: Option<usize>,
}

impl Header {
    /// Returns `None` unless the line names a value column and holds no value itself.
    fn parse(line: &str) -> Option<Self> {
        if is_comment(line.trim()) {
            return None;
        }
        // The most frequent delimiter wins. The order is reversed because `max_by_key` picks the last of a tie.
        let delimiter = DELIMITERS
            .into_iter()
            .rev()
            .max_by_key(|delimiter| line.bytes().filter(|b| b == delimiter).count())?;
        let cells: Vec<&str> = line.split(char::from(delimiter)).map(unquote).collect();
        let headings: Vec<String> =
            cells.iter().map(|cell| cell.to_lowercase().replace([' ', '-'], "_")).collect();
        let mut value_columns = find_columns(&headings, &VALUE_HEADINGS);
        if value_columns.is_empty() {
            value_columns = find_columns(&headings, &TYPE_HEADINGS);
        }
        if value_columns.is_empty() || cells.iter().any(|cell| is_value(cell)) {
            return None;
        }
        let note_column = find_columns(&headings, &NOTE_HEADINGS).first().copied();
        Some(Self { delimiter, headings, value_columns, note_column })
    }

    /// Visits each row that follows the header. `header_line` is the header's line number in the file.
    fn each_row<E: From<io::Error>>(
        &self,
        input: impl Read,
        header_line: u64,
        mut visit: impl FnMut(Line<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        // The limit on the input is reset after each row, so that it bounds the size of one row.
        let mut reader = csv::ReaderBuilder::new()
            .delimiter(self.delimiter)
            .has_headers(false)
            .flexible(true)
            .comment(Some(b'#'))
            .from_reader(input.chain(&b"\n"[..]).take(MAX_LINE_BYTES));
        let mut row = csv::StringRecord::new();
        while reader.read_record(&mut row).map_err(io::Error::from)? {
            let read_from_line = row.position().map_or(1, csv::Position::line);
            if reader.get_ref().limit() == 0 {
                return Err(line_too_long(header_line + read_from_line).into());
            }
            reader.get_mut().set_limit(MAX_LINE_BYTES);

            // The row's own position includes any blank lines before the row, so count back from the row's end.
            let last_line = reader.position().line() - 1;
            let line_breaks_in_cells = row.as_slice().matches('\n').count() as u64;
            let number = header_line + last_line.saturating_sub(line_breaks_in_cells).max(read_from_line);

            let cells: Vec<&str> = row.iter().map(unquote).collect();
            if cells.iter().any(|cell| self.contains_later_rows(cell)) {
                let message = format!("line {number} opens a quote that it does not close");
                return Err(io::Error::other(message).into());
            }
            if cells.iter().all(|cell| cell.is_empty()) || is_comment(cells[0]) || self.is_repeated_in(&cells)
            {
                continue;
            }
            visit(Line {
                number,
                values: self.value_columns.iter().filter_map(|column| filled_cell(&cells, *column)).collect(),
                other_cells: cells.get(self.headings.len()..).unwrap_or_default().into(),
                note: self.note_column.and_then(|column| filled_cell(&cells, column)),
                is_spaced_like_prose: false,
                headings: &self.headings,
                cells: &cells,
            })?;
        }
        // Comments alone can use up the limit, and the reader would take that for the end of the file.
        if reader.get_ref().limit() == 0 {
            return Err(line_too_long(header_line + reader.position().line()).into());
        }
        Ok(())
    }

    /// Detects an unclosed quote, which makes the rows after the quote a part of one cell.
    fn contains_later_rows(&self, cell: &str) -> bool {
        cell.lines().skip(1).any(|line| {
            line.split(char::from(self.delimiter)).nth(self.value_columns[0]).is_some_and(is_value)
        })
    }

    /// Detects a second copy of the header, as in tables that have been concatenated.
    fn is_repeated_in(&self, cells: &[&str]) -> bool {
        self.value_columns.iter().all(|&column| {
            filled_cell(cells, column).is_some_and(|cell| cell.eq_ignore_ascii_case(&self.headings[column]))
        })
    }
}

/// Returns the indexes of the headings that are among `names`, ignoring underscores.
fn find_columns(headings: &[String], names: &[&str]) -> Vec<usize> {
    (0..headings.len()).filter(|&index| names.contains(&headings[index].replace('_', "").as_str())).collect()
}

fn filled_cell<'a>(cells: &[&'a str], column: usize) -> Option<&'a str> {
    cells.get(column).copied().filter(|cell| !cell.is_empty())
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
