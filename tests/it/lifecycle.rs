//! Added, updated, removed: one event for each real change, and the guard on those that are too large.

use serde_json::json;

use crate::support::*;
use iocsync::sim::{Fault, Switches, Tier};

const NOTHING: [&str; 0] = [];

#[test]
fn all_three_feeds_sync_and_an_unchanged_poll_emits_nothing() {
    for switches in EVERY_SWITCH {
        let site = Site::on(Tier::Business, switches, &[IOCS, CVES, VICTIMS, EVENTS, LIST]);
        site.feed([
            "domain:A[.]Example.",
            "domain:a.example",
            "ip:192.0.2.1",
            "hash:0CC175B9C0F1B6A831C399E269772661",
        ]);
        let then = site.world().hours_ago(5);
        site.world().add_cve(then);
        site.world().add_victim("qilin", then).country = Some("Germany".into());
        let added = [
            "domain:a.example",
            "ipv4:192.0.2.1",
            "md5:0cc175b9c0f1b6a831c399e269772661",
            "victim:0000000000000001",
            "CVE-2099-10001",
        ];
        assert_eq!(site.sync(), added.map(|key| format!("added {key}")));
        assert_eq!(site.list(), ["192.0.2.1", "a.example"]);
        assert_eq!(site.events()[3]["record"]["country"], "DE");
        assert_eq!(site.sync(), NOTHING);
        site.feed(["domain:c.example"]);
        assert_eq!(site.sync(), ["added domain:c.example"]);
    }
}

#[test]
fn an_event_has_the_documented_shape() {
    let site = Site::new(&[IOCS, EVENTS]);
    let row = json!([{"type": "domain", "value": "bad.example", "confidence": "medium", "reason": "why", "first_seen": 7, "novel": [1],
        "last_seen": "2099-01-01 10:00:00+02:00", "tags": [{"type": "campaign", "value": "X"}], "sources": [{"source": "news.example"}]}]);
    site.world().canned.insert("/iocs/feed".into(), json!({"iocs": row}).to_string());
    site.sync();
    let thinner = json!({"iocs": [{"type": "domain", "value": "bad.example", "confidence": "high"}]});
    site.world().canned.insert("/iocs/feed".into(), thinner.to_string());
    site.sync();

    let mut event = site.events().remove(1);
    let [id, time] = ["id", "time"].map(|name| event.as_object_mut().unwrap().remove(name).unwrap());
    assert!(uuid::Uuid::parse_str(id.as_str().unwrap()).is_ok());
    assert_eq!(time.as_str().unwrap().len(), "2026-12-25T09:00:00.000Z".len());
    let record = json!({"type": "domain", "value": "bad.example", "confidence": "high", "active": true, "reason": "why",
        "last_seen": "2099-01-01T08:00:00Z", "tags": ["campaign:X"], "publishers": ["news.example"], "extra": {"novel": [1]}});
    let expected = json!({"seq": 2, "action": "updated", "kind": "indicator", "key": "domain:bad.example", "sources": ["iocs"],
        "record": record, "previous": {"confidence": "medium"}});
    assert_eq!(event, expected);
}

#[test]
fn text_that_drifts_is_stored_without_an_event() {
    let site = Site::new(&[IOCS, CVES, EVENTS]);
    site.feed(["domain:a.example"]);
    let then = site.world().hours_ago(5);
    site.world().add_cve(then).epss = 0.11;
    site.sync();
    site.world().iocs[0].reason = "reworded".into();
    site.world().cves[0].description = "reworded".into();
    site.world().cves[0].epss = 0.19;
    assert_eq!(site.sync(), NOTHING);
    site.run(&["explain", "a.example"]).says("reworded");
    site.world().cves[0].epss = 0.2;
    assert_eq!(site.sync(), ["updated CVE-2099-10001"]);
    assert_eq!(site.events()[2]["previous"], json!({"epss_score": 0.19}));
}

#[test]
fn an_indicator_is_live_while_any_source_lists_it() {
    let high = "[sources.high]\ntype = 'iocs'\nconfidence = 'high'";
    let site = Site::new(&[IOCS, high, EVENTS]);
    site.feed_names(0..3);
    site.sync();
    assert_eq!(site.events().last().unwrap()["sources"], json!(["high", "iocs"]));
    site.world().iocs[0].confidence = "low".into();
    // One event tells that `high` has dropped it, and the other that `iocs` has lowered its confidence.
    assert_eq!(site.sync(), ["updated domain:host0.example"; 2]);
    assert_eq!(site.events().last().unwrap()["sources"], json!(["iocs"]));
    assert_eq!(site.events().last().unwrap()["record"]["confidence"], "low");
    site.world().withdraw("host0.example");
    assert_eq!(site.sync(), ["removed domain:host0.example retracted"]);
    assert_eq!(site.events().last().unwrap()["record"]["active"], false);
}

#[test]
fn a_free_keys_week_expires_what_ages_out_and_announces_what_returns() {
    for switches in EVERY_SWITCH {
        let site = Site::on(Tier::Free, switches, &[IOCS, EVENTS, LIST]);
        site.feed(["domain:a.example", "domain:b.example"]);
        let mut events = Vec::new();
        for _ in 0..=8 {
            let now = site.world().now();
            site.world().iocs[1].last_seen = now;
            events.extend(site.sync());
            site.world().advance_hours(24);
        }
        assert_eq!(events[2..], ["removed domain:a.example expired"]);
        assert_eq!(site.list(), ["b.example"]);
        site.feed(["domain:a.example"]);
        assert_eq!(site.sync(), ["added domain:a.example"]);
    }
}

#[test]
fn retain_keeps_only_what_merely_aged_out() {
    let site = Site::new(&[IOCS, "window = '2d'\nretain = '3d'\nconfidence = 'all'", EVENTS]);
    site.feed_names(0..5);
    site.sync();
    site.world().withdraw("host0.example");
    site.world().iocs[0].confidence = "false_positive".into();
    assert_eq!(
        site.sync(),
        ["removed domain:host0.example retracted", "removed domain:host1.example retracted"]
    );
    for expected in [0, 0, 0, 3] {
        site.world().advance_hours(36);
        assert_eq!(site.sync().iter().filter(|event| event.ends_with("expired")).count(), expected);
    }
}

#[test]
fn narrowing_or_removing_a_source_unconfigures_its_indicators() {
    let site = Site::new(&[IOCS, CVES, EVENTS, LIST]);
    site.feed(["domain:a.example", "ipv4:192.0.2.1"]);
    site.sync();
    site.configure(&[IOCS, "types = ['ip']", CVES, EVENTS, LIST]);
    assert_eq!(site.sync(), ["removed domain:a.example unconfigured"]);
    site.configure(&[CVES, EVENTS, LIST]);
    site.run(&["once"]).exits(1).says("holding 1 removal of 1");
    assert_eq!(site.list(), ["192.0.2.1"]);
    site.run(&["approve", "iocs"]).exits(0);
    assert_eq!(site.sync(), ["removed ipv4:192.0.2.1 unconfigured"]);
    assert_eq!(site.list(), NOTHING);
}

#[test]
fn an_outage_and_then_an_empty_feed_leave_the_list_as_it_was() {
    let site = Site::new(&[IOCS, EVENTS, LIST]);
    site.feed_names(0..100);
    site.sync();
    let list = site.read("out/list.txt");
    site.world().faults.insert("/iocs".into(), Fault::Status(503));
    site.run(&["once"]).exits(1).says("HTTP 503");
    site.run(&["status"]).exits(1).says("failing");
    site.world().faults.clear();
    site.world().iocs.clear();
    for _ in 0..4 {
        site.run(&["once"]).exits(1).says("holding 100 removals of 100");
        site.world().advance_hours(24);
    }
    assert_eq!(site.read("out/list.txt"), list);
    assert_eq!(site.new_events(), NOTHING);
    site.run(&["approve", "iocs", "--dry-run"]).exits(0).says("remove domain:host99.example (retracted)");
    assert_eq!(site.list().len(), 100);
    site.run(&["approve", "iocs"]).exits(0).says("100 removed");
    assert_eq!(site.list().len(), 0);
    assert_eq!(site.sync().len(), 100);
}

#[test]
fn a_shrinking_reply_is_held_whole_and_is_released_by_time_and_three_polls() {
    let site = Site::on(Tier::Business, Switches::CONTRARY, &[IOCS, LIST]);
    site.feed_names(0..40);
    site.sync();
    let list = site.list();
    site.world().iocs.truncate(10);
    site.feed_names(100..105);
    for hours in [7, 0] {
        site.run(&["once"]).exits(1).says("holding 30 removals of 40 and 5 additions");
        assert_eq!(site.list(), list);
        site.world().advance_hours(hours);
    }
    site.sync();
    assert_eq!(site.list().len(), 15);
    // What time has released is the new baseline.
    site.world().iocs.truncate(14);
    site.sync();
}

#[test]
fn a_hold_ends_by_itself_when_the_feed_recovers() {
    let site = Site::new(&[IOCS, EVENTS, LIST]);
    site.feed_names(0..30);
    site.sync();
    let list = site.list();
    let good = std::mem::take(&mut site.world().iocs);
    site.feed_names(100..102);
    site.run(&["once"]).exits(1).says("holding 30 removals of 30");
    assert_eq!(site.list(), list);
    site.world().iocs = good;
    assert_eq!(site.sync().len(), 0);
}

#[test]
fn small_removals_and_rows_that_aged_out_are_not_held() {
    let site = Site::new(&[IOCS, LIST]);
    site.feed_names(0..30);
    site.sync();
    site.world().iocs.truncate(11);
    site.sync();
    assert_eq!(site.list().len(), 11);
    for _ in 0..2 {
        site.world().advance_hours(400);
        site.sync();
    }
    assert_eq!(site.list(), NOTHING);
}

#[test]
fn max_added_holds_a_flood() {
    let site = Site::new(&[IOCS, "max_added = 5", LIST]);
    site.feed_names(0..10);
    site.sync();
    site.feed_names(10..16);
    site.world().withdraw("host0.example");
    site.run(&["once"]).exits(1).says("holding 6 additions");
    assert_eq!(site.list().len(), 9);
    site.run(&["explain", "host12.example"]).says("its addition by iocs is held");
    site.run(&["approve", "iocs"]).exits(0).says("add domain:host15.example");
    assert_eq!(site.list().len(), 15);
}

#[test]
fn a_record_that_enters_or_leaves_a_filter_is_added_or_removed_there() {
    let site = Site::new(&[IOCS, CVES, EVENTS, "filter = { min_cvss = 9.0 }"]);
    site.feed(["domain:a.example"]);
    let then = site.world().hours_ago(50);
    site.world().add_cve(then).v3 = None;
    assert_eq!(site.sync(), NOTHING);
    site.world().cves[0].v3 = Some(9.8);
    assert_eq!(site.sync(), ["added CVE-2099-10001"]);
    site.world().cves[0].v3 = Some(7.0);
    assert_eq!(site.sync(), ["removed CVE-2099-10001 filtered"]);
    site.configure(&[IOCS, CVES, EVENTS, "filter = [{ min_cvss = 7 }, { types = ['domain'] }]"]);
    assert_eq!(site.sync(), ["added domain:a.example", "added CVE-2099-10001"]);
    site.configure(&[IOCS, CVES, EVENTS, "filter = { keywords = ['heap'] }"]);
    assert_eq!(site.sync(), ["removed domain:a.example filtered", "removed CVE-2099-10001 filtered"]);
    site.world().cves[0].description = "A heap overflow".into();
    assert_eq!(site.sync(), ["added CVE-2099-10001"]);
    assert_eq!(distinct(&site.events(), "id").len(), site.events().len());
}

#[test]
fn a_later_sink_starts_with_the_live_records_and_an_absent_one_keeps_its_place() {
    let site = Site::new(&[IOCS]);
    site.feed_names(0..2);
    site.sync();
    site.world().withdraw("host0.example");
    site.sync();
    site.configure(&[IOCS, EVENTS]);
    assert_eq!(site.sync(), ["added domain:host1.example"]);
    site.configure(&[IOCS]);
    site.feed_names(2..3);
    site.sync();
    site.configure(&[IOCS, EVENTS]);
    assert_eq!(site.sync(), ["added domain:host2.example"]);
}

#[test]
fn a_newer_foreign_or_corrupt_database_is_refused_and_left_untouched() {
    let site = Site::new(&[IOCS, EVENTS]);
    site.feed_names(0..300);
    site.sync();
    let good = std::fs::read(site.path("state/iocsync.db")).unwrap();
    let patched = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    for (bytes, advice) in [
        (patched(60, &99_u32.to_be_bytes()), "written by a newer iocsync"),
        (patched(68, b"else"), "not an iocsync database"),
        (b"this is no database, though it is long enough to be one ".repeat(20), "Restore a backup"),
        (patched(good.len() - 20_000, &[0xff; 12_000]), "Restore a backup"),
    ] {
        site.write("state/iocsync.db", &bytes);
        site.run(&["once"]).exits(1).says(advice);
        assert!(std::fs::read(site.path("state/iocsync.db")).unwrap() == bytes, "{advice}");
    }
}

#[test]
fn an_empty_reply_is_not_excused_by_its_own_window_or_by_placeholder_dates() {
    for (last_seen, empty) in
        [(None, json!({"iocs": [], "hours": 1})), (Some("0001-01-01T00:00:00Z"), json!({"iocs": []}))]
    {
        let site = Site::new(&[IOCS, LIST]);
        site.feed_names(0..3);
        if let Some(time) = last_seen {
            for ioc in &mut site.world().iocs {
                ioc.more.insert("last_seen".into(), time.into());
            }
        }
        site.sync();
        site.world().canned.insert("/iocs/feed".into(), empty.to_string());
        for _ in 0..2 {
            site.run(&["once"]).exits(1).says("holding 3 removals");
        }
    }
}

#[test]
fn approve_adds_nothing_that_the_config_has_since_excluded() {
    let site = Site::new(&[IOCS, "max_added = 1", LIST]);
    site.sync();
    site.feed_names(0..3);
    site.run(&["once"]).exits(1).says("holding 3 additions");
    site.configure(&[IOCS, "types = ['ip']", LIST]);
    site.run(&["approve", "iocs"]).exits(0);
    assert_eq!(site.list(), NOTHING);
}
