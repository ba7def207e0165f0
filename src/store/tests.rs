//! Tests what the commands cannot show: which rows the store keeps, and how concurrent work is ordered.

use super::*;
use crate::model::{Action, Cause, Confidence, DAY, Filter, Listing, Observable, RowStatus, Time};
use crate::policy::absence::Absence;
use crate::policy::guard::{Check, Guard, Limits, Rules};
use crate::protect::Protection;

const SOURCE: &str = "feed";

fn day(offset: i64) -> Time {
    Time::from_seconds(1_800_000_000 + offset * DAY.as_secs() as i64)
}

async fn new_store() -> (tempfile::TempDir, Store) {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::create(folder.path()).await.unwrap();
    store.write(|tx| tx.source_writer(SOURCE, day(0)).register("list")).await.unwrap();
    (folder, store)
}

async fn snapshot(store: &Store, names: &[&str], confidence: Confidence) -> Snapshot {
    snapshot_of(store, names, &Listing { confidence: Some(confidence), ..Listing::default() }).await
}

async fn snapshot_of(store: &Store, names: &[&str], listing: &Listing) -> Snapshot {
    let folder = store.folder().to_owned();
    let mut builder = store.read(move |store| store.source(SOURCE).begin_snapshot(&folder)).await.unwrap();
    for name in names {
        let value = Observable::detect(&format!("{name}.example")).unwrap();
        builder.push(&value, RowStatus::Listed(listing.clone()), None).unwrap();
    }
    builder.finish().unwrap()
}

/// Merges a snapshot under a guard that holds nothing.
async fn merge(store: &Store, snapshot: Snapshot, now: Time) -> Result<()> {
    let merged = store.write(move |tx| {
        let rules = MergeRules {
            retention: None,
            guard: Guard {
                rules: Arc::new(Rules::new(Limits { disable: vec![Check::Shrinking], ..Limits::default() })),
                now,
                ..Guard::default()
            },
            open_value: None,
            judge: &|_, _| Absence::Dropped(Cause::Expired),
            protection: &Protection::default(),
        };
        tx.source_writer(SOURCE, now).merge(snapshot, &rules)?;
        Ok(())
    });
    merged.await
}

async fn poll(store: &Store, names: &[&str], confidence: Confidence, now: Time) {
    merge(store, snapshot(store, names, confidence).await, now).await.unwrap();
}

async fn count_rows(store: &Store, table: &'static str) -> usize {
    let count = move |store: &super::Reader<'_>| match table {
        "listing_chunks" | "change_chunks" => {
            Ok(super::chunks::Chunks(table).last_ids(store.db, usize::MAX)?.len())
        }
        "indicators" => {
            let [first, end] = super::key::Key::all();
            Ok(super::indicator_rows::IndicatorRow::page(store.db, &first, &end)?.len())
        }
        _ => Ok(store.db.value(&format!("SELECT count(*) FROM {table}"), [])?.unwrap()),
    };
    store.read(count).await.unwrap()
}

async fn register_sink(store: &Store, now: Time) {
    let registered = store.write(move |tx| {
        tx.sink_writer("sink", now).register("file", SinkKind::Stream(&Filter::default()), &Limits::default())
    });
    registered.await.unwrap();
}

/// Delivers the sink's events one at a time, and returns them as `added a.example`.
async fn deliver(store: &Store) -> Vec<String> {
    let mut delivered = Vec::new();
    while let Some(batch) = store.read(|store| store.sink("sink").next_batch(1)).await.unwrap() {
        for event in &batch.events {
            delivered.push(format!("{} {}", event.action, event.entry.record.title()));
        }
        store.write(move |tx| tx.sink_writer("sink", day(0)).advance(&batch, &[])).await.unwrap();
    }
    delivered
}

#[tokio::test]
async fn pruning_is_not_misled_by_a_clock_that_jumped() {
    let cases: [(&[i64], &[u64]); 4] = [
        (&[-40, -31, -29, 0], &[3, 4]),
        (&[900, -40, -1], &[3]),
        (&[-40, 900], &[2]),
        (&[-2, -900, -1], &[1, 2, 3]),
    ];
    for (days, expected_seqs) in cases {
        let (_folder, store) = new_store().await;
        for (count, offset) in days.iter().enumerate() {
            poll(&store, &["a", "b", "c", "d"][..=count], Confidence::High, day(*offset)).await;
        }
        store.prune(&Retention::default(), day(0)).await.unwrap();

        let events = store.read(|store| store.journal().latest(10)).await.unwrap();
        let mut seqs: Vec<u64> = events.iter().map(|event| event.seq).collect();
        seqs.sort();
        assert_eq!(seqs, expected_seqs, "with changes on the days {days:?}");
    }
}

#[tokio::test]
async fn pruning_leaves_one_listing_and_one_change_for_each_live_indicator() {
    let (_folder, store) = new_store().await;
    poll(&store, &["kept", "regraded", "removed", "returned"], Confidence::High, day(-50)).await;
    poll(&store, &["kept", "regraded", "removed"], Confidence::Low, day(-49)).await;
    poll(&store, &["kept", "regraded", "returned"], Confidence::Medium, day(-48)).await;
    assert_eq!(count_rows(&store, "listing_chunks").await, 10);

    store.prune(&Retention::default(), day(0)).await.unwrap();
    for table in ["indicators", "listing_chunks", "change_chunks"] {
        assert_eq!(count_rows(&store, table).await, 3, "in {table}");
    }
    register_sink(&store, day(0)).await;
    assert_eq!(
        deliver(&store).await,
        ["added kept.example", "added regraded.example", "added returned.example"]
    );
}

#[tokio::test]
async fn an_initial_load_copies_nothing_and_shows_the_records_as_they_were() {
    let (_folder, store) = new_store().await;
    poll(&store, &["a", "b", "c"], Confidence::High, day(-50)).await;
    register_sink(&store, day(-49)).await;
    assert_eq!(count_rows(&store, "change_chunks").await, 3);
    assert_eq!(count_rows(&store, "copied_changes").await, 0);

    poll(&store, &["a", "c", "d"], Confidence::High, day(-48)).await;
    store.prune(&Retention::default(), day(0)).await.unwrap();
    let expected =
        ["added a.example", "added b.example", "added c.example", "removed b.example", "added d.example"];
    assert_eq!(deliver(&store).await, expected);
}

#[tokio::test]
async fn a_snapshot_is_refused_if_its_source_changed_while_the_feed_was_read() {
    let (_folder, store) = new_store().await;
    poll(&store, &["a"], Confidence::High, day(0)).await;
    let outdated = snapshot(&store, &["a"], Confidence::High).await;
    poll(&store, &["a", "b"], Confidence::High, day(0)).await;

    let error = merge(&store, outdated, day(0)).await.unwrap_err();
    assert!(error.is::<ReadAgain>(), "{error}");
    let events = store.read(|store| store.journal().latest(10)).await.unwrap();
    assert!(events.iter().all(|event| event.action == Action::Added));
}

#[tokio::test]
async fn a_long_field_is_stored_once_and_for_as_long_as_it_is_used() {
    let (_folder, store) = new_store().await;
    let long = Vec::from_iter((100..300).map(|number| format!("tag{number}")));
    let look_alike = vec![format!("{}{}", long_fields::MARK, "0".repeat(32))];
    for (offset, tags) in [(-50, long), (-49, look_alike)] {
        let listing = Listing { tags: Some(tags.clone()), ..Listing::default() };
        merge(&store, snapshot_of(&store, &["a", "b", "c"], &listing).await, day(offset)).await.unwrap();
        store.prune(&Retention::default(), day(0)).await.unwrap();
        store.write(|tx| long_fields::delete_unused(tx.db)).await.unwrap();

        assert_eq!(count_rows(&store, "long_fields").await, 1);
        let value = Observable::detect("b.example").unwrap();
        let live = store.read(|store| store.indicators().live_among([value].into_iter())).await.unwrap();
        assert_eq!(live.values().next().unwrap().record.indicator().unwrap().tags, tags);
    }
}
