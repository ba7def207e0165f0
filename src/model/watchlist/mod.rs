//! A watchlist names the organisations or products that matter to the operator.
//!
//! A filter holds the entries of the watchlists that it names. So an edit of the file is an edit of the filter, and a sink
//! is sent the stored records that have come to match.

mod organisations;
mod products;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

pub use self::organisations::{Organisation, host_of};
pub use self::products::{Product, vendor_key};
pub use self::words::words;
use super::{Kind, Record};

/// An event names at most this many of a watchlist's entries.
const MAX_MATCHES: usize = 20;

/// Says which entry of a watchlist a record has matched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Matched {
    pub list: String,
    pub entry: String,
    pub how: How,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum How {
    #[strum(to_string = "by its domain")]
    Domain,
    #[strum(to_string = "by its name")]
    Name,
    #[strum(to_string = "by words in its name")]
    Words,
    #[strum(to_string = "by the name in its website")]
    Website,
    #[strum(to_string = "by its product")]
    Product,
    #[strum(to_string = "by its vendor")]
    Vendor,
    #[strum(to_string = "by its description only")]
    Description,
}

impl std::fmt::Display for Matched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} in {}, {}", self.entry, self.list, self.how)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entries {
    Organisations(Vec<Organisation>),
    Products(Vec<Product>),
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "Stored")]
pub struct Watchlist {
    pub name: String,
    /// The kind of record that it can match.
    pub kind: Kind,
    /// These are [`Entries`]. A sink's filter is read from the store often, so they are parsed only when they are needed.
    entries: Arc<RawValue>,
    #[serde(skip)]
    index: Arc<OnceLock<Index>>,
}

#[derive(Deserialize)]
struct Stored {
    name: String,
    kind: Kind,
    entries: Arc<RawValue>,
}

/// A sink reads its filter from the store for each batch. Watchlists with the same entries share one index, so that
/// the config's copy keeps it from being built again.
impl From<Stored> for Watchlist {
    fn from(Stored { name, kind, entries }: Stored) -> Self {
        static INDEXES: Mutex<BTreeMap<u128, Weak<OnceLock<Index>>>> = Mutex::new(BTreeMap::new());
        let digest = xxh3_128(entries.get().as_bytes());
        let mut indexes = INDEXES.lock().unwrap_or_else(PoisonError::into_inner);
        indexes.retain(|_, index| index.strong_count() > 0);
        let index = indexes.get(&digest).and_then(Weak::upgrade).unwrap_or_default();
        indexes.insert(digest, Arc::downgrade(&index));
        Self { name, kind, entries, index }
    }
}

enum Index {
    Organisations(organisations::Index),
    Products(products::Index),
}

impl Watchlist {
    pub fn new(name: &str, entries: &Entries) -> serde_json::Result<Self> {
        let kind = match entries {
            Entries::Organisations(_) => Kind::Victim,
            Entries::Products(_) => Kind::Vulnerability,
        };
        let entries = serde_json::value::to_raw_value(entries)?.into();
        Ok(Stored { name: name.into(), kind, entries }.into())
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| match serde_json::from_str(self.entries.get()) {
            Ok(Entries::Organisations(entries)) => Index::Organisations(organisations::Index::new(entries)),
            Ok(Entries::Products(entries)) => Index::Products(products::Index::new(entries)),
            Err(error) => {
                tracing::error!("the stored watchlist {} cannot be read: {error}", self.name);
                Index::Products(products::Index::new(Vec::new()))
            }
        })
    }

    /// Returns the entries as the operator wrote them.
    pub fn labels(&self) -> Vec<String> {
        match self.index() {
            Index::Organisations(index) => index.entries.iter().map(Organisation::label).collect(),
            Index::Products(index) => index.entries.iter().map(Product::label).collect(),
        }
    }

    /// Returns the position of each entry that a record matches, with the surest way in which it does.
    pub fn find(&self, record: &Record) -> Vec<(usize, How)> {
        if record.kind() != self.kind {
            return Vec::new();
        }
        let mut found = match (self.index(), record) {
            (Index::Organisations(index), Record::Victim(victim)) => index.find(victim),
            (Index::Products(index), Record::Vulnerability(cve)) => index.find(cve),
            _ => Vec::new(),
        };
        found.sort_by_key(|(position, _)| *position);
        found.dedup_by_key(|(position, _)| *position);
        found
    }

    pub fn matches(&self, record: &Record) -> impl Iterator<Item = Matched> {
        self.find(record).into_iter().take(MAX_MATCHES).map(|(position, how)| {
            let entry = match self.index() {
                Index::Organisations(index) => index.entries[position].label(),
                Index::Products(index) => index.entries[position].label(),
            };
            Matched { list: self.name.clone(), entry, how }
        })
    }
}

impl PartialEq for Watchlist {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name && self.entries.get() == other.entries.get()
    }
}

impl std::fmt::Debug for Watchlist {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.name.fmt(f)
    }
}
