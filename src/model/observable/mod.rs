//! Defines indicator values and their types.
//!
//! Each value has one canonical form. Every output prints that form, and never the feed's own text.
//!
//! A family is a group of indicator types: addresses, names, URLs or hashes.

mod normalise;

use std::fmt;
use std::net::Ipv4Addr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};
use url::Url;

pub use self::normalise::{NetworkText, normalise_name, parse_network};
use super::{any_byte, refang};

const MAX_VALUE_BYTES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[derive(Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum IndicatorType {
    Ipv4,
    Ipv6,
    Domain,
    Url,
    Email,
    Md5,
    Sha1,
    Sha256,
    Sha512,
    Btc,
    Eth,
    Xmr,
}

/// A group of indicator types. A feed's `type` selects only the family, and the value decides the exact type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Family {
    Ip,
    Domain,
    Url,
    Email,
    Hash,
    Btc,
    Eth,
    Xmr,
}

impl IndicatorType {
    pub fn family(self) -> Family {
        match self {
            Self::Ipv4 | Self::Ipv6 => Family::Ip,
            Self::Domain => Family::Domain,
            Self::Url => Family::Url,
            Self::Email => Family::Email,
            Self::Md5 | Self::Sha1 | Self::Sha256 | Self::Sha512 => Family::Hash,
            Self::Btc => Family::Btc,
            Self::Eth => Family::Eth,
            Self::Xmr => Family::Xmr,
        }
    }

    /// Returns the length of a hash of this type, or `None` if the type is not a hash.
    pub fn hex_digits(self) -> Option<usize> {
        match self {
            Self::Md5 => Some(32),
            Self::Sha1 => Some(40),
            Self::Sha256 => Some(64),
            Self::Sha512 => Some(128),
            _ => None,
        }
    }
}

impl Family {
    /// Returns what the family's values are called, in the plural.
    pub fn plural(self) -> &'static str {
        match self {
            Self::Ip => "addresses",
            Self::Domain => "names",
            Self::Url => "URLs",
            Self::Email => "mailboxes",
            Self::Hash => "hashes",
            Self::Btc | Self::Eth | Self::Xmr => "wallets",
        }
    }

    /// Reads a feed's name for a type, ignoring case and surrounding spaces.
    pub fn from_label(label: &str) -> Option<Self> {
        // Most labels need no cleaning, so the first attempt saves an allocation for each row.
        Self::from_exact_label(label).or_else(|| Self::from_exact_label(&label.trim().to_ascii_lowercase()))
    }

    fn from_exact_label(label: &str) -> Option<Self> {
        match label {
            "ip" | "cidr" => Some(Self::Ip),
            "hash" => Some(Self::Hash),
            "hostname" => Some(Self::Domain),
            other => other.parse().ok().map(IndicatorType::family),
        }
    }
}

/// An indicator's value in canonical form, with its type.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Observable {
    pub kind: IndicatorType,
    pub value: String,
}

impl Observable {
    /// Parses a value whose family is known. The error says why the text is not such a value.
    pub fn parse(family: Family, text: &str) -> Result<Self, &'static str> {
        if text.len() > MAX_VALUE_BYTES {
            return Err("longer than 8192 bytes");
        }
        let text = &*refang(text);
        match family {
            // The parser accepts an IPv4 address only in canonical form, so the text need not be printed again.
            Family::Ip if text.parse::<Ipv4Addr>().is_ok() => {
                Ok(Self { kind: IndicatorType::Ipv4, value: text.into() })
            }
            Family::Ip => parse_network(text).map(Self::from).ok_or("not an IP address or range"),
            Family::Domain => {
                let value = normalise_name(text).ok_or("not a domain name")?;
                Ok(Self { kind: IndicatorType::Domain, value })
            }
            Family::Url => {
                let value = normalise::url(text).ok_or("not a URL")?;
                Ok(Self { kind: IndicatorType::Url, value })
            }
            Family::Email => {
                let value = normalise::email(text).ok_or("not an email address")?;
                Ok(Self { kind: IndicatorType::Email, value })
            }
            Family::Hash => normalise::hash(text).ok_or("not an MD5, SHA-1, SHA-256 or SHA-512 hash"),
            Family::Btc => {
                let value = normalise::bitcoin(text).ok_or("not a Bitcoin address")?;
                Ok(Self { kind: IndicatorType::Btc, value })
            }
            Family::Eth => {
                let value = normalise::ethereum(text).ok_or("not an Ethereum address")?;
                Ok(Self { kind: IndicatorType::Eth, value })
            }
            Family::Xmr => {
                let value = normalise::monero(text).ok_or("not a Monero address")?;
                Ok(Self { kind: IndicatorType::Xmr, value })
            }
        }
    }

    /// Parses a value of unknown type, such as one that the operator pasted. The port of `host:port` is dropped.
    pub fn detect(text: &str) -> Option<Self> {
        // No other type can be written like a bare name, which most values are.
        let is_other = |byte: u8| !(byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'_'));
        if text.ends_with(|last: char| last.is_ascii_alphabetic())
            && !any_byte(text, is_other)
            && text.contains('.')
        {
            return normalise_name(text).map(|value| Self { kind: IndicatorType::Domain, value });
        }
        let text = refang(text);
        let parse_as = |family| Self::parse(family, &text).ok();
        if text.contains("://") {
            return parse_as(Family::Url);
        }
        let unambiguous_families =
            [Family::Ip, Family::Hash, Family::Eth, Family::Btc, Family::Xmr, Family::Email];
        if let Some(found) = unambiguous_families.into_iter().find_map(parse_as) {
            return Some(found);
        }
        let Some((host, path)) = text.split_once('/') else { return Self::parse_host(&text) };
        // A text such as `192.0.2.1/33` is a mistyped range, not a URL.
        let is_invalid_range = parse_network(host).is_some() && path.bytes().all(|b| b.is_ascii_digit());
        if is_invalid_range || Self::parse_host(host).is_none() {
            return None;
        }
        parse_as(Family::Url)
    }

    /// Parses an address, or a name with at least two labels. A port is dropped.
    fn parse_host(text: &str) -> Option<Self> {
        let host = match text.rsplit_once(':') {
            Some((host, port)) if port.parse::<u16>().is_ok() => host,
            _ => text,
        };
        if let Ok(address) = Self::parse(Family::Ip, host) {
            return Some(address);
        }
        Self::parse(Family::Domain, host).ok().filter(|name| name.value.contains('.'))
    }

    /// Returns the key of the indicator's record, such as `ipv4:192.0.2.1`.
    pub fn key(&self) -> String {
        self.key_parts().concat()
    }

    /// Returns the pieces of [`Self::key`], for a caller that must not allocate.
    pub fn key_parts(&self) -> [&str; 3] {
        [self.kind.into(), ":", &self.value]
    }

    /// Reverses [`Self::key`]. The value is taken to be canonical, and is not checked.
    pub fn from_key(key: &str) -> Option<Self> {
        let colon = key.bytes().position(|byte| byte == b':')?;
        Some(Self { kind: key[..colon].parse().ok()?, value: key[colon + 1..].to_owned() })
    }

    /// Returns an address or a range as a network, and `None` for any other type.
    pub fn network(&self) -> Option<IpNet> {
        if self.kind.family() == Family::Ip { parse_network(&self.value) } else { None }
    }

    /// Returns the network if the value is a range of several addresses.
    pub fn range(&self) -> Option<IpNet> {
        if self.value.contains('/') { self.network() } else { None }
    }

    /// Returns a URL without its scheme, and any other value unchanged.
    pub fn without_scheme(&self) -> &str {
        if self.kind == IndicatorType::Url
            && let Some((_scheme, rest)) = self.value.split_once("://")
        {
            return rest;
        }
        &self.value
    }

    /// Returns the part of a URL that every log of a request shows: the host, the path and the query.
    pub fn request_target(&self) -> &str {
        let rest = self.without_scheme().split('#').next().unwrap_or_default();
        let authority = rest.split('/').next().unwrap_or_default();
        &rest[authority.rfind('@').map_or(0, |at| at + 1)..]
    }

    /// Returns the URL without its user name and its fragment, if the value is a URL that has either.
    pub fn as_requested(&self) -> Option<Self> {
        let (scheme, rest) = self.value.split_once("://").filter(|_| self.kind == IndicatorType::Url)?;
        let target = self.request_target();
        (target != rest).then(|| Self { kind: self.kind, value: format!("{scheme}://{target}") })
    }

    /// Returns whether the value is a URL that names a site but no page on it.
    pub fn is_front_page(&self) -> bool {
        let without_fragment = self.without_scheme().split('#').next().unwrap_or_default();
        self.kind == IndicatorType::Url && !without_fragment.trim_end_matches(['/', '?', '*']).contains('/')
    }

    /// Returns the value itself, then a URL's host, then each wider range or parent name.
    pub fn covering(&self) -> Vec<Self> {
        let mut values = vec![self.clone()];
        let host = self.host();
        values.extend((host != *self).then(|| host.clone()));
        if let Some(network) = host.network() {
            values.extend(std::iter::successors(network.supernet(), IpNet::supernet).map(Self::from));
        }
        if host.kind == IndicatorType::Domain {
            values.extend(parents(&host.value).map(|name| Self { kind: host.kind, value: name.into() }));
        }
        values
    }

    /// Returns the host of a URL, and any other value itself.
    pub fn host(&self) -> Self {
        let of_url = if self.kind == IndicatorType::Url { self.inner_host() } else { None };
        of_url.unwrap_or_else(|| self.clone())
    }

    /// Returns the host of a URL, or the domain of an email address.
    pub fn inner_host(&self) -> Option<Self> {
        match self.kind {
            IndicatorType::Url => Self::parse_host(Url::parse(&self.value).ok()?.host_str()?),
            IndicatorType::Email => {
                let (_local_part, domain) = self.value.rsplit_once('@')?;
                Self::parse_host(domain)
            }
            _ => None,
        }
    }
}

impl From<IpNet> for Observable {
    fn from(network: IpNet) -> Self {
        let kind = if network.addr().is_ipv4() { IndicatorType::Ipv4 } else { IndicatorType::Ipv6 };
        Self { kind, value: NetworkText(network).to_string() }
    }
}

impl fmt::Display for Observable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.value)
    }
}

/// Returns a name's parent domains, nearest first. For `a.b.example` they are `b.example` and `example`.
pub fn parents(name: &str) -> impl Iterator<Item = &str> {
    name.bytes().enumerate().filter(|(_, byte)| *byte == b'.').map(|(dot, _)| &name[dot + 1..])
}

/// Whether a lower-case name ends in a public suffix, or in one that is reserved for examples. `node.js` does not.
pub fn has_real_suffix(name: &str) -> bool {
    let is_real = |suffix: psl::Suffix<'_>| {
        suffix.is_known() || ["example", "invalid", "test"].iter().any(|reserved| suffix == *reserved)
    };
    name.contains('.') && psl::suffix(name.as_bytes()).is_some_and(is_real)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_value_share_a_key() {
        for (text, key) in [
            (" BAD[.]Example. \r", "domain:bad.example"),
            ("bücher.example", "domain:xn--bcher-kva.example"),
            ("_dmarc.bad.example:443", "domain:_dmarc.bad.example"),
            ("192.0.2[.]1", "ipv4:192.0.2.1"),
            ("192.0.2.1/32", "ipv4:192.0.2.1"),
            ("192.0.2.1:8080", "ipv4:192.0.2.1"),
            ("::ffff:192.0.2.1", "ipv4:192.0.2.1"),
            ("::ffff:192.0.2.0/120", "ipv4:192.0.2.0/24"),
            ("203.0.113.5/24", "ipv4:203.0.113.0/24"),
            ("[2001:DB8:0::1]:443", "ipv6:2001:db8::1"),
            ("hXXps://BAD[.]example./Path?Q=1", "url:https://bad.example/Path?Q=1"),
            ("bad.example/x", "url:http://bad.example/x"),
            ("Mallory[@]BAD.example", "email:mallory@bad.example"),
            ("0CC175B9C0F1B6A831C399E269772661", "md5:0cc175b9c0f1b6a831c399e269772661"),
            ("0xAB000000000000000000000000000000000000cD", "eth:0xab000000000000000000000000000000000000cd"),
            ("1ExampLeExampLeExampLeExampLe1111", "btc:1ExampLeExampLeExampLeExampLe1111"),
        ] {
            assert_eq!(Observable::detect(text).map(|found| found.key()).as_deref(), Some(key), "{text}");
        }
    }

    #[test]
    fn doubtful_values_are_rejected() {
        let long_label = format!("{}.example", "a".repeat(64));
        for text in [
            "",
            "word",
            "203.0.113.010",
            "192.0.2.1/33",
            "192.0.2",
            "a..example",
            "two words.example",
            "*.bad.example",
            "a.example\nb.example",
            "http://a.example/\nb",
            &long_label,
        ] {
            assert_eq!(Observable::detect(text), None, "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn normalising_is_idempotent(
            text in r"(hxxp://|https://|x://)?[a-cA-C0-9é:@\[\]\(\) ./%_-]{1,12}(\.|\[\.\])(example|1|EXAMPLE\.)(/[ -~é]{0,8})?"
        ) {
            if let Some(once) = Observable::detect(&text) {
                let twice = Observable::parse(once.kind.family(), &once.value);
                proptest::prop_assert_eq!(Ok(once), twice);
            }
        }
    }
}
