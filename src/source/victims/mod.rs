//! `/darkweb/ransomware/victims`: no paging, no total, and a hidden cap that drops the oldest rows.

mod pass;
mod search;

use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use self::search::{Query, Search, Sightings, sighting};
use super::run::bad_reply;
use super::{History, Profile, Run, Source};
use crate::api::wire::{self, Facets};
use crate::api::{self, Request};
use crate::model::{DAY, Filter, Gap, GapReason, Kind, MINUTE, Period, Range, Record, Time};
use crate::schedule::{Account, Endpoint, Priority};
use crate::settings::Check;
use crate::store::Arrival;

const LIST: Endpoint = Endpoint { path: "/darkweb/ransomware/victims", cost: 1 };
const FACETS: Endpoint = Endpoint { path: "/darkweb/ransomware/victims/facets", cost: 1 };
const DETAIL: Endpoint = Endpoint { path: "/darkweb/ransomware/victim/{}", cost: 10 };
const HORIZON: Duration = Duration::from_secs(90 * 86_400);
const LIMIT: usize = 500;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Victims {
    initial: Option<Period>,
    group: Option<String>,
    sector: Option<String>,
    country: Option<String>,
    /// The victims whose detail is fetched, at 10 credits each.
    detail_filter: Option<Filter>,
}

impl Check for Victims {}

impl Victims {
    fn query(&self) -> Query {
        Query { group: self.group.clone(), sector: self.sector.clone(), country: self.country.clone() }
    }
}

struct Listed {
    records: Vec<Record>,
    /// Its oldest row's time, if the reply is as long as any yet seen and so may have been cut.
    cut_at: Option<Time>,
}

/// The days that cover the time since `from`. A few minutes over do not make another day.
fn days_since(from: Time, now: Time) -> u32 {
    (now.since(from + MINUTE * 10).as_secs().div_ceil(86_400) as u32).clamp(1, 90)
}

fn request(query: &Query, since: Time, now: Time, priority: Priority) -> Request {
    Request::new(LIST, priority)
        .with("since", (since - Duration::from_secs(1)).with_seconds())
        .with("days", (days_since(since, now) + 1).min(90))
        .with("limit", LIMIT)
        .with_some("group", query.group.as_ref())
        .with_some("sector", query.sector.as_ref())
        .with_some("country", query.country.as_ref())
}

/// `longest` is the longest reply yet seen: the cap can be no lower.
async fn list(run: &mut Run, request: &Request, longest: &mut u64) -> api::Result<Listed> {
    let page = run.page(request, &["victims"], wire::victim).await?;
    let received = page.envelope.rows.received;
    let cut_at = page.records.iter().filter_map(Record::date).min().filter(|_| received >= *longest);
    *longest = received.max(*longest);
    Ok(Listed { records: page.records, cut_at })
}

/// The counts for the last `days`, with the span that they cover, or `None` if the server has none.
async fn facets(run: &Run, days: u32, priority: Priority) -> api::Result<Option<(Facets, Range)>> {
    let reply = match run.api()?.call(&Request::new(FACETS, priority).with("days", days)).await {
        Err(api::Error::Missing(_)) => return Ok(None),
        reply => reply?,
    };
    let facets = serde_json::from_str(&reply.body.small_text()).with_context(|| bad_reply(FACETS.path))?;
    let (_, now) = run.account().await?;
    Ok(Some((facets, Range::new(now - DAY * days, now + Duration::from_secs(2)))))
}

/// Without facets, only a reply whose length is a cap that the service is known to have counts as cut.
fn gap_without_facets(received: usize, range: Range) -> Option<Gap> {
    ([10, 25, LIMIT].contains(&received) && !range.is_empty()).then_some(Gap {
        range,
        reason: GapReason::Capped,
        rows: None,
    })
}

fn sightings<'a>(records: impl IntoIterator<Item = &'a Record>) -> Sightings {
    records
        .into_iter()
        .filter_map(|record| if let Record::Victim(victim) = record { sighting(victim) } else { None })
        .collect()
}

async fn stored_sightings(run: &Run, since: Time) -> anyhow::Result<Sightings> {
    let read = run.store.read(move |store| {
        let mut known = Sightings::new();
        store.each_report(Some((Kind::Victim, since)), |_, entry, _| {
            known.extend(sightings([&entry.record]));
            Ok(())
        })?;
        Ok(known)
    });
    read.await
}

#[async_trait::async_trait]
impl Source for Victims {
    fn profile(&self) -> Profile {
        Profile { weight: 1.25, ..Profile::keyed(Kind::Victim, LIST, &["darkweb:read"]) }
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        pass::poll(self, run).await
    }

    fn history(&self) -> Option<&dyn History> {
        Some(self)
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Backfill {
    longest: u64,
    /// The first reply's length and oldest row, once it has been stored.
    first: Option<(usize, Option<Time>)>,
    search: Option<Search>,
    /// Rows outside the range, which are not stored but still count against the facets.
    passed_over: Sightings,
}

impl Backfill {
    async fn store(&mut self, run: &mut Run, records: Vec<Record>, range: Range) -> anyhow::Result<()> {
        let (wanted, rest): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|record| record.date().is_none_or(|date| range.contains(date)));
        self.passed_over.extend(sightings(&rest));
        run.store_records(self, wanted.into_iter().map(|record| (record, Arrival::Backfilled)).collect())
            .await
    }
}

#[async_trait::async_trait]
impl History for Victims {
    fn horizon(&self) -> Option<Duration> {
        Some(HORIZON)
    }

    fn estimate(&self, range: Range, account: &Account) -> u32 {
        // About 35 victims a day. Past the cap, each of some 60 groups takes a call, and a free key's largest several.
        let (cap, search) = if account.lookback().is_some() { (10.0, 90) } else { (500.0, 60) };
        let beyond_cap = range.length().div_duration_f64(DAY) * 35.0 > cap;
        account.cost(FACETS) + account.cost(LIST) * if beyond_cap { search } else { 1 }
    }

    async fn backfill(&self, run: &mut Run, range: Range) -> api::Result<()> {
        let mut state: Backfill = run.state().await?.unwrap_or_default();
        let (_, now) = run.account().await?;
        if state.first.is_none() {
            let Listed { records, cut_at } =
                list(run, &request(&self.query(), range.from, now, run.priority), &mut state.longest).await?;
            state.first = Some((records.len(), cut_at));
            state.store(run, records, range).await?;
        }
        let Some((received, Some(cut_at))) = state.first else { return Ok(()) };
        if state.search.is_none() {
            let reach = now - run.account().await?.0.lookback().unwrap_or(HORIZON);
            let Some((facets, window)) =
                facets(run, days_since(range.from.max(reach), now), run.priority).await?
            else {
                gap_without_facets(received, Range::new(range.from, cut_at))
                    .into_iter()
                    .for_each(|gap| run.gap(gap));
                return Ok(());
            };
            state.search = Some(Search {
                window,
                facets,
                base: self.query(),
                tried: Vec::new(),
                given_up: Default::default(),
            });
            state.store(run, Vec::new(), range).await?;
        }

        let mut known = stored_sightings(run, range.from - DAY).await?;
        known.extend(state.passed_over.clone());
        while let Some(search) = &mut state.search {
            let missing: u64 = search.pending(&known).values().sum();
            run.report_progress(1.0 - missing as f64 / (missing + known.len() as u64).max(1) as f64);
            let Some(query) = search.next(&known) else {
                search.unreachable(&known).into_iter().for_each(|(_, _, gap)| run.gap(gap));
                break;
            };
            let Listed { records, cut_at } =
                list(run, &request(&query, search.window.from, now, run.priority), &mut state.longest)
                    .await?;
            search.tried.push((query, cut_at.filter(|cut_at| *cut_at > range.from)));
            known.extend(sightings(&records));
            state.store(run, records, range).await?;
        }
        Ok(())
    }
}
