//! Defines the `[server.dns]` table of the config.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;
use serde::Deserialize;

use crate::settings::{Check, InvalidKey, Network, Secret, allows_address, require};

const DNS_PORT: u16 = 53;

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "Dns"))]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The address and port, for UDP and TCP.
    pub listen: SocketAddr,
    /// The ranges that resolvers may connect from.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    #[cfg_attr(test, schemars(extend("x-default" = "any with `keys`, and otherwise loopback")))]
    allow_from: Vec<Network>,
    /// The [TSIG keys](#serverdnskeysname), by name. With any, requests must be signed.
    #[serde(default)]
    pub keys: BTreeMap<String, TsigKey>,
    /// The ranges that need no key.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    unsigned_from: Vec<Network>,
    /// The resolvers that get a NOTIFY, each an address with an optional port (53).
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    pub notify: Vec<Resolver>,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TsigKey {
    /// The key in base64, as a secret.
    pub secret: Secret,
    /// The key's algorithm.
    #[serde(default)]
    #[cfg_attr(test, schemars(extend("default" = "hmac-sha256")))]
    pub algorithm: Algorithm,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
pub enum Algorithm {
    #[default]
    #[serde(rename = "hmac-sha256")]
    Sha256,
    #[serde(rename = "hmac-sha384")]
    Sha384,
    #[serde(rename = "hmac-sha512")]
    Sha512,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Resolver(pub SocketAddr);

impl TryFrom<String> for Resolver {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let address =
            text.parse().or_else(|_| text.parse().map(|address| SocketAddr::new(address, DNS_PORT)));
        address.map(Self).map_err(|_| "expected an address, such as 192.0.2.53 or [2001:db8::53]:5353")
    }
}

impl Check for Settings {
    fn check(&self) -> Result<(), InvalidKey> {
        let is_dual_stack = self.listen.ip() == Ipv6Addr::UNSPECIFIED;
        let can_notify = |resolver: &Resolver| is_dual_stack || resolver.0.is_ipv4() == self.listen.is_ipv4();
        require(
            self.notify.iter().all(can_notify),
            "dns",
            "an address in `notify` is of another IP version than `listen`",
        )?;
        let overlaps = |first: IpNet, second: IpNet| first.contains(&second) || second.contains(&first);
        let is_allowed = |unsigned: &Network| {
            self.allow_from.is_empty()
                || self.allow_from.iter().any(|allowed| overlaps(allowed.0, unsigned.0))
        };
        require(
            self.unsigned_from.iter().all(is_allowed),
            "dns",
            "a range in `unsigned_from` lies outside `allow_from`",
        )
    }
}

impl Settings {
    pub(super) fn allows(&self, peer: IpAddr) -> bool {
        if self.allow_from.is_empty() && self.keys.is_empty() {
            return peer.is_loopback() || self.is_in_unsigned_from(peer);
        }
        allows_address(&self.allow_from, peer)
    }

    pub(super) fn needs_key(&self, peer: IpAddr) -> bool {
        !self.keys.is_empty() && !self.is_in_unsigned_from(peer)
    }

    fn is_in_unsigned_from(&self, peer: IpAddr) -> bool {
        self.unsigned_from.iter().any(|network| network.0.contains(&peer))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.keys.values().map(|key| &key.secret)
    }
}
