//! Sends events to Splunk's HTTP Event Collector.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::anyhow;
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::http::{Body, Client, PLAIN_HTTP_ERROR, Response};
use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport, time_limit};
use crate::format::event::{Format, json};
use crate::model::{Event, Period};
use crate::settings::{Check, HttpUrl, InvalidKey, Secret, require};
use crate::sys::net::{Tls, sensitive};

const DEFAULT_BATCH_EVENTS: usize = 200;
/// The collector's code for an empty request.
const NO_DATA_CODE: u32 = 5;
/// The collector's codes for invalid data, a missing event field, a blank event field and invalid indexed fields.
/// Every other error code is about the token or the server.
const INVALID_EVENT_CODES: [u32; 4] = [6, 12, 13, 15];

/// The settings of a `splunk` sink.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Splunk {
    /// The collector's origin.
    url: HttpUrl,
    /// The collector's token, as a secret.
    token: Secret,
    /// The event format.
    #[serde(default)]
    format: Format,
    /// Splunk's `index` field.
    #[cfg_attr(test, schemars(extend("x-default" = "the token's")))]
    index: Option<String>,
    /// Splunk's `source` field.
    #[cfg_attr(test, schemars(extend("default" = "iocsync")))]
    source: Option<String>,
    /// Splunk's `sourcetype` field.
    #[cfg_attr(test, schemars(extend("default" = "iocsync")))]
    sourcetype: Option<String>,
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

impl Check for Splunk {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.allow_http || !self.url.is_unencrypted_remote(), "url", PLAIN_HTTP_ERROR)
    }
}

impl Plugin for Splunk {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        let client = Client::new(&self.tls, time_limit(self.timeout));
        let channel = uuid::Uuid::new_v4().to_string();
        Stream::open(CollectorTransport { settings: self, client, channel }, context)
    }

    fn host(&self) -> Option<String> {
        Some(self.url.host())
    }

    fn secrets(&self) -> Vec<&Secret> {
        vec![&self.token]
    }
}

/// An event with the metadata that the collector expects.
#[derive(Serialize)]
struct Envelope<'a> {
    time: f64,
    source: &'a str,
    sourcetype: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<&'a str>,
    event: Option<Box<RawValue>>,
}

/// The body of the collector's response.
#[derive(Default, Deserialize)]
struct CollectorStatus {
    code: Option<u32>,
    /// The position of the invalid event in the request.
    #[serde(rename = "invalid-event-number")]
    invalid_event: Option<usize>,
}

impl CollectorStatus {
    fn of(response: &Response) -> Self {
        serde_json::from_str(&response.body).unwrap_or_default()
    }
}

/// An event that the collector has neither accepted nor refused yet.
struct PendingEvent {
    index_in_batch: usize,
    line: String,
}

struct CollectorTransport {
    settings: Arc<Splunk>,
    client: Client,
    /// If the token has indexer acknowledgment enabled, the collector requires each request to name a channel.
    channel: String,
}

impl CollectorTransport {
    fn render(&self, event: &Event) -> String {
        let Splunk { format, index, source, sourcetype, .. } = &*self.settings;
        let line = format.render(event);
        json(&Envelope {
            time: event.time.millis() as f64 / 1000.0,
            source: source.as_deref().unwrap_or("iocsync"),
            sourcetype: sourcetype.as_deref().unwrap_or("iocsync"),
            index: index.as_deref(),
            event: RawValue::from_string(if format.is_json() { line } else { json(&line) }).ok(),
        })
    }

    async fn post(&mut self, body: String) -> Result<Response, Failure> {
        let url_has_endpoint = self.settings.url.0.path().contains("/services/collector");
        let url = self.settings.url.below(if url_has_endpoint { "" } else { "/services/collector/event" });
        let token = self.client.read_secret(&self.settings.token).await?;
        let authorization = sensitive("Splunk ", &token)?;
        let request = self
            .client
            .request(Method::POST, url)
            .await?
            .header("authorization", authorization)
            .header("x-splunk-request-channel", &self.channel);
        self.client.send(request, Some(Body::json(body))).await
    }
}

#[async_trait::async_trait]
impl Transport for CollectorTransport {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let mut pending: Vec<PendingEvent> = events
            .iter()
            .enumerate()
            .map(|(index_in_batch, event)| PendingEvent { index_in_batch, line: self.render(event) + "\n" })
            .collect();
        let mut receipt = Receipt::default();
        while !pending.is_empty() {
            let response = self.post(pending.iter().map(|event| event.line.as_str()).collect()).await?;
            let status = CollectorStatus::of(&response);
            if response.status == StatusCode::BAD_REQUEST
                && let Some(code) = status.code
            {
                if !INVALID_EVENT_CODES.contains(&code) {
                    let message = format!("{}; check this sink's token and index", response.describe());
                    return Err(Failure::Denied(message));
                }
                if let Some(position) = status.invalid_event
                    && position < pending.len()
                {
                    // Splunk does not document whether the earlier events were indexed, so they are sent again.
                    let refused = pending.remove(position);
                    receipt.refused.push((refused.index_in_batch, response.describe()));
                    continue;
                }
            }
            if response.status == StatusCode::OK && status.code.is_none() {
                return Err(
                    anyhow!("{}, which is not an event collector's answer", response.describe()).into()
                );
            }
            response.check_delivery()?;
            break;
        }
        Ok(receipt)
    }

    /// Sends an empty request. The collector checks the token, and indexes nothing.
    async fn probe(&mut self) -> Result<(), Failure> {
        let response = self.post(String::new()).await?;
        if CollectorStatus::of(&response).code == Some(NO_DATA_CODE) {
            Ok(())
        } else {
            response.check_status()
        }
    }

    fn batch_limit(&self) -> usize {
        self.settings.batch.map_or(DEFAULT_BATCH_EVENTS, NonZeroUsize::get)
    }
}
