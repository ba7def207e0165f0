//! An indicator: what each source says about a value, and the one record that is made from that.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{Entry, Extra, IndicatorType, Listing, Listings, Observable, Previous, Record, Time};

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

/// Whether any source lists an indicator now.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, EnumString, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    Live,
    /// Only a backfill has found the indicator, so it is never blocked.
    Historical,
    /// No source lists the indicator any more. It is kept for a while, so that it can be explained.
    Removed,
}

/// Everything that is known about one value.
#[derive(Clone, Debug, PartialEq)]
pub struct IndicatorState {
    pub standing: Standing,
    /// A removed indicator keeps the listings that it had last.
    pub listings: Listings,
    /// The reason why the value must not be blocked.
    pub protected: Option<String>,
}

impl IndicatorState {
    /// Returns `None` if the state has no listing.
    pub fn into_entry(self, value: Observable) -> Option<Entry> {
        Indicator::entry(value, self.listings, self.protected, self.standing == Standing::Historical)
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Indicator {
    #[serde(rename = "type")]
    pub kind: IndicatorType,
    pub value: String,
    pub confidence: Option<Confidence>,
    pub active: bool,
    /// The reason why the value must not be blocked.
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
    /// Makes the record for a value with these listings. Returns `None` if there is no listing.
    pub fn entry(
        value: Observable,
        listings: Listings,
        protected: Option<String>,
        historical: bool,
    ) -> Option<Entry> {
        let (sources, listing) = listings.join()?;
        let indicator = Self::new(value, listing, protected, historical);
        Some(Entry { sources, customer: None, record: Record::Indicator(Box::new(indicator)) })
    }

    /// `listing` is the join of all the value's listings.
    pub fn new(value: Observable, listing: Listing, protected: Option<String>, historical: bool) -> Self {
        Self {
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
        }
    }

    /// Returns the join of the listings that this record was made from.
    pub fn to_listing(&self) -> Listing {
        Listing {
            confidence: self.confidence,
            reason: self.reason.clone(),
            first_seen: self.first_seen,
            last_seen: self.last_seen,
            tags: (!self.tags.is_empty()).then(|| self.tags.clone()),
            publishers: (!self.publishers.is_empty()).then(|| self.publishers.clone()),
            source_count: self.source_count,
            extra: self.extra.clone(),
        }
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
