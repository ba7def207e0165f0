//! Gathers the overall status: the problems, the credits, and the health of each source and sink.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::{Setup, SinkHealth, SourceHealth};
use crate::model::{MINUTE, Time, format_duration};
use crate::schedule::{Account, CreditBudget, DailyLimit};
use crate::store::lock::{self, Holder};
use crate::store::{Reader, Store, UpgradePending};

/// A time up to this many seconds ahead is shown as `0s ago`, since clocks differ slightly.
const CLOCK_TOLERANCE_SECONDS: u64 = 2;

#[derive(Debug, Serialize)]
pub struct Status {
    pub time: Time,
    /// Each problem needs the operator, and says what to do.
    pub problems: Vec<String>,
    pub daemon: Option<Holder>,
    pub credits: Option<Credits>,
    pub sources: BTreeMap<String, SourceHealth>,
    pub sinks: BTreeMap<String, SinkHealth>,
    /// The time on the API server's clock. The times in `sources` use that clock.
    #[serde(skip)]
    pub server_time: Time,
    #[serde(rename = "clock", skip_serializing_if = "Option::is_none")]
    pub clock_warning: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Credits {
    pub tier: Option<String>,
    /// The credits that may be spent in a day. This is `None` if there is no limit.
    #[serde(rename = "allowance")]
    pub daily_limit: Option<u32>,
    /// The credits that are left today. This is `None` if there is no limit.
    pub available: Option<u32>,
    pub spent_today: u32,
    pub resets_at: Time,
    pub pack_balance: Option<u32>,
}

impl Status {
    pub async fn read(setup: &Arc<Setup>, store: &Store, now: Time) -> Result<Self> {
        let setup = setup.clone();
        store.read(move |store| Self::gather(&setup, store, now)).await
    }

    /// Returns the status of a config that has never run.
    pub fn without_store(setup: &Setup, time: Time) -> Self {
        let mut status = Self::empty(time);
        status.problems.push(format!(
            "nothing has run in {} yet; start with `iocsync once` or `iocsync run`",
            setup.state_dir.display()
        ));
        status
    }

    /// Returns the status of a store that cannot be read until another process has upgraded it.
    pub fn before_upgrade(pending: &UpgradePending, time: Time) -> Self {
        let mut status = Self::empty(time);
        status.problems.push(pending.to_string());
        status.daemon = Some(pending.holder.clone()).filter(Holder::is_daemon);
        status
    }

    /// Returns facts that are worth knowing but need no action.
    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(warning) = &self.clock_warning {
            notes.push(warning.clone());
        }
        for (name, source) in &self.sources {
            notes.extend(source.notes().iter().map(|note| format!("{name}: {note}")));
        }
        for (name, sink) in &self.sinks {
            notes.extend(sink.notes(self.time).iter().map(|note| format!("{name}: {note}")));
        }
        notes
    }

    fn empty(time: Time) -> Self {
        Self {
            time,
            problems: Vec::new(),
            daemon: None,
            credits: None,
            sources: BTreeMap::new(),
            sinks: BTreeMap::new(),
            server_time: time,
            clock_warning: None,
        }
    }

    fn gather(setup: &Setup, store: &Reader<'_>, time: Time) -> Result<Self> {
        let (account, budget) = setup.api_needs.credits(&store.ledger(), time)?;
        let mut status = Self::empty(time);
        status.server_time = budget.now;
        status.clock_warning = account.clock_warning();
        let has_used_key = !account.key_digest.is_empty();
        if has_used_key && setup.has_api {
            status.credits = Some(Credits::new(account, &budget));
        }
        status.daemon = lock::holder(&setup.state_dir).filter(Holder::is_daemon);
        if let Some(error) = store.config_error()?
            && status.daemon.is_some()
        {
            status
                .problems
                .push(format!("the daemon refused an edit, and runs on the old settings: {error}"));
        }
        status.add_sources(setup, store, &budget)?;
        status.add_sinks(setup, store)?;
        Ok(status)
    }

    fn add_sources(&mut self, setup: &Setup, store: &Reader<'_>, budget: &CreditBudget) -> Result<()> {
        for stored in store.sources()? {
            let name = stored.name.clone();
            let settings = setup.sources.get(&name);
            // A source that has left the config is shown for as long as it has a hold.
            if settings.is_none() && stored.hold.is_none() {
                continue;
            }
            let health = SourceHealth::read(store, stored, settings, budget)?;
            for problem in health.problems(&name, budget.now) {
                self.problems.push(format!("source {name}: {problem}"));
            }
            self.sources.insert(name, health);
        }
        Ok(())
    }

    fn add_sinks(&mut self, setup: &Setup, store: &Reader<'_>) -> Result<()> {
        for (name, settings) in &setup.sinks {
            let Some(health) = SinkHealth::read(store, name, settings)? else { continue };
            for problem in health.problems(name, self.time) {
                self.problems.push(format!("sink {name}: {problem}"));
            }
            self.sinks.insert(name.clone(), health);
        }
        Ok(())
    }
}

impl Credits {
    fn new(account: Account, budget: &CreditBudget) -> Self {
        let daily_limit = match budget.plan.allowance {
            DailyLimit::Daily(credits) => Some(credits),
            _ => None,
        };
        Self {
            tier: account.tier,
            daily_limit,
            available: budget.available,
            spent_today: budget.spent,
            resets_at: budget.reset.floor(MINUTE),
            pack_balance: account.pack_balance,
        }
    }

    pub fn summary(&self) -> String {
        let tier = self.tier.as_ref().map(|tier| format!("{tier} key, ")).unwrap_or_default();
        match (self.available, self.daily_limit) {
            (Some(available), Some(limit)) => {
                format!("{tier}{available} of {limit} left until {}", self.resets_at.to_rfc3339_seconds())
            }
            _ => format!("{tier}{} spent today, no daily limit known", self.spent_today),
        }
    }
}

/// Describes a time relative to `now`, such as `5m ago`, `in 2h` or `never`.
pub fn relative_time(time: Option<Time>, now: Time) -> String {
    let Some(time) = time else { return "never".into() };
    let seconds_ahead = time.since(now).as_secs();
    if seconds_ahead > CLOCK_TOLERANCE_SECONDS {
        return format!("in {}", format_duration(Duration::from_secs(seconds_ahead)));
    }
    let seconds_ago = now.since(time).as_secs();
    format!("{} ago", format_duration(Duration::from_secs(seconds_ago)))
}
