//! Keeps published lists in memory, and counts which clients fetch them. A file is read whole before it is served, so
//! no client sees a partial list.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use md5::Digest;
use tokio::sync::OnceCell;

use crate::model::Time;
use crate::sink::blocklist::Published;
use crate::store::{Fetch, Store};
use crate::sys::atomic::FileStamp;
use crate::sys::{blocking, locked};

/// `Last-Modified` has this resolution.
const SECOND: Duration = Duration::from_secs(1);
/// This bounds the memory that many different clients can use before the log is next stored.
const MAX_FETCH_LOG_ENTRIES: usize = 10_000;

#[derive(Default)]
pub struct ListCache {
    files: Mutex<BTreeMap<PathBuf, Arc<CachedList>>>,
    /// This lock is held while a file is read, so that concurrent requests share one read.
    loading: tokio::sync::Mutex<()>,
}

/// One version of a published file.
pub struct CachedList {
    pub bytes: Bytes,
    pub md5: String,
    pub modified: Time,
    /// Whether any entry is marked stricter than TLP:CLEAR.
    pub is_marked: bool,
    stamp: FileStamp,
    gzipped: OnceCell<Bytes>,
}

impl ListCache {
    /// Returns the current content of a list's file. Returns `None` if the file is unreadable, or if the store has
    /// not published the list yet.
    pub async fn get(
        &self,
        store: &Store,
        list_name: &str,
        path: PathBuf,
    ) -> Result<Option<Arc<CachedList>>> {
        let Ok(metadata) = tokio::fs::metadata(&path).await else { return Ok(None) };
        let stamp = FileStamp::of(&metadata);
        let current = || self.cached(&path).filter(|list| list.stamp == stamp);
        if let Some(list) = current() {
            return Ok(Some(list));
        }
        let _loading = self.loading.lock().await;
        // Another request may have read the file while this request waited for the lock.
        if let Some(list) = current() {
            return Ok(Some(list));
        }

        let name = list_name.to_owned();
        let Some(published) = store.read(move |store| store.sink(&name).checkpoint::<Published>()).await?
        else {
            return Ok(None);
        };
        let previous_modified = self.cached(&path).map(|list| list.modified);
        let file = path.clone();
        let Ok(list) = blocking(move || CachedList::read(&file, previous_modified)).await else {
            return Ok(None);
        };
        let list = Arc::new(CachedList { is_marked: published.counts.marked > 0, ..list });
        locked(&self.files).insert(path, list.clone());
        Ok(Some(list))
    }

    fn cached(&self, path: &Path) -> Option<Arc<CachedList>> {
        locked(&self.files).get(path).cloned()
    }
}

impl CachedList {
    /// This blocks.
    fn read(path: &Path, previous_modified: Option<Time>) -> std::io::Result<Self> {
        let mut file = File::open(path)?;
        let stamp = FileStamp::of(&file.metadata()?);
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;

        let mut modified = stamp.modified().floor(SECOND);
        if let Some(previous) = previous_modified {
            // Two versions that are written within one second must still differ in `Last-Modified`.
            modified = modified.max(previous + SECOND);
        }
        let md5 = hex::encode(md5::Md5::digest(&bytes));
        Ok(Self { bytes: bytes.into(), md5, modified, is_marked: false, stamp, gzipped: OnceCell::new() })
    }

    /// Compresses the list on the first call, and reuses the result afterwards.
    pub async fn gzipped(&self) -> Bytes {
        let compress = || {
            let bytes = self.bytes.clone();
            blocking(move || gzip(&bytes))
        };
        self.gzipped.get_or_init(compress).await.clone()
    }
}

fn gzip(bytes: &[u8]) -> Bytes {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    // Writing to memory cannot fail.
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default().into()
}

/// The fetches that have not been stored yet. They are kept in memory so that a request never writes to the store.
#[derive(Default)]
pub struct FetchLog {
    fetches: Mutex<BTreeMap<FetchKey, Fetch>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FetchKey {
    list: String,
    client: String,
}

impl FetchLog {
    pub fn add(&self, list: &str, client: String, remark: Option<String>, seq: Option<u64>, now: Time) {
        let mut fetches = locked(&self.fetches);
        if fetches.len() >= MAX_FETCH_LOG_ENTRIES {
            return;
        }
        let key = FetchKey { list: list.into(), client: client.clone() };
        let fetch = fetches.entry(key).or_insert_with(|| Fetch {
            list: list.into(),
            client,
            first: now,
            last: now,
            count: 0,
            remark: None,
            seq: None,
        });
        fetch.last = now;
        fetch.remark = remark;
        fetch.seq = seq.or(fetch.seq);
        fetch.count += 1;
    }

    /// Returns the fetches, and empties the log.
    pub fn take(&self) -> Vec<Fetch> {
        let mut fetches = locked(&self.fetches);
        std::mem::take(&mut *fetches).into_values().collect()
    }
}
