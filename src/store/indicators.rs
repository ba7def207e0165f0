//! The lifecycle of one indicator: added, updated, removed, across all its sources.

use anyhow::{Context, Result};
use rusqlite::Row;
use serde::Serialize;
use strum::{EnumString, IntoStaticStr};

use super::column::{Json, Word};
use super::journal::Draft;
use super::{Meta, Reader, Tx};
use crate::model::{Action, Cause, Entry, Indicator, IndicatorType, Listing, Listings, Observable, Time};

const COLUMNS: &str = "key, standing, listings, protected, created, last_seq";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, EnumString, IntoStaticStr, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    Live,
    Historical,
    /// Kept for a while, so that it can be explained and keeps its `created` if it returns.
    Removed,
}

#[derive(Clone, Debug)]
pub struct StoredIndicator {
    pub key: String,
    pub standing: Standing,
    pub listings: Listings,
    pub protected: Option<String>,
    pub created: Time,
    last_seq: Option<u64>,
}

impl StoredIndicator {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            key: row.get(0)?,
            standing: row.get::<_, Word<_>>(1)?.0,
            listings: row.get::<_, Json<_>>(2)?.0,
            protected: row.get(3)?,
            created: row.get(4)?,
            last_seq: row.get(5)?,
        })
    }

    pub fn value(&self) -> Result<Observable> {
        value_of(&self.key)
    }

    pub fn into_entry(self) -> Result<Entry> {
        entry_of(&self.key, self.listings, self.protected, self.standing)
    }

    fn entry(&self) -> Result<Entry> {
        self.clone().into_entry()
    }
}

pub(super) fn value_of(key: &str) -> Result<Observable> {
    Observable::from_key(key).with_context(|| format!("the store holds a malformed key: {key}"))
}

pub(super) fn entry_of(
    key: &str,
    listings: Listings,
    protected: Option<String>,
    standing: Standing,
) -> Result<Entry> {
    Indicator::entry(value_of(key)?, listings, protected, standing == Standing::Historical)
        .with_context(|| format!("the store holds no listing for {key}"))
}

impl Reader<'_> {
    pub fn indicator(&self, key: &str) -> Result<Option<StoredIndicator>> {
        self.one(&format!("SELECT {COLUMNS} FROM indicators WHERE key = ?"), [key], StoredIndicator::read)
    }

    /// Visits the live indicators of one type, or of all, in key order, each with its key and `created`.
    pub fn each_live(
        &self,
        kind: Option<IndicatorType>,
        mut visit: impl FnMut(&str, Entry, Time) -> Result<()>,
    ) -> Result<()> {
        let (from, to) =
            kind.map_or((String::new(), "~".into()), |kind| (format!("{kind}:"), format!("{kind};")));
        let sql = "SELECT key, listings, protected, created FROM indicators
                   WHERE key > ? AND key < ? AND standing = 'live' ORDER BY key";
        let mut statement = self.db.prepare(sql)?;
        let mut rows = statement.query([from, to])?;
        while let Some(row) = rows.next()? {
            let (key, Json(listings)) = (row.get_ref(0)?.as_str()?, row.get(1)?);
            visit(key, entry_of(key, listings, row.get(2)?, Standing::Live)?, row.get(3)?)?;
        }
        Ok(())
    }
}

impl Tx<'_> {
    /// Stores what `source` says about a value.
    pub(super) fn list(&mut self, key: &str, source: &str, listing: Listing) -> Result<()> {
        let known = self.indicator(key)?;
        let Some(before) = known.as_ref().filter(|known| known.standing == Standing::Live) else {
            return self.add(key, known.as_ref(), Standing::Live, Listings::of(source, listing), false);
        };
        let mut after = before.clone();
        after.listings.insert(source, listing);
        self.update(before, after)
    }

    pub(super) fn unlist(&mut self, key: &str, source: &str, cause: Cause) -> Result<()> {
        let Some(before) = self.indicator(key)?.filter(|known| known.standing == Standing::Live) else {
            return Ok(());
        };
        let mut after = before.clone();
        after.listings.remove(source);
        if !after.listings.is_empty() {
            return self.update(&before, after);
        }
        let entry = before.entry()?;
        let draft = Draft::new(Action::Removed, key, &entry, before.created);
        let seq = self.journal(&Draft { cause: Some(cause), prior: before.last_seq, ..draft })?;
        self.save(&StoredIndicator { standing: Standing::Removed, last_seq: Some(seq), ..before })
    }

    /// Stores a row from a backfill, unless its key is known.
    pub fn backfill_indicator(
        &mut self,
        key: &str,
        source: &str,
        listing: Listing,
        standing: Standing,
    ) -> Result<()> {
        if self.indicator(key)?.is_none() {
            self.add(key, None, standing, Listings::of(source, listing), true)?;
        }
        Ok(())
    }

    /// Judges every live indicator again, if protection has changed since the last time.
    pub fn apply_protection(&mut self) -> Result<()> {
        let protection = self.protection.clone();
        if self.meta::<String>(Meta::Protection)? == protection.fingerprint() {
            return Ok(());
        }
        let sql = "SELECT key, protected FROM indicators WHERE key > ? AND standing = 'live' ORDER BY key LIMIT 5000";
        let mut last = String::new();
        loop {
            let page = self.all(sql, [&last], |row| <(String, Option<String>)>::try_from(row))?;
            for (key, was) in &page {
                let protected = Observable::from_key(key).and_then(|value| protection.reason(&value));
                if protected != *was
                    && let Some(before) = self.indicator(key)?
                {
                    self.update(&before, StoredIndicator { protected, ..before.clone() })?;
                }
            }
            let Some((key, _)) = page.into_iter().next_back() else { break };
            last = key;
        }
        // Lists also cut protected addresses out of ranges, which changes no record.
        self.indicators_changed = true;
        self.set_meta(Meta::Protection, &protection.fingerprint())
    }

    fn add(
        &mut self,
        key: &str,
        earlier: Option<&StoredIndicator>,
        standing: Standing,
        listings: Listings,
        backfill: bool,
    ) -> Result<()> {
        let created = earlier.map_or(self.version()?, |earlier| earlier.created);
        let mut row =
            StoredIndicator { key: key.into(), standing, listings, protected: None, created, last_seq: None };
        row.protected = self.protection.reason(&row.value()?);
        let entry = row.entry()?;
        let prior = earlier.and_then(|earlier| earlier.last_seq);
        // Sinks that had it as historical must hear if becoming live takes it out of their filter.
        let before = earlier
            .filter(|earlier| earlier.standing == Standing::Historical)
            .map(StoredIndicator::entry)
            .transpose()?;
        let draft = Draft {
            backfill,
            prior,
            before: before.as_ref(),
            ..Draft::new(Action::Added, key, &entry, created)
        };
        row.last_seq = Some(self.journal(&draft)?);
        self.save(&row)
    }

    fn update(&mut self, before: &StoredIndicator, mut after: StoredIndicator) -> Result<()> {
        let (old, new) = (before.entry()?, after.entry()?);
        if !old.compare(&new).is_empty() {
            let draft = Draft::new(Action::Updated, &before.key, &new, before.created);
            after.last_seq =
                Some(self.journal(&Draft { before: Some(&old), prior: before.last_seq, ..draft })?);
        }
        self.save(&after)
    }

    fn save(&mut self, row: &StoredIndicator) -> Result<()> {
        let version = self.version()?;
        self.indicators_changed = true;
        self.run(
            "INSERT OR REPLACE INTO indicators VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                &row.key,
                Word(row.standing),
                Json(&row.listings),
                &row.protected,
                row.created,
                version,
                row.last_seq,
            ),
        )
        .map(drop)
    }
}
