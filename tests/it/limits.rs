//! Input beyond each documented limit is refused by name, in a process that cannot have much memory.

use std::process::Command;

use crate::support::*;
use iocsync::sim::{Fault, Switches, Tier};

const MIB: usize = 1 << 20;
const OWN_LIST: &str = "[sources.own]\ntype = 'list'\npath = 'own.txt'";

/// Runs `once` with 192 MiB for its heap and stacks.
fn capped(site: &Site) -> Ran {
    let once = site.command(&[]);
    let mut shell = Command::new("sh");
    shell.env_clear().envs(once.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ran::of(shell.args(["-c", "ulimit -d 196608 && exec \"$0\" once", BINARY]))
}

#[test]
fn a_list_beyond_a_limit_changes_nothing() {
    let site = Site::new(&[OWN_LIST, EVENTS]);
    let long = "x".repeat(5 * MIB);
    let names = "a.example ".repeat(20_000);
    for (list, message) in [
        (format!("a.example\n{long}"), "line 2 is longer than 1 MiB"),
        (format!("value,reason\na.example,fine\nb.example,{long}"), "line 3 is longer than 1 MiB"),
        (format!("value,reason\n#{long}\nb.example,fine"), "is longer than 1 MiB"),
        (format!("{{\"value\":\"a.example\"}}\n{{\"reason\":\"{long}\"}}"), "longer than 4 MiB"),
        (format!("[{{\"value\":\"{long}\"}}]"), "larger than 4 MiB"),
        (format!("{{\"iocs\":[{}", "[".repeat(5 * MIB)), "larger than 4 MiB"),
        (format!("http://a.example/{}", &long[..8192]), "its only row is invalid"),
        (format!("0.0.0.0 {names}# {}", &long[..MIB / 2]), "counted once for each of its values"),
    ] {
        site.write("own.txt", list);
        capped(&site).exits(1).says(message);
    }
    assert!(site.events().is_empty());
}

#[test]
fn a_reply_beyond_a_limit_changes_nothing() {
    let many = |part: &str| part.repeat(MIB);
    let event = "/misp/00000000-0000-4000-8000-000000000000.json";
    let attributes = r#"{"type":"domain","value":"a.example","to_ids":true},"#.repeat(1000);
    for (source, path, body, message) in [
        ("vulnerabilities", "/vulnerabilities", " ".repeat(33 * MIB), "larger than the limit of 32.0 MiB"),
        (
            "victims",
            "/darkweb/ransomware/victims",
            format!("{{\"victims\":[{}", many("{},")),
            "a million parts",
        ),
        ("rss", "/feed.xml", " ".repeat(33 * MIB), "larger than 32 MiB"),
        ("rss", "/feed.xml", format!("<rss>{}</rss>", many("<a/>")), "a million parts"),
        ("rss", "/feed.xml", format!("<rss>{}", "<a>".repeat(100_000)), "more than 200 elements deep"),
        (
            "misp",
            event,
            format!(r#"{{"Event":{{"info":"{}","Attribute":[{attributes}{{}}]}}}}"#, many("x")),
            "64 MiB",
        ),
    ] {
        let site = Site::on(
            Tier::Business,
            Switches::CONTRARY,
            &[&format!("[sources.x]\ntype = '{source}'"), EVENTS],
        );
        let manifest =
            format!(r#"{{"{}":{{"timestamp":{}}}}}"#, &event[6..42], site.world().now().as_second());
        site.world().canned.extend([("/misp/manifest.json".into(), manifest), (path.into(), body)]);
        capped(&site).exits(1).says(message);
        assert!(site.events().is_empty());
    }
}

#[test]
fn a_feed_larger_than_the_memory_is_refused_at_its_limit() {
    let site = Site::new(&["max_body = '256MiB'", IOCS]);
    site.world().faults.insert("/iocs".into(), Fault::Endless);
    capped(&site).exits(1).says("larger than the limit of 256.0 MiB");
}

#[test]
fn a_huge_unmodelled_field_costs_only_itself() {
    let site = Site::new(&[IOCS, EVENTS]);
    let huge = r#"{"a":0},"#.repeat(500_000);
    let row = format!(r#"{{"type":"domain","value":"a.example","huge":[{huge}0],"small":1}}"#);
    site.world().canned.insert("/iocs/feed".into(), format!(r#"{{"iocs":[{row}]}}"#));
    capped(&site).exits(0);
    assert_eq!(site.events()[0]["record"]["extra"], serde_json::json!({"small": 1}));
}

#[test]
fn a_config_or_protection_file_beyond_a_limit_is_a_config_error() {
    let site = Site::new(&[IOCS, "[protect]\nfiles = ['/dev/zero']"]);
    capped(&site).exits(78).says("/dev/zero is larger than 64 MiB");
    site.configure(&[&format!("deep = {}", "[".repeat(100_000)), IOCS]);
    capped(&site).exits(78).says("not valid TOML");
}
