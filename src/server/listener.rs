//! Accepts connections, within limits, on threads of its own so that no number of clients can delay syncing.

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

use super::{Caller, Site, routes};
use crate::model::MINUTE;

const HEADER_TIME: Duration = Duration::from_secs(10);
const HEADER_BYTES: usize = 16 << 10;
/// A connection is asked to close after this long, and closed after twice that, however slowly it reads.
const LIFETIME: Duration = Duration::from_secs(5 * 60);
/// Half of the usual limit on open files, so that the store can always open its own.
const MAX_CONNECTIONS: usize = 512;

pub struct Listener {
    pub address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Listener {
    /// This blocks.
    pub fn bind(address: SocketAddr, sites: watch::Receiver<Arc<Site>>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .max_blocking_threads(3)
            .thread_name("server")
            .enable_all()
            .build()?;
        let bind = || {
            let _inside = runtime.enter();
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(1024)
        };
        let listener = bind().with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("listening on {}", listener.local_addr()?);
        runtime.spawn(accept(listener, sites));
        Ok(Self { address, runtime: Some(runtime) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

async fn accept(listener: TcpListener, sites: watch::Receiver<Arc<Site>>) {
    let (router, open) = (routes(), Arc::new(()));
    loop {
        let Ok((stream, peer)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        if Arc::strong_count(&open)
            <= sites.borrow().settings.max_connections.map_or(MAX_CONNECTIONS, usize::from)
        {
            let (counted, connection) = (open.clone(), connect(stream, peer, router.clone(), sites.clone()));
            tokio::spawn(async move {
                connection.await;
                drop(counted);
            });
        }
    }
}

async fn connect(
    stream: TcpStream,
    peer: SocketAddr,
    router: axum::Router,
    sites: watch::Receiver<Arc<Site>>,
) {
    let _ = stream.set_nodelay(true);
    let tls = sites.borrow().tls.clone();
    let Some(tls) = tls else { return serve(stream, peer, router, sites).await };
    if let Ok(Ok(stream)) =
        tokio::time::timeout(HEADER_TIME, tokio_rustls::TlsAcceptor::from(tls).accept(stream)).await
    {
        serve(stream, peer, router, sites).await;
    }
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    router: axum::Router,
    sites: watch::Receiver<Arc<Site>>,
) {
    let router = TowerToHyperService::new(router);
    // Each request sees the settings of its own moment, so a withdrawn credential dies on open connections too.
    let service = hyper::service::service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        let caller = Caller {
            site: sites.borrow().clone(),
            peer: peer.ip().to_canonical(),
            headers: request.headers().clone(),
        };
        request.extensions_mut().insert(caller);
        let answer = tokio::time::timeout(MINUTE, router.call(request));
        async { answer.await.map(|Ok(response)| response) }
    });
    let mut builder = hyper::server::conn::http1::Builder::new();
    let builder =
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(HEADER_BYTES);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    if tokio::time::timeout(LIFETIME, connection.as_mut()).await.is_err() {
        connection.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(LIFETIME, connection).await;
    }
}
