//! Reads the health of one sink: its lag, its refused events, its published list and the clients that fetch the list.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::relative_time;
use crate::model::{HOUR, Time};
use crate::policy::Counts;
use crate::sink;
use crate::sink::blocklist::Published;
use crate::store::{Fetch, Reader, SinkStatus};
use crate::sys::text::count;

/// Lag is a problem once changes have waited this long without a successful delivery.
const STALLED_AFTER: Duration = HOUR;

#[derive(Debug, Serialize)]
pub struct SinkHealth {
    #[serde(rename = "type")]
    pub kind: String,
    /// The number of changes in the journal that the sink has not processed yet.
    pub lag: u64,
    /// The time of the oldest unprocessed change.
    pub lag_since: Option<Time>,
    pub refused: u64,
    #[serde(flatten)]
    pub status: SinkStatus,
    pub list: Option<ListSummary>,
    /// The clients that fetch this list from the server.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clients: Vec<Fetch>,
}

#[derive(Debug, Serialize)]
pub struct ListSummary {
    pub generation: u32,
    pub changed: Time,
    #[serde(flatten)]
    pub counts: Counts,
}

impl From<Published> for ListSummary {
    fn from(published: Published) -> Self {
        Self {
            generation: published.generation,
            changed: published.time,
            counts: Counts { cut_from: None, ..published.counts },
        }
    }
}

impl SinkHealth {
    /// Returns `None` for a sink that the store has not registered yet.
    pub(super) fn read(store: &Reader<'_>, name: &str, settings: &sink::Settings) -> Result<Option<Self>> {
        let Some(stored) = store.sink(name).get()? else { return Ok(None) };
        let lag = match stored.position {
            Some(position) => store.journal().lag(position)?,
            None => Default::default(),
        };
        let is_list = stored.position.is_none() && settings.stream_filter().is_none();
        let published: Option<Published> = if is_list { store.sink(name).checkpoint()? } else { None };
        Ok(Some(Self {
            kind: stored.type_name,
            lag: lag.changes,
            lag_since: lag.since,
            refused: store.sink(name).refused_count()?,
            status: stored.status,
            list: published.map(ListSummary::from),
            clients: store.fetches().of_list(name)?,
        }))
    }

    pub fn is_blocklist(&self) -> bool {
        self.kind == "blocklist"
    }

    /// Returns the state in one word.
    pub fn state(&self) -> &'static str {
        match &self.status {
            SinkStatus { paused: true, .. } => "paused",
            SinkStatus { error: Some(_), .. } => "failing",
            _ => "ok",
        }
    }

    /// Describes the content of a list, or the lag of a stream sink.
    pub fn summary(&self) -> String {
        match &self.list {
            Some(list) => list.counts.to_string(),
            None if self.is_blocklist() => "not published yet".into(),
            None if self.lag == 0 => "up to date".into(),
            None => format!("{} behind", count(self.lag, "change")),
        }
    }

    pub(super) fn problems(&self, name: &str, now: Time) -> Vec<String> {
        let mut problems = Vec::new();
        if let Some(error) = &self.status.error {
            problems.push(error.clone());
        } else if self.is_stalled(now) {
            let oldest = relative_time(self.lag_since, now);
            problems.push(format!("{} behind, the oldest from {oldest}", count(self.lag, "change")));
        }
        if self.refused > 0 {
            let refused = count(self.refused, "refused event");
            problems.push(format!("{refused} set aside; see `iocsync replay {name} --refused --list`"));
        }
        problems
    }

    fn is_stalled(&self, now: Time) -> bool {
        let Some(lag_since) = self.lag_since else { return false };
        let waiting_since = self.status.last_success.map_or(lag_since, |success| success.max(lag_since));
        now.since(waiting_since) > STALLED_AFTER
    }

    pub(super) fn notes(&self, now: Time) -> Vec<String> {
        let mut notes = Vec::new();
        for fetch in &self.clients {
            let verb = if fetch.is_overdue(now) {
                "has stopped asking: it last fetched it"
            } else {
                "last fetched it"
            };
            notes.push(format!("{} {verb} {}", fetch.client, relative_time(Some(fetch.last), now)));
        }
        notes
    }
}
