//! Turns a list's addresses into the elements that a firewall is given, and finds what changed between two versions.

use std::cmp::Ordering;

use ipnet::IpNet;

/// A range of up to 2^4 = 16 addresses is given as single addresses. Most such ranges come from merging neighbours, and
/// firewalls update single addresses much faster than ranges.
const MAX_EXPANDED_BITS: u8 = 4;

/// Single addresses and ranges, in order and each once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Elements(Vec<IpNet>);

#[derive(Debug, Default, PartialEq)]
pub struct ElementChanges {
    pub removed: Vec<IpNet>,
    pub added: Vec<IpNet>,
}

pub fn is_single_address(network: &IpNet) -> bool {
    network.prefix_len() == network.max_prefix_len()
}

impl Elements {
    /// Returns elements that cover exactly these networks.
    pub fn covering(networks: impl IntoIterator<Item = IpNet>) -> Self {
        let mut elements = Vec::new();
        for network in networks {
            let is_small = network.max_prefix_len() - network.prefix_len() <= MAX_EXPANDED_BITS;
            match network.subnets(network.max_prefix_len()) {
                Ok(addresses) if is_small => elements.extend(addresses),
                _ => elements.push(network),
            }
        }
        elements.into()
    }

    pub fn as_slice(&self) -> &[IpNet] {
        &self.0
    }

    pub fn changes_to(&self, new: &Self) -> ElementChanges {
        let mut changes = ElementChanges::default();
        let (mut old, mut new) = (self.as_slice(), new.as_slice());
        while let (Some(old_element), Some(new_element)) = (old.first(), new.first()) {
            match old_element.cmp(new_element) {
                Ordering::Less => {
                    changes.removed.push(*old_element);
                    old = &old[1..];
                }
                Ordering::Greater => {
                    changes.added.push(*new_element);
                    new = &new[1..];
                }
                Ordering::Equal => (old, new) = (&old[1..], &new[1..]),
            }
        }
        changes.removed.extend(old);
        changes.added.extend(new);
        changes
    }

    pub fn digest(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for element in &self.0 {
            match element {
                IpNet::V4(network) => hasher.update(&network.addr().octets()),
                IpNet::V6(network) => hasher.update(&network.addr().octets()),
            }
            hasher.update(&[element.prefix_len()]);
        }
        hasher.digest()
    }
}

/// Takes the networks as they are, such as those that a firewall reports.
impl From<Vec<IpNet>> for Elements {
    fn from(mut elements: Vec<IpNet>) -> Self {
        elements.sort_unstable();
        elements.dedup();
        Self(elements)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;
    use crate::model::AddressSet;

    fn addresses() -> impl Strategy<Value = AddressSet> {
        let network = (any::<bool>(), any::<u8>(), 0..7_u8).prop_map(|(is_ipv4, host, bits)| {
            let text = if is_ipv4 {
                format!("192.0.2.{host}/{}", 32 - bits)
            } else {
                format!("2001:db8::{host:x}/{}", 128 - bits)
            };
            text.parse::<IpNet>().unwrap()
        });
        prop::collection::vec(network, 0..20).prop_map(AddressSet::from)
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn elements_cover_the_same_addresses(addresses in addresses()) {
            let elements = Elements::covering(addresses.networks());
            prop_assert_eq!(AddressSet::from(elements.0), addresses);
        }

        #[test]
        fn the_changes_lead_from_the_old_elements_to_the_new(old in addresses(), new in addresses()) {
            let (old, new) = (Elements::covering(old.networks()), Elements::covering(new.networks()));
            let changes = old.changes_to(&new);
            prop_assert_eq!(changes == ElementChanges::default(), old.digest() == new.digest());
            let mut firewall = BTreeSet::from_iter(old.0);
            prop_assert!(changes.added.iter().all(|added| !firewall.contains(added)));
            prop_assert!(changes.removed.iter().all(|removed| firewall.remove(removed)));
            firewall.extend(changes.added);
            prop_assert_eq!(Vec::from_iter(firewall), new.0);
        }
    }

    #[test]
    fn merged_neighbours_become_single_addresses_again() {
        let elements =
            Elements::covering(["192.0.2.2/31", "192.0.2.32/27"].map(|text| text.parse().unwrap()));
        assert_eq!(
            Vec::from_iter(elements.0.iter().map(IpNet::to_string)),
            ["192.0.2.2/32", "192.0.2.3/32", "192.0.2.32/27"]
        );
    }
}
