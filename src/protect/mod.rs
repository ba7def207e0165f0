//! Decides which values must never be blocked. Nothing here does I/O.

mod choices;
mod file;
mod fingerprint;
mod group;
mod name_filter;
mod patterns;
mod popular;
mod rule;
mod rule_set;
mod settings;
#[cfg(test)]
mod tests;
mod warninglist;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

pub use choices::{Choices, Scope};
pub use file::{parse_file, published_rules};
use fingerprint::FingerprintBuilder;
pub use fingerprint::Fingerprints;
pub use group::{Group, Groups};
use ipnet::IpNet;
use rule::Entry;
pub use rule::mistyped_range;
pub use rule_set::RuleSet;
use rule_set::{Match, RuleSetBuilder};
pub use settings::Settings;

use crate::model::{AddressSet, Allowance, Family, IndicatorType, Observable, Protected};
use crate::sys::RELEASE;

/// The reason of a rule from the config.
pub const IN_ENTRIES: &str = "listed in protect.entries";

/// The reason of an allowance begins like this.
pub const BY_HAND: &str = "allowed by hand";

/// The protection that is in force. A reload or an allowance replaces it for every task that holds a clone.
pub type SharedProtection = crate::sys::shared::Shared<Protection>;

/// What protection takes from outside the config's choices.
#[derive(Default)]
pub struct ProtectionInputs {
    /// Each item is a host, and the role that the host has in the config.
    pub own_hosts: Vec<(String, String)>,
    /// The rules of each file. While an edit of a file is held, it has its old and its new rules.
    pub files: BTreeMap<PathBuf, Vec<Arc<RuleSet>>>,
    /// The rules of each source that protects.
    pub sources: BTreeMap<String, Arc<RuleSet>>,
    /// How far each of the configured ones has come.
    pub progress: Vec<SourceProgress>,
}

/// How far a source with `protects` has come.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct SourceProgress {
    /// This rises whenever the source's entries change. It is 0 until they are first accepted.
    pub revision: u64,
    /// Whether the operator has let the lists be published without this source.
    pub is_waived: bool,
    /// Whether the source's settings have been edited since its entries were accepted.
    #[serde(default)]
    pub is_outdated: bool,
}

impl SourceProgress {
    /// Whether no entries have been accepted under the source's present settings.
    pub fn has_first_poll_ahead(&self) -> bool {
        self.revision == 0 || self.is_outdated
    }

    /// Whether new lists wait for the source.
    pub fn is_awaited(&self) -> bool {
        self.revision == 0 && !self.is_waived
    }
}

#[derive(Clone)]
struct Layer {
    /// This is `None` for the user's rules. A name that the user protects also protects the URLs and mailboxes under
    /// that name. A built-in name does not, because platforms host malware.
    group: Option<Group>,
    rules: Arc<RuleSet>,
}

#[derive(Clone, Default)]
struct ListRules {
    rules: Vec<Arc<RuleSet>>,
    disabled: Groups,
}

/// Layers of rules. A clone shares the rules, so it is cheap.
#[derive(Clone)]
pub struct Protection {
    layers: Vec<Layer>,
    disabled: Groups,
    disabled_by_source: Arc<BTreeMap<String, Groups>>,
    /// The shortest IPv4 and IPv6 prefixes that may be blocked.
    widest_prefixes: [u8; 2],
    /// The rules and the disabled groups of each list that has any of its own.
    lists: Arc<BTreeMap<String, ListRules>>,
    sources: Vec<SourceProgress>,
    of_sources: Vec<Arc<RuleSet>>,
    fingerprints: Fingerprints,
}

/// The default protects nothing.
impl Default for Protection {
    fn default() -> Self {
        Self {
            layers: Vec::new(),
            disabled: Groups::of(&[Group::Popular, Group::PublicSuffixes, Group::WidePrefixes]),
            disabled_by_source: Arc::default(),
            widest_prefixes: [0, 0],
            lists: Arc::default(),
            sources: Vec::new(),
            of_sources: Vec::new(),
            fingerprints: Fingerprints::default(),
        }
    }
}

impl Protection {
    pub fn built_in() -> Self {
        Self::new(&Choices::default(), &ProtectionInputs::default())
    }

    /// Builds the protection that applies to every output, without the allowances.
    pub fn new(choices: &Choices, inputs: &ProtectionInputs) -> Self {
        let mut own_hosts = RuleSetBuilder::default();
        for (host, role) in &inputs.own_hosts {
            let host =
                Observable::parse(Family::Ip, host).or_else(|_| Observable::parse(Family::Domain, host));
            if let Ok(host) = host {
                own_hosts.add(Entry::from(host).without_subdomains(), role);
            }
        }
        let mut entries = RuleSetBuilder::default();
        for rule in &choices.entries {
            entries.add(rule.clone().into(), IN_ENTRIES);
        }

        let built_in = group::BUILT_IN.iter().cloned();
        let mut layers: Vec<Layer> =
            built_in.map(|(group, rules)| Layer { group: Some(group), rules }).collect();
        layers.push(Layer { group: Some(Group::OwnHosts), rules: Arc::new(own_hosts.finish()) });
        layers.push(Layer { group: None, rules: Arc::new(entries.finish()) });
        let rules_of = |scope: &Scope| -> Vec<_> {
            scope.files.iter().filter_map(|path| inputs.files.get(path)).flatten().cloned().collect()
        };
        let mut lists = BTreeMap::new();
        for (name, scope) in choices.lists.iter().filter(|(_, scope)| **scope != Scope::default()) {
            lists.insert(name.clone(), ListRules { rules: rules_of(scope), disabled: scope.disabled });
        }
        let mut disabled_by_source = choices.disabled_by_source.clone();
        disabled_by_source.retain(|_, groups| !groups.is_empty());
        let protection = Self {
            layers,
            disabled: choices.shared.disabled,
            disabled_by_source: Arc::new(disabled_by_source),
            widest_prefixes: choices.widest_prefixes,
            lists: Arc::new(lists),
            sources: inputs.progress.clone(),
            of_sources: inputs.sources.values().cloned().collect(),
            fingerprints: Fingerprints::default(),
        };
        let of_sources =
            choices.protecting_sources.iter().filter_map(|name| inputs.sources.get(name)).cloned();
        protection.with_users_rules(rules_of(&choices.shared).into_iter().chain(of_sources))
    }

    /// Returns this protection with a list's own files, and without the groups that the list has switched off.
    pub fn for_list(&self, name: &str) -> Self {
        match self.lists.get(name) {
            Some(list) => self.without(list.disabled).with_users_rules(list.rules.iter().cloned()),
            None => self.clone(),
        }
    }

    pub fn without(&self, disabled: Groups) -> Self {
        Self { disabled: self.disabled.union(disabled), ..self.clone() }.with_users_rules([])
    }

    /// Whether a list protects anything that other outputs do not.
    pub fn has_more_for_list(&self, name: &str) -> bool {
        self.lists.get(name).is_some_and(|list| !list.rules.is_empty())
    }

    /// Returns how many entries the user has added to the built-in ones.
    pub fn users_entries(&self) -> u64 {
        self.layers.iter().filter(|layer| layer.group.is_none()).map(|layer| layer.rules.entries).sum()
    }

    pub fn sources(&self) -> &[SourceProgress] {
        &self.sources
    }

    /// Whether a list that has never been published must wait for a source that protects.
    pub fn is_awaited(&self) -> bool {
        self.sources.iter().any(SourceProgress::is_awaited)
    }

    pub fn with_allowances(&self, allowances: &[Allowance]) -> Self {
        let mut by_list: BTreeMap<Option<&String>, RuleSetBuilder> = BTreeMap::new();
        for allowance in allowances {
            let Some(value) = Observable::from_key(&allowance.key) else { continue };
            let reason = match &allowance.reason {
                Some(reason) => format!("{BY_HAND}: {reason}"),
                None => BY_HAND.into(),
            };
            by_list.entry(allowance.sink.as_ref()).or_default().add(value.into(), &reason);
        }
        let shared = by_list.remove(&None).unwrap_or_default();
        let mut protection = self.clone();
        for (list, rules) in by_list.into_iter().filter_map(|(list, rules)| Some((list?, rules))) {
            Arc::make_mut(&mut protection.lists)
                .entry(list.clone())
                .or_default()
                .rules
                .push(Arc::new(rules.finish()));
        }
        protection.with_users_rules([Arc::new(shared.finish())])
    }

    pub fn fingerprints(&self) -> &Fingerprints {
        &self.fingerprints
    }

    /// Whether the sources that list a value can change the verdict on it.
    pub fn depends_on_sources(&self) -> bool {
        !self.disabled_by_source.is_empty()
    }

    /// Says how much of a value is protected, given the sources that list it.
    pub fn judge(&self, value: &Observable, sources: &[String]) -> Protected {
        self.lookup(sources).judge(value)
    }

    /// Returns every address that is protected from these sources.
    pub fn addresses(&self, sources: &[String]) -> AddressSet {
        self.lookup(sources).layers().flat_map(|layer| layer.rules.addresses.networks()).collect()
    }

    /// Returns why `value` is protected whoever lists it, or `None` if at least a part of `value` may be blocked.
    pub fn reason(&self, value: &Observable) -> Option<String> {
        self.judge(value, &[]).into_reason()
    }

    /// Whether a protected value is still worth a report when it connects to us. Protection stops a block, and hides no
    /// sign-in. Our own addresses and resolvers are no visitors, and an allowance says that the listing is wrong.
    pub fn is_suspect_visitor(&self, value: &Observable, reason: &str) -> bool {
        let Some(network) = value.network().filter(|it| it.prefix_len() == it.max_prefix_len()) else {
            return false;
        };
        let is_depended_on = |layer: &Layer| {
            matches!(layer.group, Some(Group::OwnHosts | Group::Resolvers | Group::RootServers))
                && layer.rules.addresses.covers(network)
        };
        !is_local(network.addr()) && !reason.starts_with(BY_HAND) && !self.layers.iter().any(is_depended_on)
    }

    /// Returns the protected subdomains of `parent`, which these sources list.
    pub fn names_below(&self, parent: &str, sources: &[String]) -> Vec<String> {
        let lookup = self.lookup(sources);
        let suffix = format!(".{parent}");
        let mut names: Vec<String> =
            lookup.layers().flat_map(|layer| layer.rules.names_ending_in(&suffix)).map(Into::into).collect();
        if lookup.is_on(Group::Popular) {
            names.extend(popular::names_below(parent));
        }
        names
    }

    /// Returns the names that the operator has protected or allowed, each with its subdomains. What a source protects
    /// is left out, since it is no decision of the operator's about one name.
    pub fn operators_names(&self) -> impl Iterator<Item = &str> {
        let is_operators = |layer: &&Layer| {
            layer.group.is_none() && !self.of_sources.iter().any(|rules| Arc::ptr_eq(rules, &layer.rules))
        };
        self.layers.iter().filter(is_operators).flat_map(|layer| layer.rules.subtrees())
    }

    /// Whether a name or an address is in `services` or `popular`, as far as those are on for these sources.
    pub fn is_well_known(&self, value: &Observable, sources: &[String]) -> bool {
        let lookup = self.lookup(sources);
        let services = lookup.layers().find(|layer| layer.group == Some(Group::Services));
        let services = services.map(|layer| &layer.rules);
        if value.kind == IndicatorType::Domain {
            let name = &value.value;
            return services
                .is_some_and(|rules| rules.find_subtree(name).or(rules.find_name(name)).is_some())
                || lookup.is_on(Group::Popular) && popular::contains(name);
        }
        services
            .zip(value.network())
            .is_some_and(|(rules, network)| rules.may_overlap(network) && rules.addresses.covers(network))
    }

    fn with_users_rules(mut self, rule_sets: impl IntoIterator<Item = Arc<RuleSet>>) -> Self {
        self.layers.extend(rule_sets.into_iter().map(|rules| Layer { group: None, rules }));
        self.layers.retain(|layer| layer.rules.entries > 0);

        let mut hasher = Box::<FingerprintBuilder>::default();
        // The Public Suffix List is compiled in, and changes between releases.

        let settings =
            (RELEASE, popular::header(), self.disabled, &self.disabled_by_source, self.widest_prefixes);
        hasher.add_setting(&serde_json::to_string(&settings).unwrap_or_default());
        for layer in &self.layers {
            hasher.add_all(&layer.rules.fingerprints);
        }
        self.fingerprints = hasher.finish();
        self
    }

    fn lookup(&self, sources: &[String]) -> Lookup<'_> {
        let by_sources = sources.iter().filter_map(|source| self.disabled_by_source.get(source).copied());
        Lookup { protection: self, disabled: by_sources.fold(self.disabled, Groups::union) }
    }
}

/// A protection without the groups that are off for one value.
#[derive(Clone, Copy)]
struct Lookup<'a> {
    protection: &'a Protection,
    disabled: Groups,
}

impl<'a> Lookup<'a> {
    fn is_on(self, group: Group) -> bool {
        !self.disabled.contains(group)
    }

    fn layers(self) -> impl Iterator<Item = &'a Layer> {
        self.protection.layers.iter().filter(move |layer| layer.group.is_none_or(|group| self.is_on(group)))
    }

    fn judge(self, value: &Observable) -> Protected {
        let by_type = match value.kind {
            IndicatorType::Ipv4 | IndicatorType::Ipv6 => {
                value.network().map_or(Protected::No, |network| self.judge_network(network))
            }
            IndicatorType::Domain => self.name_reason(&value.value).map(str::to_owned).into(),
            IndicatorType::Url | IndicatorType::Email => self.host_reason(value).into(),
            _ => Protected::No,
        };
        if by_type.reason().is_some() {
            return by_type;
        }
        match self.layers().filter_map(|layer| layer.rules.find_value(value)).last() {
            Some(reason) => Protected::Wholly(reason.into()),
            None => by_type,
        }
    }

    fn judge_network(self, network: IpNet) -> Protected {
        let mut overlaps = Vec::new();
        for layer in self.layers().filter(|layer| layer.rules.may_overlap(network)) {
            overlaps.extend(layer.rules.addresses.within(network));
        }
        let overlaps = if overlaps.is_empty() { AddressSet::default() } else { overlaps.into() };
        if overlaps.covers(network) {
            return self.address_reason(network).map(str::to_owned).into();
        }
        let [ipv4, ipv6] = self.protection.widest_prefixes;
        let widest = if network.addr().is_ipv4() { ipv4 } else { ipv6 };
        if network.prefix_len() < widest && self.is_on(Group::WidePrefixes) {
            return Protected::Wholly(format!("wider than /{widest}"));
        }
        let parts: Vec<String> = overlaps.networks().map(|part| Observable::from(part).value).collect();
        if parts.is_empty() { Protected::No } else { Protected::Partly(parts) }
    }

    /// Finds the rule that best explains a network's first address: the user's before a built-in, then the narrowest.
    fn address_reason(self, network: IpNet) -> Option<&'a str> {
        let matches =
            self.layers().filter_map(|layer| Some((layer.group, layer.rules.find_address(network)?)));
        matches.max_by_key(|(group, found)| (group.is_none(), found.closeness)).map(|(_, found)| found.reason)
    }

    fn name_reason(self, name: &str) -> Option<&'a str> {
        let reason = closest(self.layers().filter_map(|layer| layer.rules.find_subtree(name)))
            .or_else(|| closest(self.layers().filter_map(|layer| layer.rules.find_name(name))));
        if reason.is_some() {
            return reason;
        }
        if self.is_on(Group::PublicSuffixes) && is_public_suffix(name) {
            return Some("a public suffix");
        }
        (self.is_on(Group::Popular) && popular::contains(name)).then_some(popular::REASON)
    }

    /// Checks the host of a URL or of a mailbox.
    fn host_reason(self, value: &Observable) -> Option<String> {
        let host = value.inner_host()?;
        // Most products block a whole site when they are told to block its front page.
        if value.is_front_page() {
            return self.judge(&host).into_reason();
        }
        let users_layers = self.layers().filter(|layer| layer.group.is_none());
        let reason = match host.network() {
            Some(address) => self.address_reason(address),
            None => closest(users_layers.filter_map(|layer| layer.rules.find_subtree(&host.value))),
        };
        reason.map(Into::into)
    }
}

fn closest<'a>(matches: impl Iterator<Item = Match<'a>>) -> Option<&'a str> {
    matches.max_by_key(|found| found.closeness).map(|found| found.reason)
}

/// Whether an address means something only inside one network.
pub fn is_local(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            let is_carrier_nat = matches!(address.octets(), [100, 64..128, ..]);
            address.is_private()
                || address.is_loopback()
                || address.is_link_local()
                || address.is_unspecified()
                || is_carrier_nat
        }
        IpAddr::V6(address) => {
            address.is_unique_local()
                || address.is_loopback()
                || address.is_unicast_link_local()
                || address.is_unspecified()
        }
    }
}

/// Whether a name is a public suffix, or the parent in a wildcard rule such as `*.run.app`.
pub fn is_public_suffix(name: &str) -> bool {
    // No rule names this label, so it is part of the suffix only under a wildcard.
    let child = ["_.", name].concat();
    psl::suffix_str(&child).is_some_and(|suffix| suffix.len() >= name.len())
}
