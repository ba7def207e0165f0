//! STIX 2.1 objects. Ids come from keys, so they are the same on every install.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use crate::model::{
    Action, Confidence, Event, Indicator, IndicatorType, Record, Time, Victim, Vulnerability,
};

/// Fixed for ever: changing it would give every object a new id.
const NAMESPACE: Uuid = uuid::uuid!("7d1f6a52-0c3b-4e59-9a8e-5b1c2f64d7a3");
/// Objects that many records share never change, so they carry one fixed date.
const TIMELESS: i64 = 1_577_836_800;
const MILLISECOND: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Tlp {
    #[serde(alias = "clear")]
    White,
    Green,
    #[default]
    Amber,
    Red,
}

impl Tlp {
    /// The ids that the specification assigns.
    fn id(self) -> String {
        let uuid = match self {
            Self::White => "613f2e26-407d-48c7-9eca-b8e91df99dc9",
            Self::Green => "34098fce-860f-48ae-8e50-ebd3cc5e41da",
            Self::Amber => "f88d31f6-486f-44da-b317-01333bde0b82",
            Self::Red => "5e57c739-391a-4eb3-b6be-7d15ca92d5ed",
        };
        format!("marking-definition--{uuid}")
    }
}

/// A time that is written with milliseconds, as `created` and `modified` must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Stamp(pub Time);

impl Stamp {
    fn new(time: Time) -> Self {
        Self(time.floor(MILLISECOND))
    }
}

impl Serialize for Stamp {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0.with_millis())
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Object {
    #[serde(rename = "type")]
    pub kind: String,
    spec_version: String,
    pub id: String,
    pub created: Stamp,
    /// A marking has none.
    pub modified: Option<Stamp>,
    pub created_by_ref: Option<String>,
    pub name: Option<String>,
    description: Option<String>,
    indicator_types: Option<Vec<String>>,
    pattern: Option<String>,
    pattern_type: Option<String>,
    valid_from: Option<Stamp>,
    valid_until: Option<Stamp>,
    identity_class: Option<String>,
    relationship_type: Option<String>,
    source_ref: Option<String>,
    target_ref: Option<String>,
    confidence: Option<u8>,
    labels: Option<Vec<String>>,
    external_references: Option<Vec<Reference>>,
    object_marking_refs: Option<Vec<String>>,
    /// The properties of markings, and of objects that the service wrote.
    #[serde(flatten)]
    rest: serde_json::Map<String, serde_json::Value>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Reference {
    source_name: String,
    external_id: Option<String>,
    url: Option<String>,
    description: Option<String>,
}

impl Object {
    fn new(kind: &str, key: &str) -> Self {
        let timeless = Stamp(Time::from_seconds(TIMELESS));
        Self {
            kind: kind.into(),
            spec_version: "2.1".into(),
            id: id(kind, key),
            created: timeless,
            modified: Some(timeless),
            ..Self::default()
        }
    }

    pub fn is_timeless(&self) -> bool {
        self.modified.is_none_or(|modified| modified.0.seconds() == TIMELESS)
    }

    pub fn is_active_indicator(&self) -> bool {
        self.kind == "indicator" && self.valid_until.is_none()
    }

    /// This object as the version after `earlier`, or `None` if it says nothing new.
    pub fn succeeding(mut self, earlier: &Self) -> Option<Self> {
        let modified = self.modified;
        (self.created, self.modified) = (earlier.created, earlier.modified);
        self.valid_from = self.valid_from.min(earlier.valid_from);
        self.valid_until = self.valid_until.map(|until| earlier.valid_until.unwrap_or(until));
        (self != *earlier).then(|| Self {
            modified: modified.max(earlier.modified.map(|last| Stamp(last.0 + MILLISECOND))),
            ..self
        })
    }

    pub fn modified_at(self, time: Time) -> Self {
        Self { modified: Some(Stamp::new(time)), ..self }
    }

    /// An indicator that stopped being valid just before `time`. It is not revoked, since that is final in STIX.
    pub fn ended(self, time: Time) -> Self {
        let until = Stamp::new(time - MILLISECOND);
        Self {
            valid_from: self.valid_from.min(Some(Stamp(until.0 - Duration::from_secs(1)))),
            valid_until: Some(until),
            ..self
        }
    }
}

pub fn id(kind: &str, key: &str) -> String {
    format!("{kind}--{}", Uuid::new_v5(&NAMESPACE, key.as_bytes()))
}

#[derive(Serialize)]
pub struct Bundle<T> {
    r#type: &'static str,
    id: String,
    objects: T,
}

impl<T> Bundle<T> {
    pub fn new(id: Uuid, objects: T) -> Self {
        Self { r#type: "bundle", id: format!("bundle--{id}"), objects }
    }
}

/// Who publishes the objects, and under which marking.
#[derive(Clone, Debug)]
pub struct Publisher {
    pub name: String,
    pub tlp: Tlp,
}

impl Publisher {
    pub fn new(name: Option<&str>, tlp: Tlp) -> Self {
        Self { name: name.unwrap_or("iocsync").into(), tlp }
    }

    /// The identity and the marking that every other object refers to.
    pub fn preamble(&self) -> [Object; 2] {
        let description = Some("Publishes threat intelligence with iocsync.".into());
        let identity = Object {
            name: Some(self.name.clone()),
            description,
            identity_class: Some("system".into()),
            ..self.identity()
        };
        let definition = [
            ("definition_type", "tlp".into()),
            ("definition", serde_json::json!({ "tlp": self.tlp.to_string() })),
        ];
        let marking = Object {
            id: self.tlp.id(),
            created: Stamp(Time::from_seconds(1_484_870_400)),
            modified: None,
            name: Some(format!("TLP:{}", self.tlp).to_uppercase()),
            rest: definition.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
            ..Object::new("marking-definition", "")
        };
        [identity, marking]
    }

    pub fn identity(&self) -> Object {
        Object::new("identity", &format!("producer:{}", self.name))
    }

    /// The objects for these events: one for each id, as it stands after the last of them.
    pub fn objects(&self, events: &[Event]) -> Vec<Object> {
        let mut objects: Vec<Object> =
            events.iter().rev().flat_map(|event| self.objects_of(event).into_iter().rev()).collect();
        let mut seen = std::collections::HashSet::new();
        objects.retain(|object| seen.insert(object.id.clone()));
        objects.reverse();
        objects
    }

    fn objects_of(&self, event: &Event) -> Vec<Object> {
        let record = event.record();
        let base = |kind: &str| Object {
            created: Stamp::new(event.created),
            modified: Some(Stamp::new(event.version)),
            name: Some(record.title().into()),
            description: Some(record.description().unwrap_or(record.title()).into()),
            ..Object::new(kind, &event.key)
        };
        let mut objects = match record {
            Record::Indicator(record) => vec![indicator(base("indicator"), record, event.time)],
            Record::Vulnerability(cve) => vec![vulnerability(base("vulnerability"), cve)],
            Record::Victim(record) => victim(base("identity"), record, &event.key),
        };
        for object in &mut objects {
            if event.action == Action::Removed && record.indicator().is_none() && !object.is_timeless() {
                object.labels.get_or_insert_default().push("removed".into());
            }
            object.labels = object.labels.take().filter(|labels| !labels.is_empty());
            object.created_by_ref = Some(self.identity().id);
            object.object_marking_refs = Some(vec![self.tlp.id()]);
        }
        objects
    }
}

pub fn observable_type(kind: IndicatorType) -> &'static str {
    match kind {
        IndicatorType::Ipv4 => "ipv4-addr",
        IndicatorType::Ipv6 => "ipv6-addr",
        IndicatorType::Domain => "domain-name",
        IndicatorType::Url => "url",
        IndicatorType::Email => "email-addr",
        IndicatorType::Md5 | IndicatorType::Sha1 | IndicatorType::Sha256 | IndicatorType::Sha512 => "file",
        IndicatorType::Btc | IndicatorType::Eth | IndicatorType::Xmr => "x-cryptocurrency-wallet",
    }
}

fn indicator(base: Object, record: &Indicator, time: Time) -> Object {
    let property = match record.kind {
        IndicatorType::Md5 => "hashes.MD5",
        IndicatorType::Sha1 => "hashes.'SHA-1'",
        IndicatorType::Sha256 => "hashes.'SHA-256'",
        IndicatorType::Sha512 => "hashes.'SHA-512'",
        _ => "value",
    };
    let value = record.value.replace('\\', r"\\").replace('\'', r"\'");
    let protected = record.protected.as_ref().map(|_| "protected".to_owned());
    let object = Object {
        pattern: Some(format!("[{}:{property} = '{value}']", observable_type(record.kind))),
        pattern_type: Some("stix".into()),
        indicator_types: Some(vec!["malicious-activity".into()]),
        valid_from: Some(Stamp::new(record.first_seen.unwrap_or(time).min(base.created.0).min(time))),
        // The specification's scale for None, Low, Med and High.
        confidence: record.confidence.map(|confidence| match confidence {
            Confidence::Low => 15,
            Confidence::Medium => 50,
            Confidence::High => 85,
        }),
        labels: Some(record.tags.iter().cloned().chain(protected).collect()),
        ..base
    };
    match record.last_seen {
        _ if record.active => object,
        Some(last_seen) if record.historical => object.ended(last_seen.min(time)),
        _ => object.ended(time),
    }
}

fn vulnerability(base: Object, cve: &Vulnerability) -> Object {
    let flags = [
        (cve.is_kev(), "kev"),
        (cve.is_exploited(), "exploited"),
        (cve.is_used_by_ransomware(), "ransomware"),
    ];
    let flags = flags.into_iter().filter(|(set, _)| *set).map(|(_, label)| label.to_owned());
    let scores =
        [label("cvss", cve.score()), label("severity", cve.severity()), label("epss", cve.epss_score)];
    let affected = [("vendor", cve.vendors()), ("product", cve.products())];
    let affected = affected
        .into_iter()
        .flat_map(|(name, values)| values.iter().take(50).map(move |value| format!("{name}:{value}")));
    // The validator holds that a CVE's number has at least four digits.
    let source_name = if cve.cve_id.len() >= "CVE-2000-0000".len() { "cve" } else { "upstream" }.into();
    Object {
        labels: Some(flags.chain(scores.into_iter().flatten()).chain(affected).collect()),
        external_references: Some(vec![Reference {
            source_name,
            external_id: Some(cve.cve_id.clone()),
            ..Reference::default()
        }]),
        ..base
    }
}

/// The victim, the group, and the claim that links them.
fn victim(base: Object, record: &Victim, key: &str) -> Vec<Object> {
    let labels = [
        label("country", record.country.as_ref()),
        label("sector", record.sector.as_ref()),
        label("status", record.status),
    ];
    let labels = Some(labels.into_iter().flatten().chain(["ransomware-victim".into()]).collect());
    let identity = Object { identity_class: Some("organization".into()), labels, ..base };
    let Some(name) = record.group.as_ref().map(|name| name.to_lowercase()) else { return vec![identity] };
    let group = Object {
        description: Some("A ransomware group with a leak site.".into()),
        name: Some(name.clone()),
        ..Object::new("intrusion-set", &format!("group:{name}"))
    };
    let claim = Object {
        created: identity.created,
        modified: identity.modified,
        relationship_type: Some("targets".into()),
        description: Some("Claimed on the group's leak site. A claim does not confirm a breach.".into()),
        source_ref: Some(group.id.clone()),
        target_ref: Some(identity.id.clone()),
        labels: Some(label("status", record.status).into_iter().collect()),
        ..Object::new("relationship", &format!("{key} claimed by {name}"))
    };
    vec![identity, group, claim]
}

fn label(name: &str, value: Option<impl std::fmt::Display>) -> Option<String> {
    value.map(|value| format!("{name}:{value}"))
}
