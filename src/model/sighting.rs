//! A sighting says that a machine here has contacted an indicator.

use serde::{Deserialize, Serialize};

use super::{Extra, Previous, Time, Tlp};

/// The contacts of one client with one indicator.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    /// A value that was contacted. It may lie inside the indicator, as an address lies in a range.
    pub value: String,
    /// The indicator's key.
    pub indicator: String,
    pub client: Option<String>,
    pub count: u64,
    pub first_seen: Time,
    pub last_seen: Time,
    pub blocked: Option<bool>,
    /// Whether the contacts that this event adds came before the indicator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retro: bool,
    /// Whether only sources on trial list the indicator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trial: bool,
    /// Whether the indicator's address began every one of the connections, as a scanner does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inbound: bool,
    /// The name of the log that had the latest contact.
    pub log: String,
    /// The reason that the indicator's source gives.
    pub reason: Option<String>,
    /// The indicator's marking.
    pub tlp: Option<Tlp>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

impl Sighting {
    pub fn key(&self) -> String {
        format!("sighting:{}:{}", self.indicator, self.client.as_deref().unwrap_or("-"))
    }

    /// Returns a text such as `10.0.0.5 contacted bad.example 3 times, and got through`.
    pub fn sentence(&self) -> String {
        let client = self.client.as_deref().unwrap_or("an unknown client");
        let times = match self.count {
            1 => "once".into(),
            2 => "twice".into(),
            count => format!("{count} times"),
        };
        let outcome = match self.blocked {
            Some(true) => ", and was blocked",
            Some(false) => ", and got through",
            None => "",
        };
        let retro = if self.retro { ", before it was listed" } else { "" };
        let verb = if self.inbound { "was contacted by" } else { "contacted" };
        format!("{client} {verb} {} {times}{retro}{outcome}", self.value)
    }

    pub(super) fn compare(&self, after: &Self, previous: &mut Previous) {
        previous.note("count", &self.count, &after.count);
        previous.note("blocked", &self.blocked, &after.blocked);
        previous.note("inbound", &self.inbound, &after.inbound);
        previous.note("trial", &self.trial, &after.trial);
    }
}

/// Counts contacts by their outcome. A log does not always tell the outcome, or the time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    pub blocked: u64,
    pub got_through: u64,
    /// The connections that the value's address began.
    pub inbound: u64,
    pub first_seen: Option<Time>,
    pub last_seen: Option<Time>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.blocked += other.blocked;
        self.got_through += other.got_through;
        self.inbound += other.inbound;
        self.first_seen = self.first_seen.into_iter().chain(other.first_seen).min();
        self.last_seen = self.last_seen.max(other.last_seen);
    }

    /// Returns a text such as `, 2 got through, 5 blocked`, which is empty if the log tells no outcome.
    pub fn describe_outcomes(&self) -> String {
        let outcomes =
            [(self.inbound, "inbound"), (self.got_through, "got through"), (self.blocked, "blocked")];
        let known = outcomes.iter().filter(|(number, _)| *number > 0);
        known.map(|(number, label)| format!(", {number} {label}")).collect()
    }

    pub fn describe_times(&self) -> String {
        let [first, last] = [self.first_seen, self.last_seen].map(|time| time.map(Time::to_rfc3339_seconds));
        match first.zip(last) {
            Some((first, last)) if first != last => format!("{first} to {last}"),
            Some((only, _)) => only,
            None => "no time given".into(),
        }
    }

    /// Returns false if any contact got through, and true only if all were blocked.
    pub fn was_blocked(&self) -> Option<bool> {
        if self.got_through > 0 { Some(false) } else { (self.blocked >= self.count.max(1)).then_some(true) }
    }
}
