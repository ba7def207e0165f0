//! Renders a list as a response policy zone, for BIND, Unbound, Knot and PowerDNS.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::{DEFAULTS, Format, List, Options, Output, Subdomains};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6};
use crate::model::{Observable, parents};

/// DNS allows no longer name, and one name over the limit stops a resolver from starting.
const MAX_NAME_BYTES: usize = 253;
/// The target of a rule's CNAME selects the action.
const NXDOMAIN: &str = ".";
const PASSTHRU: &str = "rpz-passthru.";

pub static FORMAT: Format = Format {
    name: "rpz",
    types: &[Ipv4, Ipv6, Domain],
    subdomains: Subdomains::WithExceptions,
    keys: &["zone"],
    entry_count: |value, options| usize::from(can_hold(value, options)),
    has_serial: true,
    render,
    ..DEFAULTS
};

fn can_hold(value: &Observable, options: &Options) -> bool {
    value.kind != Domain || (fits_in_zone(&value.value, &options.zone) && !ends_in_trigger(&value.value))
}

/// Returns whether the name's wildcard rule is short enough once the zone's name is appended.
fn fits_in_zone(name: &str, zone: &str) -> bool {
    "*.".len() + name.len() + ".".len() + zone.len() <= MAX_NAME_BYTES
}

/// Returns whether the last label, such as `rpz-nsip`, would turn the name into another kind of rule.
fn ends_in_trigger(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|label| label.starts_with("rpz-"))
}

fn render(list: &List, options: &Options, output: &mut Output) {
    let serial = options.generation;
    output.line("$TTL 300");
    output.line(format_args!("@ SOA localhost. hostmaster.localhost. {serial} 3600 600 2592000 300"));
    output.line("@ NS localhost.");

    let exceptions: BTreeSet<&str> =
        list.exceptions.iter().filter_map(|name| nearest_fitting_name(name, &options.zone)).collect();
    for (name, _) in &list.names {
        if !exceptions.contains(&**name) {
            write_name_rules(name, NXDOMAIN, output);
        }
    }
    for name in exceptions {
        write_name_rules(name, PASSTHRU, output);
    }
    for network in list.all_networks() {
        output.line(format_args!("{}.rpz-ip CNAME {NXDOMAIN}", reversed_labels(network)));
    }
}

/// Returns the name, or its nearest parent if the name is too long. A long protected name thus stays reachable.
fn nearest_fitting_name<'a>(name: &'a str, zone: &str) -> Option<&'a str> {
    std::iter::once(name).chain(parents(name)).find(|candidate| fits_in_zone(candidate, zone))
}

/// Writes one rule for the name and one for its subdomains.
fn write_name_rules(name: &str, action: &str, output: &mut Output) {
    output.line(format_args!("{name} CNAME {action}"));
    output.line(format_args!("*.{name} CNAME {action}"));
}

/// Writes a network in RPZ's notation: `198.51.100.0/24` is `24.0.100.51.198`, and `2001:db8::/48` is
/// `48.zz.db8.2001`.
fn reversed_labels(network: IpNet) -> String {
    let address = network.addr().to_string().replace("::", ":zz:");
    let mut labels = network.prefix_len().to_string();
    for part in address.rsplit(['.', ':']).filter(|part| !part.is_empty()) {
        labels.push('.');
        labels.push_str(part);
    }
    labels
}

/// Reads the serial from a zone that this module wrote.
pub fn serial_of(zone: &str) -> Option<u32> {
    let soa_fields = zone.lines().find_map(|line| line.strip_prefix("@ SOA "))?;
    // The serial follows the name server and the mailbox.
    soa_fields.split(' ').nth(2)?.parse().ok()
}
