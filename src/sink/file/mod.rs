//! Appends events to a file, each exactly once however the process ends, or writes events to stdout.
//!
//! The store keeps a checkpoint: the file's inode, and the offset up to which the file's events are committed. The sink
//! writes only at a stored checkpoint. So anything beyond the checkpoint is a batch that was written but not committed,
//! and the `recover` module counts that batch as delivered.

mod append;
mod recover;
mod rotate;

use std::path::Path;
use std::sync::Arc;

use anyhow::Context as _;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport};
use crate::format::event::Format;
use crate::model::{DAY, Event, Time};
use crate::settings::{Check, FilePath, Group, InvalidKey, Mode, Size, require};
use crate::sys::blocking;

/// Batches are large because each waits for two disk syncs: one for the file and one for the store.
const BATCH_EVENTS: usize = 4000;

/// The settings of a `file` sink.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct File {
    /// The file to append to. `"-"` is stdout.
    path: FilePath,
    /// The event format.
    #[serde(default)]
    format: Format,
    /// The size at which the file is rotated to `NAME.000001-DATE`.
    rotate_size: Option<Size>,
    /// Rotates at each UTC day's first event.
    #[serde(default)]
    rotate_daily: bool,
    /// The number of rotated files to keep.
    #[cfg_attr(test, schemars(extend("default" = 10)))]
    keep: Option<usize>,
    /// New files' permissions, in octal. Private or marked data defaults to `0640`.
    mode: Option<Mode>,
    /// New files' group, by name or number.
    group: Option<Group>,
}

impl Check for File {
    fn check(&self) -> Result<(), InvalidKey> {
        let rotates = self.rotate_size.is_some() || self.rotate_daily;
        require(!(rotates && self.path.is_stdout()), "path", "stdout cannot be rotated")?;
        require(rotates || self.keep.is_none(), "keep", "needs `rotate_size` or `rotate_daily`")
    }
}

impl Plugin for File {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        if self.path.is_stdout() || self.path.0 == Path::new("/dev/stdout") {
            let transport = StdoutTransport { format: self.format, unwritten_header: self.format.header() };
            return Stream::open(transport, context);
        }
        Stream::open(FileTransport { settings: self, context: context.clone() }, context)
    }

    fn output(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

/// How much of which file is committed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Checkpoint {
    inode: u64,
    offset: u64,
    /// The day on which the file was started.
    day: Time,
}

/// A rendered event.
struct Line {
    event_id: Uuid,
    /// The text, including the line feed.
    text: String,
    is_private: bool,
}

/// The result of an attempt to append a batch.
struct Progress {
    /// How many lines, from the start of the batch, are now in the file.
    lines_written: usize,
    checkpoint: Checkpoint,
}

struct FileTransport {
    settings: Arc<File>,
    context: Context,
}

#[async_trait::async_trait]
impl Transport for FileTransport {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let lines: Vec<Line> = events
            .iter()
            .map(|event| Line {
                event_id: event.id,
                is_private: event.entry.is_private(),
                text: self.settings.format.render(event) + "\n",
            })
            .collect();
        let settings = self.settings.clone();
        let stored = self.context.checkpoint().await?;
        let today = self.context.clock.now().floor(DAY);
        let progress = blocking(move || append::append(&settings, stored, &lines, today))
            .await
            .with_context(|| format!("cannot write {}", self.settings.path.display()))?;
        let checkpoint = serde_json::value::to_raw_value(&progress.checkpoint)
            .context("cannot encode the file's checkpoint")?;
        Ok(Receipt {
            taken: Some(progress.lines_written),
            checkpoint: Some(checkpoint),
            ..Receipt::default()
        })
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        let path = self.settings.path.0.clone();
        // A file that exists may be in a folder where iocsync can make none.
        match blocking(move || nix::unistd::eaccess(&path, nix::unistd::AccessFlags::W_OK)).await {
            Err(nix::errno::Errno::ENOENT) => super::probe_writable(&self.settings.path).await,
            access => Ok(access
                .map_err(std::io::Error::from)
                .with_context(|| format!("cannot write {}", self.settings.path.display()))?),
        }
    }

    fn batch_limit(&self) -> usize {
        BATCH_EVENTS
    }
}

struct StdoutTransport {
    format: Format,
    unwritten_header: Option<String>,
}

#[async_trait::async_trait]
impl Transport for StdoutTransport {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let mut text = String::new();
        if let Some(header) = self.unwritten_header.take() {
            text += &header;
            text.push('\n');
        }
        for event in events {
            text += &self.format.render(event);
            text.push('\n');
        }
        write_stdout(&text).await.context("cannot write to stdout")?;
        Ok(Receipt::default())
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}

async fn write_stdout(text: &str) -> std::io::Result<()> {
    let mut stdout = tokio::io::stdout();
    stdout.write_all(text.as_bytes()).await?;
    stdout.flush().await
}
