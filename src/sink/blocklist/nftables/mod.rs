//! The settings of the `nftables` sink, which is a list of addresses that iocsync enforces in a table of its own.

mod contents;
mod enforcer;
mod listing;
mod monitor;
mod nft;
mod reading;
mod record;
mod scope;
mod script;

use std::num::NonZeroUsize;

pub(super) use enforcer::Enforcer;
pub use enforcer::remove_table;
pub use reading::Reading;
pub use record::{NewPackets, PacketTotals};
use scope::{Hosts, Ports, TrafficScope};
use serde::Deserialize;

use super::{Blocklist, Enforcement};
use crate::format::list::FIREWALL_FORMAT;
use crate::model::{Direction, Period};
use crate::protect;
use crate::settings::{self, Check, FilePath, InvalidKey, require};
use crate::sink::PluginInput;

/// Linux allows no longer name.
const MAX_INTERFACE_BYTES: usize = 15;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Keys {
    /// The [connections](enforcement.md#nftables) to stop.
    #[serde(default)]
    #[cfg_attr(test, schemars(extend("default" = "both")))]
    direction: Direction,
    /// What happens to a matching packet. `count` lets it pass.
    #[serde(default)]
    #[cfg_attr(test, schemars(extend("default" = "drop")))]
    action: Action,
    /// The interfaces by which checked packets arrive (inbound) or leave (outbound). A name may end in `*`.
    #[serde(default)]
    #[cfg_attr(test, schemars(extend("x-default" = "all but loopback")))]
    interfaces: Vec<String>,
    /// The only ports to check, such as `udp/51820` or `tcp/8000-8080`.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>", extend("x-default" = "all traffic")))]
    ports: Vec<Ports>,
    /// Ports that are never checked.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    except_ports: Vec<Ports>,
    /// Your addresses or ranges whose traffic is never checked.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    except_hosts: Vec<Hosts>,
    /// Logs ten matching packets a second in each direction, after a burst of 20.
    #[serde(default)]
    log: bool,
    /// Protection files for this list alone.
    #[serde(default)]
    protect: Vec<FilePath>,
    /// The built-in [groups](blocklists.md#protection) to switch off for this list.
    #[serde(default)]
    disable_protection: Vec<protect::Group>,
    /// The fewest independent reports, where a feed gives a `source_count`.
    min_reports: Option<u32>,
    /// The most entries. The best stay, by confidence, reports, last sighting, then value.
    #[cfg_attr(test, schemars(extend("default" = 250_000)))]
    max_entries: Option<NonZeroUsize>,
    /// The time limit for each run of `nft`.
    #[cfg_attr(test, schemars(extend("default" = "1m")))]
    timeout: Option<Period>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Action {
    #[default]
    Drop,
    Reject,
    Count,
}

/// The table that a sink owns, and what its rules do.
#[derive(Clone, Debug)]
pub struct Firewall {
    pub table: String,
    pub direction: Direction,
    action: Action,
    interfaces: Vec<String>,
    traffic: TrafficScope,
    log: bool,
}

impl Firewall {
    pub fn only_counts(&self) -> bool {
        self.action == Action::Count
    }

    /// Returns the entries of `interfaces` that match no interface of this machine. This blocks.
    pub fn missing_interfaces(&self) -> Vec<String> {
        let Ok(table) = std::fs::read_to_string("/proc/net/dev") else { return Vec::new() };
        let existing = Vec::from_iter(table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim())));
        let exists = |pattern: &String| match pattern.strip_suffix('*') {
            Some(prefix) => existing.iter().any(|name| name.starts_with(prefix)),
            None => existing.contains(&pattern.as_str()),
        };
        self.interfaces.iter().filter(|pattern| !exists(pattern)).cloned().collect()
    }

    /// Says which traffic the rules match in a direction, such as `outbound on wan0`.
    pub fn scope(&self, direction: Direction) -> String {
        let direction = match direction {
            Direction::Inbound => "inbound",
            Direction::Outbound => "outbound",
            Direction::Both => "inbound and outbound",
        };
        format!("{direction}{}", self.limits())
    }

    /// Returns a text such as ` on wan0 to udp/51820`, which is empty if the table checks all traffic.
    pub fn limits(&self) -> String {
        let interfaces = (!self.interfaces.is_empty()).then(|| format!(" on {}", self.interfaces.join(", ")));
        interfaces.unwrap_or_default() + &self.traffic.describe()
    }
}

pub fn table_name(sink: &str) -> String {
    format!("iocsync_{sink}")
}

impl Check for Keys {
    fn check(&self) -> Result<(), InvalidKey> {
        let is_excepted = |ports: &Ports| self.except_ports.iter().any(|excepted| excepted.contains(ports));
        require(
            !self.ports.iter().any(is_excepted),
            "except_ports",
            "leaves nothing of an entry of `ports`",
        )?;
        let is_interface = |pattern: &String| {
            let name = pattern.strip_suffix('*').unwrap_or(pattern);
            (1..=MAX_INTERFACE_BYTES).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        require(
            self.interfaces.iter().all(is_interface),
            "interfaces",
            "expected names of up to 15 letters, digits, `-`, `_` and `.`, each with an optional `*` at its end",
        )
    }
}

pub(in crate::sink) fn parse(input: PluginInput<'_>) -> Result<Blocklist, settings::Error> {
    let Keys {
        direction,
        action,
        interfaces,
        ports,
        except_ports,
        except_hosts,
        log,
        protect,
        disable_protection,
        min_reports,
        max_entries,
        timeout,
    } = input.keys.clone().parse_checked()?;
    // A rename keeps the table, or the old one would go on blocking beside the new one.
    let table = table_name(input.renamed_from.unwrap_or(input.name));
    let list_keys = super::Keys {
        format: Some(&FIREWALL_FORMAT),
        protect,
        disable_protection,
        min_reports,
        max_entries,
        timeout,
        ..super::Keys::default()
    };
    let traffic =
        TrafficScope { ports, except_ports, except_hosts: except_hosts.iter().map(|host| host.0).collect() };
    let firewall = Firewall { table, direction, action, interfaces, traffic, log };
    let no_keys = settings::Node::empty(input.table.place.origin.clone());
    Blocklist::new(list_keys, no_keys, Enforcement::Table(firewall), &input)
}
