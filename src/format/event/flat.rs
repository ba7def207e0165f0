//! Flattens an event into named text fields, for the formats that cannot nest.

use strum::{IntoStaticStr, VariantArray};

use crate::model::{Entry, Event, Record};

/// The variants are in the order of the CSV columns. Add new ones at the end, so that no column moves.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Field {
    Id,
    Seq,
    Time,
    Action,
    Kind,
    Key,
    Name,
    Type,
    Active,
    Confidence,
    Protected,
    Cause,
    Backfill,
    Sources,
    Customer,
    Date,
    Tags,
    Score,
    Severity,
    Epss,
    Kev,
    Exploit,
    Vendors,
    Products,
    Group,
    Country,
    Sector,
    Status,
    Previous,
    Description,
    Excluded,
    Client,
    Indicator,
    Count,
    FirstSeen,
    Blocked,
    Retro,
    Trial,
}

impl Field {
    pub const ALL: &[Self] = Self::VARIANTS;
}

pub struct FlatEvent {
    values: Vec<(Field, String)>,
}

impl FlatEvent {
    pub fn new(event: &Event) -> Self {
        let mut flat = Self::from_entry(&event.entry);
        flat.set(Field::Id, event.id);
        flat.set(Field::Seq, event.seq);
        flat.set(Field::Time, event.time.to_rfc3339_millis());
        flat.set(Field::Action, event.action);
        flat.set(Field::Key, &event.key);
        flat.set_optional(Field::Cause, event.cause);
        if event.backfill {
            flat.set(Field::Backfill, true);
        }
        flat.set(Field::Previous, event.previous.describe());
        flat
    }

    /// Fills in only the fields that come from the record and its sources.
    pub fn from_entry(entry: &Entry) -> Self {
        let record = &entry.record;
        let mut flat = Self { values: Vec::new() };
        flat.set(Field::Kind, record.kind());
        flat.set(Field::Name, record.title());
        flat.set(Field::Sources, entry.sources.join(","));
        flat.set_optional(Field::Customer, entry.customer);
        flat.set_optional(Field::Date, record.date());
        flat.set_optional(Field::Description, record.description());
        match record {
            Record::Indicator(indicator) => {
                flat.set(Field::Type, indicator.kind);
                flat.set(Field::Active, indicator.active);
                flat.set_optional(Field::Confidence, indicator.confidence);
                flat.set_optional(Field::Protected, indicator.protected.as_ref());
                flat.set(Field::Excluded, indicator.excluded.join(","));
                flat.set(Field::Tags, indicator.tags.join(","));
            }
            Record::Vulnerability(cve) => {
                flat.set_optional(Field::Score, cve.score());
                flat.set_optional(Field::Severity, cve.severity());
                flat.set_optional(Field::Epss, cve.epss_score);
                flat.set(Field::Kev, cve.is_kev());
                flat.set(Field::Exploit, cve.is_exploited());
                flat.set(Field::Vendors, cve.vendors().join(","));
                flat.set(Field::Products, cve.products().join(","));
            }
            Record::Threat(threat) => {
                flat.set_optional(Field::Score, threat.threat_score);
                flat.set_optional(Field::Severity, threat.urgency_level.as_ref());
                flat.set_optional(Field::Tags, threat.keywords.as_ref().map(|keywords| keywords.join(",")));
            }
            Record::Alert(alert) => {
                flat.set(Field::Type, &alert.alert_source);
                flat.set_optional(Field::Status, alert.state.as_ref());
            }
            Record::Exposure(exposure) => flat.set_optional(Field::Status, exposure.strength.as_ref()),
            Record::Health(health) => {
                flat.set_optional(Field::Type, health.problem);
                flat.set(Field::Status, health.state);
            }
            Record::Audit(audit) => flat.set(Field::Type, audit.operation),
            Record::Sighting(sighting) => {
                flat.set_optional(Field::Client, sighting.client.as_ref());
                flat.set(Field::Indicator, &sighting.indicator);
                flat.set(Field::Count, sighting.count);
                flat.set(Field::FirstSeen, sighting.first_seen);
                flat.set_optional(Field::Blocked, sighting.blocked);
                flat.set(Field::Retro, sighting.retro);
                flat.set(Field::Trial, sighting.trial);
            }
            Record::Victim(victim) => {
                flat.set_optional(Field::Group, victim.group.as_ref());
                flat.set_optional(Field::Country, victim.country.as_ref());
                flat.set_optional(Field::Sector, victim.sector.as_ref());
                flat.set_optional(Field::Status, victim.status);
            }
        }
        flat
    }

    /// Returns the field's text, or `None` if the field is unset or empty.
    pub fn get(&self, field: Field) -> Option<&str> {
        self.values
            .iter()
            .find(|(name, value)| *name == field && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    fn set(&mut self, field: Field, value: impl ToString) {
        self.values.push((field, value.to_string()));
    }

    fn set_optional(&mut self, field: Field, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.set(field, value);
        }
    }
}
