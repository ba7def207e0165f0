//! Renders a list as a RouterOS script.
//!
//! The router executes the script, so it holds only addresses that were parsed and printed again, and no feed text.

use super::{ADDRESS_TYPES, DEFAULTS, Format, List, Options, Output, RuleVisitor, read};
use crate::model::IndicatorType::{Ipv4, Ipv6};
use crate::model::Observable;

/// RouterOS refuses an entry with a longer timeout.
const MAX_TIMEOUT_SECONDS: u64 = 21_474_836;

pub static FORMAT: Format = Format {
    name: "mikrotik",
    types: ADDRESS_TYPES,
    keys: &["set", "expire_after"],
    render,
    read: read_line,
    ..DEFAULTS
};

fn render(list: &List, options: &Options, output: &mut Output) {
    let set = &options.set;
    // RouterOS keeps entries that have a timeout in memory, which saves wear on its flash.
    let timeout = options.expire_after.as_secs().min(MAX_TIMEOUT_SECONDS);
    for (kind, menu) in [(Ipv4, "ip"), (Ipv6, "ipv6")] {
        if !list.types.contains(&kind) {
            continue;
        }
        output.line(format_args!("/{menu} firewall address-list"));
        output.line(format_args!("remove [find list=\"{set}\"]"));
        for address in list.networks_of(kind).map(Observable::from) {
            // One refused entry must not stop the others, nor go unnoticed.
            output.line(format_args!(
                ":do {{ add list=\"{set}\" address={address} timeout={timeout}s }} on-error={{ :log error \"iocsync: cannot add {address}\" }}"
            ));
        }
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    read::network(line.split(' ').find_map(|word| word.strip_prefix("address=")), visit);
}
