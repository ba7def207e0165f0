//! A segment is a run of seqs that one transaction gave out, with what its changes have in common.

use std::ops::{ControlFlow, RangeInclusive};
use std::time::Duration;

use anyhow::Result;
use rusqlite::Row;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Bookmark, ChangeVisitor, CopiedChange, IndicatorChange, Load};
use crate::model::{Change, Time};
use crate::store::Tx;
use crate::store::column::{Columns, Json};
use crate::store::db::{Db, Meta};

const SELECT: &str =
    "SELECT first_seq, last_seq, id, time, version, added, backfill, audience, content FROM segments";

/// Where a segment's changes are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// They are in `change_chunks`.
    Indicators,
    /// They are in `copied_changes`.
    Copies,
    /// They are the records as they were just before the segment.
    Load(Load),
}

/// The properties of a segment that is about to be appended.
#[derive(Clone, PartialEq)]
pub struct NewSegment {
    pub content: Content,
    pub backfill: bool,
    /// The one sink that the changes are for, if they are not for all.
    pub audience: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub first_seq: u64,
    pub last_seq: u64,
    pub id: Uuid,
    pub time: Time,
    pub version: Time,
    /// TAXII's `date_added` for the first seq.
    pub added: Time,
    pub backfill: bool,
    pub audience: Option<String>,
    pub content: Content,
}

impl Segment {
    fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            first_seq: row.get(0)?,
            last_seq: row.get(1)?,
            id: Uuid::from_bytes(row.get(2)?),
            time: row.get(3)?,
            version: row.get(4)?,
            added: row.get(5)?,
            backfill: row.get(6)?,
            audience: row.get(7)?,
            content: row.json(8)?,
        })
    }

    /// Appends a segment to the journal. Its `date_added` is `version`, or one microsecond after the last `date_added`
    /// if that is later.
    pub fn append(
        db: Db<'_>,
        new: NewSegment,
        seqs: RangeInclusive<u64>,
        time: Time,
        version: Time,
    ) -> Result<()> {
        let added = version.max(db.meta::<Time>(Meta::DateAdded)? + Duration::from_micros(1));
        let id = Uuid::new_v4();
        db.run(
            "INSERT INTO segments VALUES (?1, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)",
            (
                seqs.start(),
                id.as_bytes(),
                time,
                version,
                added,
                new.backfill,
                new.audience,
                Json(new.content),
            ),
        )?;
        Self::extend_last(db, *seqs.end())
    }

    /// Makes the last segment end at `last_seq`, which becomes the head.
    pub fn extend_last(db: Db<'_>, last_seq: u64) -> Result<()> {
        let sql = "UPDATE segments SET last_seq = ?1 WHERE first_seq = (SELECT max(first_seq) FROM segments)
                   RETURNING added + ?1 - first_seq";
        let last_added: Option<Time> = db.value(sql, [last_seq])?;
        db.set_meta(Meta::DateAdded, &last_added.unwrap_or_default())?;
        db.set_meta(Meta::Head, &last_seq)
    }

    /// Returns the segment that has this seq, or else the first one after it.
    pub fn at_or_after(db: Db<'_>, seq: u64) -> Result<Option<Self>> {
        let sql = format!(
            "{SELECT} WHERE first_seq >= coalesce((SELECT max(first_seq) FROM segments WHERE first_seq <= ?1), 0)
             AND last_seq >= ?1 ORDER BY first_seq LIMIT 1"
        );
        db.one(&sql, [seq], Self::read)
    }

    /// Returns a seq such that every seq from it on has a later `date_added` than `time`, and none before it has.
    pub fn first_seq_added_after(db: Db<'_>, time: Time) -> Result<u64> {
        let sql = "SELECT min(first_seq + ?1 - added, last_seq) + 1 FROM segments
                   WHERE added <= ?1 ORDER BY added DESC LIMIT 1";
        Ok(db.value(sql, [time])?.unwrap_or(1))
    }

    pub fn date_added(&self, seq: u64) -> Time {
        self.added + Duration::from_micros(seq - self.first_seq)
    }

    /// Visits this segment's changes within `seqs`. A `bookmark` saves a load from starting at its first record.
    pub fn each_change(
        &self,
        db: Db<'_>,
        seqs: RangeInclusive<u64>,
        bookmark: Option<&Bookmark>,
        visit: ChangeVisitor<'_>,
    ) -> Result<ControlFlow<()>> {
        let seqs = *seqs.start().max(&self.first_seq)..=*seqs.end().min(&self.last_seq);
        match &self.content {
            Content::Indicators => IndicatorChange::each_in(db, self, seqs, visit),
            Content::Copies => CopiedChange::each_in(db, self, seqs, visit),
            Content::Load(load) => load.each_change(db, self, seqs, bookmark, visit),
        }
    }

    /// Returns this segment's changes within `seqs`, which must be few.
    pub fn changes(&self, db: Db<'_>, seqs: RangeInclusive<u64>) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        let _ = self.each_change(db, seqs, None, &mut |change, _| {
            changes.push(change);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(changes)
    }
}

impl Tx<'_> {
    /// Takes the next `count` seqs, and returns the first. They join this transaction's last segment if it is alike.
    pub(in crate::store) fn extend_journal(&self, new: NewSegment, count: u64, now: Time) -> Result<u64> {
        let head: u64 = self.db.meta(Meta::Head)?;
        let is_load = matches!(new.content, Content::Load(_));
        let last = self.last_segment.replace(Some(new.clone()));
        if !is_load && last.as_ref() == Some(&new) {
            Segment::extend_last(self.db, head + count)?;
        } else {
            Segment::append(self.db, new, head + 1..=head + count, now, self.version(now)?)?;
        }
        Ok(head + 1)
    }
}
