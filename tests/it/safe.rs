//! Defaults that must not cut the site off. `consumers::dependencies` has the cases that need a kernel or a resolver.

use serde_json::json;

use crate::support::*;

fn zone(site: &Site) -> Vec<String> {
    site.list().split_off(3)
}

fn site_with_zone(feeds: &[(&str, &str, &str)]) -> Site {
    let sources: String =
        feeds.iter().map(|(name, keys, _)| format!("{}{keys}\n", local_source(name))).collect();
    let site = Site::without_api(&[&sources, LIST, "format = 'rpz'"]);
    feeds.iter().for_each(|(name, _, text)| site.write(&format!("{name}.txt"), text));
    site.sync();
    site
}

fn is_blocked(site: &Site, value: &str) -> bool {
    site.json(&["explain", value])["verdict"] == "blocked"
}

#[test]
fn a_zone_takes_addresses_only_if_its_filter_names_them() {
    let site = site_with_zone(&[("own", "", "192.0.2.1\nbad.example\n")]);
    assert_eq!(zone(&site), ["bad.example CNAME .", "*.bad.example CNAME ."]);
    site.write("iocsync.toml", site.read("iocsync.toml") + "filter.types = ['ipv4']");
    site.sync();
    assert_eq!(zone(&site), ["32.1.2.0.192.rpz-ip CNAME ."]);
}

#[test]
fn allowed_and_protected_names_are_passthru_rules_and_other_formats_say_what_they_cannot_do() {
    let site = site_with_zone(&[("own", "", "bad.example\n")]);
    let more = "[sinks.hosts]\ntype = 'blocklist'\nformat = 'hosts'\npath = 'hosts'\n[protect]\nentries = ['ours.example']";
    site.write("iocsync.toml", site.read("iocsync.toml") + more);
    site.run(&["allow", "shop.example"])
        .exits(0)
        .says("is an alias of a listed name, hosts cannot make an exception");
    for name in ["shop.example", "*.shop.example", "ours.example"] {
        assert!(zone(&site).contains(&format!("{name} CNAME rpz-passthru.")), "{name}");
    }
}

#[test]
fn an_inbound_only_name_is_in_no_zone_unless_another_source_lists_it() {
    let site = site_with_zone(&[
        ("scanners", "direction = 'inbound'", "scanner.example\nboth.example\n"),
        ("tagged", "tags = ['direction:inbound']", "tagged.example\n"),
        ("other", "", "both.example\n"),
    ]);
    assert_eq!(zone(&site), ["both.example CNAME .", "*.both.example CNAME ."]);
    site.run(&["explain", "scanner.example"]).says("only for the other direction");
    assert!(!site.run(&["export", "--format", "hosts"]).stdout.contains("scanner"));
    site.write("other.txt", "both.example\nscanner.example\n");
    site.sync();
    assert!(is_blocked(&site, "scanner.example"));
}

#[test]
fn a_name_from_a_hosts_file_is_exact_unless_the_source_or_another_says_otherwise() {
    let site = site_with_zone(&[
        ("hosts", "", "0.0.0.0 exact.example\n0.0.0.0 shared.example\n"),
        ("wide", "subdomains = true", "0.0.0.0 wide.example\n"),
        ("narrow", "subdomains = false", "narrow.example\n"),
        ("other", "", "shared.example\n"),
    ]);
    for (name, covers_subdomains) in [("exact", false), ("narrow", false), ("wide", true), ("shared", true)] {
        assert!(is_blocked(&site, &format!("{name}.example")));
        assert_eq!(is_blocked(&site, &format!("www.{name}.example")), covers_subdomains, "{name}");
        assert_eq!(zone(&site).contains(&format!("*.{name}.example CNAME .")), covers_subdomains, "{name}");
    }
    site.write("other.txt", "exact.example\n");
    site.sync();
    assert!(is_blocked(&site, "www.exact.example") && !is_blocked(&site, "www.shared.example"));
}

#[test]
fn a_feeds_exception_cuts_a_hole_in_its_own_names_only() {
    const ADS: &str = "||ads.example^\n||cdn.wide.example^\n@@||ok.ads.example^\n@@||ok.cdn.wide.example^\n";
    let site = site_with_zone(&[("ads", "", ADS), ("other", "", "wide.example\n")]);
    assert!(zone(&site).contains(&"ok.ads.example CNAME rpz-passthru.".into()));
    let blocked = ["x.ads.example", "ok.ads.example", "x.ok.ads.example", "ok.cdn.wide.example"]
        .map(|name| is_blocked(&site, name));
    assert_eq!(blocked, [true, false, false, true]);
    site.write("other.txt", "wide.example\nads.example\n");
    site.sync();
    assert!(is_blocked(&site, "ok.ads.example"));
    site.write("other.txt", "wide.example\n");
    site.write("ads.txt", ADS.replace("@@||ok.ads", "@@||fine.ads"));
    site.sync();
    assert!(is_blocked(&site, "ok.ads.example") && !is_blocked(&site, "fine.ads.example"));
}

#[test]
fn a_wide_range_with_host_bits_is_refused_with_its_likely_meaning() {
    const HINT: &str = "you probably mean 81.2.69.0/24 or a part of it";
    let own = local_source("own");
    for protect in ["entries = ['81.2.69.0/2']", "files = ['ours.txt']"] {
        let site = Site::without_api(&[&own, "[protect]", protect]);
        site.write("ours.txt", "81.2.69.0/2 # our office\n");
        site.run(&["check"]).exits(78).says(HINT);
    }
    let site = Site::without_api(&[&own, "[protect]\nentries = ['81.2.69.7/24', '64.0.0.0/2']"]);
    site.write("own.txt", "");
    site.run(&["check"]).exits(0);
    site.run(&["allow", "81.2.69.0/2"]).exits(2).says(HINT);
}

#[test]
fn block_does_not_cut_the_callers_own_session_unasked() {
    let mut site = Site::without_api(&[&local_source("own"), LIST]);
    site.write("own.txt", "bad.example\n");
    site.sync();
    site.environment.push(("SSH_CONNECTION", "203.0.113.9 50000 192.0.2.1 22".into()));
    site.run(&["block", "203.0.113.0/24"]).exits(1).says("logged in by SSH from 203.0.113.9");
    site.run(&["block", "203.0.113.10"]).exits(0);
    site.run(&["block", "203.0.113.9", "--yes"]).exits(0);
}

#[test]
fn a_daemon_starts_on_the_last_working_config_and_reports_the_typo() {
    for (file, typo) in [("iocsync.toml", "[sinks.oops"), ("ours.txt", "not an entry")] {
        let site = Site::without_api(&[&local_source("own"), LIST, "[protect]\nfiles = ['ours.txt']"]);
        site.write("own.txt", names(0..2));
        site.write("ours.txt", names(0..1));
        site.daemon().end(nix::sys::signal::Signal::SIGTERM);
        let good = site.read(file);
        site.write(file, format!("{good}{typo}\n"));
        site.write("own.txt", names(0..3));
        let daemon = site.daemon();
        daemon.says("starting on the last working settings");
        eventually("the list is kept up to date", || site.list() == ["host1.example", "host2.example"]);
        site.run(&["status"]).exits(1).says("runs on the old settings").says(file);
        site.write(file, good);
        eventually("the problem ends", || site.json(&["status"])["problems"] == json!([]));
    }
}

#[test]
fn an_inbound_feed_does_not_widen_a_name_in_a_resolvers_list() {
    let scanners = local_source("scanners") + "direction = 'inbound'";
    let site = Site::without_api(&[&local_source("hosts"), &scanners, LIST, "format = 'rpz'"]);
    site.write("hosts.txt", "0.0.0.0 a.example\n");
    site.write("scanners.txt", "a.example\n");
    site.sync();
    assert!(site.read("out/list.txt").ends_with("localhost.\na.example CNAME .\n"));
}
