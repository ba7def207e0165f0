//! The files of the `nftables` sink: a plain list of its addresses, and beside it the scope of each.

use ipnet::IpNet;

use super::{
    ADDRESS_TYPES, Companion, DEFAULTS, Format, Identity, List, Output, Renderer, plain, split_zero_prefix,
};
use crate::model::{Direction, Time};

/// Reading a set back from the kernel takes time that grows with the square of its size, so the format has a cap.
pub static FORMAT: Format = Format {
    name: "addresses",
    types: ADDRESS_TYPES,
    max_entries: Some(250_000),
    has_scopes: true,
    renderer: |_| Ok(std::sync::Arc::new(Firewall)),
    // The main file has every address already.
    companions: &[Companion { suffix: Scope::SUFFIX, read: |_, _| {} }],
    ..DEFAULTS
};

/// What an address stops, and for how long.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Lasting(Direction),
    /// It was blocked by hand, in both directions.
    Until(Time),
}

impl Scope {
    pub const SUFFIX: &str = ".scopes";

    /// Reads a line such as `inbound 192.0.2.0/24`.
    pub fn parse_line(line: &str) -> Option<(Self, IpNet)> {
        let (word, network) = line.split_once(' ')?;
        let scope = word.parse().map(Self::Lasting).ok().or_else(|| word.parse().map(Self::Until).ok())?;
        Some((scope, network.parse().ok()?))
    }
}

#[derive(Debug)]
struct Firewall;

impl Renderer for Firewall {
    fn render(&self, list: &List, identity: &Identity, output: &mut Output) {
        plain::write_values(list, output, |text| text);
        let lines = list.scoped.iter().flat_map(|(scope, addresses)| {
            let word = match scope {
                Scope::Lasting(direction) => direction.to_string(),
                Scope::Until(time) => time.to_rfc3339_millis(),
            };
            addresses.networks().flat_map(split_zero_prefix).map(move |network| format!("{word} {network}"))
        });
        output.add_companion(&format!("{}{}", identity.stem, Scope::SUFFIX), lines);
    }
}
