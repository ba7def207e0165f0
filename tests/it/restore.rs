//! `backup` and `restore`, and what the sinks get afterwards.

use std::os::unix::fs::PermissionsExt;

use crate::faults::{replayed, stix_objects};
use crate::support::receivers::{Behaviour, Protocol, Receiver};
use crate::support::*;

fn backed_up(more: &[&str]) -> Site {
    let site = Site::without_api(&[&[local_source("feed").as_str(), LIST, EVENTS, STIX], more].concat());
    site.write("feed.txt", names(0..4));
    site.sync();
    site.run(&["backup", "copy.db"]).exits(0);
    site
}

fn active_in_stix(site: &Site) -> Vec<String> {
    let mut objects = stix_objects(site);
    objects.retain(|object| object["type"] == "indicator");
    objects.sort_by_key(|object| object["modified"].to_string());
    let latest =
        std::collections::BTreeMap::from_iter(objects.iter().map(|it| (it["name"].as_str().unwrap(), it)));
    latest.into_iter().filter(|(_, object)| is_in_force(object)).map(|(name, _)| name.into()).collect()
}

#[test]
fn every_sink_gets_the_difference_and_later_decisions_are_kept() {
    for is_damaged in [false, true] {
        let site = backed_up(&[]);
        site.write("feed.txt", names(1..5));
        site.sync();
        site.run(&["allow", "host2.example"]).exits(0);
        site.run(&["block", "manual.example"]).exits(0);
        site.new_events();
        site.write("feed.txt", names(0..4));
        if is_damaged {
            site.zero_page("state/iocsync.db", "indicator_chunks");
        }
        site.run(&["restore", "copy.db"]).exits(0).says("Kept 1 later allowance: domain:host2.example");
        site.run(&["status"]).exits(1).says("nothing is running");
        assert_eq!(site.json(&["explain", "host4.example"])["sinks"]["events"]["present"], true);

        assert_eq!(
            site.sync(),
            ["added domain:host0.example restored", "removed domain:host4.example restored"]
        );
        let blocked = ["host0.example", "host1.example", "host3.example", "manual.example"];
        assert_eq!(site.list(), blocked);
        assert_eq!(active_in_stix(&site), blocked);
        let seqs = Vec::from_iter(site.events().iter().map(|event| event["seq"].as_u64().unwrap()));
        assert!(seqs.is_sorted_by(|first, second| first < second), "{seqs:?}");
        site.run(&["audit"]).says("restore ").says("allow ");
        site.run(&["status"]).exits(0);
    }
}

#[test]
fn explain_knows_that_a_receiver_had_a_value_as_protected_while_its_removal_waits() {
    let site = backed_up(&[]);
    site.write("feed.txt", names(0..6));
    site.run(&["allow", "host5.example"]).exits(0);
    site.sync();
    site.run(&["restore", "copy.db"]).exits(0);
    site.run(&["explain", "host4.example"]).says("still has it as active");
    site.run(&["explain", "host5.example"]).says("has an earlier state of it");
}

#[test]
fn later_decisions_are_discarded_only_on_request_and_a_removed_one_stays_removed() {
    let site = backed_up(&[]);
    site.run(&["allow", "host1.example"]).exits(0);
    site.run(&["backup", "allowed.db"]).exits(0);
    site.run(&["restore", "copy.db", "--discard-later"]).exits(0).says("Discarded 1 later allowance");
    site.sync();
    assert_eq!((site.list().len(), active_in_stix(&site).len()), (4, 4));
    site.run(&["restore", "allowed.db"]).exits(0);
    site.sync();
    assert_eq!(site.list().len(), 4);
}

#[test]
fn events_that_a_receiver_had_not_taken_outlast_a_restore() {
    let siem = Receiver::start(Protocol::Webhook);
    let site = backed_up(&[&format!("[sinks.siem]\ntype = 'webhook'\nurl = 'http://{}/'", siem.address)]);
    site.write("feed.txt", names(0..5));
    site.sync();
    siem.set_behaviour(Behaviour::Down);
    site.write("feed.txt", names(0..4));
    site.run(&["once"]).exits(1);
    site.run(&["restore", "copy.db"]).exits(0);
    siem.set_behaviour(Behaviour::Healthy);
    site.sync();
    let received = json_lines(&(siem.inbox().messages.join("\n") + "\n"));
    assert_eq!((received.len(), replayed(&received).len()), (6, 4));
}

#[test]
fn without_the_replaced_store_the_live_records_are_sent_again_and_a_stix_folder_ends_the_rest() {
    let site = backed_up(&[]);
    site.write("feed.txt", names(0..5));
    site.sync();
    site.write("feed.txt", names(0..4));
    std::fs::remove_dir_all(site.path("state")).unwrap();
    site.run(&["restore", "copy.db"]).exits(0).says("Could not read anything");
    assert_eq!(site.sync().len(), 4);
    assert_eq!(active_in_stix(&site), site.list());
}

#[test]
fn a_report_that_was_sent_after_the_backup_is_not_sent_again() {
    let site = Site::new(&[VICTIMS, CVES, EVENTS]);
    site.sync();
    site.run(&["backup", "copy.db"]).exits(0);
    let published = site.world().now() - jiff::SignedDuration::from_mins(5);
    site.world().add_cve(published);
    assert_eq!(site.sync().len(), 1);
    site.run(&["restore", "copy.db"]).exits(0);
    assert_eq!(site.sync(), [""; 0]);
}

#[test]
fn only_an_iocsync_backup_is_overwritten_or_restored() {
    let site = backed_up(&[]);
    rusqlite::Connection::open(site.path("gravity.db"))
        .unwrap()
        .execute_batch("CREATE TABLE gravity (domain)")
        .unwrap();
    rusqlite::Connection::open(site.path("empty.db")).unwrap().execute_batch("VACUUM").unwrap();
    for file in ["gravity.db", "iocsync.toml"] {
        site.run(&["backup", file]).exits(1).says("is not an iocsync backup");
    }
    site.run(&["backup", "state/iocsync.db"]).exits(1).says("it is the database itself");
    site.run(&["backup", "damaged.db"]).exits(0);
    site.zero_page("damaged.db", "listing_chunks");
    for file in ["gravity.db", "empty.db", "iocsync.toml", "damaged.db"] {
        site.run(&["restore", file]).exits(1).says("is not a valid backup, so nothing was restored");
    }
    let daemon = site.daemon();
    site.run(&["backup", "copy.db"]).exits(0);
    site.run(&["restore", "copy.db"]).exits(1).says("stop the daemon first");
    drop(daemon);

    std::fs::set_permissions(site.path("copy.db"), PermissionsExt::from_mode(0o400)).unwrap();
    site.run(&["restore", "copy.db"]).exits(0);
    assert_ne!(site.path("state/iocsync.db").metadata().unwrap().permissions().mode() & 0o200, 0);
    site.write("state/restoring/iocsync.db", "what a restore left when it was killed");
    assert_eq!(site.sync(), [""; 0]);
    assert!(!site.path("state/restoring").exists());
}

#[test]
fn the_sightings_are_offered_and_copied_on_request() {
    let site = backed_up(&[]);
    site.configure_without_api(&[&local_source("feed"), LIST, "[logs.dns]\npath = 'dns.log'"]);
    site.write("dns.log", "dnsmasq[1]: query[A] host1.example from 10.0.0.5\n");
    site.sync();
    site.run(&["backup", "copy.db"]).exits(0).says("`--sightings` copies them too");
    assert!(!site.path("copy.db.sightings").exists());
    for _ in 0..2 {
        site.run(&["backup", "copy.db", "--sightings"]).exits(0).says("copy.db.sightings");
    }
    std::fs::remove_file(site.path("state/sightings.db")).unwrap();
    site.run(&["restore", "copy.db", "--sightings"]).exits(0);
    site.run(&["explain", "host1.example"]).says("10.0.0.5");
}

#[test]
fn damage_to_one_table_costs_no_decision_that_another_holds() {
    for table in ["audit", "meta", "blocks", "sinks"] {
        let site = backed_up(&[]);
        site.run(&["allow", "host2.example"]).exits(0);
        site.zero_page("state/iocsync.db", table);
        site.run(&["restore", "copy.db"]).exits(0).says("Kept 1 later allowance").says("Could not read the ");
        site.sync();
        assert_eq!(active_in_stix(&site), ["host0.example", "host1.example", "host3.example"], "{table}");
        assert_eq!(site.list().len(), 3, "{table}");
    }
}
