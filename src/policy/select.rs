//! Decides what goes in a list. The same records, protection and settings always give the same list.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::format::list::{Format, List, Options, Subdomains};
use crate::model::{Confidence, Entry, Filter, Indicator, IndicatorType, Observable, Time, parents};
use crate::protect::Protection;

pub struct Policy<'a> {
    pub format: &'static Format,
    pub options: &'a Options,
    pub types: Vec<IndicatorType>,
    pub filter: Filter,
    pub subdomains: Subdomains,
    pub min_reports: Option<u32>,
    pub max_entries: Option<usize>,
    /// Everyone's, and this list's own.
    pub protections: [&'a Protection; 2],
}

/// Why an indicator is, or is not, in a list.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// As these values: itself, or the pieces of a range around protected addresses.
    Listed(Vec<Observable>),
    OtherType,
    Filtered,
    TooFewReports,
    Protected(String),
    /// The format cannot hold it.
    Unsupported,
    Cut,
}

/// Better is greater.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank(Option<Confidence>, u32, Option<Time>, Reverse<String>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    /// Lines or elements, after merging.
    pub entries: u64,
    pub protected: BTreeMap<String, u64>,
    pub skipped: u64,
    pub cut: u64,
    /// The best rank among those cut.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_from: Option<Rank>,
}

impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&crate::sys::text::count(self.entries, "entry"))?;
        let left_out = [
            (self.protected.values().sum(), "protected"),
            (self.skipped, "skipped by the format"),
            (self.cut, "cut by the cap"),
        ];
        left_out
            .iter()
            .filter(|(count, _)| *count > 0)
            .try_for_each(|(count, why)| write!(f, ", {count} {why}"))
    }
}

/// Visits the live indicators of one type.
pub type Records<'a> = &'a dyn Fn(IndicatorType, &mut dyn FnMut(Entry) -> Result<()>) -> Result<()>;

impl Policy<'_> {
    pub fn select(&self, records: Records<'_>) -> Result<(List, Counts)> {
        let most_entries = self.max_entries.or(self.format.most_entries).unwrap_or(usize::MAX);
        let most_bytes = self.format.most_bytes.filter(|_| self.max_entries.is_none()).unwrap_or(usize::MAX);
        let (list, counts, bytes) = self.gather(records, None)?;
        if counts.entries <= most_entries as u64 && bytes <= most_bytes {
            return Ok((list, counts));
        }
        drop(list);

        let mut ranked = Vec::new();
        self.each(records, None, |entry, verdict| {
            if let (Decision::Listed(values), Some(indicator)) = (verdict, entry.record.indicator()) {
                ranked.push((rank(indicator, &entry), self.cost(&values), size(&values)));
            }
        })?;
        ranked.sort_unstable_by(|a, b| b.cmp(a));
        let (mut entries, mut bytes) = (0, 0);
        let first_cut = ranked.into_iter().find(|(_, cost, size)| {
            (entries, bytes) = (entries + cost, bytes + size);
            entries > most_entries || bytes > most_bytes
        });
        let cut_from = first_cut.map(|(rank, ..)| rank);
        let (list, counts, _) = self.gather(records, cut_from.as_ref())?;
        Ok((list, Counts { cut_from, ..counts }))
    }

    pub fn judge(&self, entry: &Entry, cut_from: Option<&Rank>) -> Decision {
        let Some(indicator) =
            entry.record.indicator().filter(|indicator| self.types.contains(&indicator.kind))
        else {
            return Decision::OtherType;
        };
        let value = indicator.observable();
        if let Some(reason) = indicator.protected.clone().or_else(|| self.protections[1].reason(&value)) {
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
        let values = match value.network() {
            Some(network)
                if self.protections.iter().any(|protection| protection.addresses().overlaps(network)) =>
            {
                let cut = |pieces: Vec<IpNet>, protection: &&Protection| {
                    pieces.into_iter().flat_map(|piece| protection.addresses().cut_from(piece)).collect()
                };
                self.protections.iter().fold(vec![network], cut).into_iter().map(Observable::from).collect()
            }
            _ => vec![value],
        };
        if values.is_empty() {
            Decision::Protected("every address in it is protected".into())
        } else if values.iter().any(|value| (self.format.cost)(value, self.options) == 0) {
            Decision::Unsupported
        } else if cut_from.is_some_and(|cut_from| rank(indicator, entry) <= *cut_from) {
            Decision::Cut
        } else {
            Decision::Listed(values)
        }
    }

    /// The protected names beneath `name`.
    pub fn protected_below(&self, name: &str) -> impl Iterator<Item = String> {
        self.protections.iter().flat_map(move |protection| protection.names_below(name))
    }

    fn cost(&self, values: &[Observable]) -> usize {
        values.iter().map(|value| (self.format.cost)(value, self.options)).sum()
    }

    fn each(
        &self,
        records: Records<'_>,
        cut_from: Option<&Rank>,
        mut visit: impl FnMut(Entry, Decision),
    ) -> Result<()> {
        self.types.iter().try_for_each(|kind| {
            records(*kind, &mut |entry| {
                let verdict = self.judge(&entry, cut_from);
                visit(entry, verdict);
                Ok(())
            })
        })
    }

    /// Also returns the size of the values.
    fn gather(&self, records: Records<'_>, cut_from: Option<&Rank>) -> Result<(List, Counts, usize)> {
        let (mut list, mut counts, mut bytes) =
            (List { types: self.types.clone(), ..List::default() }, Counts::default(), 0);
        let mut networks = Vec::new();
        self.each(records, cut_from, |entry, verdict| match verdict {
            Decision::Listed(values) => {
                bytes += size(&values);
                for value in values {
                    match value.network() {
                        _ if self.format.detailed => list.items.push((value, entry.clone())),
                        Some(network) => networks.push(network),
                        None if value.kind == IndicatorType::Domain => {
                            list.names.push((value.value.into_boxed_str(), false))
                        }
                        None => list.others.push(value),
                    }
                }
            }
            // Reasons come partly from users' files, so their number is bounded.
            Decision::Protected(reason)
                if counts.protected.len() < 50 || counts.protected.contains_key(&reason) =>
            {
                *counts.protected.entry(reason).or_default() += 1;
            }
            Decision::Protected(_) => *counts.protected.entry("other reasons".into()).or_default() += 1,
            Decision::Unsupported => counts.skipped += 1,
            Decision::Cut => counts.cut += 1,
            Decision::OtherType | Decision::Filtered | Decision::TooFewReports => {}
        })?;
        list.addresses = networks.into();
        self.arrange_names(&mut list);
        list.items.sort_by(|a, b| a.0.cmp(&b.0));
        list.items.dedup_by(|a, b| a.0 == b.0);
        let items: usize = list.items.iter().map(|(value, _)| (self.format.cost)(value, self.options)).sum();
        counts.entries = (list.all_networks().count() + list.names.len() + list.others.len() + items) as u64;
        Ok((list, counts, bytes))
    }

    /// Spares the protected names beneath listed ones, and drops the names that a listed parent covers.
    fn arrange_names(&self, list: &mut List) {
        if matches!(self.subdomains, Subdomains::NotMatched | Subdomains::Always) {
            return;
        }
        let mut exceptions = BTreeSet::new();
        let mut covers_subdomains = |name: &str| match self.subdomains {
            Subdomains::OrExactly => self.protected_below(name).next().is_none(),
            _ => {
                exceptions.extend(self.protected_below(name));
                true
            }
        };
        let names = &mut list.names;
        names.iter_mut().for_each(|(name, covers)| *covers = covers_subdomains(name));
        names.sort_unstable();
        let covers = |parent: &str| {
            names.binary_search_by(|(name, _)| (**name).cmp(parent)).is_ok_and(|index| names[index].1)
        };
        let covered: Vec<bool> = names
            .iter()
            .map(|(name, _)| parents(name).take_while(|parent| !exceptions.contains(*parent)).any(covers))
            .collect();
        let mut covered = covered.into_iter();
        names.retain(|_| covered.next() != Some(true));
        list.exceptions = exceptions.into_iter().collect();
    }
}

/// The number of independent reports, where a feed gives one.
fn reports(indicator: &Indicator, entry: &Entry) -> Option<u32> {
    let given =
        indicator.source_count.max(Some(indicator.publishers.len() as u32).filter(|count| *count > 0));
    given.map(|count| count.max(entry.sources.len() as u32))
}

fn rank(indicator: &Indicator, entry: &Entry) -> Rank {
    let reports = reports(indicator, entry).unwrap_or(entry.sources.len() as u32);
    Rank(indicator.confidence, reports, indicator.last_seen, Reverse(indicator.value.clone()))
}

fn size(values: &[Observable]) -> usize {
    values.iter().map(|value| value.value.len() + 1).sum()
}
