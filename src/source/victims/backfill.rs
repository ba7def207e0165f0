//! Backfills victims with one query for the whole range, followed by a search if the cap may have cut the reply.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Victims;
use super::fetch::{
    Counts, FACETS, HORIZON, LIMIT, LOW_FREE_CAP, ReplySummary, VICTIMS, days_since, fetch_counts,
    fetch_victims,
};
use super::known::{KnownVictims, known_victims, stored_victims};
use super::search::{Attempt, Search};
use crate::api;
use crate::model::{DAY, Range, Record, Time};
use crate::schedule::Account;
use crate::source::{History, Run};
use crate::store::Arrival;

const TYPICAL_VICTIMS_PER_DAY: f64 = 35.0;
/// A search makes one call for each active group.
const TYPICAL_SEARCH_CALLS: u32 = 60;
/// Under a free key's cap, the largest groups take several calls each.
const TYPICAL_FREE_SEARCH_CALLS: u32 = 90;

/// The state that lets an interrupted backfill resume.
#[derive(Default, Serialize, Deserialize)]
struct State {
    #[serde(rename = "longest")]
    longest_reply: u64,
    /// The reply to the query for the whole range, once its records are stored.
    #[serde(rename = "first")]
    first_reply: Option<ReplySummary>,
    search: Option<Search>,
    /// Victims outside the range are not stored, but the facets count them, so the search must know them.
    #[serde(rename = "passed_over")]
    outside_range: KnownVictims,
}

impl State {
    /// Stores the records that lie in `range`, together with this state.
    async fn store(&mut self, run: &mut Run, records: Vec<Record>, range: Range) -> anyhow::Result<()> {
        let (inside, outside): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|record| record.date().is_none_or(|date| range.contains(date)));
        self.outside_range.extend(known_victims(&outside));
        let arrivals = inside.into_iter().map(|record| (record, Arrival::Backfilled)).collect();
        run.store_records(self, arrivals).await
    }

    /// Runs the search to its end, and records a gap for each group whose rows it cannot reach.
    async fn finish_search(&mut self, run: &mut Run, range: Range, now: Time) -> api::Result<()> {
        let mut known = stored_victims(run, range.from - DAY).await?;
        known.extend(self.outside_range.clone());
        while let Some(search) = &mut self.search {
            let missing: u64 = search.pending_rows(&known).values().sum();
            let total = missing + known.len() as u64;
            run.report_progress(1.0 - missing as f64 / total.max(1) as f64);

            let Some(query) = search.next_query(&known) else {
                for unreachable in search.unreachable_groups(&known) {
                    run.gap(unreachable.gap);
                }
                break;
            };
            let request = query.request(search.window.from, now, run.priority);
            let reply = fetch_victims(run, &request, &mut self.longest_reply).await?;
            // A cut before the start of the range hides no row that the backfill wants.
            let cut_at = reply.cut_at.filter(|cut_at| *cut_at > range.from);
            search.attempts.push(Attempt { query, cut_at });
            known.extend(known_victims(&reply.records));
            self.store(run, reply.records, range).await?;
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl History for Victims {
    fn horizon(&self) -> Option<Duration> {
        Some(HORIZON)
    }

    fn estimate(&self, range: Range, rows_per_day: Option<f64>, account: &Account) -> u32 {
        let is_free = account.lookback().is_some();
        let cap = if is_free { LOW_FREE_CAP } else { LIMIT };
        let search_calls = if is_free { TYPICAL_FREE_SEARCH_CALLS } else { TYPICAL_SEARCH_CALLS };
        let expected_rows =
            range.length().div_duration_f64(DAY) * rows_per_day.unwrap_or(TYPICAL_VICTIMS_PER_DAY);
        let calls = if expected_rows > cap as f64 { search_calls } else { 1 };
        account.cost(FACETS) + account.cost(VICTIMS) * calls
    }

    async fn backfill(&self, run: &mut Run, range: Range) -> api::Result<()> {
        let mut state: State = run.state().await?.unwrap_or_default();
        let (_, now) = run.account().await?;
        if state.first_reply.is_none() {
            let request = self.query().request(range.from, now, run.priority);
            let reply = fetch_victims(run, &request, &mut state.longest_reply).await?;
            state.first_reply = Some(reply.summary());
            state.store(run, reply.records, range).await?;
        }
        let Some(cut_reply) = state.first_reply.filter(|reply| reply.cut_at.is_some()) else {
            return Ok(());
        };

        if state.search.is_none() {
            let (account, _) = run.account().await?;
            let oldest_visible = now - account.lookback().unwrap_or(HORIZON);
            let days = days_since(range.from.max(oldest_visible), now);
            let Some(Counts { facets, window }) = fetch_counts(run, days, run.priority).await? else {
                if let Some(gap) = cut_reply.gap_without_facets(range.from) {
                    run.gap(gap);
                }
                return Ok(());
            };
            state.search = Some(Search {
                window,
                facets,
                filters: self.query(),
                attempts: Vec::new(),
                recorded_gap_rows: BTreeMap::new(),
            });
            state.store(run, Vec::new(), range).await?;
        }
        state.finish_search(run, range, now).await
    }
}
