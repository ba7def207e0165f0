//! Parses the feed of a list source. The format is detected from the content: plain text, a hosts file, CSV, JSON,
//! JSON Lines or a STIX bundle.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, ensure};

use super::envelope::{RowVisitor, visit_rows};
use super::ioc::{RowDetails, parse_each_value};
use super::lines::{self, Line};
use super::text_shape::{LastLine, OpenLine, TextShape};
use super::{Envelope, Ioc, IocVisitor, Row, RowError, stix};
use crate::model::{Family, Listing, Observable, RowStatus, Time};
use crate::sys::text;

/// How much of a feed is read to detect its format.
const PREVIEW_BYTES: u64 = 64 << 10;
const MAX_JSON_LINE_BYTES: u64 = 4 << 20;
/// A `# Count:` comment is looked for in this many lines at the top of a text feed.
const COUNT_COMMENT_LINES: usize = 10;
/// The fields of a JSON document that may hold the rows. The empty name stands for a bare array.
const ROW_ARRAYS: [&str; 7] = ["iocs", "indicators", "objects", "data", "values", "items", ""];
/// The fields of a JSON row that may hold the value, in order of preference.
const VALUE_FIELDS: [&str; 8] = ["value", "indicator", "ioc", "ip", "domain", "url", "hash", "address"];

enum Format {
    JsonLines,
    Json,
    Text,
}

/// Visits each value of a feed in any supported format. `now` decides which STIX indicators have expired.
pub fn read_list(
    bytes: impl Read,
    now: Time,
    open_line: OpenLine,
    visitor: &mut dyn IocVisitor,
) -> Result<Envelope> {
    let mut decoded = text::decoder(bytes)?;
    let mut preview_bytes = Vec::new();
    decoded.by_ref().take(PREVIEW_BYTES).read_to_end(&mut preview_bytes)?;
    let preview = String::from_utf8_lossy(&preview_bytes).trim_start().to_owned();
    let format = detect_format(&preview)?;
    let text = BufReader::new(preview_bytes.as_slice().chain(decoded));

    let mut json_rows = JsonRows { visitor, now, expires: false };
    let envelope = match format {
        Format::JsonLines => read_json_lines(text, &mut json_rows)?,
        Format::Json => visit_rows(text, &ROW_ARRAYS, &mut json_rows)?,
        Format::Text => read_text(text, announced_count(&preview), open_line, json_rows.visitor)?,
    };
    Ok(Envelope { expires: json_rows.expires, ..envelope })
}

struct JsonRows<'a> {
    visitor: &'a mut dyn IocVisitor,
    now: Time,
    /// Whether any row so far will expire.
    expires: bool,
}

impl RowVisitor for JsonRows<'_> {
    fn is_known(&mut self, json: &str) -> bool {
        self.visitor.is_known(json.as_bytes())
    }

    fn visit(&mut self, row: Row<'_>, json: &str) -> Result<Option<RowError>> {
        let mut expires = false;
        let iocs = parse_json_row(row, self.now, &mut expires);
        self.expires |= expires;
        // A row that will expire must be read again in every poll.
        visit_all(iocs, (!expires).then_some(json.as_bytes()), self.visitor)
    }
}

fn detect_format(preview: &str) -> Result<Format> {
    ensure!(!preview.starts_with('<'), "it is HTML or XML, not a list");
    ensure!(
        !preview.contains('\0'),
        "it is not text; if it is compressed or a workbook, save it as text or CSV"
    );
    let first_line = preview.lines().next().unwrap_or_default();
    if let Ok(row) = serde_json::from_str::<Row<'_>>(first_line)
        && !ROW_ARRAYS.iter().any(|name| row.has(name))
    {
        return Ok(Format::JsonLines);
    }
    let is_array =
        preview.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', '"', ']']));
    Ok(if is_array || preview.starts_with('{') { Format::Json } else { Format::Text })
}

/// The service's own text feeds state their length in a comment, which reveals a truncated download.
fn announced_count(preview: &str) -> Option<u64> {
    let mut top_lines = preview.lines().take(COUNT_COMMENT_LINES);
    top_lines.find_map(|line| line.strip_prefix("# Count: ")?.trim().parse().ok())
}

/// Visits every value of one row, and returns the first error among the values.
fn visit_all(
    iocs: Vec<Ioc>,
    raw_row: Option<&[u8]>,
    visitor: &mut dyn IocVisitor,
) -> Result<Option<RowError>> {
    let first_error = iocs.iter().find_map(|ioc| ioc.error);
    let raw_row = raw_row.filter(|_| iocs.len() == 1);
    for ioc in iocs {
        visitor.visit(ioc, raw_row)?;
    }
    Ok(first_error)
}

fn read_json_lines(mut text: impl BufRead, visitor: &mut dyn RowVisitor) -> Result<Envelope> {
    let mut envelope = Envelope::default();
    let mut line = String::new();
    loop {
        line.clear();
        let length = text.by_ref().take(MAX_JSON_LINE_BYTES).read_line(&mut line)? as u64;
        if length == 0 {
            break;
        }
        ensure!(length < MAX_JSON_LINE_BYTES, "one of its lines is longer than 4 MiB");
        if line.trim().is_empty() {
            continue;
        }
        let error = if visitor.is_known(line.trim()) {
            None
        } else if let Ok(row) = serde_json::from_str(&line) {
            visitor.visit(row, line.trim())?
        } else {
            Some(RowError::Invalid("not a JSON object"))
        };
        envelope.rows.count(error, || line.clone());
    }
    envelope.rows.verify(None)?;
    Ok(envelope)
}

fn read_text(
    text: impl BufRead,
    announced_count: Option<u64>,
    open_line: OpenLine,
    visitor: &mut dyn IocVisitor,
) -> Result<Envelope> {
    let mut envelope = Envelope::default();
    let mut raw_row = Vec::new();
    let mut text = LastLine::new(text, open_line);
    lines::each_line(&mut text, |line| {
        envelope.text.note_row(&line, envelope.rows.received);
        line.write_identity(&mut raw_row);
        let error = if visitor.is_known(&raw_row) {
            None
        } else {
            visit_all(parse_line(&line, &mut envelope.text), Some(&raw_row), visitor)?
        };
        envelope.rows.count(error, || format!("line {}: {}", line.number, line.values.join(" ")));
        anyhow::Ok(())
    })?;
    if let Some(value) = text.open_value.clone().filter(|_| open_line == OpenLine::Withhold) {
        let error =
            Some(RowError::Invalid("it may be cut short: the reply has no length and no last line break"));
        envelope.rows.count(error, || format!("the last line: {value}"));
        visitor.visit(Ioc { value: Some(value), status: RowStatus::Unreadable, error }, None)?;
    }
    envelope.text.open_value = text.open_value;
    envelope.text.ends_with_line_break = text.ends_with_line_break;
    envelope.rows.verify(announced_count)?;
    Ok(envelope)
}

fn parse_line(line: &Line<'_>, shape: &mut TextShape) -> Vec<Ioc> {
    let listing = Listing {
        reason: line.note.filter(|note| !note.is_empty()).map(Into::into),
        first_seen: line.column("first_seen").and_then(|time| time.parse().ok()),
        last_seen: line.column("last_seen").and_then(|time| time.parse().ok()),
        source_count: line.column("source_count").and_then(|count| count.parse().ok()),
        tags: line.column("tags").map(|cell| sorted_unique(cell_items(cell))),
        publishers: line.column("sources").map(|cell| sorted_unique(cell_items(cell).map(publisher_name))),
        ..Listing::default()
    };
    let mut values = Vec::new();
    for cell in value_cells(line) {
        match lines::address_range(cell) {
            Some(networks) => {
                shape.note_range(&networks);
                values.extend(networks.iter().map(ToString::to_string));
            }
            None => values.push(without_remark(cell).to_owned()),
        }
    }
    parse_each_value(&values, &listing, |text, listing| {
        parse_with_type_hint(line.column("type"), text, line.column("confidence"), listing)
    })
}

fn cell_items(cell: &str) -> impl Iterator<Item = &str> {
    cell.split('|').map(str::trim)
}

/// Drops whatever follows the last colon in an item of the `sources` column.
fn publisher_name(item: &str) -> &str {
    item.rsplit_once(':').map_or(item, |(name, _)| name)
}

fn sorted_unique<'a>(items: impl Iterator<Item = &'a str>) -> Vec<String> {
    items.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
}

/// Picks the cells to parse as values. Without a header only the first value on a line counts, because a second value
/// may be the address of whoever submitted the first.
fn value_cells<'line, 'text>(line: &'line Line<'text>) -> &'line [&'text str] {
    // In `ip,192.0.2.1` and `17,192.0.2.1`, a type or a row number comes before the value.
    let is_type_or_number = |cell: &&str| Family::from_label(cell).is_some() || cell.parse::<u64>().is_ok();
    if let Some(cell) = line.other_cells.iter().find(|cell| Observable::detect(cell).is_some())
        && line.values.iter().all(is_type_or_number)
    {
        return std::slice::from_ref(cell);
    }
    // A row without a value must count as rejected, so it gets an empty value.
    if line.values.is_empty() { &[""] } else { &line.values }
}

/// Returns the first word of a cell, unless the rest continues the value, as in `192.0.2.0 /24`.
fn without_remark(cell: &str) -> &str {
    match cell.split_once(char::is_whitespace) {
        Some((word, rest)) if !rest.trim_start().starts_with(['/', '.']) => word,
        _ => cell,
    }
}

/// Feeds label types in many ways, so a label is used only if the value parses as that type.
fn parse_with_type_hint(
    type_label: Option<&str>,
    text: &str,
    confidence: Option<&str>,
    listing: Listing,
) -> Ioc {
    let fits_value = |label: &&str| {
        Family::from_label(label).is_some_and(|family| Observable::parse(family, text).is_ok())
    };
    Ioc::new(type_label.filter(fits_value), text.trim_start_matches("*."), confidence, listing)
}

/// Parses a plain row or a STIX object, and sets `expires` if the object will expire after `now`.
fn parse_json_row(mut row: Row<'_>, now: Time, expires: &mut bool) -> Vec<Ioc> {
    if stix::is_object(&row) {
        if let Some(pattern) = row.string("pattern") {
            let indicator = stix::parse_indicator(&pattern, row, now);
            *expires |= indicator.will_expire;
            return indicator.iocs;
        }
        // A bundle's other objects are not indicators, not even its bare observables.
        if row.text("id").is_some_and(|id| id.contains("--")) {
            return Vec::new();
        }
    }
    let value = row.first_of(&VALUE_FIELDS).unwrap_or_default();
    let RowDetails { type_label, confidence, listing } = RowDetails::read(row);
    vec![parse_with_type_hint(type_label.as_deref(), &value, confidence.as_deref(), listing)]
}
