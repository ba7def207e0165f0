//! Tests through the real binary. They are one crate, so that they link once.

mod support;

mod answers;
mod backfill;
mod bad_replies;
mod clock;
mod commands;
mod config;
mod consumers;
mod controls;
mod credits;
mod cursors;
mod daemon;
mod delivery;
mod explained;
mod faults;
mod files;
mod guards;
mod incremental;
mod layers;
mod lifecycle;
mod limits;
mod lists;
mod model;
mod protection;
mod released;
mod renames;
mod responsive;
mod server;
mod sources;
mod stix;
