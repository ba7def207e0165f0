//! Fetches over HTTP for any source, with limits on time and size.
//! This module knows nothing of the service's credentials or credits.

mod archive;
mod body;
mod client;
mod file;
mod reply;
mod transfer;

use std::time::Duration;

pub use body::{Body, MAX_DOCUMENT_BYTES, TooLarge};
pub use client::{Client, ClientSettings, FinalReply, StatusError};
pub use file::read_file;
pub use reply::{Reply, Validators, is_cached, server_date};
pub use transfer::{RequestError, fetch, send};

use crate::model::MINUTE;

/// The limits on one reply.
#[derive(Clone, Copy, Debug)]
pub struct ReplyLimits {
    /// The longest wait for a connection or for more data.
    pub idle_timeout: Duration,
    /// The longest time that the whole body may take to arrive.
    pub max_time: Duration,
    /// The largest size of the body, after decompression.
    pub max_bytes: u64,
}

impl Default for ReplyLimits {
    fn default() -> Self {
        Self { idle_timeout: Duration::from_secs(30), max_time: MINUTE * 5, max_bytes: 512 << 20 }
    }
}
