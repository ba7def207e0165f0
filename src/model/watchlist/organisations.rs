//! Finds the organisations that a ransomware claim is about. The claim's description is never searched.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::How;
use super::words::{MAX_NAME_WORDS, company_words, key, runs, split_parentheses};
use crate::model::{Victim, normalise_name, parents};

/// A group of companies may be named with or without these words.
const GROUP_WORDS: [&str; 8] =
    ["group", "groupe", "grupo", "gruppe", "gruppo", "holding", "holdings", "groep"];
/// A name that is written as one word, as in a domain, may end in one of these.
const JOINED_ENDINGS: [&str; 8] = ["group", "holdings", "holding", "gmbh", "corp", "inc", "llc", "ltd"];
/// Without its ending, a name must be this long, or `zinc` would be `z`.
const SHORTEST_STEM: usize = 4;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Organisation {
    /// This is empty if the entry has only domains.
    pub name: String,
    pub domains: Vec<String>,
}

impl Organisation {
    pub fn label(&self) -> String {
        if self.name.is_empty() { self.domains.join(" ") } else { self.name.clone() }
    }
}

pub struct Index {
    pub entries: Vec<Organisation>,
    by_name: HashMap<String, Vec<usize>>,
    by_domain: HashMap<String, Vec<usize>>,
}

impl Index {
    pub fn new(entries: Vec<Organisation>) -> Self {
        let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
        let mut by_domain: HashMap<String, Vec<usize>> = HashMap::new();
        for (position, entry) in entries.iter().enumerate() {
            for words in spellings(&entry.name) {
                by_name.entry(key(&words)).or_default().push(position);
            }
            for domain in &entry.domains {
                by_domain.entry(domain.clone()).or_default().push(position);
            }
        }
        Self { entries, by_name, by_domain }
    }

    /// Returns the position of each entry that matches. One may come several times, with the surest way first.
    pub fn find(&self, victim: &Victim) -> Vec<(usize, How)> {
        let name = victim.name.as_deref().unwrap_or_default();
        // Many groups post a victim under its domain.
        let hosts =
            Vec::from_iter([victim.website.as_deref(), Some(name)].into_iter().flatten().filter_map(host_of));
        let mut found = Vec::new();
        let mut add = |positions: Option<&Vec<usize>>, how| {
            found.extend(positions.into_iter().flatten().map(|position| (*position, how)));
        };
        for domain in hosts.iter().flat_map(|host| parents(host).chain([host.as_str()])) {
            add(self.by_domain.get(domain), How::Domain);
        }
        let names = if is_masked(name) { Vec::new() } else { spellings(name) };
        for whole in names.iter().flat_map(|words| with_stems(key(words))) {
            add(self.by_name.get(&whole), How::Name);
        }
        let labels =
            Vec::from_iter(hosts.iter().filter_map(|host| host.split('.').next()).flat_map(spellings));
        let mut weaker = Vec::new();
        for words in names.iter().filter(|_| host_of(name).is_none()) {
            weaker.extend(runs(words, MAX_NAME_WORDS).map(|run| (key(&words[run]), How::Words)));
        }
        weaker.extend(labels.iter().flat_map(|words| with_stems(key(words))).map(|key| (key, How::Website)));
        for (name, how) in weaker {
            let positions = self.by_name.get(&name).into_iter().flatten();
            // Another company's website shows that the likeness is by chance. A subsidiary's has its parent's name in it.
            let has_other_website = |position: &usize| {
                !self.entries[*position].domains.is_empty()
                    && !labels.is_empty()
                    && !labels.iter().any(|label| key(label).contains(&name))
            };
            found.extend(
                positions.filter(|position| !has_other_website(position)).map(|position| (*position, how)),
            );
        }
        found
    }
}

/// Returns a name's words, and those of any abbreviation that it has in parentheses.
fn spellings(name: &str) -> Vec<Vec<String>> {
    let (outside, inside) = split_parentheses(name);
    // `(UK)` and `(USA)` name a branch, and not the company.
    let is_abbreviation = |text: &&str| {
        text.len() >= 3
            && text.bytes().all(|byte| byte.is_ascii_uppercase())
            && crate::model::country_code(text).is_none()
    };
    let mut spellings = Vec::new();
    for text in std::iter::once(outside.as_str()).chain(inside.into_iter().filter(is_abbreviation)).take(3) {
        let mut words = company_words(text);
        words.truncate(4 * MAX_NAME_WORDS);
        while words.len() > 1 && words.pop_if(|word| GROUP_WORDS.contains(&word.as_str())).is_some() {}
        if words.len() > 1 && GROUP_WORDS.contains(&words[0].as_str()) {
            words.remove(0);
        }
        spellings.extend((!words.is_empty()).then_some(words));
    }
    spellings
}

fn with_stems(whole: String) -> impl Iterator<Item = String> {
    let stem = JOINED_ENDINGS.iter().find_map(|ending| whole.strip_suffix(ending)).map(String::from);
    std::iter::once(whole).chain(stem.filter(|stem| stem.len() >= SHORTEST_STEM))
}

/// Before a countdown ends, a group may show only a few letters of the name, as in `Q***` or `Q...ux`.
fn is_masked(name: &str) -> bool {
    name.contains("**") || name.trim_end_matches('.').contains("...")
}

/// Returns the host of a website or a mailbox, without `www`. A company's name such as `VORLA S.p.A.` has none.
pub fn host_of(website: &str) -> Option<String> {
    let website = website.trim();
    let after_scheme = website.split_once("://").map_or(website, |(_, rest)| rest);
    let authority = after_scheme.split(['/', '?', '#', ':']).next()?;
    let host = normalise_name(authority.rsplit('@').next()?.trim_start_matches("*."))?;
    let host = host.strip_prefix("www.").filter(|rest| rest.contains('.')).unwrap_or(&host);
    let (_, last_label) = host.rsplit_once('.')?;
    (last_label.len() > 1 && last_label.starts_with(char::is_alphabetic)).then(|| host.into())
}
