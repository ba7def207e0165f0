//! Compares what the sources list: how much each has, and how much of that the others have too.
//!
//! This reads every indicator twice, so it is the costly part of the scorecard. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use ipnet::IpNet;
use strum::VariantArray;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Setup;
use super::uptake::sources_that_block_nothing;
use crate::model::{AddressSet, Coverage, IndicatorType, Observable, Protected, Time};
use crate::policy::Detail;
use crate::policy::agreement::{Containers, SourceSets};
use crate::protect::Protection;
use crate::store::Reader;

/// What one source lists.
#[derive(Debug, Default)]
pub struct Composition {
    pub entries: u64,
    /// The addresses that the entries cover, without the protected ones.
    pub addresses: Coverage,
    /// How many entries no other source has, neither as they are nor inside a range or beneath a parent. A source that
    /// blocks nothing does not count as having them.
    pub unique: u64,
    /// For each other source, how many of these entries it covers too.
    pub shared: BTreeMap<String, u64>,
    /// How many entries are protected, wholly or in part, other than by an allowance.
    pub protected: u64,
}

pub type Compositions = BTreeMap<String, Composition>;

pub fn compare_sources(
    setup: &Setup,
    store: &Reader<'_>,
    protection: &Protection,
    now: Time,
) -> Result<Compositions> {
    let listed = Listed::read(store, protection)?;
    let idle = sources_that_block_nothing(store, setup)?;
    let mut containers = Containers::default();
    listed.each(&mut |value, sources, protected| {
        if protected.reason().is_none() {
            containers.add_value(value, sources);
        }
    })?;
    let allowed = BTreeSet::from_iter(store.allowances().in_force(now)?.into_iter().map(|it| it.key));
    let mut sources_so_far: BTreeMap<String, (Composition, Vec<IpNet>)> = BTreeMap::new();
    listed.each(&mut |value, sources, protected| {
        let around = containers.sources_around(value);
        let holders = BTreeSet::from_iter(sources.iter().chain(&around));
        let blocking = holders.iter().filter(|holder| !idle.contains(**holder)).count();
        for source in sources {
            let (composition, networks) = sources_so_far.entry(source.clone()).or_default();
            composition.entries += 1;
            composition.unique += u64::from(blocking == usize::from(!idle.contains(source)));
            for other in holders.iter().filter(|other| **other != source) {
                *composition.shared.entry((*other).clone()).or_default() += 1;
            }
            composition.protected += u64::from(is_protected_without_allowance(value, protected, &allowed));
            networks.extend(value.network().into_iter().flat_map(|network| protected.cut_from(network)));
        }
    })?;
    let finish = |(source, (composition, networks)): (String, (Composition, Vec<IpNet>))| {
        (source, Composition { addresses: AddressSet::from(networks).coverage(), ..composition })
    };
    Ok(sources_so_far.into_iter().map(finish).collect())
}

fn is_protected_without_allowance(
    value: &Observable,
    protected: &Protected,
    allowed: &BTreeSet<String>,
) -> bool {
    let is_allowed =
        |value: &Observable| value.covering().iter().any(|around| allowed.contains(&around.key()));
    match protected {
        Protected::No => false,
        Protected::Wholly(_) => !is_allowed(value),
        Protected::Partly(parts) => {
            parts.iter().flat_map(|part| Observable::detect(part)).any(|part| !is_allowed(&part))
        }
    }
}

/// The live indicators and the entries on trial, as one set of values.
struct Listed<'a> {
    store: &'a Reader<'a>,
    protection: &'a Protection,
    /// For the hash of each value on trial, the number of its set of sources.
    on_trial: HashMap<u64, usize>,
    source_sets: SourceSets,
}

impl<'a> Listed<'a> {
    fn read(store: &'a Reader<'a>, protection: &'a Protection) -> Result<Self> {
        let mut on_trial = HashMap::new();
        let mut source_sets = SourceSets::default();
        store.each_trial_entry(&mut |value, source| {
            let mut sources =
                on_trial.get(&hash(&value)).map_or(Vec::new(), |set| source_sets.get(*set).into());
            sources.push(source.into());
            on_trial.insert(hash(&value), source_sets.number_of(&sources));
        })?;
        Ok(Self { store, protection, on_trial, source_sets })
    }

    /// Visits each value once, with all the sources that list it.
    fn each(&self, visit: &mut dyn FnMut(&Observable, &[String], &Protected)) -> Result<()> {
        let mut unvisited = self.on_trial.clone();
        for kind in IndicatorType::VARIANTS {
            self.store.indicators().each_live(*kind, Detail::Summary, &mut |entry| {
                let Some(indicator) = entry.record.indicator() else { return };
                let (value, protected) = (indicator.observable(), indicator.protection());
                match unvisited.remove(&hash(&value)) {
                    Some(set) => {
                        visit(&value, &[&entry.sources, self.source_sets.get(set)].concat(), &protected)
                    }
                    None => visit(&value, &entry.sources, &protected),
                }
            })?;
        }
        self.store.each_trial_entry(&mut |value, _| {
            if let Some(set) = unvisited.remove(&hash(&value)) {
                let sources = self.source_sets.get(set);
                visit(&value, sources, &self.protection.judge(&value, sources));
            }
        })
    }
}

fn hash(value: &Observable) -> u64 {
    xxh3_64_with_seed(value.value.as_bytes(), value.kind as u64)
}
