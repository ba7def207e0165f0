//! Finds the victims behind the hidden cap. The list has no paging, but the facets give uncapped counts, so comparing
//! them with what is known shows which group lacks rows; a query by group, then sector, then country reaches further.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::api::wire::{Facet, Facets};
use crate::model::{Gap, GapReason, Range, Time, Victim, country_code, stated};

/// The endpoint's filters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub group: Option<String>,
    pub sector: Option<String>,
    pub country: Option<String>,
}

/// What a known victim adds to the counts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sighting {
    discovered: Time,
    group: Option<String>,
    sector: Option<String>,
    country: Option<String>,
}

/// By upstream's id.
pub type Sightings = BTreeMap<String, Sighting>;

pub fn sighting(victim: &Victim) -> Option<(String, Sighting)> {
    let Victim { group, sector, country, .. } = victim.clone();
    let sighting = Sighting {
        discovered: victim.discovered?,
        group: group.as_deref().and_then(comparable),
        sector: sector.as_deref().and_then(comparable),
        country: country.as_deref().and_then(comparable_country),
    };
    Some((victim.id.clone().or_else(|| victim.natural_id())?, sighting))
}

fn comparable(value: &str) -> Option<String> {
    stated(value).map(|value| value.to_lowercase())
}

fn comparable_country(value: &str) -> Option<String> {
    comparable(country_code(value).unwrap_or(value))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Search {
    /// The span that the facets count.
    pub window: Range,
    pub facets: Facets,
    /// The source's own filters, which every query keeps.
    pub base: Query,
    /// Each query made, with the oldest row of its reply if that may have been cut.
    pub tried: Vec<(Query, Option<Time>)>,
    /// By group, the rows already reported as out of reach.
    pub given_up: BTreeMap<String, u64>,
}

impl Search {
    /// The query most likely to bring missing rows, until none is left.
    pub fn next(&self, known: &Sightings) -> Option<Query> {
        let groups = self.missing_by_group(known);
        let of_group = |group: &String| Query {
            group: Some(self.base.group.clone().unwrap_or(group.clone())),
            ..self.base.clone()
        };
        if let Some(query) =
            groups.iter().map(|(group, _)| of_group(group)).find(|query| self.outcome(query).is_none())
        {
            return Some(query);
        }

        let (sectors, countries) = (self.sectors(known), self.countries(known));
        let values = |counts: &[(String, u64)], lacking: bool| -> Vec<String> {
            counts
                .iter()
                .filter(|(_, missing)| (*missing > 0) == lacking)
                .map(|(value, _)| value.clone())
                .collect()
        };
        let by_sector = |query: &Query, lacking| -> Vec<Query> {
            let sectors = values(&sectors, lacking).into_iter().filter(|_| query.sector.is_none());
            sectors.map(|sector| Query { sector: Some(sector), ..query.clone() }).collect()
        };
        let by_country = |query: &Query| -> Vec<Query> {
            let countries = values(&countries, true)
                .into_iter()
                .filter(|_| query.country.is_none() && self.was_cut(query));
            countries.map(|country| Query { country: Some(country), ..query.clone() }).collect()
        };
        let unfinished = groups.iter().filter(|(group, missing)| Some(missing) > self.given_up.get(group));
        let mut candidates = unfinished
            .map(|(group, _)| of_group(group))
            .filter(|query| self.was_cut(query))
            .flat_map(|group| {
                let likely = by_sector(&group, true);
                let deeper = likely.iter().flat_map(by_country).collect();
                // A row's sector may have changed since we saw it, so in the end the other sectors are tried too.
                [likely, deeper, by_country(&group), by_sector(&group, false)].concat()
            });
        candidates.find(|query| self.outcome(query).is_none())
    }

    /// The groups that lack rows, those that lack most first.
    pub fn missing_by_group(&self, known: &Sightings) -> Vec<(String, u64)> {
        let mut groups = self.shortfalls(&self.facets.groups, known, comparable, |sighting| &sighting.group);
        let same = |a: &str, b: &str| comparable(a) == comparable(b);
        // The facets know nothing of the source's own filters, so their count for its sector or country is a ceiling.
        let ceiling =
            |wanted: &Option<String>, counts: Vec<(String, u64)>, form: fn(&str) -> Option<String>| {
                wanted.as_ref().map(|wanted| {
                    counts
                        .iter()
                        .find(|(value, _)| form(value) == form(wanted))
                        .map_or(0, |(_, missing)| *missing)
                })
            };
        let ceilings = [
            ceiling(&self.base.sector, self.sectors(known), comparable),
            ceiling(&self.base.country, self.countries(known), comparable_country),
        ];
        let most = ceilings.into_iter().flatten().min().unwrap_or(u64::MAX);
        groups.iter_mut().for_each(|(_, missing)| *missing = most.min(*missing));
        groups.retain(|(group, missing)| {
            *missing > 0 && self.base.group.as_ref().is_none_or(|wanted| same(wanted, group))
        });
        groups
    }

    /// Once no query is left: the rows that none reached and that were not reported before, by group.
    pub fn unreachable(&self, known: &Sightings) -> Vec<(String, u64, Gap)> {
        let gap = |(group, missing): (String, u64)| {
            let query =
                Query { group: Some(self.base.group.clone().unwrap_or(group.clone())), ..self.base.clone() };
            let oldest_reached = self.outcome(&query)??;
            let new = missing
                .checked_sub(self.given_up.get(&group).copied().unwrap_or(0))
                .filter(|new| *new > 0)?;
            Some((
                group,
                missing,
                Gap {
                    range: Range::new(self.window.from, oldest_reached),
                    reason: GapReason::Capped,
                    rows: Some(new),
                },
            ))
        };
        self.missing_by_group(known).into_iter().filter_map(gap).collect()
    }

    /// The groups whose missing rows some query may still reach.
    pub fn pending(&self, known: &Sightings) -> BTreeMap<String, u64> {
        let open = |(group, missing): (String, u64)| {
            let answered_in_full =
                self.outcome(&Query { group: Some(group.clone()), ..self.base.clone() }) == Some(None);
            let missing = missing.saturating_sub(self.given_up.get(&group).copied().unwrap_or(0));
            (!answered_in_full && missing > 0).then_some((group, missing))
        };
        self.missing_by_group(known).into_iter().filter_map(open).collect()
    }

    fn sectors(&self, known: &Sightings) -> Vec<(String, u64)> {
        self.shortfalls(&self.facets.sectors, known, comparable, |sighting| &sighting.sector)
    }

    fn countries(&self, known: &Sightings) -> Vec<(String, u64)> {
        self.shortfalls(&self.facets.countries, known, comparable_country, |sighting| &sighting.country)
    }

    /// Each facet's value as the service spells it, with how many of its rows are not known.
    fn shortfalls(
        &self,
        facets: &[Facet],
        known: &Sightings,
        form: fn(&str) -> Option<String>,
        field: fn(&Sighting) -> &Option<String>,
    ) -> Vec<(String, u64)> {
        let mut missing: BTreeMap<Option<String>, u64> = BTreeMap::new();
        for facet in facets {
            let count = missing.entry(facet.value.as_deref().and_then(form)).or_default();
            *count = count.saturating_add(facet.count);
        }
        for sighting in known.values().filter(|sighting| self.window.contains(sighting.discovered)) {
            missing.entry(field(sighting).clone()).and_modify(|count| *count = count.saturating_sub(1));
        }
        let mut shortfalls: Vec<_> = facets
            .iter()
            .filter_map(|facet| facet.value.clone())
            .map(|value| (missing[&form(&value)], value))
            .collect();
        shortfalls.sort_by(|a, b| b.cmp(a));
        shortfalls.into_iter().map(|(missing, value)| (value, missing)).collect()
    }

    fn outcome(&self, query: &Query) -> Option<Option<Time>> {
        self.tried.iter().find(|(tried, _)| tried == query).map(|(_, cut_at)| *cut_at)
    }

    fn was_cut(&self, query: &Query) -> bool {
        self.outcome(query).flatten().is_some()
    }
}
