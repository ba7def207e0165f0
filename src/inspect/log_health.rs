//! Reads how the following of each configured log is going.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Evidence, Problem, Setup, State};
use crate::model::{ProblemKind, Time};
use crate::store::sightings::{Database, LogStatus};
use crate::sys::text::count;

/// A few lines with no value are ordinary, as when a program starts.
const MIN_LINES_TO_JUDGE: u64 = 20;

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LogHealth {
    pub state: State,
    pub evidence: Evidence,
    #[serde(flatten)]
    pub status: LogStatus,
}

impl LogHealth {
    /// If the database cannot be read, that is each log's error. This blocks.
    pub fn read_all(setup: &Setup, now: Time) -> BTreeMap<String, Self> {
        if setup.logs.is_empty() {
            return BTreeMap::new();
        }
        let statuses = Database::read_if_any(&setup.state_dir, |activity| activity.log_statuses());
        let status_of = |name| match &statuses {
            Ok(statuses) => statuses.as_ref().and_then(|all| all.get(name)).cloned().unwrap_or_default(),
            Err(error) => LogStatus { error: Some(format!("{error:#}")), ..LogStatus::default() },
        };
        setup.logs.keys().map(|name| (name.clone(), Self::new(status_of(name), now))).collect()
    }

    fn new(status: LogStatus, now: Time) -> Self {
        let LogStatus { lines, unrecognised_lines, rhythm, .. } = status;
        // An earlier release noted only the last line of any kind.
        let last_understood =
            rhythm.last_understood.or(status.last_line.filter(|_| lines > unrecognised_lines * 2));
        let evidence = match (&status.error, last_understood) {
            (Some(error), _) => Evidence::bad(State::Failing, error),
            (None, Some(last)) => Evidence::good("its last line that was understood came", last)
                .lasting(rhythm.limit(), State::Silent),
            (None, None) if lines >= MIN_LINES_TO_JUDGE => {
                let share = match lines - unrecognised_lines {
                    0 => "none".into(),
                    some => format!("only {some}"),
                };
                Evidence::bad(State::NotUnderstood, format!("{share} of its {lines} lines was understood"))
            }
            (None, None) => {
                let is_overdue = rhythm.followed_since.is_some_and(|since| now.since(since) > rhythm.limit());
                Evidence::bad(
                    if is_overdue { State::Silent } else { State::NoLineYet },
                    "no line has been understood",
                )
            }
        };
        Self { state: evidence.state(now), evidence, status }
    }

    pub(super) fn problem(&self, now: Time) -> Option<Problem> {
        let seen = self.evidence.describe(now);
        let problem = match self.state {
            State::Failing => Problem::new(ProblemKind::LogFailing, seen)
                .action("check that iocsync's user may read or receive it"),
            State::NotUnderstood => {
                Problem::new(ProblemKind::LogFailing, seen).action("try a sample with `iocsync match`")
            }
            State::Silent => Problem::new(ProblemKind::Silent, format!("silent: {seen}"))
                .action("check that it is still written, and in the same format"),
            _ => return None,
        };
        Some(problem.meanwhile("the contacts in the unread lines are missed, and polls and lists go on"))
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let status = &self.status;
        let losses = [
            (status.dropped_lines, "dropped", "line", "for being too long, cut short or too many"),
            (
                status.protected_contacts,
                "left out",
                "contact",
                "with listed values that are protected or allowed",
            ),
            (status.refused, "refused", "attempt", "to send, by `allow_from` or the limit on connections"),
            (status.invalid_clients, "left out", "client", "for being neither an address nor a name"),
            (status.evicted_contacts, "forgot", "contact", "early, to stay within `max_size`"),
        ];
        let any = losses.into_iter().filter(|(number, ..)| *number > 0);
        any.map(|(number, verb, noun, cause)| format!("{verb} {} {cause}", count(number, noun))).collect()
    }
}
