//! Serves HTTP connections, and limits their size and duration.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hyper::body::{Body, Incoming};
use hyper::service::Service as _;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use super::listener::{self, CurrentState};
use super::{RequestContext, routes};
use crate::settings::allows_address;
use crate::sys::connections::{Activity, Slot};

const TLS_HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const HANDLER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEADER_BYTES: usize = 16 << 10;
/// A connection is asked to close after this long. After twice this long it is closed, even during a response.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(5 * 60);
/// A response up to this size goes straight into the socket's buffer. After a larger one, the connection counts as busy.
const BUFFERED_RESPONSE_BYTES: u64 = 16 << 10;

struct Connection {
    peer: IpAddr,
    slot: Arc<Slot>,
    router: axum::Router,
    state: CurrentState,
}

pub fn start(listener: TcpListener, state: CurrentState) -> Result<()> {
    tracing::info!("listening on {}", listener.local_addr()?);
    tokio::spawn(accept_connections(listener, state));
    Ok(())
}

async fn accept_connections(listener: TcpListener, state: CurrentState) {
    let router = routes();
    loop {
        let (stream, peer) = listener::accept(&listener).await;
        let current = state.borrow().clone();
        // The health checks are open to every address, so an outsider gets one of a few places.
        let activity = if allows_address(&current.settings.allow_from, peer) {
            Activity::New
        } else {
            Activity::Outsider
        };
        if let Some(slot) = current.shared.http_gate.admit(peer, activity, current.settings.limits()) {
            let slot = Arc::new(slot);
            let connection =
                Connection { peer, slot: slot.clone(), router: router.clone(), state: state.clone() };
            tokio::spawn(async move { slot.run(connection.serve(stream)).await });
        }
    }
}

impl Connection {
    async fn serve(self, stream: TcpStream) {
        let tls = self.state.borrow().tls.clone();
        let Some(tls) = tls else { return self.serve_requests(stream).await };
        let handshake = tokio_rustls::TlsAcceptor::from(tls).accept(stream);
        if let Ok(Ok(stream)) = timeout(TLS_HANDSHAKE_TIMEOUT, handshake).await {
            self.serve_requests(stream).await;
        }
    }

    async fn serve_requests(self, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let Self { peer, slot, router, state } = self;
        let router = TowerToHyperService::new(router);
        let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
            // Each request reads the state afresh, so a revoked credential stops working on open connections too.
            let state = state.borrow().clone();
            let context =
                RequestContext { state, peer, slot: slot.clone(), headers: request.headers().clone() };
            request.extensions_mut().insert(context);
            let response = timeout(HANDLER_TIMEOUT, router.call(request));
            let slot = slot.clone();
            async move {
                // The router cannot fail, so the timeout is the only error.
                let Ok(response) = response.await?;
                let is_large =
                    response.size_hint().exact().is_none_or(|bytes| bytes > BUFFERED_RESPONSE_BYTES);
                if is_large && response.status().is_success() {
                    slot.mark(Activity::Busy);
                }
                Ok::<_, tokio::time::error::Elapsed>(response)
            }
        });
        let mut builder = hyper::server::conn::http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        if timeout(CONNECTION_LIFETIME, connection.as_mut()).await.is_err() {
            connection.as_mut().graceful_shutdown();
            let _ = timeout(CONNECTION_LIFETIME, connection).await;
        }
    }
}
