//! The formats of list sinks. A new one is a file with a [`Format`], and a line in [`FORMATS`].

mod checkpoint;
mod clamav;
mod csv;
mod dnsmasq;
mod fortigate;
mod hosts;
mod ipset;
mod mikrotik;
mod nftables;
mod panos;
mod plain;
mod rpz;
mod squid;
mod suricata;
mod unbound;
mod wazuh;
mod zeek;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ipnet::IpNet;
pub use rpz::serial_of;
use serde::Deserialize;

use crate::model::{AddressSet, Entry, IndicatorType, Observable};
use IndicatorType::{Domain, Ipv4, Ipv6};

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

const EVERY_TYPE: &[IndicatorType] = <IndicatorType as strum::VariantArray>::VARIANTS;
const ADDRESSES: &[IndicatorType] = &[Ipv4, Ipv6];
const NAMES: &[IndicatorType] = &[Domain];
/// For consumers that mistake an empty list for a failure. Nothing can have this name.
const PLACEHOLDER_NAME: &str = "iocsync-empty.invalid";

#[derive(Debug)]
pub struct Format {
    pub name: &'static str,
    /// The types that it can hold.
    pub types: &'static [IndicatorType],
    /// Those that it takes when the filter names none, if not all of them.
    pub usual_types: Option<&'static [IndicatorType]>,
    /// The device wants addresses, or else a single type, in each list.
    pub one_type: bool,
    pub subdomains: Subdomains,
    /// It has a line for each indicator, with its details, rather than merged values.
    pub detailed: bool,
    /// Its text holds the list's generation.
    pub has_serial: bool,
    /// What the device takes, unless `max_entries` says otherwise.
    pub most_entries: Option<usize>,
    pub most_bytes: Option<usize>,
    /// The keys of [`Options`] that it reads.
    pub keys: &'static [&'static str],
    /// How many entries a value takes; 0 if the format cannot hold it.
    pub cost: fn(&Observable, &Options) -> usize,
    pub render: fn(&List, &Options, &mut Output),
}

/// What most formats are like.
const BASIC: Format = Format {
    name: "",
    types: EVERY_TYPE,
    usual_types: None,
    one_type: false,
    subdomains: Subdomains::NotMatched,
    detailed: false,
    has_serial: false,
    most_entries: None,
    most_bytes: None,
    keys: &[],
    cost: |_, _| 1,
    render: |_, _, _| {},
};

impl Format {
    pub fn named(name: &str) -> Option<&'static Self> {
        FORMATS.iter().copied().find(|format| format.name == name)
    }
}

impl<'de> Deserialize<'de> for &'static Format {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        static NAMES: std::sync::LazyLock<[&str; FORMATS.len()]> =
            std::sync::LazyLock::new(|| FORMATS.map(|format| format.name));
        let name = String::deserialize(deserializer)?;
        Format::named(&name).ok_or_else(|| serde::de::Error::unknown_variant(&name, &*NAMES))
    }
}

/// Whether a listed name also blocks those beneath it, and how a protected one among them is spared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subdomains {
    NotMatched,
    /// The protected name is written as an exception.
    WithExceptions,
    /// Its parent is written so as to match only itself.
    OrExactly,
    /// Its parent is left out.
    Always,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub set: String,
    pub table: String,
    pub zone: String,
    pub first_sid: u32,
    pub expire_after: Duration,
    /// The main file's name without its extension, which companion files begin with.
    pub stem: String,
    pub generation: u32,
}

/// What is to be blocked, in a fixed order.
#[derive(Debug, Default)]
pub struct List {
    pub types: Vec<IndicatorType>,
    pub addresses: AddressSet,
    /// Each with whether it covers its subdomains.
    pub names: Vec<(Box<str>, bool)>,
    /// Protected names beneath listed ones.
    pub exceptions: Vec<String>,
    /// Values of every other type.
    pub others: Vec<Observable>,
    /// In place of all the above, for a detailed format. A range that had a hole cut in it has an item for each piece.
    pub items: Vec<(Observable, Entry)>,
}

impl List {
    fn networks(&self, v4: bool) -> impl Iterator<Item = IpNet> {
        self.all_networks().filter(move |network| network.addr().is_ipv4() == v4)
    }

    pub fn all_networks(&self) -> impl Iterator<Item = IpNet> {
        // Several consumers refuse a prefix length of 0.
        self.addresses.networks().flat_map(|network| {
            let halves = (network.prefix_len() == 0).then(|| network.subnets(1).ok()).flatten();
            halves.is_none().then_some(network).into_iter().chain(halves.into_iter().flatten())
        })
    }

    fn is_empty(&self) -> bool {
        self.all_networks().next().is_none()
            && self.names.is_empty()
            && self.others.is_empty()
            && self.items.is_empty()
    }
}

/// A list's files.
#[derive(Debug, Default)]
pub struct Output {
    pub main: Vec<u8>,
    /// Files that the main one refers to, by name. They go in its folder.
    pub companions: Vec<(String, Vec<u8>)>,
}

impl Output {
    /// Each file with where it goes, the main one last.
    pub fn files<'a>(&'a self, main: &'a Path) -> impl Iterator<Item = (PathBuf, &'a [u8])> {
        self.companions
            .iter()
            .map(|(name, bytes)| (main.with_file_name(name), &bytes[..]))
            .chain([(main.into(), &self.main[..])])
    }

    fn line(&mut self, line: impl std::fmt::Display) {
        // Writing to memory cannot fail.
        let _ = writeln!(self.main, "{line}");
    }
}

fn is_web_url(value: &Observable) -> bool {
    value.value.starts_with("http://") || value.value.starts_with("https://")
}
