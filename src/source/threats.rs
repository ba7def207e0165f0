//! The `threats` and `feed` sources, which read clusters of related articles from `/threats` and `/feed`.
//!
//! Either source can also fetch the validated IOCs and the STIX bundle of chosen clusters.

use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::paged::{self, Pages};
use super::parts::{Merge, PartRows};
use super::run::{bad_reply, if_affordable};
use super::{Profile, Run, Source, keyless};
use crate::api::{self, Request, wire};
use crate::model::{Cause, DAY, Filter, Kind, Period, Record, Threat, Time};
use crate::parse::{self, Ioc, IocVisitor};
use crate::schedule::{Endpoint, Priority};
use crate::settings::{Check, InvalidKey, require};
use crate::store::{Arrival, Part};
use crate::sys::blocking;

const THREATS: Endpoint = Endpoint { path: "/threats", cost: 1 };
const FEED: Endpoint = Endpoint { path: "/feed", cost: 1 };
const IOCS: Endpoint = Endpoint { path: "/threats/{}/iocs", cost: 1 };
const STIX: Endpoint = Endpoint { path: "/threats/{}/stix", cost: 3 };

const DEFAULT_INITIAL: Duration = DAY;
const OVERLAP: Duration = Duration::from_hours(12);
/// A cluster's indicators are live for this long after its last article, as in the service's own feed.
const INDICATOR_LIFETIME: Duration = Duration::from_hours(30 * 24);
const DETAILS_PER_POLL: usize = 20;

/// The `threats` source reads all clusters.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
#[cfg_attr(test, schemars(transform = crate::settings::schema::without(&["feed_id", "mssp_customer_id"])))]
pub struct Threats(ClusterSettings);

/// The `feed` source reads the clusters of one of the account's feeds.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct AccountFeed(ClusterSettings);

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[cfg_attr(test, schemars(inline))]
struct ClusterSettings {
    /// How far back the first poll reaches. Raising it fetches [history](backfill.md).
    #[cfg_attr(test, schemars(extend("default" = Period(DEFAULT_INITIAL))))]
    initial: Option<Period>,
    /// The endpoint's keyword filter.
    keyword: Option<String>,
    /// The custom feed to read.
    #[cfg_attr(test, schemars(extend("x-default" = "the personal feed")))]
    feed_id: Option<String>,
    /// The managed customer whose feed is read.
    mssp_customer_id: Option<u64>,
    /// The details to fetch for each cluster. `iocs` costs 1 credit, and `stix` 3.
    #[serde(default)]
    fetch: Vec<Detail>,
    /// A [filter](#filters) for the clusters that `fetch` applies to.
    #[serde(default)]
    #[cfg_attr(test, schemars(extend("x-default" = "all")))]
    fetch_filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Detail {
    Iocs,
    Stix,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Detail);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cursor {
    position: paged::Position,
}

impl Check for Threats {
    fn check(&self) -> Result<(), InvalidKey> {
        let Self(settings) = self;
        require(settings.feed_id.is_none(), "feed_id", "needs `type = \"feed\"`")?;
        require(settings.mssp_customer_id.is_none(), "mssp_customer_id", "needs `type = \"feed\"`")?;
        settings.check()
    }
}

#[async_trait::async_trait]
impl Source for Threats {
    fn profile(&self) -> Profile {
        self.0.profile(THREATS, "threats:read")
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let request = Request::new(THREATS, run.priority).with("sort_by", "new");
        self.0.poll(run, request, &["threats"]).await
    }
}

impl Check for AccountFeed {
    fn check(&self) -> Result<(), InvalidKey> {
        self.0.check()
    }
}

#[async_trait::async_trait]
impl Source for AccountFeed {
    fn profile(&self) -> Profile {
        self.0.profile(FEED, "feeds:read")
    }

    fn customer(&self) -> Option<u64> {
        self.0.mssp_customer_id
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let Self(settings) = self;
        let request = Request::new(FEED, run.priority)
            .with("sort_by", "latest")
            .with("content_type", "threats")
            .with("feed_type", if settings.feed_id.is_some() { "custom" } else { "my_feed" })
            .with_some("feed_id", settings.feed_id.as_ref());
        settings.poll(run, request, &["items"]).await
    }
}

impl ClusterSettings {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.fetch_filter.can_admit(Kind::Threat), "fetch_filter", "admits no threats")
    }

    fn fetches(&self, detail: Detail) -> bool {
        self.fetch.contains(&detail)
    }

    fn profile(&self, endpoint: Endpoint, scope: &'static str) -> Profile {
        let mut profile = Profile::keyed(Kind::Threat, endpoint, &[scope]);
        if self.fetches(Detail::Iocs) {
            profile.kinds.push(Kind::Indicator);
            profile.scopes.push("iocs:read");
        }
        if self.fetches(Detail::Stix) {
            profile.scopes.push("threats:read");
        }
        profile
    }

    async fn poll(
        &self,
        run: &mut Run,
        request: Request,
        row_fields: &'static [&'static str],
    ) -> api::Result<()> {
        run.customer = self.mssp_customer_id;
        let request = request
            .with_some("keyword", self.keyword.as_ref())
            .with_some("mssp_customer_id", self.mssp_customer_id);
        let pages = Pages {
            request,
            row_fields,
            parse_row: wire::threat,
            initial: self.initial.map_or(DEFAULT_INITIAL, |initial| initial.0),
            overlap: OVERLAP,
            takes_time_filter: true,
        };
        let mut cursor: Cursor = run.state().await?.unwrap_or_default();
        paged::read(run, &pages, &mut cursor, |cursor| &mut cursor.position).await?;

        // The IOCs fetched so far are merged even if a later call failed.
        let fetched = if_affordable(self.fetch_details(run, &cursor).await);
        if self.fetches(Detail::Iocs) {
            Merge { window: Some(INDICATOR_LIFETIME), ..Merge::default() }.commit(run, cursor).await?;
        }
        fetched?;
        Ok(())
    }

    async fn fetch_details(&self, run: &mut Run, cursor: &Cursor) -> api::Result<()> {
        if self.fetch.is_empty() {
            return Ok(());
        }
        let name = run.name.clone();
        let filter = self.fetch_filter.clone();
        let entries = run
            .store
            .read(move |store| store.reports().wanting_detail(&name, Kind::Threat, &filter, DETAILS_PER_POLL))
            .await?;
        for entry in entries {
            let Record::Threat(mut threat) = entry.record else { continue };
            let (_, now) = run.account().await?;
            let date = threat.date_range_latest.unwrap_or(now);
            // The IOCs are stored first, so they are not paid for again if the bundle must wait for credits.
            let (name, cluster) = (run.name.clone(), threat.cluster_id.clone());
            let stored_date = run.store.read(move |store| store.source(&name).part_date(&cluster)).await?;
            if self.fetches(Detail::Iocs)
                && stored_date != Some(date)
                && let Some(iocs) = fetch_iocs(run, &threat).await?
            {
                store_iocs(run, cursor.clone(), threat.cluster_id.clone(), date, iocs).await?;
            }
            if self.fetches(Detail::Stix) {
                add_stix_bundle(run, &mut threat).await?;
            }
            run.store_records(cursor, vec![(Record::Threat(threat), Arrival::Detailed)]).await?;
        }
        Ok(())
    }
}

async fn store_iocs(
    run: &mut Run,
    cursor: Cursor,
    cluster: String,
    date: Time,
    iocs: Vec<Ioc>,
) -> anyhow::Result<()> {
    let committed = run.commit(move |source| {
        let writer = source.replace_part(&Part::new(&cluster, date), Cause::Retracted)?;
        let mut rows = PartRows { writer, date: Some(date) };
        iocs.into_iter().try_for_each(|ioc| rows.visit(ioc, None))?;
        Ok(cursor)
    });
    committed.await
}

async fn fetch_iocs(run: &Run, threat: &Threat) -> api::Result<Option<Vec<Ioc>>> {
    let request = Request::new(IOCS, Priority::Spare).of(&threat.cluster_id);
    let Some(text) = fetch_text(run, &request).await? else { return Ok(None) };
    let iocs = blocking(move || parse_iocs(&text)).await.with_context(|| bad_reply(&request.path))?;
    Ok(Some(iocs))
}

fn parse_iocs(text: &str) -> anyhow::Result<Vec<Ioc>> {
    let mut iocs = Vec::new();
    parse::read_rows(text.as_bytes(), &["iocs"], |row| {
        let ioc = parse::ioc(row);
        let error = ioc.error;
        iocs.push(ioc);
        Ok(error)
    })?;
    Ok(iocs)
}

/// Fetches a cluster's STIX bundle, and copies its entities and relationships into `threat`.
async fn add_stix_bundle(run: &Run, threat: &mut Threat) -> api::Result<()> {
    let request = Request::new(STIX, Priority::Spare).of(&threat.cluster_id);
    let Some(text) = fetch_text(run, &request).await? else { return Ok(()) };
    let (related, relationships) =
        blocking(move || wire::bundle(&text)).await.with_context(|| bad_reply(&request.path))?;
    threat.related = Some(related);
    threat.relationships = Some(relationships);
    Ok(())
}

/// Fetches a document about one cluster. Returns `None` if the cluster is gone or outside the key's window.
async fn fetch_text(run: &Run, request: &Request) -> api::Result<Option<String>> {
    match run.api()?.call(request).await {
        Err(api::Error::Missing(_)) => Ok(None),
        reply => Ok(Some(keyless::text(reply?.body).await?)),
    }
}
