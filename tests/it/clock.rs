//! The daemon under a clock that libfaketime moves: jumps either way, and a year of days.

use std::fs;

use crate::faults::{replayed, stix_objects};
use crate::files::all_events;
use crate::support::*;
use iocsync::sim::{Switches, Tier, traffic};

fn with_fake_clock(mut site: Site) -> Site {
    set_clock(&site, 0);
    site.environment = vec![
        ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1".into()),
        ("FAKETIME_TIMESTAMP_FILE", site.path("clock").display().to_string()),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ("NO_FAKE_STAT", "1".into()),
    ];
    site
}

fn set_clock(site: &Site, days_ahead: i64) {
    site.write("clock", format!("{days_ahead:+}d\n"));
}

#[test]
#[ignore = "needs libfaketime"]
fn a_clock_that_jumps_either_way_is_named_and_costs_nothing() {
    let often = "interval = '2s'";
    let parts = [IOCS, often, CVES, often, VICTIMS, often, EVENTS, "rotate_daily = true", LIST, STIX];
    let site = with_fake_clock(Site::new(&parts));
    site.feed(["domain:regraded.example", "domain:ours.example"]);
    let daemon = site.daemon();
    site.run(&["allow", "ours.example", "--for", "1h"]).exits(0);
    let jumps =
        [(0, "running"), (900, "ahead of the service's"), (-900, "behind the service's"), (0, "running")];
    for (round, (days, message)) in jumps.into_iter().enumerate() {
        set_clock(&site, days);
        let now = site.world().now();
        let grade = ["medium", "high"][round % 2];
        site.world().add_cve(now);
        site.world().add_victim("akira", now);
        site.world().iocs[0].confidence = grade.into();
        eventually("polling goes on by itself", || {
            // The allowance ends and comes back with the clock, which are changes that the model does not follow.
            let mut events = all_events(&site);
            events.retain(|event| event["key"] != "domain:ours.example");
            let state = replayed(&events);
            state.len() == 3 + 2 * round && state["domain:regraded.example"] == grade
        });
        daemon.says(message);
    }

    site.run(&["once"]).exits(0);
    assert_eq!(site.list(), ["regraded.example"]);
    let status = site.run(&["status", "--json"]).exits(0).json();
    assert!(
        status["sources"].as_object().unwrap().values().all(|source| source["gaps"] == serde_json::json!([]))
    );
    assert_eq!(files_in(&site.path("out/stix/vulnerability")).len(), 4);
    let newest = stix_objects(&site).into_iter().rfind(|object| object["name"] == "regraded.example");
    assert_eq!(newest.unwrap()["confidence"], 85);
    site.run(&["explain", "CVE-2099-10001"]).says("  added");
    assert!(fs::read_dir(site.path("out")).unwrap().count() >= 6, "each new day begins a file");
}

#[test]
#[ignore = "needs libfaketime"]
fn a_clock_set_back_does_not_prolong_a_wait_for_credits() {
    let switches = Switches { me: false, budget_headers: false, ..Switches::LIKELY };
    let site = with_fake_clock(Site::on(Tier::Free, switches, &[IOCS, EVENTS, LIST]));
    site.feed_names(0..1);
    site.world().leave_credits(0);
    let daemon = site.daemon();
    daemon.says("waiting for credits");
    site.world().advance_hours(24);
    set_clock(&site, -900);
    eventually("it polls again", || site.events().len() == 1);
}

#[test]
#[ignore = "needs libfaketime"]
fn a_clock_that_jumps_between_a_reply_and_its_reading_makes_no_gap() {
    let site = with_fake_clock(Site::new(&[IOCS, EVENTS]));
    site.feed_names(0..1);
    let daemon = site.daemon();
    site.sync();
    site.feed_names(1..2);
    let database = site.database();
    database.busy_timeout(TIMEOUT).unwrap();
    let count = |sql| database.query_row(sql, [], |row| row.get::<_, u64>(0)).unwrap();

    // The simulator is held until the call has been admitted, and the store from then until after the jump.
    let world = site.world();
    daemon.signal(nix::sys::signal::Signal::SIGUSR1);
    eventually("the call is made", || count("SELECT count(*) FROM ledger WHERE NOT settled") > 0);
    database.execute_batch("BEGIN IMMEDIATE").unwrap();
    drop(world);
    eventually("the daemon has the reply and waits for the store", || waits_for_the_store(&daemon));
    set_clock(&site, 900);
    database.execute_batch("COMMIT").unwrap();

    eventually("the poll is stored", || site.events().len() == 2);
    assert_eq!(site.json(&["status"])["sources"]["iocs"]["gaps"], serde_json::json!([]));
}

/// SQLite calls `nanosleep` between its attempts to take a lock. No other thread of the daemon waits in that way.
fn waits_for_the_store(daemon: &Process) -> bool {
    let mut threads = fs::read_dir(format!("/proc/{}/task", daemon.id())).unwrap().flatten();
    threads.any(|thread| {
        fs::read_to_string(thread.path().join("wchan")).is_ok_and(|call| call.contains("nanosleep"))
    })
}

#[derive(Debug)]
struct Footprint {
    resident_kilobytes: u64,
    descriptors: u64,
    /// The descriptors that are neither sockets nor database connections.
    unpooled_descriptors: u64,
    database_bytes: u64,
}

impl Footprint {
    /// The least of each figure, which shows the process at rest.
    fn least(days: &[Self]) -> Self {
        let least = |figure: fn(&Self) -> u64| days.iter().map(figure).min().unwrap();
        Self {
            resident_kilobytes: least(|day| day.resident_kilobytes),
            descriptors: least(|day| day.descriptors),
            unpooled_descriptors: least(|day| day.unpooled_descriptors),
            database_bytes: least(|day| day.database_bytes),
        }
    }
}

fn footprint(site: &Site, daemon: &Process) -> Footprint {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.id())).unwrap();
    let resident = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    let descriptors = fs::read_dir(format!("/proc/{}/fd", daemon.id())).unwrap().flatten();
    let open: Vec<_> = descriptors.flat_map(|link| fs::read_link(link.path())).collect();
    let pooled = |target: &str| {
        target.starts_with("socket:") || target.contains("iocsync.db") || target.contains("sightings.db")
    };
    let others = open.iter().filter(|target| !pooled(&target.to_string_lossy())).count();
    Footprint {
        resident_kilobytes: resident,
        descriptors: open.len() as u64,
        unpooled_descriptors: others as u64,
        database_bytes: site.path("state/iocsync.db").metadata().unwrap().len(),
    }
}

#[test]
#[ignore = "needs libfaketime"]
fn day_after_day_the_process_stays_flat_and_what_it_keeps_is_bounded() {
    let days: i64 = std::env::var("DAYS").map_or(16, |days| days.parse().unwrap());
    let keep = (days / 4).min(30);
    let retention = format!("keep = '{keep}d'");
    let parts = [IOCS, CVES, VICTIMS, EVENTS, "rotate_daily = true\nkeep = 5", LIST, STIX, &retention];
    let filter = "filter = [{ kinds = ['indicator'] }, { kev = true }]";
    let zone = "[sinks.dns]\ntype = 'blocklist'\nformat = 'rpz'\n[server.dns]\nlisten = '127.0.0.1:0'";
    let log = "[logs.dns]\npath = 'dns.log'";
    let site =
        with_fake_clock(Site::new(&[&parts[..], &[filter, zone, log, "[journal]", &retention]].concat()));
    site.write("dns.log", "");
    let daemon = site.daemon();
    let mut random = fastrand::Rng::with_seed(365);
    let mut footprints = Vec::new();
    for day in 1..=days {
        let mut world = site.world();
        world.calls.clear();
        for _ in 0..24 {
            world.advance_hours(1);
            traffic::add_an_hour(&mut world, &mut random);
        }
        set_clock(&site, day);
        drop(world);
        let contacts =
            site.list().into_iter().take(20).map(|value| format!("day {day}: 10.0.0.5 asked for {value}\n"));
        site.write("dns.log", String::from_iter(contacts));
        site.run(&["once"]).exits(0);
        footprints.push(footprint(&site, &daemon));
    }

    let quarters: Vec<_> = footprints.chunks_exact(days as usize / 4).map(Footprint::least).collect();
    println!("By quarter: {quarters:?}");
    assert!(quarters[3].resident_kilobytes < quarters[1].resident_kilobytes * 5 / 4);
    // How many of its pooled connections are open depends on scheduling, so the pools have a ceiling of their own.
    assert!(quarters[3].unpooled_descriptors <= quarters[1].unpooled_descriptors);
    let for_the_sync = 48;
    // The log file, the lock, and seven for the connections to the sightings database.
    let for_the_log = 9;
    // The zone file, and the UDP and TCP listeners.
    let for_the_zone = 3;
    assert!(quarters[3].descriptors <= for_the_sync + for_the_log + for_the_zone);
    assert!(site.json(&["status"])["logs"]["dns"]["hits"].as_i64() > Some(days));

    let database = site.database();
    let now = site.world().now();
    for (oldest, max_days) in [
        ("min(time) FROM segments JOIN copied_changes ON seq BETWEEN first_seq AND last_seq", keep),
        ("min(time) FROM ledger", 2),
        ("min(created) FROM reports WHERE kind = 'victim'", 120),
    ] {
        let oldest: i64 = database.query_row(&format!("SELECT {oldest}"), [], |row| row.get(0)).unwrap();
        assert!((now.as_microsecond() - oldest) / 86_400_000_000 <= max_days + 1, "{max_days}: {oldest}");
    }
    // An indicator keeps its last change, unless that change is an old removal.
    let sql =
        "SELECT rows FROM segments JOIN change_chunks ON last BETWEEN first_seq AND last_seq WHERE time < ?";
    let mut old_chunks = database.prepare(sql).unwrap();
    for chunk in
        old_chunks.query_map([now.as_microsecond() - (keep + 2) * 86_400_000_000], |row| row.get(0)).unwrap()
    {
        let chunk: Vec<u8> = chunk.unwrap();
        let mut rest = chunk.as_slice();
        while let Ok(((seq, change), later)) = postcard::take_from_bytes::<(u64, &[u8])>(rest) {
            let (_action, cause, prior): (u8, Option<u8>, Option<u64>) =
                postcard::from_bytes(change).unwrap();
            assert_eq!((cause, prior), (None, None), "{seq}");
            rest = later;
        }
    }
    let ended =
        stix_objects(&site).into_iter().filter_map(|object| object["valid_until"].as_str()?.parse().ok());
    assert!(
        ended.min().is_some_and(|oldest: jiff::Timestamp| oldest > site.world().hours_ago((keep + 2) * 24))
    );
    assert_eq!(fs::read_dir(site.path("out")).unwrap().count(), 8, "six files of events, the list and STIX");
    let world = site.world();
    assert_eq!(
        site.list().len(),
        world.iocs.iter().filter(|ioc| ioc.last_seen >= world.hours_ago(720)).count()
    );
}
