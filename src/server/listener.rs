//! Accepts connections and limits their number, size and duration. The listener has its own threads, so that no
//! number of clients can delay syncing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::service::Service as _;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{RequestContext, ServerState, routes};

const WORKER_THREADS: usize = 2;
const MAX_BLOCKING_THREADS: usize = 3;
const LISTEN_QUEUE_LENGTH: u32 = 1024;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const HANDLER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEADER_BYTES: usize = 16 << 10;
/// A connection is asked to close after this long. After twice this long it is closed, even during a response.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(5 * 60);
/// This is half of the usual limit on open files, so that the store can always open its own files.
const DEFAULT_MAX_CONNECTIONS: usize = 512;

/// Always gives the state from the latest reload.
type CurrentState = watch::Receiver<Arc<ServerState>>;

/// Dropping the listener closes its socket and all its connections.
pub struct Listener {
    pub address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Listener {
    /// This blocks.
    pub fn bind(address: SocketAddr, state: CurrentState) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(WORKER_THREADS)
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .thread_name("server")
            .enable_all()
            .build()?;
        let listener = listen(&runtime, address).with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("listening on {}", listener.local_addr()?);
        runtime.spawn(accept_connections(listener, state));
        Ok(Self { address, runtime: Some(runtime) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn listen(runtime: &Runtime, address: SocketAddr) -> std::io::Result<TcpListener> {
    // A socket belongs to the runtime in which it is created.
    let _runtime_guard = runtime.enter();
    let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_QUEUE_LENGTH)
}

async fn accept_connections(listener: TcpListener, state: CurrentState) {
    let router = routes();
    // Each open connection holds a clone, so the reference count tells how many are open.
    let counter = Arc::new(());
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            continue;
        };
        let open_connections = Arc::strong_count(&counter) - 1;
        let max_connections =
            state.borrow().settings.max_connections.map_or(DEFAULT_MAX_CONNECTIONS, usize::from);
        if open_connections >= max_connections {
            continue;
        }
        let slot = counter.clone();
        let connection = handle_connection(stream, peer, router.clone(), state.clone());
        tokio::spawn(async move {
            connection.await;
            drop(slot);
        });
    }
}

async fn handle_connection(stream: TcpStream, peer: SocketAddr, router: axum::Router, state: CurrentState) {
    let _ = stream.set_nodelay(true);
    let tls = state.borrow().tls.clone();
    let Some(tls) = tls else { return serve_http(stream, peer, router, state).await };
    let handshake = tokio_rustls::TlsAcceptor::from(tls).accept(stream);
    if let Ok(Ok(stream)) = timeout(TLS_HANDSHAKE_TIMEOUT, handshake).await {
        serve_http(stream, peer, router, state).await;
    }
}

async fn serve_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    router: axum::Router,
    state: CurrentState,
) {
    let router = TowerToHyperService::new(router);
    let service = hyper::service::service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        // Each request reads the state afresh, so a revoked credential stops working on open connections too.
        let context = RequestContext {
            state: state.borrow().clone(),
            peer: peer.ip().to_canonical(),
            headers: request.headers().clone(),
        };
        request.extensions_mut().insert(context);
        let response = timeout(HANDLER_TIMEOUT, router.call(request));
        // The router cannot fail, so the timeout is the only error.
        async { response.await.map(|Ok(response)| response) }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if timeout(CONNECTION_LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = timeout(CONNECTION_LIFETIME, connection).await;
    }
}
