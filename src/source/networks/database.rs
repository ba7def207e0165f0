//! The `[networks]` table. It is polled as a source is, so it has a source's schedule, holds and row in `status`.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Origin;
use crate::api;
use crate::fetch::{Reply, Validators};
use crate::model::{DAY, Kind, MINUTE, Time};
use crate::parse::networks;
use crate::policy::networks::overlay;
use crate::settings::{Check, FilePath, InvalidKey, Secret, require};
use crate::source::access::Access;
use crate::source::preset::{Contents, Preset};
use crate::source::run::bad_reply;
use crate::source::{HasAccess, Profile, Run, Source};
use crate::store::Pages;
use crate::sys::{RELEASE, blocking, memory, sha256};

const MONTH_PLACEHOLDER: &str = "{month}";
/// A month's edition is out by this time into the month.
const EDITION_DELAY: Duration = DAY.saturating_mul(2);

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Database {
    /// One or more files. Where two databases know an address, the first counts.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "OneOrMore<String>", skip_serializing))]
    path: OneOrMore<FilePath>,
    /// One or more URLs, which may be secrets. They count after `path`.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "OneOrMore<Secret>", skip_serializing))]
    url: OneOrMore<Secret>,
    /// One or more [presets](networks.md#databases). They count after `url`.
    #[serde(default)]
    #[cfg_attr(test, schemars(skip_serializing))]
    preset: OneOrMore<String>,
    #[serde(skip)]
    access: Access,
}

#[derive(Debug)]
struct OneOrMore<T>(Vec<T>);

impl<T> Default for OneOrMore<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// The table has made each of these keys an array by then.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMore<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self)
    }
}

#[cfg(test)]
impl<T: schemars::JsonSchema> schemars::JsonSchema for OneOrMore<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> std::borrow::Cow<'static, str> {
        "OneOrMore".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        let one = generator.subschema_for::<T>();
        schemars::json_schema!({"anyOf": [one, {"type": "array", "items": one}]})
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Cursor {
    /// A digest of the release and of where the files are.
    origins: String,
    /// There is one for each file. There are none while a version is held, so that it is judged again.
    validators: Vec<Validators>,
}

impl HasAccess for Database {
    fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }
}

impl Check for Database {
    fn check(&self) -> Result<(), InvalidKey> {
        for name in &self.preset.0 {
            Preset::named(name)
                .map_err(|error| InvalidKey("preset", error.to_string()))?
                .check_has(Contents::Database)?;
        }
        self.url.0.iter().try_for_each(|url| self.access.check_url(url))?;
        require(
            !self.origins(Time::EPOCH).is_empty(),
            "path",
            "the database needs a `path`, a `url` or a `preset`",
        )
    }
}

impl Database {
    /// The source that stands for the table has this name.
    pub const NAME: &str = "networks";
    pub(in crate::source) const ARRAY_KEYS: [&str; 3] = ["path", "url", "preset"];

    fn presets(&self) -> impl Iterator<Item = &'static Preset> {
        self.preset.0.iter().filter_map(|name| Preset::named(name).ok())
    }

    fn origins(&self, now: Time) -> Vec<Origin> {
        let month = (now - EDITION_DELAY).timestamp().strftime("%Y-%m").to_string();
        let of_presets =
            self.presets().map(|preset| Secret::Inline(preset.url.replace(MONTH_PLACEHOLDER, &month).into()));
        let urls = self.url.0.iter().cloned().chain(of_presets).map(Origin::Url);
        self.path.0.iter().cloned().map(Origin::File).chain(urls).collect()
    }

    /// Returns `None` if no file has changed.
    async fn fetch(
        &self,
        run: &mut Run,
        origins: &[Origin],
        known: Vec<Validators>,
    ) -> Result<Option<Vec<(Reply, String)>>> {
        let mut replies = Vec::new();
        let mut known = known.into_iter();
        for origin in origins {
            replies.push(
                origin
                    .fetch(&mut run.fetcher, &self.access, known.next().unwrap_or_default(), run.clock.now())
                    .await?,
            );
        }
        if replies.iter().all(|(reply, _)| reply.is_unchanged()) {
            return Ok(None);
        }
        for (origin, reply) in origins.iter().zip(&mut replies).filter(|(_, (reply, _))| reply.is_unchanged())
        {
            *reply =
                origin.fetch(&mut run.fetcher, &self.access, Validators::default(), run.clock.now()).await?;
        }
        Ok(Some(replies))
    }
}

#[async_trait::async_trait]
impl Source for Database {
    fn profile(&self) -> Profile {
        Profile { kinds: Vec::new(), ..Profile::keyless(Kind::Indicator) }
    }

    fn needs_api(&self) -> bool {
        false
    }

    fn input(&self) -> Option<&Path> {
        self.path.0.first().map(|path| &**path)
    }

    fn host(&self) -> Option<String> {
        self.origins(Time::EPOCH).iter().find_map(Origin::host)
    }

    fn secrets(&self) -> Vec<&Secret> {
        self.access.secrets().chain(&self.url.0).collect()
    }

    fn publishers_interval(&self) -> Option<Duration> {
        self.presets().map(|preset| preset.interval.0).max().filter(|_| self.path.0.is_empty())
    }

    fn credits(&self) -> Vec<&'static str> {
        self.presets().filter_map(|preset| preset.credit.as_deref()).collect()
    }

    /// Looking at local files costs nothing, so they are read again soon after a change.
    fn usual_interval(&self) -> Option<Duration> {
        Some(if self.url.0.is_empty() && self.preset.0.is_empty() { MINUTE } else { DAY })
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let origins = self.origins(run.clock.now());
        let mut places = vec![RELEASE.to_owned()];
        for origin in &origins {
            places.push(match origin {
                Origin::Url(url) => run.fetcher.read_url(&self.access, url).await?.0.into(),
                Origin::File(path) => path.display().to_string(),
            });
        }
        let digest = sha256(places.join("\n").as_bytes());
        let cursor =
            run.state::<Cursor>().await?.filter(|cursor| cursor.origins == digest).unwrap_or_default();
        let Some(replies) = self.fetch(run, &origins, cursor.validators).await? else { return Ok(()) };
        let validators = Vec::from_iter(replies.iter().map(|(reply, _)| reply.validators()));
        let (max_bytes, folder) =
            (run.fetcher.limits(&self.access).max_bytes, run.fetcher.folder().to_owned());
        let is_first = run.store.read(|store| store.networks().version()).await?.is_none();
        let (pages, names) = blocking(move || read(replies, is_first, max_bytes, &folder)).await?;
        let rules = run.guard.current();
        let committed = run.commit(move |source| {
            let is_in_force = source.merge_networks(&pages, &names, &rules.limits)?;
            Ok(Cursor { origins: digest, validators: if is_in_force { validators } else { Vec::new() } })
        });
        Ok(committed.await?)
    }
}

/// Only one file is unpacked in memory at a time. This blocks.
fn read(
    replies: Vec<(Reply, String)>,
    is_first: bool,
    max_bytes: u64,
    folder: &Path,
) -> Result<(Pages, BTreeMap<u32, String>)> {
    let (mut pages, mut names) = (Pages::default(), BTreeMap::new());
    for (reply, origin) in replies {
        let read = || {
            let unpacked = reply.body.unpacked(None, max_bytes, folder)?;
            let database =
                networks::Database::read(BufReader::new(unpacked.as_ref().unwrap_or(&reply.body).reader()?))?;
            // A later version that is empty is held.
            ensure!(!is_first || !database.spans.is_empty(), "it gives no address a country or a network");
            anyhow::Ok(database)
        };
        let mut database = read().with_context(|| bad_reply(&origin))?;
        pages = Pages::pack(overlay(pages.spans(), database.spans.into_iter()))?;
        database.names.append(&mut names);
        names = database.names;
        memory::trim();
    }
    Ok((pages, names))
}
