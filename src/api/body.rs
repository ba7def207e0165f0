//! A reply's body, received whole and within bounds before anything reads it.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest;
use bytesize::ByteSize;

use super::settings::Bounds;
use crate::model::human;
use crate::sys::{blocking, net};

/// A body is kept in memory up to this size, and in an unnamed file beyond it.
const MEMORY_BYTES: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Body {
    spilled: Option<File>,
    tail: Vec<u8>,
    pub digest: String,
}

impl Body {
    /// `bounds.bytes` counts bytes after decompression.
    pub async fn receive(mut response: reqwest::Response, bounds: Bounds, folder: &Path) -> Result<Self> {
        let mut body = Self::default();
        let mut digest = digest::Context::new(&digest::SHA256);
        let mut size = 0;
        let receive = async {
            loop {
                let chunk = match response.chunk().await {
                    Ok(Some(chunk)) => chunk,
                    Ok(None) => return Ok(()),
                    Err(error) => bail!("the reply was cut short: {}", net::describe(error, bounds.silence)),
                };
                size += chunk.len() as u64;
                ensure!(
                    size <= bounds.bytes,
                    "the reply is larger than the limit of {}",
                    ByteSize(bounds.bytes)
                );
                digest.update(&chunk);
                body.tail.extend_from_slice(&chunk);
                if body.tail.len() >= MEMORY_BYTES {
                    body.spill(folder).await?;
                }
            }
        };
        let received = tokio::time::timeout(bounds.total, receive).await;
        received
            .ok()
            .with_context(|| format!("timed out: the reply had not ended after {}", human(bounds.total)))??;
        body.digest = hex::encode(digest.finish());
        Ok(body)
    }

    pub fn of_text(text: &str) -> Self {
        Self { tail: text.into(), ..Self::default() }
    }

    /// This blocks.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        let (mut file, mut digest, mut chunk) =
            (File::open(path)?, digest::Context::new(&digest::SHA256), vec![0; 64 << 10]);
        while let read @ 1.. = file.read(&mut chunk)? {
            digest.update(&chunk[..read]);
        }
        Ok(Self { spilled: Some(file), tail: Vec::new(), digest: hex::encode(digest.finish()) })
    }

    async fn spill(&mut self, folder: &Path) -> Result<()> {
        let (file, mut tail, place) =
            (self.spilled.take(), std::mem::take(&mut self.tail), folder.to_owned());
        let spilled = blocking(move || {
            let mut file = file.map_or_else(|| tempfile::tempfile_in(place), Ok)?;
            file.write_all(&tail)?;
            tail.clear();
            io::Result::Ok((Some(file), tail))
        });
        (self.spilled, self.tail) =
            spilled.await.with_context(|| format!("cannot keep the reply in {}", folder.display()))?;
        Ok(())
    }

    /// Reads it from the start. This may block.
    pub fn reader(&self) -> io::Result<Box<dyn Read + '_>> {
        let Some(mut file) = self.spilled.as_ref() else { return Ok(Box::new(&self.tail[..])) };
        file.rewind()?;
        Ok(Box::new(file.chain(&self.tail[..])))
    }

    /// The text of a small body, such as an error's; nothing of a large one.
    pub fn small_text(&self) -> String {
        if self.spilled.is_some() { String::new() } else { String::from_utf8_lossy(&self.tail).into_owned() }
    }
}
