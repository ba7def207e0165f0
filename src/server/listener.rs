//! Runs a listener on threads of its own, so that no number of clients can delay syncing, and admits its connections.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use super::ServerState;
use crate::sys::connections::{Activity, Connections, Limits, Slot};

const WORKER_THREADS: usize = 2;
const MAX_BLOCKING_THREADS: usize = 3;
const LISTEN_QUEUE_LENGTH: u32 = 1024;
pub const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

/// Always gives the state from the latest reload.
pub type CurrentState = watch::Receiver<Arc<ServerState>>;

/// Spawns the tasks that serve a socket. It is called inside the listener's runtime.
pub type Start = fn(TcpListener, CurrentState) -> Result<()>;

/// Dropping the listener closes its socket and all its connections.
pub struct Listener {
    pub address: SocketAddr,
    pub state: watch::Sender<Arc<ServerState>>,
    runtime: Option<Runtime>,
}

impl Listener {
    /// This blocks.
    pub fn bind(address: SocketAddr, state: Arc<ServerState>, start: Start) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(WORKER_THREADS)
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .thread_name("server")
            .enable_all()
            .build()?;
        let (state, current) = watch::channel(state);
        // A socket belongs to the runtime in which it is created.
        let runtime_guard = runtime.enter();
        let started = listen(address).and_then(|socket| start(socket, current));
        drop(runtime_guard);
        started.with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { address, state, runtime: Some(runtime) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    Ok(socket.listen(LISTEN_QUEUE_LENGTH)?)
}

pub async fn accept(listener: &TcpListener) -> (TcpStream, IpAddr) {
    loop {
        if let Ok((stream, peer)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            return (stream, peer.ip().to_canonical());
        }
        tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
    }
}

/// The connections of one listener, and what the listener has turned away since the daemon started.
#[derive(Default)]
pub struct Gate {
    connections: Connections,
    pub refused_for_address: AtomicU64,
    pub refused_for_key: AtomicU64,
    pub closed_for_room: AtomicU64,
}

impl Gate {
    pub fn admit(&self, peer: IpAddr, activity: Activity, limits: Limits) -> Option<Slot> {
        let count_closed =
            || count_and_log(&self.closed_for_room, peer, "a limit on connections was reached");
        self.connections.admit(peer, activity, limits, count_closed)
    }

    pub fn count_refused_key(&self, peer: IpAddr, cause: &str) {
        count_and_log(&self.refused_for_key, peer, cause);
    }

    pub fn count_refused_address(&self, peer: IpAddr) {
        count_and_log(&self.refused_for_address, peer, "its address is outside `allow_from`");
    }
}

/// Logs the first, second, fourth, eighth event and so on, so that a flood cannot fill the log.
fn count_and_log(counter: &AtomicU64, peer: IpAddr, cause: &str) {
    let total = counter.fetch_add(1, Ordering::Relaxed) + 1;
    if total.is_power_of_two() {
        tracing::warn!(%peer, total, "refused a request or closed a connection, because {cause}");
    }
}
