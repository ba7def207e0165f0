//! Appends events to a file, each exactly once however the process ends, or writes them to stdout.
//!
//! The store keeps a mark: the file's inode and how much of it is accounted for. Nothing is written except after a
//! stored mark, so whatever lies beyond it is a batch that was written and not committed, and is rolled forward.

mod recover;
mod rotate;

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use anyhow::Context as _;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport};
use crate::format::event::Format;
use crate::model::{DAY, Event, Time};
use crate::settings::{self, Check, FilePath, Group, InvalidKey, Mode, Size, require};
use crate::sys::{atomic, blocking};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    path: FilePath,
    #[serde(default)]
    format: Format,
    rotate_size: Option<Size>,
    #[serde(default)]
    rotate_daily: bool,
    keep: Option<usize>,
    mode: Option<Mode>,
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
            return Stream::open(Stdout { format: self.format, header: self.format.header() }, context);
        }
        Stream::open(Appender { settings: self, context: context.clone() }, context)
    }

    fn output(&self) -> Option<&Path> {
        Some(&self.path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Mark {
    inode: u64,
    offset: u64,
    /// The day on which this file was begun.
    day: Time,
}

/// An event's id and its line, with the ending.
type Line = (Uuid, String);

struct Appender {
    settings: Arc<File>,
    context: Context,
}

#[async_trait::async_trait]
impl Transport for Appender {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let lines: Vec<Line> =
            events.iter().map(|event| (event.id, self.settings.format.render(event) + "\n")).collect();
        let (settings, mark, today) = (
            self.settings.clone(),
            self.context.checkpoint().await?,
            self.context.store.clock().now().floor(DAY),
        );
        let appended = blocking(move || settings.append(mark, &lines, today)).await;
        let (taken, mark) =
            appended.with_context(|| format!("cannot write {}", self.settings.path.display()))?;
        let checkpoint = serde_json::value::to_raw_value(&mark).context("cannot store the file's mark")?;
        Ok(Receipt { only: Some(taken), checkpoint: Some(checkpoint), ..Receipt::default() })
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        super::probe_writable(&self.settings.path).await
    }

    /// Each batch waits for the disk twice.
    fn batch_limit(&self) -> usize {
        4000
    }
}

impl File {
    /// Returns how many lines are now accounted for, and the new mark. None are, if the mark had to be moved first.
    fn append(&self, mark: Option<Mark>, lines: &[Line], today: Time) -> std::io::Result<(usize, Mark)> {
        if let Some(mark) = mark
            && let Some((found, offset)) = recover::roll_forward(&self.path, mark, lines)?
        {
            return Ok((found, Mark { offset, ..mark }));
        }
        let mut file = self.open_for_appending()?;
        let (inode, length) = file.metadata().map(|metadata| (metadata.ino(), metadata.len()))?;
        let Some(mark) = mark.filter(|mark| (mark.inode, mark.offset) == (inode, length)) else {
            if mark.is_some_and(|mark| length < mark.offset) {
                let path = self.path.display();
                tracing::info!(
                    "{path} was moved, emptied or deleted; `iocsync replay` can send its events again"
                );
            }
            let day = mark.filter(|mark| mark.inode == inode && length > 0).map_or(today, |mark| mark.day);
            return Ok((0, Mark { inode, offset: recover::end_last_line(&mut file)?, day }));
        };

        let header = self.format.header().map(|header| header + "\n").unwrap_or_default();
        let room = self.rotate_size.map_or(u64::MAX, |size| size.0.saturating_sub(length));
        let full = lines.first().is_some_and(|(_, line)| line.len() as u64 > room)
            || self.rotate_daily && mark.day != today;
        if full && length > header.len() as u64 {
            rotate::rotate(&self.path, mark.day, self.keep.unwrap_or(10))?;
            return Ok((
                0,
                Mark { inode: self.open_for_appending()?.metadata()?.ino(), offset: 0, day: today },
            ));
        }

        let mut bytes = if length == 0 { header } else { String::new() };
        let mut taken = 0;
        while let Some((_, line)) =
            lines.get(taken).filter(|(_, line)| taken == 0 || (bytes.len() + line.len()) as u64 <= room)
        {
            bytes += line;
            taken += 1;
        }
        file.write_all(bytes.as_bytes())?;
        file.sync_data()?;
        Ok((
            taken,
            Mark {
                inode,
                offset: length + bytes.len() as u64,
                day: if length == 0 { today } else { mark.day },
            },
        ))
    }

    /// Opening it for each batch is what lets an outside logrotate move or truncate it at any time.
    fn open_for_appending(&self) -> std::io::Result<fs::File> {
        let is_new = !self.path.exists();
        if !is_new && !self.path.is_file() {
            return Err(std::io::Error::other("it is not a regular file"));
        }
        fs::create_dir_all(atomic::folder_of(&self.path))?;
        let file = fs::File::options().read(true).append(true).create(true).mode(0o600).open(&*self.path)?;
        if is_new {
            settings::access(self.mode, self.group).apply(&file)?;
            atomic::sync_folder_of(&self.path)?;
        }
        Ok(file)
    }
}

struct Stdout {
    format: Format,
    header: Option<String>,
}

#[async_trait::async_trait]
impl Transport for Stdout {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let lines =
            self.header.take().into_iter().chain(events.iter().map(|event| self.format.render(event)));
        let text: String = lines.map(|line| line + "\n").collect();
        let mut stdout = tokio::io::stdout();
        stdout
            .write_all(text.as_bytes())
            .await
            .and(stdout.flush().await)
            .context("cannot write to stdout")?;
        Ok(Receipt::default())
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        Ok(())
    }
}
