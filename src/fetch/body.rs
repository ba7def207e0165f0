//! A reply's body, received whole and within bounds before anything reads it.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use xxhash_rust::xxh3::Xxh3Default;

use super::Bounds;
use crate::model::human;
use crate::sys::{blocking, net};

/// A body is kept in memory up to this size, and in an unnamed file beyond it.
const MEMORY_BYTES: usize = 1 << 20;
/// The limits on a body that is parsed whole. Each part is a comma, an opening bracket or an XML tag.
pub const DOCUMENT_BYTES: u64 = 32 << 20;
const DOCUMENT_PARTS: usize = 1_000_000;

#[derive(Debug, Default)]
pub struct Body {
    spilled: Option<File>,
    tail: Vec<u8>,
    /// Only shows that a feed has not changed, so it need not be cryptographic.
    pub digest: String,
    pub size: u64,
}

impl Body {
    /// `bounds.bytes` counts bytes after decompression.
    pub async fn receive(mut response: reqwest::Response, bounds: Bounds, folder: &Path) -> Result<Self> {
        let mut body = Self::default();
        let mut digest = Box::new(Xxh3Default::new());
        let receive = async {
            loop {
                let chunk = match response.chunk().await {
                    Ok(Some(chunk)) => chunk,
                    Ok(None) => return Ok(()),
                    Err(error) => bail!("the reply was cut short: {}", net::describe(error, bounds.silence)),
                };
                body.size += chunk.len() as u64;
                ensure!(
                    body.size <= bounds.bytes,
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
        body.digest = format!("{:x}", digest.digest128());
        Ok(body)
    }

    pub fn of_text(text: &str) -> Self {
        Self { tail: text.into(), ..Self::default() }
    }

    /// This blocks.
    pub fn of_file(path: &Path) -> io::Result<Self> {
        let (mut file, mut digest, mut chunk) = (File::open(path)?, Xxh3Default::new(), vec![0; 64 << 10]);
        while let read @ 1.. = file.read(&mut chunk)? {
            digest.update(&chunk[..read]);
        }
        Ok(Self {
            size: file.stream_position()?,
            spilled: Some(file),
            tail: Vec::new(),
            digest: format!("{:x}", digest.digest128()),
        })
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

    /// All of it, unless it would take too much memory once parsed. This may block.
    pub fn document(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader()?.take(DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= DOCUMENT_BYTES, "it is larger than 32 MiB");
        let parts = bytes.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{' | b'<')).count();
        ensure!(parts <= DOCUMENT_PARTS, "it has more than a million parts");
        Ok(bytes)
    }

    /// The text of a small body, such as an error's; nothing of a large one.
    pub fn small_text(&self) -> String {
        if self.spilled.is_some() { String::new() } else { String::from_utf8_lossy(&self.tail).into_owned() }
    }
}
