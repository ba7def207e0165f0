//! The client for the service's HTTP API: credentials, credits, retries and the wire formats.

mod account;
mod auth;
mod client;
mod error;
mod key;
mod meter;
mod prices;
mod request;
mod server_time;
mod settings;
pub mod wire;

pub use account::ME;
pub use client::{AUTH_PATH, Api};
pub use error::{Error, Result};
pub use key::Key;
pub use meter::Needs;
pub use prices::endpoint_for_path;
pub use request::Request;
pub use settings::{Settings, http_client};
