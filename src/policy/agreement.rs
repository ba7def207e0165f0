//! Finds the sources that agree with a listing without naming its value: they list a range around it, or its parent.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ipnet::IpNet;
use xxhash_rust::xxh3::xxh3_64;

use crate::model::{Entry, IndicatorType, Observable, Record, parents};

/// The types of indicator that can lie inside another of their type.
pub const NESTING_TYPES: [IndicatorType; 3] =
    [IndicatorType::Ipv4, IndicatorType::Ipv6, IndicatorType::Domain];

/// The listed ranges and names, each with the number of the set of sources that list it.
#[derive(Default)]
pub struct Containers {
    ranges: HashMap<IpNet, usize>,
    prefix_lengths: BTreeSet<u8>,
    /// There may be millions of names, so only their hashes are kept.
    names: HashMap<u64, usize>,
    source_sets: SourceSets,
}

/// Gives each set of sources a number, since very many values share a few sets.
#[derive(Default)]
pub struct SourceSets {
    sets: Vec<Vec<String>>,
    numbers: BTreeMap<Vec<String>, usize>,
}

impl SourceSets {
    pub fn number_of(&mut self, sources: &[String]) -> usize {
        if let Some(number) = self.numbers.get(sources) {
            return *number;
        }
        self.sets.push(sources.into());
        self.numbers.insert(sources.into(), self.sets.len() - 1);
        self.sets.len() - 1
    }

    pub fn get(&self, number: usize) -> &[String] {
        &self.sets[number]
    }
}

impl Containers {
    /// A protected range or name, such as a public suffix, says nothing about what is inside it.
    pub fn add(&mut self, entry: &Entry) {
        let Some(indicator) = entry.record.indicator().filter(|indicator| indicator.active) else { return };
        if indicator.kind == IndicatorType::Domain || indicator.value.contains('/') {
            self.add_value(&indicator.observable(), &entry.sources);
        }
    }

    pub fn add_value(&mut self, value: &Observable, sources: &[String]) {
        if value.kind == IndicatorType::Domain {
            let sources = self.source_sets.number_of(sources);
            self.names.insert(xxh3_64(value.value.as_bytes()), sources);
        } else if value.value.contains('/')
            && let Some(range) = value.range()
        {
            let sources = self.source_sets.number_of(sources);
            self.prefix_lengths.insert(range.prefix_len());
            self.ranges.insert(range, sources);
        }
    }

    /// Returns the sources that list something larger than `value` and hold all of it, in order.
    pub fn sources_around(&self, value: &Observable) -> Vec<String> {
        let mut sets: Vec<&usize> = Vec::new();
        if value.kind == IndicatorType::Domain {
            sets.extend(
                parents(&value.value).filter_map(|parent| self.names.get(&xxh3_64(parent.as_bytes()))),
            );
        } else if let Some(network) = value.network() {
            let wider = self.prefix_lengths.range(..network.prefix_len());
            let supernets = wider.filter_map(|length| IpNet::new(network.addr(), *length).ok());
            sets.extend(supernets.filter_map(|supernet| self.ranges.get(&supernet.trunc())));
        }
        let sources: BTreeSet<&String> =
            sets.into_iter().flat_map(|number| self.source_sets.get(*number)).collect();
        sources.into_iter().cloned().collect()
    }

    /// Returns the entry with its `covered_by`.
    pub fn complete(&self, mut entry: Entry) -> Entry {
        if let Record::Indicator(indicator) = &mut entry.record {
            indicator.covered_by = self.sources_around(&indicator.observable());
        }
        entry
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn the_index_agrees_with_a_comparison_of_every_pair(
        rows in proptest::collection::btree_map(r"192\.0\.2\.[0-8](/(28|29|30))?|([ab]\.){1,3}example", "[xyz]", 1..12)
    ) {
        use crate::model::{Indicator, Listing, Listings, Protected};
        let rows: BTreeMap<Observable, String> =
            rows.into_iter().map(|(text, source)| (Observable::detect(&text).unwrap(), source)).collect();
        let mut containers = Containers::default();
        for (value, source) in &rows {
            let listings = Listings::of(source, Listing::default());
            containers.add(&Indicator::entry(value.clone(), listings, Protected::No, false).unwrap());
        }
        for value in rows.keys() {
            let holds = |other: &Observable| match other.network().zip(value.network()) {
                Some((outer, inner)) => outer != inner && outer.contains(&inner),
                None => value.value.ends_with(&format!(".{other}")),
            };
            let expected: BTreeSet<String> =
                rows.iter().filter(|(other, _)| holds(other)).map(|(_, source)| source.clone()).collect();
            proptest::prop_assert_eq!(containers.sources_around(value), Vec::from_iter(expected));
        }
    }
}
