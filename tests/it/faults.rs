//! Kills and full disks, checked against a model of what each sink should hold.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Instant;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::files::all_events;
use crate::support::*;

/// What the feed says now: each key with its confidence.
fn model(site: &Site) -> BTreeMap<String, String> {
    site.world().iocs.iter().map(|ioc| (format!("domain:{}", ioc.value), ioc.confidence.clone())).collect()
}

fn blockable(model: &BTreeMap<String, String>) -> Vec<String> {
    model
        .iter()
        .filter(|(_, confidence)| *confidence != "low")
        .map(|(key, _)| key["domain:".len()..].to_owned())
        .collect()
}

/// Applies the events in order, and returns each key with its confidence. An event that changes nothing fails the test.
pub fn replayed(events: &[Value]) -> BTreeMap<String, String> {
    assert_eq!(distinct(events, "id").len(), events.len());
    let mut state = BTreeMap::new();
    for event in events {
        let [key, confidence] = [&event["key"], &event["record"]["confidence"]]
            .map(|text| text.as_str().unwrap_or_default().to_owned());
        let before = if event["action"] == "removed" {
            state.remove(&key)
        } else {
            state.insert(key, confidence.clone())
        };
        assert_eq!(before.is_none(), (event["action"] == "added"), "{event}");
        assert!((event["action"] != "updated" || before != Some(confidence)), "{event}");
    }
    state
}

pub fn stix_objects(site: &Site) -> Vec<Value> {
    let files = files_in(&site.path("out/stix/indicator"))
        .into_iter()
        .filter(|file| file.extension().unwrap() == "json");
    files
        .map(|file| {
            serde_json::from_slice(&std::fs::read(&file).unwrap())
                .unwrap_or_else(|_| panic!("{} is torn", file.display()))
        })
        .collect()
}

#[test]
fn seeded_kills_lose_nothing_repeat_nothing_and_tear_nothing() {
    let kills = scale("KILLS", 30);
    let site = Site::new(&[
        IOCS,
        CVES,
        EVENTS,
        "rotate_size = '8KB'\nkeep = 100000",
        LIST,
        STIX,
        "filter.kinds = ['indicator']",
    ]);
    site.feed_names(0..100);
    let mut random = fastrand::Rng::with_seed(9);
    let mut lists = BTreeSet::from([blockable(&model(&site))]);
    site.run(&["once"]).exits(0);
    // Kills are spread over the length of a run on this machine.
    let started = Instant::now();
    site.run(&["once"]).exits(0);
    let span = started.elapsed() * 2;

    let mut killed = 0;
    let mut round = 0;
    while killed < kills {
        round += 1;
        for number in [(); 5].map(|()| random.usize(..150)) {
            let name = format!("host{number}.example");
            let mut world = site.world();
            match world.ioc(&name) {
                None => drop(world.add_ioc("domain", &name)),
                Some(ioc) if random.bool() => {
                    ioc.confidence = random.choice(["low", "medium", "high"]).unwrap().into()
                }
                Some(_) => world.withdraw(&name),
            }
        }
        let long_ago = site.world().hours_ago(300 + round);
        site.world().add_cve(long_ago).ingested = long_ago;
        // The simulator's minute would otherwise fill up with calls.
        site.world().advance(jiff::SignedDuration::from_mins(2));
        lists.insert(blockable(&model(&site)));

        let arguments: &[&str] =
            if round % 4 == 0 { &["backfill", "--since", "400d", "--source", "cves"] } else { &["once"] };
        let mut process = Process::start(&mut site.command(arguments), &site.path("killed.log"));
        std::thread::sleep(span.mul_f64(random.f64()));
        // A run that had already ended does not count.
        killed += u64::from(process.end(Signal::SIGKILL).is_none());
        assert!(lists.contains(&site.list()), "in round {round}");
        assert!(!stix_objects(&site).is_empty(), "in round {round}");
    }

    site.run(&["backfill", "--since", "401d", "--source", "cves"]).exits(0);
    site.run(&["once"]).exits(0);
    let model = model(&site);
    let cves = site.world().cves.iter().map(|cve| (cve.id.clone(), String::new())).collect::<Vec<_>>();
    assert_eq!(replayed(&all_events(&site)), model.clone().into_iter().chain(cves).collect());
    assert_eq!(site.list(), blockable(&model));
    let latest: BTreeMap<_, _> = stix_objects(&site)
        .into_iter()
        .map(|object| (format!("domain:{}", object["name"].as_str().unwrap()), object))
        .collect();
    assert!(latest.iter().filter(|(_, object)| is_in_force(object)).map(|(key, _)| key).eq(model.keys()));
    let database = site.database();
    assert_eq!(
        database.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(),
        "ok"
    );
}

#[test]
fn deleted_outputs_are_named_and_made_again_without_a_restart() {
    let site = Site::new(&[IOCS, EVENTS, LIST, STIX]);
    site.feed_names(0..3);
    let daemon = site.daemon();
    site.run(&["once"]).exits(0);
    // A rename is one step. During a deletion, a sink could already be filling the folder again.
    std::fs::rename(site.path("out"), site.path("bin")).unwrap();
    site.run(&["once"]).exits(0);
    assert_eq!(site.list(), blockable(&model(&site)));
    assert_eq!(stix_objects(&site).len(), 3);
    site.feed_names(3..4);
    assert_eq!(site.sync(), ["added domain:host3.example"]);
    daemon.says("list.txt was deleted or changed");
    daemon.says("stix is gone");
    daemon.says("events.jsonl was moved, emptied or deleted");
    site.run(&["replay", "events"]).exits(0);
    assert_eq!(distinct(&site.events(), "key").len(), 4);
}

#[test]
fn a_list_deleted_at_the_moment_it_is_published_is_made_again() {
    let site = Site::new(&[IOCS, LIST]);
    let daemon = site.daemon();
    site.sync();
    let inode = || std::fs::metadata(site.path("out/list.txt")).unwrap().ino();
    for count in 1..=10 {
        let old = inode();
        let limit = Instant::now() + TIMEOUT;
        site.feed_names(count..count + 1);
        daemon.signal(Signal::SIGUSR1);
        // This loop does not sleep, so as to act while the daemon still waits for the disk.
        while inode() == old {
            assert!(Instant::now() < limit, "the list was not replaced");
        }
        std::fs::remove_file(site.path("out/list.txt")).unwrap();
        site.sync();
        assert_eq!(site.list().len(), count);
    }
}

/// A small tmpfs, which is unmounted when this is dropped.
pub struct Volume(pub std::path::PathBuf);

impl Volume {
    pub fn mount(&self, options: &str) {
        std::fs::create_dir_all(&self.0).unwrap();
        Ran::of(Command::new("mount").args(["-t", "tmpfs", "-o", options, "tmpfs"]).arg(&self.0)).exits(0);
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_full_or_read_only_disk_is_named_and_recovered_from_without_a_restart() {
    for (folder, read_only, message) in
        [("state", false, "is full"), ("out", false, "No space left"), ("out", true, "Read-only file system")]
    {
        let site = Site::new(&[IOCS, EVENTS, LIST]);
        let volume = Volume(site.path(folder));
        volume.mount("size=8m");
        site.feed_names(0..10);
        let daemon = site.daemon();
        site.run(&["once"]).exits(0);
        if read_only {
            volume.mount("remount,ro");
        } else {
            std::fs::write(volume.0.join("ballast"), vec![0; 9 << 20]).unwrap_err();
        }
        site.feed_names(10..2000);
        daemon.signal(Signal::SIGUSR1);
        daemon.says(message);
        assert_eq!(site.list().len(), 10);

        volume.mount("remount,rw,size=64m");
        site.run(&["once"]).exits(0);
        assert_eq!(replayed(&site.events()), model(&site));
        assert_eq!(site.list(), blockable(&model(&site)));
    }
}

/// Linux does not let a file system turn read-only on request while the daemon has its store open.
#[test]
#[ignore = "needs root, to mount a small file system"]
fn a_read_only_state_folder_is_named_and_loses_nothing() {
    let site = Site::new(&[IOCS, EVENTS, LIST]);
    let volume = Volume(site.path("state"));
    volume.mount("size=8m");
    site.feed_names(0..1);
    site.sync();
    volume.mount("remount,ro");
    site.feed_names(1..2);
    for command in ["run", "once", "status"] {
        site.run(&[command]).exits(1).says(volume.0.to_str().unwrap()).says("Read-only file system");
    }
    assert_eq!(site.list(), ["host0.example"]);
    volume.mount("remount,rw");
    assert_eq!(site.sync(), ["added domain:host1.example"]);
}

#[test]
#[ignore = "needs root, to mount a small file system"]
fn an_edit_on_a_full_state_disk_is_reported_and_applied_once_there_is_room() {
    let address = format!("{}:9470", own_address());
    let site = Site::new(&[
        &local_source("own"),
        "interval = '1d'",
        LIST,
        &format!("[server]\nlisten = '{address}'"),
    ]);
    let volume = Volume(site.path("state"));
    volume.mount("size=8m");
    site.write("own.txt", names(0..10));
    let daemon = site.daemon();
    site.sync();
    std::fs::write(volume.0.join("ballast"), vec![0; 9 << 20]).unwrap_err();
    site.write("own.txt", names(0..2000));
    daemon.says("is full");
    site.run(&["status"]).exits(1).says("is full; make room on it");
    assert!(http::send(&address, "GET /metrics", &[], "").text().contains("iocsync_store_up 0"));

    std::fs::remove_file(volume.0.join("ballast")).unwrap();
    eventually("the edit is published", || site.list().len() == 2000);
    eventually("all is well", || site.run(&["status"]).code == Some(0));
}
