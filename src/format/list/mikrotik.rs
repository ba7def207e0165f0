//! Renders a list as a RouterOS script.
//!
//! The router executes the script, so it holds only addresses that were parsed and printed again, and no feed text.

use super::{
    ADDRESS_TYPES, DEFAULTS, Format, Identity, List, Output, Renderer, RuleVisitor, read, with_keys,
};
use crate::model::IndicatorType::{Ipv4, Ipv6};
use crate::model::{DAY, Observable, Period};
use crate::settings::{InvalidKey, require};

/// RouterOS refuses an entry with a longer timeout.
const MAX_TIMEOUT_SECONDS: u64 = 21_474_836;

pub static FORMAT: Format = Format {
    name: "mikrotik",
    types: ADDRESS_TYPES,
    keys: &["set", "expire_after"],
    renderer: with_keys::<Keys>,
    #[cfg(test)]
    describe: crate::settings::schema::Table::of::<Keys>,
    read: read_line,
    ..DEFAULTS
};

#[derive(Debug, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Keys {
    /// Each entry's timeout, for `mikrotik`; at most 248 days.
    #[cfg_attr(test, schemars(extend("default" = "7d")))]
    expire_after: Option<Period>,
}

impl Keys {
    fn timeout_seconds(&self) -> u64 {
        self.expire_after.map_or(DAY * 7, |period| period.0).as_secs().min(MAX_TIMEOUT_SECONDS)
    }
}

impl Renderer for Keys {
    fn render(&self, list: &List, identity: &Identity, output: &mut Output) {
        let set = &identity.set;
        // RouterOS keeps entries that have a timeout in memory, which saves wear on its flash.
        let timeout = self.timeout_seconds();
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

    fn check(&self, _: &Identity) -> Result<(), InvalidKey> {
        require(self.timeout_seconds() > 0, "expire_after", "cannot be under a second")
    }

    fn firewall_set(&self, identity: &Identity) -> Option<String> {
        Some(format!("the RouterOS address list {}", identity.set))
    }
}

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    read::network(line.split(' ').find_map(|word| word.strip_prefix("address=")), visit);
}
