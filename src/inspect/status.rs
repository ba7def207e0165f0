//! Gathers the overall status: the problems, the credits, and the health of each source and sink.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use serde::{Serialize, Serializer};

use super::own_problems::store_problem;
use super::{ConfigSummary, LogHealth, Problem, Setup, SinkHealth, SourceHealth};
use crate::model::{Clearance, MINUTE, Operator, ProblemKind, Subject, Time, format_duration};

use crate::protect::BY_HAND;
use crate::schedule::{Account, CreditBudget, DailyLimit};
use crate::store::lock::{self, Holder};
use crate::store::sightings::SetAside;
use crate::store::{Pause, Reader, Store, UpgradePending};
use crate::sys::sha256;

/// A time less than this far ahead is shown as `0s ago`, since clocks differ slightly.
pub(super) const CLOCK_TOLERANCE: Duration = Duration::from_secs(3);

const LISTS_STAY: &str = "any lists stay in force as they are";

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Status {
    pub time: Time,
    #[serde(flatten, serialize_with = "serialize_problems")]
    #[cfg_attr(test, schemars(with = "Problems"))]
    pub problems: Vec<Problem>,
    /// How many allowances are in force.
    pub allowances: usize,
    /// How many blocks are in force.
    pub blocks: usize,
    /// One sentence for each output that a sink has left behind.
    pub left_behind: Vec<String>,
    pub daemon: Option<Holder>,
    /// An approval of `protect` can give this, to show what was reviewed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protection_review_token: Option<String>,
    pub credits: Option<Credits>,
    pub sources: BTreeMap<String, SourceHealth>,
    pub sinks: BTreeMap<String, SinkHealth>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub logs: BTreeMap<String, LogHealth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub damaged_sightings: Option<SetAside>,
    /// The time on the API server's clock. The times in `sources` use that clock.
    #[serde(skip)]
    pub server_time: Time,
    #[serde(rename = "clock", skip_serializing_if = "Option::is_none")]
    pub clock_warning: Option<String>,
}

/// The one verdict on an install.
#[derive(Clone, Copy)]
pub enum Condition {
    /// The only problem is that a first sync has not finished.
    Starting,
    NeedsAttention,
    Paused,
    LeftBehind,
    Well,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Problems<'a> {
    /// A line for each problem. This is empty if nothing needs attention.
    problems: Vec<String>,
    problem_details: &'a [Problem],
}

fn serialize_problems<S: Serializer>(problems: &[Problem], serializer: S) -> Result<S::Ok, S::Error> {
    Problems { problems: problems.iter().map(ToString::to_string).collect(), problem_details: problems }
        .serialize(serializer)
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
        let folder = setup.state_dir.display();
        let text = format!("nothing has run in {folder} yet; start with `iocsync once` or `iocsync run`");
        let problem = Problem::new(ProblemKind::NoStore, text).meanwhile(LISTS_STAY).action("start iocsync");
        status.problems.push(problem);
        status
    }

    /// Returns the status of a store that cannot be read until another process has upgraded it.
    pub fn before_upgrade(pending: &UpgradePending, time: Time) -> Self {
        let mut status = Self::empty(time);
        let problem = Problem::new(ProblemKind::NoStore, pending.to_string());
        status.problems.push(problem.meanwhile(LISTS_STAY).action("let the upgrade finish"));
        status.daemon = Some(pending.holder.clone()).filter(Holder::is_daemon);
        status
    }

    /// Returns the status of a store that cannot be read, if the cause is known. This blocks.
    pub fn of_broken_store(setup: &Setup, time: Time) -> Option<Self> {
        let daemon = lock::holder(&setup.state_dir).filter(Holder::is_daemon);
        Some(Self { problems: vec![store_problem(setup)?], daemon, ..Self::empty(time) })
    }

    pub fn condition(&self) -> Condition {
        let awaits_first_poll = self.sources.values().any(|source| source.last_success.is_none());
        if awaits_first_poll
            && !self.problems.is_empty()
            && self.problems.iter().all(|problem| problem.kind == ProblemKind::Waiting)
        {
            Condition::Starting
        } else if !self.problems.is_empty() {
            Condition::NeedsAttention
        } else if !self.paused().is_empty() {
            Condition::Paused
        } else if !self.left_behind.is_empty() {
            Condition::LeftBehind
        } else {
            Condition::Well
        }
    }

    /// Returns the condition as a few words.
    pub fn headline(&self) -> String {
        match self.condition() {
            Condition::Starting => "Waiting for the first sync".into(),
            Condition::NeedsAttention => "Needs attention".into(),
            Condition::Paused => {
                format!("Nothing is wrong, but these are paused: {}", self.paused().join(", "))
            }
            Condition::LeftBehind => "Nothing is wrong, but a sink has left something behind".into(),
            Condition::Well => "All is well".into(),
        }
    }

    fn paused(&self) -> Vec<&str> {
        let sources = self.sources.iter().filter(|(_, source)| source.pause.is_some()).map(|(name, _)| name);
        let sinks = self.sinks.iter().filter(|(_, sink)| sink.pause.is_some()).map(|(name, _)| name);
        sources.chain(sinks).map(String::as_str).collect()
    }

    /// Returns the problems that an approval of `target` ends. Those of a sink include what is held for its sake, and
    /// those of protection include what its sources hold.
    pub fn approvable(&self, target: &Subject) -> impl Iterator<Item = &Problem> {
        self.problems.iter().filter(move |problem| {
            let is_covered = match (target, &problem.subject, &problem.hold) {
                (Subject::Sink(sink), Some(Subject::Source(_)), Some(hold)) => {
                    hold.reason.sinks().contains(sink)
                }
                (Subject::Protection, Some(Subject::Source(name)), Some(_)) => {
                    self.sources.get(name).is_some_and(|source| source.protects)
                }
                (Subject::Protection, Some(subject), _) => subject.is_protection(),
                (_, subject, _) => subject.as_ref() == Some(target),
            };
            is_covered && problem.is_approvable()
        })
    }

    /// Returns a digest of what an approval of `target` would do, if that is anything.
    pub fn review_token(&self, target: &Subject) -> Option<String> {
        let describe = |problem: &Problem| {
            let proposal = problem.hold.as_ref().map(|hold| (&hold.proposal.edit, &hold.proposal.digest));
            serde_json::json!([problem.title(), proposal]).to_string()
        };
        let text: String = self.approvable(target).map(describe).collect();
        (!text.is_empty()).then(|| format!("{:.16}", sha256(text.as_bytes())))
    }

    /// Returns the problems of `subject`. If it has one to approve, they include all that its approval would end.
    pub fn problems_of(&self, subject: &Subject) -> Vec<Problem> {
        let is_own = |problem: &&Problem| match &problem.subject {
            Some(found) if subject.is_protection() => found.is_protection(),
            found => found.as_ref() == Some(subject),
        };
        let mut problems =
            Vec::from_iter(self.problems.iter().flat_map(Problem::each_part).filter(is_own).cloned());
        if problems.iter().any(Problem::is_approvable) {
            problems.extend(self.approvable(subject).filter(|problem| !is_own(problem)).cloned());
        }
        problems
    }

    /// Leaves out who paused what and why, for a reader who may not see the audit trail.
    pub fn without_operators(mut self) -> Self {
        let of_sources = self.sources.values_mut().map(|source| &mut source.pause);
        for pause in of_sources.chain(self.sinks.values_mut().map(|sink| &mut sink.pause)).flatten() {
            pause.by = Operator::default();
        }
        self
    }

    /// Leaves out the quoted rows and reasons that may be marked, or be another customer's.
    pub fn permitted_by(mut self, clearance: &Clearance, setup: &Setup) -> Self {
        if !clearance.sees_marked {
            self.problems.iter_mut().for_each(|problem| problem.sample.clear());
            for list in self.sinks.values_mut().filter_map(|sink| sink.list.as_mut()) {
                for (reason, number) in std::mem::take(&mut list.counts.protected) {
                    let reason = if reason.starts_with(BY_HAND) { BY_HAND.into() } else { reason };
                    *list.counts.protected.entry(reason).or_default() += number;
                }
            }
        }
        for (name, health) in &mut self.sources {
            // Nothing says whose source it was, once it has left the config.
            let is_theirs = setup.sources.get(name).map_or(clearance.customers.is_none(), |source| {
                clearance.permits(None, source.plugin.customer())
            });
            if !(clearance.sees_marked && is_theirs) {
                health.rejected_samples.clear();
                health.unreadable_field = None;
            }
        }
        self
    }

    /// Returns the warnings and facts that do not count as problems.
    pub fn notes(&self) -> Vec<String> {
        [self.describe_pauses(), self.notes_without_pauses()].concat()
    }

    pub fn describe_pauses(&self) -> Vec<String> {
        let sources = self.sources.iter().map(|(name, source)| (name, name, &source.pause));
        let sinks = self.sinks.iter().map(|(name, sink)| (name, &sink.target, &sink.pause));
        let describe = |(name, target, pause): (&String, &String, &Option<Pause>)| {
            Some(format!("{name}: {}", describe_pause(pause.as_ref()?, target, self.time)))
        };
        sources.chain(sinks).filter_map(describe).collect()
    }

    pub fn notes_without_pauses(&self) -> Vec<String> {
        let mut notes = self.left_behind.clone();
        if let Some(warning) = &self.clock_warning {
            notes.push(warning.clone());
        }
        if let Some(SetAside { path, time }) = &self.damaged_sightings {
            notes.push(format!(
                "the sightings were found damaged {}, and began afresh; the old ones are in {} for a week",
                relative_time(Some(*time), self.time),
                path.display()
            ));
        }
        for (name, source) in &self.sources {
            notes.extend(source.notes().iter().map(|note| format!("{name}: {note}")));
        }
        for (name, sink) in &self.sinks {
            notes.extend(sink.notes(self.time).iter().map(|note| format!("{name}: {note}")));
        }
        for (name, log) in &self.logs {
            notes.extend(log.notes().iter().map(|note| format!("log {name}: {note}")));
        }
        notes
    }

    fn empty(time: Time) -> Self {
        Self {
            time,
            problems: Vec::new(),
            allowances: 0,
            blocks: 0,
            left_behind: Vec::new(),
            daemon: None,
            protection_review_token: None,
            credits: None,
            sources: BTreeMap::new(),
            sinks: BTreeMap::new(),
            logs: BTreeMap::new(),
            damaged_sightings: None,
            server_time: time,
            clock_warning: None,
        }
    }

    /// This blocks.
    pub fn gather(setup: &Setup, store: &Reader<'_>, time: Time) -> Result<Self> {
        let (account, budget) = setup.api_needs.credits(&store.ledger(), time)?;
        let mut status = Self::empty(time);
        status.server_time = budget.now;
        status.clock_warning = account.clock_warning();
        let has_used_key = !account.key_digest.is_empty();
        if has_used_key && setup.has_api {
            status.credits = Some(Credits::new(account, &budget));
        }
        status.daemon = lock::holder(&setup.state_dir).filter(Holder::is_daemon);
        status.allowances = store.allowances().in_force_anywhere(time)?.len();
        status.blocks = store.blocks().in_force(time)?.len();
        let left_behind = store.config_summary::<ConfigSummary>()?.unwrap_or_default().left_behind;
        status.left_behind = left_behind
            .iter()
            .filter(|output| output.may_be_enforced(time))
            .map(ToString::to_string)
            .collect();

        status.add_own_problems(setup, store)?;
        status.add_sources(setup, store, &budget)?;
        status.add_sinks(setup, store)?;
        for (name, log) in LogHealth::read_all(setup, time) {
            status.add_problems(&Subject::Log(name.clone()), log.problem(time));
            status.logs.insert(name, log);
        }
        status.damaged_sightings = SetAside::find(&setup.state_dir);
        status.problems = Problem::group(std::mem::take(&mut status.problems));
        status.protection_review_token = status.review_token(&Subject::Protection);
        let known = store.known_problems()?;
        for problem in status.problems.iter_mut().filter(|problem| problem.since.is_none()) {
            problem.since =
                known.iter().find(|known| known.key == problem.key()).map(|known| known.health.since);
        }
        Ok(status)
    }

    fn add_sources(&mut self, setup: &Setup, store: &Reader<'_>, budget: &CreditBudget) -> Result<()> {
        for stored in store.sources()? {
            let name = stored.name.clone();
            let health = SourceHealth::read(store, stored, setup, budget, self.time)?;
            // A source that has left the config is shown for as long as it has a hold.
            if !health.configured && health.hold.is_none() {
                continue;
            }
            self.add_problems(&Subject::Source(name.clone()), health.problems(&name, self.time, budget.now));
            self.sources.insert(name, health);
        }
        for name in setup.sources.keys() {
            if !self.sources.contains_key(name) {
                self.add_problems(&Subject::Source(name.clone()), [SourceHealth::first_sync_problem()]);
            }
        }
        if self.sources.values().any(|source| source.is_short_of_credits) {
            let text = format!(
                "the key's credits are all but used up, although iocsync has spent only {} today",
                budget.spent
            );
            let reset = budget.reset.floor(MINUTE).to_rfc3339_seconds();
            let problem = Problem::new(ProblemKind::CreditsUsedUp, text)
                .meanwhile(&format!("polls are slowed until {reset}, and the sinks keep what they have"))
                .action("find what else uses the key, or give iocsync a key of its own");
            self.problems.push(problem);
        }
        Ok(())
    }

    fn add_sinks(&mut self, setup: &Setup, store: &Reader<'_>) -> Result<()> {
        for (name, settings) in setup.sinks.iter() {
            let subject = Subject::Sink(name.clone());
            let Some(health) = SinkHealth::read(store, name, settings, setup, self.time)? else {
                let problem = Problem::new(ProblemKind::Waiting, "it is new, and has not run yet")
                    .meanwhile("it has been given nothing")
                    .action("wait for the daemon, or run `iocsync once`");
                self.add_problems(&subject, [problem]);
                continue;
            };
            self.add_problems(&subject, health.problems(name, self.time));
            self.sinks.insert(name.clone(), health);
        }
        Ok(())
    }

    pub(super) fn add_problems(&mut self, subject: &Subject, problems: impl IntoIterator<Item = Problem>) {
        let with_subject = |problem| Problem { subject: Some(subject.clone()), ..problem };
        self.problems.extend(problems.into_iter().map(with_subject));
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

/// `target` is how `resume` names what is paused.
pub fn describe_pause(pause: &Pause, target: &str, now: Time) -> String {
    let user = pause.by.user.as_deref().unwrap_or("someone");
    let reason = pause.by.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
    format!(
        "paused by {user} {}{reason}; `iocsync resume {target}` ends that",
        relative_time(Some(pause.since), now)
    )
}

/// Describes a time relative to `now`, such as `5m ago`, `in 2h` or `never`.
pub fn relative_time(time: Option<Time>, now: Time) -> String {
    let Some(time) = time else { return "never".into() };
    let seconds_ahead = time.since(now).as_secs();
    if seconds_ahead >= CLOCK_TOLERANCE.as_secs() {
        return format!("in {}", format_duration(Duration::from_secs(seconds_ahead)));
    }
    let seconds_ago = now.since(time).as_secs();
    format!("{} ago", format_duration(Duration::from_secs(seconds_ago)))
}
