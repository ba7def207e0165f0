//! What the HTTP sinks share: a client, and one reading of what each status means.

use std::time::Duration;

use anyhow::anyhow;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::Failure;
use crate::settings::Secret;
use crate::sys::net::{self, Tls};
use crate::sys::{blocking, text::printable};

const MAX_REPLY_BYTES: usize = 16 << 20;
pub const EXPOSED: &str = "plain http would expose the credentials; use https, or set `allow_http = true`";

pub struct Client {
    tls: Tls,
    timeout: Duration,
    client: Option<reqwest::Client>,
    /// Those in use, to be kept out of messages: a receiver may echo one.
    secrets: Vec<SecretString>,
}

pub struct Answer {
    pub status: StatusCode,
    pub body: String,
    origin: String,
    retry_after: Option<Duration>,
}

impl Client {
    pub fn new(tls: &Tls, timeout: Duration) -> Self {
        Self { tls: tls.clone(), timeout, client: None, secrets: Vec::new() }
    }

    pub async fn secret(&mut self, secret: &Secret) -> Result<SecretString, Failure> {
        let secret = secret.read().await.map_err(|error| Failure::Denied(format!("{error:#}")))?;
        self.conceal(secret.expose_secret());
        Ok(secret)
    }

    pub fn conceal(&mut self, text: &str) {
        self.secrets.retain(|known| known.expose_secret() != text);
        self.secrets.insert(0, text.into());
        self.secrets.truncate(8);
    }

    pub async fn request(&mut self, method: Method, url: Url) -> Result<RequestBuilder, Failure> {
        let client = match self.client.take() {
            Some(client) => client,
            None => {
                let (url, tls, timeout) = (url.clone(), self.tls.clone(), self.timeout);
                blocking(move || {
                    anyhow::Ok(net::http_client(&url, &tls, timeout)?.timeout(timeout * 2).build()?)
                })
                .await?
            }
        };
        Ok(self.client.insert(client).request(method, url))
    }

    pub async fn send(
        &mut self,
        request: RequestBuilder,
        body: Option<(&str, String)>,
    ) -> Result<Answer, Failure> {
        let request = match body {
            Some((content_type, body)) => request.header(CONTENT_TYPE, content_type).body(body),
            None => request,
        };
        let (client, request) = request.build_split();
        let request = request
            .map_err(|error| anyhow!("cannot make the request: {}", net::describe(error, self.timeout)))?;
        let origin = request.url().origin().ascii_serialization();
        let exchange = async {
            let mut response = client.execute(request).await?;
            let seconds = response
                .headers()
                .get(RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.trim().parse().ok());
            let mut bytes = Vec::new();
            while let Some(chunk) = response.chunk().await?.filter(|_| bytes.len() < MAX_REPLY_BYTES) {
                bytes.extend(chunk);
            }
            reqwest::Result::Ok((response.status(), seconds.map(Duration::from_secs), bytes))
        };
        let (status, retry_after, bytes) = exchange.await.map_err(|error| {
            // Certificates are read again for the next attempt, in case they were the trouble.
            self.client = None;
            anyhow!("cannot reach {origin}: {}", net::describe(error, self.timeout))
        })?;
        let mut body = String::from_utf8_lossy(&bytes).into_owned();
        if !status.is_success() {
            body = self
                .secrets
                .iter()
                .fold(body, |body, secret| body.replace(secret.expose_secret(), "[redacted]"));
        }
        Ok(Answer { status, body, origin, retry_after })
    }
}

impl Answer {
    /// The answer if it is a success. Only a status that blames the body makes an event be set aside.
    pub fn success(self) -> Result<Self, Failure> {
        let message = self.describe();
        match self.status.as_u16() {
            200..300 => Ok(self),
            401 | 403 | 407 => Err(Failure::Denied(format!("{message}; check this sink's credentials"))),
            400 | 413 | 422 => Err(Failure::Refused(message)),
            _ => Err(Failure::Retryable { error: anyhow!(message), retry_after: self.retry_after }),
        }
    }

    /// For a request that carries no events, and so cannot be mended by setting one aside.
    pub fn required(self) -> Result<Self, Failure> {
        self.success().map_err(|failure| {
            if let Failure::Refused(message) = failure { anyhow!(message).into() } else { failure }
        })
    }

    pub fn describe(&self) -> String {
        let said =
            if self.body.trim_start().starts_with('<') { String::new() } else { printable(&self.body, 300) };
        format!(
            "{} answered HTTP {}{}{said}",
            self.origin,
            self.status,
            if said.is_empty() { "" } else { ": " }
        )
    }
}
