//! Reads `{"rows": [...], "count": N, ...}` a row at a time, so that memory does not grow with the feed.

use std::io::Read;

use anyhow::{Result, bail, ensure};

use super::list::Shape;
use super::scanner::Scanner;
use super::{Row, RowError, RowStats};
use crate::sys::text::{Encoding, printable};

const MAX_TIER_CHARS: usize = 40;
/// The field of a TAXII page that holds its rows.
pub const TAXII_ROWS: [&str; 1] = ["objects"];

/// The fields of a reply that surround its rows.
#[derive(Debug, Default)]
pub struct Envelope {
    pub rows: RowStats,
    pub count: Option<u64>,
    pub total: Option<u64>,
    pub pages: Option<u64>,
    pub hours: Option<u32>,
    pub tier: Option<String>,
    pub lookback_days: Option<u32>,
    /// TAXII sets this if another page follows.
    pub more: Option<bool>,
    /// TAXII's token for the next page.
    pub next: Option<String>,
    /// This is set only for the feed of a list source.
    pub shape: Shape,
}

impl Envelope {
    fn set_field(&mut self, name: &str, json: &str) {
        let value = json.trim_matches('"');
        match name {
            "count" => self.count = value.parse().ok(),
            "total" => self.total = value.parse().ok(),
            "pages" => self.pages = value.parse().ok(),
            "hours" => self.hours = value.parse().ok(),
            "lookback_days" => self.lookback_days = value.parse().ok(),
            "more" => self.more = value.parse().ok(),
            "next" if json != "null" => self.next = Some(serde_json::from_str(json).unwrap_or(value.into())),
            "tier" if value != "null" => self.tier = Some(printable(value, MAX_TIER_CHARS)),
            _ => {}
        }
    }
}

/// Receives the rows of a JSON feed.
pub trait RowVisitor {
    /// Whether an earlier poll has read a row with this very text, so that it need not be parsed.
    fn is_known(&mut self, _json: &str) -> bool {
        false
    }

    /// Reads the row, and counts it in `stats`.
    fn visit(&mut self, row: Row<'_>, json: &str, stats: &mut RowStats) -> Result<()>;
}

impl<F: FnMut(Row<'_>) -> Result<Option<RowError>>> RowVisitor for F {
    fn visit(&mut self, row: Row<'_>, json: &str, stats: &mut RowStats) -> Result<()> {
        stats.count(self(row)?, || json.into());
        Ok(())
    }
}

/// Like [`visit_rows`], for a reply that has not been decoded and a caller that wants every row.
pub fn read_rows(
    reply: impl Read,
    fields: &[&str],
    mut visit: impl FnMut(Row<'_>) -> Result<Option<RowError>>,
) -> Result<Envelope> {
    visit_rows(Encoding::default().reader(reply)?, fields, &mut visit)
}

/// Visits each row of the first array under one of `fields`, in a reply that has been decoded. If `fields` contains
/// `""`, a bare array is accepted too.
pub fn visit_rows(reply: impl Read, fields: &[&str], visitor: &mut dyn RowVisitor) -> Result<Envelope> {
    let mut scanner = Scanner::new(reply);
    let mut envelope = Envelope::default();
    match scanner.peek()? {
        Some(b'{') => read_object(&mut scanner, fields, &mut envelope, visitor)?,
        Some(b'[') if fields.contains(&"") => read_array(&mut scanner, &mut envelope.rows, visitor)?,
        Some(b'<') => bail!("it is HTML, not JSON; a proxy or a login page may be in the way"),
        Some(_) => bail!("it is not a JSON object"),
        None => bail!("it is empty"),
    }
    scanner.expect_end()?;
    envelope.rows.verify(envelope.count)?;
    Ok(envelope)
}

fn read_object(
    scanner: &mut Scanner<impl Read>,
    fields: &[&str],
    envelope: &mut Envelope,
    visitor: &mut dyn RowVisitor,
) -> Result<()> {
    let mut found_rows = false;
    let mut has_members = false;
    scanner.each_member(|scanner, name| {
        has_members = true;
        if !found_rows && fields.contains(&name) && scanner.peek()? == Some(b'[') {
            found_rows = true;
            return read_array(scanner, &mut envelope.rows, visitor);
        }
        envelope.set_field(name, scanner.next_value()?);
        Ok(())
    })?;
    // TAXII forbids an empty array, so a page without objects is `{}`, or has only `more`.
    let is_empty_page = fields == TAXII_ROWS && (!has_members || envelope.more.is_some());
    ensure!(found_rows || is_empty_page, "it has no `{}` array", fields[0]);
    Ok(())
}

pub fn read_array(
    scanner: &mut Scanner<impl Read>,
    stats: &mut RowStats,
    visitor: &mut dyn RowVisitor,
) -> Result<()> {
    scanner.each_item(b']', |scanner| {
        scanner.skip_whitespace()?;
        match read_buffered_row(scanner.buffered(), stats, visitor)? {
            Some(length) => scanner.consume(length),
            None => read_any_row(scanner.next_value()?, stats, visitor)?,
        }
        Ok(())
    })
}

/// Reads the object that `text` begins with, if it is all there, as nearly every row is. Returns its length.
fn read_buffered_row(
    text: &str,
    stats: &mut RowStats,
    visitor: &mut dyn RowVisitor,
) -> Result<Option<usize>> {
    if !text.starts_with('{') {
        return Ok(None);
    }
    // Most rows end at their first closing brace. If the text up to there is a known row, then this one does.
    let Some(likely_length) = memchr::memchr(b'}', text.as_bytes()).map(|brace| brace + 1) else {
        return Ok(None);
    };
    if visitor.is_known(&text[..likely_length]) {
        stats.received += 1;
        return Ok(Some(likely_length));
    }
    let Some((row, length)) = Row::parse_prefix(text) else { return Ok(None) };
    let json = &text[..length];
    if length != likely_length && visitor.is_known(json) {
        stats.received += 1;
    } else {
        visitor.visit(row, json, stats)?;
    }
    Ok(Some(length))
}

pub fn read_any_row(json: &str, stats: &mut RowStats, visitor: &mut dyn RowVisitor) -> Result<()> {
    // Some feeds are arrays of bare strings.
    let object = if json.starts_with('"') { &format!("{{\"value\":{json}}}") } else { json };
    if visitor.is_known(json) {
        stats.received += 1;
    } else if let Ok(row) = serde_json::from_str(object) {
        visitor.visit(row, json, stats)?;
    } else {
        stats.count(Some(RowError::Invalid("not a JSON object")), || json.into());
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(reply: &str) -> Result<(Vec<u64>, Envelope)> {
        let mut numbers = Vec::new();
        let envelope = read_rows(reply.as_bytes(), &["rows"], |mut row| {
            if let Some(number) = row.number("n") {
                numbers.push(number);
            }
            Ok(row.has("new").then_some(RowError::UnknownType))
        })?;
        Ok((numbers, envelope))
    }

    #[test]
    fn rows_that_straddle_chunks_are_read_whole() {
        let rows: Vec<_> =
            (0..40_000).map(|n| format!(r#"{{"n": {n}, "f": -1.5e3, "s": "é\"]"}}"#)).collect();
        let (numbers, envelope) =
            read(&format!(r#"{{"count":40000,"rows":[{}],"total":123456}}"#, rows.join(",\n"))).unwrap();
        assert!(numbers.into_iter().eq(0..40_000));
        assert_eq!(envelope.total, Some(123_456));
    }

    #[test]
    fn a_known_row_is_counted_but_not_visited() {
        struct Knows(&'static [&'static str], Vec<String>);
        impl RowVisitor for Knows {
            fn is_known(&mut self, json: &str) -> bool {
                self.0.contains(&json)
            }
            fn visit(&mut self, _: Row<'_>, json: &str, stats: &mut RowStats) -> Result<()> {
                self.1.push(json.into());
                stats.received += 1;
                Ok(())
            }
        }
        let mut visitor = Knows(&[r#"{"n":1}"#, r#"{"n":{"m":2}}"#, r#""bare""#], Vec::new());
        let reply = r#"[{"n":1}, {"n":{"m":2}}, "bare", {"n":{"m":3}}, {"s":"}"}]"#;
        let envelope = visit_rows(reply.as_bytes(), &[""], &mut visitor).unwrap();
        assert_eq!(envelope.rows.received, 5);
        assert_eq!(visitor.1, [r#"{"n":{"m":3}}"#, r#"{"s":"}"}"#]);
    }

    #[test]
    fn the_error_says_what_is_wrong_with_a_reply() {
        let huge = format!(r#"{{"rows":[{{"s":"{}"}}]}}"#, "x".repeat(5 << 20));
        for (reply, expected) in [
            ("<!doctype html>", "it is HTML"),
            ("", "it is empty"),
            ("[]", "it is not a JSON object"),
            (r#"{"data":[]}"#, "it has no `rows` array"),
            (r#"{"rows":null}"#, "it has no `rows` array"),
            (r#"{"rows":[{"n":1},{"n""#, "it is cut short"),
            (r#"{"rows":[{"n":1}]"#, "it is cut short"),
            (r#"{"rows":[{"n":1},]}"#, "it is not valid JSON"),
            (r#"{"rows":[]}{"#, "there is more"),
            (r#"{"rows":[{"n":1}],"count":2}"#, "it announces 2 rows but holds 1"),
            (r#"{"rows":[1,2,{}]}"#, "2 of its 3 rows are invalid"),
            (&huge, "one of its values is larger than 4 MiB"),
        ] {
            let error = read(reply).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }

    #[test]
    fn rows_of_an_unknown_type_do_not_fail_a_reply() {
        let (_, envelope) = read(r#"{"rows":[{"new":1},{"new":2},{"n":1}]}"#).unwrap();
        assert_eq!((envelope.rows.received, envelope.rows.skipped()), (3, 2));
    }
}
