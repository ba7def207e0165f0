//! The service's HTTP API: credentials, credits, retries and what comes over the wire.

mod body;
mod client;
mod credentials;
mod error;
mod message;
mod meter;
mod prices;
mod settings;
mod transfer;
pub mod wire;

pub use body::Body;
pub use client::{Api, ME};
pub use credentials::Key;
pub use error::{Error, Result};
pub use message::{Reply, Request, Validators};
pub use meter::Meter;
pub use prices::priced;
pub use settings::Settings;
pub use transfer::{fetch, http_client};
