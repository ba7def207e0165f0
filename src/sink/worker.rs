//! The one delivery loop: step a sink until it has caught up, wait for news, and back off when it fails.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{Context, Failure, Settings, Sink, Step};
use crate::model::{HOUR, MINUTE};
use crate::schedule::Backoff;
use crate::store::SinkStatus;

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(30) };
/// An idle sink looks this often for a deleted output or a refresh that has fallen due.
const IDLE_CHECK: Duration = Duration::from_secs(15);
/// A single run gives up on a sink after this many failures in a row.
const ATTEMPTS: u32 = 3;

/// How an attempt to catch up ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DeliveryOutcome {
    /// Events delivered, or lists published.
    pub delivered: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// Asks a running worker to catch up now.
#[derive(Clone)]
pub struct Handle(mpsc::Sender<oneshot::Sender<DeliveryOutcome>>);

impl Handle {
    pub async fn flush(&self) -> DeliveryOutcome {
        let (sender, receiver) = oneshot::channel();
        let _ = self.0.send(sender).await;
        receiver.await.unwrap_or(DeliveryOutcome { delivered: 0, error: Some("the sink was stopped".into()) })
    }
}

pub struct Worker {
    context: Context,
    sink: Box<dyn Sink>,
    failures: u32,
    /// What the store says, once we have told it.
    recorded: Option<Option<String>>,
}

impl Worker {
    pub fn new(settings: &Settings, context: Context) -> Self {
        Self { sink: settings.plugin.clone().open(context.clone()), context, failures: 0, recorded: None }
    }

    pub async fn probe(&mut self) -> Result<(), Failure> {
        self.sink.probe().await
    }

    /// Catches up, with a few retries. It gives up when no step has succeeded for `patience`.
    pub async fn drain(&mut self, patience: Duration, stop: &CancellationToken) -> DeliveryOutcome {
        let mut report = DeliveryOutcome::default();
        loop {
            let Some(wait) = self.catch_up(&mut report, patience, stop).await else { return report };
            if self.failures >= ATTEMPTS || wait > patience.min(Duration::from_secs(10)) {
                return report;
            }
            stop.run_until_cancelled(self.context.store.clock().sleep(wait)).await;
        }
    }

    /// Follows the store until `stop`.
    pub fn follow(mut self, stop: CancellationToken) -> (Handle, impl Future<Output = ()>) {
        let (sender, mut flushes) = mpsc::channel::<oneshot::Sender<DeliveryOutcome>>(8);
        let follow = async move {
            let (mut news, mut asker) = (self.context.store.news(), None::<oneshot::Sender<DeliveryOutcome>>);
            while !stop.is_cancelled() {
                news.mark_unchanged();
                let mut report = DeliveryOutcome::default();
                let retry = self.catch_up(&mut report, HOUR, &stop).await;
                asker.take().map(|asker| asker.send(report));
                let idle = self.context.refresh.map_or(IDLE_CHECK, |refresh| (refresh / 4).min(IDLE_CHECK));
                tokio::select! {
                    () = stop.cancelled() => {}
                    () = self.context.store.clock().sleep(retry.unwrap_or(idle)) => {}
                    _ = news.changed(), if retry.is_none() => {}
                    Some(next) = flushes.recv() => asker = Some(next),
                }
            }
        };
        (Handle(sender), follow)
    }

    /// Steps until there is nothing to do. After a failure, returns how long to wait.
    async fn catch_up(
        &mut self,
        report: &mut DeliveryOutcome,
        patience: Duration,
        stop: &CancellationToken,
    ) -> Option<Duration> {
        let failure = loop {
            if stop.is_cancelled() {
                return None;
            }
            match tokio::time::timeout(patience, self.sink.step()).await {
                Ok(Ok(step)) => {
                    (self.failures, report.error) = (0, None);
                    self.record(None).await;
                    let Step::Worked(delivered) = step else { return None };
                    report.delivered += delivered;
                }
                Ok(Err(failure)) => break failure,
                Err(_) => {
                    self.failures = self.failures.max(ATTEMPTS);
                    break anyhow::anyhow!("timed out: no progress for {}", crate::model::human(patience))
                        .into();
                }
            }
        };
        self.failures += 1;
        report.error = Some(failure.to_string());
        self.record(Some(&failure)).await;
        Some(match failure {
            Failure::Retryable { retry_after: Some(wait), .. } => wait.clamp(BACKOFF.first, HOUR),
            // Hammering a receiver with a bad password can lock the account.
            Failure::Denied(_) => MINUTE / 2,
            _ => BACKOFF.delay(self.failures, self.context.store.clock().jitter()),
        })
    }

    /// Logs and stores the sink's health, when it changes.
    async fn record(&mut self, failure: Option<&Failure>) {
        let (sink, error) = (self.context.name.clone(), failure.map(ToString::to_string));
        match (&self.recorded, &error) {
            (Some(recorded), _) if *recorded == error => return,
            (_, Some(error)) => tracing::error!(sink, "{error}"),
            (Some(_), None) => tracing::info!(sink, "working again"),
            (None, None) => {}
        }
        let (stored, paused) = (error.clone(), matches!(failure, Some(Failure::Denied(_))));
        let update = move |status: &mut SinkStatus, now| {
            status.failing_since = stored.as_ref().map(|_| status.failing_since.unwrap_or(now));
            (status.error, status.paused) = (stored, paused);
        };
        // If the store is what fails, the log has said so, and the next change is stored instead.
        let written = self.context.store.write(move |tx| tx.update_sink_status(&sink, update)).await;
        if written.is_ok() || error.is_some() {
            self.recorded = Some(error);
        }
    }
}
