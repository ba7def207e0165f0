//! Runs one poll of any source, records how it went, and says when the next is due.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::run::Paused;
use super::{Context, Run, Settings};
use crate::api;
use crate::model::{ChangeCounts, DAY, HOUR, Time};
use crate::schedule::{Backoff, Priority};
use crate::store::SourceStatus;

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(30), longest: HOUR };
/// Reading a local file again costs nobody anything, and a full disk or a slow writer may soon be gone.
const LOCAL_BACKOFF: Backoff = Backoff { first: Duration::from_secs(5), longest: Duration::from_secs(30) };
/// A plan can be upgraded without a new key, so a parked source tries again now and then.
const PARKED_RETRY: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub enum Outcome {
    Polled(ChangeCounts),
    Waiting {
        until: Time,
    },
    Failed {
        error: String,
    },
    /// The source was not polled, because it is paused or waits for `renamed_from`.
    Paused,
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Polled(counts) if counts.is_empty() => f.write_str("no change"),
            Self::Polled(counts) => write!(f, "{counts}"),
            Self::Waiting { until } => write!(f, "waiting for credits until {}", until.to_rfc3339_seconds()),
            Self::Paused => f.write_str("paused"),
            Self::Failed { error } => write!(f, "failed: {error}"),
        }
    }
}

pub struct NextPoll {
    /// This is by the server's clock.
    pub at: Time,
    pub priority: Priority,
}

pub fn next_poll(settings: &Settings, status: &SourceStatus, interval: Duration, now: Time) -> NextPoll {
    let mut regular = match status.last_attempt {
        // The clock has been set back.
        Some(last) if last > now + HOUR => return NextPoll { at: now, priority: Priority::Due },
        Some(last) if status.parked => last + PARKED_RETRY,
        Some(last) => last + interval,
        None => now,
    };
    // No wait for credits is longer than this, unless the clock has been set back.
    if let Some(until) = status.waiting_until.filter(|until| *until < now + DAY * 3) {
        regular = regular.max(until);
    }
    let was_edited = status.settings != settings.digest && status.waiting_until.is_none();
    let early = if was_edited { Some(now) } else { status.retry_at };
    match early {
        Some(at) if at < regular && now < regular => NextPoll { at, priority: Priority::Early },
        _ => NextPoll { at: regular, priority: Priority::Due },
    }
}

pub async fn poll(settings: &Settings, context: &Context, priority: Priority) -> anyhow::Result<Outcome> {
    let name = context.name.clone();
    if context.store.read(move |store| store.source(&name).control()).await?.is_stopped() {
        return Ok(Outcome::Paused);
    }
    let mut run = Run::new(context, priority);
    let result = fetch(settings, &mut run).await;
    let outcome = match &result {
        Ok(()) => Outcome::Polled(run.counts),
        Err(api::Error::Waiting { until }) => Outcome::Waiting { until: *until },
        Err(api::Error::Failed(error)) if error.is::<Paused>() => return Ok(Outcome::Paused),
        Err(error) => Outcome::Failed { error: error.to_string() },
    };

    let (_, server_now) = run.account().await?;
    let backoff = if settings.plugin.input().is_some() { LOCAL_BACKOFF } else { BACKOFF };
    let finished = FinishedPoll { run, result, now: server_now, backoff, jitter: context.clock.jitter() };
    let digest = settings.digest.clone();
    let recorded = context.store.write(context.clock.now(), move |source| {
        let before = source.reader().status()?;
        source.set_status(&finished.update(SourceStatus { settings: digest, ..before.clone() }))?;
        Ok(before)
    });
    match (recorded.await, outcome) {
        (Ok(before), outcome) => {
            log(&context.name, &before, &outcome);
            Ok(outcome)
        }
        // The poll's own error is the one that explains why the store failed too.
        (Err(_), Outcome::Failed { error }) => Err(anyhow::anyhow!(error)),
        (Err(error), _) => Err(error),
    }
}

async fn fetch(settings: &Settings, run: &mut Run) -> api::Result<()> {
    let needs_key = !settings.plugin.profile().calls.is_empty();
    if needs_key {
        run.api()?.refresh().await?;
    }
    settings.plugin.poll(run).await
}

struct FinishedPoll {
    run: Run,
    result: api::Result<()>,
    /// The server's time.
    now: Time,
    backoff: Backoff,
    jitter: f64,
}

impl FinishedPoll {
    /// Returns the source's status after this poll.
    fn update(self, mut status: SourceStatus) -> SourceStatus {
        let Self { run, result, now, backoff, jitter } = self;
        status.retry_at = None;
        status.waiting_until = None;
        status.backlog = run.backlog.unwrap_or(status.backlog);
        status.newest_record = status.newest_record.max(run.newest.map(|newest| newest.min(now)));
        match result {
            Ok(()) => {
                status.last_attempt = Some(now);
                status.last_success = Some(now);
                status.failures = 0;
                status.error = None;
                status.failing_since = None;
                status.parked = false;
                status.rejected = run.rejected;
            }
            Err(api::Error::Waiting { until }) => {
                // A poll that is ahead of its time is simply skipped.
                status.waiting_until = (run.priority == Priority::Due).then_some(until);
                status.last_attempt = status.last_attempt.map(|last| last.min(now));
            }
            Err(error) => {
                status.last_attempt = Some(now);
                status.failures += 1;
                status.failing_since.get_or_insert(now);
                status.error = Some(error.to_string());
                status.parked = matches!(error, api::Error::Denied(_));
                if !status.parked {
                    status.retry_at = Some(now + backoff.delay(status.failures, jitter));
                }
            }
        }
        status
    }
}

/// Logs at the usual level only what has changed since the last poll.
fn log(source: &str, before: &SourceStatus, outcome: &Outcome) {
    match outcome {
        Outcome::Polled(counts) if before.error.is_some() => {
            tracing::info!(source, "working again: {counts}")
        }
        Outcome::Polled(counts) if !counts.is_empty() => tracing::info!(source, "{counts}"),
        Outcome::Waiting { .. } if before.waiting_until.is_none() => tracing::info!(source, "{outcome}"),
        Outcome::Failed { error } if before.error.as_ref() != Some(error) => {
            tracing::error!(source, "{error}")
        }
        _ => tracing::debug!(source, "{outcome}"),
    }
}
