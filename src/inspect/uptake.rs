//! Finds out whether the outputs take what a source lists, and what keeps it out. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Mutex;

use anyhow::Result;
use serde::Serialize;
use strum::VariantArray;

use super::Setup;
use crate::model::{Chosen, Direction, Entry, Filter, IndicatorType, Kind, MANUAL_SOURCE, Region};
use crate::policy::{Detail, has_too_few_reports};
use crate::protect::{BY_HAND, Fingerprints, Groups};
use crate::sink::blocklist::Blocklist;
use crate::source::Role;
use crate::store::Reader;
use crate::sys::locked;

/// Most sources are settled by the small sample.
const SAMPLE_SIZES: [usize; 2] = [32, 1000];

#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Uptake {
    /// Whether there are outputs, and none takes any of the entries.
    #[serde(skip)]
    pub is_unused: bool,
    /// What keeps most of the entries out of the lists, or all of them out of every output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept_out: Option<String>,
    /// How many ranges a `networks` source has chosen, or the database has.
    #[serde(skip)]
    pub ranges: Option<u64>,
}

/// Each source's uptake, with the revisions of its listings and of protection that it was found for.
#[derive(Debug, Default)]
pub struct UptakeCache(Mutex<BTreeMap<String, (u64, Fingerprints, Uptake)>>);

struct Output<'a> {
    name: &'a str,
    filter: Filter,
    list: Option<&'a Blocklist>,
}

/// Why an output does not take an entry. A greater one has come closer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Obstacle {
    Type,
    Other(String),
    Protected(String),
}

impl Uptake {
    pub(super) fn read(source: &str, entries: u64, store: &Reader<'_>, setup: &Setup) -> Result<Self> {
        // A list whose change is held still has what its new settings would keep out.
        for (name, _) in setup.sinks.iter() {
            if store.sink(name).hold()?.is_some() {
                return Ok(Self::default());
            }
        }
        Self::cached(source, store.source(source).revision()?, store, setup, || {
            Self::measure(source, entries, store, setup)
        })
    }

    fn cached(
        source: &str,
        revision: u64,
        store: &Reader<'_>,
        setup: &Setup,
        measure: impl FnOnce() -> Result<Self>,
    ) -> Result<Self> {
        let protection = store.applied_protection()?;

        let mut cache = locked(&setup.uptakes.0);
        if let Some((.., uptake)) =
            cache.get(source).filter(|known| known.0 == revision && known.1 == protection)
        {
            return Ok(uptake.clone());
        }
        let uptake = measure()?;
        cache.insert(source.into(), (revision, protection, uptake.clone()));
        Ok(uptake)
    }

    fn measure(source: &str, entries: u64, store: &Reader<'_>, setup: &Setup) -> Result<Self> {
        let outputs = Output::all(setup);
        let is_for_source = |output: &&Output<'_>| {
            output.filter.can_admit(Kind::Indicator) && output.filter.can_admit_from(source)
        };
        let (lists, streams): (Vec<_>, Vec<_>) =
            outputs.iter().filter(is_for_source).partition(|output| output.list.is_some());
        if outputs.is_empty() || entries == 0 {
            return Ok(Self::default());
        }
        // Where a list is meant for the source, it is the lists that matter.
        let judged = if lists.is_empty() { &streams } else { &lists };
        let (mut sample, mut obstacles) = (Vec::new(), Vec::new());
        for size in SAMPLE_SIZES {
            sample = store.source(source).sample(size)?;
            obstacles = sample.iter().filter_map(|entry| obstacle(judged, entry)).collect();
            if obstacles.len() * 4 <= sample.len() {
                return Ok(Self::default());
            }
        }
        let is_taken_by = |outputs: &[&Output<'_>]| -> Result<bool> {
            if sample.iter().any(|entry| obstacle(outputs, entry).is_none()) {
                return Ok(true);
            }
            let mut is_taken = false;
            for kind in IndicatorType::VARIANTS
                .iter()
                .filter(|_| !outputs.is_empty() && entries > sample.len() as u64)
            {
                store.indicators().each_live(*kind, Detail::Summary, &mut |entry| {
                    is_taken = is_taken
                        || entry.sources.iter().any(|it| it == source) && obstacle(outputs, entry).is_none();
                })?;
            }
            Ok(is_taken)
        };
        let has_any_in_judged = is_taken_by(judged)?;
        // Logs are matched against every indicator, so there a source is always of use.
        let is_unused =
            !has_any_in_judged && setup.logs.is_empty() && (lists.is_empty() || !is_taken_by(&streams)?);
        // A list of addresses is not meant for a feed's names.
        let out_by_choice = obstacles.iter().filter(|obstacle| **obstacle != Obstacle::Type).count();
        if !is_unused && out_by_choice * 2 <= sample.len() {
            return Ok(Self::default());
        }
        let place = if is_unused || lists.is_empty() { "sink" } else { "list" };
        let share = match obstacles.len() * 100 / sample.len().max(1) {
            _ if !has_any_in_judged => format!("no {place} takes any of its entries"),
            percent => format!("about {}% of its entries are in no {place}", percent.min(99)),
        };
        Ok(Self { is_unused, kept_out: Some(format!("{share}: {}", commonest(obstacles))), ranges: None })
    }

    /// Without `chosen`, the source is the database itself.
    pub(super) fn of_networks(
        source: &str,
        chosen: Option<&Chosen>,
        store: &Reader<'_>,
        setup: &Setup,
    ) -> Result<Self> {
        let Some(version) = store.networks().version()? else { return Ok(Self::default()) };
        let revision =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((version, serde_json::to_string(&chosen)?));
        Self::cached(source, revision, store, setup, || {
            let pages = store.networks().pages()?;
            let Some(chosen) = chosen else {
                return Ok(Self { ranges: Some(pages.spans().count() as u64), ..Self::default() });
            };
            if let Some(country) = pages.missing_exception(chosen) {
                let kept_out =
                    Some(format!("it chooses nothing, because the database has no address in {country}"));
                return Ok(Self { is_unused: true, kept_out, ranges: Some(0) });
            }
            let (mut ranges, mut has_asns, mut countries) = (0, false, BTreeSet::new());
            for span in pages.spans() {
                ranges += u64::from(chosen.reason(span.place).is_some());
                has_asns |= span.place.asn.is_some();
                countries.extend(span.place.country);
            }
            let takes_it = |(_, list): (_, &Blocklist)| {
                list.selection.direction_of_regions(source, list.format, list.direction()).is_some()
            };
            let is_taken = setup.sinks.lists().any(takes_it);
            let mut named = chosen.countries.iter();
            let kept_out = match named.find(|country| !countries.contains(country)) {
                _ if !is_taken => Some(
                    "no list takes its addresses, which are inbound unless its `direction` says otherwise"
                        .into(),
                ),
                _ if !has_asns && !chosen.asns.is_empty() => Some("the database has no AS numbers".into()),
                Some(country) => Some(format!("the database has no address in {country}")),
                None => (ranges == 0).then(|| "the database has no address in its networks".into()),
            };
            Ok(Self { is_unused: !is_taken || ranges == 0, kept_out, ranges: Some(ranges) })
        })
    }

    /// Names those of the regions that are blocked by hand for which the database has no address, if there are any.
    pub(super) fn regions_without_addresses(
        regions: &[Region],
        store: &Reader<'_>,
        setup: &Setup,
    ) -> Result<Option<String>> {
        if regions.is_empty() {
            return Ok(None);
        }
        let names = Vec::from_iter(regions.iter().map(ToString::to_string));
        let revision =
            BuildHasherDefault::<DefaultHasher>::new().hash_one((store.networks().version()?, &names));
        let uptake = Self::cached(MANUAL_SOURCE, revision, store, setup, || {
            let pages = store.networks().pages()?;
            let is_empty = |chosen: Chosen| pages.spans().all(|span| chosen.reason(span.place).is_none());
            let empty = Vec::from_iter(
                regions
                    .iter()
                    .zip(names)
                    .filter(|(region, _)| is_empty((**region).into()))
                    .map(|(_, name)| name),
            );
            Ok(Self { kept_out: (!empty.is_empty()).then(|| empty.join(", ")), ..Self::default() })
        })?;
        Ok(uptake.kept_out)
    }
}

/// Returns the sources that would block nothing by themselves. Without a list, only those on trial count as such.
pub(super) fn sources_that_block_nothing(store: &Reader<'_>, setup: &Setup) -> Result<BTreeSet<String>> {
    let outputs = Output::all(setup);
    let lists = Vec::from_iter(outputs.iter().filter(|output| output.list.is_some()));
    let blocking =
        Vec::from_iter(lists.iter().copied().filter(|it| it.list.is_some_and(|list| !list.only_counts())));
    let judged = if blocking.is_empty() { lists } else { blocking };
    let mut idle = BTreeSet::new();
    for (name, source) in &setup.sources {
        let sample = store.source(name).sample_alone(SAMPLE_SIZES[1])?;
        let is_taken = judged.is_empty() || sample.iter().any(|entry| obstacle(&judged, entry).is_none());
        if source.role == Role::Trial || !is_taken {
            idle.insert(name.clone());
        }
    }
    Ok(idle)
}

/// Returns what keeps an entry out of the output that it comes closest to, unless one takes it.
fn obstacle(outputs: &[&Output<'_>], entry: &Entry) -> Option<Obstacle> {
    let obstacles: Option<Vec<_>> = outputs.iter().map(|output| output.obstacle(entry)).collect();
    Some(obstacles?.into_iter().max().unwrap_or(Obstacle::Type))
}

impl<'a> Output<'a> {
    fn all(setup: &'a Setup) -> Vec<Self> {
        let output = |(name, sink): (&'a String, &crate::sink::Settings)| {
            let list = setup.sinks.list(name);
            Self {
                name,
                filter: list.map_or(sink.filter.clone(), Blocklist::typed_filter).without_agreement(),
                list,
            }
        };
        setup.sinks.iter().map(output).collect()
    }

    fn obstacle(&self, entry: &Entry) -> Option<Obstacle> {
        let (name, indicator) = (self.name, entry.record.indicator()?);
        if !self.filter.can_admit_type(indicator.kind) {
            return Some(Obstacle::Type);
        }
        if !self.filter.admits(entry) {
            let conditions = self.filter.failed_conditions(entry).join(" and ");
            return Some(Obstacle::Other(format!("{name} asks for {conditions}")));
        }
        let list = self.list?;
        let direction = Direction::of(&entry.sources, &indicator.tags, &list.selection.directions);
        if has_too_few_reports(entry, list.selection.min_reports) {
            Some(Obstacle::Other(format!("{name} asks for more reports (`min_reports`)")))
        } else if direction.intersection(list.direction()).is_none() {
            Some(Obstacle::Other(format!(
                "they are {direction} only, and {name} stops {} connections",
                list.direction()
            )))
        } else {
            // Only the list itself can tell what its own protection leaves out.
            let reason =
                indicator.protected.as_ref().filter(|_| list.protection_scope.disabled == Groups::default());
            // The operator knows what an allowance keeps out.
            let reason = reason.filter(|reason| !reason.starts_with(BY_HAND));
            reason.map(|reason| Obstacle::Protected(format!("they are protected, as in: {reason}")))
        }
    }
}

fn commonest(mut obstacles: Vec<Obstacle>) -> String {
    obstacles.sort();
    let same_kind = |first: &Obstacle, second: &Obstacle| {
        first == second || matches!((first, second), (Obstacle::Protected(_), Obstacle::Protected(_)))
    };
    let runs = obstacles.chunk_by(same_kind);
    match runs.max_by_key(|run| (run[0] != Obstacle::Type, run.len())).map(|run| &run[run.len() / 2]) {
        Some(Obstacle::Other(why) | Obstacle::Protected(why)) => why.clone(),
        Some(Obstacle::Type) | None => {
            "no sink's filter takes indicators of their type from this source".into()
        }
    }
}
