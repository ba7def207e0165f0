//! Renders a list as a script for `nft -f`.
//!
//! `nft` loads the script as one transaction, so packets never see an empty or half-filled set.

use super::{ADDRESS_TYPES, DEFAULTS, Format, List, Options, Output, RuleVisitor, read};
use crate::model::IndicatorType::{Ipv4, Ipv6};
use crate::model::Observable;

pub static FORMAT: Format = Format {
    name: "nftables",
    types: ADDRESS_TYPES,
    keys: &["table", "set", "declare_sets"],
    render,
    read: read_line,
    ..DEFAULTS
};

fn render(list: &List, options: &Options, output: &mut Output) {
    if options.declare_sets {
        output.line(format_args!("add table inet {}", options.table));
    }
    for (kind, version) in [(Ipv4, 4), (Ipv6, 6)] {
        let set = format!("inet {} {}_v{version}", options.table, options.set);
        if options.declare_sets {
            output.line(format_args!("add set {set} {{ type ipv{version}_addr; flags interval; }}"));
        }
        output.line(format_args!("flush set {set}"));
        // Empty braces are a syntax error.
        if list.networks_of(kind).next().is_some() {
            output.line(format_args!("add element {set} {{"));
            for network in list.networks_of(kind) {
                output.line(format_args!("  {},", Observable::from(network)));
            }
            output.line("}");
        }
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    read::network(line.strip_suffix(','), visit);
}
