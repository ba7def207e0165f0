//! Reads `{"rows": [...], "count": N, ...}` a row at a time, so that memory does not grow with the feed.

use std::io::Read;

use anyhow::{Result, bail, ensure};
use xxhash_rust::xxh3::xxh3_128;

use super::Row;
use super::scanner::Scanner;
use crate::model::Reject;
use crate::sys::text::{count, printable};

/// How many rejected rows of one reply are kept as samples.
const MAX_SAMPLES: usize = 5;
const MAX_SAMPLE_CHARS: usize = 300;
const MAX_TIER_CHARS: usize = 40;
const UNKNOWN_TYPE: &str = "unknown type";

/// Why a row was rejected.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowError {
    Invalid(&'static str),
    /// The service has added a type. Such rows do not suggest that the reply is broken.
    UnknownType,
}

/// Counts of the received and rejected rows of one reply.
#[derive(Debug, Default)]
pub struct RowStats {
    pub received: u64,
    invalid: u64,
    unknown_type: u64,
    pub samples: Vec<Reject>,
    /// The sum of the rows' hashes, which does not depend on the order of the rows.
    digest: u128,
}

impl RowStats {
    /// Returns the number of rejected rows.
    pub fn skipped(&self) -> u64 {
        self.invalid + self.unknown_type
    }

    /// Counts one row. `row_text` is called only if the row is kept as a sample.
    pub fn count(&mut self, error: Option<RowError>, row_text: impl FnOnce() -> String) {
        self.received += 1;
        let reason = match error {
            None => return,
            Some(RowError::Invalid(reason)) => {
                self.invalid += 1;
                reason
            }
            Some(RowError::UnknownType) => {
                self.unknown_type += 1;
                UNKNOWN_TYPE
            }
        };
        if self.samples.len() < MAX_SAMPLES {
            let sample = printable(&row_text(), MAX_SAMPLE_CHARS);
            self.samples.push(Reject { reason: reason.into(), sample });
        }
    }

    fn add_to_digest(&mut self, row: &str) {
        self.digest = self.digest.wrapping_add(xxh3_128(row.as_bytes()));
    }

    /// Fails if rows are missing, or if most rows are invalid, in which case the rest cannot be trusted.
    pub fn verify(&self, announced: Option<u64>) -> Result<()> {
        if let Some(announced) = announced
            && announced > self.received
        {
            bail!("it announces {} but holds {}", count(announced, "row"), self.received);
        }
        let most_are_invalid = self.invalid * 2 > self.received;
        let example =
            self.samples.iter().find(|sample| sample.reason != UNKNOWN_TYPE).or(self.samples.first());
        if most_are_invalid && let Some(Reject { reason, sample }) = example {
            let subject = match self.received {
                1 => "its only row is".into(),
                rows => format!("{} of its {rows} rows are", self.invalid),
            };
            bail!("{subject} invalid, such as {sample} ({reason})");
        }
        Ok(())
    }
}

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
    /// At least one row will expire, so the feed must be parsed again even if it is unchanged.
    pub expires: bool,
}

impl Envelope {
    /// Returns a hash of the JSON rows and the time window. The order of the rows and the other fields do not count.
    pub fn digest(&self) -> Option<String> {
        (self.rows.digest != 0).then(|| format!("{:x}/{}", self.rows.digest, self.hours.unwrap_or(0)))
    }

    fn set_field(&mut self, name: &str, json: &str) {
        let value = json.trim_matches('"');
        match name {
            "count" => self.count = value.parse().ok(),
            "total" => self.total = value.parse().ok(),
            "pages" => self.pages = value.parse().ok(),
            "hours" => self.hours = value.parse().ok(),
            "lookback_days" => self.lookback_days = value.parse().ok(),
            "tier" if value != "null" => self.tier = Some(printable(value, MAX_TIER_CHARS)),
            _ => {}
        }
    }
}

/// Visits each row of the first array under one of `fields`. If `fields` contains `""`, a bare array is accepted too.
pub fn read_rows(
    reply: impl Read,
    fields: &[&str],
    mut visit: impl FnMut(Row<'_>) -> Result<Option<RowError>>,
) -> Result<Envelope> {
    let mut scanner = Scanner::new(reply);
    let mut envelope = Envelope::default();
    match scanner.peek()? {
        Some(b'{') => read_object(&mut scanner, fields, &mut envelope, &mut visit)?,
        Some(b'[') if fields.contains(&"") => read_array(&mut scanner, &mut envelope.rows, &mut visit)?,
        Some(b'<') => bail!("it is HTML, not JSON; a proxy or a login page may be in the way"),
        Some(_) => bail!("it is not a JSON object"),
        None => bail!("it is empty"),
    }
    ensure!(scanner.peek()?.is_none(), "there is more after its JSON ends");
    envelope.rows.verify(envelope.count)?;
    Ok(envelope)
}

fn read_object(
    scanner: &mut Scanner<impl Read>,
    fields: &[&str],
    envelope: &mut Envelope,
    visit: &mut impl FnMut(Row<'_>) -> Result<Option<RowError>>,
) -> Result<()> {
    let mut found_rows = false;
    scanner.each_item(b'}', |scanner| {
        let name: String = serde_json::from_str(scanner.next_value()?)?;
        ensure!(scanner.next_byte()? == b':', "it is not valid JSON");
        if !found_rows && fields.contains(&name.as_str()) && scanner.peek()? == Some(b'[') {
            found_rows = true;
            return read_array(scanner, &mut envelope.rows, visit);
        }
        envelope.set_field(&name, scanner.next_value()?);
        Ok(())
    })?;
    ensure!(found_rows, "it has no `{}` array", fields[0]);
    Ok(())
}

fn read_array(
    scanner: &mut Scanner<impl Read>,
    stats: &mut RowStats,
    visit: &mut impl FnMut(Row<'_>) -> Result<Option<RowError>>,
) -> Result<()> {
    scanner.each_item(b']', |scanner| {
        // Nearly every row is already complete in the buffer. This fast path parses such a row only once.
        scanner.skip_whitespace()?;
        let buffered = scanner.buffered();
        if let Some((row, length)) = Row::parse_prefix(buffered) {
            let json = &buffered[..length];
            stats.count(visit(row)?, || json.into());
            stats.add_to_digest(json);
            scanner.consume(length);
            return Ok(());
        }
        let json = scanner.next_value()?;
        stats.add_to_digest(json);
        // Some feeds are arrays of bare strings.
        let json = if json.starts_with('"') { &format!("{{\"value\":{json}}}") } else { json };
        let error = match serde_json::from_str(json) {
            Ok(row) => visit(row)?,
            Err(_) => Some(RowError::Invalid("not an object")),
        };
        stats.count(error, || json.to_string());
        Ok(())
    })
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
    fn the_digest_follows_the_rows_and_the_window_but_not_their_order() {
        let digest = |rows: &str, hours: u8| {
            let (_, envelope) = read(&format!(r#"{{"rows":[{rows}],"hours":{hours}}}"#)).unwrap();
            envelope.digest()
        };
        let first = digest(r#"{"n":1},{"n":2},{}"#, 1);
        assert_eq!(first, digest(r#" {}, {"n":2}, {"n":1}"#, 1));
        assert_ne!(first, digest(r#"{"n":1},{"n":3},{}"#, 1));
        assert_ne!(first, digest(r#"{"n":1},{"n":2},{}"#, 2));
        assert_ne!(digest(r#"{"n":1},{"n":1}"#, 1), digest(r#"{"n":2},{"n":2}"#, 1));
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
