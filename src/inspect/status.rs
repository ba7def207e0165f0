//! Health, credits, gaps and lag.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use crate::api::Meter;
use crate::inspect::Setup;
use crate::model::{Backlog, HOUR, Reject, Time, human};
use crate::policy::Counts;
use crate::schedule::{CreditBudget, DailyLimit};
use crate::sink::blocklist::Published;
use crate::source;
use crate::store::lock::{self, Holder};
use crate::store::{Fetch, Hold, Reader, RecordedGap, SinkStatus, Store, StoredSource};
use crate::sys::text::count;

#[derive(Debug, Serialize)]
pub struct Status {
    pub time: Time,
    /// What needs a person, each with what to do.
    pub problems: Vec<String>,
    pub daemon: Option<Holder>,
    pub credits: Option<Credits>,
    pub sources: BTreeMap<String, SourceHealth>,
    pub sinks: BTreeMap<String, SinkHealth>,
    /// The server's time, by which sources are dated.
    #[serde(skip)]
    pub server_time: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Credits {
    pub tier: Option<String>,
    /// What we may spend in a day, and what is left of it. Neither is set if nothing limits us.
    pub allowance: Option<u32>,
    pub available: Option<u32>,
    pub spent_today: u32,
    pub resets_at: Time,
    pub pack_balance: Option<u32>,
}

#[derive(Debug, Serialize)]
pub struct SourceHealth {
    #[serde(rename = "type")]
    pub kind: String,
    /// False for one that has left the config and still has removals held.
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
    pub rejected_samples: Vec<Reject>,
}

#[derive(Debug, Serialize)]
pub struct HoldSummary {
    pub since: Time,
    pub removals: u64,
    pub additions: u64,
    pub summary: String,
}

#[derive(Debug, Serialize)]
pub struct SinkHealth {
    #[serde(rename = "type")]
    pub kind: String,
    /// Changes that it has yet to look at, and when the oldest was made.
    pub lag: u64,
    pub lag_since: Option<Time>,
    pub refused: u64,
    #[serde(flatten)]
    pub status: SinkStatus,
    pub list: Option<ListSummary>,
    /// Who fetches it from the server.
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

impl Status {
    pub async fn read(setup: &Arc<Setup>, store: &Store) -> Result<Self> {
        let (setup, meter, time) = (setup.clone(), Meter::new(&setup.api_needs, store), store.clock().now());
        store.read(move |store| Self::gather(&setup, store, &meter, time)).await
    }

    /// What is worth knowing, and needs nobody.
    pub fn notes(&self) -> Vec<String> {
        let sources = self.sources.iter().flat_map(|(name, source)| {
            source_notes(source).into_iter().map(move |note| format!("{name}: {note}"))
        });
        let clients = self
            .sinks
            .iter()
            .flat_map(|(name, sink)| sink.clients.iter().map(move |fetch| (name, fetch)))
            .map(|(name, fetch)| {
                let verb = if fetch.is_overdue(self.time) {
                    "has stopped asking: it last fetched it"
                } else {
                    "last fetched it"
                };
                format!("{name}: {} {verb} {}", fetch.client, ago(Some(fetch.last), self.time))
            });
        self.clock.clone().into_iter().chain(sources).chain(clients).collect()
    }

    /// The status of a config that has never run.
    pub fn without_store(setup: &Setup, time: Time) -> Self {
        let problems = vec![format!(
            "nothing has run in {} yet; start with `iocsync once` or `iocsync run`",
            setup.state_dir.display()
        )];
        Self {
            time,
            problems,
            daemon: None,
            credits: None,
            sources: BTreeMap::new(),
            sinks: BTreeMap::new(),
            server_time: time,
            clock: None,
        }
    }

    fn gather(setup: &Setup, store: &Reader<'_>, meter: &Meter, time: Time) -> Result<Self> {
        let (account, credits) = meter.credits(store)?;
        let clock = account.clock_warning();
        let summary = (!account.key_digest.is_empty() && setup.has_api).then_some(Credits {
            tier: account.tier,
            allowance: if let DailyLimit::Daily(credits) = credits.plan.allowance {
                Some(credits)
            } else {
                None
            },
            available: credits.available,
            spent_today: credits.spent,
            resets_at: credits.reset.floor(crate::model::MINUTE),
            pack_balance: account.pack_balance,
        });
        let daemon = lock::holder(&setup.state_dir).filter(Holder::is_daemon);
        let refused_edit = store.config_error()?.filter(|_| daemon.is_some());
        let problems = refused_edit
            .map(|error| format!("the daemon refused an edit, and runs on the old settings: {error}"))
            .into_iter()
            .collect();
        let mut status = Self {
            time,
            problems,
            daemon,
            credits: summary,
            sources: BTreeMap::new(),
            sinks: BTreeMap::new(),
            server_time: credits.now,
            clock,
        };

        for stored in store.sources()? {
            if setup.sources.contains_key(&stored.name) || stored.hold.is_some() {
                status.add_source(setup, store, stored, &credits)?;
            }
        }
        for name in setup.sinks.keys() {
            status.add_sink(setup, store, name)?;
        }
        Ok(status)
    }

    fn add_source(
        &mut self,
        setup: &Setup,
        store: &Reader<'_>,
        stored: StoredSource,
        credits: &CreditBudget,
    ) -> Result<()> {
        let StoredSource { name, kind, hold, status } = stored;
        let (settings, interval) = (setup.sources.get(&name), credits.interval(&name));
        let planned = credits.plan.slots.get(&name).map_or(interval, |slot| slot.interval);
        let hold = hold.map(|hold| {
            let Hold { since, removals, additions, .. } = hold;
            HoldSummary { since, removals, additions, summary: hold.to_string() }
        });
        let report = SourceHealth {
            kind,
            configured: settings.is_some(),
            next_poll: settings.map(|settings| source::next_poll(settings, &status, interval, credits.now).0),
            interval_seconds: planned.as_secs(),
            last_success: status.last_success,
            newest_record: status.newest_record,
            error: status.error.filter(|_| settings.is_some()),
            parked: status.parked,
            waiting_for_credits: status.waiting_until.is_some(),
            hold,
            gaps: store.gaps(&name)?,
            backlog: status.backlog,
            rejected_rows: status.rejected,
            rejected_samples: store.rejects(&name)?,
        };

        let mut problem = |text: String| self.problems.push(format!("source {name}: {text}"));
        match (&report.error, report.next_poll) {
            (Some(error), _) => problem(error.clone()),
            (None, Some(due)) if credits.now.since(due) > planned.max(HOUR) => {
                problem(format!(
                    "stale, last polled {}; is the daemon or its timer running?",
                    ago(report.last_success, credits.now)
                ));
            }
            _ => {}
        }
        if let Some(hold) = &report.hold {
            problem(format!("holding {}; review with `iocsync approve {name} --dry-run`", hold.summary));
        }
        for recorded in report.gaps.iter().filter(|recorded| !recorded.acknowledged) {
            problem(format!("gap from {}; acknowledge with `iocsync approve {name}`", recorded.gap));
        }
        self.sources.insert(name, report);
        Ok(())
    }

    fn add_sink(&mut self, setup: &Setup, store: &Reader<'_>, name: &str) -> Result<()> {
        let Some(stored) = store.sink(name)? else { return Ok(()) };
        let (lag, lag_since) =
            stored.position.map(|position| store.lag(position)).transpose()?.unwrap_or_default();
        let is_list = stored.position.is_none() && setup.sinks[name].stream_filter().is_none();
        let published: Option<Published> = if is_list { store.checkpoint(name)? } else { None };
        let list = published.map(|list| ListSummary {
            generation: list.generation,
            changed: list.time,
            counts: Counts { cut_from: None, ..list.counts },
        });
        let report = SinkHealth {
            kind: stored.kind,
            lag,
            lag_since,
            refused: store.refusal_count(name)?,
            status: stored.status,
            clients: store.fetches(name)?,
            list,
        };

        let mut problem = |text: String| self.problems.push(format!("sink {name}: {text}"));
        match (&report.status.error, lag_since) {
            (Some(error), _) => problem(error.clone()),
            (None, Some(since))
                if self.time.since(since.max(report.status.last_success.unwrap_or(since))) > HOUR =>
            {
                problem(format!(
                    "{} behind, the oldest from {}",
                    count(lag, "change"),
                    ago(Some(since), self.time)
                ));
            }
            _ => {}
        }
        if report.refused > 0 {
            problem(format!(
                "{} set aside; see `iocsync replay {name} --refused --list`",
                count(report.refused, "refused event")
            ));
        }
        self.sinks.insert(name.into(), report);
        Ok(())
    }
}

impl Credits {
    pub fn summary(&self) -> String {
        let tier = self.tier.as_ref().map(|tier| format!("{tier} key, ")).unwrap_or_default();
        match (self.available, self.allowance) {
            (Some(available), Some(allowance)) => {
                format!("{tier}{available} of {allowance} left until {}", self.resets_at.with_seconds())
            }
            _ => format!("{tier}{} spent today, no daily limit known", self.spent_today),
        }
    }
}

impl SourceHealth {
    /// In a word or two.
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
}

impl SinkHealth {
    pub fn state(&self) -> &'static str {
        match &self.status {
            SinkStatus { paused: true, .. } => "paused",
            SinkStatus { error: Some(_), .. } => "failing",
            _ => "ok",
        }
    }

    pub fn summary(&self) -> String {
        match (&self.list, self.lag) {
            (Some(list), _) => list.counts.to_string(),
            (None, _) if self.kind == "blocklist" => "not published yet".into(),
            (None, 0) => "up to date".into(),
            (None, lag) => format!("{} behind", count(lag, "change")),
        }
    }
}

/// Such as `5m ago`, `in 2h` or `never`.
pub fn ago(time: Option<Time>, now: Time) -> String {
    let whole_seconds = |length: std::time::Duration| human(std::time::Duration::from_secs(length.as_secs()));
    match time {
        None => "never".into(),
        Some(time) if time.since(now).as_secs() > 2 => format!("in {}", whole_seconds(time.since(now))),
        Some(time) => format!("{} ago", whole_seconds(now.since(time))),
    }
}

fn source_notes(source: &SourceHealth) -> Vec<String> {
    let mut notes: Vec<String> = source
        .gaps
        .iter()
        .filter(|gap| gap.acknowledged)
        .map(|recorded| format!("gap from {}", recorded.gap))
        .collect();
    if let Some(range) = source.backlog.iter().map(|backlog| backlog.range).reduce(|a, b| a.union(b)) {
        let rows = source
            .backlog
            .iter()
            .filter_map(|backlog| backlog.rows)
            .max()
            .map(|rows| format!(" of {} or more", count(rows, "row")));
        notes.push(format!(
            "backlog{} from {range}, to be fetched as credits allow",
            rows.unwrap_or_default()
        ));
    }
    if let Some(sample) = source.rejected_samples.first().filter(|_| source.rejected_rows > 0) {
        notes.push(format!(
            "{} rejected in the last poll, such as {} ({})",
            count(source.rejected_rows, "row"),
            sample.sample,
            sample.reason
        ));
    }
    notes
}
