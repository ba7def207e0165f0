//! The service's HTTP API: credentials, credits, retries and what comes over the wire.

mod body;
mod client;
mod credentials;
mod error;
mod meter;
mod prices;
mod settings;
pub mod wire;

pub use body::Body;
pub use client::{Api, ME, Reply, Request, Validators, fetch, http_client};
pub use credentials::Key;
pub use error::{Error, Result};
pub use meter::Meter;
pub use prices::priced;
pub use settings::Settings;
