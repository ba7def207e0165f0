//! Opens a store of each released format. The stores are frozen: never edit one to make a test pass.

mod busy;
mod dump;
mod held;
mod interrupted;
mod recipe;

use serde_json::json;

use crate::support::*;

/// A small store. Each format's was made by the same steps, with the config `1.toml`.
pub struct SmallStore {
    dump: &'static str,
    /// The id that the store's own release gave its second event.
    second_id: &'static str,
}

const FORMAT_1: SmallStore =
    SmallStore { dump: include_str!("1.sql"), second_id: "89d67a71-fcb3-4183-8717-b5e5caa4b54f" };
pub const FORMAT_2: SmallStore =
    SmallStore { dump: include_str!("2.sql"), second_id: "18bf9eff-d180-4320-8cc4-c0c83294951a" };

#[test]
fn format_1_opens_whole() {
    FORMAT_1.assert_whole(&FORMAT_1.restore());
}

#[test]
fn format_2_opens_whole() {
    FORMAT_2.assert_whole(&FORMAT_2.restore());
}

/// The frozen stores have no `misp` or `threats` source, so this adds one of each with a cursor as format 2 wrote it.
#[test]
fn the_events_and_clusters_in_a_released_cursor_are_kept_and_the_events_are_read_again() {
    const EVENT: &str = "00000000-0000-4000-8000-000000000000";
    let now = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second()).unwrap();
    let part = |key| json!({"date": now, "rows": [[key, {"confidence": "medium", "last_seen": now}]]});
    let site = FORMAT_2.restore();
    site.world().lists.insert("/threats".into(), Vec::new());
    let cursors = [
        ("misp", json!({EVENT: part("domain:event.example")})),
        ("threats", json!({"position": {"longest_page": 0}, "iocs": {"c1": part("domain:cluster.example")}})),
    ];
    for (name, cursor) in cursors {
        let sql = "INSERT INTO sources VALUES (?1, ?1, ?2, NULL, '{}')";
        site.database().execute(sql, [name, &cursor.to_string()]).unwrap();
    }
    let web = web::Web::serving(&json!({EVENT: {"timestamp": now.as_second()}}).to_string());
    let sources = web.source("misp", "misp", "/") + "[sources.threats]\ntype = 'threats'\nfetch = ['iocs']\n";
    site.write("iocsync.toml", site.read("iocsync.toml") + "\n" + &sources);
    let answer = site.json(&["once"]);
    assert_eq!(["misp", "threats"].map(|name| &answer["sources"][name]["added"]), [1, 1], "{answer}");
    assert!(web.requests().len() == 2 && format!("{:?}", web.requests()).contains(EVENT));
}

impl SmallStore {
    pub fn restore(&self) -> Site {
        let site = Site::new(&[]);
        site.write(
            "iocsync.toml",
            include_str!("1.toml").replace("http://127.0.0.1:8080/api/public/v1", &site.simulator.base_url()),
        );
        dump::load(&site, self.dump);
        site
    }

    pub fn assert_whole(&self, site: &Site) {
        let status = site.json(&["status"]);
        assert_eq!(status["sources"]["own"]["hold"]["removals"], 1, "{status}");
        assert_eq!(status["sinks"]["late"]["lag"], 15, "{status}");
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
        assert_eq!(events.len(), 15);
        assert_eq!(events[1]["id"].as_str(), Some(self.second_id));
        assert_eq!(site.lines("out/list.txt")[0], "198.51.100.0/24");
    }
}

#[test]
fn a_backfill_from_before_the_upgrade_is_kept_current() {
    let site = FORMAT_2.restore();
    let sql = "SELECT name, cursor ->> '$.start' FROM sources WHERE type = 'vulnerabilities'";
    let (name, start): (String, String) = site.database().query_row(sql, [], |row| row.try_into()).unwrap();
    let published = start.parse::<jiff::Timestamp>().unwrap() - jiff::SignedDuration::from_hours(240);
    let sql = "UPDATE reports SET date = ? WHERE key = (SELECT key FROM reports WHERE kind = 'vulnerability'
               AND entry ->> '$.record.vulnerability.in_kev' IS NOT TRUE)";
    assert_eq!(site.database().execute(sql, [published.as_microsecond()]).unwrap(), 1);
    site.world().set_time(published + jiff::SignedDuration::from_hours(480));
    site.world().add_cve(published + jiff::SignedDuration::from_hours(1)).id = "CVE-2099-77777".into();
    site.world().cves[0].ingested = published;
    assert_eq!(site.json(&["once"])["sources"][&name]["added"], 1);
}

#[test]
fn a_backup_and_a_dry_run_leave_a_released_store_as_it_is() {
    let site = FORMAT_2.restore();
    let format = |file| -> u32 {
        rusqlite::Connection::open(site.path(file))
            .unwrap()
            .query_row("PRAGMA user_version", [], |row| row.get(0))
            .unwrap()
    };
    for command in [
        &["backup", "copy.db"][..],
        &["once", "--dry-run"],
        &["approve", "iocs", "--dry-run"],
        &["backfill", "--since", "7d", "--dry-run"],
    ] {
        assert!(!site.run(command).stdout.is_empty(), "{command:?}");
    }
    assert_eq!([format("state/iocsync.db"), format("copy.db")], [2, 2]);
    site.run(&["restore", "copy.db"]).exits(0);
    assert_eq!(format("state/iocsync.db"), 7);
}
