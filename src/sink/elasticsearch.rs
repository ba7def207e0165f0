//! Sends events to Elasticsearch or OpenSearch through `_bulk`. Document ids are stable, so a batch can safely be sent
//! again.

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

use super::http::{Body, Client, PLAIN_HTTP_ERROR, Response};
use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport, stream, time_limit};
use crate::format::event::{self, Format, ecs};
use crate::model::{Action, DAY, Event, Period, Time};
use crate::settings::{Check, HttpUrl, InvalidKey, Secret, require};
use crate::sys::net::{Tls, sensitive};
use crate::sys::{sha256, text::printable};

/// The ECS fields that are indexed. Other fields are stored but not searchable, so no record can cause a mapping conflict.
const MAPPINGS: &str = include_str!("elasticsearch.json");
/// The longest document id that Elasticsearch accepts.
const MAX_ID_BYTES: usize = 512;
/// This is above the priority of Elastic's built-in template for `logs-*-*`.
const TEMPLATE_PRIORITY: u32 = 500;
const STATE_PRIVILEGES: [&str; 6] =
    ["view_index_metadata", "create_index", "index", "delete", "read", "maintenance"];
const EVENTS_PRIVILEGES: [&str; 3] = ["view_index_metadata", "auto_configure", "create_doc"];
const DEFAULT_BATCH_EVENTS: usize = 500;
const MAX_REASON_CHARS: usize = 300;

/// The settings of an `elasticsearch` sink.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Elasticsearch {
    /// The URL of Elasticsearch or OpenSearch.
    url: HttpUrl,
    /// The index. Two sinks of one install must not share one.
    #[cfg_attr(test, schemars(extend("x-default" = "`logs-ti_iocsync.state` or `iocsync-events`")))]
    index: Option<String>,
    /// A document for each live record, or for each event.
    #[serde(default)]
    mode: Mode,
    /// The documents' format. Any but `ecs` needs `mode = "events"`.
    #[cfg_attr(test, schemars(extend("default" = "ecs", "enum" = ["ecs", "ocsf", "jsonl", "json"])))]
    format: Option<Format>,
    /// Installs an index template.
    #[cfg_attr(test, schemars(extend("default" = true)))]
    template: Option<bool>,
    /// The user name.
    username: Option<String>,
    /// The password, as a secret.
    password: Option<Secret>,
    /// An API key instead, as a secret.
    api_key: Option<Secret>,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(rename_all = "lowercase")]
enum Mode {
    /// The index holds one document for each live record.
    #[default]
    State,
    /// The index holds one document for each event.
    Events,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Mode);

impl Check for Elasticsearch {
    fn check(&self) -> Result<(), InvalidKey> {
        let index = self.index();
        let has_valid_characters =
            index.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b"-_.".contains(&b));
        require(
            has_valid_characters && index.starts_with(char::is_alphanumeric),
            "index",
            "expected lower-case letters, digits, `-`, `_` and `.`",
        )?;
        require(
            self.allow_http || self.secrets().is_empty() || !self.url.is_unencrypted_remote(),
            "url",
            PLAIN_HTTP_ERROR,
        )?;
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
    fn index(&self) -> &str {
        let default = match self.mode {
            // Elastic's detection rules read `logs-ti_*`. A name with a second hyphen would become a data stream.
            Mode::State => "logs-ti_iocsync.state",
            // Past events must stay out of `logs-ti_*`, or the rules would match removed indicators.
            Mode::Events => "iocsync-events",
        };
        self.index.as_deref().unwrap_or(default)
    }

    fn format(&self) -> Format {
        self.format.unwrap_or(Format::Ecs)
    }
}

impl Plugin for Elasticsearch {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        let client = Client::new(&self.tls, time_limit(self.timeout));
        let transport = BulkTransport { settings: self, client, context: context.clone(), checkpoint: None };
        Stream::open(transport, context)
    }

    fn host(&self) -> Option<String> {
        Some(self.url.host())
    }

    fn secrets(&self) -> Vec<&Secret> {
        self.password.iter().chain(&self.api_key).collect()
    }

    /// Elastic's detection rules ignore a document that is over 30 days old.
    fn refresh(&self) -> Option<Duration> {
        (self.mode == Mode::State).then_some(DAY * 7)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Checkpoint {
    index: String,
    /// Each document carries this id, which tells the current database's documents from those of a lost database.
    #[serde(rename = "writer")]
    writer_id: Uuid,
    /// Whether this install's documents with another writer id have been deleted.
    #[serde(rename = "swept")]
    stale_documents_deleted: bool,
    /// Whether `writer_id` begins with the install's id, and the ids of the documents do too.
    #[serde(default)]
    is_marked: bool,
    /// The writer whose documents had no such mark. They are replaced.
    #[serde(default)]
    unmarked_writer: Option<Uuid>,
}

impl Checkpoint {
    /// A lost database is known by its machine and its folder. This blocks.
    fn new(index: String, state_dir: &std::path::Path, unmarked_writer: Option<Uuid>) -> Self {
        let install = xxhash_rust::xxh3::xxh3_64(crate::sys::host::describe_install(state_dir).as_bytes());
        let writer_id =
            Uuid::from_u128(u128::from(install) << 96 | Uuid::new_v4().as_u128() & (u128::MAX >> 32));
        Self { index, writer_id, stale_documents_deleted: false, is_marked: true, unmarked_writer }
    }
}

fn install_of(writer_id: Uuid) -> String {
    format!("{:08x}", writer_id.as_fields().0)
}

#[derive(Deserialize)]
struct Privileges {
    cluster: BTreeMap<String, bool>,
    index: BTreeMap<String, BTreeMap<String, bool>>,
}

#[derive(Deserialize)]
struct BulkResponse {
    /// Each item has one entry, whose key is the name of the operation.
    items: Vec<BTreeMap<String, ItemResult>>,
}

#[derive(Deserialize)]
struct ItemResult {
    status: u16,
    error: Option<ItemError>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ItemError {
    #[serde(rename = "type")]
    kind: String,
    reason: Option<String>,
}

struct BulkTransport {
    settings: Arc<Elasticsearch>,
    client: Client,
    context: Context,
    /// This is `None` until `prepare` has succeeded.
    checkpoint: Option<Checkpoint>,
}

impl BulkTransport {
    /// Sends an authenticated request. `path` may end in a query string.
    async fn call(&mut self, method: Method, path: &str, body: Option<Body>) -> Result<Response, Failure> {
        let (path, query) = match path.split_once('?') {
            Some((path, query)) => (path, Some(query)),
            None => (path, None),
        };
        let mut url = self.settings.url.below(path);
        url.set_query(query);
        let mut request = self.client.request(method, url).await?;
        if let Some(username) = &self.settings.username
            && let Some(password) = &self.settings.password
        {
            let password = self.client.read_secret(password).await?;
            request = request.basic_auth(username, Some(password.expose_secret()));
        }
        if let Some(api_key) = &self.settings.api_key {
            let api_key = self.client.read_secret(api_key).await?;
            request = request.header("authorization", sensitive("ApiKey ", &api_key)?);
        }
        self.client.send(request, body).await
    }

    async fn index_exists(&mut self) -> Result<bool, Failure> {
        let response = self.call(Method::HEAD, &format!("/{}", self.settings.index()), None).await?;
        if response.status == StatusCode::NOT_FOUND {
            return Ok(false);
        }
        response.check_status()?;
        Ok(true)
    }

    async fn install_template(&mut self, index: &str) -> Result<(), Failure> {
        let mappings = if self.settings.format() == Format::Ecs {
            serde_json::from_str(MAPPINGS).context("the built-in mappings are malformed")?
        } else {
            // The fields under `extra` can have any shape, so they are not indexed.
            let rule = json!({ "path_match": "*.extra", "mapping": { "type": "object", "enabled": false } });
            json!({ "dynamic_templates": [{ "unmodelled": rule }] })
        };
        let path = format!("/_index_template/iocsync-{index}");
        let template = |settings| {
            let template = json!({ "settings": settings, "mappings": mappings });
            Body::json(
                json!({ "index_patterns": [index], "priority": TEMPLATE_PRIORITY, "template": template })
                    .to_string(),
            )
        };
        let mut response =
            self.call(Method::PUT, &path, Some(template(json!({ "auto_expand_replicas": "0-1" })))).await?;
        // Serverless manages replicas itself, and refuses the setting.
        if response.status == StatusCode::BAD_REQUEST && response.body.contains("auto_expand_replicas") {
            response = self.call(Method::PUT, &path, Some(template(json!({})))).await?;
        }
        response.check_status()
    }

    /// Fails if Elasticsearch says that the user lacks a privilege. OpenSearch has no such endpoint.
    async fn check_privileges(&mut self) -> Result<(), Failure> {
        let on_index = if self.keeps_state() { &STATE_PRIVILEGES[..] } else { &EVENTS_PRIVILEGES };
        let on_cluster =
            Vec::from_iter(self.settings.template.unwrap_or(true).then_some("manage_index_templates"));
        let asked = json!({ "cluster": on_cluster, "index": [{ "names": [self.settings.index()], "privileges": on_index }] });
        let response = self
            .call(Method::POST, "/_security/user/_has_privileges", Some(Body::json(asked.to_string())))
            .await?;
        let Ok(granted) = serde_json::from_str::<Privileges>(&response.body) else { return Ok(()) };
        let all = granted.cluster.iter().chain(granted.index.values().flatten());
        let missing = Vec::from_iter(
            all.filter(|(_, is_granted)| !**is_granted).map(|(name, _)| printable(name, MAX_REASON_CHARS)),
        );
        if missing.is_empty() {
            Ok(())
        } else {
            Err(Failure::Denied(format!("its user lacks these privileges: {}", missing.join(", "))))
        }
    }

    async fn save_checkpoint(&mut self, checkpoint: Checkpoint) -> Result<(), Failure> {
        self.context.set_checkpoint(checkpoint.clone()).await?;
        self.checkpoint = Some(checkpoint);
        Ok(())
    }

    /// Renders the lines of a `_bulk` request for one event.
    fn bulk_operation(&self, event: &Event) -> String {
        let now = self.context.clock.now();
        if let Some(checkpoint) = self.checkpoint.as_ref().filter(|_| self.keeps_state()) {
            return state_operation(event, checkpoint.writer_id, now);
        }
        let document = match self.settings.format() {
            Format::Ecs => event::json(&ecs::Document::new(event, None).ingested_at(now)),
            format => format.render(event),
        };
        format!("{}\n{document}\n", json!({ "create": { "_id": event.id } }))
    }

    /// Works out what was delivered from the result of each operation.
    fn receipt_for(&self, response: BulkResponse) -> Result<Receipt, Failure> {
        let mut receipt = Receipt::default();
        let results = response.items.into_iter().map(|item| item.into_values().next());
        for (index, result) in results.enumerate() {
            let result = result.context("an event has no result")?;
            // Deleting a missing document gives status 404 but no error.
            let Some(error) = result.error else { continue };
            let was_created_earlier = result.status == StatusCode::CONFLICT && !self.keeps_state();
            if was_created_earlier {
                continue;
            }
            let reason = printable(&error.reason.unwrap_or_default(), MAX_REASON_CHARS);
            let message = format!("{}: {reason}", error.kind);
            match StatusCode::from_u16(result.status) {
                Ok(StatusCode::BAD_REQUEST) if error.kind != "index_closed_exception" => {
                    receipt.refused.push((index, message));
                }
                Ok(StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => return Err(Failure::Denied(message)),
                // This event and all later events are sent again, so that an older state never overwrites a newer.
                _ if index > 0 => return Ok(Receipt { taken: Some(index), ..receipt }),
                _ => return Err(anyhow!(message).into()),
            }
        }
        Ok(receipt)
    }

    /// Deletes the documents that a lost database wrote and the current database has not overwritten.
    async fn delete_stale_documents(&mut self, checkpoint: &Checkpoint) -> Result<(), Failure> {
        let mut ours = vec![json!({ "prefix": { "iocsync.writer": install_of(checkpoint.writer_id) } })];
        ours.extend(checkpoint.unmarked_writer.map(|id| json!({ "match_phrase": { "iocsync.writer": id } })));
        let query = json!({ "query": { "bool": {
            "filter": { "bool": { "should": ours } },
            "must_not": { "match_phrase": { "iocsync.writer": checkpoint.writer_id } },
        } } });
        self.call(Method::POST, &format!("/{}/_refresh", checkpoint.index), None).await?;
        // A document that has been overwritten since the last refresh causes a conflict, and is not deleted.
        let path = format!("/{}/_delete_by_query?conflicts=proceed", checkpoint.index);
        self.call(Method::POST, &path, Some(Body::json(query.to_string()))).await?.check_status()
    }
}

/// Renders the operation that updates or deletes the document of the event's record.
fn state_operation(event: &Event, writer_id: Uuid, now: Time) -> String {
    // Each install has its own document for a record, so that one's removal does not take the other's away.
    let id = format!("{}:{}", install_of(writer_id), event.key);
    let id = if id.len() <= MAX_ID_BYTES { id } else { sha256(id.as_bytes()) };
    if event.action == Action::Removed {
        return format!("{}\n", json!({ "delete": { "_id": id } }));
    }
    let action = json!({ "index": { "_id": id } });
    let document = event::json(&ecs::Document::new(event, Some(writer_id)).ingested_at(now));
    format!("{action}\n{document}\n")
}

#[async_trait::async_trait]
impl Transport for BulkTransport {
    /// Sets up the index on the first step, and again whenever the index is missing.
    async fn prepare(&mut self) -> Result<(), Failure> {
        let exists = self.index_exists().await?;
        if exists && self.checkpoint.is_some() {
            return Ok(());
        }
        let index = self.settings.index().to_owned();
        if self.settings.template.unwrap_or(true) {
            self.install_template(&index).await?;
        }
        let stored: Option<Checkpoint> = self.context.checkpoint().await?;
        if self.keeps_state() {
            let documents_are_lost =
                stored.as_ref().is_some_and(|stored| !exists || stored.index != index || !stored.is_marked);
            if documents_are_lost {
                stream::reload(&self.context, &format!("the index {index}")).await?;
            }
            if !exists {
                self.call(Method::PUT, &format!("/{index}"), None).await?.check_status()?;
            }
        }
        let checkpoint = match stored {
            Some(stored) if stored.index == index && stored.is_marked => stored,
            stored => {
                let folder = self.context.store.folder().to_owned();
                crate::sys::blocking(move || Checkpoint::new(index, &folder, stored.map(|it| it.writer_id)))
                    .await
            }
        };
        self.save_checkpoint(checkpoint).await
    }

    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let path = format!("/{}/_bulk", self.settings.index());
        let text = events.iter().map(|event| self.bulk_operation(event)).collect();
        let body = Body { content_type: "application/x-ndjson", text };
        let response = self.call(Method::POST, &path, Some(body)).await?;
        response.check_delivery()?;
        let results = serde_json::from_str::<BulkResponse>(&response.body)
            .ok()
            .filter(|results| results.items.len() == events.len())
            .with_context(|| format!("{} did not answer with a result for each event", self.settings.url))?;
        self.receipt_for(results)
    }

    async fn on_caught_up(&mut self) -> Result<(), Failure> {
        let Some(checkpoint) = self.checkpoint.clone() else { return Ok(()) };
        if self.keeps_state() && !checkpoint.stale_documents_deleted && self.context.may_sweep().await? {
            self.delete_stale_documents(&checkpoint).await?;
            self.save_checkpoint(Checkpoint { stale_documents_deleted: true, ..checkpoint }).await?;
        }
        Ok(())
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        if !self.settings.secrets().is_empty() {
            self.check_privileges().await?;
        }
        self.index_exists().await?;
        Ok(())
    }

    /// A privilege that is missing may be one that no delivery needs.
    async fn probe_while_idle(&mut self) -> Result<(), Failure> {
        self.index_exists().await.map(drop)
    }

    fn batch_limit(&self) -> usize {
        self.settings.batch.map_or(DEFAULT_BATCH_EVENTS, NonZeroUsize::get)
    }

    fn keeps_state(&self) -> bool {
        self.settings.mode == Mode::State
    }
}
