//! The HTTP listener: health, metrics, lists, TAXII, the status page and the service's webhooks. It only reads.

mod access;
mod listener;
mod lists;
mod metrics;
mod page;
mod settings;
mod taxii;
mod webhook;

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Extension;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
pub use settings::Settings;
use tokio::sync::watch;
#[cfg(any(test, feature = "fuzz"))]
pub use {lists::accepts_gzip, taxii::query as taxii_query};

use self::access::{Access, Resource};
use self::listener::Listener;
use crate::inspect::Setup;
use crate::store::Store;
use crate::sys::{blocking, net};

/// Asks for a source to be polled now.
pub type Waker = Arc<dyn Fn(&str) + Send + Sync>;

/// What requests are answered from. A reload replaces it.
pub struct Site {
    setup: Arc<Setup>,
    settings: Settings,
    store: Store,
    access: Access,
    tls: Option<Arc<rustls::ServerConfig>>,
    webhook: Option<webhook::Receiver>,
    lists: Arc<lists::ListCache>,
}

/// Keeps the listener, and what it has cached, across reloads.
#[derive(Default)]
pub struct Server {
    running: Option<(Listener, watch::Sender<Arc<Site>>)>,
    lists: Arc<lists::ListCache>,
}

impl Server {
    /// Starts, changes or stops serving. If it fails, what was served still is.
    pub async fn configure(
        &mut self,
        settings: Option<&Settings>,
        setup: &Arc<Setup>,
        store: &Store,
        wake: Waker,
    ) -> Result<()> {
        let Some(settings) = settings.cloned() else {
            self.running = None;
            return Ok(());
        };
        let (setup, store, lists, address) =
            (setup.clone(), store.clone(), self.lists.clone(), settings.listen);
        let site = blocking(move || {
            let (access, tls) = load_credentials(&settings)?;
            let webhook = settings
                .webhook
                .as_ref()
                .map(|webhook| webhook::Receiver::load(webhook, wake))
                .transpose()?;
            anyhow::Ok(Arc::new(Site { setup, settings, store, access, tls, webhook, lists }))
        });
        let site = site.await.map_err(crate::settings::Error::new)?;
        match &self.running {
            Some((listener, sites)) if listener.address == address => drop(sites.send_replace(site)),
            _ => {
                let (sites, receiver) = watch::channel(site);
                self.running = Some((blocking(move || Listener::bind(address, receiver)).await?, sites));
            }
        }
        Ok(())
    }

    /// Stores which clients have fetched which lists since the last call.
    pub async fn record_fetches(&self, store: &Store) -> Result<()> {
        let fetches = self.lists.take_fetches();
        if fetches.is_empty() { Ok(()) } else { store.write(move |tx| tx.record_fetches(&fetches)).await }
    }
}

/// Reads the secrets and the certificate. This blocks.
fn load_credentials(settings: &Settings) -> Result<(Access, Option<Arc<rustls::ServerConfig>>)> {
    let tls = settings.tls.as_ref().map(|identity| tls_config(identity).map(Arc::new)).transpose()?;
    Ok((Access::load(settings)?, tls))
}

/// This blocks.
pub fn check_certificate(settings: &Settings) -> Result<()> {
    settings.tls.iter().try_for_each(|identity| tls_config(identity).map(drop))
}

fn tls_config(identity: &settings::Identity) -> Result<rustls::ServerConfig> {
    rustls::ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(net::certificates(&identity.cert_file)?, net::private_key(&identity.key_file)?)
        .context("the server's certificate and its key do not match")
}

fn routes() -> axum::Router {
    axum::Router::new()
        // Neither depends on the service, whose outage must not get a pod killed or taken out of its Service.
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics::show))
        .route("/", get(page::show))
        .route("/lists/{*name}", get(lists::show))
        .route("/webhooks/{source}", post(webhook::receive))
        .merge(taxii::routes())
        .layer(axum::extract::DefaultBodyLimit::max(1 << 20))
}

async fn ready(Extension(caller): Extension<Caller>) -> Result<&'static str, HttpError> {
    caller.site.store.read(|store| store.head()).await?;
    Ok("ready\n")
}

/// One request's sender, and the site that it has reached.
#[derive(Clone)]
struct Caller {
    site: Arc<Site>,
    peer: IpAddr,
    headers: HeaderMap,
}

impl Caller {
    fn may_have(&self, resource: Resource<'_>) -> Result<Option<&str>, HttpError> {
        self.site.access.check(self.peer, &self.headers, resource).map_err(|status| {
            HttpError(
                status,
                if status == StatusCode::UNAUTHORIZED {
                    "a valid credential is needed"
                } else {
                    "the [server] settings do not allow this"
                },
            )
        })
    }

    fn header(&self, name: impl header::AsHeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

struct HttpError(StatusCode, &'static str);

impl HttpError {
    const NOT_FOUND: Self = Self(StatusCode::NOT_FOUND, "there is no such thing here");

    fn with_body(&self, content_type: &'static str, body: String) -> Response {
        let extra = match self.0 {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Basic realm=\"iocsync\"")]),
            StatusCode::SERVICE_UNAVAILABLE => Some([(header::RETRY_AFTER, "30")]),
            _ => None,
        };
        (self.0, extra, [(header::CONTENT_TYPE, content_type)], body).into_response()
    }
}

impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("cannot answer a request: {error:#}");
        Self(StatusCode::SERVICE_UNAVAILABLE, "the daemon's log says what failed")
    }
}

impl IntoResponse for HttpError {
    fn into_response(self) -> Response {
        self.with_body("text/plain; charset=utf-8", format!("{}\n", self.1))
    }
}
