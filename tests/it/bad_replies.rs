//! A bad reply changes nothing, a bad row costs only itself, and neither stops anything else.

use serde_json::json;

use crate::support::*;
use iocsync::sim::{Fault, Simulator, World};

#[test]
fn each_bad_reply_is_named_and_leaves_state_and_outputs_alone() {
    let site = Site::new(&["max_body = '2MB'", IOCS, EVENTS, LIST]);
    let elsewhere = Simulator::start(World::default()).unwrap();
    site.feed_names(0..3);
    site.sync();
    let list = site.list();
    for (fault, message) in [
        (Fault::Html, "it is HTML"),
        (Fault::WrongEnvelope, "it has no `iocs` array"),
        (Fault::ShortOfCount, "it announces 5 rows but holds 0"),
        (Fault::Cut, "cut short"),
        (Fault::Endless, "larger than the limit"),
        (Fault::Bomb, "larger than the limit"),
        (Fault::Drip, "had not ended after 4s"),
        (Fault::Hang, "nothing arrived for 3s"),
        (Fault::Redirect(format!("{}/iocs/feed", elsewhere.base_url())), "redirects are not followed"),
        (Fault::EchoKey, "Unknown credential [redacted]"),
    ] {
        let limit = match fault {
            Fault::Drip => Some(("IOCSYNC_API__MAX_TIME", "4s")),
            Fault::Hang => Some(("IOCSYNC_API__TIMEOUT", "3s")),
            _ => None,
        };
        site.world().faults.insert("/iocs".into(), fault);
        Ran::of(site.command(&["once", "--log-level", "trace"]).envs(limit)).exits(1).says(message);
        assert_eq!(site.new_events().len(), 0);
        assert_eq!(site.list(), list.clone());
    }
    assert!(elsewhere.world().calls.is_empty());
    site.world().faults.clear();
    assert!(site.sync().is_empty());
}

#[test]
fn a_bad_row_is_skipped_and_sampled_and_its_value_is_not_absent() {
    let site = Site::new(&[IOCS, EVENTS]);
    site.feed_names(0..4);
    site.sync();
    site.world().iocs[0].kind = "ipv4".into();
    site.feed(["domain:two words", "ja3:abc", "ja3:def", "ja3:ghi", "ja3:jkl", "domain:new.example"]);
    assert_eq!(site.sync(), ["added domain:new.example"]);
    let source = &site.json(&["status"])["sources"]["iocs"];
    assert_eq!(source["rejected_rows"], 6);
    assert!(source["rejected_samples"].to_string().contains("unknown type"));

    let mostly_invalid =
        json!({"iocs": [{"type": "domain", "value": "only.example"}, {"type": "ipv4", "value": "x"}, 7]});
    site.world().canned.insert("/iocs/feed".into(), mostly_invalid.to_string());
    site.run(&["once"]).exits(1).says("2 of its 3 rows are invalid");
    assert!(site.new_events().is_empty());
}

#[test]
fn a_field_that_would_not_read_back_costs_only_itself() {
    let site = Site::new(&[IOCS, EVENTS]);
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let row = format!(
        r#"{{"type": "domain", "value": "a.example", "reason": "\ud800", "a": {}, "b": {}, "c": {}}}"#,
        nested(125),
        nested(100_000),
        r#"[{"a": 1, "$serde_json::private::RawValue": 1}]"#
    );
    site.world().canned.insert("/iocs/feed".into(), format!(r#"{{"iocs": [{row}]}}"#));
    site.sync();
    assert_eq!(site.events()[0]["record"], json!({"type": "domain", "value": "a.example", "active": true}));
}

#[test]
fn a_feed_of_the_same_size_is_unchanged_only_if_its_rows_are_the_same() {
    let site = Site::new(&[IOCS, EVENTS]);
    let serve = |names: [&str; 2], count: u8| {
        let rows = names.map(|name| json!({"type": "domain", "value": format!("{name}.example")}));
        site.world().canned.insert("/iocs/feed".into(), json!({"iocs": rows, "count": count}).to_string());
    };
    serve(["a", "b"], 2);
    assert_eq!(site.sync().len(), 2);
    serve(["b", "a"], 2);
    assert!(site.sync().is_empty());
    serve(["b", "a"], 3);
    site.run(&["once"]).exits(1).says("it announces 3 rows but holds 2");
    serve(["c", "a"], 2);
    assert_eq!(site.sync(), ["removed domain:b.example expired", "added domain:c.example"]);
}

#[test]
fn one_failing_source_or_sink_stops_no_other() {
    let dead = format!("[sinks.siem]\ntype = 'syslog'\naddress = 'tcp://{}:5514'", own_address());
    let site = Site::new(&[IOCS, CVES, &dead, EVENTS, LIST]);
    site.feed_names(0..2);
    site.world().faults.insert("/vulnerabilities".into(), Fault::Html);
    site.run(&["once"]).exits(1).says("bad reply from /vulnerabilities").says("cannot connect to");
    assert_eq!(site.new_events().len(), 2);
    assert_eq!(site.list().len(), 2);
    assert_eq!(site.json(&["status"])["sinks"]["siem"]["lag"], 2);
}
