//! A compact set of indicators that says which of them a value may match.
//!
//! It holds a 64-bit hash of each indicator and not its text, so a million take 18 MB. Nothing is ever taken out,
//! because the store is asked about each match.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;

use anyhow::Result;
use hashbrown::HashTable;
use ipnet::IpNet;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::model::{IndicatorType, Observable, Standing, parents};
use crate::parse::log::Value;
use crate::store::Reader;

/// The hosts of listed URLs are in the set too, under this seed, so that most URLs in a log need not be normalised.
const URL_HOST_SEED: u64 = u64::MAX;
const USUAL_SCHEMES: [&str; 2] = ["http", "https"];

pub struct Index {
    hashes: HashTable<u64>,
    /// For each /16, a bit for every prefix length that a listed range or address in it has.
    ipv4_prefixes: Vec<u64>,
    ipv6_prefixes: BTreeSet<u8>,
    /// The URLs whose text cannot be made from a request: those with a user name, a fragment or an unusual scheme.
    unusual_urls: HashMap<Box<str>, Vec<Observable>>,
}

impl Default for Index {
    fn default() -> Self {
        Self {
            hashes: HashTable::new(),
            ipv4_prefixes: vec![0; 1 << 16],
            ipv6_prefixes: BTreeSet::new(),
            unusual_urls: HashMap::new(),
        }
    }
}

impl Index {
    /// Reads the indicators that have one of these standings, and the entries on trial.
    pub fn load(store: &Reader<'_>, standings: &[Standing]) -> Result<Self> {
        let mut index = Self::default();
        store.indicators().each_value(standings, &mut |value| index.add(value))?;
        store.each_trial_entry(&mut |value, _| index.add(&value))?;
        Ok(index)
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    pub fn add(&mut self, indicator: &Observable) {
        if let Some(network) = indicator.network() {
            self.add_prefix(network);
            return self.insert(hash_network(network));
        }
        self.insert(hash_text(indicator.kind, &indicator.value));
        if indicator.kind != IndicatorType::Url {
            return;
        }
        let target = indicator.request_target();
        let authority = target.split('/').next().unwrap_or_default();
        let host = authority
            .rsplit_once(':')
            .filter(|_| !authority.ends_with(']'))
            .map_or(authority, |(host, _)| host);
        self.insert(xxh3_64_with_seed(host.as_bytes(), URL_HOST_SEED));
        let scheme = indicator.value.strip_suffix(target).and_then(|start| start.strip_suffix("://"));
        if !scheme.is_some_and(|scheme| USUAL_SCHEMES.contains(&scheme)) {
            let urls = self.unusual_urls.entry(target.into()).or_default();
            if !urls.contains(indicator) {
                urls.push(indicator.clone());
            }
        }
    }

    fn add_prefix(&mut self, network: IpNet) {
        match network {
            IpNet::V4(network) => {
                let [first, last] =
                    [network.network(), network.broadcast()].map(|end| end.to_bits() as usize >> 16);
                self.ipv4_prefixes[first..=last]
                    .iter_mut()
                    .for_each(|bits| *bits |= 1 << network.prefix_len());
            }
            IpNet::V6(network) => drop(self.ipv6_prefixes.insert(network.prefix_len())),
        }
    }

    fn insert(&mut self, hash: u64) {
        self.hashes.entry(hash, |known| *known == hash, |known| *known).or_insert(hash);
    }

    fn has(&self, hash: u64) -> bool {
        self.hashes.find(hash, |known| *known == hash).is_some()
    }

    /// A quick test that allocates nothing. If it is false, [`Self::candidates`] would return nothing.
    pub fn may_match(&self, value: Value<'_>) -> bool {
        // A value in any other spelling must be normalised first.
        let is_normal = |text: &str| {
            !text.bytes().fold(false, |odd, byte| odd | byte.is_ascii_uppercase() | !byte.is_ascii())
        };
        match value {
            Value::Address(address) => self.networks_around(address, &mut |_| true),
            Value::Name(name) => !is_normal(name) || self.names_around(name).next().is_some(),
            Value::Url { host, .. } => {
                !is_normal(host)
                    || host.contains([':', '%'])
                    || self.has(xxh3_64_with_seed(host.as_bytes(), URL_HOST_SEED))
            }
            Value::Hash(_) | Value::Email(_) => true,
        }
    }

    /// Returns the indicators that hold a value, the narrowest first. A URL matches whatever its scheme.
    pub fn candidates(&self, value: &Observable) -> Vec<Observable> {
        let mut found = Vec::new();
        let like_value = |text: &str| Observable { kind: value.kind, value: text.into() };
        if let Some(network) = value.network() {
            self.networks_around(network.addr(), &mut |network| {
                found.push(network.into());
                false
            });
        } else if value.kind == IndicatorType::Domain {
            found.extend(self.names_around(&value.value).map(like_value));
        } else if value.kind == IndicatorType::Url {
            let target = value.request_target();
            found.extend(USUAL_SCHEMES.map(|scheme| like_value(&format!("{scheme}://{target}"))));
            found.retain(|url| self.has(hash_text(url.kind, &url.value)));
            found.extend(self.unusual_urls.get(target).into_iter().flatten().cloned());
            found.sort_by_key(|url| url != value);
        } else if self.has(hash_text(value.kind, &value.value)) {
            found.push(value.clone());
        }
        found
    }

    fn names_around<'a>(&self, name: &'a str) -> impl Iterator<Item = &'a str> {
        std::iter::once(name)
            .chain(parents(name))
            .filter(|name| self.has(hash_text(IndicatorType::Domain, name)))
    }

    /// Visits the listed networks around an address, the narrowest first, until `stop` returns true.
    fn networks_around(&self, address: IpAddr, stop: &mut impl FnMut(IpNet) -> bool) -> bool {
        let mut stops_at = |length| {
            let network = IpNet::new_assert(address, length).trunc();
            self.has(hash_network(network)) && stop(network)
        };
        let IpAddr::V4(ipv4) = address else { return self.ipv6_prefixes.iter().rev().copied().any(stops_at) };
        let mut lengths = self.ipv4_prefixes[ipv4.to_bits() as usize >> 16];
        while let Some(longest) = lengths.checked_ilog2() {
            if stops_at(longest as u8) {
                return true;
            }
            lengths ^= 1 << longest;
        }
        false
    }
}

fn hash_text(kind: IndicatorType, text: &str) -> u64 {
    xxh3_64_with_seed(text.as_bytes(), kind as u64)
}

fn hash_network(network: IpNet) -> u64 {
    let seed = (u64::from(network.prefix_len()) + 1) << 8;
    match network.addr() {
        IpAddr::V4(address) => xxh3_64_with_seed(&address.octets(), seed),
        IpAddr::V6(address) => xxh3_64_with_seed(&address.octets(), seed),
    }
}
