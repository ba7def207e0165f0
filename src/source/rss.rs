//! The `rss` source, which reads the service's RSS feed of its ten latest clusters. The feed needs no key.

use anyhow::Context;
use serde::Deserialize;

use super::run::bad_reply;
use super::{Profile, Run, Source, keyless};
use crate::api;
use crate::fetch::Validators;
use crate::model::{Gap, GapReason, Kind, Range, Record, Time};
use crate::parse;
use crate::settings::Check;
use crate::store::Arrival;
use crate::sys::blocking;

const PATH: &str = "/feed.xml";
const MAX_ITEMS: usize = 10;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Rss {}

impl Check for Rss {}

#[async_trait::async_trait]
impl Source for Rss {
    fn profile(&self) -> Profile {
        Profile::keyless(Kind::Threat)
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let url = run.fetcher.site_url(PATH)?;
        let reply = keyless::fetch(run, url, &Validators::default()).await?;
        let text = keyless::text(reply.body).await?;
        let records = blocking(move || parse::rss_items(&text)).await.with_context(|| bad_reply(PATH))?;
        let oldest = records.iter().filter_map(Record::date).min();
        let newest = records.iter().filter_map(Record::date).max();

        // If the feed is full and all of its items are newer than the last poll's, it may have dropped items in between.
        if let Some(previous_newest) = run.state::<Time>().await?
            && let Some(oldest) = oldest
            && oldest > previous_newest
            && records.len() >= MAX_ITEMS
        {
            run.gap(Gap {
                range: Range::new(previous_newest, oldest),
                reason: GapReason::Capped,
                rows: None,
            });
        }
        run.newest = newest;
        // A feed without dates gives the next poll nothing to compare with, and `Time::MAX` makes that poll find no gap.
        let cursor = newest.unwrap_or(Time::MAX);
        let arrivals = records.into_iter().map(|record| (record, Arrival::Listed)).collect();
        Ok(run.store_records(&cursor, arrivals).await?)
    }
}
