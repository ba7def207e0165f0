//! The `taxii` source, which follows one collection of a TAXII 2.1 server.
//!
//! Each page is stored with the cursor that covers it, so a poll that is cut off goes on where it stopped.

mod discovery;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::{ACCEPT, HeaderValue};
use serde::{Deserialize, Serialize};
use url::Url;

use super::access::{self, Access, Fetcher};
use super::iocs::Types;
use super::parts::{Merge, PartRows};
use super::run::bad_reply;
use super::snapshot::ListingDefaults;
use super::{HasAccess, Profile, Run, Source};
use crate::api;
use crate::fetch::{Body, Client, Reply, Validators};
use crate::model::{Cause, Confidence, HOUR, Kind, MINUTE, Period, RowStatus, Time, Tlp};
use crate::parse::list::{self, StixObject};
use crate::parse::{Envelope, IocVisitor};
use crate::policy::guard::Limits;
use crate::settings::{Check, InvalidKey, Secret};
use crate::store::{Part, SourceWriter};
use crate::sys::{RELEASE, blocking, sha256};

const MEDIA_TYPE: &str = "application/taxii+json;version=2.1";
const OBJECTS_PER_PAGE: u32 = 5000;
const LONGEST_POLL: Duration = HOUR;
/// If a server does not date its objects, the next poll starts this long before the server's time at this one.
const UNDATED_OVERLAP: Duration = MINUTE.saturating_mul(10);
/// TAXII's dates are exact to this.
const DATE_STEP: Duration = Duration::from_micros(1);

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Taxii {
    /// This is the URL of a collection, an API root or the server's discovery. It may be a secret.
    url: Secret,
    /// Under an API root or a discovery URL, the source reads the collection with this id, alias or title.
    #[cfg_attr(test, schemars(extend("x-default" = "the only one")))]
    collection: Option<String>,
    /// An indicator that gives no confidence gets this grade.
    #[cfg_attr(test, schemars(extend("default" = "medium")))]
    confidence: Option<Confidence>,
    /// These tags are added to every indicator.
    #[serde(default)]
    tags: Vec<String>,
    /// An indicator that has no [TLP marking](events.md#tlp) gets this one.
    tlp: Option<Tlp>,
    /// The source takes indicators of these types. `ip` and `hash` each stand for several.
    #[serde(default)]
    #[cfg_attr(test, schemars(extend("x-default" = "all")))]
    types: Types,
    /// A held change is applied once it has lasted this long, over three polls.
    #[cfg_attr(test, schemars(extend("x-default" = "`guard.hold`")))]
    hold: Option<Period>,
    /// If a poll other than the first adds more indicators than this, its additions are held.
    max_added: Option<u64>,
    #[serde(skip)]
    access: Access,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cursor {
    /// A digest of the release and the collection's URL. If either changes, the collection is read from its start.
    collection: String,
    /// Every object that the server added up to this time, by its own clock, is stored.
    added_after: Option<Time>,
    /// Whether the collection has been read to its end once.
    has_caught_up: bool,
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
        let (mut client, objects) = self.connect(fetcher).await?;
        let body = client.get(page_url(&objects, 1, None, None), &Validators::default()).await?.reply.body;
        let read = blocking(move || list::read_taxii_page(body.reader()?, now, &mut |_| Ok(())));
        let has_objects = read.await.context("its page of objects is refused")?.rows.received > 0;
        Ok(Some(if has_objects { "its collection has indicators" } else { "its collection is empty" }.into()))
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
                ..Merge::default()
            };
            merge.commit(run, cursor).await?;
        }
        Ok(fetched?)
    }
}

impl Taxii {
    /// Returns a client, and the URL of the collection's objects.
    async fn connect(&self, fetcher: &mut Fetcher) -> Result<(Client, Url)> {
        let url = fetcher.read_url(&self.access, &self.url).await?;
        let mut client = fetcher.client(&self.access, &url.0).await?;
        client.settings.headers.insert(ACCEPT, HeaderValue::from_static(MEDIA_TYPE));
        let objects = discovery::objects_url(&mut client, url, self.collection.as_deref()).await?;
        Ok((client, objects))
    }

    /// `cursor` always equals the one that is stored.
    async fn fetch_new_objects(&self, run: &mut Run, cursor: &mut Cursor) -> Result<()> {
        let (mut client, objects) = self.connect(&mut run.fetcher).await?;
        let collection = sha256(format!("{RELEASE} {objects}").as_bytes());
        if cursor.collection != collection {
            let afresh = Cursor { collection, ..Cursor::default() };
            let stored = afresh.clone();
            run.commit(move |source| source.forget_parts().map(|()| stored)).await?;
            *cursor = afresh;
        }

        let origin = objects.origin().ascii_serialization();
        let deadline = run.clock.now() + LONGEST_POLL;
        let mut paging = Paging { added_after: cursor.added_after, ..Paging::default() };
        loop {
            let url = page_url(&objects, OBJECTS_PER_PAGE, paging.added_after, paging.next.as_deref());
            let reply = client.get(url, &Validators::default()).await?.reply;
            paging.note_reply(&reply).with_context(|| bad_reply(&origin))?;
            let (before, now, origin) = (cursor.clone(), run.clock.now(), origin.clone());
            let progress = paging.clone();
            let stored = run.commit_and_return(move |source| {
                let envelope = store_page(source, &reply.body, now).with_context(|| bad_reply(&origin))?;
                let after = progress.cursor_after(before, &envelope);
                Ok((after.clone(), (after, envelope)))
            });
            let (after, mut envelope) = stored.await?;
            *cursor = after;
            run.note(&mut envelope, paging.last_added).await?;
            if envelope.more != Some(true) {
                return Ok(());
            }
            paging.turn_page(envelope.next);
            ensure!(
                run.clock.now() < deadline,
                "it has more pages than one poll can read; the next poll goes on"
            );
        }
    }
}

/// Where one poll stands among the pages.
#[derive(Clone, Default)]
struct Paging {
    /// These two are the parameters of the next request.
    added_after: Option<Time>,
    next: Option<String>,
    /// The latest `X-TAXII-Date-Added-Last` so far.
    last_added: Option<Time>,
    /// Whether the last page had objects of several dates.
    has_several_dates: bool,
    /// The server's time at its first reply.
    first_reply_at: Option<Time>,
    last_digest: String,
}

impl Paging {
    fn note_reply(&mut self, reply: &Reply) -> Result<()> {
        ensure!(
            reply.body.digest != self.last_digest,
            "it says that there is more, but sends the same page again"
        );
        self.last_digest.clone_from(&reply.body.digest);
        let date_in = |header: &str| reply.headers.get(header)?.to_str().ok()?.parse::<Time>().ok();
        self.last_added = self.last_added.max(date_in("x-taxii-date-added-last"));
        self.has_several_dates =
            date_in("x-taxii-date-added-first").is_some_and(|first| Some(first) < self.last_added);
        self.first_reply_at = self.first_reply_at.or(reply.date());
        Ok(())
    }

    /// A server that gives no `next` is paged by date.
    fn turn_page(&mut self, next: Option<String>) {
        self.next = next.filter(|next| !next.is_empty());
        if self.next.is_none() {
            // The next page may begin with objects of this page's last date. But a whole page of one date would repeat.
            let overlap = if self.has_several_dates { DATE_STEP } else { Duration::ZERO };
            self.added_after = self.added_after.max(self.last_added.map(|date| date - overlap));
        }
    }

    fn cursor_after(&self, before: Cursor, page: &Envelope) -> Cursor {
        if page.more == Some(true) {
            // The next page may begin with objects of the same date, which a later poll must not skip.
            let added_after = before.added_after.max(self.last_added.map(|date| date - DATE_STEP));
            return Cursor { added_after, ..before };
        }
        let if_undated =
            self.first_reply_at.filter(|_| page.rows.received > 0).map(|time| time - UNDATED_OVERLAP);
        Cursor {
            added_after: before.added_after.max(self.last_added.or(if_undated)),
            has_caught_up: true,
            ..before
        }
    }
}

fn page_url(objects: &Url, limit: u32, added_after: Option<Time>, next: Option<&str>) -> Url {
    let mut url = objects.clone();
    let has_own_types = objects.query_pairs().any(|(name, _)| name == "match[type]");
    url.query_pairs_mut()
        .append_pair("limit", &limit.to_string())
        .extend_pairs((!has_own_types).then_some(("match[type]", "indicator")))
        .extend_pairs(added_after.map(|time| ("added_after", format!("{:.6}", time.timestamp()))))
        .extend_pairs(next.map(|next| ("next", next)));
    url
}

fn store_page(source: &SourceWriter<'_>, body: &Body, now: Time) -> Result<Envelope> {
    if body.size == 0 {
        return Ok(Envelope::default());
    }
    list::read_taxii_page(body.reader()?, now, &mut |object| store_object(source, object))
}

/// Stores a version of an indicator, unless a later one is stored.
fn store_object(source: &SourceWriter<'_>, object: StixObject) -> Result<()> {
    let StixObject { id, modified, expires, iocs } = object;
    if source.reader().part_date(&id)? > Some(modified) {
        return Ok(());
    }
    if !iocs.iter().any(|ioc| matches!(ioc.status, RowStatus::Listed(_))) {
        let has_expired = iocs.iter().any(|ioc| ioc.status == RowStatus::Expired);
        return source.end_part(&id, modified, if has_expired { Cause::Expired } else { Cause::Retracted });
    }
    let writer = source.replace_part(&Part { id: &id, date: modified, expires }, Cause::Retracted)?;
    let mut rows = PartRows { writer, date: None };
    iocs.into_iter().try_for_each(|ioc| rows.visit(ioc, None))
}
