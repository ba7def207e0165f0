//! The lists that take `since`, `limit` and `offset`, and give no total.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Run;
use super::run::if_affordable;
use crate::api::{self, Request};
use crate::model::{Backlog, DAY, Gap, GapReason, MINUTE, Range, Record, Time};
use crate::parse::{Row, RowError};
use crate::schedule::Priority;
use crate::store::Arrival;

const LIMIT: u64 = 100;

/// New rows push older ones to later pages, so a page may repeat rows but none is skipped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// Everything before this has been read.
    complete_to: Option<Time>,
    /// When the pass in progress began, and how far it has got.
    pass: Option<(Time, u64)>,
    longest_page: u64,
}

pub struct List {
    pub request: Request,
    pub fields: &'static [&'static str],
    pub read: fn(Row<'_>) -> Result<Record, RowError>,
    pub initial: Duration,
    /// How late a row may arrive.
    pub overlap: Duration,
    /// Whether it takes `time_filter`, and so sees at most 30 days back.
    pub windowed: bool,
}

/// Reads on from `position(state)`, storing `state` with each page.
pub async fn read<S: Serialize + Sync>(
    run: &mut Run,
    list: &List,
    state: &mut S,
    position: fn(&mut S) -> &mut Position,
) -> api::Result<()> {
    let (account, now) = run.account().await?;
    let window = account.lookback().or(list.windowed.then_some(DAY * 30));
    let Position { complete_to, pass, .. } = position(state).clone();
    let from = complete_to.unwrap_or(now - list.initial).min(now);
    if let Some(reach) =
        window.map(|window| now - window).filter(|reach| complete_to.is_some() && from + MINUTE < *reach)
    {
        run.gap(Gap {
            range: Range::new(from, reach),
            reason: if pass.is_some() { GapReason::Credits } else { GapReason::Outage },
            rows: None,
        });
        position(state).complete_to = Some(reach);
    }
    let since = if complete_to.is_some() { from - list.overlap } else { from };
    let mut request = list.request.clone().with("limit", LIMIT).with_some(
        "time_filter",
        list.windowed.then_some(if now.since(since) > DAY * 7 { "30d" } else { "7d" }),
    );
    request = match complete_to.filter(|_| account.offers(request.endpoint, "ingested_since")) {
        Some(_) => request.with("ingested_since", (from - MINUTE * 10).with_seconds()),
        None => request.with("since", since.with_seconds()),
    };

    let (began, mut offset) = pass.unwrap_or((now, 0));
    let (mut priority, mut last_page) = (run.priority, Vec::new());
    run.backlog = Some(vec![Backlog { range: Range::new(from, now), rows: None }]);
    loop {
        let page = run
            .page(&Request { priority, ..request.clone() }.with("offset", offset), list.fields, list.read)
            .await;
        let Some(page) = (if priority == run.priority { Some(page?) } else { if_affordable(page)? }) else {
            return Ok(());
        };
        let (received, at) = (page.envelope.rows.received, position(state));
        offset += received;
        // A page shorter than `limit` may be a plan's cap. One shorter than another page is the last.
        let done = received < at.longest_page.clamp(1, if account.lookback().is_some() { 10 } else { LIMIT })
            || page.envelope.total.is_some_and(|total| offset >= total)
            || page.records == last_page;
        at.longest_page = at.longest_page.max(received);
        (at.complete_to, at.pass) =
            if done { (Some(began), None) } else { (at.complete_to, Some((began, offset))) };
        last_page.clone_from(&page.records);
        run.store_records(state, page.records.into_iter().map(|record| (record, Arrival::Listed)).collect())
            .await?;
        if done {
            run.backlog = Some(Vec::new());
            return Ok(());
        }
        priority = Priority::Recovery;
    }
}
