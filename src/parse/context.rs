//! Derives tags and a report's title from the fields that `enrich`, `threat_score` and `related_entities` add to a row.
//!
//! No capture or schema shows the shapes of these fields, so this module reads the likely shapes. The fields themselves
//! stay under `extra`, whatever shape they have.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Extra, Listing, Tlp};

/// A row gets a tag such as `threat_score:70+` for each threshold that its highest score reaches.
const SCORE_THRESHOLDS: [u8; 5] = [50, 60, 70, 80, 90];

pub fn tags(extra: &Extra) -> Vec<String> {
    let mut tags = Vec::new();
    if extra.is_empty() {
        return tags;
    }
    tags.extend(extra.get("tlp").and_then(|level| Tlp::parse(level.as_str()?)).map(Tlp::tag));
    let clusters = items(extra.get("clusters").unwrap_or(&Value::Null));
    tags.extend(clusters.iter().filter_map(cluster_tag));

    match extra.get("related_entities") {
        Some(Value::Array(entities)) => {
            tags.extend(entities.iter().filter_map(|entity| entity_tag(entity_kind(entity), entity)));
        }
        Some(Value::Object(entities_by_kind)) => {
            for (kind, entities) in entities_by_kind {
                tags.extend(items(entities).iter().filter_map(|entity| entity_tag(kind, entity)));
            }
        }
        _ => {}
    }

    let own_score = extra.get("threat_score").and_then(Value::as_f64).unwrap_or(0.0);
    let cluster_scores = clusters.iter().filter_map(|cluster| cluster["threat_score"].as_f64());
    let highest_score = cluster_scores.fold(own_score, f64::max);
    for threshold in SCORE_THRESHOLDS {
        if highest_score >= f64::from(threshold) {
            tags.push(format!("threat_score:{threshold}+"));
        }
    }
    tags
}

/// One of the publications under a row's `sources`.
#[derive(Deserialize)]
pub struct Article {
    title: Option<String>,
    url: Option<String>,
}

/// Returns nothing if `sources` has only names.
pub fn articles(json: &str) -> Vec<Article> {
    serde_json::from_str(json).unwrap_or_default()
}

/// Notes the first article that has an address. Without a title of its own, it gets that of the row's first cluster.
pub fn note_report(listing: &mut Listing, articles: Vec<Article>) {
    let (title, url) = articles
        .into_iter()
        .find(|article| article.url.is_some())
        .map(|it| (it.title, it.url))
        .unwrap_or_default();
    let cluster = listing.extra.get("clusters").and_then(|clusters| items(clusters).first());
    let cluster_title =
        cluster.and_then(|cluster| cluster["ai_title"].as_str().or(cluster["title"].as_str()));
    for (key, text) in
        [(Listing::REPORT_TITLE, title.or(cluster_title.map(Into::into))), (Listing::REPORT_URL, url)]
    {
        listing.extra.extend(text.map(|text| (key.into(), text.into())));
    }
}

fn cluster_tag(cluster: &Value) -> Option<String> {
    let id = text_or_field(cluster, &["cluster_id", "id"])?;
    Some(format!("cluster:{id}"))
}

fn entity_kind(entity: &Value) -> &str {
    entity["entity_type"].as_str().or_else(|| entity["type"].as_str()).unwrap_or("entity")
}

fn entity_tag(kind: &str, entity: &Value) -> Option<String> {
    let name = text_or_field(entity, &["entity_value", "value", "name"])?;
    Some(format!("{kind}:{name}"))
}

/// Returns the items of an array. Any other value has no items.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns `item` if it is a string, and otherwise the first of its `fields` that is a string.
fn text_or_field<'a>(item: &'a Value, fields: &[&str]) -> Option<&'a str> {
    item.as_str().or_else(|| fields.iter().find_map(|field| item[*field].as_str()))
}
