//! OCSF's class OSINT Inventory Info. It has no delete, so an inactive indicator gets an `expiration_time`.

use serde::Serialize;
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::{Level, class};
use crate::format::VERSION;
use crate::model::{Action, Event, Family, Record, Time};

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
    osint: [Osint<'a>; 1],
    /// Our own event, whole.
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
    value: &'a str,
    type_id: u8,
    r#type: &'static str,
    uid: &'a str,
    confidence_id: Option<u8>,
    desc: Option<&'a str>,
    labels: Option<&'a [String]>,
    created_time: i64,
    modified_time: i64,
    expiration_time: Option<i64>,
}

impl<'a> Inventory<'a> {
    pub fn new(event: &'a Event) -> Self {
        let (record, indicator) = (event.record(), event.record().indicator());
        let (type_id, type_name) = match (record, indicator.map(|indicator| indicator.kind.family())) {
            (_, Some(Family::Ip)) => (1, "IP Address"),
            (_, Some(Family::Domain)) => (2, "Domain"),
            (_, Some(Family::Hash)) => (4, "Hash"),
            (_, Some(Family::Url)) => (5, "URL"),
            (_, Some(Family::Email)) => (9, "Email Address"),
            (_, Some(wallet)) => (99, wallet.into()),
            (Record::Vulnerability(_), _) => (10, "Vulnerability"),
            _ => (99, record.kind().into()),
        };
        let withdrawn =
            event.action == Action::Removed || indicator.is_some_and(|indicator| !indicator.active);
        Self {
            metadata: Metadata {
                uid: event.id,
                version: "1.5.0",
                sequence: event.seq,
                product: Product { name: "iocsync", vendor_name: "iocsync", version: VERSION },
            },
            category_uid: 5,
            class_uid: 5021,
            activity_id: 2,
            type_uid: 502_102,
            time: event.time.millis(),
            severity_id: Level::of(event) as u8 + 1,
            message: class(event).replace('-', " "),
            osint: [Osint {
                value: record.title(),
                type_id,
                r#type: type_name,
                uid: &event.key,
                confidence_id: indicator
                    .map(|indicator| indicator.confidence.map_or(0, |confidence| confidence as u8 + 1)),
                desc: record.description(),
                labels: indicator.map(|indicator| &indicator.tags[..]).filter(|tags| !tags.is_empty()),
                created_time: event.created.millis(),
                modified_time: event.version.millis(),
                expiration_time: withdrawn.then_some(event.time).map(Time::millis),
            }],
            unmapped: event,
        }
    }
}
