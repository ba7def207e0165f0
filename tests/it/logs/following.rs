use nix::sys::signal::Signal;

use super::*;

const KEY: &str = "domain:bad.example:10.0.0.5";

/// Numbered names make each piece of a log differ from the others, as times do in a real one.
fn queries(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| query("10.0.0.5", &format!("n{number}.bad.example"))).collect()
}

fn rename(site: &Site, from: &str, to: &str) {
    std::fs::rename(site.path(from), site.path(to)).unwrap();
}

/// Each way of rotating leaves `dns.log` empty, and its lines in another file.
const ROTATIONS: [fn(&Site); 3] = [
    |site| {
        rename(site, "log/dns.log", "log/dns.log.1");
        append(site, "log/dns.log", "");
    },
    |site| {
        site.write("log/dns.log-20261226", site.read("log/dns.log"));
        std::fs::File::create(site.path("log/dns.log")).unwrap();
    },
    |site| {
        site.write("log/dns.log.1.gz", gzip(&site.read("log/dns.log")));
        site.write("log/dns.log", "");
    },
];

#[track_caller]
fn has_counted(site: &Site, expected: u64) {
    site.sync();
    assert_eq!(counts(site), json!({KEY: expected}));
}

#[test]
fn no_line_is_lost_or_repeated_when_a_log_is_rotated_while_the_daemon_runs_or_is_stopped() {
    for (rotate, is_running) in ROTATIONS.into_iter().flat_map(|rotate| [(rotate, true), (rotate, false)]) {
        let site = site_listing("bad.example", &[DNS_LOG]);
        let _daemon = is_running.then(|| site.daemon());
        append(&site, "log/dns.log", &queries(0..10));
        has_counted(&site, 10);
        append(&site, "log/dns.log", &queries(10..20));
        rotate(&site);
        append(&site, "log/dns.log", &queries(20..100));
        has_counted(&site, 100);
        has_counted(&site, 100);
    }
}

#[test]
fn a_log_that_is_being_copied_or_compressed_is_read_once() {
    for is_compressed in [false, true] {
        let site = site_listing("bad.example", &[DNS_LOG]);
        append(&site, "log/dns.log", &queries(0..10));
        has_counted(&site, 10);
        append(&site, "log/dns.log", &queries(10..20));
        if is_compressed {
            ROTATIONS[0](&site);
            site.write("log/dns.log.1.gz", gzip(&site.read("log/dns.log.1")));
        } else {
            site.write("log/dns.log.1", site.read("log/dns.log"));
        }
        has_counted(&site, 20);
    }
}

#[test]
fn a_rotated_file_is_not_read_again_as_its_number_rises() {
    let site = site_listing("bad.example", &[DNS_LOG]);
    let mut written = 0;
    for rotations in [1, 1, 2, 0, 1, 3] {
        for _ in 0..rotations {
            for number in (1..9).rev().filter(|number| site.path(&format!("log/dns.log.{number}")).exists()) {
                rename(&site, &format!("log/dns.log.{number}"), &format!("log/dns.log.{}", number + 1));
            }
            ROTATIONS[0](&site);
            append(&site, "log/dns.log", &queries(written..written + 10));
            written += 10;
        }
        has_counted(&site, written as u64);
    }
}

#[test]
fn a_file_is_read_after_its_renaming_and_a_line_only_when_it_is_whole() {
    let site = site_listing("bad.example", &[DNS_LOG]);
    let _daemon = site.daemon();
    append(&site, "log/dns.log", &(queries(0..1) + "bad.example"));
    has_counted(&site, 1);
    ROTATIONS[0](&site);
    has_counted(&site, 1);
    append(&site, "log/dns.log.1", &(".org\n".to_owned() + &queries(1..5)));
    has_counted(&site, 5);
}

#[test]
fn a_killed_daemon_counts_every_query_once() {
    let site = site_listing("bad.example", &[DNS_LOG]);
    let mut chance = fastrand::Rng::with_seed(16);
    let kills = scale("KILLS", 5);
    for round in 0..kills as usize {
        append(&site, "log/dns.log", &queries(round * 4000..(round + 1) * 4000));
        let mut daemon = site.daemon();
        std::thread::sleep(std::time::Duration::from_millis(chance.u64(..1500)));
        daemon.end(Signal::SIGKILL);
    }
    has_counted(&site, kills * 4000);
    let counts = Vec::from_iter(sighting_events(&site).iter().map(|event| event["record"]["count"].as_u64()));
    assert!(counts.is_sorted_by(|earlier, later| earlier < later), "{counts:?}");
}

#[test]
fn a_restart_keeps_zeeks_columns_and_a_query_that_awaits_its_reply() {
    let site = site_listing("bad.example", &["[logs.all]\npath = 'log/*.log'"]);
    let row = "1798320000.0\tbad.example\t10.0.0.6\n";
    append(&site, "log/zeek.log", &format!("#fields\tts\tquery\tid.orig_h\n{}", row.repeat(1000)));
    append(&site, "log/dns.log", "dnsmasq[1]: query[A] bad.example from 10.0.0.5\n");
    site.sync();
    append(&site, "log/zeek.log", row);
    append(&site, "log/dns.log", "dnsmasq[1]: config bad.example is NXDOMAIN\n");
    site.sync();
    assert_eq!(counts(&site), json!({KEY: 1, "domain:bad.example:10.0.0.6": 1001}));
    assert_eq!(site.json(&["explain", "bad.example"])["sightings"][0]["blocked"], true);
}

#[test]
fn a_glob_takes_files_named_after_their_senders_and_no_rotated_copy() {
    let site = site_listing("bad.example", &[]);
    site.configure_without_api(&[&local_source("feed"), SIGHTINGS, "[logs.all]\npath = 'log/*'"]);
    for (number, name) in
        ["10.0.0.1", "fw-10.0.0.1", "fw-2", "dns.log.1", "dns.log-20261226"].iter().enumerate()
    {
        site.write(&format!("log/{name}"), queries(number..number + 1));
    }
    has_counted(&site, 3);
}

#[test]
fn a_file_that_is_renamed_within_the_glob_is_not_read_again() {
    let site = site_listing("bad.example", &["[logs.all]\npath = 'log/*.log'"]);
    append(&site, "log/dns.log", &queries(0..3));
    has_counted(&site, 3);
    std::fs::rename(site.path("log/dns.log"), site.path("log/other.log")).unwrap();
    append(&site, "log/other.log", &queries(3..4));
    append(&site, "log/dns.log", &queries(4..6));
    has_counted(&site, 6);
    has_counted(&site, 6);
}

#[test]
fn queries_on_the_same_line_of_two_files_are_two_contacts() {
    let site = site_listing("bad.example 192.0.2.7", &["[logs.all]\npath = 'log/*.log'"]);
    for (file, time) in [("log/a.log", "00:00:01"), ("log/b.log", "00:00:09")] {
        let lines = ["query[A] bad.example from 10.0.0.5", "reply bad.example is 192.0.2.7"];
        append(&site, file, &lines.map(|line| format!("Jan  1 {time} dnsmasq[1]: {line}\n")).concat());
    }
    site.sync();
    assert_eq!(counts(&site), json!({KEY: 2, "ipv4:192.0.2.7:10.0.0.5": 2}));
    site.run(&["match", "log/a.log", "log/b.log"]).says("Found 4 contacts");
}

#[test]
fn a_reply_finds_its_query_in_the_rotated_file() {
    let site = site_listing("bad.example", &[DNS_LOG]);
    append(&site, "log/dns.log", "dnsmasq[1]: query[A] fine.example from 10.0.0.5\n");
    site.sync();
    std::fs::rename(site.path("log/dns.log"), site.path("log/dns.log.1")).unwrap();
    let replies = "dnsmasq[1]: reply fine.example is <CNAME>\ndnsmasq[1]: reply bad.example is 192.0.2.9\n";
    append(&site, "log/dns.log", replies);
    has_counted(&site, 1);
}

#[test]
fn a_renamed_table_reads_nothing_again_and_keeps_its_contacts() {
    for key in ["renamed_from = 'dns'", ""] {
        let site = site_listing("bad.example", &[DNS_LOG]);
        append(&site, "log/dns.log", &(query("10.0.0.9", "later.example") + &queries(0..3)));
        has_counted(&site, 3);
        let renamed = &format!("[logs.resolver]\npath = 'log/dns.log'\n{key}");
        site.configure_without_api(&[&local_source("feed"), SIGHTINGS, renamed]);
        has_counted(&site, 3);
        let contacts = &site.json(&["explain", "later.example"])["contacts"];
        assert_eq!(
            json!([contacts[0]["log"], contacts[0]["count"], contacts[1]]),
            json!(["resolver", 1, null])
        );
    }
}

#[test]
fn a_log_that_is_missing_or_not_understood_is_a_problem_and_stops_no_list() {
    let site = site_listing("bad.example", &[LIST, DNS_LOG]);
    append(&site, "log/dns.log", &"no value here\n".repeat(50));
    site.run(&["once"]);
    site.run(&["status"]).exits(1).says("none of its 50 lines was understood");
    std::fs::remove_file(site.path("log/dns.log")).unwrap();
    site.write("feed.txt", "bad.example\nworse.example\n");
    site.run(&["once"]);
    site.run(&["status"]).exits(1).says("no file matches");
    assert_eq!(site.list(), ["bad.example", "worse.example"]);
}

#[test]
fn an_install_without_logs_keeps_no_database_for_them() {
    let site = site_listing("bad.example", &[]);
    site.daemon().end(Signal::SIGTERM);
    assert!(!files_in(&site.path("state")).iter().any(|file| file.to_string_lossy().contains("sightings")));
}

#[test]
fn a_link_that_is_rotated_or_pointed_elsewhere_while_the_daemon_is_stopped_loses_no_line() {
    let site = site_listing("bad.example", &[DNS_LOG]);
    let point_to = |target: &str| {
        std::fs::remove_file(site.path("log/dns.log")).unwrap();
        std::os::unix::fs::symlink(site.path(target), site.path("log/dns.log")).unwrap();
    };
    site.write("pod/app-1.log", queries(0..3));
    point_to("pod/app-1.log");
    site.sync();
    append(&site, "pod/app-1.log", &queries(3..5));
    rename(&site, "pod/app-1.log", "pod/app-1.log.20270101-120000");
    site.write("pod/app-1.log", queries(5..7));
    site.sync();
    has_counted(&site, 7);

    append(&site, "pod/app-1.log", &queries(7..9));
    site.write("pod/app-2.log", queries(9..11));
    let later = std::time::SystemTime::now() + std::time::Duration::from_secs(1);
    std::fs::File::open(site.path("pod/app-2.log")).unwrap().set_modified(later).unwrap();
    site.write("pod/app-3.log", queries(11..13));
    point_to("pod/app-3.log");
    site.sync();
    has_counted(&site, 13);
}

#[test]
fn a_restart_keeps_a_tables_header_a_documents_place_and_the_numbers_of_the_lines() {
    let row = |number| format!("10.0.0.5,{number}.bad.example\n");
    let object = |number| format!("{{\n\"src\": \"10.0.0.5\", \"query\": \"{number}.bad.example\"}},\n");
    for (start, record, line) in
        [("Client IP,Domain\n", row as fn(u32) -> String, 502), ("{\"Records\": [\n", object, 1002)]
    {
        let site = site_listing("bad.example", &[DNS_LOG]);
        site.write("log/dns.log", start.to_owned() + &String::from_iter((0..500).map(record)));
        site.sync();
        append(&site, "log/dns.log", &record(500));
        site.sync();
        assert_eq!(counts(&site), json!({"domain:bad.example:10.0.0.5": 501}));
        assert_eq!(sighting_events(&site).last().unwrap()["record"]["line"], line);
    }
}

#[test]
fn our_own_events_in_a_followed_file_cause_no_more() {
    let site = site_listing("bad.example", &[DNS_LOG]);
    append(&site, "log/dns.log", &queries(0..1));
    site.sync();
    append(&site, "log/dns.log", &format!("Dec 26 21:20:00 gw intel: {}", site.read("out/sightings.jsonl")));
    site.sync();
    assert_eq!(sighting_events(&site).len(), 1);
}
