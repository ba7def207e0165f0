//! One suite for every source, then what is particular to each.

use serde_json::{Value, json};

use crate::support::*;
use iocsync::sim::{Fault, Switches, Tier};

pub const SOURCES: [(&str, &str, &str); 14] = [
    ("iocs", "", "/iocs/feed"),
    ("vulnerabilities", "", "/vulnerabilities"),
    ("victims", "", "/darkweb/ransomware/victims"),
    ("threats", "fetch = ['iocs', 'stix']", "/threats"),
    ("feed", "", "/feed"),
    ("alerts", "", "/alerts"),
    ("company", "", "/monitoring/company/threats"),
    ("keyword-hits", "keywords = ['example']", "/darkweb/keyword-hits"),
    ("exposure", "", "/inventory/threats"),
    ("public-iocs", "", "/api/iocs/public/feed.json"),
    ("public-victims", "", "/api/darkweb/public/victims.json"),
    ("misp", "", "/misp/manifest.json"),
    ("rss", "", "/feed.xml"),
    ("list", "url = 'ORIGIN/list.txt'", "/list.txt"),
];
const EVENT: &str = "5b1c2f64-d7a3-4e59-9a8e-7d1f6a520c3b";

fn bundle(request: u32) -> String {
    let object = |kind: &str, name: &str| json!({"type": kind, "id": format!("{kind}--{request}"), "created": request, "name": name});
    let uses = json!({"type": "relationship", "relationship_type": "uses", "source_ref": format!("threat-actor--{request}"), "target_ref": format!("malware--{request}")});
    json!({"objects": [object("threat-actor", "Invented Bear"), object("malware", "Fictobot"), object("indicator", "8.8.8.8"), uses]}).to_string()
}

/// Gives every endpoint of the simulator at least one row.
pub fn populate(site: &Site) {
    site.feed_names(0..1);
    let mut world = site.world();
    let then = world.hours_ago(1);
    world.add_cve(then);
    world.add_victim("akira", then);
    let cluster = json!({"cluster_id": EVENT, "ai_title": "A story", "date_range_latest": then, "article_count": 2, "entities": {"domain": ["vendor.example"]}});
    let victim =
        json!({"id": "00000000000000aa", "group": "play", "name": "Example Ltd", "discovered": then});
    let alert = json!({"trigger_id": 7, "alert_source": "cve", "triggered_at": then, "state": "open"});
    let exposure = json!({"cve_id": "CVE-2099-10001", "product": "router", "strength": "direct"});
    world.lists.extend(
        [("/threats", &cluster), ("/feed", &cluster), ("/alerts", &alert), ("/inventory/threats", &exposure)]
            .map(|(path, row)| (path.into(), vec![row.clone()])),
    );
    let attribute = json!({"type": "ip-dst|port", "value": "192.0.2.7|443", "to_ids": true});
    world.canned.extend(
        [
            ("/monitoring/company/threats", json!({"threats": [victim]}).to_string()),
            ("/darkweb/keyword-hits", json!({"hits": {"victims": [victim], "groups": [{"name": "examplelock"}]}, "total": 2}).to_string()),
            (&format!("/threats/{EVENT}/iocs"), json!({"iocs": [{"type": "domain", "value": "cluster.example", "confidence": "high"}], "count": 1}).to_string()),
            (&format!("/threats/{EVENT}/stix"), bundle(1)),
            ("/misp/manifest.json", json!({EVENT: {"timestamp": then.as_second().to_string()}}).to_string()),
            (&format!("/misp/{EVENT}.json"), json!({"Event": {"info": "A story", "Attribute": [attribute]}}).to_string()),
            ("/feed.xml", format!("<rss><channel><item><title>A &amp; B</title><link>https://intel.example/cluster/{EVENT}</link></item></channel></rss>")),
            ("/list.txt", "listed.example\n".into()),
        ]
        .map(|(path, body)| (path.to_owned(), body)),
    );
}

/// The events of a source's first poll after [`populate`].
fn first_events(kind: &str) -> Vec<String> {
    let events: &[&str] = match kind {
        "iocs" | "public-iocs" => &["added domain:host0.example"],
        "vulnerabilities" => &["added CVE-2099-10001"],
        "victims" => &["added victim:0000000000000001"],
        // This key is a hash that differs from run to run.
        "public-victims" => &["added victim:HASH"],
        // The update adds the actors from the cluster's STIX bundle.
        "threats" => &["added threat:ID", "updated threat:ID", "added domain:cluster.example"],
        "feed" | "rss" => &["added threat:ID"],
        "alerts" => &["added alert:cve:7"],
        "company" => &["added victim:00000000000000aa"],
        "keyword-hits" => &["added victim:00000000000000aa", "added alert:keyword:examplelock"],
        "exposure" => &["added exposure:CVE-2099-10001/router"],
        "misp" => &["added ipv4:192.0.2.7"],
        "list" => &["added domain:listed.example"],
        _ => panic!("no events are given for {kind}"),
    };
    events.iter().map(|event| event.replace("ID", EVENT)).collect()
}

pub fn table(site: &Site, kind: &str, keys: &str) -> String {
    format!(
        "[sources.{kind}]\ntype = '{kind}'\n{}",
        keys.replace("ORIGIN", &format!("http://{}", site.simulator.address))
    )
}

#[test]
fn every_source_of_indicators_lists_them_again_after_a_rollback_and_a_resume() {
    for (kind, keys, _) in
        SOURCES.iter().filter(|(kind, ..)| ["iocs", "public-iocs", "threats", "misp", "list"].contains(kind))
    {
        let site = Site::new(&[]);
        site.configure(&[&table(&site, kind, keys), LIST]);
        populate(&site);
        site.sync();
        let listed = site.list();
        assert_eq!(listed.len(), 1, "{kind}");
        site.run(&["rollback", kind]).exits(0);
        assert!(site.list().is_empty(), "{kind}");
        site.run(&["resume", kind]).exits(0);
        site.sync();
        assert_eq!(site.list(), listed, "{kind}");
    }
}

#[test]
fn every_source_syncs_restarts_quietly_and_survives_a_bad_reply_or_a_refusal() {
    let hashed_key = regex_lite::Regex::new("victim:[0-9a-f]{20}").unwrap();
    for (kind, keys, path) in SOURCES {
        let site = Site::new(&[]);
        site.configure(&[&table(&site, kind, keys), EVENTS]);
        populate(&site);
        let events: Vec<_> =
            site.sync().iter().map(|event| hashed_key.replace(event, "victim:HASH").into_owned()).collect();
        assert_eq!(events, first_events(kind), "{kind}");
        assert!(site.sync().is_empty(), "{kind}");
        for fault in [Fault::Html, Fault::WrongEnvelope, Fault::Cut]
            .into_iter()
            .filter(|fault| kind != "list" || !matches!(fault, Fault::WrongEnvelope))
        {
            site.world().faults = [(path.into(), fault)].into();
            site.run(&["once"]).exits(1).says("failed");
        }
        site.world().faults.clear();
        assert!(site.sync().is_empty(), "{kind}");

        let keyed = SOURCES[..9].iter().any(|(keyed, ..)| *keyed == kind);
        assert_eq!(site.world().calls.iter().any(|call| call.has_credential), keyed, "{kind}");
        assert_eq!(site.world().calls_to("/darkweb/keyword-hits").is_empty(), kind != "keyword-hits");
        site.world().tier = Tier::Starter;
        site.world().missing_scopes =
            vec!["iocs:read", "vulns:read", "darkweb:read", "threats:read", "feeds:read", "alerts:read"];
        site.run(&["once"]).exits(keyed.into());
        assert_eq!(site.json(&["status"])["sources"][kind]["parked"], keyed, "{kind}");
    }
}

#[test]
fn every_stream_format_renders_every_kind() {
    let site = Site::new(&[]);
    let formats = ["cef", "leef", "ecs", "ocsf", "csv"]
        .map(|format| format!("[sinks.{format}]\ntype = 'file'\nformat = '{format}'\npath = 'out/{format}'"));
    site.configure(&[
        &SOURCES.map(|(kind, keys, _)| table(&site, kind, keys)).join("\n"),
        EVENTS,
        &formats.join("\n"),
    ]);
    populate(&site);
    site.sync();
    assert_eq!(
        Vec::from_iter(distinct(&site.events(), "kind")),
        ["alert", "exposure", "indicator", "threat", "victim", "vulnerability"]
    );
    for format in ["cef", "leef", "ecs", "ocsf", "csv"] {
        let text = site.read(&format!("out/{format}"));
        assert!(distinct(&site.events(), "id").iter().all(|id| text.contains(id)), "{format}");
    }
    assert!(site.sync().is_empty());
}

#[test]
fn a_cluster_brings_its_validated_iocs_and_actors_but_never_its_entities() {
    let site =
        Site::new(&["[sources.threats]\ntype = 'threats'\nfetch = ['iocs', 'stix']", EVENTS, LIST, STIX]);
    populate(&site);
    site.sync();
    assert_eq!(site.list(), ["cluster.example"]);
    assert_eq!(files_in(&site.path("out/stix/threat-actor")).len(), 1);
    let now = site.world().now();
    site.world().lists.get_mut("/threats").unwrap()[0]["date_range_latest"] = json!(now);
    site.world().canned.insert(format!("/threats/{EVENT}/stix"), bundle(2));
    assert!(site.sync().is_empty());
    assert_eq!(site.world().calls_to(&format!("/threats/{EVENT}/stix")).len(), 2);
    site.world().advance_hours(24 * 20);
    site.sync();
    site.world().advance_hours(24 * 11);
    assert_eq!(site.sync(), ["removed domain:cluster.example expired"]);
}

#[test]
fn capped_pages_are_followed_and_each_customer_goes_to_its_own_sink() {
    let source = |id: u32| format!("[sources.c{id}]\ntype = 'alerts'\nmssp_customer_id = {id}");
    let site = Site::new(&[&source(1), &source(2), EVENTS, "filter.customers = [2]"]);
    let then = site.world().hours_ago(1);
    let alerts = (0..500).map(|number| json!({"trigger_id": number / 2, "alert_source": "cve", "triggered_at": then, "mssp_customer_id": 1 + number % 2}));
    site.world().lists.insert("/alerts".into(), alerts.collect());
    let events = site.sync();
    assert_eq!(events.len(), 250);
    assert!(events.iter().all(|event| event.starts_with("added customer:2:alert:cve:")));
}

#[test]
fn context_becomes_tags_and_victim_detail_is_bought_only_inside_its_filter() {
    let site = Site::new(&[
        IOCS,
        "related_entities = true",
        VICTIMS,
        "detail_filter.groups = ['akira']",
        EVENTS,
        LIST,
        "filter.tags = ['fictobot']",
    ]);
    site.feed_names(0..2);
    let context = json!({"related_entities": [{"entity_type": "malware", "entity_value": "Fictobot"}], "clusters": [{"cluster_id": "c1", "threat_score": 68}]});
    site.world().iocs[0].more = context.as_object().unwrap().clone();
    let then = site.world().hours_ago(1);
    for group in ["akira", "play"] {
        site.world().add_victim(group, then).sector = "Retail".into();
    }
    site.world().canned.insert(
        "/darkweb/ransomware/victim/0000000000000001".into(),
        json!({"id": "0000000000000001", "file_count": 9}).to_string(),
    );
    site.sync();
    assert_eq!(
        site.events()[0]["record"]["tags"],
        json!(["cluster:c1", "malware:Fictobot", "threat_score:50+", "threat_score:60+"])
    );
    assert_eq!(site.list(), ["host0.example"]);
    assert_eq!(site.events()[4]["record"]["extra"]["file_count"], 9);
    assert!(site.sync().is_empty());
    assert_eq!(site.world().calls.iter().filter(|call| call.path.contains("/victim/")).count(), 1);
    assert_eq!(site.world().calls_to("/iocs/feed")[0].query["enrich"], "true");
}

#[test]
fn a_victim_is_one_record_whichever_feed_brings_it_first() {
    let public = "[sources.public]\ntype = 'public-victims'";
    for first in [VICTIMS, public] {
        let site = Site::new(&[first, EVENTS]);
        let then = site.world().hours_ago(1);
        site.world().add_victim("akira", then).country = Some("Germany".into());
        assert_eq!(site.sync().len(), 1);
        site.configure(&[VICTIMS, public, EVENTS]);
        assert!(site.sync().is_empty());
        assert!(site.sync().is_empty());
        assert_eq!(
            site.json(&["explain", "example company"])["records"][0]["sources"],
            json!(["public", "victims"])
        );
    }
}

#[test]
fn the_public_feeds_go_by_the_services_clock() {
    let site = Site::new(&[
        "[sources.iocs]\ntype = 'public-iocs'\n[sources.victims]\ntype = 'public-victims'",
        EVENTS,
    ]);
    site.sync();
    site.world().advance_hours(100 * 24);
    site.run(&["once"]).exits(1).says("behind the service's");
    let sources = &site.json(&["status"])["sources"];
    assert_eq!(["iocs", "victims"].map(|name| &sources[name]["gaps"][0]["reason"]), ["outage"; 2]);
}

#[test]
fn init_offers_a_keyless_config_and_the_public_feed_beside_a_free_key() {
    for (flag, key) in [("--keyless", ""), ("--free-key", iocsync::sim::KEY)] {
        let site = Site::on(Tier::Free, Switches::LIKELY, &[]);
        let weeks_ago = site.world().hours_ago(400);
        site.world().add_ioc("domain", "old.example").last_seen = weeks_ago;
        site.write("api.key", key);
        site.run(&["init", "--force", flag, "--base-url", &site.simulator.base_url()]).exits(0);
        site.sync();
        assert_eq!(site.lines("out/domains.txt"), ["old.example"]);
        site.world().canned.insert("/api/iocs/lookup".into(), json!({"count": 41}).to_string());
        site.run(&["explain", "old.example", "--online"]).exits(0).says("\"count\": 41");
        site.run(&["check", "--online"]).exits(0).says("operational");
    }
}

const OWN: &str = "state_dir = 'state'\n[sources.own]\ntype = 'list'\npath = 'own'\n[sinks.list]\ntype = 'blocklist'\npath = 'out/list.txt'";

#[test]
fn a_list_gives_the_same_result_in_every_form() {
    let indicator = |pattern: &str, more: Value| {
        let mut object =
            json!({"type": "indicator", "spec_version": "2.1", "id": "indicator--1", "pattern": pattern});
        object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        object
    };
    let objects = [
        indicator("[ipv4-addr:value = '192.0.2.1'] OR [domain-name:value = 'bad.example']", json!({})),
        indicator("[domain-name:value = 'revoked.example']", json!({"revoked": true})),
        indicator(
            "[domain-name:value = 'both.example' AND domain-name:resolves_to_refs[*].value = '192.0.2.9']",
            json!({}),
        ),
        json!({"type": "domain-name", "spec_version": "2.1", "id": "domain-name--1", "value": "bystander.example"}),
    ];
    for saved in [
        b"# ours\n192.0.2.1:443  seen twice\n\n\"BAD[.]example\" # phish\n".to_vec(),
        "\u{feff}192.0.2.1\r\nbad.example\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "127.0.0.1 localhost\r0.0.0.0 bad.example\r192.0.2.1".into(),
        b"Block list;;\n\nType;Indicator;Comment\nIP Address;192.0.2.1;caf\xe9\n;;\nFQDN;bad.example;\"a;b\""
            .to_vec(),
        "ipv4,192.0.2.1,high\nbad.example,reporter.example".into(),
        r#"["192.0.2.1", {"indicator": "bad.example"}]"#.into(),
        r#"{"data": [{"value": "192.0.2.1"}, {"type": "hostname", "value": "bad.example"}]}"#.into(),
        "{\"value\": \"192.0.2.1\"}\n\n{\"domain\": \"bad.example\", \"created\": 1}\n".into(),
        serde_json::to_vec_pretty(&json!({"type": "bundle", "objects": objects})).unwrap(),
    ] {
        let site = Site::new(&[]);
        site.write("iocsync.toml", OWN);
        site.write("own", &saved);
        site.sync();
        assert_eq!(site.list(), ["192.0.2.1", "bad.example"], "{}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn a_local_list_is_watched_and_a_broken_one_changes_nothing() {
    let site = Site::new(&[]);
    site.write("iocsync.toml", OWN);
    site.write("own", "a.example\n");
    let daemon = site.daemon();
    eventually("it is read", || site.list().len() == 1);
    site.write("own", "a.example\nb.example\n");
    eventually("the edit is read", || site.list().len() == 2);
    site.write("own", b"PK\x03\x04\0\0");
    daemon.says("save it as text or CSV");
    assert_eq!(site.list().len(), 2);
}
