//! The service's keyless RSS feed of its ten latest clusters.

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

const PATH: &str = "/feed.xml";
const ITEMS: usize = 10;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rss {}

impl Check for Rss {}

#[async_trait::async_trait]
impl Source for Rss {
    fn profile(&self) -> Profile {
        Profile::keyless(Kind::Threat)
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let reply = keyless::fetch(run, keyless::site_url(run, PATH)?, &Validators::default()).await?;
        let text = keyless::text(reply.body).await?;
        let records =
            crate::sys::blocking(move || parse::rss_items(&text)).await.with_context(|| bad_reply(PATH))?;
        let dates = || records.iter().filter_map(Record::date);
        // A full feed with nothing as old as the last poll's newest item may have dropped some between.
        if let Some((known, oldest)) = run
            .state::<Time>()
            .await?
            .zip(dates().min())
            .filter(|(known, oldest)| oldest > known && records.len() >= ITEMS)
        {
            run.gap(Gap { range: Range::new(known, oldest), reason: GapReason::Capped, rows: None });
        }
        run.newest = dates().max();
        let newest = run.newest;
        Ok(run
            .store_records(
                &newest.unwrap_or(Time::MAX),
                records.into_iter().map(|record| (record, Arrival::Listed)).collect(),
            )
            .await?)
    }
}
