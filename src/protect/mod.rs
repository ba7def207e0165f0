//! What must never be blocked. Only `load` touches files; judging a value is pure.

mod load;
mod rule;
mod warninglist;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ipnet::IpNet;
pub use load::{Settings, load, load_files};
use rule::{Pattern, Rule};

use crate::model::{AddressSet, IndicatorType, Observable, parents};

#[derive(Clone, Debug)]
struct ProtectReason {
    reason: Arc<str>,
    /// A user's name also protects the URLs and mailboxes on it. A built-in one does not, since platforms host malware.
    by_user: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Protection {
    networks: Vec<(IpNet, ProtectReason)>,
    addresses: AddressSet,
    /// Keyed by the name spelt backwards, so that subdomains sort after their parent.
    names: BTreeMap<String, ProtectReason>,
    subtrees: HashMap<String, ProtectReason>,
    values: HashMap<String, ProtectReason>,
    patterns: Vec<(Pattern, ProtectReason)>,
    widest: Option<(u8, u8)>,
    public_suffixes: bool,
    fingerprint: String,
}

impl Protection {
    /// Differs between any two that could judge a value differently.
    pub fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    /// Why no part of `value` may be blocked, if that is so.
    pub fn reason(&self, value: &Observable) -> Option<String> {
        if self.is_empty() {
            return None;
        }
        let direct = match value.kind {
            IndicatorType::Ipv4 | IndicatorType::Ipv6 => self.network_reason(value.network()?),
            IndicatorType::Domain => self.name_reason(&value.value),
            IndicatorType::Url | IndicatorType::Email => self.hosted_reason(value),
            _ => None,
        };
        direct.or_else(|| {
            let listed = self.values.get(value.without_scheme());
            let matched =
                || self.patterns.iter().find(|(pattern, _)| pattern.matches(value)).map(|(_, ground)| ground);
            listed.or_else(matched).map(|ground| ground.reason.to_string())
        })
    }

    pub fn addresses(&self) -> &AddressSet {
        &self.addresses
    }

    /// The protected names beneath `parent`.
    pub fn names_below(&self, parent: &str) -> impl Iterator<Item = String> {
        let prefix = backwards(parent) + ".";
        self.names
            .range(prefix.clone()..)
            .map(|(name, _)| name)
            .take_while(move |name| name.starts_with(&prefix))
            .map(|name| backwards(name))
    }

    /// As a list's own protection usually is.
    fn is_empty(&self) -> bool {
        let Self { networks, names, values, patterns, widest, public_suffixes, .. } = self;
        let has_rules = networks.len() + names.len() + values.len() + patterns.len() > 0;
        !has_rules && widest.is_none() && !public_suffixes
    }

    fn network_reason(&self, network: IpNet) -> Option<String> {
        if let Some(ground) = self.network_ground(network) {
            return Some(ground.reason.to_string());
        }
        let (v4, v6) = self.widest?;
        let widest = if network.addr().is_ipv4() { v4 } else { v6 };
        (network.prefix_len() < widest).then(|| format!("wider than /{widest}"))
    }

    fn network_ground(&self, network: IpNet) -> Option<&ProtectReason> {
        if !self.addresses.covers(network) {
            return None;
        }
        let containing = self.networks.iter().filter(|(protected, _)| protected.contains(&network.network()));
        containing
            .max_by_key(|(protected, ground)| (ground.by_user, protected.prefix_len()))
            .map(|(_, ground)| ground)
    }

    fn name_reason(&self, name: &str) -> Option<String> {
        if let Some(ground) = self.subtree_grounds(name).next().or_else(|| self.names.get(&backwards(name))) {
            return Some(ground.reason.to_string());
        }
        (self.public_suffixes && psl::suffix_str(name) == Some(name)).then(|| "a public suffix".into())
    }

    fn subtree_grounds(&self, name: &str) -> impl Iterator<Item = &ProtectReason> {
        std::iter::once(name).chain(parents(name)).filter_map(|name| self.subtrees.get(name))
    }

    /// Blocking a site's front page, in most products, blocks the site.
    fn hosted_reason(&self, value: &Observable) -> Option<String> {
        let host = value.inner_host()?;
        if value.is_front_page() {
            return self.reason(&host);
        }
        let ground = match host.network() {
            Some(address) => self.network_ground(address),
            None => self.subtree_grounds(&host.value).find(|ground| ground.by_user),
        };
        ground.map(|ground| ground.reason.to_string())
    }

    fn add(&mut self, rule: Rule, ground: ProtectReason) {
        match rule {
            Rule::Network(network) => self.networks.push((network, ground)),
            Rule::Name(name) => drop(self.names.insert(backwards(&name), ground)),
            Rule::Subtree(name) => {
                self.names.insert(backwards(&name), ground.clone());
                self.subtrees.insert(name, ground);
            }
            Rule::Value(value) => drop(self.values.insert(value, ground)),
            Rule::Pattern(pattern) => self.patterns.push((pattern, ground)),
        }
    }
}

fn backwards(name: &str) -> String {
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
        for fair in [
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
            assert_eq!(reason(&protection, fair), None, "{fair}");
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
