//! Decides what goes in a list. The same records, protection and settings always give the same list.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::format::list::{Format, List, Options, Subdomains};
use crate::model::{Confidence, Entry, Filter, Indicator, IndicatorType, Observable, Time, parents};
use crate::protect::Protection;
use crate::sys::text::count;

/// Reasons for protection come partly from users' files, so only this many are counted apart.
const MAX_REASONS: usize = 50;

/// The settings of one list that decide what goes in it.
pub struct Policy<'a> {
    pub format: &'static Format,
    pub options: &'a Options,
    pub types: &'a [IndicatorType],
    pub filter: &'a Filter,
    pub subdomains: Subdomains,
    pub min_reports: Option<u32>,
    pub max_entries: Option<usize>,
    /// The protection that applies to every output. Records are already marked with its verdicts.
    pub shared_protection: &'a Protection,
    /// The protection that applies to this list alone.
    pub own_protection: &'a Protection,
}

/// Whether an indicator is in a list and, if not, which rule keeps it out.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Listed,
    /// The indicator is a range that holds protected addresses, and these pieces of it are listed.
    ListedInPart(Vec<Observable>),
    OtherType,
    Filtered,
    TooFewReports,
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

/// An indicator's place when a list is capped. A greater rank is kept first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    // Released stores hold a rank as an array, so the order of these fields is fixed.
    confidence: Option<Confidence>,
    reports: u32,
    last_seen: Option<Time>,
    value: Reverse<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// The number of lines or elements, after merging.
    pub entries: u64,
    /// How many indicators protection left out, by reason.
    pub protected: BTreeMap<String, u64>,
    /// How many indicators the format cannot hold.
    pub skipped: u64,
    /// How many indicators the cap left out.
    pub cut: u64,
    /// The best rank among those that the cap left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_from: Option<Rank>,
}

impl Counts {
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
            (self.cut, "cut by the cap"),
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
    counts: Counts,
    /// The size of the values as text.
    bytes: usize,
}

/// What one indicator takes of a list's cap.
struct Claim {
    rank: Rank,
    entries: usize,
    bytes: usize,
}

impl Policy<'_> {
    pub fn select(&self, records: Records<'_>) -> Result<(List, Counts)> {
        let max_entries = self.max_entries.or(self.format.max_entries).unwrap_or(usize::MAX);
        // `max_entries` replaces all of the format's limits.
        let max_bytes = self.format.max_bytes.filter(|_| self.max_entries.is_none()).unwrap_or(usize::MAX);
        let whole = self.gather(records, None)?;
        if whole.counts.entries <= max_entries as u64 && whole.bytes <= max_bytes {
            return Ok((whole.list, whole.counts));
        }
        drop(whole);

        let cut_from = self.first_rank_beyond(records, max_entries, max_bytes)?;
        let capped = self.gather(records, cut_from.as_ref())?;
        Ok((capped.list, Counts { cut_from, ..capped.counts }))
    }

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
        if !self.types.contains(&value.kind) {
            return Decision::OtherType;
        }
        if let Some(reason) = indicator.protected.clone().or_else(|| self.own_protection.reason(value)) {
            return Decision::Protected(reason);
        }
        if !indicator.active || !self.filter.admits(entry) {
            return Decision::Filtered;
        }
        if reports(indicator, entry).is_some_and(|reports| Some(reports) < self.min_reports) {
            return Decision::TooFewReports;
        }
        if self.subdomains == Subdomains::Always
            && value.kind == IndicatorType::Domain
            && let Some(name) = self.protected_below(&value.value).next()
        {
            return Decision::Protected(format!("it would take down {name}"));
        }
        let pieces = self.pieces_around_protection(value);
        let values = pieces.as_deref().unwrap_or(std::slice::from_ref(value));
        if values.is_empty() {
            Decision::Protected("every address in it is protected".into())
        } else if values.iter().any(|value| (self.format.entry_count)(value, self.options) == 0) {
            Decision::Unsupported
        } else if cut_from.is_some_and(|cut_from| rank(indicator, entry) <= *cut_from) {
            Decision::Cut
        } else {
            pieces.map_or(Decision::Listed, Decision::ListedInPart)
        }
    }

    pub fn protections(&self) -> [&Protection; 2] {
        [self.shared_protection, self.own_protection]
    }

    /// Returns the protected names beneath `name`.
    pub fn protected_below(&self, name: &str) -> impl Iterator<Item = String> {
        self.protections().into_iter().flat_map(move |protection| protection.names_below(name))
    }

    /// Whether a change that makes no event, such as a new reason or date, can change the list.
    pub fn depends_on_details(&self, counts: &Counts) -> bool {
        self.format.detailed || self.min_reports.is_some() || counts.cut_from.is_some()
    }

    /// Whether a change of one record can change the list, or its counts. A record that is not live is `None`.
    pub fn is_affected_by(&self, before: Option<&Entry>, after: Option<&Entry>, counts: &Counts) -> bool {
        let effect = |entry: Option<&Entry>| match self.judge(entry?, None) {
            Decision::OtherType | Decision::Filtered | Decision::TooFewReports => None,
            decision => Some(decision),
        };
        let effect_after = effect(after);
        let is_listed = effect_after.as_ref().is_some_and(Decision::is_listed);
        effect(before) != effect_after || is_listed && self.depends_on_details(counts)
    }

    /// Returns what is left of an address or range without the protected addresses, if it holds any.
    fn pieces_around_protection(&self, value: &Observable) -> Option<Vec<Observable>> {
        let network = value.network()?;
        if !self.protections().iter().any(|protection| protection.addresses().overlaps(network)) {
            return None;
        }
        let mut pieces = vec![network];
        for protection in self.protections() {
            pieces = pieces.into_iter().flat_map(|piece| protection.addresses().cut_from(piece)).collect();
        }
        Some(pieces.into_iter().map(Observable::from).collect())
    }

    /// Visits each record of the list's types with the decision on it, and the values that it puts in the list.
    fn each_decision(
        &self,
        records: Records<'_>,
        detail: Detail,
        cut_from: Option<&Rank>,
        mut visit: impl FnMut(&Entry, &Decision, &[Observable]),
    ) -> Result<()> {
        for kind in self.types {
            let mut value = Observable { kind: *kind, value: String::new() };
            records(*kind, detail, &mut |entry| {
                let Some(indicator) = entry.record.indicator() else { return };
                value.value.clone_from(&indicator.value);
                let decision = self.judge_value(&value, indicator, entry, cut_from);
                let values = match &decision {
                    Decision::Listed => std::slice::from_ref(&value),
                    Decision::ListedInPart(pieces) => pieces,
                    _ => &[],
                };
                visit(entry, &decision, values);
            })?;
        }
        Ok(())
    }

    /// Returns the best rank that does not fit within these limits.
    fn first_rank_beyond(
        &self,
        records: Records<'_>,
        max_entries: usize,
        max_bytes: usize,
    ) -> Result<Option<Rank>> {
        let mut claims = Vec::new();
        self.each_decision(records, Detail::Whole, None, |entry, decision, values| {
            if let Some(indicator) = entry.record.indicator().filter(|_| decision.is_listed()) {
                let entries = values.iter().map(|value| (self.format.entry_count)(value, self.options)).sum();
                claims.push(Claim { rank: rank(indicator, entry), entries, bytes: size(values) });
            }
        })?;
        claims.sort_unstable_by(|first, second| second.rank.cmp(&first.rank));
        let mut entries = 0;
        let mut bytes = 0;
        for claim in claims {
            entries += claim.entries;
            bytes += claim.bytes;
            if entries > max_entries || bytes > max_bytes {
                return Ok(Some(claim.rank));
            }
        }
        Ok(None)
    }

    fn gather(&self, records: Records<'_>, cut_from: Option<&Rank>) -> Result<Gathered> {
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
            for value in values {
                self.add(&mut gathered, value, entry);
            }
        })?;

        let list = &mut gathered.list;
        list.types = self.types.into();
        list.addresses = std::mem::take(&mut gathered.networks).into();
        self.arrange_names(list);
        list.items.sort_by(|first, second| first.0.cmp(&second.0));
        list.items.dedup_by(|first, second| first.0 == second.0);
        let items: usize =
            list.items.iter().map(|(value, _)| (self.format.entry_count)(value, self.options)).sum();
        let entries = list.all_networks().count() + list.names.len() + list.others.len() + items;
        gathered.counts.entries = entries as u64;
        Ok(gathered)
    }

    fn add(&self, gathered: &mut Gathered, value: &Observable, entry: &Entry) {
        if self.format.detailed {
            gathered.list.items.push((value.clone(), entry.clone()));
        } else if let Some(network) = value.network() {
            gathered.networks.push(network);
        } else if value.kind == IndicatorType::Domain {
            gathered.list.names.push((value.value.as_str().into(), false));
        } else {
            gathered.list.others.push(value.clone());
        }
    }

    /// Exempts the protected names beneath listed ones, and drops the names that a listed parent covers.
    fn arrange_names(&self, list: &mut List) {
        if matches!(self.subdomains, Subdomains::NotMatched | Subdomains::Always) {
            return;
        }
        let mut exceptions = BTreeSet::new();
        for (name, covers_subdomains) in &mut list.names {
            if self.subdomains == Subdomains::WithExactFallback {
                *covers_subdomains = self.protected_below(name).next().is_none();
            } else {
                *covers_subdomains = true;
                exceptions.extend(self.protected_below(name));
            }
        }
        let names = &mut list.names;
        names.sort_unstable();
        let covers = |parent: &str| {
            names.binary_search_by(|(name, _)| (**name).cmp(parent)).is_ok_and(|index| names[index].1)
        };
        // A parent above an exception does not reach the names beneath that exception.
        let is_covered = |name| parents(name).take_while(|parent| !exceptions.contains(*parent)).any(covers);
        let covered: Vec<bool> = names.iter().map(|(name, _)| is_covered(name)).collect();
        let mut covered = covered.into_iter();
        names.retain(|_| covered.next() != Some(true));
        list.exceptions = exceptions.into_iter().collect();
    }
}

/// Returns how many independent parties have named the value, if a feed tells. This is what `min_reports` tests.
fn reports(indicator: &Indicator, entry: &Entry) -> Option<u32> {
    let publishers = Some(indicator.publishers.len() as u32).filter(|count| *count > 0);
    let stated = indicator.source_count.max(publishers)?;
    Some(stated.max(entry.sources.len() as u32))
}

fn rank(indicator: &Indicator, entry: &Entry) -> Rank {
    Rank {
        confidence: indicator.confidence,
        reports: reports(indicator, entry).unwrap_or(entry.sources.len() as u32),
        last_seen: indicator.last_seen,
        value: Reverse(indicator.value.clone()),
    }
}

/// Returns the size of the values, each on a line.
fn size(values: &[Observable]) -> usize {
    values.iter().map(|value| value.value.len() + 1).sum()
}

#[cfg(test)]
mod tests;
