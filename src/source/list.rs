//! The source for any URL or local file of indicators.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::header::{ACCEPT, HeaderValue};
use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;
use uuid::Uuid;

use super::access::{self, Access, Fetcher};
use super::feed::{Cursor, Feed, LocalFile};
use super::iocs::Types;
use super::preset::{self, INSTALL_PLACEHOLDER, KEY_PLACEHOLDER, KeyedFeed, Preset};
use super::snapshot::{self, ListingDefaults, Parser};
use super::{HasAccess, Profile, Run, Source, keyless, protects};
use crate::fetch::{Body, FinalReply, Reply, Validators};
use crate::model::{AddressSet, Confidence, Kind, Period, Time, Tlp};
use crate::parse::list::{self, Column, Format, OpenLine, Options};
use crate::parse::{Envelope, Ioc};
use crate::policy::absence::Scope;
use crate::policy::guard::{self, Limits};
use crate::settings::{Check, FilePath, InvalidKey, Secret, require};
use crate::store::{Snapshot, SnapshotBuilder};
use crate::sys::atomic::FileStamp;
use crate::sys::text::{Encoding, count};
use crate::sys::{blocking, host, sha256};
use crate::{api, fetch};

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct List {
    /// The [preset](feeds.md#presets) that supplies the other keys.
    #[serde(default, deserialize_with = "preset::by_name")]
    #[cfg_attr(test, schemars(with = "Option<String>", skip_serializing))]
    pub preset: Option<&'static Preset>,
    /// The preset's key, as a secret.
    key: Option<Secret>,
    /// The feed's URL, which may be a secret. Redirects are followed, except from https to http.
    url: Option<Secret>,
    /// A local file instead, read again within seconds of an edit.
    path: Option<FilePath>,
    /// The feed's [format](feeds.md#formats).
    #[cfg_attr(test, schemars(extend("x-default" = "its own syntax tells")))]
    format: Option<Format>,
    /// The feed's [encoding](feeds.md#encodings).
    #[serde(default)]
    encoding: Encoding,
    /// The [column](feeds.md#columns) with the values, or an array of several.
    #[serde(default)]
    #[cfg_attr(test, schemars(skip_serializing))]
    column: Columns,
    /// The file to read in a zip archive.
    #[cfg_attr(test, schemars(extend("x-default" = "its only file")))]
    member: Option<String>,
    /// Makes the entries [protection](feeds.md#fresh-protection) instead of indicators.
    #[cfg_attr(test, schemars(extend("default" = false)))]
    protects: Option<bool>,
    /// Whether a name covers its [subdomains](feeds.md#reach).
    #[cfg_attr(test, schemars(extend("x-default" = "`true`; `false` for a hosts file")))]
    subdomains: Option<bool>,
    /// The services or regions to take from a vendor's ranges.
    #[cfg_attr(test, schemars(extend("x-default" = "all")))]
    services: Option<Vec<String>>,
    /// The grade of a row without a readable one.
    #[cfg_attr(test, schemars(extend("x-default" = "`medium`; `low` if unreadable")))]
    confidence: Option<Confidence>,
    /// Tags for every row.
    tags: Option<Vec<String>>,
    /// The [marking](events.md#tlp) for unmarked indicators.
    tlp: Option<Tlp>,
    /// The indicator types to take.
    #[serde(default)]
    #[cfg_attr(test, schemars(extend("x-default" = "all")))]
    types: Types,
    /// The age at which a dated row expires.
    max_age: Option<Period>,
    /// How long a value [stays](feeds.md#lifetime) after leaving the feed.
    #[cfg_attr(test, schemars(extend("default" = "0s")))]
    retain: Option<Period>,
    /// How long a [hold](blocklists.md#guards) lasts.
    #[cfg_attr(test, schemars(extend("x-default" = "`guard.hold`")))]
    hold: Option<Period>,
    /// Holds the additions of a poll, after the first, that adds more.
    max_added: Option<u64>,
    #[serde(skip)]
    access: Access,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected a header, a JSON key or a position from 1, or an array of them")]
enum Columns {
    One(Column),
    Several(Vec<Column>),
}

impl Default for Columns {
    fn default() -> Self {
        Self::Several(Vec::new())
    }
}

#[cfg(test)]
crate::settings::schema::value_schema!(
    Columns,
    schemars::json_schema!({"type": ["string", "integer", "array"], "items": {"type": ["string", "integer"]}})
);

/// A feed that has been fetched or opened.
pub(super) struct Fetched {
    pub reply: Reply,
    /// How messages name the feed.
    pub origin: String,
    /// The URL that answered, after any redirects.
    final_url: Option<Url>,
    /// The addresses that a preset takes out of its feed.
    pub excluded: AddressSet,
}

/// Everything that a feed lists.
pub struct WholeFeed {
    pub snapshot: Snapshot,
    pub envelope: Envelope,
}

impl HasAccess for List {
    fn with_access(self, access: Access) -> Self {
        Self { access, ..self }
    }
}

impl Check for List {
    fn check(&self) -> Result<(), InvalidKey> {
        require(self.url.is_none() || self.path.is_none(), "url", "a list needs either `url` or `path`")?;
        require(
            self.is_mirror() || self.preset.is_some(),
            "url",
            "a list needs either `url` or `path`, or a `preset`",
        )?;
        self.url.iter().try_for_each(|url| self.access.check_url(url))?;
        self.preset.iter().try_for_each(|preset| preset.check_has(preset::Contents::Values))?;
        let needs_key = self.preset.is_some_and(|preset| preset.needs_key);
        require(
            needs_key || self.key.is_none() || self.keyed_feed().is_some(),
            "key",
            "is for a preset that needs one; see `headers` and `token`",
        )?;
        let has_key_header = self.key_header().is_some_and(|header| self.access.has_header(header));
        require(
            !needs_key || self.key.is_some() || has_key_header || self.is_mirror(),
            "preset",
            "this feed needs a key; add one, such as key = { file = \"feed.key\" }",
        )?;
        require(
            self.retain.is_none() || !self.protects(),
            "retain",
            "does not apply to a source with `protects`",
        )?;
        let has_columns = matches!(self.format, None | Some(Format::Csv | Format::Json | Format::Jsonl));
        require(
            has_columns || self.columns().is_empty(),
            "column",
            "needs the format `csv`, `json` or `jsonl`",
        )
    }
}

impl List {
    pub(super) fn protects(&self) -> bool {
        self.protects.or(self.preset.map(|preset| preset.protects)).unwrap_or(false)
    }
}

#[async_trait::async_trait]
impl Source for List {
    fn profile(&self) -> Profile {
        let kinds = if self.protects() { Vec::new() } else { vec![Kind::Indicator] };
        Profile { kinds, ..Profile::keyless(Kind::Indicator) }
    }

    fn needs_api(&self) -> bool {
        false
    }

    fn input(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    fn host(&self) -> Option<String> {
        access::host_of(&self.url_setting()?)
    }

    fn secrets(&self) -> Vec<&Secret> {
        self.access.secrets().chain(&self.url).chain(&self.key).collect()
    }

    fn publishers_interval(&self) -> Option<Duration> {
        self.preset_interval().filter(|_| self.input().is_none())
    }

    fn usual_interval(&self) -> Option<Duration> {
        self.preset_interval()
    }

    fn list_keys(&self) -> Option<&List> {
        Some(self)
    }

    async fn probe(&self, fetcher: &mut Fetcher, limits: &Limits, now: Time) -> Result<Option<String>> {
        let WholeFeed { snapshot, envelope } =
            self.fetch_whole(fetcher, limits, Options { now, ..Options::default() }).await?;
        let counted = blocking(move || {
            let mut values = 0_u64;
            snapshot.each_listed(|_, _| {
                values += 1;
                Ok(())
            })?;
            anyhow::Ok(values)
        });
        let summary = format!("{} as {}", count(counted.await?, "value"), envelope.shape.format);
        Ok(Some(match (envelope.rows.why_empty(), envelope.rows.skipped()) {
            (Some(why), _) => format!("its feed is empty: {why}"),
            (None, 0) => summary,
            (None, rejected) => format!("{summary}, and {}", count(rejected, "rejected row")),
        }))
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        if self.protects() {
            return protects::poll(self, run).await;
        }
        let url = self.read_url(&mut run.fetcher).await?;
        let mut feed = self.feed(url.as_ref())?;
        let cursor = Cursor::read(run).await?;
        let now = run.clock.now();
        let validators = feed.validators(cursor.as_ref(), now);
        let fetched = self.fetch(&mut run.fetcher, url, &mut feed, validators, now).await?;
        if let Some(url) = &fetched.final_url {
            keyless::check_clock(run, url, &fetched.reply).await?;
        }
        let options = Options { now: run.clock.now(), excluded: fetched.excluded, ..Options::default() };
        let parser = self.parser(&run.fetcher, &run.guard.current().limits, options);
        feed.apply(run, cursor, fetched.reply, &fetched.origin, parser).await
    }
}

impl List {
    /// Whether `url` or `path` says where the feed is, and not a preset.
    pub fn is_mirror(&self) -> bool {
        self.url.is_some() || self.path.is_some()
    }

    /// Fetches and reads the feed as a poll would, and stores nothing. The source's keys complete `options`.
    pub async fn fetch_whole(
        &self,
        fetcher: &mut Fetcher,
        limits: &Limits,
        options: Options,
    ) -> Result<WholeFeed> {
        let url = self.read_url(fetcher).await?;
        let mut feed = self.feed(url.as_ref())?;
        let Fetched { reply, origin, excluded, .. } =
            self.fetch(fetcher, url, &mut feed, Validators::default(), options.now).await?;
        let read = self.read_whole(fetcher, &feed, reply.body, limits, Options { excluded, ..options }).await;
        read.with_context(|| format!("{origin} is refused"))
    }

    pub(super) async fn read_whole(
        &self,
        fetcher: &Fetcher,
        feed: &Feed,
        body: Body,
        limits: &Limits,
        options: Options,
    ) -> Result<WholeFeed> {
        let parser = self.parser(fetcher, limits, options);
        let builder = SnapshotBuilder::new(fetcher.folder());
        let (scope, defaults) = (feed.scope.clone(), feed.defaults.clone());
        let (read, body) =
            blocking(move || (snapshot::read(&body, &parser, builder, scope, defaults), body)).await;
        let snapshot::ReadFeed { snapshot, envelope, .. } = read?;
        feed.check_text(&envelope.shape.text, &body, None, limits).await?;
        Ok(WholeFeed { snapshot, envelope })
    }

    /// Returns `None` for a local file.
    pub(super) async fn read_url(&self, fetcher: &mut Fetcher) -> Result<Option<Url>> {
        let Some(mut url) = self.url_setting() else { return Ok(None) };
        if let (Secret::Inline(text), Some(key)) = (&mut url, &self.key) {
            let key = fetcher.read_secret(key).await?;
            let encoded: String =
                url::form_urlencoded::byte_serialize(key.expose_secret().as_bytes()).collect();
            *text = text.expose_secret().replace(KEY_PLACEHOLDER, &encoded).into();
        }
        if let Secret::Inline(text) = &mut url
            && text.expose_secret().contains(INSTALL_PLACEHOLDER)
        {
            let folder = fetcher.folder().to_owned();
            let install = blocking(move || host::describe_install(&folder)).await;
            let id = Uuid::new_v5(&Uuid::NAMESPACE_URL, install.as_bytes());
            *text = text.expose_secret().replace(INSTALL_PLACEHOLDER, &id.to_string()).into();
        }
        Ok(Some(fetcher.read_url(&self.access, &url).await?.0))
    }

    pub(super) fn feed(&self, url: Option<&Url>) -> Result<Feed> {
        Ok(Feed {
            scope: Scope { types: self.types.0.clone(), selector: self.selector(url)?, ..Scope::default() },
            defaults: Some(ListingDefaults {
                confidence: Some(self.confidence().unwrap_or(Confidence::Medium)),
                tags: self.tags(),
                tlp: self.tlp,
            }),
            hold: self.hold.map(|hold| hold.0),
            max_added: self.max_added,
            subdomains: self.subdomains,
            retain: self.retain.or_else(|| self.preset?.retain).unwrap_or_default().0,
            ..Feed::default()
        })
    }

    /// Fetches `url`, or opens the local file and notes it in `feed`.
    pub(super) async fn fetch(
        &self,
        fetcher: &mut Fetcher,
        url: Option<Url>,
        feed: &mut Feed,
        validators: Validators,
        now: Time,
    ) -> Result<Fetched> {
        let Some(other_file) = self.preset.and_then(|preset| preset.without.as_deref()) else {
            return self.fetch_file(fetcher, url, self.path.as_deref(), feed, validators, now).await;
        };
        // Either file may change alone, so neither request is conditional.
        let other_url = url.as_ref().map(|url| url.join(other_file)).transpose()?;
        let other_path = self.path.as_ref().map(|path| path.with_file_name(other_file));
        let other = self
            .fetch_file(fetcher, other_url, other_path.as_deref(), feed, Validators::default(), now)
            .await;
        let excluded = async { read_ranges(other?.reply.body).await }.await;
        let excluded =
            excluded.with_context(|| format!("{other_file}, which must lie beside the feed, is refused"))?;
        let mut fetched =
            self.fetch_file(fetcher, url, self.path.as_deref(), feed, Validators::default(), now).await?;
        fetched.reply.body.digest += &sha256(&serde_json::to_vec(&Vec::from_iter(
            excluded.networks().map(|range| range.to_string()),
        ))?);
        Ok(Fetched { excluded, ..fetched })
    }

    async fn fetch_file(
        &self,
        fetcher: &mut Fetcher,
        url: Option<Url>,
        path: Option<&Path>,
        feed: &mut Feed,
        validators: Validators,
        now: Time,
    ) -> Result<Fetched> {
        let excluded = AddressSet::default();
        if let Some(url) = url {
            let mut client = fetcher.client(&self.access, &url).await?;
            if let Some((header, key)) = self.key_header().zip(self.key.as_ref()) {
                fetcher.add_credential(&mut client, header, key).await?;
            }
            // Some APIs send text unless JSON is asked for.
            if self.format() == Some(Format::Json) {
                client
                    .settings
                    .headers
                    .insert(ACCEPT, HeaderValue::from_static("application/json, */*;q=0.1"));
            }
            let origin = url.origin().ascii_serialization();
            let FinalReply { url, reply } = client.get(url, &validators).await?;
            return Ok(Fetched { reply, origin, final_url: Some(url), excluded });
        }
        let path = path.context("a list needs either `url` or `path`")?.to_owned();
        let origin = path.display().to_string();
        let max_bytes = fetcher.limits(&self.access).max_bytes;
        let read = blocking(move || {
            let file = LocalFile { stamp: FileStamp::at(&path), path };
            (fetch::read_file(&file.path, &validators, max_bytes, now), file)
        });
        let (reply, file) = read.await;
        feed.local_file = Some(file);
        Ok(Fetched {
            reply: reply.with_context(|| format!("cannot read {origin}"))?,
            origin,
            final_url: None,
            excluded,
        })
    }

    fn parser(&self, fetcher: &Fetcher, limits: &Limits, options: Options) -> Parser {
        let options = Options {
            encoding: self.encoding,
            format: self.format(),
            columns: self.columns(),
            services: self.services(),
            max_age: self.max_age.map(|age| age.0),
            fallback_confidence: self.confidence,
            open_line: OpenLine::Read,
            rejects_messages: self.path.is_none() && limits.is_on(guard::Check::Prose),
            ..options
        };
        let checks_cut_lines = limits.is_on(guard::Check::CutLines);
        let max_bytes = fetcher.limits(&self.access).max_bytes;
        let (member, folder) = (self.member.clone(), fetcher.folder().to_owned());
        let path = self.path.clone();
        let protects = self.protects();
        Arc::new(move |body, visitor| {
            let unpacked = body.unpacked(member.as_deref(), max_bytes, &folder)?;
            let body = unpacked.as_ref().unwrap_or(body);
            let open_line =
                if checks_cut_lines && body.ends_by_closing { OpenLine::Withhold } else { OpenLine::Read };
            let mut envelope =
                list::read(&|| body.reader(), &Options { open_line, ..options.clone() }, visitor)?;
            if let Some(row) = envelope.rows.undecodable_sample_mut() {
                if let Some(path) = &path {
                    row.sample = format!("{}, {}", path.display(), row.sample);
                }
                // Going on without the row would let its value be blocked.
                ensure!(!protects, "{} ({})", row.sample, row.reason);
            }
            Ok(envelope)
        })
    }

    fn url_setting(&self) -> Option<Secret> {
        let of_preset = self
            .preset
            .filter(|_| !self.is_mirror())
            .map(|preset| self.keyed_feed().map_or(&preset.url, |keyed| &keyed.url));
        self.url.clone().or(of_preset.map(|url| Secret::Inline(url.as_str().into())))
    }

    fn keyed_feed(&self) -> Option<&'static KeyedFeed> {
        self.preset?.with_key.as_ref().filter(|_| self.key.is_some())
    }

    pub(super) fn preset_interval(&self) -> Option<Duration> {
        Some(self.keyed_feed().map_or(self.preset?.interval, |keyed| keyed.interval).0)
    }

    fn key_header(&self) -> Option<&'static str> {
        self.preset?.key_header.as_deref()
    }

    /// A mirror may have the feed in another of its formats.
    fn format(&self) -> Option<Format> {
        self.format.or(self.preset.filter(|_| !self.is_mirror()).and_then(|preset| preset.format))
    }

    fn columns(&self) -> Vec<Column> {
        match &self.column {
            Columns::One(column) => vec![column.clone()],
            Columns::Several(columns) => columns.clone(),
        }
    }

    fn services(&self) -> Vec<String> {
        self.services.as_ref().or(self.preset.map(|preset| &preset.services)).cloned().unwrap_or_default()
    }

    fn confidence(&self) -> Option<Confidence> {
        self.confidence.or(self.preset.and_then(|preset| preset.confidence))
    }

    pub(super) fn tags(&self) -> Vec<String> {
        self.tags.as_ref().or(self.preset.map(|preset| &preset.tags)).cloned().unwrap_or_default()
    }

    /// Returns a digest of the settings that decide which rows there are and what they say.
    fn selector(&self, url: Option<&Url>) -> Result<String> {
        let origin =
            (url.map(Url::as_str), self.path.as_ref().map(|path| path.to_string_lossy()), &self.member);
        let syntax = (self.encoding, self.format(), self.columns());
        let rows = (self.services(), self.max_age, self.tags(), self.confidence(), self.tlp, self.subdomains);
        Ok(sha256(&serde_json::to_vec(&(origin, syntax, rows))?))
    }
}

async fn read_ranges(body: Body) -> Result<AddressSet> {
    let read = blocking(move || {
        let mut ranges: Vec<Ioc> = Vec::new();
        list::read(
            &|| body.reader(),
            &Options { format: Some(Format::Ranges), ..Options::default() },
            &mut ranges,
        )?;
        Ok(ranges.iter().filter_map(|range| range.value.as_ref()?.network()).collect())
    });
    read.await
}
