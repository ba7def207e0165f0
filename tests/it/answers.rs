//! What `explain`, `allow` and `status` say is true, also when something has gone wrong.

use serde_json::json;

use crate::support::feed_server::FeedServer;
use crate::support::*;

const ZONE: &str = "[sinks.list]\ntype = 'blocklist'\nformat = 'rpz'\npath = 'out/list.txt'\n\
                    filter.types = ['ipv4', 'domain']";
const URLS: &str = "[sinks.urls]\ntype = 'blocklist'\npath = 'out/urls.txt'\nfilter = { types = ['url'] }";

fn synced_site(parts: &[&str]) -> Site {
    let site = Site::new(&[&[local_source("own").as_str()], parts].concat());
    site.write(
        "own.txt",
        "evil.example\n203.0.113.0/25\n203.0.113.128/25\nhttps://host.example/payload.exe\n",
    );
    site.sync();
    site
}

#[test]
fn explain_reads_a_value_however_it_was_pasted() {
    let site = synced_site(&[ZONE, URLS]);
    for (pasted, verdict) in [
        ("https://www.evil.example/login", "blocked"),
        ("\"evil.example\"", "blocked"),
        ("evil[.]example,", "blocked"),
        ("<https://evil.example/>", "blocked"),
        ("*.evil.example", "blocked"),
        ("203.0.113.0/24,", "blocked"),
        ("203.0.113.100-203.0.113.200", "blocked"),
        ("203.0.112.0/23", "partly_blocked"),
        ("host.example/payload.exe", "blocked"),
        ("https://host.example/payload.exe.", "blocked"),
        ("host.example", "not_blocked"),
    ] {
        assert_eq!(site.json(&["explain", pasted])["verdict"], verdict, "{pasted}");
        assert!(!site.run(&["explain", pasted]).stdout.contains("\n  no source has reported it"), "{pasted}");
    }
    site.run(&["explain", "fine.example"])
        .says("Not blocked:")
        .says("can be blocked by the address it resolves to");
    for unreadable in ["203.0.113.300", "evil example"] {
        let ran = site.run(&["explain", unreadable]);
        assert!(ran.stdout.starts_with("Unreadable:") && !ran.stdout.contains("no source"), "{}", ran.stdout);
    }
}

#[test]
fn explain_gives_the_file_in_force_while_validate_refuses_a_new_one() {
    let site = synced_site(&[ZONE, "validate = ['sh', '-c', '! grep -q new.example \"$0\"', '{path}']"]);
    site.write("own.txt", "new.example\n203.0.113.0/24\n");
    site.run(&["once"]).exits(1);
    site.run(&["explain", "evil.example"])
        .says("Blocked:")
        .says("although it is no longer listed by any source");
    site.run(&["explain", "new.example"]).says("Not blocked:").says("due to be listed; the sink is failing");
    site.run(&["allow", "evil.example"]).exits(1).says("still blocked in list");
}

#[test]
fn explain_keeps_since_when_and_names_the_condition_that_fails() {
    let site =
        synced_site(&[LIST, "filter = { tags = ['c2'], types = ['domain'] }", "[journal]\nkeep = '1ms'"]);
    site.sync();
    let answer = site.json(&["explain", "evil.example"]);
    assert_eq!(answer["records"][0]["history"], json!([]));
    assert!(answer["records"][0]["since"].is_string());
    assert_eq!(
        answer["sinks"]["list"]["detail"],
        r#"it is outside this list's filter: it fails tags = ["c2"]"#
    );
}

#[test]
fn allow_says_what_it_unblocked_what_it_did_not_and_what_may_have_been_meant() {
    let site = synced_site(&[ZONE, URLS]);
    let allow = |value| site.run(&["allow", value]);
    allow("https://www.evil.example/login")
        .exits(1)
        .says("unblocked nothing")
        .says("run `iocsync allow www.evil.example`");
    allow("www.evil.example").exits(0).says("unblocked in list: www.evil.example (under evil.example)");
    allow("evli.example").exits(0).says("unblocked nothing").says("Did you mean evil.example?");
    allow("host.example").exits(0).says("unblocked in urls: https://host.example/payload.exe");
    allow("203.0.0.0/16").exits(0).says("unblocked in list: 203.0.113.0/24");
    site.run(&["status"]).exits(0).says("5 allowances");
}

#[test]
fn on_a_terminal_allow_asks_before_a_very_wide_value() {
    let site = synced_site(&[LIST]);
    for (reply, code, entries) in [("\n", 1, 2), ("y\n", 0, 1)] {
        let terminal = nix::pty::openpty(None, None).unwrap();
        nix::unistd::write(&terminal.master, reply.as_bytes()).unwrap();
        Ran::of(site.command(&["allow", "0.0.0.0/0"]).stdin(terminal.slave)).exits(code).says("is very wide");
        assert_eq!(site.list().len(), entries);
    }
}

#[test]
fn a_protected_address_is_cut_out_of_a_range_in_events_stix_and_taxii() {
    let address = format!("{}:9470", own_address());
    let site = Site::new(&[&local_source("own"), EVENTS, STIX, &format!("[server]\nlisten = '{address}'")]);
    site.write("own.txt", "203.0.113.0/30\n");
    let _daemon = site.daemon();
    site.sync();
    site.run(&["allow", "203.0.113.1"]).exits(0);
    assert_eq!(site.new_events(), ["updated ipv4:203.0.113.0/30"]);
    assert_eq!(site.events()[1]["record"]["excluded"], json!(["203.0.113.1"]));
    let pattern = "[ipv4-addr:value = '203.0.113.0' OR ipv4-addr:value = '203.0.113.2/31']";
    assert!(crate::faults::stix_objects(&site).iter().any(|object| object.to_string().contains(pattern)));
    assert_eq!(
        http::taxii(&address, "all", "objects/?match[type]=indicator").json()["objects"][0]["pattern"],
        pattern
    );
    site.run(&["allow", "--remove", "203.0.113.1"]).exits(0);
    assert!(site.events()[2]["record"]["excluded"].is_null());
}

#[test]
fn status_is_not_well_before_the_first_sync_and_says_what_a_list_waits_for() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let source = format!("[sources.slow]\ntype = 'list'\nurl = 'http://{}/'", silent.local_addr().unwrap());
    let site = Site::new(&[&source, LIST]);
    let _daemon = site.daemon();
    site.run(&["status"])
        .exits(1)
        .says("source slow: ")
        .says("it waits for a first sync of slow")
        .says("Meanwhile, ");
    assert_eq!(site.json(&["status"])["sinks"]["list"]["waiting_for"], json!(["slow"]));
}

#[test]
fn status_shows_entries_and_flags_a_frozen_feed_until_that_is_accepted() {
    let server = FeedServer::start(&names(0..7));
    let site = Site::new(&[&server.source, &local_source("own"), "[guard]\nfrozen_after = '1ms'"]);
    site.write("own.txt", names(0..2));
    site.sync();
    let sources = &site.json(&["status"])["sources"];
    assert_eq!([&sources["remote"]["entries"], &sources["own"]["frozen"]], [&json!(7), &json!(false)]);
    site.run(&["status"]).exits(1).says("source remote: frozen");
    site.run(&["approve", "remote"]).exits(0);
    site.run(&["status"]).exits(0);
}

#[test]
#[ignore = "is slow"]
fn status_shows_an_unfinished_backfill_until_it_is_given_up() {
    let site = Site::on(iocsync::sim::Tier::Free, iocsync::sim::Switches::LIKELY, &[CVES]);
    site.sync();
    for hours in 0..900 {
        let time = site.world().hours_ago(hours / 6 + 1);
        site.world().add_cve(time).ingested = time;
    }
    site.run(&["backfill", "--since", "7d"]).exits(0).says("waiting for credits");
    site.run(&["status"]).exits(1).says("is unfinished; run the same `iocsync backfill` again");
    site.run(&["approve", "cves"]).exits(0);
    assert!(!site.run(&["status"]).stdout.contains("unfinished"));
}

#[test]
fn commands_work_and_mention_the_typo_while_the_daemon_runs_on_its_old_settings() {
    let site = synced_site(&[LIST]);
    let daemon = site.daemon();
    let good = site.read("iocsync.toml");
    let typos = [good.clone() + "pth = 'x'", good.clone() + "[sinks", good.replace("state_dir", "state_dri")];
    for (index, config) in typos.into_iter().enumerate() {
        site.write("iocsync.toml", config);
        let value = format!("203.0.113.{index}");
        for arguments in [&["explain", &value][..], &["allow", &value], &["backup", "copy.db"], &["health"]] {
            site.run(arguments).exits(0).says("the config is invalid");
        }
        site.run(&["explain", &value]).says("Not blocked");
        site.run(&["status"]).exits(1).says("runs on the old settings").says("iocsync.toml:");
    }
    drop(daemon);
    site.run(&["status"]).exits(78);
}

#[test]
fn a_daemon_whose_state_or_lock_is_deleted_stops_and_leaves_the_list() {
    for deleted in ["state", "state/iocsync.lock", "state/iocsync.db"] {
        let site = synced_site(&[LIST]);
        let mut daemon = site.daemon();
        std::fs::rename(site.path(deleted), site.path("gone")).unwrap();
        assert_eq!(daemon.wait(), Some(1));
        daemon.says("was deleted");
        assert_eq!(site.list().len(), 2);
    }
}

#[test]
fn a_second_install_does_not_overwrite_the_list_of_the_first_unless_it_is_approved() {
    let first = synced_site(&[LIST]);
    let list = first.list();
    let second =
        Site::new(&[IOCS, &LIST.replace("out/list.txt", first.path("out/list.txt").to_str().unwrap())]);
    second.feed_names(0..1);
    second.run(&["once"]).exits(1).says("its file is written by another install, whose state is in");
    first.sync();
    assert_eq!(first.list(), list);
    second.run(&["approve", "list"]).exits(0);
    first.run(&["once"]).exits(1).says("another install");
    assert_eq!(first.list(), ["host0.example"]);
}

#[test]
fn a_dry_run_counts_entries_and_not_lines() {
    for format in ["rpz", "nftables", "ipset", "suricata", "panos", "csv"] {
        let keys = format!("format = '{format}'\nfilter.types = ['ipv4']");
        let site = Site::new(&[&local_source("own"), LIST, &keys]);
        site.write("own.txt", addresses(0..2));
        site.run(&["once", "--dry-run"]).says("sink list: would have 2 added, 0 updated, 0 removed");
        site.sync();
        site.write("own.txt", "");
        site.run(&["once", "--dry-run"]).says("sink list: would have 0 added, 0 updated, 2 removed");
    }
}

#[test]
fn a_refused_event_is_not_replayed_after_a_later_event_of_its_record() {
    let script = "cat > batch; if [ -e strict ] && grep -q added batch; then exit 65; fi; mkdir -p out; cat batch >> out/events.jsonl";
    let site = Site::new(&[
        &local_source("own"),
        &format!("[sinks.picky]\ntype = 'exec'\ncommand = ['sh', '-c', '{script}']"),
    ]);
    site.write("strict", "");
    for feed in [names(0..2), names(1..2)] {
        site.write("own.txt", feed);
        site.run(&["once"]).exits(1);
    }
    std::fs::remove_file(site.path("strict")).unwrap();
    site.run(&["replay", "picky", "--refused"]).exits(0).says("dropped 1 that a later event");
    assert_eq!(site.new_events(), ["removed domain:host0.example expired", "added domain:host1.example"]);
}
