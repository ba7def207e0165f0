//! Tests through the real binary. They are one crate, so that they link once.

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
mod incremental;
mod layers;
mod lifecycle;
mod limits;
mod lists;
mod model;
mod protection;
mod released;
mod responsive;
mod server;
mod sources;
mod stix;
