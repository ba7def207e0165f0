//! Nothing harmful is blocked.

use serde_json::json;

use crate::support::*;
use iocsync::sim::Fault;

const ALLOW: &str = "[protect]\nfiles = ['allow.txt']";

#[test]
fn by_default_nothing_vital_reaches_a_list_and_each_is_counted_with_its_reason() {
    let site = Site::new(&[IOCS, EVENTS, LIST]);
    site.feed([
        "ipv4:8.8.8.8",
        "ipv4:127.0.0.1",
        "ipv4:10.0.0.0/8",
        "ipv4:0.0.0.0/0",
        "ipv6:::ffff:8.8.8.8",
        "domain:r2.dev",
        "domain:x.r2.dev",
    ]);
    site.sync();
    assert_eq!(site.list(), ["x.r2.dev"]);
    let reasons = json!({"Google Public DNS": 1, "the API's host": 1, "private network (RFC 1918)": 1, "wider than /12": 1, "Cloudflare R2 buckets": 1});
    assert_eq!(site.json(&["status"])["sinks"]["list"]["list"]["protected"], reasons);
    assert_eq!(
        site.events()
            .iter()
            .filter(|event| event["record"]["active"] == false && event["record"]["protected"].is_string())
            .count(),
        5
    );

    site.configure(&[IOCS, EVENTS, LIST, "[protect]\ndisable = ['resolvers']"]);
    assert_eq!(site.sync(), ["updated ipv4:8.8.8.8"]);
    assert_eq!(site.list(), ["8.8.8.8", "x.r2.dev"]);
}

#[test]
fn a_url_never_blocks_its_host_and_our_own_hosts_are_safe() {
    let urls = "[sinks.urls]\ntype = 'blocklist'\npath = 'out/urls.txt'\nfilter = { types = ['url'] }";
    let site = Site::new(&["auth_url = 'https://intel.example'", IOCS, LIST, urls]);
    site.feed([
        "url:https://github.com/u/r/x.exe",
        "url:http://192.0.2.1/x",
        "domain:intel.example",
        "domain:bad.example",
    ]);
    site.sync();
    assert_eq!(site.list(), ["bad.example"]);
    assert_eq!(site.lines("out/urls.txt"), ["http://192.0.2.1/x", "https://github.com/u/r/x.exe"]);
    site.configure(&[IOCS, "[sinks.siem]\ntype = 'syslog'\naddress = 'udp://192.0.2.9'"]);
    site.run(&["explain", "192.0.2.9"]).says("protected: the host of sink `siem`");
}

#[test]
fn an_allowlist_edit_cuts_a_range_even_while_the_api_is_down() {
    let site = Site::new(&[IOCS, LIST, ALLOW]);
    site.write("allow.txt", "");
    site.feed(["ipv4:198.51.100.0/30"]);
    site.sync();
    site.world().faults.insert("/".into(), Fault::Html);
    site.write("allow.txt", "198.51.100.1\n");
    site.run(&["once"]).exits(1);
    assert_eq!(site.list(), ["198.51.100.0", "198.51.100.2/31"]);
}

#[test]
fn allowlists_give_the_same_result_however_they_were_saved() {
    let site = Site::new(&[IOCS, LIST, ALLOW]);
    site.feed(["ipv4:192.0.2.1", "ipv4:192.0.2.9", "domain:www.bücher.example", "domain:bad.example"]);
    let clean = "192.0.2.0/30\nbücher.example\n";
    let misp =
        |mode: &str, list| json!({"name": "Ours", "type": mode, "list": list}).to_string().into_bytes();
    for saved in [
        clean.as_bytes().to_vec(),
        format!("\u{feff}{clean}").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [b"# ours\r\r 192.0.2.0 - 192.0.2.3 # b\xfcro\r", "*.Bücher.example.".as_bytes()].concat(),
        "Allowed;;\n\nOwner;IP Address;Domain\nme;\"192.0.2[.]1\";\n;;\nyou;;https://xn--bcher-kva.example/\n".into(),
        "192.0.2.1, bücher.example\n".into(),
"https://192.0.2.1/,https://bücher.example/".into(),
"domain\n192.0.2.1,bücher.example".into(),
"a.example, 192.0.2.1 bücher.example".into(),
        misp("string", json!(["192.0.2.1", "www.bücher.example", "3::"])),
        misp("hostname", json!(["192.0.2.1", "xn--bcher-kva.example"])),
        misp("substring", json!(["0.2.1", "BCHER"])),
        misp("regex", json!([r"/\.1$/", r"/^WWW\./i"])),
    ] {
        site.write("allow.txt", &saved);
        site.sync();
        assert_eq!(site.list(), ["192.0.2.9", "bad.example"], "{}", String::from_utf8_lossy(&saved));
    }
}

#[test]
fn an_unreadable_line_or_a_missing_file_is_an_error_that_names_the_place() {
    let site = Site::new(&[IOCS, LIST, ALLOW]);
    site.run(&["once"]).exits(78).says("allow.txt: No such file");
    for (text, message) in [
        ("a.example\n\n192.0.2.300\n", "allow.txt:3: `192.0.2.300` is not an address"),
        ("192.0.2.0 /24", "allow.txt:1:"),
        ("192.0.2.300\ndomain\na.example", "allow.txt:1:"),
        ("a.example b.example\nhost\nc.example", "allow.txt:2:"),
        ("192.0.2.0 255.255.255.0", "write a range as CIDR"),
        ("value,reason\na.example,x\n,forgot\n", "allow.txt:3: the row has no value"),
        (r#"{"type": "cidr", "list": ["192.0.2.0/24", "nope"]}"#, "entry 2 of `list` cannot be read: nope"),
    ] {
        site.write("allow.txt", text);
        site.run(&["once"]).exits(78).says(message);
    }
    assert!(!site.path("out").exists());
}

#[test]
fn allow_takes_effect_at_once_waits_for_apply_and_can_be_taken_back() {
    for with_daemon in [false, true] {
        let site = Site::new(&[IOCS, EVENTS, LIST, "apply = ['cp', '{path}', 'applied.txt']"]);
        site.feed(["domain:www.a.example", "domain:b.example"]);
        site.sync();
        let _daemon = with_daemon.then(|| site.daemon());
        site.run(&["allow", "A[.]example", "--reason", "our shop"]).exits(0).says("1 entry, 1 protected");
        assert_eq!(site.lines("applied.txt"), ["b.example"]);
        assert_eq!(site.new_events(), ["updated domain:www.a.example"]);
        site.run(&["allow", "--list"]).says("domain:a.example  until removed  our shop");
        site.run(&["explain", "www.a.example"]).says("protected: allowed by hand: our shop");
        site.run(&["allow", "--remove", "a.example"]).exits(0);
        assert_eq!(site.lines("applied.txt").len(), 2);
        site.run(&["allow", "--remove", "a.example"]).exits(1);
        site.run(&["allow", "nonsense"]).exits(2);
    }
}

#[test]
#[ignore = "is slow"]
fn an_allowance_ends_by_itself() {
    let site = Site::new(&[IOCS, EVENTS, LIST]);
    site.feed_names(0..1);
    site.sync();
    let _daemon = site.daemon();
    site.run(&["allow", "host0.example", "--for", "15s"]).exits(0);
    eventually("the name has been allowed and is blocked again", || {
        site.events().len() == 3 && site.list().len() == 1
    });
    let active: Vec<_> = site.events().iter().map(|event| event["record"]["active"].clone()).collect();
    assert_eq!(active, [true, false, true]);
    site.run(&["allow", "--list"]).exits(0).says("Nothing is allowed");
}

#[test]
fn one_lists_exception_is_not_everyones() {
    let site = Site::new(&[
        IOCS,
        LIST,
        "[sinks.acme]\ntype = 'blocklist'\npath = 'out/acme.txt'\nprotect = ['acme.txt']",
    ]);
    site.write("acme.txt", "host0.example");
    site.feed_names(0..2);
    site.sync();
    assert_eq!(site.list().len(), 2);
    assert_eq!(site.lines("out/acme.txt"), ["host1.example"]);
}

#[test]
fn lists_and_allow_keep_working_while_a_bad_edit_waits_to_be_fixed() {
    let site = Site::new(&[IOCS, LIST, "protect = ['own.txt']", ALLOW]);
    site.write("own.txt", "host0.example");
    site.write("allow.txt", "host0.example");
    site.feed_names(0..3);
    let daemon = site.daemon();
    site.sync();
    site.write("own.txt", "bad line");
    site.write("allow.txt", "bad line");
    daemon.says("the old settings keep running");
    site.run(&["allow", "host1.example"]).exits(0);
    assert_eq!(site.list(), ["host2.example"]);
}

#[test]
fn allow_and_explain_say_so_when_an_older_list_stays_in_force() {
    let site = Site::new(&[IOCS, LIST]);
    site.write("out/list.txt", "a.example\n");
    site.run(&["allow", "a.example"]).exits(1).says("still in force");
    site.run(&["explain", "a.example"]).says("any older list is in force");
}

/// Returns which of these values a default install blocks if a feed lists them.
fn blocked_of(values: &[String]) -> Vec<String> {
    let site = Site::new(&[&local_source("own"), LIST, "[guard]\ndisable = ['wrong-feed']"]);
    site.write("own.txt", values.join("\n") + "\ncontrol.example\n");
    site.sync();
    assert!(site.list().contains(&"control.example".into()));
    site.list().into_iter().filter(|value| value != "control.example").collect()
}

#[test]
fn sign_in_endpoints_and_the_parents_of_wildcard_suffixes_are_protected_but_tenants_are_not() {
    let vital = "login.microsoftonline.com aadcdn.msauth.net 20.190.160.14 signin.aws.amazon.com sts.amazonaws.com \
                 oauth2.googleapis.com management.azure.com 17.57.144.1 209.85.220.41 192.55.83.30 run.app \
                 elb.amazonaws.com compute.amazonaws.com bit.ly www.bit.ly";
    let tenants = ["evil.sharepoint.com", "evil.wordpress.com", "x.y.elb.amazonaws.com"];
    assert_eq!(blocked_of(&Vec::from_iter(vital.split(' ').chain(tenants).map(String::from))), tenants);
}

#[test]
#[ignore = "needs ../shared"]
fn reference_no_entry_of_the_public_lists_that_protection_is_compiled_from_is_blocked() {
    let lists = "majestic_million cisco_top10k microsoft-office365 microsoft-office365-ip crl-hostname apple \
                 google-gmail-sending-ips captive-portals akamai cloudflare fastly";
    let mut values = Vec::new();
    for list in lists.split(' ') {
        let path = format!("{}/../shared/warninglists/{list}.json", env!("CARGO_MANIFEST_DIR"));
        let mut warninglist: serde_json::Value =
            serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        values.extend(serde_json::from_value::<Vec<String>>(warninglist["list"].take()).unwrap());
    }
    assert!(values.len() > 20_000);
    assert_eq!(blocked_of(&values), [""; 0]);
}
