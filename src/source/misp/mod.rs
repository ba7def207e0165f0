//! The `misp` source, which reads a MISP feed or a server's REST search.
//!
//! Only attributes that are flagged for detection become indicators.

mod feed;
mod search;

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Deserialize;
use url::Url;

use super::access::{self, Access, Fetcher};
use super::parts::{Merge, PartRows};
use super::run::bad_reply;
use super::snapshot::ListingDefaults;
use super::{HasAccess, Profile, Run, Source};
use crate::api;
use crate::fetch::{Body, Client};
use crate::model::{Cause, Confidence, Kind, Period, Time, Tlp};
use crate::parse::Envelope;
use crate::parse::list::{self, Format, Options};
use crate::policy::guard::Limits;
use crate::settings::{Check, HttpUrl, InvalidKey, Secret, require};
use crate::store::{Part, SourceWriter};

const DEFAULT_WINDOW: Duration = Duration::from_hours(30 * 24);

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Misp {
    /// The folder that holds `manifest.json`, or with `key` a MISP server. It may be a secret.
    #[cfg_attr(test, schemars(extend("x-default" = "the service's feed")))]
    url: Option<Secret>,
    /// An API key, as a secret, for [the server at `url` or the service](feeds.md#misp).
    key: Option<Secret>,
    /// A [feed token](feeds.md#misp) for the service, as a secret.
    feed_token: Option<Secret>,
    /// Parameters for a server's [REST search](feeds.md#misp).
    #[serde(default)]
    search: serde_json::Map<String, serde_json::Value>,
    /// The indicators' grade.
    #[cfg_attr(test, schemars(extend("default" = "medium")))]
    confidence: Option<Confidence>,
    /// The [marking](events.md#tlp) for unmarked indicators.
    tlp: Option<Tlp>,
    /// The age at which MISP events are dropped.
    #[cfg_attr(test, schemars(extend("default" = Period(DEFAULT_WINDOW))))]
    window: Option<Period>,
    #[serde(skip)]
    access: Access,
}

/// Where a poll gets its events.
enum Publisher {
    /// The URL is that of the feed's folder.
    Feed(HttpUrl),
    /// The URL is that of the search.
    Server(Url),
}

impl HasAccess for Misp {
    fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }
}

impl Check for Misp {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.key.is_none() || self.feed_token.is_none(), "feed_token", "cannot be used with `key`")?;
        require(self.url.is_some() || self.search.is_empty(), "search", "needs a server's `url`")?;
        require(
            !search::OWN_PARAMETERS.iter().any(|name| self.search.contains_key(*name)),
            "search",
            "cannot set `returnFormat`, `page`, `limit`, `order` or `excludeDecayed`, on which paging depends",
        )?;
        require(
            self.url.is_none() || self.feed_token.is_none(),
            "feed_token",
            "is for the service's own feed, which has no `url`",
        )?;
        self.url.iter().try_for_each(|url| self.access.check_url(url))
    }
}

impl Misp {
    fn window(&self) -> Duration {
        self.window.map_or(DEFAULT_WINDOW, |window| window.0)
    }

    fn merge(&self) -> Merge {
        let confidence = self.confidence.unwrap_or(Confidence::Medium);
        let defaults = self.tlp.map(ListingDefaults::with_marking);
        Merge { confidence: Some(confidence), defaults, window: Some(self.window()), ..Merge::default() }
    }

    async fn connect(&self, fetcher: &mut Fetcher) -> Result<(Client, Publisher)> {
        let url = match &self.url {
            Some(url) => fetcher.read_url(&self.access, url).await?,
            None => HttpUrl(fetcher.site_url(if self.key.is_some() { "/api/misp" } else { "/misp" })?),
        };
        let mut client = fetcher.client(&self.access, &url.0).await?;
        if let Some(key) = &self.key {
            let header = if self.url.is_some() { "authorization" } else { "x-api-key" };
            fetcher.add_credential(&mut client, header, key).await?;
        }
        let publisher = if url.0.path().trim_end_matches('/').ends_with("/restSearch") {
            Publisher::Server(url.0)
        } else if self.key.is_some() && self.url.is_some() {
            Publisher::Server(url.below("/attributes/restSearch"))
        } else {
            anyhow::ensure!(
                self.search.is_empty(),
                "`search` needs a server's `key`; a feed cannot be searched"
            );
            Publisher::Feed(url)
        };
        Ok((client, publisher))
    }
}

/// Stores the attributes in `body` as one part. `row_date` is their `last_seen`, unless they are to keep their own.
fn store_part(
    source: &SourceWriter<'_>,
    part: &Part<'_>,
    row_date: Option<Time>,
    body: &Body,
) -> Result<Envelope> {
    let mut rows = PartRows { writer: source.replace_part(part, Cause::Retracted)?, date: row_date };
    let options = Options { format: Some(Format::Misp), now: part.date, ..Options::default() };
    list::read(&|| body.reader(), &options, &mut rows).with_context(|| bad_reply(part.id))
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
        access::host_of(self.url.as_ref()?)
    }

    fn secrets(&self) -> Vec<&Secret> {
        self.access.secrets().chain(&self.url).chain(&self.key).chain(&self.feed_token).collect()
    }

    async fn probe(&self, fetcher: &mut Fetcher, _: &Limits, now: Time) -> Result<Option<String>> {
        Ok(Some(match self.connect(fetcher).await? {
            (mut client, Publisher::Feed(folder)) => feed::probe(self, fetcher, &mut client, &folder).await?,
            (mut client, Publisher::Server(url)) => search::probe(self, &mut client, &url, now).await?,
        }))
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        match self.connect(&mut run.fetcher).await? {
            (mut client, Publisher::Feed(folder)) => feed::poll(self, run, &mut client, &folder).await,
            (mut client, Publisher::Server(url)) => search::poll(self, run, &mut client, &url).await,
        }
    }
}
