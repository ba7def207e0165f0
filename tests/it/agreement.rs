//! `min_sources`, in lists, streams and exports.

use std::collections::BTreeSet;

use crate::support::*;

const AGREED: &str = "filter = { min_sources = 2 }";

fn site_with(parts: &[&str]) -> Site {
    let site = Site::without_api(&[&[&*local_source("a"), &local_source("b")], parts].concat());
    site.write(
        "a.txt",
        "192.0.2.1\n198.51.100.1\n198.51.100.0/24\nwww.bad.example\nboth.example\nx.github.io\n",
    );
    site.write("b.txt", "192.0.2.0/24\nbad.example\nboth.example\ngithub.io\n");
    site
}

#[test]
fn a_range_or_a_parent_in_another_source_counts_and_moves_values_in_and_out() {
    let site = site_with(&[EVENTS, AGREED, LIST, AGREED, "[sinks.all]\ntype = 'file'\npath = 'all.jsonl'"]);
    let mut events = site.sync();
    events.sort();
    assert_eq!(events, ["added domain:both.example", "added domain:www.bad.example", "added ipv4:192.0.2.1"]);
    assert_eq!(site.list(), ["192.0.2.1", "both.example", "www.bad.example"]);
    site.run(&["explain", "198.51.100.1"]).says("min_sources = 2");

    let all_events = site.lines("all.jsonl").len();
    site.write("b.txt", "198.51.100.0/25\nbad.example\nboth.example\ngithub.io\n");
    assert_eq!(
        site.sync(),
        ["removed ipv4:192.0.2.1 filtered", "added ipv4:198.51.100.0/25", "added ipv4:198.51.100.1"]
    );
    assert_eq!(site.list(), ["198.51.100.0/25", "both.example", "www.bad.example"]);
    // A sink that does not test agreement hears only of the two ranges.
    assert_eq!(site.lines("all.jsonl").len(), all_events + 2);
}

#[test]
fn agreement_is_known_to_an_export_and_to_a_sink_that_is_added_later() {
    let site = site_with(&[]);
    site.run(&["once"]).exits(0);
    let export =
        |format| site.run(&["export", "--format", format, "--filter", "{ min_sources = 2 }"]).exits(0).stdout;
    assert_eq!(export("plain"), "192.0.2.1\nboth.example\nwww.bad.example\n");
    assert_eq!(export("jsonl").lines().count(), 3);

    let sources = local_source("a") + &local_source("b");
    site.configure_without_api(&[&sources, EVENTS, AGREED]);
    assert_eq!(site.sync().len(), 3);
    site.configure_without_api(&[&sources, EVENTS]);
    let events = site.sync();
    assert!(events.len() == 6 && events.iter().all(|event| event.starts_with("added")), "{events:?}");
}

#[test]
fn check_warns_where_min_reports_does_nothing() {
    let site = site_with(&[LIST, "min_reports = 2"]);
    site.write("a.txt", "value,source_count\na.example,3\n");
    site.run(&["once"]).exits(0);
    site.run(&["check"])
        .exits(0)
        .says("none is known from b; to require that feeds agree, use `min_sources`");
}

#[test]
#[ignore = "is slow"]
fn agreement_that_follows_single_changes_is_what_an_install_without_history_finds() {
    let values = [
        "bad.example",
        "a.bad.example",
        "x.a.bad.example",
        "b.bad.example",
        "192.0.2.0/24",
        "192.0.2.0/28",
        "192.0.2.1",
        "192.0.2.200",
    ];
    let sources = local_source("a") + &local_source("b");
    let site = Site::without_api(&[&sources, EVENTS, AGREED]);
    let mut random = fastrand::Rng::with_seed(7);
    let mut listed = [BTreeSet::new(), BTreeSet::new()];
    let write_feeds = |site: &Site, listed: &[BTreeSet<&str>; 2]| {
        // In a store of this size, one change is followed without reading the rest.
        for (name, others, listed) in [("a", 0..100, &listed[0]), ("b", 100..200, &listed[1])] {
            site.write(
                &format!("{name}.txt"),
                listed.iter().fold(names(others), |text, value| text + value + "\n"),
            );
        }
    };
    for step in 0..30 {
        let (source, value) = (random.usize(..2), values[random.usize(..values.len())]);
        if !listed[source].remove(value) {
            listed[source].insert(value);
        }
        write_feeds(&site, &listed);
        site.run(&["once"]).exits(0);
        let fresh = Site::without_api(&[&sources]);
        write_feeds(&fresh, &listed);
        fresh.run(&["once"]).exits(0);
        let [followed, found] = [&site, &fresh].map(|site| {
            let export =
                site.run(&["export", "--format", "jsonl", "--filter", "{ min_sources = 2 }"]).exits(0);
            distinct(&json_lines(&export.stdout), "key")
        });
        assert_eq!(followed, found, "at step {step}, with {listed:?}");
    }
}
