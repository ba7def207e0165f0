//! Threats, alerts and exposures. No capture shows most of these rows, so each field is looked for under its likely names.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::{Alert, Exposure, Record, Related, Relationship, Threat};
use crate::parse::{Row, RowError};
use crate::sys::text::printable;

/// Its `entities` are unvalidated, so they stay under `extra` and never become indicators.
pub fn threat(mut row: Row<'_>) -> Result<Record, RowError> {
    let cluster_id =
        row.id("cluster_id").or_else(|| row.id("id")).ok_or(RowError::Invalid("no cluster id"))?;
    Ok(Record::Threat(Box::new(Threat {
        cluster_id,
        title: row.first_of(&["ai_title", "title"]),
        summary: row.first_of(&["ai_summary", "summary"]),
        threat_score: row.number("threat_score").filter(|score: &f64| score.is_finite()),
        urgency_level: row.string("urgency_level"),
        article_count: row.number("article_count"),
        keywords: row.names("keywords", |_| None),
        publishers: row.names("sources", |_| None),
        date_range_latest: row.time("date_range_latest"),
        related: None,
        relationships: None,
        extra: row.into_extra(),
    })))
}

pub fn alert(mut row: Row<'_>) -> Result<Record, RowError> {
    Ok(Record::Alert(Box::new(Alert {
        trigger_id: row.id("trigger_id").ok_or(RowError::Invalid("no trigger id"))?,
        alert_source: row.id("alert_source").ok_or(RowError::Invalid("no alert source"))?,
        triggered_at: row.time("triggered_at"),
        state: row.string("state"),
        title: row.first_of(&["title", "ai_title", "rule_name"]),
        description: row.first_of(&["description", "summary"]),
        extra: row.into_extra(),
    })))
}

pub fn exposure(mut row: Row<'_>) -> Result<Record, RowError> {
    let (strength, title, description) =
        (row.string("strength"), row.first_of(&["title", "ai_title"]), row.string("description"));
    let extra = row.into_extra();
    let text = |name: &&str| {
        extra
            .get(*name)
            .map(|value| printable(&value.as_str().map_or_else(|| value.to_string(), Into::into), 100))
    };
    let mut parts: Vec<String> =
        ["cve_id", "cluster_id", "vendor", "product", "host_id"].iter().filter_map(text).collect();
    parts.extend(text(&"id").filter(|_| parts.is_empty()));
    let subject = Some(parts.join("/"))
        .filter(|subject| !subject.is_empty())
        .ok_or(RowError::Invalid("nothing identifies it"))?;
    Ok(Record::Exposure(Box::new(Exposure { subject, strength, title, description, extra })))
}

/// The actors, malware and the like in a cluster's bundle, and how they relate. Its indicators are left out: they reach
/// sinks as records of their own, where protection applies to them.
pub fn bundle(text: &str) -> serde_json::Result<(Vec<Related>, Vec<Relationship>)> {
    #[derive(Deserialize)]
    struct Bundle<'a> {
        #[serde(borrow)]
        objects: Vec<Row<'a>>,
    }
    let (mut named, mut links) = (BTreeMap::new(), Vec::new());
    for mut object in serde_json::from_str::<Bundle<'_>>(text)?.objects {
        if let (Some(kind), Some(id), Some(name)) =
            (object.parsed("type"), object.string("id"), object.string("name"))
        {
            named.insert(id, Related { kind, name: printable(&name, 200) });
        }
        links.push((
            object.string("source_ref"),
            object.id("relationship_type"),
            object.string("target_ref"),
        ));
    }
    let relate = |(source, kind, target): (Option<String>, Option<String>, Option<String>)| {
        let kind = kind?.to_lowercase().replace(['_', '.'], "-");
        Some(Relationship {
            source: named.get(&source?)?.clone(),
            kind,
            target: named.get(&target?)?.clone(),
        })
    };
    Ok((sorted(named.values().cloned()), sorted(links.into_iter().filter_map(relate))))
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
