//! Formats 3 to 6 have a row of SQLite's for each listing, change and indicator. The step to format 3 writes those rows, and
//! the step to format 7 moves them into chunks.

use std::mem::take;
use std::ops::ControlFlow;

use anyhow::Result;
use rusqlite::Row;
use uuid::Uuid;

use crate::model::Summary;
use crate::store::chunks::NewRows;
use crate::store::column::{Code, Columns, Packed};
use crate::store::db::Db;
use crate::store::indicator_rows::{IndicatorRow, PAGE_ROWS, RowEdits};
use crate::store::journal::{CHANGES, IndicatorChange, Segment};
use crate::store::key::Key;
use crate::store::listings::{self, LISTINGS, ListingColumns, ListingRef, StateRef};

const MAX_PENDING_BYTES: usize = 1 << 20;

pub fn write_listing_row(
    db: Db<'_>,
    reference: ListingRef,
    key: &Key,
    columns: &ListingColumns,
) -> Result<()> {
    let ListingColumns { confidence, reason, first_seen, last_seen, tags, publishers, source_count, extra } =
        columns;
    let [tags, publishers] = [tags, publishers].map(|names| names.as_ref().map(Packed));
    db.run(
        "INSERT INTO listings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            reference.id,
            reference.source.0,
            key,
            confidence,
            reason,
            first_seen,
            last_seen,
            tags,
            publishers,
            source_count,
            extra,
        ),
    )
}

pub fn write_change_row(db: Db<'_>, change: &IndicatorChange) -> Result<()> {
    let IndicatorChange { seq, action, cause, prior, created, last_seen, after, before, id } = change;
    let (before, id) = (before.as_ref().map(Packed), id.as_ref().map(Uuid::as_bytes));
    db.run(
        "INSERT OR REPLACE INTO indicator_changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (seq, Code(*action), cause.map(Code), prior, created, last_seen, Packed(after), before, id),
    )
}

pub fn write_indicator_row(db: Db<'_>, row: &IndicatorRow, summary: &Summary) -> Result<()> {
    let IndicatorRow { key, state, created, last_seq } = row;
    let (confidence, tags) =
        (summary.confidence.map(Code), (!summary.tags.is_empty()).then_some(Packed(&summary.tags)));
    db.run(
        "INSERT INTO indicators VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
        (
            key,
            state.standing,
            &state.protected,
            Packed(&state.listings),
            confidence,
            tags,
            summary.source_count,
            created,
            last_seq,
        ),
    )
}

pub fn find_indicator_row(db: Db<'_>, key: &Key) -> Result<Option<IndicatorRow>> {
    db.one("SELECT * FROM indicators WHERE key = ?", [key], read_indicator_row)
}

fn read_indicator_row(row: &Row<'_>) -> rusqlite::Result<IndicatorRow> {
    let state = StateRef {
        standing: row.get(1)?,
        protected: row.get(2)?,
        listings: row.packed(3)?,
        covered_by: row.optional_packed(9)?.unwrap_or_default(),
    };
    Ok(IndicatorRow { key: row.get(0)?, state, created: row.get(7)?, last_seq: row.get(8)? })
}

pub fn to_format_7(db: Db<'_>) -> Result<()> {
    move_listings(db)?;
    move_changes(db)?;
    move_indicators(db)?;
    db.run("DROP TABLE indicators", [])?;
    db.run("DROP TABLE listings", [])?;
    db.run("DROP TABLE indicator_changes", [])
}

fn move_listings(db: Db<'_>) -> Result<()> {
    let mut rows = NewRows::default();
    db.each("SELECT * FROM listings ORDER BY id", [], &mut |row| {
        let columns = ListingColumns {
            confidence: row.get(3)?,
            reason: row.get(4)?,
            first_seen: row.get(5)?,
            last_seen: row.get(6)?,
            tags: row.optional_packed(7)?,
            publishers: row.optional_packed(8)?,
            source_count: row.get(9)?,
            extra: row.get(10)?,
        };
        listings::push(db, &mut rows, row.get(0)?, &row.get(2)?, columns)?;
        if rows.bytes >= MAX_PENDING_BYTES {
            LISTINGS.append(db, take(&mut rows))?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    LISTINGS.append(db, rows)
}

fn move_changes(db: Db<'_>) -> Result<()> {
    let (mut rows, mut segment_end) = (NewRows::default(), 0);
    db.each("SELECT * FROM indicator_changes ORDER BY seq", [], &mut |row| {
        let change = IndicatorChange {
            seq: row.get(0)?,
            action: row.code(1)?,
            cause: row.optional_code(2)?,
            prior: row.get(3)?,
            created: row.get(4)?,
            last_seen: row.get(5)?,
            after: row.packed(6)?,
            before: row.optional_packed(7)?,
            id: row.get::<_, Option<_>>(8)?.map(Uuid::from_bytes),
        };
        if change.seq > segment_end || rows.bytes >= MAX_PENDING_BYTES {
            CHANGES.append(db, take(&mut rows))?;
            segment_end = Segment::at_or_after(db, change.seq)?.map_or(u64::MAX, |segment| segment.last_seq);
        }
        rows.push(change.seq, &change)?;
        Ok(ControlFlow::Continue(()))
    })?;
    CHANGES.append(db, rows)
}

fn move_indicators(db: Db<'_>) -> Result<()> {
    let mut rows = RowEdits::default();
    db.each("SELECT * FROM indicators ORDER BY key", [], &mut |row| {
        let tags = row.optional_packed(5)?.unwrap_or_default();
        let summary = Summary { confidence: row.optional_code(4)?, tags, source_count: row.get(6)? };
        rows.put(db, read_indicator_row(row)?, summary)?;
        if rows.len() >= PAGE_ROWS {
            take(&mut rows).save(db)?;
        }
        Ok(ControlFlow::Continue(()))
    })?;
    rows.save(db)
}
