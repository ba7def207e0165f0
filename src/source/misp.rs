//! The `misp` source, which reads a MISP feed: a manifest, and a file for each MISP event.
//!
//! Only attributes that are flagged for detection become indicators.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use serde::Deserialize;

use super::gathered::{Gathered, Part};
use super::run::bad_reply;
use super::{Profile, Run, Source, keyless};
use crate::api;
use crate::fetch::Validators;
use crate::model::{Backlog, Confidence, Kind, Period, Range, Time};
use crate::parse::{self, Ioc};
use crate::settings::{Check, HttpUrl, InvalidKey, require};
use crate::sys::blocking;

/// Further events wait for the next poll, to stay within the keyless rate limit of 60 requests a minute.
const EVENTS_PER_POLL: usize = 50;
const DEFAULT_WINDOW: Duration = Duration::from_hours(30 * 24);
const MANIFEST: &str = "manifest.json";

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Misp {
    /// This is the URL of the folder that holds `manifest.json`.
    #[cfg_attr(test, schemars(extend("x-default" = "the service's feed")))]
    url: Option<HttpUrl>,
    /// The feed's indicators get this grade.
    #[cfg_attr(test, schemars(extend("default" = "medium")))]
    confidence: Option<Confidence>,
    /// MISP events older than this are dropped.
    #[cfg_attr(test, schemars(extend("default" = Period(DEFAULT_WINDOW))))]
    window: Option<Period>,
}

impl Check for Misp {
    fn check(&self) -> Result<(), InvalidKey> {
        require(
            !self.url.as_ref().is_some_and(HttpUrl::is_unencrypted_remote),
            "url",
            "over plain http anyone on the way could change the feed; use https",
        )
    }
}

/// A MISP event as the manifest names it.
struct ManifestEntry {
    id: String,
    date: Time,
}

impl Misp {
    fn window(&self) -> Duration {
        self.window.map_or(DEFAULT_WINDOW, |window| window.0)
    }

    async fn fetch_file(&self, run: &Run, name: &str) -> anyhow::Result<String> {
        let url = match &self.url {
            Some(folder) => folder.below(&format!("/{name}")),
            None => keyless::site_url(run, &format!("/misp/{name}"))?,
        };
        let reply = keyless::fetch(run, url, &Validators::default()).await?;
        keyless::text(reply.body).await
    }

    /// Fetches the date of each event, keyed by the event's id.
    async fn fetch_manifest(&self, run: &Run) -> anyhow::Result<BTreeMap<String, Time>> {
        let text = self.fetch_file(run, MANIFEST).await?;
        blocking(move || parse::misp_manifest(&text)).await.with_context(|| bad_reply(MANIFEST))
    }

    async fn fetch_event(&self, run: &Run, id: &str) -> anyhow::Result<Vec<Ioc>> {
        let name = format!("{id}.json");
        let text = self.fetch_file(run, &name).await?;
        let confidence = self.confidence.unwrap_or(Confidence::Medium);
        blocking(move || parse::misp_attributes(&text, confidence)).await.with_context(|| bad_reply(&name))
    }

    /// Returns the events in the window that are new or have changed, newest first.
    fn events_to_fetch(
        &self,
        manifest: BTreeMap<String, Time>,
        known: &Gathered,
        now: Time,
    ) -> Vec<ManifestEntry> {
        let mut entries = Vec::new();
        for (id, date) in manifest {
            let is_unchanged = known.0.get(&id).is_some_and(|event| event.date == date);
            if now.since(date) < self.window() && !is_unchanged {
                entries.push(ManifestEntry { id, date });
            }
        }
        entries.sort_by_key(|entry| Reverse(entry.date));
        entries
    }
}

/// Describes the events that wait for a later poll. `deferred` is sorted newest first.
fn backlog_of(deferred: &[ManifestEntry]) -> Vec<Backlog> {
    let Some(newest) = deferred.first() else { return Vec::new() };
    let oldest = deferred.last().unwrap_or(newest);
    vec![Backlog { range: Range::new(oldest.date, newest.date), rows: Some(deferred.len() as u64) }]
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
        let manifest = self.fetch_manifest(run).await?;
        let (_, now) = run.account().await?;
        let window = self.window();
        let mut events: Gathered = run.state().await?.unwrap_or_default();
        events.0.retain(|_, event| now.since(event.date) < window);
        // The service's own manifest has only the ten latest events, so an event that leaves it is not withdrawn.
        if self.url.is_some() {
            events.0.retain(|id, _| manifest.contains_key(id));
        }

        let mut to_fetch = self.events_to_fetch(manifest, &events, now);
        let deferred = to_fetch.split_off(to_fetch.len().min(EVENTS_PER_POLL));
        run.backlog = Some(backlog_of(&deferred));
        for ManifestEntry { id, date } in to_fetch {
            let iocs = self.fetch_event(run, &id).await?;
            run.rejected += iocs.iter().filter(|ioc| ioc.error.is_some()).count() as u64;
            events.0.insert(id, Part::new(date, iocs));
        }
        run.newest = events.0.values().map(|event| event.date).max();
        let protection = run.protection.clone();
        let rules = run.guard.current();
        run.commit(move |source| {
            events.merge(source, &protection.current(), rules, Some(window), now)?;
            Ok(events)
        })
        .await?;
        Ok(())
    }
}
