//! Searches a list for many values in one pass, by showing each rule only to the searches that it may affect.

use std::net::IpAddr;

use foldhash::HashMap;
use memchr::memmem::Finder;

use super::enforced::Search;
use crate::format::list::Rule;
use crate::model::parents;

type Texts = HashMap<String, Vec<usize>>;

#[derive(Default)]
pub struct Searches {
    searches: Vec<Search>,
    /// The texts that a rule may equal, to block or exempt a value.
    by_text: Texts,
    /// The names and addresses whose entries inside are counted.
    by_host: Texts,
    only_host: Option<Finder<'static>>,
    /// The single addresses, in order.
    addresses: Vec<(IpAddr, usize)>,
    /// Few searches are for ranges, so those see every network.
    ranges: Vec<usize>,
    has_addresses: bool,
}

impl Searches {
    pub fn new(searches: Vec<Search>) -> Self {
        let mut all = Self::default();
        for (index, search) in searches.iter().enumerate() {
            for text in search.texts() {
                let found = all.by_text.entry(text.into()).or_default();
                found.extend((found.last() != Some(&index)).then_some(index));
            }
            if search.counts_hosted() {
                all.by_host.entry(search.value().value.clone()).or_default().push(index);
            }
            match search.span() {
                Some(span) if span.start() == span.end() => all.addresses.push((*span.start(), index)),
                Some(_) => all.ranges.push(index),
                None => {}
            }
        }
        all.addresses.sort();
        all.only_host = all
            .by_host
            .keys()
            .next()
            .filter(|_| all.by_host.len() == 1)
            .map(|host| Finder::new(host).into_owned());
        Self { searches, ..all }
    }

    pub fn see(&mut self, rule: Rule<'_>) {
        let mut affected: Vec<usize> = Vec::new();
        match rule {
            Rule::Network(network) => {
                self.has_addresses = true;
                let first = self.addresses.partition_point(|(address, _)| *address < network.network());
                let inside =
                    self.addresses[first..].iter().take_while(|(address, _)| network.contains(address));
                inside
                    .map(|(_, index)| index)
                    .chain(&self.ranges)
                    .for_each(|index| self.searches[*index].see(rule));
            }
            Rule::Exact(text) | Rule::Subtree(text) | Rule::Exemption(text) => {
                affected.extend(self.by_text.get(text).into_iter().flatten());
                // With one value, as on most look-ups, a search for it is quicker than finding each rule's host.
                let may_be_hosted =
                    self.only_host.as_ref().is_none_or(|host| host.find(text.as_bytes()).is_some());
                if !self.by_host.is_empty() && may_be_hosted {
                    let host = host_in(text);
                    let hosts = parents(host).chain([host]);
                    affected.extend(hosts.filter_map(|host| self.by_host.get(host)).flatten());
                }
                affected.sort_unstable();
                affected.dedup();
                affected.into_iter().for_each(|index| self.searches[index].see(rule));
            }
        }
    }

    pub fn finish(mut self) -> Vec<Search> {
        self.searches.iter_mut().for_each(|search| search.list_has_addresses = self.has_addresses);
        self.searches
    }
}

/// Returns the host in a canonical name, URL or mailbox. A URL may lack its scheme.
fn host_in(text: &str) -> &str {
    if !crate::model::any_byte(text, |byte| matches!(byte, b'/' | b'@' | b':')) {
        return text;
    }
    let (before, after) = text.split_once('/').unwrap_or((text, ""));
    let authority = match after.strip_prefix('/').filter(|_| before.ends_with(':')) {
        Some(rest) => rest.split('/').next().unwrap_or(rest),
        None => before,
    };
    let host = authority.rsplit('@').next().unwrap_or(authority);
    let end = if host.starts_with('[') { ']' } else { ':' };
    host.trim_start_matches('[').split(end).next().unwrap_or(host)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn one_pass_finds_what_a_pass_for_each_value_does(
        texts in proptest::collection::vec(
            r"192\.0\.2\.[0-4](/(29|30))?|(me@)?([ab]\.){1,3}example|http://(u@)?(([ab]\.){1,2}example|192\.0\.2\.1|\[2001:db8::1\])(:81)?/x?|2001:db8::1",
            12
        ),
        kinds in proptest::collection::vec(0..3, 8),
    ) {
        use crate::model::{IndicatorType, Observable};
        let values = Vec::from_iter(texts.iter().map(|text| Observable::detect(text).unwrap()));
        let rules = Vec::from_iter(values.iter().zip(kinds).map(|(value, kind)| match (value.network(), kind) {
            (Some(network), _) => Rule::Network(network),
            (_, 0) if value.kind == IndicatorType::Domain => Rule::Subtree(&value.value),
            (_, 1) if value.kind == IndicatorType::Domain => Rule::Exemption(&value.value),
            (_, 0) => Rule::Exact(value.without_scheme()),
            _ => Rule::Exact(&value.value),
        }));
        let mut alone = Vec::from_iter(values.iter().map(|value| Search::new(value, &[])));
        let mut together = Searches::new(alone.clone());
        for rule in rules {
            together.see(rule);
            alone.iter_mut().for_each(|search| search.see(rule));
        }
        for (alone, together) in alone.iter().zip(together.finish()) {
            proptest::prop_assert_eq!((alone.result(), alone.inside), (together.result(), together.inside));
        }
    }
}
