//! Makes a call: admitted to the budget, signed, bounded, and tried again if that may help.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use reqwest::header;
use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use tokio::sync::watch;
use url::Url;

use super::credentials::{Key, Token};
use super::error::Complaint;
use super::meter::{Meter, Reading, Ticket};
use super::settings::Auth;
use super::{Error, Needs, Request, Result, Settings, http_client, wire};
use crate::fetch::{Body, DOCUMENT_BYTES, Reply, SendError, Validators, fetch, send};
use crate::model::{DAY, HOUR, MINUTE, Time};
use crate::parse;
use crate::schedule::{Account, Backoff, CreditBudget, Endpoint, Priority};
use crate::store::Store;
use crate::sys::blocking;
use crate::sys::net::sensitive;

pub const ME: Endpoint = Endpoint { path: "/me", cost: 0 };
const OPENAPI: Endpoint = Endpoint { path: "/openapi.json", cost: 0 };
const ATTEMPTS: u32 = 3;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(5) };

#[derive(Clone)]
pub struct Api {
    shared: Arc<Shared>,
    /// The `Date` of the last call's reply, if it had one.
    heard: Arc<watch::Sender<Option<Time>>>,
}

struct Shared {
    settings: Settings,
    http: reqwest::Client,
    meter: Meter,
    scopes: Vec<&'static str>,
    token: tokio::sync::Mutex<Option<Token>>,
    /// When this process last asked `/me`, by our own clock, and by the reply's.
    refreshed: tokio::sync::Mutex<Option<(Time, Option<Time>)>>,
}

impl Api {
    /// The client for a config's `[api]`, if it has one. `ledger` is the store whose budget it shares.
    pub async fn new(
        settings: Option<&Settings>,
        needs: &Needs,
        ledger: &Store,
    ) -> anyhow::Result<Option<Self>> {
        let Some(settings) = settings.cloned() else { return Ok(None) };
        let meter = Meter::new(needs, ledger);
        let scopes = needs.scopes.clone();
        blocking(move || {
            let http = http_client(&settings.base_url.0, Some(&settings))?;
            let shared = Shared { settings, http, meter, scopes, token: None.into(), refreshed: None.into() };
            Ok(Some(Self { shared: Arc::new(shared), heard: Arc::default() }))
        })
        .await
    }

    /// The same client, which remembers only its own replies.
    pub fn for_one_poll(&self) -> Self {
        Self { shared: self.shared.clone(), heard: Arc::default() }
    }

    /// The server's time, which is `reckoned` from our clock unless that is far from the last reply's. Then our clock
    /// has jumped in mid-poll, and would make gaps and age rows out.
    pub fn steadied(&self, reckoned: Time) -> Time {
        self.heard.borrow().filter(|date| is_far(*date, reckoned)).unwrap_or(reckoned)
    }

    /// Takes the time from a keyless reply of the service's. It comes through caches, so it mends only a gross error.
    pub async fn check_clock(&self, reply: &Reply) -> Result<()> {
        let (date, reckoned) = (reply.sent_at(), self.account_and_credits().await?.1.now);
        self.heard.send_replace(date);
        match date.filter(|date| is_far(*date, reckoned)) {
            Some(date) => self.shared.meter.learn_time(date).await,
            None => Ok(()),
        }
    }

    pub fn settings(&self) -> &Settings {
        &self.shared.settings
    }

    /// What is known about the key, and the credits at this moment.
    pub async fn account_and_credits(&self) -> anyhow::Result<(Account, CreditBudget)> {
        let meter = self.shared.meter.clone();
        self.shared.meter.store.read(move |store| meter.credits(store)).await
    }

    /// Changes when the key does.
    pub async fn key_digest(&self) -> Result<String> {
        Ok(Key::read(&self.shared.settings).await?.digest)
    }

    /// Learns the balance afresh, since others may share the key. It costs nothing, and a server may offer none of it.
    pub async fn refresh(&self) -> Result<()> {
        let mut refreshed = self.shared.refreshed.lock().await;
        let (digest, now) = (self.key_digest().await?, self.shared.meter.store.clock().now());
        let (account, _) = self.account_and_credits().await?;
        if account.key_digest != digest {
            let fresh = Account {
                key_digest: digest,
                skew_micros: account.skew_micros,
                dated: account.dated,
                ..Account::default()
            };
            self.shared.meter.learn(|account, _| *account = fresh).await?;
        } else if let Some((_, date)) = refreshed.filter(|(then, _)| (*then..*then + MINUTE).contains(&now)) {
            self.heard.send_replace(date);
            return Ok(());
        }
        if let Some((reply, ticket)) = self.optional(ME).await? {
            let (me, in_flight) =
                (wire::Me::read(&reply.body.small_text()), self.shared.meter.in_flight(ticket).await?);
            self.shared.meter.learn(move |account, now| me.apply(account, now, in_flight)).await?;
        }
        *refreshed = Some((now, *self.heard.borrow()));

        let (account, credits) = self.account_and_credits().await?;
        if !account.extras_at.is_some_and(|then| (then..then + DAY).contains(&credits.now)) {
            let reply = self.optional(OPENAPI).await?;
            let extras = blocking(move || reply.map(|(reply, _)| wire::extra_parameters(&reply.body))).await;
            self.shared
                .meter
                .learn(|account, now| {
                    (account.extras, account.extras_at) = (extras.unwrap_or_default(), Some(now))
                })
                .await?;
        }
        Ok(())
    }

    /// A call that polling can do without. It is tried once.
    async fn optional(&self, endpoint: Endpoint) -> Result<Option<(Reply, Ticket)>> {
        let key = Key::read(&self.shared.settings).await?;
        match self.attempt(&Request::new(endpoint, Priority::Due), &key).await {
            Ok(Ok((reply, ticket))) if reply.status.is_success() => Ok(Some((reply, ticket))),
            Ok(Ok((reply, _))) if reply.status == StatusCode::TOO_MANY_REQUESTS => {
                self.throttled(&reply, &key).await.map(|_| None)
            }
            Ok(_) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Asks the site, outside the budget: `/api/status`, or with the key `/api/iocs/lookup`. Returns the reply's JSON.
    pub async fn ask_site(&self, url: Url, with_key: bool) -> anyhow::Result<serde_json::Value> {
        let Shared { settings, http, meter, .. } = &*self.shared;
        let (path, key) = (url.path().to_owned(), Key::read(settings).await.ok().filter(|_| with_key));
        let mut builder = http.get(url);
        if let Some(key) = &key {
            builder = builder.header("x-api-key", sensitive("", &key.secret)?);
        }
        let reply = fetch(builder, &Validators::default(), settings.bounds(), meter.store.folder())
            .await
            .context(path.clone())?;
        anyhow::ensure!(reply.status.is_success(), "{path}: HTTP {}", reply.status);
        serde_json::from_str(&reply.body.small_text())
            .with_context(|| format!("{path} did not answer with JSON"))
    }

    /// Notes what a reply's envelope says about the key.
    pub async fn learn_tier(&self, envelope: &parse::Envelope) -> Result<()> {
        let (tier, days) = (envelope.tier.clone(), envelope.lookback_days);
        if tier.is_none() && days.is_none() {
            return Ok(());
        }
        let learn = move |account: &mut Account, _| {
            account.tier = tier.or(account.tier.take());
            account.lookback_days = days.or(account.lookback_days);
        };
        self.shared.meter.learn(learn).await
    }

    pub async fn call(&self, request: &Request) -> Result<Reply> {
        let key = Key::read(&self.shared.settings).await?;
        let repeatable = request.method == Method::GET;
        let (mut failures, mut may_mint_again) = (0, self.shared.settings.auth == Auth::Bearer);
        loop {
            let mut asked_to_wait = Duration::ZERO;
            let (status, trouble) = match self.attempt(request, &key).await? {
                Err(SendError::Unreachable(cause)) => (None, cause),
                Err(SendError::Broken(error)) => return Err(error.context(request.path.clone()).into()),
                Ok((reply, _)) if reply.status.is_success() || reply.is_unchanged() => return Ok(reply),
                // Nothing was done, so even a write may be sent again.
                Ok((reply, _))
                    if reply.status == StatusCode::UNAUTHORIZED && std::mem::take(&mut may_mint_again) =>
                {
                    *self.shared.token.lock().await = None;
                    continue;
                }
                Ok((reply, _)) if reply.status == StatusCode::TOO_MANY_REQUESTS => {
                    (Some(reply.status), self.throttled(&reply, &key).await?)
                }
                Ok((reply, _)) if reply.status.is_server_error() => {
                    asked_to_wait = reply.retry_after().unwrap_or_default();
                    (Some(reply.status), self.complaint(&reply, &key).await.message)
                }
                Ok((reply, _)) => return Err(self.refusal(&request.path, &reply, &key).await),
            };
            failures += 1;
            if failures == ATTEMPTS || !repeatable || asked_to_wait > BACKOFF.longest {
                let status = status.map_or("cannot connect".into(), |status| format!("HTTP {status}"));
                let cause = if trouble.is_empty() { status } else { format!("{status}: {trouble}") };
                return Err(anyhow!("{} at {}: {cause}", request.path, self.shared.settings.base_url).into());
            }
            let clock = self.shared.meter.store.clock();
            clock.sleep(BACKOFF.delay(failures, clock.jitter()).max(asked_to_wait)).await;
        }
    }

    async fn attempt(
        &self,
        request: &Request,
        key: &Key,
    ) -> Result<std::result::Result<(Reply, Ticket), SendError>> {
        let Shared { settings, http, meter, .. } = &*self.shared;
        let credential = match settings.auth {
            Auth::Key => ("x-api-key", sensitive("", &key.secret)?),
            Auth::Bearer => ("authorization", sensitive("Bearer ", &self.token(key).await?.secret)?),
        };
        let mut builder = http.request(request.method.clone(), settings.base_url.below(&request.path));
        builder = builder
            .query(&request.query)
            .header(credential.0, credential.1)
            .header(header::ACCEPT, "application/json");
        if let Some(json) = &request.json {
            builder = builder.header(header::CONTENT_TYPE, "application/json").body(json.clone());
        }
        let mut bounds = settings.bounds();
        if !request.is_feed {
            bounds.bytes = bounds.bytes.min(DOCUMENT_BYTES);
        }

        let ticket = meter.admit(request.endpoint, request.priority).await?;
        let response = match send(builder, &request.validators, bounds).await {
            Ok(response) => response,
            Err(trouble) => {
                self.heard.send_replace(None);
                meter.settle(ticket, Reading::default(), matches!(trouble, SendError::Broken(_))).await?;
                return Ok(Err(trouble));
            }
        };
        let (status, headers) = (response.status(), response.headers().clone());
        let reading = Reading::of(&headers);
        self.heard.send_replace(reading.date);
        // Counting errors as spent would let an outage's retries use up the day.
        let cost =
            meter.settle(ticket, reading, !status.is_client_error() && !status.is_server_error()).await?;
        tracing::debug!(path = request.path, query = ?request.query, %status, cost, "called the API");
        let body = Body::receive(response, bounds, meter.store.folder()).await;
        Ok(body.map(|body| (Reply { status, headers, body, cost }, ticket)).map_err(SendError::Broken))
    }

    async fn token(&self, key: &Key) -> Result<Token> {
        let Shared { settings, http, meter, scopes, token, .. } = &*self.shared;
        let mut token = token.lock().await;
        if let Some(token) = token.as_ref().filter(|token| token.is_good(key, meter.store.clock().now())) {
            return Ok(token.clone());
        }
        // Asking for a scope that the key lacks would fail every source, not just the one that needs it.
        let granted = self.account_and_credits().await?.0.scopes;
        let mut wanted = scopes.clone();
        wanted
            .retain(|scope| granted.as_ref().is_none_or(|granted| granted.iter().any(|name| name == scope)));
        loop {
            let body = if wanted.is_empty() {
                serde_json::json!({})
            } else {
                serde_json::json!({ "scopes": wanted })
            };
            let builder = http
                .post(settings.auth_url("/api/auth/agent/token"))
                .header("x-api-key", sensitive("", &key.secret)?);
            let builder = builder.header(header::CONTENT_TYPE, "application/json").body(body.to_string());
            let minted = meter.store.clock().now();
            let reply = fetch(builder, &Validators::default(), settings.bounds(), meter.store.folder())
                .await
                .context("cannot mint a token")?;
            if reply.status.is_success() {
                return Ok(token.insert(Token::read(&reply.body.small_text(), key, minted)?).clone());
            }
            let lacking = Complaint::read(&reply.body.small_text()).required_scope;
            match wanted.iter().position(|scope| Some(*scope) == lacking.as_deref()) {
                Some(index) if wanted.len() > 1 => drop(wanted.remove(index)),
                _ => return Err(refusal("minting a token", &reply, key, &redact(&reply, key, None))),
            }
        }
    }

    /// Records a 429, so that the next call waits. The daily budget's ends this one.
    async fn throttled(&self, reply: &Reply, key: &Key) -> Result<String> {
        let complaint = self.complaint(reply, key).await;
        let wait = reply
            .retry_after()
            .or(complaint.retry_after.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()));
        let daily = complaint.is_daily_budget();
        // What is neither the day's limit nor the minute's is a token's own, which a new token lifts.
        if self.shared.settings.auth == Auth::Bearer && !daily && complaint.code != "rate_limit_exceeded" {
            *self.shared.token.lock().await = None;
        }
        self.shared.meter.pause(wait, daily).await?;
        match self.account_and_credits().await?.0.paused_until {
            Some(until) if daily => Err(Error::Waiting { until }),
            _ => Ok(complaint.message),
        }
    }

    async fn complaint(&self, reply: &Reply, key: &Key) -> Complaint {
        redact(reply, key, self.shared.token.lock().await.as_ref())
    }

    async fn refusal(&self, path: &str, reply: &Reply, key: &Key) -> Error {
        refusal(path, reply, key, &self.complaint(reply, key).await)
    }
}

/// A server may echo the credential that it refuses.
fn redact(reply: &Reply, key: &Key, token: Option<&Token>) -> Complaint {
    let secrets = [Some(&key.secret), token.map(|token| &token.secret)].into_iter().flatten();
    Complaint::read(
        &secrets
            .fold(reply.body.small_text(), |text, secret| text.replace(secret.expose_secret(), "[redacted]")),
    )
}

fn refusal(what: &str, reply: &Reply, key: &Key, complaint: &Complaint) -> Error {
    let said = if complaint.message.is_empty() { String::new() } else { format!(" ({})", complaint.message) };
    let message = format!("{what}: HTTP {}{said}", reply.status);
    match reply.status {
        StatusCode::UNAUTHORIZED => Error::Denied(format!("{message}: put a valid key in {}", key.place)),
        StatusCode::FORBIDDEN if complaint.code == "lookback_exceeded" => Error::Missing(message),
        // A 403 that says nothing comes from something in front of the API, and may pass.
        StatusCode::FORBIDDEN if !said.is_empty() => Error::Denied(format!("{message}: {}", complaint.advice())),
        StatusCode::NOT_FOUND => Error::Missing(format!("{message}: check `api.base_url`")),
        status if status.is_redirection() => {
            anyhow!("{message}: redirects are not followed, since the key would go along; set `api.base_url` to the final address").into()
        }
        _ => anyhow!(message).into(),
    }
}

fn is_far(date: Time, reckoned: Time) -> bool {
    !(date - HOUR..date + HOUR).contains(&reckoned)
}
