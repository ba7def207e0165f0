//! An indicator: what each source says about a value, and the one record that is made from that.
//!
//! Its standing says whether it is live, removed, or historical, which means known only from a backfill.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{
    AddressSet, Entry, Extra, IndicatorType, Listing, Listings, Observable, Previous, Record, Time, Tlp,
    parse_network,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Confidence {
    Low,
    Medium,
    High,
}

/// Whether any source lists an indicator now.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, EnumString, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Standing {
    Live,
    /// Only a backfill has found the indicator, so it is never blocked.
    Historical,
    /// No source lists the indicator any more. It is kept for a while, so that it can be explained.
    Removed,
}

/// How much of a value must not be blocked. The order of the variants is part of the store's format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Protected {
    #[default]
    No,
    /// The whole value is protected, for this reason.
    Wholly(String),
    /// The value is a range, and these addresses and ranges inside it are protected.
    Partly(Vec<String>),
}

impl Protected {
    /// Whether this protects anything that `other` does not.
    pub fn exceeds(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::No, _) | (_, Self::Wholly(_)) => false,
            (Self::Partly(parts), Self::Partly(others)) => {
                let kept: AddressSet = others.iter().filter_map(|part| parse_network(part)).collect();
                parts.iter().filter_map(|part| parse_network(part)).any(|part| !kept.covers(part))
            }
            _ => true,
        }
    }

    /// Returns why the whole value is protected, if it is.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Wholly(reason) => Some(reason),
            _ => None,
        }
    }

    pub fn into_reason(self) -> Option<String> {
        self.reason().map(Into::into)
    }

    /// Whether both protect the same addresses or value, perhaps for different reasons.
    pub fn has_same_extent_as(&self, other: &Self) -> bool {
        self == other || self.reason().is_some() && other.reason().is_some()
    }

    /// Returns what may be blocked of a range.
    pub fn cut_from(&self, range: IpNet) -> Vec<IpNet> {
        match self {
            Self::No => vec![range],
            Self::Wholly(_) => Vec::new(),
            Self::Partly(parts) => {
                parts.iter().filter_map(|part| parse_network(part)).collect::<AddressSet>().cut_from(range)
            }
        }
    }
}

impl From<Option<String>> for Protected {
    fn from(reason: Option<String>) -> Self {
        reason.map_or(Self::No, Self::Wholly)
    }
}

/// Everything that is known about one value.
#[derive(Clone, Debug, PartialEq)]
pub struct IndicatorState {
    pub standing: Standing,
    /// A removed indicator keeps the listings that it had last.
    pub listings: Listings,
    pub protected: Protected,
    /// See [`Indicator::covered_by`].
    pub covered_by: Vec<String>,
}

impl IndicatorState {
    /// Returns `None` if the state has no listing.
    pub fn into_entry(self, value: Observable) -> Option<Entry> {
        let mut entry =
            Indicator::entry(value, self.listings, self.protected, self.standing == Standing::Historical)?;
        if let Record::Indicator(indicator) = &mut entry.record {
            indicator.covered_by = self.covered_by;
        }
        Some(entry)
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
    /// The protected parts of a range, whose other addresses may be blocked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub excluded: Vec<String>,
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
    /// The strictest marking among the tags.
    pub tlp: Option<Tlp>,
    /// The title and the address of a report that names the indicator.
    pub report_title: Option<String>,
    pub report_url: Option<String>,
    /// The sources that list a range which holds this value, or a parent of this name. It is kept only while a
    /// filter has `min_sources`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub covered_by: Vec<String>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

impl Indicator {
    /// Makes the record for a value with these listings. Returns `None` if there is no listing.
    pub fn entry(
        value: Observable,
        listings: Listings,
        protected: Protected,
        historical: bool,
    ) -> Option<Entry> {
        let (sources, listing) = listings.join()?;
        let indicator = Self::new(value, listing, protected, historical);
        Some(Entry { sources, customer: None, record: Record::Indicator(Box::new(indicator)) })
    }

    /// `listing` is the join of all the value's listings.
    pub fn new(value: Observable, mut listing: Listing, protected: Protected, historical: bool) -> Self {
        let mut take_text = |key| match listing.extra.remove(key)? {
            serde_json::Value::String(text) => Some(text),
            _ => None,
        };
        let (report_title, report_url) = (take_text(Listing::REPORT_TITLE), take_text(Listing::REPORT_URL));
        let mut indicator = Self {
            kind: value.kind,
            value: value.value,
            confidence: listing.confidence,
            active: false,
            protected: None,
            excluded: Vec::new(),
            historical,
            reason: listing.reason,
            first_seen: listing.first_seen,
            last_seen: listing.last_seen,
            tlp: listing.tags.as_deref().and_then(Tlp::strictest_in),
            report_title,
            report_url,
            tags: listing.tags.unwrap_or_default(),
            publishers: listing.publishers.unwrap_or_default(),
            source_count: listing.source_count,
            covered_by: Vec::new(),
            extra: listing.extra,
        };
        indicator.set_protection(protected);
        indicator
    }

    pub fn set_protection(&mut self, protected: Protected) {
        (self.protected, self.excluded) = match protected {
            Protected::No => (None, Vec::new()),
            Protected::Wholly(reason) => (Some(reason), Vec::new()),
            Protected::Partly(parts) => (None, parts),
        };
        self.active = self.protected.is_none() && !self.historical;
    }

    pub fn protection(&self) -> Protected {
        if self.excluded.is_empty() {
            self.protected.clone().into()
        } else {
            Protected::Partly(self.excluded.clone())
        }
    }

    /// Returns the join of the listings that this record was made from.
    pub fn to_listing(&self) -> Listing {
        let mut extra = self.extra.clone();
        for (key, text) in
            [(Listing::REPORT_TITLE, &self.report_title), (Listing::REPORT_URL, &self.report_url)]
        {
            extra.extend(text.clone().map(|text| (key.into(), text.into())));
        }
        Listing {
            confidence: self.confidence,
            reason: self.reason.clone(),
            first_seen: self.first_seen,
            last_seen: self.last_seen,
            tags: (!self.tags.is_empty()).then(|| self.tags.clone()),
            publishers: (!self.publishers.is_empty()).then(|| self.publishers.clone()),
            source_count: self.source_count,
            extra,
        }
    }

    /// Counts `sources`, which list the value itself, and the other sources that cover it.
    pub fn agreeing_sources(&self, sources: &[String]) -> usize {
        sources.len() + self.covered_by.iter().filter(|source| !sources.contains(source)).count()
    }

    pub fn observable(&self) -> Observable {
        Observable { kind: self.kind, value: self.value.clone() }
    }

    pub(super) fn compare(&self, after: &Self, previous: &mut Previous) {
        previous.note("confidence", &self.confidence, &after.confidence);
        previous.note("tags", &self.tags, &after.tags);
        previous.note("active", &self.active, &after.active);
        previous.note("excluded", &self.excluded, &after.excluded);
        // A reworded reason for the same protection is no change.
        if self.protected.is_some() != after.protected.is_some() {
            previous.note("protected", &self.protected, &after.protected);
        }
    }
}
