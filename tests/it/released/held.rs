//! Opens a store of format 3 that has every kind of hold, pause and approval, beside its `sightings.db`.

use serde_json::{Value, json};

use super::busy::{read_files, site_with_fixed_path, unpack};
use super::dump;
use crate::support::*;

const HELD: [&str; 13] = [
    "protection file /proc/self/cwd/ours.txt",
    "sink approved",
    "sink edited",
    "sink flooded",
    "sink narrowed",
    "sink new_sink",
    "sink shared",
    "source capped",
    "source gone",
    "source new_source",
    "source shrunk",
    "source vendor",
    "source waived",
];

pub fn restore() -> Site {
    let site = site_with_fixed_path();
    for (name, contents) in unpack(include_str!("3-held/files.txt")) {
        site.write(&name, contents);
    }
    // This is the one step that the changelog asks of this config.
    site.write("iocsync.toml", site.read("iocsync.toml").replace("\nmanual =", "\nmanual-feed ="));
    let owner = json!({"state_dir": "/proc/self/cwd/other", "store": "00000000-0000-4000-8000-000000000001"});
    xattr::set(site.path("out/shared.txt"), "user.iocsync.owner", owner.to_string().as_bytes()).unwrap();
    dump::load(&site, include_str!("3-held/store.sql"));
    let sightings = rusqlite::Connection::open(site.path("state/sightings.db")).unwrap();
    sightings.execute_batch(include_str!("3-held/sightings.sql")).unwrap();
    site
}

fn subjects(site: &Site) -> Vec<String> {
    Vec::from_iter(distinct(site.json(&["status"])["problem_details"].as_array().unwrap(), "subject"))
}

pub fn assert_whole(site: &Site) {
    let outputs = read_files(site, "out");
    let before = site.json(&["status"]);
    site.run(&["once"]).exits(1);
    let after = site.json(&["status"]);
    assert_eq!(subjects(site), HELD);
    for (name, removals, additions) in [("shrunk", 5, 1), ("capped", 0, 2), ("gone", 3, 0), ("vendor", 5, 0)]
    {
        let hold = &before["sources"][name]["hold"];
        assert_eq!([&hold["removals"], &hold["additions"]], [removals, additions], "{name}");
        assert_eq!(*hold, after["sources"][name]["hold"]);
    }
    for name in ["edited", "narrowed", "flooded", "shared"] {
        assert_ne!(before["sinks"][name]["hold"]["since"], Value::Null);
        assert_eq!(before["sinks"][name]["hold"]["since"], after["sinks"][name]["hold"]["since"], "{name}");
    }
    assert_eq!(after["sources"]["resting"]["pause"]["reason"], "Resting");
    assert_eq!(["tried", "manual-feed"].map(|name| &after["sources"][name]["entries"]), [2, 2]);
    assert_eq!([&after["allowances"], &after["blocks"]], [1, 1]);
    assert_eq!(read_files(site, "out"), outputs);
}

#[test]
fn format_3_opens_whole() {
    assert_whole(&restore());
}

#[test]
fn stored_approvals_take_effect_when_their_lists_are_resumed() {
    let site = restore();
    site.run(&["resume", "approved"]).exits(0);
    assert_eq!(site.lines("out/approved.txt"), ["blocked.example", "steady0.example", "steady1.example"]);
    site.run(&["resume", "covered"]).exits(0);
    assert!(site.read("out/covered.txt").contains("46.0.0.0/12"));
}

#[test]
fn each_moved_hold_can_be_approved() {
    let site = restore();
    for name in [
        "edited",
        "narrowed",
        "flooded",
        "shared",
        "new_sink",
        "shrunk",
        "capped",
        "gone",
        "protect",
        "new_source",
    ] {
        site.run(&["approve", name]).exits(0);
        site.run(&["once"]).exits(1);
        assert!(!subjects(&site).iter().any(|subject| subject.ends_with(name)), "{name}");
    }
    let all = site.read("out/all.txt");
    for (value, is_listed) in [
        ("fresh", true),
        ("shrunk1", false),
        ("capped2", true),
        ("gone0", false),
        ("steady6", true),
        ("steady7", true),
    ] {
        assert_eq!(all.contains(&format!("{value}.example")), is_listed, "{value}");
    }
    assert_eq!(site.lines("out/edited.txt").len(), 3);
}

#[test]
fn the_sightings_and_the_remembered_contacts_are_kept() {
    let site = restore();
    site.write("resting.txt", site.read("resting.txt") + "later.example\n");
    site.run(&["resume", "resting"]).exits(0);
    site.run(&["once"]).exits(1);
    let sightings = |value| site.json(&["explain", value])["sightings"].take();
    assert_eq!(sightings("steady0.example")[0]["count"], 3);
    assert_eq!(sightings("later.example")[0]["client"], "10.0.0.6");
}
