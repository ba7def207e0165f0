//! Finds the products that a CVE affects. Versions are not compared.
//!
//! The service gives a CVE's vendors and products as NVD's CPEs spell them, such as `paloaltonetworks` and `pan-os`.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::How;
use super::words::{MAX_NAME_WORDS, company_words, runs, split_parentheses, words};
use crate::model::Vulnerability;

/// A vendor is named with or without these endings.
const VENDOR_ENDINGS: [&str; 13] = [
    "corp",
    "networks",
    "systems",
    "software",
    "technologies",
    "technology",
    "foundation",
    "project",
    "group",
    "labs",
    "solutions",
    "international",
    "security",
];
/// Each pair is a vendor's name as people write it, and as NVD does.
const VENDOR_ALIASES: [(&str, &str); 4] = [
    ("hewlettpackardenterprise", "hpe"),
    ("hewlettpackard", "hp"),
    ("internationalbusinessmachines", "ibm"),
    ("amazonwebservices", "amazon"),
];
/// At the end of a product's name, these words tell only its edition or its form.
const EDITION_WORDS: [&str; 19] = [
    "firmware",
    "software",
    "server",
    "appliance",
    "edition",
    "enterprise",
    "standard",
    "professional",
    "pro",
    "datacenter",
    "community",
    "lts",
    "ltsc",
    "esr",
    "dc",
    "ce",
    "ee",
    "series",
    "client",
];
/// A description may use these words in their everyday sense.
const COMMON_WORDS: [&str; 51] = [
    "access",
    "account",
    "agent",
    "api",
    "application",
    "backup",
    "client",
    "cloud",
    "commerce",
    "connect",
    "console",
    "control",
    "core",
    "database",
    "desktop",
    "directory",
    "drive",
    "edge",
    "endpoint",
    "enterprise",
    "exchange",
    "file",
    "firewall",
    "forms",
    "gateway",
    "http",
    "identity",
    "kernel",
    "mail",
    "management",
    "manager",
    "mobile",
    "monitor",
    "network",
    "office",
    "platform",
    "portal",
    "project",
    "reader",
    "remote",
    "router",
    "secure",
    "security",
    "server",
    "service",
    "storage",
    "switch",
    "teams",
    "web",
    "word",
    "workspace",
];
/// A description must name the vendor too, if the product's name is shorter than this.
const SHORTEST_DISTINCT_NAME: usize = 5;
const SHORTEST_ABBREVIATION: usize = 3;
const MAX_DESCRIPTION_WORDS: usize = 1000;

/// Either the vendor or the product may be empty. An entry with only a vendor stands for all of its products.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Product {
    pub vendor: String,
    pub product: String,
}

impl Product {
    pub fn label(&self) -> String {
        let repeats_vendor = self.product.to_lowercase().starts_with(&self.vendor.to_lowercase());
        if repeats_vendor {
            self.product.clone()
        } else {
            format!("{} {}", self.vendor, self.product).trim().into()
        }
    }
}

/// Returns the same text for `Palo Alto Networks, Inc.`, `Palo Alto` and `paloaltonetworks`.
pub fn vendor_key(vendor: &str) -> String {
    let mut key = company_words(&split_parentheses(vendor).0).concat();
    if let Some((_, alias)) = VENDOR_ALIASES.iter().find(|(name, _)| *name == key) {
        return (*alias).into();
    }
    while let Some(stem) =
        VENDOR_ENDINGS.iter().find_map(|ending| key.strip_suffix(ending)).filter(|it| it.len() > 1)
    {
        key.truncate(stem.len());
    }
    key
}

/// A product's name, split into its words and its release number.
#[derive(Clone, Default)]
struct Name {
    /// The words without numbers and editions.
    words: Vec<String>,
    /// The words up to the release, as a description would have them.
    phrase: Vec<String>,
    /// A number that is part of the name, such as 2019 in `Windows Server 2019`.
    number: Option<String>,
    is_server: bool,
}

impl Name {
    fn parse(text: &str) -> Self {
        let is_version =
            |word: &str| word.contains('.') && word.trim_start_matches('v').starts_with(char::is_numeric);
        let without_versions = Vec::from_iter(text.split(' ').filter(|word| !is_version(word))).join(" ");
        let mut name = Self::default();
        for word in words(&without_versions).into_iter().take(MAX_NAME_WORDS) {
            let (letters, rest) = word.split_at(word.find(char::is_numeric).unwrap_or(word.len()));
            if name.number.is_none() && (name.words.is_empty() || !letters.is_empty()) {
                name.phrase.push(word.clone());
            }
            if rest.is_empty() || name.words.is_empty() && letters.len() < 2 {
                name.words.push(word);
            } else if name.number.is_none() {
                name.words.extend((letters.len() > 1).then(|| letters.into()));
                name.number = Some(rest.chars().take_while(|c| c.is_numeric()).collect());
            }
        }
        // NVD has `junos` for `Junos OS`, but `chrome_os` is not `chrome`.
        if matches!(&name.words[..], [.., system, last] if system.ends_with("os") && last == "os") {
            name.words.pop();
        }
        name.is_server = name.words.iter().any(|word| word == "server");
        while name.words.len() > 1
            && name.words.pop_if(|word| EDITION_WORDS.contains(&word.as_str())).is_some()
        {}
        name
    }

    /// Returns the name as it is, and without the vendor if it begins with that.
    fn spellings(text: &str, is_vendor: impl Fn(&str) -> bool) -> Vec<Self> {
        let pieces = Vec::from_iter(text.split([' ', '_']).take(MAX_NAME_WORDS));
        let vendor_words =
            (1..pieces.len()).find(|count| is_vendor(&vendor_key(&pieces[..*count].join(" "))));
        let without_vendor = vendor_words.map(|count| Self::parse(&pieces[count..].join(" ")));
        std::iter::once(Self::parse(text))
            .chain(without_vendor)
            .filter(|name| !name.words.is_empty())
            .collect()
    }

    /// Whether this is a numbered product that is not a server, such as `Windows 10`.
    fn is_numbered_line(&self) -> bool {
        !self.is_server && self.number.is_some()
    }

    /// `Windows Server` matches `windows_server_2019`, but not `windows_10`. Two different release numbers never match.
    fn covers_release(&self, affected: &Self) -> bool {
        let has_other_number =
            self.number.as_ref().zip(affected.number.as_ref()).is_some_and(|(ours, its)| ours != its);
        let is_other_line = self.is_server && affected.is_numbered_line();
        !has_other_number && !is_other_line
    }
}

/// One way in which NVD may spell an entry.
struct Spelling {
    position: usize,
    /// The keys of the vendors that NVD may have the product under. This is empty if the entry names no vendor.
    vendors: Vec<String>,
    name: Name,
}

pub struct Index {
    pub entries: Vec<Product>,
    spellings: Vec<Spelling>,
    by_words: HashMap<String, Vec<usize>>,
    by_phrase: HashMap<String, Vec<usize>>,
    /// The entries that name only a vendor.
    by_vendor: HashMap<String, Vec<usize>>,
}

impl Index {
    pub fn new(entries: Vec<Product>) -> Self {
        let (mut by_words, mut by_phrase, mut by_vendor) =
            <(HashMap<_, Vec<_>>, HashMap<_, Vec<_>>, HashMap<_, Vec<_>>)>::default();
        let mut spellings = Vec::new();
        for (position, entry) in entries.iter().enumerate() {
            if entry.product.is_empty() {
                by_vendor.entry(vendor_key(&entry.vendor)).or_default().push(position);
            }
            for spelling in spellings_of(position, entry) {
                by_words.entry(spelling.name.words.concat()).or_default().push(spellings.len());
                by_phrase.entry(spelling.name.phrase.concat()).or_default().push(spellings.len());
                spellings.push(spelling);
            }
        }
        Self { entries, spellings, by_words, by_phrase, by_vendor }
    }

    /// Returns the position of each entry that matches. One may come several times, with the surest way first.
    pub fn find(&self, cve: &Vulnerability) -> Vec<(usize, How)> {
        let vendors = Vec::from_iter(cve.vendors().iter().map(|vendor| vendor_key(vendor)));
        let mut found = Vec::new();
        for name in cve
            .products()
            .iter()
            .flat_map(|text| Name::spellings(text, |key| vendors.iter().any(|it| it == key)))
        {
            found.extend(self.find_name(&name, &vendors).map(|position| (position, How::Product)));
        }
        let of_vendors = vendors.iter().filter_map(|vendor| self.by_vendor.get(vendor)).flatten();
        found.extend(of_vendors.map(|position| (*position, How::Vendor)));
        if cve.products().is_empty() {
            let description = cve.description.as_deref().unwrap_or_default();
            found.extend(
                self.find_described(description, &vendors).into_iter().map(|it| (it, How::Description)),
            );
        }
        found
    }

    fn spellings_at<'a>(&'a self, numbers: Option<&'a Vec<usize>>) -> impl Iterator<Item = &'a Spelling> {
        numbers.into_iter().flatten().map(|number| &self.spellings[*number])
    }

    /// An entry covers the products of its vendor whose names begin with its words, or have its letters as initials.
    fn find_name<'a>(&'a self, affected: &'a Name, vendors: &'a [String]) -> impl Iterator<Item = usize> {
        let whole = affected.words.len();
        let mut keys =
            Vec::from_iter((1..=whole).map(|count| (affected.words[..count].concat(), count == whole)));
        for words in [&affected.words[..], &affected.phrase[..affected.phrase.len().min(whole + 1)]] {
            // The first word may be written out, as in `NetScaler ADC`.
            for (written, abbreviated) in [0, 1].into_iter().filter_map(|count| words.split_at_checked(count))
            {
                let initials: String = abbreviated.iter().filter_map(|word| word.chars().next()).collect();
                keys.extend(
                    (initials.len() >= SHORTEST_ABBREVIATION).then(|| (written.concat() + &initials, false)),
                );
            }
        }
        keys.into_iter().flat_map(move |(key, is_whole)| {
            let fits = move |spelling: &&Spelling| {
                let is_vendor = spelling.vendors.iter().any(|vendor| vendors.contains(vendor));
                (is_vendor || spelling.vendors.is_empty() && is_whole)
                    && spelling.name.covers_release(affected)
                    && (is_whole || !spelling.name.is_server || affected.is_server)
            };
            self.spellings_at(self.by_words.get(&key)).filter(fits).map(|spelling| spelling.position)
        })
    }

    fn find_described(&self, description: &str, known_vendors: &[String]) -> Vec<usize> {
        let mut words = words(description);
        words.truncate(MAX_DESCRIPTION_WORDS);
        let phrases =
            Vec::from_iter(runs(&words, MAX_NAME_WORDS / 2).map(|run| (words[run.clone()].concat(), run)));
        let is_named =
            |vendor: &String| known_vendors.contains(vendor) || phrases.iter().any(|(it, _)| it == vendor);
        // A flaw in a plugin "for WordPress" is not WordPress's own.
        let is_about_plugin = words.iter().any(|word| word == "plugin" || word == "theme");
        let mut found = Vec::new();
        for (phrase, run) in &phrases {
            found.extend(self.by_vendor.get(phrase).into_iter().flatten().filter(|_| !is_about_plugin));
            let before = &words[run.start.saturating_sub(3)..run.start];
            let is_platform = before.last().is_some_and(|word| ["for", "on"].contains(&word.as_str()));
            let is_server = words.get(run.end).is_some_and(|word| word == "server");
            for spelling in self.spellings_at(self.by_phrase.get(phrase)).filter(|_| !is_platform) {
                // `Windows Server` is another line of products than `Windows 11`.
                if is_server && spelling.name.is_numbered_line() {
                    continue;
                }
                let is_vendor_too = spelling.vendors.contains(phrase);
                let is_sure = if spelling.name.phrase.iter().all(|word| COMMON_WORDS.contains(&word.as_str()))
                {
                    spelling.vendors.iter().any(|vendor| before.concat().contains(vendor))
                } else if phrase.len() < SHORTEST_DISTINCT_NAME {
                    spelling.vendors.iter().any(is_named)
                } else {
                    true
                };
                found.extend((is_sure && !(is_about_plugin && is_vendor_too)).then_some(spelling.position));
            }
        }
        found
    }
}

fn spellings_of(position: usize, entry: &Product) -> Vec<Spelling> {
    let (outside, inside) = split_parentheses(&entry.product);
    let mut vendors = Vec::new();
    if !entry.vendor.is_empty() {
        // NVD keeps the old vendor of a product that was sold, as with Broadcom's `VMware ESXi`.
        let first_word = outside.split(' ').next().unwrap_or_default();
        vendors.extend([vendor_key(&entry.vendor), vendor_key(first_word)]);
        vendors.extend(split_parentheses(&entry.vendor).1.into_iter().map(vendor_key));
        vendors.retain(|vendor| !COMMON_WORDS.contains(&vendor.as_str()));
    }
    let own_vendor = vendors.first().cloned();
    let mut spellings = Vec::new();
    let mut add =
        |name, vendors: &[String]| spellings.push(Spelling { position, vendors: vendors.into(), name });
    let abbreviations = inside.into_iter().filter(|text| text.bytes().all(|byte| byte.is_ascii_uppercase()));
    for text in abbreviations.chain([outside.as_str()]) {
        Name::spellings(text, |key| own_vendor.as_deref() == Some(key))
            .into_iter()
            .for_each(|name| add(name, &vendors));
    }
    // The first words may be a vendor that the entry does not name as such.
    let pieces = Vec::from_iter(outside.split_whitespace().take(MAX_NAME_WORDS));
    for count in 1..pieces.len().min(4) {
        let name = Name::parse(&pieces[count..].join(" "));
        // Such a guess is too weak to search a description with.
        add(Name { phrase: Vec::new(), ..name }, &[vendor_key(&pieces[..count].join(" "))]);
    }
    spellings
}
