//! Countries and autonomous systems. Blocking one is the operator's policy, and no intelligence: it makes no record.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{country_code, networks_between};

/// A code of two capital letters. A database may use one that is no country's, such as `EU`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde_with::SerializeDisplay,
    serde_with::DeserializeFromStr
)]
pub struct Country(pub [u8; 2]);

impl Country {
    /// Returns `None` for a database's ways of saying that it does not know.
    pub fn from_code(code: &str) -> Option<Self> {
        let code: [u8; 2] = code.as_bytes().try_into().ok()?;
        (code.iter().all(u8::is_ascii_alphabetic) && &code != b"ZZ")
            .then(|| Self(code.map(|it| it.to_ascii_uppercase())))
    }
}

impl std::str::FromStr for Country {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let region = ["EU", "AP"].into_iter().find(|region| region.eq_ignore_ascii_case(text));
        region
            .or(country_code(text))
            .and_then(Self::from_code)
            .ok_or("expected a country's two-letter code or English name")
    }
}

impl fmt::Display for Country {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.0))
    }
}

/// One country or one autonomous system.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Region {
    Country(Country),
    Asn(u32),
}

impl Region {
    /// Reads `country:KP`, `AS64496` or a key. Returns `None` if the text is meant as something else.
    pub fn parse(text: &str) -> Option<Result<Self, &'static str>> {
        let text = text.trim().to_lowercase();
        if let Some(country) = text.strip_prefix("country:") {
            return Some(country.parse().map(Self::Country));
        }
        let number = text.strip_prefix("asn:").or_else(|| text.strip_prefix("as"))?;
        let is_number = !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
        is_number.then(|| {
            number.parse().ok().filter(|asn| *asn > 0).map(Self::Asn).ok_or("there is no such AS number")
        })
    }

    pub fn key(self) -> String {
        match self {
            Self::Country(country) => format!("country:{country}"),
            Self::Asn(asn) => format!("asn:{asn}"),
        }
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Country(_) => f.write_str(&self.key()),
            Self::Asn(asn) => write!(f, "AS{asn}"),
        }
    }
}

/// What a database says about an address.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub country: Option<Country>,
    pub asn: Option<u32>,
}

/// A run of addresses in one place. IPv4 is where IPv6 maps it, so that both families have one order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub first: u128,
    pub last: u128,
    pub place: Place,
}

impl Span {
    pub fn number_of(address: IpAddr) -> u128 {
        match address {
            IpAddr::V4(address) => address.to_ipv6_mapped().to_bits(),
            IpAddr::V6(address) => address.to_bits(),
        }
    }

    pub fn networks(self) -> impl Iterator<Item = IpNet> {
        let [first, last] = [self.first, self.last].map(|number| Ipv6Addr::from_bits(number).to_canonical());
        networks_between(first, last)
    }
}

/// A place, as events and answers show it.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Location {
    pub country: Option<String>,
    pub asn: Option<u32>,
    /// The name of the autonomous system.
    pub network: Option<String>,
}

impl Location {
    /// Returns a text such as ` (KP, AS64496 Example)`, which is empty if nothing is known.
    pub fn in_brackets(&self) -> String {
        if *self == Self::default() { String::new() } else { format!(" ({self})") }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.network.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        let parts =
            Vec::from_iter(self.country.iter().cloned().chain(self.asn.map(|asn| format!("AS{asn}{name}"))));
        f.write_str(&parts.join(", "))
    }
}

/// What a `networks` source or a block selects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Chosen {
    pub countries: BTreeSet<Country>,
    pub asns: BTreeSet<u32>,
    /// If this is not empty, every other country is chosen. An address that has no country is not.
    pub except_countries: BTreeSet<Country>,
}

impl Chosen {
    /// Returns the country or the network for which a place is chosen, if it is.
    pub fn reason(&self, place: Place) -> Option<Region> {
        let is_chosen = |country: &Country| {
            self.countries.contains(country)
                || !self.except_countries.is_empty() && !self.except_countries.contains(country)
        };
        let by_asn = place.asn.filter(|asn| self.asns.contains(asn)).map(Region::Asn);
        by_asn.or(place.country.filter(is_chosen).map(Region::Country))
    }
}

impl From<Region> for Chosen {
    fn from(region: Region) -> Self {
        match region {
            Region::Country(country) => Self { countries: [country].into(), ..Self::default() },
            Region::Asn(asn) => Self { asns: [asn].into(), ..Self::default() },
        }
    }
}
