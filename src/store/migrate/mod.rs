//! The steps of an upgrade that SQL alone cannot take. Every event keeps its seq and its id.
//!
//! They run inside the one transaction that changes the format, so a crash or a full disk leaves the old store as it was.
//! Like every released migration, they must go on giving the same result.

mod chunked;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use rusqlite::Row;
use serde::Deserialize;
use uuid::Uuid;

pub use self::chunked::to_format_7;
use self::chunked::{find_indicator_row, write_change_row, write_indicator_row, write_listing_row};
use super::collections::CollectionStart;
use super::column::{Code, Columns, Json, Packed, Word};
use super::db::{Db, Meta};
use super::indicator_rows::IndicatorRow;
use super::journal::{Content, CopiedChange, IndicatorChange, NewSegment, Segment, event_id};
use super::key::Key;
use super::listings::{ListingColumns, ListingRef, SourceId, SourceNames, StateRef};
use super::refused::StoredEvent;
use super::row_index::RowIndex;
use super::sinks::SinkReader;
use crate::model::{
    Action, Cause, Entry, Indicator, IndicatorState, Listing, Listings, Observable, Standing, Time,
};

pub fn to_format_3(db: Db<'_>) -> Result<()> {
    let mut migration = Migration { db, sources: BTreeMap::new(), last_listing: 0 };
    let last_added: Option<Time> = db.value("SELECT max(added) FROM objects", [])?;
    db.set_meta(Meta::DateAdded, &last_added.unwrap_or_default())?;
    migration.move_indicators()?;
    migration.move_journal()?;
    db.set_meta(Meta::LastListing, &migration.last_listing)?;
    for source in migration.sources.values() {
        source.index.save(db, source.id)?;
    }
    move_parts_out_of_cursors(db)?;

    // A collection has stored every indicator up to its position, and reads the later ones from the journal.
    let sql = "SELECT name, position FROM sinks WHERE type = 'taxii'";
    for (name, after_seq) in db.all(sql, [], |row| <(String, u64)>::try_from(row))? {
        let start = CollectionStart { after_seq, includes_earlier: false };
        db.run("UPDATE sinks SET collection = ? WHERE name = ?", (Json(start), name))?;
    }
    db.run("DELETE FROM meta WHERE name = 'protection'", [])?;
    db.run("DROP TABLE old_indicators", [])?;
    db.run("DROP TABLE old_journal", [])
}

/// The MISP events, or the clusters, that format 2 kept in a source's cursor.
#[derive(Deserialize)]
struct OldPart {
    date: Time,
    rows: Vec<(String, Listing)>,
}

fn move_parts_out_of_cursors(db: Db<'_>) -> Result<()> {
    let sql =
        "SELECT name, key, value FROM sources, json_each(cursor, iif(sources.type = 'misp', '$', '$.iocs'))
               WHERE sources.type IN ('misp', 'threats', 'feed') AND cursor IS NOT NULL";
    let mut statement = db.prepare(sql)?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let (source, id): (String, String) = (row.get(0)?, row.get(1)?);
        let part: OldPart = row.json(2)?;
        db.run("INSERT INTO parts (source, id, date) VALUES (?, ?, ?)", (source, id, part.date))?;
        let number = db.last_insert_id();
        for (key, listing) in part.rows {
            let listing = Packed(ListingColumns::pack(listing)?);
            db.run("INSERT INTO part_rows VALUES (?, ?, ?)", (number, Key::from_text(&key)?, listing))?;
        }
    }
    db.run("UPDATE sources SET cursor = NULL WHERE type = 'misp'", [])?;
    db.run("UPDATE sources SET cursor = json_remove(cursor, '$.iocs') WHERE type IN ('threats', 'feed')", [])
}

struct Source {
    id: SourceId,
    index: RowIndex,
}

struct Migration<'a> {
    db: Db<'a>,
    sources: BTreeMap<String, Source>,
    last_listing: u64,
}

/// One change of the old journal.
struct OldChange {
    seq: u64,
    id: Uuid,
    action: Action,
    cause: Option<Cause>,
    prior: Option<u64>,
    created: Time,
    key: String,
    entry: Entry,
    before: Option<Entry>,
}

/// A row of the old journal, which holds one change or a block of additions.
struct OldRow {
    segment: NewSegment,
    time: Time,
    version: Time,
    changes: Vec<OldChange>,
}

/// A block is a source's name, and for each value its key, its listing and any reason for protection.
#[derive(Deserialize)]
struct OldBlock(String, Vec<(String, Listing, Option<String>)>);

impl Migration<'_> {
    /// Gives each indicator a change that stands for its present state. [`Self::move_journal`] replaces that change if
    /// the journal still has the real one.
    fn move_indicators(&mut self) -> Result<()> {
        let sql =
            "SELECT key, standing, listings, protected, created, last_seq FROM old_indicators ORDER BY key";
        let mut statement = self.db.prepare(sql)?;
        let mut rows = statement.query([])?;
        while let Some(old) = rows.next()? {
            let key = Key::from_text(old.get_ref(0)?.as_str()?)?;
            let Word(standing) = old.get(1)?;
            let listings: Listings = old.json(2)?;
            let mut state = StateRef {
                standing: Code(standing),
                protected: old.get(3)?,
                listings: Vec::new(),
                covered_by: Vec::new(),
            };
            for (source, listing) in listings.iter() {
                let reference = self.add_listing(source, &key, listing.clone())?;
                if standing == Standing::Live {
                    self.source(source)?.index.add(reference.id, None);
                }
                state.listings.push(reference);
            }
            let row = IndicatorRow { key, state, created: old.get(4)?, last_seq: old.get(5)? };
            let change = IndicatorChange {
                seq: row.last_seq,
                action: if standing == Standing::Removed { Action::Removed } else { Action::Added },
                cause: None,
                prior: None,
                created: Some(row.created),
                last_seen: listings.last_seen(),
                after: row.state.clone(),
                before: None,
                id: None,
            };
            write_change_row(self.db, &change)?;
            write_indicator_row(self.db, &row, &listings.summary())?;
        }
        Ok(())
    }

    fn move_journal(&mut self) -> Result<()> {
        let mut statement = self.db.prepare(
            "SELECT seq, id, time, version, created, action, cause, backfill, audience, prior, key, entry, before,
                    first_seq FROM old_journal ORDER BY seq",
        )?;
        let mut rows = statement.query([])?;
        let mut last: Option<OldRow> = None;
        while let Some(row) = rows.next()? {
            let mut row = OldRow::read(row)?;
            let changes = std::mem::take(&mut row.changes);
            let (Some(first), Some(end)) = (changes.first(), changes.last()) else { continue };
            let follows_gap = self.cover_pruned_seqs(first.seq - 1)?;
            if !follows_gap && last.is_some_and(|last| last.is_alike(&row)) {
                Segment::extend_last(self.db, end.seq)?;
            } else {
                Segment::append(self.db, row.segment.clone(), first.seq..=end.seq, row.time, row.version)?;
            }
            for change in changes {
                match row.segment.content {
                    Content::Indicators => self.move_indicator_change(change)?,
                    _ => copy_change(self.db, &change)?,
                }
            }
            last = Some(row);
        }
        let head = self.db.value("SELECT seq FROM sqlite_sequence WHERE name = 'old_journal'", [])?;
        self.cover_pruned_seqs(head.unwrap_or(0))?;
        Ok(())
    }

    /// Makes a segment for the seqs up to `last` that the old journal had pruned, since indicators still have their last
    /// changes there. Returns whether there were any.
    fn cover_pruned_seqs(&self, last: u64) -> Result<bool> {
        let head: u64 = self.db.meta(Meta::Head)?;
        if last <= head {
            return Ok(false);
        }
        let segment = NewSegment { content: Content::Indicators, backfill: false, audience: None };
        // The times of those changes are lost, but none is later than that of the next change that is kept.
        let sql = "SELECT version FROM old_journal WHERE seq > ? ORDER BY seq LIMIT 1";
        let version = self.db.value(sql, [last])?.unwrap_or(self.db.meta(Meta::Version)?);
        Segment::append(self.db, segment, head + 1..=last, version, version)?;
        self.db.set_meta(Meta::Pruned, &last.max(self.db.meta(Meta::Pruned)?))?;
        Ok(true)
    }

    fn move_indicator_change(&mut self, old: OldChange) -> Result<()> {
        let key = Key::from_text(&old.key)?;
        let standing =
            if old.action == Action::Removed { Standing::Removed } else { standing_of(&old.entry)? };
        let current = find_indicator_row(self.db, &key)?;
        let is_last = current.as_ref().is_some_and(|row| row.last_seq == old.seq);
        let after = match current {
            Some(row) if is_last && self.current_entry(&key)?.as_ref() == Some(&old.entry) => row.state,
            _ => self.state_from_copy(&key, &old.entry, standing)?,
        };
        let before = match &old.before {
            Some(before) => Some(self.state_from_copy(&key, before, standing_of(before)?)?),
            None => None,
        };
        let change = IndicatorChange {
            seq: old.seq,
            action: old.action,
            cause: old.cause,
            prior: old.prior,
            created: Some(old.created),
            last_seen: old.entry.record.date(),
            after,
            before,
            id: Some(old.id),
        };
        write_change_row(self.db, &change)
    }

    /// Returns the record that the old store would make for an indicator now.
    fn current_entry(&self, key: &Key) -> Result<Option<Entry>> {
        let value = key.value()?;
        let sql = "SELECT standing, listings, protected FROM old_indicators WHERE key = ?";
        let state = self.db.one(sql, [value.key()], |row| {
            let Word(standing) = row.get(0)?;
            Ok(IndicatorState {
                standing,
                listings: row.json(1)?,
                protected: row.get(2)?,
                covered_by: Vec::new(),
            })
        })?;
        Ok(state.and_then(|state| state.into_entry(value)))
    }

    /// The old journal has only the joined record, so each of its sources refers to one listing that is made from that.
    fn state_from_copy(&mut self, key: &Key, entry: &Entry, standing: Standing) -> Result<StateRef> {
        let indicator = indicator_of(entry)?;
        let first_source = entry.sources.first().context("a change in the journal has no source")?;
        let id = self.add_listing(first_source, key, indicator.to_listing())?.id;
        let mut listings = Vec::new();
        for source in &entry.sources {
            listings.push(ListingRef { source: self.source(source)?.id, id });
        }
        Ok(StateRef {
            standing: Code(standing),
            protected: indicator.protection(),
            listings,
            covered_by: Vec::new(),
        })
    }

    fn add_listing(&mut self, source: &str, key: &Key, listing: Listing) -> Result<ListingRef> {
        self.last_listing += 1;
        let reference = ListingRef { source: self.source(source)?.id, id: self.last_listing };
        write_listing_row(self.db, reference, key, &ListingColumns::pack(listing)?)?;
        Ok(reference)
    }

    fn source(&mut self, name: &str) -> Result<&mut Source> {
        if !self.sources.contains_key(name) {
            let id = SourceNames::register(self.db, name)?;
            self.sources.insert(name.into(), Source { id, index: RowIndex::default() });
        }
        self.sources.get_mut(name).context("the source was not registered")
    }
}

impl OldRow {
    fn read(row: &Row<'_>) -> Result<Self> {
        let id = Uuid::from_bytes(row.get(1)?);
        let created = row.get(4)?;
        let changes = match row.get::<_, Option<u64>>(13)? {
            Some(first_seq) => read_block(row.json(11)?, first_seq, id, created)?,
            None => vec![OldChange {
                seq: row.get(0)?,
                id,
                action: row.get::<_, Word<_>>(5)?.0,
                cause: row.get::<_, Option<Word<_>>>(6)?.map(|word| word.0),
                prior: row.get(9)?,
                created,
                key: row.get(10)?,
                entry: row.json(11)?,
                before: row.optional_json(12)?,
            }],
        };
        let audience: Option<String> = row.get(8)?;
        let has_indicators = changes.iter().any(|change| change.entry.record.indicator().is_some());
        let content =
            if has_indicators && audience.is_none() { Content::Indicators } else { Content::Copies };
        let segment = NewSegment { content, backfill: row.get(7)?, audience };
        Ok(Self { segment, time: row.get(2)?, version: row.get(3)?, changes })
    }

    fn is_alike(&self, other: &Self) -> bool {
        self.segment == other.segment && self.time == other.time && self.version == other.version
    }
}

fn read_block(
    OldBlock(source, values): OldBlock,
    first_seq: u64,
    id: Uuid,
    created: Time,
) -> Result<Vec<OldChange>> {
    let mut changes = Vec::new();
    for (seq, (key, listing, protected)) in (first_seq..).zip(values) {
        let entry = Observable::from_key(&key)
            .and_then(|value| {
                Indicator::entry(value, Listings::of(&source, listing), protected.into(), false)
            })
            .with_context(|| format!("the journal holds a malformed key: {key}"))?;
        changes.push(OldChange {
            seq,
            id: event_id(id, seq),
            action: Action::Added,
            cause: None,
            prior: None,
            created,
            key,
            entry,
            before: None,
        });
    }
    Ok(changes)
}

fn copy_change(db: Db<'_>, old: &OldChange) -> Result<()> {
    let change = CopiedChange {
        seq: old.seq,
        id: old.id,
        action: old.action,
        cause: old.cause,
        prior: old.prior,
        created: old.created,
        key: &old.key,
        entry: &old.entry,
        before: old.before.as_ref(),
    };
    change.insert(db)
}

fn indicator_of(entry: &Entry) -> Result<&Indicator> {
    entry.record.indicator().context("a change in the journal is not of an indicator")
}

fn standing_of(entry: &Entry) -> Result<Standing> {
    Ok(if indicator_of(entry)?.historical { Standing::Historical } else { Standing::Live })
}

/// Before format 3, a refused event was read from the journal, through the sink's filter. This reads the journal as the
/// present release does, so it runs after the last step.
pub fn copy_refused_events(db: Db<'_>) -> Result<()> {
    for (sink, seq) in
        db.all("SELECT sink, seq FROM refused WHERE event IS NULL", [], |row| <(String, u64)>::try_from(row))?
    {
        let filters = SinkReader { db, name: &sink }.require()?.filters;
        let change = match Segment::at_or_after(db, seq)? {
            Some(segment) => segment.changes(db, seq..=seq)?.pop(),
            None => None,
        };
        match change.and_then(|change| change.seen_through(filters.at(seq))) {
            Some(event) => db.run(
                "UPDATE refused SET key = ?, event = ? WHERE sink = ? AND seq = ?",
                (event.key.clone(), Json(StoredEvent(event)), sink, seq),
            )?,
            // The earlier format could not list or send such an event either.
            None => db.run("DELETE FROM refused WHERE sink = ? AND seq = ?", (sink, seq))?,
        }
    }
    Ok(())
}

/// Frees the name `manual` for the blocks. A source that had it becomes `manual-feed`.
pub fn to_format_4(db: Db<'_>) -> Result<()> {
    // The server tells a customer's stored objects by their label.
    let sql = "SELECT key, entry ->> 'customer' FROM reports WHERE entry ->> 'customer' IS NOT NULL";
    for (key, customer) in db.all(sql, [], |row| <(String, u64)>::try_from(row))? {
        let sql = "UPDATE objects SET json = json_set(json, '$.labels', json_insert(coalesce(json -> 'labels', '[]'), '$[#]', ?))
                   WHERE sink IN (SELECT name FROM sinks) AND id IN (?, ?)";
        let [note, report] = ["note", "report"].map(|kind| crate::format::stix::id(kind, &key));
        db.run(sql, (format!("customer:{customer}"), note, report))?;
    }
    if db.value::<bool>("SELECT 1 FROM sources WHERE name = 'manual'", [])?.is_none() {
        return Ok(());
    }
    anyhow::ensure!(
        super::Tx::new(db, "".as_ref()).rename_source("manual", "manual-feed")?,
        "the name `manual` is now reserved; rename that source with the earlier release first"
    );
    db.run("UPDATE source_names SET name = 'manual' WHERE name = 'manual:block'", [])
}
