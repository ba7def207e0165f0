//! A script for `nft -f`, which loads it as one transaction: the sets are never seen empty or half full.

use super::{ADDRESSES, BASIC, Format, List, Options, Output};
use crate::model::Observable;

pub static FORMAT: Format =
    Format { name: "nftables", types: ADDRESSES, keys: &["table", "set"], render, ..BASIC };

fn render(list: &List, Options { table, set, .. }: &Options, output: &mut Output) {
    output.line(format_args!("add table inet {table}"));
    for (version, v4) in [(4, true), (6, false)] {
        let set = format!("inet {table} {set}_v{version}");
        output.line(format_args!("add set {set} {{ type ipv{version}_addr; flags interval; }}"));
        output.line(format_args!("flush set {set}"));
        // Empty braces are a syntax error.
        if list.networks(v4).next().is_some() {
            output.line(format_args!("add element {set} {{"));
            list.networks(v4)
                .for_each(|network| output.line(format_args!("  {},", Observable::from(network))));
            output.line("}");
        }
    }
}
