//! Wiring: the work that only the holder of the lock may do, and the long-running service around that work.

pub mod control;
mod engine;
mod housekeeping;
#[cfg(test)]
mod month;
mod poller;
mod service;
mod systemd;
mod tasks;
mod watch;

pub use engine::{Engine, load_protection};
pub use service::run;
