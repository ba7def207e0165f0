//! Defines the formats of list sinks.
//!
//! To add a format, write a file with a [`Format`], add it to [`FORMATS`], and create its golden files by running the
//! tests with `UPDATE_GOLDEN=1`.

mod checkpoint;
mod clamav;
mod csv;
mod dnsmasq;
mod firewall;
mod fortigate;
mod hosts;
mod ipset;
mod mikrotik;
mod nftables;
mod panos;
mod placeholder;
mod plain;
mod read;
mod rpz;
mod squid;
mod suricata;
mod texts;
mod unbound;
mod wazuh;
mod zeek;

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::{Arc, LazyLock};

pub use firewall::{FORMAT as FIREWALL_FORMAT, Scope};
use ipnet::IpNet;
pub use read::{Companion, LineReader, Rule, RuleVisitor, each_rule};
pub use rpz::{ZoneHeader, ZoneRule};
use serde::Deserialize;
pub use texts::{Names, Texts};

use crate::model::{AddressSet, Direction, Entry, IndicatorType, Observable};
use crate::settings::{self, InvalidKey, Node};
use IndicatorType::{Domain, Ipv4, Ipv6};

/// Every list format. The first is the default.
pub static FORMATS: [&Format; 17] = [
    &plain::FORMAT,
    &nftables::FORMAT,
    &ipset::FORMAT,
    &rpz::FORMAT,
    &unbound::FORMAT,
    &dnsmasq::FORMAT,
    &hosts::FORMAT,
    &squid::FORMAT,
    &suricata::FORMAT,
    &clamav::FORMAT,
    &zeek::FORMAT,
    &wazuh::FORMAT,
    &panos::FORMAT,
    &fortigate::FORMAT,
    &checkpoint::FORMAT,
    &mikrotik::FORMAT,
    &csv::FORMAT,
];

const CHUNK_BYTES: usize = 64 << 10;
const ALL_TYPES: &[IndicatorType] = <IndicatorType as strum::VariantArray>::VARIANTS;
const ADDRESS_TYPES: &[IndicatorType] = &[Ipv4, Ipv6];
const NAME_TYPES: &[IndicatorType] = &[Domain];

/// Describes what a list format can hold, and how to render it.
#[derive(Debug)]
pub struct Format {
    pub name: &'static str,
    /// The indicator types that the format can hold.
    pub types: &'static [IndicatorType],
    /// The types that a list holds when its filter names none. `None` means all of `types`.
    pub default_types: Option<&'static [IndicatorType]>,
    /// Whether the device requires each list to hold only addresses, or only one other type.
    pub single_type: bool,
    pub subdomains: Subdomains,
    /// Whether the format writes each indicator with its details, from [`List::items`], instead of merged values.
    pub detailed: bool,
    /// Whether the list is a look-up table, which also has the protected addresses that would be reported if they connected to us.
    pub is_lookup: bool,
    /// The connections that the consumer stops. A resolver or a proxy stops only those that we open.
    pub direction: Direction,
    /// Whether the consumer also blocks the aliases of a listed name, unless they have an exception.
    pub follows_aliases: bool,
    /// Whether the format writes [`List::scoped`].
    pub has_scopes: bool,
    /// Whether the consumer compares URLs with requests, which carry no fragment and no user name.
    pub matches_requests: bool,
    /// Whether the output contains [`Identity::generation`].
    pub has_serial: bool,
    /// The device's limit on entries. The `max_entries` key overrides it.
    pub max_entries: Option<usize>,
    /// The device's limit on size. The `max_entries` key lifts it.
    pub max_bytes: Option<usize>,
    /// The keys that the format takes and others may not: its renderer's, and perhaps `set` and `subdomains`.
    pub keys: &'static [&'static str],
    /// Returns how many entries a value needs, or 0 if the format cannot hold the value.
    pub entry_count: fn(&Observable) -> usize,
    /// Makes the renderer from its keys.
    pub renderer: fn(Node) -> ParsedRenderer,
    #[cfg(test)]
    pub describe: fn(&mut schemars::SchemaGenerator) -> settings::schema::Table,
    pub read: LineReader,
    pub companions: &'static [Companion],
}

/// Supplies the fields that a format does not set itself.
const DEFAULTS: Format = Format {
    name: "",
    types: ALL_TYPES,
    default_types: None,
    single_type: false,
    subdomains: Subdomains::NotMatched,
    detailed: false,
    is_lookup: false,
    direction: Direction::Both,
    follows_aliases: false,
    has_scopes: false,
    matches_requests: false,
    has_serial: false,
    max_entries: None,
    max_bytes: None,
    keys: &[],
    entry_count: |_| 1,
    renderer: |_| without_keys(|_, _| {}),
    #[cfg(test)]
    describe: |_| settings::schema::Table::empty(),
    read: read::value,
    companions: &[],
};

impl Format {
    /// Returns the keys that some formats take and others do not.
    pub fn all_keys() -> Vec<&'static str> {
        let keys = std::collections::BTreeSet::from_iter(FORMATS.iter().flat_map(|format| format.keys));
        keys.into_iter().copied().collect()
    }

    /// Whether one list in this format may be given these types.
    pub fn can_hold_types(&self, types: &[IndicatorType]) -> bool {
        let is_uniform = types.len() == 1 || types.iter().all(|kind| ADDRESS_TYPES.contains(kind));
        !types.is_empty()
            && types.iter().all(|kind| self.types.contains(kind))
            && (is_uniform || !self.single_type)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.into_iter().find(|format| format.name == name)
    }
}

#[cfg(test)]
crate::settings::schema::value_schema!(
    Format,
    crate::settings::schema::choices(&FORMATS.map(|format| format.name))
);

impl<'de> Deserialize<'de> for &'static Format {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        static NAMES: LazyLock<[&str; FORMATS.len()]> = LazyLock::new(|| FORMATS.map(|format| format.name));
        let name = String::deserialize(deserializer)?;
        Format::named(&name).ok_or_else(|| serde::de::Error::unknown_variant(&name, &*NAMES))
    }
}

/// Says whether a listed name also blocks its subdomains, and how a protected subdomain stays reachable.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subdomains {
    /// A listed name blocks only itself.
    NotMatched,
    /// Subdomains are blocked, and a protected subdomain is written as an exception.
    WithExceptions,
    /// Subdomains are blocked, but a name with a protected subdomain is written to match only itself.
    WithExactFallback,
    /// Subdomains are always blocked, so a name with a protected subdomain is left out of the list.
    Always,
}

/// Writes a list. A format that has keys of its own implements this on their type.
pub trait Renderer: std::fmt::Debug + Send + Sync {
    /// Whether the consumer only logs what the list matches.
    fn only_counts(&self) -> bool {
        false
    }

    fn render(&self, list: &List, identity: &Identity, output: &mut Output);

    fn check(&self, _identity: &Identity) -> Result<(), InvalidKey> {
        Ok(())
    }

    /// Whether the keys leave room for a value that the format can hold.
    fn can_hold(&self, _value: &Observable) -> bool {
        true
    }

    /// Returns the name of the response policy zone, if the list is one.
    fn zone(&self) -> Option<&str> {
        None
    }

    /// Returns the host that blocked clients are sent to, which no list may block.
    fn host(&self) -> Option<String> {
        None
    }

    /// Describes the set that the list fills in a firewall, if there is one.
    fn firewall_set(&self, _identity: &Identity) -> Option<String> {
        None
    }

    /// Says what to do about an error of the program that loads the list, if that error is a known one.
    fn advice(&self, _error: &str) -> Option<&'static str> {
        None
    }
}

type ParsedRenderer = Result<Arc<dyn Renderer>, settings::Error>;
type Render = fn(&List, &mut Output);

impl Renderer for Render {
    fn render(&self, list: &List, _: &Identity, output: &mut Output) {
        self(list, output);
    }
}

fn without_keys(render: Render) -> ParsedRenderer {
    Ok(Arc::new(render))
}

fn with_keys<R: Renderer + serde::de::DeserializeOwned + 'static>(keys: Node) -> ParsedRenderer {
    Ok(Arc::new(keys.parse::<R>()?))
}

/// Checks the name of a set or a table.
pub fn check_identifier(key: &'static str, name: &str) -> Result<(), InvalidKey> {
    let is_valid = name.len() <= 24
        && name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
    let message =
        format!("`{key}` must be a name of up to 24 letters, digits and `_`, beginning with a letter");
    settings::require(is_valid, key, message)
}

/// The names and the version under which a list is written.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The name of the firewall set, address list or dataset.
    pub set: String,
    /// The main file's name without its extension. The names of companion files begin with it.
    pub stem: String,
    /// The version of the list, which a response policy zone uses as its serial.
    pub generation: u32,
}

/// The values to block, in a fixed order.
#[derive(Debug, Default)]
pub struct List {
    /// The types that the list is configured to hold, even if it has no value of that type now.
    pub types: Vec<IndicatorType>,
    pub addresses: AddressSet,
    /// The same addresses, by what they stop and for how long.
    pub scoped: BTreeMap<Scope, AddressSet>,
    pub names: Names,
    /// The names that are let through, with their subdomains, whatever else is listed.
    pub exceptions: Vec<String>,
    /// The values that are neither addresses nor names.
    pub others: Texts<IndicatorType>,
    /// Each value with its record. A detailed format gets these instead of `addresses`, `names` and `others`. A range
    /// that was split around protected addresses has an item for each piece.
    pub items: Vec<(Observable, Entry)>,
}

impl List {
    /// Returns the networks of one IP version. `kind` is `Ipv4` or `Ipv6`.
    fn networks_of(&self, kind: IndicatorType) -> impl Iterator<Item = IpNet> {
        self.all_networks().filter(move |network| network.addr().is_ipv4() == (kind == Ipv4))
    }

    pub fn all_networks(&self) -> impl Iterator<Item = IpNet> {
        self.addresses.networks().flat_map(split_zero_prefix)
    }

    fn is_empty(&self) -> bool {
        self.all_networks().next().is_none()
            && self.names.is_empty()
            && self.others.is_empty()
            && self.items.is_empty()
    }
}

/// Splits a /0 into its two halves, because several consumers reject that prefix length. Other networks stay whole.
fn split_zero_prefix(network: IpNet) -> impl Iterator<Item = IpNet> {
    let mut pieces = [Some(network), None];
    if network.prefix_len() == 0
        && let Ok(mut halves) = network.subnets(1)
    {
        pieces = [halves.next(), halves.next()];
    }
    pieces.into_iter().flatten()
}

/// The files of a rendered list.
#[derive(Default)]
pub struct Output<'a> {
    /// The part of the main file that has not been handed to `consumer`.
    pub main: Vec<u8>,
    /// The name and contents of each file that the main file refers to. They go in the main file's folder.
    pub companions: Vec<(String, Vec<u8>)>,
    consumer: Option<ChunkConsumer<'a>>,
}

pub type ChunkConsumer<'a> = &'a mut dyn FnMut(&[u8]);

impl<'a> Output<'a> {
    /// Hands the main file to `consumer` in chunks, so that a large list is never in memory whole.
    pub fn streaming_to(consumer: ChunkConsumer<'a>) -> Self {
        Self { consumer: Some(consumer), ..Self::default() }
    }

    pub fn flush(&mut self) {
        if let Some(consumer) = &mut self.consumer {
            consumer(&self.main);
            self.main.clear();
        }
    }

    /// Appends a line to the main file.
    fn line(&mut self, line: impl std::fmt::Display) {
        // Writing to memory cannot fail.
        let _ = write!(self.main, "{line}");
        self.line_of(&[]);
    }

    /// Appends a line that needs no formatting, which is several times quicker.
    fn line_of(&mut self, parts: &[&str]) {
        for part in parts {
            self.main.extend_from_slice(part.as_bytes());
        }
        self.main.push(b'\n');
        if self.main.len() >= CHUNK_BYTES {
            self.flush();
        }
    }

    fn add_companion(&mut self, name: &str, lines: impl Iterator<Item = impl std::fmt::Display>) {
        let mut companion = Self::default();
        for line in lines {
            companion.line(line);
        }
        self.companions.push((name.to_owned(), companion.main));
    }
}

fn is_web_url(value: &Observable) -> bool {
    value.value.starts_with("http://") || value.value.starts_with("https://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_address_space_is_written_as_two_halves() {
        let addresses = ["0.0.0.0/0", "::/0"].iter().map(|text| text.parse().unwrap()).collect();
        let list = List { addresses, ..List::default() };
        let networks: Vec<_> = list.all_networks().map(|network| network.to_string()).collect();
        assert_eq!(networks, ["0.0.0.0/1", "128.0.0.0/1", "::/1", "8000::/1"]);
    }
}
