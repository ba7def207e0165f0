//! Serves each `rpz` list as a DNS zone that resolvers can transfer. It answers no other question.

mod delta;
mod notify;
mod request;
mod settings;
mod transfer;
mod tsig;
mod zone;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
pub use settings::Settings;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::time::timeout;
pub use tsig::Keys;
#[cfg(any(test, feature = "fuzz"))]
pub use tsig::answer_with_test_key;
pub use zone::Zones;

use self::notify::Notifier;
use self::request::{Answer, Transport, answer};
use super::ServerState;
use super::listener::{self, ACCEPT_RETRY_DELAY, CurrentState};
use crate::sys::blocking;
use crate::sys::connections::{Activity, Limits, Slot};

const CONNECTION_LIMITS: Limits = Limits { total: 128, per_address: 16 };
const MAX_REQUEST_BYTES: usize = 4096;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// A client has this long to take each message of a transfer.
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn start(listener: TcpListener, state: CurrentState) -> Result<()> {
    let address = listener.local_addr()?;
    let socket = std::net::UdpSocket::bind(address)?;
    socket.set_nonblocking(true)?;
    let socket = Arc::new(UdpSocket::from_std(socket)?);
    tracing::info!("serving zones on {address}");
    let notifier = Arc::new(Notifier::default());
    tokio::spawn(notifier.clone().run(socket.clone(), state.clone()));
    tokio::spawn(serve_datagrams(socket, notifier, state.clone()));
    tokio::spawn(accept_connections(listener, state));
    Ok(())
}

/// An address that is not allowed gets no reply at all.
fn admits(state: &ServerState, peer: IpAddr) -> bool {
    let is_allowed = state.settings.dns.as_ref().is_some_and(|dns| dns.allows(peer));
    if !is_allowed {
        state.shared.dns_gate.count_refused_address(peer);
    }
    is_allowed
}

async fn serve_datagrams(socket: Arc<UdpSocket>, notifier: Arc<Notifier>, state: CurrentState) {
    let mut buffer = vec![0; MAX_REQUEST_BYTES];
    loop {
        let Ok((length, sender)) = socket.recv_from(&mut buffer).await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let (request, peer) = (&buffer[..length], sender.ip().to_canonical());
        let state = state.borrow().clone();
        if notifier.take_acknowledgement(request, peer) || !admits(&state, peer) {
            continue;
        }
        if let Some(mut answer) = answer(&state, request, peer, Transport::Udp).await
            && let Ok(Some(message)) = answer.response.next_message(state.clock.now())
        {
            let _ = socket.send_to(&message, sender).await;
            answer.log_as_sent(&state);
        }
    }
}

async fn accept_connections(listener: TcpListener, state: CurrentState) {
    loop {
        let (stream, peer) = listener::accept(&listener).await;
        let current = state.borrow().clone();
        if admits(&current, peer)
            && let Some(slot) = current.shared.dns_gate.admit(peer, Activity::New, CONNECTION_LIMITS)
        {
            let state = state.clone();
            tokio::spawn(async move { slot.run(serve_stream(stream, peer, &slot, state)).await });
        }
    }
}

async fn serve_stream(mut stream: TcpStream, peer: IpAddr, slot: &Slot, state: CurrentState) {
    while let Ok(Some(request)) = timeout(REQUEST_TIMEOUT, read_message(&mut stream)).await {
        let state = state.borrow().clone();
        if !admits(&state, peer) {
            return;
        }
        let Some(answer) = answer(&state, &request, peer, Transport::Tcp).await else { return };
        let is_success = answer.response.is_success();
        if is_success {
            slot.mark(Activity::Busy);
        }
        if let Err(error) = send_answer(&mut stream, answer, &state).await {
            return tracing::warn!(%peer, "a zone transfer was cut short: {error:#}");
        }
        if is_success {
            slot.mark(Activity::Idle);
        }
    }
}

async fn read_message(stream: &mut TcpStream) -> Option<Vec<u8>> {
    let length = usize::from(stream.read_u16().await.ok()?);
    let mut message = (length <= MAX_REQUEST_BYTES).then(|| vec![0; length])?;
    stream.read_exact(&mut message).await.ok()?;
    Some(message)
}

async fn send_answer(stream: &mut TcpStream, mut answer: Answer, state: &ServerState) -> Result<()> {
    loop {
        let now = state.clock.now();
        let message;
        (message, answer) = blocking(move || (answer.response.next_message(now), answer)).await;
        let Some(message) = message? else {
            answer.log_as_sent(state);
            return Ok(());
        };
        let framed = [&u16::try_from(message.len())?.to_be_bytes()[..], &message].concat();
        timeout(WRITE_TIMEOUT, stream.write_all(&framed)).await??;
    }
}
