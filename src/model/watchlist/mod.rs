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

pub use self::organisations::{Organisation, host_of, is_placeholder};
pub use self::products::{Product, vendor_key};
pub use self::words::words;
use super::{Kind, Record};

/// An event names at most this many of a watchlist's entries.
const MAX_MATCHES: usize = 20;
const MAX_HOSTS: usize = 50;
const MAX_HOSTS_IN_TEXT: usize = 3;

/// Says which entry of a watchlist a record has matched.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Matched {
    pub list: String,
    pub entry: String,
    pub how: How,
    /// Only a product has this and the fields after it.
    pub version_status: Option<VersionStatus>,
    pub version: Option<String>,
    pub fixed_in: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// How many hosts are left out of `hosts`.
    pub more_hosts: Option<usize>,
}

/// These are in order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
pub enum VersionStatus {
    Affected,
    Unknown,
    #[strum(to_string = "not affected")]
    NotAffected,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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

impl Matched {
    pub fn new(list: &str, entry: String, how: How) -> Self {
        Self {
            list: list.into(),
            entry,
            how,
            version_status: None,
            version: None,
            fixed_in: None,
            hosts: Vec::new(),
            more_hosts: None,
        }
    }

    /// Whether this tells of an entry or a host that may be affected, and that none of the earlier matches told of.
    pub fn is_news_after(&self, earlier: &[Self]) -> bool {
        let is_same_entry =
            |it: &&Self| (&it.list, &it.entry) == (&self.list, &self.entry) && it.may_be_affected();
        let told = Vec::from_iter(earlier.iter().filter(is_same_entry));
        let was_told = |host: &String| {
            told.iter().any(|it| {
                it.hosts.is_empty() || it.hosts.contains(host) || it.more_hosts >= self.more_hosts.or(Some(1))
            })
        };
        let has_more_hosts = self.more_hosts > told.iter().filter_map(|it| it.more_hosts).max()
            && told.iter().all(|it| !it.hosts.is_empty());
        self.may_be_affected() && (told.is_empty() || has_more_hosts || !self.hosts.iter().all(was_told))
    }

    pub fn may_be_affected(&self) -> bool {
        self.version_status != Some(VersionStatus::NotAffected)
    }
}

impl std::fmt::Display for Matched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} in {}, {}", self.entry, self.list, self.how)?;
        match (&self.version, self.version_status) {
            (Some(version), Some(VersionStatus::Unknown)) => write!(f, "; {version} may be affected")?,
            (Some(version), Some(status)) => write!(f, "; {version} is {status}")?,
            (None, Some(VersionStatus::NotAffected)) => {
                f.write_str("; the flawed product only runs on it")?
            }
            _ => {}
        }
        self.fixed_in.iter().try_for_each(|fixed| write!(f, ", fixed in {fixed}"))?;
        let (named, others) = self.hosts.split_at(self.hosts.len().min(MAX_HOSTS_IN_TEXT));
        if !named.is_empty() {
            write!(f, ", on {}", named.join(", "))?;
        }
        match others.len() + self.more_hosts.unwrap_or(0) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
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
    Products(Box<products::Index>),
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
            Ok(Entries::Products(entries)) => Index::Products(products::Index::new(entries).into()),
            Err(error) => {
                tracing::error!("the stored watchlist {} cannot be read: {error}", self.name);
                Index::Products(Box::default())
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

    /// Returns the most urgent matches first.
    pub fn matches(&self, record: &Record) -> Vec<Matched> {
        let found = self.find(record);
        let mut matches: Vec<_> = match (self.index(), record) {
            (Index::Products(index), Record::Vulnerability(cve)) if !found.is_empty() => {
                let rows = index.rows_by_entry(cve);
                let describe = |(position, how): (usize, How)| {
                    let (entry, finding) = (&index.entries[position], index.judge(position, &rows));
                    Matched {
                        version_status: Some(finding.status),
                        version: entry.installed_version(),
                        fixed_in: finding.fixed_in,
                        hosts: entry.hosts.iter().take(MAX_HOSTS).cloned().collect(),
                        more_hosts: entry.hosts.len().checked_sub(MAX_HOSTS).filter(|more| *more > 0),
                        ..Matched::new(&self.name, entry.label(), how)
                    }
                };
                found.into_iter().map(describe).collect()
            }
            (Index::Organisations(index), _) => found
                .into_iter()
                .map(|(position, how)| Matched::new(&self.name, index.entries[position].label(), how))
                .collect(),
            _ => Vec::new(),
        };
        matches.sort_by_key(|matched| matched.version_status);
        matches.truncate(MAX_MATCHES);
        matches
    }

    /// Returns the position of each entry that is this product, as NVD spells it.
    pub fn entries_of(&self, vendor: &str, product: &str) -> Vec<usize> {
        let Index::Products(index) = self.index() else { return Vec::new() };
        index.fits(vendor, product).iter().map(|(position, _)| *position).collect()
    }

    /// Returns the key of each entry's vendor, which is empty if it has none.
    pub fn vendors(&self) -> Vec<String> {
        match self.index() {
            Index::Organisations(index) => vec![String::new(); index.entries.len()],
            Index::Products(index) => index.entries.iter().map(|entry| vendor_key(&entry.vendor)).collect(),
        }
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
