//! Works out from a list's own rules whether its consumer blocks a value.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::format::list::Rule;
use crate::model::{AddressSet, Family, IndicatorType, Observable, parents};

/// At most this many of the entries inside a value are named.
const MAX_EXAMPLES: usize = 5;

/// What a list does to a value. Each text is an entry of the list.
#[derive(Clone, Debug, PartialEq)]
pub enum Enforced {
    No,
    /// A parent is listed, but this exception lets the name through.
    Exempted(String),
    /// The value is a range, and only some of its addresses are listed.
    Partly,
    /// The value itself is an entry.
    Itself,
    /// This range or parent name covers the value, or the host of a URL.
    Under(String),
    /// The value is a URL, and its host is this entry.
    Host(String),
    /// The value is a range that several entries cover together.
    InPieces,
}

impl Enforced {
    pub fn is_blocked(&self) -> bool {
        !matches!(self, Self::No | Self::Exempted(_) | Self::Partly)
    }
}

/// A search visits each rule of a list, and keeps the rules that affect one value.
#[derive(Clone, Debug)]
pub struct Search {
    value: Observable,
    /// The URL as a device sees it requested, if that differs.
    requested: Option<Observable>,
    /// The addresses of the value, or of its host.
    networks: Vec<IpNet>,
    /// The first and the last of those addresses.
    span: Option<RangeInclusive<IpAddr>>,

    /// The name of the value, or of its host.
    name: Option<String>,
    has_value: bool,
    has_name: bool,
    overlapping: Vec<IpNet>,
    /// The nearest name with subdomains, and whether its rule blocks.
    nearest_parent: Option<(String, bool)>,
    /// How many entries lie inside a range or beneath a name, and the first few.
    pub inside: u64,
    pub examples: Vec<String>,
    last_inside: String,
    pub list_has_addresses: bool,
}

impl Search {
    /// `pieces` are the CIDR ranges that a `first-last` range is made of. For any other value it is empty.
    pub fn new(value: &Observable, pieces: &[IpNet]) -> Self {
        let host = value.host();
        let networks = match host.network() {
            Some(network) if pieces.is_empty() => vec![network],
            _ => pieces.to_vec(),
        };
        Self {
            value: value.clone(),
            requested: value.as_requested(),
            span: networks
                .first()
                .zip(networks.last())
                .map(|(first, last)| first.network()..=last.broadcast()),

            networks,
            name: (host.kind == IndicatorType::Domain).then_some(host.value),
            has_value: false,
            has_name: false,
            overlapping: Vec::new(),
            nearest_parent: None,
            inside: 0,
            examples: Vec::new(),
            last_inside: String::new(),
            list_has_addresses: false,
        }
    }

    pub fn value(&self) -> &Observable {
        &self.value
    }

    /// Returns the texts of the rules that can block or exempt the value.
    pub(super) fn texts(&self) -> impl Iterator<Item = &str> {
        let spellings =
            self.requested.iter().chain([&self.value]).flat_map(|it| [&it.value, it.without_scheme()]);
        spellings.chain(self.name.iter().flat_map(|name| parents(name).chain([name.as_str()])))
    }

    pub(super) fn span(&self) -> Option<&RangeInclusive<IpAddr>> {
        self.span.as_ref()
    }

    /// Whether the names, URLs and mailboxes at the value count as inside it.
    pub(super) fn counts_hosted(&self) -> bool {
        matches!(self.value.kind.family(), Family::Domain | Family::Ip)
    }

    /// Whether the network has any of the value's addresses.
    pub fn overlaps(&self, network: IpNet) -> bool {
        self.networks.iter().any(|ours| network.contains(ours) || ours.contains(&network))
    }

    pub fn see(&mut self, rule: Rule<'_>) {
        match rule {
            Rule::Network(network) => {
                self.list_has_addresses = true;
                if self.networks.iter().any(|ours| network.contains(ours)) {
                    self.overlapping.push(network);
                } else if self.networks.iter().any(|ours| ours.contains(&network)) {
                    self.overlapping.push(network);
                    self.note_inside(rule);
                }
            }
            Rule::Exact(text) => {
                let is_written_as =
                    |value: &Observable| text == value.value || text == value.without_scheme();
                self.has_value |=
                    is_written_as(&self.value) || self.requested.as_ref().is_some_and(is_written_as);
                self.has_name |= self.name.as_deref() == Some(text);
                self.note_if_beneath(text, rule);
            }
            Rule::Subtree(parent) => {
                self.note_parent(parent, true);
                self.note_if_beneath(parent, rule);
            }
            Rule::Exemption(parent) => self.note_parent(parent, false),
        }
    }

    pub fn result(&self) -> Enforced {
        let is_url = self.value.kind == IndicatorType::Url;
        let own_entry = |entry: String| if is_url { Enforced::Host(entry) } else { Enforced::Itself };
        if self.has_value {
            return Enforced::Itself;
        }
        if let Some(name) = &self.name {
            return match self.nearest_parent.clone() {
                _ if self.has_name => own_entry(name.clone()),
                Some((parent, true)) if parent == *name => own_entry(parent),
                Some((parent, true)) => Enforced::Under(parent),
                Some((parent, false)) => Enforced::Exempted(parent),
                None => Enforced::No,
            };
        }
        let covers_all = |entry: &&IpNet| self.networks.iter().all(|ours| entry.contains(ours));
        if let Some(entry) = self.overlapping.iter().filter(covers_all).max_by_key(|entry| entry.prefix_len())
        {
            let text = Rule::Network(*entry).to_string();
            return if self.networks == [*entry] { own_entry(text) } else { Enforced::Under(text) };
        }
        let listed = AddressSet::from(self.overlapping.clone());
        if self.overlapping.is_empty() {
            Enforced::No
        } else if self.networks.iter().all(|ours| listed.covers(*ours)) {
            Enforced::InPieces
        } else {
            Enforced::Partly
        }
    }

    fn note_parent(&mut self, parent: &str, blocks: bool) {
        let applies = self.name.as_deref().is_some_and(|name| name == parent || is_beneath(name, parent));
        if applies && self.nearest_parent.as_ref().is_none_or(|(nearest, _)| parent.len() > nearest.len()) {
            self.nearest_parent = Some((parent.into(), blocks));
        }
    }

    fn note_if_beneath(&mut self, text: &str, rule: Rule<'_>) {
        if !self.counts_hosted() {
            return;
        }
        let host = Observable::detect(text).and_then(|entry| entry.inner_host());
        let name = host.as_ref().map_or(text, |host| &host.value);
        if is_beneath(name, &self.value.value) || host.is_some() && name == self.value.value {
            self.note_inside(rule);
        }
    }

    fn note_inside(&mut self, rule: Rule<'_>) {
        // A zone has a rule for a name, and then one for its subdomains.
        let entry = rule.to_string();
        if entry != self.last_inside {
            self.inside += 1;
            self.examples.extend((self.examples.len() < MAX_EXAMPLES).then(|| entry.clone()));
            self.last_inside = entry;
        }
    }
}

fn is_beneath(name: &str, parent: &str) -> bool {
    name.strip_suffix(parent).is_some_and(|labels| labels.ends_with('.'))
}

#[cfg(test)]
#[test]
fn the_nearest_rule_decides() {
    let network = |text| Rule::Network(crate::model::parse_network(text).unwrap());
    let rules = [
        Rule::Subtree("bad.example"),
        Rule::Exemption("ok.bad.example"),
        Rule::Exact("one.example"),
        Rule::Exact("site.example/page"),
        network("192.0.2.0/25"),
        network("192.0.2.128/25"),
    ];
    for (text, expected) in [
        ("bad.example", Enforced::Itself),
        ("notbad.example", Enforced::No),
        ("https://www.bad.example/login", Enforced::Under("bad.example".into())),
        ("www.ok.bad.example", Enforced::Exempted("ok.bad.example".into())),
        ("www.one.example", Enforced::No),
        ("http://one.example/x", Enforced::Host("one.example".into())),
        ("me@one.example", Enforced::No),
        ("https://site.example/page", Enforced::Itself),
        ("site.example", Enforced::No),
        ("192.0.2.1", Enforced::Under("192.0.2.0/25".into())),
        ("192.0.2.0/24", Enforced::InPieces),
        ("192.0.2.0/23", Enforced::Partly),
    ] {
        let mut search = Search::new(&Observable::detect(text).unwrap(), &[]);
        rules.iter().for_each(|rule| search.see(*rule));
        assert_eq!(search.result(), expected, "{text}");
    }
}
