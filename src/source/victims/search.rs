//! Chooses the queries that find the victims behind the service's cap. This module does no I/O.
//!
//! The facets give uncapped counts, so comparing them with the known victims shows which groups lack rows. A narrower
//! query reaches further back before the cap cuts it, so the search asks by group, then by sector, then by country.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::fetch::Query;
use super::known::{Dimension, KnownVictims};
use crate::api::wire::{Facet, Facets};
use crate::model::{Gap, GapReason, Range, Time};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Search {
    /// The range of discovery times that the facets count.
    pub window: Range,
    pub facets: Facets,
    /// The source's own filters, which every query keeps.
    #[serde(rename = "base")]
    pub filters: Query,
    #[serde(rename = "tried")]
    pub attempts: Vec<Attempt>,
    /// For each group, the number of rows that are already recorded as a gap.
    #[serde(rename = "given_up")]
    pub recorded_gap_rows: BTreeMap<String, u64>,
}

/// A query that has been made. Cursors hold it as a JSON pair.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "(Query, Option<Time>)", into = "(Query, Option<Time>)")]
pub struct Attempt {
    pub query: Query,
    /// The time of the reply's oldest row, if the reply may have been cut.
    pub cut_at: Option<Time>,
}

impl From<(Query, Option<Time>)> for Attempt {
    fn from((query, cut_at): (Query, Option<Time>)) -> Self {
        Self { query, cut_at }
    }
}

impl From<Attempt> for (Query, Option<Time>) {
    fn from(attempt: Attempt) -> Self {
        (attempt.query, attempt.cut_at)
    }
}

/// A group whose missing rows no query can reach.
pub struct UnreachableGroup {
    pub group: String,
    /// The number of missing rows, including those of earlier gaps.
    pub missing: u64,
    /// The gap to record, which counts only the rows that no earlier gap did.
    pub gap: Gap,
}

/// The number of rows that the facets count for one group, sector or country, and that we do not have.
struct Shortfall {
    /// The group, sector or country, as the service spells it.
    value: String,
    missing: u64,
}

impl Search {
    /// Returns the untried query that is most likely to find missing rows, or `None` if the search is over.
    pub fn next_query(&self, known: &KnownVictims) -> Option<Query> {
        let groups = self.incomplete_groups(known);
        for group in &groups {
            let query = self.group_query(&group.value);
            if self.attempt(&query).is_none() {
                return Some(query);
            }
        }

        let sectors = self.shortfalls(Dimension::Sector, known);
        let countries = self.shortfalls(Dimension::Country, known);
        for group in &groups {
            let query = self.group_query(&group.value);
            if self.unrecorded_rows(group) == 0 || !self.was_cut(&query) {
                continue;
            }
            let narrower = self.narrower_queries(&query, &sectors, &countries);
            if let Some(untried) = narrower.into_iter().find(|query| self.attempt(query).is_none()) {
                return Some(untried);
            }
        }
        None
    }

    /// Returns the groups that lack rows which no gap covers yet. Call this only once the search is over.
    pub fn unreachable_groups(&self, known: &KnownVictims) -> Vec<UnreachableGroup> {
        let mut unreachable = Vec::new();
        for group in self.incomplete_groups(known) {
            let new_rows = self.unrecorded_rows(&group);
            if new_rows > 0
                && let Some(cut_at) = self.cut_at(&self.group_query(&group.value))
            {
                let range = Range::new(self.window.from, cut_at);
                let gap = Gap { range, reason: GapReason::Capped, rows: Some(new_rows) };
                unreachable.push(UnreachableGroup { group: group.value, missing: group.missing, gap });
            }
        }
        unreachable
    }

    /// Returns, for each group, the number of missing rows that a query may still reach.
    pub fn pending_rows(&self, known: &KnownVictims) -> BTreeMap<String, u64> {
        let mut pending = BTreeMap::new();
        for group in self.incomplete_groups(known) {
            let query = self.group_query(&group.value);
            let answered_in_full = self.attempt(&query).is_some_and(|attempt| attempt.cut_at.is_none());
            let rows = self.unrecorded_rows(&group);
            if !answered_in_full && rows > 0 {
                pending.insert(group.value, rows);
            }
        }
        pending
    }

    fn group_query(&self, group: &str) -> Query {
        let mut query = self.filters.clone();
        query.group.get_or_insert_with(|| group.to_owned());
        query
    }

    /// Returns the ways to narrow a group's query that was cut, most promising first.
    fn narrower_queries(&self, query: &Query, sectors: &[Shortfall], countries: &[Shortfall]) -> Vec<Query> {
        let incomplete_sectors = split_by_sector(query, sectors.iter().filter(|sector| sector.missing > 0));
        let mut queries = incomplete_sectors.clone();
        for sector_query in &incomplete_sectors {
            queries.extend(self.split_by_country(sector_query, countries));
        }
        queries.extend(self.split_by_country(query, countries));
        // A row's sector may have changed since we stored it, so the sectors that look complete are tried last.
        queries.extend(split_by_sector(query, sectors.iter().filter(|sector| sector.missing == 0)));
        queries
    }

    /// Returns a query for each country that lacks rows, if `query` was cut and names no country yet.
    fn split_by_country(&self, query: &Query, countries: &[Shortfall]) -> Vec<Query> {
        if query.country.is_some() || !self.was_cut(query) {
            return Vec::new();
        }
        countries
            .iter()
            .filter(|country| country.missing > 0)
            .map(|country| Query { country: Some(country.value.clone()), ..query.clone() })
            .collect()
    }

    /// Returns the groups that pass the source's filters and lack rows, largest shortfall first.
    fn incomplete_groups(&self, known: &KnownVictims) -> Vec<Shortfall> {
        // The facets ignore the source's filters. No group can lack more rows than the filter's sector or country does.
        let mut max_missing = u64::MAX;
        if let Some(sector) = &self.filters.sector {
            max_missing = max_missing.min(self.missing_rows(Dimension::Sector, sector, known));
        }
        if let Some(country) = &self.filters.country {
            max_missing = max_missing.min(self.missing_rows(Dimension::Country, country, known));
        }

        let mut groups = self.shortfalls(Dimension::Group, known);
        if let Some(wanted) = &self.filters.group {
            groups.retain(|group| Dimension::Group.is_same(wanted, &group.value));
        }
        for group in &mut groups {
            group.missing = group.missing.min(max_missing);
        }
        groups.retain(|group| group.missing > 0);
        groups
    }

    fn missing_rows(&self, dimension: Dimension, value: &str, known: &KnownVictims) -> u64 {
        self.shortfalls(dimension, known)
            .iter()
            .find(|shortfall| dimension.is_same(&shortfall.value, value))
            .map_or(0, |shortfall| shortfall.missing)
    }

    fn facets_of(&self, dimension: Dimension) -> &[Facet] {
        match dimension {
            Dimension::Group => &self.facets.groups,
            Dimension::Sector => &self.facets.sectors,
            Dimension::Country => &self.facets.countries,
        }
    }

    /// Returns the shortfall of every value that the facets name, largest first.
    fn shortfalls(&self, dimension: Dimension, known: &KnownVictims) -> Vec<Shortfall> {
        let facets = self.facets_of(dimension);
        // Several facets may spell the same value differently, so the counts are keyed by the normalized value.
        let mut missing: BTreeMap<Option<String>, u64> = BTreeMap::new();
        for facet in facets {
            let normalized = facet.value.as_deref().and_then(|value| dimension.normalize(value));
            let count = missing.entry(normalized).or_default();
            *count = count.saturating_add(facet.count);
        }
        for victim in known.values().filter(|victim| self.window.contains(victim.discovered)) {
            if let Some(count) = missing.get_mut(victim.value(dimension)) {
                *count = count.saturating_sub(1);
            }
        }

        let mut shortfalls: Vec<_> = facets
            .iter()
            .filter_map(|facet| facet.value.clone())
            .map(|value| Shortfall { missing: missing[&dimension.normalize(&value)], value })
            .collect();
        shortfalls.sort_by(|a, b| b.missing.cmp(&a.missing).then_with(|| b.value.cmp(&a.value)));
        shortfalls
    }

    /// Returns the number of a group's missing rows that no gap covers yet.
    fn unrecorded_rows(&self, group: &Shortfall) -> u64 {
        let recorded = self.recorded_gap_rows.get(&group.value).copied().unwrap_or(0);
        group.missing.saturating_sub(recorded)
    }

    fn attempt(&self, query: &Query) -> Option<&Attempt> {
        self.attempts.iter().find(|attempt| attempt.query == *query)
    }

    fn cut_at(&self, query: &Query) -> Option<Time> {
        self.attempt(query)?.cut_at
    }

    fn was_cut(&self, query: &Query) -> bool {
        self.cut_at(query).is_some()
    }
}

/// Returns a query for each of `sectors`, unless `query` already names a sector.
fn split_by_sector<'a>(query: &Query, sectors: impl Iterator<Item = &'a Shortfall>) -> Vec<Query> {
    if query.sector.is_some() {
        return Vec::new();
    }
    sectors.map(|sector| Query { sector: Some(sector.value.clone()), ..query.clone() }).collect()
}
