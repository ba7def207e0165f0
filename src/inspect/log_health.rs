//! Reads how the following of each configured log is going.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::{Problem, Setup};
use crate::model::ProblemKind;
use crate::store::sightings::{Database, LogStatus};
use crate::sys::text::count;

/// A few lines with no value are ordinary, as when a program starts.
const MIN_LINES_TO_JUDGE: u64 = 20;

#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct LogHealth(pub LogStatus);

impl LogHealth {
    /// If the database cannot be read, that is each log's error. This blocks.
    pub(super) fn read_all(setup: &Setup) -> BTreeMap<String, Self> {
        if setup.logs.is_empty() {
            return BTreeMap::new();
        }
        let statuses = read_statuses(setup);
        let status_of = |name| match &statuses {
            Ok(statuses) => statuses.get(name).cloned().unwrap_or_default(),
            Err(error) => LogStatus { error: Some(format!("{error:#}")), ..LogStatus::default() },
        };
        setup.logs.keys().map(|name| (name.clone(), Self(status_of(name)))).collect()
    }

    pub fn state(&self) -> &'static str {
        if self.0.error.is_some() {
            "failing"
        } else if self.is_not_understood() {
            "not understood"
        } else if self.0.lines == 0 {
            "no line yet"
        } else {
            "ok"
        }
    }

    fn is_not_understood(&self) -> bool {
        self.0.lines >= MIN_LINES_TO_JUDGE && self.0.unrecognised_lines == self.0.lines
    }

    pub(super) fn problem(&self) -> Option<Problem> {
        let problem = if let Some(error) = &self.0.error {
            Problem::new(ProblemKind::LogFailing, error)
                .action("check that iocsync's user may read or receive it")
        } else if self.is_not_understood() {
            Problem::new(
                ProblemKind::LogFailing,
                format!("none of its {} lines was understood", self.0.lines),
            )
            .action("try a sample with `iocsync match`")
        } else {
            return None;
        };
        Some(problem.meanwhile("the contacts in the unread lines are missed, and polls and lists go on"))
    }

    pub(super) fn notes(&self) -> Vec<String> {
        let status = &self.0;
        let losses = [
            (status.dropped_lines, "dropped", "line", "for being too long or coming too fast"),
            (status.dropped_hits, "dropped", "hit", "while too many sightings waited to be sent"),
            (status.refused, "refused", "attempt", "to send, by `allow_from` or the limit on connections"),
            (status.invalid_clients, "left out", "client", "for being neither an address nor a name"),
            (status.evicted_contacts, "forgot", "contact", "early, to stay within `max_size`"),
        ];
        let any = losses.into_iter().filter(|(number, ..)| *number > 0);
        any.map(|(number, verb, noun, cause)| format!("{verb} {} {cause}", count(number, noun))).collect()
    }
}

fn read_statuses(setup: &Setup) -> Result<BTreeMap<String, LogStatus>> {
    match Database::existing(&setup.state_dir)? {
        Some(mut database) => database.read(|activity| activity.log_statuses()),
        None => Ok(BTreeMap::new()),
    }
}
