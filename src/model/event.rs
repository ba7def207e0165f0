//! A change in the store, and the event that it becomes for one sink.

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use strum::{Display, EnumString, IntoStaticStr};
use uuid::Uuid;

use super::watchlist::Matched;
use super::{Entry, Filter, Previous, Record, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Added,
    Updated,
    Removed,
    Refreshed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Cause {
    Retracted,
    Expired,
    Unconfigured,
    Filtered,
    /// A restore has made the record differ from what the sink was sent.
    Restored,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub id: Uuid,
    pub seq: u64,
    pub time: Time,
    pub action: Action,
    pub key: String,
    pub entry: Entry,
    pub previous: Previous,
    pub cause: Option<Cause>,
    pub backfill: bool,
    /// The entries of the sink's watchlists that the record matches.
    pub matched: Vec<Matched>,
    /// Whether the event is for one sink alone, such as part of its initial load, and tells of no change in the record.
    pub addressed: bool,
    /// When the store first saw the record.
    pub created: Time,
    /// This is like `time`, but it rises with each transaction even if the clock goes back.
    pub version: Time,
}

impl Event {
    /// Makes an `added` event that is not in the journal.
    pub fn added(key: String, entry: Entry, time: Time) -> Self {
        Self {
            id: Uuid::new_v4(),
            seq: 1,
            time,
            action: Action::Added,
            key,
            entry,
            previous: Previous::default(),
            cause: None,
            backfill: false,
            matched: Vec::new(),
            addressed: false,
            created: time,
            version: time,
        }
    }

    pub fn record(&self) -> &Record {
        &self.entry.record
    }

    /// Whether the record was an active indicator just before this event.
    pub fn was_active(&self) -> bool {
        self.record().indicator().is_some_and(|indicator| match self.action {
            Action::Added => false,
            Action::Removed => indicator.protected.is_none(),
            Action::Updated | Action::Refreshed => self.previous.was_active().unwrap_or(indicator.active),
        })
    }

    /// Returns a text such as `removed (expired)`.
    pub fn describe(&self) -> String {
        let mut details = Vec::new();
        if let Some(cause) = self.cause {
            details.push(cause.to_string());
        }
        if !self.previous.is_empty() {
            details.push(self.previous.describe());
        }
        if self.backfill {
            details.push("backfill".into());
        }
        if details.is_empty() {
            self.action.to_string()
        } else {
            format!("{} ({})", self.action, details.join(", "))
        }
    }

    /// Like [`Self::describe`], but an update is described in words instead of by its fields.
    pub fn in_words(&self) -> String {
        if self.previous.is_empty() {
            return self.describe();
        }
        format!("{}: {}", self.action, self.previous.in_words(self.record()).join("; "))
    }

    /// The same change under another action is another event, so it gets another id.
    fn with_action(mut self, action: Action) -> Self {
        self.id = Uuid::new_v5(&self.id, <&str>::from(action).as_bytes());
        self.action = action;
        self.previous = Previous::default();
        self
    }

    fn deactivate(mut self) -> Self {
        if let Record::Indicator(indicator) = &mut self.entry.record {
            indicator.active = false;
        }
        self
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        // The id comes first because Splunk tells files apart by their opening bytes.
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("seq", &self.seq)?;
        map.serialize_entry("time", &format_args!("{:.3}", self.time.timestamp()))?;
        map.serialize_entry("action", &self.action)?;
        map.serialize_entry("kind", &self.record().kind())?;
        map.serialize_entry("key", &self.key)?;
        map.serialize_entry("sources", &self.entry.sources)?;
        if let Some(customer) = &self.entry.customer {
            map.serialize_entry("customer", customer)?;
        }
        map.serialize_entry("record", &self.record().fields())?;
        if !self.previous.is_empty() {
            map.serialize_entry("previous", &self.previous)?;
        }
        if !self.matched.is_empty() {
            map.serialize_entry("matched", &self.matched)?;
        }
        if let Some(cause) = &self.cause {
            map.serialize_entry("cause", cause)?;
        }
        if self.backfill {
            map.serialize_entry("backfill", &true)?;
        }
        map.end()
    }
}

/// How many records were added, updated and removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ChangeCounts {
    pub added: u64,
    pub updated: u64,
    pub removed: u64,
}

impl ChangeCounts {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn count(&mut self, action: Action) {
        match action {
            Action::Added => self.added += 1,
            Action::Updated => self.updated += 1,
            Action::Removed => self.removed += 1,
            Action::Refreshed => {}
        }
    }
}

impl std::ops::AddAssign for ChangeCounts {
    fn add_assign(&mut self, other: Self) {
        self.added += other.added;
        self.updated += other.updated;
        self.removed += other.removed;
    }
}

impl std::fmt::Display for ChangeCounts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} added, {} updated, {} removed", self.added, self.updated, self.removed)
    }
}

/// A change as the journal has it, before any sink's filter is applied.
#[derive(Clone, Debug)]
pub struct Change {
    /// For a removal, `event.entry` is the record as it was while it was live.
    pub event: Event,
    /// The record before an update.
    pub before: Option<Entry>,
}

impl Change {
    /// Returns the event that a sink with this filter receives, if any. A record that enters the filter is `added`, and
    /// one that leaves it is `removed`.
    pub fn seen_through(self, filter: &Filter) -> Option<Event> {
        let Self { mut event, before } = self;
        let admitted_before = before.filter(|before| filter.admits(before));
        // An addressed event was made for this sink, so its record has been tested already.
        let is_admitted = event.addressed || filter.admits(&event.entry);
        if !is_admitted {
            let before = admitted_before?;
            // The sink may not be allowed to see what a more restricted source has added.
            if event.record().tlp() > before.record.tlp() {
                event.entry = before.clone();
            }
            event.cause = Some(Cause::Filtered);
            let event = event.with_action(Action::Removed);
            return filter.wants(Some(&before), event.action, event.backfill).then(|| event.deactivate());
        }
        if event.action == Action::Updated {
            match admitted_before {
                Some(before) => {
                    event.previous = before.compare(&event.entry);
                    // Ranges that a stored CVE gets for the first time correct nothing.
                    if matches!(&before.record, Record::Vulnerability(cve) if !cve.cpes().is_empty()) {
                        let [old, new] = [&before, &event.entry].map(|entry| filter.watchlist_matches(entry));
                        event.previous.note("matched", &old, &new);
                    }
                }
                None => event = event.with_action(Action::Added),
            }
        }
        // Reworded text is journalled only in case it moves a record into or out of a filter.
        if event.action == Action::Updated && event.previous.is_empty() {
            return None;
        }
        // After an edit of the filter, the records that are removed lie outside it.
        let left_by_edit = event.addressed && event.action == Action::Removed;
        let tested = if left_by_edit { None } else { Some(&event.entry) };
        if !filter.wants(tested, event.action, event.backfill) {
            return None;
        }
        event.matched = filter.watchlist_matches(&event.entry);
        Some(if event.action == Action::Removed { event.deactivate() } else { event })
    }
}
