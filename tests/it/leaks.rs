//! What is private stays so by default.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::http::{self, Response};
use crate::support::*;

const MARKED: &str = "domain,tlp\nopen.example,clear\nsecret.example,amber\n";

struct Server {
    site: Site,
    address: String,
}

impl Server {
    fn new(tables: &str, keys: &str) -> Self {
        let address = format!("{}:9470", own_address());
        Self { site: Site::new(&[tables, &format!("[server]\nlisten = '{address}'"), keys]), address }
    }

    fn get(&self, path: &str, token: Option<&str>) -> Response {
        let header = token.map(|token| format!("x-api-key: {token}"));
        http::send(&self.address, &format!("GET {path}"), &Vec::from_iter(header.as_deref()), "")
    }
}

#[test]
fn a_customers_records_go_only_to_a_client_that_names_the_customer() {
    let sources =
        [1, 2].map(|id| format!("[sources.c{id}]\ntype = 'alerts'\nmssp_customer_id = {id}\n")).concat();
    let keys = "public = true\ncollections.everything = {}\n\
        clients.one = { tokens = ['one'], customers = [1], role = 'viewer' }\nclients.plain.tokens = ['plain']";
    let server = Server::new(&sources, keys);
    let then = server.site.world().hours_ago(1);
    let alert = |id| json!({"trigger_id": id, "alert_source": "cve", "triggered_at": then, "mssp_customer_id": id, "title": format!("secret{id}")});
    server.site.world().lists.insert("/alerts".into(), vec![alert(1), alert(2)]);
    let _daemon = server.site.daemon();
    server.site.sync();
    for path in ["/taxii2/root/collections/everything/objects/", "/api/v1/status", "/"] {
        for (token, sees_first) in [(None, false), (Some("plain"), false), (Some("one"), true)] {
            let text = server.get(path, token).text();
            assert_eq!(
                [text.contains("secret1"), text.contains("secret2")],
                [sees_first, false],
                "{path} {token:?}"
            );
        }
    }

    let config = server.site.read("iocsync.toml").replace("collections.everything = {}", "");
    server.site.write("iocsync.toml", config);
    server.site.sync();
    let all = server.get("/taxii2/root/collections/all/objects/", Some("one"));
    assert!(all.status == 200 && !all.text().contains("secret"));
}

#[test]
fn marked_data_is_not_served_without_a_credential() {
    let tables = [&local_source("own"), LIST, "[sinks.served]\ntype = 'blocklist'"].concat();
    let server = Server::new(&tables, "public = true\nclients.known.tokens = ['known']");
    server.site.write("own.txt", MARKED);
    let _daemon = server.site.daemon();
    server.site.sync();
    for (path, status) in [
        ("/lists/list", 401),
        ("/api/v1/lookup?q=secret.example", 401),
        ("/taxii2/root/collections/all/objects/", 200),
        ("/api/v1/status", 200),
    ] {
        let anonymous = server.get(path, None);
        assert_eq!(anonymous.status, status, "{path}");
        assert!(!anonymous.text().contains("secret.example"), "{path}");
        assert!(server.get(path, Some("known")).text().contains("secret.example"), "{path}");
    }
    assert!(server.get("/taxii2/root/collections/all/objects/", None).text().contains("open.example"));
    assert_eq!(server.get("/lists/served", None).text(), "open.example\n");

    server.site.run(&["allow", "secret.example"]).exits(0);
    let is_shown = |token| server.get("/api/v1/by-hand", token).text().contains("secret.example");
    assert_eq!([None, Some("known")].map(is_shown), [false, true]);
}

#[test]
fn loopback_needs_a_role_too_and_a_link_signs_in_once() {
    let server = Server::new(&(local_source("own") + LIST), "");
    server.site.write("own.txt", names(0..1));
    let _daemon = server.site.daemon();
    for path in ["/sightings", "/api/v1/sightings", "/audit", "/api/v1/audit", "/matches"] {
        let refusal = server.get(path, None);
        assert!(refusal.status == 403 && refusal.text().contains("iocsync sign-in"), "{path}");
    }
    let link = server.site.run(&["sign-in"]).exits(0).stdout;
    let path = link.trim().strip_prefix(&format!("http://{}", server.address)).unwrap();
    let signed_in = server.get(path, None);
    let cookie = format!("cookie: {}", signed_in.header("set-cookie").split(';').next().unwrap());
    assert_eq!(http::send(&server.address, "GET /audit", &[&cookie], "").status, 200);
    assert_eq!(http::send(&server.address, "GET /audit", &[&(cookie + "0")], "").status, 403);
    assert_eq!(server.get(path, None).status, 403);
}

#[test]
fn a_file_that_gets_private_data_is_closed_to_other_users() {
    let file =
        |name: &str, keys: &str| format!("[sinks.{name}]\ntype = 'file'\npath = 'out/{name}'\n{keys}\n");
    let (audit, chosen) = (file("audit", "filter.kinds = ['audit']"), file("chosen", "mode = '0644'"));
    let zone = "[sinks.zone]\ntype = 'blocklist'\nformat = 'rpz'\npath = 'out/zone'";
    let site = Site::without_api(&[&local_source("own"), EVENTS, LIST, STIX, &audit, &chosen, zone]);
    let mode = |name: &str| site.path(name).metadata().unwrap().permissions().mode() & 0o777;
    let modes = || ["events.jsonl", "list.txt", "chosen", "zone"].map(|name| mode(&format!("out/{name}")));
    site.write("own.txt", "open.example\n");
    site.sync();
    assert_eq!(modes(), [0o644; 4]);
    site.write("own.txt", MARKED);
    site.sync();
    site.run(&["allow", "other.example"]).exits(0);
    assert_eq!(modes(), [0o640, 0o640, 0o644, 0o644], "a resolver keeps the right to read its file");
    assert_eq!(mode("out/audit"), 0o640);
    let objects = files_in(&site.path("out/stix"));
    let secret =
        objects.iter().find(|file| std::fs::read_to_string(file).unwrap().contains("secret.example"));
    assert_eq!(mode(secret.unwrap().to_str().unwrap()), 0o640);
}

#[test]
fn a_bouncer_gets_no_error_for_a_list_that_is_not_ready_and_its_ignored_ranges_are_reported() {
    let server = Server::new(&(local_source("own") + LIST), "clients.edge.tokens = ['edge']");
    let daemon = server.site.daemon();
    let ask = |request: &str| {
        let headers = ["x-api-key: edge", "user-agent: Crowdsec-Bouncer-Traefik-Plugin/1.X.X"];
        let reply = http::send(&server.address, request, &headers, "");
        (reply.status, reply.text().to_string())
    };
    assert_eq!(ask("GET /v1/decisions?ip=192.0.2.1"), (200, "null".into()));
    assert_eq!(ask("GET /v1/decisions/stream?startup=true"), (200, r#"{"deleted":null,"new":null}"#.into()));
    assert_eq!(ask("POST /v1/usage-metrics").0, 201);

    // A folder in the place of the position's temporary file fails each write, as a full disk does.
    let position = files_in(&server.site.path("state/bouncers")).remove(0);
    let temporary = position.with_file_name(format!(".{}.tmp", position.file_name().unwrap().display()));
    std::fs::create_dir(temporary).unwrap();
    server.site.write("own.txt", "192.0.2.1\n198.51.100.0/24\n");
    server.site.sync();
    let poll = || {
        serde_json::from_str::<serde_json::Value>(&ask("GET /v1/decisions/stream").1).unwrap()["new"].take()
    };
    assert_eq!(poll()[1]["value"], "198.51.100.0/24");
    daemon.says("is only in memory");
    assert_eq!(poll(), json!(null));
    let note = "does not enforce ranges, which are 1 of its 2 decisions and cover 256 IPv4 addresses";
    eventually("status says so", || server.site.run(&["status"]).stdout.contains(note));
}

#[test]
fn a_customers_rejected_rows_are_shown_only_to_a_client_that_names_the_customer() {
    let keys = "clients.one = { tokens = ['one'], customers = [1] }\nclients.two = { tokens = ['two'], customers = [2] }";
    let server = Server::new("[sources.c1]\ntype = 'alerts'\nmssp_customer_id = 1", keys);
    let then = server.site.world().hours_ago(1);
    let alert =
        |id| json!({"trigger_id": id, "alert_source": "cve", "triggered_at": then, "mssp_customer_id": 1});
    let unreadable = json!({"title": "secret", "mssp_customer_id": 1});
    server.site.world().lists.insert("/alerts".into(), vec![alert(1), alert(2), unreadable]);
    let _daemon = server.site.daemon();
    server.site.sync();
    for path in ["/", "/feeds/c1", "/api/v1/feeds", "/api/v1/status"] {
        let is_shown = |token| server.get(path, Some(token)).text().contains("secret");
        assert_eq!(["one", "two"].map(is_shown), [true, false], "{path}");
    }
}
