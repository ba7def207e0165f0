//! The console's rules of access and its answers, without a browser. `consumers::browser` has Chromium.

use std::net::TcpListener;

use serde_json::json;

use crate::server::Served;
use crate::support::http::{self, Response};
use crate::support::*;

const CLIENTS: &str = "[server.clients]\nplain.tokens = ['plain']\nfw = { tokens = ['fw'], lists = ['edl'] }\n\
    desk = { tokens = ['desk'], role = 'viewer' }\nsoar = { tokens = ['soar'], role = 'operator' }";
const REMOTE: &str = "x-forwarded-for: 192.0.2.7";

fn get(served: &Served, path: &str, headers: &[&str]) -> Response {
    http::send(&served.address, &format!("GET {path}"), headers, "")
}

fn post(served: &Served, action: &str, headers: &[&str], body: serde_json::Value) -> Response {
    let headers = [headers, &["content-type: application/json"]].concat();
    http::send(&served.address, &format!("POST /api/v1/actions/{action}"), &headers, &body.to_string())
}

#[test]
fn each_role_opens_only_its_own_pages_and_actions() {
    let served = Served::new("");
    let _daemon = served.site.daemon();
    served.site.sync();
    let statuses = |headers: &[&str]| {
        let [page, api, audit, sightings] = ["/feeds", "/api/v1/status", "/audit", "/api/v1/sightings"]
            .map(|path| get(&served, path, headers).status);
        [
            page,
            api,
            audit,
            sightings,
            post(&served, "pause", headers, json!({"target": "list", "reason": "why"})).status,
        ]
    };
    assert_eq!(statuses(&[]), [200, 200, 403, 403, 403]);
    assert_eq!(statuses(&[REMOTE]), [200, 200, 403, 403, 403]);

    served.configure(CLIENTS);
    eventually("the edit applies", || get(&served, "/", &[]).status == 401);
    for (token, expected) in [
        ("fw", [403; 5]),
        ("plain", [200, 200, 403, 403, 403]),
        ("desk", [200, 200, 200, 200, 403]),
        ("soar", [200; 5]),
    ] {
        assert_eq!(statuses(&[REMOTE, &format!("authorization: Bearer {token}")]), expected, "{token}");
    }
    let pause = |token: &str| {
        get(&served, "/api/v1/status", &[REMOTE, &format!("x-api-key: {token}")]).json()["sinks"]["list"]["pause"].take()
    };
    assert_eq!([&pause("desk")["user"], &pause("plain")["user"]], [&json!("soar"), &json!(null)]);
}

#[test]
fn a_forged_request_or_an_unknown_host_name_is_refused() {
    let served = Served::new(&format!("public = true\nhost_names = ['intel.example']\n{CLIENTS}"));
    let _daemon = served.site.daemon();
    for (host, status) in
        [("rebound.example:9470", 421), ("Intel.example:9470", 200), ("localhost", 200), ("[::1]:9470", 200)]
    {
        assert_eq!(get(&served, "/api/v1/status", &[&format!("host: {host}")]).status, status, "{host}");
    }
    for (header, status) in [
        ("sec-fetch-site: same-site", 403),
        ("origin: http://other.example", 403),
        ("origin: null", 403),
        ("origin: http://intel.example", 200),
    ] {
        let headers = ["x-api-key: soar", "host: intel.example", header];
        assert_eq!(
            post(&served, "allow", &headers, json!({"target": "a.example", "reason": "why"})).status,
            status,
            "{header}"
        );
    }
}

#[test]
fn an_action_needs_a_reason_and_obeys_protection() {
    let served = Served::new(CLIENTS);
    served.site.feed(["domain:bad.example"]);
    let _daemon = served.site.daemon();
    served.site.sync();
    let act = |action, body| post(&served, action, &["x-api-key: soar"], body);
    for (action, body, status, message) in [
        ("allow", json!({"target": "bad.example", "reason": " "}), 400, "Give a reason"),
        ("allow", json!({"target": "bad.example", "reason": "x", "duration": "soon"}), 400, "length of time"),
        ("allow", json!({"target": "0.0.0.0/0", "reason": "x"}), 400, "very wide"),
        ("block", json!({"target": "10.0.0.1", "reason": "x"}), 422, "it is protected"),
        ("pause", json!({"target": "nope", "reason": "x"}), 422, "no source or sink"),
    ] {
        let reply = act(action, body);
        assert!(
            reply.status == status && reply.json()["error"].as_str().unwrap().contains(message),
            "{}",
            reply.text()
        );
    }
    assert_eq!(served.site.json(&["audit"]), json!([]));

    let reply =
        act("allow", json!({"target": "bad[.]example", "reason": "Ticket 7", "duration": "1h"})).json();
    assert_eq!(reply["succeeded"], true);
    assert!(served.site.list().is_empty());
    let entry = &served.site.json(&["audit"])[0];
    assert_eq!([&entry["user"], &entry["reason"]], ["soar", "Ticket 7"]);
    let page = get(&served, "/?q=bad.example", &["x-api-key: desk"]).text();
    assert!(page.contains("Not blocked") && page.contains("updated: it is now protected"), "{page}");
}

#[test]
fn an_upstream_that_never_replies_is_not_all_well_and_a_lookup_survives_a_missing_file() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("{}:9470", own_address());
    let source = format!("[sources.slow]\ntype = 'list'\nurl = 'http://{}/'", silent.local_addr().unwrap());
    let site = Site::without_api(&[
        &source,
        LIST,
        "protect = ['ours.txt']",
        &format!("[server]\nlisten = '{address}'"),
    ]);
    site.write("ours.txt", "ours.example\n");
    let daemon = site.daemon();
    let page = |path: &str| http::send(&address, &format!("GET {path}"), &[], "").text();
    let overview = page("/");
    assert!(
        overview.contains("<h1>Waiting for the first sync</h1>") && overview.contains("<time>due</time>"),
        "{overview}"
    );

    std::fs::remove_file(site.path("ours.txt")).unwrap();
    daemon.says("the edit was refused");
    assert!(page("/?q=ours.example").contains("protected: "));
}

#[test]
fn an_approval_is_refused_if_the_hold_has_changed_since_it_was_reviewed() {
    let served = Served::new(&format!(
        "{CLIENTS}\n{}\n[sinks.down]\ntype = 'syslog'\naddress = 'tcp://127.0.0.1:1'",
        local_source("own")
    ));
    let publish = |count| {
        served.site.write("own.txt", addresses(0..count));
        served.site.run(&["once"]);
    };
    publish(60);
    let _daemon = served.site.daemon();
    let token = || get(&served, "/api/v1/feeds", &["x-api-key: soar"]).json()[1]["review_token"].take();
    let approve = |token| {
        post(
            &served,
            "approve",
            &["x-api-key: soar"],
            json!({"target": "own", "reason": "x", "review_token": token}),
        )
    };
    publish(10);
    let reviewed = token();
    publish(2);
    assert_eq!(approve(reviewed).status, 409);
    assert_eq!(served.site.list().len(), 60);
    assert_eq!(approve(token()).json()["succeeded"], true);
    assert_eq!(served.site.list().len(), 2);
    assert!(get(&served, "/api/v1/audit?page=0", &["x-api-key: soar"]).json()["error"].is_string());
}

#[test]
fn an_approval_is_refused_if_the_held_rows_have_changed_although_their_number_has_not() {
    let served = Served::new(CLIENTS);
    let site = &served.site;
    site.write("iocsync.toml", site.read("iocsync.toml") + &local_source("rows"));
    site.write("rows.txt", names(0..100));
    let _daemon = site.daemon();
    site.sync();
    let hold = |kept| {
        site.write("rows.txt", names(kept));
        site.run(&["once"]).exits(1).says("90 removals of 100");
        let feeds = get(&served, "/api/v1/feeds", &["x-api-key: soar"]).json();
        feeds.as_array().unwrap().iter().find(|feed| feed["name"] == "rows").unwrap()["review_token"].clone()
    };
    for (token, status) in [hold(0..10), hold(10..20)].into_iter().zip([409, 200]) {
        let body = json!({"target": "rows", "reason": "why", "review_token": token});
        assert_eq!(post(&served, "approve", &["x-api-key: soar"], body).status, status);
    }
    assert_eq!(site.json(&["status"])["sources"]["rows"]["entries"], 10);
}

#[test]
fn a_repeated_idempotency_key_gets_the_first_result_even_after_a_restart() {
    let served = Served::new(CLIENTS);
    let block = |key: &str, target: &str| {
        let headers =
            ["x-api-key: soar", "content-type: application/json", &format!("idempotency-key: {key}")];
        let body = json!({"target": target, "reason": "why"}).to_string();
        http::send(&served.address, "POST /api/v1/actions/block", &headers, &body)
    };
    let mut daemon = served.site.daemon();
    served.site.sync();
    assert_eq!(block("one", "10.0.0.1").status, 422);
    let replies = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| block("one", "bad.example").json())).map(|it| it.join().unwrap())
    });
    assert!(replies.iter().all(|reply| reply["succeeded"] == true && *reply == replies[0]));
    served.site.run(&["block", "bad.example", "--remove"]).exits(0);
    daemon.end(nix::sys::signal::Signal::SIGTERM);
    let _daemon = served.site.daemon();
    assert_eq!(block("one", "bad.example").json(), replies[0]);
    assert_eq!(block("one", "other.example").status, 422);
    assert_eq!(served.site.json(&["audit"]).as_array().unwrap().len(), 2);
    assert!(served.site.list().is_empty());
}

#[test]
fn wrong_guesses_are_slowed_and_a_changed_password_ends_its_sessions() {
    let clients =
        |password: &str| format!("{CLIENTS}\nanna = {{ passwords = ['{password}'], role = 'viewer' }}");
    let served = Served::new(&clients("first"));
    let _daemon = served.site.daemon();
    let sign_in = |password: &str| {
        let form = ["content-type: application/x-www-form-urlencoded"];
        http::send(&served.address, "POST /sign-in", &form, &format!("user=anna&password={password}"))
    };
    let cookie = format!("cookie: {}", sign_in("first").header("set-cookie").split(';').next().unwrap());
    let mut guesses = 0..;
    eventually("guessing is slowed", || sign_in(&guesses.next().unwrap().to_string()).status == 429);
    assert_eq!(
        [get(&served, "/audit", &[&cookie]).status, get(&served, "/", &["x-api-key: desk"]).status],
        [200, 200]
    );
    assert!(get(&served, "/outputs", &[&cookie]).text().contains("must give the password or the token"));

    served.configure(&clients("second"));
    eventually("the session ends", || get(&served, "/audit", &[&cookie]).status == 401);
    let asked = get(&served, "/audit?page=2", &["accept: text/html", "x-api-key: fw"]);
    assert_eq!(asked.header("location"), "/sign-in?next=%2Faudit%3Fpage%3D2");
}

#[test]
fn a_bulk_lookup_tells_listed_from_blocked_and_agrees_with_the_full_one() {
    let served = Served::new(&format!("{CLIENTS}\n[sinks.zone]\ntype = 'blocklist'\nformat = 'rpz'"));
    let hash = "0cc175b9c0f1b6a831c399e269772661";
    served.site.feed(["domain:bad.example", "ipv4:203.0.113.0/25", "domain:co.uk", &format!("md5:{hash}")]);
    let _daemon = served.site.daemon();
    served.site.sync();
    served.site.run(&["allow", "ok.bad.example"]).exits(0);
    let look_up = |values: &[&str]| {
        let headers = ["x-api-key: plain", "content-type: application/json"];
        http::send(&served.address, "POST /api/v1/lookup", &headers, &json!({"values": values}).to_string())
    };
    let cases = [
        ("bad[.]example", true, true),
        ("https://www.bad.example/x", true, true),
        ("ok.bad.example", true, false),
        ("203.0.113.9", true, true),
        ("203.0.113.0/24", false, false),
        (hash, true, false),
        ("shop.co.uk", false, false),
        ("nonsense", false, false),
        ("203.0.113.9", true, true),
    ];
    let answers = look_up(&cases.map(|(value, ..)| value)).json();
    for (index, (value, listed, blocked)) in cases.into_iter().enumerate() {
        let (short, full) = (&answers[index], served.site.json(&["explain", value]));
        assert_eq!(
            json!([short["value"], short["listed"], short["blocked"]]),
            json!([value, listed, blocked])
        );
        assert_eq!(
            [&short["verdict"], &short["blocked_in"]],
            [&full["verdict"], &full["blocked_in"]],
            "{value}"
        );
        assert_eq!(short["sources"] == json!(["iocs"]) && short["confidence"].is_string(), listed, "{value}");
    }
    assert_eq!([10_000, 10_001].map(|count| look_up(&vec!["a.example"; count]).status), [200, 400]);
}

#[test]
fn a_source_that_becomes_empty_stays_in_the_past_days_of_the_trend() {
    let served = Served::new(&format!("{CLIENTS}\n{}", local_source("own")));
    served.site.write("own.txt", names(0..5));
    served.site.sync();
    served.site.database().execute("UPDATE daily_sizes SET day = day - 3 * 86400000000", []).unwrap();
    served.site.run(&["rollback", "own"]).exits(0);
    let _daemon = served.site.daemon();
    let trends = get(&served, "/api/v1/status", &["x-api-key: plain"]).json()["trends"].take();
    let mut sizes =
        Vec::from_iter(trends.as_array().unwrap().iter().map(|day| day["entries"].as_u64().unwrap()));
    sizes.dedup();
    assert_eq!(sizes, [0, 5, 0]);
}

#[test]
fn a_visitor_without_a_credential_learns_nothing_of_a_marked_value_from_what_is_around_it() {
    let served = Served::new(&format!("public = true\n{CLIENTS}\n{}\ntlp = 'amber'", local_source("secret")));
    served.site.write("secret.txt", "x.deep.example\n203.0.113.222\nother.example\n");
    let _daemon = served.site.daemon();
    served.site.sync();
    served.site.run(&["allow", "other.example", "--reason", "an amber reason"]).exits(0);
    let statuses = |credential: &[&str]| {
        let headers = [credential, &["content-type: application/json"]].concat();
        let bulk = http::send(
            &served.address,
            "POST /api/v1/lookup",
            &headers,
            r#"{"values": ["203.0.113.222/31"]}"#,
        );
        let has_reason = get(&served, "/api/v1/status", credential).text().contains("an amber reason");
        (bulk.status, get(&served, "/api/v1/lookup?q=deep.example", credential).status, has_reason)
    };
    assert_eq!([statuses(&[]), statuses(&["x-api-key: plain"])], [(401, 401, false), (200, 200, true)]);
}
