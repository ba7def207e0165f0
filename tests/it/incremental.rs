//! The work of a poll follows what changed.

use crate::support::*;

const CONFIG: &str = "
sources.first = { type = 'list', path = 'first.txt', confidence = 'high' }
sources.second = { type = 'list', path = 'second.txt', confidence = 'high' }
sources.doubtful = { type = 'list', path = 'doubtful.txt', confidence = 'low' }
sinks.addresses = { type = 'blocklist', path = 'addresses.txt', filter.types = ['ipv4'] }
sinks.names = { type = 'blocklist', path = 'names.txt', filter.types = ['domain'] }
";

/// Runs a command, and returns the names of the lists that it rendered.
fn rendered_by(site: &Site, arguments: &[&str]) -> Vec<String> {
    let ran = site.run(&[arguments, &["--log-level", "debug", "--log-format", "json"]].concat()).exits(0);
    let lines = json_lines(&ran.stderr);
    let renderings = lines.iter().filter(|line| line["message"] == "rendering the list");
    distinct(renderings, "sink").into_iter().collect()
}

#[test]
fn a_list_is_rendered_only_when_indicators_of_its_types_have_changed() {
    let site = Site::new(&[]);
    site.write("iocsync.toml", format!("state_dir = 'state'\n{CONFIG}"));
    site.write("first.txt", "192.0.2.1\n192.0.2.5\na.example\n");
    site.write("second.txt", "b.example\n");
    site.write("doubtful.txt", "192.0.2.9\n");
    assert_eq!(rendered_by(&site, &["once"]), ["addresses", "names"]);
    assert!(rendered_by(&site, &["once"]).is_empty(), "nothing changed");

    site.write("second.txt", "b.example\nc.example\n");
    assert_eq!(rendered_by(&site, &["once"]), ["names"]);
    assert_eq!(site.lines("names.txt"), ["a.example", "b.example", "c.example"]);

    site.write("second.txt", "b.example\nc.example\n192.0.2.1\n");
    assert!(rendered_by(&site, &["once"]).is_empty(), "a second source lists a member");

    site.write("doubtful.txt", "192.0.2.9\n192.0.2.11\n");
    assert_eq!(rendered_by(&site, &["once"]), ["addresses"]);

    assert!(rendered_by(&site, &["allow", "192.0.2.5"]).contains(&"addresses".to_owned()));
    assert_eq!(site.lines("addresses.txt"), ["192.0.2.1"]);

    site.write("names.txt", "edited.example\n");
    assert_eq!(rendered_by(&site, &["once"]), ["names"]);
    assert_eq!(site.lines("names.txt"), ["a.example", "b.example", "c.example"]);
}
