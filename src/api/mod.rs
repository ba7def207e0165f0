//! The service's HTTP API: credentials, credits, retries and what comes over the wire.

mod client;
mod credentials;
mod error;
mod message;
mod meter;
mod prices;
mod settings;
pub mod wire;

pub use client::{Api, ME};
pub use credentials::Key;
pub use error::{Error, Result};
pub use message::Request;
pub use meter::{Meter, Needs};
pub use prices::priced;
pub use settings::{Settings, http_client};
