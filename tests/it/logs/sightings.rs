use super::*;

/// Returns a query that was made this many days ago, and its time.
fn old_query(days: i64, client: &str, name: &str) -> (String, String) {
    let second = jiff::Timestamp::now().as_second() - days * 86_400;
    (format!("[{second}] {}", query(client, name)), jiff::Timestamp::from_second(second).unwrap().to_string())
}

#[test]
fn five_hundred_queries_are_at_most_two_events_for_the_sinks_that_ask_for_them() {
    let site = site_listing("bad.example", &[EVENTS, DNS_LOG]);
    let _daemon = site.daemon();
    append(&site, "log/dns.log", &query("10.0.0.5", "www.bad.example"));
    eventually("the first event comes unasked", || !sighting_events(&site).is_empty());
    for _ in 1..500 {
        append(&site, "log/dns.log", &query("10.0.0.5", "www.bad.example"));
    }
    site.sync();
    let events = sighting_events(&site);
    let summary =
        |event: &Value| json!([event["action"], event["record"]["count"], event["record"]["retro"]]);
    assert_eq!(
        Vec::from_iter(events.iter().map(summary)),
        [json!(["added", 1, null]), json!(["updated", 500, null])]
    );
    assert_eq!(events[1]["sources"], json!(["feed"]));
    assert_eq!(distinct(&site.events(), "kind"), ["indicator".to_owned()].into());
    site.run(&["explain", "bad.example"]).says("10.0.0.5 contacted www.bad.example 500 times");
}

#[test]
fn a_new_indicator_finds_an_earlier_contact_once() {
    for is_running in [true, false] {
        let site = site_listing("bad.example", &[DNS_LOG]);
        let _daemon = is_running.then(|| site.daemon());
        let (line, time) = old_query(9, "10.0.0.5", "cdn.later.example");
        let too_old = old_query(31, "10.0.0.6", "later.example").0;
        let connection = "IN=a OUT=b SRC=10.0.0.7 DST=198.51.100.7\n";
        append(
            &site,
            "log/dns.log",
            &[&too_old, &line, connection, &query("10.0.0.8", "notlater.example")].concat(),
        );
        site.sync();
        assert_eq!(counts(&site), json!({}));
        site.run(&["explain", "later.example"]).says("10.0.0.5 had 1 contact with cdn.later.example");

        site.write("feed.txt", "bad.example\nlater.example\n198.51.100.0/24\n");
        site.sync();
        site.sync();
        assert_eq!(
            counts(&site),
            json!({"domain:later.example:10.0.0.5": 1, "ipv4:198.51.100.0/24:10.0.0.7": 1})
        );
        let events = sighting_events(&site);
        assert_eq!(Vec::from_iter(events.iter().map(|event| &event["record"]["retro"])), [true, true]);
        assert!(events.iter().any(|event| event["record"]["first_seen"] == time), "{events:?}");
    }
}

#[test]
fn a_log_that_remembers_nothing_stores_no_contact_and_forgets_those_it_had() {
    let site = site_listing("bad.example", &[DNS_LOG]);
    let is_on_disk = |text: &str| {
        let files = files_in(&site.path("state"));
        files.iter().any(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).contains(text))
    };
    append(&site, "log/dns.log", &query("10.0.0.77", "private.example"));
    site.sync();
    assert!(is_on_disk("10.0.0.77"));

    site.configure_without_api(&[&local_source("feed"), SIGHTINGS, DNS_LOG, "remember = '0s'"]);
    append(
        &site,
        "log/dns.log",
        &(query("10.0.0.78", "private.example") + &query("10.0.0.5", "bad.example")),
    );
    site.sync();
    assert!(!is_on_disk("10.0.0.77") && !is_on_disk("10.0.0.78"));
    site.write("feed.txt", "bad.example\nprivate.example\n");
    site.sync();
    assert_eq!(counts(&site), json!({"domain:bad.example:10.0.0.5": 1}));
}

#[test]
fn the_oldest_contacts_are_forgotten_to_stay_within_the_size() {
    let site = site_listing("bad.example", &[DNS_LOG, "max_size = '1MB'"]);
    let contacts = |days: i64| {
        (0..15_000).map(move |n| {
            old_query(
                days,
                "10.0.0.5",
                &format!("a-label-that-is-stored-for-each-contact.{n}.day{days}.example"),
            )
            .0
        })
    };
    append(&site, "log/dns.log", &String::from_iter(contacts(2).chain(contacts(1))));
    append(&site, "log/dns.log", &query("10.0.0.5", "newest.example"));
    site.sync();
    site.run(&["status"]).says("early, to stay within `max_size`");
    assert_eq!(site.json(&["explain", "day2.example"])["contacts"], json!([]));
    assert_eq!(site.json(&["explain", "newest.example"])["contacts"][0]["count"], 1);
}

#[test]
fn a_connection_from_an_indicator_is_marked_as_inbound() {
    let site = site_listing("192.0.2.7", &[DNS_LOG]);
    append(&site, "log/dns.log", "accept IN=a OUT= SRC=192.0.2.7 DST=10.0.0.1\n");
    site.sync();
    assert_eq!(sighting_events(&site)[0]["record"]["inbound"], true);
    site.run(&["explain", "192.0.2.7"]).says("10.0.0.1 was contacted by 192.0.2.7 once, and got through");
    site.run(&["match", "log/dns.log"]).says("1 contact, 1 inbound, 1 got through");
}

#[test]
fn a_session_is_one_contact_whatever_comes_between_its_first_line_and_its_last() {
    let site = site_listing("192.0.2.7", &[DNS_LOG]);
    append(&site, "log/dns.log", "sshd[9]: Accepted publickey for ann from 192.0.2.7 port 4711 ssh2\n");
    site.sync();
    let others = (0..60_000).map(|number| query("10.0.0.5", &format!("{number}.example")));
    append(&site, "log/dns.log", &String::from_iter(others));
    site.sync();
    append(&site, "log/dns.log", "sshd[9]: Disconnected from user ann 192.0.2.7 port 4711\n");
    site.sync();
    assert_eq!(counts(&site), json!({"ipv4:192.0.2.7:-": 1}));

    append(&site, "log/dns.log", "sshd[11]: Accepted publickey for ann from 192.0.2.7 port 4712 ssh2\n");
    site.sync();
    assert_eq!(counts(&site), json!({"ipv4:192.0.2.7:-": 2}));
}

#[test]
fn an_allowed_value_makes_no_sighting() {
    let site = site_listing("bad.example", &[DNS_LOG]);
    site.run(&["allow", "shop.bad.example"]).exits(0);
    append(
        &site,
        "log/dns.log",
        &(query("10.0.0.5", "shop.bad.example") + &query("10.0.0.6", "bad.example")),
    );
    site.sync();
    assert_eq!(counts(&site), json!({"domain:bad.example:10.0.0.6": 1}));
}
