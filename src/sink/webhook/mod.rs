//! Posts events to a URL, either in batches or as messages to a chat room.

mod room;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use aws_lc_rs::hmac;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use self::room::{RateLimits, Room, Route};
use super::http::{Body, Client, PLAIN_HTTP_ERROR};
use super::{Context, Failure, Plugin, Receipt, RunMode, Sink, Stream, Transport, time_limit};
use crate::format::event::{Format, chat};
use crate::model::{Event, Period};
use crate::settings::{Check, HttpUrl, InvalidKey, Secret, require};
use crate::store::SourceStatus;
use crate::sys::net::{Tls, sensitive};

const DEFAULT_BATCH_EVENTS: usize = 100;
/// A URL path that is longer than this may hold a token, and is redacted from error messages.
const MAX_UNREDACTED_PATH_BYTES: usize = 8;

/// The settings of a `webhook` sink.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// The URL to post to, as a secret.
    url: Secret,
    /// The event format.
    #[cfg_attr(test, schemars(extend("default" = Format::default())))]
    format: Option<Format>,
    /// The service to post [chat messages](alerts.md#chat) to.
    chat: Option<Chat>,
    /// Posts one chat summary this often, instead of single messages.
    digest: Option<Period>,
    /// The most chat messages an hour. The excess waits for a summary.
    max_per_hour: Option<NonZeroUsize>,
    /// The [text](alerts.md#templates) of a chat message.
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    template: Option<chat::Template>,
    /// The secret that signs the body, as `X-Iocsync-Signature: sha256=HEX`.
    hmac_secret: Option<Secret>,
    /// Extra headers, each a secret.
    #[serde(default)]
    headers: BTreeMap<String, Secret>,
    /// The most events in a batch.
    #[cfg_attr(test, schemars(extend("default" = DEFAULT_BATCH_EVENTS)))]
    batch: Option<NonZeroUsize>,
    /// Allows plain http beyond loopback.
    #[serde(default)]
    allow_http: bool,
    /// The time limit for each exchange.
    #[cfg_attr(test, schemars(extend("default" = Period(super::time_limit(None)))))]
    timeout: Option<Period>,
    /// The [TLS settings](#tls).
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

#[cfg(test)]
crate::settings::schema::enum_schema!(Chat);

impl Chat {
    fn body(self, text: &str) -> String {
        let body = match self {
            Self::Slack => serde_json::json!({ "text": text, "mrkdwn": false, "unfurl_links": false }),
            Self::Discord => serde_json::json!({ "content": text, "allowed_mentions": { "parse": [] } }),
            // An adaptive card joins the lines that only one line feed separates.
            Self::Teams => serde_json::json!({
                "type": "message",
                "attachments": [{
                    "contentType": "application/vnd.microsoft.card.adaptive",
                    "content": {
                        "type": "AdaptiveCard",
                        "version": "1.2",
                        "body": [{ "type": "TextBlock", "text": text.replace('\n', "\n\n"), "wrap": true }],
                    },
                }],
            }),
        };
        body.to_string()
    }
}

impl Check for Webhook {
    fn check(&self) -> Result<(), InvalidKey> {
        if let Secret::Inline(url) = &self.url {
            self.parse_url(url.expose_secret()).map_err(|message| InvalidKey("url", message.into()))?;
        }
        let is_header_name = |name: &String| reqwest::header::HeaderName::try_from(name).is_ok();
        require(self.headers.keys().all(is_header_name), "headers", "one of these is not a header's name")?;
        let has_chat_keys = self.digest.is_some() || self.max_per_hour.is_some() || self.template.is_some();
        require(
            self.chat.is_some() || !has_chat_keys,
            "chat",
            "is needed for `digest`, `max_per_hour` and `template`",
        )?;
        require(
            self.chat.is_none() || (self.format.is_none() && self.batch.is_none()),
            "chat",
            "sends a sentence for each event, so it takes no `format` or `batch`",
        )
    }
}

impl Webhook {
    fn limits(&self) -> RateLimits {
        RateLimits {
            digest: self.digest.map(|period| period.0),
            max_per_hour: self.max_per_hour.map(NonZeroUsize::get),
        }
    }

    fn message(&self, event: &Event) -> String {
        self.template.as_ref().map_or_else(|| chat::message(event), |template| template.render(event))
    }

    fn parse_url(&self, text: &str) -> Result<HttpUrl, &'static str> {
        let url = HttpUrl::try_from(text.to_owned())?;
        let has_credentials = self.chat.is_some() || !self.headers.is_empty() || url.0.password().is_some();
        if url.is_unencrypted_remote() && has_credentials && !self.allow_http {
            Err(PLAIN_HTTP_ERROR)
        } else {
            Ok(url)
        }
    }
}

impl Plugin for Webhook {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        let client = Client::new(&self.tls, time_limit(self.timeout));
        Stream::open(WebhookTransport { settings: self, client, context: context.clone() }, context)
    }

    fn host(&self) -> Option<String> {
        let text = self.url.read_blocking().ok()?;
        let url = self.parse_url(text.expose_secret()).ok()?;
        Some(url.host())
    }

    fn secrets(&self) -> Vec<&Secret> {
        let mut secrets: Vec<&Secret> = self.headers.values().collect();
        if let Some(hmac_secret) = &self.hmac_secret {
            secrets.push(hmac_secret);
        }
        secrets.push(&self.url);
        secrets
    }
}

struct WebhookTransport {
    settings: Arc<Webhook>,
    client: Client,
    context: Context,
}

impl WebhookTransport {
    /// Starts a request to the configured URL, with the configured headers.
    async fn request(&mut self, method: Method) -> Result<reqwest::RequestBuilder, Failure> {
        let text = self.client.read_secret(&self.settings.url).await?;
        let HttpUrl(url) = self
            .settings
            .parse_url(text.expose_secret())
            .map_err(|message| Failure::Denied(format!("`url`: {message}")))?;
        if url.path().len() > MAX_UNREDACTED_PATH_BYTES {
            self.client.add_redaction(url.path());
        }
        let mut request = self.client.request(method, url).await?;
        for (name, value) in &self.settings.headers {
            let value = self.client.read_secret(value).await?;
            request = request.header(name, sensitive("", &value)?);
        }
        Ok(request)
    }

    async fn post(&mut self, body: Body) -> Result<(), Failure> {
        let mut request = self.request(Method::POST).await?;
        if let Some(secret) = &self.settings.hmac_secret {
            let secret = self.client.read_secret(secret).await?;
            request = request.header("x-iocsync-signature", signature(&secret, &body.text));
        }
        self.client.send(request, Some(body)).await?.check_delivery()
    }

    /// Posts the first event as a message, or takes the events before the first that is to be posted.
    async fn send_to_chat(&mut self, chat: Chat, events: &[Event]) -> Result<Receipt, Failure> {
        let (limits, now) = (self.settings.limits(), self.context.clock.now());
        let mut room: Room = self.context.checkpoint().await?.unwrap_or_default();
        let sources = self.source_statuses().await?;
        let mut taken = 0;
        let mut made_no_request = true;
        for event in events {
            let is_first_of =
                |source: &String| sources.get(source).is_some_and(|it| it.is_in_first_sync(event.seq));
            let is_first_sync =
                !event.record().kind().is_opt_in() && event.entry.sources.iter().all(is_first_of);
            match room.route(event, is_first_sync, limits, now) {
                Route::Skip => {}
                Route::Summarise => room.summarise(event, || self.settings.message(event), now),
                Route::Post if taken > 0 => break,
                Route::Post => {
                    self.post(Body::json(chat.body(&self.settings.message(event)))).await?;
                    room.note_message(event, limits, now);
                    made_no_request = false;
                    taken = 1;
                    break;
                }
            }
            taken += 1;
        }
        let checkpoint = serde_json::value::to_raw_value(&room).map_err(anyhow::Error::from)?;
        Ok(Receipt {
            taken: Some(taken),
            checkpoint: Some(checkpoint),
            made_no_request,
            ..Receipt::default()
        })
    }

    async fn source_statuses(&self) -> anyhow::Result<BTreeMap<String, SourceStatus>> {
        let names = self.context.sources.clone();
        let read = self.context.store.read(|store| {
            names.into_iter().map(|name| Ok((name.clone(), store.source(&name).status()?))).collect()
        });
        read.await
    }
}

/// Renders a batch as a JSON array, or as lines of text if the format is not JSON.
fn batch_body(format: Format, events: &[Event]) -> Body {
    let mut lines: Vec<String> = events.iter().map(|event| format.render(event)).collect();
    if format.is_json() {
        return Body::json(format!("[{}]", lines.join(",")));
    }
    if let Some(header) = format.header() {
        lines.insert(0, header);
    }
    Body {
        content_type: "text/plain; charset=utf-8",
        text: lines.into_iter().map(|line| line + "\n").collect(),
    }
}

fn signature(secret: &SecretString, body: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose_secret().as_bytes());
    format!("sha256={}", hex::encode(hmac::sign(&key, body.as_bytes())))
}

#[async_trait::async_trait]
impl Transport for WebhookTransport {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        if let Some(chat) = self.settings.chat {
            return self.send_to_chat(chat, events).await;
        }
        self.post(batch_body(self.settings.format.unwrap_or_default(), events)).await?;
        Ok(Receipt::default())
    }

    /// Posts the room's summary when it is due.
    async fn on_caught_up(&mut self) -> Result<(), Failure> {
        let Some(chat) = self.settings.chat else { return Ok(()) };
        let (limits, now) = (self.settings.limits(), self.context.clock.now());
        let mut room: Room = self.context.checkpoint().await?.unwrap_or_default();
        let is_syncing = self.context.mode == RunMode::Daemon
            && self
                .source_statuses()
                .await?
                .values()
                .any(|it| it.last_attempt.or(it.waiting_until).is_none());
        while let Some(summary) = room.due_summary(is_syncing, limits, now) {
            self.post(Body::json(chat.body(&summary))).await?;
            room.note_summary(limits, now);
            self.context.set_checkpoint(room.clone()).await?;
        }
        Ok(())
    }

    /// Any response shows that the receiver is there, unless it is a proxy's report that it is not.
    async fn probe(&mut self) -> Result<(), Failure> {
        let request = self.request(Method::OPTIONS).await?;
        let response = self.client.send(request, None).await?;
        if (502..=504).contains(&response.status.as_u16()) { response.check_status() } else { Ok(()) }
    }

    fn batch_limit(&self) -> usize {
        self.settings.batch.map_or(DEFAULT_BATCH_EVENTS, NonZeroUsize::get)
    }
}
