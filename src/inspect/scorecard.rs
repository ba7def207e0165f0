//! Scores each source, so that an operator can tell which feeds earn their place. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::Setup;
use super::composition::{Composition, Compositions};
use crate::model::{Allowance, Kind, Observable, Time};
use crate::store::Reader;
use crate::store::sightings::{Activity, Database, SourceHits};

/// Changes and hits are counted over this long.
const SCORED_PERIOD: Duration = Duration::from_hours(30 * 24);

/// A share is from 0 to 1, and is `None` if there is nothing to take it of.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Score {
    pub ipv4_addresses: u64,
    /// IPv6 is counted in /48 networks.
    pub ipv6_networks: u64,
    pub unique_entries: u64,
    pub unique_share: Option<f64>,
    pub largest_overlap: Option<Overlap>,
    /// How often another source came to list a value that only this one had.
    pub listed_first: u64,
    /// How often this source came to list a value that another had already.
    pub listed_later: u64,
    pub first_share: Option<f64>,
    pub added: u64,
    pub removed: u64,
    /// The mean of `added` and `removed`, as a share of the entries. It may be above 1.
    pub turnover: Option<f64>,
    pub protected_entries: u64,
    pub allowances_caused: u64,
    /// This, `unique_hits` and `probes` are `None` unless the config has a log.
    pub hits: Option<u64>,
    pub unique_hits: Option<u64>,
    /// The contacts from its addresses that were blocked.
    pub probes: Option<u64>,
    /// The packets that the `nftables` sinks have matched to the source's entries, if there is such a sink.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub packets: Option<u64>,
}

/// The other source that has the most of this one's entries.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Overlap {
    pub source: String,
    pub entries: u64,
    pub share: Option<f64>,
}

/// Scores the sources that give indicators.
pub fn score_sources(
    setup: &Setup,
    store: &Reader<'_>,
    compositions: &Compositions,
    now: Time,
) -> Result<BTreeMap<String, Score>> {
    let since = now - SCORED_PERIOD;
    let allowances = allowances_by_source(store, now)?;
    let packets = packets_by_source(setup, store)?;
    let read_hits = |activity: &Activity<'_>| -> Result<BTreeMap<&String, SourceHits>> {
        let of_source = |(name, source): (_, &crate::source::Settings)| {
            Ok((name, activity.hits_of(&Vec::from_iter(source.renamed_from.iter().chain([name])), since)?))
        };
        setup.sources.iter().map(of_source).collect()
    };
    // The status says why the logs cannot be read, and the other scores do not rest on them.
    let hits = Database::read_if_any(&setup.state_dir, read_hits)
        .unwrap_or_default()
        .filter(|_| !setup.logs.is_empty());
    let empty = Composition::default();
    let mut scores = BTreeMap::new();
    for (name, source) in &setup.sources {
        if !source.plugin.profile().kinds.contains(&Kind::Indicator) {
            continue;
        }
        let Composition { entries, addresses, unique, shared, protected } =
            compositions.get(name).unwrap_or(&empty);
        let turnover = store.source(name).turnover(since)?;
        let hits = hits.as_ref().and_then(|hits| hits.get(name));
        let largest_overlap = shared.iter().rev().max_by_key(|(_, shared)| **shared);
        let score = Score {
            ipv4_addresses: addresses.ipv4,
            ipv6_networks: addresses.ipv6,
            unique_entries: *unique,
            unique_share: share(*unique, *entries),
            largest_overlap: largest_overlap.map(|(source, shared)| Overlap {
                source: source.clone(),
                entries: *shared,
                share: share(*shared, *entries),
            }),
            listed_first: turnover.earlier,
            listed_later: turnover.later,
            first_share: share(turnover.earlier, turnover.earlier + turnover.later),
            added: turnover.added,
            removed: turnover.removed,
            turnover: share(turnover.added + turnover.removed, 2 * entries),
            protected_entries: *protected,
            allowances_caused: allowances.get(name).copied().unwrap_or(0),
            hits: hits.map(|hits| hits.all),
            unique_hits: hits.map(|hits| hits.unique),
            probes: hits.map(|hits| hits.probes),
            packets: packets.as_ref().map(|packets| packets.get(name).copied().unwrap_or(0)),
        };
        scores.insert(name.clone(), score);
    }
    Ok(scores)
}

fn packets_by_source(setup: &Setup, store: &Reader<'_>) -> Result<Option<BTreeMap<String, u64>>> {
    let mut counts: Option<BTreeMap<String, u64>> = None;
    for (_, firewall) in setup.sinks.firewalls() {
        let counts = counts.get_or_insert_default();
        for (source, packets) in store.packets_by_source(firewall.counters(&setup.state_dir).elements())? {
            *counts.entry(source).or_default() += packets;
        }
    }
    Ok(counts)
}

fn share(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// A source caused an allowance if it lists the value or something around it, and that was live before the allowance.
fn allowances_by_source(store: &Reader<'_>, now: Time) -> Result<BTreeMap<String, u64>> {
    let allowances = store.allowances().in_force(now)?;
    let around = |allowance: &Allowance| {
        Observable::from_key(&allowance.key).into_iter().flat_map(|value| value.covering())
    };
    // Many allowances may lie in one range, whose record names them all.
    let mut listed = BTreeMap::new();
    for (value, entry) in store.indicators().live_among(allowances.iter().flat_map(around))? {
        listed.insert(value.clone(), (store.indicators().live_since(&value)?, entry.sources));
    }
    let mut counts = BTreeMap::new();
    for allowance in &allowances {
        let earlier = around(allowance)
            .filter_map(|value| listed.get(&value))
            .filter(|(since, _)| *since <= Some(allowance.created));
        for source in BTreeSet::from_iter(earlier.flat_map(|(_, sources)| sources)) {
            *counts.entry(source.clone()).or_default() += 1;
        }
    }
    Ok(counts)
}
