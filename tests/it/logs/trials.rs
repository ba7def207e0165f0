use super::*;
use crate::support::http;

const ON_TRIAL: &str = "[sources.new]\ntype = 'list'\npath = 'new.txt'\nenforce = false\n";

fn lookups() -> String {
    let queries = [("5", "bad.example"), ("5", "shop.example"), ("6", "www.shop.example"), ("6", "8.8.8.8")];
    queries.map(|(client, name)| query(&format!("10.0.0.{client}"), name)).concat()
}

#[test]
fn a_tried_feed_is_ranked_by_clients_and_compared_with_the_configured_sources() {
    let site = site_listing("bad.example", &[LIST]);
    site.write("new.txt", "bad.example\nshop.example\nunused.example\n8.8.8.8\n");
    site.write("a.log", lookups());
    let ran = site.run(&["match", "a.log", "--try", "new.txt"]).exits(0);
    let headings = ran.stdout.lines().filter(|line| !line.is_empty() && !line.starts_with("  10."));
    assert_eq!(
        Vec::from_iter(headings),
        [
            "shop.example: 2 contacts from 2 clients",
            "  new: no configured source lists it",
            "bad.example: 1 contact from 1 client",
            "  covered already by feed",
            "Read 4 lines, all in known formats (Unbound).",
            "The feed would have blocked 3 contacts with 2 indicators from 2 clients.",
            "The configured sources cover 1 of them already, and 2 would be new.",
        ]
    );
    assert_eq!(hits(&site, &["a.log", "--try", "new.txt"])[0]["covered_by"], json!(["feed"]));
    site.sync();
    assert_eq!(site.list(), ["bad.example"]);

    let without_config =
        Ran::of(site.command(&["match", "a.log", "--try", "new.txt"]).env_remove("IOCSYNC_CONFIG"));
    without_config.exits(0).says("would have blocked 3 contacts");
}

#[test]
fn a_source_on_trial_blocks_nothing_until_it_is_enforced() {
    let site = site_listing("bad.example", &[LIST, EVENTS, DNS_LOG]);
    let configure = |source: &str| {
        site.configure_without_api(&[&local_source("feed"), source, SIGHTINGS, LIST, EVENTS, DNS_LOG]);
    };
    site.write("new.txt", "bad.example\nshop.example\n");
    configure(ON_TRIAL);
    append(&site, "log/dns.log", &lookups());
    assert_eq!(site.sync(), [""; 0]);
    assert_eq!(site.list(), ["bad.example"]);
    site.run(&["explain", "shop.example"]).says("on trial");
    let on_trial = sighting_events(&site).into_iter().filter(|event| event["record"]["trial"] == true);
    assert_eq!(
        Vec::from_iter(on_trial.map(|event| event["record"]["indicator"].clone())),
        ["domain:shop.example"; 2]
    );

    configure(&local_source("new"));
    assert!(site.sync().contains(&"added domain:shop.example".into()));
    assert_eq!(site.list(), ["bad.example", "shop.example"]);

    configure(ON_TRIAL);
    site.sync();
    assert_eq!(site.list(), ["bad.example"]);
}

#[test]
fn a_contact_that_a_trial_matched_is_reported_again_when_an_enforced_source_lists_it() {
    let site = site_listing("bad.example", &[DNS_LOG]);
    site.write("new.txt", "shop.example\n");
    site.configure_without_api(&[&local_source("feed"), ON_TRIAL, SIGHTINGS, DNS_LOG]);
    append(&site, "log/dns.log", &query("10.0.0.6", "www.shop.example"));
    site.sync();
    site.write("feed.txt", "bad.example\nwww.shop.example\n");
    site.sync();
    let last = sighting_events(&site).pop().unwrap();
    assert_eq!(
        json!([last["sources"], last["record"]["trial"], last["record"]["retro"]]),
        json!([["feed", "new"], null, null])
    );
}

#[test]
fn the_scorecard_compares_the_sources_as_json_and_as_metrics() {
    let address = format!("{}:9470", own_address());
    let site = site_listing("bad.example 192.0.2.0/24 old.example", &[LIST, DNS_LOG]);
    let server = format!("[server]\nlisten = '{address}'");
    site.write("new.txt", "bad.example\nshop.example\n198.51.100.7\n8.8.8.8\n");
    site.configure_without_api(&[&local_source("feed"), ON_TRIAL, SIGHTINGS, LIST, DNS_LOG, &server]);
    site.sync();
    site.write("feed.txt", "bad.example\n192.0.2.0/24\nfresh.example\nfresher.example\n");
    site.sync();
    site.write("new.txt", site.read("new.txt") + "fresh.example\n");
    append(&site, "log/dns.log", &lookups());
    site.sync();
    site.run(&["allow", "192.0.2.9"]).exits(0);

    let scores = site.json(&["feeds"]);
    let expected = [
        ("trial", json!([false, true])),
        ("entries", json!([4, 5])),
        ("ipv4_addresses", json!([255, 1])),
        // The source on trial has two of the other's values, but would not keep them blocked.
        ("unique_entries", json!([4, 3])),
        ("listed_first", json!([1, 0])),
        ("listed_later", json!([0, 1])),
        ("added", json!([2, 1])),
        ("removed", json!([1, 0])),
        ("protected_entries", json!([0, 1])),
        ("allowances_caused", json!([1, 0])),
        ("hits", json!([1, 3])),
        ("unique_hits", json!([0, 2])),
    ];
    assert_eq!(expected.clone().map(|(key, _)| (key, json!([scores[0][key], scores[1][key]]))), expected);
    assert_eq!(scores[0]["largest_overlap"], json!({"source": "new", "entries": 2, "share": 0.5}));
    site.run(&["feeds"]).exits(0).says("50% in new");

    let _daemon = site.daemon();
    let metrics = http::send(&address, "GET /metrics", &[], "").text();
    for line in [r#"iocsync_source_unique_hits{source="new"} 2"#, r#"iocsync_log_lines_total{log="dns"} 4"#] {
        assert!(metrics.lines().any(|metric| metric == line), "{metrics}");
    }
}
