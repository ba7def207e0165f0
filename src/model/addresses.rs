//! Sets of IP addresses, as sorted ranges that neither overlap nor touch.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AddressSet(Vec<(IpAddr, IpAddr)>);

impl FromIterator<IpNet> for AddressSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        let mut ranges: Vec<_> =
            networks.into_iter().map(|network| (network.network(), network.broadcast())).collect();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let joins = next.0 <= kept.1 || Some(next.0) == step(kept.1, 1);
            if joins {
                kept.1 = kept.1.max(next.1);
            }
            joins
        });
        Self(ranges)
    }
}

impl AddressSet {
    pub fn covers(&self, network: IpNet) -> bool {
        self.from(network.network())
            .first()
            .is_some_and(|(first, last)| *first <= network.network() && network.broadcast() <= *last)
    }

    pub fn overlaps(&self, network: IpNet) -> bool {
        self.from(network.network()).first().is_some_and(|(first, _)| *first <= network.broadcast())
    }

    /// The fewest CIDR ranges that make up the set, IPv4 first.
    pub fn networks(&self) -> impl Iterator<Item = IpNet> {
        self.0.iter().flat_map(|(first, last)| networks_between(*first, *last))
    }

    /// What is left of `network` without this set.
    pub fn cut_from(&self, network: IpNet) -> Vec<IpNet> {
        let (mut next, last) = (Some(network.network()), network.broadcast());
        let mut rest = Vec::new();
        for (cut_first, cut_last) in
            self.from(network.network()).iter().take_while(|(first, _)| *first <= last)
        {
            if let (Some(first), Some(before)) = (next, step(*cut_first, -1)) {
                rest.extend(networks_between(first, before));
            }
            next = step(*cut_last, 1);
        }
        rest.extend(next.into_iter().flat_map(|first| networks_between(first, last)));
        rest
    }

    /// The ranges that end at or after `address`.
    fn from(&self, address: IpAddr) -> &[(IpAddr, IpAddr)] {
        &self.0[self.0.partition_point(|(_, last)| *last < address)..]
    }
}

/// The fewest CIDR ranges from `first` to `last`; none if they are out of order or of different families.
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
                prop_assert_eq!(holes.overlaps(network), !inside.is_disjoint(&protected));
            }
        }
    }
}
