//! Generates `config/schema.json` and the key tables of `docs/configuration.md` from the settings types.
//!
//! After changing a key, run `UPDATE_GOLDEN=1 cargo test --lib schema` and review the diff.
//!
//! - A key's description is the doc comment of its field. The few keys that are parsed by hand are in `tables.rs`.
//! - A `#[serde(default)]` is found by itself, if the field's type can be serialized. Any other default is declared with
//!   `schemars(extend("default" = VALUE))`, or with `"x-default" = "words"` if it is not a fixed value.
//! - An enum gets its schema from `enum_schema!`, and the manual then lists its values.

mod manual;
mod tables;

use std::collections::BTreeSet;
use std::fs;

use schemars::Schema;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::Value;
use tables::Tables;

use super::{Config, Location};
use crate::settings::schema::Table;
use crate::testing::{assert_current, read};

const SCHEMA_PATH: &str = "config/schema.json";
const MANUAL_PATH: &str = "docs/configuration.md";

#[test]
fn the_schema_file_is_current() {
    assert_current(SCHEMA_PATH, &format!("{:#}\n", Tables::describe().schema()));
}

#[test]
fn the_key_tables_of_the_manual_are_current() {
    assert_current(MANUAL_PATH, &manual::update(&read(MANUAL_PATH), &Tables::describe()));
}

/// Returns the keys, at any depth, whose description is missing or is not written as a sentence.
fn undescribed_keys(schema: Value) -> Vec<String> {
    let is_sentence =
        |text: &str| !text.starts_with(char::is_lowercase) && text.trim_end_matches('*').ends_with('.');
    let mut keys = Vec::new();
    let mut visit = RecursiveTransform(|schema: &mut Schema| {
        let Some(Value::Object(properties)) = schema.get("properties") else { return };
        for (key, property) in properties {
            if !property["description"].as_str().is_some_and(is_sentence) {
                keys.push(key.clone());
            }
        }
    });
    visit.transform(&mut Schema::try_from(schema).unwrap());
    keys
}

#[test]
fn every_key_has_a_description() {
    let keys = undescribed_keys(Tables::describe().schema());
    assert!(keys.is_empty(), "these keys need a doc comment that is a whole sentence: {keys:?}");
}

#[test]
fn a_key_without_a_description_is_found() {
    let mut schema = Tables::describe().schema();
    schema["definitions"]["Tls"]["properties"]["ca_file"].as_object_mut().unwrap().remove("description");
    assert_eq!(undescribed_keys(schema), ["ca_file"]);
}

/// Adds an unknown key to the last table of `config`, and asserts that the parser offers exactly the keys of `table`.
fn assert_parser_agrees(config: &str, table: &Table) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("iocsync.toml");
    fs::write(&path, format!("state_dir = 'state'\n{config}\nqqqq = 1")).unwrap();
    let error = Config::load(&Location::file_only(path)).unwrap_err().to_string();
    let (_, offered) = error.split_once("expected one of ").unwrap_or_else(|| panic!("{config}: {error}"));
    let offered: BTreeSet<&str> = offered.trim().split(", ").collect();
    let described: BTreeSet<&str> =
        table.keys.iter().map(String::as_str).filter(|key| *key != "type").collect();
    assert_eq!(offered, described, "{config}");
    assert_eq!(table.schema["additionalProperties"], false, "{config}");
}

/// The keys that are parsed by hand are also described by hand, so the two could differ.
#[test]
fn the_parser_knows_exactly_the_keys_that_are_described() {
    const SOURCE: &str = "[sources.local]\ntype = 'list'\npath = 'feed.txt'";

    let tables = Tables::describe();
    assert_parser_agrees("", &tables.whole_root());
    assert_parser_agrees("[server]", &tables.server);
    assert_parser_agrees(
        &format!("{SOURCE}\n[server]\nlisten = '127.0.0.1:0'\n[server.collections.x]"),
        &tables.collection,
    );
    for source in &tables.sources.types {
        assert_parser_agrees(&format!("[sources.x]\ntype = '{}'", source.name), &source.whole);
    }
    for sink in &tables.sinks.types {
        assert_parser_agrees(&format!("{SOURCE}\n[sinks.x]\ntype = '{}'", sink.name), &sink.whole);
    }
}
