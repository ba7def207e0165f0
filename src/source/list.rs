//! Any URL or local file of indicators.

use std::path::Path;

use anyhow::Context;
use serde::Deserialize;

use super::feed::{Cursor, Feed, Parser, Scope};
use super::iocs::Types;
use super::{Profile, Run, Source, keyless};
use crate::fetch::{Body, Reply};
use crate::model::{Confidence, Kind, Listing, Period, RowStatus};
use crate::settings::{Check, FilePath, HttpUrl, InvalidKey, require};
use crate::sys::{blocking, sha256};
use crate::{api, parse};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct List {
    url: Option<HttpUrl>,
    path: Option<FilePath>,
    /// For rows that give none.
    confidence: Option<Confidence>,
    #[serde(default)]
    tags: Vec<String>,
    #[serde(default)]
    types: Types,
    #[serde(default)]
    allow_http: bool,
    hold: Option<Period>,
    max_added: Option<u64>,
}

impl Check for List {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.url.is_some() != self.path.is_some(), "url", "a list needs either `url` or `path`")?;
        let exposed = self.url.as_ref().is_some_and(HttpUrl::is_exposed);
        require(
            self.allow_http || !exposed,
            "url",
            "over plain http anyone on the way could change the list; use https, or set `allow_http = true`",
        )
    }
}

#[async_trait::async_trait]
impl Source for List {
    fn profile(&self) -> Profile {
        Profile::keyless(Kind::Indicator)
    }

    fn needs_api(&self) -> bool {
        false
    }

    fn input(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    fn host(&self) -> Option<String> {
        self.url.as_ref().map(HttpUrl::host)
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let defaults = Listing {
            confidence: self.confidence.or(Some(Confidence::Medium)),
            tags: Some(Vec::new()),
            ..Listing::default()
        };
        let tagged = Listing { tags: Some(self.tags.clone()), ..Listing::default() };
        let selector = sha256(
            format!(
                "{:?}",
                (self.url.as_ref().map(|url| url.0.as_str()), &self.path, &self.tags, self.confidence)
            )
            .as_bytes(),
        );
        let scope = Scope { types: self.types.0.clone(), selector, ..Scope::default() };
        let feed = Feed {
            scope,
            retain: Default::default(),
            hold: self.hold.map(|hold| hold.0),
            max_added: self.max_added,
        };
        let (cursor, now) = (run.state::<Cursor>().await?, run.store.clock().now());
        let (reply, origin) = match (&self.url, self.path.clone()) {
            (Some(url), _) => (
                keyless::fetch(run, url.0.clone(), &feed.validators(cursor.as_ref())).await?,
                url.to_string(),
            ),
            (None, path) => {
                let path = path.context("a list needs either `url` or `path`")?;
                let origin = path.display().to_string();
                (
                    Reply::local(
                        blocking(move || Body::of_file(&path))
                            .await
                            .with_context(|| format!("cannot read {origin}"))?,
                    ),
                    origin,
                )
            }
        };
        let parser: Parser = Box::new(move |body, visit| {
            parse::read_list(body.reader()?, now, &mut |mut ioc| {
                if let RowStatus::Listed(listing) = ioc.verdict {
                    ioc.verdict = RowStatus::Listed(listing.over(&defaults).join(tagged.clone()));
                }
                visit(ioc)
            })
        });
        feed.apply(run, cursor, reply, &origin, false, parser).await
    }
}
