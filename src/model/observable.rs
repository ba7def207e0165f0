//! Indicator values in their one canonical spelling. Every output prints these, never the feed's own text.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};
use url::Url;

use super::{any_byte, refang};

const MAX_VALUE_BYTES: usize = 8192;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
    VariantArray,
)]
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

/// What a feed's `type` says about a value. Within a family the value itself decides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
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

    /// The length of a hash of this type.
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
    pub fn from_label(label: &str) -> Option<Self> {
        let exactly = |label: &str| match label {
            "ip" | "cidr" => Some(Self::Ip),
            "hash" => Some(Self::Hash),
            "hostname" => Some(Self::Domain),
            other => other.parse().ok().map(IndicatorType::family),
        };
        exactly(label).or_else(|| exactly(&label.trim().to_ascii_lowercase()))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Observable {
    pub kind: IndicatorType,
    pub value: String,
}

impl Observable {
    /// Reads a value that is said to be of `family`.
    pub fn parse(family: Family, text: &str) -> Result<Self, &'static str> {
        if text.len() > MAX_VALUE_BYTES {
            return Err("longer than 8192 bytes");
        }
        let text = refang(text);
        let of = |kind, value: Option<String>| value.map(|value| Self { kind, value });
        match family {
            // The parser takes an IPv4 address in its one spelling alone, so there is no need to print it again.
            Family::Ip if text.parse::<Ipv4Addr>().is_ok() => {
                Ok(Self { kind: IndicatorType::Ipv4, value: text.into() })
            }
            Family::Ip => parse_network(&text).map(Self::from).ok_or("not an IP address or range"),
            Family::Domain => of(IndicatorType::Domain, normalise_name(&text)).ok_or("not a domain name"),
            Family::Url => of(IndicatorType::Url, url(&text)).ok_or("not a URL"),
            Family::Email => of(IndicatorType::Email, email(&text)).ok_or("not an email address"),
            Family::Hash => hash(&text).ok_or("not an MD5, SHA-1, SHA-256 or SHA-512 hash"),
            Family::Btc => of(IndicatorType::Btc, bitcoin(&text)).ok_or("not a Bitcoin address"),
            Family::Eth => of(IndicatorType::Eth, ethereum(&text)).ok_or("not an Ethereum address"),
            Family::Xmr => of(IndicatorType::Xmr, monero(&text)).ok_or("not a Monero address"),
        }
    }

    /// Reads a value of any type, as a person would paste it. The port of `host:port` is dropped.
    pub fn detect(text: &str) -> Option<Self> {
        let text = refang(text);
        let parse = |family| Self::parse(family, &text).ok();
        if text.contains("://") {
            return parse(Family::Url);
        }
        let unmistakable = [Family::Ip, Family::Hash, Family::Eth, Family::Btc, Family::Xmr, Family::Email];
        if let Some(found) = unmistakable.into_iter().find_map(parse) {
            return Some(found);
        }
        match text.split_once('/') {
            // An address with a bad prefix length is a mistake, not a URL.
            Some((host, rest))
                if parse_network(host).is_some() && rest.bytes().all(|b| b.is_ascii_digit()) =>
            {
                None
            }
            Some((host, _)) => Self::host(host).and_then(|_| parse(Family::Url)),
            None => Self::host(&text),
        }
    }

    fn host(text: &str) -> Option<Self> {
        let host = match text.rsplit_once(':') {
            Some((host, port)) if port.parse::<u16>().is_ok() => host,
            _ => text,
        };
        let name = || Self::parse(Family::Domain, host).ok().filter(|name| name.value.contains('.'));
        Self::parse(Family::Ip, host).ok().or_else(name)
    }

    pub fn key(&self) -> String {
        self.key_parts().concat()
    }

    pub fn key_parts(&self) -> [&str; 3] {
        [self.kind.into(), ":", &self.value]
    }

    pub fn from_key(key: &str) -> Option<Self> {
        let colon = key.bytes().position(|byte| byte == b':')?;
        Some(Self { kind: key[..colon].parse().ok()?, value: key[colon + 1..].to_owned() })
    }

    pub fn network(&self) -> Option<IpNet> {
        (self.kind.family() == Family::Ip).then(|| parse_network(&self.value)).flatten()
    }

    /// A URL from its host on; any other value whole.
    pub fn without_scheme(&self) -> &str {
        let parts = (self.kind == IndicatorType::Url).then(|| self.value.split_once("://"));
        parts.flatten().map_or(&self.value, |(_, rest)| rest)
    }

    /// Whether it is a URL that names a site and no page.
    pub fn is_front_page(&self) -> bool {
        let address = self.without_scheme().split('#').next().unwrap_or_default();
        self.kind == IndicatorType::Url && !address.trim_end_matches(['/', '?', '*']).contains('/')
    }

    /// The host of a URL, or the domain of an email address.
    pub fn inner_host(&self) -> Option<Self> {
        match self.kind {
            IndicatorType::Url => Self::host(Url::parse(&self.value).ok()?.host_str()?),
            IndicatorType::Email => Self::host(self.value.rsplit_once('@')?.1),
            _ => None,
        }
    }
}

impl From<IpNet> for Observable {
    fn from(network: IpNet) -> Self {
        let kind = if network.addr().is_ipv4() { IndicatorType::Ipv4 } else { IndicatorType::Ipv6 };
        let single = network.prefix_len() == network.max_prefix_len();
        Self { kind, value: if single { network.addr().to_string() } else { network.to_string() } }
    }
}

impl fmt::Display for Observable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.value)
    }
}

/// An address or a CIDR range. Leading zeros are refused, since programs disagree on whether they mean octal.
pub fn parse_network(text: &str) -> Option<IpNet> {
    if let Ok(address) = text.parse::<Ipv4Addr>() {
        return Some(IpAddr::V4(address).into());
    }
    let (address, prefix) =
        text.split_once('/').map_or((text, None), |(address, prefix)| (address, Some(prefix)));
    let address = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(address);
    let address: IpAddr = address.parse().ok()?;
    let network = match prefix {
        Some(prefix) => IpNet::new(address, prefix.parse().ok()?).ok()?.trunc(),
        None => address.into(),
    };
    if let IpNet::V6(v6) = network
        && let Some(v4) = v6.addr().to_ipv4_mapped()
    {
        return Ipv4Net::new(v4, v6.prefix_len().checked_sub(96)?).ok().map(IpNet::V4);
    }
    Some(network)
}

/// A DNS name in lower-case ASCII, without a trailing dot.
pub fn normalise_name(text: &str) -> Option<String> {
    let mut name =
        if text.is_ascii() { text.to_ascii_lowercase() } else { idna::domain_to_ascii(text).ok()? };
    name.truncate(name.strip_suffix('.').unwrap_or(&name).len());
    let mut labels = name.as_bytes().rsplit(|byte| *byte == b'.').peekable();
    let valid = name.len() <= 253
        && !any_byte(&name, |byte| !(byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')))
        && !labels.peek()?.iter().all(u8::is_ascii_digit)
        && labels.all(|label| (1..=63).contains(&label.len()));
    valid.then_some(name)
}

/// `b.example` and `example`, for `a.b.example`.
pub fn parents(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('.').map(|(dot, _)| &name[dot + 1..])
}

fn url(text: &str) -> Option<String> {
    // The URL parser would silently drop these and join two lines into one value.
    if text.contains(char::is_control) {
        return None;
    }
    let mut url =
        if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) }.ok()?;
    if let url::Host::Domain(name) = url.host()? {
        // Only well-known schemes have their IPv4 hosts recognised by the parser.
        let host = normalise_name(name).or_else(|| parse_network(name).map(|_| name.to_owned()))?;
        if host != name {
            url.set_host(Some(&host)).ok()?;
        }
    }
    Some(String::from(url)).filter(|url| url.len() <= MAX_VALUE_BYTES && refang(url) == *url)
}

fn email(text: &str) -> Option<String> {
    let (local, domain) = text.rsplit_once('@')?;
    let allowed = |b: u8| b.is_ascii_alphanumeric() || b"!#$%&'*+=?^_`{|}~.-".contains(&b);
    let domain = normalise_name(domain).filter(|name| name.contains('.'))?;
    ((1..=64).contains(&local.len()) && local.bytes().all(allowed))
        .then(|| format!("{}@{domain}", local.to_ascii_lowercase()))
}

fn hash(text: &str) -> Option<Observable> {
    let kind = *IndicatorType::VARIANTS.iter().find(|kind| kind.hex_digits() == Some(text.len()))?;
    is_hex(text).then(|| Observable { kind, value: text.to_ascii_lowercase() })
}

fn bitcoin(text: &str) -> Option<String> {
    let legacy = text.starts_with(['1', '3']) && (26..=35).contains(&text.len()) && is_base58(text);
    let bech32 = (text.starts_with("bc1") || text.starts_with("BC1"))
        && (14..=90).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_alphanumeric());
    (legacy || bech32).then(|| text.to_owned())
}

fn ethereum(text: &str) -> Option<String> {
    let digits = text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))?;
    (digits.len() == 40 && is_hex(digits)).then(|| text.to_ascii_lowercase())
}

fn monero(text: &str) -> Option<String> {
    (text.starts_with(['4', '8']) && matches!(text.len(), 95 | 106) && is_base58(text))
        .then(|| text.to_owned())
}

fn is_hex(text: &str) -> bool {
    !any_byte(text, |byte| !byte.is_ascii_hexdigit())
}

fn is_base58(text: &str) -> bool {
    text.bytes().all(|b| b.is_ascii_alphanumeric() && !b"0OIl".contains(&b))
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
    fn doubtful_values_are_refused() {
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
