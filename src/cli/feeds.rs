//! `iocsync feeds` scores the configured sources, or lists the presets.

use anyhow::Result;
use serde::Serialize;

use super::{Exit, Invocation, table};
use crate::daemon::protection;
use crate::inspect::{Score, State, Status, compare_sources, relative_time, score_sources};
use crate::model::{Time, format_duration};
use crate::source::Role;
use crate::source::preset::{Contents, PRESETS, Preset};
use crate::store::Store;
use crate::sys::text::percent;

const LEGEND: [&str; 3] = [
    "UNIQUE: entries that no other blocking source has. FIRST: how often it listed a shared value before the others.",
    "ALLOWED: allowances that it caused. ONLY ITS: hits that no other source had. PROBES: blocked contacts from outside.",
    "FIRST, TURNOVER, hits and probes cover the last 30 days. PACKETS: what the nftables sinks have counted.",
];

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
    state: State,
    trial: bool,
    /// A source that gives no indicators has no score.
    #[serde(flatten)]
    score: Option<Score>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    if args.presets {
        invocation.print(&*PRESETS, describe_presets())?;
        return Ok(Exit::Success);
    }
    let config = invocation.config_in_force().await?;
    let now = invocation.clock.now();
    let store = Store::existing_or_copy(&config.state_dir).await?;
    let setup = config.setup();
    let status = Status::read(&setup, &store, now).await?;
    let protection = protection::in_force(&config, &store, now).await?;
    let scores = store.read(move |store| {
        score_sources(&setup, store, &compare_sources(&setup, store, &protection, now)?, now)
    });
    let mut scores = scores.await?;
    let mut feeds = Vec::new();
    for (name, source) in &config.sources {
        let health = status.sources.get(name);
        feeds.push(Feed {
            name,
            kind: source.type_name.into(),
            preset: source.preset().map(|preset| preset.name.as_str()),
            entries: health.and_then(|health| health.entries),
            last_change: health.and_then(|health| health.last_change),
            state: health.map_or(State::NotPolledYet, |health| health.state),
            trial: source.role == Role::Trial,
            score: scores.remove(name),
        });
    }
    invocation.print(&feeds, describe(&feeds, now))?;
    Ok(Exit::Success)
}

fn describe(feeds: &[Feed<'_>], now: Time) -> Vec<String> {
    let rows = feeds.iter().map(|feed| {
        [
            feed.name.into(),
            feed.preset.unwrap_or(feed.kind).into(),
            number(feed.entries),
            relative_time(feed.last_change, now),
            feed.state.to_string(),
        ]
    });
    let headings = ["SOURCE", "FEED", "ENTRIES", "CHANGED", "STATE"].map(String::from);
    let mut lines = table(std::iter::once(headings).chain(rows));
    let scores = Vec::from_iter(feeds.iter().filter_map(|feed| Some((feed.name, feed.score.as_ref()?))));
    if scores.is_empty() {
        return lines;
    }
    let headings = [
        "SOURCE",
        "IPV4",
        "UNIQUE",
        "LARGEST OVERLAP",
        "FIRST",
        "TURNOVER",
        "PROTECTED",
        "ALLOWED",
        "HITS",
        "ONLY ITS",
        "PROBES",
        "PACKETS",
    ];
    let rows = scores.iter().map(|(name, score)| score_row(name, score));
    lines.push(String::new());
    lines.extend(table(std::iter::once(headings.map(String::from)).chain(rows)));
    lines.push(String::new());
    lines.extend(LEGEND.map(String::from));
    if scores.iter().all(|(_, score)| score.hits.is_none()) {
        lines.push("Hits are counted once the config has a `[logs.NAME]` table.".into());
    }
    lines
}

fn score_row(name: &str, score: &Score) -> [String; 12] {
    let overlap = score.largest_overlap.as_ref();
    [
        name.into(),
        score.ipv4_addresses.to_string(),
        percent(score.unique_share),
        overlap.map_or("-".into(), |overlap| format!("{} in {}", percent(overlap.share), overlap.source)),
        percent(score.first_share),
        percent(score.turnover),
        score.protected_entries.to_string(),
        score.allowances_caused.to_string(),
        number(score.hits),
        number(score.unique_hits),
        number(score.probes),
        number(score.packets),
    ]
}

fn number(number: Option<u64>) -> String {
    number.map_or("-".into(), |number| number.to_string())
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
            match preset.contents {
                Contents::Values if preset.protects => "protects".into(),
                Contents::Values => directions.join(", "),
                Contents::Asns => "networks".into(),
                Contents::Database => "[networks]".into(),
            },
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
