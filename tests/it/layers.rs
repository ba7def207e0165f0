//! Keeps the modules in the layers that `docs/architecture.md` describes.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use crate::support::files_in;

/// A module may import only those that come before it here, so no import cycle is possible.
const LAYERS: [&[&str]; 7] = [
    &["model", "sys", "settings"],
    &["fetch", "parse", "protect", "schedule"],
    &["format", "policy"],
    &["store"],
    &["api", "source", "sink", "sightings"],
    &["inspect", "server"],
    &["sim", "config", "daemon", "cli"],
];

/// Helpers for unit tests, which any module may import.
const TEST_SUPPORT: &str = "testing";

/// The top-level modules that a file names, in `crate::a::b` and in `crate::{a, b::c}`.
fn imports(code: &str) -> BTreeSet<String> {
    let mut modules = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        let Some(group) = path.strip_prefix('{') else {
            modules.insert(first_word(path));
            continue;
        };
        modules.insert(first_word(group));
        let mut depth = 0;
        for (index, character) in group.char_indices() {
            match character {
                '{' => depth += 1,
                '}' if depth == 0 => break,
                '}' => depth -= 1,
                ',' if depth == 0 => drop(modules.insert(first_word(&group[index + 1..]))),
                _ => {}
            }
        }
    }
    modules.remove("");
    modules
}

fn first_word(text: &str) -> String {
    text.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
}

/// The name and the code of each Rust file in a top-level module.
fn files_of(module: &str) -> Vec<(String, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module);
    let files = files_in(&folder).into_iter().filter(|file| file.extension().is_some_and(|end| end == "rs"));
    files.map(|file| (file.display().to_string(), fs::read_to_string(&file).unwrap())).collect()
}

#[test]
fn imports_are_found_in_paths_and_in_groups() {
    let found = imports("use crate::{api::{self, Api}, store,\n};\nlet x = crate::sys::sha256(y);");
    assert_eq!(Vec::from_iter(found), ["api", "store", "sys"]);
}

#[test]
fn every_module_has_a_layer() {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap();
    let folders = entries.map(|entry| entry.unwrap()).filter(|entry| entry.path().is_dir());
    let found: BTreeSet<String> = folders.map(|entry| entry.file_name().into_string().unwrap()).collect();
    assert_eq!(found, LAYERS.concat().into_iter().map(String::from).collect());
}

#[test]
fn a_module_imports_only_from_those_before_it() {
    let order = LAYERS.concat();
    for (position, module) in order.iter().enumerate() {
        for (file, code) in files_of(module) {
            for import in imports(&code) {
                let allowed = order[..=position].contains(&import.as_str()) || import == TEST_SUPPORT;
                assert!(allowed, "{file} imports `{import}`, which comes after `{module}`");
            }
        }
    }
}

#[test]
fn the_simulator_uses_nothing_of_the_product() {
    for (file, code) in files_of("sim") {
        assert!(imports(&code).iter().all(|import| import == "sim"), "{file}");
    }
}

#[test]
fn only_the_store_speaks_sql() {
    for module in LAYERS.concat().into_iter().filter(|module| *module != "store") {
        for (file, code) in files_of(module) {
            assert!(!code.contains("rusqlite"), "{file}");
        }
    }
}
