//! The guards. A change that is too large to be believed waits for the operator, or for time to confirm it.
//!
//! A poll is judged before it reaches the store, by what it would do to its source and to each output. So one hold
//! protects lists, stream sinks and TAXII collections alike. `edit` judges edits of a sink's settings.
//!
//! A view is the indicators that one filter admits. The guards watch each view once, however many sinks have that
//! filter.

mod edit;
mod effect;
mod history;
mod limits;
mod protection;
mod suspicion;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use edit::{Admitted, judge_edit};
pub use effect::{Departure, Effect};
use effect::{RangeChanges, SizeChange};
pub use history::SizeHistory;
use ipnet::IpNet;
pub use limits::{Check, Limits, Share, share_of_ipv4};
pub use protection::{FileChange, ProtectionChange, ProtectionEdit};
use serde::{Deserialize, Serialize};
pub use suspicion::Suspicion;

use super::select::has_too_few_reports;
use crate::model::{AddressSet, Coverage, DAY, Entry, Family, Filter, Time};
use crate::sys::sha256;

/// A held change is applied once it has lasted its time, and this many polls.
const POLLS_TO_CONFIRM: u32 = 3;
/// An empty feed is held for the length of its window, or for this long if it has none.
const HOLD_IF_EMPTY: Duration = DAY.saturating_mul(7);
/// Measuring an output's coverage reads all of its addresses, so it is done only for a poll that adds a /16 or more.
const MIN_ADDRESSES_TO_MEASURE: u64 = 1 << 16;

/// The rules that are in force. A reload replaces them for every task that holds a clone.
pub type SharedRules = crate::sys::shared::Shared<Rules>;

/// The limits, and the outputs that the guards watch.
#[derive(Debug, Default)]
pub struct Rules {
    pub limits: Limits,
    views: Vec<View>,
}

/// The indicators that one or more sinks take.
#[derive(Debug)]
pub struct View {
    /// A digest of the filter, under which the view's sizes are stored.
    id: String,
    sinks: Vec<String>,
    filter: Filter,
    min_reports: Option<u32>,
    max_coverage: Option<Share>,
}

impl Rules {
    pub fn new(limits: Limits) -> Self {
        Self { limits, views: Vec::new() }
    }

    /// Watches a sink that takes the indicators inside `filter`.
    pub fn watch(
        &mut self,
        sink: &str,
        filter: Filter,
        min_reports: Option<u32>,
        max_coverage: Option<Share>,
    ) {
        // A poll is judged by what its own source gives the sink.
        let filter = filter.without_agreement();
        let mut identity = serde_json::to_vec(&(&filter, max_coverage)).unwrap_or_default();
        identity.extend(min_reports.iter().flat_map(|reports| reports.to_be_bytes()));
        let id = sha256(&identity)[..16].into();
        match self.views.iter_mut().find(|view| view.id == id) {
            Some(view) => view.sinks.push(sink.into()),
            None => self.views.push(View { id, sinks: vec![sink.into()], filter, min_reports, max_coverage }),
        }
    }
}

impl View {
    pub fn admits(&self, entry: &Entry) -> bool {
        self.filter.admits(entry) && !has_too_few_reports(entry, self.min_reports)
    }
}

/// What is kept of a source's sizes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sizes {
    pub whole: SizeHistory,
    /// For each view by its id, and each family, the source's listings that the view admits.
    views: BTreeMap<String, BTreeMap<Family, ViewSize>>,
    /// The listings have changed outside a poll, or only a part of a poll was applied.
    needs_count: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct ViewSize {
    now: u64,
    history: SizeHistory,
}

impl Sizes {
    /// Whether no poll has been applied yet, as far as these sizes know.
    pub fn is_new(&self) -> bool {
        self.whole.is_empty()
    }

    /// Whether [`Self::set_counts`] must be called before a poll can be judged.
    pub fn needs_count(&self, rules: &Rules) -> bool {
        self.needs_count || rules.views.iter().any(|view| !self.views.contains_key(&view.id))
    }

    /// `counted` has been given each of the source's listings. Views that no sink has any more are forgotten.
    pub fn set_counts(&mut self, rules: &Rules, counted: &Effect<'_>) {
        let mut views = BTreeMap::new();
        for (view, counted) in rules.views.iter().zip(&counted.views) {
            let mut families = self.views.remove(&view.id).unwrap_or_default();
            families.values_mut().for_each(|size| size.now = 0);
            for (family, change) in &counted.sizes {
                families.entry(*family).or_default().now = change.gained;
            }
            views.insert(view.id.clone(), families);
        }
        self.views = views;
        self.needs_count = false;
    }

    /// Notes that the listings have changed in a way that these sizes did not follow.
    pub fn forget_counts(&mut self) {
        self.needs_count = true;
    }

    /// Makes whatever the source lists next the baseline.
    pub fn reset(&mut self) {
        self.forget_counts();
        self.whole.forget_peaks();
        self.views.values_mut().flat_map(BTreeMap::values_mut).for_each(|size| size.history.forget_peaks());
    }

    /// Records the sizes before a poll, which has `listed` listings to start from.
    pub fn begin_poll(&mut self, rules: &Rules, listed: u64, effect: &Effect<'_>, now: Time) {
        self.each_size(rules, listed, effect, |history, size, change| {
            history.record(*size, now);
            history.discount(change.aged_out);
        });
    }

    /// Records the sizes after a poll that was applied whole.
    pub fn finish_poll(&mut self, rules: &Rules, listed: u64, effect: &Effect<'_>, now: Time) {
        self.each_size(rules, listed, effect, |history, size, change| {
            *size = change.applied_to(*size);
            history.record(*size, now);
        });
    }

    fn each_size(
        &mut self,
        rules: &Rules,
        mut listed: u64,
        effect: &Effect<'_>,
        visit: impl Fn(&mut SizeHistory, &mut u64, SizeChange),
    ) {
        visit(&mut self.whole, &mut listed, effect.whole);
        // The counts of a view that this poll did not follow would be wrong if the view came back.
        self.views.retain(|id, _| rules.views.iter().any(|view| view.id == *id));
        for (view, effect) in rules.views.iter().zip(&effect.views) {
            let families = self.views.entry(view.id.clone()).or_default();
            for family in effect.sizes.keys() {
                families.entry(*family).or_default();
            }
            for (family, size) in families {
                visit(
                    &mut size.history,
                    &mut size.now,
                    effect.sizes.get(family).copied().unwrap_or_default(),
                );
            }
        }
    }
}

/// What other sources give an output, of one family.
#[derive(Clone, Copy, Debug, Default)]
pub struct Others {
    /// The polled source does not give the output these.
    pub theirs_alone: u64,
    pub shared: u64,
}

/// A range in an output.
pub struct OutputRange {
    pub range: IpNet,
    /// What is left of the range after protection.
    pub pieces: Vec<IpNet>,
    pub is_only_from_polled_source: bool,
}

/// The questions that cost a scan of the store. The guard asks them only about a poll that looks suspect.
pub trait StoreQueries {
    /// Returns the polled source's addresses and ranges, each with what is left of it after protection.
    fn own_networks(&self) -> Result<Vec<(IpNet, Vec<IpNet>)>>;

    /// Counts what other sources give a view. Counting may stop once `theirs_alone` has reached `enough`.
    fn others(&self, view: &View, family: Family, enough: u64) -> Result<Others>;

    /// Returns the IPv4 ranges in a view.
    fn ranges_in(&self, view: &View) -> Result<Vec<OutputRange>>;
}

/// How one source's poll is guarded.
#[derive(Clone, Debug, Default)]
pub struct Guard {
    pub rules: Arc<Rules>,
    pub now: Time,
    /// The source's own `hold`.
    pub hold: Option<Duration>,
    /// How far back the feed reaches, if it is known.
    pub window: Option<Duration>,
    pub max_added: Option<u64>,
    /// The feed is a local file, which its owner may empty if it is short.
    pub is_local: bool,
    /// The source has left the config, so there will be no polls to confirm a change.
    pub is_withdrawn: bool,
    /// A row is a range so wide that it must be a mistake, so even a first poll may be flooding.
    pub has_vast_range: bool,
}

/// A poll that waits for the guard's verdict.
pub struct Poll<'a> {
    pub effect: &'a Effect<'a>,
    /// How many listings the source had before.
    pub listed: u64,
    pub is_first: bool,
    /// The feed's last value, if it has no line break after it, is new, and is the start of a value that was dropped.
    pub cut_value: Option<String>,
}

/// The guard's decision on one poll.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// This is `None` if the poll is applied whole.
    pub reason: Option<Suspicion>,
    pub now: Time,
    wait: Duration,
    polls: u32,
}

impl Verdict {
    pub fn until_approved(reason: Suspicion, now: Time) -> Self {
        Self { reason: Some(reason), now, wait: Duration::ZERO, polls: u32::MAX }
    }

    /// Whether a change is held. A suspect reply is held whole, since its additions are no better than its removals.
    pub fn holds(&self, is_addition: bool) -> bool {
        self.reason.as_ref().is_some_and(|reason| is_addition || *reason != Suspicion::TooManyAdditions)
    }

    /// Returns how long a change must last to be believed, if time can confirm it.
    pub fn wait(&self) -> Option<Duration> {
        self.reason.as_ref().is_some_and(Suspicion::ends_with_time).then_some(self.wait)
    }

    /// Whether time has confirmed a change that `polls` polls have shown, the first of them at `since`.
    pub fn releases(&self, since: Time, polls: u32) -> bool {
        self.wait().is_some_and(|wait| self.now.since(since) >= wait) && polls >= self.polls
    }
}

impl Guard {
    /// `sizes` must have been told of the poll with [`Sizes::begin_poll`], unless the poll is the first.
    pub fn decide(&self, poll: &Poll<'_>, sizes: &Sizes, store: &dyn StoreQueries) -> Result<Verdict> {
        let change = poll.effect.whole;
        let hold = self.hold.unwrap_or(self.rules.limits.hold.0);
        let is_empty = change.applied_to(poll.listed) <= change.retained;
        let wait = if is_empty && !self.is_withdrawn {
            hold.max(self.window.unwrap_or(HOLD_IF_EMPTY))
        } else {
            hold
        };
        let adds_too_many = self.max_added.is_some_and(|most| change.gained > most);
        Ok(Verdict {
            reason: self
                .suspicion(poll, sizes, store)?
                .or(adds_too_many.then_some(Suspicion::TooManyAdditions)),
            now: self.now,
            wait,
            polls: if self.is_withdrawn { 0 } else { POLLS_TO_CONFIRM },
        })
    }

    /// The suspicions that time cannot confirm come first.
    fn suspicion(
        &self,
        poll: &Poll<'_>,
        sizes: &Sizes,
        store: &dyn StoreQueries,
    ) -> Result<Option<Suspicion>> {
        let Effect { well_known, whole, .. } = *poll.effect;
        if self.rules.limits.is_wrong_feed(well_known, whole.gained) {
            return Ok(Some(Suspicion::WrongFeed { well_known, added: whole.gained }));
        }
        if let Some(suspicion) = self.flooded_output(poll, store)? {
            return Ok(Some(suspicion));
        }
        if let Some(suspicion) = self.flooded_source(poll, store)? {
            return Ok(Some(suspicion));
        }
        if let Some(suspicion) = self.shrunk_source(poll, sizes) {
            return Ok(Some(suspicion));
        }
        if let Some(suspicion) = self.shrunk_output(poll, sizes, store)? {
            return Ok(Some(suspicion));
        }
        Ok(poll.cut_value.clone().map(|value| Suspicion::CutLine { value }))
    }

    fn flooded_source(&self, poll: &Poll<'_>, store: &dyn StoreQueries) -> Result<Option<Suspicion>> {
        let limits = &self.rules.limits;
        let Effect { ranges, added_addresses, .. } = poll.effect;
        let most = ranges.most_added();
        let may_flood = limits.is_flooding(0, (most.ipv4 + added_addresses).max(most.ipv6));
        if !may_flood || poll.is_first && !self.has_vast_range {
            return Ok(None);
        }
        let own = if poll.is_first { Vec::new() } else { store.own_networks()? };
        let (before, mut after) =
            coverage_before_and_after(own.iter().map(|(range, pieces)| (Some(range), pieces)), ranges);
        after.ipv4 += added_addresses;
        let flooded = [(before.ipv4, after.ipv4), (before.ipv6, after.ipv6)]
            .into_iter()
            .find(|(from, to)| limits.is_flooding(*from, *to));
        Ok(flooded.map(|(from, to)| Suspicion::SourceFloods { from, to }))
    }

    fn flooded_output(&self, poll: &Poll<'_>, store: &dyn StoreQueries) -> Result<Option<Suspicion>> {
        let limits = &self.rules.limits;
        let mut sinks = Vec::new();
        let mut addresses = 0;
        for (view, effect) in self.rules.views.iter().zip(&poll.effect.views) {
            let Some(max_coverage) = view.max_coverage else { continue };
            if effect.ranges.most_added().ipv4 < MIN_ADDRESSES_TO_MEASURE || !limits.is_on(Check::Flooding) {
                continue;
            }
            let mut ranges = store.ranges_in(view)?;
            // A first poll is stored before it is judged, and what it stored is no part of what there was before.
            ranges.retain(|range| !(poll.is_first && range.is_only_from_polled_source));
            let ranges = ranges
                .iter()
                .map(|found| (found.is_only_from_polled_source.then_some(&found.range), &found.pieces));
            let (before, after) = coverage_before_and_after(ranges, &effect.ranges);
            if limits.exceeds_coverage(max_coverage, before.ipv4, after.ipv4) {
                sinks.extend_from_slice(&view.sinks);
                addresses = after.ipv4.max(addresses);
            }
        }
        Ok((!sinks.is_empty()).then_some(Suspicion::OutputFloods { sinks, addresses }))
    }

    fn shrunk_source(&self, poll: &Poll<'_>, sizes: &Sizes) -> Option<Suspicion> {
        let limits = &self.rules.limits;
        let (from, to) = fall(&sizes.whole, poll.listed, poll.effect.whole)?;
        let is_emptied = to == 0 && !self.is_local && limits.is_on(Check::Shrinking);
        (is_emptied || limits.is_shrinking(from, to)).then_some(Suspicion::SourceShrinks { from, to })
    }

    fn shrunk_output(
        &self,
        poll: &Poll<'_>,
        sizes: &Sizes,
        store: &dyn StoreQueries,
    ) -> Result<Option<Suspicion>> {
        let limits = &self.rules.limits;
        let mut found: Option<Suspicion> = None;
        for (view, effect) in self.rules.views.iter().zip(&poll.effect.views) {
            for (family, change) in &effect.sizes {
                let size = sizes.views.get(&view.id).and_then(|families| families.get(family));
                let own_fall = size.and_then(|size| fall(&size.history, size.now, *change));
                let Some((from, to)) = own_fall.filter(|(from, to)| limits.is_shrinking(*from, *to)) else {
                    continue;
                };
                let enough = limits.enough_to_outweigh(from);
                let Others { theirs_alone, shared } = store.others(view, *family, enough)?;
                let (from, to) = (theirs_alone + from, theirs_alone + to.max(shared));
                if !limits.is_shrinking(from, to) {
                    continue;
                }
                let first = Suspicion::OutputShrinks { sinks: Vec::new(), family: *family, from, to };
                if let Suspicion::OutputShrinks { sinks, .. } = found.get_or_insert(first) {
                    sinks.extend_from_slice(&view.sinks);
                }
                break;
            }
        }
        Ok(found)
    }
}

/// Returns the day's peak and the size after a poll, if the poll lowers the size and does not merely undo a rise.
/// Retained listings are in neither number, or they would hide a feed that has emptied.
fn fall(history: &SizeHistory, size: u64, change: SizeChange) -> Option<(u64, u64)> {
    let peak = history.peak();
    let after = change.applied_to(size).saturating_sub(change.retained);
    (change.lost > change.gained && !peak.is_return(after))
        .then(|| (peak.size.saturating_sub(change.retained), after))
}

/// Returns the coverage before and after `changes`. Each item has a range and its blockable pieces. The range is
/// `None` if this poll cannot drop it.
fn coverage_before_and_after<'a>(
    ranges: impl Iterator<Item = (Option<&'a IpNet>, &'a Vec<IpNet>)>,
    changes: &RangeChanges,
) -> (Coverage, Coverage) {
    let mut before = Vec::new();
    let mut after = changes.added.clone();
    for (range, pieces) in ranges {
        before.extend(pieces);
        if !range.is_some_and(|range| changes.dropped.contains(range)) {
            after.extend(pieces);
        }
    }
    (AddressSet::from(before).coverage(), AddressSet::from(after).coverage())
}
