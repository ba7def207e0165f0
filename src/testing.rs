//! What unit tests share.

use proptest::test_runner::{Config, RngSeed};

use crate::model::{Action, Event, Previous, Time};

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

/// An `added` event for a record in its stored form.
pub fn event(record: serde_json::Value) -> Event {
    let time = Time::from_seconds(1_800_000_000);
    Event {
        id: uuid::Uuid::new_v4(),
        seq: 1,
        time,
        action: Action::Added,
        key: "key".into(),
        entry: serde_json::from_value(serde_json::json!({"sources": ["feed"], "record": record})).unwrap(),
        previous: Previous::default(),
        cause: None,
        backfill: false,
        addressed: false,
        created: time,
        version: time,
    }
}
