//! Stores values that the store has never had, many to a statement. A first sync is nothing else.

use anyhow::Result;
use rusqlite::types::ValueRef::Text;
use rusqlite::{CachedStatement, ToSql};
use uuid::Uuid;

use super::Tx;
use super::indicators::value_of;
use crate::model::Observable;

const ROWS: usize = 50;

pub struct Newcomers<'a> {
    /// The source's name, as JSON.
    source: String,
    indicators: Insert<'a>,
    journal: Insert<'a>,
    waiting: usize,
    json: Vec<u8>,
}

impl<'a> Newcomers<'a> {
    pub fn new(tx: &Tx<'a>, source: &str) -> Result<Self> {
        let indicators = "indicators SELECT column2, 'live', column3, column4, ?2, ?2, ?3 + column1";
        let journal = "journal (id, time, version, created, action, backfill, key, entry)
                       SELECT column2, ?4, ?2, ?2, 'added', 0, column3, column4";
        Ok(Self {
            source: serde_json::to_string(source)?,
            indicators: Insert::new(tx, indicators)?,
            journal: Insert::new(tx, journal)?,
            waiting: 0,
            json: Vec::new(),
        })
    }

    /// `listing` is JSON. The row is not in the store until [`Self::flush`].
    pub fn push(&mut self, tx: &mut Tx<'_>, key: &str, listing: &str) -> Result<()> {
        let value = value_of(key)?;
        let protected = tx.protection.reason(&value);
        self.json.clear();
        append(&mut self.json, &["{", &self.source, ":", listing, "}"]);
        self.indicators.bind(self.waiting, (key, Text(&self.json), &protected))?;
        self.json.clear();
        write_entry(&mut self.json, &self.source, &value, protected.as_deref(), listing)?;
        self.journal.bind(self.waiting, (Uuid::new_v4().as_bytes(), key, Text(&self.json)))?;
        self.waiting += 1;
        if self.waiting == ROWS { self.flush(tx) } else { Ok(()) }
    }

    pub fn flush(&mut self, tx: &mut Tx<'_>) -> Result<()> {
        let count = std::mem::take(&mut self.waiting);
        if count > 0 {
            let (version, first_seq) = (tx.version()?, tx.head()? + 1);
            for Insert(statement) in [&mut self.indicators, &mut self.journal] {
                statement.raw_bind_parameter(1, count)?;
                statement.raw_bind_parameter(2, version)?;
                statement.raw_bind_parameter(3, first_seq)?;
                statement.raw_bind_parameter(4, tx.now)?;
                statement.raw_execute()?;
            }
            tx.tally.added += count as u64;
            tx.indicators_changed = true;
        }
        Ok(())
    }
}

/// Inserts the first `?1` of [`ROWS`] rows, each of which is its own index and three parameters. `?2` to `?4` are shared.
struct Insert<'a>(CachedStatement<'a>);

impl<'a> Insert<'a> {
    fn new(tx: &Tx<'a>, selection: &str) -> Result<Self> {
        let row = |row| {
            format!("({row}, ?{}, ?{}, ?{})", Self::first(row), Self::first(row) + 1, Self::first(row) + 2)
        };
        let rows: Vec<_> = (0..ROWS).map(row).collect();
        // A failure ends the whole transaction. Without OR FAIL, or with a LIMIT, SQLite would first copy each page
        // aside, to be able to undo this statement alone.
        let sql =
            format!("INSERT OR FAIL INTO {selection} FROM (VALUES {}) WHERE column1 < ?1", rows.join(", "));
        Ok(Self(tx.reader.db.prepare_cached(&sql)?))
    }

    fn first(row: usize) -> usize {
        5 + row * 3
    }

    fn bind(&mut self, row: usize, (a, b, c): (impl ToSql, impl ToSql, impl ToSql)) -> Result<()> {
        self.0.raw_bind_parameter(Self::first(row), a)?;
        self.0.raw_bind_parameter(Self::first(row) + 1, b)?;
        Ok(self.0.raw_bind_parameter(Self::first(row) + 2, c)?)
    }
}

/// The JSON of a live indicator's `Entry`. A listing's fields are also an indicator's, so they are copied unparsed.
fn write_entry(
    json: &mut Vec<u8>,
    source: &str,
    value: &Observable,
    protected: Option<&str>,
    listing: &str,
) -> serde_json::Result<()> {
    append(
        json,
        &[
            r#"{"sources":["#,
            source,
            r#"],"record":{"indicator":{"type":""#,
            value.kind.into(),
            r#"","value":"#,
        ],
    );
    serde_json::to_writer(&mut *json, &value.value)?;
    match protected {
        None => append(json, &[r#","active":true"#]),
        Some(reason) => append(json, &[r#","active":false,"protected":"#, &serde_json::to_string(reason)?]),
    }
    append(json, &[if listing == "{}" { "" } else { "," }, &listing[1..], "}}"]);
    Ok(())
}

fn append(json: &mut Vec<u8>, parts: &[&str]) {
    parts.iter().for_each(|part| json.extend_from_slice(part.as_bytes()));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Confidence, Entry, Indicator, Listing, Listings, Time};

    #[test]
    fn a_copied_listing_gives_the_entry_that_a_parsed_one_would() {
        // Every field is named, so a new one cannot be forgotten here.
        let full = Listing {
            confidence: Some(Confidence::Low),
            reason: Some("a \"reason\"\n".into()),
            first_seen: Some(Time::from_seconds(1)),
            last_seen: Some(Time::from_seconds(2)),
            tags: Some(vec!["tag".into()]),
            publishers: Some(Vec::new()),
            source_count: Some(3),
            extra: [("value".to_owned(), 4.into())].into(),
        };
        let value = Observable::detect(r"https://bad.example/?\").unwrap();
        for (listing, protected) in
            [(Listing::default(), None), (full.clone(), None), (full, Some("\"ours\""))]
        {
            let mut json = Vec::new();
            write_entry(&mut json, "\"feed\"", &value, protected, &serde_json::to_string(&listing).unwrap())
                .unwrap();
            let parsed = Indicator::entry(
                value.clone(),
                Listings::of("feed", listing),
                protected.map(Into::into),
                false,
            );
            assert_eq!(serde_json::from_slice::<Entry>(&json).ok(), parsed);
        }
    }
}
