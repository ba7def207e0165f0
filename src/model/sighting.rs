//! A sighting says that a machine here has contacted an indicator.

use serde::{Deserialize, Serialize};

use super::{Extra, Location, Previous, Time, Tlp};

/// The contacts of one client with one indicator.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Sighting {
    /// A value that was contacted. It may lie inside the indicator, as an address lies in a range.
    pub value: String,
    /// The indicator's key.
    pub indicator: String,
    pub client: Option<String>,
    /// The client's host name, if a log has had that beside its address.
    pub client_name: Option<String>,
    /// The log's `site`. Two sites may have machines with one address.
    pub site: Option<String>,
    /// The last user that a log named.
    pub user: Option<String>,
    pub count: u64,
    pub first_seen: Time,
    pub last_seen: Time,
    /// Whether a contact had no readable time, and so was given the time by which it must have been written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub undated: bool,
    pub blocked: Option<bool>,
    /// Why the value is never blocked. Such a value is sighted only when it connects to us.
    pub protected: Option<String>,
    /// Whether the contacts that this event adds came before the indicator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retro: bool,
    /// Whether only sources on trial list the indicator.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trial: bool,
    /// Whether the indicator's address began every one of the connections, as a scanner does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub inbound: bool,
    /// How many connections the indicator's address began, if it began only some.
    pub inbound_count: Option<u64>,
    /// Where `value` is, if it is an address and the config has `[networks]`.
    #[serde(flatten)]
    pub location: Location,
    /// The name of the log that had the latest contact.
    pub log: String,
    /// This and `line` say where the latest contact was read, if that was in a file.
    pub file: Option<String>,
    pub line: Option<u64>,
    /// The reason that the indicator's source gives.
    pub reason: Option<String>,
    /// The indicator's marking.
    pub tlp: Option<Tlp>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

impl Sighting {
    pub fn key(&self) -> String {
        let site = self.site.as_ref().map(|site| format!("{site}/")).unwrap_or_default();
        format!("sighting:{}:{site}{}", self.indicator, self.client.as_deref().unwrap_or("-"))
    }

    pub fn describe_times(&self) -> String {
        let (first_seen, last_seen) = (Some(self.first_seen), Some(self.last_seen));
        Tally { first_seen, last_seen, undated: self.undated.into(), ..Tally::default() }.describe_times()
    }

    /// Returns a text such as `10.0.0.5 contacted bad.example 3 times, and got through`.
    pub fn sentence(&self) -> String {
        let mut client = self.client.clone().unwrap_or("an unknown client".into());
        let details = Vec::from_iter(
            self.client_name.iter().cloned().chain(self.user.iter().map(|user| format!("user {user}"))),
        );
        client.extend((!details.is_empty()).then(|| format!(" ({})", details.join(", "))));
        client.extend(self.site.iter().map(|site| format!(" at {site}")));
        let times = match self.count {
            1 => "once".into(),
            2 => "twice".into(),
            count => format!("{count} times"),
        };
        let mixed = self.inbound_count.map(|count| format!(", {count} inbound")).unwrap_or_default();
        let outcome = match self.blocked {
            Some(false) if self.inbound_count.is_some() => ", and at least one got through",
            Some(true) => ", and was blocked",
            Some(false) => ", and got through",
            None => "",
        };
        let retro = if self.retro { ", before it was listed" } else { "" };
        let verb = match self.inbound_count {
            Some(_) => "was in contact with",
            None if self.inbound => "was contacted by",
            None => "contacted",
        };
        let protected = if self.protected.is_some() { "the protected address " } else { "" };
        format!(
            "{client} {verb} {protected}{}{} {times}{mixed}{retro}{outcome}",
            self.value,
            self.location.in_brackets()
        )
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Tally {
    pub count: u64,
    pub blocked: u64,
    pub got_through: u64,
    /// The connections that the value's address began.
    pub inbound: u64,
    /// The contacts that had no readable time, and were given the time by which they must have been written.
    #[serde(default, skip_serializing_if = "super::is_zero")]
    pub undated: u64,
    pub first_seen: Option<Time>,
    pub last_seen: Option<Time>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.blocked += other.blocked;
        self.got_through += other.got_through;
        self.inbound += other.inbound;
        self.undated += other.undated;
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
            Some((_, last)) if self.undated > 0 => format!("no later than {last}"),
            Some((first, last)) if first != last => format!("{first} to {last}"),
            Some((only, _)) => only,
            None => "no time given".into(),
        }
    }

    /// Whether every contact came from outside and was blocked. Scanners make those all day.
    pub fn is_probe(&self) -> bool {
        self.count > 0 && self.inbound >= self.count && self.blocked >= self.count
    }

    /// Returns false if any contact got through, and true only if all were blocked.
    pub fn was_blocked(&self) -> Option<bool> {
        if self.got_through > 0 { Some(false) } else { (self.blocked >= self.count.max(1)).then_some(true) }
    }
}
