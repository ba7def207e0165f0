//! A response policy zone, for BIND, Unbound, Knot and PowerDNS.

use ipnet::IpNet;

use super::{BASIC, Format, List, Options, Output, Subdomains};
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6};
use crate::model::Observable;

pub static FORMAT: Format = Format {
    name: "rpz",
    types: &[Ipv4, Ipv6, Domain],
    subdomains: Subdomains::WithExceptions,
    keys: &["zone"],
    cost,
    has_serial: true,
    render,
    ..BASIC
};

fn cost(value: &Observable, options: &Options) -> usize {
    // A last label such as `rpz-nsip` would turn a name into another kind of rule.
    let is_trigger = || value.value.rsplit('.').next().is_some_and(|label| label.starts_with("rpz-"));
    usize::from(value.kind != Domain || fits(&value.value, options) && !is_trigger())
}

/// With its wildcard and the zone's own name. One name over the limit stops a resolver from starting.
fn fits(name: &str, options: &Options) -> bool {
    "*.".len() + name.len() + 1 + options.zone.len() <= 253
}

fn render(list: &List, options: &Options, output: &mut Output) {
    output.line("$TTL 300");
    output.line(format_args!(
        "@ SOA localhost. hostmaster.localhost. {} 3600 600 2592000 300",
        options.generation
    ));
    output.line("@ NS localhost.");
    // An exception too long to write is given to its nearest parent that fits.
    let nearest = |name: &'_ String| {
        std::iter::once(name.as_str())
            .chain(crate::model::parents(name))
            .find(|name| fits(name, options))
            .map(str::to_owned)
    };
    let spared: std::collections::BTreeSet<String> = list.exceptions.iter().filter_map(nearest).collect();
    let blocked = list
        .names
        .iter()
        .map(|(name, _)| &**name)
        .filter(|name| !spared.contains(*name))
        .map(|name| (name, "."));
    for (name, action) in blocked.chain(spared.iter().map(|name| (name.as_str(), "rpz-passthru."))) {
        output.line(format_args!("{name} CNAME {action}\n*.{name} CNAME {action}"));
    }
    list.all_networks().for_each(|network| output.line(format_args!("{}.rpz-ip CNAME .", reversed(network))));
}

/// `24.0.100.51.198`, or `48.zz.db8.2001`.
fn reversed(network: IpNet) -> String {
    let address = network.addr().to_string().replace("::", ":zz:");
    let parts = address.rsplit(['.', ':']).filter(|part| !part.is_empty());
    parts.fold(network.prefix_len().to_string(), |name, part| name + "." + part)
}

/// The serial of a zone that we wrote.
pub fn serial_of(zone: &str) -> Option<u32> {
    zone.lines().find_map(|line| line.strip_prefix("@ SOA "))?.split(' ').nth(2)?.parse().ok()
}
