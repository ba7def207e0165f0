//! Reads hosts files, and tells a sinkhole from the real address of a host.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::text::Rule;
use super::values;

/// Every hosts file may have these, and the names that begin with `ip6-`.
const LOCAL_NAMES: [&str; 9] = [
    "localhost",
    "localhost.localdomain",
    "localhost4",
    "localhost4.localdomain4",
    "localhost6",
    "localhost6.localdomain6",
    "local",
    "broadcasthost",
    "0.0.0.0",
];

/// Returns `None` unless the line is an address followed by names.
pub fn parse(line: &str) -> Option<Rule<'_>> {
    let mut words = line.split('#').next()?.split_whitespace();
    let (first_word, first_name) = (words.next()?, words.next()?);
    let address: IpAddr = first_word.split('%').next()?.parse().ok()?;
    let is_local_name = |name: &&str| LOCAL_NAMES.contains(name) || name.starts_with("ip6-");
    let names: Vec<&str> =
        std::iter::once(first_name).chain(words).filter(|name| !is_local_name(name)).collect();
    let is_name =
        |name: &&str| name.contains('.') && values::is_value(name) && values::address(name).is_none();
    if names.is_empty() {
        Some(Rule::Preamble)
    } else if leads_nowhere(address) || names.iter().all(is_name) {
        Some(Rule::Map(address, names))
    } else {
        None
    }
}

/// Whether no other host can have this address.
pub fn leads_nowhere(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => matches!(address.octets()[0], 0 | 127) || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unspecified() || address.is_loopback(),
    }
}

/// Finds a file's own sinkholes. `addresses` has the address of each row in a sample that maps names.
///
/// A sinkhole is where nearly all the names of its IP version lead. A list of attackers has a new address in each row.
pub fn sinkholes(addresses: &[IpAddr]) -> Vec<IpAddr> {
    let mut rows_by_address: BTreeMap<IpAddr, usize> = BTreeMap::new();
    for address in addresses {
        *rows_by_address.entry(*address).or_default() += 1;
    }
    let is_sinkhole = |(address, rows): &(IpAddr, usize)| {
        let rows_of_version = addresses.iter().filter(|other| other.is_ipv4() == address.is_ipv4()).count();
        let is_private = matches!(address, IpAddr::V4(address) if address.is_private());
        (*rows > 1 || is_private) && rows * 4 >= rows_of_version * 3
    };
    rows_by_address.into_iter().filter(is_sinkhole).map(|(address, _)| address).collect()
}
