//! Sources with `protects`.

use crate::support::web::{Web, reply};
use crate::support::*;

const VENDOR: &str = r#"[{"serviceArea":"Mail","urls":["*.host1.example","*.github.io"],"ips":["198.51.100.0/24"]},
    {"serviceArea":"Rented","ips":["203.0.113.0/24"]}]"#;

fn site_with(web: &Web, keys: &str) -> Site {
    let site =
        Site::without_api(&[&local_source("own"), &web.source("vendor", "list", "/"), keys, EVENTS, LIST]);
    site.write("own.txt", "host0.example\nwww.host1.example\n198.51.100.7\n203.0.113.7\ntenant.github.io\n");
    site
}

#[test]
fn the_selected_services_are_protected_and_kept_fresh() {
    let web = Web::serving(VENDOR);
    let site = site_with(&web, "preset = 'microsoft-365'\nservices = ['mail']\ninterval = '30m'");
    assert_eq!(site.sync().len(), 5);
    assert_eq!(site.list(), ["203.0.113.7", "host0.example", "tenant.github.io"]);
    site.run(&["explain", "198.51.100.7"]).says("listed by the source `vendor`");
    assert_eq!(site.json(&["status"])["sources"]["vendor"]["entries"], 3);

    let _daemon = site.daemon();
    web.serve(&VENDOR.replace("host1", "host0"));
    site.run(&["once"]).exits(0);
    assert_eq!(site.list(), ["203.0.113.7", "tenant.github.io", "www.host1.example"]);
    web.answer_with(|_| reply(500, &[], ""));
    site.run(&["once"]).exits(1);
    site.run(&["status"]).says("its old entries stay protected");
    assert_eq!(site.list().len(), 3);
}

#[test]
fn on_a_first_start_lists_wait_until_it_syncs_or_is_approved() {
    for name in ["vendor", "list", "protect"] {
        let web = Web::start(|_| reply(500, &[], ""));
        let site = site_with(&web, "protects = true");
        site.run(&["once"]).exits(1);
        assert!(!site.path("out/list.txt").exists());
        site.run(&["status"])
            .exits(1)
            .says("waits for the protection of vendor")
            .says("iocsync approve vendor");
        site.run(&["approve", name]).exits(0).says("without the protection of vendor");
        assert_eq!(site.list().len(), 5);
        web.serve(VENDOR);
        site.run(&["once"]).exits(0);
        assert_eq!(site.list(), ["host0.example", "tenant.github.io"]);
    }
}

#[test]
fn a_suspect_change_is_held_until_it_is_mended_or_approved() {
    let web = Web::serving(&names(0..50));
    let site = site_with(&web, "protects = true");
    site.sync();
    let list = site.list();
    for (feed, reason) in [
        (names(0..50) + "203.0.0.0/8\n", "it would protect all of 203.0.0.0/8"),
        (names(0..50) + "*.github.io\n", "it would protect all of github.io"),
        (names(0..500), "far more than before"),
        (String::new(), "shrink from 50 entries to 0"),
    ] {
        web.serve(&feed);
        site.run(&["once"]).exits(1).says(reason);
        assert_eq!(site.list(), list);
        web.serve(&names(0..50));
        site.run(&["once"]).exits(0);
    }
    web.serve(&names(1..10));
    site.run(&["once"]).exits(1);
    site.run(&["approve", "protect"]).exits(0).says("remove domain:host0.example");
    assert!(site.list().contains(&"host0.example".into()));
    site.run(&["once"]).exits(0);
}

#[test]
fn a_source_can_be_renamed_or_change_its_role() {
    let web = Web::serving(&names(0..50));
    let site = site_with(&web, "");
    site.sync();
    assert_eq!(site.list().len(), 54);
    let configure = |name, keys| {
        site.configure_without_api(&[
            &local_source("own"),
            &web.source(name, "list", "/"),
            keys,
            EVENTS,
            LIST,
        ]);
    };
    configure("vendor", "protects = true");
    site.sync();
    assert_eq!(site.list().len(), 3);
    configure("cloud", "protects = true\nrenamed_from = 'vendor'");
    assert_eq!(site.sync(), [""; 0]);
    configure("cloud", "");
    site.run(&["once"]).exits(1).says("protection: held");
    assert_eq!(site.list().len(), 3);
    site.run(&["approve", "protect"]).exits(0);
    assert_eq!(site.list().len(), 54);
}

#[test]
fn a_vendors_file_can_be_a_protection_file() {
    let site = Site::without_api(&[&local_source("own"), "[protect]\nfiles = ['vendor.json']", LIST]);
    site.write("own.txt", "198.51.100.7\na.example\n");
    site.write("vendor.json", VENDOR);
    site.run(&["once"]).exits(0);
    assert_eq!(site.list(), ["a.example"]);
}

#[test]
fn the_guard_judges_the_poll_after_an_approved_first_one() {
    let web = Web::serving(&(names(0..50) + "203.0.0.0/8\n"));
    let site = site_with(&web, "protects = true");
    site.run(&["once"]).exits(1);
    site.run(&["approve", "vendor"]).exits(0);
    assert_eq!(site.list(), ["198.51.100.7", "tenant.github.io"]);
    web.serve(&names(0..1));
    site.run(&["once"]).exits(1).says("shrink from 51 entries to 1");
}
