//! A listing is what one source says about one indicator.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Confidence, Extra, Time};

/// A field is `None` if the source did not give it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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

/// What a feed's row says about its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RowStatus<L = Listing> {
    Listed(L),
    FalsePositive,
    /// The row is bad, but its value could be read, so the value is not absent from the feed.
    Unreadable,
    /// The row's own expiry, or the source's `max_age`, has passed, or the row is not valid yet.
    Expired,
    /// The row is an exception, which overrules any other row for its value.
    Exempt,
}

impl<L> RowStatus<L> {
    pub fn try_map<M, E>(self, convert: impl FnOnce(L) -> Result<M, E>) -> Result<RowStatus<M>, E> {
        Ok(match self {
            Self::Listed(listing) => RowStatus::Listed(convert(listing)?),
            Self::FalsePositive => RowStatus::FalsePositive,
            Self::Unreadable => RowStatus::Unreadable,
            Self::Expired => RowStatus::Expired,
            Self::Exempt => RowStatus::Exempt,
        })
    }
}

impl Listing {
    /// Returns how many independent parties have named the value, if the feed tells.
    pub fn reports(&self) -> Option<u32> {
        let publishers = self.publishers.as_ref().map(|publishers| publishers.len() as u32);
        self.source_count.max(publishers.filter(|count| *count > 0))
    }

    /// Few listings name a report, so its title and address are kept in `extra`, under these keys.
    pub const REPORT_TITLE: &str = "report_title";
    pub const REPORT_URL: &str = "report_url";
    /// The names of the sources from which another iocsync has the value.
    pub const HUB_SOURCES: &str = "hub_sources";

    pub fn add_tag(&mut self, tag: String) {
        let tags = self.tags.get_or_insert_default();
        if !tags.contains(&tag) {
            tags.push(tag);
            tags.sort();
        }
    }

    /// Returns this listing, with the fields that it leaves out taken from `known`.
    pub fn over(self, known: &Self) -> Self {
        let mut extra = self.extra;
        for (name, value) in &known.extra {
            if !extra.contains_key(name) {
                extra.insert(name.clone(), value.clone());
            }
        }
        Self {
            confidence: self.confidence.or(known.confidence),
            reason: self.reason.or_else(|| known.reason.clone()),
            first_seen: self.first_seen.or(known.first_seen),
            last_seen: self.last_seen.or(known.last_seen),
            tags: self.tags.or_else(|| known.tags.clone()),
            publishers: self.publishers.or_else(|| known.publishers.clone()),
            source_count: self.source_count.or(known.source_count),
            extra,
        }
    }

    /// Whether this listing gives every field that `known` gives, so that [`Self::over`] would add nothing.
    pub fn covers(&self, known: &Self) -> bool {
        self.confidence.is_some() >= known.confidence.is_some()
            && self.reason.is_some() >= known.reason.is_some()
            && self.first_seen.is_some() >= known.first_seen.is_some()
            && self.last_seen.is_some() >= known.last_seen.is_some()
            && self.tags.is_some() >= known.tags.is_some()
            && self.publishers.is_some() >= known.publishers.is_some()
            && self.source_count.is_some() >= known.source_count.is_some()
            && known.extra.keys().all(|name| self.extra.contains_key(name))
    }

    pub fn equals_apart_from_last_seen(&self, other: &Self) -> bool {
        let Self { confidence, reason, first_seen, last_seen: _, tags, publishers, source_count, extra } =
            self;
        *confidence == other.confidence
            && *reason == other.reason
            && *first_seen == other.first_seen
            && *tags == other.tags
            && *publishers == other.publishers
            && *source_count == other.source_count
            && *extra == other.extra
    }

    /// Returns how many bytes it takes to give a copy of this listing to each of `values` values.
    pub fn size_for(&self, values: usize) -> usize {
        serde_json::to_vec(self).map_or(usize::MAX, |json| json.len().saturating_mul(values))
    }

    /// Joins two listings of one value. The text comes from the more confident one, and from `self` on a tie.
    pub fn join(mut self, other: Self) -> Self {
        self.absorb(&other);
        self
    }

    /// Does what [`Self::join`] does, and copies only what `other` adds.
    fn absorb(&mut self, other: &Self) {
        let is_outranked = other.confidence > self.confidence;
        if other.reason.is_some() && (is_outranked || self.reason.is_none()) {
            self.reason.clone_from(&other.reason);
        }
        for (name, value) in &other.extra {
            if is_outranked || !self.extra.contains_key(name) {
                self.extra.insert(name.clone(), value.clone());
            }
        }
        self.confidence = self.confidence.max(other.confidence);
        self.first_seen = self.first_seen.into_iter().chain(other.first_seen).min();
        self.last_seen = self.last_seen.max(other.last_seen);
        self.source_count = self.source_count.max(other.source_count);
        unite(&mut self.tags, &other.tags);
        unite(&mut self.publishers, &other.publishers);
    }
}

/// Adds `more` to `all`, which is left sorted and without repeats.
fn unite(all: &mut Option<Vec<String>>, more: &Option<Vec<String>>) {
    if more.is_some() && all != more {
        all.get_or_insert_default().extend(more.iter().flatten().cloned());
    }
    if let Some(all) = all.as_mut().filter(|all| all.len() > 1) {
        all.sort();
        all.dedup();
    }
}

/// The listings of one indicator, in the order of their sources' names. There are few, so a vector beats a map. Many
/// values have the same listing, and share it.
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listings(#[serde_as(as = "serde_with::Map<_, _>")] Vec<(Arc<str>, Arc<Listing>)>);

/// The parts of an indicator's listings that filters and lists test.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub confidence: Option<Confidence>,
    pub tags: Vec<String>,
    /// How many independent parties have named the value, if a feed tells.
    pub source_count: Option<u32>,
}

/// The sources must be distinct.
impl FromIterator<(Arc<str>, Arc<Listing>)> for Listings {
    fn from_iter<I: IntoIterator<Item = (Arc<str>, Arc<Listing>)>>(listings: I) -> Self {
        let mut listings = Vec::from_iter(listings);
        listings.sort_by(|(first, _), (second, _)| first.cmp(second));
        Self(listings)
    }
}

impl Listings {
    pub fn of(source: &str, listing: Listing) -> Self {
        Self(vec![(source.into(), listing.into())])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Listing)> {
        self.0.iter().map(|(source, listing)| (&**source, &**listing))
    }

    /// Returns where a source's listing is, or else where it belongs.
    pub fn position(&self, source: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(name, _)| (**name).cmp(source))
    }

    pub fn get(&self, source: &str) -> Option<&Listing> {
        Some(&self.0[self.position(source).ok()?].1)
    }

    pub fn insert(&mut self, source: &str, listing: Listing) {
        match self.position(source) {
            Ok(position) => self.0[position].1 = listing.into(),
            Err(position) => self.0.insert(position, (source.into(), listing.into())),
        }
    }

    pub fn remove(&mut self, source: &str) -> Option<Listing> {
        Some(Arc::unwrap_or_clone(self.0.remove(self.position(source).ok()?).1))
    }

    /// Returns the sources' names and the join of their listings, or `None` if there is no listing.
    pub fn join(self) -> Option<(Vec<String>, Listing)> {
        let sources = self.0.iter().map(|(source, _)| String::from(&**source)).collect();
        let mut listings = self.0.into_iter().map(|(_, listing)| listing);
        let mut joined = Arc::unwrap_or_clone(listings.next()?);
        listings.for_each(|listing| joined.absorb(&listing));
        Some((sources, joined))
    }

    pub fn last_seen(&self) -> Option<Time> {
        self.0.iter().filter_map(|(_, listing)| listing.last_seen).max()
    }

    /// Gives the same values as [`Self::join`], without copying the text that no filter tests.
    pub fn summary(&self) -> Summary {
        let (mut summary, mut tags, mut publishers) = (Summary::default(), None, None);
        for (index, (_, listing)) in self.0.iter().enumerate() {
            summary.confidence = summary.confidence.max(listing.confidence);
            summary.source_count = summary.source_count.max(listing.source_count);
            for (all, names) in [(&mut tags, &listing.tags), (&mut publishers, &listing.publishers)] {
                if index == 0 { all.clone_from(names) } else { unite(all, names) }
            }
        }
        let publishers = publishers.map(|names| names.len() as u32).filter(|count| *count > 0);
        Summary {
            tags: tags.unwrap_or_default(),
            source_count: summary.source_count.max(publishers),
            ..summary
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn listing() -> impl Strategy<Value = Listing> {
        let confidence = prop::option::of(prop::sample::select(vec![Confidence::Low, Confidence::High]));
        let names = || prop::option::of(prop::collection::vec("[a-c]", 0..3));
        (confidence, prop::option::of("[xy]"), names(), names(), prop::option::of(0..4u32)).prop_map(
            |(confidence, reason, tags, publishers, source_count)| Listing {
                confidence,
                reason,
                tags,
                publishers,
                source_count,
                ..Listing::default()
            },
        )
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn the_summary_agrees_with_the_join(each in prop::collection::vec(listing(), 1..4)) {
            let mut listings = Listings::default();
            for (source, listing) in ["a", "b", "c"].into_iter().zip(each) {
                listings.insert(source, listing);
            }
            let (_, joined) = listings.clone().join().unwrap();
            prop_assert_eq!(listings.summary(), Listings::of("all", joined).summary());
        }

        #[test]
        fn a_listing_covers_another_exactly_if_it_takes_nothing_from_it(new in listing(), known in listing()) {
            prop_assert_eq!(new.covers(&known), new.clone().over(&known) == new);
        }
    }
}
