//! An event as one row of named text, for the formats that cannot nest.

use strum::{IntoStaticStr, VariantArray};

use crate::model::{Entry, Event, IndicatorType, Record};
use crate::sys::text::printable;

/// In the order of a CSV row. New fields go at the end.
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
}

impl Field {
    pub const ALL: &[Self] = Self::VARIANTS;
}

pub struct Flat(Vec<(Field, String)>);

impl Flat {
    pub fn new(event: &Event) -> Self {
        let mut flat = Self::of(&event.entry);
        flat.set(Field::Id, event.id);
        flat.set(Field::Seq, event.seq);
        flat.set(Field::Time, event.time.with_millis());
        flat.set(Field::Action, event.action);
        flat.set(Field::Key, &event.key);
        flat.maybe(Field::Cause, event.cause);
        flat.maybe(Field::Backfill, event.backfill.then_some(true));
        flat.set(Field::Previous, event.previous.describe());
        flat
    }

    fn of(entry: &Entry) -> Self {
        let (mut flat, record) = (Self(Vec::new()), &entry.record);
        flat.set(Field::Kind, record.kind());
        flat.set(Field::Name, record.title());
        flat.set(Field::Sources, entry.sources.join(","));
        flat.maybe(Field::Customer, entry.customer);
        flat.maybe(Field::Date, record.date());
        flat.maybe(Field::Description, record.description());
        match record {
            Record::Indicator(indicator) => {
                flat.set(Field::Type, indicator.kind);
                flat.set(Field::Active, indicator.active);
                flat.maybe(Field::Confidence, indicator.confidence);
                flat.maybe(Field::Protected, indicator.protected.as_ref());
                flat.set(Field::Tags, indicator.tags.join(","));
            }
            Record::Vulnerability(cve) => {
                flat.maybe(Field::Score, cve.score());
                flat.maybe(Field::Severity, cve.severity());
                flat.maybe(Field::Epss, cve.epss_score);
                flat.set(Field::Kev, cve.is_kev());
                flat.set(Field::Exploit, cve.is_exploited());
                flat.set(Field::Vendors, cve.vendors().join(","));
                flat.set(Field::Products, cve.products().join(","));
            }
            Record::Threat(threat) => {
                flat.maybe(Field::Score, threat.threat_score);
                flat.maybe(Field::Severity, threat.urgency_level.as_ref());
                flat.maybe(Field::Tags, threat.keywords.as_ref().map(|keywords| keywords.join(",")));
            }
            Record::Alert(alert) => {
                flat.set(Field::Type, &alert.alert_source);
                flat.maybe(Field::Status, alert.state.as_ref());
            }
            Record::Exposure(exposure) => flat.maybe(Field::Status, exposure.strength.as_ref()),
            Record::Victim(victim) => {
                flat.maybe(Field::Group, victim.group.as_ref());
                flat.maybe(Field::Country, victim.country.as_ref());
                flat.maybe(Field::Sector, victim.sector.as_ref());
                flat.maybe(Field::Status, victim.status);
            }
        }
        flat
    }

    pub fn get(&self, field: Field) -> Option<&str> {
        self.0
            .iter()
            .find(|(name, value)| *name == field && !value.is_empty())
            .map(|(_, value)| value.as_str())
    }

    fn set(&mut self, field: Field, value: impl ToString) {
        self.0.push((field, value.to_string()));
    }

    fn maybe(&mut self, field: Field, value: Option<impl ToString>) {
        self.0.extend(value.map(|value| (field, value.to_string())));
    }
}

/// The type and value of an active indicator that is no range: what may go in the fields that rules match on.
pub fn matchable(event: &Event) -> Option<(IndicatorType, &str)> {
    let indicator = event.record().indicator().filter(|indicator| indicator.active)?;
    let is_range =
        matches!(indicator.kind, IndicatorType::Ipv4 | IndicatorType::Ipv6) && indicator.value.contains('/');
    (!is_range).then_some((indicator.kind, &indicator.value))
}

/// What matters most about a record, for a person: such as `known exploited (KEV); score 9.8`.
pub fn facts(entry: &Entry) -> String {
    let flat = Flat::of(entry);
    let flag = |field, words: &str| (flat.get(field) == Some("true")).then(|| words.to_owned());
    let labelled = |field: Field| {
        flat.get(field).map(|value| format!("{} {}", <&str>::from(field), printable(value, 120)))
    };
    let fields = [
        Field::Confidence,
        Field::Protected,
        Field::Score,
        Field::Vendors,
        Field::Group,
        Field::Country,
        Field::Sector,
        Field::Status,
    ];
    let facts = [flag(Field::Kev, "known exploited (KEV)"), flag(Field::Exploit, "public exploit")]
        .into_iter()
        .chain(fields.map(labelled));
    facts.flatten().collect::<Vec<_>>().join("; ")
}
