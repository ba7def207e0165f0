//! What to poll when, within the credits. Pure: the time is passed in.

mod account;
mod backoff;
mod plan;

pub use account::{Account, DailyLimit, Endpoint, Limits, TOLERATED_SKEW};
pub use backoff::Backoff;
pub use plan::{CreditBudget, Demand, Plan, Priority, Slot};
