//! Parses one protection entry, as a user writes it, into rules.

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::{IndicatorType, Observable, normalise_name, refang};
use crate::parse::list::address_range;

pub const NOT_AN_ENTRY: &str = "not an address, range, name, URL or hash";
/// How much of an invalid entry an error message quotes.
pub const MAX_QUOTED_CHARS: usize = 80;

/// Says what is wrong with a wide range that has host bits set, such as `81.2.69.0/2`, which has probably lost a digit.
pub fn mistyped_range(text: &str) -> Option<String> {
    let written: IpNet = text.trim().parse().ok()?;
    let is_wide = written.prefix_len() < if written.addr().is_ipv4() { 16 } else { 32 };
    if !is_wide || written == written.trunc() {
        return None;
    }
    let aligned = (0..=written.max_prefix_len()).filter_map(|length| IpNet::new(written.addr(), length).ok());
    let widest = aligned.into_iter().find(|network| *network == network.trunc())?;
    Some(format!(
        "`{written}` has host bits set; you probably mean {widest} or a part of it, and otherwise write {}",
        written.trunc()
    ))
}

/// What is protected.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Network(#[serde(with = "serde_with::As::<serde_with::DisplayFromStr>")] IpNet),
    /// A name without its subdomains.
    Name(String),
    /// A name with all its subdomains.
    Subtree(String),
    /// A hash, a mailbox, a wallet, or a URL under any scheme.
    Value(String),
}

/// One entry as a user writes it. An address range can need several rules.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Entry {
    pub(super) rules: Vec<Rule>,
}

impl Entry {
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(networks) = address_range(text) {
            return Some(Self { rules: networks.into_iter().map(Rule::Network).collect() });
        }
        let text = refang(text);
        if let Some(parent) = text.strip_prefix("*.").or_else(|| text.strip_prefix('.')) {
            return Some(Rule::Subtree(normalise_name(parent)?).into());
        }
        // A wildcard in a URL would silently match nothing, so such an entry is invalid.
        Observable::detect(&text).filter(|value| !value.value.contains('*')).map(Self::from)
    }

    pub(super) fn without_subdomains(self) -> Self {
        let rules = self.rules.into_iter().map(|rule| match rule {
            Rule::Subtree(name) => Rule::Name(name),
            other => other,
        });
        Self { rules: rules.collect() }
    }
}

impl From<Rule> for Entry {
    fn from(rule: Rule) -> Self {
        Self { rules: vec![rule] }
    }
}

impl From<Observable> for Entry {
    fn from(value: Observable) -> Self {
        // A user who pastes the URL of a front page means the whole site.
        if value.is_front_page()
            && let Some(host) = value.inner_host()
        {
            return host.into();
        }
        let rule = match value.network() {
            Some(network) => Rule::Network(network),
            None if value.kind == IndicatorType::Domain => Rule::Subtree(value.value),
            None => Rule::Value(value.without_scheme().into()),
        };
        rule.into()
    }
}

impl TryFrom<String> for Entry {
    type Error = String;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        mistyped_range(&text).map_or_else(|| Self::parse(&text).ok_or(NOT_AN_ENTRY.into()), Err)
    }
}
