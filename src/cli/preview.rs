//! `iocsync preview` shows how a feed would be read. It stores nothing, and needs no config.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;

use super::{Exit, Invocation, UsageError, table};
use crate::config::{Config, Location};
use crate::daemon::protection;
use crate::model::{Confidence, IndicatorType, Protected, RejectedRow};
use crate::parse::list::Format;
use crate::policy::guard::Limits;
use crate::protect::{self, Protection, ProtectionInputs};
use crate::settings::{Node, Origin};
use crate::source::preset::Preset;
use crate::source::{self, Fetcher, WholeFeed};
use crate::store::Store;
use crate::sys::blocking;
use crate::sys::text::count;

const SAMPLES_OF_EACH_TYPE: usize = 3;
const MAX_PROTECTED_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// A file, a URL, a preset, or the name of a configured list source
    #[arg(value_name = "FILE|URL|PRESET")]
    feed: String,
    /// The feed's format, if its own syntax does not tell
    #[arg(long)]
    format: Option<String>,
    /// The header, JSON key or position from 1 of the values
    #[arg(long)]
    column: Option<String>,
    /// Any other key of a list source, such as max_age=30d or key.file=feed.key
    #[arg(long = "with", value_name = "KEY=VALUE")]
    keys: Vec<String>,
    /// Print every value that the feed lists, one on each line, and nothing else
    #[arg(long)]
    values: bool,
}

#[derive(Default, Serialize)]
struct Preview {
    format: Format,
    /// The headers, keys or positions that hold the values.
    columns: Vec<String>,
    rows: u64,
    /// The number of different values of each type.
    counts: BTreeMap<IndicatorType, u64>,
    confidence: BTreeMap<Confidence, u64>,
    samples: BTreeMap<IndicatorType, Vec<String>>,
    ignored: BTreeMap<&'static str, u64>,
    rejected_rows: u64,
    rejected_samples: Vec<RejectedRow>,
    unreadable_fields: u64,
    unreadable_samples: Vec<RejectedRow>,
    /// The number of values that protection stops, wholly or in part.
    protected: u64,
    protected_samples: Vec<ProtectedValue>,
    protects: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    why_empty: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<Vec<String>>,
}

#[derive(Serialize)]
struct ProtectedValue {
    value: String,
    reason: String,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    let path = invocation.config_path.clone();
    let has_config = blocking(move || {
        Location::find(path).is_ok_and(|location| location.path.is_some_and(|path| path.exists()))
    });
    let config = if has_config.await { Some(invocation.config_in_force().await?) } else { None };
    let feed = args.feed.clone();
    let is_file = blocking(move || Path::new(&feed).exists()).await;
    let settings = source_settings(&args, is_file, config.as_deref())?;
    let list = settings.plugin.as_list().context("only a list source can be previewed")?;

    let folder = blocking(tempfile::tempdir).await.context("cannot make a temporary folder")?;
    let mut fetcher = Fetcher::new(config.as_ref().and_then(|config| config.api.as_ref()), folder.path());
    let limits = config.as_ref().map_or_else(Limits::default, |config| config.guard.clone());
    let fetched = list.fetch_whole(&mut fetcher, &limits, invocation.clock.now()).await;
    let feed = fetched.map_err(|error| anyhow!(fetcher.redact(&format!("{error:#}"))))?;

    let protection =
        load_protection(config, invocation, folder.path()).await?.for_list(&[], settings.disable_protection);
    let empty = Preview {
        protects: settings.plugin.protects(),
        values: args.values.then(Vec::new),
        ..Preview::default()
    };
    let mut preview = blocking(move || empty.filled(feed, &protection)).await?;
    for row in preview.rejected_samples.iter_mut().chain(&mut preview.unreadable_samples) {
        row.sample = fetcher.redact(&row.sample);
    }
    match preview.values.as_ref().filter(|_| !invocation.json) {
        Some(values) => {
            print_values(values)?;
            if let Some(RejectedRow { reason, sample }) = preview.rejected_samples.first() {
                tracing::warn!(
                    "{} rejected, such as {sample} ({reason})",
                    count(preview.rejected_rows, "row")
                );
            }
            preview.why_empty.iter().for_each(|why| tracing::warn!("the feed is empty: {why}"));
        }
        None => invocation.print(&preview, preview.describe())?,
    }
    Ok(Exit::Success)
}

/// A value has no control characters, and must not be shortened as other lines are.
fn print_values(values: &[String]) -> Result<()> {
    use std::io::Write;
    let mut out = std::io::BufWriter::new(std::io::stdout().lock());
    values.iter().try_for_each(|value| writeln!(out, "{value}"))?;
    Ok(out.flush()?)
}

fn source_settings(
    args: &Args,
    is_file: bool,
    config: Option<&Config>,
) -> Result<source::Settings, UsageError> {
    let usage_error = |error: crate::settings::Error| UsageError(error.to_string());
    let configured = config.and_then(|config| config.sources.get(&args.feed)).filter(|_| !is_file);
    let mut table =
        configured.map_or_else(|| Node::empty(Origin::Flag("preview")), |source| source.table.clone());
    let mut set = |flag, key: &str, text: &str| {
        let path: Vec<String> = key.split('.').map(Into::into).collect();
        table.set(&path, Origin::Flag(flag), text).map_err(usage_error)
    };
    if configured.is_none() {
        let looks_like_path = is_file || args.feed.contains(['/', '.']);
        let key = if args.feed.contains("://") {
            "url"
        } else if looks_like_path {
            "path"
        } else {
            "preset"
        };
        if key == "preset" {
            Preset::named(&args.feed)
                .map_err(|error| UsageError(format!("`{}` is not a file, and {error}", args.feed)))?;
        }
        set("preview", "type", "list")?;
        set("preview", key, &args.feed)?;
    }
    if let Some(format) = &args.format {
        set("--format", "format", format)?;
    }
    if let Some(column) = &args.column {
        set("--column", "column", column)?;
    }
    for pair in &args.keys {
        let (key, value) = pair.split_once('=').ok_or_else(|| UsageError("--with takes KEY=VALUE".into()))?;
        set("--with", key, value)?;
    }
    source::Settings::parse(table).map_err(usage_error)
}

/// Returns the config's protection, or without a config the built-in groups.
async fn load_protection(
    config: Option<Arc<Config>>,
    invocation: &Invocation,
    scratch: &Path,
) -> Result<Arc<Protection>> {
    let Some(config) = config else {
        return Ok(blocking(|| {
            Arc::new(Protection::configured(&protect::Settings::default(), ProtectionInputs::default()))
        })
        .await);
    };
    // The store may be missing, closed to this user, or in need of an upgrade, which a preview must not begin.
    let store = match Store::existing_if_current(&config.state_dir).await {
        Ok(Some(store)) => store,
        _ => Store::create(scratch).await?,
    };
    protection::in_force(&config, &store, invocation.clock.now()).await
}

impl Preview {
    /// This blocks.
    fn filled(
        mut self,
        WholeFeed { snapshot, envelope }: WholeFeed,
        protection: &Protection,
    ) -> Result<Self> {
        snapshot.each_listed(|value, listing| {
            *self.counts.entry(value.kind).or_default() += 1;
            *self.confidence.entry(listing.confidence.unwrap_or(Confidence::Medium)).or_default() += 1;
            let samples = self.samples.entry(value.kind).or_default();
            if samples.len() < SAMPLES_OF_EACH_TYPE {
                samples.push(value.to_string());
            }
            if !self.protects {
                self.note_protection(&value.value, protection.judge(&value, &[]));
            }
            self.values.iter_mut().for_each(|values| values.push(value.to_string()));
            Ok(())
        })?;
        let stats = envelope.rows;
        Ok(Self {
            format: envelope.shape.format,
            columns: envelope.shape.columns,
            rows: stats.received,
            why_empty: stats.why_empty(),
            rejected_rows: stats.skipped(),
            ignored: stats.ignored,
            rejected_samples: stats.samples,
            unreadable_fields: stats.unreadable_fields,
            unreadable_samples: stats.field_samples,
            ..self
        })
    }

    fn note_protection(&mut self, value: &str, protected: Protected) {
        let reason = match protected {
            Protected::No => return,
            Protected::Wholly(reason) => reason,
            Protected::Partly(parts) => format!("in part: {}", parts.join(", ")),
        };
        self.protected += 1;
        if self.protected_samples.len() < MAX_PROTECTED_SHOWN {
            self.protected_samples.push(ProtectedValue { value: value.into(), reason });
        }
    }

    fn describe(&self) -> Vec<String> {
        let from = if self.columns.is_empty() {
            String::new()
        } else {
            format!(", from the column {}", self.columns.join(", "))
        };
        let values: u64 = self.counts.values().sum();
        let verb = if self.protects { "protects" } else { "lists" };
        let mut lines = vec![format!(
            "Read as {}{from}. Of {}, it {verb} {}.",
            self.format,
            count(self.rows, "row"),
            count(values, "value")
        )];
        lines.extend(self.why_empty.as_ref().map(|why| format!("The feed is empty: {why}.")));
        lines.extend(table(self.counts.iter().map(|(kind, number)| {
            [
                format!("  {kind}"),
                number.to_string(),
                self.samples.get(kind).map(|samples| samples.join("  ")).unwrap_or_default(),
            ]
        })));
        if values > 0 && !self.protects {
            let grades: Vec<String> =
                self.confidence.iter().rev().map(|(grade, number)| format!("{number} {grade}")).collect();
            let note = if self.confidence.contains_key(&Confidence::Low) {
                " Lists leave low out by default."
            } else {
                ""
            };
            lines.push(format!("Confidence: {}.{note}", grades.join(", ")));
        }
        lines.extend(
            self.ignored.iter().map(|(reason, rows)| format!("Ignored: {} ({reason}).", count(*rows, "row"))),
        );
        for (title, total, samples) in [
            ("Rejected", count(self.rejected_rows, "row"), &self.rejected_samples),
            ("Unreadable", count(self.unreadable_fields, "field"), &self.unreadable_samples),
        ] {
            lines.extend(samples.first().map(|_| format!("{title}: {total}.")));
            lines.extend(samples.iter().map(|row| format!("  {} ({})", row.sample, row.reason)));
        }
        if self.protected > 0 {
            lines.push(format!("Protection stops {}.", count(self.protected, "value")));
            lines.extend(table(
                self.protected_samples
                    .iter()
                    .map(|found| [format!("  {}", found.value), found.reason.clone()]),
            ));
        }
        lines
    }
}
