//! Renders a list as a response policy zone, for BIND, Unbound, Knot and PowerDNS.

use std::collections::BTreeSet;
use std::io::Read;

use ipnet::IpNet;

use super::{
    DEFAULTS, Format, Identity, List, Output, Renderer, Rule, RuleVisitor, Subdomains, read, with_keys,
};
use crate::model::Direction;
use crate::model::IndicatorType::{Domain, Ipv4, Ipv6};
use crate::model::{DAY, MINUTE, Observable, Period, normalise_name, parents};
use crate::settings::{InvalidKey, require};

/// DNS allows no longer name, and one name over the limit stops a resolver from starting.
const MAX_NAME_BYTES: usize = 253;
/// The target of a rule's CNAME selects the action, and this one lets the query through.
const PASSTHRU: &str = "rpz-passthru.";

#[derive(Clone, Copy, Debug, Default, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
enum RpzAction {
    #[default]
    Nxdomain,
    Nodata,
    Drop,
    Count,
}

impl RpzAction {
    fn target(self) -> &'static str {
        match self {
            Self::Nxdomain => ".",
            Self::Nodata => "*.",
            Self::Drop => "rpz-drop.",
            Self::Count => PASSTHRU,
        }
    }
}

/// The parts of a zone's first lines that vary.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ZoneHeader {
    pub serial: u32,
    pub ttl: u32,
}

impl ZoneHeader {
    /// The header lies within this many bytes of the zone's start.
    pub const MAX_BYTES: u64 = 256;
    pub const LINES: usize = 3;
    pub const NAME_SERVER: &str = "localhost.";
    pub const MAILBOX: &str = "hostmaster.localhost.";
    pub const REFRESH_SECONDS: i32 = 3600;
    pub const RETRY_SECONDS: i32 = 600;
    pub const EXPIRE_SECONDS: i32 = 2_592_000;

    fn write(self, output: &mut Output) {
        let Self { serial, ttl } = self;
        let timers = format!("{} {} {}", Self::REFRESH_SECONDS, Self::RETRY_SECONDS, Self::EXPIRE_SECONDS);
        output.line(format_args!("$TTL {ttl}"));
        output.line(format_args!("@ SOA {} {} {serial} {timers} {ttl}", Self::NAME_SERVER, Self::MAILBOX));
        output.line(format_args!("@ NS {}", Self::NAME_SERVER));
    }

    /// Reads the header from the start of a zone that this module wrote.
    pub fn read(zone: impl Read) -> Option<Self> {
        let zone = std::io::read_to_string(zone.take(Self::MAX_BYTES)).ok()?;
        let mut soa_fields = zone.lines().find_map(|line| line.strip_prefix("@ SOA "))?.split(' ');
        // The serial follows the name server and the mailbox, and three timers lie between it and the TTL.
        Some(Self { serial: soa_fields.nth(2)?.parse().ok()?, ttl: soa_fields.nth(3)?.parse().ok()? })
    }
}

/// One line of a zone after its header.
pub struct ZoneRule<'a> {
    /// The name, relative to the zone.
    pub owner: &'a str,
    pub target: &'a str,
}

impl<'a> ZoneRule<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (owner, rest) = line.split_once(' ')?;
        Some(Self { owner, target: rest.strip_prefix("CNAME ")? })
    }
}

pub static FORMAT: Format = Format {
    name: "rpz",
    direction: Direction::Outbound,
    types: &[Ipv4, Ipv6, Domain],
    // A rule for an address blocks every name on a shared host.
    default_types: Some(&[Domain]),
    follows_aliases: true,
    subdomains: Subdomains::WithExceptions,
    keys: &["zone", "action", "redirect_to", "ttl", "subdomains"],

    has_serial: true,
    renderer: with_keys::<Keys>,
    #[cfg(test)]
    describe: crate::settings::schema::Table::of::<Keys>,
    read: read_line,
    ..DEFAULTS
};

/// Returns whether the name's wildcard rule is short enough once the zone's name is appended.
fn fits_in_zone(name: &str, zone: &str) -> bool {
    "*.".len() + name.len() + ".".len() + zone.len() <= MAX_NAME_BYTES
}

/// Returns whether the last label, such as `rpz-nsip`, would turn the name into another kind of rule.
fn ends_in_trigger(name: &str) -> bool {
    name.rsplit('.').next().is_some_and(|label| label.starts_with("rpz-"))
}

#[derive(Debug, serde::Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Keys {
    /// The zone's name, for `rpz`. Names too long for it are skipped.
    #[serde(default = "default_zone", deserialize_with = "read_zone")]
    zone: String,
    /// The answer to a blocked query, for `rpz`. `count` only logs the query.
    #[cfg_attr(test, schemars(extend("default" = "nxdomain")))]
    action: Option<RpzAction>,
    /// The name to which a blocked query is aliased, for `rpz`.
    redirect_to: Option<String>,
    /// How long clients may cache a blocked answer, for `rpz`.
    #[cfg_attr(test, schemars(extend("default" = "5m")))]
    ttl: Option<Period>,
}

fn default_zone() -> String {
    "rpz.iocsync".into()
}

/// A zone that is no name becomes empty, which the check refuses.
fn read_zone<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    serde::Deserialize::deserialize(deserializer)
        .map(|zone: String| normalise_name(&zone).unwrap_or_default())
}

impl Renderer for Keys {
    fn render(&self, list: &List, identity: &Identity, output: &mut Output) {
        let ttl = self.ttl.map_or(MINUTE * 5, |period| period.0).as_secs() as u32;
        ZoneHeader { serial: identity.generation, ttl }.write(output);
        let target =
            &self.host().map_or_else(|| self.action.unwrap_or_default().target().into(), |name| name + ".");

        let exceptions: BTreeSet<&str> =
            list.exceptions.iter().filter_map(|name| nearest_fitting_name(name, &self.zone)).collect();
        for (name, covers_subdomains) in list.names.iter() {
            match covers_subdomains {
                _ if exceptions.contains(name) => {}
                true => write_name_rules(name, target, output),
                false => output.line_of(&[name, " CNAME ", target]),
            }
        }
        for name in names_above_exceptions(list, &exceptions) {
            write_name_rules(name, target, output);
        }
        for name in exceptions {
            write_name_rules(name, PASSTHRU, output);
        }
        for network in list.all_networks() {
            output.line(format_args!("{}.rpz-ip CNAME {target}", reversed_labels(network)));
        }
    }

    fn only_counts(&self) -> bool {
        matches!(self.action, Some(RpzAction::Count))
    }

    fn check(&self, _: &Identity) -> Result<(), InvalidKey> {
        require((1..=180).contains(&self.zone.len()), "zone", "expected a DNS name of up to 180 characters")?;
        if let Some(target) = &self.redirect_to {
            require(self.action.is_none(), "redirect_to", "cannot be combined with `action`")?;
            let is_host = Observable::detect(target).is_some_and(|value| value.kind == Domain);
            require(is_host, "redirect_to", "expected a host name, such as blocked.example.org")?;
        }
        require(self.ttl.is_none_or(|ttl| ttl.0 <= DAY * 7), "ttl", "cannot be over 7d")
    }

    fn can_hold(&self, value: &Observable) -> bool {
        value.kind != Domain || (fits_in_zone(&value.value, &self.zone) && !ends_in_trigger(&value.value))
    }

    fn zone(&self) -> Option<&str> {
        Some(&self.zone)
    }

    fn host(&self) -> Option<String> {
        self.redirect_to.as_deref().and_then(normalise_name)
    }
}

/// Returns the blocked names that lie between an exception and its listed parent. An exception makes those names exist
/// in the zone, and a wildcard matches no name that exists, nor any beneath it. So they need rules of their own.
fn names_above_exceptions<'a>(list: &List, exceptions: &BTreeSet<&'a str>) -> BTreeSet<&'a str> {
    let is_listed = |name: &str| list.names.find(name) == Some(true);
    let mut names = BTreeSet::new();
    for exception in exceptions {
        let nearest_rule = parents(exception).find(|name| is_listed(name) || exceptions.contains(name));
        if let Some(listed) = nearest_rule.filter(|name| !exceptions.contains(name)) {
            names.extend(parents(exception).take_while(|name| *name != listed));
        }
    }
    names
}

/// Returns the name, or its nearest parent if the name is too long. A long protected name thus stays reachable.
fn nearest_fitting_name<'a>(name: &'a str, zone: &str) -> Option<&'a str> {
    std::iter::once(name).chain(parents(name)).find(|candidate| fits_in_zone(candidate, zone))
}

/// Writes one rule for the name and one for its subdomains.
fn write_name_rules(name: &str, action: &str, output: &mut Output) {
    output.line_of(&[name, " CNAME ", action]);
    output.line_of(&["*.", name, " CNAME ", action]);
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

fn read_line(line: &str, visit: RuleVisitor<'_>) {
    let Some(ZoneRule { owner, target }) = ZoneRule::parse(line) else { return };
    match owner.strip_suffix(".rpz-ip") {
        Some(labels) => read::network(network_text(labels).as_deref(), visit),
        None => match (owner.strip_prefix("*."), target == PASSTHRU) {
            (Some(name), false) => visit(Rule::Subtree(name)),
            (Some(name), true) => visit(Rule::Exemption(name)),
            (None, false) => visit(Rule::Exact(owner)),
            (None, true) => {}
        },
    }
}

/// Reverses [`reversed_labels`].
fn network_text(labels: &str) -> Option<String> {
    let (prefix_len, address) = labels.split_once('.')?;
    let parts: Vec<&str> = address.rsplit('.').collect();
    let address = match parts.iter().position(|part| *part == "zz") {
        Some(gap) => format!("{}::{}", parts[..gap].join(":"), parts[gap + 1..].join(":")),
        None => parts.join(if parts.len() == 4 { "." } else { ":" }),
    };
    Some(format!("{address}/{prefix_len}"))
}
