//! Renders a list as a script for `nft -f`.
//!
//! `nft` loads the script as one transaction, so packets never see an empty or half-filled set.

use super::{
    ADDRESS_TYPES, DEFAULTS, Format, Identity, List, Output, Renderer, RuleVisitor, check_identifier, read,
    with_keys,
};
use crate::model::IndicatorType::{Ipv4, Ipv6};
use crate::model::NetworkText;
use crate::settings::InvalidKey;

pub static FORMAT: Format = Format {
    name: "nftables",
    types: ADDRESS_TYPES,
    keys: &["table", "set", "declare_sets"],
    renderer: with_keys::<Keys>,
    #[cfg(test)]
    describe: crate::settings::schema::Table::of::<Keys>,
    read: read_line,
    ..DEFAULTS
};

#[derive(Debug, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Keys {
    /// The table's name, for `nftables`.
    #[cfg_attr(test, schemars(extend("default" = "iocsync")))]
    table: Option<String>,
    /// Whether the `nftables` script declares its table and sets.
    #[cfg_attr(test, schemars(extend("default" = true)))]
    declare_sets: Option<bool>,
}

impl Keys {
    fn table(&self) -> &str {
        self.table.as_deref().unwrap_or("iocsync")
    }
}

impl Renderer for Keys {
    fn render(&self, list: &List, identity: &Identity, output: &mut Output) {
        let declares_sets = self.declare_sets.unwrap_or(true);
        if declares_sets {
            output.line(format_args!("add table inet {}", self.table()));
        }
        for (kind, version) in [(Ipv4, 4), (Ipv6, 6)] {
            let set = format!("inet {} {}_v{version}", self.table(), identity.set);
            if declares_sets {
                output.line(format_args!("add set {set} {{ type ipv{version}_addr; flags interval; }}"));
            }
            output.line(format_args!("flush set {set}"));
            // Empty braces are a syntax error.
            if list.networks_of(kind).next().is_some() {
                output.line(format_args!("add element {set} {{"));
                for network in list.networks_of(kind) {
                    output.line(format_args!("  {},", NetworkText(network)));
                }
                output.line("}");
            }
        }
    }

    fn check(&self, _: &Identity) -> Result<(), InvalidKey> {
        check_identifier("table", self.table())
    }

    fn firewall_set(&self, Identity { set, .. }: &Identity) -> Option<String> {
        Some(format!("the nftables sets {set}_v4 and {set}_v6 in the table inet {}", self.table()))
    }

    /// nftables refuses to declare a set again unless its options are the same.
    fn advice(&self, error: &str) -> Option<&'static str> {
        let advice =
            "if your ruleset declares the sets, as with `counter` or `timeout`, set `declare_sets = false`";
        error.contains("File exists").then_some(advice)
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    read::network(line.strip_suffix(','), visit);
}
