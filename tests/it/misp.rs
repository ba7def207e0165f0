//! The `misp` source against other publishers than the service. No MISP server runs here, so a mock stands in for one.

use serde_json::{Value, json};

use crate::support::web::{Request, Web, reply};
use crate::support::*;

fn event_id(number: usize) -> String {
    format!("00000000-0000-4000-8000-{number:012}")
}

fn attribute(name: &str) -> Value {
    json!({"type": "domain", "value": name, "to_ids": true})
}

/// Serves a feed. Each event is its age in seconds, and its names unless its file is missing.
fn feed(events: Vec<(i64, Option<Vec<&'static str>>)>, now: i64) -> impl Fn(&Request) -> Vec<u8> {
    move |request| {
        if request.target.contains("/manifest.json") {
            let entries = events
                .iter()
                .enumerate()
                .map(|(number, (age, _))| (event_id(number), json!({"timestamp": now - age})));
            return reply(200, &[], Value::Object(entries.collect()).to_string());
        }
        let number = (0..events.len()).find(|number| request.target.contains(&event_id(*number))).unwrap();
        let Some(names) = &events[number].1 else { return reply(404, &[], "") };
        let attributes: Vec<Value> = names.iter().map(|name| attribute(name)).collect();
        reply(200, &[], json!({"Event": {"info": "An event", "Attribute": attributes}}).to_string())
    }
}

#[test]
fn a_missing_event_stops_no_other_and_only_changed_events_are_fetched() {
    let now = jiff::Timestamp::now().as_second();
    let web = Web::start(feed(
        vec![(10, None), (20, Some(vec!["a.example", "both.example"])), (30, Some(vec!["both.example"]))],
        now,
    ));
    let site = Site::without_api(&[&web.source("misp", "misp", "/feed"), EVENTS]);
    assert_eq!(site.sync(), ["added domain:a.example", "added domain:both.example"]);
    site.run(&["status"]).exits(0).says(&event_id(0)).says("404");

    let earlier_requests = web.requests().len();
    web.answer_with(feed(vec![(10, Some(vec!["late.example"])), (5, Some(vec![])), (30, None)], now));
    assert_eq!(site.sync(), ["removed domain:a.example retracted", "added domain:late.example"]);
    assert_eq!(web.requests().len() - earlier_requests, 3);
    let cursor: String =
        site.database().query_row("SELECT cursor FROM sources", [], |row| row.get(0)).unwrap();
    assert!(!cursor.contains("example"), "{cursor}");
}

#[test]
fn a_server_is_searched_page_by_page_with_its_key() {
    let search = |names: Vec<&'static str>| {
        move |request: &Request| {
            if request.header("authorization") != "the-key" || request.target != "/attributes/restSearch" {
                return reply(403, &[], "");
            }
            let page =
                serde_json::from_str::<Value>(&request.body).unwrap()["page"].as_u64().unwrap() as usize;
            let attributes: Vec<Value> =
                names.iter().skip((page - 1) * 2).take(2).map(|name| attribute(name)).collect();
            reply(200, &[], json!({"response": {"Attribute": attributes}}).to_string())
        }
    };
    let web = Web::start(search(vec!["a.example", "b.example", "c.example"]));
    let site = Site::without_api(&[&web.source("misp", "misp", "/"), "key = 'the-key'", EVENTS]);
    site.run(&["check", "--online"]).exits(0).says("its search answers");
    assert_eq!(site.sync().len(), 3);
    web.answer_with(search(vec!["a.example", "c.example"]));
    assert_eq!(site.sync(), ["removed domain:b.example retracted"]);
}

#[test]
fn the_services_longer_manifest_is_read_with_its_token() {
    let web = Web::start(|request| {
        let serve = feed(vec![(10, Some(vec!["a.example"]))], jiff::Timestamp::now().as_second());
        match request.target.as_str() {
            target if target.contains("manifest") && target != "/api/misp/manifest.json?token=the-token" => {
                reply(403, &[], "")
            }
            _ => serve(request),
        }
    });
    let api = format!("site_url = '{}'", web.url("/"));
    let site = Site::new(&[&api, "[sources.misp]\ntype = 'misp'\nfeed_token = 'the-token'", EVENTS]);
    assert_eq!(site.sync(), ["added domain:a.example"]);
}
