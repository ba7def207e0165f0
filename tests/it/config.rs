//! Mistakes are found and placed, and files work however they were saved.

use crate::support::*;
use iocsync::sim::KEY;

#[test]
fn the_reference_config_works_as_it_stands() {
    let receiver = receivers::Receiver::start(receivers::Protocol::Syslog);
    let site = Site::new(&[
        "[sources.iocs]\ntype = 'iocs'\ninterval = '1h'",
        CVES,
        VICTIMS,
        "[protect]\nfiles = ['allow.txt']",
        EVENTS,
        &format!("[sinks.siem]\ntype = 'syslog'\naddress = 'tcp://{}'\nformat = 'cef'", receiver.address),
        "filter = { kinds = ['indicator', 'vulnerability'], min_confidence = 'high', min_cvss = 9.0 }",
        LIST,
        "format = 'plain'\nfilter = { types = ['ipv4', 'ipv6'] }",
        "[sinks.dns]\ntype = 'blocklist'\nformat = 'rpz'\nzone = 'rpz.example'\npath = 'out/rpz.zone'\napply = ['true', '{path}']",
        STIX,
        "[server]\nlisten = '127.0.0.1:9470'",
    ]);
    site.write("allow.txt", "");
    site.feed(["ipv4:192.0.2.1"]);
    site.run(&["check"]).exits(0).says("3 sources, 5 sinks");
    assert!(!site.path("state").exists());
    site.sync();
    assert!(receiver.inbox().messages[0].contains("CEF:0|"));
}

#[test]
fn a_mistake_gets_its_file_line_key_and_the_nearest_spelling() {
    let site = Site::new(&[]);
    for (parts, message) in [
        (
            &[IOCS, "intervall = '1h'"][..],
            "iocsync.toml:8: sources.iocs.intervall: unknown key; did you mean `interval`?",
        ),
        (
            &["[sources.iocs]\ntype = 'ioc'"],
            "iocsync.toml:6: sources.iocs.type: unknown value; did you mean `iocs`?",
        ),
        (&["[sources.iocs]\ntpye = 'iocs'"], "sources.iocs.tpye: unknown key; did you mean `type`?"),
        (&["[source.iocs]"], "source: unknown key; did you mean `sources`?"),
        (&[IOCS, "interval = 15"], "sources.iocs.interval: expected a string in quotes, found a number"),
        (&[IOCS, "interval = 'soon'"], "expected a length of time"),
        (&[IOCS, "types = ['domian']"], "did you mean `domain`?"),
        (
            &[IOCS, EVENTS, "filter = { min_confidense = 'high' }"],
            "sinks.events.filter.min_confidense: unknown key; did you mean `min_confidence`?",
        ),
        (&[IOCS, EVENTS, "filter = { sources = ['ioc'] }"], "not configured; did you mean `iocs`?"),
        (&[IOCS, "[sinks.x]\ntype = 'file'"], "iocsync.toml:8: sinks.x: `path` is missing"),
        (&[IOCS, LIST, "format = 'nftable'"], "did you mean `nftables`?"),
        (
            &[IOCS, LIST, "format = 'nftables'\nfilter = { types = ['domain'] }"],
            "holds only these types: ipv4, ipv6",
        ),
        (&[IOCS, LIST, "zone = 'a.example'"], "sinks.list.zone: the format `plain` does not take it"),
        (&[IOCS, LIST, "apply = 'nft -f x'"], "sinks.list.apply: expected an array"),
        (&[IOCS, LIST, "filter = { kev = true }"], "admits no indicators"),
        (&[IOCS, LIST, "[sinks.other]\ntype = 'file'\npath = './sub/../out/list.txt'"], "writes there too"),
        (&[IOCS, "[sinks.x]\ntype = 'file'\npath = 'state/iocsync.db'"], "iocsync reads that file"),
        (
            &[IOCS, "[protect]\nentries = ['a.example',\n'192.0.2.300']"],
            "iocsync.toml:10: protect.entries: not an address",
        ),
        (&["site_url = 'http://intel.example'", IOCS], "api.site_url: plain http would expose the key"),
        (&[], "no source is configured"),
    ] {
        site.configure(parts);
        site.run(&["check"]).exits(78).says(message);
    }
    site.run(&["once"]).exits(78);
    site.run(&["onec"]).exits(2);
}

/// `Ran` fails any command whose output holds the key.
#[test]
fn no_message_shows_a_secret_wherever_it_was_pasted() {
    let site = Site::new(&[]);
    for line in [
        "key = '@'",
        "key = @",
        "key_file2 = \"@",
        "timeout = '@'",
        "auth = '@'",
        "allow_http = '@'",
        "site_url = '@'",
        "@ = 1",
        "tls.ca_file = '@'",
    ] {
        site.configure(&[&line.replace('@', KEY), IOCS]);
        site.run(&["once"]).exits(78);
    }
    site.write("iocsync.toml", site.config_text(&[IOCS]).replace("api.key", KEY));
    site.run(&["check"]).exits(78).says("api.key_file: expected the path of a file");
}

#[test]
fn files_saved_on_windows_work() {
    let site = Site::new(&[]);
    site.feed_names(0..1);
    site.write(
        "iocsync.toml",
        format!("\u{feff}{}", site.config_text(&[IOCS, EVENTS]).replace('\n', "\r\n")),
    );
    let utf16: Vec<u8> = format!("\u{feff}{KEY}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for key in [format!("\u{feff}{KEY}\r\n").into_bytes(), utf16] {
        site.write("api.key", key);
        site.run(&["once"]).exits(0);
    }
    assert_eq!(site.events().len(), 1);
}

#[test]
fn includes_add_files_and_variables_override_keys() {
    let site = Site::new(&[]);
    site.feed(["domain:a.example", "ipv4:192.0.2.1"]);
    site.write("iocsync.toml", format!("include = ['conf.d/*.toml']\n{}", site.config_text(&[IOCS])));
    site.write("conf.d/list.toml", LIST.replace("sinks.list", "sinks.my-list"));
    Ran::of(site.command(&["once"]).env("IOCSYNC_SINKS__MY_LIST__FILTER__TYPES", "ipv4,ipv6")).exits(0);
    assert_eq!(site.lines("conf.d/out/list.txt"), ["192.0.2.1"]);
    Ran::of(site.command(&["check"]).env("IOCSYNC_API__BASE_ULR", "x"))
        .exits(78)
        .says("$IOCSYNC_API__BASE_ULR: api.base_ulr: unknown key");
    site.write("conf.d/twice.toml", "\nstate_dir = 'x'");
    site.run(&["check"]).exits(78).says("twice.toml:2: state_dir: already set at");
}

#[test]
fn variables_alone_are_a_config() {
    let site = Site::new(&[]);
    site.feed_names(0..1);
    let variables = [
        ("IOCSYNC_SOURCES__IOCS__TYPE", "iocs"),
        ("IOCSYNC_SINKS__OUT__TYPE", "file"),
        ("IOCSYNC_SINKS__OUT__PATH", "-"),
        ("IOCSYNC_API_KEY", KEY),
    ];
    let mut command = site.command(&["once"]);
    let ran = Ran::of(
        command
            .env_remove("IOCSYNC_CONFIG")
            .envs(variables)
            .env("IOCSYNC_API__BASE_URL", site.simulator.base_url()),
    )
    .exits(0);
    assert_eq!(json_lines(&ran.stdout).len(), 1);
    assert!(site.path("home/.local/state/iocsync/iocsync.db").exists());
}

#[test]
fn init_writes_a_starter_that_syncs_and_the_working_directory_is_never_read() {
    let site = Site::new(&[IOCS]);
    site.feed_names(0..1);
    let run = |arguments: &[&str]| Ran::of(site.command(arguments).env_remove("IOCSYNC_CONFIG"));
    run(&["check"]).exits(78).says("iocsync init");
    run(&["init", "--base-url", &site.simulator.base_url()]).exits(0).says("Put your API key in");
    run(&["init", "--base-url", &site.simulator.base_url()]).exits(1).says("--force");
    run(&["check"]).exits(78).says("api.key is empty");
    site.write("home/.config/iocsync/api.key", KEY);
    run(&["once"]).exits(0);
    assert_eq!(site.lines("home/.config/iocsync/out/domains.txt"), ["host0.example"]);
}

#[test]
fn a_setting_that_is_gone_is_an_error_that_says_what_to_do() {
    let server = "[server]\nlisten = '127.0.0.1:0'";
    for (parts, advice) in [
        (vec![STIX, "valid_until = false"], "delete the key"),
        (vec![server, "[server.collections.all]\nvalid_until = false"], "delete the key"),
        (vec![server, "host_names = ['*']"], "list each name"),
    ] {
        Site::new(&[&[IOCS], &parts[..]].concat()).run(&["check"]).exits(78).says(advice);
    }
    Site::new(&[IOCS, STIX, "valid_until = true"]).run(&["check"]).exits(0);
}
