//! Reads the health of one source: its polls, hold, gaps, backlog and rejected rows.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::relative_time;
use crate::model::{Backlog, HOUR, Range, RejectedRow, Time};
use crate::policy::guard::Hold;
use crate::schedule::CreditBudget;
use crate::source;
use crate::store::{Reader, RecordedGap, StoredSource};
use crate::sys::text::count;

/// A source is stale once its poll is overdue by its own interval, or by this long if the interval is shorter.
const MIN_STALE_AFTER: Duration = HOUR;

#[derive(Debug, Serialize)]
pub struct SourceHealth {
    #[serde(rename = "type")]
    pub kind: String,
    /// This is false for a source that has left the config and still has removals held.
    pub configured: bool,
    pub last_success: Option<Time>,
    pub newest_record: Option<Time>,
    pub next_poll: Option<Time>,
    pub interval_seconds: u64,
    pub error: Option<String>,
    pub parked: bool,
    pub waiting_for_credits: bool,
    pub hold: Option<HoldSummary>,
    pub gaps: Vec<RecordedGap>,
    pub backlog: Vec<Backlog>,
    pub rejected_rows: u64,
    pub rejected_samples: Vec<RejectedRow>,
    #[serde(skip)]
    stale_after: Duration,
}

#[derive(Debug, Serialize)]
pub struct HoldSummary {
    pub since: Time,
    pub removals: u64,
    pub additions: u64,
    pub summary: String,
}

impl From<Hold> for HoldSummary {
    fn from(hold: Hold) -> Self {
        Self {
            since: hold.since,
            removals: hold.removals,
            additions: hold.additions,
            summary: hold.to_string(),
        }
    }
}

impl SourceHealth {
    /// `settings` is `None` for a source that has left the config.
    pub(super) fn read(
        store: &Reader<'_>,
        stored: StoredSource,
        settings: Option<&source::Settings>,
        budget: &CreditBudget,
    ) -> Result<Self> {
        let StoredSource { name, type_name, hold, status } = stored;
        let configured = settings.is_some();
        let current_interval = budget.interval(&name);
        let planned_interval = budget.plan.slots.get(&name).map_or(current_interval, |slot| slot.interval);
        let next_poll =
            settings.map(|settings| source::next_poll(settings, &status, current_interval, budget.now).at);
        Ok(Self {
            kind: type_name,
            configured,
            last_success: status.last_success,
            newest_record: status.newest_record,
            next_poll,
            interval_seconds: planned_interval.as_secs(),
            error: if configured { status.error } else { None },
            parked: status.parked,
            waiting_for_credits: status.waiting_until.is_some(),
            hold: hold.map(HoldSummary::from),
            gaps: store.source(&name).gaps()?,
            backlog: status.backlog,
            rejected_rows: status.rejected,
            rejected_samples: store.source(&name).rejects()?,
            stale_after: planned_interval.max(MIN_STALE_AFTER),
        })
    }

    /// Returns the state in a word or two.
    pub fn state(&self) -> &'static str {
        match self {
            Self { configured: false, .. } => "unconfigured",
            Self { parked: true, .. } => "parked",
            Self { error: Some(_), .. } => "failing",
            Self { hold: Some(_), .. } => "holding",
            Self { waiting_for_credits: true, .. } => "waiting for credits",
            Self { last_success: None, .. } => "not polled yet",
            _ => "ok",
        }
    }

    pub(super) fn problems(&self, name: &str, now: Time) -> Vec<String> {
        let mut problems = Vec::new();
        if let Some(error) = &self.error {
            problems.push(error.clone());
        } else if self.next_poll.is_some_and(|due| now.since(due) > self.stale_after) {
            let last_polled = relative_time(self.last_success, now);
            problems.push(format!("stale, last polled {last_polled}; is the daemon or its timer running?"));
        }
        if let Some(hold) = &self.hold {
            problems
                .push(format!("holding {}; review with `iocsync approve {name} --dry-run`", hold.summary));
        }
        for recorded in self.gaps.iter().filter(|recorded| !recorded.acknowledged) {
            problems.push(format!("gap from {}; acknowledge with `iocsync approve {name}`", recorded.gap));
        }
        problems
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for recorded in self.gaps.iter().filter(|recorded| recorded.acknowledged) {
            notes.push(format!("gap from {}", recorded.gap));
        }
        if let Some(range) = self.backlog.iter().map(|backlog| backlog.range).reduce(Range::union) {
            let size = match self.backlog.iter().filter_map(|backlog| backlog.rows).max() {
                Some(rows) => format!(" of {} or more", count(rows, "row")),
                None => String::new(),
            };
            notes.push(format!("backlog{size} from {range}, to be fetched as credits allow"));
        }
        if let Some(rejected) = self.rejected_samples.first()
            && self.rejected_rows > 0
        {
            notes.push(format!(
                "{} rejected in the last poll, such as {} ({})",
                count(self.rejected_rows, "row"),
                rejected.sample,
                rejected.reason
            ));
        }
        notes
    }
}
