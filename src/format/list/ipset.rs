//! Renders a list as input for `ipset restore`.
//!
//! The script fills a second set and swaps it in, so the live set is never half filled.

use super::{ADDRESS_TYPES, DEFAULTS, Format, Identity, List, Output, Renderer, RuleVisitor, read};
use crate::model::IndicatorType::{Ipv4, Ipv6};
use crate::model::NetworkText;

/// This value must never change, because ipset fails to create a set that already exists with another size.
const MAXELEM: usize = 1 << 22;

pub static FORMAT: Format = Format {
    name: "ipset",
    types: ADDRESS_TYPES,
    max_entries: Some(MAXELEM),
    keys: &["set"],
    renderer: |_| Ok(std::sync::Arc::new(Ipset)),
    read: read_line,
    ..DEFAULTS
};

#[derive(Debug)]
struct Ipset;

impl Renderer for Ipset {
    fn render(&self, list: &List, identity: &Identity, output: &mut Output) {
        for (kind, suffix, family) in [(Ipv4, "v4", "inet"), (Ipv6, "v6", "inet6")] {
            let live_set = format!("{}_{suffix}", identity.set);
            let new_set = format!("{live_set}-new");
            for set in [&live_set, &new_set] {
                output.line(format_args!("create {set} hash:net family {family} maxelem {MAXELEM} -exist"));
            }
            output.line(format_args!("flush {new_set}"));
            for network in list.networks_of(kind) {
                output.line(format_args!("add {new_set} {}", NetworkText(network)));
            }
            output.line(format_args!("swap {new_set} {live_set}"));
            output.line(format_args!("destroy {new_set}"));
        }
    }

    fn firewall_set(&self, Identity { set, .. }: &Identity) -> Option<String> {
        Some(format!("the ipset sets {set}_v4 and {set}_v6"))
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    read::network(line.strip_prefix("add ").and_then(|rest| rest.rsplit(' ').next()), visit);
}
