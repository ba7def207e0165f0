//! The ways in which a reply can go wrong.

use std::io::{self, Write};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::json;

use super::account::too_many;
use super::routes::Reply;

#[derive(Clone, Debug)]
pub enum Fault {
    Status(u16),
    /// A 429 for the minute rate, with this `Retry-After`.
    RateLimited(i64),
    /// A login page with status 200.
    Html,
    WrongEnvelope,
    /// Valid JSON whose `count` is above its rows.
    ShortOfCount,
    /// The connection breaks halfway through the body.
    Cut,
    /// White space for ever, as fast as it is read.
    Endless,
    /// A byte now and then, for ever.
    Drip,
    Hang,
    /// A gigabyte of white space in a megabyte of gzip.
    Bomb,
    Redirect(String),
    /// An error that quotes the credential.
    EchoKey,
}

impl Fault {
    pub(super) async fn respond(self, credential: &str) -> Response {
        const OPENING: &[u8] = br#"{"iocs":[{"type":"domain","value":"cut.example","confidence":"high"},"#;
        let after_opening = |rest| {
            Body::from_stream(stream::iter([Ok(Bytes::from_static(OPENING))]).chain(rest)).into_response()
        };
        let paced = |pause: Duration, chunk: fn() -> io::Result<Bytes>| {
            stream::repeat(())
                .then(move |()| async move {
                    tokio::time::sleep(pause).await;
                    chunk()
                })
                .boxed()
        };
        match self {
            Self::Status(status) => Reply::json(status, &json!({"error": "Simulated failure"})).into_response(),
            Self::RateLimited(seconds) => too_many("rate_limit_exceeded", seconds).into_response(),
            Self::Html => ([("content-type", "text/html")], "<!doctype html><title>Sign in</title>").into_response(),
            Self::WrongEnvelope => Reply::json(200, &json!({"data": [], "count": 0})).into_response(),
            Self::ShortOfCount => Reply::json(200, &json!({"iocs": [], "cves": [], "victims": [], "threats": [], "items": [], "alerts": [], "count": 5})).into_response(),
            Self::Cut => after_opening(paced(Duration::from_millis(20), || Err(io::ErrorKind::BrokenPipe.into()))),
            Self::Endless => after_opening(stream::repeat_with(|| Ok(Bytes::from_static(&[b' '; 16_384]))).boxed()),
            Self::Drip => after_opening(paced(Duration::from_millis(50), || Ok(Bytes::from_static(b" ")))),
            Self::Hang => std::future::pending().await,
            Self::Bomb => ([("content-encoding", "gzip")], Body::from_stream(stream::iter(bomb()))).into_response(),
            Self::Redirect(location) => axum::response::Redirect::temporary(&location).into_response(),
            Self::EchoKey => Reply::json(401, &json!({"detail": format!("Unknown credential {credential}")})).into_response(),
        }
    }
}

/// Compressed as it is read, since a client with a limit reads little of it.
fn bomb() -> impl Iterator<Item = io::Result<Vec<u8>>> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    (0..1024).map(move |_| {
        encoder.write_all(&vec![b' '; 1 << 20])?;
        encoder.flush()?;
        Ok(std::mem::take(encoder.get_mut()))
    })
}
