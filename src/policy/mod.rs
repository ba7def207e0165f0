//! Every rule that decides what is blocked, as pure functions. Nothing here reads a file, the store or the clock.

mod select;

pub use select::{Counts, Decision, Policy};
