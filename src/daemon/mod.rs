//! Wiring: the lock, the work that only its holder may do, and the long-running service around that work.

pub mod control;
mod crew;
mod engine;
mod housekeeping;
pub mod lock;
#[cfg(test)]
mod month;
mod poller;
mod service;
mod systemd;
mod watch;

pub use engine::{Engine, load_protection};
pub use service::run;
