//! A store and a config of each released format. They are frozen: never edit one to make a test pass.

use crate::support::*;

#[test]
fn format_1_opens_whole() {
    let site = Site::new(&[]);
    site.write(
        "iocsync.toml",
        include_str!("1.toml").replace("http://127.0.0.1:8080/api/public/v1", &site.simulator.base_url()),
    );
    std::fs::create_dir(site.path("state")).unwrap();
    rusqlite::Connection::open(site.path("state/iocsync.db"))
        .unwrap()
        .execute_batch(include_str!("1.sql"))
        .unwrap();

    let status = site.json(&["status"]);
    assert!(
        status["sources"]["own"]["hold"]["removals"] == 1 && status["sinks"]["late"]["lag"] == 15,
        "{status}"
    );
    site.run(&["allow", "--list"]).says("ipv4:192.0.2.10  until removed  our own");
    site.run(&["explain", "update-check.example"]).says("iocs says: low confidence").says("  added");
    assert_eq!(json_lines(&site.run(&["export", "--format", "jsonl"]).exits(0).stdout).len(), 14);

    // The sink that lagged gets its events, and every cursor can be read.
    site.write("own.txt", "own.example\n");
    site.world().set_time(status["sources"]["iocs"]["last_success"].as_str().unwrap().parse().unwrap());
    let answer = site.json(&["once"]);
    assert!(
        answer["sources"].as_object().unwrap().values().all(|source| source["outcome"] == "polled"),
        "{answer}"
    );
    assert_eq!(json_lines(&site.read("late/events.jsonl")).len(), 15);
    assert_eq!(site.lines("out/list.txt")[0], "198.51.100.0/24");
}
