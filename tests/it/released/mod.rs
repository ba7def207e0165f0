//! A store of each released format, and their config. They are frozen: never edit one to make a test pass.

use crate::support::*;

#[test]
fn format_1_opens_whole() {
    opens_whole(include_str!("1.sql"), "89d67a71-fcb3-4183-8717-b5e5caa4b54f");
}

#[test]
fn format_2_opens_whole() {
    opens_whole(include_str!("2.sql"), "18bf9eff-d180-4320-8cc4-c0c83294951a");
}

/// Each store was made by the same steps. `second_id` is what its own release gave its second event.
fn opens_whole(dump: &str, second_id: &str) {
    let site = Site::new(&[]);
    site.write(
        "iocsync.toml",
        include_str!("1.toml").replace("http://127.0.0.1:8080/api/public/v1", &site.simulator.base_url()),
    );
    std::fs::create_dir(site.path("state")).unwrap();
    site.database().execute_batch(dump).unwrap();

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
    let events = json_lines(&site.read("late/events.jsonl"));
    assert_eq!((events.len(), events[1]["id"].as_str()), (15, Some(second_id)));
    assert_eq!(site.lines("out/list.txt")[0], "198.51.100.0/24");
}
