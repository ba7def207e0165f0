//! Provides the clock. The clock is passed in as a value, so that tests can run a month in seconds.

use std::sync::Arc;
use std::time::Duration;

use crate::model::Time;

#[async_trait::async_trait]
pub trait TimeSource: Send + Sync {
    fn now(&self) -> Time;
    async fn sleep(&self, duration: Duration);
    /// Returns a random number from 0 to 1, for spreading out waits. The clock supplies the number so that a simulation
    /// is repeatable.
    fn jitter(&self) -> f64;
}

pub type Clock = Arc<dyn TimeSource>;

pub fn system() -> Clock {
    behind(Duration::ZERO)
}

/// Returns a clock that runs `lag` behind the machine's clock.
pub fn behind(lag: Duration) -> Clock {
    Arc::new(SystemClock { lag })
}

struct SystemClock {
    lag: Duration,
}

#[async_trait::async_trait]
impl TimeSource for SystemClock {
    fn now(&self) -> Time {
        Time::from(jiff::Timestamp::now()) - self.lag
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    fn jitter(&self) -> f64 {
        fastrand::f64()
    }
}
