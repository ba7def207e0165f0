//! One table of a filter, and how each of its conditions tests a record.

use std::num::NonZeroUsize;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::model::vulnerability::tenth;
use crate::model::watchlist::{Watchlist, vendor_key, words};
use crate::model::{
    Action, Confidence, Entry, Indicator, IndicatorType, Kind, Record, Severity, Tlp, Victim, Vulnerability,
    country_code,
};

/// Every condition that is set must hold. A record that lacks a field fails the conditions on it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct Conditions {
    /// The record's kind. `health`, `audit` and [`sighting`](events.md#sightings) must be asked for.
    pub kinds: Option<Vec<Kind>>,
    /// The event's action, as this sink sees it. Not for lists.
    pub actions: Option<Vec<Action>>,
    /// Whether the event comes from a backfill. Not for lists.
    pub backfill: Option<bool>,
    /// The record's source.
    pub sources: Option<Vec<String>>,
    /// The record's managed customer, by id.
    pub customers: Option<Vec<u64>>,
    /// Text in the record's value, name, tags, vendors, products or description, but not its `reason`.
    pub keywords: Option<Vec<String>>,
    /// The [watchlists](alerts.md#watchlists) that a victim or a CVE must match.
    pub watchlists: Option<Vec<String>>,
    /// Whether a watched product's version may be [affected](alerts.md#products). It needs `watchlists`.
    pub affected: Option<bool>,
    /// The config fills this in, so that the store keeps it with the filter.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(test, schemars(skip))]
    pub loaded_watchlists: Vec<Watchlist>,
    /// The record's strictest allowed [marking](events.md#tlp). Unmarked records pass.
    pub max_tlp: Option<Tlp>,
    /// A filter that the record must fail, without `actions`, `backfill`, `min_sources` or `not`. It narrows no kinds:
    /// `not = { tags = ["tor"] }` admits every CVE.
    #[serde(default, deserialize_with = "negated")]
    #[cfg_attr(test, schemars(with = "Option<super::Filter>"))]
    pub not: Option<Vec<Conditions>>,

    /// Whether an indicator is [active](events.md#records).
    pub active: Option<bool>,
    /// An indicator's type.
    pub types: Option<Vec<IndicatorType>>,
    /// An indicator's lowest confidence.
    pub min_confidence: Option<Confidence>,
    /// An indicator's tags. `emotet` matches `malware:Emotet`.
    pub tags: Option<Vec<String>>,
    /// The fewest sources that must [agree](feeds.md#agreement) on an indicator.
    pub min_sources: Option<NonZeroUsize>,

    /// A CVE's lowest CVSS score: v3, or else v4.
    #[serde(default, deserialize_with = "cvss")]
    #[cfg_attr(test, schemars(range(min = 0, max = 10)))]
    pub min_cvss: Option<f64>,
    /// A CVE's lowest severity.
    pub min_severity: Option<Severity>,
    /// A CVE's lowest EPSS score, in whole tenths such as `0.3`.
    #[serde(default, deserialize_with = "epss")]
    #[cfg_attr(test, schemars(range(min = 0, max = 1)))]
    pub min_epss: Option<f64>,
    /// Whether a CVE is in the KEV catalogue.
    pub kev: Option<bool>,
    /// Whether a CVE has a public exploit.
    pub exploit: Option<bool>,
    /// Whether ransomware is known to use a CVE.
    pub ransomware: Option<bool>,
    /// A CVE's vendors. `Palo Alto` matches `paloaltonetworks`.
    pub vendors: Option<Vec<String>>,
    /// A CVE's products, ignoring case, spacing and punctuation.
    pub products: Option<Vec<String>>,

    /// The ransomware group that claims a victim.
    pub groups: Option<Vec<String>>,
    /// A victim's country, by code or English name.
    #[cfg_attr(test, schemars(with = "Option<Vec<String>>"))]
    pub countries: Option<Vec<Country>>,
    /// A victim's sector, as the service spells it.
    pub sectors: Option<Vec<String>>,

    /// A threat's lowest score, a multiple of 10.
    #[serde(default, deserialize_with = "tens")]
    #[cfg_attr(test, schemars(range(max = 100), extend("multipleOf" = 10)))]
    pub min_threat_score: Option<u8>,

    /// The `site` of a sighting's log.
    pub sites: Option<Vec<String>>,
    /// Whether the indicator's address opened all of a sighting's contacts.
    pub inbound: Option<bool>,
    /// Whether all of a sighting's contacts are known to be blocked.
    pub blocked: Option<bool>,
}

impl Conditions {
    pub fn admit(&self, entry: &Entry) -> bool {
        self.admit_kind(entry.record.kind())
            && self.admit_fields(entry)
            && !self.not.iter().flatten().any(|table| table.exclude(entry))
    }

    /// Whether the table, as part of a `not`, keeps a record out. There, an opt-in kind need not be named.
    fn exclude(&self, entry: &Entry) -> bool {
        let kind = entry.record.kind();
        self.kinds.as_ref().map_or_else(|| self.apply_to(kind), |kinds| kinds.contains(&kind))
            && self.admit_fields(entry)
    }

    fn admit_fields(&self, entry: &Entry) -> bool {
        let is_watched = || {
            let Some(wanted) = self.affected else {
                return self.loaded_watchlists.iter().any(|list| !list.find(&entry.record).is_empty());
            };
            let matches = self.loaded_watchlists.iter().flat_map(|list| list.matches(&entry.record));
            matches.map(|matched| matched.may_be_affected()).max() == Some(wanted)
        };
        self.max_tlp.is_none_or(|most| entry.record.tlp() <= Some(most))
            && unset_or_any(&self.sources, |name| entry.sources.contains(name))
            && unset_or_any(&self.customers, |id| entry.customer == Some(*id))
            && unset_or_any(&self.keywords, |word| mentions(&entry.record, word))
            && match &entry.record {
                Record::Indicator(indicator) => self.admit_indicator(indicator, &entry.sources),
                Record::Vulnerability(cve) => self.admit_vulnerability(cve),
                Record::Victim(victim) => self.admit_victim(victim),
                Record::Threat(threat) => {
                    threat.score_in_tens() >= self.min_threat_score.map(|score| score / 10)
                }
                Record::Sighting(sighting) => {
                    unset_or_any(&self.sites, |site| sighting.site.as_ref() == Some(site))
                        && unset_or_equal(self.inbound, sighting.inbound)
                        && unset_or_equal(self.blocked, sighting.blocked == Some(true))
                }
                Record::Alert(_) | Record::Exposure(_) | Record::Health(_) | Record::Audit(_) => true,
            }
            && (self.watchlists.is_none() || is_watched())
    }

    /// Without `kinds`, only the kinds that the conditions name are admitted.
    pub fn admit_kind(&self, kind: Kind) -> bool {
        if let Some(kinds) = &self.kinds {
            return kinds.contains(&kind);
        }
        if kind.is_opt_in() { self.tests_fields_of(kind) } else { self.apply_to(kind) }
    }

    /// Whether a condition is on a field of this kind, or none is on a field of any particular kind.
    fn apply_to(&self, kind: Kind) -> bool {
        let testable = [Kind::Indicator, Kind::Vulnerability, Kind::Victim, Kind::Threat, Kind::Sighting];
        self.tests_fields_of(kind) || !testable.into_iter().any(|kind| self.tests_fields_of(kind))
    }

    /// Whether a condition is set on a field that only this kind of record has.
    fn tests_fields_of(&self, kind: Kind) -> bool {
        if self.loaded_watchlists.iter().any(|list| list.kind == kind) {
            return true;
        }
        match kind {
            Kind::Indicator => {
                self.active.is_some()
                    || self.types.is_some()
                    || self.min_confidence.is_some()
                    || self.tags.is_some()
                    || self.min_sources.is_some()
            }
            Kind::Vulnerability => {
                self.min_cvss.is_some()
                    || self.min_severity.is_some()
                    || self.min_epss.is_some()
                    || self.kev.is_some()
                    || self.exploit.is_some()
                    || self.ransomware.is_some()
                    || self.vendors.is_some()
                    || self.products.is_some()
            }
            Kind::Victim => self.groups.is_some() || self.countries.is_some() || self.sectors.is_some(),
            Kind::Threat => self.min_threat_score.is_some(),
            Kind::Sighting => self.sites.is_some() || self.inbound.is_some() || self.blocked.is_some(),
            Kind::Alert | Kind::Exposure | Kind::Health | Kind::Audit => false,
        }
    }

    fn admit_indicator(&self, indicator: &Indicator, sources: &[String]) -> bool {
        unset_or_equal(self.active, indicator.active)
            && unset_or_any(&self.types, |kind| *kind == indicator.kind)
            && indicator.confidence >= self.min_confidence
            && self.min_sources.is_none_or(|least| indicator.agreeing_sources(sources) >= least.get())
            && unset_or_any(&self.tags, |wanted| indicator.tags.iter().any(|tag| tag_is(tag, wanted)))
    }

    fn admit_vulnerability(&self, cve: &Vulnerability) -> bool {
        cve.score() >= self.min_cvss
            && cve.severity() >= self.min_severity
            && cve.epss_score.map_or(0, tenth) >= self.min_epss.map_or(0, tenth)
            && unset_or_equal(self.kev, cve.is_kev())
            && unset_or_equal(self.exploit, cve.is_exploited())
            && unset_or_equal(self.ransomware, cve.is_used_by_ransomware())
            && unset_or_any(&self.vendors, |wanted| {
                cve.vendors().iter().any(|vendor| same_vendor(vendor, wanted))
            })
            && unset_or_any(&self.products, |wanted| {
                cve.products().iter().any(|name| same_product(name, wanted))
            })
    }

    fn admit_victim(&self, victim: &Victim) -> bool {
        names_any(&self.groups, victim.group.as_slice())
            && names_any(&self.sectors, victim.sector.as_slice())
            && unset_or_any(&self.countries, |Country(code)| victim.country.as_ref() == Some(code))
    }
}

/// Whether a condition that names several values is unset, or one of its values passes the test.
pub(super) fn unset_or_any<T>(wanted: &Option<Vec<T>>, test: impl Fn(&T) -> bool) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted.iter().any(test))
}

/// Whether a condition that is true or false is unset, or holds.
pub(super) fn unset_or_equal(wanted: Option<bool>, actual: bool) -> bool {
    wanted.is_none_or(|wanted| wanted == actual)
}

fn names_any(wanted: &Option<Vec<String>>, names: &[String]) -> bool {
    unset_or_any(wanted, |wanted| names.iter().any(|name| same_name(name, wanted)))
}

pub(super) fn same_vendor(a: &str, b: &str) -> bool {
    vendor_key(a) == vendor_key(b)
}

pub(super) fn same_product(a: &str, b: &str) -> bool {
    words(a).concat() == words(b).concat()
}

/// Case does not count, and an underscore is a space.
pub(super) fn same_name(a: &str, b: &str) -> bool {
    let fold = |c: char| if c == '_' { ' ' } else { c }.to_lowercase();
    a.chars().flat_map(fold).eq(b.chars().flat_map(fold))
}

/// `emotet` matches the tag `malware:Emotet`, and so does `malware:emotet`.
pub(super) fn tag_is(tag: &str, wanted: &str) -> bool {
    same_name(tag, wanted) || tag.split_once(':').is_some_and(|(_, value)| same_name(value, wanted))
}

fn mentions(record: &Record, word: &str) -> bool {
    let word = word.to_lowercase();
    let found = |text: &str| text.to_lowercase().contains(&word);
    let any = |texts: &[String]| texts.iter().any(|text| found(text));
    found(record.title())
        || match record {
            // An indicator's reason is reworded between polls, and would move it in and out of lists.
            Record::Indicator(indicator) => any(&indicator.tags),
            Record::Vulnerability(cve) => {
                any(cve.vendors()) || any(cve.products()) || any(cve.description.as_slice())
            }
            _ => record.description().is_some_and(found),
        }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Country(String);

impl TryFrom<String> for Country {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        country_code(&text)
            .map(|code| Self(code.into()))
            .ok_or("expected a country's two-letter code or English name")
    }
}

fn negated<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<Conditions>>, D::Error> {
    let tables = Vec::<Conditions>::deserialize(deserializer)?;
    for table in &tables {
        if *table == Conditions::default() {
            return Err(de::Error::custom("an empty table would keep every record out"));
        }
        if table.actions.is_some()
            || table.backfill.is_some()
            || table.min_sources.is_some()
            || table.not.is_some()
        {
            return Err(de::Error::custom("cannot have `actions`, `backfill`, `min_sources` or `not`"));
        }
    }
    Ok(Some(tables))
}

fn cvss<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    let score = f64::deserialize(deserializer)?;
    (0.0..=10.0)
        .contains(&score)
        .then_some(Some(score))
        .ok_or_else(|| de::Error::custom("expected a score from 0 to 10"))
}

fn epss<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    let score = f64::deserialize(deserializer)?;
    let whole_tenth = (0.0..=1.0).contains(&score) && (f64::from(tenth(score)) / 10.0 - score).abs() < 1e-9;
    whole_tenth
        .then_some(Some(score))
        .ok_or_else(|| de::Error::custom("expected a tenth from 0 to 1, such as 0.3"))
}

fn tens<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    let score = u8::deserialize(deserializer)?;
    (score <= 100 && score % 10 == 0)
        .then_some(Some(score))
        .ok_or_else(|| de::Error::custom("expected a multiple of 10 up to 100"))
}
