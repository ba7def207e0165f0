//! Elastic Common Schema. An active indicator is shaped as Elastic's indicator-match rules expect; nothing else is.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::flat::matchable;
use super::{Level, class};
use crate::model::{
    Action, Cause, Confidence, Event, Family, Indicator, IndicatorType, Kind, Previous, Record, Time,
};

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Document<'a> {
    event: EventFields,
    #[serde(rename = "@timestamp")]
    timestamp: String,
    ecs: Version,
    message: String,
    tags: Option<&'a [String]>,
    threat: Option<Threat<'a>>,
    vulnerability: Option<Vulnerability<'a>>,
    organization: Option<Named<'a>>,
    iocsync: Own<'a>,
}

#[derive(Serialize)]
struct Version {
    version: &'static str,
}

#[derive(Serialize)]
struct Named<'a> {
    name: &'a str,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct EventFields {
    id: Uuid,
    kind: &'static str,
    category: [&'static str; 1],
    r#type: [&'static str; 1],
    module: &'static str,
    dataset: String,
    action: Action,
    sequence: u64,
    severity: u8,
    reason: Option<Cause>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Threat<'a> {
    feed: Named<'a>,
    indicator: Option<IndicatorFields<'a>>,
    group: Option<Named<'a>>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct IndicatorFields<'a> {
    r#type: &'static str,
    name: &'a str,
    confidence: &'static str,
    description: Option<&'a str>,
    first_seen: Option<Time>,
    last_seen: Option<Time>,
    provider: &'a [String],
    ip: Option<&'a str>,
    url: Option<BTreeMap<&'static str, &'a str>>,
    email: Option<BTreeMap<&'static str, &'a str>>,
    file: Option<File<'a>>,
}

#[derive(Serialize)]
struct File<'a> {
    hash: BTreeMap<IndicatorType, &'a str>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Vulnerability<'a> {
    id: &'a str,
    enumeration: &'static str,
    severity: Option<crate::model::Severity>,
    score: Option<Score>,
    description: Option<&'a str>,
}

#[derive(Serialize)]
struct Score {
    base: f64,
}

/// What ECS has no field for.
#[skip_serializing_none]
#[derive(Serialize)]
struct Own<'a> {
    key: &'a str,
    kind: Kind,
    sources: &'a [String],
    customer: Option<u64>,
    backfill: bool,
    /// Tells this sink's documents from those of a lost store.
    writer: Option<Uuid>,
    record: crate::model::Fields<'a>,
    previous: Option<&'a Previous>,
}

impl<'a> Document<'a> {
    pub fn new(event: &'a Event, writer: Option<Uuid>) -> Self {
        let (record, active) = (event.record(), event.entry.is_active_indicator());
        let cve = if let Record::Vulnerability(cve) = record { Some(cve) } else { None };
        let victim = if let Record::Victim(victim) = record { Some(victim) } else { None };
        Self {
            event: EventFields {
                id: event.id,
                kind: if active { "enrichment" } else { "event" },
                category: [if cve.is_some() { "vulnerability" } else { "threat" }],
                r#type: [if active { "indicator" } else { "info" }],
                module: "ti_iocsync",
                dataset: format!("ti_iocsync.{}", record.kind()),
                action: event.action,
                sequence: event.seq,
                severity: Level::of(event).out_of_ten(),
                reason: event.cause,
            },
            timestamp: event.time.with_millis(),
            ecs: Version { version: "8.17.0" },
            message: format!("{}: {}", class(event).replace('-', " "), record.title()),
            tags: record.indicator().map(|indicator| &indicator.tags[..]).filter(|tags| !tags.is_empty()),
            threat: cve.is_none().then(|| Threat {
                feed: Named { name: "iocsync" },
                indicator: record
                    .indicator()
                    .filter(|_| active)
                    .map(|indicator| IndicatorFields::new(indicator, event)),
                group: victim.and_then(|victim| Some(Named { name: victim.group.as_deref()? })),
            }),
            vulnerability: cve.map(|cve| Vulnerability {
                id: &cve.cve_id,
                enumeration: "CVE",
                severity: cve.severity(),
                score: cve.score().map(|base| Score { base }),
                description: cve.description.as_deref(),
            }),
            organization: victim.map(|_| Named { name: record.title() }),
            iocsync: Own {
                key: &event.key,
                kind: record.kind(),
                sources: &event.entry.sources,
                customer: event.entry.customer,
                backfill: event.backfill,
                writer,
                record: record.fields(),
                previous: Some(&event.previous).filter(|previous| !previous.is_empty()),
            },
        }
    }
}

impl<'a> IndicatorFields<'a> {
    fn new(indicator: &'a Indicator, event: &'a Event) -> Self {
        let value =
            |family| matchable(event).filter(|(kind, _)| kind.family() == family).map(|(_, value)| value);
        Self {
            r#type: crate::format::stix::observable_type(indicator.kind),
            name: &indicator.value,
            confidence: match indicator.confidence {
                Some(Confidence::High) => "High",
                Some(Confidence::Medium) => "Medium",
                Some(Confidence::Low) => "Low",
                None => "Not Specified",
            },
            description: indicator.reason.as_deref(),
            first_seen: indicator.first_seen,
            last_seen: indicator.last_seen,
            provider: &event.entry.sources,
            ip: value(Family::Ip),
            url: value(Family::Url)
                .map(|url| [("full", url), ("original", url)].into())
                .or(value(Family::Domain).map(|name| [("domain", name)].into())),
            email: value(Family::Email).map(|address| [("address", address)].into()),
            file: value(Family::Hash).map(|hash| File { hash: [(indicator.kind, hash)].into() }),
        }
    }
}
