//! Estimates what a backfill will cost and how long it will take, without spending credits.

use std::time::Duration;

use anyhow::{Context, Result};

use super::summary::{SourceSummary, Summary};
use crate::api::Api;
use crate::config::Config;
use crate::model::{DAY, MINUTE, Range, format_duration};
use crate::schedule::{Account, CreditBudget, Priority};
use crate::source::backfill::reach;
use crate::sys::text::count;

/// A range may start this long before the oldest reachable time without a warning. Otherwise `--since 7d` would warn
/// for a key that sees exactly seven days.
const REACH_TOLERANCE: Duration = Duration::from_secs(10 * 60);
/// The estimate assumes this rate limit when the key's own limit is unknown.
const DEFAULT_CALLS_PER_MINUTE: u32 = 60;

/// Estimates one source's cost, and finds the part of the range that is too old to fetch.
pub async fn estimate_source(config: &Config, api: &Api, name: &str, range: Range) -> Result<SourceSummary> {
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
    summary.estimated_credits = history.estimate(reachable, &account);
    Ok(summary)
}

/// Returns the lines that `--dry-run` prints.
pub async fn describe_estimate(summary: &Summary, api: &Api) -> Result<Vec<String>> {
    let (account, budget) = api.account_and_credits().await?;
    let mut lines = Vec::new();
    for (name, source) in &summary.sources {
        lines.push(format!("{name}: about {}", count(source.estimated_credits, "credit")));
    }
    let total_credits: u32 = summary.sources.values().map(|source| source.estimated_credits).sum();
    lines.push(format!(
        "In all about {}, at the service's usual volumes, over about {}. Nothing was spent.",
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
        return format!("{}, since live polling keeps its share (use --wait)", format_duration(DAY * days));
    }
    let calls_per_minute = account.rate().unwrap_or(DEFAULT_CALLS_PER_MINUTE).max(1);
    format_duration(MINUTE * credits.div_ceil(calls_per_minute))
}
