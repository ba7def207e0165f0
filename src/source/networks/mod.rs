//! The `networks` source, which chooses countries and autonomous systems. A list looks their addresses up when it is
//! rendered, in the database that `[networks]` keeps fresh.
//!
//! The source stores only what it has chosen, so a country costs no rows in the journal and cannot become an event.

mod database;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Deserialize;

pub use self::database::Database;
use super::access::{self, Access, Fetcher};
use super::preset::{self, Contents, Preset};
use super::run::bad_reply;
use super::{HasAccess, Profile, Run, Source};
use crate::api;
use crate::fetch::{self, Reply, Validators};
use crate::model::{Chosen, Country, Kind, Region, Time};
use crate::parse::networks::read_asns;
use crate::settings::{Check, FilePath, InvalidKey, Secret, require};
use crate::sys::blocking;
use crate::sys::text::Encoding;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Networks {
    /// Countries, by two-letter code or English name.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    countries: BTreeSet<Country>,
    /// Chooses every country but these.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    except_countries: BTreeSet<Country>,
    /// Autonomous systems, by number.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<u32>", skip_serializing))]
    asns: Vec<Asn>,
    /// A [preset](feeds.md#presets) with more AS numbers.
    #[serde(default, deserialize_with = "preset::by_name")]
    #[cfg_attr(test, schemars(with = "Option<String>", skip_serializing))]
    preset: Option<&'static Preset>,
    /// A URL with more AS numbers: one a line, or as `asn` in JSON Lines.
    url: Option<Secret>,
    /// A local file with more AS numbers.
    path: Option<FilePath>,
    #[serde(skip)]
    access: Access,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected an AS number, such as 64496")]
enum Asn {
    Number(std::num::NonZeroU32),
    Text(String),
}

impl Asn {
    fn number(&self) -> Option<u32> {
        match self {
            Self::Number(number) => Some(number.get()),
            Self::Text(text) => {
                if let Some(Ok(Region::Asn(asn))) = Region::parse(text) {
                    Some(asn)
                } else {
                    None
                }
            }
        }
    }
}

/// Where a database or a list of AS numbers is.
#[derive(Debug)]
enum Origin {
    Url(Secret),
    File(FilePath),
}

impl Origin {
    /// Also returns how messages name the origin.
    async fn fetch(
        &self,
        fetcher: &mut Fetcher,
        access: &Access,
        validators: Validators,
        now: Time,
    ) -> Result<(Reply, String)> {
        match self {
            Self::Url(url) => {
                let url = fetcher.read_url(access, url).await?.0;
                let name = url.origin().ascii_serialization();
                Ok((fetcher.client(access, &url).await?.get(url, &validators).await?.reply, name))
            }
            Self::File(path) => {
                let (path, name, max_bytes) =
                    (path.clone(), path.display().to_string(), fetcher.limits(access).max_bytes);
                let reply = blocking(move || fetch::read_file(&path, &validators, max_bytes, now)).await;
                Ok((reply.with_context(|| format!("cannot read {name}"))?, name))
            }
        }
    }

    fn host(&self) -> Option<String> {
        if let Self::Url(url) = self { access::host_of(url) } else { None }
    }
}

impl HasAccess for Networks {
    fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }
}

impl Check for Networks {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.url.is_none() || self.path.is_none(), "url", "cannot be used with `path`")?;
        self.url.iter().try_for_each(|url| self.access.check_url(url))?;
        self.preset.iter().try_for_each(|preset| preset.check_has(Contents::Asns))?;
        require(
            self.asns.iter().all(|asn| asn.number().is_some()),
            "asns",
            "expected AS numbers, such as 64496",
        )?;
        for (key, countries) in [("countries", &self.countries), ("except_countries", &self.except_countries)]
        {
            require(!countries.contains(&Country(*b"EU")), key, "`EU` is no country; name its members")?;
        }
        require(
            self.countries.is_empty() || self.except_countries.is_empty(),
            "except_countries",
            "cannot be used with `countries`",
        )?;
        require(
            self.named() != Chosen::default() || self.feed().is_some(),
            "countries",
            "the source needs `countries`, `except_countries`, `asns` or a `preset`",
        )
    }
}

impl Networks {
    /// Returns what the keys choose by themselves.
    fn named(&self) -> Chosen {
        let asns = self.asns.iter().filter_map(Asn::number).collect();
        Chosen { countries: self.countries.clone(), asns, except_countries: self.except_countries.clone() }
    }

    fn feed(&self) -> Option<Origin> {
        let url = self.url.clone().or(self.preset.map(|preset| Secret::Inline(preset.url.as_str().into())));
        self.path.clone().map(Origin::File).or(url.map(Origin::Url))
    }
}

#[async_trait::async_trait]
impl Source for Networks {
    fn profile(&self) -> Profile {
        Profile { kinds: Vec::new(), ..Profile::keyless(Kind::Indicator) }
    }

    fn needs_api(&self) -> bool {
        false
    }

    fn input(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    fn host(&self) -> Option<String> {
        self.feed()?.host()
    }

    fn secrets(&self) -> Vec<&Secret> {
        self.access.secrets().chain(&self.url).collect()
    }

    fn publishers_interval(&self) -> Option<std::time::Duration> {
        Some(self.preset.filter(|_| self.url.is_none() && self.path.is_none())?.interval.0)
    }

    fn credits(&self) -> Vec<&'static str> {
        self.preset.iter().filter_map(|preset| preset.credit.as_deref()).collect()
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let mut chosen = self.named();
        let settings = serde_json::json!([
            chosen,
            self.preset.map(|preset| &preset.name),
            self.input().map(Path::to_string_lossy)
        ])
        .to_string();
        // The guard judges what the feed changes. An edit is the operator's own choice.
        let is_guarded = self.feed().is_some() && run.state::<String>().await?.as_ref() == Some(&settings);
        if let Some(feed) = self.feed() {
            let (reply, name) =
                feed.fetch(&mut run.fetcher, &self.access, Validators::default(), run.clock.now()).await?;
            let asns =
                blocking(move || read_asns(&Encoding::default().decode(&reply.body.document()?))).await;
            chosen.asns.extend(asns.with_context(|| bad_reply(&name))?);
        }
        let rules = run.guard.current();
        let committed = run.commit(move |source| {
            source.choose_networks(chosen, is_guarded.then_some(&rules.limits))?;
            Ok(settings)
        });
        Ok(committed.await?)
    }
}
