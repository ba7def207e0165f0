//! A kill keeps the page cache, so these tests use strace to fail the system calls of a sync, and to read their order.

use std::collections::BTreeSet;
use std::process::Command;

use crate::faults::replayed;
use crate::support::*;

const WRITES: &str = "write,pwrite64,fsync,fdatasync,syncfs,rename,renameat,renameat2";

/// Runs `once` under strace, and returns the trace too.
fn traced(site: &Site, options: &[String]) -> (Ran, String) {
    let once = site.command(&["once"]);
    let mut strace = Command::new("strace");
    strace.args(["-f", "-qq", "-y", "-o", "trace", "-e", &format!("trace={WRITES}")]).args(options);
    strace.arg(once.get_program()).args(once.get_args()).current_dir(site.path(""));
    strace.envs(once.get_envs().filter_map(|(name, value)| Some((name, value?))));
    (Ran::of(&mut strace), site.read("trace"))
}

#[test]
#[ignore = "needs strace"]
fn no_failed_write_fsync_or_rename_of_a_sync_loses_repeats_or_tears_anything() {
    let site = Site::without_api(&[&local_source("feed"), LIST, EVENTS]);
    site.write("feed.txt", names(100..110));
    site.sync();
    let files = [
        "state",
        "state/iocsync.db",
        "state/iocsync.db-wal",
        "out",
        "out/events.jsonl",
        "out/.list.txt.tmp/list.txt",
    ];
    let only_files = files.into_iter().flat_map(|file| ["-P".into(), site.path(file).display().to_string()]);
    let only_files = Vec::from_iter(only_files);
    let mut first = 100;
    for call in ["write", "pwrite64", "fsync", "fdatasync", "rename,renameat,renameat2"] {
        // strace counts each thread's calls, so the last round is the first in which no thread makes that many.
        for nth in 1.. {
            let before = site.list();
            first += 1;
            site.write("feed.txt", names(first..first + 10));
            let after = Vec::from_iter(names(first..first + 10).lines().map(String::from));
            let inject = ["-e".into(), format!("inject={call}:error=EIO:when={nth}")];
            let (ran, trace) = traced(&site, &[&only_files[..], &inject].concat());
            let events =
                || Vec::from_iter(replayed(&site.events()).into_keys().map(|key| key.replace("domain:", "")));
            assert!([&before, &after].contains(&&site.list()), "{call} {nth}");
            if ran.code == Some(0) {
                assert_eq!([site.list(), events()], [after.clone(), after.clone()], "{call} {nth}");
            }
            site.sync();
            assert_eq!([site.list(), events()], [after.clone(), after], "{call} {nth}");
            assert_eq!(site.events().len(), 10 + 2 * (first - 100), "{call} {nth}");
            if !trace.contains("(INJECTED)") {
                assert!(nth > 1, "a sync makes no call of {call}");
                break;
            }
        }
    }
    println!("{} syncs had a call fail", first - 100);
}

#[test]
#[ignore = "needs strace"]
fn nothing_is_acknowledged_before_it_is_synced() {
    // With one sink, each write rests on all those before it.
    for sink in [LIST, EVENTS, STIX] {
        let site = Site::without_api(&[&local_source("feed"), sink]);
        site.write("feed.txt", names(0..3));
        site.sync();
        site.write("feed.txt", names(1..4));
        let (ran, trace) = traced(&site, &[]);
        ran.exits(0);
        let out = site.path("out").display().to_string();
        let mut unsynced: BTreeSet<String> = BTreeSet::new();
        let mut output_writes = 0;
        for line in trace.lines() {
            let Some((call, arguments)) =
                line.split_once(' ').and_then(|(_, call)| call.trim().split_once('('))
            else {
                continue;
            };
            let file = arguments.split(['<', '>']).nth(1).unwrap_or_default();
            let is_store = file.ends_with("iocsync.db-wal");
            match call {
                "fsync" | "fdatasync" => drop(unsynced.remove(file)),
                "syncfs" => unsynced.retain(|it| !it.starts_with(file)),
                "write" | "pwrite64" if file.starts_with(&out) => {
                    assert!(
                        unsynced.iter().all(|it| it.starts_with(&out)),
                        "{line} comes before {unsynced:?} is synced"
                    );
                    unsynced.insert(file.into());
                    output_writes += 1;
                }
                "write" | "pwrite64" if is_store || arguments.starts_with("1<") => {
                    assert!(
                        unsynced.iter().all(|it| it == file),
                        "{line} comes before {unsynced:?} is synced"
                    );
                    unsynced.extend(is_store.then(|| file.into()));
                }
                _ if call.starts_with("rename") => {
                    let paths = Vec::from_iter(arguments.split('"').skip(1).step_by(2));
                    assert!(!unsynced.contains(paths[0]), "{line} comes before the file is synced");
                    unsynced.insert(paths[1].rsplit_once('/').unwrap().0.into());
                }
                _ => {}
            }
        }
        assert!(output_writes > 0 && unsynced.is_empty(), "{unsynced:?} in {trace}");
    }
}
