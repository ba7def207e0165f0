//! What an approval covers, and which edits are held.

use serde_json::{Value, json};

use crate::support::feed_server::FeedServer;
use crate::support::*;

/// Syncs 1,000 names into a list. The first is of high confidence, and the first 399 are at least medium.
fn graded_site() -> Site {
    let site = Site::new(&[]);
    let grade = |number| ["high", "medium", "low"][usize::from(number >= 1) + usize::from(number >= 399)];
    let rows: String = (0..1000).map(|number| format!("host{number}.example,{}\n", grade(number))).collect();
    site.write("own.txt", format!("value,confidence\n{rows}"));
    edit_list(&site, "low", "");
    site.sync();
    site
}

fn edit_list(site: &Site, least: &str, keys: &str) {
    site.configure(&[&local_source("own"), &format!("{LIST}filter.min_confidence = '{least}'\n{keys}")]);
}

fn only_problem(site: &Site) -> Value {
    let mut status = site.json(&["status"]);
    assert_eq!(status["problems"].as_array().unwrap().len(), 1, "{status}");
    status["problem_details"][0].take()
}

#[test]
fn an_approval_of_one_edit_does_not_cover_the_next() {
    for (next, published) in [("high", 1000), ("medium", 399)] {
        let site = graded_site();
        edit_list(&site, "medium", "");
        site.run(&["once"]).exits(1).says("from 1000 indicators to 399");
        site.run(&["pause", "list"]).exits(0);
        site.run(&["approve", "list"]).exits(0).says("is approved, and changes when");
        edit_list(&site, next, "");
        site.run(&["resume", "list"]).exits(0);
        assert_eq!(site.list().len(), published);
    }
}

#[test]
fn approve_refuses_an_edit_that_was_made_after_the_hold() {
    let site = graded_site();
    edit_list(&site, "medium", "");
    site.run(&["once"]).exits(1);
    edit_list(&site, "high", "");
    site.run(&["approve", "list"]).exits(1).says("now holds a change that was not approved");
    assert_eq!(site.list().len(), 1000);
    site.run(&["approve", "list"]).exits(0);
    assert_eq!(site.list(), ["host0.example"]);
}

#[test]
fn an_edit_is_held_although_the_format_changes_with_it() {
    let site = graded_site();
    edit_list(&site, "high", "format = 'hosts'");
    site.run(&["once"]).exits(1).says("from 1000 indicators to 1");
    assert_eq!(site.list().len(), 1000);
    site.run(&["approve", "list"]).exits(0);
    assert_eq!(site.list(), ["0.0.0.0 host0.example"]);
}

#[test]
fn a_format_that_cannot_hold_the_entries_is_held_and_the_old_file_is_still_understood() {
    let site = graded_site();
    edit_list(&site, "low", "format = 'ipset'");
    site.run(&["once"]).exits(1).says("from 1000 indicators to 0");
    assert_eq!(site.list().len(), 1000);
    assert_eq!(site.json(&["explain", "host7.example"])["blocked_in"], json!(["list"]));
    site.run(&["allow", "host7.example"]).exits(1).says("still");
}

#[test]
fn a_fall_through_min_reports_is_held_whether_an_edit_or_the_feed_causes_it() {
    let site = Site::new(&[]);
    let configure =
        |least: u32| site.configure(&[&local_source("own"), &format!("{LIST}min_reports = {least}")]);
    let feed = |reports: u32| {
        let row = |number| {
            format!(
                "{}\n",
                json!({"type": "domain", "value": format!("host{number}.example"), "source_count": reports})
            )
        };
        site.write("own.txt", (0..100).map(row).collect::<String>());
    };
    feed(3);
    configure(2);
    site.sync();
    feed(1);
    site.run(&["once"]).exits(1).says("in list would shrink from 100 to 0");
    assert_eq!(site.list().len(), 100);
    feed(3);
    site.sync();
    configure(5);
    site.run(&["once"]).exits(1).says("from 100 indicators to 0");
    assert_eq!(site.list().len(), 100);
}

#[test]
fn protection_that_is_taken_out_of_the_config_stays_until_that_is_approved() {
    let entries = format!("[protect]\nentries = {:?}", Vec::from_iter(names(0..30).lines()));
    let of_source = local_source("ours") + "protects = true";
    for protection in [&entries, "[protect]\nfiles = ['ours.txt']", "protect = ['ours.txt']", &of_source] {
        let own = local_source("own");
        let site = Site::new(&[&own, LIST, protection]);
        site.write("own.txt", names(0..40));
        site.write("ours.txt", names(0..30));
        site.sync();
        site.configure(&[&own, LIST]);
        std::fs::remove_file(site.path("ours.txt")).unwrap();
        site.run(&["once"]).exits(1).says("would stop protecting 30 listed values, and block more in list");
        assert_eq!(site.list().len(), 10, "{protection}");
        site.run(&["approve", "protect", "--dry-run"]).exits(0).says("add domain:host0.example");
        site.run(&["approve", "protect"]).exits(0);
        assert_eq!(site.list().len(), 40);
        site.sync();
    }
}

#[test]
fn a_source_that_is_put_back_keeps_its_entries() {
    let server = FeedServer::start(&names(0..100));
    let own = local_source("own");
    let site = Site::new(&[&own, &server.source, LIST]);
    site.write("own.txt", "own.example\n");
    site.sync();
    let name = site.json(&["status"])["sources"]
        .as_object()
        .unwrap()
        .keys()
        .find(|name| *name != "own")
        .unwrap()
        .clone();
    site.configure(&[&own, LIST]);
    site.run(&["once"]).exits(1).says("has left the config");
    site.configure(&[&own, &server.source, LIST]);
    site.run(&["approve", &name]).exits(0).says("nothing to approve");
    site.sync();
    assert_eq!(site.list().len(), 101);
}

#[test]
fn a_sample_has_each_kind_and_type_and_a_hold_says_when_it_ends() {
    let site = Site::new(&[&local_source("own"), LIST]);
    site.write("own.txt", names(0..100) + &addresses(0..100));
    site.sync();
    site.write("own.txt", (0..15).map(|number| format!("aaa{number}.example\n")).collect::<String>());
    site.run(&["once"]).exits(1);
    for command in [&["status"][..], &["approve", "own"]] {
        site.run(command).says("add domain:aaa0").says("remove domain:host0").says("remove ipv4:203.0.113.0");
    }

    let site = graded_site();
    edit_list(&site, "high", "");
    site.run(&["once"]).exits(1);
    let problem = only_problem(&site);
    assert_eq!(problem["sample"][0]["key"], "domain:host1.example");
    let [since, ends] =
        ["since", "ends"].map(|field| problem[field].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
    assert_eq!(ends.duration_since(since), jiff::SignedDuration::from_hours(6));
    site.run(&["status"]).says("It is applied by itself at 2");
}

#[test]
fn a_daemon_applies_an_edit_when_its_hold_ends() {
    let site = graded_site();
    let _daemon = site.daemon();
    edit_list(&site, "high", "[guard]\nhold = '2s'");
    eventually("the edit is applied", || site.list().len() == 1);
    assert!(site.read("daemon.log").contains("sink list is held"));
}

#[test]
fn the_names_manual_and_protect_are_reserved() {
    for part in [
        local_source("manual"),
        local_source("protect"),
        local_source("own") + &LIST.replace("sinks.list", "sinks.protect"),
    ] {
        Site::new(&[&part]).run(&["check"]).exits(78).says("is reserved");
    }
}

#[test]
fn another_release_reads_an_unchanged_feed_again() {
    let site = Site::new(&[&local_source("own"), LIST]);
    site.write("own.txt", names(0..3));
    site.sync();
    // This stands for a store in which an earlier parser read the same bytes as other rows.
    let digest: String =
        site.database().query_row("SELECT cursor ->> 'digest' FROM sources", [], |row| row.get(0)).unwrap();
    site.write("own.txt", names(0..2));
    site.sync();
    site.write("own.txt", names(0..3));
    for (release, entries) in [(env!("CARGO_PKG_VERSION"), 2), ("0.0.1", 3)] {
        let sql = "UPDATE sources SET cursor = json_set(cursor, '$.digest', ?, '$.release', ?, '$.validators', json('{}'))";
        site.database().execute(sql, [&digest, release]).unwrap();
        site.sync();
        assert_eq!(site.list().len(), entries, "{release}");
    }
}

#[test]
fn a_rename_lets_no_shrinking_through() {
    for is_suspected in [false, true] {
        let site = graded_site();
        let rename = |least: &str| {
            let list = LIST.replace("sinks.list", "sinks.other");
            site.configure(&[&local_source("own"), &format!("{list}filter.min_confidence = '{least}'\n")]);
            site.run(&["once"]).exits(1)
        };
        if is_suspected {
            rename("low").says("seems to be renamed");
            site.run(&["allow", "host5.example"]).exits(1).says("`iocsync status` says why");
            rename("high");
            site.run(&["approve", "other"]).exits(1).says("was not approved");
        }
        rename("high").says("would shrink the file that is in place from 1000 entries to 1");
        assert_eq!(site.list().len(), 1000);
        site.run(&["approve", "other"]).exits(0);
        assert_eq!(site.list().len(), 1);
    }
}

#[test]
fn an_approval_of_a_shared_path_does_not_cover_a_later_edit() {
    let site = graded_site();
    let second_install = |least| {
        edit_list(&site, least, "");
        site.write("iocsync.toml", site.read("iocsync.toml").replace("'state'", "'second'"));
    };
    second_install("low");
    site.run(&["once", "--dry-run"]).says("would be held, because its file is written by another install");
    site.run(&["once"]).exits(1);
    second_install("high");
    site.run(&["approve", "list"]).exits(1).says("was not approved");
    assert_eq!(site.list().len(), 1000);
    site.run(&["approve", "list"]).exits(0);
    assert_eq!(site.list().len(), 1);
}

#[test]
fn approve_does_not_remove_what_a_local_feed_lists_again() {
    let site = Site::new(&[&local_source("own"), EVENTS]);
    site.write("own.txt", names(0..100));
    site.sync();
    site.write("own.txt", names(0..10));
    site.run(&["once"]).exits(1);
    site.write("own.txt", names(0..100));
    site.run(&["approve", "own"]).exits(1).says("nothing was approved");
    assert_eq!(site.sync(), [""; 0]);
}

#[test]
fn protection_that_is_taken_out_at_an_upgrade_is_held() {
    let entries = format!("[protect]\nentries = {:?}", Vec::from_iter(names(0..30).lines()));
    for protection in
        [&entries, "[protect]\nfiles = ['ours.txt']", &(local_source("ours") + "protects = true")]
    {
        let site = Site::new(&[&local_source("own"), LIST, protection]);
        site.write("own.txt", names(0..40));
        site.write("ours.txt", names(0..30));
        site.sync();
        // An upgraded store lacks this row.
        assert_eq!(site.database().execute("DELETE FROM meta WHERE name = 'protection_choices'", []), Ok(1));
        site.configure(&[&local_source("own"), LIST]);
        site.run(&["once"]).exits(1).says("would stop protecting 30 listed values");
        assert!(site.json(&["status"])["protection_review_token"].is_string());
        assert_eq!(site.list().len(), 10);
    }
}
