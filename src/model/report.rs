//! Defines threats, alerts and exposures.
//!
//! The API's specification says little about their rows, so only the documented fields are modelled.

use serde::{Deserialize, Serialize};

use super::record::fill;
use super::{Extra, Previous, Time};

/// A cluster of articles about one incident.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Threat {
    pub cluster_id: String,
    pub title: Option<String>,
    pub summary: Option<String>,
    pub threat_score: Option<f64>,
    pub urgency_level: Option<String>,
    pub article_count: Option<u32>,
    pub keywords: Option<Vec<String>>,
    pub publishers: Option<Vec<String>>,
    pub date_range_latest: Option<Time>,
    /// The entities in the threat's STIX bundle, without their ids and times, which change with each request.
    pub related: Option<Vec<Related>>,
    pub relationships: Option<Vec<Relationship>>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

/// An entity that a threat names, such as an actor or a malware family.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Related {
    #[serde(rename = "type")]
    pub kind: RelatedKind,
    pub name: String,
}

impl Related {
    /// Reads a tag such as `malware:Emotet`.
    pub fn from_tag(tag: &str) -> Option<Self> {
        let (kind, name) = tag.split_once(':').filter(|(_, name)| !name.is_empty())?;
        let kind = match kind.replace('_', "-").as_str() {
            "actor" | "apt-group" | "apt" => RelatedKind::ThreatActor,
            "ransomware-group" | "ransomware" => RelatedKind::IntrusionSet,
            "malware-family" => RelatedKind::Malware,
            kind => kind.parse().ok()?,
        };
        Some(Self { kind, name: name.into() })
    }
}

/// The variants serialize as the names of STIX types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, strum::EnumString, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum RelatedKind {
    ThreatActor,
    IntrusionSet,
    Campaign,
    Malware,
    Tool,
    AttackPattern,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Relationship {
    pub source: Related,
    #[serde(rename = "type")]
    pub kind: String,
    pub target: Related,
}

impl Threat {
    /// Returns the score in whole tens, such as 7 for 72.5. Scores drift over time, so smaller steps are ignored.
    pub fn score_in_tens(&self) -> Option<u8> {
        self.threat_score.map(|score| (score / 10.0) as u8)
    }

    /// Fills the fields that this reply left out from the stored record.
    pub fn fill_missing_from(&mut self, known: &Self) {
        fill!(self, known: title, summary, threat_score, urgency_level, article_count, keywords, publishers,
            date_range_latest, related, relationships);
    }

    /// Adds the old value of each material field that differs in `after` to `previous`.
    pub(super) fn compare(&self, after: &Self, previous: &mut Previous) {
        if self.score_in_tens() != after.score_in_tens() {
            previous.note("threat_score", &self.threat_score, &after.threat_score);
        }
        previous.note("urgency_level", &self.urgency_level, &after.urgency_level);
        previous.note("article_count", &self.article_count, &after.article_count);
        previous.note("related", &self.related, &after.related);
        previous.note("relationships", &self.relationships, &after.relationships);
    }
}

/// One firing of an alert rule.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub trigger_id: String,
    pub alert_source: String,
    pub triggered_at: Option<Time>,
    pub state: Option<String>,
    pub title: Option<String>,
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

impl Alert {
    /// Fills the fields that this reply left out from the stored record.
    pub fn fill_missing_from(&mut self, known: &Self) {
        fill!(self, known: triggered_at, state, title, description);
    }
}

/// A threat or a CVE that affects an asset in the customer's inventory.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exposure {
    /// Identifies the exposure. It is built from whichever identifying fields the row has.
    pub subject: String,
    pub strength: Option<String>,
    pub title: Option<String>,
    pub description: Option<String>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

impl Exposure {
    /// Fills the fields that this reply left out from the stored record.
    pub fn fill_missing_from(&mut self, known: &Self) {
        fill!(self, known: strength, title, description);
    }
}
