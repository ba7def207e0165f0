//! An indicator: what each source says about a value, and the one record made from that.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{Entry, Extra, IndicatorType, Observable, Previous, Record, Time};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Confidence {
    Low,
    Medium,
    High,
}

/// What one source says about a value. `None` means that it did not say.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub confidence: Option<Confidence>,
    pub reason: Option<String>,
    pub first_seen: Option<Time>,
    pub last_seen: Option<Time>,
    pub tags: Option<Vec<String>>,
    pub publishers: Option<Vec<String>>,
    pub source_count: Option<u32>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

/// What a row says about its value. Of several rows for one value, the earliest variant counts.
#[derive(Debug, PartialEq)]
pub enum RowStatus<L = Listing> {
    Listed(L),
    FalsePositive,
    /// The row is bad, but its value could be read, so it is not absent.
    Unreadable,
}

/// Listings in the order of their sources' names. There is nearly always just one, so a map would be waste.
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Listings(#[serde_as(as = "serde_with::Map<_, _>")] Vec<(String, Listing)>);

impl Listings {
    pub fn of(source: &str, listing: Listing) -> Self {
        Self(vec![(source.into(), listing)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(String, Listing)> {
        self.0.iter()
    }

    pub fn insert(&mut self, source: &str, listing: Listing) {
        self.remove(source);
        self.0.insert(self.0.partition_point(|(name, _)| name.as_str() < source), (source.into(), listing));
    }

    pub fn remove(&mut self, source: &str) -> Option<Listing> {
        Some(self.0.remove(self.0.iter().position(|(name, _)| name == source)?).1)
    }
}

impl Listing {
    /// This listing, with what it leaves out taken from what was known.
    pub fn over(self, known: &Self) -> Self {
        let known = known.clone();
        Self {
            confidence: self.confidence.or(known.confidence),
            reason: self.reason.or(known.reason),
            first_seen: self.first_seen.or(known.first_seen),
            last_seen: self.last_seen.or(known.last_seen),
            tags: self.tags.or(known.tags),
            publishers: self.publishers.or(known.publishers),
            source_count: self.source_count.or(known.source_count),
            extra: known.extra.into_iter().chain(self.extra).collect(),
        }
    }

    /// The bytes that it takes to give a copy to each of so many values.
    pub fn size_for(&self, values: usize) -> usize {
        serde_json::to_vec(self).map_or(usize::MAX, |json| json.len().saturating_mul(values))
    }

    /// Joins two reports of one value. The text comes from the more confident, and from `self` on a tie.
    pub fn join(self, other: Self) -> Self {
        let (best, rest) = if other.confidence > self.confidence { (other, self) } else { (self, other) };
        Self {
            first_seen: best.first_seen.into_iter().chain(rest.first_seen).min(),
            last_seen: best.last_seen.max(rest.last_seen),
            tags: union(&best.tags, &rest.tags),
            publishers: union(&best.publishers, &rest.publishers),
            source_count: best.source_count.max(rest.source_count),
            ..best.over(&rest)
        }
    }
}

fn union(a: &Option<Vec<String>>, b: &Option<Vec<String>>) -> Option<Vec<String>> {
    let mut all: Vec<String> = a.iter().chain(b).flatten().cloned().collect();
    all.sort();
    all.dedup();
    (a.is_some() || b.is_some()).then_some(all)
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Indicator {
    #[serde(rename = "type")]
    pub kind: IndicatorType,
    pub value: String,
    pub confidence: Option<Confidence>,
    pub active: bool,
    /// Why it must not be blocked.
    pub protected: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub historical: bool,
    pub reason: Option<String>,
    pub first_seen: Option<Time>,
    pub last_seen: Option<Time>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub publishers: Vec<String>,
    pub source_count: Option<u32>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

impl Indicator {
    /// The record for a value with these listings, or `None` if nobody lists it.
    pub fn entry(
        value: Observable,
        listings: Listings,
        protected: Option<String>,
        historical: bool,
    ) -> Option<Entry> {
        let Listings(mut listings) = listings;
        let sources = listings.iter_mut().map(|(source, _)| std::mem::take(source)).collect();
        let listing = listings.into_iter().map(|(_, listing)| listing).reduce(Listing::join)?;
        let indicator = Self {
            kind: value.kind,
            value: value.value,
            confidence: listing.confidence,
            active: protected.is_none() && !historical,
            protected,
            historical,
            reason: listing.reason,
            first_seen: listing.first_seen,
            last_seen: listing.last_seen,
            tags: listing.tags.unwrap_or_default(),
            publishers: listing.publishers.unwrap_or_default(),
            source_count: listing.source_count,
            extra: listing.extra,
        };
        Some(Entry { sources, customer: None, record: Record::Indicator(Box::new(indicator)) })
    }

    pub fn observable(&self) -> Observable {
        Observable { kind: self.kind, value: self.value.clone() }
    }

    pub(super) fn compare(&self, after: &Self, previous: &mut Previous) {
        previous.note("confidence", &self.confidence, &after.confidence);
        previous.note("tags", &self.tags, &after.tags);
        previous.note("active", &self.active, &after.active);
        // A reworded reason for the same protection is no change.
        if self.protected.is_some() != after.protected.is_some() {
            previous.note("protected", &self.protected, &after.protected);
        }
    }
}
