//! `iocsync feeds` lists the configured sources, or the presets.

use anyhow::Result;
use serde::Serialize;

use super::{Exit, Invocation, table};
use crate::inspect::{Status, relative_time};
use crate::model::{Time, format_duration};
use crate::source::preset::{PRESETS, Preset};

#[derive(clap::Args)]
pub struct Args {
    /// List the named feeds that a source's `preset` can take
    #[arg(long)]
    presets: bool,
}

#[derive(Serialize)]
struct Feed<'a> {
    name: &'a str,
    #[serde(rename = "type")]
    kind: &'static str,
    preset: Option<&'static str>,
    entries: Option<u64>,
    last_change: Option<Time>,
    state: &'static str,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    if args.presets {
        invocation.print(&*PRESETS, describe_presets())?;
        return Ok(Exit::Success);
    }
    let config = invocation.config_in_force().await?;
    let now = invocation.clock.now();
    let status =
        Status::read(&config.setup(), &invocation.store_or_scratch(&config).await?.store, now).await?;
    let mut feeds = Vec::new();
    for (name, source) in &config.sources {
        let health = status.sources.get(name);
        feeds.push(Feed {
            name,
            kind: source.type_name.into(),
            preset: source.preset().map(|preset| preset.name.as_str()),
            entries: health.and_then(|health| health.entries),
            last_change: health.and_then(|health| health.last_change),
            state: health.map_or("not polled yet", |health| health.state()),
        });
    }
    let rows = feeds.iter().map(|feed| {
        let entries = feed.entries.map_or("-".into(), |entries| entries.to_string());
        [
            feed.name.into(),
            feed.preset.unwrap_or(feed.kind).into(),
            entries,
            relative_time(feed.last_change, now),
            feed.state.into(),
        ]
    });
    let headings = ["SOURCE", "FEED", "ENTRIES", "CHANGED", "STATE"].map(String::from);
    invocation.print(&feeds, table(std::iter::once(headings).chain(rows)))?;
    Ok(Exit::Success)
}

fn describe_presets() -> Vec<String> {
    let row = |preset: &Preset| {
        let directions: Vec<&str> =
            preset.tags.iter().filter_map(|tag| tag.strip_prefix("direction:")).collect();
        let limits = [
            (preset.needs_key, "needs a key"),
            (preset.restricts_commercial_use, "restricts commercial use"),
        ];
        let limits: Vec<&str> =
            limits.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect();
        [
            preset.name.clone(),
            if preset.protects { "protects".into() } else { directions.join(", ") },
            preset.confidence.map(|grade| grade.to_string()).unwrap_or_default(),
            format_duration(preset.interval.0),
            limits.join(", "),
            preset.description.clone(),
        ]
    };
    let headings = ["PRESET", "USE", "GRADE", "EVERY", "LIMITS", "WHAT IT HAS"].map(String::from);
    let mut lines = table(std::iter::once(headings).chain(PRESETS.iter().map(row)));
    lines.push(String::new());
    lines.push("Read a feed's terms before you use it. With --json, each entry has a link to them.".into());
    lines
}
