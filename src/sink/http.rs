//! Provides the client that the HTTP sinks share, and maps each HTTP status to a kind of failure.

use std::time::Duration;

use anyhow::anyhow;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::Failure;
use crate::settings::Secret;
use crate::sys::blocking;
use crate::sys::net::{self, Tls};
use crate::sys::text::printable;

const MAX_RESPONSE_BYTES: usize = 16 << 20;
const MAX_QUOTED_BODY_CHARS: usize = 300;
/// Only this many secrets are remembered from earlier requests, so that rotated secrets do not pile up.
const MAX_REMEMBERED_SECRETS: usize = 8;
pub const PLAIN_HTTP_ERROR: &str =
    "plain http would expose the credentials; use https, or set `allow_http = true`";

/// The body of a request.
pub struct Body {
    pub content_type: &'static str,
    pub text: String,
}

impl Body {
    pub fn json(text: String) -> Self {
        Self { content_type: "application/json", text }
    }
}

pub struct Client {
    tls: Tls,
    /// How long the receiver may stay silent. A whole request may take twice this long.
    timeout: Duration,
    /// This is built on first use, because building a client reads certificate files.
    inner: Option<reqwest::Client>,
    /// The secrets to remove from error responses, newest first. A receiver may echo a secret.
    secrets: Vec<SecretString>,
}

impl Client {
    pub fn new(tls: &Tls, timeout: Duration) -> Self {
        Self { tls: tls.clone(), timeout, inner: None, secrets: Vec::new() }
    }

    /// Reads a secret, and registers the secret for redaction.
    pub async fn read_secret(&mut self, secret: &Secret) -> Result<SecretString, Failure> {
        let secret = secret.read().await.map_err(|error| Failure::Denied(format!("{error:#}")))?;
        self.add_redaction(secret.expose_secret());
        Ok(secret)
    }

    /// Has `text` removed from the bodies of later error responses.
    pub fn add_redaction(&mut self, text: &str) {
        self.secrets.retain(|known| known.expose_secret() != text);
        self.secrets.insert(0, text.into());
    }

    pub async fn request(&mut self, method: Method, url: Url) -> Result<RequestBuilder, Failure> {
        let inner = match self.inner.take() {
            Some(inner) => inner,
            None => self.build_inner(url.clone()).await?,
        };
        Ok(self.inner.insert(inner).request(method, url))
    }

    async fn build_inner(&self, url: Url) -> anyhow::Result<reqwest::Client> {
        let tls = self.tls.clone();
        let timeout = self.timeout;
        blocking(move || Ok(net::http_client(&url, &tls, timeout)?.timeout(timeout * 2).build()?)).await
    }

    /// Sends a request. An HTTP error status is not a failure here: the caller checks the status.
    pub async fn send(
        &mut self,
        mut request: RequestBuilder,
        body: Option<Body>,
    ) -> Result<Response, Failure> {
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, body.content_type).body(body.text);
        }
        let (client, request) = request.build_split();
        let request = request
            .map_err(|error| anyhow!("cannot make the request: {}", net::describe(error, self.timeout)))?;
        let secrets = self.secrets.clone();
        self.secrets.truncate(MAX_REMEMBERED_SECRETS);
        let origin = request.url().origin().ascii_serialization();
        let mut response = match execute(&client, request, &origin).await {
            Ok(response) => response,
            Err(error) => {
                // The next attempt builds a new client, in case a certificate file was the cause and has been fixed.
                self.inner = None;
                return Err(anyhow!("cannot reach {origin}: {}", net::describe(error, self.timeout)).into());
            }
        };
        if !response.status.is_success() {
            for secret in &secrets {
                response.body = response.body.replace(secret.expose_secret(), "[redacted]");
            }
        }
        Ok(response)
    }
}

async fn execute(
    client: &reqwest::Client,
    request: reqwest::Request,
    origin: &str,
) -> reqwest::Result<Response> {
    let mut response = client.execute(request).await?;
    let retry_after_seconds =
        response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.trim().parse().ok());
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await?
        && body.len() < MAX_RESPONSE_BYTES
    {
        body.extend(chunk);
    }
    Ok(Response {
        status: response.status(),
        body: String::from_utf8_lossy(&body).into_owned(),
        origin: origin.into(),
        retry_after: retry_after_seconds.map(Duration::from_secs),
    })
}

pub struct Response {
    pub status: StatusCode,
    pub body: String,
    /// Messages name only the origin, because the rest of the URL may hold a secret.
    origin: String,
    retry_after: Option<Duration>,
}

impl Response {
    /// Checks the status of a request that carried events. Only a status that blames the body refuses the events.
    pub fn check_delivery(&self) -> Result<(), Failure> {
        match self.status {
            status if status.is_success() => Ok(()),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
                Err(Failure::Denied(format!("{}; check this sink's credentials", self.describe())))
            }
            StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY => {
                Err(Failure::Refused(self.describe()))
            }
            _ => Err(Failure::Retryable { error: anyhow!(self.describe()), retry_after: self.retry_after }),
        }
    }

    /// Checks the status of a request that carried no events. No event can be to blame, so a bad request is retried.
    pub fn check_status(&self) -> Result<(), Failure> {
        match self.check_delivery() {
            Err(Failure::Refused(message)) => Err(anyhow!(message).into()),
            other => other,
        }
    }

    /// Describes the response for an error message. An HTML body is left out.
    pub fn describe(&self) -> String {
        let summary = format!("{} answered HTTP {}", self.origin, self.status);
        let body = printable(&self.body, MAX_QUOTED_BODY_CHARS);
        if body.is_empty() || self.body.trim_start().starts_with('<') {
            summary
        } else {
            format!("{summary}: {body}")
        }
    }
}
