//! What lists hold, and how they are published. `consumers` loads them in the real programs.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::json;

use crate::support::*;
use iocsync::sim::{Fault, KEY};

fn export(site: &Site, format: &str, more: &[&str]) -> Vec<String> {
    site.run(&[&["export", "--format", format], more].concat())
        .exits(0)
        .stdout
        .lines()
        .map(Into::into)
        .collect()
}

#[test]
fn addresses_are_merged_and_low_confidence_is_left_out() {
    let site = Site::new(&[IOCS, LIST]);
    site.feed([
        "ipv4:203.0.113.0/25",
        "ipv4:203.0.113.128/25",
        "ipv4:203.0.113.7",
        "ipv6:2001:db8::/48",
        "ipv4:192.0.2.1",
        "md5:0cc175b9c0f1b6a831c399e269772661",
    ]);
    site.world().iocs[4].confidence = "low".into();
    site.sync();
    assert_eq!(site.list(), ["203.0.113.0/24", "2001:db8::/48"]);
    assert_eq!(
        export(&site, "plain", &["--filter", "{ min_confidence = 'low', types = ['ipv4'] }"]),
        ["192.0.2.1", "203.0.113.0/24"]
    );
}

#[test]
fn a_cap_keeps_the_best_and_min_reports_applies_where_a_count_is_given() {
    let site = Site::new(&[IOCS, LIST, "max_entries = 3\nfilter = { min_confidence = 'low' }"]);
    site.feed_names(0..5);
    for (ioc, (confidence, reports)) in
        site.world().iocs.iter_mut().zip([("low", 9), ("high", 0), ("medium", 1), ("medium", 2), ("high", 1)])
    {
        ioc.confidence = confidence.into();
        if reports > 0 {
            ioc.more.insert("source_count".into(), reports.into());
        }
    }
    site.run(&["once"]).exits(0).says("3 entries, 2 cut by the cap");
    assert_eq!(site.list(), ["host1.example", "host3.example", "host4.example"]);
    assert_eq!(export(&site, "plain", &["--sink", "list"]), site.list());
    assert_eq!(site.json(&["explain", "host2.example"])["sinks"]["list"]["because"], "cap");
    assert_eq!(export(&site, "plain", &["--with", "min_reports=2"]), ["host1.example", "host3.example"]);
}

#[test]
fn a_listed_parent_never_takes_a_protected_name_down() {
    let site = Site::new(&[IOCS, "[protect]\nentries = ['ok.bad.example']"]);
    site.feed([
        "domain:bad.example",
        "domain:a.bad.example",
        "domain:worse.example",
        "domain:a.worse.example",
    ]);
    site.sync();
    assert_eq!(
        export(&site, "dnsmasq", &[]),
        ["server=/bad.example/", "server=/worse.example/", "server=/ok.bad.example/#"]
    );
    assert_eq!(export(&site, "squid", &[]), [".a.bad.example", "bad.example", ".worse.example"]);
    assert_eq!(
        export(&site, "plain", &["--with", "subdomains=true"]),
        ["a.bad.example", "a.worse.example", "worse.example"]
    );
}

#[test]
fn device_formats_follow_their_documentation() {
    let site = Site::new(&[IOCS]);
    site.feed([
        "ipv4:192.0.2.1\r",
        "ipv4:198.51.100.0/23",
        "ipv6:2001:db8::1",
        "domain:a.example",
        "url:http://a.example/x,y",
        "url:http://a.example:81/*",
    ]);
    site.feed(["email:=cmd@a.example", "md5:0cc175b9c0f1b6a831c399e269772661"]);
    for ioc in &mut site.world().iocs {
        ioc.reason.clear();
    }
    site.world().iocs[0].reason = "=c2,\t\"x\"\r\n\\x41".into();
    site.world().switches.dated_iocs = false;
    site.sync();
    let urls = ["--filter", "{ types = ['url'] }"];
    let v4 = ["--filter", "{ types = ['ipv4'] }"];
    assert_eq!(export(&site, "panos", &[]), ["192.0.2.1", "198.51.100.0/23", "2001:db8::1"]);
    assert_eq!(export(&site, "panos", &urls), ["a.example/x,y"]);
    assert_eq!(export(&site, "fortigate", &urls), ["http://a.example/x,y"]);
    assert_eq!(
        export(&site, "wazuh", &[])[..5],
        [
            "0CC175B9C0F1B6A831C399E269772661:high",
            "0cc175b9c0f1b6a831c399e269772661:high",
            "192.0.2.1:high",
            "198.51.100.:high",
            "198.51.101.:high"
        ]
    );
    assert!(export(&site, "wazuh", &[]).contains(&"\"2001:db8::1\":high".into()));
    assert_eq!(
        export(&site, "zeek", &v4),
        [
            "#fields\tindicator\tindicator_type\tmeta.source\tmeta.desc",
            "192.0.2.1\tIntel::ADDR\tiocs\t=c2, \"x\"  \\x5cx41",
            "198.51.100.0/23\tIntel::SUBNET\tiocs\t-"
        ]
    );
    assert_eq!(export(&site, "csv", &v4)[1], "192.0.2.1,ipv4,high,,,iocs,,\"'=c2, \"\"x\"\"  \\x41\",,,");
    assert!(!export(&site, "csv", &[]).concat().contains("cmd@"));
    let checkpoint: Vec<_> = export(&site, "checkpoint", &[])
        .iter()
        .map(|row| row.split_once(',').unwrap().1.to_owned())
        .collect();
    assert_eq!(
        checkpoint[1..3],
        [
            "192.0.2.1,IP,high,high,AB,'=c2   x   \\x41",
            "198.51.100.0-198.51.101.255,IP Range,high,high,AB,iocsync"
        ]
    );
    assert!(checkpoint.contains(&"\"http://a.example/x,y\",URL,high,high,AV,iocsync".into()));
    assert_eq!(
        export(&site, "mikrotik", &v4)[..3],
        [
            "/ip firewall address-list",
            "remove [find list=\"iocsync\"]",
            ":do { add list=\"iocsync\" address=192.0.2.1 timeout=604800s } on-error={ :log error \"iocsync: cannot add 192.0.2.1\" }"
        ]
    );
    let nothing = |kind: &str| format!("{{ types = ['{kind}'], tags = ['none'] }}");
    assert_eq!(export(&site, "panos", &["--filter", &nothing("domain")]), ["iocsync-empty.invalid"]);
    assert_eq!(export(&site, "fortigate", &["--filter", &nothing("ipv4")]), ["192.0.2.0"]);
    site.run(&["export", "--format", "panos", "--filter", "{ types = ['url', 'domain'] }"])
        .exits(2)
        .says("make a sink for each");
}

#[test]
#[ignore = "is slow"]
fn a_zones_serial_advances_only_on_change_also_past_a_lost_store_and_a_clock_set_back() {
    let site = Site::new(&[IOCS, LIST, "format = 'rpz'"]);
    let serial = || site.list()[1].split(' ').nth(4).unwrap().parse::<u32>().unwrap();
    site.feed_names(0..1);
    site.sync();
    let mut last = serial();
    site.sync();
    assert_eq!(serial(), last);
    // A serial from the future is what a clock that was set back leaves behind.
    site.write(
        "out/list.txt",
        site.read("out/list.txt").replace(&last.to_string(), &(last + 1_000_000).to_string()),
    );
    last += 1_000_000;
    std::fs::remove_dir_all(site.path("state")).unwrap();
    let daemon = site.daemon();
    for number in 1..=150 {
        site.feed_names(number..number + 1);
        daemon.signal(nix::sys::signal::Signal::SIGUSR1);
        eventually("the zone has it", || site.read("out/list.txt").contains(&format!("host{number}.")));
        let current = serial();
        assert!(current > last);
        last = current;
    }
    std::fs::remove_file(site.path("out/list.txt")).unwrap();
    site.sync();
    assert_eq!(serial(), last);
}

#[test]
fn a_new_store_leaves_an_existing_list_alone_until_every_source_has_synced() {
    let site = Site::new(&[IOCS, "[sources.second]\ntype = 'iocs'", LIST]);
    site.write("out/list.txt", "old.example\n");
    site.sync();
    assert_eq!(site.list(), ["old.example"]);
    std::fs::remove_dir_all(site.path("state")).unwrap();
    site.feed_names(0..1);
    site.world().next_faults.insert("/iocs/feed".into(), [None, Some(Fault::Html)].into());
    site.run(&["once"]).exits(1);
    assert_eq!(site.list(), ["old.example"]);
    site.sync();
    assert_eq!(site.list(), ["host0.example"]);
}

#[test]
fn validate_guards_the_old_list_and_apply_is_retried_until_it_succeeds() {
    let hooks = "mode = '0640'\nvalidate = ['sh', '-c', '! grep host2 \"$0\" >&2', '{path}']\napply = ['sh', '-c', 'cat gate && echo run >> runs']";
    let site = Site::new(&[IOCS, LIST, hooks]);
    site.feed_names(0..1);
    site.run(&["once"]).exits(1).says("published but not applied").says("WARN sh: cat: gate: No such file");
    site.write("gate", "");
    site.sync();
    let published = std::fs::metadata(site.path("out/list.txt")).unwrap();
    site.sync();
    assert_eq!(site.lines("runs").len(), 1);
    assert_eq!(published.permissions().mode() & 0o777, 0o640);
    assert_eq!(std::fs::metadata(site.path("out/list.txt")).unwrap().ino(), published.ino());

    site.feed_names(2..3);
    site.run(&["once"]).exits(1).says("`validate` refused it");
    assert_eq!(site.list(), ["host0.example"]);
    assert_eq!(files_in(&site.path("out")).len(), 1);
    let mut daemon = site.daemon();
    eventually("the old list is applied at start-up", || site.lines("runs").len() == 2);
    daemon.end(nix::sys::signal::Signal::SIGTERM);
    assert_eq!(site.list().len(), 1);
    assert_eq!(site.lines("runs").len(), 2);
}

#[test]
#[ignore = "is slow"]
fn a_command_gets_no_secret_and_is_killed_at_its_time_limit() {
    let site = Site::new(&[
        IOCS,
        LIST,
        "timeout = '5s'\napply = ['sh', '-c', 'env > env.txt; sleep 600 & echo $! > pid; wait']",
    ]);
    Ran::of(site.command(&["once"]).env("IOCSYNC_API_KEY", KEY).env("OTHER_TOKEN", KEY))
        .exits(1)
        .says("did not finish within 5s");
    assert!(site.read("env.txt").contains("PATH="));
    assert!(!site.read("env.txt").contains(KEY));
    let state = || std::fs::read_to_string(format!("/proc/{}/stat", site.read("pid").trim()));
    eventually("its own child is dead too", || state().map_or(true, |stat| stat.contains(") Z ")));
}

#[test]
fn a_dry_run_shows_each_sinks_changes_and_makes_none() {
    let site = Site::new(&[IOCS, EVENTS, LIST]);
    site.world().set_time(FAR_FROM_MIDNIGHT.parse().unwrap());
    site.feed_names(0..2);
    site.run(&["once", "--dry-run"]).exits(0).says("sink list: would have 2 added");
    assert!(!site.path("state").exists());
    assert!(!site.path("out").exists());
    site.sync();
    site.world().withdraw("host0.example");
    site.feed_names(2..3);
    let sinks = &site.json(&["once", "--dry-run"])["sinks"];
    assert_eq!(sinks["list"]["first"], json!(["- host0.example", "+ host2.example"]));
    assert_eq!(
        sinks["events"]["first"],
        json!(["removed domain:host0.example", "added domain:host2.example"])
    );
    assert_eq!(site.new_events().len(), 0);
    assert_eq!(site.list()[0].as_str(), "host0.example");
    assert_eq!(site.json(&["status"])["credits"]["spent_today"], 6);
    assert_eq!(site.sync().len(), 2);
}
