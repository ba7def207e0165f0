//! Adds up what a poll would do to its source, and to what that source gives each output.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::Rules;
use crate::model::{
    Coverage, Entry, Family, Indicator, IndicatorType, Listing, Observable, Protected, Record,
};
use crate::protect::Protection;

/// What a poll does to a number of listings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct SizeChange {
    pub gained: u64,
    pub lost: u64,
    pub aged_out: u64,
    /// These have left the feed, but the source's `retain` keeps them.
    pub retained: u64,
}

impl SizeChange {
    pub fn applied_to(self, size: u64) -> u64 {
        (size + self.gained).saturating_sub(self.lost + self.aged_out)
    }
}

/// The ranges that a poll adds and drops, without their protected parts.
#[derive(Clone, Debug, Default)]
pub struct RangeChanges {
    pub added: Vec<IpNet>,
    /// These are whole, as the source lists them.
    pub dropped: BTreeSet<IpNet>,
}

impl RangeChanges {
    /// Returns an upper bound, since ranges may overlap.
    pub fn most_added(&self) -> Coverage {
        let mut coverage = Coverage::default();
        for range in &self.added {
            coverage.add(*range);
        }
        coverage
    }
}

#[derive(Clone, Debug, Default)]
pub struct ViewEffect {
    pub sizes: BTreeMap<Family, SizeChange>,
    pub ranges: RangeChanges,
}

/// What becomes of a listing that a poll no longer has.
#[derive(Clone, Copy)]
pub enum Departure {
    Dropped,
    AgedOut,
    Retained,
}

pub struct Effect<'a> {
    rules: &'a Rules,
    protection: &'a Protection,
    /// The record that each view's filter is tried on. It is filled again for each listing.
    probe: Entry,
    pub whole: SizeChange,
    /// There is one for each of the views of the rules.
    pub views: Vec<ViewEffect>,
    pub ranges: RangeChanges,
    /// How many single IPv4 addresses the poll adds.
    pub added_addresses: u64,
    /// How many of the added values are in the groups `services` and `popular`.
    pub well_known: u64,
}

impl<'a> Effect<'a> {
    pub fn new(source: &str, rules: &'a Rules, protection: &'a Protection) -> Self {
        let value = Observable { kind: IndicatorType::Domain, value: String::new() };
        let record =
            Record::Indicator(Box::new(Indicator::new(value, Listing::default(), Protected::No, false)));
        Self {
            rules,
            protection,
            probe: Entry { sources: vec![source.into()], customer: None, record },
            whole: SizeChange::default(),
            views: vec![ViewEffect::default(); rules.views.len()],
            ranges: RangeChanges::default(),
            added_addresses: 0,
            well_known: 0,
        }
    }

    pub fn add(&mut self, value: &Observable, listing: &Listing) {
        self.whole.gained += 1;
        self.well_known += u64::from(self.protection.is_well_known(value, &self.probe.sources));
        let pieces = self.blockable_pieces(value);
        self.ranges.added.extend(&pieces);
        self.added_addresses += u64::from(value.kind == IndicatorType::Ipv4 && value.range().is_none());
        self.each_admitting(value, listing, |view| view.gain(value, &pieces));
    }

    pub fn regrade(&mut self, value: &Observable, before: &Listing, after: &Listing) {
        let pieces = self.blockable_pieces(value);
        self.fill_probe(value, before);
        let was_admitted: Vec<bool> = self.rules.views.iter().map(|view| view.admits(&self.probe)).collect();
        self.fill_probe(value, after);
        for (index, view) in self.rules.views.iter().enumerate() {
            match (was_admitted[index], view.admits(&self.probe)) {
                (false, true) => self.views[index].gain(value, &pieces),
                (true, false) => self.views[index].lose(value, Departure::Dropped),
                _ => {}
            }
        }
    }

    /// Whether a new number of reports takes a value into an output, or out of one.
    pub fn moves_by_reports(&self, before: &Listing, after: &Listing) -> bool {
        let is_enough = |listing: &Listing, least| listing.reports().is_none_or(|reports| reports >= least);
        let mut limits = self.rules.views.iter().filter_map(|view| view.min_reports);
        limits.any(|least| is_enough(before, least) != is_enough(after, least))
    }

    pub fn remove(&mut self, value: &Observable, listing: &Listing, departure: Departure) {
        count_departure(&mut self.whole, &mut self.ranges, value, departure);
        self.each_admitting(value, listing, |view| view.lose(value, departure));
    }

    /// Counts a listing that the source already has, in the views alone.
    pub fn count(&mut self, value: &Observable, listing: &Listing) {
        self.each_admitting(value, listing, |view| view.gain(value, &[]));
    }

    fn blockable_pieces(&self, value: &Observable) -> Vec<IpNet> {
        let Some(range) = value.range() else { return Vec::new() };
        self.protection.judge(value, &self.probe.sources).cut_from(range)
    }

    fn each_admitting(
        &mut self,
        value: &Observable,
        listing: &Listing,
        mut visit: impl FnMut(&mut ViewEffect),
    ) {
        self.fill_probe(value, listing);
        for (view, effect) in self.rules.views.iter().zip(&mut self.views) {
            if view.admits(&self.probe) {
                visit(effect);
            }
        }
    }

    fn fill_probe(&mut self, value: &Observable, listing: &Listing) {
        let Record::Indicator(indicator) = &mut self.probe.record else { return };
        indicator.kind = value.kind;
        indicator.value.clone_from(&value.value);
        indicator.confidence = listing.confidence;
        indicator.source_count = listing.reports();
        listing.tags.as_deref().unwrap_or_default().clone_into(&mut indicator.tags);
    }
}

impl ViewEffect {
    fn gain(&mut self, value: &Observable, pieces: &[IpNet]) {
        self.sizes.entry(value.kind.family()).or_default().gained += 1;
        self.ranges.added.extend(pieces);
    }

    fn lose(&mut self, value: &Observable, departure: Departure) {
        count_departure(
            self.sizes.entry(value.kind.family()).or_default(),
            &mut self.ranges,
            value,
            departure,
        );
    }
}

fn count_departure(
    size: &mut SizeChange,
    ranges: &mut RangeChanges,
    value: &Observable,
    departure: Departure,
) {
    match departure {
        Departure::Dropped => size.lost += 1,
        Departure::AgedOut => size.aged_out += 1,
        Departure::Retained => {
            size.retained += 1;
            return;
        }
    }
    ranges.dropped.extend(value.range());
}
