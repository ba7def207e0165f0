//! Stores values that the store has never had, many to a statement and to a row of the journal. A first sync is
//! nothing else.

use anyhow::Result;
use rusqlite::CachedStatement;
use rusqlite::types::ValueRef::Text;
use serde::Deserialize;
use uuid::Uuid;

use super::indicators::{entry_of, value_of};
use super::{Standing, Tx};
use crate::model::{Entry, Listing, Listings};

const ROWS: usize = 256;
/// A block ends early at this size, since a reader parses all of it.
const BLOCK_BYTES: usize = 64 << 10;

/// What the journal keeps of them: their source, and for each its key, its listing and any protection.
#[derive(Deserialize)]
pub struct Block(String, Vec<(String, Listing, Option<String>)>);

impl Block {
    pub fn len(&self) -> usize {
        self.1.len()
    }

    /// Each with its key.
    pub fn entries(self) -> impl Iterator<Item = Result<(String, Entry)>> {
        let Self(source, values) = self;
        values.into_iter().map(move |(key, listing, protected)| {
            entry_of(&key, Listings::of(&source, listing), protected, Standing::Live)
                .map(|entry| (key, entry))
        })
    }
}

pub struct Newcomers<'a> {
    /// The source's name, as JSON.
    source: String,
    /// Inserts the first `?1` of [`ROWS`] rows, at the version `?2`, with seqs from `?3` on.
    insert: CachedStatement<'a>,
    waiting: usize,
    /// The JSON of the waiting values, each followed by a comma. Their listings are copied, never parsed.
    values: Vec<u8>,
    listings: Vec<u8>,
}

impl<'a> Newcomers<'a> {
    pub fn new(tx: &Tx<'a>, source: &str) -> Result<Self> {
        let rows: Vec<_> = (0..ROWS)
            .map(|row| (row, parameters(row)))
            .map(|(row, [key, listings, protected])| format!("({row}, ?{key}, ?{listings}, ?{protected})"))
            .collect();
        // A failure ends the whole transaction. Without OR FAIL, or with a LIMIT, SQLite would first copy each page
        // aside, to be able to undo this statement alone.
        let sql = format!(
            "INSERT OR FAIL INTO indicators SELECT column2, 'live', column3, column4, ?2, ?2, ?3 + column1
             FROM (VALUES {}) WHERE column1 < ?1",
            rows.join(", ")
        );
        Ok(Self {
            source: serde_json::to_string(source)?,
            insert: tx.reader.db.prepare_cached(&sql)?,
            waiting: 0,
            values: Vec::new(),
            listings: Vec::new(),
        })
    }

    /// `listing` is JSON. The row is not in the store until [`Self::flush`].
    pub fn push(&mut self, tx: &mut Tx<'_>, key: &str, listing: &str) -> Result<()> {
        let protected = tx.protection.reason(&value_of(key)?);
        self.listings.clear();
        append(&mut self.listings, &["{", &self.source, ":", listing, "}"]);
        let [first, second, third] = parameters(self.waiting);
        self.insert.raw_bind_parameter(first, key)?;
        self.insert.raw_bind_parameter(second, Text(&self.listings))?;
        self.insert.raw_bind_parameter(third, &protected)?;

        append(&mut self.values, &["["]);
        serde_json::to_writer(&mut self.values, key)?;
        append(&mut self.values, &[",", listing, ","]);
        serde_json::to_writer(&mut self.values, &protected)?;
        append(&mut self.values, &["],"]);
        self.waiting += 1;
        if self.waiting == ROWS || self.values.len() >= BLOCK_BYTES { self.flush(tx) } else { Ok(()) }
    }

    pub fn flush(&mut self, tx: &mut Tx<'_>) -> Result<()> {
        let Some((_comma, values)) = self.values.split_last() else { return Ok(()) };
        let (count, version, head) = (std::mem::take(&mut self.waiting) as u64, tx.version()?, tx.head()?);
        self.insert.raw_bind_parameter(1, count)?;
        self.insert.raw_bind_parameter(2, version)?;
        self.insert.raw_bind_parameter(3, head + 1)?;
        self.insert.raw_execute()?;
        let block = [b"[", self.source.as_bytes(), b",[", values, b"]]"].concat();
        tx.run(
            "INSERT INTO journal (first_seq, seq, id, time, version, created, action, backfill, key, entry)
             VALUES (?1, ?2, ?3, ?4, ?5, ?5, 'added', 0, '', ?6)",
            (head + 1, head + count, Uuid::new_v4().as_bytes(), tx.now, version, Text(&block)),
        )?;
        self.values.clear();
        tx.tally.added += count;
        tx.indicators_changed = true;
        Ok(())
    }
}

fn parameters(row: usize) -> [usize; 3] {
    [4, 5, 6].map(|first| first + row * 3)
}

fn append(json: &mut Vec<u8>, parts: &[&str]) {
    parts.iter().for_each(|part| json.extend_from_slice(part.as_bytes()));
}
