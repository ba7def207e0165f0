//! Keeps firewalls, resolvers and SIEMs in sync with a threat-intelligence API.
//!
//! This library is the `iocsync` program, and [`main`] is its only supported interface. The `sim` module is public but
//! hidden: the integration tests use it, and it may change in any release. `docs/architecture.md` describes the code.
//!
//! In a doc comment, "This blocks" means that the function does blocking I/O, and must not run on the async runtime.
//! "The service" is the vendor's API, and a cluster is its word for a group of articles about one threat.

mod api;
mod cli;
mod config;
mod daemon;
mod fetch;
mod format;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod inspect;
mod model;
mod parse;
mod policy;
mod protect;
mod schedule;
mod server;
mod settings;
mod sightings;
#[doc(hidden)]
pub mod sim;
#[cfg(test)]
#[path = "../tests/simulations/mod.rs"]
mod simulations;
mod sink;
mod source;
mod store;
mod sys;
#[cfg(test)]
mod testing;

/// Runs the program with this process's arguments and environment.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
