//! Receivers that refuse events, settings or users.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use crate::support::receivers::{POISON, Protocol, Receiver};
use crate::support::web::{Web, reply};
use crate::support::*;

fn webhook(url: &str) -> String {
    format!("[sinks.hook]\ntype = 'webhook'\nurl = '{url}'")
}

#[test]
fn a_receiver_that_refuses_everything_loses_no_event() {
    let broken = Web::start(|_| reply(400, &[], "bad schema"));
    let site = Site::new(&[IOCS, &webhook(&broken.url("/"))]);
    site.feed_names(0..300);
    for _ in 0..2 {
        site.run(&["once"]).exits(1).says("refuses every event").says("bad schema");
    }
    assert!(broken.requests().len() < 30, "{}", broken.requests().len());

    let mended = Receiver::start(Protocol::Webhook);
    site.configure(&[IOCS, &webhook(&format!("http://{}/", mended.address))]);
    site.sync();
    assert_eq!(mended.inbox().messages.len(), 300);
    site.run(&["status"]).exits(0);
}

#[test]
fn a_long_run_of_bad_events_does_not_stop_the_sink_for_good() {
    let receiver = Receiver::start(Protocol::Webhook);
    let site = Site::new(&[IOCS, &webhook(&format!("http://{}/", receiver.address))]);
    site.feed((0..7).map(|number| format!("domain:{POISON}{number}.example")));
    site.feed(["domain:y.example", "domain:z.example"]);
    eventually("the good events arrive", || {
        site.run(&["once"]);
        receiver.inbox().messages.len() == 2
    });
    assert_eq!(site.json(&["status"])["sinks"]["hook"]["refused"], 7);
}

#[test]
fn good_events_that_were_refused_during_an_outage_arrive_although_the_first_is_bad() {
    let broken = Web::start(|_| reply(400, &[], ""));
    let site = Site::new(&[IOCS, &webhook(&broken.url("/"))]);
    site.feed([format!("domain:{POISON}.example")]);
    site.feed((0..20).map(|number| format!("domain:z{number}.example")));
    site.run(&["once"]).exits(1);
    let mended = Receiver::start(Protocol::Webhook);
    site.configure(&[IOCS, &webhook(&format!("http://{}/", mended.address))]);
    site.run(&["once"]);
    assert_eq!(mended.inbox().messages.len(), 20);
    assert_eq!(site.json(&["status"])["sinks"]["hook"]["refused"], 1);
}

#[test]
fn replayed_events_that_are_refused_again_do_not_hold_up_new_ones() {
    let receiver = Receiver::start(Protocol::Webhook);
    let site = Site::new(&[IOCS, &webhook(&format!("http://{}/", receiver.address))]);
    for number in 0..6 {
        site.feed([format!("domain:{POISON}{number}.example"), format!("domain:z{number}.example")]);
        site.run(&["once"]);
    }
    site.run(&["replay", "hook", "--refused"]);
    site.feed(["domain:new.example"]);
    site.run(&["once"]);
    assert_eq!(receiver.inbox().messages.len(), 7);
    assert_eq!(site.json(&["status"])["sinks"]["hook"]["refused"], 6);
}

/// Elasticsearch cannot run here, so a stand-in gives the answers that its documentation describes.
#[test]
fn elastic_is_asked_for_its_privileges_and_a_refused_replica_setting_is_left_out() {
    let has_refused = Arc::new(AtomicBool::new(false));
    let elastic = Web::start(move |request| match request.target.as_str() {
        "/_security/user/_has_privileges" => {
            let index = json!({"logs-ti_iocsync.state": {"index": true, "delete": false}});
            reply(200, &[], json!({"cluster": {"manage_index_templates": false}, "index": index}).to_string())
        }
        path if path.starts_with("/_index_template") && !has_refused.swap(true, Ordering::Relaxed) => reply(
            400,
            &[],
            "Settings [index.auto_expand_replicas] are not available when running in serverless mode",
        ),
        _ => reply(200, &[], ""),
    });
    let site = Site::new(&[
        IOCS,
        &format!("[sinks.e]\ntype = 'elasticsearch'\nurl = '{}'\napi_key = 'a-key'", elastic.url("")),
    ]);
    site.run(&["check", "--online"]).exits(1).says("lacks these privileges: manage_index_templates, delete");
    site.sync();
    assert_eq!(
        elastic.requests().iter().filter(|request| request.target.starts_with("/_index_template")).count(),
        2
    );
}

#[test]
fn taxii_takes_every_spelling_of_its_media_type() {
    let address = format!("{}:9470", own_address());
    let site = Site::new(&[IOCS, &format!("[server]\nlisten = '{address}'")]);
    let _daemon = site.daemon();
    for (accept, status) in [
        ("application/taxii+json; version=\"2.1\"", 200),
        ("text/html, Application/*;q=0.5", 200),
        ("application/taxii+json;version=2.10", 406),
        ("text/*", 406),
    ] {
        assert_eq!(
            http::send(&address, "GET /taxii2/", &[&format!("accept: {accept}")], "").status,
            status,
            "{accept}"
        );
    }
}

#[test]
fn an_rfc_3164_header_can_give_local_time() {
    let receiver = Receiver::start(Protocol::Syslog);
    let sink = format!(
        "[sinks.s]\ntype = 'syslog'\naddress = 'tcp://{}'\nprotocol = 'rfc3164'\nlocal_time = true",
        receiver.address
    );
    let mut site = Site::new(&[IOCS, EVENTS, &sink]);
    site.environment.push(("TZ", "<+0530>-5:30".into()));
    site.feed_names(0..1);
    site.sync();
    let time: jiff::Timestamp = site.events()[0]["time"].as_str().unwrap().parse().unwrap();
    let local = (time + jiff::SignedDuration::from_mins(330)).strftime(">%b %e %H:%M:%S ").to_string();
    assert!(receiver.inbox().messages[0].contains(&local), "{local}");
}
