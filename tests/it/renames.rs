//! A source or a sink keeps its state under a new name.

use serde_json::json;

use crate::support::*;

/// Returns a source, an event file and an nftables list. `more` holds further keys for each of the three.
fn tables([source, stream, list]: [&str; 3], more: [&str; 3]) -> String {
    let filter = format!("filter = {{ sources = ['{source}'] }}");
    format!(
        "[sources.{source}]\ntype = 'list'\npath = 'own.txt'\n{}\n\
         [sinks.{stream}]\ntype = 'file'\npath = 'out/events.jsonl'\n{filter}\n{}\n\
         [sinks.{list}]\ntype = 'blocklist'\nformat = 'nftables'\npath = 'out/list.txt'\n{filter}\n{}\n",
        more[0], more[1], more[2]
    )
}

fn synced_site() -> Site {
    let site = Site::new(&[&tables(["own", "siem", "fw"], [""; 3])]);
    site.write("own.txt", addresses(0..5));
    site.sync();
    site
}

#[test]
fn renamed_from_keeps_everything_and_sends_only_what_was_not_delivered() {
    for has_daemon in [false, true] {
        let site = synced_site();
        let _daemon = has_daemon.then(|| site.daemon());
        site.run(&["pause", "siem"]).exits(0);
        site.write("own.txt", addresses(0..4));
        site.sync();
        let list = site.list();
        let keys = ["renamed_from = 'own'", "renamed_from = 'siem'", "renamed_from = 'fw'"];
        site.configure(&[&tables(["mine", "log", "edge"], keys)]);
        site.run(&["resume", "log"]).exits(0);
        assert_eq!(site.sync(), ["removed ipv4:203.0.113.8 expired"]);
        assert_eq!(site.list(), list);
        assert_eq!(site.json(&["explain", "203.0.113.0"])["records"][0]["sources"], json!(["mine"]));
        site.run(&["status"]).exits(0).says("All is well");

        site.configure(&[&tables(["mine", "log", "edge"], [""; 3])]);
        assert_eq!(site.sync().len(), 0);
        site.run(&["status"]).says("sink edge left behind the nftables sets fw_v4 and fw_v6");
    }
}

#[test]
fn an_evident_rename_waits_for_the_key_and_changes_nothing_meanwhile() {
    for (names, keys, old_name) in [
        (["mine", "siem", "fw"], ["renamed_from = 'own'", "", ""], "own"),
        (["own", "log", "fw"], ["", "renamed_from = 'siem'", ""], "siem"),
        (["own", "siem", "edge"], ["", "", "renamed_from = 'fw'"], "fw"),
    ] {
        let site = synced_site();
        let list = site.list();
        let suggestion = format!("add `renamed_from = \"{old_name}\"`");
        site.configure(&[&tables(names, [""; 3])]);
        site.run(&["check"]).exits(0).says(&suggestion);
        site.run(&["once"]).exits(1).says(&suggestion);
        assert_eq!(site.list(), list);
        site.configure(&[&tables(names, keys)]);
        assert_eq!(site.sync().len(), 0);
        assert_eq!(site.list(), list);
        site.run(&["status"]).exits(0).says("All is well");
    }
}

#[test]
fn approving_an_evident_rename_starts_afresh() {
    let site = synced_site();
    site.configure(&[&tables(["own", "log", "fw"], [""; 3])]);
    site.run(&["once"]).exits(1);
    site.run(&["approve", "log"]).exits(0);
    assert_eq!(site.sync().len(), 5);
}

#[test]
fn a_file_that_is_left_behind_is_mentioned_until_it_is_gone() {
    let site = Site::new(&[IOCS, LIST]);
    site.feed_names(0..1);
    site.sync();
    site.configure(&[IOCS, &LIST.replace("list.txt", "moved.txt")]);
    site.run(&["once"]).exits(0).says("left behind");
    site.run(&["status"]).says("list.txt, which nothing updates any more");
    std::fs::remove_file(site.path("out/list.txt")).unwrap();
    site.run(&["status"]).exits(0).says("All is well");
}

#[test]
fn an_old_name_that_is_still_configured_is_refused() {
    let site = Site::new(&[IOCS, EVENTS, "renamed_from = 'list'", LIST]);
    site.run(&["check"]).exits(78).says("`list` is the name, or the old name, of a configured sink");
}
