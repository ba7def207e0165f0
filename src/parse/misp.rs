//! The files of a MISP feed.

use std::collections::BTreeMap;

use anyhow::Context;
use uuid::Uuid;

use super::{Ioc, Row};
use crate::model::{Confidence, Family, Listing, Time};

const MOST_SHARED_BYTES: usize = 64 << 20;

/// Each event's UUID and when it last changed.
pub fn misp_manifest(text: &str) -> anyhow::Result<BTreeMap<String, Time>> {
    let events: BTreeMap<Uuid, Row<'_>> = serde_json::from_str(text).context("it is not a MISP manifest")?;
    let dated = |(id, mut event): (Uuid, Row<'_>)| {
        Ok((
            id.to_string(),
            Time::from_seconds(event.number("timestamp").context("an event has no timestamp")?),
        ))
    };
    events.into_iter().map(dated).collect()
}

pub fn misp_attributes(text: &str, confidence: Confidence) -> anyhow::Result<Vec<Ioc>> {
    let mut event: Row<'_> = serde_json::from_str::<Row<'_>>(text)
        .ok()
        .and_then(|mut file| file.take("Event"))
        .context("it is not a MISP event")?;
    let (info, tags) = (event.string("info"), event.names("Tag", |mut tag| tag.string("name")));
    let mut attributes: Vec<Row<'_>> = event.take("Attribute").unwrap_or_default();
    for mut object in event.take::<Vec<Row<'_>>>("Object").unwrap_or_default() {
        if object.take("deleted") != Some(true) {
            attributes.extend(object.take::<Vec<Row<'_>>>("Attribute").unwrap_or_default());
        }
    }
    let shared = Listing { reason: info.clone(), tags: tags.clone(), ..Listing::default() };
    anyhow::ensure!(
        shared.size_for(attributes.len()) <= MOST_SHARED_BYTES,
        "its title and tags, counted once for each attribute, are larger than 64 MiB"
    );
    let mut iocs = Vec::new();
    for mut attribute in attributes {
        if attribute.take("to_ids") != Some(true) || attribute.take("deleted") == Some(true) {
            continue;
        }
        let listing = Listing {
            reason: attribute.string("comment").or(info.clone()),
            tags: tags.clone(),
            ..Listing::default()
        };
        let (types, values) =
            (attribute.string("type").unwrap_or_default(), attribute.string("value").unwrap_or_default());
        // `filename|md5` and `ip-dst|port` hold two values.
        for (kind, value) in types.split('|').zip(values.splitn(types.split('|').count(), '|')) {
            let label = kind.trim_end_matches("-src").trim_end_matches("-dst");
            iocs.extend(
                Family::from_label(label)
                    .map(|_| Ioc::new(Some(label), value, Some(confidence.into()), listing.clone())),
            );
        }
    }
    Ok(iocs)
}
