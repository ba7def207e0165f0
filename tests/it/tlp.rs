//! A marking on input stays on the record, and restricted data reaches only the sinks that may have it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::*;

const RED: &str = "marking-definition--5e57c739-391a-4eb3-b6be-7d15ca92d5ed";
const GREEN: &str = "marking-definition--34098fce-860f-48ae-8e50-ebd3cc5e41da";
const WHITE: &str = "marking-definition--613f2e26-407d-48c7-9eca-b8e91df99dc9";

/// `stix.example` and `misp.example` are red, although an open feed lists them too.
fn marked(parts: &[&str]) -> Site {
    let sources =
        ["stix", "misp", "open"].map(local_source).concat() + &local_source("table") + "tlp = 'green'";
    let site = Site::without_api(&[&[sources.as_str()], parts].concat());
    let indicator = json!({
        "type": "indicator", "spec_version": "2.1", "id": "indicator--1", "created": "2026-01-01T00:00:00Z",
        "pattern": "[domain-name:value = 'stix.example']", "object_marking_refs": [GREEN, RED],
    });
    site.write("stix.txt", json!({"type": "bundle", "objects": [indicator]}).to_string());
    let attribute =
        json!({"type": "domain", "value": "misp.example", "to_ids": true, "Tag": [{"name": "TLP:RED"}]});
    site.write(
        "misp.txt",
        json!({"Event": {"Tag": [{"name": "tlp:white"}], "Attribute": [attribute]}}).to_string(),
    );
    site.write("open.txt", "stix.example\nmisp.example\nopen.example\n");
    site.write("table.txt", "domain,tlp\ndefault.example,\nclear.example,TLP:CLEAR\n");
    site.sync();
    site
}

#[test]
fn the_strictest_marking_stays_on_the_record_and_no_sink_lowers_it() {
    let site = marked(&[EVENTS, STIX, "tlp = 'white'", LIST, "filter = { max_tlp = 'green' }"]);
    let by_name = |objects: Vec<Value>, name: &str, marking: &str| {
        let pairs = objects
            .into_iter()
            .map(|it| (it[name].as_str().unwrap().replace(".example", ""), it[marking].clone()));
        json!(BTreeMap::from_iter(pairs))
    };
    let records = site.events().into_iter().map(|event| event["record"].clone()).collect();
    let expected = json!({"stix": "red", "misp": "red", "open": null, "default": "green", "clear": "clear"});
    assert_eq!(by_name(records, "value", "tlp"), expected);

    let read = |file| serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let objects = files_in(&site.path("out/stix/indicator")).into_iter().map(read).collect();
    let expected =
        json!({"stix": [RED], "misp": [RED], "open": [WHITE], "default": [GREEN], "clear": [WHITE]});
    assert_eq!(by_name(objects, "name", "object_marking_refs"), expected);
    assert_eq!(site.list(), ["clear.example", "default.example", "open.example"]);
}

#[test]
fn the_removal_of_a_record_that_has_become_restricted_tells_nothing_restricted() {
    let site = marked(&[EVENTS, "filter = { max_tlp = 'green' }"]);
    site.write(
        "table.txt",
        "domain,tlp,reason\ndefault.example,,\nclear.example,clear,\nopen.example,red,secret\n",
    );
    site.sync();
    let events = site.events();
    let last = events.last().unwrap();
    assert_eq!(
        (summary(last), &last["sources"]),
        ("removed domain:open.example filtered".into(), &json!(["open"]))
    );
    assert!(!site.read("out/events.jsonl").contains("secret"));
}

#[test]
fn a_marking_that_a_bundle_defines_or_that_cannot_be_read_restricts_its_record() {
    let site = Site::without_api(&[
        &local_source("stix"),
        &local_source("table"),
        LIST,
        "filter = { max_tlp = 'amber' }",
    ]);
    let own = "marking-definition--1";
    let objects = json!([
        {"type": "indicator", "spec_version": "2.1", "id": "indicator--1", "object_marking_refs": [own],
            "pattern": "[domain-name:value = 'stix.example']"},
        {"type": "marking-definition", "spec_version": "2.1", "id": own, "definition": {"tlp": "red"}},
    ]);
    site.write("stix.txt", json!({"type": "bundle", "objects": objects}).to_string());
    site.write("table.txt", "domain,tlp\na.example,Amber Strict\nb.example,rouge\nc.example,amber\n");
    site.run(&["once"]);
    assert_eq!(site.list(), ["c.example"]);
    site.run(&["explain", "stix.example"]).says("max_tlp");
}

#[test]
fn the_operator_is_told_what_a_client_without_a_credential_is_not_served() {
    let server = format!("[server]\nlisten = '{}:9470'", own_address());
    let site = marked(&[LIST, "filter = { max_tlp = 'clear' }", &server]);
    let warning = "sink taxii:all has 3 indicators marked up to TLP:RED, which an HTTP client without a credential is not served";
    for command in ["check", "status"] {
        assert!(!site.run(&[command]).exits(0).says(warning).all().contains("sink list has"));
    }
    site.daemon().says(warning);
    site.write(
        "iocsync.toml",
        site.read("iocsync.toml") + "[server.clients.a]\ntokens = ['a-long-enough-token']\n",
    );
    assert!(!site.run(&["check"]).exits(0).all().contains("without a credential"));
}

#[test]
fn a_managed_customers_sink_gets_nothing_of_anothers_in_any_way() {
    let sources =
        [1, 2].map(|id| format!("[sources.c{id}]\ntype = 'alerts'\nmssp_customer_id = {id}\n")).concat();
    let site = Site::new(&[&sources, EVENTS, "filter.customers = [1]"]);
    let then = site.world().hours_ago(1);
    // Both customers have an alert with this id.
    let alert = |id| json!({"trigger_id": 7, "alert_source": "cve", "triggered_at": then, "mssp_customer_id": id, "title": format!("secret of {id}")});
    site.world().lists.insert("/alerts".into(), vec![alert(1), alert(2)]);
    site.sync();
    site.configure(&[&sources, EVENTS, "filter.customers = [1]", STIX, "filter.customers = [1]"]);
    site.sync();
    site.run(&["replay", "events"]).exits(0);
    site.run(&["replay", "events", "--since", "1d"]).exits(0);
    let stix: String =
        files_in(&site.path("out/stix")).iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
    for output in [site.read("out/events.jsonl"), stix, site.run(&["export", "--sink", "events"]).stdout] {
        assert!(output.contains("secret of 1") && !output.contains("secret of 2"), "{output}");
    }
}
