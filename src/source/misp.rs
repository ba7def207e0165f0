//! A MISP feed: a manifest, and a file for each event. Only attributes flagged for detection become indicators.

use anyhow::Context;
use serde::Deserialize;

use super::gathered::{Gathered, Part};
use super::run::bad_reply;
use super::{Profile, Run, Source, keyless};
use crate::api;
use crate::fetch::Validators;
use crate::model::{Backlog, Confidence, DAY, Kind, Period, Range, Time};
use crate::parse;
use crate::settings::{Check, HttpUrl, InvalidKey, require};
use crate::sys::blocking;

/// The rest wait for the next poll, which keeps within the keyless rate of 60 a minute.
const EVENTS_PER_POLL: usize = 50;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Misp {
    /// The folder that holds `manifest.json`; the service's own if left out.
    url: Option<HttpUrl>,
    confidence: Option<Confidence>,
    window: Option<Period>,
}

impl Check for Misp {
    fn check(&self) -> Result<(), InvalidKey> {
        require(
            !self.url.as_ref().is_some_and(HttpUrl::is_exposed),
            "url",
            "over plain http anyone on the way could change the feed; use https",
        )
    }
}

impl Misp {
    async fn file(&self, run: &Run, name: &str) -> anyhow::Result<String> {
        let url = self.url.as_ref().map_or_else(
            || keyless::site_url(run, &format!("/misp/{name}")),
            |url| Ok(url.below(&format!("/{name}"))),
        )?;
        keyless::text(keyless::fetch(run, url, &Validators::default()).await?.body).await
    }
}

#[async_trait::async_trait]
impl Source for Misp {
    fn profile(&self) -> Profile {
        Profile::keyless(Kind::Indicator)
    }

    fn needs_api(&self) -> bool {
        self.url.is_none()
    }

    fn host(&self) -> Option<String> {
        self.url.as_ref().map(HttpUrl::host)
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let text = self.file(run, "manifest.json").await?;
        let manifest = blocking(move || parse::misp_manifest(&text))
            .await
            .with_context(|| bad_reply("manifest.json"))?;
        let (window, (_, now)) = (self.window.map_or(DAY * 30, |window| window.0), run.account().await?);
        let mut events: Gathered = run.state().await?.unwrap_or_default();
        // The service's manifest has only its ten latest events, so leaving it is no withdrawal.
        events.0.retain(|id, event| {
            now.since(event.date) < window && (self.url.is_none() || manifest.contains_key(id))
        });
        let is_new = |(id, date): &(String, Time)| {
            now.since(*date) < window && events.0.get(id).is_none_or(|known| known.date != *date)
        };
        let mut wanted: Vec<_> = manifest.into_iter().filter(is_new).collect();
        wanted.sort_by_key(|(_, date)| std::cmp::Reverse(*date));
        let backlog = wanted.split_off(wanted.len().min(EVENTS_PER_POLL));
        let range =
            backlog.last().zip(backlog.first()).map(|(oldest, newest)| Range::new(oldest.1, newest.1));
        run.backlog = Some(
            range.map(|range| Backlog { range, rows: Some(backlog.len() as u64) }).into_iter().collect(),
        );
        for (id, date) in wanted {
            let (text, confidence) =
                (self.file(run, &format!("{id}.json")).await?, self.confidence.unwrap_or(Confidence::Medium));
            let iocs = blocking(move || parse::misp_attributes(&text, confidence))
                .await
                .with_context(|| bad_reply(&format!("{id}.json")))?;
            run.rejected += iocs.iter().filter(|ioc| ioc.flaw.is_some()).count() as u64;
            events.0.insert(id, Part::new(date, iocs));
        }
        run.newest = events.0.values().map(|event| event.date).max();
        Ok(run.commit(move |tx, source| events.merge(tx, source, Some(window), now).map(|()| events)).await?)
    }
}
