//! Renders a sighting as an OCSF Detection Finding, and any other event as OSINT Inventory Info.
//!
//! That class has no activity for a deletion, so a removed record or an inactive indicator gets an `expiration_time`.

use serde::Serialize;
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::{Level, class, client_address, json};
use crate::format::VERSION;
use crate::model::{Action, Confidence, Event, Family, Observable, Record, Sighting, parse_network};

const SCHEMA_VERSION: &str = "1.5.0";
const CATEGORY_DISCOVERY: u8 = 5;
const CLASS_OSINT_INVENTORY_INFO: u16 = 5021;
const ACTIVITY_COLLECT: u8 = 2;
const CATEGORY_FINDINGS: u8 = 2;
const CLASS_DETECTION_FINDING: u16 = 2004;
const ACTIVITY_CREATE: u8 = 1;
const ACTIVITY_UPDATE: u8 = 2;

#[derive(Serialize)]
struct Inventory<'a> {
    metadata: Metadata,
    category_uid: u8,
    class_uid: u16,
    activity_id: u8,
    type_uid: u32,
    time: i64,
    severity_id: u8,
    message: String,
    osint: Vec<Osint<'a>>,
    /// The whole event, as the `jsonl` format writes it.
    unmapped: &'a Event,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Finding<'a> {
    metadata: Metadata,
    category_uid: u8,
    class_uid: u16,
    activity_id: u8,
    type_uid: u32,
    time: i64,
    severity_id: u8,
    message: String,
    count: u64,
    finding_info: FindingInfo<'a>,
    evidences: Option<[Evidence<'a>; 1]>,
    unmapped: &'a Event,
}

#[derive(Serialize)]
struct FindingInfo<'a> {
    uid: &'a str,
    title: String,
    first_seen_time: i64,
    last_seen_time: i64,
}

#[derive(Serialize)]
struct Evidence<'a> {
    src_endpoint: Endpoint<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Endpoint<'a> {
    Ip(&'a str),
    Hostname(&'a str),
}

#[derive(Serialize)]
struct Metadata {
    uid: Uuid,
    version: &'static str,
    sequence: u64,
    product: Product,
}

#[derive(Serialize)]
struct Product {
    name: &'static str,
    vendor_name: &'static str,
    version: &'static str,
}

#[skip_serializing_none]
#[derive(Serialize)]
struct Osint<'a> {
    value: String,
    #[serde(flatten)]
    kind: OsintType,
    uid: &'a str,
    confidence_id: Option<u8>,
    desc: Option<&'a str>,
    labels: Option<&'a [String]>,
    created_time: i64,
    modified_time: i64,
    expiration_time: Option<i64>,
    tlp: Option<String>,
    src_url: Option<&'a str>,
}

/// A member of OCSF's enumeration of indicator types.
#[derive(Serialize)]
struct OsintType {
    type_id: u8,
    #[serde(rename = "type")]
    name: &'static str,
}

pub fn render(event: &Event) -> String {
    match event.record() {
        Record::Sighting(sighting) => json(&Finding::new(event, sighting)),
        _ => json(&Inventory::new(event)),
    }
}

fn type_uid(class: u16, activity: u8) -> u32 {
    u32::from(class) * 100 + u32::from(activity)
}

impl Metadata {
    fn new(event: &Event) -> Self {
        Self {
            uid: event.id,
            version: SCHEMA_VERSION,
            sequence: event.seq,
            product: Product { name: "iocsync", vendor_name: "iocsync", version: VERSION },
        }
    }
}

impl<'a> Finding<'a> {
    fn new(event: &'a Event, sighting: &'a Sighting) -> Self {
        let activity_id = if event.action == Action::Added { ACTIVITY_CREATE } else { ACTIVITY_UPDATE };
        let endpoint = if client_address(sighting).is_some() { Endpoint::Ip } else { Endpoint::Hostname };
        Self {
            metadata: Metadata::new(event),
            category_uid: CATEGORY_FINDINGS,
            class_uid: CLASS_DETECTION_FINDING,
            activity_id,
            type_uid: type_uid(CLASS_DETECTION_FINDING, activity_id),
            time: event.time.millis(),
            severity_id: severity_id(Level::of(event)),
            message: sighting.sentence(),
            count: sighting.count,
            finding_info: FindingInfo {
                uid: &event.key,
                title: format!("Contact with {}", sighting.indicator),
                first_seen_time: sighting.first_seen.millis(),
                last_seen_time: sighting.last_seen.millis(),
            },
            evidences: sighting.client.as_deref().map(|client| [Evidence { src_endpoint: endpoint(client) }]),
            unmapped: event,
        }
    }
}

impl<'a> Inventory<'a> {
    fn new(event: &'a Event) -> Self {
        Self {
            metadata: Metadata::new(event),
            category_uid: CATEGORY_DISCOVERY,
            class_uid: CLASS_OSINT_INVENTORY_INFO,
            activity_id: ACTIVITY_COLLECT,
            type_uid: type_uid(CLASS_OSINT_INVENTORY_INFO, ACTIVITY_COLLECT),
            time: event.time.millis(),
            severity_id: severity_id(Level::of(event)),
            message: class(event).replace('-', " "),
            osint: values(event.record()).into_iter().map(|value| Osint::new(event, value)).collect(),
            unmapped: event,
        }
    }
}

/// A range with protected addresses is given as the pieces that are left of it.
fn values(record: &Record) -> Vec<String> {
    if let Some(indicator) = record.indicator().filter(|indicator| !indicator.excluded.is_empty())
        && let Some(range) = parse_network(&indicator.value)
    {
        let pieces = indicator.protection().cut_from(range);
        return pieces.into_iter().map(|piece| Observable::from(piece).value).collect();
    }
    vec![record.title().into()]
}

impl<'a> Osint<'a> {
    fn new(event: &'a Event, value: String) -> Self {
        let record = event.record();
        let indicator = record.indicator();
        let has_expired =
            event.action == Action::Removed || indicator.is_some_and(|indicator| !indicator.active);
        Self {
            value,
            kind: OsintType::of(record),
            uid: &event.key,
            confidence_id: indicator.map(|indicator| confidence_id(indicator.confidence)),
            desc: record.description(),
            labels: indicator.map(|indicator| &indicator.tags[..]).filter(|tags| !tags.is_empty()),
            created_time: event.created.millis(),
            modified_time: event.version.millis(),
            expiration_time: has_expired.then_some(event.time.millis()),
            tlp: record.tlp().map(|tlp| tlp.to_string().to_uppercase().replace('+', " ")),
            src_url: indicator.and_then(|indicator| indicator.report_url.as_deref()),
        }
    }
}

impl OsintType {
    fn of(record: &Record) -> Self {
        match record {
            Record::Indicator(indicator) => match indicator.kind.family() {
                Family::Ip => Self { type_id: 1, name: "IP Address" },
                Family::Domain => Self { type_id: 2, name: "Domain" },
                Family::Hash => Self { type_id: 4, name: "Hash" },
                Family::Url => Self { type_id: 5, name: "URL" },
                Family::Email => Self { type_id: 9, name: "Email Address" },
                wallet => Self::other(wallet.into()),
            },
            Record::Vulnerability(_) => Self { type_id: 10, name: "Vulnerability" },
            _ => Self::other(record.kind().into()),
        }
    }

    /// Names a type that OCSF does not define.
    fn other(name: &'static str) -> Self {
        Self { type_id: 99, name }
    }
}

fn severity_id(level: Level) -> u8 {
    match level {
        Level::Info => 1,
        Level::Low => 2,
        Level::Medium => 3,
        Level::High => 4,
        Level::Critical => 5,
    }
}

fn confidence_id(confidence: Option<Confidence>) -> u8 {
    match confidence {
        None => 0,
        Some(Confidence::Low) => 1,
        Some(Confidence::Medium) => 2,
        Some(Confidence::High) => 3,
    }
}
