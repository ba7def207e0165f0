//! The source for any URL or local file of indicators.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use serde::Deserialize;

use super::feed::{Cursor, Feed, LocalFile};
use super::iocs::Types;
use super::snapshot::{ListingDefaults, Parser};
use super::{Profile, Run, Source, keyless};
use crate::model::{Confidence, Kind, Period};
use crate::parse::OpenLine;
use crate::policy::absence::Scope;
use crate::policy::guard;
use crate::settings::{Check, FilePath, HttpUrl, InvalidKey, require};
use crate::sys::atomic::FileStamp;
use crate::sys::{blocking, sha256};
use crate::{api, fetch, parse};

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct List {
    /// The feed is fetched from this URL, without the API key. Redirects are followed, but never from https to http.
    url: Option<HttpUrl>,
    /// The feed is read from this local file instead, and is read again within seconds of an edit.
    path: Option<FilePath>,
    /// A row that gives no grade gets this grade.
    #[cfg_attr(test, schemars(extend("default" = "medium")))]
    confidence: Option<Confidence>,
    /// These tags are added to every row.
    #[serde(default)]
    tags: Vec<String>,
    /// The source takes indicators of these types. `ip` and `hash` each stand for several.
    #[serde(default)]
    #[cfg_attr(test, schemars(extend("x-default" = "all")))]
    types: Types,
    /// This allows plain http to hosts other than loopback.
    #[serde(default)]
    allow_http: bool,
    /// A held change is applied once it has lasted this long, over three polls.
    #[cfg_attr(test, schemars(extend("x-default" = "`guard.hold`")))]
    hold: Option<Period>,
    /// If a poll other than the first adds more indicators than this, its additions are held.
    max_added: Option<u64>,
}

impl Check for List {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.url.is_some() != self.path.is_some(), "url", "a list needs either `url` or `path`")?;
        let exposed = self.url.as_ref().is_some_and(HttpUrl::is_unencrypted_remote);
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
        let mut feed = Feed {
            scope: Scope { types: self.types.0.clone(), selector: self.selector()?, ..Scope::default() },
            defaults: Some(ListingDefaults {
                confidence: self.confidence.unwrap_or(Confidence::Medium),
                tags: self.tags.clone(),
            }),
            hold: self.hold.map(|hold| hold.0),
            max_added: self.max_added,
            ..Feed::default()
        };
        let cursor = Cursor::read(run).await?;
        let validators = feed.validators(cursor.as_ref());
        let now = run.clock.now();
        let checks_cut_lines = run.guard.current().limits.is_on(guard::Check::CutLines);
        let parser: Parser = Arc::new(move |body, visitor| {
            let open_line =
                if checks_cut_lines && body.ends_by_closing { OpenLine::Withhold } else { OpenLine::Read };
            parse::read_list(body.reader()?, now, open_line, visitor)
        });
        if let Some(url) = &self.url {
            let reply = keyless::fetch(run, url.0.clone(), &validators).await?;
            return feed.apply(run, cursor, reply, &url.to_string(), parser).await;
        }
        let path = self.path.clone().context("a list needs either `url` or `path`")?;
        let origin = path.display().to_string();
        let read = blocking(move || {
            let file = LocalFile { stamp: FileStamp::at(&path), path: path.0 };
            (fetch::read_file(&file.path, &validators, now), file)
        });
        let (reply, file) = read.await;
        feed.local_file = Some(file);
        let reply = reply.with_context(|| format!("cannot read {origin}"))?;
        feed.apply(run, cursor, reply, &origin, parser).await
    }
}

impl List {
    /// Returns a digest of the settings that decide which rows there are and what they say. Released stores hold this
    /// digest, so the text that is hashed must stay as it is.
    fn selector(&self) -> anyhow::Result<String> {
        let url = match &self.url {
            Some(url) => format!("Some({})", serde_json::to_string(url.0.as_str())?),
            None => "None".into(),
        };
        let path = match &self.path {
            Some(path) => format!("Some(FilePath({}))", serde_json::to_string(&path.to_string_lossy())?),
            None => "None".into(),
        };
        let tags: Vec<String> = self.tags.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
        let confidence = match self.confidence {
            Some(Confidence::Low) => "Some(Low)",
            Some(Confidence::Medium) => "Some(Medium)",
            Some(Confidence::High) => "Some(High)",
            None => "None",
        };
        Ok(sha256(format!("({url}, {path}, [{}], {confidence})", tags.join(", ")).as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_selector_is_the_one_that_released_stores_hold() {
        let keys =
            serde_json::json!({ "url": "https://feeds.example/a", "tags": ["a", "é"], "confidence": "high" });
        let remote: List = serde_json::from_value(keys).unwrap();
        let released = r#"(Some("https://feeds.example/a"), None, ["a", "é"], Some(High))"#;
        assert_eq!(remote.selector().unwrap(), sha256(released.as_bytes()));

        let local = List {
            url: None,
            path: Some(FilePath("/a.txt".into())),
            tags: Vec::new(),
            confidence: None,
            ..remote
        };
        let released = r#"(None, Some(FilePath("/a.txt")), [], None)"#;
        assert_eq!(local.selector().unwrap(), sha256(released.as_bytes()));
    }
}
