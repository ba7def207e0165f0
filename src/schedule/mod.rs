//! Decides what to poll when, within the credits. This module does no I/O, and callers pass in the time.

mod account;
mod backoff;
mod budget;
mod plan;

pub use account::{Account, DailyLimit, Endpoint, Limits, RESET_MARGIN, TOLERATED_SKEW};
pub use backoff::Backoff;
pub use budget::{CreditBudget, Priority};
pub use plan::{Demand, Plan, SourcePlan};
