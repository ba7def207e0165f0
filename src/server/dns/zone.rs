//! Follows the file of each zone. A version keeps its file open, so a transfer is not disturbed when the list is
//! published again, and the next version can be compared with it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use hickory_proto::rr::Name;

use super::delta::Delta;
use super::transfer::labels;
use crate::format::list::ZoneHeader;
use crate::inspect::Setup;
use crate::model::Time;
use crate::sink::blocklist::Published;
use crate::store::Store;
use crate::sys::atomic::FileStamp;
use crate::sys::{blocking, locked};

/// The history for IXFR holds this many lines and versions. A resolver that is further behind gets the whole zone.
const MAX_HISTORY_LINES: usize = 100_000;
const MAX_HISTORY_STEPS: usize = 100;
const READ_BUFFER_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Zones(Mutex<Vec<Arc<Zone>>>);

pub struct Zone {
    pub name: Name,
    pub list: String,
    path: PathBuf,
    version: tokio::sync::Mutex<Option<Arc<Version>>>,
}

pub struct Version {
    pub header: ZoneHeader,
    /// The steps that lead to this version, oldest first.
    pub history: Vec<Step>,
    file: Arc<File>,
    stamp: FileStamp,
}

#[derive(Clone)]
pub struct Step {
    pub from_serial: u32,
    pub to_serial: u32,
    pub delta: Delta,
}

impl Zones {
    /// Returns the zones of the config. A zone that the last config had too keeps its history.
    pub(super) fn configured(&self, setup: &Setup) -> Vec<Arc<Zone>> {
        let mut known = locked(&self.0);
        let mut zones = Vec::new();
        for (list_name, list) in setup.sinks.lists() {
            let Some(Ok(name)) = list.zone().map(|zone| Name::from_labels(labels(zone))) else { continue };
            let path = list.path(&setup.state_dir);
            let same =
                known.iter().find(|zone| zone.name == name && zone.list == *list_name && zone.path == path);
            zones.push(same.cloned().unwrap_or_else(|| {
                Arc::new(Zone { name, list: list_name.clone(), path, version: None.into() })
            }));
        }
        known.clone_from(&zones);
        zones
    }
}

impl Zone {
    /// Returns the latest version that could be read, or `None` if the store has not published the list yet.
    pub async fn current(&self, store: &Store) -> Option<Arc<Version>> {
        let mut version = self.version.lock().await;
        let stamp = tokio::fs::metadata(&self.path).await.ok().map(|metadata| FileStamp::of(&metadata));
        if stamp.is_some() && stamp != version.as_ref().map(|version| version.stamp) {
            match self.open(store, version.clone()).await {
                Ok(opened) => *version = Some(Arc::new(opened)),
                Err(error) => tracing::debug!(sink = self.list, "cannot serve the zone: {error:#}"),
            }
        }
        version.clone()
    }

    async fn open(&self, store: &Store, previous: Option<Arc<Version>>) -> Result<Version> {
        let (list, path) = (self.list.clone(), self.path.clone());
        let published = store.read(move |store| store.sink(&list).checkpoint::<Published>()).await?;
        published.context("the list is not published yet")?;
        blocking(move || Version::open(&path, previous.as_deref())).await
    }
}

/// Everything here blocks.
impl Version {
    fn open(path: &Path, previous: Option<&Self>) -> Result<Self> {
        let file = File::open(path)?;
        let header = ZoneHeader::read(&file).context("its file has no SOA record")?;
        let mut version = Self {
            header,
            history: Vec::new(),
            stamp: FileStamp::of(&file.metadata()?),
            file: Arc::new(file),
        };
        // A new TTL changes every record, and a file with the same serial has been repaired after an edit.
        let can_follow =
            |previous: &&Self| previous.header.ttl == header.ttl && previous.header.serial != header.serial;
        if let Some(previous) = previous.filter(can_follow)
            && let Ok(Some(delta)) = previous.delta_to(&version)
        {
            version.history.clone_from(&previous.history);
            version.history.push(Step {
                from_serial: previous.header.serial,
                to_serial: header.serial,
                delta,
            });
            version.trim_history();
        }
        Ok(version)
    }

    pub fn published(&self) -> Time {
        self.stamp.modified()
    }

    fn delta_to(&self, new: &Self) -> io::Result<Option<Delta>> {
        Delta::between(self.rules()?, new.rules()?, MAX_HISTORY_LINES)
    }

    fn trim_history(&mut self) {
        let history = &mut self.history;
        while history.len() > MAX_HISTORY_STEPS
            || history.iter().map(|step| step.delta.line_count()).sum::<usize>() > MAX_HISTORY_LINES
        {
            history.remove(0);
        }
    }

    /// Returns the file's text after its header.
    fn rules(&self) -> io::Result<impl BufRead + Send + use<>> {
        let reader = VersionReader { file: self.file.clone(), stamp: self.stamp, offset: 0 };
        let mut reader = BufReader::with_capacity(READ_BUFFER_BYTES, reader);
        for _ in 0..ZoneHeader::LINES {
            reader.skip_until(b'\n')?;
        }
        Ok(reader)
    }

    /// The file is not read until the first line is taken.
    pub fn rule_lines(self: Arc<Self>) -> impl Iterator<Item = io::Result<String>> + Send {
        std::iter::once_with(move || self.rules()).flat_map(|opened| {
            let (lines, error) = match opened {
                Ok(rules) => (Some(rules.lines()), None),
                Err(error) => (None, Some(Err(error))),
            };
            lines.into_iter().flatten().chain(error)
        })
    }
}

/// Reads a file that other readers share. It fails at the end if someone has edited the file in place, so that no
/// resolver takes a part of the zone for all of it.
struct VersionReader {
    file: Arc<File>,
    stamp: FileStamp,
    offset: u64,
}

impl Read for VersionReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        if length == 0 && FileStamp::of(&self.file.metadata()?) != self.stamp {
            return Err(io::Error::other("the zone's file was edited while it was read"));
        }
        Ok(length)
    }
}
