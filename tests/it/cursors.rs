//! CVEs and victims: nothing that a query can reach is missed, and the rest is reported.

use serde_json::json;

use crate::support::*;
use iocsync::sim::{Fault, Switches, Tier};

#[test]
fn small_pages_in_any_order_deliver_every_cve() {
    for switches in EVERY_SWITCH {
        let site = Site::on(Tier::Free, Switches { free_cap: 2, ..switches }, &[CVES, EVENTS]);
        for hours in [5, 1, 4, 2, 3] {
            let published = site.world().hours_ago(10 - hours);
            site.world().add_cve(published);
        }
        assert_eq!(site.sync().len(), 5, "{switches:?}");
        assert_eq!(site.json(&["status"])["sources"]["cves"]["backlog"], json!([]));
    }
}

#[test]
fn late_cves_ties_and_rows_from_the_future_are_all_delivered_once() {
    for switches in EVERY_SWITCH {
        let site = Site::on(Tier::Business, switches, &[CVES, EVENTS]);
        let (tied, late, future) = [3, 100, -10].map(|hours| site.world().hours_ago(hours)).into();
        for _ in 0..230 {
            site.world().add_cve(tied).epss = 0.5;
        }
        site.world().add_cve(future);
        assert_eq!(site.sync().len(), 230);
        site.world().add_cve(late);
        site.world().advance_hours(5);
        let now = site.world().now();
        site.world().add_cve(now);
        assert_eq!(site.sync().len(), 2);
        site.world().advance_hours(6);
        assert_eq!(site.sync(), ["added CVE-2099-10231"]);
    }
}

#[test]
fn an_old_cve_that_enters_kev_comes_with_its_detail_in_one_event() {
    let site = Site::new(&[CVES, EVENTS]);
    let years_ago = site.world().hours_ago(24 * 900);
    site.world().add_cve(years_ago).kev = true;
    site.world().add_cve(years_ago).v3 = None;
    site.world().cves[1].v4 = Some(9.4);
    assert_eq!(site.sync(), ["added CVE-2099-10001"]);
    assert_eq!(site.events()[0]["backfill"], true);
    site.world().cves[1].kev = true;
    assert_eq!(site.sync(), ["added CVE-2099-10002"]);
    let event = &site.events()[1];
    assert!(event["backfill"].is_null());
    assert_eq!(event["record"]["cvss_v4_score"], 9.4);
    assert!(event["record"]["kev_added_date"].is_string());
    assert!(site.sync().is_empty());
}

#[test]
fn a_key_short_of_credits_takes_kev_exploited_and_critical_first_and_reports_the_rest() {
    let site =
        Site::on(Tier::Free, Switches { free_cap: 10, ..Switches::LIKELY }, &[IOCS, CVES, VICTIMS, EVENTS]);
    for number in 0..1000 {
        let mut world = site.world();
        let published = world.now() - jiff::SignedDuration::from_mins(4 * number + 1);
        let cve = world.add_cve(published);
        cve.kev = number == 990;
        cve.exploit = number == 980;
        cve.v3 = Some(if number == 970 { 9.9 } else { 5.0 });
    }
    let events = site.sync();
    assert!(
        ["10991", "10981", "10971", "10001"]
            .iter()
            .all(|id| events.contains(&format!("added CVE-2099-{id}")))
    );
    assert!(events.len() < 500);
    site.run(&["status"]).exits(0).says("backlog of");
}

#[test]
fn the_endpoints_filters_are_sent() {
    let site = Site::new(&[
        IOCS,
        "types = ['md5', 'sha1']\nwindow = '2d'\ncategories = ['c2']",
        CVES,
        "severity = ['critical', 'HIGH']\nvendor = 'a b'",
        VICTIMS,
        "country = 'DE'",
    ]);
    site.sync();
    let sent = |path: &str, name: &str| site.world().calls_to(path).last().unwrap().query[name].clone();
    assert_eq!(
        [sent("/iocs/feed", "types"), sent("/iocs/feed", "hours"), sent("/iocs/feed", "category")],
        ["hash", "48", "c2"]
    );
    assert_eq!(
        [sent("/vulnerabilities", "severity"), sent("/vulnerabilities", "vendor")],
        ["CRITICAL,HIGH", "a b"]
    );
    assert_eq!(sent("/darkweb/ransomware/victims", "country"), "DE");
}

/// Adds `each` victims of the group in each sector, all discovered within the last minutes.
fn add_victims(site: &Site, group: &str, sectors: &[&str], each: i64) {
    for (number, sector) in (0..each).flat_map(|number| sectors.iter().map(move |sector| (number, sector))) {
        let discovered = site.world().now() - jiff::SignedDuration::from_secs(60 + number);
        site.world().add_victim(group, discovered).sector = sector.to_string();
    }
}

#[test]
fn victims_behind_the_cap_are_recovered_and_changes_noticed() {
    for switches in EVERY_SWITCH {
        let site = Site::on(Tier::Free, switches, &[VICTIMS, EVENTS]);
        add_victims(&site, "akira", &["Retail"], 3);
        assert_eq!(site.sync().len(), 3);
        site.world().advance_hours(3);
        add_victims(&site, "qilin", &["Retail", "Energy", "Legal", "Not Found"], 8);
        add_victims(&site, "play", &["Retail"], 6);
        assert_eq!(site.sync().len(), 38, "{switches:?}");
        site.world().victims[0].delisted = true;
        site.world().advance_hours(25);
        assert_eq!(site.sync(), ["updated victim:0000000000000001"]);
        assert_eq!(site.events().last().unwrap()["previous"], json!({"status": "listed"}));
    }
}

#[test]
fn victims_that_no_query_reaches_are_a_gap_that_is_logged_once() {
    let site = Site::on(Tier::Free, Switches::LIKELY, &[VICTIMS, EVENTS]);
    add_victims(&site, "qilin", &["Retail"], 30);
    site.run(&["once"]).exits(1).says("WARN gap from").says("(5 missing)");
    assert_eq!(site.events().len(), 25);
    site.world().advance_hours(25);
    assert!(!site.run(&["once"]).exits(1).stderr.contains("gap"));
    site.run(&["approve", "victims"]).exits(0).says("acknowledge the gap");
    site.world().advance_hours(25);
    site.sync();
    assert_eq!(
        site.run(&["status", "--json"]).exits(0).json()["sources"]["victims"]["gaps"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn only_an_outage_longer_than_the_keys_window_is_a_gap() {
    for switches in EVERY_SWITCH {
        let site = Site::on(Tier::Free, switches, &[IOCS, CVES, VICTIMS]);
        site.sync();
        site.world().advance_hours(24 * 6);
        site.sync();
        site.world().advance_hours(24 * 9);
        site.run(&["once"]).exits(1);
        for (name, source) in site.json(&["status"])["sources"].as_object().unwrap() {
            let gaps = source["gaps"].as_array().unwrap();
            let days = ["from", "to"].map(|end| gaps[0][end].as_str().unwrap()[..13].to_owned());
            assert_eq!(gaps.len(), 1, "{name} {switches:?}");
            assert_eq!(days, ["2026-06-07T03", "2026-06-09T03"].map(String::from), "{name} {switches:?}");
        }
    }
}

#[test]
fn a_stall_shows_in_the_ages_that_status_gives() {
    let site = Site::new(&[IOCS]);
    site.feed_names(0..1);
    site.sync();
    site.world().advance_hours(5);
    site.world().faults.insert("/iocs".into(), Fault::Hang);
    Ran::of(site.command(&["once"]).env("IOCSYNC_API__TIMEOUT", "2s")).exits(1).says("timed out");
    site.run(&["status"]).exits(1).says("5h ago        6h ago");
    site.world().faults.clear();
    site.sync();
    site.run(&["status"]).exits(0).says("s ago        6h ago");
}

/// Moves on by some hours, leaves the key only `credits` for the rest of its day, and runs `once`.
fn poll_with(site: &Site, hours: i64, credits: u32) -> Ran {
    site.world().advance_hours(hours);
    site.world().leave_credits(credits);
    // Any reply shows the server's time.
    site.run(&["api", "/openapi.json"]).exits(0);
    site.run(&["once"])
}

fn gaps(site: &Site, source: &str) -> Vec<String> {
    let status = site.json(&["status"]);
    let gaps = status["sources"][source]["gaps"].as_array().unwrap();
    gaps.iter().map(|gap| gap["reason"].as_str().unwrap().into()).collect()
}

#[test]
fn cves_that_left_the_window_unread_are_a_gap_only_if_one_is_really_missing() {
    for (late_row_age, expected) in [(155, &[][..]), (167, &["credits"])] {
        let site =
            Site::on(Tier::Free, Switches { ingested_since: false, ..Switches::LIKELY }, &[CVES, EVENTS]);
        site.sync();
        for _ in 0..2 {
            site.world().advance_hours(24 * 4);
            for age in 1..96 {
                let published = site.world().hours_ago(age);
                site.world().add_cve(published);
            }
            site.sync();
        }
        site.world().advance(jiff::SignedDuration::from_mins(10));
        // The daily count finds that a row has come late, but is the last call that can be afforded.
        let published = site.world().hours_ago(late_row_age - 20);
        site.world().add_cve(published);
        poll_with(&site, 20, 6).exits(0);
        assert_eq!(site.events().len(), 190);
        poll_with(&site, 6, 100);
        assert_eq!(gaps(&site, "cves"), expected);
        assert_eq!(site.events().len(), 191 - expected.len());
    }
}

#[test]
fn hidden_victims_are_a_gap_only_if_the_search_starves_until_they_leave_the_window() {
    for (starved_days, expected) in [(1, &[][..]), (8, &["credits"])] {
        let site = Site::on(Tier::Free, Switches::CONTRARY, &[VICTIMS, EVENTS]);
        add_victims(&site, "akira", &["Retail", "Legal"], 6);
        assert_eq!(site.sync().len(), 12);
        // The daily count falls due and cannot be afforded, and then a burst hides rows.
        poll_with(&site, 24, 2).exits(0);
        add_victims(&site, "qilin", &["Retail", "Energy"], 7);
        for _ in 0..starved_days {
            poll_with(&site, 24, 2).exits(0).says("a backlog waits");
        }
        poll_with(&site, 24, 100);
        assert_eq!(gaps(&site, "victims"), expected);
        assert_eq!(site.events().len(), if expected.is_empty() { 26 } else { 22 });
    }
}

#[test]
fn cves_from_before_an_edited_filter_do_not_stand_in_for_missing_ones() {
    let site =
        Site::on(Tier::Free, Switches { ingested_since: false, ..Switches::LIKELY }, &[CVES, "vendor = 'a'"]);
    for (vendor, age) in (125..165).flat_map(|age| [("a", age), ("a", age), ("b", age)]) {
        let published = site.world().hours_ago(age);
        site.world().add_cve(published).vendor = Some(vendor.into());
    }
    site.sync();
    site.configure(&[CVES, "vendor = 'b'"]);
    poll_with(&site, 0, 50).exits(0).says("a backlog waits");
    poll_with(&site, 20, 100);
    assert_eq!(gaps(&site, "cves"), ["history"]);
}
