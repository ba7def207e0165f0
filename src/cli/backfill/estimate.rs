//! Estimates what a backfill will cost and how long it will take, without spending credits.

use std::time::Duration;

use anyhow::{Context, Result};

use super::summary::{SourceSummary, Summary};
use crate::api::Api;
use crate::config::Config;
use crate::model::{DAY, Kind, MINUTE, Range, Time, format_duration};
use crate::schedule::{Account, CreditBudget, Priority};
use crate::source::backfill::{Progress, reach};
use crate::store::Reader;
use crate::sys::text::count;

/// A range may start this long before the oldest reachable time without a warning. Otherwise `--since 7d` would warn
/// for a key that sees exactly seven days.
const REACH_TOLERANCE: Duration = Duration::from_secs(10 * 60);
/// The estimate assumes this rate limit when the key's own limit is unknown.
const DEFAULT_CALLS_PER_MINUTE: u32 = 60;

/// A source's volume is taken from its records of this period, if they span a day of it.
const SAMPLED_PERIOD: Duration = Duration::from_hours(14 * 24);

/// What the store knows about a source before a backfill.
#[derive(Clone, Copy, Default)]
pub struct EstimateInputs {
    rows_per_day: Option<f64>,
    /// How much of this backfill an earlier run has fetched, from 0 to 1.
    fraction_done: f64,
}

impl EstimateInputs {
    /// This blocks.
    pub fn read(store: &Reader<'_>, source: &str, range_text: &str, now: Time) -> Result<Self> {
        let mut dates = Vec::new();
        for kind in [Kind::Vulnerability, Kind::Victim] {
            dates.extend(store.reports().dates(source, kind, Range::new(now - SAMPLED_PERIOD, now))?);
        }
        // A first poll also finds a few old KEV entries, so the volume is taken from the newer half of the records.
        dates.sort();
        let span =
            dates.get(dates.len() / 2).map(|middle| now.since(*middle)).filter(|span| *span >= DAY / 2);
        let progress: Option<Progress> = store.source(source).backfill_progress(range_text)?;
        Ok(Self {
            rows_per_day: span.map(|span| dates.len() as f64 / 2.0 / span.div_duration_f64(DAY)),
            fraction_done: progress
                .map_or(0.0, |progress| if progress.done { 1.0 } else { progress.fraction }),
        })
    }
}

/// Estimates what is left of one source's cost, and finds the part of the range that is too old to fetch.
pub async fn estimate_source(
    config: &Config,
    api: &Api,
    name: &str,
    range: Range,
    inputs: EstimateInputs,
) -> Result<SourceSummary> {
    let history = config.sources[name].plugin.history().context("this source has no history to fetch")?;
    let (account, budget) = api.account_and_credits().await?;
    let mut summary = SourceSummary::default();
    let mut reachable = range;
    if let Some((oldest, limited_by)) = reach(history, &account, budget.now)
        && oldest > range.from + REACH_TOLERANCE
    {
        reachable.from = oldest;
        let unreachable = Range::new(range.from, oldest.min(range.to));
        let lookback = format_duration(budget.now.since(oldest));
        summary.out_of_reach.push(format!("{unreachable}: {limited_by} sees only {lookback} back"));
    }
    let whole = history.estimate(reachable, inputs.rows_per_day, &account);
    summary.estimated_credits =
        (f64::from(whole) * (1.0 - inputs.fraction_done.clamp(0.0, 1.0))).ceil() as u32;
    summary.basis = match inputs {
        EstimateInputs { fraction_done, .. } if fraction_done > 0.0 => {
            format!("{:.0}% is done", fraction_done * 100.0)
        }
        EstimateInputs { rows_per_day: Some(rows), .. } => {
            format!("at the {rows:.0} rows a day that its polls have found")
        }
        _ => "at the service's usual volume".into(),
    };
    Ok(summary)
}

/// Returns the lines that `--dry-run` prints.
pub async fn describe_estimate(summary: &Summary, api: &Api) -> Result<Vec<String>> {
    let (account, budget) = api.account_and_credits().await?;
    let mut lines = Vec::new();
    for (name, source) in &summary.sources {
        lines.push(format!("{name}: about {} ({})", count(source.estimated_credits, "credit"), source.basis));
    }
    let total_credits: u32 = summary.sources.values().map(|source| source.estimated_credits).sum();
    lines.push(format!(
        "In all about {}, over about {}. Nothing was spent.",
        count(total_credits, "credit"),
        describe_duration(total_credits, &account, &budget)
    ));
    Ok(lines)
}

/// The daily limit sets the pace if today's credits are not enough. Otherwise the rate limit does.
fn describe_duration(credits: u32, account: &Account, budget: &CreditBudget) -> String {
    let shortfall = credits.saturating_sub(budget.spendable(Priority::Backfill));
    if let Some(spare_per_day) = budget.daily_slack()
        && shortfall > 0
    {
        let days = (f64::from(shortfall) / spare_per_day.max(1.0)).ceil() as u32;
        return format!(
            "{}, because some credits are reserved for live polling (use --wait)",
            format_duration(DAY * days)
        );
    }
    let calls_per_minute = account.rate().unwrap_or(DEFAULT_CALLS_PER_MINUTE).max(1);
    format_duration(MINUTE * credits.div_ceil(calls_per_minute))
}
