//! Splits a stream of JSON into tokens and values, with only about one chunk of the stream in memory.

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use serde::de::IgnoredAny;

const CHUNK_BYTES: usize = 256 << 10;
const MAX_VALUE_BYTES: usize = 4 << 20;

pub struct Scanner<R> {
    /// This must have been decoded.
    input: R,
    /// Between refills, this has the start of a character that the last chunk ended in.
    chunk: Vec<u8>,
    buffer: String,
    /// The offset of the first unread byte in `buffer`.
    position: usize,
    input_ended: bool,
    max_value_bytes: usize,
}

impl<R: Read> Scanner<R> {
    pub fn new(input: R) -> Self {
        Self {
            input,
            chunk: Vec::new(),
            buffer: String::new(),
            position: 0,
            input_ended: false,
            max_value_bytes: MAX_VALUE_BYTES,
        }
    }

    pub fn with_max_value_bytes(self, max_value_bytes: usize) -> Self {
        Self { max_value_bytes, ..self }
    }

    /// Returns the text that is buffered but not yet consumed.
    pub fn buffered(&self) -> &str {
        &self.buffer[self.position..]
    }

    pub fn consume(&mut self, length: usize) {
        self.position += length;
    }

    /// Reads an array or an object from its opening bracket to `closing_bracket`, calling `read_item` for each item.
    pub fn each_item(
        &mut self,
        closing_bracket: u8,
        mut read_item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.next_byte()?;
        if self.peek()? == Some(closing_bracket) {
            self.next_byte()?;
            return Ok(());
        }
        loop {
            read_item(self)?;
            match self.next_byte()? {
                b',' => {}
                byte if byte == closing_bracket => return Ok(()),
                _ => bail!("it is not valid JSON"),
            }
        }
    }

    /// Reads an object, calling `read_value` with each member's name.
    pub fn each_member(&mut self, mut read_value: impl FnMut(&mut Self, &str) -> Result<()>) -> Result<()> {
        self.each_item(b'}', |scanner| {
            let name: String = serde_json::from_str(scanner.next_value()?).context("it is not valid JSON")?;
            ensure!(scanner.next_byte()? == b':', "it is not valid JSON");
            read_value(scanner, &name)
        })
    }

    pub fn expect_end(&mut self) -> Result<()> {
        ensure!(self.peek()?.is_none(), "there is more after its JSON ends");
        Ok(())
    }

    /// Consumes the next value and returns its JSON text.
    pub fn next_value(&mut self) -> Result<&str> {
        self.skip_whitespace()?;
        loop {
            let rest = &self.buffer[self.position..];
            let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<IgnoredAny>();
            match stream.next() {
                // A number at the very end of the buffer may continue in the next chunk.
                Some(Ok(_)) if stream.byte_offset() < rest.len() || self.input_ended => {
                    let start = self.position;
                    self.position += stream.byte_offset();
                    return Ok(&self.buffer[start..self.position]);
                }
                Some(Err(error)) if !error.is_eof() && (self.input_ended || rest.len() > CHUNK_BYTES) => {
                    bail!("it is not valid JSON")
                }
                _ if self.input_ended => bail!("it is cut short"),
                _ if rest.len() > self.max_value_bytes => {
                    bail!("one of its values is larger than {} MiB", self.max_value_bytes >> 20)
                }
                _ => self.refill()?,
            }
        }
    }

    /// Consumes the next byte that is not white space.
    pub fn next_byte(&mut self) -> Result<u8> {
        let Some(byte) = self.peek()? else { bail!("it is cut short") };
        ensure!(byte.is_ascii(), "it is not valid JSON");
        self.position += 1;
        Ok(byte)
    }

    /// Returns the next byte that is not white space, or `None` at the end of the input.
    pub fn peek(&mut self) -> Result<Option<u8>> {
        self.skip_whitespace()?;
        Ok(self.buffer.as_bytes().get(self.position).copied())
    }

    pub fn skip_whitespace(&mut self) -> Result<()> {
        loop {
            let rest = &self.buffer[self.position..];
            let content = rest.trim_ascii_start();
            self.position += rest.len() - content.len();
            if !content.is_empty() || self.input_ended {
                return Ok(());
            }
            self.refill()?;
        }
    }

    /// Drops the consumed text from the buffer and appends the next chunk.
    fn refill(&mut self) -> Result<()> {
        self.buffer.drain(..self.position);
        self.position = 0;
        // A large value is parsed again after each refill, so the refills grow with it, up to the limit.
        let room = self.max_value_bytes.saturating_sub(self.buffer.len());
        let wanted = self.buffer.len().min(room).max(CHUNK_BYTES);
        let length = self.input.by_ref().take(wanted as u64).read_to_end(&mut self.chunk)?;
        self.input_ended = length == 0;
        let text = match str::from_utf8(&self.chunk) {
            Err(error) if error.error_len().is_none() => str::from_utf8(&self.chunk[..error.valid_up_to()])?,
            checked => checked?,
        };
        self.buffer.push_str(text);
        self.chunk.drain(..text.len());
        Ok(())
    }
}
