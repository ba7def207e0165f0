//! The journal is the ordered log of changes that stream sinks read. Each change has a sequence number, its seq.
//!
//! It is made of segments, each a run of seqs from one transaction. A segment holds changes of indicators, which refer
//! to listings; or changes of reports, which hold a copy; or a load, which holds no rows and is read from the records.

mod changes;
mod load;
mod segment;

use std::ops::ControlFlow;

use anyhow::Result;
pub(super) use changes::{CHANGES, CopiedChange, IndicatorChange, event_id};
pub(super) use load::{Bookmark, Load, indicator_as_of};
pub(super) use segment::{Content, NewSegment, Segment};

use super::db::{Db, Meta};
use super::indicator_rows::IndicatorRow;
use super::key::Key;
use crate::model::{Change, ChangeCounts, Event, Filter, Observable, Time};

/// A record's history is cut to this many of its latest changes.
const LONGEST_HISTORY: usize = 200;

/// Is given each change with an estimate of its size, and says whether to go on.
pub(super) type ChangeVisitor<'a> = &'a mut dyn FnMut(Change, usize) -> Result<ControlFlow<()>>;

/// How far a sink is behind.
#[derive(Default)]
pub struct Lag {
    pub changes: u64,
    /// When the oldest of those changes was made.
    pub since: Option<Time>,
}

/// A point in one store's history. A store that was restored or rebuilt gives the same seq to another change.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub seq: u64,
    pub segment: uuid::Uuid,
}

/// A view of the journal.
pub struct Journal<'a>(pub(super) Db<'a>);

impl Journal<'_> {
    /// Returns the last seq that was given out.
    pub fn head(&self) -> Result<u64> {
        self.0.meta(Meta::Head)
    }

    /// Returns the position of the last change.
    pub fn position(&self) -> Result<Position> {
        let sql = "SELECT last_seq, id FROM segments ORDER BY first_seq DESC LIMIT 1";
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Position { seq: row.get(0)?, segment: uuid::Uuid::from_bytes(row.get(1)?) })
        };
        Ok(self.0.one(sql, [], read)?.unwrap_or_default())
    }

    /// Whether this store is known to have passed through the position.
    pub fn has_passed(&self, position: Position) -> Result<bool> {
        if position.seq == 0 || position.seq > self.head()? {
            return Ok(position.seq == 0);
        }
        Ok(Segment::at_or_after(self.0, position.seq)?.is_some_and(|segment| segment.id == position.segment))
    }

    /// Returns the last of TAXII's `date_added` that was given out.
    pub fn last_added(&self) -> Result<Time> {
        self.0.meta(Meta::DateAdded)
    }

    /// Returns the seq after which the journal is whole.
    pub(super) fn pruned(&self) -> Result<u64> {
        self.0.meta(Meta::Pruned)
    }

    pub fn lag(&self, position: u64) -> Result<Lag> {
        let since = Segment::at_or_after(self.0, position + 1)?.map(|segment| segment.time);
        Ok(Lag { changes: self.head()?.saturating_sub(position), since })
    }

    /// Returns the events of one record that have not been pruned, oldest first.
    pub fn history(&self, key: &str) -> Result<Vec<Event>> {
        let last_seq = match Observable::from_key(key) {
            Some(value) => IndicatorRow::find(self.0, &Key::of(&value))?.map(|row| row.last_seq),
            None => self.0.value("SELECT last_seq FROM reports WHERE key = ?", [key])?,
        };
        let pruned = self.pruned()?;
        let mut events = Vec::new();
        for (segment, change) in self.chain(last_seq, 0)? {
            // `explain` must show that a record's last event was refused, however old that event is.
            if change.event.seq > pruned || self.has_refused_event(&segment)? {
                events.extend(change.seen_through(&Filter::default()));
            }
        }
        Ok(events)
    }

    fn has_refused_event(&self, segment: &Segment) -> Result<bool> {
        let sql = "SELECT 1 FROM refused WHERE seq BETWEEN ? AND ?";
        Ok(self.0.value(sql, [segment.first_seq, segment.last_seq])?.unwrap_or(false))
    }

    /// Returns a record's changes from `last_seq` back to just after `floor`, oldest first, each with its segment.
    pub(super) fn chain(&self, last_seq: Option<u64>, floor: u64) -> Result<Vec<(Segment, Change)>> {
        let mut chain = Vec::new();
        let mut next = last_seq;
        while let Some(seq) = next.filter(|seq| *seq > floor && chain.len() < LONGEST_HISTORY) {
            let Some(segment) = Segment::at_or_after(self.0, seq)? else { break };
            let Some(change) = segment.changes(self.0, seq..=seq)?.pop() else { break };
            chain.push((segment, change));
            next = match IndicatorChange::find(self.0, seq)? {
                Some(change) => change.prior,
                None => self.0.value("SELECT prior FROM copied_changes WHERE seq = ?", [seq])?,
            };
        }
        chain.reverse();
        Ok(chain)
    }

    /// Returns the newest events of indicators and reports, newest first.
    pub fn latest(&self, limit: usize) -> Result<Vec<Event>> {
        // Sightings share `copied_changes` with the reports, and may outnumber them by far.
        let mut seqs =
            self.0
                .all("SELECT last_seq FROM reports ORDER BY rowid DESC LIMIT ?", [limit], |row| row.get(0))?;
        seqs.extend(CHANGES.last_ids(self.0, limit)?);
        seqs.sort_unstable();
        let (pruned, mut events) = (self.pruned()?, Vec::new());
        for seq in seqs.into_iter().rev().take(limit).take_while(|seq| *seq > pruned) {
            let Some(segment) = Segment::at_or_after(self.0, seq)? else { continue };
            let changes = segment.changes(self.0, seq..=seq)?.into_iter();
            events.extend(changes.filter_map(|change| change.seen_through(&Filter::default())));
        }
        Ok(events)
    }

    /// Returns the value of each indicator that has changed after `position`. Returns `None` if there are more than `limit`
    /// such changes, or if some have been pruned.
    pub fn changed_indicators(&self, position: u64, limit: u64) -> Result<Option<Vec<Observable>>> {
        let mut changes = 0;
        CHANGES.each_within(self.0, position + 1..=u64::MAX, &mut |_, _| {
            changes += 1;
            Ok(if changes > limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        if changes > limit || position < self.pruned()? {
            return Ok(None);
        }
        let mut changed = Vec::new();
        self.each_indicator_after(position, |_, key| changed.extend(Observable::from_key(key)))?;
        Ok(Some(changed))
    }

    /// Visits each change of an indicator from the seq `first` on that is still stored, with its segment.
    pub(super) fn each_indicator_change(
        &self,
        first: u64,
        mut visit: impl FnMut(&Segment, Change) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut next = first;
        while let Some(segment) = Segment::at_or_after(self.0, next)? {
            let seqs = next..=segment.last_seq;
            next = segment.last_seq + 1;
            if segment.content == Content::Indicators
                && segment
                    .each_change(self.0, seqs, None, &mut |change, _| visit(&segment, change))?
                    .is_break()
            {
                return Ok(ControlFlow::Break(()));
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// Visits the seq and the key of each change of an indicator after `position` that is still stored.
    pub fn each_indicator_after(&self, position: u64, mut visit: impl FnMut(u64, &str)) -> Result<()> {
        let _ = self.each_indicator_change(position + 1, |_, change| {
            visit(change.event.seq, &change.event.key);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(())
    }

    /// Returns the value of the indicator that changed at this seq, if that change is still stored.
    pub fn indicator_at(&self, seq: u64) -> Result<Option<Observable>> {
        let Some(segment) = Segment::at_or_after(self.0, seq)? else { return Ok(None) };
        Ok(segment
            .changes(self.0, seq..=seq)?
            .pop()
            .and_then(|change| Observable::from_key(&change.event.key)))
    }

    /// Returns each day from `since` on that had changes, with their numbers.
    pub fn daily_changes(&self, since: Time) -> Result<Vec<(Time, ChangeCounts)>> {
        let sql = "SELECT day, added, updated, removed FROM daily_changes WHERE day >= ? ORDER BY day";
        self.0.all(sql, [since], |row| {
            Ok((row.get(0)?, ChangeCounts { added: row.get(1)?, updated: row.get(2)?, removed: row.get(3)? }))
        })
    }
}
