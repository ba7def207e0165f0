//! The rules from one origin, such as a file or a built-in group, indexed for lookup.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use ipnet::IpNet;

use super::fingerprint::{FingerprintBuilder, Fingerprints};
use super::name_filter::NameFilter;
use super::patterns::Patterns;
use super::rule::{Entry, Rule};
use crate::model::{AddressSet, Observable, parents};
use crate::sys::text::printable;

const MAX_REASON_CHARS: usize = 200;

/// Why a rule exists.
type Reason = Arc<str>;

struct NameRule {
    name: Box<str>,
    has_subdomains: bool,
    reason: Reason,
}

#[derive(Default)]
pub struct RuleSet {
    /// These are sorted.
    networks: Vec<(IpNet, Reason)>,
    /// The union of `networks`.
    pub(super) addresses: AddressSet,
    /// A bit for each IPv4 /16 that has any of `addresses`. It answers most lookups without a search.
    touched_blocks: Vec<u64>,
    /// These are in the order of [`compare_names`], and a rule with subdomains comes after one without.
    names: Vec<NameRule>,
    name_filter: NameFilter,
    values: foldhash::HashMap<String, Reason>,
    patterns: Option<(Patterns, Reason)>,
    pub(super) fingerprints: Fingerprints,
    /// How many entries the rules were made from.
    pub entries: u64,
}

/// A rule that matches, and how closely. A longer prefix or name is closer.
#[derive(Clone, Copy)]
pub struct Match<'a> {
    pub reason: &'a str,
    pub closeness: usize,
}

/// Orders names from their ends, so that a name's subdomains lie together.
pub fn compare_names(first: &str, second: &str) -> Ordering {
    first.bytes().rev().cmp(second.bytes().rev())
}

/// Returns the number of the IPv4 /16 that holds the address.
fn block_of(address: Ipv4Addr) -> usize {
    (address.to_bits() >> 16) as usize
}

fn touched_blocks(addresses: &AddressSet) -> Vec<u64> {
    let mut bits = Vec::new();
    for network in addresses.networks() {
        let IpNet::V4(network) = network else { break };
        let last = block_of(network.broadcast());
        bits.resize(bits.len().max(last / 64 + 1), 0);
        for block in block_of(network.network())..=last {
            bits[block / 64] |= 1 << (block % 64);
        }
    }
    bits
}

impl RuleSet {
    /// If this is false, no rule has any address of `network`.
    pub(super) fn may_overlap(&self, network: IpNet) -> bool {
        match network {
            IpNet::V4(network) if network.prefix_len() >= 16 => {
                let block = block_of(network.addr());
                self.touched_blocks.get(block / 64).is_some_and(|bits| bits & 1 << (block % 64) != 0)
            }
            _ => true,
        }
    }

    /// Finds the narrowest rule that has the first address of `network`.
    pub(super) fn find_address(&self, network: IpNet) -> Option<Match<'_>> {
        let address = IpNet::from(network.network());
        if !self.addresses.covers(address) {
            return None;
        }
        std::iter::successors(Some(address), IpNet::supernet).find_map(|wanted| {
            let end = self.networks.partition_point(|(network, _)| *network <= wanted);
            let (network, reason) = self.networks[..end].last().filter(|(network, _)| *network == wanted)?;
            Some(Match { reason, closeness: network.prefix_len().into() })
        })
    }

    /// Finds the nearest rule that protects `name` together with its subdomains.
    pub(super) fn find_subtree(&self, name: &str) -> Option<Match<'_>> {
        if self.names.is_empty() {
            return None;
        }
        let rules = std::iter::once(name).chain(parents(name)).filter_map(|name| self.name_rule(name));
        rules.filter(|rule| rule.has_subdomains).map(NameRule::as_match).next()
    }

    /// Finds the rule that protects exactly this name.
    pub(super) fn find_name(&self, name: &str) -> Option<Match<'_>> {
        self.name_rule(name).map(NameRule::as_match)
    }

    /// Returns why a rule for a single value, or a pattern, protects `value`.
    pub(super) fn find_value(&self, value: &Observable) -> Option<&str> {
        if !self.values.is_empty()
            && let Some(reason) = self.values.get(value.without_scheme())
        {
            return Some(reason);
        }
        let (patterns, reason) = self.patterns.as_ref()?;
        patterns.matches(value).then_some(reason)
    }

    /// Returns the protected names that end in `suffix`.
    pub(super) fn names_ending_in<'a>(&'a self, suffix: &'a str) -> impl Iterator<Item = &'a str> {
        let start = self.names.partition_point(|rule| compare_names(&rule.name, suffix).is_lt());
        self.names[start..].iter().map(|rule| &*rule.name).take_while(move |name| name.ends_with(suffix))
    }

    pub(super) fn subtrees(&self) -> impl Iterator<Item = &str> {
        self.names
            .iter()
            .map(|rule| &*rule.name)
            .filter(|name| self.find_subtree(name).is_some_and(|found| found.closeness == name.len()))
    }

    fn name_rule(&self, name: &str) -> Option<&NameRule> {
        if !self.name_filter.may_have(name) {
            return None;
        }
        let end = self.names.partition_point(|rule| compare_names(&rule.name, name).is_le());
        self.names[..end].last().filter(|rule| *rule.name == *name)
    }
}

impl NameRule {
    fn as_match(&self) -> Match<'_> {
        Match { reason: &self.reason, closeness: self.name.len() }
    }
}

/// Collects rules. Of two rules for one value, the later gives the reason.
#[derive(Default)]
pub struct RuleSetBuilder {
    rules: RuleSet,
    /// Most reasons are shared by many rules, and are kept once.
    reasons: HashSet<Reason>,
    hasher: Box<FingerprintBuilder>,
}

impl RuleSetBuilder {
    pub fn add(&mut self, entry: Entry, reason: &str) {
        let reason = self.shared_reason(reason);
        let rules = &mut self.rules;
        rules.entries += 1;
        for rule in entry.rules {
            self.hasher.add(&rule, &reason);
            let reason = reason.clone();
            match rule {
                Rule::Network(network) => rules.networks.push((network, reason)),
                Rule::Name(name) => {
                    rules.names.push(NameRule { name: name.into(), has_subdomains: false, reason })
                }
                Rule::Subtree(name) => {
                    rules.names.push(NameRule { name: name.into(), has_subdomains: true, reason })
                }
                Rule::Value(value) => {
                    rules.values.insert(value, reason);
                }
            }
        }
    }

    /// `source` is the text that the patterns were read from, and `entries` is their number.
    pub fn set_patterns(&mut self, patterns: Patterns, entries: usize, source: &str, reason: &str) {
        self.hasher.add_setting(source);
        self.hasher.add_setting(reason);
        self.rules.entries += entries as u64;
        self.rules.patterns = Some((patterns, self.shared_reason(reason)));
    }

    pub fn finish(self) -> RuleSet {
        let mut rules = self.rules;
        rules.networks.sort_by_key(|(network, _)| *network);
        rules.networks.shrink_to_fit();
        rules.names.sort_by(|first, second| {
            compare_names(&first.name, &second.name).then(first.has_subdomains.cmp(&second.has_subdomains))
        });
        rules.names.shrink_to_fit();
        rules.name_filter = NameFilter::new(rules.names.iter().map(|rule| &*rule.name));
        rules.addresses = rules.networks.iter().map(|(network, _)| *network).collect();
        rules.touched_blocks = touched_blocks(&rules.addresses);
        rules.fingerprints = self.hasher.finish();
        rules
    }

    fn shared_reason(&mut self, text: &str) -> Reason {
        let text = printable(text, MAX_REASON_CHARS);
        if let Some(reason) = self.reasons.get(text.as_str()) {
            return reason.clone();
        }
        let reason = Reason::from(text);
        self.reasons.insert(reason.clone());
        reason
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(1000))]

    #[test]
    fn the_quick_test_misses_no_overlap(
        texts in proptest::collection::vec(r"(0|45|255)\.(0|1|63|64|255)\.[01]\.0/(7|15|16|17|32)|2001:db8::/32", 2..6)
    ) {
        let mut builder = RuleSetBuilder::default();
        for text in &texts[1..] {
            builder.add(Entry::parse(text).unwrap(), "");
        }
        let rules = builder.finish();
        let network = crate::model::parse_network(&texts[0]).unwrap();
        proptest::prop_assert!(rules.may_overlap(network) || rules.addresses.within(network).next().is_none());
    }
}
