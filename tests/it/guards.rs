//! What the guards hold, and what they let through.

use std::io::Write;

use crate::support::feed_server::FeedServer;
use crate::support::*;

const PROTECT: &str = "[protect]\nfiles = ['ours.txt']";

fn wide_ranges(count: usize) -> String {
    (0..count).map(|number| format!("{}.{}.0.0/12\n", 20 + number / 16, number % 16 * 16)).collect()
}

/// Syncs `good` and then `bad`, which must be held whole. The hold must end when the feed recovers.
#[track_caller]
fn assert_held(sinks: &[&str], good: &str, bad: &str, message: &str) {
    let server = FeedServer::start(good);
    let site = Site::new(&[&[&server.source, EVENTS], sinks].concat());
    site.sync();
    let list = site.list();
    server.serve(bad);
    site.run(&["once"]).exits(1).says(message);
    site.run(&["status"]).exits(1).says("Meanwhile, the sinks keep");
    assert_eq!(site.list(), list);
    server.serve(good);
    assert_eq!(site.sync(), [""; 0]);
}

#[test]
fn a_flood_of_ranges_and_a_mistyped_range_are_held_and_the_fix_is_not() {
    let good = addresses(0..50);
    assert_held(
        &[LIST],
        &good,
        &(good.clone() + &wide_ranges(1424)),
        "% of IPv4, which is beyond `max_coverage`",
    );
    assert_held(
        &[LIST],
        &good,
        &(good.clone() + "45.1.2.3-145.1.2.9\n"),
        "the source covers would grow from 50",
    );
    assert_held(&[], &good, &(good.clone() + "2a0e::/28\n"), "the source covers would grow from 0");
}

#[test]
fn a_first_poll_is_held_for_a_mistyped_range_or_for_coverage_but_not_for_its_size() {
    for (feed, code) in [("45.1.2.3-145.1.2.9\n".to_owned(), 1), (wide_ranges(100), 1), (wide_ranges(20), 0)]
    {
        let site = Site::new(&[&local_source("own"), LIST]);
        site.write("own.txt", feed);
        site.run(&["once"]).exits(code);
        assert_eq!(site.list().is_empty(), code == 1);
    }
}

#[test]
fn an_approved_flood_reaches_the_list_and_going_back_is_not_held() {
    for name in ["own", "list"] {
        let site = Site::new(&[&local_source("own"), LIST]);
        site.write("own.txt", addresses(0..50));
        site.sync();
        site.write("own.txt", addresses(0..50) + &wide_ranges(100));
        site.run(&["once"]).exits(1);
        site.run(&["approve", name, "--dry-run"]).exits(0).says("add ipv4:20.0.0.0/12");
        site.run(&["approve", name]).exits(0);
        assert!(site.list().len() > 50);
        site.sync();
        site.write("own.txt", addresses(0..50));
        site.sync();
        assert_eq!(site.list().len(), 50);
    }
}

#[test]
fn a_feed_that_would_empty_an_output_is_held_for_lists_and_stream_sinks_alike() {
    let stream = "[sinks.fw]\ntype = 'file'\npath = 'out/fw.jsonl'\nfilter = { min_confidence = 'medium' }";
    let graded =
        |grade: &str| format!("value,confidence\n{}", names(0..60).replace('\n', &format!(",{grade}\n")));
    for sink in [LIST, stream] {
        assert_held(&[sink], &(addresses(0..100) + &names(0..120)), &names(0..120), "the addresses in ");
        assert_held(&[sink], &graded("high"), &graded("low"), "holding 60 regrades");
    }
}

#[test]
fn a_fall_of_two_fifths_a_poll_is_held_at_the_second_step() {
    let server = FeedServer::start(&names(0..1000));
    let site = Site::new(&[&server.source, LIST]);
    for (size, code) in [(1000, 0), (600, 0), (360, 1), (216, 1), (12, 1)] {
        server.serve(&names(0..size));
        site.run(&["once"]).exits(code);
    }
    assert_eq!(site.list().len(), 600);
}

#[test]
fn ordinary_changes_are_not_held() {
    let server = FeedServer::start(&names(0..100));
    let site = Site::new(&[&server.source, &local_source("own"), LIST]);
    site.write("own.txt", "only.example\n");
    site.sync();
    site.write("own.txt", "");
    server.serve(&names(100..200));
    site.sync();
    assert_eq!(site.list(), Vec::from_iter(names(100..200).lines()));
}

#[test]
fn losing_one_sources_addresses_is_not_held_while_another_fills_the_list() {
    let site = Site::new(&[&local_source("own"), &local_source("large"), LIST]);
    site.write("own.txt", addresses(0..30) + &names(0..100));
    site.write("large.txt", addresses(30..100));
    site.sync();
    site.write("own.txt", names(0..100));
    site.sync();
    site.write("large.txt", names(0..70));
    site.run(&["once"]).exits(1).says("the addresses in list would shrink from 70 to 0");
}

#[test]
fn a_filter_with_a_typo_is_held_until_it_is_undone_approved_or_old() {
    let own = local_source("own") + "tags = ['c2']";
    let site = Site::new(&[]);
    let configure = |tag: &str, guard: &str| {
        let filter = format!("filter = {{ tags = ['{tag}'] }}");
        site.configure(&[&own, LIST, &filter, EVENTS, &filter, guard]);
    };
    site.write("own.txt", names(0..30));
    configure("c2", "");
    site.sync();
    configure("c3", "");
    site.run(&["once", "--dry-run"]).says("sink list: would be held");
    site.run(&["once"]).exits(1).says("sink list: held, because the edit").says("sink events: held");
    assert_eq!((site.list().len(), site.new_events().len()), (30, 0));
    site.run(&["allow", "host0.example"]).exits(0);
    assert_eq!((site.list().len(), site.new_events().len()), (29, 1));
    configure("c2", "");
    assert_eq!(site.sync().len(), 0);

    configure("c3", "");
    site.run(&["once"]).exits(1);
    site.run(&["approve", "list", "--dry-run"]).exits(0).says("- host1.example");
    site.run(&["approve", "list"]).exits(0);
    assert_eq!((site.list().len(), site.new_events().len()), (0, 0));
    configure("c3", "[guard]\nhold = '1ms'");
    assert_eq!(site.sync().len(), 30);
}

#[test]
fn an_edit_that_floods_a_list_is_held_until_its_limit_allows_it() {
    let site = Site::new(&[&local_source("own"), LIST]);
    site.write("own.txt", "0.0.0.0/2\n192.0.2.1\n");
    site.sync();
    let unprotected = "[protect]\ndisable = ['wide-prefixes']";
    site.configure(&[&local_source("own"), LIST, unprotected]);
    site.run(&["once"]).exits(1).says("sink list: held, because list would cover 2");
    assert_eq!(site.list(), ["192.0.2.1"]);
    site.configure(&[&local_source("own"), LIST, "max_coverage = '30%'", unprotected]);
    site.sync();
    assert!(site.list().len() > 1);
}

#[test]
fn a_ranking_in_place_of_a_feed_is_held_unless_the_source_blocks_such_names_on_purpose() {
    let popular = "adnxs.com criteo.com taboola.com outbrain.com pubmatic.com rubiconproject.com openx.net \
                   casalemedia.com scorecardresearch.com adsrvr.org demdex.net"
        .replace(' ', "\n")
        + "\n";
    assert_held(&[LIST], &names(0..50), &(names(0..52) + &popular), "11 of its 13 new values are popular");

    let other = "[sinks.other]\ntype = 'blocklist'\npath = 'out/other.txt'";
    let off = "disable_protection = ['popular']";
    let site = Site::new(&[&local_source("ads"), LIST]);
    site.write("ads.txt", &popular);
    site.run(&["once"]).exits(1).says("wrong feed");
    site.configure(&[&local_source("ads"), off, LIST, "format = 'dnsmasq'"]);
    site.sync();
    assert_eq!(site.list().len(), 11, "no popular name beneath them is exempt");
    site.configure(&[&local_source("ads"), LIST, "format = 'dnsmasq'", off, other]);
    site.sync();
    assert_eq!((site.list().len(), site.lines("out/other.txt").len()), (11, 0));
}

#[test]
fn prose_is_a_bad_reply_and_never_blocks_the_host_that_it_names() {
    let server = FeedServer::start("");
    let site = Site::new(&[&server.source, LIST]);
    for prose in [
        "feeds.vendor.example is temporarily unavailable",
        "Sorry!\nfeeds.vendor.example, our server, is down for maintenance.\n",
        "203.0.113.9 has exceeded its quota\n",
    ] {
        server.serve(prose);
        site.run(&["once"]).exits(1).says("reads as a message, not a list");
        assert_eq!(site.list().len(), 0);
    }
    server.serve("203.0.113.9 ssh brute force\nbad.example # is down now\n");
    site.sync();
    assert_eq!(site.list().len(), 2);
}

#[test]
fn a_reply_that_is_cut_inside_a_value_never_blocks_the_start_of_that_value() {
    let cut = "192.0.2.1\n203.0.113.14";
    let server = FeedServer::start("");
    let site = Site::new(&[&server.source, LIST]);
    server.serve_without_length(cut);
    site.run(&["once"]).exits(0).says("it may be cut short");
    assert_eq!(site.list(), ["192.0.2.1"]);
    server.serve_without_length(&format!("{cut}5\n"));
    site.sync();
    server.serve_without_length(cut);
    site.run(&["once"]).exits(1).says("seems to be cut short inside `203.0.113.14`");
    server.serve(cut);
    site.run(&["once"]).exits(1).says("cut short inside its last value");
    assert_eq!(site.list(), ["192.0.2.1", "203.0.113.145"]);
    server.serve(&format!("{cut}5\n198.51.100.7"));
    site.sync();
    assert_eq!(site.list().len(), 3);
}

#[test]
fn a_local_list_is_not_read_while_a_slow_writer_is_inside_a_value() {
    let site = Site::new(&[&local_source("own"), LIST]);
    let mut file = std::fs::File::create(site.path("own.txt")).unwrap();
    file.write_all(b"192.0.2.1\n203.0.113.14").unwrap();
    site.run(&["once"]).exits(1).says("is still being written");
    assert_eq!(site.list().len(), 0);
    file.write_all(b"5").unwrap();
    drop(file);
    eventually("no child process of another test has the file open", || site.run(&["once"]).code == Some(0));
    assert_eq!(site.list(), ["192.0.2.1", "203.0.113.145"]);
}

#[test]
fn a_protection_file_that_shrinks_stays_in_force_across_restarts_until_it_is_approved() {
    for sinks in [[LIST, PROTECT], [LIST, "protect = ['ours.txt']"]] {
        let site = Site::new(&[&[local_source("own").as_str()], &sinks[..]].concat());
        site.write("own.txt", names(0..40));
        site.write("ours.txt", names(0..30));
        let daemon = site.daemon();
        site.sync();
        site.write("ours.txt", "host39.example\n");
        daemon.says("ours.txt is held");
        site.run(&["once"]).exits(1).says("would shrink from 30 entries to 1");
        drop(daemon);
        site.run(&["once"]).exits(1);
        assert_eq!(site.list().len(), 9);
        site.write("ours.txt", names(0..30));
        site.sync();

        let _daemon = site.daemon();
        site.write("ours.txt", "");
        site.run(&["once"]).exits(1);
        site.run(&["approve", "protect"])
            .exits(0)
            .says("shrink from 30 entries to 0")
            .says("remove domain:host0.example");
        assert_eq!(site.list().len(), 40);
        site.sync();
    }
}

#[test]
fn a_short_protection_file_is_not_taken_as_empty_while_it_is_being_written() {
    let site = Site::new(&[&local_source("own"), LIST, PROTECT]);
    site.write("own.txt", names(0..3));
    site.write("ours.txt", names(0..1));
    site.sync();
    let writer = std::fs::File::create(site.path("ours.txt")).unwrap();
    site.run(&["once"]).exits(1).says("held");
    assert_eq!(site.list(), ["host1.example", "host2.example"]);
    drop(writer);
    eventually("the empty file is accepted", || site.run(&["once"]).code == Some(0));
    assert_eq!(site.list().len(), 3);
}

#[test]
fn a_protection_file_is_held_if_it_is_blanked_or_shrinks_in_small_steps() {
    let site = Site::new(&[&local_source("own"), LIST, PROTECT]);
    site.write("own.txt", names(0..100));
    site.write("ours.txt", names(0..5));
    site.sync();
    site.write("ours.txt", "");
    site.run(&["once"]).exits(1).says("held");
    assert_eq!(site.list().len(), 95);
    for (size, exit_code) in [(100, 0), (60, 0), (36, 1)] {
        site.write("ours.txt", names(0..size));
        site.run(&["once"]).exits(exit_code);
    }
    assert_eq!(site.list().len(), 40);
}

#[test]
fn approving_a_source_leaves_a_list_held_that_an_edit_has_flooded() {
    let narrow = "max_coverage = '0.0001%'";
    let sources = local_source("own") + &local_source("wide");
    let site = Site::new(&[&sources, LIST, narrow, "filter.sources = ['own']"]);
    site.write("own.txt", addresses(0..5));
    site.write("wide.txt", "45.0.0.0/16\n");
    site.sync();
    site.configure(&[&sources, LIST, narrow]);
    site.run(&["once"]).exits(1).says("held");
    site.write("own.txt", addresses(0..5) + &wide_ranges(3));
    site.run(&["once"]).exits(1);
    let before = site.list();
    site.run(&["approve", "own"]);
    assert_eq!(site.list(), before);
}

#[test]
fn each_guard_can_be_switched_off() {
    let guard =
        "[guard]\ndisable = ['shrinking', 'flooding', 'wrong-feed', 'prose', 'cut-lines', 'protection']";
    let server = FeedServer::start(&names(0..50));
    let site = Site::new(&[&server.source, LIST, PROTECT, guard]);
    site.write("ours.txt", names(100..150));
    site.sync();
    site.write("ours.txt", "");
    let vital: String = (0..20).map(|number| format!("host{number}.microsoft.com\n")).collect();
    for feed in [String::new(), wide_ranges(100), vital, "a.example is down\n".into(), "203.0.113.14".into()]
    {
        server.serve_without_length(&feed);
        site.sync();
    }
    assert_eq!(site.list(), ["203.0.113.14"]);
}
