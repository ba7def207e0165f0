//! Parses the manifest and the event files of a MISP feed.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use uuid::Uuid;

use super::{Ioc, Row};
use crate::model::{Confidence, Family, Listing, Time};

/// Every attribute gets a copy of its event's title and tags. This limits the memory that the copies take.
const MAX_COPIED_BYTES: usize = 64 << 20;

/// Returns when each MISP event last changed, by the event's UUID.
pub fn misp_manifest(text: &str) -> Result<BTreeMap<String, Time>> {
    let events: BTreeMap<Uuid, Row<'_>> = serde_json::from_str(text).context("it is not a MISP manifest")?;
    let mut changed_at = BTreeMap::new();
    for (id, mut event) in events {
        let seconds = event.number("timestamp").context("an event has no timestamp")?;
        changed_at.insert(id.to_string(), Time::from_seconds(seconds));
    }
    Ok(changed_at)
}

/// Returns the attributes of a MISP event that are marked for detection (`to_ids`) and have a supported type.
pub fn misp_attributes(text: &str, confidence: Confidence) -> Result<Vec<Ioc>> {
    let mut event: Row<'_> = serde_json::from_str::<Row<'_>>(text)
        .ok()
        .and_then(|mut file| file.take("Event"))
        .context("it is not a MISP event")?;
    let event_listing = Listing {
        reason: event.string("info"),
        tags: event.names("Tag", |mut tag| tag.string("name")),
        ..Listing::default()
    };
    let attributes = take_attributes(&mut event);
    ensure!(
        event_listing.size_for(attributes.len()) <= MAX_COPIED_BYTES,
        "its title and tags, counted once for each attribute, are larger than 64 MiB"
    );
    let mut iocs = Vec::new();
    for mut attribute in attributes {
        if attribute.take("to_ids") != Some(true) || attribute.take("deleted") == Some(true) {
            continue;
        }
        let mut listing = event_listing.clone();
        if let Some(comment) = attribute.string("comment") {
            listing.reason = Some(comment);
        }
        // A composite type, such as `filename|md5` or `ip-dst|port`, holds two values.
        let types = attribute.string("type").unwrap_or_default();
        let values = attribute.string("value").unwrap_or_default();
        let part_count = types.split('|').count();
        for (kind, value) in types.split('|').zip(values.splitn(part_count, '|')) {
            let label = kind.trim_end_matches("-src").trim_end_matches("-dst");
            if Family::from_label(label).is_some() {
                iocs.push(Ioc::new(Some(label), value, Some(confidence.into()), listing.clone()));
            }
        }
    }
    Ok(iocs)
}

/// Takes the event's own attributes, and the attributes of its objects that are not deleted.
fn take_attributes<'a>(event: &mut Row<'a>) -> Vec<Row<'a>> {
    let mut attributes: Vec<Row<'_>> = event.take("Attribute").unwrap_or_default();
    for mut object in event.take::<Vec<Row<'_>>>("Object").unwrap_or_default() {
        if object.take("deleted") != Some(true) {
            attributes.extend(object.take::<Vec<Row<'_>>>("Attribute").unwrap_or_default());
        }
    }
    attributes
}
