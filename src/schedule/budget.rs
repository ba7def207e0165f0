//! Decides which calls can be afforded now.
//!
//! Work of each priority must leave enough credits for all more important work until the reset.
//! No other work can therefore starve the regular polls.

use std::time::Duration;

use super::{DailyLimit, Plan};
use crate::model::{DAY, HOUR, Time};

/// The search for the time at which a call becomes affordable advances in steps of this length.
const SEARCH_STEP: Duration = Duration::from_secs(10 * 60);
/// This keeps a lengthened interval from overflowing.
const MAX_SLOWDOWN: f64 = 1e6;

/// The reason for a call. The most important comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A poll is due.
    Due,
    /// A poll runs ahead of schedule, as a retry or on request.
    Early,
    /// A poll showed that important rows are missing.
    Recovery,
    /// The operator asked for history.
    Backfill,
    /// A source is working off its backlog.
    Spare,
    /// A source reads old rows again in case they have changed.
    Idle,
}

/// The credits at one moment.
#[derive(Clone, Debug)]
pub struct CreditBudget {
    pub plan: Plan,
    /// The credits that may still be spent before the reset, or `None` if no limit is known.
    pub available: Option<u32>,
    /// The credits spent since the last reset.
    pub spent: u32,
    /// The current time by the server's clock.
    pub now: Time,
    /// The time of the next reset.
    pub reset: Time,
}

impl CreditBudget {
    /// Returns the credits that work of this priority may spend now.
    pub fn spendable(&self, priority: Priority) -> u32 {
        match self.available {
            Some(available) => available.saturating_sub(self.reserved_credits(priority, self.now)),
            None => u32::MAX,
        }
    }

    /// Returns the first time at which `cost` can be afforded, if nothing else is spent meanwhile.
    pub fn affordable_at(&self, priority: Priority, cost: u32) -> Time {
        let available = self.available.unwrap_or(u32::MAX);
        let mut time = self.now;
        while time < self.reset {
            if available.saturating_sub(self.reserved_credits(priority, time)) >= cost {
                return time;
            }
            time = time + SEARCH_STEP;
        }
        self.reset
    }

    /// Returns a source's interval. The interval is longer than planned if fewer credits are left than the plan
    /// needs, which happens when another program uses the key.
    pub fn interval(&self, source: &str) -> Duration {
        let Some(slot) = self.plan.slots.get(source) else { return HOUR };
        let needed = self.plan.daily_credits() * self.fraction_of_day_left(self.now);
        match self.available {
            Some(available) if slot.credits_per_poll > 0 && needed > f64::from(available) => {
                let slowdown = needed / f64::from(available.max(1));
                slot.interval.mul_f64(slowdown.min(MAX_SLOWDOWN))
            }
            _ => slot.interval,
        }
    }

    /// Returns the credits that the regular polls leave unused in a day, or `None` if no limit is known.
    pub fn daily_slack(&self) -> Option<f64> {
        let DailyLimit::Daily(credits) = self.plan.allowance else { return None };
        Some((f64::from(credits) - self.plan.daily_credits()).max(0.0))
    }

    fn fraction_of_day_left(&self, at: Time) -> f64 {
        self.reset.since(at).div_duration_f64(DAY).min(1.0)
    }

    /// Returns the credits that work of this priority must leave for more important work.
    fn reserved_credits(&self, priority: Priority, at: Time) -> u32 {
        let Some(slack) = self.daily_slack() else { return 0 };
        let poll_credits = self.plan.daily_credits();
        let day_left = self.fraction_of_day_left(at);
        let reserved_share_of_slack = match priority {
            Priority::Due => return 0,
            // An early poll may borrow a third of the credits of the remaining regular polls.
            Priority::Early => return (poll_credits * 2.0 / 3.0 * day_left) as u32,
            Priority::Recovery => 0.0,
            Priority::Backfill => 0.25,
            Priority::Spare => 0.5,
            Priority::Idle => 0.75,
        };
        let reserved = (poll_credits + slack * reserved_share_of_slack) * day_left;
        // However near the reset is, one more poll of each source may fall due before the reset.
        let one_poll_each: u32 = self.plan.slots.values().map(|slot| slot.credits_per_poll).sum();
        (reserved as u32).max(one_poll_each)
    }
}
