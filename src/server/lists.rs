//! `/lists/SINK`. A published file is read whole and served from memory, so no client sees half of one.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use md5::Digest;
use tokio::sync::OnceCell;

use super::{Caller, HttpError, Resource};
use crate::model::Time;
use crate::sink::blocklist::Published;
use crate::store::Fetch;
use crate::sys::atomic::FileStamp;
use crate::sys::blocking;

/// A firewall that took an empty or missing list for an answer would stop blocking.
const NOT_READY: HttpError = HttpError(StatusCode::SERVICE_UNAVAILABLE, "this list has had no good sync yet");
const MOST_UNRECORDED: usize = 10_000;

#[derive(Default)]
pub struct ListCache {
    editions: Mutex<BTreeMap<PathBuf, Arc<CachedList>>>,
    /// Held while a file is read, so that a crowd waits for one reading.
    loading: tokio::sync::Mutex<()>,
    fetches: Mutex<BTreeMap<(String, String), Fetch>>,
}

struct CachedList {
    signature: FileStamp,
    bytes: Bytes,
    gzipped: OnceCell<Bytes>,
    md5: String,
    modified: Time,
}

impl ListCache {
    pub fn take_fetches(&self) -> Vec<Fetch> {
        std::mem::take(&mut *self.fetches.lock().unwrap_or_else(PoisonError::into_inner))
            .into_values()
            .collect()
    }

    fn note_fetch(&self, list: &str, client: String, now: Time) {
        let mut fetches = self.fetches.lock().unwrap_or_else(PoisonError::into_inner);
        if fetches.len() < MOST_UNRECORDED {
            let first = Fetch { list: list.into(), client: client.clone(), first: now, last: now, count: 0 };
            let fetch = fetches.entry((list.into(), client)).or_insert(first);
            (fetch.last, fetch.count) = (now, fetch.count + 1);
        }
    }

    fn cached(&self, path: &PathBuf) -> Option<Arc<CachedList>> {
        self.editions.lock().unwrap_or_else(PoisonError::into_inner).get(path).cloned()
    }

    async fn edition(
        &self,
        caller: &Caller,
        list: &str,
        path: PathBuf,
    ) -> Result<Arc<CachedList>, HttpError> {
        let signature = FileStamp::of(&tokio::fs::metadata(&path).await.map_err(|_| NOT_READY)?);
        let current = || self.cached(&path).filter(|edition| edition.signature == signature);
        if let Some(edition) = current() {
            return Ok(edition);
        }
        let _turn = self.loading.lock().await;
        if let Some(edition) = current() {
            return Ok(edition);
        }
        let (list, file, earlier) = (list.to_owned(), path.clone(), self.cached(&path));
        caller.site.store.read(move |store| store.checkpoint::<Published>(&list)).await?.ok_or(NOT_READY)?;
        let edition = blocking(move || {
            let (mut file, mut bytes) = (std::fs::File::open(file)?, Vec::new());
            let (signature, second) = (FileStamp::of(&file.metadata()?), Duration::from_secs(1));
            file.read_to_end(&mut bytes)?;
            // Two editions within one second must still differ in `Last-Modified`.
            let modified = signature
                .modified()
                .floor(second)
                .max(earlier.map_or(Time::EPOCH, |earlier| earlier.modified + second));
            std::io::Result::Ok(CachedList {
                md5: hex::encode(md5::Md5::digest(&bytes)),
                bytes: bytes.into(),
                gzipped: OnceCell::new(),
                signature,
                modified,
            })
        });
        let edition = Arc::new(edition.await.map_err(|_| NOT_READY)?);
        self.editions.lock().unwrap_or_else(PoisonError::into_inner).insert(path, edition.clone());
        Ok(edition)
    }
}

pub async fn show(
    Extension(caller): Extension<Caller>,
    Path(name): Path<String>,
) -> Result<Response, HttpError> {
    let (name, checksum) = name.strip_suffix(".md5").map_or((&*name, false), |name| (name, true));
    let (name, companion) = name.split_once('/').map_or((name, None), |(name, file)| (name, Some(file)));
    let (site, client) = (&caller.site, caller.may_have(Resource::List(name))?);
    let list =
        site.setup.sinks.get(name).and_then(|sink| sink.plugin.as_list()).ok_or(HttpError::NOT_FOUND)?;
    let mut path = list.path(name, &site.setup.state_dir);
    if let Some(companion) = companion {
        list.render(&Default::default(), 0)
            .companions
            .iter()
            .find(|(file, _)| file == companion)
            .ok_or(HttpError::NOT_FOUND)?;
        path.set_file_name(companion);
    }
    let edition = site.lists.edition(&caller, name, path).await?;
    let client = client.map_or(caller.peer.to_string(), |client| format!("{client} at {}", caller.peer));
    site.lists.note_fetch(name, client, site.store.clock().now());

    let gzip = !checksum && caller.header(header::ACCEPT_ENCODING).is_some_and(accepts_gzip);
    let etag = format!("\"{}{}\"", edition.md5, if gzip { "-gzip" } else { "" });
    let modified = edition.modified.timestamp().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string();
    let unchanged = match caller.header(header::IF_NONE_MATCH) {
        Some(known) => known == "*" || known.contains(&edition.md5),
        None => {
            caller.header(header::IF_MODIFIED_SINCE).and_then(Time::from_http_date) >= Some(edition.modified)
        }
    };
    let headers = [
        (header::ETAG, &*etag),
        (header::LAST_MODIFIED, &modified),
        (header::CACHE_CONTROL, "no-cache"),
        (header::VARY, "accept-encoding"),
    ];
    if unchanged {
        return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
    }
    let body = match (checksum, gzip) {
        (true, _) => edition.md5.clone().into(),
        (_, true) => edition.gzipped.get_or_init(|| compress(edition.bytes.clone())).await.clone(),
        _ => edition.bytes.clone(),
    };
    let text =
        [(header::CONTENT_TYPE, "text/plain; charset=utf-8"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, text, gzip.then_some([(header::CONTENT_ENCODING, "gzip")]), body).into_response())
}

pub fn accepts_gzip(codings: &str) -> bool {
    codings.split(',').any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, "q=1"));
        name.trim().eq_ignore_ascii_case("gzip") && weight.trim().trim_start_matches("q=").parse() != Ok(0.0)
    })
}

async fn compress(bytes: Bytes) -> Bytes {
    let compressed = blocking(move || {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        // Writing to memory cannot fail.
        encoder.write_all(&bytes).and_then(|()| encoder.finish()).unwrap_or_default()
    });
    compressed.await.into()
}
