//! The one filter that sinks, lists and exports share.

use std::num::NonZeroUsize;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::vulnerability::tenth;
use super::{
    Action, Confidence, Entry, Indicator, IndicatorType, Kind, Record, Severity, Victim, Vulnerability,
    country_code,
};

/// A filter admits what any of its tables admits. With no table it admits every kind that is not opt-in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Filter(Vec<Conditions>);

/// The config's deserializer reads a single table as an array of one table.
#[cfg(test)]
impl schemars::JsonSchema for Filter {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Filter".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let table = generator.subschema_for::<Conditions>();
        schemars::json_schema!({"anyOf": [table, {"type": "array", "items": table}]})
    }
}

/// Every condition that is set must hold. A record that lacks a field fails the conditions on it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
struct Conditions {
    /// A record must be of one of these kinds. Only a sink that names `health`, `audit` or `sighting` here receives them.
    kinds: Option<Vec<Kind>>,
    /// An event must have one of these actions, as this sink would see it. A list cannot test this.
    actions: Option<Vec<Action>>,
    /// An event must, or must not, come from a backfill. A list cannot test this.
    backfill: Option<bool>,
    /// A record must come from one of these sources, by their names in the config.
    sources: Option<Vec<String>>,
    /// A record must belong to one of these managed customers, by id.
    customers: Option<Vec<u64>>,
    /// A record must have one of these texts in its value or name, tags, vendors, products or description. An
    /// indicator's `reason` is not searched.
    keywords: Option<Vec<String>>,

    /// An indicator must, or must not, be active: live, not protected and not historical.
    active: Option<bool>,
    /// An indicator must have one of these types.
    types: Option<Vec<IndicatorType>>,
    /// An indicator must have at least this confidence.
    min_confidence: Option<Confidence>,
    /// An indicator must have one of these tags. `emotet` matches `malware:Emotet`.
    tags: Option<Vec<String>>,
    /// At least this many sources must [agree](feeds.md#agreement) on an indicator. A source that lists a range
    /// around an address, or the parent of a name, counts too.
    min_sources: Option<NonZeroUsize>,

    /// A vulnerability must have at least this CVSS score. The score is v3, or v4 if there is no other.
    #[serde(default, deserialize_with = "cvss")]
    #[cfg_attr(test, schemars(range(min = 0, max = 10)))]
    min_cvss: Option<f64>,
    /// A vulnerability must have at least this severity.
    min_severity: Option<Severity>,
    /// A vulnerability must have at least this EPSS score, which is a whole tenth such as `0.3`.
    #[serde(default, deserialize_with = "epss")]
    #[cfg_attr(test, schemars(range(min = 0, max = 1)))]
    min_epss: Option<f64>,
    /// A vulnerability must, or must not, be in the KEV catalogue.
    kev: Option<bool>,
    /// A vulnerability must, or must not, have a public exploit.
    exploit: Option<bool>,
    /// A vulnerability must, or must not, be known to be used by ransomware.
    ransomware: Option<bool>,
    /// A vulnerability must affect one of these vendors. `Palo Alto` matches `palo_alto`.
    vendors: Option<Vec<String>>,
    /// A vulnerability must affect one of these products, which match as vendors do.
    products: Option<Vec<String>>,

    /// A victim must be claimed by one of these ransomware groups.
    groups: Option<Vec<String>>,
    /// A victim must be in one of these countries, given as codes or English names. Rows are read both ways too.
    #[cfg_attr(test, schemars(with = "Option<Vec<String>>"))]
    countries: Option<Vec<Country>>,
    /// A victim must be in one of these sectors, as the service spells them.
    sectors: Option<Vec<String>>,

    /// A threat must have at least this score, which is a multiple of 10.
    #[serde(default, deserialize_with = "tens")]
    #[cfg_attr(test, schemars(range(max = 100), extend("multipleOf" = 10)))]
    min_threat_score: Option<u8>,
}

impl Filter {
    /// Whether a record is inside the filter.
    pub fn admits(&self, entry: &Entry) -> bool {
        self.may_admit(entry.record.kind()) && self.any(|table| table.admit(entry))
    }

    /// Whether an event is to be delivered. Without an entry, only its action and origin are tested.
    pub fn wants(&self, entry: Option<&Entry>, action: Action, backfill: bool) -> bool {
        self.any(|table| {
            unset_or_any(&table.actions, |wanted| *wanted == action)
                && unset_or_equal(table.backfill, backfill)
                && entry.is_none_or(|entry| table.admit(entry))
        })
    }

    /// Returns the indicator types that the filter names, if every table names some.
    pub fn types(&self) -> Option<Vec<IndicatorType>> {
        let named: Option<Vec<_>> = self.0.iter().map(|table| table.types.clone()).collect();
        named.filter(|tables| !tables.is_empty()).map(|tables| tables.concat())
    }

    pub fn tests_events(&self) -> bool {
        self.0.iter().any(|table| table.actions.is_some() || table.backfill.is_some())
    }

    pub fn tests_sources(&self) -> bool {
        self.0.iter().any(|table| table.sources.is_some()) || self.tests_agreement()
    }

    pub fn tests_agreement(&self) -> bool {
        self.0.iter().any(|table| table.min_sources.is_some())
    }

    /// Returns the filter as it applies to the listings of a single source.
    pub fn without_agreement(mut self) -> Self {
        for table in &mut self.0 {
            if table.min_sources.take().is_some() {
                table.kinds.get_or_insert(vec![Kind::Indicator]);
            }
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn named_sources(&self) -> impl Iterator<Item = &String> {
        self.0.iter().filter_map(|table| table.sources.as_ref()).flatten()
    }

    pub fn can_admit_from(&self, source: &str) -> bool {
        self.any(|table| unset_or_any(&table.sources, |name| name == source))
    }

    pub fn can_admit(&self, kind: Kind) -> bool {
        self.may_admit(kind) && self.any(|table| table.admit_kind(kind))
    }

    pub fn can_admit_type(&self, kind: IndicatorType) -> bool {
        self.any(|table| {
            table.admit_kind(Kind::Indicator) && unset_or_any(&table.types, |named| *named == kind)
        })
    }

    /// Returns the filter as a list applies it: to indicators only, and from medium confidence up unless it says otherwise.
    pub fn for_list(&self) -> Self {
        let mut tables = if self.0.is_empty() { vec![Conditions::default()] } else { self.0.clone() };
        tables.retain(|table| table.admit_kind(Kind::Indicator));
        for table in &mut tables {
            table.min_confidence.get_or_insert(Confidence::Medium);
        }
        Self(tables)
    }

    /// Returns the filter with `types` in each table that names none.
    pub fn with_default_types(mut self, types: &[IndicatorType]) -> Self {
        for table in &mut self.0 {
            table.types.get_or_insert_with(|| types.into());
        }
        self
    }

    pub fn rename_source(&mut self, old: &str, new: &str) {
        for name in self.0.iter_mut().filter_map(|table| table.sources.as_mut()).flatten() {
            if name == old {
                *name = new.into();
            }
        }
    }

    /// Returns the conditions that keep a record out, such as `min_confidence = "high"`, from every table.
    pub fn failed_conditions(&self, entry: &Entry) -> Vec<String> {
        let mut failed = Vec::new();
        for table in &self.0 {
            let Ok(serde_json::Value::Object(conditions)) = serde_json::to_value(table) else { continue };
            for (key, value) in conditions {
                // Each condition is tested in a table of its own, so that the tests are written only once.
                let alone = serde_json::from_value(serde_json::json!({ &key: value }));
                let fails = alone.is_ok_and(|alone: Conditions| {
                    let kind = entry.record.kind();
                    let is_about_another_kind = !alone.admit_kind(kind) && table.admit_kind(kind);
                    !alone.admit(entry) && !is_about_another_kind
                });
                if fails {
                    failed.push(format!("{key} = {value}"));
                }
            }
        }
        failed.dedup();
        failed
    }

    fn may_admit(&self, kind: Kind) -> bool {
        !(self.0.is_empty() && kind.is_opt_in())
    }

    fn any(&self, test: impl Fn(&Conditions) -> bool) -> bool {
        self.0.is_empty() || self.0.iter().any(test)
    }
}

impl Conditions {
    fn admit(&self, entry: &Entry) -> bool {
        self.admit_kind(entry.record.kind())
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
                Record::Alert(_)
                | Record::Exposure(_)
                | Record::Health(_)
                | Record::Audit(_)
                | Record::Sighting(_) => true,
            }
    }

    /// Without `kinds`, only the kinds that the conditions name are admitted.
    fn admit_kind(&self, kind: Kind) -> bool {
        if let Some(kinds) = &self.kinds {
            return kinds.contains(&kind);
        }
        if kind.is_opt_in() {
            return false;
        }
        let testable = [Kind::Indicator, Kind::Vulnerability, Kind::Victim, Kind::Threat];
        self.tests_fields_of(kind) || !testable.into_iter().any(|kind| self.tests_fields_of(kind))
    }

    /// Whether a condition is set on a field that only this kind of record has.
    fn tests_fields_of(&self, kind: Kind) -> bool {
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
            Kind::Alert | Kind::Exposure | Kind::Health | Kind::Audit | Kind::Sighting => false,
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
            && names_any(&self.vendors, cve.vendors())
            && names_any(&self.products, cve.products())
    }

    fn admit_victim(&self, victim: &Victim) -> bool {
        names_any(&self.groups, victim.group.as_slice())
            && names_any(&self.sectors, victim.sector.as_slice())
            && unset_or_any(&self.countries, |Country(code)| victim.country.as_ref() == Some(code))
    }
}

/// Whether a condition that names several values is unset, or one of its values passes the test.
fn unset_or_any<T>(wanted: &Option<Vec<T>>, test: impl Fn(&T) -> bool) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted.iter().any(test))
}

/// Whether a condition that is true or false is unset, or holds.
fn unset_or_equal(wanted: Option<bool>, actual: bool) -> bool {
    wanted.is_none_or(|wanted| wanted == actual)
}

fn names_any(wanted: &Option<Vec<String>>, names: &[String]) -> bool {
    unset_or_any(wanted, |wanted| names.iter().any(|name| same_name(name, wanted)))
}

/// CPE writes `palo_alto` where people write `Palo Alto`.
fn same_name(a: &str, b: &str) -> bool {
    let fold = |c: char| if c == '_' { ' ' } else { c }.to_lowercase();
    a.chars().flat_map(fold).eq(b.chars().flat_map(fold))
}

/// `emotet` matches the tag `malware:Emotet`, and so does `malware:emotet`.
fn tag_is(tag: &str, wanted: &str) -> bool {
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
struct Country(String);

impl TryFrom<String> for Country {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        country_code(&text)
            .map(|code| Self(code.into()))
            .ok_or("expected a country's two-letter code or English name")
    }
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn admits(filter: Value, record: &Value) -> bool {
        let entry =
            serde_json::from_value(json!({"sources": ["a"], "customer": 7, "record": record})).unwrap();
        serde_json::from_value::<Filter>(filter).unwrap().admits(&entry)
    }

    #[test]
    fn conditions_test_only_the_kinds_that_have_their_field() {
        let ioc = json!({"indicator": {"type": "domain", "value": "bad.example", "confidence": "high", "active": true,
            "tags": ["malware:Emotet"]}});
        let cve = json!({"vulnerability": {"cve_id": "CVE-2026-1", "cvss_v4_score": 9.4, "epss_score": 0.3,
            "in_kev": true, "affected_vendors": ["palo_alto"], "description": "A Heap overflow"}});
        let victim = json!({"victim": {"name": "Acme", "group": "qilin", "country": "DE"}});
        for (filter, expected) in [
            (json!([]), [true, true, true]),
            (json!([{"kev": true}]), [false, true, false]),
            (json!([{"min_confidence": "high", "min_cvss": 9.0}]), [true, true, false]),
            (json!([{"kinds": ["victim", "vulnerability"], "min_cvss": 9.5}]), [false, false, true]),
            (json!([{"tags": ["emotet"]}, {"countries": ["Germany"]}]), [true, false, true]),
            (json!([{"vendors": ["Palo Alto"], "min_epss": 0.3}]), [false, true, false]),
            (
                json!([{"min_epss": 0.4}, {"exploit": true}, {"sectors": ["Energy"]}, {"active": false}]),
                [false; 3],
            ),
            (json!([{"keywords": ["heap", "ACME"]}]), [false, true, true]),
            (json!([{"sources": ["a"], "customers": [7]}]), [true; 3]),
            (json!([{"sources": ["b"]}, {"customers": [8]}]), [false; 3]),
        ] {
            assert_eq!(
                [&ioc, &cve, &victim].map(|record| admits(filter.clone(), record)),
                expected,
                "{filter}"
            );
        }
    }

    #[test]
    fn epss_takes_only_tenths() {
        assert!(serde_json::from_value::<Filter>(json!([{"min_epss": 0.25}])).is_err());
    }
}
