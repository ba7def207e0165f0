//! The record, which is of any kind, and the questions that can be asked of every kind.
//!
//! An entry is a record with its sources and its customer.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{Alert, Audit, Exposure, Health, Indicator, Sighting, Threat, Time, Tlp, Victim, Vulnerability};

/// The fields that we do not model, as they arrived. A change in them never makes an event.
pub type Extra = BTreeMap<String, serde_json::Value>;

/// Copies from `$known` the fields that a less detailed reply has left out.
macro_rules! fill {
    ($record:ident, $known:ident: $($field:ident),+) => {
        $(if $record.$field.is_none() {
            $record.$field.clone_from(&$known.$field);
        })+
        for (name, value) in &$known.extra {
            $record.extra.entry(name.clone()).or_insert_with(|| value.clone());
        }
    };
}
pub(super) use fill;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    Indicator,
    Vulnerability,
    Victim,
    Threat,
    Alert,
    Exposure,
    Health,
    Audit,
    Sighting,
}

impl Kind {
    /// Whether iocsync makes the records itself. A sink receives those only if its filter names their kind.
    pub fn is_opt_in(self) -> bool {
        matches!(self, Self::Health | Self::Audit | Self::Sighting)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Record {
    Indicator(Box<Indicator>),
    Vulnerability(Box<Vulnerability>),
    Victim(Box<Victim>),
    Threat(Box<Threat>),
    Alert(Box<Alert>),
    Exposure(Box<Exposure>),
    Health(Box<Health>),
    Audit(Box<Audit>),
    Sighting(Box<Sighting>),
}

impl Record {
    pub fn kind(&self) -> Kind {
        match self {
            Self::Indicator(_) => Kind::Indicator,
            Self::Vulnerability(_) => Kind::Vulnerability,
            Self::Victim(_) => Kind::Victim,
            Self::Threat(_) => Kind::Threat,
            Self::Alert(_) => Kind::Alert,
            Self::Exposure(_) => Kind::Exposure,
            Self::Health(_) => Kind::Health,
            Self::Audit(_) => Kind::Audit,
            Self::Sighting(_) => Kind::Sighting,
        }
    }

    pub fn indicator(&self) -> Option<&Indicator> {
        match self {
            Self::Indicator(indicator) => Some(indicator),
            _ => None,
        }
    }

    pub fn tlp(&self) -> Option<Tlp> {
        match self {
            Self::Indicator(indicator) => indicator.tlp,
            Self::Sighting(sighting) => sighting.tlp,
            _ => None,
        }
    }

    pub fn website(&self) -> Option<&str> {
        match self {
            Self::Victim(victim) => victim.website.as_deref(),
            _ => None,
        }
    }

    /// Returns the date by which the service orders and windows this record.
    pub fn date(&self) -> Option<Time> {
        match self {
            Self::Indicator(indicator) => indicator.last_seen,
            Self::Vulnerability(cve) => cve.published_date,
            Self::Victim(victim) => victim.discovered,
            Self::Threat(threat) => threat.date_range_latest,
            Self::Alert(alert) => alert.triggered_at,
            Self::Exposure(_) => None,
            Self::Health(health) => Some(health.since),
            Self::Audit(audit) => Some(audit.time),
            Self::Sighting(sighting) => Some(sighting.last_seen),
        }
    }

    /// Returns when the service last changed the record, if it tells.
    pub fn modified(&self) -> Option<Time> {
        match self {
            Self::Vulnerability(cve) => cve.last_modified,
            Self::Threat(threat) => threat.date_range_latest,
            _ => None,
        }
    }

    /// Ranks how much the record's detail endpoint would add to it. A rank of 0 means that it would add nothing.
    pub fn detail_urgency(&self) -> u8 {
        match self {
            Self::Vulnerability(cve) if cve.is_kev() => 3,
            Self::Vulnerability(cve) if cve.cvss_v3_score.is_none() => 1 + u8::from(cve.is_exploited()),
            Self::Threat(_) | Self::Victim(_) => 1,
            _ => 0,
        }
    }

    /// Returns the record's name for display.
    pub fn title(&self) -> &str {
        match self {
            Self::Indicator(indicator) => &indicator.value,
            Self::Vulnerability(cve) => &cve.cve_id,
            Self::Victim(victim) => victim.name.as_deref().unwrap_or("unnamed victim"),
            Self::Threat(threat) => threat.title.as_ref().unwrap_or(&threat.cluster_id),
            Self::Alert(alert) => alert.title.as_ref().unwrap_or(&alert.trigger_id),
            Self::Exposure(exposure) => exposure.title.as_ref().unwrap_or(&exposure.subject),
            Self::Health(health) => &health.title,
            Self::Audit(audit) => &audit.title,
            Self::Sighting(sighting) => &sighting.value,
        }
    }

    /// Returns the record's free text.
    pub fn description(&self) -> Option<&str> {
        match self {
            Self::Indicator(indicator) => indicator.reason.as_deref(),
            Self::Vulnerability(cve) => cve.description.as_deref(),
            Self::Victim(victim) => victim.description.as_deref(),
            Self::Threat(threat) => threat.summary.as_deref(),
            Self::Alert(alert) => alert.description.as_deref(),
            Self::Exposure(exposure) => exposure.description.as_deref(),
            Self::Health(health) => health.description.as_deref(),
            Self::Audit(audit) => audit.by.reason.as_deref(),
            Self::Sighting(sighting) => sighting.reason.as_deref(),
        }
    }

    /// Returns the free text and the unmodelled fields, which may be cut when a message is too long.
    pub fn expendable(&mut self) -> (&mut Option<String>, &mut Extra) {
        match self {
            Self::Indicator(indicator) => (&mut indicator.reason, &mut indicator.extra),
            Self::Vulnerability(cve) => (&mut cve.description, &mut cve.extra),
            Self::Victim(victim) => (&mut victim.description, &mut victim.extra),
            Self::Threat(threat) => (&mut threat.summary, &mut threat.extra),
            Self::Alert(alert) => (&mut alert.description, &mut alert.extra),
            Self::Exposure(exposure) => (&mut exposure.description, &mut exposure.extra),
            Self::Health(health) => (&mut health.description, &mut health.extra),
            Self::Audit(audit) => (&mut audit.by.reason, &mut audit.extra),
            Self::Sighting(sighting) => (&mut sighting.reason, &mut sighting.extra),
        }
    }

    /// Fills the fields that this record lacks from its stored version.
    pub fn fill_missing_from(&mut self, known: &Self) {
        match (self, known) {
            (Self::Vulnerability(cve), Self::Vulnerability(known)) => cve.fill_missing_from(known),
            (Self::Victim(victim), Self::Victim(known)) => victim.fill_missing_from(known),
            (Self::Threat(threat), Self::Threat(known)) => threat.fill_missing_from(known),
            (Self::Alert(alert), Self::Alert(known)) => alert.fill_missing_from(known),
            (Self::Exposure(exposure), Self::Exposure(known)) => exposure.fill_missing_from(known),
            _ => {}
        }
    }

    /// Keeps at most `keep` items of each list, for a message that is too long.
    pub fn truncate_lists(&mut self, keep: usize) {
        let lists = match self {
            Self::Indicator(indicator) => vec![Some(&mut indicator.tags), Some(&mut indicator.publishers)],
            Self::Vulnerability(cve) => [
                &mut cve.affected_vendors,
                &mut cve.affected_products,
                &mut cve.cwe_ids,
                &mut cve.reference_urls,
            ]
            .map(Option::as_mut)
            .into(),
            Self::Threat(threat) => {
                threat.related.iter_mut().for_each(|related| related.truncate(keep));
                threat.relationships.iter_mut().for_each(|relationships| relationships.truncate(keep));
                vec![threat.keywords.as_mut(), threat.publishers.as_mut()]
            }
            _ => Vec::new(),
        };
        for list in lists.into_iter().flatten() {
            list.truncate(keep);
        }
    }

    pub fn fields(&self) -> Fields<'_> {
        match self {
            Self::Indicator(indicator) => Fields::Indicator(indicator),
            Self::Vulnerability(cve) => Fields::Vulnerability(cve),
            Self::Victim(victim) => Fields::Victim(victim),
            Self::Threat(threat) => Fields::Threat(threat),
            Self::Alert(alert) => Fields::Alert(alert),
            Self::Exposure(exposure) => Fields::Exposure(exposure),
            Self::Health(health) => Fields::Health(health),
            Self::Audit(audit) => Fields::Audit(audit),
            Self::Sighting(sighting) => Fields::Sighting(sighting),
        }
    }
}

/// Serializes a record without the tag that the store wraps it in.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Fields<'a> {
    Indicator(&'a Indicator),
    Vulnerability(&'a Vulnerability),
    Victim(&'a Victim),
    Threat(&'a Threat),
    Alert(&'a Alert),
    Exposure(&'a Exposure),
    Health(&'a Health),
    Audit(&'a Audit),
    Sighting(&'a Sighting),
}

/// A record and where it came from. This is everything that a filter can test.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub sources: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub customer: Option<u64>,
    pub record: Record,
}

impl Entry {
    /// Whether the record names people or machines, is a customer's, or is marked as not for the public.
    pub fn is_private(&self) -> bool {
        matches!(self.record.kind(), Kind::Sighting | Kind::Audit | Kind::Exposure)
            || self.customer.is_some()
            || self.record.tlp().is_some_and(Tlp::is_restricted)
    }

    /// Returns the material fields that differ in `after`, with their old values. A field is material if a change in
    /// it makes an event.
    pub fn compare(&self, after: &Self) -> Previous {
        let mut previous = Previous::default();
        match (&self.record, &after.record) {
            (Record::Indicator(before), Record::Indicator(record)) => {
                previous.note("sources", &self.sources, &after.sources);
                before.compare(record, &mut previous);
            }
            (Record::Vulnerability(before), Record::Vulnerability(record)) => {
                before.compare(record, &mut previous)
            }
            (Record::Threat(before), Record::Threat(record)) => before.compare(record, &mut previous),
            (Record::Alert(before), Record::Alert(record)) => {
                previous.note("state", &before.state, &record.state)
            }
            (Record::Exposure(before), Record::Exposure(record)) => {
                previous.note("strength", &before.strength, &record.strength)
            }
            (Record::Sighting(before), Record::Sighting(record)) => before.compare(record, &mut previous),
            (Record::Victim(before), Record::Victim(record)) => before.compare(record, &mut previous),
            _ => {}
        }
        previous
    }

    /// Whether some filter could admit only one of the two entries. `sources`, `keywords` and `watchlists` test more than the
    /// material fields.
    pub fn could_filter_apart(&self, other: &Self) -> bool {
        let has_other_versions = matches!((&self.record, &other.record), (Record::Vulnerability(ours), Record::Vulnerability(its)) if ours.cpes() != its.cpes());
        has_other_versions
            || self.sources != other.sources
            || self.record.title() != other.record.title()
            || self.record.website() != other.record.website()
            || self.record.description() != other.record.description()
            || !self.compare(other).is_empty()
    }

    pub fn is_active_indicator(&self) -> bool {
        self.record.indicator().is_some_and(|indicator| indicator.active)
    }
}

/// The old values of the material fields that changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Previous(BTreeMap<Cow<'static, str>, serde_json::Value>);

impl Previous {
    pub(super) fn note<T: PartialEq + Serialize>(&mut self, field: &'static str, before: &T, after: &T) {
        if before != after {
            self.0.insert(field.into(), serde_json::to_value(before).unwrap_or_default());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn was_active(&self) -> Option<bool> {
        self.0.get("active")?.as_bool()
    }

    pub fn is_only(&self, fields: &[&str]) -> bool {
        !self.is_empty() && self.0.keys().all(|field| fields.contains(&&**field))
    }

    pub fn truncate_lists(&mut self, keep: usize) {
        self.0.values_mut().filter_map(serde_json::Value::as_array_mut).for_each(|list| list.truncate(keep));
    }

    /// Returns a phrase for each field that has changed, for people. `record` is the record after the change.
    pub fn in_words(&self, record: &Record) -> Vec<String> {
        let protected = record.indicator().and_then(|indicator| indicator.protected.as_deref());
        let phrase = |(field, value): (&Cow<'_, str>, &serde_json::Value)| match (&**field, protected) {
            ("protected", Some(reason)) => Some(format!("it is now protected ({reason})")),
            ("protected", None) => Some("it is no longer protected".into()),
            ("active", _) if self.0.contains_key("protected") => None,
            ("active", _) if *value == true => Some("it is no longer active".into()),
            ("active", _) => Some("it is active again".into()),
            ("matched", _) => Some("its affected versions changed".into()),
            ("excluded", _) => Some("its protected parts changed".into()),
            ("in_kev", _) if *value != true => Some("it entered the KEV catalog".into()),
            _ => Some(format!("{} changed from {}", field.replace('_', " "), value_in_words(value))),
        };
        self.0.iter().filter_map(phrase).collect()
    }

    /// Returns a text such as `confidence was "medium"`.
    pub fn describe(&self) -> String {
        self.0.iter().map(|(field, value)| format!("{field} was {value}")).collect::<Vec<_>>().join(", ")
    }
}

fn value_in_words(value: &serde_json::Value) -> String {
    use serde_json::Value;
    match value {
        Value::Null => "none".into(),
        Value::Bool(flag) => if *flag { "yes" } else { "no" }.into(),
        Value::String(text) => text.clone(),
        Value::Array(items) if items.is_empty() => "none".into(),
        Value::Array(items) => Vec::from_iter(items.iter().map(value_in_words)).join(", "),
        Value::Number(_) | Value::Object(_) => value.to_string(),
    }
}
