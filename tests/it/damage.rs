//! Damage to the state folder is found, remembered, and mended where it can be.

use crate::support::*;

fn site_with_names(count: usize, more: &[&str]) -> Site {
    let site = Site::without_api(&[&[local_source("feed").as_str(), LIST], more].concat());
    site.write("feed.txt", names(0..count));
    site.sync();
    site
}

#[test]
fn a_zeroed_page_is_a_problem_until_the_database_is_replaced() {
    let site = site_with_names(20, &[]);
    site.zero_page("state/iocsync.db", "indicator_chunks");
    site.run(&["status"]).exits(1).says("Needs attention").says("is corrupt");
    site.run(&["once"]).exits(1).says("is corrupt");
    assert_eq!(site.json(&["status"])["problem_details"][0]["kind"], "store_damaged");
    std::fs::rename(site.path("state/iocsync.db"), site.path("aside.db")).unwrap();
    site.sync();
    site.run(&["status"]).exits(0);
}

#[test]
fn a_damaged_index_is_built_again_and_withdrawn_values_leave() {
    let site = site_with_names(1000, &[]);
    let zero_the_end = "UPDATE row_index SET entries = CAST(substr(entries, 1, 4000) || zeroblob(length(entries) - 4000) AS BLOB)";
    site.database().execute(zero_the_end, []).unwrap();
    site.write("feed.txt", names(0..800));
    site.run(&["once"]).exits(0).says("is built again");
    assert_eq!(site.list().len(), 800);
    assert!(!site.run(&["once"]).all().contains("built again"));
}

#[test]
fn the_daily_check_finds_listings_that_an_index_has_lost() {
    let site = site_with_names(100, &[]);
    let lose = "DELETE FROM row_index; UPDATE source_names SET listings = 0;
                UPDATE meta SET value = '\"2026-01-01T00:00:00Z\"' WHERE name = 'checked'";
    site.database().execute_batch(lose).unwrap();
    site.write("feed.txt", names(0..90));
    site.run(&["once"]).says("is built again");
    site.sync();
    assert_eq!(site.list().len(), 90);
}

#[test]
fn damaged_sightings_are_set_aside_and_everything_else_goes_on() {
    let server = format!("{}:8080", own_address());
    let site = site_with_names(2, &[]);
    site.configure_without_api(&[
        &local_source("feed"),
        LIST,
        "[logs.dns]\npath = 'dns.log'",
        &format!("[server]\nlisten = '{server}'"),
    ]);
    site.write("dns.log", "dnsmasq[1]: query[A] host1.example from 10.0.0.5\n");
    site.sync();
    site.zero_page("state/sightings.db", "logs");
    site.write("feed.txt", names(0..3));
    site.run(&["once"]).exits(0).says("sightings.db is damaged");
    assert_eq!(site.list().len(), 3);
    site.run(&["status"]).exits(0).says("the sightings were found damaged");

    site.zero_page("state/sightings.db", "hits");
    let _daemon = site.daemon();
    assert_eq!(http::send(&server, "GET /metrics", &[], "").status, 200);
    eventually("the log is followed again", || site.json(&["status"])["logs"]["dns"]["state"] == "ok");
}

#[test]
fn a_deleted_write_ahead_log_stops_the_daemon_and_loses_nothing() {
    for file in ["state/iocsync.db-wal", "state/iocsync.db-shm"] {
        let site = site_with_names(4, &[EVENTS]);
        let mut daemon = site.daemon();
        site.run(&["allow", "host0.example"]).exits(0);
        site.write("feed.txt", names(0..5));
        site.sync();
        std::fs::remove_file(site.path(file)).unwrap();
        site.run(&["allow", "host1.example"]).exits(0);
        assert_eq!(daemon.wait(), Some(1));
        daemon.says("was deleted");
        assert_eq!(site.sync(), ["updated domain:host1.example"]);
        assert_eq!(site.list(), ["host2.example", "host3.example", "host4.example"]);
    }
}

#[test]
fn a_database_that_was_emptied_deleted_or_set_back_is_noticed() {
    let site = site_with_names(3, &[STIX]);
    site.run(&["backup", "old.db"]).exits(0);
    site.write("feed.txt", names(0..4));
    site.sync();
    site.write("feed.txt", names(0..3));
    std::fs::copy(site.path("old.db"), site.path("state/iocsync.db")).unwrap();
    site.run(&["once"]).says("the database has lost what it had");
    site.run(&["status"]).exits(1).says("replaced by an older copy");
    let has_ended = |object: &serde_json::Value| object["name"] == "host3.example" && !is_in_force(object);
    assert!(crate::faults::stix_objects(&site).iter().any(has_ended));

    let site = site_with_names(3, &[]);
    std::fs::remove_file(site.path("state/iocsync.db")).unwrap();
    site.sync();
    site.run(&["status"]).exits(1).says("the database was deleted");
    site.write("state/iocsync.db", "");
    site.run(&["once"]).exits(1).says("is corrupt");
}
