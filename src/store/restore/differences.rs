//! Finds the indicators on which a restored store differs from the one that it replaces, and tells the sinks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use uuid::Uuid;

use super::Lineage;
use crate::model::{Action, Cause, Standing, Time};
use crate::store::db::Db;
use crate::store::indicator_rows::IndicatorRow;
use crate::store::indicators::KeyedEntry;
use crate::store::journal::{Content, CopiedChange, NewSegment};
use crate::store::key::Key;
use crate::store::{Reader, Tx};

/// What the replaced store said of a value.
pub struct Said {
    record: KeyedEntry,
    is_live: bool,
}

/// The values that the two stores may disagree on. A value is `None` if the replaced store did not know it.
type Differences = BTreeMap<Key, Option<Box<Said>>>;

impl Tx<'_> {
    pub(super) fn compare_indicators(&self, replaced: &Reader<'_>, lineage: Lineage) -> Result<Differences> {
        let mut differences = Differences::new();
        // A collection's stored version is kept, and the later change that superseded it may be only in the other journal.
        let stored: Option<u64> =
            replaced.db.value("SELECT 1 FROM objects WHERE type = 'indicator' LIMIT 1", [])?;
        let may_be_outdated = |had: &Said| {
            stored.is_some() && had.record.entry.record.indicator().is_some_and(|it| !it.historical)
        };
        each_pair(replaced.db, self.db, &mut |old, new| {
            if lineage.fork.is_some() && new.as_ref().is_some_and(|new| new.last_seq == old.last_seq) {
                return Ok(());
            }
            let (had, has) = (said(replaced, &old.key)?, said(self, &old.key)?);
            let is_same = had.as_ref().zip(has).is_some_and(|(had, has)| {
                had.is_live == has.is_live && had.record.entry.compare(&has.record.entry).is_empty()
            });
            if !is_same || had.as_deref().is_some_and(may_be_outdated) {
                differences.insert(old.key, had);
            }
            Ok(())
        })?;
        each_pair(self.db, replaced.db, &mut |new, old| {
            if old.is_none() && new.state.is_live() {
                differences.insert(new.key, None);
            }
            Ok(())
        })?;
        Ok(differences)
    }

    pub(super) fn queue_differences(&self, sink: &str, differences: &Differences, now: Time) -> Result<u64> {
        let stored = self.sink(sink).require()?;
        let admitted = |said: &&Said| stored.filter().admits(&said.record.entry);
        let mut queued = 0;
        for (key, had) in differences {
            let has = said(self, key)?;
            let had = had.as_deref().filter(admitted);
            let (action, record, before) =
                match (had, has.as_deref().filter(admitted).filter(|has| has.is_live)) {
                    (Some(had), Some(has)) if had.is_live && stored.collection.is_none() => {
                        if had.record.entry.compare(&has.record.entry).is_empty() {
                            continue;
                        }
                        (Action::Updated, &has.record, Some(&had.record.entry))
                    }
                    (_, Some(has)) => (Action::Added, &has.record, None),
                    // A collection's clients may not have fetched a removal that only the other journal has.
                    (Some(had), None) if had.is_live || stored.collection.is_some() => {
                        (Action::Removed, &had.record, None)
                    }
                    (_, None) => continue,
                };
            let segment =
                NewSegment { content: Content::Copies, backfill: false, audience: Some(sink.into()) };
            let change = CopiedChange {
                seq: self.extend_journal(segment, 1, now)?,
                id: Uuid::new_v4(),
                action,
                cause: Some(Cause::Restored),
                prior: None,
                created: record.created,
                key: &record.key,
                entry: &record.entry,
                before,
            };
            change.insert(self.db)?;
            queued += 1;
        }
        Ok(queued)
    }
}

fn said(store: &Reader<'_>, key: &Key) -> Result<Option<Box<Said>>> {
    let value = key.value()?;
    let (Some(row), Some(state)) = (IndicatorRow::find(store.db, key)?, store.indicators().get(&value)?)
    else {
        return Ok(None);
    };
    let (key, is_live) = (value.key(), state.standing == Standing::Live);
    let entry = state.into_entry(value);
    Ok(entry.map(|entry| Box::new(Said { record: KeyedEntry { key, entry, created: row.created }, is_live })))
}

/// Visits each indicator of one store, with its row in the other.
fn each_pair(
    one: Db<'_>,
    other: Db<'_>,
    visit: &mut dyn FnMut(IndicatorRow, Option<IndicatorRow>) -> Result<()>,
) -> Result<()> {
    let [mut after, end] = Key::all();
    loop {
        let page = IndicatorRow::page(one, &after, &end)?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.key.clone();
        let others = IndicatorRow::find_all(other, &Vec::from_iter(page.iter().map(|row| &row.key)))?;
        page.into_iter().zip(others).try_for_each(|(row, other)| visit(row, other))?;
    }
}

/// Finds the differences in the journal, for a store whose indicators cannot be read.
pub fn changes_since(replaced: &Reader<'_>, fork: u64) -> Result<Differences> {
    let mut differences = Differences::new();
    let _ = replaced.journal().each_indicator_change(fork + 1, |_, change| {
        let event = change.event;
        let is_historical = event.record().indicator().is_some_and(|indicator| indicator.historical);
        let is_live = event.action != Action::Removed && !is_historical;
        let key = Key::from_text(&event.key)?;
        let record = KeyedEntry { key: event.key, entry: event.entry, created: event.created };
        differences.insert(key, Some(Box::new(Said { record, is_live })));
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(differences)
}
