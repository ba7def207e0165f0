//! HTTP for any source, with limits on time and size. It knows nothing of the service's credentials or credits.

mod body;
mod reply;
mod transfer;

use std::time::Duration;

pub use body::{Body, DOCUMENT_BYTES};
pub use reply::{Reply, Validators};
pub use transfer::{SendError, fetch, send};

use crate::model::MINUTE;

/// What a reply may take.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub silence: Duration,
    pub total: Duration,
    pub bytes: u64,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { silence: Duration::from_secs(30), total: MINUTE * 5, bytes: 512 << 20 }
    }
}
