//! Prunes the store once an hour, beside the rest of the daemon's work.

use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Engine;
use crate::model::{HOUR, Time};

/// Pruning that takes this long is stuck.
const LONGEST_RUN: Duration = Duration::from_mins(15);

/// One run of pruning.
pub struct Housekeeping {
    task: JoinHandle<()>,
    /// When the run began by the wall clock, which decides when the next is due.
    started_at: Time,
    /// When it began by a clock that never jumps.
    started: Instant,
}

impl Housekeeping {
    pub fn start(engine: &Engine) -> Self {
        let started_at = engine.clock.now();
        let engine = engine.clone();
        let task = tokio::spawn(async move {
            if let Err(error) = engine.prune().await {
                tracing::error!("cannot prune the store: {error:#}");
            }
            match engine.config.restricted_outputs(&engine.store).await {
                Ok(warnings) => warnings.iter().for_each(|warning| tracing::warn!("{warning}")),
                Err(error) => tracing::error!("cannot check whether restricted data is served: {error:#}"),
            }
        });
        Self { task, started_at, started: Instant::now() }
    }

    /// The next run is also due if the clock has been set back by an hour.
    pub fn is_due(&self, now: Time) -> bool {
        self.task.is_finished() && !(self.started_at - HOUR..self.started_at + HOUR).contains(&now)
    }

    pub fn is_stuck(&self) -> bool {
        !self.task.is_finished() && self.started.elapsed() > LONGEST_RUN
    }
}
