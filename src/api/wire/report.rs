//! Parses threats, alerts and exposures.
//!
//! Most of these rows appear in no published capture, so each field is looked up under all of its likely names.

use serde_json::Value;

use crate::model::{Alert, Exposure, Extra, Record, Threat};
use crate::parse::{Row, RowError};
use crate::sys::text::printable;

/// The fields that together identify an exposure.
const SUBJECT_FIELDS: [&str; 5] = ["cve_id", "cluster_id", "vendor", "product", "host_id"];
const MAX_SUBJECT_PART_LENGTH: usize = 100;

/// The service does not validate a threat's `entities`, so they stay under `extra` and never become indicators.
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
    let strength = row.string("strength");
    let title = row.first_of(&["title", "ai_title"]);
    let description = row.string("description");
    let extra = row.into_extra();
    let subject = exposure_subject(&extra);
    if subject.is_empty() {
        return Err(RowError::Invalid("nothing identifies it"));
    }
    Ok(Record::Exposure(Box::new(Exposure { subject, strength, title, description, extra })))
}

/// Joins the identifying fields that an exposure has, and falls back on its `id`. The result may be empty.
fn exposure_subject(extra: &Extra) -> String {
    let field_text = |name: &str| match extra.get(name)? {
        Value::String(text) => Some(printable(text, MAX_SUBJECT_PART_LENGTH)),
        other => Some(printable(&other.to_string(), MAX_SUBJECT_PART_LENGTH)),
    };
    let parts: Vec<String> = SUBJECT_FIELDS.into_iter().filter_map(field_text).collect();
    if parts.is_empty() { field_text("id").unwrap_or_default() } else { parts.join("/") }
}
