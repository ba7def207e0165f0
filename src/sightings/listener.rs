//! Receives syslog over UDP and TCP, and keeps the lines until the tracker takes them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::settings::{Endpoint, Settings};
use crate::sys::connections::{Activity, Connections, Limits, Slot};
use crate::sys::{blocking, locked};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
const MAX_WAITING_BYTES: usize = 16 << 20;
const SOCKET_BUFFER_BYTES: usize = 8 << 20;
const CONNECTION_LIMITS: Limits = Limits { total: 128, per_address: 32 };
/// A message's length and the space after it are no longer than this.
const MAX_LENGTH_BYTES: u64 = 8;
const BIND_RETRY_DELAY: Duration = Duration::from_secs(2);
const FULL_RETRY_DELAY: Duration = Duration::from_millis(20);
const DROP_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// What has arrived since the tracker last looked.
#[derive(Default)]
pub struct Received {
    pub lines: Vec<u8>,
    pub dropped: u64,
    pub refused: u64,
    /// Why nothing can be received.
    pub error: Option<String>,
}

#[derive(Clone, Default)]
pub struct Inbox(Arc<Mutex<Received>>);

impl Inbox {
    pub fn lock(&self) -> MutexGuard<'_, Received> {
        locked(&self.0)
    }

    pub fn take(&self) -> Received {
        let mut received = self.lock();
        let next = Received { error: received.error.clone(), ..Received::default() };
        std::mem::replace(&mut received, next)
    }

    /// Returns false if there is no room. One message is one line, so a line feed inside it cannot forge another.
    fn push(&self, message: &[u8]) -> bool {
        let lines = &mut self.lock().lines;
        let has_room = lines.len() < MAX_WAITING_BYTES;
        if has_room {
            lines.extend(
                message.trim_ascii_end().iter().map(|byte| if *byte == b'\n' { b' ' } else { *byte }),
            );
            lines.push(b'\n');
        }
        has_room
    }
}

/// Listens until it is dropped. If the address is taken, it tries again.
pub async fn listen(endpoint: Endpoint, settings: Settings, inbox: Inbox) -> Infallible {
    loop {
        let Err(error) = match endpoint {
            Endpoint::Udp(address) => receive_datagrams(address, &settings, &inbox).await,
            Endpoint::Tcp(address) => accept_connections(address, &settings, &inbox).await,
        };
        inbox.lock().error = Some(format!("{error:#}"));
        sleep(BIND_RETRY_DELAY).await;
    }
}

async fn receive_datagrams(address: SocketAddr, settings: &Settings, inbox: &Inbox) -> Result<Infallible> {
    let socket =
        UdpSocket::bind(address).await.with_context(|| format!("cannot listen on udp://{address}"))?;
    // The kernel caps this at `net.core.rmem_max`.
    setsockopt(&socket, sockopt::RcvBuf, &SOCKET_BUFFER_BYTES)?;
    let inode = nix::sys::stat::fstat(socket.as_fd())?.st_ino.to_string();
    tracing::info!("receiving syslog on udp://{}", socket.local_addr()?);
    inbox.lock().error = None;
    let receive = async {
        let mut message = vec![0; MAX_MESSAGE_BYTES];
        loop {
            let (length, sender) = socket.recv_from(&mut message).await?;
            if !settings.allows(sender.ip()) {
                inbox.lock().refused += 1;
            } else if !inbox.push(&message[..length]) {
                inbox.lock().dropped += 1;
            }
        }
    };
    tokio::select! {
        error = receive => error,
        never = count_kernel_drops(address, inode, inbox) => Ok(never),
    }
}

/// The kernel drops datagrams that come faster than they are read, and counts them for each socket.
async fn count_kernel_drops(address: SocketAddr, inode: String, inbox: &Inbox) -> Infallible {
    const INODE_COLUMN: usize = 9;
    let path = if address.is_ipv4() { "/proc/self/net/udp" } else { "/proc/self/net/udp6" };
    let mut counted = 0;
    loop {
        sleep(DROP_CHECK_INTERVAL).await;
        let table = blocking(move || std::fs::read_to_string(path)).await.unwrap_or_default();
        let row = table.lines().find(|row| row.split_whitespace().nth(INODE_COLUMN) == Some(&inode));
        if let Some(drops) = row.and_then(|row| row.split_whitespace().last()?.parse::<u64>().ok()) {
            inbox.lock().dropped += drops.saturating_sub(counted);
            counted = drops;
        }
    }
}

async fn accept_connections(address: SocketAddr, settings: &Settings, inbox: &Inbox) -> Result<Infallible> {
    let listener =
        TcpListener::bind(address).await.with_context(|| format!("cannot listen on tcp://{address}"))?;
    tracing::info!("receiving syslog on tcp://{}", listener.local_addr()?);
    inbox.lock().error = None;
    let mut tasks = JoinSet::new();
    let connections = Connections::default();
    loop {
        let Ok((stream, sender)) = listener.accept().await else {
            sleep(FULL_RETRY_DELAY).await;
            continue;
        };
        let sender = sender.ip();
        if !settings.allows(sender) {
            inbox.lock().refused += 1;
            continue;
        }
        while tasks.try_join_next().is_some() {}
        if let Some(slot) =
            connections.admit(sender, Activity::New, CONNECTION_LIMITS, || inbox.lock().refused += 1)
        {
            let inbox = inbox.clone();
            tasks.spawn(async move { slot.run(receive_stream(stream, inbox, &slot)).await });
        }
    }
}

/// While the inbox is full, the sender is made to wait.
async fn receive_stream(stream: TcpStream, inbox: Inbox, slot: &Slot) {
    let mut stream = BufReader::new(stream);
    let mut message = Vec::new();
    while let Ok(Some(is_whole)) = read_message(&mut stream, &mut message).await {
        slot.mark(Activity::Idle);
        if !is_whole {
            inbox.lock().dropped += 1;
        }
        while is_whole && !inbox.push(&message) {
            sleep(FULL_RETRY_DELAY).await;
        }
    }
}

/// Reads a message that begins with its length or ends in a line feed, as in RFC 6587. Returns whether all of it is
/// in `message`, or `None` at the end of the stream.
async fn read_message(
    stream: &mut (impl AsyncBufRead + Unpin),
    message: &mut Vec<u8>,
) -> std::io::Result<Option<bool>> {
    message.clear();
    let mut next = stream.fill_buf().await?.first().copied();
    while let Some(byte @ (b'0'..=b'9' | b' ')) = next.filter(|_| (message.len() as u64) < MAX_LENGTH_BYTES) {
        message.push(byte);
        stream.consume(1);
        next = stream.fill_buf().await?.first().copied();
    }
    // A line without a header may begin with a number too, but no `<` follows that.
    let length = str::from_utf8(message).ok().and_then(|text| text.strip_suffix(' ')?.parse::<u64>().ok());
    if let Some(length) = length.filter(|_| next == Some(b'<')) {
        message.clear();
        let mut frame = stream.take(length);
        (&mut frame).take(MAX_MESSAGE_BYTES as u64).read_to_end(message).await?;
        tokio::io::copy_buf(&mut frame, &mut tokio::io::sink()).await?;
        return Ok(Some(message.len() as u64 == length));
    }
    let mut is_whole = true;
    while stream.take(MAX_MESSAGE_BYTES as u64).read_until(b'\n', message).await? == MAX_MESSAGE_BYTES
        && !message.ends_with(b"\n")
    {
        is_whole = false;
        message.clear();
    }
    // A disconnect may have cut the message short, and then its last value may look like another.
    Ok((!message.is_empty() || !is_whole).then(|| is_whole && message.ends_with(b"\n")))
}
