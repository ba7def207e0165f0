//! A change in the store, and the event that it becomes for one sink.

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use strum::{Display, EnumString, IntoStaticStr};
use uuid::Uuid;

use super::{Entry, Filter, Previous, Record, Time};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Added,
    Updated,
    Removed,
    Refreshed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Cause {
    Retracted,
    Expired,
    Unconfigured,
    Filtered,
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
    /// Written for one sink alone, to load it or to follow an edit of its filter, rather than because of news.
    pub addressed: bool,
    /// When the store first saw the record.
    pub created: Time,
    /// Like `time`, but later with each change whatever the clock does.
    pub version: Time,
}

impl Event {
    /// An `added` event that no journal has.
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
            addressed: false,
            created: time,
            version: time,
        }
    }

    pub fn record(&self) -> &Record {
        &self.entry.record
    }

    /// Such as `removed (expired)`.
    pub fn describe(&self) -> String {
        let details = [
            self.cause.map(|cause| cause.to_string()),
            Some(self.previous.describe()),
            self.backfill.then(|| "backfill".into()),
        ];
        let details: Vec<String> =
            details.into_iter().flatten().filter(|detail| !detail.is_empty()).collect();
        if details.is_empty() {
            self.action.to_string()
        } else {
            format!("{} ({})", self.action, details.join(", "))
        }
    }

    /// The same change under another action is another event, so it gets another id.
    fn recast(mut self, action: Action) -> Self {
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
        if let Some(cause) = &self.cause {
            map.serialize_entry("cause", cause)?;
        }
        if self.backfill {
            map.serialize_entry("backfill", &true)?;
        }
        map.end()
    }
}

/// One row of the journal.
#[derive(Clone, Debug)]
pub struct Change {
    /// For a removal, `event.entry` is the record as it was while live.
    pub event: Event,
    /// The record before an update.
    pub before: Option<Entry>,
}

impl Change {
    /// The event as a sink with this filter sees it: entering the filter is `added`, leaving it is `removed`.
    pub fn seen_through(self, filter: &Filter) -> Option<Event> {
        let Self { mut event, before } = self;
        let addressed = event.addressed;
        let was_in = before.as_ref().is_some_and(|before| filter.admits(before));
        let is_in = addressed || filter.admits(&event.entry);
        let left = was_in && !is_in;
        if left {
            event.cause = Some(Cause::Filtered);
            event = event.recast(Action::Removed);
        } else if !is_in {
            return None;
        } else if event.action == Action::Updated {
            match &before {
                Some(before) if was_in => event.previous = before.compare(&event.entry),
                _ => event = event.recast(Action::Added),
            }
        }
        // Text that drifts is journalled only in case it moves a record into or out of a filter.
        if event.action == Action::Updated && event.previous.is_empty() {
            return None;
        }
        let tested = if left { before.as_ref() } else { Some(&event.entry) };
        let tested = tested.filter(|_| !(addressed && event.action == Action::Removed));
        if !filter.wants(tested, event.action, event.backfill) {
            return None;
        }
        Some(if event.action == Action::Removed { event.deactivate() } else { event })
    }
}
