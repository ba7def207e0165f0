//! A load sends one sink the live records: its initial load, a replay, a refresh, or the result of a filter edit.
//!
//! A load copies nothing. It takes one seq for each record that it will send, and is then read from the records in key
//! order. A record that has changed since the load began is traced back through the journal, so the sink receives it
//! as it was then, and afterwards receives the change.

use std::ops::{ControlFlow, RangeInclusive};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{ChangeVisitor, IndicatorChange, Segment, event_id};
use crate::model::{Action, Cause, Change, Entry, Event, Filter, IndicatorType, Observable};
use crate::policy::Detail;
use crate::store::column::{Coded, Columns};
use crate::store::db::Db;
use crate::store::indicator_rows::IndicatorRow;
use crate::store::indicators::{Indicators, KeyedEntry};
use crate::store::key::Key;
use crate::store::reports::Reports;

/// Which records a load sends, and as what.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Load {
    /// Every record inside the filter is sent as `added`.
    All(Filter),
    /// Every report inside the filter is sent as `added`. A TAXII collection reads the indicators for itself.
    Reports(Filter),
    /// Every active indicator inside the filter is sent as `refreshed`.
    Refresh(Filter),
    /// The records that only one of the two filters admits are sent as `added` or `removed`.
    FilterEdit { old: Filter, new: Filter },
}

/// A record of a load that has been delivered. Reading can go on after it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bookmark {
    pub seq: u64,
    pub key: String,
}

/// Is given each record with an estimate of its size, and says whether to go on.
type RecordVisitor<'a> = &'a mut dyn FnMut(KeyedEntry, usize) -> Result<ControlFlow<()>>;

impl Load {
    pub fn rename_source(&mut self, old: &str, new: &str) {
        match self {
            Self::All(filter) | Self::Reports(filter) | Self::Refresh(filter) => {
                filter.rename_source(old, new)
            }
            Self::FilterEdit { old: first, new: second } => {
                first.rename_source(old, new);
                second.rename_source(old, new);
            }
        }
    }

    fn action_for(&self, entry: &Entry) -> Option<Action> {
        match self {
            Self::All(filter) | Self::Reports(filter) => filter.admits(entry).then_some(Action::Added),
            Self::Refresh(filter) => {
                (entry.is_active_indicator() && filter.admits(entry)).then_some(Action::Refreshed)
            }
            Self::FilterEdit { old, new } => match (old.admits(entry), new.admits(entry)) {
                (false, true) => Some(Action::Added),
                (true, false) => Some(Action::Removed),
                (true, true) => {
                    let told = old.watchlist_matches(entry);
                    let has_news = !told.is_empty()
                        && new.watchlist_matches(entry).iter().any(|it| it.is_news_after(&told));
                    has_news.then_some(Action::Added)
                }
                (false, false) => None,
            },
        }
    }

    /// Returns the types of indicator that the load may send, in key order.
    fn indicator_types(&self) -> Vec<IndicatorType> {
        let may_send = |kind: &IndicatorType| match self {
            Self::All(filter) | Self::Refresh(filter) => filter.can_admit_type(*kind),
            Self::Reports(_) => false,
            Self::FilterEdit { old, new } => old.can_admit_type(*kind) || new.can_admit_type(*kind),
        };
        IndicatorType::VARIANTS.iter().copied().filter(may_send).collect()
    }

    /// Counts the records that the load would send if it began now.
    pub fn count(&self, db: Db<'_>) -> Result<u64> {
        let mut count = 0;
        let mut count_one = |entry: &Entry| count += u64::from(self.action_for(entry).is_some());
        for kind in self.indicator_types() {
            Indicators(db).each_live(kind, Detail::Summary, &mut count_one)?;
        }
        Reports(db).each(&mut |record| {
            count_one(&record.entry);
            Ok(())
        })?;
        Ok(count)
    }

    pub(super) fn each_change(
        &self,
        db: Db<'_>,
        segment: &Segment,
        seqs: RangeInclusive<u64>,
        bookmark: Option<&Bookmark>,
        visit: ChangeVisitor<'_>,
    ) -> Result<ControlFlow<()>> {
        let as_of = segment.first_seq - 1;
        let bookmark = bookmark.filter(|bookmark| (segment.first_seq..*seqs.start()).contains(&bookmark.seq));
        let mut seq = bookmark.map_or(as_of, |bookmark| bookmark.seq);
        let mut flow = ControlFlow::Continue(());
        let mut visit_record = |record: KeyedEntry, bytes| {
            let Some(action) = self.action_for(&record.entry) else { return Ok(ControlFlow::Continue(())) };
            seq += 1;
            if seqs.contains(&seq) {
                // The id depends on the key, so it stays the same even if an earlier record has been pruned.
                let id = event_id(segment.id, xxh3_64(record.key.as_bytes()));
                let cause = (action == Action::Removed).then_some(Cause::Filtered);
                let event = Event { cause, ..segment.event(seq, id, action, record) };
                flow = visit(Change { event, before: None }, bytes)?;
            }
            Ok(if seq >= *seqs.end() { ControlFlow::Break(()) } else { flow })
        };

        // Indicators come first, and then reports.
        let after = bookmark.map_or("", |bookmark| &bookmark.key);
        let after_indicator = Observable::from_key(after).map(|value| Key::of(&value));
        let mut after_report = after;
        if after.is_empty() || after_indicator.is_some() {
            after_report = "";
            let after = after_indicator.unwrap_or_default();
            if self.each_indicator(db, as_of, &after, &mut visit_record)?.is_break() {
                return Ok(flow);
            }
        }
        each_report(db, as_of, after_report, &mut visit_record)?;
        Ok(flow)
    }

    /// Visits the indicators beyond the key `after` that were live at the seq `as_of`.
    fn each_indicator(
        &self,
        db: Db<'_>,
        as_of: u64,
        after: &Key,
        visit: RecordVisitor<'_>,
    ) -> Result<ControlFlow<()>> {
        for kind in self.indicator_types() {
            let flow = Indicators(db).each_resolved(kind, after, Some(as_of), &mut |resolved, created| {
                let bytes = resolved.bytes;
                visit(resolved.into_keyed_entry(created)?, bytes)
            })?;
            if flow.is_break() {
                return Ok(flow);
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// Returns an indicator as it was at the seq `as_of`, or `None` if it was not known then.
pub fn indicator_as_of(db: Db<'_>, row: IndicatorRow, as_of: u64) -> Result<Option<IndicatorRow>> {
    if row.last_seq <= as_of {
        return Ok(Some(row));
    }
    let mut next = Some(row.last_seq);
    // Rewording a listing adds nothing to the journal, so the listings are taken from the first change after `as_of`.
    let mut later_listings = None;
    while let Some(seq) = next
        && let Some(change) = IndicatorChange::find(db, seq)?
    {
        if change.seq <= as_of {
            let mut state = change.after;
            if let Some(listings) = later_listings {
                state.listings = listings;
            }
            return Ok(Some(IndicatorRow { state, last_seq: change.seq, ..row }));
        }
        next = change.prior;
        later_listings = match change.action {
            Action::Removed => Some(change.after.listings),
            _ => change.before.map(|before| before.listings),
        };
    }
    Ok(None)
}

/// Visits the reports beyond the key `after` as they were at the seq `as_of`.
fn each_report(db: Db<'_>, as_of: u64, after: &str, visit: RecordVisitor<'_>) -> Result<()> {
    let sql =
        "SELECT key, entry, created, last_seq, octet_length(entry) FROM reports WHERE key > ? ORDER BY key";
    let mut statement = db.prepare(sql)?;
    let mut rows = statement.query([after])?;
    while let Some(row) = rows.next()? {
        let mut entry: Option<Entry> = Some(row.json(1)?);
        let mut next: Option<u64> = row.get(3)?;
        while let Some(seq) = next.filter(|seq| *seq > as_of) {
            let sql = "SELECT before, prior FROM copied_changes WHERE seq = ?";
            let change = db.one(sql, [seq], |row| Ok((row.optional_json(0)?, row.get(1)?)))?;
            (entry, next) = change.unwrap_or_default();
        }
        if let Some(entry) = entry
            && visit(KeyedEntry { key: row.get(0)?, entry, created: row.get(2)? }, row.get(4)?)?.is_break()
        {
            break;
        }
    }
    Ok(())
}
