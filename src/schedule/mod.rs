//! What to poll when, within the credits. Pure: the time is passed in.

mod account;
mod backoff;
mod plan;

pub use account::{Account, Budget, Endpoint, Limits, TOLERATED_SKEW};
pub use backoff::Backoff;
pub use plan::{Demand, Plan, Priority, Purse, Slot};
