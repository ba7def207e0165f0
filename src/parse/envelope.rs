//! Reads `{"rows": [...], "count": N, ...}` a row at a time, so that memory does not grow with the feed.

use std::io::Read;

use anyhow::{Result, bail, ensure};
use serde::de::IgnoredAny;
use xxhash_rust::xxh3::xxh3_128;

use super::Row;
use crate::model::Reject;
use crate::sys::text::{count, printable};

const CHUNK_BYTES: usize = 256 << 10;
const MAX_VALUE_BYTES: usize = 4 << 20;
const SAMPLES: usize = 5;

/// Why a row was skipped.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RowError {
    Invalid(&'static str),
    /// The service has added a type. That is no sign of a broken reply.
    UnknownType,
}

/// How the rows of one reply fared.
#[derive(Debug, Default)]
pub struct Rows {
    pub received: u64,
    invalid: u64,
    unknown: u64,
    pub samples: Vec<Reject>,
    digest: u128,
}

impl Rows {
    pub fn skipped(&self) -> u64 {
        self.invalid + self.unknown
    }

    pub fn count(&mut self, flaw: Option<RowError>, sample: impl FnOnce() -> String) {
        self.received += 1;
        let (counter, reason) = match flaw {
            None => return,
            Some(RowError::Invalid(reason)) => (&mut self.invalid, reason),
            Some(RowError::UnknownType) => (&mut self.unknown, "unknown type"),
        };
        *counter += 1;
        if self.samples.len() < SAMPLES {
            self.samples.push(Reject { reason: reason.into(), sample: printable(&sample(), 300) });
        }
    }

    fn add_to_digest(&mut self, row: &str) {
        self.digest = self.digest.wrapping_add(xxh3_128(row.as_bytes()));
    }

    /// Fails if rows are missing, or if so many are bad that the rest cannot be trusted.
    pub fn verify(&self, announced: Option<u64>) -> Result<()> {
        if let Some(announced) = announced.filter(|announced| *announced > self.received) {
            bail!("it announces {} but holds {}", count(announced, "row"), self.received);
        }
        match self.samples.iter().find(|sample| sample.reason != "unknown type").or(self.samples.first()) {
            Some(Reject { reason, sample }) if self.invalid * 2 > self.received => {
                bail!(
                    "{} invalid, such as {sample} ({reason})",
                    match self.received {
                        1 => "its only row is".into(),
                        rows => format!("{} of its {rows} rows are", self.invalid),
                    }
                )
            }
            _ => Ok(()),
        }
    }
}

/// The fields around the rows.
#[derive(Debug, Default)]
pub struct Envelope {
    pub rows: Rows,
    pub count: Option<u64>,
    pub total: Option<u64>,
    pub pages: Option<u64>,
    pub hours: Option<u32>,
    pub tier: Option<String>,
    pub lookback_days: Option<u32>,
    /// Some row will lapse by itself, so even an unchanged list must be read again.
    pub expires: bool,
}

impl Envelope {
    /// The same for the same JSON rows and window, in whatever order they came and whatever else stood around them.
    pub fn digest(&self) -> Option<String> {
        (self.rows.digest != 0).then(|| format!("{:x}/{}", self.rows.digest, self.hours.unwrap_or(0)))
    }
}

/// Visits each row of the array under one of `fields`, or of a bare array if `fields` has `""`.
pub fn read_rows(
    reply: impl Read,
    fields: &[&str],
    mut visit: impl FnMut(Row<'_>) -> Result<Option<RowError>>,
) -> Result<Envelope> {
    let mut scanner = Scanner::new(reply);
    let mut envelope = Envelope::default();
    let mut found = false;
    match scanner.peek()? {
        Some(b'{') => {}
        Some(b'[') if fields.contains(&"") => {
            scanner.rows(&mut envelope.rows, &mut visit)?;
            return scanner.finish(envelope);
        }
        Some(b'<') => bail!("it is HTML, not JSON; a proxy or a login page may be in the way"),
        Some(_) => bail!("it is not a JSON object"),
        None => bail!("it is empty"),
    }
    scanner.each_item(b'}', |scanner| {
        let name: String = serde_json::from_str(scanner.value()?)?;
        ensure!(scanner.next()? == b':', "it is not valid JSON");
        if !found && fields.contains(&name.as_str()) && scanner.peek()? == Some(b'[') {
            found = true;
            return scanner.rows(&mut envelope.rows, &mut visit);
        }
        let value = scanner.value()?.trim_matches('"');
        match name.as_str() {
            "count" => envelope.count = value.parse().ok(),
            "total" => envelope.total = value.parse().ok(),
            "pages" => envelope.pages = value.parse().ok(),
            "hours" => envelope.hours = value.parse().ok(),
            "lookback_days" => envelope.lookback_days = value.parse().ok(),
            "tier" if value != "null" => envelope.tier = Some(printable(value, 40)),
            _ => {}
        }
        Ok(())
    })?;
    ensure!(found, "it has no `{}` array", fields[0]);
    scanner.finish(envelope)
}

struct Scanner<R> {
    input: R,
    chunk: Vec<u8>,
    /// Checks the text once, so that the parser need not check each string, and mends any byte that is not UTF-8.
    decoder: encoding_rs::Decoder,
    buffer: String,
    at: usize,
    ended: bool,
}

impl<R: Read> Scanner<R> {
    fn new(input: R) -> Self {
        let decoder = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        Self { input, chunk: Vec::new(), decoder, buffer: String::new(), at: 0, ended: false }
    }

    fn rows(
        &mut self,
        rows: &mut Rows,
        visit: &mut impl FnMut(Row<'_>) -> Result<Option<RowError>>,
    ) -> Result<()> {
        self.each_item(b']', |scanner| {
            // A row that lies whole in the buffer, as nearly all do, is parsed only once.
            scanner.peek()?;
            let rest = &scanner.buffer[scanner.at..];
            if let Some((row, length)) = Row::split(rest) {
                rows.count(visit(row)?, || rest[..length].into());
                rows.add_to_digest(&rest[..length]);
                scanner.at += length;
                return Ok(());
            }
            let text = scanner.value()?;
            rows.add_to_digest(text);
            // Some lists are arrays of bare values.
            let text = if text.starts_with('"') { &format!("{{\"value\":{text}}}") } else { text };
            let flaw = serde_json::from_str(text)
                .map_or(Ok(Some(RowError::Invalid("not an object"))), &mut *visit)?;
            rows.count(flaw, || text.to_string());
            Ok(())
        })
    }

    /// Reads an array or object from its opening bracket to `close`.
    fn each_item(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.next()?;
        if self.peek()? == Some(close) {
            return self.next().map(drop);
        }
        loop {
            item(self)?;
            match self.next()? {
                b',' => {}
                byte if byte == close => return Ok(()),
                _ => bail!("it is not valid JSON"),
            }
        }
    }

    fn finish(mut self, envelope: Envelope) -> Result<Envelope> {
        ensure!(self.peek()?.is_none(), "there is more after its JSON ends");
        envelope.rows.verify(envelope.count)?;
        Ok(envelope)
    }

    /// The text of the next value.
    fn value(&mut self) -> Result<&str> {
        self.peek()?;
        loop {
            let rest = &self.buffer[self.at..];
            let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            match stream.next() {
                // A number at the end of the buffer may go on.
                Some(Ok(_)) if stream.byte_offset() < rest.len() || self.ended => {
                    let start = self.at;
                    self.at += stream.byte_offset();
                    return Ok(&self.buffer[start..self.at]);
                }
                Some(Err(error)) if !error.is_eof() && (self.ended || rest.len() > CHUNK_BYTES) => {
                    bail!("it is not valid JSON")
                }
                _ if self.ended => bail!("it is cut short"),
                _ if rest.len() > MAX_VALUE_BYTES => bail!("one of its values is larger than 4 MiB"),
                _ => self.refill()?,
            }
        }
    }

    fn next(&mut self) -> Result<u8> {
        let Some(byte) = self.peek()? else { bail!("it is cut short") };
        ensure!(byte.is_ascii(), "it is not valid JSON");
        self.at += 1;
        Ok(byte)
    }

    /// The next byte that is not white space.
    fn peek(&mut self) -> Result<Option<u8>> {
        loop {
            let rest = &self.buffer[self.at..];
            let content = rest.strip_prefix('\u{feff}').unwrap_or(rest).trim_ascii_start();
            self.at += rest.len() - content.len();
            if !content.is_empty() || self.ended {
                return Ok(content.bytes().next());
            }
            self.refill()?;
        }
    }

    fn refill(&mut self) -> Result<()> {
        self.buffer.drain(..std::mem::take(&mut self.at));
        self.chunk.clear();
        self.ended = self.input.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut self.chunk)? == 0;
        // With this much room it takes the whole chunk.
        self.buffer.reserve(self.decoder.max_utf8_buffer_length(self.chunk.len()).unwrap_or_default());
        let _ = self.decoder.decode_to_string(&self.chunk, &mut self.buffer, self.ended);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(reply: &str) -> Result<(Vec<u64>, Envelope)> {
        let mut numbers = Vec::new();
        let envelope = read_rows(reply.as_bytes(), &["rows"], |mut row| {
            numbers.extend(row.number::<u64>("n"));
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
            read(&format!(r#"{{"rows":[{rows}],"hours":{hours}}}"#)).unwrap().1.digest()
        };
        let first = digest(r#"{"n":1},{"n":2},{}"#, 1);
        assert_eq!(first, digest(r#" {}, {"n":2}, {"n":1}"#, 1));
        assert_ne!(first, digest(r#"{"n":1},{"n":3},{}"#, 1));
        assert_ne!(first, digest(r#"{"n":1},{"n":2},{}"#, 2));
        assert_ne!(digest(r#"{"n":1},{"n":1}"#, 1), digest(r#"{"n":2},{"n":2}"#, 1));
    }

    #[test]
    fn a_bad_reply_is_named_for_what_it_is() {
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
    fn rows_of_an_unknown_type_do_not_spoil_a_reply() {
        let (_, envelope) = read(r#"{"rows":[{"new":1},{"new":2},{"n":1}]}"#).unwrap();
        assert_eq!((envelope.rows.received, envelope.rows.skipped()), (3, 2));
    }
}
