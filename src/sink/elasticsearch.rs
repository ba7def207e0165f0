//! Elasticsearch and OpenSearch, through `_bulk`. Ids are stable, so sending a batch again does no harm.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use reqwest::{Method, StatusCode};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::http::{Answer, Client, EXPOSED};
use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport, stream, time_limit};
use crate::format::event::{self, Format, ecs};
use crate::model::{Action, DAY, Event, Period};
use crate::settings::{Check, HttpUrl, InvalidKey, Secret, require};
use crate::sys::net::{Tls, sensitive};
use crate::sys::{sha256, text::printable};

/// The fields that are indexed. The rest are kept, but cannot be searched, so no record can upset the mapping.
const MAPPINGS: &str = include_str!("elasticsearch.json");
const MAX_ID_BYTES: usize = 512;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Elasticsearch {
    url: HttpUrl,
    index: Option<String>,
    #[serde(default)]
    mode: Mode,
    format: Option<Format>,
    template: Option<bool>,
    username: Option<String>,
    password: Option<Secret>,
    api_key: Option<Secret>,
    batch: Option<NonZeroUsize>,
    #[serde(default)]
    allow_http: bool,
    timeout: Option<Period>,
    #[serde(default)]
    tls: Tls,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// One document for each live record.
    #[default]
    State,
    /// One document for each event.
    Events,
}

impl Check for Elasticsearch {
    fn check(&self) -> Result<(), InvalidKey> {
        let index = self.index();
        let plain =
            index.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-_.".contains(&b));
        require(
            plain && index.starts_with(char::is_alphanumeric),
            "index",
            "expected lower-case letters, digits, `-`, `_` and `.`",
        )?;
        require(self.allow_http || self.secrets().is_empty() || !self.url.is_exposed(), "url", EXPOSED)?;
        require(
            self.url.0.username().is_empty(),
            "url",
            "takes no credentials; use `username` and `password`",
        )?;
        require(
            self.username.is_some() == self.password.is_some(),
            "username",
            "`username` and `password` go together",
        )?;
        require(
            self.api_key.is_none() || self.username.is_none(),
            "api_key",
            "cannot be used beside `username`",
        )?;
        require(self.format().is_json(), "format", "expected a JSON format: ecs, ocsf or jsonl")?;
        require(
            self.format() == Format::Ecs || self.mode == Mode::Events,
            "format",
            "needs `mode = \"events\"`",
        )
    }
}

impl Elasticsearch {
    /// Elastic's rules read `logs-ti_*`, which must not hold past events. A second hyphen would make it a data stream.
    fn index(&self) -> &str {
        self.index.as_deref().unwrap_or(if self.mode == Mode::State {
            "logs-ti_iocsync.state"
        } else {
            "iocsync-events"
        })
    }

    fn format(&self) -> Format {
        self.format.unwrap_or(Format::Ecs)
    }
}

impl Plugin for Elasticsearch {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        let client = Client::new(&self.tls, time_limit(self.timeout));
        Stream::open(Indexer { settings: self, client, context: context.clone(), state: None }, context)
    }

    fn host(&self) -> Option<String> {
        Some(self.url.host())
    }

    fn secrets(&self) -> Vec<&Secret> {
        self.password.iter().chain(&self.api_key).collect()
    }

    /// Elastic's rules overlook a document that is over 30 days old.
    fn refresh(&self) -> Option<Duration> {
        (self.mode == Mode::State).then_some(DAY * 7)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct State {
    index: String,
    /// Marks our documents, so that those of a lost store can be told apart.
    writer: Uuid,
    swept: bool,
}

#[derive(Deserialize)]
struct BulkReply {
    items: Vec<BTreeMap<String, Item>>,
}

#[derive(Deserialize)]
struct Item {
    status: u16,
    error: Option<ItemError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ItemError {
    r#type: String,
    reason: Option<String>,
}

struct Indexer {
    settings: Arc<Elasticsearch>,
    client: Client,
    context: Context,
    state: Option<State>,
}

impl Indexer {
    async fn call(
        &mut self,
        method: Method,
        path: &str,
        body: Option<(&str, String)>,
    ) -> Result<Answer, Failure> {
        let (path, query) = path.split_once('?').map_or((path, None), |(path, query)| (path, Some(query)));
        let mut url = self.settings.url.below(path);
        url.set_query(query);
        let mut request = self.client.request(method, url).await?;
        if let (Some(username), Some(password)) = (&self.settings.username, &self.settings.password) {
            request = request.basic_auth(username, Some(self.client.secret(password).await?.expose_secret()));
        }
        if let Some(key) = &self.settings.api_key {
            request = request.header("authorization", sensitive("ApiKey ", &self.client.secret(key).await?)?);
        }
        self.client.send(request, body).await
    }

    async fn install_template(&mut self, index: &str) -> Result<(), Failure> {
        let mappings = match self.settings.format() {
            Format::Ecs => serde_json::from_str(MAPPINGS).context("the built-in mappings are malformed")?,
            _ => {
                json!({ "dynamic_templates": [{ "unmodelled": { "path_match": "*.extra", "mapping": { "type": "object", "enabled": false } } }] })
            }
        };
        let settings = json!({ "auto_expand_replicas": "0-1" });
        let template = json!({ "index_patterns": [index], "priority": 500, "template": { "settings": settings, "mappings": mappings } });
        let path = format!("/_index_template/iocsync-{index}");
        self.call(Method::PUT, &path, Some(("application/json", template.to_string())))
            .await?
            .required()
            .map(drop)
    }

    fn operation(&self, event: &Event) -> String {
        let Some(state) = self.state.as_ref().filter(|_| self.keeps_state()) else {
            return format!(
                "{}\n{}\n",
                json!({ "create": { "_id": event.id } }),
                self.settings.format().render(event)
            );
        };
        let id =
            if event.key.len() <= MAX_ID_BYTES { event.key.clone() } else { sha256(event.key.as_bytes()) };
        if event.action == Action::Removed {
            return format!("{}\n", json!({ "delete": { "_id": id } }));
        }
        format!(
            "{}\n{}\n",
            json!({ "index": { "_id": id } }),
            event::json(&ecs::Document::new(event, Some(state.writer)))
        )
    }
}

#[async_trait::async_trait]
impl Transport for Indexer {
    async fn prepare(&mut self) -> Result<(), Failure> {
        let index = self.settings.index().to_owned();
        let found = self.call(Method::HEAD, &format!("/{index}"), None).await?;
        let exists = found.status != StatusCode::NOT_FOUND && found.required().map(|_| true)?;
        if exists && self.state.is_some() {
            return Ok(());
        }
        if self.settings.template.unwrap_or(true) {
            self.install_template(&index).await?;
        }
        let stored: Option<State> = self.context.checkpoint().await?;
        if self.keeps_state() {
            if stored.as_ref().is_some_and(|stored| !exists || stored.index != index) {
                stream::reload(&self.context, &format!("the index {index}")).await?;
            }
            if !exists {
                self.call(Method::PUT, &format!("/{index}"), None).await?.required()?;
            }
        }
        let state = stored.filter(|stored| stored.index == index).unwrap_or(State {
            index,
            writer: Uuid::new_v4(),
            swept: false,
        });
        self.context.set_checkpoint(state.clone()).await?;
        self.state = Some(state);
        Ok(())
    }

    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let (path, body) = (
            format!("/{}/_bulk", self.settings.index()),
            events.iter().map(|event| self.operation(event)).collect(),
        );
        let answer = self.call(Method::POST, &path, Some(("application/x-ndjson", body))).await?.success()?;
        let reply = serde_json::from_str::<BulkReply>(&answer.body)
            .ok()
            .filter(|reply| reply.items.len() == events.len());
        let items = reply
            .with_context(|| format!("{} did not answer with a result for each event", self.settings.url))?
            .items;

        let mut receipt = Receipt::default();
        for (index, item) in items.into_iter().filter_map(|item| item.into_values().next()).enumerate() {
            // A conflict is an event that was created before; deleting what is gone comes back without an error.
            let Some(error) = item.error.filter(|_| item.status != 409 || self.keeps_state()) else {
                continue;
            };
            let message = format!("{}: {}", error.r#type, printable(&error.reason.unwrap_or_default(), 300));
            match item.status {
                400 if error.r#type != "index_closed_exception" => receipt.refused.push((index, message)),
                401 | 403 => return Err(Failure::Denied(message)),
                // Everything from here on goes again, so that no older state can overwrite a newer one.
                _ if index > 0 => return Ok(Receipt { only: Some(index), ..receipt }),
                _ => return Err(anyhow!(message).into()),
            }
        }
        Ok(receipt)
    }

    async fn tidy(&mut self) -> Result<(), Failure> {
        let Some(state) = self.state.clone().filter(|state| self.keeps_state() && !state.swept) else {
            return Ok(());
        };
        if !self.context.may_sweep().await? {
            return Ok(());
        }
        let (written, ours) = (
            json!({ "exists": { "field": "iocsync.writer" } }),
            json!({ "match_phrase": { "iocsync.writer": state.writer } }),
        );
        let query = json!({ "query": { "bool": { "filter": written, "must_not": ours } } });
        // A document that we have overwritten since the last refresh is a conflict, and so is spared.
        let path = format!("/{}/_delete_by_query?conflicts=proceed", state.index);
        self.call(Method::POST, &format!("/{}/_refresh", state.index), None).await?;
        self.call(Method::POST, &path, Some(("application/json", query.to_string()))).await?.required()?;
        let state = State { swept: true, ..state };
        self.context.set_checkpoint(state.clone()).await?;
        self.state = Some(state);
        Ok(())
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        let answer = self.call(Method::HEAD, &format!("/{}", self.settings.index()), None).await?;
        if answer.status == StatusCode::NOT_FOUND { Ok(()) } else { answer.required().map(drop) }
    }

    fn batch_limit(&self) -> usize {
        self.settings.batch.map_or(500, NonZeroUsize::get)
    }

    fn keeps_state(&self) -> bool {
        self.settings.mode == Mode::State
    }
}
