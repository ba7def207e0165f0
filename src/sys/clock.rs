//! The clock, as a value that is passed in so that tests can run a month in seconds.

use std::sync::Arc;
use std::time::Duration;

use crate::model::Time;

#[async_trait::async_trait]
pub trait Timekeeper: Send + Sync {
    fn now(&self) -> Time;
    async fn sleep(&self, duration: Duration);
}

pub type Clock = Arc<dyn Timekeeper>;

pub fn system() -> Clock {
    Arc::new(System)
}

struct System;

#[async_trait::async_trait]
impl Timekeeper for System {
    fn now(&self) -> Time {
        jiff::Timestamp::now().into()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}
