//! Helpers that the unit tests share.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use proptest::test_runner::{Config, RngSeed};

use crate::model::{Event, Time};

/// Configures a property test to try the same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// Builds an `added` event for a record that is given in its stored form.
pub fn event(record: serde_json::Value) -> Event {
    let entry = serde_json::from_value(serde_json::json!({"sources": ["feed"], "record": record})).unwrap();
    Event::added("key".into(), entry, Time::from_seconds(1_800_000_000))
}

/// Asserts that `tests/golden/<folder>` holds exactly `outputs`, which maps file names to their text.
///
/// With `UPDATE_GOLDEN=1` in the environment, the folder is rewritten first.
pub fn assert_golden(folder: &str, outputs: &BTreeMap<String, String>) {
    const HINT: &str = "if the change is intended, run the test with UPDATE_GOLDEN=1 and review the diff";

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(folder);
    if std::env::var_os("UPDATE_GOLDEN").is_some_and(|value| value == "1") {
        rewrite_folder(&folder, outputs);
    }
    for (name, output) in outputs {
        let path = folder.join(name);
        let expected = fs::read_to_string(&path)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}; {HINT}", path.display()));
        // Comparing line by line first keeps the failure message short.
        for (number, (line, expected_line)) in (1..).zip(output.lines().zip(expected.lines())) {
            assert_eq!(line, expected_line, "{}:{number} differs; {HINT}", path.display());
        }
        assert_eq!(*output, expected, "{} differs; {HINT}", path.display());
    }
    for file in fs::read_dir(&folder).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        assert!(outputs.contains_key(&name), "no test produces {}; {HINT}", folder.join(&name).display());
    }
}

fn rewrite_folder(folder: &Path, files: &BTreeMap<String, String>) {
    if folder.exists() {
        fs::remove_dir_all(folder).unwrap();
    }
    fs::create_dir_all(folder).unwrap();
    for (name, text) in files {
        fs::write(folder.join(name), text).unwrap();
    }
}

/// Makes a format's renderer from its keys, in TOML.
pub fn renderer(
    format: &crate::format::list::Format,
    keys: &str,
) -> std::sync::Arc<dyn crate::format::list::Renderer> {
    (format.renderer)(crate::settings::Node::parse_file("test.toml".as_ref(), keys).unwrap()).unwrap()
}

/// Reads a file of the repository.
pub fn read(path: &str) -> String {
    std::fs::read_to_string(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap()
}

/// Asserts that a file holds `generated`. With `UPDATE_GOLDEN=1` in the environment, the file is rewritten first.
pub fn assert_current(path: &str, generated: &str) {
    if std::env::var_os("UPDATE_GOLDEN").is_some_and(|value| value == "1") {
        std::fs::write(std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path), generated).unwrap();
    }
    assert!(
        read(path) == generated,
        "{path} is stale; run `UPDATE_GOLDEN=1 cargo test --lib` and review the diff"
    );
}
