//! What a SOC asks of the store: actors, reports, history, and the calls that manage credentials.

use serde_json::{Value, json};

use crate::support::web::{Web, reply};
use crate::support::*;

fn with_context(site: &Site, value: &str) {
    let context = json!({
        "related_entities": [{"entity_type": "malware", "entity_value": "Fictobot"}],
        "clusters": [{"cluster_id": "c1", "title": "Fictobot returns"}],
        "sources": [{"source": "news.example", "url": "https://news.example/a"}],
    });
    site.world().add_ioc("domain", value).more = context.as_object().unwrap().clone();
}

#[test]
fn a_backfill_keeps_actors_and_reports_so_that_the_next_poll_changes_nothing() {
    let site = Site::new(&[IOCS, "related_entities = true", EVENTS, LIST, "format = 'csv'\ncontext = true"]);
    with_context(&site, "bad.example");
    site.run(&["backfill", "--since", "60d"]).exits(0);
    assert_eq!(site.sync(), ["added domain:bad.example"]);
    let record = &site.events()[0]["record"];
    assert_eq!(
        json!([record["tags"], record["report_title"], record["report_url"]]),
        json!([["cluster:c1", "malware:Fictobot"], "Fictobot returns", "https://news.example/a"])
    );
    assert!(site.list()[1].ends_with(",Fictobot returns,https://news.example/a,"), "{:?}", site.list());
}

#[test]
fn the_estimate_follows_the_sources_own_volume_and_falls_as_the_backfill_goes_on() {
    let site = Site::new(&[CVES, "details = false", EVENTS]);
    for hours in (1..60 * 24).step_by(2) {
        let then = site.world().hours_ago(hours);
        site.world().add_cve(then);
    }
    site.sync();
    let estimate = || {
        site.json(&["backfill", "--since", "60d", "--dry-run"])["sources"]["cves"]["estimated_credits"]
            .as_u64()
            .unwrap()
    };
    let whole = estimate();
    let calls_before = site.world().calls_to("/vulnerabilities").len();
    let faults = [None, None, None, None]
        .into_iter()
        .chain(std::iter::repeat_n(Some(iocsync::sim::Fault::Status(403)), 1));
    site.world().next_faults.insert("/vulnerabilities".into(), faults.collect());
    site.run(&["backfill", "--since", "60d"]).exits(1);
    assert!((1..whole).contains(&estimate()), "{} of {whole}", estimate());
    site.run(&["backfill", "--since", "60d"]).exits(0);
    let spent = (site.world().calls_to("/vulnerabilities").len() - calls_before) as u64;
    assert!((spent * 2 / 3..=spent * 3 / 2).contains(&whole), "{whole} for {spent}");
}

#[test]
fn explain_finds_malware_a_group_and_a_victims_website() {
    let site = Site::new(&[IOCS, "related_entities = true", VICTIMS, LIST]);
    with_context(&site, "bad.example");
    let then = site.world().hours_ago(1);
    site.world().add_victim("Black Otter", then).name = "www.victim.example".into();
    site.sync();
    for (text, verdict, found) in [
        ("fictobot", "report", "bad.example"),
        ("blackotter", "report", "victim.example"),
        ("victim.example", "not_blocked", "Black Otter"),
    ] {
        let answer = site.json(&["explain", text]);
        assert_eq!(
            (&answer["verdict"], answer["related"].as_array().map(Vec::len)),
            (&json!(verdict), Some(1)),
            "{text}"
        );
        site.run(&["explain", text]).exits(0).says(found);
    }
}

#[test]
fn export_takes_a_time_range_and_the_records_that_are_not_live() {
    let site = Site::new(&[IOCS, EVENTS]);
    site.feed(["domain:new.example", "domain:week.example", "domain:gone.example", "domain:old.example"]);
    for (value, hours) in [("week.example", 7 * 24), ("old.example", 2000)] {
        let then = site.world().hours_ago(hours);
        site.world().ioc(value).unwrap().last_seen = then;
    }
    site.sync();
    site.world().withdraw("gone.example");
    site.sync();
    site.run(&["backfill", "--since", "100d"]).exits(0);
    let export = |flags: &[&str]| {
        let events = json_lines(&site.run(&[&["export", "-f", "jsonl"], flags].concat()).exits(0).stdout);
        Vec::from_iter(
            events.iter().map(|event: &Value| format!("{} {}", summary(event), event["record"]["active"])),
        )
    };
    assert_eq!(export(&["--since", "2d"]), ["added domain:new.example true"]);
    assert_eq!(
        export(&["--until", "2d", "--include", "historical"]),
        ["added domain:week.example true", "added domain:old.example false"]
    );
    assert_eq!(
        export(&["--since", "2d", "--include", "removed"])[1..],
        ["removed domain:gone.example retracted false"]
    );
    site.run(&["export", "-f", "nftables", "--include", "removed"]).exits(2);
}

#[test]
fn the_calls_that_manage_credentials_carry_the_right_one() {
    let service = Web::start(|request| match request.header("authorization") {
        "Bearer expired-token" => reply(401, &[], "expired-token is not valid"),
        _ => reply(200, &[], "{}"),
    });
    let site = Site::without_api(&[
        &format!("[api]\nbase_url = '{}'\nkey_file = 'api.key'", service.url("/api/public/v1")),
        IOCS,
    ]);
    site.write("user.token", "user-token\n");
    site.run(&["api", "/agent-keys/tk_1", "-X", "DELETE", "--bearer", "user.token"]).exits(0);
    site.run(&["api", "/api/auth/agent/self-revoke"]).exits(0);
    site.run(&["api", "/api/auth/ci/exchange", "-d", r#"{"token":"jwt"}"#]).exits(0);
    let sent = |request: &web::Request| {
        json!([request.target, request.header("authorization"), request.header("x-api-key")])
    };
    assert_eq!(
        Vec::from_iter(service.requests().iter().map(sent)),
        [
            json!(["/api/public/v1/agent-keys/tk_1", "Bearer user-token", ""]),
            json!(["/api/auth/agent/self-revoke", "", iocsync::sim::KEY]),
            json!(["/api/auth/ci/exchange", "", ""]),
        ]
    );
    site.write("user.token", "expired-token");
    site.run(&["api", "/agent-keys", "--bearer", "user.token"]).exits(1).says("[redacted] is not valid");
}
