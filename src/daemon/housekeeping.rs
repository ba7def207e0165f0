//! Prunes the store once an hour, beside the rest of the daemon's work.

use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::Engine;
use crate::model::{HOUR, MINUTE, Time};

pub struct Housekeeping {
    task: JoinHandle<()>,
    /// When it began: by the wall clock, and by one that never jumps.
    began: (Time, Instant),
}

impl Housekeeping {
    pub fn start(engine: &Engine) -> Self {
        let (engine, began) = (engine.clone(), (engine.store.clock().now(), Instant::now()));
        let prune = async move {
            engine.prune().await.unwrap_or_else(|error| tracing::error!("cannot prune the store: {error:#}"))
        };
        Self { task: tokio::spawn(prune), began }
    }

    pub fn is_due(&self, now: Time) -> bool {
        self.task.is_finished() && !(self.began.0 - HOUR..self.began.0 + HOUR).contains(&now)
    }

    pub fn is_stuck(&self) -> bool {
        !self.task.is_finished() && self.began.1.elapsed() > MINUTE * 15
    }
}
