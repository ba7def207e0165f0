//! The budget, the three kinds of 429, credentials, proxies and trust.

use std::sync::atomic::Ordering;

use crate::support::*;
use iocsync::sim::{Fault, Switches, Tier};

#[test]
#[ignore = "is slow"]
fn once_in_a_tight_loop_never_overspends_or_touches_a_pack() {
    for switches in EVERY_SWITCH {
        let site = Site::on(Tier::Free, switches, &[IOCS, CVES, VICTIMS]);
        site.world().pack_balance = 2000;
        let mut polls_after_noon = 0;
        for run in 0..30 {
            let polled =
                site.run(&["once", "--json"]).exits(0).json()["sources"]["iocs"]["outcome"] == "polled";
            polls_after_noon += u32::from(polled && run >= 15);
            site.world().advance(jiff::SignedDuration::from_mins(40));
        }
        let world = site.world();
        assert_eq!(world.budget_refusals, 0);
        assert_eq!(world.rate_refusals, 0);
        assert_eq!(world.pack_balance, 2000);
        assert!(world.used_today > 80, "{} {polls_after_noon}", world.used_today);
        assert!(polls_after_noon >= 3, "{} {polls_after_noon}", world.used_today);
    }
}

#[test]
fn packs_are_spent_only_when_told_to_and_a_share_is_a_cap() {
    let site = Site::on(Tier::Free, Switches::LIKELY, &[IOCS]);
    site.world().pack_balance = 2000;
    site.world().spend_elsewhere(98);
    site.run(&["once"]).exits(0).says("waiting for credits until 2026-06-02T00:00:05Z");
    site.run(&["status"]).exits(1).says("waiting for credits").says("find what else uses the key");
    site.configure(&["pack_credits_per_day = 6", IOCS]);
    for _ in 0..4 {
        site.run(&["once"]).exits(0);
    }
    assert!((1994..2000).contains(&site.world().pack_balance));

    let site = Site::on(Tier::Starter, Switches::LIKELY, &["credit_share = 0.01", IOCS]);
    for _ in 0..6 {
        site.run(&["once"]).exits(0);
    }
    assert!((3..=10).contains(&site.world().used_today));
}

#[test]
fn check_online_prints_the_plan_and_spends_nothing() {
    let site = Site::on(Tier::Free, Switches::LIKELY, &[IOCS, CVES, VICTIMS, EVENTS]);
    site.run(&["check", "--online"])
        .exits(0)
        .says("100 credits a day, 100 left")
        .says("every 1h 25m")
        .says("The plan costs 74 credits a day");
    site.configure(&[IOCS, "interval = '15m'", CVES]);
    site.world().missing_scopes.push("vulns:read");
    site.run(&["check", "--online"]).exits(1).says("stretched to 1h").says("lacks the scope `vulns:read`");
    site.world().key = Some("another".into());
    site.run(&["check", "--online"]).exits(1).says("put a valid key in");
    assert_eq!(site.world().used_today, 0);
    assert!(!site.path("state").exists());
}

#[test]
fn a_daily_429_is_a_wait_that_a_restart_remembers() {
    let site =
        Site::on(Tier::Free, Switches { me: false, budget_headers: false, ..Switches::LIKELY }, &[IOCS]);
    site.world().spend_elsewhere(100);
    for _ in 0..2 {
        site.run(&["once"]).exits(0).says("waiting for credits until 2026-06-02");
    }
    assert_eq!(site.world().budget_refusals, 1);
}

#[test]
fn a_short_429_is_sat_out_and_a_long_one_outlasts_a_restart() {
    let site = Site::new(&[IOCS, EVENTS]);
    site.feed_names(0..1);
    let faults =
        [Some(Fault::RateLimited(1)), Some(Fault::Status(502)), None, Some(Fault::RateLimited(3600))];
    site.world().next_faults.insert("/iocs/feed".into(), faults.into());
    assert_eq!(site.sync().len(), 1);
    for _ in 0..2 {
        site.run(&["once"]).exits(0).says("waiting");
    }
    assert_eq!(site.world().calls_to("/iocs/feed").len(), 4);
}

#[test]
fn a_refused_key_parks_the_source_until_the_key_file_changes() {
    let site = Site::new(&[IOCS, "interval = '100ms'", VICTIMS, EVENTS]);
    site.feed_names(0..1);
    site.world().key = Some("tc_live_new".into());
    site.world().missing_scopes.push("darkweb:read");
    let daemon = site.daemon();
    daemon.says("put a valid key in");
    eventually("it is parked", || site.json(&["status"])["sources"]["iocs"]["parked"] == true);
    assert_eq!(site.world().calls_to("/iocs/feed").len(), 1);
    site.write("api.key", "tc_live_new\n");
    eventually("the feed arrives", || site.events().len() == 1);
    daemon.says("make a key with the scope `darkweb:read`");
}

#[test]
fn bearer_tokens_have_the_least_scopes_and_are_minted_again_after_a_401() {
    let site = Site::new(&["auth = 'bearer'", IOCS, VICTIMS]);
    site.world().next_faults.insert("/iocs/feed".into(), [Some(Fault::Status(401))].into());
    site.sync();
    let scopes: Vec<_> =
        site.world().tokens.iter().map(|token| token.scopes.clone().unwrap().join(" ")).collect();
    assert_eq!(scopes, ["darkweb:read iocs:read"; 2]);

    site.world().missing_scopes.push("darkweb:read");
    let sources = &site.run(&["once", "--json"]).exits(1).json()["sources"];
    assert_eq!(sources["iocs"]["outcome"], "polled");
    assert_eq!(sources["victims"]["outcome"], "failed");
}

#[test]
#[ignore = "is slow"]
fn a_token_is_renewed_before_it_expires() {
    let site = Site::new(&["auth = 'bearer'", IOCS, "interval = '200ms'"]);
    site.world().token_seconds = Some(40);
    let _daemon = site.daemon();
    eventually("a second token is minted", || site.world().tokens.len() >= 2);
    let world = site.world();
    assert!(world.calls_to("/iocs/feed").len() > 1);
    assert!(world.calls.iter().all(|call| call.status != 401));
}

#[test]
fn an_unchanged_feed_is_asked_for_conditionally() {
    let site = Site::new(&[IOCS]);
    site.feed_names(0..50);
    for _ in 0..2 {
        site.sync();
    }
    assert_eq!(
        site.world().calls_to("/iocs/feed").iter().map(|call| call.status).collect::<Vec<_>>(),
        [200, 304]
    );
}

#[test]
fn a_private_ca_and_a_proxy_work_and_a_missing_ca_is_named() {
    let site = Site::new(&[]);
    let (front, _) = tls::relay(Some(tls::issue(&site, "127.0.0.1")), site.simulator.address);
    let (proxy, proxied) = tls::relay(None, front);
    let configure = |api: &str| {
        site.write(
            "iocsync.toml",
            site.config_text(&[api, IOCS])
                .replace(&format!("http://{}", site.simulator.address), &format!("https://{front}")),
        )
    };
    configure("");
    site.run(&["once"]).exits(1).says("not signed by a trusted CA; name a private CA in `tls.ca_file`");
    Ran::of(site.command(&["once"]).env("SSL_CERT_FILE", site.path("ca.pem"))).exits(0);
    configure("tls.ca_file = 'ca.pem'");
    site.sync();
    assert_eq!(proxied.load(Ordering::Relaxed), 0);
    Ran::of(site.command(&["once"]).env("HTTPS_PROXY", format!("http://{proxy}"))).exits(0);
    assert!(proxied.swap(0, Ordering::Relaxed) > 0);
    configure(&format!("tls.ca_file = 'ca.pem'\nproxy = 'http://{proxy}'"));
    site.sync();
    assert!(proxied.load(Ordering::Relaxed) > 0);
}
