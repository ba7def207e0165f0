//! An in-memory model of what the docs promise: the merged records, held changes, and each sink's events.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    Low,
    Medium,
    High,
}

impl Confidence {
    pub const ALL: [Self; 3] = [Self::Low, Self::Medium, Self::High];

    pub fn name(self) -> &'static str {
        ["low", "medium", "high"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listing {
    pub confidence: Confidence,
    pub tags: BTreeSet<&'static str>,
    pub reason: Option<String>,
    pub last_seen: Option<String>,
}

impl Listing {
    /// Merges two listings of one value. The reason comes from the more confident, and from `self` on a tie.
    pub fn join(self, other: Self) -> Self {
        let (best, rest) = if other.confidence > self.confidence { (other, self) } else { (self, other) };
        Self {
            confidence: best.confidence,
            tags: &best.tags | &rest.tags,
            reason: best.reason.or(rest.reason),
            last_seen: best.last_seen.max(rest.last_seen),
        }
    }
}

/// A feed's listings, by key.
pub type Snapshot = BTreeMap<String, Listing>;

#[derive(Clone, Debug)]
pub struct Record {
    pub key: String,
    pub sources: Vec<&'static str>,
    pub listing: Listing,
    pub protected: bool,
}

impl Record {
    pub fn value(&self) -> &str {
        self.key.split_once(':').unwrap().1
    }

    /// The fields whose change is an event.
    fn material_fields(&self) -> Map<String, Value> {
        let fields = json!({
            "sources": self.sources,
            "confidence": self.listing.confidence.name(),
            "tags": self.listing.tags,
            "active": !self.protected,
            "protected": self.protected,
        });
        fields.as_object().unwrap().clone()
    }

    /// The old values of the material fields that differ in `after`.
    fn changes(&self, after: &Self) -> Map<String, Value> {
        let after = after.material_fields();
        self.material_fields().into_iter().filter(|(name, value)| after[name] != *value).collect()
    }

    /// An event, in the shape that [`comparable`] gives to a real one.
    pub fn event(&self, action: &str) -> Value {
        let mut event = Value::Object(self.material_fields());
        event["action"] = action.into();
        event["key"] = self.key.as_str().into();
        event["reason"] = json!(self.listing.reason);
        event["last_seen"] = json!(self.listing.last_seen);
        event
    }

    fn removal(&self, cause: &str) -> Value {
        let mut event = self.event("removed");
        event["active"] = false.into();
        event["cause"] = cause.into();
        event
    }
}

/// Reduces a real event to what the model predicts. The wording of a protection's reason is not modelled.
pub fn comparable(event: &Value) -> Value {
    let record = &event["record"];
    let mut reduced = json!({
        "action": event["action"],
        "key": event["key"],
        "sources": event["sources"],
        "confidence": record["confidence"],
        "tags": record.get("tags").unwrap_or(&json!([])),
        "active": record["active"],
        "protected": record["protected"].is_string(),
        "reason": record["reason"],
        "last_seen": record["last_seen"],
    });
    for field in ["cause", "previous"] {
        if let Some(value) = event.get(field) {
            reduced[field] = value.clone();
        }
    }
    if let Some(protected) = reduced.pointer_mut("/previous/protected") {
        *protected = protected.is_string().into();
    }
    reduced
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Filter {
    Everything,
    MinConfidence(Confidence),
    Tag(&'static str),
    Source(&'static str),
    Domains,
    Active,
}

impl Filter {
    pub fn toml(self) -> String {
        match self {
            Self::Everything => "{}".into(),
            Self::MinConfidence(least) => format!("{{ min_confidence = '{}' }}", least.name()),
            Self::Tag(tag) => format!("{{ tags = ['{tag}'] }}"),
            Self::Source(source) => format!("{{ sources = ['{source}'] }}"),
            Self::Domains => "{ types = ['domain'] }".into(),
            Self::Active => "{ active = true }".into(),
        }
    }

    pub fn admits(self, record: &Record) -> bool {
        match self {
            Self::Everything => true,
            Self::MinConfidence(least) => record.listing.confidence >= least,
            Self::Tag(tag) => record.listing.tags.contains(tag),
            Self::Source(source) => record.sources.contains(&source),
            Self::Domains => record.key.starts_with("domain:"),
            Self::Active => !record.protected,
        }
    }
}

pub struct Sink {
    pub filter: Filter,
    /// Every event that the sink must receive, in order.
    pub events: Vec<Value>,
}

#[derive(Default)]
pub struct Hold {
    /// The cause of each held removal, by key.
    removals: BTreeMap<String, &'static str>,
    additions: Snapshot,
}

/// Tells whether a source was empty before it reached its largest size. If so, it may become empty again.
#[derive(Default)]
struct Sizes {
    largest: usize,
    has_been_empty: bool,
    was_empty_before_largest: bool,
}

impl Sizes {
    fn record(&mut self, size: usize) {
        self.has_been_empty |= size == 0;
        if size >= self.largest {
            self.largest = size;
            self.was_empty_before_largest = self.has_been_empty;
        }
    }
}

impl Hold {
    pub fn len(&self) -> usize {
        self.removals.len() + self.additions.len()
    }
}

#[derive(Default)]
pub struct Model {
    /// The listings of each key that the store has ever had, by source.
    listings: BTreeMap<String, BTreeMap<&'static str, Listing>>,
    protected: BTreeSet<String>,
    sizes: BTreeMap<&'static str, Sizes>,
    pub holds: BTreeMap<&'static str, Hold>,
    pub sinks: BTreeMap<String, Sink>,
}

impl Model {
    pub fn records(&self) -> Vec<Record> {
        self.listings.keys().filter_map(|key| self.record(key)).collect()
    }

    fn record(&self, key: &str) -> Option<Record> {
        let listings = self.listings.get(key)?;
        Some(Record {
            key: key.into(),
            sources: listings.keys().copied().collect(),
            listing: listings.values().cloned().reduce(Listing::join)?,
            protected: self.protected.contains(key),
        })
    }

    /// Applies a poll. A listing that is absent from `snapshot` is removed with `cause`, unless the guard holds it.
    pub fn poll(&mut self, source: &'static str, snapshot: &Snapshot, max_added: usize, cause: &'static str) {
        let listed: BTreeSet<String> =
            self.listings.keys().filter(|key| self.listings[*key].contains_key(source)).cloned().collect();
        let offered: BTreeSet<String> = snapshot.keys().cloned().collect();

        let earlier = self.holds.remove(source).unwrap_or_default();
        let mut holds_removals = false;
        if let Some(sizes) = self.sizes.get_mut(source) {
            sizes.record(listed.len());
            holds_removals = cause == "unconfigured" && !sizes.was_empty_before_largest;
        }
        let holds_additions = offered.difference(&listed).count() > max_added;

        let mut hold = Hold::default();
        for key in listed.union(&offered) {
            match snapshot.get(key) {
                Some(listing) if holds_additions && !listed.contains(key) => {
                    hold.additions.insert(key.clone(), listing.clone());
                }
                Some(listing) => self.add_listing(key, source, listing.clone()),
                None if holds_removals => {
                    hold.removals.insert(key.clone(), earlier.removals.get(key).unwrap_or(&cause));
                }
                None => self.remove_listing(key, source, cause),
            }
        }
        if hold.len() > 0 {
            self.holds.insert(source, hold);
        } else if cause == "unconfigured" {
            self.sizes.remove(source);
        } else {
            self.sizes.entry(source).or_default().record(offered.len());
        }
    }

    pub fn approve(&mut self, source: &'static str) {
        let hold = self.holds.remove(source).unwrap();
        self.sizes.entry(source).or_default().largest = 0;
        if !hold.removals.is_empty() {
            self.sizes.remove(source);
        }
        let keys: BTreeSet<&String> = hold.removals.keys().chain(hold.additions.keys()).collect();
        for key in keys {
            match hold.removals.get(key) {
                Some(cause) => self.remove_listing(key, source, cause),
                None => self.add_listing(key, source, hold.additions[key].clone()),
            }
        }
    }

    pub fn protect(&mut self, keys: BTreeSet<String>) {
        let before = self.records();
        self.protected = keys;
        for record in before {
            self.announce(Some(&record), &self.record(&record.key).unwrap());
        }
    }

    /// Adds a sink or edits its filter. The sink is sent the records that enter or leave the filter.
    pub fn set_filter(&mut self, name: &str, filter: Filter) {
        let records = self.records();
        let old = self.sinks.get(name).map(|sink| sink.filter);
        let sink = self.sinks.entry(name.into()).or_insert(Sink { filter, events: Vec::new() });
        sink.filter = filter;
        for record in records {
            let was_admitted = old.is_some_and(|old| old.admits(&record));
            if filter.admits(&record) && !was_admitted {
                sink.events.push(record.event("added"));
            } else if was_admitted && !filter.admits(&record) {
                sink.events.push(record.removal("filtered"));
            }
        }
    }

    fn add_listing(&mut self, key: &str, source: &'static str, mut listing: Listing) {
        let before = self.record(key);
        let listings = self.listings.entry(key.into()).or_default();
        // A field that a row leaves out erases nothing.
        if let Some(known) = listings.remove(source) {
            listing.reason = listing.reason.or(known.reason);
            listing.last_seen = listing.last_seen.or(known.last_seen);
        }
        listings.insert(source, listing);
        self.announce(before.as_ref(), &self.record(key).unwrap());
    }

    fn remove_listing(&mut self, key: &str, source: &'static str, cause: &str) {
        let before = self.record(key).unwrap();
        self.listings.get_mut(key).unwrap().remove(source);
        if let Some(after) = self.record(key) {
            return self.announce(Some(&before), &after);
        }
        for sink in self.sinks.values_mut().filter(|sink| sink.filter.admits(&before)) {
            sink.events.push(before.removal(cause));
        }
    }

    /// Tells each sink of a record that is new or may have changed.
    fn announce(&mut self, before: Option<&Record>, after: &Record) {
        for sink in self.sinks.values_mut() {
            let seen = before.filter(|before| sink.filter.admits(before));
            match (seen, sink.filter.admits(after)) {
                (None, false) => {}
                (None, true) => sink.events.push(after.event("added")),
                (Some(_), false) => sink.events.push(after.removal("filtered")),
                (Some(before), true) if before.changes(after).is_empty() => {}
                (Some(before), true) => {
                    let mut event = after.event("updated");
                    event["previous"] = before.changes(after).into();
                    sink.events.push(event);
                }
            }
        }
    }
}
