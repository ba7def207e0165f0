//! Receives a reply's body in full, within the limits, before anything parses it.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use reqwest::Version;
use reqwest::header::{TRANSFER_ENCODING, VARY};
use xxhash_rust::xxh3::Xxh3Default;

use super::ReplyLimits;
use crate::model::format_duration;
use crate::sys::{blocking, net};

/// A body stays in memory up to this size. A larger body goes to an unnamed temporary file.
const MAX_BUFFER_BYTES: usize = 1 << 20;
const FILE_CHUNK_BYTES: usize = 64 << 10;
/// The size limit for a document, which is a body that is parsed in one piece.
pub const MAX_DOCUMENT_BYTES: u64 = 32 << 20;
/// The limit on a document's commas, opening brackets and XML tags. Each of these costs memory once parsed.
const MAX_DOCUMENT_PARTS: usize = 1_000_000;

#[derive(Debug, thiserror::Error)]
#[error("{subject} is larger than the limit of {}", ByteSize(*.limit))]
pub struct TooLarge {
    pub(super) subject: &'static str,
    pub(super) limit: u64,
}

pub trait ReadSeek: Read + Seek {}

impl<T: Read + Seek> ReadSeek for T {}

/// A complete body. It is in `file` if there is one, and otherwise in `buffer`.
#[derive(Debug, Default)]
pub struct Body {
    file: Option<File>,
    buffer: Vec<u8>,
    /// A hash of the body, used to skip an unchanged feed. It need not be cryptographic.
    pub digest: String,
    pub size: u64,
    /// Only the closing of the connection marked the body's end, so a body that was cut short would look whole.
    pub ends_by_closing: bool,
}

impl Body {
    /// Receives the body of `response`. Any temporary file is created in `folder`.
    pub async fn receive(response: reqwest::Response, limits: ReplyLimits, folder: &Path) -> Result<Self> {
        match tokio::time::timeout(limits.max_time, Self::receive_chunks(response, limits, folder)).await {
            Ok(body) => body,
            Err(_) => bail!("timed out: the reply had not ended after {}", format_duration(limits.max_time)),
        }
    }

    async fn receive_chunks(
        mut response: reqwest::Response,
        limits: ReplyLimits,
        folder: &Path,
    ) -> Result<Self> {
        let mut body = Self { ends_by_closing: ends_by_closing(&response), ..Self::default() };
        // The hasher is large, and boxing it keeps the future small.
        let mut hasher = Box::new(Xxh3Default::new());
        loop {
            let chunk = match response.chunk().await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => break,
                Err(error) => bail!("the reply was cut short: {}", net::describe(error, limits.idle_timeout)),
            };
            body.size += chunk.len() as u64;
            ensure!(
                body.size <= limits.max_bytes,
                TooLarge { subject: "the reply", limit: limits.max_bytes }
            );
            hasher.update(&chunk);
            body.buffer.extend_from_slice(&chunk);
            if body.buffer.len() >= MAX_BUFFER_BYTES {
                body = body.spill(folder).await?;
            }
        }
        body.digest = hex_digest(&hasher);
        if body.file.is_some() { body.spill(folder).await } else { Ok(body) }
    }

    async fn spill(self, folder: &Path) -> Result<Self> {
        let folder_for_file = folder.to_owned();
        let flushed = blocking(move || self.flush_to_file(&folder_for_file)).await;
        flushed.with_context(|| format!("cannot keep the reply in {}", folder.display()))
    }

    /// Moves the buffer's content to the temporary file, which is created on first use. This blocks.
    fn flush_to_file(mut self, folder: &Path) -> io::Result<Self> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => tempfile::tempfile_in(folder)?,
        };
        file.write_all(&self.buffer)?;
        self.buffer.clear();
        self.file = Some(file);
        Ok(self)
    }

    /// Wraps text that is already in memory. The digest and the size are left unset.
    pub fn from_text(text: &str) -> Self {
        Self { buffer: text.into(), ..Self::default() }
    }

    /// Hashes a file from its start. This blocks.
    pub(super) fn from_file(mut file: File) -> io::Result<Self> {
        file.rewind()?;
        let mut hasher = Xxh3Default::new();
        let mut chunk = vec![0; FILE_CHUNK_BYTES];
        loop {
            let length = file.read(&mut chunk)?;
            if length == 0 {
                break;
            }
            hasher.update(&chunk[..length]);
        }
        let size = file.stream_position()?;
        Ok(Self {
            file: Some(file),
            buffer: Vec::new(),
            digest: hex_digest(&hasher),
            size,
            ends_by_closing: false,
        })
    }

    /// Returns a reader that starts at the beginning of the body. This may block.
    pub fn reader(&self) -> io::Result<Box<dyn Read + '_>> {
        Ok(self.seekable()?)
    }

    pub(super) fn seekable(&self) -> io::Result<Box<dyn ReadSeek + '_>> {
        let Some(mut file) = self.file.as_ref() else { return Ok(Box::new(io::Cursor::new(&self.buffer))) };
        file.rewind()?;
        Ok(Box::new(file))
    }

    /// Returns the whole body, or fails if parsing the body would take too much memory. This may block.
    pub fn document(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.reader()?.take(MAX_DOCUMENT_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_DOCUMENT_BYTES, "it is larger than 32 MiB");
        let parts = bytes.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{' | b'<')).count();
        ensure!(parts <= MAX_DOCUMENT_PARTS, "it has more than a million parts");
        Ok(bytes)
    }

    /// Returns the text of a body that fits in memory, such as an error's. A larger body gives an empty string.
    pub fn small_text(&self) -> String {
        if self.file.is_some() { String::new() } else { String::from_utf8_lossy(&self.buffer).into_owned() }
    }
}

fn ends_by_closing(response: &reqwest::Response) -> bool {
    let headers = response.headers();
    // The client drops the length of a compressed body, whose own format marks its end. `Vary` is all that is left.
    let mut varies_by = headers.get_all(VARY).iter().filter_map(|value| value.to_str().ok());
    let may_be_compressed = varies_by.any(|value| value.to_ascii_lowercase().contains("accept-encoding"));
    response.version() <= Version::HTTP_11
        && response.content_length().is_none()
        && !headers.contains_key(TRANSFER_ENCODING)
        && !may_be_compressed
}

fn hex_digest(hasher: &Xxh3Default) -> String {
    format!("{:x}", hasher.digest128())
}
