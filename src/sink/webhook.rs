//! POSTs events as JSON, or as messages to a chat room.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use aws_lc_rs::hmac;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::http::{Client, EXPOSED};
use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport, time_limit};
use crate::format::event::{Format, chat};
use crate::model::{Event, Period};
use crate::settings::{Check, HttpUrl, InvalidKey, Secret, require};
use crate::sys::net::{Tls, sensitive};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// A chat service's URL is its credential.
    url: Secret,
    format: Option<Format>,
    chat: Option<Chat>,
    hmac_secret: Option<Secret>,
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    batch: Option<NonZeroUsize>,
    #[serde(default)]
    allow_http: bool,
    timeout: Option<Period>,
    #[serde(default)]
    tls: Tls,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Chat {
    #[serde(alias = "mattermost")]
    Slack,
    Discord,
    Teams,
}

impl Chat {
    fn body(self, event: &Event) -> String {
        let text = chat::message(event);
        let body = match self {
            Self::Slack => serde_json::json!({ "text": text, "mrkdwn": false, "unfurl_links": false }),
            Self::Discord => serde_json::json!({ "content": text, "allowed_mentions": { "parse": [] } }),
            Self::Teams => serde_json::json!({ "type": "message", "attachments": [{
                "contentType": "application/vnd.microsoft.card.adaptive",
                "content": { "type": "AdaptiveCard", "version": "1.2", "body": [{ "type": "TextBlock", "text": text, "wrap": true }] },
            }] }),
        };
        body.to_string()
    }
}

impl Check for Webhook {
    fn check(&self) -> Result<(), InvalidKey> {
        if let Secret::Inline(url) = &self.url {
            self.parse_url(url.expose_secret()).map_err(|message| InvalidKey("url", message.into()))?;
        }
        let valid = |name: &String| reqwest::header::HeaderName::try_from(name).is_ok();
        require(self.headers.keys().all(valid), "headers", "one of these is not a header's name")?;
        require(
            self.chat.is_none() || self.format.is_none() && self.batch.is_none(),
            "chat",
            "sends a sentence for each event, so it takes no `format` or `batch`",
        )
    }
}

impl Webhook {
    fn parse_url(&self, text: &str) -> Result<HttpUrl, &'static str> {
        let url = HttpUrl::try_from(text.to_owned())?;
        let has_credentials = self.chat.is_some() || !self.headers.is_empty() || url.0.password().is_some();
        if url.is_exposed() && has_credentials && !self.allow_http { Err(EXPOSED) } else { Ok(url) }
    }
}

impl Plugin for Webhook {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        Stream::open(
            Poster { client: Client::new(&self.tls, time_limit(self.timeout)), settings: self },
            context,
        )
    }

    fn host(&self) -> Option<String> {
        Some(self.parse_url(self.url.read_blocking().ok()?.expose_secret()).ok()?.host())
    }

    fn secrets(&self) -> Vec<&Secret> {
        self.headers.values().chain(&self.hmac_secret).chain([&self.url]).collect()
    }
}

struct Poster {
    settings: Arc<Webhook>,
    client: Client,
}

impl Poster {
    async fn request(&mut self, method: Method) -> Result<reqwest::RequestBuilder, Failure> {
        let url = self.client.secret(&self.settings.url).await?;
        let url = self
            .settings
            .parse_url(url.expose_secret())
            .map_err(|message| Failure::Denied(format!("`url`: {message}")))?
            .0;
        if url.path().len() > 8 {
            self.client.conceal(url.path());
        }
        let mut request = self.client.request(method, url).await?;
        for (name, value) in &self.settings.headers {
            request = request.header(name, sensitive("", &self.client.secret(value).await?)?);
        }
        Ok(request)
    }
}

#[async_trait::async_trait]
impl Transport for Poster {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let format = self.settings.format.unwrap_or_default();
        let lines = || events.iter().map(|event| format.render(event));
        let (content_type, body) = match self.settings.chat {
            Some(chat) => {
                // Nobody wants a month of history in their chat room.
                let is_news = |event: &Event| !event.backfill && !event.addressed;
                match events.iter().position(is_news) {
                    Some(0) => ("application/json", chat.body(&events[0])),
                    skipped => return Ok(Receipt { only: skipped, ..Receipt::default() }),
                }
            }
            None if format.is_json() => {
                ("application/json", format!("[{}]", lines().collect::<Vec<_>>().join(",")))
            }
            None => (
                "text/plain; charset=utf-8",
                format.header().into_iter().chain(lines()).map(|line| line + "\n").collect(),
            ),
        };
        let mut request = self.request(Method::POST).await?;
        if let Some(secret) = &self.settings.hmac_secret {
            let key = hmac::Key::new(
                hmac::HMAC_SHA256,
                self.client.secret(secret).await?.expose_secret().as_bytes(),
            );
            request = request.header(
                "x-iocsync-signature",
                format!("sha256={}", hex::encode(hmac::sign(&key, body.as_bytes()))),
            );
        }
        self.client.send(request, Some((content_type, body))).await?.success()?;
        Ok(Receipt { only: self.settings.chat.map(|_| 1), ..Receipt::default() })
    }

    /// Any answer shows that it can be reached; only a POST could show more.
    async fn probe(&mut self) -> Result<(), Failure> {
        let request = self.request(Method::OPTIONS).await?;
        self.client.send(request, None).await.map(drop)
    }

    fn batch_limit(&self) -> usize {
        self.settings.batch.map_or(100, NonZeroUsize::get)
    }
}
