//! Runs one poll of any source, records how it went, and says when the next is due.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Run, Settings};
use crate::api::{self, Api};
use crate::model::{DAY, HOUR, Time};
use crate::schedule::{Backoff, Priority};
use crate::store::{ChangeCounts, SourceStatus, Store};

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(30), longest: HOUR };
/// A plan can be upgraded without a new key, so a parked source tries again now and then.
const PARKED_RETRY: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub enum Outcome {
    Polled(ChangeCounts),
    Waiting { until: Time },
    Failed { error: String },
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Polled(tally) if tally.is_empty() => f.write_str("no change"),
            Self::Polled(tally) => write!(f, "{tally}"),
            Self::Waiting { until } => write!(f, "waiting for credits until {}", until.with_seconds()),
            Self::Failed { error } => write!(f, "failed: {error}"),
        }
    }
}

/// When a source is next polled, by the server's clock, and with what priority.
pub fn next_poll(
    settings: &Settings,
    status: &SourceStatus,
    interval: Duration,
    now: Time,
) -> (Time, Priority) {
    let regular = match status.last_attempt {
        // The clock has been set back.
        Some(last) if last > now + HOUR => return (now, Priority::Due),
        Some(last) => last + if status.parked { PARKED_RETRY } else { interval },
        None => now,
    };
    let regular =
        regular.max(status.waiting_until.filter(|until| *until < now + DAY * 3).unwrap_or_default());
    let edited = status.settings != settings.digest && status.waiting_until.is_none();
    match if edited { Some(now) } else { status.retry_at } {
        Some(early) if early < regular && now < regular => (early, Priority::Early),
        _ => (regular, Priority::Due),
    }
}

pub async fn poll(
    name: &str,
    settings: &Settings,
    store: &Store,
    api: Option<&Api>,
    priority: Priority,
) -> anyhow::Result<Outcome> {
    let mut run = Run::new(name, store, api, priority);
    let result = async {
        if !settings.plugin.profile().calls.is_empty() {
            run.api()?.refresh().await?;
        }
        settings.plugin.poll(&mut run).await
    }
    .await;
    let (_, now) = run.account().await?;
    let outcome = match &result {
        Ok(()) => Outcome::Polled(run.tally),
        Err(api::Error::Waiting { until }) => Outcome::Waiting { until: *until },
        Err(error) => Outcome::Failed { error: error.to_string() },
    };

    let (source, digest, jitter) = (name.to_owned(), settings.digest.clone(), store.clock().jitter());
    let recorded = store.write(move |tx| {
        let before = tx.source_status(&source)?;
        let mut status =
            SourceStatus { settings: digest, retry_at: None, waiting_until: None, ..before.clone() };
        status.backlog = run.backlog.unwrap_or(status.backlog);
        status.newest_record = status.newest_record.max(run.newest.map(|newest| newest.min(now)));
        match result {
            Ok(()) => {
                (status.last_attempt, status.last_success) = (Some(now), Some(now));
                (status.failures, status.error, status.parked, status.rejected) =
                    (0, None, false, run.rejected);
            }
            // A poll ahead of its time is simply skipped.
            Err(api::Error::Waiting { until }) => {
                status.waiting_until = (priority == Priority::Due).then_some(until);
                status.last_attempt = status.last_attempt.map(|last| last.min(now));
            }
            Err(error) => {
                status.parked = matches!(error, api::Error::Denied(_));
                (status.last_attempt, status.failures, status.error) =
                    (Some(now), status.failures + 1, Some(error.to_string()));
                status.retry_at = (!status.parked).then(|| now + BACKOFF.delay(status.failures, jitter));
            }
        }
        tx.set_source_status(&source, &status)?;
        Ok(before)
    });
    match (recorded.await, outcome) {
        (Ok(before), outcome) => {
            log(name, &before, &outcome);
            Ok(outcome)
        }
        // The poll's own error is the one that explains why the store failed too.
        (Err(_), Outcome::Failed { error }) => Err(anyhow::anyhow!(error)),
        (Err(error), _) => Err(error),
    }
}

/// Says only what is news.
fn log(source: &str, before: &SourceStatus, outcome: &Outcome) {
    match outcome {
        Outcome::Polled(tally) if before.error.is_some() => tracing::info!(source, "working again: {tally}"),
        Outcome::Polled(tally) if !tally.is_empty() => tracing::info!(source, "{tally}"),
        Outcome::Waiting { .. } if before.waiting_until.is_none() => tracing::info!(source, "{outcome}"),
        Outcome::Failed { error } if before.error.as_ref() != Some(error) => {
            tracing::error!(source, "{error}")
        }
        _ => tracing::debug!(source, "{outcome}"),
    }
}
