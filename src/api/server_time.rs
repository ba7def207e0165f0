//! Checks the estimate of the server's time against the `Date` of replies.

use super::{Api, Result};
use crate::fetch::Reply;
use crate::model::{HOUR, Time};

impl Api {
    /// Returns the server's time. That is `estimate`, which comes from the local clock, unless the latest reply's
    /// `Date` is far from it. In that case the local clock has jumped during the poll, and trusting the estimate
    /// would record false gaps and expire rows early.
    pub fn checked_server_time(&self, estimate: Time) -> Time {
        match *self.last_reply_date.borrow() {
            Some(date) if is_far_from(date, estimate) => date,
            _ => estimate,
        }
    }

    /// Learns the server's time from a keyless reply of the service.
    /// Such a reply may pass through caches, so only a large error is corrected.
    pub async fn check_clock(&self, reply: &Reply) -> Result<()> {
        let date = reply.date();
        let (_, credits) = self.account_and_credits().await?;
        self.last_reply_date.send_replace(date);
        match date {
            Some(date) if is_far_from(date, credits.now) => self.shared.meter.learn_time(date).await,
            _ => Ok(()),
        }
    }
}

fn is_far_from(date: Time, estimate: Time) -> bool {
    !(date - HOUR..date + HOUR).contains(&estimate)
}
