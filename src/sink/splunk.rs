//! Splunk's HTTP Event Collector.

use std::num::NonZeroUsize;
use std::sync::Arc;

use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::http::{Answer, Client, EXPOSED};
use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport, time_limit};
use crate::format::event::{Format, json};
use crate::model::{Event, Period};
use crate::settings::{Check, HttpUrl, InvalidKey, Secret, require};
use crate::sys::net::{Tls, sensitive};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Splunk {
    url: HttpUrl,
    token: Secret,
    #[serde(default)]
    format: Format,
    index: Option<String>,
    source: Option<String>,
    sourcetype: Option<String>,
    batch: Option<NonZeroUsize>,
    #[serde(default)]
    allow_http: bool,
    timeout: Option<Period>,
    #[serde(default)]
    tls: Tls,
}

impl Check for Splunk {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.allow_http || !self.url.is_exposed(), "url", EXPOSED)
    }
}

impl Plugin for Splunk {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        let client = Client::new(&self.tls, time_limit(self.timeout));
        Stream::open(Collector { settings: self, client, channel: uuid::Uuid::new_v4().to_string() }, context)
    }

    fn host(&self) -> Option<String> {
        Some(self.url.host())
    }

    fn secrets(&self) -> Vec<&Secret> {
        vec![&self.token]
    }
}

#[derive(Serialize)]
struct Envelope<'a> {
    time: f64,
    source: &'a str,
    sourcetype: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<&'a str>,
    event: Option<Box<RawValue>>,
}

#[derive(Default, Deserialize)]
struct Outcome {
    code: Option<u32>,
    #[serde(rename = "invalid-event-number")]
    invalid_event: Option<usize>,
}

const NO_DATA: u32 = 5;
/// Invalid data, no event field, a blank one, and bad indexed fields. Every other code is about the token or the server.
const BAD_EVENT: [u32; 4] = [6, 12, 13, 15];

struct Collector {
    settings: Arc<Splunk>,
    client: Client,
    /// A token with indexer acknowledgment refuses requests that name no channel.
    channel: String,
}

impl Collector {
    fn wrap(&self, event: &Event) -> String {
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

    async fn post(&mut self, body: String) -> Result<(Answer, Outcome), Failure> {
        let named = self.settings.url.0.path().contains("/services/collector");
        let url = self.settings.url.below(if named { "" } else { "/services/collector/event" });
        let token = sensitive("Splunk ", &self.client.secret(&self.settings.token).await?)?;
        let request = self
            .client
            .request(Method::POST, url)
            .await?
            .header("authorization", token)
            .header("x-splunk-request-channel", &self.channel);
        let answer = self.client.send(request, Some(("application/json", body))).await?;
        let outcome = serde_json::from_str(&answer.body).unwrap_or_default();
        Ok((answer, outcome))
    }
}

#[async_trait::async_trait]
impl Transport for Collector {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let mut pending: Vec<(usize, String)> =
            events.iter().map(|event| self.wrap(event) + "\n").enumerate().collect();
        let mut receipt = Receipt::default();
        while !pending.is_empty() {
            let (answer, outcome) =
                self.post(pending.iter().map(|(_, line)| line.as_str()).collect()).await?;
            match (answer.status.as_u16(), outcome.code, outcome.invalid_event) {
                // Whether the events before the bad one were indexed is not documented, so they go again.
                (400, Some(code), Some(bad)) if BAD_EVENT.contains(&code) && bad < pending.len() => {
                    receipt.refused.push((pending.remove(bad).0, answer.describe()));
                }
                (400, Some(code), _) if !BAD_EVENT.contains(&code) => {
                    return Err(Failure::Denied(format!(
                        "{}; check this sink's token and index",
                        answer.describe()
                    )));
                }
                (200, None, _) => {
                    return Err(anyhow::anyhow!(
                        "{}, which is not an event collector's answer",
                        answer.describe()
                    )
                    .into());
                }
                _ => return answer.success().map(|_| receipt),
            }
        }
        Ok(receipt)
    }

    /// An empty request is checked for its token, and indexes nothing.
    async fn probe(&mut self) -> Result<(), Failure> {
        let (answer, outcome) = self.post(String::new()).await?;
        if outcome.code == Some(NO_DATA) { Ok(()) } else { answer.required().map(drop) }
    }

    fn batch_limit(&self) -> usize {
        self.settings.batch.map_or(200, NonZeroUsize::get)
    }
}
