//! `/threats` and `/feed`: clusters of reporting, and for chosen ones their validated IOCs and their STIX bundle.

use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::gathered::{Gathered, Part};
use super::run::{bad_reply, if_affordable};
use super::{Profile, Run, Source, keyless, paged};
use crate::api::{self, Request, wire};
use crate::model::{DAY, Filter, Kind, Period, Record, Threat};
use crate::parse;
use crate::schedule::{Endpoint, Priority};
use crate::settings::{Check, InvalidKey, require};
use crate::store::Arrival;
use crate::sys::blocking;

const THREATS: Endpoint = Endpoint { path: "/threats", cost: 1 };
const FEED: Endpoint = Endpoint { path: "/feed", cost: 1 };
const IOCS: Endpoint = Endpoint { path: "/threats/{}/iocs", cost: 1 };
const STIX: Endpoint = Endpoint { path: "/threats/{}/stix", cost: 3 };
/// A cluster's indicators are live for this long after its last report, as in the service's own feed.
const WINDOW: Duration = Duration::from_secs(30 * 86_400);
const DETAILS_PER_POLL: usize = 20;

/// `CUSTOM` is true for a `feed` source.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Clusters<const CUSTOM: bool> {
    initial: Option<Period>,
    keyword: Option<String>,
    feed_id: Option<String>,
    mssp_customer_id: Option<u64>,
    #[serde(default)]
    fetch: Vec<Detail>,
    #[serde(default)]
    fetch_filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Detail {
    Iocs,
    Stix,
}

impl<const CUSTOM: bool> Check for Clusters<CUSTOM> {
    fn check(&self) -> Result<(), InvalidKey> {
        require(CUSTOM || self.feed_id.is_none(), "feed_id", "needs `type = \"feed\"`")?;
        require(CUSTOM || self.mssp_customer_id.is_none(), "mssp_customer_id", "needs `type = \"feed\"`")?;
        require(self.fetch_filter.can_admit(Kind::Threat), "fetch_filter", "admits no threats")
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cursor {
    position: paged::Position,
    iocs: Gathered,
}

#[async_trait::async_trait]
impl<const CUSTOM: bool> Source for Clusters<CUSTOM> {
    fn profile(&self) -> Profile {
        let mut profile = Profile::keyed(
            Kind::Threat,
            if CUSTOM { FEED } else { THREATS },
            if CUSTOM { &["feeds:read"] } else { &["threats:read"] },
        );
        if self.fetch.contains(&Detail::Iocs) {
            profile.yields.push(Kind::Indicator);
            profile.scopes.push("iocs:read");
        }
        profile.scopes.extend(self.fetch.contains(&Detail::Stix).then_some("threats:read"));
        profile
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        run.customer = self.mssp_customer_id;
        let request = Request::new(if CUSTOM { FEED } else { THREATS }, run.priority)
            .with("sort_by", if CUSTOM { "latest" } else { "new" })
            .with_some("content_type", CUSTOM.then_some("threats"))
            .with_some(
                "feed_type",
                CUSTOM.then_some(if self.feed_id.is_some() { "custom" } else { "my_feed" }),
            )
            .with_some("feed_id", self.feed_id.as_ref())
            .with_some("keyword", self.keyword.as_ref())
            .with_some("mssp_customer_id", self.mssp_customer_id);
        let (fields, initial): (&[&str], _) =
            (if CUSTOM { &["items"] } else { &["threats"] }, self.initial.map_or(DAY, |initial| initial.0));
        let list =
            paged::List { request, fields, read: wire::threat, initial, overlap: DAY / 2, windowed: true };
        let mut cursor: Cursor = run.state().await?.unwrap_or_default();
        paged::read(run, &list, &mut cursor, |cursor| &mut cursor.position).await?;

        let fetched = if_affordable(self.fetch_details(run, &mut cursor).await);
        let (_, now) = run.account().await?;
        cursor
            .iocs
            .0
            .retain(|_, cluster| now.since(cluster.date) < WINDOW && self.fetch.contains(&Detail::Iocs));
        if self.fetch.contains(&Detail::Iocs) {
            run.commit(move |tx, source| cursor.iocs.merge(tx, source, Some(WINDOW), now).map(|()| cursor))
                .await?;
        }
        fetched.map(drop)
    }
}

impl<const CUSTOM: bool> Clusters<CUSTOM> {
    async fn fetch_details(&self, run: &mut Run, cursor: &mut Cursor) -> api::Result<()> {
        if self.fetch.is_empty() {
            return Ok(());
        }
        let (name, filter) = (run.name.clone(), self.fetch_filter.clone());
        for entry in run
            .store
            .read(move |store| store.wanting_detail(&name, Kind::Threat, &filter, DETAILS_PER_POLL))
            .await?
        {
            let Record::Threat(mut threat) = entry.record else { continue };
            // A cluster's IOCs are paid for first, so they are not bought again if its bundle must wait.
            let date = threat.date_range_latest.unwrap_or(run.account().await?.1);
            if self.fetch.contains(&Detail::Iocs)
                && cursor.iocs.0.get(&threat.cluster_id).is_none_or(|known| known.date != date)
                && let Some((path, text)) = detail(run, IOCS, &threat).await?
            {
                let iocs = blocking(move || {
                    let mut iocs = Vec::new();
                    parse::read_rows(text.as_bytes(), &["iocs"], |row| {
                        Ok(iocs.push_mut(parse::ioc(row)).flaw)
                    })
                    .map(|_| iocs)
                });
                cursor.iocs.0.insert(
                    threat.cluster_id.clone(),
                    Part::new(date, iocs.await.with_context(|| bad_reply(&path))?),
                );
            }
            if self.fetch.contains(&Detail::Stix)
                && let Some((path, text)) = detail(run, STIX, &threat).await?
            {
                let (related, relationships) =
                    blocking(move || wire::bundle(&text)).await.with_context(|| bad_reply(&path))?;
                (threat.related, threat.relationships) = (Some(related), Some(relationships));
            }
            run.store_records(cursor, vec![(Record::Threat(threat), Arrival::Detailed)]).await?;
        }
        Ok(())
    }
}

/// The path asked and its reply, unless the cluster is gone or beyond the key's window.
async fn detail(run: &Run, endpoint: Endpoint, threat: &Threat) -> api::Result<Option<(String, String)>> {
    let request = Request::new(endpoint, Priority::Spare).of(&threat.cluster_id);
    match run.api()?.call(&request).await {
        Err(api::Error::Missing(_)) => Ok(None),
        reply => Ok(Some((request.path, keyless::text(reply?.body).await?))),
    }
}
