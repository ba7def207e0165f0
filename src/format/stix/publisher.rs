//! Turns events into STIX objects that carry the publisher's identity and TLP marking.

use std::collections::HashSet;

use serde::Deserialize;

use super::{FAR_FUTURE, Object, Timestamp, kinds};
use crate::model::{self, Action, Event, Record, Time};

/// The STIX specification gives its TLP markings this creation date: 2017-01-20, in Unix seconds.
const TLP_CREATED: i64 = 1_484_870_400;

/// The TLP levels that STIX 2.1 defines, in order of strictness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(serde::Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum StixTlp {
    #[serde(alias = "clear")]
    White,
    Green,
    #[default]
    Amber,
    Red,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(StixTlp);

impl From<model::Tlp> for StixTlp {
    fn from(level: model::Tlp) -> Self {
        match level {
            model::Tlp::Clear => Self::White,
            model::Tlp::Green => Self::Green,
            model::Tlp::Amber => Self::Amber,
            // STIX 2.1 has no AMBER+STRICT, and a marking is never lowered.
            model::Tlp::AmberStrict | model::Tlp::Red => Self::Red,
        }
    }
}

impl StixTlp {
    /// Returns the id that the STIX specification assigns to the marking.
    fn id(self) -> String {
        let uuid = match self {
            Self::White => "613f2e26-407d-48c7-9eca-b8e91df99dc9",
            Self::Green => "34098fce-860f-48ae-8e50-ebd3cc5e41da",
            Self::Amber => "f88d31f6-486f-44da-b317-01333bde0b82",
            Self::Red => "5e57c739-391a-4eb3-b6be-7d15ca92d5ed",
        };
        format!("marking-definition--{uuid}")
    }

    fn marking_definition(self) -> Object {
        let mut marking = Object {
            id: self.id(),
            created: Timestamp(Time::from_seconds(TLP_CREATED)),
            modified: None,
            name: Some(format!("TLP:{self}").to_uppercase()),
            ..Object::new("marking-definition", "")
        };
        marking.set_property("definition_type", "tlp");
        marking.set_property("definition", serde_json::json!({ "tlp": self.to_string() }));
        marking
    }
}

/// Says who publishes the objects, and under which marking.
#[derive(Clone, Debug)]
pub struct Publisher {
    pub name: String,
    /// A record with a stricter marking keeps its own.
    pub tlp: StixTlp,
}

impl Publisher {
    pub fn new(name: Option<&str>, tlp: StixTlp) -> Self {
        Self { name: name.unwrap_or("iocsync").into(), tlp }
    }

    /// Returns the identity and the marking definition that every other object refers to.
    pub fn preamble(&self) -> [Object; 2] {
        let identity = Object {
            name: Some(self.name.clone()),
            description: Some("Publishes threat intelligence with iocsync.".into()),
            identity_class: Some("system".into()),
            ..self.identity()
        };
        [identity, self.tlp.marking_definition()]
    }

    /// Returns the publisher's identity with only its id and dates. [`Self::preamble`] has the full object.
    pub fn identity(&self) -> Object {
        Object::new("identity", &format!("producer:{}", self.name))
    }

    /// Returns the objects for these events. Of several objects with one id, only the last is kept.
    pub fn objects(&self, events: &[Event]) -> Vec<Object> {
        let mut objects: Vec<Object> = events.iter().flat_map(|event| self.objects_of(event)).collect();
        let mut seen_ids = HashSet::new();
        objects.reverse();
        objects.retain(|object| seen_ids.insert(object.id.clone()));
        objects.reverse();
        objects
    }

    fn objects_of(&self, event: &Event) -> Vec<Object> {
        let publisher_id = self.identity().id;
        let tlp = event.record().tlp().map_or(self.tlp, |own| self.tlp.max(own.into()));
        let mut objects = match event.record() {
            Record::Indicator(indicator) => {
                let mut object = kinds::indicator(event, indicator);
                // Sentinel's rules ignore an indicator that has no `valid_until`.
                object.valid_until.get_or_insert(Timestamp(Time::from_seconds(FAR_FUTURE)));
                // An actor's object is shared and has the publisher's marking, so it would reveal a stricter record's name.
                let indications =
                    if tlp == self.tlp { kinds::indications(indicator, &object) } else { Vec::new() };
                std::iter::once(object).chain(indications).collect()
            }
            Record::Vulnerability(cve) => vec![kinds::vulnerability(event, cve)],
            Record::Victim(victim) => kinds::victim(event, victim),
            Record::Threat(threat) => kinds::threat(event, threat, &publisher_id),
            Record::Alert(alert) => vec![kinds::note(event, alert.state.as_deref(), &publisher_id)],
            Record::Health(health) => {
                vec![kinds::note(event, Some(&health.state.to_string()), &publisher_id)]
            }
            Record::Sighting(sighting) => vec![kinds::sighting(event, sighting, &publisher_id)],
            Record::Audit(_) => vec![kinds::note(event, None, &publisher_id)],
            Record::Exposure(exposure) => {
                vec![kinds::note(event, exposure.strength.as_deref(), &publisher_id)]
            }
        };
        // An indicator shows its removal in `valid_until`. Other objects have no such property, so they get a label.
        let is_removed_report = event.action == Action::Removed && event.record().indicator().is_none();
        for object in &mut objects {
            if is_removed_report && !object.is_shared() {
                object.add_label("removed");
            }
            if let Some(customer) = event.entry.customer.filter(|_| !object.is_shared()) {
                object.add_label(format!("{}{customer}", super::CUSTOMER_LABEL));
            }
            object.created_by_ref = Some(publisher_id.clone());
            object.object_marking_refs = Some(vec![tlp.id()]);
        }
        objects.extend((tlp != self.tlp).then(|| tlp.marking_definition()));
        objects
    }
}
