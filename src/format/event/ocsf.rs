//! Renders an event in OCSF's class OSINT Inventory Info.
//!
//! The class has no activity for a deletion, so a removed record or an inactive indicator gets an `expiration_time`.

use serde::Serialize;
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::{Level, class};
use crate::format::VERSION;
use crate::model::{Action, Confidence, Event, Family, Observable, Record, parse_network};

const SCHEMA_VERSION: &str = "1.5.0";
const CATEGORY_DISCOVERY: u8 = 5;
const CLASS_OSINT_INVENTORY_INFO: u16 = 5021;
const ACTIVITY_COLLECT: u8 = 2;
/// OCSF derives this id from the class and the activity.
const TYPE_UID: u32 = CLASS_OSINT_INVENTORY_INFO as u32 * 100 + ACTIVITY_COLLECT as u32;

#[derive(Serialize)]
pub struct Inventory<'a> {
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
}

/// A member of OCSF's enumeration of indicator types.
#[derive(Serialize)]
struct OsintType {
    type_id: u8,
    #[serde(rename = "type")]
    name: &'static str,
}

impl<'a> Inventory<'a> {
    pub fn new(event: &'a Event) -> Self {
        Self {
            metadata: Metadata {
                uid: event.id,
                version: SCHEMA_VERSION,
                sequence: event.seq,
                product: Product { name: "iocsync", vendor_name: "iocsync", version: VERSION },
            },
            category_uid: CATEGORY_DISCOVERY,
            class_uid: CLASS_OSINT_INVENTORY_INFO,
            activity_id: ACTIVITY_COLLECT,
            type_uid: TYPE_UID,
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
