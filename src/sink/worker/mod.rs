//! The one delivery loop. It steps a sink until the sink has caught up, waits for changes, and backs off on failure.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{Context, Failure, Settings, Sink, Step};
use crate::model::{HOUR, format_duration};
use crate::schedule::Backoff;
use crate::store::SinkStatus;
use crate::sys::text::count;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };
/// Retrying quickly with a bad password can lock the account.
const RETRY_AFTER_DENIAL: Duration = Duration::from_secs(30);
/// An idle sink checks this often for a deleted output, or for a refresh that has fallen due.
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(15);
/// A daemon abandons a step that takes this long.
const DAEMON_STALL_TIMEOUT: Duration = HOUR;
/// A sink that waits for changes to settle waits no longer than this in all.
const LONGEST_SETTLING: Duration = Duration::from_secs(2);
/// A sink that takes long to catch up says this often how far it has come.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// A command gives up on a sink after this many failures in a row, or if it would have to wait this long to retry.
const COMMAND_ATTEMPTS: u32 = 3;
const COMMAND_LONGEST_WAIT: Duration = Duration::from_secs(10);

/// How an attempt to catch up ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeliveryOutcome {
    /// How many events were delivered, or how many times the list was published.
    pub delivered: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Tells the running workers that they may have something to do.
#[derive(Clone, Default)]
pub struct Notifier(watch::Sender<()>);

impl Notifier {
    pub fn notify_sinks(&self) {
        self.0.send_replace(());
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.0.subscribe()
    }
}

type FlushRequest = oneshot::Sender<DeliveryOutcome>;

/// Asks a running worker to catch up now.
#[derive(Clone)]
pub struct Handle(mpsc::Sender<FlushRequest>);

impl Handle {
    pub async fn flush(&self) -> DeliveryOutcome {
        let (sender, receiver) = oneshot::channel();
        let _ = self.0.send(sender).await;
        receiver.await.unwrap_or(DeliveryOutcome { delivered: 0, error: Some("the sink was stopped".into()) })
    }
}

/// The sink's health as this worker last logged and stored it.
#[derive(PartialEq)]
enum Health {
    NotRecorded,
    Working,
    Failing(String),
}

/// This many requests to catch up share one step.
const FLUSHES_AT_ONCE: usize = 256;

pub struct Worker {
    context: Context,
    sink: Box<dyn Sink>,
    /// How many steps in a row have failed.
    failures: u32,
    health: Health,
}

impl Worker {
    pub fn new(settings: &Settings, context: Context) -> Self {
        let sink = settings.open(context.clone());
        Self { sink, context, failures: 0, health: Health::NotRecorded }
    }

    pub async fn probe(&mut self) -> Result<(), Failure> {
        self.sink.probe().await
    }

    /// Catches up, with a few retries. It gives up on a step that takes longer than `stall_timeout`.
    pub async fn drain(&mut self, stall_timeout: Duration, stop: &CancellationToken) -> DeliveryOutcome {
        let mut outcome = DeliveryOutcome::default();
        while let Some(wait) = self.catch_up(&mut outcome, stall_timeout, stop).await {
            if self.failures >= COMMAND_ATTEMPTS || wait > stall_timeout.min(COMMAND_LONGEST_WAIT) {
                break;
            }
            stop.run_until_cancelled(self.context.clock.sleep(wait)).await;
        }
        outcome
    }

    /// Returns a task that follows the store until `stop`, and a handle on that task.
    pub fn follow(
        self,
        notifier: &Notifier,
        stop: CancellationToken,
    ) -> (Handle, impl Future<Output = ()> + use<>) {
        let (sender, flush_requests) = mpsc::channel(FLUSHES_AT_ONCE);
        (Handle(sender), self.keep_following(notifier.0.subscribe(), flush_requests, stop))
    }

    async fn keep_following(
        mut self,
        mut changes: watch::Receiver<()>,
        mut flush_requests: mpsc::Receiver<FlushRequest>,
        stop: CancellationToken,
    ) {
        let idle_wait =
            self.context.refresh.map_or(IDLE_CHECK_INTERVAL, |every| (every / 4).min(IDLE_CHECK_INTERVAL));
        let idle_wait = self.sink.check_interval().unwrap_or(idle_wait);
        let settling_time = self.sink.settling_time();
        let mut flushes: Vec<FlushRequest> = Vec::new();
        while !stop.is_cancelled() {
            changes.mark_unchanged();
            let mut outcome = DeliveryOutcome::default();
            let retry_after = self.catch_up(&mut outcome, DAEMON_STALL_TIMEOUT, &stop).await;
            for request in flushes.drain(..) {
                let _ = request.send(outcome.clone());
            }
            tokio::select! {
                () = stop.cancelled() => {}
                () = self.context.clock.sleep(retry_after.unwrap_or(idle_wait)) => {}
                () = settled_changes(&mut changes, settling_time), if retry_after.is_none() => {}
                1.. = flush_requests.recv_many(&mut flushes, FLUSHES_AT_ONCE) => {}
            }
        }
    }

    /// Steps until there is nothing to do. After a failure, it returns how long to wait before the next attempt.
    async fn catch_up(
        &mut self,
        outcome: &mut DeliveryOutcome,
        stall_timeout: Duration,
        stop: &CancellationToken,
    ) -> Option<Duration> {
        let mut last_report = Instant::now();
        let failure = loop {
            // Waiting for another sink is not this sink's fault, so it does not count towards the timeout.
            stop.run_until_cancelled(self.sink.wait_for_turn()).await?;
            let step = match timeout(stall_timeout, self.sink.step()).await {
                Ok(Ok(step)) => step,
                Ok(Err(failure)) => break failure,
                Err(_) => {
                    self.failures = self.failures.max(COMMAND_ATTEMPTS);
                    break anyhow::anyhow!("timed out: no progress for {}", format_duration(stall_timeout))
                        .into();
                }
            };
            self.failures = 0;
            outcome.error = None;
            self.record_health(None).await;
            match step {
                Step::Worked(delivered) => outcome.delivered += delivered,
                Step::CaughtUp => return None,
            }
            if last_report.elapsed() >= PROGRESS_INTERVAL {
                last_report = Instant::now();
                tracing::info!(
                    target: "progress",
                    sink = self.context.name,
                    "delivered {} so far",
                    count(outcome.delivered, "event")
                );
            }
        };
        self.failures += 1;
        outcome.error = Some(failure.to_string());
        self.record_health(Some(&failure)).await;
        Some(match failure {
            Failure::Retryable { retry_after: Some(wait), .. } => wait.clamp(BACKOFF.first, HOUR),
            Failure::Denied(_) => RETRY_AFTER_DENIAL,
            _ => BACKOFF.delay(self.failures, self.context.clock.jitter()),
        })
    }

    /// Logs and stores the sink's health, if it has changed.
    async fn record_health(&mut self, failure: Option<&Failure>) {
        let error = failure.map(ToString::to_string);
        let health = error.clone().map_or(Health::Working, Health::Failing);
        if health == self.health {
            return;
        }
        match &health {
            Health::Failing(error) => tracing::error!(sink = self.context.name, "{error}"),
            _ if self.health != Health::NotRecorded => {
                tracing::info!(sink = self.context.name, "working again")
            }
            _ => {}
        }
        let denied = matches!(failure, Some(Failure::Denied(_)));
        let update = move |status: &mut SinkStatus, now| {
            status.failing_since = error.is_some().then(|| status.failing_since.unwrap_or(now));
            status.error = error;
            status.denied = denied;
        };
        let written = self.context.write(move |sink| sink.update_status(update)).await;
        // If the store itself is what fails, the failure is still logged only once.
        if written.is_ok() || failure.is_some() {
            self.health = health;
        }
    }
}

/// Waits for a change, and then until there has been no other for `settling_time`.
async fn settled_changes(changes: &mut watch::Receiver<()>, settling_time: Option<Duration>) {
    if changes.changed().await.is_err() {
        // The notifier has been dropped, so no change will ever come.
        return std::future::pending().await;
    }
    let Some(settling_time) = settling_time else { return };
    let quiet = async { while let Ok(Ok(())) = timeout(settling_time, changes.changed()).await {} };
    let _ = timeout(LONGEST_SETTLING, quiet).await;
}

#[cfg(test)]
mod tests;
