//! Renders an event as an Elastic Common Schema (ECS) document.
//!
//! Only an active indicator gets the fields that Elastic's indicator-match rules look for.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::{Level, class, client_address, contacted_value, matchable_indicator};
use crate::format::stix::observable_type;
use crate::model::{
    Action, Cause, Confidence, Event, Family, Fields, Indicator, IndicatorType, Kind, Previous, Record,
    Severity, Sighting, Time, Vulnerability, watchlist,
};

const ECS_VERSION: &str = "8.17.0";

#[skip_serializing_none]
#[derive(Serialize)]
pub struct Document<'a> {
    event: EventFields,
    #[serde(rename = "@timestamp")]
    timestamp: String,
    ecs: Version,
    message: String,
    tags: Option<&'a [String]>,
    threat: Option<ThreatFields<'a>>,
    vulnerability: Option<VulnerabilityFields<'a>>,
    organization: Option<Named<'a>>,
    source: Option<SourceFields<'a>>,
    iocsync: CustomFields<'a>,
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
    start: Option<Time>,
    end: Option<Time>,
    ingested: Time,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct SourceFields<'a> {
    address: &'a str,
    ip: Option<std::net::IpAddr>,
}

/// ECS puts the indicator that an event has matched here, where no rule takes it for a new indicator.
#[derive(Serialize)]
struct Enrichment<'a> {
    indicator: MatchedIndicator<'a>,
    matched: Matched<'a>,
}

#[derive(Serialize)]
struct MatchedIndicator<'a> {
    r#type: &'static str,
    name: &'a str,
    provider: &'a [String],
}

#[derive(Serialize)]
struct Matched<'a> {
    atomic: &'a str,
    occurred: Time,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct ThreatFields<'a> {
    feed: Named<'a>,
    indicator: Option<IndicatorFields<'a>>,
    group: Option<Named<'a>>,
    enrichments: Option<[Enrichment<'a>; 1]>,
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
    reference: Option<&'a str>,
    marking: Option<Marking>,
    ip: Option<&'a str>,
    url: Option<BTreeMap<&'static str, &'a str>>,
    email: Option<BTreeMap<&'static str, &'a str>>,
    file: Option<FileFields<'a>>,
}

#[derive(Serialize)]
struct Marking {
    tlp: String,
}

#[derive(Serialize)]
struct FileFields<'a> {
    hash: BTreeMap<IndicatorType, &'a str>,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct VulnerabilityFields<'a> {
    id: &'a str,
    enumeration: &'static str,
    severity: Option<Severity>,
    score: Option<Score>,
    description: Option<&'a str>,
}

#[derive(Serialize)]
struct Score {
    base: f64,
}

/// Holds the data for which ECS has no field.
#[skip_serializing_none]
#[derive(Serialize)]
struct CustomFields<'a> {
    key: &'a str,
    kind: Kind,
    sources: &'a [String],
    customer: Option<u64>,
    backfill: bool,
    /// Distinguishes this sink's documents from those written before the current database was created.
    writer: Option<Uuid>,
    record: Fields<'a>,
    previous: Option<&'a Previous>,
    matched: Option<&'a [watchlist::Matched]>,
}

impl<'a> Document<'a> {
    pub fn new(event: &'a Event, writer: Option<Uuid>) -> Self {
        let record = event.record();
        let mut document = Self {
            event: EventFields::new(event),
            timestamp: event.time.to_rfc3339_millis(),
            ecs: Version { version: ECS_VERSION },
            message: format!("{}: {}", class(event).replace('-', " "), record.title()),
            tags: record.indicator().map(|indicator| &indicator.tags[..]).filter(|tags| !tags.is_empty()),
            threat: None,
            vulnerability: None,
            organization: None,
            source: None,
            iocsync: CustomFields::new(event, writer),
        };
        match record {
            Record::Vulnerability(cve) => document.vulnerability = Some(VulnerabilityFields::new(cve)),
            Record::Health(_) | Record::Audit(_) => {}
            _ => document.threat = Some(ThreatFields::new(event)),
        }
        if let Record::Sighting(sighting) = record {
            document.message = sighting.sentence();
            document.event.kind = "alert";
            document.event.start = Some(sighting.first_seen);
            document.event.end = Some(sighting.last_seen);
            let ip = client_address(sighting);
            document.source = sighting.client.as_deref().map(|address| SourceFields { address, ip });
        }
        if record.kind() == Kind::Victim {
            document.organization = Some(Named { name: record.title() });
        }
        document
    }

    /// Elastic's rules search by this time, so that they see an event which was delivered late.
    pub fn ingested_at(mut self, time: Time) -> Self {
        self.event.ingested = time;
        self
    }
}

impl EventFields {
    fn new(event: &Event) -> Self {
        let record_kind = event.record().kind();
        let is_active_indicator = event.entry.is_active_indicator();
        Self {
            id: event.id,
            kind: if is_active_indicator { "enrichment" } else { "event" },
            category: [match record_kind {
                Kind::Vulnerability => "vulnerability",
                Kind::Health => "process",
                Kind::Audit => "configuration",
                _ => "threat",
            }],
            r#type: [if is_active_indicator { "indicator" } else { "info" }],
            module: "ti_iocsync",
            dataset: format!("ti_iocsync.{record_kind}"),
            action: event.action,
            sequence: event.seq,
            severity: Level::of(event).out_of_ten(),
            reason: event.cause,
            start: None,
            end: None,
            ingested: event.time,
        }
    }
}

impl<'a> ThreatFields<'a> {
    fn new(event: &'a Event) -> Self {
        let mut fields =
            Self { feed: Named { name: "iocsync" }, indicator: None, group: None, enrichments: None };
        match event.record() {
            Record::Indicator(indicator) if indicator.active => {
                fields.indicator = Some(IndicatorFields::new(indicator, event));
            }
            Record::Sighting(sighting) => {
                fields.enrichments = Enrichment::new(sighting, &event.entry.sources).map(|found| [found]);
            }
            Record::Victim(victim) => fields.group = victim.group.as_deref().map(|name| Named { name }),
            _ => {}
        }
        fields
    }
}

impl<'a> Enrichment<'a> {
    fn new(sighting: &'a Sighting, provider: &'a [String]) -> Option<Self> {
        let (_type, name) = sighting.indicator.split_once(':')?;
        Some(Self {
            indicator: MatchedIndicator {
                r#type: observable_type(contacted_value(sighting)?.kind),
                name,
                provider,
            },
            matched: Matched { atomic: &sighting.value, occurred: sighting.last_seen },
        })
    }
}

impl<'a> IndicatorFields<'a> {
    fn new(indicator: &'a Indicator, event: &'a Event) -> Self {
        let mut fields = Self {
            r#type: observable_type(indicator.kind),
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
            reference: indicator.report_url.as_deref(),
            marking: indicator.tlp.map(|tlp| Marking { tlp: tlp.to_string().to_uppercase() }),
            ip: None,
            url: None,
            email: None,
            file: None,
        };
        if let Some(indicator) = matchable_indicator(event) {
            fields.set_matched_field(indicator);
        }
        fields
    }

    /// Puts the indicator's value in the field that rules match for its type.
    fn set_matched_field(&mut self, indicator: &'a Indicator) {
        let value = indicator.value.as_str();
        match indicator.kind.family() {
            Family::Ip => self.ip = Some(value),
            Family::Url => self.url = Some([("full", value), ("original", value)].into()),
            Family::Domain => self.url = Some([("domain", value)].into()),
            Family::Email => self.email = Some([("address", value)].into()),
            Family::Hash => self.file = Some(FileFields { hash: [(indicator.kind, value)].into() }),
            Family::Btc | Family::Eth | Family::Xmr => {}
        }
    }
}

impl<'a> VulnerabilityFields<'a> {
    fn new(cve: &'a Vulnerability) -> Self {
        Self {
            id: &cve.cve_id,
            enumeration: "CVE",
            severity: cve.severity(),
            score: cve.score().map(|base| Score { base }),
            description: cve.description.as_deref(),
        }
    }
}

impl<'a> CustomFields<'a> {
    fn new(event: &'a Event, writer: Option<Uuid>) -> Self {
        Self {
            key: &event.key,
            kind: event.record().kind(),
            sources: &event.entry.sources,
            customer: event.entry.customer,
            backfill: event.backfill,
            writer,
            record: event.record().fields(),
            previous: if event.previous.is_empty() { None } else { Some(&event.previous) },
            matched: Some(&event.matched[..]).filter(|matched| !matched.is_empty()),
        }
    }
}
