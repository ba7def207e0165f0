//! Reads `/openapi.json` to find query parameters that the server offers beyond the specification.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::fetch::Body;

/// The extra parameters that a source can make use of.
const USEFUL_PARAMETERS: [&str; 2] = ["ingested_since", "category"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    paths: BTreeMap<String, PathItem>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PathItem {
    get: Operation,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Operation {
    parameters: Vec<Parameter>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameter {
    name: String,
}

/// Returns the useful extra parameters by path, relative to the API's root. An unreadable document has none.
pub fn extra_parameters(openapi: &Body) -> BTreeMap<String, Vec<String>> {
    let json = openapi.document().unwrap_or_default();
    let document: Document = serde_json::from_slice(&json).unwrap_or_default();
    let mut by_path = BTreeMap::new();
    for (path, item) in document.paths {
        let names = item.get.parameters.into_iter().map(|parameter| parameter.name);
        let useful: Vec<String> = names.filter(|name| USEFUL_PARAMETERS.contains(&name.as_str())).collect();
        if !useful.is_empty() {
            let relative_path = path.split_once("/v1").map_or(path.as_str(), |(_, rest)| rest);
            by_path.insert(relative_path.to_owned(), useful);
        }
    }
    by_path
}
