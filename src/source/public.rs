//! The sources for the service's public feeds of indicators and victims, which need no key and cost no credits.

use serde::Deserialize;

use std::io::Read;
use std::sync::Arc;

use super::feed::{Cursor, Feed};
use super::snapshot::Parser;
use super::{Profile, Run, Source, keyless};
use crate::api::{self, wire};
use crate::fetch::Validators;
use crate::model::{DAY, Gap, GapReason, Kind, Period, Range, Time};
use crate::parse::list;
use crate::policy::absence::Scope;
use crate::settings::Check;
use crate::store::Arrival;

/// How far back each feed reaches.
const DAYS: u32 = 30;
const CSV_HEADER_START: &[u8] = b"type,value,";

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct PublicIocs {
    /// The keyless feed to read.
    #[serde(default)]
    feed: PublicFeed,
    /// How long an indicator stays after leaving the window.
    #[serde(default)]
    retain: Period,
    /// How long a [hold](blocklists.md#guards) lasts.
    #[cfg_attr(test, schemars(extend("x-default" = "`guard.hold`")))]
    hold: Option<Period>,
    /// Holds the additions of a poll, after the first, that adds more.
    max_added: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(rename_all = "lowercase")]
enum PublicFeed {
    /// Domains and addresses.
    #[default]
    Network,
    Hashes,
    Crypto,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(PublicFeed);

impl Check for PublicIocs {}

#[async_trait::async_trait]
impl Source for PublicIocs {
    fn profile(&self) -> Profile {
        Profile::keyless(Kind::Indicator)
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let path = match self.feed {
            PublicFeed::Network => "/api/iocs/public/feed.json",
            PublicFeed::Hashes => "/api/iocs/public/hashes.csv",
            PublicFeed::Crypto => "/api/iocs/public/crypto.csv",
        };
        let scope = Scope { window_hours: Some(DAYS * 24), selector: path.into(), ..Scope::default() };
        let feed = Feed {
            scope,
            retain: self.retain.0,
            hold: self.hold.map(|hold| hold.0),
            max_added: self.max_added,
            ..Feed::default()
        };
        let cursor = Cursor::read(run).await?;
        let (_, now) = run.account().await?;
        let url = run.fetcher.site_url(path)?;
        let reply = keyless::fetch(run, url, &feed.validators(cursor.as_ref(), now)).await?;
        let parser = match self.feed {
            PublicFeed::Network => super::iocs::parser(),
            PublicFeed::Hashes | PublicFeed::Crypto => csv_parser(now),
        };
        feed.apply(run, cursor, reply, path, parser).await
    }
}

fn csv_parser(now: Time) -> Parser {
    Arc::new(move |body, visitor| {
        let mut start = Vec::new();
        body.reader()?.take(CSV_HEADER_START.len() as u64).read_to_end(&mut start)?;
        anyhow::ensure!(start == CSV_HEADER_START, "it is not the feed's CSV");
        list::read(&|| body.reader(), &list::Options { now, ..list::Options::default() }, visitor)
    })
}

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct PublicVictims {}

impl Check for PublicVictims {}

#[async_trait::async_trait]
impl Source for PublicVictims {
    fn profile(&self) -> Profile {
        Profile::keyless(Kind::Victim)
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        const PATH: &str = "/api/darkweb/public/victims.json";
        let mut url = run.fetcher.site_url(PATH)?;
        url.set_query(Some(&format!("days={DAYS}")));
        let reply = keyless::fetch(run, url, &Validators::default()).await?;
        let page = run.read_page(reply.body, PATH, &["victims"], wire::victim).await?;
        let (_, now) = run.account().await?;
        // The cursor is the time of the last poll.
        if let Some(last_poll) = run.state::<Time>().await? {
            let range = Range::new(last_poll, now - DAY * DAYS);
            if !range.is_empty() {
                run.gap(Gap { range, reason: GapReason::Outage, rows: None });
            }
        }
        let records = page.records.into_iter().map(|record| (record, Arrival::Listed)).collect();
        Ok(run.store_records(&now, records).await?)
    }
}
