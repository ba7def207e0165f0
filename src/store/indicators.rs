//! Reads indicators. `editor.rs` writes them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use ipnet::IpNet;
use rusqlite::Row;

use super::column::Coded;
use super::column::{Code, Columns, Packed};
use super::db::{Binder, Db, InsertRow};
use super::journal::{IndicatorChange, Segment, indicator_as_of};
use super::key::{self, Key};
use super::listings::{ListingRef, RefersToListings, Resolved, SourceNames, StateRef, with_listings};
use super::long_fields::{self, Field};
use crate::model::{
    Action, Entry, Indicator, IndicatorState, IndicatorType, Listing, Observable, Protected, Record,
    Standing, Summary, Time, Tlp,
};
use crate::policy::Detail;

/// Scans read this many rows at a time.
pub const PAGE_ROWS: usize = 512;
const SELECT: &str =
    "SELECT key, standing, protected, listings, created, last_seq, covered_by FROM indicators";

/// A row of the table, without its summary.
#[derive(Clone)]
pub struct IndicatorRow {
    pub key: Key,
    pub state: StateRef,
    pub created: Time,
    pub last_seq: u64,
}

impl IndicatorRow {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let state = StateRef {
            standing: row.get(1)?,
            protected: row.get(2)?,
            listings: row.packed(3)?,
            covered_by: row.optional_packed(6)?.unwrap_or_default(),
        };
        Ok(Self { key: row.get(0)?, state, created: row.get(4)?, last_seq: row.get(5)? })
    }

    pub fn find(db: Db<'_>, key: &Key) -> Result<Option<Self>> {
        db.one(&format!("{SELECT} WHERE key = ?"), [key], Self::read)
    }

    /// Looks up keys that are sorted and distinct.
    pub fn find_all(db: Db<'_>, keys: &[&Key]) -> Result<Vec<Option<Self>>> {
        let mut found = vec![None; keys.len()];
        let compare = |key: &&Key, row: &Row<'_>| Ok(key.as_bytes().cmp(row.get_ref(0)?.as_blob()?));
        db.each_wanted(&format!("{SELECT} WHERE key >= ? ORDER BY key"), keys, compare, |index, row| {
            found[index] = Some(Self::read(row)?);
            Ok(true)
        })?;
        Ok(found)
    }

    /// Reads the next page of rows whose keys lie between these two.
    pub fn page(db: Db<'_>, after: &Key, before: &Key) -> Result<Vec<Self>> {
        let sql = format!("{SELECT} WHERE key > ? AND key < ? ORDER BY key LIMIT {PAGE_ROWS}");
        db.all(&sql, [after, before], Self::read)
    }

    /// Reads the next page of the rows that have changed after a seq.
    pub fn page_changed_after(db: Db<'_>, after: &Key, seq: u64) -> Result<Vec<Self>> {
        let sql = format!("{SELECT} WHERE key > ? AND last_seq > ? ORDER BY key LIMIT {PAGE_ROWS}");
        db.all(&sql, (after, seq), Self::read)
    }
}

impl RefersToListings for IndicatorRow {
    fn listing_ids(&self, ids: &mut Vec<u64>) {
        ids.extend(self.state.listing_ids());
    }
}

/// A row that is about to be written.
pub struct NewIndicatorRow {
    pub row: IndicatorRow,
    pub summary: Summary,
}

impl InsertRow for NewIndicatorRow {
    const COLUMNS: usize = 10;

    fn bind(&self, binder: &mut Binder<'_, '_>) -> rusqlite::Result<()> {
        let Self { row, summary } = self;
        binder.push(&row.key)?;
        binder.push(row.state.standing)?;
        binder.push(&row.state.protected)?;
        binder.push(Packed(&row.state.listings))?;
        binder.push(summary.confidence.map(Code))?;
        binder.push((!summary.tags.is_empty()).then_some(Packed(&summary.tags)))?;
        binder.push(summary.source_count)?;
        binder.push(row.created)?;
        binder.push(row.last_seq)?;
        binder.push((!row.state.covered_by.is_empty()).then_some(Packed(&row.state.covered_by)))
    }
}

pub fn save(db: Db<'_>, rows: &[NewIndicatorRow]) -> Result<()> {
    // With OR FAIL, SQLite need not copy pages aside to undo this statement alone. Any error ends the transaction.
    let update = "ON CONFLICT DO UPDATE SET (standing, protected, listings, confidence, tags, source_count, created, last_seq, covered_by)
                  = (excluded.standing, excluded.protected, excluded.listings, excluded.confidence, excluded.tags,
                     excluded.source_count, excluded.created, excluded.last_seq, excluded.covered_by)";
    db.insert_all("INSERT OR FAIL INTO indicators", update, rows)
}

fn read_tags(db: Db<'_>, column: &[u8]) -> Result<Vec<String>> {
    let mut tags: Vec<String> = if column.is_empty() { Vec::new() } else { postcard::from_bytes(column)? };
    tags.fetch(db)?;
    Ok(tags)
}

/// A record, with what an event needs beside it.
pub struct KeyedEntry {
    pub key: String,
    pub entry: Entry,
    pub created: Time,
}

impl Resolved {
    pub fn into_keyed_entry(self, created: Time) -> Result<KeyedEntry> {
        let value = self.key.value()?;
        let key = value.key();
        let entry =
            self.state.into_entry(value).with_context(|| format!("the store holds no listing for {key}"))?;
        Ok(KeyedEntry { key, entry, created })
    }
}

/// A view of the indicators.
pub struct Indicators<'a>(pub(super) Db<'a>);

impl Indicators<'_> {
    /// Returns what is known about a value, whether it is live or not.
    pub fn get(&self, value: &Observable) -> Result<Option<IndicatorState>> {
        let rows = Vec::from_iter(IndicatorRow::find(self.0, &Key::of(value))?);
        let mut found = None;
        let _ = with_listings(self.0, &SourceNames::load(self.0)?, rows, |row, listings| {
            found = Some(listings.resolve(&row.state)?.state);
            Ok(ControlFlow::Break(()))
        })?;
        Ok(found)
    }

    /// Returns those of the values that are live, each with its record.
    pub fn live_among(
        &self,
        values: impl Iterator<Item = Observable>,
    ) -> Result<BTreeMap<Observable, Entry>> {
        let keys = BTreeSet::from_iter(values.map(|value| Key::of(&value)));
        let rows = IndicatorRow::find_all(self.0, &Vec::from_iter(&keys))?.into_iter().flatten();
        let mut live = BTreeMap::new();
        let rows = rows.filter(|row| row.state.is_live()).collect();
        let _ = with_listings(self.0, &SourceNames::load(self.0)?, rows, |row, listings| {
            live.insert(row.key.value()?, listings.resolve(&row.state)?.into_keyed_entry(row.created)?.entry);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(live)
    }

    /// Returns the live ranges of one type of address.
    pub fn ranges(&self, kind: IndicatorType) -> Result<Vec<IpNet>> {
        let sql =
            "SELECT key FROM indicators WHERE key > ? AND key < ? AND instr(key, x'2f') AND standing = ?";
        let [after, end] = Key::bounds(kind);
        let keys = self.0.all(sql, (after, end, Code(Standing::Live)), |row| row.get::<_, Key>(0))?;
        keys.iter().filter_map(|key| key.value().map(|value| value.range()).transpose()).collect()
    }

    /// Visits the value of each live indicator whose tags pass a test.
    pub fn each_tagged(
        &self,
        test: impl Fn(&[String]) -> bool,
        visit: &mut dyn FnMut(Observable),
    ) -> Result<()> {
        // Very many indicators share a few sets of tags.
        let mut verdicts = foldhash::HashMap::<Vec<u8>, bool>::default();
        let sql = "SELECT key, tags FROM indicators WHERE tags IS NOT NULL AND standing = ?";
        self.0.each(sql, [Code(Standing::Live)], &mut |row| {
            let tags = row.get_ref(1)?.as_blob()?;
            if verdicts.len() > PAGE_ROWS {
                verdicts.clear();
            }
            let passes = match verdicts.get(tags) {
                Some(passes) => *passes,
                None => *verdicts.entry(tags.into()).or_insert(test(&read_tags(self.0, tags)?)),
            };
            if passes {
                visit(row.get::<_, Key>(0)?.value()?);
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Returns when a live indicator became live. If that change has been pruned, it is when the value was first stored.
    pub fn live_since(&self, value: &Observable) -> Result<Option<Time>> {
        let Some(row) = IndicatorRow::find(self.0, &Key::of(value))?.filter(|row| row.state.is_live()) else {
            return Ok(None);
        };
        let mut next = Some(row.last_seq);
        while let Some(seq) = next
            && let Some(change) = IndicatorChange::find(self.0, seq)?
        {
            if change.action == Action::Added
                && let Some(segment) = Segment::at_or_after(self.0, seq)?
            {
                return Ok(Some(segment.time));
            }
            next = change.prior;
        }
        Ok(Some(row.created))
    }

    /// Returns the first `limit` live values of one type that begin with `prefix` and pass the test. It cannot find hashes.
    pub fn beginning_with(
        &self,
        prefix: &Observable,
        limit: usize,
        test: impl Fn(&Observable) -> bool,
    ) -> Result<Vec<Observable>> {
        let first = Key::of(prefix);
        // No text holds this byte.
        let end = Key::from_bytes(&[first.as_bytes(), &[0xff]].concat());
        let mut statement =
            self.0.prepare("SELECT key FROM indicators WHERE key >= ? AND key < ? AND standing = ?")?;
        let mut rows = statement.query((first, end, Code(Standing::Live)))?;
        let mut found = Vec::new();
        while found.len() < limit
            && let Some(row) = rows.next()?
        {
            found.extend(Some(row.get::<_, Key>(0)?.value()?).filter(&test));
        }
        Ok(found)
    }

    /// Visits the value of every indicator that has one of these standings. This is the quickest way to read them all.
    pub fn each_value(&self, standings: &[Standing], visit: &mut dyn FnMut(&Observable)) -> Result<()> {
        let mut statement = self.0.prepare("SELECT key FROM indicators WHERE standing = ?")?;
        let mut value = Observable { kind: IndicatorType::Ipv4, value: String::new() };
        for standing in standings {
            let mut rows = statement.query([standing.code()])?;
            while let Some(row) = rows.next()? {
                value.kind = key::unpack(row.get_ref(0)?.as_blob()?, &mut value.value)?;
                visit(&value);
            }
        }
        Ok(())
    }

    /// Visits the live indicators that may have a TLP marking. SQLite passes over the others far faster than we could.
    pub fn each_marked(&self, visit: &mut dyn FnMut(&Entry)) -> Result<()> {
        let sql = "SELECT key FROM indicators WHERE tags IS NOT NULL AND standing = ?
                   AND (instr(tags, CAST('tlp' AS BLOB)) OR instr(tags, CAST('TLP' AS BLOB))
                        OR instr(tags, CAST('Tlp' AS BLOB)) OR instr(tags, CAST(? AS BLOB)))";
        let mut statement = self.0.prepare(sql)?;
        let mut rows = statement.query((Standing::Live.code(), long_fields::MARK))?;
        while let Some(row) = rows.next()? {
            let value = row.get::<_, Key>(0)?.value()?;
            self.get(&value)?.and_then(|state| state.into_entry(value)).iter().for_each(&mut *visit);
        }
        Ok(())
    }

    /// Visits the indicators of one type that were live at the seq `as_of`, as they were then.
    pub fn each_as_of(&self, kind: IndicatorType, as_of: u64, visit: &mut dyn FnMut(&Entry)) -> Result<()> {
        let _ = self.each_resolved(kind, &Key::default(), Some(as_of), &mut |resolved, created| {
            visit(&resolved.into_keyed_entry(created)?.entry);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(())
    }

    /// Visits the live indicators of one type in key order.
    pub fn each_live(
        &self,
        kind: IndicatorType,
        detail: Detail,
        visit: &mut dyn FnMut(&Entry),
    ) -> Result<()> {
        match detail {
            Detail::Summary => self.each_summary(kind, visit),
            Detail::Whole => self.each_whole(kind, &mut |record| {
                visit(&record.entry);
                Ok(())
            }),
        }
    }

    pub(super) fn each_whole(
        &self,
        kind: IndicatorType,
        visit: &mut dyn FnMut(KeyedEntry) -> Result<()>,
    ) -> Result<()> {
        let _ = self.each_resolved(kind, &Key::default(), None, &mut |resolved, created| {
            visit(resolved.into_keyed_entry(created)?)?;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(())
    }

    /// Visits the indicators of one type beyond the key `after` that are live, or that were at the seq `as_of`. Each
    /// comes with the time when it was first stored.
    pub(super) fn each_resolved(
        &self,
        kind: IndicatorType,
        after: &Key,
        as_of: Option<u64>,
        visit: &mut dyn FnMut(Resolved, Time) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let names = SourceNames::load(self.0)?;
        let [start, end] = Key::bounds(kind);
        let mut after = start.max(after.clone());
        loop {
            let page = IndicatorRow::page(self.0, &after, &end)?;
            let Some(last) = page.last() else { return Ok(ControlFlow::Continue(())) };
            after = last.key.clone();
            let mut live = Vec::with_capacity(page.len());
            for row in page {
                live.extend(
                    indicator_as_of(self.0, row, as_of.unwrap_or(u64::MAX))?
                        .filter(|row| row.state.is_live()),
                );
            }
            let flow = with_listings(self.0, &names, live, |row, listings| {
                visit(listings.resolve(&row.state)?, row.created)
            })?;
            if flow.is_break() {
                return Ok(flow);
            }
        }
    }

    /// Reads no listing, and fills the same entry again for each row.
    fn each_summary(&self, kind: IndicatorType, visit: &mut dyn FnMut(&Entry)) -> Result<()> {
        let names = SourceNames::load(self.0)?;
        let blank = Indicator::new(
            Observable { kind, value: String::new() },
            Listing::default(),
            Protected::No,
            false,
        );
        let mut entry =
            Entry { sources: Vec::new(), customer: None, record: Record::Indicator(Box::new(blank)) };

        let mut statement = self.0.prepare(
            "SELECT key, protected, listings, confidence, tags, source_count, covered_by FROM indicators
             WHERE key > ? AND key < ? AND standing = ? ORDER BY key",
        )?;
        let [after, end] = Key::bounds(kind);
        let mut rows = statement.query((after, end, Code(Standing::Live)))?;
        let mut last_tags = Vec::new();
        while let Some(row) = rows.next()? {
            if let Record::Indicator(indicator) = &mut entry.record {
                key::unpack(row.get_ref(0)?.as_blob()?, &mut indicator.value)?;
                indicator.set_protection(row.get(1)?);
                indicator.confidence = row.optional_code(3)?;
                let tags = row.get_ref(4)?.as_blob_or_null()?.unwrap_or_default();
                // Neighbours often have the same tags.
                if tags != last_tags {
                    tags.clone_into(&mut last_tags);
                    indicator.tags = read_tags(self.0, tags)?;
                    indicator.tlp = Tlp::strictest_in(&indicator.tags);
                }
                indicator.source_count = row.get(5)?;
                indicator.covered_by =
                    row.optional_packed::<Vec<_>>(6)?.map_or(Ok(Vec::new()), |ids| names.names(&ids))?;
            }
            let (count, mut references) = postcard::take_from_bytes::<u16>(row.get_ref(2)?.as_blob()?)?;
            entry.sources.resize(count.into(), String::new());
            for source in &mut entry.sources {
                let reference: ListingRef;
                (reference, references) = postcard::take_from_bytes(references)?;
                names.name(reference.source)?.clone_into(source);
            }
            visit(&entry);
        }
        Ok(())
    }
}
