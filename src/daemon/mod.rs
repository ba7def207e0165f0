//! Joins the other layers: the work that only the holder of the lock may do, and the daemon that does it continuously.

pub mod control;
mod engine;
mod heartbeat;
mod housekeeping;
mod main_loop;
#[cfg(test)]
mod month;
mod poller;
mod service;
mod systemd;
mod tasks;
mod watch;

pub use engine::{Engine, load_protection};
pub use main_loop::run;
