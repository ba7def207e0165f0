//! What unit tests share.

use proptest::test_runner::{Config, RngSeed};

use crate::model::{Event, Time};

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// An `added` event for a record in its stored form.
pub fn event(record: serde_json::Value) -> Event {
    let entry = serde_json::from_value(serde_json::json!({"sources": ["feed"], "record": record})).unwrap();
    Event::added("key".into(), entry, Time::from_seconds(1_800_000_000))
}
