//! `iocsync backfill`

mod output;
mod progress;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use self::output::Output;
use self::progress::Progress;
use super::{Exit, Invocation, Usage, When, require_key};
use crate::api::{self, Api};
use crate::config::Config;
use crate::daemon::control::Request;
use crate::daemon::{Engine, load_protection};
use crate::model::{DAY, MINUTE, Range, Time, human};
use crate::schedule::Priority;
use crate::sink::DeliveryOutcome;
use crate::source::backfill::{Backfill, reach};
use crate::store::Store;
use crate::sys::signals;
use crate::sys::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// A date, a time or an age: 2026-09-01, 2026-09-01T12:00:00Z or 90d
    #[arg(long, value_name = "WHEN")]
    since: When,
    /// The same [default: now]
    #[arg(long, value_name = "WHEN")]
    until: Option<When>,
    /// Only this source; may be repeated
    #[arg(long = "source", value_name = "NAME")]
    sources: Vec<String>,
    /// Write the whole range to this file, known records included, and tell no sink
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The file's format: jsonl, csv, cef, leef, ecs or ocsf
    #[arg(long, requires = "output", default_value = "jsonl")]
    format: String,
    /// Only estimate the credits and the time
    #[arg(long)]
    dry_run: bool,
    /// When the credits run out, wait for more instead of stopping
    #[arg(long)]
    wait: bool,
}

#[derive(Default, Serialize)]
struct Summary {
    complete: bool,
    sources: BTreeMap<String, SourceSummary>,
    sinks: BTreeMap<String, DeliveryOutcome>,
}

#[derive(Default, Serialize)]
struct SourceSummary {
    complete: bool,
    added: u64,
    estimated_credits: u32,
    out_of_reach: Vec<String>,
    /// Why it stopped before the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped: Option<String>,
}

pub async fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let config = call.config().await?;
    require_key(&config).await?;
    load_protection(&config).await?;
    let names = chosen_sources(&args, &config)?;
    let (ledger, _scratch) = match args.dry_run {
        true => call.store_or_scratch(&config).await?,
        false => (Store::create(&config.state_dir, call.clock.clone()).await?, None),
    };
    let api = Api::new(config.api.as_ref(), &config.api_needs(), &ledger)
        .await?
        .context("the config has no `[api]` table")?;
    match api.refresh().await {
        Err(api::Error::Waiting { .. }) | Ok(()) => {}
        Err(error) => return Err(error.into()),
    }
    let now = api.account_and_credits().await?.1.now;
    let range = Range::new(
        args.since.resolve(now),
        args.until.as_ref().map_or(now, |until| until.resolve(now).min(now)),
    );
    ensure!(!range.is_empty(), Usage("--since must be in the past, and before --until".into()));

    let mut summary = Summary::default();
    for name in &names {
        let source = foresee(&config, &api, name, range).await?;
        source.out_of_reach.iter().for_each(|limit| eprintln!("warning: {name}: out of reach: {limit}"));
        summary.sources.insert(name.clone(), source);
    }
    if args.dry_run {
        call.report(&summary, estimate(&summary, &api).await?)?;
        return Ok(Exit::Success);
    }

    let request = format!("{}..{}", args.since.text, args.until.as_ref().map_or("", |until| &until.text));
    let output = match &args.output {
        Some(path) => Some(Output::open(path, &args.format, &request, &config, &ledger).await?),
        None => None,
    };
    let engine = match &output {
        Some(output) => output.engine.clone(),
        None => {
            call.execute(&config, "backfill", Request::Reconcile).await?;
            let engine = Engine::assemble(config.clone(), &ledger, &ledger).await?;
            engine.protect().await.map(|_| engine)?
        }
    };

    let (mut signals, mut failed, mut interrupted) = (signals::listen(false)?, false, false);
    for (name, source) in &mut summary.sources {
        let backfill = Backfill {
            name,
            settings: &config.sources[name],
            store: &engine.store,
            api: &api,
            request: &request,
            range,
        };
        let result = tokio::select! {
            biased;
            _ = signals.recv(), if !interrupted => None,
            result = fetch(&backfill, args.wait), if !interrupted => Some(result),
            else => None,
        };
        interrupted = result.is_none();
        failed |= !matches!(result, Some(Ok(()) | Err(api::Error::Waiting { .. })));
        source.stopped =
            result.map_or(Some("interrupted".into()), |result| result.err().map(|error| error.to_string()));
        let progress = backfill.progress().await?;
        // The first reply may have been what showed the key's window.
        source.out_of_reach = foresee(&config, &api, name, progress.range).await?.out_of_reach;
        source.out_of_reach.extend(progress.out_of_reach.iter().map(ToString::to_string));
        (source.complete, source.added) = (progress.done, progress.added);
    }

    summary.complete = summary.sources.values().all(|source| source.complete);
    match output {
        Some(output) => summary.sinks = output.finish(summary.complete).await?,
        None if interrupted => {}
        None => {
            if summary.complete {
                ledger
                    .write(move |tx| names.iter().try_for_each(|name| tx.forget_backfill(name, &request)))
                    .await?;
            }
            summary.sinks = call.execute(&config, "backfill", Request::Deliver).await?.sinks;
        }
    }
    call.report_delivery(&config, &summary, lines(&summary))?;
    Ok(Exit::success_if(!failed && summary.sinks.values().all(|report| report.error.is_none())))
}

fn chosen_sources(args: &Args, config: &Config) -> Result<Vec<String>> {
    for name in &args.sources {
        let has_history = Config::named(&config.sources, "source", name)?.plugin.history().is_some();
        ensure!(has_history, Usage(format!("the source `{name}` has no history to fetch")));
    }
    let chosen = config.sources.iter().filter(|(name, source)| {
        source.plugin.history().is_some() && (args.sources.is_empty() || args.sources.contains(name))
    });
    Some(chosen.map(|(name, _)| name.clone()).collect::<Vec<_>>())
        .filter(|names| !names.is_empty())
        .context("no source has a history to fetch")
}

/// What a source's part will cost and what it cannot reach, as far as can be told without spending.
async fn foresee(config: &Config, api: &Api, name: &str, range: Range) -> Result<SourceSummary> {
    let history = config.sources[name].plugin.history().context("this source has no history to fetch")?;
    let (account, credits) = api.account_and_credits().await?;
    let limit = reach(history, &account, credits.now).filter(|(reach, _)| *reach > range.from + MINUTE * 10);
    let reachable = Range::new(limit.map_or(range.from, |(reach, _)| reach), range.to);
    let lost = |(reach, by): (Time, &str)| {
        format!(
            "{}: {by} sees only {} back",
            Range::new(range.from, reach.min(range.to)),
            human(credits.now.since(reach))
        )
    };
    Ok(SourceSummary {
        estimated_credits: history.estimate(reachable, &account),
        out_of_reach: limit.map(lost).into_iter().collect(),
        ..SourceSummary::default()
    })
}

async fn fetch(backfill: &Backfill<'_>, wait: bool) -> api::Result<()> {
    let progress = Arc::new(Progress::new(backfill.name));
    loop {
        let shown = progress.clone();
        match backfill.advance(Arc::new(move |fraction, tally| shown.show(fraction, tally.added))).await {
            Err(api::Error::Waiting { until }) if wait => {
                progress.say(&format!("waiting for credits until {}", until.with_seconds()));
                let now = backfill.api.account_and_credits().await?.1.now;
                backfill.store.clock().sleep(until.since(now).max(std::time::Duration::from_secs(1))).await;
            }
            result => return result,
        }
    }
}

async fn estimate(summary: &Summary, api: &Api) -> Result<Vec<String>> {
    let (account, budget) = api.account_and_credits().await?;
    let credits: u32 = summary.sources.values().map(|source| source.estimated_credits).sum();
    let later = credits.saturating_sub(budget.spendable(Priority::Backfill));
    let time = match budget.daily_slack().filter(|_| later > 0) {
        Some(slack) => format!(
            "{}, since live polling keeps its share (use --wait)",
            human(DAY * (f64::from(later) / slack.max(1.0)).ceil() as u32)
        ),
        None => human(MINUTE * credits.div_ceil(account.rate().unwrap_or(60).max(1))),
    };
    let sources = summary
        .sources
        .iter()
        .map(|(name, source)| format!("{name}: about {}", count(source.estimated_credits, "credit")));
    Ok(sources
        .chain([format!(
            "In all about {}, at the service's usual volumes, over about {time}. Nothing was spent.",
            count(credits, "credit")
        )])
        .collect())
}

fn lines(summary: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, source) in &summary.sources {
        let state = source.stopped.as_ref().map_or("complete".into(), |why| format!("stopped: {why}"));
        lines.push(format!("source {name}: {}, {state}", count(source.added, "new record")));
        lines.extend(source.out_of_reach.iter().map(|limit| format!("  out of reach: {limit}")));
    }
    lines.extend(
        summary
            .sinks
            .iter()
            .filter_map(|(name, report)| Some(format!("sink {name}: failed: {}", report.error.as_ref()?))),
    );
    lines.extend(
        (!summary.complete)
            .then(|| "Run the same command again to go on; finished pages are not paid for twice.".into()),
    );
    lines
}
