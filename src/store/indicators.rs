//! Reads indicators. `editor.rs` writes them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::{Context, Result};
use ipnet::IpNet;

use super::db::Db;
use super::indicator_rows::{Fields, IndicatorRow, PAGE_ROWS, each_live, each_with_standing};
use super::journal::{IndicatorChange, Segment, indicator_as_of};
use super::key::{self, Key};
use super::listings::{ListingRef, Resolved, SourceNames, with_listings};
use crate::model::{
    Action, Entry, Indicator, IndicatorState, IndicatorType, Listing, Observable, Protected, Record,
    Standing, Time, Tlp,
};
use crate::policy::Detail;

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
        let mut ranges = Vec::new();
        each_live(self.0, Key::bounds(kind).each_ref(), &mut |key, _| {
            if key.contains(&b'/') {
                ranges.extend(Key::from_bytes(key).value()?.range());
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(ranges)
    }

    /// Visits the value of each live indicator whose tags pass a test.
    pub fn each_tagged(
        &self,
        test: impl Fn(&[String]) -> bool,
        visit: &mut dyn FnMut(Observable) -> Result<()>,
    ) -> Result<()> {
        // Very many indicators share a few sets of tags.
        let mut verdicts = foldhash::HashMap::<Vec<u8>, bool>::default();
        let mut last = (Vec::new(), false);
        each_live(self.0, Key::all().each_ref(), &mut |key, value| {
            let fields = Fields::decode(value)?;
            if fields.tags != last.0 {
                if verdicts.len() > PAGE_ROWS {
                    verdicts.clear();
                }
                fields.tags.clone_into(&mut last.0);
                last.1 = match verdicts.get(fields.tags) {
                    Some(passes) => *passes,
                    None => *verdicts.entry(fields.tags.into()).or_insert(test(&fields.tags(self.0)?)),
                };
            }
            if last.1 {
                visit(Key::from_bytes(key).value()?)?;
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
        let mut found = Vec::new();
        each_live(self.0, [&first, &end], &mut |key, _| {
            if found.len() == limit {
                return Ok(ControlFlow::Break(()));
            }
            found.extend(Some(Key::from_bytes(key).value()?).filter(&test));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(found)
    }

    /// Visits the value of every indicator that has one of these standings. This is the quickest way to read them all.
    pub fn each_value(&self, standings: &[Standing], visit: &mut dyn FnMut(&Observable)) -> Result<()> {
        let mut value = Observable { kind: IndicatorType::Ipv4, value: String::new() };
        each_with_standing(self.0, Key::all().each_ref(), standings, &mut |key, _| {
            value.kind = key::unpack(key, &mut value.value)?;
            visit(&value);
            Ok(ControlFlow::Continue(()))
        })
    }

    /// Visits the live indicators that have a TLP marking.
    pub fn each_marked(&self, visit: &mut dyn FnMut(&Entry)) -> Result<()> {
        self.each_tagged(|tags| Tlp::strictest_in(tags).is_some(), &mut |value| {
            self.get(&value)?.and_then(|state| state.into_entry(value)).iter().for_each(&mut *visit);
            Ok(())
        })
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

        let mut last_tags = Vec::new();
        each_live(self.0, Key::bounds(kind).each_ref(), &mut |key, value| {
            let fields = Fields::decode(value)?;
            let (count, mut references) = postcard::take_from_bytes::<u16>(fields.listings)?;
            entry.sources.resize(count.into(), String::new());
            for source in &mut entry.sources {
                let reference: ListingRef;
                (reference, references) = postcard::take_from_bytes(references)?;
                names.name(reference.source)?.clone_into(source);
            }
            if let Record::Indicator(indicator) = &mut entry.record {
                key::unpack(key, &mut indicator.value)?;
                // Neighbours often have the same tags.
                if fields.tags != last_tags {
                    fields.tags.clone_into(&mut last_tags);
                    indicator.tags = fields.tags(self.0)?;
                    indicator.tlp = Tlp::strictest_in(&indicator.tags);
                }
                indicator.confidence = fields.confidence.map(|code| code.0);
                indicator.source_count = fields.source_count;
                indicator.covered_by = names.names(&fields.covered_by)?;
                indicator.set_protection(fields.protected);
            }
            visit(&entry);
            Ok(ControlFlow::Continue(()))
        })
    }
}
