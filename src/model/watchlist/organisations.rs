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
/// A leak site may leave one of these out at the end of a name.
const TRADE_WORDS: [&str; 9] = [
    "enterprises",
    "global",
    "industries",
    "international",
    "services",
    "solutions",
    "systems",
    "technologies",
    "technology",
];
/// Many companies share a word that is shorter than this, such as `Delta`.
const SHORTEST_DISTINCT_WORD: usize = 7;
/// A mailbox or a page on one of these hosts does not make the host a company's own.
const SHARED_HOSTS: [&str; 16] = [
    "aol.com",
    "dnb.com",
    "facebook.com",
    "gmail.com",
    "gmx.de",
    "hotmail.com",
    "icloud.com",
    "instagram.com",
    "linkedin.com",
    "outlook.com",
    "proton.me",
    "sites.google.com",
    "web.de",
    "x.com",
    "yahoo.com",
    "zoominfo.com",
];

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
    /// The entries by their names without a last word such as `Technologies`.
    by_short_name: HashMap<String, Vec<usize>>,
    by_domain: HashMap<String, Vec<usize>>,
}

impl Index {
    pub fn new(entries: Vec<Organisation>) -> Self {
        let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
        let mut by_short_name: HashMap<String, Vec<usize>> = HashMap::new();
        let mut by_domain: HashMap<String, Vec<usize>> = HashMap::new();
        for (position, entry) in entries.iter().enumerate() {
            for words in spellings(&entry.name) {
                by_name.entry(key(&words)).or_default().push(position);
                if let Some((last, rest)) = words.split_last()
                    && TRADE_WORDS.contains(&last.as_str())
                    && key(rest).len() >= SHORTEST_DISTINCT_WORD
                {
                    by_short_name.entry(key(rest)).or_default().push(position);
                }
            }
            for domain in &entry.domains {
                by_domain.entry(domain.clone()).or_default().push(position);
            }
        }
        Self { entries, by_name, by_short_name, by_domain }
    }

    /// Returns the position of each entry that matches. One may come several times, with the surest way first.
    pub fn find(&self, victim: &Victim) -> Vec<(usize, How)> {
        let name = victim.name.as_deref().unwrap_or_default();
        let websites = victim.website.as_deref().unwrap_or_default().split([' ', ',', ';']);
        // Many groups post a victim under its domain.
        let hosts = Vec::from_iter(websites.take(MAX_NAME_WORDS).chain([name]).filter_map(host_of));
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
        let mut add_if_likely = |positions: Option<&Vec<usize>>, words: &[String], how| {
            let is_likely = |position: &&usize| {
                self.entries[**position].domains.is_empty()
                    || labels.is_empty()
                    || is_distinct(words, &labels)
            };
            found.extend(positions.into_iter().flatten().filter(is_likely).map(|position| (*position, how)));
        };
        for words in names.iter().filter(|_| host_of(name).is_none()) {
            for run in runs(words, MAX_NAME_WORDS).map(|run| &words[run]) {
                add_if_likely(self.by_name.get(&key(run)), run, How::Words);
            }
            add_if_likely(self.by_short_name.get(&key(words)), words, How::Words);
        }
        for label in labels.iter().flat_map(|words| with_stems(key(words))) {
            add_if_likely(self.by_name.get(&label), &[label], How::Website);
        }
        found
    }
}

/// Whether these words tell a company although the victim has another website than the entry. A subsidiary's website
/// has its parent's name in it. `labels` has the words of each website's first label.
fn is_distinct(words: &[String], labels: &[Vec<String>]) -> bool {
    let first_word = key(&words[..1]);
    let is_in_website = labels.iter().any(|label| key(label).contains(&first_word));
    is_in_website && (words.len() > 1 || first_word.len() >= SHORTEST_DISTINCT_WORD)
}

/// Returns a name's words, those of its trading name, and those of any abbreviation that it has in parentheses.
fn spellings(name: &str) -> Vec<Vec<String>> {
    let (outside, inside) = split_parentheses(name);
    // `(UK)` and `(USA)` name a branch, and not the company.
    let is_abbreviation = |text: &&str| {
        text.len() >= 3
            && text.bytes().all(|byte| byte.is_ascii_uppercase())
            && crate::model::country_code(text).is_none()
    };
    let mut spellings = Vec::new();
    let outside =
        [" d/b/a ", " DBA ", " t/a "].iter().fold(outside, |name, sign| name.replace(sign, " dba "));
    for text in outside.split(" dba ").chain(inside.into_iter().filter(is_abbreviation)).take(3) {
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
    let website = website.trim().to_lowercase();
    // Leak sites also write `https:www.example.com`.
    let after_scheme = ["https:", "http:"].iter().find_map(|scheme| website.strip_prefix(scheme));
    let address = after_scheme.unwrap_or(&website).trim_matches('/');
    let authority = address.split(['/', '?', '#', ':']).next()?;
    let host = normalise_name(authority.rsplit('@').next()?.trim_start_matches("*."))?;
    let host = host.strip_prefix("www.").filter(|rest| rest.contains('.')).unwrap_or(&host);
    if address.contains(['@', '/']) && SHARED_HOSTS.contains(&host) {
        return None;
    }
    let (_, last_label) = host.rsplit_once('.')?;
    (last_label.len() > 1 && last_label.starts_with(char::is_alphabetic)).then(|| host.into())
}
