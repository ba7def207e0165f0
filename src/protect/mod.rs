//! Decides which values must never be blocked. Only the `load` module reads files, so checking a value does no I/O.

mod fingerprint;
mod load;
mod rule;
mod warninglist;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, PoisonError, RwLock};

use fingerprint::FingerprintBuilder;
pub use fingerprint::Fingerprints;
use ipnet::IpNet;
pub use load::{Settings, load, load_files};
use rule::{Pattern, Rule};

use crate::model::{AddressSet, IndicatorType, Observable, parents};

/// Why a rule exists.
#[derive(Clone, Debug)]
struct ProtectReason {
    reason: Arc<str>,
    /// A name that the user protects also protects the URLs and mailboxes under that name. A built-in name does not,
    /// because platforms host malware.
    by_user: bool,
}

/// The shortest prefix lengths that may be blocked.
#[derive(Clone, Copy, Debug)]
struct WidestPrefixes {
    ipv4: u8,
    ipv6: u8,
}

/// A set of rules, indexed for lookup.
#[derive(Clone, Default)]
pub struct Protection {
    networks: Vec<(IpNet, ProtectReason)>,
    /// The union of `networks`.
    addresses: AddressSet,
    /// The key is the reversed name, so that subdomains sort after their parent.
    names: BTreeMap<String, ProtectReason>,
    subtrees: HashMap<String, ProtectReason>,
    values: HashMap<String, ProtectReason>,
    patterns: Vec<(Pattern, ProtectReason)>,
    widest_prefixes: Option<WidestPrefixes>,
    protects_public_suffixes: bool,
    /// This is boxed because it is large.
    hasher: Box<FingerprintBuilder>,
    fingerprints: Fingerprints,
}

impl std::fmt::Debug for Protection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Protection").field(&self.fingerprints).finish()
    }
}

impl Protection {
    pub fn fingerprints(&self) -> &Fingerprints {
        &self.fingerprints
    }

    /// Returns why `value` is protected, or `None` if at least a part of `value` may be blocked.
    pub fn reason(&self, value: &Observable) -> Option<String> {
        if self.is_empty() {
            return None;
        }
        let reason = match value.kind {
            IndicatorType::Ipv4 | IndicatorType::Ipv6 => self.network_reason(value.network()?),
            IndicatorType::Domain => self.name_reason(&value.value),
            IndicatorType::Url | IndicatorType::Email => self.host_reason(value),
            _ => None,
        };
        reason.or_else(|| self.value_or_pattern_reason(value))
    }

    pub fn addresses(&self) -> &AddressSet {
        &self.addresses
    }

    /// Returns the protected subdomains of `parent`.
    pub fn names_below(&self, parent: &str) -> impl Iterator<Item = String> {
        let prefix = reversed(parent) + ".";
        self.names
            .range(prefix.clone()..)
            .map(|(name, _)| name)
            .take_while(move |name| name.starts_with(&prefix))
            .map(|name| reversed(name))
    }

    /// A list's own protection usually has no rules, so `reason` checks this first.
    fn is_empty(&self) -> bool {
        self.networks.is_empty()
            && self.names.is_empty()
            && self.values.is_empty()
            && self.patterns.is_empty()
            && self.widest_prefixes.is_none()
            && !self.protects_public_suffixes
    }

    fn network_reason(&self, network: IpNet) -> Option<String> {
        if let Some(found) = self.find_network(network) {
            return Some(found.reason.to_string());
        }
        let prefixes = self.widest_prefixes?;
        let widest = if network.addr().is_ipv4() { prefixes.ipv4 } else { prefixes.ipv6 };
        (network.prefix_len() < widest).then(|| format!("wider than /{widest}"))
    }

    /// Finds the rule that best explains a fully protected network: the user's before a built-in, then the narrowest.
    fn find_network(&self, network: IpNet) -> Option<&ProtectReason> {
        if !self.addresses.covers(network) {
            return None;
        }
        self.networks
            .iter()
            .filter(|(protected, _)| protected.contains(&network.network()))
            .max_by_key(|(protected, reason)| (reason.by_user, protected.prefix_len()))
            .map(|(_, reason)| reason)
    }

    fn name_reason(&self, name: &str) -> Option<String> {
        if let Some(found) = self.find_subtrees(name).next().or_else(|| self.names.get(&reversed(name))) {
            return Some(found.reason.to_string());
        }
        if self.protects_public_suffixes && psl::suffix_str(name) == Some(name) {
            return Some("a public suffix".into());
        }
        None
    }

    /// Finds the protected subtrees that contain `name`, nearest first.
    fn find_subtrees(&self, name: &str) -> impl Iterator<Item = &ProtectReason> {
        std::iter::once(name).chain(parents(name)).filter_map(|name| self.subtrees.get(name))
    }

    /// Checks the host of a URL or of a mailbox.
    fn host_reason(&self, value: &Observable) -> Option<String> {
        let host = value.inner_host()?;
        // Most products block a whole site when they are told to block its front page.
        if value.is_front_page() {
            return self.reason(&host);
        }
        let found = match host.network() {
            Some(address) => self.find_network(address)?,
            None => self.find_subtrees(&host.value).find(|reason| reason.by_user)?,
        };
        Some(found.reason.to_string())
    }

    fn value_or_pattern_reason(&self, value: &Observable) -> Option<String> {
        if let Some(found) = self.values.get(value.without_scheme()) {
            return Some(found.reason.to_string());
        }
        let (_, found) = self.patterns.iter().find(|(pattern, _)| pattern.matches(value))?;
        Some(found.reason.to_string())
    }

    fn add(&mut self, rule: Rule, reason: ProtectReason) {
        self.hasher.add(&rule, &reason);
        match rule {
            Rule::Network(network) => self.networks.push((network, reason)),
            Rule::Name(name) => {
                self.names.insert(reversed(&name), reason);
            }
            Rule::Subtree(name) => {
                self.names.insert(reversed(&name), reason.clone());
                self.subtrees.insert(name, reason);
            }
            Rule::Value(value) => {
                self.values.insert(value, reason);
            }
            Rule::Pattern(pattern) => self.patterns.push((pattern, reason)),
        }
    }
}

/// The protection that is in force. A reload or an allowance replaces it for every task that holds a clone.
#[derive(Clone, Default)]
pub struct SharedProtection(Arc<RwLock<Arc<Protection>>>);

impl SharedProtection {
    pub fn current(&self) -> Arc<Protection> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn replace(&self, protection: Arc<Protection>) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = protection;
    }
}

fn reversed(name: &str) -> String {
    name.chars().rev().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reason(protection: &Protection, text: &str) -> Option<String> {
        let name = || Observable::parse(crate::model::Family::Domain, text).unwrap();
        protection.reason(&Observable::detect(text).unwrap_or_else(name))
    }

    #[test]
    fn built_in_groups_protect_platforms_but_not_their_tenants() {
        let protection = load(&Settings::default(), &[]).unwrap();
        for (text, expected) in [
            ("::ffff:8.8.8.8", "Google Public DNS"),
            ("10.0.0.0/8", "private network (RFC 1918)"),
            ("0.0.0.0/0", "wider than /12"),
            ("2000::/27", "wider than /28"),
            ("104.28.195.105", "Cloudflare, with its WARP and Private Relay egress"),
            ("fe80::1", "link-local (RFC 4291)"),
            ("co.uk", "a public suffix"),
            ("com", "a public suffix"),
            ("kro.kr", "free subdomains"),
            ("r2.dev", "Cloudflare R2 buckets"),
            ("api.github.com", "GitHub"),
            ("https://github.com/", "GitHub"),
            ("https://github.com/?#x", "GitHub"),
            ("https://github.com/*", "GitHub"),
            ("http://192.168.1.1/x", "private network (RFC 1918)"),
            ("D41D8CD98F00B204E9800998ECF8427E", "MD5 of the empty file"),
        ] {
            assert_eq!(reason(&protection, text).as_deref(), Some(expected), "{text}");
        }
        for unprotected in [
            "x.r2.dev",
            "x.kro.kr",
            "notgithub.com",
            "https://github.com/u/r/x.exe",
            "mallory@gmail.com",
            "192.0.2.1",
            "2001:db8::/48",
            "bad.example",
            "8.8.0.0/16",
        ] {
            assert_eq!(reason(&protection, unprotected), None, "{unprotected}");
        }
    }

    #[test]
    fn a_users_name_covers_its_subdomains_urls_and_mailboxes() {
        let settings = serde_json::json!({"entries": ["ours.example", "http://cdn.example/ok.js"], "disable": ["resolvers"]});
        let protection = load(&serde_json::from_value(settings).unwrap(), &[]).unwrap();
        for text in
            ["a.b.ours.example", "https://www.ours.example/x", "me@ours.example", "https://cdn.example/ok.js"]
        {
            assert!(reason(&protection, text).is_some(), "{text}");
        }
        for text in ["yours.example", "cdn.example", "8.8.8.8"] {
            assert_eq!(reason(&protection, text), None, "{text}");
        }
        assert_eq!(protection.names_below("example").collect::<Vec<_>>(), ["ours.example"]);
    }
}
