//! Lets one task see when another's loop last came round.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone)]
pub struct Heartbeat(watch::Sender<Instant>);

impl Heartbeat {
    pub fn new() -> Self {
        Self(watch::Sender::new(Instant::now()))
    }

    pub fn beat(&self) {
        self.0.send_replace(Instant::now());
    }

    /// Returns how long ago the last beat was.
    pub fn silence(&self) -> Duration {
        self.0.borrow().elapsed()
    }
}
