//! Tags from what `enrich`, `threat_score` and `related_entities` add to a row. No capture or schema shows their shapes,
//! so this reads the likely ones, and the fields themselves stay under `extra` whatever they are.

use serde_json::Value;

use crate::model::Extra;

pub fn tags(extra: &Extra) -> Vec<String> {
    if extra.is_empty() {
        return Vec::new();
    }
    let text = |item: &Value, names: &[&str]| {
        item.as_str().or_else(|| names.iter().find_map(|name| item[*name].as_str())).map(str::to_owned)
    };
    let clusters = extra.get("clusters").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
    let mut tags: Vec<String> = clusters
        .iter()
        .filter_map(|cluster| Some(format!("cluster:{}", text(cluster, &["cluster_id", "id"])?)))
        .collect();

    let entity = |kind: Option<&str>, item: &Value| {
        let kind = kind
            .or_else(|| item["entity_type"].as_str())
            .or_else(|| item["type"].as_str())
            .unwrap_or("entity");
        Some(format!("{kind}:{}", text(item, &["entity_value", "value", "name"])?))
    };
    match extra.get("related_entities") {
        Some(Value::Array(items)) => tags.extend(items.iter().filter_map(|item| entity(None, item))),
        Some(Value::Object(kinds)) => {
            tags.extend(kinds.iter().flat_map(|(kind, items)| {
                items.as_array().into_iter().flatten().filter_map(|item| entity(Some(kind), item))
            }));
        }
        _ => {}
    }

    let scores =
        extra.get("threat_score").into_iter().chain(clusters.iter().map(|cluster| &cluster["threat_score"]));
    let best = scores.filter_map(Value::as_f64).fold(0.0, f64::max);
    tags.extend(
        (5..=9)
            .map(|tens| tens * 10)
            .filter(|least| best >= f64::from(*least))
            .map(|least| format!("threat_score:{least}+")),
    );
    tags
}
