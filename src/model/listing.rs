//! A listing is what one source says about one indicator.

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

fn union(first: &Option<Vec<String>>, second: &Option<Vec<String>>) -> Option<Vec<String>> {
    if first.is_none() && second.is_none() {
        return None;
    }
    let mut all: Vec<String> = first.iter().chain(second).flatten().cloned().collect();
    all.sort();
    all.dedup();
    Some(all)
}

/// The listings of one indicator, in the order of their sources' names. There are few, so a vector beats a map.
#[serde_with::serde_as]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listings(#[serde_as(as = "serde_with::Map<_, _>")] Vec<(String, Listing)>);

/// The parts of an indicator's listings that filters and lists test.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub confidence: Option<Confidence>,
    pub tags: Vec<String>,
    /// How many independent parties have named the value, if a feed tells.
    pub source_count: Option<u32>,
}

/// The sources must be distinct.
impl FromIterator<(String, Listing)> for Listings {
    fn from_iter<I: IntoIterator<Item = (String, Listing)>>(listings: I) -> Self {
        let mut listings = Vec::from_iter(listings);
        listings.sort_by(|(first, _), (second, _)| first.cmp(second));
        Self(listings)
    }
}

impl Listings {
    pub fn of(source: &str, listing: Listing) -> Self {
        Self(vec![(source.into(), listing)])
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(String, Listing)> {
        self.0.iter()
    }

    pub fn get(&self, source: &str) -> Option<&Listing> {
        self.0.iter().find(|(name, _)| name == source).map(|(_, listing)| listing)
    }

    pub fn get_mut(&mut self, source: &str) -> Option<&mut Listing> {
        self.0.iter_mut().find(|(name, _)| name == source).map(|(_, listing)| listing)
    }

    pub fn insert(&mut self, source: &str, listing: Listing) {
        match self.0.binary_search_by(|(name, _)| name.as_str().cmp(source)) {
            Ok(position) => self.0[position].1 = listing,
            Err(position) => {
                self.0.reserve_exact(1);
                self.0.insert(position, (source.into(), listing));
            }
        }
    }

    pub fn remove(&mut self, source: &str) -> Option<Listing> {
        let position = self.0.iter().position(|(name, _)| name == source)?;
        Some(self.0.remove(position).1)
    }

    /// Returns the sources' names and the join of their listings, or `None` if there is no listing.
    pub fn join(mut self) -> Option<(Vec<String>, Listing)> {
        let sources = self.0.iter_mut().map(|(source, _)| std::mem::take(source)).collect();
        let joined = self.0.into_iter().map(|(_, listing)| listing).reduce(Listing::join)?;
        Some((sources, joined))
    }

    pub fn last_seen(&self) -> Option<Time> {
        self.0.iter().filter_map(|(_, listing)| listing.last_seen).max()
    }

    /// Gives the same values as [`Self::join`], without copying the text that no filter tests.
    pub fn summary(&self) -> Summary {
        let listings = || self.0.iter().map(|(_, listing)| listing);
        let joined = |field: fn(&Listing) -> &Option<Vec<String>>| {
            let each = listings().map(|listing| field(listing).clone());
            each.reduce(|all, next| union(&all, &next)).flatten().unwrap_or_default()
        };
        let publishers = joined(|listing| &listing.publishers).len() as u32;
        let stated = listings().filter_map(|listing| listing.source_count).max();
        Summary {
            confidence: listings().filter_map(|listing| listing.confidence).max(),
            tags: joined(|listing| &listing.tags),
            source_count: stated.max((publishers > 0).then_some(publishers)),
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
