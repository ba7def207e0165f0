//! Decides what goes in a list. The same records, protection and settings always give the same list.

mod cap;
mod reach;
mod regions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

pub use self::cap::Rank;
pub use self::reach::wide_reaches;
pub use self::regions::Regions;
use super::guard::Admitted;
use crate::format::list::{Format, List, Renderer, Scope, Subdomains};
use crate::model::{
    AddressSet, Direction, Entry, Family, Filter, Indicator, IndicatorType, Observable, Protected, Reach,
    Record, Time, parents,
};
use crate::protect::Protection;
use crate::sys::text::count;

/// Reasons for protection come partly from users' files, so only this many are counted apart.
const MAX_REASONS: usize = 50;

/// The keys of a list that choose its indicators. They are stored, so that a list can stay as it was after an edit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    pub types: Vec<IndicatorType>,
    pub filter: Filter,
    pub min_reports: Option<u32>,
    pub max_entries: Option<usize>,
    /// The direction of each source that has one, if the list knows directions.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub directions: BTreeMap<String, Direction>,
}

/// Everything that decides what goes in one list.
pub struct Policy<'a> {
    pub format: &'static Format,
    pub renderer: &'a dyn Renderer,
    pub selection: &'a Selection,
    pub subdomains: Subdomains,
    /// The shared protection, with the list's own files and without the groups that the list has switched off.
    pub protection: Protection,
    /// Whether a record that is not marked as protected can be taken to be unprotected in this list, which saves time.
    pub trusts_marks: bool,
    /// The values that were blocked by hand, each with its record. They pass any filter, and outrank every indicator.
    pub blocks: BTreeMap<Observable, Entry>,
    pub block_ends: BTreeMap<Observable, BlockEnd>,
    /// The connections that the list stops.
    pub direction: Direction,
    /// The reach of each source whose names do not simply cover their subdomains.
    pub reaches: Arc<BTreeMap<String, Reach>>,
    /// The chosen countries and networks. They are looked up only when the list is rendered.
    pub regions: Vec<Regions>,
}

/// When a value's blocks end, and what is left of its record then.
#[derive(Clone)]
pub struct BlockEnd {
    pub time: Time,
    pub remaining: Option<Entry>,
}

/// Whether an indicator is in a list and, if not, which rule keeps it out.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Listed,
    /// These values are listed in its place: the pieces of a range around protected addresses, or a URL as it is requested.
    ListedInPart(Vec<Observable>),
    OtherType,
    Filtered,
    TooFewReports,
    /// The value is for connections in the other direction only.
    OtherDirection,
    Protected(String),
    /// The format cannot hold the value.
    Unsupported,
    /// The indicator ranks too low for the list's cap.
    Cut,
}

impl Decision {
    pub fn is_listed(&self) -> bool {
        matches!(self, Self::Listed | Self::ListedInPart(_))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Counts {
    /// The number of lines or elements, after merging.
    pub entries: u64,
    /// How many indicators the entries were made from.
    pub indicators: u64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(test, schemars(skip))]
    pub by_family: BTreeMap<Family, u64>,
    /// How many IPv4 addresses the indicators cover. A chosen country or network does not count.
    pub ipv4_addresses: u64,
    /// How many indicators protection left out, by reason.
    pub protected: BTreeMap<String, u64>,
    /// How many of the listed indicators are marked stricter than TLP:CLEAR.
    pub marked: u64,
    /// How many indicators the format cannot hold.
    pub skipped: u64,
    /// How many indicators the cap left out.
    pub cut: u64,
    /// How many ranges of chosen countries and networks the cap left out.
    #[serde(default, skip_serializing_if = "crate::model::is_zero")]
    pub regions_cut: u64,
    /// The best rank among those that the cap left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, schemars(skip))]
    pub cut_from: Option<Rank>,
}

impl Counts {
    pub fn admitted(&self) -> Admitted {
        Admitted { total: self.indicators, by_family: self.by_family.clone() }
    }

    fn count_protected(&mut self, mut reason: String) {
        if self.protected.len() >= MAX_REASONS && !self.protected.contains_key(&reason) {
            reason = "other reasons".into();
        }
        *self.protected.entry(reason).or_default() += 1;
    }
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&count(self.entries, "entry"))?;
        let left_out = [
            (self.protected.values().sum(), "protected"),
            (self.skipped, "skipped by the format"),
            (self.cut + self.regions_cut, "cut by the cap"),
        ];
        for (number, why) in left_out {
            if number > 0 {
                write!(f, ", {number} {why}")?;
            }
        }
        Ok(())
    }
}

/// How much of each record a list needs. A summary is much cheaper to read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    /// The value, its sources and protection, and the fields of [`crate::model::Summary`].
    Summary,
    Whole,
}

/// A function that visits the live indicators of one type.
pub type Records<'a> = &'a dyn Fn(IndicatorType, Detail, &mut dyn FnMut(&Entry)) -> Result<()>;

/// A list while it is being gathered.
#[derive(Default)]
struct Gathered {
    list: List,
    networks: Vec<IpNet>,
    scoped: BTreeMap<Scope, Vec<IpNet>>,
    /// The protected names beneath listed ones.
    exceptions: BTreeSet<String>,
    /// The feeds' own exceptions, each with the listed names whose sources agree to it.
    feed_exceptions: BTreeMap<String, Vec<String>>,
    counts: Counts,
    /// The size of the values as text.
    bytes: usize,
}

impl Policy<'_> {
    /// Decides on one record. `cut_from` is the best rank that the list's cap leaves out.
    pub fn judge(&self, entry: &Entry, cut_from: Option<&Rank>) -> Decision {
        match entry.record.indicator() {
            Some(indicator) => self.judge_value(&indicator.observable(), indicator, entry, cut_from),
            None => Decision::OtherType,
        }
    }

    fn judge_value(
        &self,
        value: &Observable,
        indicator: &Indicator,
        entry: &Entry,
        cut_from: Option<&Rank>,
    ) -> Decision {
        if !self.selection.types.contains(&value.kind) {
            return Decision::OtherType;
        }
        let is_block = self.blocks.contains_key(value);
        let is_unmarked = indicator.protected.is_none() && indicator.excluded.is_empty();
        let protected = if self.trusts_marks && is_unmarked && !is_block {
            Protected::No
        } else {
            self.protection.judge(value, &entry.sources)
        };
        if let Protected::Wholly(reason) = &protected {
            // What only this list protects, the operator has chosen to keep out of it.
            let is_for_detection = self.format.is_lookup
                && !is_block
                && indicator.protected.is_some()
                && self.protection.is_suspect_visitor(value, reason);
            if !is_for_detection || !self.selection.filter.admits(entry) {
                return Decision::Protected(reason.clone());
            }
        }
        if !is_block && (indicator.historical || !self.admits(indicator, entry)) {
            return Decision::Filtered;
        }
        if !is_block && has_too_few_reports(entry, self.selection.min_reports) {
            return Decision::TooFewReports;
        }
        if self.direction != Direction::Both
            && self.direction_of(indicator, entry).intersection(self.direction).is_none()
        {
            return Decision::OtherDirection;
        }
        if self.subdomains == Subdomains::Always
            && value.kind == IndicatorType::Domain
            && let Some(name) = self.exceptions_below(&value.value, entry).first()
        {
            return Decision::Protected(format!("it would take down {name}"));
        }
        let requested = if self.format.matches_requests { value.as_requested() } else { None };
        if let Some(requested) = &requested {
            if let Protected::Wholly(reason) = self.protection.judge(requested, &entry.sources) {
                return Decision::Protected(reason);
            }
            // Devices take a front page to mean the whole site, which no source has listed.
            if requested.is_front_page() {
                return Decision::Unsupported;
            }
        }
        let pieces: Option<Vec<Observable>> = match protected {
            Protected::Partly(_) => {
                value.network().map(|range| protected.cut_from(range).into_iter().map(Into::into).collect())
            }
            _ => requested.map(|requested| vec![requested]),
        };
        let values = pieces.as_deref().unwrap_or(std::slice::from_ref(value));
        if values.iter().any(|value| !self.renderer.can_hold(value) || (self.format.entry_count)(value) == 0)
        {
            Decision::Unsupported
        } else if cut_from.is_some_and(|cut_from| self.rank(value, indicator, entry) <= *cut_from) {
            Decision::Cut
        } else {
            pieces.map_or(Decision::Listed, Decision::ListedInPart)
        }
    }

    /// Tests the filter on an indicator that this list does not protect, although other outputs may.
    fn admits(&self, indicator: &Indicator, entry: &Entry) -> bool {
        if indicator.active {
            return self.selection.filter.admits(entry);
        }
        let mut unprotected = indicator.clone();
        unprotected.set_protection(Protected::No);
        self.selection
            .filter
            .admits(&Entry { record: Record::Indicator(Box::new(unprotected)), ..entry.clone() })
    }

    /// Whether it can matter which sources list a value.
    pub fn depends_on_sources(&self) -> bool {
        self.selection.filter.tests_sources()
            || self.protection.depends_on_sources()
            || !self.reaches.is_empty()
            || self.direction != Direction::Both
            || self.format.has_scopes
    }

    /// Whether a change that makes no event, such as a new reason or date, can change the list.
    pub fn depends_on_details(&self, counts: &Counts) -> bool {
        self.format.detailed || self.selection.min_reports.is_some() || counts.cut_from.is_some()
    }

    /// Visits each record of the list's types with the decision on it, and the values that it puts in the list.
    fn each_decision(
        &self,
        records: Records<'_>,
        detail: Detail,
        cut_from: Option<&Rank>,
        mut visit: impl FnMut(&Entry, &Decision, &[Observable]),
    ) -> Result<()> {
        let mut decide = |value: &Observable, entry: &Entry| {
            let Some(indicator) = entry.record.indicator() else { return };
            let decision = self.judge_value(value, indicator, entry, cut_from);
            let values = match &decision {
                Decision::Listed => std::slice::from_ref(value),
                Decision::ListedInPart(pieces) => pieces,
                _ => &[],
            };
            visit(entry, &decision, values);
        };
        for kind in &self.selection.types {
            let mut value = Observable { kind: *kind, value: String::new() };
            records(*kind, detail, &mut |entry| {
                entry.record.title().clone_into(&mut value.value);
                if !self.blocks.contains_key(&value) {
                    decide(&value, entry);
                }
            })?;
        }
        for (value, entry) in &self.blocks {
            decide(value, entry);
        }
        Ok(())
    }

    fn gather(&self, records: Records<'_>, cut_from: Option<&Rank>, regions: &[Regions]) -> Result<Gathered> {
        // A rank holds `last_seen`, which a summary lacks.
        let detail = if self.format.detailed || cut_from.is_some() { Detail::Whole } else { Detail::Summary };
        let mut gathered = Gathered::default();
        self.each_decision(records, detail, cut_from, |entry, decision, values| {
            match decision {
                Decision::Protected(reason) => gathered.counts.count_protected(reason.clone()),
                Decision::Unsupported => gathered.counts.skipped += 1,
                Decision::Cut => gathered.counts.cut += 1,
                _ => gathered.bytes += size(values),
            }
            if let Some(indicator) = entry.record.indicator().filter(|_| decision.is_listed()) {
                gathered.counts.indicators += 1;
                gathered.counts.marked += u64::from(entry.is_private());
                *gathered.counts.by_family.entry(indicator.kind.family()).or_default() += 1;
            }
            for value in values {
                self.add(&mut gathered, value, entry);
            }
        })?;

        let mut addresses = AddressSet::from(std::mem::take(&mut gathered.networks));
        gathered.counts.ipv4_addresses = addresses.coverage().ipv4;
        if !regions.is_empty() {
            self.add_regions(regions, &mut gathered);
            addresses = addresses.networks().chain(std::mem::take(&mut gathered.networks)).collect();
        }
        let list = &mut gathered.list;
        list.types.clone_from(&self.selection.types);
        if !self.format.detailed {
            list.addresses = addresses;
        }
        if !self.blocks.is_empty() || self.format.matches_requests {
            list.others.group_by_tag();
        }
        list.scoped.extend(
            std::mem::take(&mut gathered.scoped)
                .into_iter()
                .map(|(scope, networks)| (scope, networks.into())),
        );
        if self.format.follows_aliases {
            gathered.exceptions.extend(self.protection.operators_names().map(Into::into));
        }
        arrange_names(
            list,
            std::mem::take(&mut gathered.exceptions),
            std::mem::take(&mut gathered.feed_exceptions),
        );
        list.items.sort_by(|first, second| first.0.cmp(&second.0));
        list.items.dedup_by(|first, second| first.0 == second.0);
        let items: usize = list.items.iter().map(|(value, _)| (self.format.entry_count)(value)).sum();
        let entries = list.all_networks().count() + list.names.len() + list.others.len() + items;
        gathered.counts.entries = entries as u64;
        Ok(gathered)
    }

    fn add(&self, gathered: &mut Gathered, value: &Observable, entry: &Entry) {
        let network = value.network();
        gathered.networks.extend(network);
        if let Some((network, indicator)) =
            network.zip(entry.record.indicator()).filter(|_| self.format.has_scopes)
        {
            for scope in self.scopes(indicator, entry) {
                gathered.scoped.entry(scope).or_default().push(network);
            }
        }
        if self.format.detailed {
            gathered.list.items.push((value.clone(), entry.clone()));
        } else if value.kind == IndicatorType::Domain {
            let covers_subdomains = self.writes_subtree(&value.value, entry);
            if covers_subdomains && self.subdomains == Subdomains::WithExceptions {
                gathered.exceptions.extend(self.protection.names_below(&value.value, &entry.sources));
                for exception in self.feed_exceptions_below(&value.value, entry) {
                    gathered.feed_exceptions.entry(exception).or_default().push(value.value.clone());
                }
            }
            gathered.list.names.push(&value.value, covers_subdomains);
        } else if network.is_none() {
            gathered.list.others.push(&value.value, value.kind);
        }
    }
}

/// Sorts the names, exempts the protected names beneath listed ones, and drops the names that a listed parent covers.
fn arrange_names(list: &mut List, mut exceptions: BTreeSet<String>, of_feeds: BTreeMap<String, Vec<String>>) {
    let names = &mut list.names;
    names.sort();
    if exceptions.is_empty() && names.iter().all(|(_, covers_subdomains)| !covers_subdomains) {
        return;
    }
    // A feed's exception applies beneath its own names only, and not beneath a wider one that another feed lists.
    let is_agreed = |(exception, agreeing): &(String, Vec<String>)| {
        parents(exception)
            .all(|parent| names.find(parent) != Some(true) || agreeing.iter().any(|name| name == parent))
    };
    exceptions.extend(of_feeds.into_iter().filter(is_agreed).map(|(exception, _)| exception));
    // A source that has switched a group off can list a name that is protected beneath another source's name.
    exceptions.retain(|name| names.find(name).is_none());
    names.remove_where(|names, name| {
        // A parent above an exception does not reach the names beneath that exception.
        let mut reaching = parents(name).take_while(|parent| !exceptions.contains(*parent));
        reaching.any(|parent| names.find(parent) == Some(true))
    });
    list.exceptions = exceptions.into_iter().collect();
}

pub fn has_too_few_reports(entry: &Entry, min_reports: Option<u32>) -> bool {
    let Some((least, indicator)) = min_reports.zip(entry.record.indicator()) else { return false };
    reports(indicator, entry).is_some_and(|reports| reports < least)
}

/// Returns how many independent parties have named the value, if a feed tells.
fn reports(indicator: &Indicator, entry: &Entry) -> Option<u32> {
    let publishers = Some(indicator.publishers.len() as u32).filter(|count| *count > 0);
    let stated = indicator.source_count.max(publishers)?;
    Some(stated.max(entry.sources.len() as u32))
}

/// Returns the size of the values, each on a line.
fn size(values: &[Observable]) -> usize {
    values.iter().map(|value| value.value.len() + 1).sum()
}

#[cfg(test)]
mod tests;
