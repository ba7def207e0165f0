//! Sets of IP addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, IpSubnets, Ipv4Net, Ipv4Subnets, Ipv6Subnets};

/// A set of addresses, held as the fewest CIDR ranges that make it up, in order and with IPv4 first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddressSet(Vec<IpNet>);

/// A number of addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Coverage {
    pub ipv4: u64,
    /// IPv6 is counted in /48 networks, since one site gets such a network as it would get one IPv4 address.
    pub ipv6: u64,
}

impl Coverage {
    pub fn add(&mut self, network: IpNet) {
        match network {
            IpNet::V4(network) => self.ipv4 += 1 << (32 - network.prefix_len()),
            IpNet::V6(network) => {
                self.ipv6 = self.ipv6.saturating_add(1 << 48_u8.saturating_sub(network.prefix_len()))
            }
        }
    }
}

/// The ranges are merged in place, because `IpNet::aggregate` makes several copies of them.
impl From<Vec<IpNet>> for AddressSet {
    fn from(mut networks: Vec<IpNet>) -> Self {
        for network in &mut networks {
            *network = network.trunc();
        }
        sort_networks(&mut networks);
        // The first `kept` ranges are the merged result so far.
        let mut kept: usize = 0;
        for index in 0..networks.len() {
            let mut network = networks[index];
            if networks[..kept].last().is_some_and(|last| last.contains(&network)) {
                continue;
            }
            while networks[..kept].last().is_some_and(|last| last.is_sibling(&network))
                && let Some(both) = network.supernet()
            {
                network = both;
                kept -= 1;
            }
            networks[kept] = network;
            kept += 1;
        }
        networks.truncate(kept);
        Self(networks)
    }
}

/// Sorts by address, and then from wide to narrow. IPv4 networks come first, and are sorted as integers, which is
/// several times faster.
fn sort_networks(networks: &mut Vec<IpNet>) {
    let mut ipv4: Vec<u64> = Vec::new();
    let mut ipv6 = Vec::new();
    for network in networks.drain(..) {
        match network {
            IpNet::V4(v4) => ipv4.push(u64::from(v4.addr().to_bits()) << 8 | u64::from(v4.prefix_len())),
            IpNet::V6(_) => ipv6.push(network),
        }
    }
    ipv4.sort_unstable();
    ipv6.sort_unstable();
    for packed in ipv4 {
        let address = Ipv4Addr::from_bits((packed >> 8) as u32);
        networks.push(Ipv4Net::new_assert(address, packed as u8).into());
    }
    networks.extend(ipv6);
}

impl FromIterator<IpNet> for AddressSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        Vec::from_iter(networks).into()
    }
}

impl AddressSet {
    pub fn covers(&self, network: IpNet) -> bool {
        self.overlapping(network).next().is_some_and(|found| found.contains(&network))
    }

    /// Returns the parts of this set that lie inside `network`.
    pub fn within(&self, network: IpNet) -> impl Iterator<Item = IpNet> {
        self.overlapping(network).map(move |ours| if ours.contains(&network) { network } else { *ours })
    }

    /// Returns how many addresses the set has.
    pub fn coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        for network in self.networks() {
            coverage.add(network);
        }
        coverage
    }

    pub fn networks(&self) -> impl Iterator<Item = IpNet> {
        self.0.iter().copied()
    }

    /// Returns what is left of `network` without this set.
    pub fn cut_from(&self, network: IpNet) -> Vec<IpNet> {
        let mut rest = Vec::new();
        // This is the first address after the last hole, or `None` if that hole ends the address space.
        let mut next = Some(network.network());
        for hole in self.overlapping(network) {
            if let (Some(first), Some(before)) = (next, step(hole.network(), -1)) {
                rest.extend(networks_between(first, before));
            }
            next = step(hole.broadcast(), 1);
        }
        if let Some(first) = next {
            rest.extend(networks_between(first, network.broadcast()));
        }
        rest
    }

    fn overlapping(&self, network: IpNet) -> impl Iterator<Item = &IpNet> {
        let first = network.network();
        let last = network.broadcast();
        // Of our ranges that begin before `network`, only the last can reach into it.
        let start = self.0.partition_point(|ours| ours.addr() < first).saturating_sub(1);
        let onwards = self.0[start..].iter().skip_while(move |ours| ours.broadcast() < first);
        onwards.take_while(move |ours| ours.addr() <= last)
    }
}

/// Returns the fewest CIDR ranges from `first` to `last`. There are none if the two are out of order or of different families.
pub fn networks_between(first: IpAddr, last: IpAddr) -> impl Iterator<Item = IpNet> {
    let subnets = match (first, last) {
        _ if first >= last => None,
        (IpAddr::V4(first), IpAddr::V4(last)) => Some(IpSubnets::from(Ipv4Subnets::new(first, last, 0))),
        (IpAddr::V6(first), IpAddr::V6(last)) => Some(IpSubnets::from(Ipv6Subnets::new(first, last, 0))),
        _ => None,
    };
    (first == last).then(|| first.into()).into_iter().chain(subnets.into_iter().flatten())
}

fn step(address: IpAddr, by: i8) -> Option<IpAddr> {
    match address {
        IpAddr::V4(v4) => v4.to_bits().checked_add_signed(by.into()).map(Ipv4Addr::from_bits).map(IpAddr::V4),
        IpAddr::V6(v6) => v6.to_bits().checked_add_signed(by.into()).map(Ipv6Addr::from_bits).map(IpAddr::V6),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    /// Small blocks at the edges and in the middle of both address spaces, so that every address can be counted.
    fn network() -> impl Strategy<Value = IpNet> {
        let bases = [
            "0.0.0.0",
            "198.51.100.0",
            "255.255.255.0",
            "::",
            "2001:db8::",
            "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ff00",
        ];
        (prop::sample::select(bases.to_vec()), 0..=255u8, 0..=8u8).prop_map(|(base, offset, host_bits)| {
            let address = (0..offset).fold(base.parse().unwrap(), |address, _| step(address, 1).unwrap());
            IpNet::new(address, IpNet::from(address).max_prefix_len() - host_bits).unwrap().trunc()
        })
    }

    fn addresses(networks: &[IpNet]) -> BTreeSet<IpAddr> {
        let each = |net: &IpNet| {
            let last = net.broadcast();
            std::iter::successors(Some(net.network()), move |address| {
                step(*address, 1).filter(|next| *next <= last)
            })
        };
        networks.iter().flat_map(each).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(400))]

        #[test]
        fn merged_ranges_cover_exactly_the_listed_minus_the_protected(
            listed in prop::collection::vec(network(), 0..30),
            protected in prop::collection::vec(network(), 0..10),
        ) {
            let holes: AddressSet = protected.iter().copied().collect();
            let merged: AddressSet = listed.iter().flat_map(|network| holes.cut_from(*network)).collect();
            let merged: Vec<IpNet> = merged.networks().collect();
            prop_assert_eq!(addresses(&merged), &addresses(&listed) - &addresses(&protected));
            for pair in merged.windows(2) {
                prop_assert!(pair[0].broadcast() < pair[1].network(), "overlapping or unsorted");
                prop_assert!(!pair[0].is_sibling(&pair[1]), "not fully merged");
            }
            for network in listed {
                let (inside, protected) = (addresses(&[network]), addresses(&protected));
                prop_assert_eq!(holes.covers(network), inside.is_subset(&protected));
                prop_assert_eq!(holes.within(network).next().is_some(), !inside.is_disjoint(&protected));
            }
        }
    }
}
