//! The Reliable Event Logging Protocol, in which the receiver acknowledges each message.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::link::within;
use crate::sys::text::printable;

/// The most messages unacknowledged at once; librelp's own default.
const WINDOW: usize = 128;
const LAST_NUMBER: u32 = 999_999_999;
const MAX_RESPONSE_BYTES: usize = 128 << 10;

pub struct Session {
    stream: BufReader<TcpStream>,
    number: u32,
}

impl Session {
    pub async fn open(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        let mut session = Self { stream: BufReader::new(stream), number: 0 };
        session.exchange("open", &["relp_version=0\nrelp_software=iocsync\ncommands=syslog".into()]).await?;
        Ok(session)
    }

    pub fn stream(&self) -> &TcpStream {
        self.stream.get_ref()
    }

    pub async fn send(&mut self, messages: &[String], limit: Duration) -> Result<()> {
        for window in messages.chunks(WINDOW) {
            within(limit, self.exchange("syslog", window)).await?;
        }
        Ok(())
    }

    async fn exchange(&mut self, command: &str, payloads: &[String]) -> Result<()> {
        let (mut frames, mut waiting) = (String::new(), BTreeSet::new());
        for payload in payloads {
            self.number = self.number % LAST_NUMBER + 1;
            frames += &format!("{} {command} {} {payload}\n", self.number, payload.len());
            waiting.insert(self.number.to_string());
        }
        self.stream.write_all(frames.as_bytes()).await?;
        await_responses(&mut self.stream, waiting).await
    }
}

/// Reads a good response to each of the frames with these numbers, in any order.
pub async fn await_responses(
    stream: &mut (impl AsyncRead + Unpin),
    mut waiting: BTreeSet<String>,
) -> Result<()> {
    while !waiting.is_empty() {
        let (number, command, length) = (word(stream).await?, word(stream).await?, word(stream).await?);
        ensure!(command != "serverclose", "the receiver closed the RELP session");
        let length = length
            .parse::<usize>()
            .ok()
            .filter(|length| *length <= MAX_RESPONSE_BYTES)
            .context("the receiver does not speak RELP")?;
        let mut data = vec![0; if length == 0 { 0 } else { length + 1 }];
        stream.read_exact(&mut data).await?;
        let data = String::from_utf8_lossy(&data);
        ensure!(command == "rsp" && waiting.remove(&number), "the receiver does not speak RELP");
        ensure!(data.starts_with("200"), "the receiver answered: {}", printable(&data, 200));
    }
    Ok(())
}

async fn word(stream: &mut (impl AsyncRead + Unpin)) -> Result<String> {
    let mut word = String::new();
    while word.len() <= 32 {
        match stream.read_u8().await.context("the receiver closed the connection")? {
            b' ' | b'\n' => return Ok(word),
            byte => word.push(byte.into()),
        }
    }
    bail!("the receiver does not speak RELP")
}
