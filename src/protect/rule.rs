//! What one entry of an allowlist protects.

use ipnet::IpNet;
use serde::Deserialize;

use crate::model::{Family, IndicatorType, Observable, normalise_name, refang};
use crate::parse::lines;

#[derive(Clone, Debug)]
pub enum Rule {
    Network(IpNet),
    /// This name alone.
    Name(String),
    /// This name and all beneath it.
    Subtree(String),
    /// A hash, a mailbox, a wallet, or a URL under any scheme.
    Value(String),
    Pattern(Pattern),
}

#[derive(Clone, Debug)]
pub struct Pattern {
    pub regex: regex_lite::Regex,
    /// The families that it applies to; all if empty.
    pub families: Vec<Family>,
}

impl Pattern {
    pub fn matches(&self, value: &Observable) -> bool {
        (self.families.is_empty() || self.families.contains(&value.kind.family()))
            && self.regex.is_match(&value.value)
    }
}

/// One entry as a user writes it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Entry(pub(super) Vec<Rule>);

impl Entry {
    pub fn parse(text: &str) -> Option<Self> {
        if let Some(networks) = lines::address_range(text) {
            return Some(Self(networks.into_iter().map(Rule::Network).collect()));
        }
        let text = refang(text);
        if let Some(parent) = text.strip_prefix("*.").or_else(|| text.strip_prefix('.')) {
            return Some(Self(vec![Rule::Subtree(normalise_name(parent)?)]));
        }
        // A wildcard in a URL would match nothing, and leave its author believing otherwise.
        Observable::detect(&text).filter(|value| !value.value.contains('*')).map(Self::from)
    }

    /// The same entry without its subdomains.
    pub(super) fn exact(self) -> Self {
        Self(
            self.0
                .into_iter()
                .map(|rule| if let Rule::Subtree(name) = rule { Rule::Name(name) } else { rule })
                .collect(),
        )
    }
}

impl From<Observable> for Entry {
    fn from(value: Observable) -> Self {
        // Whoever pastes a site's address means the site.
        if value.is_front_page()
            && let Some(host) = value.inner_host()
        {
            return host.into();
        }
        Self(vec![match value.network() {
            Some(network) => Rule::Network(network),
            None if value.kind == IndicatorType::Domain => Rule::Subtree(value.value),
            None => Rule::Value(value.without_scheme().into()),
        }])
    }
}

pub const NOT_AN_ENTRY: &str = "not an address, range, name, URL or hash";

impl TryFrom<String> for Entry {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or(NOT_AN_ENTRY)
    }
}
