//! `status` and `explain` say only what has been seen.

use std::net::TcpListener;

use nix::sys::signal::Signal;

use crate::support::receivers::{Behaviour, Protocol, Receiver};
use crate::support::web::{Web, reply};
use crate::support::*;

fn syslog(address: impl std::fmt::Display) -> String {
    format!("[sinks.siem]\ntype = 'syslog'\naddress = '{address}'")
}

fn state(site: &Site, table: &str, name: &str) -> String {
    site.json(&["status"])[table][name]["state"].as_str().unwrap().into()
}

#[test]
fn an_idle_receiver_that_has_died_is_found_at_the_next_start() {
    let listener = TcpListener::bind((own_address(), 0)).unwrap();
    let address = format!("tcp://{}", listener.local_addr().unwrap());
    let site = Site::without_api(&[&local_source("feed"), LIST, &syslog(address), "confirm = false"]);
    site.write("feed.txt", names(0..2));
    site.sync();
    site.sync();
    site.run(&["status"]).exits(0).says("answered a probe");
    drop(listener);
    site.run(&["once"]).exits(1).says("cannot connect");
    let mut daemon = site.daemon();
    daemon.says("cannot connect");
    daemon.end(Signal::SIGTERM);
    site.run(&["status"]).exits(1).says("sink siem: cannot connect");
}

#[test]
fn a_probe_sends_no_event_and_udp_is_unconfirmed_without_being_a_problem() {
    let (hook, udp) =
        (Receiver::start(Protocol::Webhook), std::net::UdpSocket::bind((own_address(), 0)).unwrap());
    let webhook = format!("[sinks.hook]\ntype = 'webhook'\nurl = 'http://{}/'", hook.address);
    let site = Site::without_api(&[
        &local_source("feed"),
        &webhook,
        &syslog(format!("udp://{}", udp.local_addr().unwrap())),
    ]);
    site.write("feed.txt", names(0..1));
    for _ in 0..3 {
        site.sync();
    }
    assert_eq!(hook.inbox().messages.len(), 1);
    site.run(&["status"]).exits(0).says("UDP has no acknowledgements");
    assert_eq!([state(&site, "sinks", "hook"), state(&site, "sinks", "siem")], ["ok", "unconfirmed"]);
    hook.set_behaviour(Behaviour::Down);
    site.run(&["once"]).exits(1);
    assert_eq!(state(&site, "sinks", "hook"), "failing");
}

#[test]
fn a_receiver_that_is_down_still_has_what_it_was_last_sent() {
    let siem = Receiver::start(Protocol::Syslog);
    let site = Site::without_api(&[&local_source("feed"), LIST, &syslog(format!("tcp://{}", siem.address))]);
    site.write("feed.txt", names(0..3));
    site.sync();
    siem.set_behaviour(Behaviour::Down);
    site.write("feed.txt", names(1..4));
    site.run(&["once"]).exits(1);
    site.run(&["allow", "host1.example"]);
    for (name, has_it) in [("host0.example", true), ("host1.example", true), ("host3.example", false)] {
        assert_eq!(site.json(&["explain", name])["sinks"]["siem"]["present"], has_it, "{name}");
    }
    site.run(&["explain", "host1.example"])
        .says("still has it as active")
        .says("But it was sent as active to siem");
}

#[test]
fn a_source_that_no_output_takes_is_a_problem_and_one_that_is_mostly_kept_out_says_so() {
    let source = |confidence| format!("{}confidence = '{confidence}'", local_source("feed"));
    let site = Site::without_api(&[&source("low"), LIST]);
    site.write("feed.txt", names(0..1500));
    site.run(&["once"]).exits(0).says("no sink takes any of its entries: list asks for");
    site.run(&["status"]).exits(1).says("confidence");
    assert_eq!(state(&site, "sources", "feed"), "unused");

    site.configure_without_api(&[&source("low"), LIST, EVENTS]);
    site.sync();
    site.run(&["status"]).exits(0).says("no list takes any of its entries");

    let site = Site::without_api(&[&source("high"), LIST]);
    site.write("feed.txt", "10.1.0.1\n10.2.0.1\n10.3.0.1\n203.0.113.9\n");
    site.sync();
    site.run(&["status"]).exits(0).says("about 75% of its entries are in no list: they are protected");
}

#[test]
fn a_list_is_in_force_only_if_its_file_is_in_place_and_it_was_applied_in_this_boot() {
    let site = Site::without_api(&[&local_source("feed"), LIST, "apply = ['true']"]);
    site.write("feed.txt", names(0..2));
    site.sync();
    site.write("out/list.txt", site.read("out/list.txt"));
    site.run(&["status"]).exits(0).says("applied or verified in this boot");
    site.write("out/list.txt", "other.example\n");
    site.run(&["status"]).exits(1).says("its file has been deleted or changed");
    site.sync();
    let reboot = "UPDATE sinks SET checkpoint = json_set(checkpoint, '$.applied_in', 'another boot')";
    site.database().execute(reboot, []).unwrap();
    site.run(&["status"]).exits(1).says("it has not been applied since the machine started");
    site.run(&["explain", "host0.example"]).says("Unknown: host0.example may or may not be blocked");
    site.run(&["explain", "other.example"]).says("Not blocked");
    site.sync();
    site.run(&["status"]).exits(0);
    site.run(&["explain", "host0.example"]).says("Blocked");
}

#[test]
fn a_silent_log_and_a_client_that_has_stopped_fetching_are_problems() {
    let site = Site::without_api(&[&local_source("feed"), LIST, "[logs.dns]\npath = 'dns.log'"]);
    site.write("feed.txt", names(0..2));
    site.write("dns.log", "dnsmasq[1]: query[A] fine.example from 10.0.0.5\n");
    site.sync();
    assert_eq!(state(&site, "logs", "dns"), "ok");
    let logs = rusqlite::Connection::open(site.path("state/sightings.db")).unwrap();
    logs.execute(
        "UPDATE logs SET status = json_set(status, '$.last_understood', '2026-01-01T00:00:00Z')",
        [],
    )
    .unwrap();
    site.run(&["status"]).exits(1).says("log dns: silent");
    site.write("dns.log", site.read("dns.log").repeat(2));
    site.sync();
    site.run(&["status"]).exits(0);

    let hourly = "INSERT INTO fetches (sink, client, first, last, count)
                  VALUES ('list', '10.0.0.9', (unixepoch() - 86400) * 1000000, (unixepoch() - 14400) * 1000000, 21)";
    site.database().execute(hourly, []).unwrap();
    site.run(&["status"]).exits(1).says("10.0.0.9 stopped fetching it 4h");
    site.run(&["approve", "list"]).exits(0);
    site.run(&["status"]).exits(0);
}

#[test]
fn one_outage_of_many_feeds_is_one_problem_and_one_health_event() {
    let web = Web::serving(&names(0..2));
    let sources: String = (0..30)
        .map(|number| web.source(&format!("feed{number}"), "list", &format!("/{number}")) + "\n")
        .collect();
    let site = Site::without_api(&[&sources, LIST, EVENTS, "filter.kinds = ['health']"]);
    site.sync();
    web.answer_with(|_| reply(503, &[], ""));
    site.run(&["once"]).exits(1);
    let status = site.json(&["status"]);
    assert_eq!(status["problems"].as_array().unwrap().len(), 1, "{status}");
    assert_eq!(status["problem_details"][0]["parts"].as_array().unwrap().len(), 30);
    web.serve(&names(0..2));
    site.run(&["once"]).exits(0);
    let actions = Vec::from_iter(site.events().iter().map(|event| event["action"].clone()));
    assert_eq!(actions, ["added", "removed"]);
}

#[test]
fn a_block_that_ends_while_nothing_runs_is_a_problem() {
    let site = Site::without_api(&[&local_source("feed"), LIST]);
    site.write("feed.txt", names(0..2));
    site.sync();
    site.run(&["block", "brief.example", "--for", "2s"]).exits(0);
    eventually("status tells", || {
        site.run(&["status"]).stdout.contains("a block has ended, and nothing is running")
    });
    site.sync();
    site.run(&["status"]).exits(0);
}

#[test]
#[ignore = "needs root"]
fn without_a_daemon_status_runs_verify_itself() {
    let site = Site::without_api(&[
        &local_source("feed"),
        LIST,
        "apply = ['touch', 'loaded']\nverify = ['test', '-e', 'loaded']",
    ]);
    site.write("feed.txt", names(0..2));
    site.sync();
    site.run(&["status"]).exits(0);
    std::fs::remove_file(site.path("loaded")).unwrap();
    site.run(&["status"]).exits(1).says("its `verify` fails");
    site.run(&["explain", "host0.example"]).says("Unknown");
}
