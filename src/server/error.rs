//! Defines the error that handlers return, and turns it into a response.

use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

const RETRY_AFTER_SECONDS: u32 = 30;

pub struct HttpError {
    pub status: StatusCode,
    pub message: &'static str,
}

impl HttpError {
    pub const NOT_FOUND: Self = Self::new(StatusCode::NOT_FOUND, "there is no such thing here");

    pub const fn new(status: StatusCode, message: &'static str) -> Self {
        Self { status, message }
    }

    /// Builds a response with the given body, and with the headers that the status calls for.
    pub fn response_with_body(&self, content_type: &'static str, body: String) -> Response {
        let mut headers = HeaderMap::new();
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"iocsync\""));
        }
        if matches!(self.status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS) {
            headers.insert(header::RETRY_AFTER, HeaderValue::from(RETRY_AFTER_SECONDS));
        }
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        (self.status, headers, body).into_response()
    }
}

/// The details of an internal error go to the log, and never to the client.
impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("cannot answer a request: {error:#}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the daemon's log says what failed")
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        self.response_with_body("text/plain; charset=utf-8", format!("{}\n", self.message))
    }
}
