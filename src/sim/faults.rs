//! Produces the faulty replies that tests inject.

use std::io::{self, Write};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Redirect, Response};
use futures_util::{Stream, StreamExt, stream};
use serde_json::json;

use super::reply::Reply;

/// The start of a valid feed, for bodies that never end properly.
const FEED_START: &[u8] = br#"{"iocs":[{"type":"domain","value":"cut.example","confidence":"high"},"#;
const BOMB_MEBIBYTES: usize = 1024;

#[derive(Clone, Debug)]
pub enum Fault {
    /// An error reply with this status.
    Status(u16),
    /// A 429 for the per-minute rate, with this `Retry-After` in seconds.
    RateLimited(i64),
    /// A login page with status 200.
    Html,
    /// Valid JSON with the rows under an unexpected field.
    WrongEnvelope,
    /// Valid JSON with fewer rows than its `count` states.
    ShortOfCount,
    /// The connection breaks partway through the body.
    Cut,
    /// The body is endless white space, sent as fast as the client reads.
    Endless,
    /// The body is endless, and arrives slowly, one byte at a time.
    Drip,
    /// The server never replies.
    Hang,
    /// A megabyte of gzip that expands to a gigabyte of white space.
    Bomb,
    /// A 307 to this location.
    Redirect(String),
    /// A 401 that quotes the credential.
    EchoKey,
}

impl Fault {
    pub(super) async fn respond(self, credential: &str) -> Response {
        match self {
            Self::Status(status) => {
                Reply::json(status, &json!({"error": "Simulated failure"})).into_response()
            }
            Self::RateLimited(seconds) => {
                Reply::too_many_requests("rate_limit_exceeded", seconds).into_response()
            }
            Self::Html => {
                ([("content-type", "text/html")], "<!doctype html><title>Sign in</title>").into_response()
            }
            Self::WrongEnvelope => Reply::json(200, &json!({"data": [], "count": 0})).into_response(),
            Self::ShortOfCount => {
                let body = json!({
                    "iocs": [], "cves": [], "victims": [], "threats": [], "items": [], "alerts": [], "count": 5,
                });
                Reply::json(200, &body).into_response()
            }
            Self::Cut => {
                let broken_pipe = || Err(io::ErrorKind::BrokenPipe.into());
                feed_start_then(repeat_slowly(Duration::from_millis(20), broken_pipe))
            }
            Self::Endless => feed_start_then(stream::repeat_with(|| Ok(Bytes::from_static(&[b' '; 16_384])))),
            Self::Drip => {
                let one_space = || Ok(Bytes::from_static(b" "));
                feed_start_then(repeat_slowly(Duration::from_millis(50), one_space))
            }
            Self::Hang => std::future::pending().await,
            Self::Bomb => {
                let body = Body::from_stream(stream::iter(gzip_bomb()));
                ([("content-encoding", "gzip")], body).into_response()
            }
            Self::Redirect(location) => Redirect::temporary(&location).into_response(),
            Self::EchoKey => {
                let body = json!({"detail": format!("Unknown credential {credential}")});
                Reply::json(401, &body).into_response()
            }
        }
    }
}

/// Returns a 200 reply whose body is [`FEED_START`] followed by `rest`.
fn feed_start_then(rest: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Response {
    let start = stream::iter([Ok(Bytes::from_static(FEED_START))]);
    Body::from_stream(start.chain(rest)).into_response()
}

/// Yields `chunk()` for ever, with a pause before each chunk.
fn repeat_slowly(pause: Duration, chunk: fn() -> io::Result<Bytes>) -> impl Stream<Item = io::Result<Bytes>> {
    stream::repeat(()).then(move |()| async move {
        tokio::time::sleep(pause).await;
        chunk()
    })
}

/// Compresses each chunk only on demand, because a client with a size limit stops reading early.
fn gzip_bomb() -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    (0..BOMB_MEBIBYTES).map(move |_| {
        encoder.write_all(&vec![b' '; 1 << 20])?;
        encoder.flush()?;
        Ok(std::mem::take(encoder.get_mut()))
    })
}
