//! How a source reaches its own publisher: credentials, TLS, proxies, and how often it asks.

use std::sync::atomic::Ordering;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::support::web::{Web, reply};
use crate::support::*;

const SECRET: &str = "s3cret-0123456789";

fn next_poll_in_minutes(site: &Site) -> i64 {
    let next: jiff::Timestamp =
        site.json(&["status"])["sources"]["feed"]["next_poll"].as_str().unwrap().parse().unwrap();
    (next.as_second() - jiff::Timestamp::now().as_second()) / 60
}

#[test]
fn credentials_go_to_their_own_origin_and_no_other() {
    let mirror = Web::serving("a.example\n");
    let elsewhere = format!("location: {}", mirror.url("/copy"));
    let web = Web::start(move |request| match request.target.as_str() {
        "/moved" => reply(302, &[&elsewhere], ""),
        _ => reply(302, &["location: /moved"], ""),
    });
    let keys = "url = { file = 'feed.url' }\nheaders = { Auth-Key = { file = 'feed.key' } }\nusername = 'us'\npassword = 'pw'";
    let site = Site::without_api(&["[sources.feed]\ntype = 'list'", keys, LIST]);
    site.write("feed.url", web.url(&format!("/{SECRET}/feed\n")));
    site.write("feed.key", "key\n");
    site.run(&["check", "--online"]).exits(0).says("Source feed can be read: 1 value as plain");
    site.run(&["once"]).exits(0);
    assert_eq!(site.list(), ["a.example"]);
    for (server, expected) in [(&web, ["key", "Basic dXM6cHc="]), (&mirror, ["", ""])] {
        assert!(!server.requests().is_empty());
        for request in server.requests() {
            assert_eq!([request.header("auth-key"), request.header("authorization")], expected);
            assert_eq!(request.header("referer"), "");
        }
    }
}

#[test]
fn a_secret_that_the_server_quotes_reaches_no_output() {
    // The second key straddles the end of what is quoted.
    let web = Web::serving(&format!("The key {SECRET} has no access{}{SECRET}\n", "!".repeat(242)));
    for keys in
        ["url = { file = 'feed.url' }".into(), format!("url = '{}'\ntoken = '{SECRET}'", web.url("/"))]
    {
        let site = Site::without_api(&["[sources.feed]\ntype = 'list'", &keys, LIST]);
        site.write("feed.url", web.url(&format!("/feed?key={SECRET}")));
        for command in [&["once"][..], &["status"], &["check", "--online"], &["preview", "feed"]] {
            let ran = site.run(command).exits(1).says("[redacted]");
            assert!(!ran.all().contains(&SECRET[..6]), "{}", ran.all());
        }
    }
}

#[test]
fn a_presets_key_goes_in_its_url_or_its_header() {
    let web = Web::serving("192.0.2.1\n");
    let in_header = format!("{}preset = 'abuseipdb'\nkey = 'one'", web.source("header", "list", "/header"));
    let in_url = format!("{}preset = 'urlhaus'\nkey = 'two'", web.source("url", "list", "/{key}/recent.csv"));
    Site::without_api(&[&in_header, &in_url]).run(&["once"]).exits(0);
    let requests = web.requests();
    assert_eq!((requests[0].header("key"), requests[1].target.as_str()), ("one", "/two/recent.csv"));
    Site::without_api(&["[sources.a]\ntype = 'list'\npreset = 'urlhaus'"])
        .run(&["check"])
        .exits(78)
        .says("needs a key");
}

#[test]
fn a_source_has_its_own_ca_pin_and_proxy() {
    let web = Web::serving("a.example\n");
    let site = Site::new(&[]);
    let (front, _) = tls::relay(Some(tls::issue(&site, "127.0.0.1")), web.address);
    let (proxy, connections) = tls::relay(None, front);
    let certificate = CertificateDer::from_pem_file(site.path("server.pem")).unwrap();
    let pin = hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &certificate));
    let run = |keys: &str| {
        site.configure_without_api(&[
            &format!("[sources.feed]\ntype = 'list'\nurl = 'https://{front}/'"),
            keys,
        ]);
        site.run(&["once"])
    };
    run("").exits(1).says(&format!("`tls.pin_sha256 = \"{pin}\"`"));
    run(&format!("tls = {{ pin_sha256 = '{pin}' }}")).exits(0);
    run(&format!("tls = {{ ca_file = 'ca.pem', pin_sha256 = '{}' }}", "0".repeat(64))).exits(1).says(&pin);
    assert_eq!(connections.load(Ordering::Relaxed), 0);
    run(&format!("tls = {{ ca_file = 'ca.pem' }}\nproxy = 'http://{proxy}'")).exits(0);
    assert_eq!(connections.load(Ordering::Relaxed), 1);
}

#[test]
fn retry_after_is_honoured_by_every_later_run() {
    let web = Web::start(|_| reply(429, &["retry-after: 3600"], ""));
    let site = Site::without_api(&[&web.source("feed", "list", "/"), "interval = '1s'"]);
    site.run(&["once"]).exits(1).says("HTTP 429");
    site.run(&["once"]).exits(1).says("not asked again until");
    site.run(&["check", "--online"]).exits(1).says("not asked again until");
    let daemon = site.daemon();
    site.run(&["once"]).says("not asked again until");
    drop(daemon);
    assert_eq!(web.requests().len(), 1);
    assert!(next_poll_in_minutes(&site) >= 50);

    let other = Web::serving("a.example\n");
    site.configure_without_api(&[&other.source("feed", "list", "/")]);
    site.run(&["once"]).exits(0).says("1 added");
}

#[test]
fn a_preset_is_not_fetched_again_within_its_interval() {
    let web = Web::start(|_| reply(401, &[], ""));
    let site = Site::without_api(&[&web.source("feed", "list", "/"), "preset = 'spamhaus-drop'", LIST]);
    site.run(&["once"]).exits(1).says("check this source's credentials");
    web.serve("198.51.100.0/24\n");
    site.run(&["once"]).exits(0);
    site.run(&["once"]).exits(0).says("not asked again until");
    assert_eq!((web.requests().len(), site.list().len()), (2, 1));
}

#[test]
fn a_refused_body_waits_for_the_interval_and_an_outage_does_not() {
    let web = Web::serving("<html>");
    let site = Site::without_api(&[&web.source("feed", "list", "/")]);
    site.run(&["once"]).exits(1);
    assert!(next_poll_in_minutes(&site) >= 50);
    web.answer_with(|_| reply(502, &[], ""));
    site.run(&["once"]).exits(1);
    assert!(next_poll_in_minutes(&site) <= 1);
}
