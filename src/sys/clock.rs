//! The clock, as a value that is passed in so that tests can run a month in seconds.

use std::sync::Arc;
use std::time::Duration;

use crate::model::Time;

#[async_trait::async_trait]
pub trait TimeSource: Send + Sync {
    fn now(&self) -> Time;
    async fn sleep(&self, duration: Duration);
    /// A random number from 0 to 1, to spread waits with. It is here so that a simulation can repeat itself.
    fn jitter(&self) -> f64;
}

pub type Clock = Arc<dyn TimeSource>;

pub fn system() -> Clock {
    behind(Duration::ZERO)
}

/// The machine's clock, as it was so long ago.
pub fn behind(by: Duration) -> Clock {
    Arc::new(System { behind: by })
}

struct System {
    behind: Duration,
}

#[async_trait::async_trait]
impl TimeSource for System {
    fn now(&self) -> Time {
        Time::from(jiff::Timestamp::now()) - self.behind
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }

    fn jitter(&self) -> f64 {
        fastrand::f64()
    }
}
