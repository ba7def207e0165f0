//! Implements a client for the Reliable Event Logging Protocol (RELP), in which the receiver acknowledges each message.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::connection::with_timeout;
use crate::sys::text::printable;

/// At most this many messages are unacknowledged at a time. This is librelp's default.
const WINDOW_MESSAGES: usize = 128;
/// Transaction numbers wrap around to 1 after this.
const MAX_TRANSACTION_NUMBER: u32 = 999_999_999;
const MAX_RESPONSE_BYTES: usize = 128 << 10;
const MAX_HEADER_FIELD_BYTES: usize = 32;
const MAX_QUOTED_RESPONSE_CHARS: usize = 200;

pub struct Session {
    stream: BufReader<TcpStream>,
    last_transaction_number: u32,
}

impl Session {
    pub async fn open(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        let mut session = Self { stream: BufReader::new(stream), last_transaction_number: 0 };
        session.exchange("open", &["relp_version=0\nrelp_software=iocsync\ncommands=syslog".into()]).await?;
        Ok(session)
    }

    pub fn stream(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    pub async fn send(&mut self, messages: &[String], timeout: Duration) -> Result<()> {
        for window in messages.chunks(WINDOW_MESSAGES) {
            with_timeout(timeout, self.exchange("syslog", window)).await?;
        }
        Ok(())
    }

    /// Sends one frame for each payload, and waits for all the responses.
    async fn exchange(&mut self, command: &str, payloads: &[String]) -> Result<()> {
        let mut frames = String::new();
        let mut unacknowledged = BTreeSet::new();
        for payload in payloads {
            self.last_transaction_number = self.last_transaction_number % MAX_TRANSACTION_NUMBER + 1;
            frames += &format!("{} {command} {} {payload}\n", self.last_transaction_number, payload.len());
            unacknowledged.insert(self.last_transaction_number.to_string());
        }
        self.stream.write_all(frames.as_bytes()).await?;
        await_responses(&mut self.stream, unacknowledged).await
    }
}

/// Reads responses, in any order, until each of the transaction numbers in `unacknowledged` has had a success.
pub async fn await_responses(
    stream: &mut (impl AsyncRead + Unpin),
    mut unacknowledged: BTreeSet<String>,
) -> Result<()> {
    while !unacknowledged.is_empty() {
        let number = read_header_field(stream).await?;
        let command = read_header_field(stream).await?;
        let length = read_header_field(stream).await?;
        ensure!(command != "serverclose", "the receiver closed the RELP session");
        let length = length
            .parse::<usize>()
            .ok()
            .filter(|length| *length <= MAX_RESPONSE_BYTES)
            .context("the receiver does not speak RELP")?;
        // A line feed follows the data. If there is no data, that line feed has already been read after the length.
        let mut data = vec![0; if length == 0 { 0 } else { length + 1 }];
        stream.read_exact(&mut data).await?;
        let data = String::from_utf8_lossy(&data);
        ensure!(command == "rsp" && unacknowledged.remove(&number), "the receiver does not speak RELP");
        ensure!(
            data.starts_with("200"),
            "the receiver answered: {}",
            printable(&data, MAX_QUOTED_RESPONSE_CHARS)
        );
    }
    Ok(())
}

/// Reads up to the next space or line feed.
async fn read_header_field(stream: &mut (impl AsyncRead + Unpin)) -> Result<String> {
    let mut field = String::new();
    while field.len() <= MAX_HEADER_FIELD_BYTES {
        match stream.read_u8().await.context("the receiver closed the connection")? {
            b' ' | b'\n' => return Ok(field),
            byte => field.push(byte.into()),
        }
    }
    bail!("the receiver does not speak RELP")
}
