//! STIX 2.1 objects. Ids come from keys, so they are the same on every install.

mod kinds;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

pub use self::kinds::observable_type;
use self::kinds::{indicator, note, threat, victim, vulnerability};
use crate::model::{Action, Event, Record, Time};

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

    /// Whether it stays however long it goes unchanged.
    pub fn is_lasting(&self) -> bool {
        self.is_timeless() || self.is_active_indicator()
    }

    pub fn is_active_indicator(&self) -> bool {
        self.kind == "indicator" && self.valid_until.is_none()
    }

    /// This object as the version after `earlier`, or `None` if it says nothing new.
    pub fn succeeding(mut self, earlier: Option<&Self>) -> Option<Self> {
        let Some(earlier) = earlier else { return Some(self) };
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
            Record::Threat(record) => threat(base("report"), record, self.identity().id),
            Record::Alert(alert) => {
                vec![note(base("note"), "alert", alert.state.as_ref(), self.identity().id)]
            }
            Record::Exposure(exposure) => {
                vec![note(base("note"), "exposure", exposure.strength.as_ref(), self.identity().id)]
            }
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
