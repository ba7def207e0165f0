//! Serves health checks, metrics, lists, TAXII, CrowdSec decisions and the console over HTTP, and zones over DNS. It also
//! receives the service's webhooks.

mod access;
mod conditional;
mod console;
mod crowdsec;
mod dns;
mod error;
mod http;
mod list_cache;
mod listener;
mod lists;
mod metrics;
mod score_cache;
mod sessions;
mod settings;
mod taxii;
mod throttle;
mod webhook;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Extension;
use axum::http::{HeaderMap, header};
use axum::routing::{get, post};
pub use console::{Action, ActionKind, ActionResult, Perform, ReviewOutdated};
pub use settings::Settings;
#[cfg(any(test, feature = "fuzz"))]
pub use {dns::answer_with_test_key as answer_dns, lists::accepts_gzip, taxii::parse_query as taxii_query};

use self::access::{AccessControl, Resource};
use self::error::HttpError;
use self::list_cache::{FetchLog, ListCache};
use self::listener::{Gate, Listener};
use self::score_cache::ScoreCache;
use self::sessions::{Session, Sessions};
use crate::inspect::Setup;
use crate::protect::SharedProtection;
use crate::sink::Notifier;
use crate::sink::taxii::IdIndex;
use crate::store::Store;
use crate::sys::clock::Clock;
use crate::sys::connections::{Activity, Slot};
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
    pub changes: Notifier,
    pub trigger_poll: PollTrigger,
    pub perform: Perform,
}

/// Everything that a handler needs to answer a request. A reload replaces the whole value.
struct ServerState {
    setup: Arc<Setup>,
    settings: Settings,
    store: Store,
    clock: Clock,
    protection: SharedProtection,
    changes: Notifier,
    access: AccessControl,
    tls: Option<Arc<rustls::ServerConfig>>,
    webhook: Option<webhook::Receiver>,
    score_cache: ScoreCache,
    dns_keys: dns::Keys,
    perform: Perform,
    shared: Arc<Shared>,
}

/// Names a client in the log of fetches. `credential` is the name of the client or the key that the peer used.
fn client_label(credential: Option<&str>, peer: IpAddr) -> String {
    credential.map_or_else(|| peer.to_string(), |name| format!("{name} at {peer}"))
}

impl ServerState {
    fn log_fetch(&self, list: &str, client: String) {
        self.shared.fetch_log.add(list, client, None, None, self.clock.now());
    }
}

/// What the server keeps across reloads.
#[derive(Default)]
struct Shared {
    list_cache: ListCache,
    fetch_log: FetchLog,
    taxii_ids: Arc<IdIndex>,
    zones: dns::Zones,
    bouncers: crowdsec::Bouncers,
    sessions: Sessions,
    throttle: throttle::Throttle,
    action_turns: console::Turns,
    /// Look-ups take turns, so that they cannot occupy every thread that devices need.
    lookup_turn: tokio::sync::Mutex<()>,
    http_gate: Gate,
    dns_gate: Gate,
}

#[derive(Default)]
pub struct Server {
    http: Option<Listener>,
    dns: Option<Listener>,
    shared: Arc<Shared>,
}

impl Server {
    /// Starts, reconfigures or stops the server. After an error, the server carries on with its previous settings.
    pub async fn configure(&mut self, settings: Option<&Settings>, backend: Backend) -> Result<()> {
        let Some(settings) = settings else {
            (self.http, self.dns) = (None, None);
            return Ok(());
        };
        let state = self.load_state(settings.clone(), backend).await;
        let state = Arc::new(state.map_err(crate::settings::Error::new)?);
        let dns_address = settings.dns.as_ref().map(|dns| dns.listen);
        let new_http = bind_if_moved(&self.http, settings.listen, &state, http::start).await?;
        let new_dns = bind_if_moved(&self.dns, dns_address, &state, dns::start).await?;
        update_listener(&mut self.http, new_http, settings.listen, &state);
        update_listener(&mut self.dns, new_dns, dns_address, &state);
        Ok(())
    }

    /// Reads the certificate and the secrets that the settings name.
    async fn load_state(&self, settings: Settings, backend: Backend) -> Result<ServerState> {
        let Backend { setup, store, clock, protection, changes, trigger_poll, perform } = backend;
        let shared = self.shared.clone();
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
                dns_keys: dns::Keys::load(settings.dns.as_ref())?,
                setup,
                settings,
                store,
                clock,
                protection,
                changes,
                access,
                tls,
                webhook,
                score_cache: ScoreCache::default(),
                shared,
                perform,
            })
        });
        state.await
    }

    /// Stores which clients have fetched which lists since the last call.
    pub async fn record_fetches(&self, store: &Store) -> Result<()> {
        let fetches = self.shared.fetch_log.take();
        if fetches.is_empty() { Ok(()) } else { store.write(move |tx| tx.fetch_writer().add(&fetches)).await }
    }
}

/// Returns a new listener if `address` is set, and is not the address of the running listener.
async fn bind_if_moved(
    running: &Option<Listener>,
    address: Option<SocketAddr>,
    state: &Arc<ServerState>,
    start: listener::Start,
) -> Result<Option<Listener>> {
    let running_address = running.as_ref().map(|listener| listener.address);
    let Some(address) = address.filter(|_| address != running_address) else { return Ok(None) };
    let state = state.clone();
    let bound = blocking(move || Listener::bind(address, state, start)).await.map(Some);
    if running_address.is_some_and(|running| running.port() == address.port()) {
        return bound
            .context("moving a listener to or from a wildcard address on the same port needs a restart");
    }
    bound
}

fn update_listener(
    running: &mut Option<Listener>,
    new: Option<Listener>,
    address: Option<SocketAddr>,
    state: &Arc<ServerState>,
) {
    match running {
        Some(listener) if Some(listener.address) == address => {
            listener.state.send_replace(state.clone());
        }
        _ => *running = new,
    }
}

/// Checks that the certificate and the keys can be loaded, if the settings name any. This blocks.
pub fn check_keys(settings: &Settings) -> Result<()> {
    if let Some(identity) = &settings.tls {
        load_tls_config(identity)?;
    }
    dns::Keys::load(settings.dns.as_ref()).map(drop)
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
        .route("/lists/{*name}", get(lists::serve))
        .route("/webhooks/{source}", post(webhook::receive))
        .merge(console::routes())
        .merge(crowdsec::routes())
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
    slot: Arc<Slot>,
    headers: HeaderMap,
}

impl RequestContext {
    /// Fails unless the request may read `resource`. Returns the client's name if a credential admitted the request.
    fn authorize(&self, resource: Resource<'_>) -> Result<Option<&str>, HttpError> {
        let client = self.state.access.authorize(self.peer, &self.headers, resource, &self.state.shared)?;
        self.slot.mark(Activity::Idle);
        Ok(client)
    }

    /// Like [`Self::authorize`], for what a person may open in a browser. A session counts before any credential.
    fn authorize_person(&self, resource: Resource<'_>) -> Result<Option<&str>, HttpError> {
        match self.client_of_session(resource) {
            Some(client) => Ok(Some(client)),
            None => self.authorize(resource),
        }
    }

    fn client_of_session(&self, resource: Resource<'_>) -> Option<&str> {
        let (access, session) = (&self.state.access, self.state.shared.sessions.of(self)?);
        let Session::Password(password) = session else { return None };
        let client = access.first_admitted(&access.clients_with(&password), self.peer, resource)?;
        self.slot.mark(Activity::Idle);
        Some(client)
    }

    /// Returns the scheme by which the sender reaches the server, which may be through a proxy. Nothing is allowed by it.
    fn scheme(&self) -> &'static str {
        let has =
            |name, sign| self.header(name).is_some_and(|value: &str| value.replace('"', "").contains(sign));
        let own_page = format!("https://{}/", self.header(header::HOST).unwrap_or_default());
        let is_secure = self.state.tls.is_some()
            || has("x-forwarded-proto", "https")
            || has("forwarded", "proto=https")
            || self.header(header::REFERER).is_some_and(|page| page.starts_with(&own_page));
        if is_secure { "https" } else { "http" }
    }

    fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        header_text(&self.headers, name)
    }
}

/// Returns a header's first value, unless the value has bytes that are not visible ASCII.
fn header_text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}
