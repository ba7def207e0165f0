//! Makes API calls. Each call is authenticated, charged to the credit budget, and retried if that may help.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder, StatusCode, header};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{Mutex, watch};
use url::Url;

use super::account::LastRefresh;
use super::auth::{Token, key_header};
use super::error::ErrorBody;
use super::meter::{Billing, CreditHeaders, ExceededLimit, LedgerEntry, Meter};
use super::settings::Auth;
use super::{Error, Key, Needs, Request, Result, Settings, http_client};
use crate::fetch::{Body, MAX_DOCUMENT_BYTES, Reply, RequestError, Validators, fetch, send};
use crate::model::Time;
use crate::schedule::Backoff;
use crate::store::LedgerHandle;
use crate::sys::blocking;
use crate::sys::clock::Clock;

/// The endpoints below this path are at `auth_url`.
pub const AUTH_PATH: &str = "/api/auth/";
const CI_EXCHANGE_PATH: &str = "/api/auth/ci/exchange";
const MAX_QUOTED_CHARS: usize = 300;

const MAX_ATTEMPTS: u32 = 3;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(5) };

/// The API client. Clones share the connections, the token and the credit budget.
#[derive(Clone)]
pub struct Api {
    pub(super) shared: Arc<Shared>,
    /// The `Date` of the latest reply, if the reply had that header.
    pub(super) last_reply_date: Arc<watch::Sender<Option<Time>>>,
}

pub(super) struct Shared {
    pub settings: Settings,
    pub http: reqwest::Client,
    pub meter: Meter,
    /// The scopes to ask for when minting a token.
    pub scopes: Vec<&'static str>,
    pub token: Mutex<Option<Token>>,
    pub last_refresh: Mutex<Option<LastRefresh>>,
}

/// The outcome of sending a request once.
pub(super) enum Attempt {
    /// The server replied, with any status.
    Replied {
        reply: Box<Reply>,
        entry: LedgerEntry,
    },
    Failed(RequestError),
}

/// A failed attempt that a retry may overcome.
struct TemporaryFailure {
    /// This is `None` if the server could not be reached.
    status: Option<StatusCode>,
    detail: String,
    /// The least time to wait before the retry.
    retry_after: Duration,
}

impl TemporaryFailure {
    fn describe(&self) -> String {
        let summary = match self.status {
            Some(status) => format!("HTTP {status}"),
            None => "cannot connect".to_owned(),
        };
        if self.detail.is_empty() { summary } else { format!("{summary}: {}", self.detail) }
    }
}

impl Api {
    /// Builds the client for a config's `[api]` table, if there is one. `ledger` counts the credits.
    pub async fn new(
        settings: Option<&Settings>,
        needs: &Needs,
        ledger: LedgerHandle,
        clock: &Clock,
    ) -> anyhow::Result<Option<Self>> {
        let Some(settings) = settings.cloned() else { return Ok(None) };
        let meter = Meter { ledger, clock: clock.clone(), needs: needs.clone() };
        let scopes = needs.scopes.clone();
        blocking(move || {
            let http = http_client(&settings.base_url.0, &settings)?;
            let shared = Shared {
                settings,
                http,
                meter,
                scopes,
                token: Mutex::new(None),
                last_refresh: Mutex::new(None),
            };
            Ok(Some(Self { shared: Arc::new(shared), last_reply_date: Arc::default() }))
        })
        .await
    }

    /// Returns a clone that tracks the dates of its own replies only.
    pub fn for_one_poll(&self) -> Self {
        Self { shared: self.shared.clone(), last_reply_date: Arc::default() }
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// Fetches JSON from the service's web site, such as `/api/status` or `/api/iocs/lookup`. This costs no credits.
    pub async fn fetch_site_json(&self, url: Url, with_key: bool) -> anyhow::Result<serde_json::Value> {
        let path = url.path().to_owned();
        let mut builder = self.shared.http.get(url);
        if with_key && let Ok(key) = Key::read(self.settings()).await {
            builder = builder.headers(key_header(&key)?);
        }
        let reply = self.fetch_unmetered(builder).await.context(path.clone())?;
        anyhow::ensure!(reply.status.is_success(), "{path}: HTTP {}", reply.status);
        serde_json::from_str(&reply.body.small_text())
            .with_context(|| format!("{path} did not answer with JSON"))
    }

    /// Makes one call that manages credentials, which costs no credits. It carries `token`, or else the key. The CI
    /// exchange needs neither, since its token may be in the body.
    pub async fn call_about_credentials(
        &self,
        request: &Request,
        token: Option<SecretString>,
    ) -> anyhow::Result<Reply> {
        let (settings, path) = (self.settings(), &request.path);
        let url =
            if path.starts_with(AUTH_PATH) { settings.auth_url(path) } else { settings.base_url.below(path) };
        let (credential, secret) = match token {
            Some(token) => (super::auth::bearer_header(&token)?, Some(token)),
            None if path == CI_EXCHANGE_PATH => (HeaderMap::new(), None),
            None => {
                let key = Key::read(settings).await?;
                (key_header(&key)?, Some(key.secret.clone()))
            }
        };
        let reply = self
            .fetch_unmetered(self.request_to(url, request).headers(credential))
            .await
            .context(path.clone())?;
        if !reply.status.is_success() {
            let mut body = reply.body.small_text().to_string();
            if let Some(secret) = secret {
                body = body.replace(secret.expose_secret(), "[redacted]");
            }
            // An error may quote the token that the request's body had.
            let detail = if request.json.is_some() && path == CI_EXCHANGE_PATH { "" } else { &body };
            anyhow::bail!(
                "{path}: HTTP {} {}",
                reply.status,
                crate::sys::text::printable(detail, MAX_QUOTED_CHARS)
            );
        }
        Ok(reply)
    }

    /// Sends a request that the credit budget does not cover.
    pub(super) async fn fetch_unmetered(&self, builder: RequestBuilder) -> anyhow::Result<Reply> {
        let folder = self.shared.meter.ledger.folder();
        fetch(builder, &Validators::default(), self.settings().reply_limits(), folder).await
    }

    /// Makes a call and returns its 2xx or 304 reply. Only a GET is retried after a temporary failure.
    pub async fn call(&self, request: &Request) -> Result<Reply> {
        let key = Key::read(self.settings()).await?;
        let may_retry = request.method == Method::GET;
        let mut may_replace_token = self.settings().auth == Auth::Bearer;
        let mut failures = 0;
        loop {
            let failure = match self.attempt(request, &key).await? {
                Attempt::Failed(RequestError::Unreachable(detail)) => {
                    TemporaryFailure { status: None, detail, retry_after: Duration::ZERO }
                }
                Attempt::Failed(RequestError::Interrupted(error)) => {
                    return Err(error.context(request.path.clone()).into());
                }
                Attempt::Replied { reply, .. } => {
                    if reply.status.is_success() || reply.is_unchanged() {
                        return Ok(*reply);
                    }
                    // The server does nothing when it answers 401, so even a write may be sent again.
                    if reply.status == StatusCode::UNAUTHORIZED && may_replace_token {
                        may_replace_token = false;
                        self.discard_token().await;
                        continue;
                    }
                    self.classify_error_reply(&request.path, &reply, &key).await?
                }
            };
            failures += 1;
            if failures == MAX_ATTEMPTS || !may_retry || failure.retry_after > BACKOFF.longest {
                let base_url = &self.settings().base_url;
                return Err(anyhow!("{} at {base_url}: {}", request.path, failure.describe()).into());
            }
            let clock = &self.shared.meter.clock;
            clock.sleep(BACKOFF.delay(failures, clock.jitter()).max(failure.retry_after)).await;
        }
    }

    /// Returns the failure if a retry may help, and otherwise the error that ends the call.
    async fn classify_error_reply(&self, path: &str, reply: &Reply, key: &Key) -> Result<TemporaryFailure> {
        let status = Some(reply.status);
        if reply.status == StatusCode::TOO_MANY_REQUESTS {
            // The meter enforces the pause when it admits the retry.
            let detail = self.record_throttling(reply, key).await?;
            return Ok(TemporaryFailure { status, detail, retry_after: Duration::ZERO });
        }
        let body = self.error_body(reply, key).await;
        if reply.status.is_server_error() {
            let retry_after = reply.retry_after().unwrap_or_default();
            return Ok(TemporaryFailure { status, detail: body.message, retry_after });
        }
        Err(Error::from_reply(path, reply.status, &body, key))
    }

    /// Sends the request once, and records its cost in the ledger.
    pub(super) async fn attempt(&self, request: &Request, key: &Key) -> Result<Attempt> {
        let meter = &self.shared.meter;
        let builder = self.build_request(request, key).await?;
        let mut limits = self.settings().reply_limits();
        if !request.is_feed {
            limits.max_bytes = limits.max_bytes.min(MAX_DOCUMENT_BYTES);
        }

        let entry = meter.admit(request.endpoint, request.priority).await?;
        let response = match send(builder, &request.validators, limits).await {
            Ok(response) => response,
            Err(error) => {
                self.last_reply_date.send_replace(None);
                let billing = match error {
                    RequestError::Unreachable(_) => Billing::Free,
                    RequestError::Interrupted(_) => Billing::Charged,
                };
                meter.settle(entry, CreditHeaders::default(), billing).await?;
                return Ok(Attempt::Failed(error));
            }
        };

        let status = response.status();
        let headers = response.headers().clone();
        let credit_headers = CreditHeaders::parse(&headers);
        self.last_reply_date.send_replace(credit_headers.date);
        // If errors counted as spent, the retries during an outage would use up the day's credits.
        let is_error = status.is_client_error() || status.is_server_error();
        let billing = if is_error { Billing::Free } else { Billing::Charged };
        let cost = meter.settle(entry, credit_headers, billing).await?;
        tracing::debug!(path = request.path, query = ?request.query, %status, cost, "called the API");

        Ok(match Body::receive(response, limits, meter.ledger.folder()).await {
            Ok(body) => Attempt::Replied { reply: Box::new(Reply { status, headers, body, cost }), entry },
            Err(error) => Attempt::Failed(RequestError::Interrupted(error)),
        })
    }

    async fn build_request(&self, request: &Request, key: &Key) -> Result<RequestBuilder> {
        let credential = self.credential_header(key).await?;
        Ok(self.request_to(self.settings().base_url.below(&request.path), request).headers(credential))
    }

    fn request_to(&self, url: Url, request: &Request) -> RequestBuilder {
        let builder = self.shared.http.request(request.method.clone(), url);
        let builder = builder.query(&request.query).header(header::ACCEPT, "application/json");
        match &request.json {
            Some(json) => builder.header(header::CONTENT_TYPE, "application/json").body(json.clone()),
            None => builder,
        }
    }

    /// Records a 429 so that the next call waits, and returns the server's message.
    /// This fails with [`Error::Waiting`] if the day's credits are used up.
    pub(super) async fn record_throttling(&self, reply: &Reply, key: &Key) -> Result<String> {
        let body = self.error_body(reply, key).await;
        let wait_in_body = body.retry_after.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let wait = reply.retry_after().or(wait_in_body);
        let limit = if body.is_daily_budget() { ExceededLimit::DailyCredits } else { ExceededLimit::Rate };

        // A limit that is neither the day's nor the minute's belongs to the token, so a new token lifts it.
        let is_token_limit = limit == ExceededLimit::Rate && body.code != "rate_limit_exceeded";
        if is_token_limit && self.settings().auth == Auth::Bearer {
            self.discard_token().await;
        }
        self.shared.meter.pause(wait, limit).await?;
        let (account, _) = self.account_and_credits().await?;
        match account.paused_until {
            Some(until) if limit == ExceededLimit::DailyCredits => Err(Error::Waiting { until }),
            _ => Ok(body.message),
        }
    }

    async fn error_body(&self, reply: &Reply, key: &Key) -> ErrorBody {
        let token = self.shared.token.lock().await;
        ErrorBody::redacted(reply, key, token.as_ref())
    }
}
