//! Finds the addresses that this machine cannot do without.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Mutex;

use nix::ifaddrs::{InterfaceAddress, getifaddrs};
use nix::sys::socket::SockaddrStorage;
use serde::{Deserialize, Serialize};

use super::locked;
use crate::model::{DAY, Time};

/// The second file has the servers behind systemd-resolved.
const RESOLVER_FILES: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];
const MAX_FILE_BYTES: u64 = 1 << 20;
/// A feed's server chooses its addresses and its redirects, so it must not be able to protect many addresses.
const MAX_PEERS: usize = 256;
const MAX_PEERS_OF_A_NAME: usize = 16;
const DAYS_A_PEER_IS_KEPT: u32 = 7;

/// The addresses that names have resolved to in this process, and when.
static RESOLVED: Mutex<BTreeMap<IpAddr, std::time::Instant>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub addresses: BTreeSet<IpAddr>,
    next_hops: BTreeSet<IpAddr>,
    resolvers: BTreeSet<IpAddr>,
    /// The addresses of sources and receivers, each with the day on which it was last used.
    peers: BTreeMap<IpAddr, Time>,
}

/// Returns a text that tells this install from others, even once its database is lost. This blocks.
pub fn describe_install(state_dir: &std::path::Path) -> String {
    let mut machine = nix::unistd::gethostname().unwrap_or_default();
    // Many machines keep their distribution's host name. A container may have no id.
    machine.push(std::fs::read_to_string("/etc/machine-id").unwrap_or_default());
    format!("{} {}", machine.display(), state_dir.canonicalize().unwrap_or(state_dir.into()).display())
}

impl Host {
    /// Looks at the machine as it is now, and keeps the recent peers of `earlier`. This blocks.
    pub fn read(earlier: &Self, now: Time) -> Self {
        // A test's result must not depend on whether its machine has an address that the test lists.
        if cfg!(test) || std::env::var_os("TEST_WITHOUT_HOST").is_some() {
            return Self::default();
        }
        let mut peers = earlier.peers.clone();
        for (address, when) in locked(&RESOLVED).iter() {
            peers.insert(*address, (now - when.elapsed()).floor(DAY));
        }
        let mut peers = Vec::from_iter(peers);
        peers.retain(|(_, day)| now.since(*day) <= DAY * DAYS_A_PEER_IS_KEPT);
        peers.sort_by_key(|(_, day)| std::cmp::Reverse(*day));
        peers.truncate(MAX_PEERS);
        let resolvers = RESOLVER_FILES.map(read_start).join("\n");
        let interfaces = Vec::from_iter(getifaddrs().into_iter().flatten());
        let next_hops =
            super::routes::next_hops().unwrap_or_else(|_| Vec::from_iter(earlier.next_hops.clone()));
        Self {
            addresses: interfaces.iter().filter_map(|it| ip_of(it.address?)).filter(is_routed).collect(),
            next_hops: interfaces.iter().filter_map(far_end).chain(next_hops).filter(is_routed).collect(),
            resolvers: name_servers(&resolvers).filter(is_routed).collect(),
            peers: peers.into_iter().collect(),
        }
    }

    /// Returns each address with its role.
    pub fn roles(&self) -> impl Iterator<Item = (IpAddr, &'static str)> {
        let peers =
            self.peers.keys().map(|it| (*it, "an address at which iocsync reaches a source or a receiver"));
        peers
            .chain(self.resolvers.iter().map(|it| (*it, "this machine's resolver")))
            .chain(self.next_hops.iter().map(|it| (*it, "this machine's next hop")))
            .chain(self.addresses.iter().map(|it| (*it, "this machine's own address")))
    }
}

/// Resolves the host of a source or a receiver, and notes its addresses before any connection is tried.
pub async fn resolve(name: &str, port: u16) -> std::io::Result<Vec<SocketAddr>> {
    let found = Vec::from_iter(tokio::net::lookup_host((name, port)).await?);
    let mut resolved = locked(&RESOLVED);
    let addresses = found.iter().map(SocketAddr::ip).filter(is_routed).take(MAX_PEERS_OF_A_NAME);
    resolved.extend(addresses.map(|address| (address, std::time::Instant::now())));
    while resolved.len() > MAX_PEERS {
        let oldest = resolved.values().min().copied();
        resolved.retain(|_, when| Some(*when) != oldest);
    }
    Ok(found)
}

/// Returns the address from which the user of this command has logged in. `sudo` leaves it only in its parent.
pub fn ssh_client() -> Option<IpAddr> {
    let of_parent = |process: &String| {
        let status = read_start(&format!("/proc/{process}/status"));
        Some(status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().to_owned())
    };
    std::iter::successors(Some("self".to_owned()), of_parent).find_map(|process| {
        let variables = read_start(&format!("/proc/{process}/environ"));
        let connection = variables.split('\0').find_map(|pair| pair.strip_prefix("SSH_CONNECTION="))?;
        connection.split([' ', '%']).next()?.parse::<IpAddr>().ok().map(|address| address.to_canonical())
    })
}

/// A file that this machine lacks says nothing.
fn read_start(path: &str) -> String {
    let mut bytes = Vec::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    String::from_utf8_lossy(&bytes).into()
}

/// Addresses of one link come and go with each container, and each change has every indicator judged again.
fn is_routed(address: &IpAddr) -> bool {
    let is_link_local = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
    !(address.is_loopback() || address.is_unspecified() || is_link_local)
}

fn ip_of(address: SockaddrStorage) -> Option<IpAddr> {
    let ipv4 = address.as_sockaddr_in().map(|it| it.ip().into());
    ipv4.or(address.as_sockaddr_in6().map(|it| it.ip().into()))
}

/// Returns the peer of a point-to-point address. On an Ethernet link, it stands in the place of the broadcast address.
fn far_end(interface: &InterfaceAddress) -> Option<IpAddr> {
    let is_single = interface.netmask.and_then(ip_of) == Some(Ipv4Addr::BROADCAST.into());
    ip_of(interface.destination.or(interface.broadcast.filter(|_| is_single))?)
}

fn name_servers(text: &str) -> impl Iterator<Item = IpAddr> {
    text.lines().filter_map(|line| {
        line.trim()
            .strip_prefix("nameserver")?
            .split_whitespace()
            .next()?
            .split(['%', '#'])
            .next()?
            .parse()
            .ok()
    })
}
