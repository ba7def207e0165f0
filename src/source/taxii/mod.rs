//! The `taxii` source, which follows one collection of a TAXII 2.1 server.
//!
//! Each page is stored with the cursor that covers it, so a poll that is cut off goes on where it stopped.
//!
//! A poll asks for what was added after the last `X-TAXII-Date-Added-Last`.

mod discovery;
mod hub;
mod paging;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::StatusCode;
use reqwest::header::{ACCEPT, HeaderValue};
use serde::{Deserialize, Serialize};
use url::Url;
use xxhash_rust::xxh3::Xxh3;

use self::paging::{Paging, Query};
use super::access::{self, Access, Fetcher};
use super::iocs::Types;
use super::parts::{Merge, PartRows};
use super::run::bad_reply;
use super::snapshot::ListingDefaults;
use super::{HasAccess, Profile, Run, Source};
use crate::api;
use crate::fetch::{Body, Client, Reply, StatusError, Validators};
use crate::format::branch::{News, POSITION_HEADER};
use crate::model::{Cause, Confidence, HOUR, Kind, Period, RowStatus, Time, Tlp};
use crate::parse::list::{self, StixObject};
use crate::parse::{Envelope, IocVisitor};
use crate::policy::guard::Limits;
use crate::settings::{Check, InvalidKey, Secret};
use crate::store::{Part, SourceWriter};
use crate::sys::{RELEASE, blocking, sha256};

const MEDIA_TYPE: &str = "application/taxii+json;version=2.1";
const LONGEST_POLL: Duration = HOUR;
/// TAXII does not report a deleted object, so the whole collection is read this often. That is a little under a day,
/// so that a daily timer always does it.
const FULL_READING_INTERVAL: Duration = Duration::from_hours(23);

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Taxii {
    /// The URL of a collection, an API root or discovery. It may be a secret.
    url: Secret,
    /// The collection's id, alias or title.
    #[cfg_attr(test, schemars(extend("x-default" = "the only one")))]
    collection: Option<String>,
    /// The grade of an indicator without one.
    #[cfg_attr(test, schemars(extend("default" = "medium")))]
    confidence: Option<Confidence>,
    /// Tags for every indicator.
    #[serde(default)]
    tags: Vec<String>,
    /// The [marking](events.md#tlp) for unmarked indicators.
    tlp: Option<Tlp>,
    /// The indicator types to take.
    #[serde(default)]
    #[cfg_attr(test, schemars(extend("x-default" = "all")))]
    types: Types,
    /// How long a [hold](blocklists.md#guards) lasts.
    #[cfg_attr(test, schemars(extend("x-default" = "`guard.hold`")))]
    hold: Option<Period>,
    /// Holds the additions of a poll, after the first, that adds more.
    max_added: Option<u64>,
    #[serde(skip)]
    access: Access,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Cursor {
    /// A digest of the release and the collection's URL. If either changes, the collection is read from its start.
    collection: String,
    /// Every object that the server added up to this time, by its own clock, is stored.
    added_after: Option<Time>,
    /// Whether the collection has been read to its end once.
    has_caught_up: bool,
    /// The number of the latest full reading, and when it ended, by this machine's clock.
    round: u32,
    round_ended: Option<Time>,
    /// Where the server stood at the last page, if it is another iocsync.
    hub_position: Option<String>,
}

impl Cursor {
    fn is_due_for_full_reading(&self, now: Time) -> bool {
        self.round_ended.is_some_and(|ended| !(ended - HOUR..ended + FULL_READING_INTERVAL).contains(&now))
    }
}

impl HasAccess for Taxii {
    fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }
}

impl Check for Taxii {
    fn check(&self) -> Result<(), InvalidKey> {
        self.access.check_url(&self.url)
    }
}

#[async_trait::async_trait]
impl Source for Taxii {
    fn profile(&self) -> Profile {
        Profile::keyless(Kind::Indicator)
    }

    fn needs_api(&self) -> bool {
        false
    }

    fn host(&self) -> Option<String> {
        access::host_of(&self.url)
    }

    fn secrets(&self) -> Vec<&Secret> {
        self.access.secrets().chain([&self.url]).collect()
    }

    async fn probe(&self, fetcher: &mut Fetcher, _: &Limits, now: Time) -> Result<Option<String>> {
        let (mut client, objects) = self.connect(fetcher, Duration::ZERO).await?;
        let why_empty = why_empty(&mut client, &objects, now).await?;
        Ok(Some(
            why_empty
                .map_or("its collection has indicators".into(), |why| format!("its feed is empty: {why}")),
        ))
    }

    async fn await_news(&self, run: &mut Run) -> Result<()> {
        hub::await_news(self, run).await
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let mut cursor: Cursor = run.state().await?.unwrap_or_default();
        let fetched = self.fetch_new_objects(run, &mut cursor).await;
        // Revocations that have arrived, and expiries, apply even while the server fails.
        if cursor.has_caught_up {
            let confidence = self.confidence.unwrap_or(Confidence::Medium);
            let merge = Merge {
                defaults: Some(ListingDefaults {
                    confidence: Some(confidence),
                    tags: self.tags.clone(),
                    tlp: self.tlp,
                }),
                types: self.types.0.clone(),
                hold: self.hold.map(|hold| hold.0),
                max_added: self.max_added,
                has_failed: fetched.is_err(),
                ..Merge::default()
            };
            merge.commit(run, cursor).await?;
        }
        Ok(fetched?)
    }
}

impl Taxii {
    /// Returns a client, and the URL of the collection's objects. The server may hold a reply back for `wait`.
    async fn connect(&self, fetcher: &mut Fetcher, wait: Duration) -> Result<(Client, Url)> {
        let url = fetcher.read_url(&self.access, &self.url).await?;
        let mut client = fetcher.client(&self.access, &url.0).await?;
        client.settings.limits.idle_timeout += wait;
        client.settings.limits.max_time += wait;
        client.settings.headers.insert(ACCEPT, HeaderValue::from_static(MEDIA_TYPE));
        let objects = discovery::objects_url(&mut client, url, self.collection.as_deref()).await?;
        Ok((client, objects))
    }

    /// `cursor` is left as it must be stored.
    async fn fetch_new_objects(&self, run: &mut Run, cursor: &mut Cursor) -> Result<()> {
        let (mut client, objects) = self.connect(&mut run.fetcher, Duration::ZERO).await?;
        let collection = sha256(format!("{RELEASE} {objects}").as_bytes());
        if cursor.collection != collection {
            start_afresh(run, cursor, Cursor { collection, ..Cursor::default() }).await?;
        }

        // A hold of removals must not rest on one reading, which may have been a faulty one.
        let name = run.name.clone();
        let hold = run.store.read(move |store| store.source(&name).hold()).await?;
        let holds_removals =
            hold.is_some_and(|hold| hold.proposal.removals > 0) && cursor.round_ended.is_some();
        if holds_removals || cursor.is_due_for_full_reading(run.clock.now()) {
            *cursor =
                Cursor { added_after: None, round: cursor.round + 1, round_ended: None, ..cursor.clone() };
        }
        read_pages(run, &mut client, &objects, cursor).await?;

        let name = run.name.clone();
        if !run.store.read(move |store| store.source(&name).has_part_rows()).await? {
            client.settings.headers.remove(POSITION_HEADER);
            run.findings.why_empty =
                why_empty(&mut client, &objects, run.clock.now()).await.unwrap_or_default();
        }
        Ok(())
    }
}

/// The listings stay until the collection has been read to its end again.
async fn start_afresh(run: &mut Run, cursor: &mut Cursor, afresh: Cursor) -> Result<()> {
    let stored = afresh.clone();
    run.commit(move |source| source.forget_parts().map(|()| stored)).await?;
    *cursor = afresh;
    Ok(())
}

async fn read_pages(run: &mut Run, client: &mut Client, objects: &Url, cursor: &mut Cursor) -> Result<()> {
    let origin = objects.origin().ascii_serialization();
    let deadline = run.clock.now() + LONGEST_POLL;
    let mut paging = Paging::new(cursor.added_after);
    let mut has_started_afresh = false;
    loop {
        hub::send_position(client, cursor)?;
        let reply = fetch_page(client, objects, &mut paging.query).await?;
        let position = reply.header(POSITION_HEADER).map(String::from);
        if hub::news_in(&reply) == Some(News::All) {
            ensure!(
                !std::mem::replace(&mut has_started_afresh, true),
                "{origin} changed its history twice in one poll"
            );
            if cursor.hub_position.is_some() {
                tracing::warn!(
                    source = run.name,
                    "its hub was restored, rebuilt or reconfigured, so it is read from its start"
                );
            }
            let afresh =
                Cursor { collection: cursor.collection.clone(), hub_position: position, ..Cursor::default() };
            start_afresh(run, cursor, afresh).await?;
            paging = Paging::new(None);
            continue;
        }
        paging.dates.note_reply(&reply);
        let (mut after, dates, now, bad) =
            (cursor.clone(), paging.dates, run.clock.now(), bad_reply(&origin));
        let stored = run.commit_and_return(move |source| {
            let (envelope, versions) = store_page(source, &reply.body, after.round, now).context(bad)?;
            after.added_after = after.added_after.max(dates.stored_until(&envelope));
            after.hub_position = position;
            if envelope.more != Some(true) {
                source.set_reach(&hub::reach_in(&reply)?)?;
            }
            if envelope.more != Some(true) && after.round_ended.is_none() {
                source.remove_unconfirmed_parts(after.round)?;
                (after.has_caught_up, after.round_ended) = (true, Some(now));
            }
            Ok((after.clone(), (after, envelope, versions)))
        });
        let (after, mut envelope, versions) = stored.await?;
        *cursor = after;
        run.note(&mut envelope, dates.last_added).await?;
        if envelope.more != Some(true) {
            return Ok(());
        }
        paging.turn_page(versions, envelope.next).with_context(|| bad_reply(&origin))?;
        ensure!(
            run.clock.now() < deadline,
            "it has more pages than one poll can read; the next poll goes on"
        );
    }
}

/// A server should cut a `limit` that is too high for it, but may refuse it. It then gets to choose its own.
async fn fetch_page(client: &mut Client, objects: &Url, query: &mut Query) -> Result<Reply> {
    loop {
        let url = query.url(objects);
        let error = match client.get(url.clone(), &Validators::default()).await {
            Ok(fetched) => return Ok(fetched.reply),
            Err(error) => error,
        };
        match error.downcast_ref::<StatusError>().map(|refusal| refusal.status) {
            Some(
                StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE | StatusCode::UNPROCESSABLE_ENTITY,
            ) if query.limit.take().is_some() && query.url(objects) != url => {}
            Some(StatusCode::NOT_ACCEPTABLE | StatusCode::PARTIAL_CONTENT) => {
                return Err(
                    error.context("it answers as a TAXII 2.0 server does, and iocsync reads only TAXII 2.1")
                );
            }
            _ => return Err(error),
        }
    }
}

/// Says why a collection gives nothing, if it has no indicator.
async fn why_empty(client: &mut Client, objects: &Url, now: Time) -> Result<Option<String>> {
    for takes_every_type in [false, true] {
        let mut query = Query { limit: Some(1), takes_every_type, ..Query::default() };
        let body = fetch_page(client, objects, &mut query).await?.body;
        let read = blocking(move || {
            let mut has_indicator = false;
            let page = read_page(&body, now, &mut |_| {
                has_indicator = true;
                Ok(())
            })?;
            anyhow::Ok((page.rows.received > 0, has_indicator))
        });
        match read.await.context("its page of objects is refused")? {
            (_, true) => return Ok(None),
            (true, false) => {
                return Ok(Some(
                    "it has objects but no indicator, and a bare observable does not ask to be blocked"
                        .into(),
                ));
            }
            (false, false) => {}
        }
    }
    Ok(Some("its collection has no objects".into()))
}

fn read_page(body: &Body, now: Time, visit: &mut dyn FnMut(StixObject) -> Result<()>) -> Result<Envelope> {
    if body.size == 0 { Ok(Envelope::default()) } else { list::read_taxii_page(body.reader()?, now, visit) }
}

/// Also returns a hash of the page's versions, if it has any.
fn store_page(
    source: &SourceWriter<'_>,
    body: &Body,
    round: u32,
    now: Time,
) -> Result<(Envelope, Option<u64>)> {
    let mut versions = None;
    let envelope = read_page(body, now, &mut |object| {
        let hasher: &mut Xxh3 = versions.get_or_insert_default();
        hasher.update(object.id.as_bytes());
        hasher.update(&object.modified.micros().to_le_bytes());
        store_object(source, object, round)
    })?;
    Ok((envelope, versions.map(|hasher| hasher.digest())))
}

/// Stores a version of an indicator, unless a later one is stored.
fn store_object(source: &SourceWriter<'_>, object: StixObject, round: u32) -> Result<()> {
    let StixObject { id, modified, expires, begins, iocs } = object;
    if source.reader().part_date(&id)? > Some(modified) {
        return Ok(());
    }
    if !iocs.iter().any(|ioc| matches!(ioc.status, RowStatus::Listed(_))) {
        let has_expired = iocs.iter().any(|ioc| ioc.status == RowStatus::Expired);
        return source.end_part(&id, modified, if has_expired { Cause::Expired } else { Cause::Retracted });
    }
    let writer = source.replace_part(&Part { id: &id, date: modified, expires, begins }, Cause::Retracted)?;
    let mut rows = PartRows { writer, date: None };
    iocs.into_iter().try_for_each(|ioc| rows.visit(ioc, None))?;
    source.confirm_part(&id, round)
}
