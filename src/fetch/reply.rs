//! A reply, and the validators that make the next request conditional.

use reqwest::StatusCode;
use reqwest::header::{self, HeaderMap};
use serde::{Deserialize, Serialize};

use super::Body;

/// What makes a request conditional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Validators {
    pub(super) etag: Option<String>,
    pub(super) last_modified: Option<String>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Body,
    pub cost: u32,
}

impl Reply {
    /// A file, as if it had been served.
    pub fn local(body: Body) -> Self {
        Self { status: StatusCode::OK, headers: HeaderMap::new(), body, cost: 0 }
    }

    pub fn is_unchanged(&self) -> bool {
        self.status == StatusCode::NOT_MODIFIED
    }

    pub fn validators(&self) -> Validators {
        Validators { etag: self.header(header::ETAG), last_modified: self.header(header::LAST_MODIFIED) }
    }

    pub fn header(&self, name: header::HeaderName) -> Option<String> {
        Some(self.headers.get(name)?.to_str().ok()?.into())
    }
}
