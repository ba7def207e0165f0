//! Finds the products that a CVE affects. Versions are not compared.
//!
//! The service gives a CVE's vendors and products as NVD's CPEs spell them, such as `paloaltonetworks` and `pan-os`.

mod description;
mod name;
mod vocabulary;

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use self::description::Description;
use self::name::Name;
use self::vocabulary::{COMMON_WORDS, PRODUCT_ALIASES, VENDOR_ALIASES, VENDOR_ENDINGS};
use super::How;
use super::words::{MAX_NAME_WORDS, company_words, split_parentheses};
use crate::model::Vulnerability;

const SHORTEST_ABBREVIATION: usize = 3;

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

/// One way in which NVD may spell an entry.
struct Spelling {
    position: usize,
    /// The keys of the vendors that NVD may have the product under. This is empty if the entry names no vendor.
    vendors: Vec<String>,
    name: Name,
}

#[derive(Default)]
pub struct Index {
    pub entries: Vec<Product>,
    spellings: Vec<Spelling>,
    by_words: HashMap<String, Vec<usize>>,
    by_phrase: HashMap<String, Vec<usize>>,
    by_model: HashMap<String, Vec<usize>>,
    /// The entries that name only a vendor.
    by_vendor: HashMap<String, Vec<usize>>,
}

impl Index {
    pub fn new(entries: Vec<Product>) -> Self {
        let mut index = Self::default();
        for (position, entry) in entries.iter().enumerate() {
            if entry.product.is_empty() {
                index.by_vendor.entry(vendor_key(&entry.vendor)).or_default().push(position);
            }
            spellings_of(position, entry).into_iter().for_each(|spelling| index.add(spelling));
        }
        Self { entries, ..index }
    }

    fn add(&mut self, spelling: Spelling) {
        let number = self.spellings.len();
        self.by_words.entry(spelling.name.words.concat()).or_default().push(number);
        match spelling.name.model() {
            Some(model) => self.by_model.entry(model).or_default().push(number),
            None => self.by_phrase.entry(spelling.name.described().concat()).or_default().push(number),
        }
        self.spellings.push(spelling);
    }

    /// Returns the position of each entry that matches. One may come several times, with the surest way first.
    pub fn find(&self, cve: &Vulnerability) -> Vec<(usize, How)> {
        let vendors = Vec::from_iter(cve.vendors().iter().map(|vendor| vendor_key(vendor)));
        let mut found = Vec::new();
        let cpes = if vendors.len() > 1 { cpes_of(cve) } else { HashMap::new() };
        for product in cve.products() {
            let vendors = cpes.get(product.as_str()).unwrap_or(&vendors);
            for name in Name::spellings(product, |key| vendors.iter().any(|it| it == key)) {
                found.extend(self.find_name(&name, vendors).map(|position| (position, How::Product)));
            }
        }
        let of_vendors = vendors.iter().filter_map(|vendor| self.by_vendor.get(vendor)).flatten();
        found.extend(of_vendors.map(|position| (*position, How::Vendor)));
        if cve.products().is_empty() || !self.by_model.is_empty() {
            let description = Description::new(cve.description.as_deref().unwrap_or_default(), &vendors);
            let mut described = self.find_models(&description);
            if cve.products().is_empty() {
                described.extend(self.find_described(&description));
            }
            found.extend(described.into_iter().map(|position| (position, How::Description)));
        }
        found
    }

    fn spellings_at<'a>(&'a self, numbers: Option<&'a Vec<usize>>) -> impl Iterator<Item = &'a Spelling> {
        numbers.into_iter().flatten().map(|number| &self.spellings[*number])
    }

    /// An entry covers the products of its vendor whose names begin with its words, or have its letters as initials.
    fn find_name<'a>(&'a self, affected: &'a Name, vendors: &'a [String]) -> impl Iterator<Item = usize> {
        let whole = affected.words.len();
        // An operating system is not the program that it is named after, as `chrome_os` is not `chrome`.
        let prefixes = (1..=whole).filter(|count| affected.words.get(*count).is_none_or(|next| next != "os"));
        let mut keys =
            Vec::from_iter(prefixes.map(|count| (affected.words[..count].concat(), count == whole)));
        for words in [&affected.words[..], &affected.phrase[..affected.phrase.len().min(whole + 1)]] {
            // The first words may be written out, as in `NetScaler ADC`.
            for (written, abbreviated) in (0..=2).filter_map(|count| words.split_at_checked(count)) {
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
}

/// Returns the keys of each product's own vendors, if the CVE has its CPEs.
fn cpes_of(cve: &Vulnerability) -> HashMap<&str, Vec<String>> {
    #[derive(Deserialize)]
    struct Cpe<'a> {
        vendor: &'a str,
        product: &'a str,
    }
    let cpes = cve.extra.get("cpe_configurations").and_then(|cpes| Vec::<Cpe<'_>>::deserialize(cpes).ok());
    let mut vendors: HashMap<&str, Vec<String>> = HashMap::new();
    for Cpe { vendor, product } in cpes.into_iter().flatten() {
        vendors.entry(product).or_default().push(vendor_key(vendor));
    }
    vendors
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
    let spell = |text: &str| Name::spellings(text, |key| own_vendor.as_deref() == Some(key));
    let full_names = spell(&outside);
    let keys = Vec::from_iter(full_names.iter().map(|name| name.words.concat()));
    for name in abbreviations.flat_map(spell).chain(full_names) {
        add(name, &vendors);
    }
    for (alias, vendor, product) in PRODUCT_ALIASES {
        if keys.iter().any(|key| key == alias) && own_vendor.as_deref().is_none_or(|own| own == vendor) {
            add(Name::parse(product), &[vendor.into()]);
        }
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
