//! Countries and networks, the controls for one list, and the report.

use serde_json::{Value, json};

use crate::support::*;

const DATABASE: &str = include_str!("../fuzz/seeds/networks.tsv");
const NETWORKS: &str = "[networks]\npath = 'networks.tsv'";
const KOREA: &str = "[sources.geo]\ntype = 'networks'\ncountries = ['KP']";
const OTHER_LIST: &str = "[sinks.other]\ntype = 'blocklist'\npath = 'other.txt'";
const OF_KOREA: [&str; 2] = ["203.0.113.0/25", "2001:db8:2::/48"];

fn site(parts: &[&str]) -> Site {
    let site = Site::without_api(&[&[NETWORKS, LIST], parts].concat());
    site.write("networks.tsv", DATABASE);
    site
}

#[test]
fn a_chosen_country_is_in_the_lists_without_what_is_protected_and_makes_no_event() {
    let site = site(&[KOREA, EVENTS, "[protect]\nentries = ['203.0.113.64/26']"]);
    // A /8 is too wide for an indicator, and not for a country.
    site.write("networks.tsv", format!("{DATABASE}44.0.0.0\t44.255.255.255\t64498\tKP\tWide\n"));
    site.run(&["once"]).exits(0).says("3 ranges");
    assert_eq!(site.list(), ["44.0.0.0/8", "203.0.113.0/26", "2001:db8:2::/48"]);
    assert_eq!(site.events(), [Value::Null; 0]);
    site.run(&["explain", "203.0.113.9"])
        .says("Blocked")
        .says("country:KP, which geo has chosen")
        .says("AS64496 Example Net");
    site.run(&["explain", "203.0.113.70"]).says("Not blocked").says("protect.entries");
    site.run(&["explain", "country:KP"]).says("3 ranges").says("geo has chosen it");

    site.configure_without_api(&[
        NETWORKS,
        LIST,
        "[sources.geo]\ntype = 'networks'\nexcept_countries = ['North Korea']",
    ]);
    site.run(&["once"]);
    site.run(&["approve", "protect"]);
    site.run(&["approve", "list"]);
    assert_eq!(site.list(), ["203.0.113.128/25"]);
}

#[test]
fn a_network_is_blocked_by_hand_and_a_value_is_allowed_in_one_list() {
    let site = site(&[OTHER_LIST]);
    site.run(&["block", "AS64496"]).exits(0);
    assert_eq!([site.list(), site.lines("other.txt")], [OF_KOREA; 2]);
    site.run(&["block", "AS64499"]).exits(1).says("has no address for it");
    site.run(&["allow", "203.0.113.0/26", "--sink", "other"]).exits(0);
    assert_eq!([site.list(), site.lines("other.txt")], [OF_KOREA, ["203.0.113.64/26", OF_KOREA[1]]]);
    site.run(&["explain", "203.0.113.9"]).says("is blocked by list.").says("allowed by hand in other");
    site.run(&["block", "--remove", "AS64496"]).exits(0);
    assert_eq!(site.list(), [""; 0]);
}

#[test]
fn a_database_that_is_cut_empty_or_very_different_changes_no_list() {
    let site = site(&[KOREA]);
    site.run(&["once"]).exits(0);
    for (database, cause) in [
        (DATABASE[..15].to_owned(), "line 1 is not a range"),
        (String::new(), "would shrink from 3 ranges to 0"),
        (DATABASE.replace("KP", "FR"), "holding a change"),
    ] {
        site.write("networks.tsv", database);
        site.run(&["once"]).exits(1).says(cause);
        assert_eq!(site.list(), OF_KOREA);
    }
    site.run(&["approve", "networks"]);
    assert_eq!(site.list(), [""; 0]);
    site.run(&["status"]).exits(1).says("the database has no address in KP");
}

#[test]
fn a_country_takes_only_the_room_that_is_left_and_stops_no_control() {
    let site = site(&["max_entries = 3", &local_source("feed")]);
    site.write("feed.txt", "192.0.2.1\n192.0.2.3\n");
    site.run(&["once"]).exits(0);
    site.run(&["block", "country:KP"]);
    assert_eq!(site.list(), ["192.0.2.1", "192.0.2.3", OF_KOREA[1]]);
    site.run(&["status"]).exits(1).says("no room for 1 range");
    site.run(&["allow", "192.0.2.1"]).exits(0);
    assert_eq!(site.list(), ["192.0.2.3", OF_KOREA[0], OF_KOREA[1]]);

    site.write("networks.tsv", DATABASE.replace("KP", "FR"));
    site.run(&["once"]).exits(1).says("would give country:KP very different addresses");
    site.run(&["approve", "networks"]);
    site.run(&["status"]).exits(1).says("no database has an address for country:KP");
}

#[test]
fn a_database_cannot_take_a_named_network_away_or_lock_an_excepted_country_out() {
    let site = site(&[
        "[sources.bad]\ntype = 'networks'\nasns = [64496]",
        "[sources.abroad]\ntype = 'networks'\nexcept_countries = ['AT']",
    ]);
    site.run(&["once"]);
    site.run(&["status"]).exits(1).says("it chooses nothing, because the database has no address in AT");
    site.write("networks.tsv", DATABASE.replace("64496", "64499"));
    site.run(&["once"]).exits(1).says("would give the networks of bad very different addresses");
    assert_eq!(site.list(), OF_KOREA);
    site.configure_without_api(&[
        NETWORKS,
        KOREA,
        "[sinks.edge]\ntype = 'nftables'\nexcept_hosts = ['10.0.0.3/2']",
    ]);
    site.run(&["check"]).exits(78).says("has host bits set");
}

#[test]
fn a_choice_that_no_list_takes_is_a_problem() {
    let site = Site::without_api(&[
        NETWORKS,
        KOREA,
        "[sinks.dns]\ntype = 'blocklist'\nformat = 'rpz'\npath = 'zone'",
    ]);
    site.write("networks.tsv", DATABASE);
    site.run(&["once"]);
    site.run(&["status"]).exits(1).says("no list takes its addresses");
}

#[test]
fn a_suspended_list_is_empty_until_the_daemon_brings_it_back_unheld() {
    let site = Site::without_api(&[&local_source("feed"), LIST, OTHER_LIST]);
    site.write("feed.txt", names(0..500));
    site.run(&["once"]).exits(0);
    site.run(&["suspend", "list", "--for", "1h", "--reason", "mail is down"]).exits(0);
    site.write("feed.txt", names(0..501));
    site.run(&["once"]);
    assert_eq!([site.list().len(), site.lines("other.txt").len()], [0, 501]);
    site.run(&["status"]).exits(1).says("suspended by");
    site.run(&["explain", "host1.example"]).says("is blocked by other.").says("the list is suspended");

    site.run(&["suspend", "list", "--for", "2s"]).exits(0);
    let _daemon = site.daemon();
    eventually("the list is back", || site.list().len() == 501 && site.run(&["status"]).code == Some(0));
    site.run(&["audit"]).says("mail is down");
}

#[test]
fn a_list_whose_suspension_was_refused_is_still_said_to_block() {
    let site = Site::without_api(&[&local_source("feed"), LIST, "validate = ['test', '!', '-e', 'refuse']"]);
    site.write("feed.txt", names(0..5));
    site.run(&["once"]).exits(0);
    site.write("refuse", "");
    site.run(&["suspend", "list", "--for", "1h"]).exits(1);
    assert_eq!(site.list().len(), 5);
    site.run(&["explain", "host1.example"]).says("is blocked by list");
}

#[test]
fn the_report_has_the_same_facts_in_each_format_and_keeps_outside_text_as_text() {
    let site = site(&[&local_source("feed"), &local_source("copy"), "[logs.fw]\npath = 'fw.log'"]);
    site.write("feed.txt", "203.0.113.200\n203.0.113.201\n");
    site.write("copy.txt", "203.0.113.201\n");
    let line = |days: i64, action| {
        let time = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24 * days);
        format!("time={time} src=10.0.0.5 dst=203.0.113.200 action={action}\n")
    };
    site.write("fw.log", line(40, "deny") + &line(2, "deny") + &line(2, "deny") + &line(1, "allow"));
    site.run(&["once"]).exits(0);
    let reason = format!("<script>{}", "é&".repeat(100));
    site.run(&["allow", "shop.example", "--reason", &reason]).exits(0);
    std::fs::remove_file(site.path("copy.txt")).unwrap();
    site.run(&["once"]).exits(1);

    let report = site.json(&["report"]);
    let blocked =
        Vec::from_iter(report["days"].as_array().unwrap().iter().map(|day| day["contacts_blocked"].clone()));
    assert_eq!(blocked[..2], [2, 0]);
    assert_eq!(json!([report["total"]["contacts"], report["feeds"][0]["unique_contacts"]]), json!([3, 3]));
    assert_eq!(site.json(&["report", "--since", "50d"])["total"]["contacts"], 4);
    let [text, html] = ["text", "html"].map(|format| site.run(&["report", "--format", format]).exits(0));
    assert!(
        html.stdout.is_ascii()
            && html.stdout.lines().all(|line| line.len() < 998)
            && !html.stdout.contains("<script")
    );
    for output in [text, html] {
        let output = output
            .says("10.0.0.5")
            .says("203[.]0[.]113[.]200 (DE, AS64497 Beispiel)")
            .says("allowed shop[.]example");
        output.says("still open").says("Other sources have all its entries now, above all feed.");
    }
}

#[test]
fn each_recipe_of_init_is_valid_only_counts_and_protects_the_caller() {
    for flag in ["--gateway", "--dns"] {
        let site = Site::without_api(&[]);
        Ran::of(
            site.command(&["init", flag, "--force"])
                .env("SSH_CONNECTION", "2001:db8::7 50000 2001:db8::1 22"),
        )
        .exits(0);
        site.run(&["check"]).exits(0);
        site.run(&["explain", "2001:db8::7"]).says("listed in protect.entries");
        let config: toml::Table = site.read("iocsync.toml").parse().unwrap();
        assert!(
            config["sinks"].as_table().unwrap().values().all(|sink| sink["action"].as_str() == Some("count"))
        );
        for preset in site.json(&["feeds", "--presets"]).as_array().unwrap() {
            let is_free = preset["needs_key"] == false && preset["restricts_commercial_use"] == false;
            assert!(is_free || config["sources"].get(preset["name"].as_str().unwrap()).is_none(), "{preset}");
        }
    }
}
