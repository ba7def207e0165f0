//! Reads the health of one source: its polls, hold, gaps, backlog and rejected rows.

use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::status::CLOCK_TOLERANCE;
use super::uptake::Uptake;
use super::{Evidence, HoldSummary, Problem, Setup, State, relative_time};
use crate::model::{Backlog, Chosen, HOUR, Kind, ProblemKind, Range, RejectedRow, Time};
use crate::policy::hold::Hold;
use crate::schedule::CreditBudget;
use crate::source;
use crate::source::Type;
use crate::source::backfill::Progress;
use crate::store::{Pause, Reader, RecordedGap, Role, SourceControl, StoredSource};
use crate::sys::text::count;

/// A source is stale once its poll is overdue by its own interval, or by this long if the interval is shorter.
const MIN_STALE_AFTER: Duration = HOUR;

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct SourceHealth {
    #[serde(rename = "type")]
    pub kind: String,
    pub state: State,
    pub evidence: Evidence,
    #[serde(flatten)]
    pub uptake: Uptake,
    /// This is false for a source that has left the config and still has removals held.
    pub configured: bool,
    /// How many indicators or ranges the source lists. A source of other records has no such number.
    pub entries: Option<u64>,
    /// When its indicators last changed, by this machine's clock.
    pub last_change: Option<Time>,
    /// Whether the feed has gone unchanged for longer than `guard.frozen_after`.
    pub frozen: bool,
    pub pause: Option<Pause>,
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
    /// The dates of the stored reports that polls can no longer read again.
    pub out_of_reach: Option<Range>,
    /// When the addresses of a failing source expire, or did, by the clock that the polls are timed with.
    pub addresses_expire: Option<Time>,
    #[serde(skip)]
    addresses_have_expired: bool,
    pub rejected_rows: u64,
    pub rejected_samples: Vec<RejectedRow>,
    /// How many dates and confidences in the last poll could not be read, and one of them.
    pub unreadable_fields: u64,
    pub unreadable_field: Option<RejectedRow>,
    /// Why the feed lists nothing, if it has nothing to list.
    pub why_empty: Option<String>,
    pub protects: bool,
    /// Whether the source has `enforce = false`.
    pub trial: bool,
    #[serde(skip)]
    undecodable: Option<String>,

    /// Whether its polls have been slowed a great deal, because the key has fewer credits than were planned for.
    #[serde(skip)]
    pub(super) is_short_of_credits: bool,
    #[serde(skip)]
    failing_since: Option<Time>,
    #[serde(skip)]
    control: SourceControl,
    #[serde(skip)]
    stored_hold: Option<Hold>,
    /// The ranges of its unfinished backfills, as the operator wrote them.
    #[serde(skip)]
    unfinished_backfills: Vec<String>,
}

impl SourceHealth {
    /// `now` is by this machine's clock.
    pub(super) fn read(
        store: &Reader<'_>,
        stored: StoredSource,
        setup: &Setup,
        budget: &CreditBudget,
        now: Time,
    ) -> Result<Self> {
        let StoredSource { name, type_name, status } = stored;
        let settings = setup.sources.get(&name);
        let configured = settings.is_some();
        let source = store.source(&name);
        let control = source.control()?;
        let listed = source.listed()?;
        // The next reconcile drops a poll that was held under other settings.
        let is_edited = control.reads_other_than(settings.map_or("", |settings| &settings.reads));
        let hold = source.hold()?.filter(|hold| !is_edited || hold.old_name().is_some());
        let is_stopped = source.is_stopped()?;
        let gives_indicators =
            settings.is_none_or(|settings| settings.plugin.profile().kinds.contains(&Kind::Indicator));
        let protects = control.progress().is_some();
        let unchanged_since = listed.changed.max(control.registered);
        let frozen_after = setup.guard.frozen_after.0;
        let frozen = settings.is_some_and(|settings| settings.plugin.input().is_none())
            && listed.indicators > 0
            && !frozen_after.is_zero()
            && unchanged_since.is_some_and(|since| now.since(since) > frozen_after)
            && control.accepted_as_frozen < unchanged_since;
        let backfills = source.backfills::<Progress>()?.into_iter();
        let current_interval = budget.interval(&name);
        let planned_interval = budget.plan.slots.get(&name).map_or(current_interval, |slot| slot.interval);
        let is_short_of_credits = configured && !is_stopped && current_interval >= planned_interval * 2;
        let next_poll = settings
            .filter(|_| !is_stopped)
            .map(|settings| source::next_poll(settings, &status, current_interval, budget.now).at);
        let addresses_expire = settings.and_then(|settings| source::stale::expiry(settings, &status));
        let evidence = match (status.error.as_ref().filter(|_| configured), status.last_success) {
            (Some(error), _) => {
                Evidence::bad(if status.parked { State::Parked } else { State::Failing }, error)
            }
            (None, None) => Evidence::bad(State::NotPolledYet, "no poll has succeeded"),
            (None, Some(last)) => {
                let until_due = next_poll.map_or(Duration::MAX, |due| due.since(last));
                Evidence::good("polled", last)
                    .lasting(until_due.saturating_add(planned_interval.max(MIN_STALE_AFTER)), State::Stale)
            }
        };
        let is_database = type_name == Type::NetworkDatabase.to_string();
        let uptake = match control.role {
            Role::Enforcing if configured && (is_database || control.chosen.is_some()) => {
                Uptake::of_networks(&name, control.chosen.as_ref(), store, setup)?
            }
            Role::Enforcing if configured => Uptake::read(&name, listed.indicators, store, setup)?,
            _ => Uptake::default(),
        };
        let health = Self {
            state: evidence.state(budget.now),
            evidence,
            // Only a list has the key that can put it right.
            undecodable: status.undecodable.filter(|_| type_name == "list"),
            kind: type_name,
            configured,
            entries: if protects {
                Some(source.protection_entry_count()?)
            } else {
                uptake.ranges.or(gives_indicators.then_some(listed.indicators))
            },
            uptake,
            last_change: listed.changed,
            frozen,
            pause: control.pause.clone(),
            last_success: status.last_success,
            newest_record: status.newest_record,
            next_poll,
            interval_seconds: planned_interval.as_secs(),
            error: if configured { status.error } else { None },
            parked: status.parked,
            waiting_for_credits: status.waiting_until.is_some() || is_short_of_credits,
            hold: HoldSummary::of(hold.as_ref()),
            stored_hold: hold,
            gaps: source.gaps()?,
            backlog: status.backlog,
            out_of_reach: status.out_of_reach,
            addresses_expire,
            addresses_have_expired: status.addresses_have_expired,
            rejected_rows: status.rejected,
            rejected_samples: source.rejects()?,
            unreadable_fields: status.unreadable_fields,
            unreadable_field: status.unreadable_field,
            why_empty: status.why_empty,
            protects,
            trial: matches!(control.role, Role::Trial(_)),

            is_short_of_credits,
            failing_since: status.failing_since,
            control,
            unfinished_backfills: backfills
                .filter(|backfill| !backfill.done)
                .map(|backfill| backfill.request)
                .collect(),
        };
        Ok(Self { state: health.most_telling_state(), ..health })
    }

    /// Says when the next poll is. `server_now` is by the clock that the polls are timed with.
    pub fn describe_next_poll(&self, server_now: Time) -> String {
        match self.next_poll {
            Some(time) if time <= server_now + CLOCK_TOLERANCE => "due".into(),
            Some(time) => relative_time(Some(time), server_now),
            None => "-".into(),
        }
    }

    /// Returns the state that the evidence gives, unless there is more to say than that.
    fn most_telling_state(&self) -> State {
        match self {
            Self { configured: false, .. } => State::Unconfigured,
            Self { pause: Some(_), .. } => State::Paused,
            _ if self.awaits_rename() => State::Waiting,
            _ if self.state.is_down() => self.state,
            Self { hold: Some(_), .. } => State::Holding,
            Self { waiting_for_credits: true, .. } => State::WaitingForCredits,
            Self { state: State::Ok, frozen: true, .. } => State::Frozen,
            Self { state: State::Ok, trial: true, .. } => State::OnTrial,
            _ if self.uptake.is_unused => State::Unused,
            _ => self.state,
        }
    }

    /// `now` is by this machine's clock, and `server_now` by the one that the polls are timed with.
    pub(super) fn problems(&self, name: &str, now: Time, server_now: Time) -> Vec<Problem> {
        let local = |time: Time| now - server_now.since(time);
        let mut problems = Vec::new();
        if self.pause.is_none() && !self.awaits_rename() {
            problems.extend(self.polling_problem(name, server_now, local));
        }
        match &self.stored_hold {
            Some(hold) if self.awaits_rename() => problems.push(Problem::held(hold, name)),
            Some(hold) => {
                let (because, end) = if self.configured {
                    (
                        hold.reason.to_string(),
                        if hold.is_poll() { "the feed recovers" } else { "undo the edit" },
                    )
                } else {
                    ("the source has left the config".into(), "configure it again")
                };
                let problem = Problem {
                    text: format!("holding {}, because {because}", hold.proposal),
                    ends: hold
                        .ends
                        .filter(|_| self.pause.is_none() || !hold.is_poll())
                        .map(|ends| now + ends.since(server_now) - server_now.since(ends)),
                    ..Problem::held(hold, name).since(local(hold.since))
                };
                problems
                    .push(problem.meanwhile(&format!("{}, until you approve or {end}", self.what_holds())));
            }
            None => {}
        }
        if let Some(why) = self.uptake.kept_out.as_ref().filter(|_| self.uptake.is_unused) {
            let problem =
                Problem::new(ProblemKind::Unused, why).meanwhile("it is polled, and blocks nothing");
            problems.push(
                problem.action(
                    "change that filter or the source's own keys, or take the source out of the config",
                ),
            );
        }
        problems.extend(self.undecodable.as_deref().map(Problem::undecodable));
        for recorded in self.gaps.iter().filter(|recorded| !recorded.acknowledged) {
            let problem = Problem::new(ProblemKind::Gap, format!("gap from {}", recorded.gap))
                .meanwhile("polling goes on, but rows from that time may be missing")
                .action(format!("acknowledge with `iocsync approve {name}`"));
            problems.push(problem);
        }
        for range in &self.unfinished_backfills {
            let problem = Problem::new(
                ProblemKind::UnfinishedBackfill,
                format!("the backfill of {range} is unfinished"),
            )
            .meanwhile("polling goes on, and what the backfill has fetched is kept")
            .action(format!(
                "run the same `iocsync backfill` again, or give it up with `iocsync approve {name}`"
            ));
            problems.push(problem);
        }
        problems
    }

    /// Returns the countries and networks of a `networks` source.
    pub fn chosen(&self) -> Option<&Chosen> {
        self.control.chosen.as_ref()
    }

    fn awaits_rename(&self) -> bool {
        self.stored_hold.as_ref().and_then(Hold::old_name).is_some()
    }

    fn polling_problem(&self, name: &str, server_now: Time, local: impl Fn(Time) -> Time) -> Option<Problem> {
        let problem = if let Some(error) = &self.error {
            let action = if self.parked {
                "check the key and its plan with `iocsync check --online`"
            } else {
                "check the feed and the way to it; iocsync keeps trying"
            };
            let problem =
                Problem::new(ProblemKind::Failing, error).since(self.failing_since.map(local)).action(action);
            return Some(self.with_expiry(problem, server_now));
        } else if self.evidence.state(server_now) == State::Stale {
            let last_polled = relative_time(self.last_success, server_now);
            Problem::new(ProblemKind::Stale, format!("stale, last polled {last_polled}"))
                .since(self.next_poll.map(local))
                .action("is the daemon or its timer running?")
        } else if self.configured && self.last_success.is_none() {
            return Some(Self::first_sync_problem().since(self.control.registered));
        } else if self.frozen && self.hold.is_none() {
            Problem::new(ProblemKind::Frozen, "frozen: its polls succeed, but its feed no longer changes")
                .since(self.last_change.or(self.control.registered))
                .action(format!(
                    "check that the publisher still updates it, or accept it with `iocsync approve {name}`"
                ))
        } else {
            return None;
        };
        Some(problem.meanwhile(self.what_holds()))
    }

    /// Says what `max_stale` does to a failing source. Each stage is a kind of its own, so that it makes a health event.
    fn with_expiry(&self, problem: Problem, server_now: Time) -> Problem {
        if self.addresses_have_expired {
            let text = format!(
                "its addresses have expired, because it has had no good poll for longer than `max_stale`: {}",
                problem.text
            );
            return Problem { kind: ProblemKind::Expired, text, ..problem }
                .meanwhile("the sinks keep only its other values, until a poll succeeds");
        }
        let Some(expiry) = self.addresses_expire else { return problem.meanwhile(self.what_holds()) };
        let is_near = self.last_success.is_some_and(|last| server_now.since(last) > expiry.since(server_now));
        let kind = if is_near { ProblemKind::Expiring } else { problem.kind };
        let when = expiry.to_rfc3339_seconds();
        Problem { kind, ..problem }
            .meanwhile(&format!("{}, but its addresses expire at {when} (`max_stale`)", self.what_holds()))
    }

    fn what_holds(&self) -> &'static str {
        match self.control.progress() {
            None => "the sinks keep what the source listed before",
            Some(progress) if progress.revision > 0 => "its old entries stay protected",
            Some(progress) if progress.is_waived => "the lists are published without its protection",
            Some(_) => "a list that has never been published waits for its protection",
        }
    }

    pub(super) fn first_sync_problem() -> Problem {
        Problem::new(ProblemKind::Waiting, "waiting for the first sync")
            .meanwhile("the sinks have at most what a backfill has fetched from it")
            .action("wait for the daemon, or run `iocsync once`")
    }

    pub fn notes(&self) -> Vec<String> {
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
        notes.extend(self.out_of_reach.map(|range| {
            format!("gap in updates: its stored records from {range} are too old for its polls to read again")
        }));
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
        if let Some(RejectedRow { reason, sample }) = &self.unreadable_field {
            let fields = count(self.unreadable_fields, "field");
            notes.push(format!("{fields} could not be read in the last poll, such as {sample} ({reason})"));
        }
        notes.extend(self.why_empty.as_ref().map(|why| format!("its feed is empty: {why}")));
        notes
    }
}
