//! Serves health checks, metrics, lists, TAXII and the status page over HTTP, and receives the service's webhooks.
//! Requests only read the store.

mod access;
mod conditional;
mod error;
mod html;
mod list_cache;
mod listener;
mod lists;
mod metrics;
mod page;
mod score_cache;
mod settings;
mod taxii;
mod webhook;

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Extension;
use axum::http::{HeaderMap, header};
use axum::routing::{get, post};
pub use settings::Settings;
use tokio::sync::watch;
#[cfg(any(test, feature = "fuzz"))]
pub use {lists::accepts_gzip, taxii::parse_query as taxii_query};

use self::access::{AccessControl, Resource};
use self::error::HttpError;
use self::list_cache::{FetchLog, ListCache};
use self::listener::Listener;
use self::score_cache::ScoreCache;
use crate::inspect::Setup;
use crate::protect::SharedProtection;
use crate::sink::taxii::IdIndex;
use crate::store::Store;
use crate::sys::clock::Clock;
use crate::sys::{blocking, net};

const MAX_BODY_BYTES: usize = 1 << 20;

/// A callback that asks the daemon to poll the named source now.
pub type PollTrigger = Arc<dyn Fn(&str) + Send + Sync>;

/// The parts of the daemon that the server answers from.
pub struct Backend {
    pub setup: Arc<Setup>,
    pub store: Store,
    pub clock: Clock,
    pub protection: SharedProtection,
    pub trigger_poll: PollTrigger,
}

/// Everything that a handler needs to answer a request. A reload replaces the whole value.
struct ServerState {
    setup: Arc<Setup>,
    settings: Settings,
    store: Store,
    clock: Clock,
    protection: SharedProtection,
    access: AccessControl,
    tls: Option<Arc<rustls::ServerConfig>>,
    webhook: Option<webhook::Receiver>,
    score_cache: ScoreCache,
    list_cache: Arc<ListCache>,
    fetch_log: Arc<FetchLog>,
    taxii_ids: Arc<IdIndex>,
}

/// Keeps the listener, the caches and the fetch log across reloads.
#[derive(Default)]
pub struct Server {
    running: Option<Running>,
    list_cache: Arc<ListCache>,
    fetch_log: Arc<FetchLog>,
    taxii_ids: Arc<IdIndex>,
}

struct Running {
    listener: Listener,
    state: watch::Sender<Arc<ServerState>>,
}

impl Server {
    /// Starts, reconfigures or stops the server. After an error, the server carries on with its previous settings.
    pub async fn configure(&mut self, settings: Option<&Settings>, backend: Backend) -> Result<()> {
        let Some(settings) = settings else {
            self.running = None;
            return Ok(());
        };
        let address = settings.listen;
        let state = self.load_state(settings.clone(), backend).await;
        let state = Arc::new(state.map_err(crate::settings::Error::new)?);
        match &self.running {
            Some(running) if running.listener.address == address => {
                running.state.send_replace(state);
            }
            _ => {
                let (sender, receiver) = watch::channel(state);
                let listener = blocking(move || Listener::bind(address, receiver)).await?;
                self.running = Some(Running { listener, state: sender });
            }
        }
        Ok(())
    }

    /// Reads the certificate and the secrets that the settings name.
    async fn load_state(&self, settings: Settings, backend: Backend) -> Result<ServerState> {
        let Backend { setup, store, clock, protection, trigger_poll } = backend;
        let taxii_ids = self.taxii_ids.clone();
        let list_cache = self.list_cache.clone();
        let fetch_log = self.fetch_log.clone();
        let state = blocking(move || {
            let tls = match &settings.tls {
                Some(identity) => Some(Arc::new(load_tls_config(identity)?)),
                None => None,
            };
            let access = AccessControl::load(&settings)?;
            let webhook = match &settings.webhook {
                Some(webhook) => Some(webhook::Receiver::load(webhook, trigger_poll)?),
                None => None,
            };
            Ok(ServerState {
                setup,
                settings,
                store,
                clock,
                protection,
                access,
                tls,
                webhook,
                score_cache: ScoreCache::default(),
                list_cache,
                fetch_log,
                taxii_ids,
            })
        });
        state.await
    }

    /// Stores which clients have fetched which lists since the last call.
    pub async fn record_fetches(&self, store: &Store) -> Result<()> {
        let fetches = self.fetch_log.take();
        if fetches.is_empty() { Ok(()) } else { store.write(move |tx| tx.fetch_writer().add(&fetches)).await }
    }
}

/// Checks that the certificate and its key can be loaded, if the settings name any. This blocks.
pub fn check_certificate(settings: &Settings) -> Result<()> {
    if let Some(identity) = &settings.tls {
        load_tls_config(identity)?;
    }
    Ok(())
}

/// This blocks.
fn load_tls_config(identity: &settings::Identity) -> Result<rustls::ServerConfig> {
    rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(net::certificates(&identity.cert_file)?, net::private_key(&identity.key_file)?)
        .context("the server's certificate and its key do not match")
}

fn routes() -> axum::Router {
    axum::Router::new()
        // The two probes ignore the upstream API. Its outage must not make Kubernetes kill or unlist the pod.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(check_ready))
        .route("/metrics", get(metrics::serve))
        .route("/", get(page::serve))
        .route("/lists/{*name}", get(lists::serve))
        .route("/webhooks/{source}", post(webhook::receive))
        .merge(taxii::routes())
        .layer(axum::extract::DefaultBodyLimit::max(MAX_BODY_BYTES))
}

async fn check_ready(Extension(request): Extension<RequestContext>) -> Result<&'static str, HttpError> {
    request.state.store.read(|store| store.journal().head()).await?;
    Ok("ready\n")
}

/// The sender and the headers of one request, with the server's state at the time of the request.
#[derive(Clone)]
struct RequestContext {
    state: Arc<ServerState>,
    peer: IpAddr,
    headers: HeaderMap,
}

impl RequestContext {
    /// Fails unless the request may read `resource`. Returns the client's name if a credential admitted the request.
    fn authorize(&self, resource: Resource<'_>) -> Result<Option<&str>, HttpError> {
        self.state.access.authorize(self.peer, &self.headers, resource)
    }

    fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        header_text(&self.headers, name)
    }
}

/// Returns a header's first value, unless the value has bytes that are not visible ASCII.
fn header_text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
