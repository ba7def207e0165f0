//! Validates the text of each type of value, and converts it to its canonical form.
//!
//! Each function returns `None` for invalid text. They run for every row of a feed, so their speed matters.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use ipnet::{IpNet, Ipv4Net};
use strum::VariantArray;
use url::Url;

use super::{IndicatorType, MAX_VALUE_BYTES, Observable};
use crate::model::{any_byte, refang};

/// IPv4-mapped IPv6 addresses are those in `::ffff:0:0/96`.
const IPV4_MAPPED_PREFIX_LEN: u8 = 96;
const MAX_NAME_BYTES: usize = 253;
const LABEL_LENGTHS: RangeInclusive<usize> = 1..=63;
const EMAIL_LOCAL_PART_LENGTHS: RangeInclusive<usize> = 1..=64;
const BITCOIN_LEGACY_LENGTHS: RangeInclusive<usize> = 26..=35;
const BITCOIN_BECH32_LENGTHS: RangeInclusive<usize> = 14..=90;
const ETHEREUM_HEX_DIGITS: usize = 40;
/// These are the lengths of a standard address and of an integrated address.
const MONERO_LENGTHS: [usize; 2] = [95, 106];

/// Parses an address or a CIDR range. An IPv4-mapped IPv6 address becomes an IPv4 address.
///
/// An octet with a leading zero is invalid, because programs disagree on whether it is octal.
pub fn parse_network(text: &str) -> Option<IpNet> {
    // A single IPv4 address is by far the most common case.
    if let Ok(address) = text.parse::<Ipv4Addr>() {
        return Some(IpAddr::V4(address).into());
    }
    let network = match text.split_once('/') {
        Some((address, prefix_len)) => {
            IpNet::new(parse_address(address)?, prefix_len.parse().ok()?).ok()?.trunc()
        }
        None => parse_address(text)?.into(),
    };
    if let IpNet::V6(v6) = network
        && let Some(v4) = v6.addr().to_ipv4_mapped()
    {
        let prefix_len = v6.prefix_len().checked_sub(IPV4_MAPPED_PREFIX_LEN)?;
        return Ipv4Net::new(v4, prefix_len).ok().map(IpNet::V4);
    }
    Some(network)
}

/// Writes a network as its indicator is spelt: a single address has no prefix length.
pub struct NetworkText(pub IpNet);

impl fmt::Display for NetworkText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = match self.0 {
            network if network.prefix_len() < network.max_prefix_len() => return network.fmt(f),
            IpNet::V6(network) => return network.addr().fmt(f),
            IpNet::V4(network) => network.addr(),
        };
        // The standard library takes five times as long, which was a quarter of the time that a list takes.
        let (mut text, mut length) = ([0; 16], 0);
        for octet in address.octets() {
            let digits = [b'0' + octet / 100, b'0' + octet / 10 % 10, b'0' + octet % 10, b'.'];
            let zeros = usize::from(octet < 100) + usize::from(octet < 10);
            text[length..length + 4]
                .copy_from_slice(&(u32::from_le_bytes(digits) >> (8 * zeros)).to_le_bytes());
            length += 4 - zeros;
        }
        f.write_str(str::from_utf8(&text[..length - 1]).map_err(|_| fmt::Error)?)
    }
}

/// Parses an address, which may be in brackets as it is in a URL.
fn parse_address(text: &str) -> Option<IpAddr> {
    let address = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    address.parse().ok()
}

/// Converts a DNS name to lower-case ASCII without a trailing dot.
pub fn normalise_name(text: &str) -> Option<String> {
    let mut name =
        if text.is_ascii() { text.to_ascii_lowercase() } else { idna::domain_to_ascii(text).ok()? };
    if name.ends_with('.') {
        name.pop();
    }
    is_valid_name(&name).then_some(name)
}

fn is_valid_name(name: &str) -> bool {
    let is_forbidden = |byte: u8| !(byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.'));
    if name.len() > MAX_NAME_BYTES || any_byte(name, is_forbidden) {
        return false;
    }
    let mut labels = name.as_bytes().rsplit(|byte| *byte == b'.').peekable();
    // A text whose last label is a number, such as `192.0.2`, is a malformed address.
    let ends_in_number = labels.peek().is_some_and(|last| last.iter().all(u8::is_ascii_digit));
    !ends_in_number && labels.all(|label| LABEL_LENGTHS.contains(&label.len()))
}

/// Normalises a URL. A URL without a scheme gets `http://`.
pub fn url(text: &str) -> Option<String> {
    // The URL parser would silently drop tabs and line breaks, and so join two lines into one value.
    if text.contains(char::is_control) {
        return None;
    }
    let parsed = if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    let mut url = parsed.ok()?;
    if let url::Host::Domain(name) = url.host()? {
        let host = match normalise_name(name) {
            Some(host) => host,
            // The parser takes an IPv4 host for a domain unless the scheme is a well-known one.
            None if parse_network(name).is_some() => name.to_owned(),
            None => return None,
        };
        if host != name {
            url.set_host(Some(&host)).ok()?;
        }
    }
    let url = String::from(url);
    // A URL that still looks defanged would become another value when it is parsed again.
    (url.len() <= MAX_VALUE_BYTES && refang(&url) == url).then_some(url)
}

pub fn email(text: &str) -> Option<String> {
    let (local_part, domain) = text.rsplit_once('@')?;
    let domain = normalise_name(domain).filter(|name| name.contains('.'))?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+=?^_`{|}~.-".contains(&byte);
    let is_valid = EMAIL_LOCAL_PART_LENGTHS.contains(&local_part.len()) && local_part.bytes().all(is_allowed);
    is_valid.then(|| format!("{}@{domain}", local_part.to_ascii_lowercase()))
}

/// Normalises a hash, and tells its type from its length.
pub fn hash(text: &str) -> Option<Observable> {
    let kind = *IndicatorType::VARIANTS.iter().find(|kind| kind.hex_digits() == Some(text.len()))?;
    is_hex(text).then(|| Observable { kind, value: text.to_ascii_lowercase() })
}

pub fn bitcoin(text: &str) -> Option<String> {
    let is_legacy =
        text.starts_with(['1', '3']) && BITCOIN_LEGACY_LENGTHS.contains(&text.len()) && is_base58(text);
    let is_bech32 = (text.starts_with("bc1") || text.starts_with("BC1"))
        && BITCOIN_BECH32_LENGTHS.contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_alphanumeric());
    (is_legacy || is_bech32).then(|| text.to_owned())
}

pub fn ethereum(text: &str) -> Option<String> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
    let is_valid = digits.len() == ETHEREUM_HEX_DIGITS && is_hex(digits);
    is_valid.then(|| text.to_ascii_lowercase())
}

pub fn monero(text: &str) -> Option<String> {
    let is_valid = text.starts_with(['4', '8']) && MONERO_LENGTHS.contains(&text.len()) && is_base58(text);
    is_valid.then(|| text.to_owned())
}

fn is_hex(text: &str) -> bool {
    !any_byte(text, |byte| !byte.is_ascii_hexdigit())
}

fn is_base58(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_alphanumeric() && !b"0OIl".contains(&b))
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn an_address_is_written_as_the_standard_library_writes_it(bits: u32) {
        let address = IpAddr::from(Ipv4Addr::from_bits(bits));
        proptest::prop_assert_eq!(NetworkText(address.into()).to_string(), address.to_string());
    }
}
