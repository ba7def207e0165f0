//! Tests through the real binary. They are one crate, so that they link once.

#[allow(dead_code, reason = "the demo uses parts that no test does")]
#[path = "../../src/sim/mod.rs"]
mod sim;
mod support;

mod backfill;
mod bad_replies;
mod clock;
mod commands;
mod config;
mod consumers;
mod credits;
mod cursors;
mod daemon;
mod delivery;
mod faults;
mod files;
mod lifecycle;
mod limits;
mod lists;
mod protection;
mod released;
mod server;
mod sources;
mod stix;
