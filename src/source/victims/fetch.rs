//! Calls the victim endpoints, and works out whether the service's cap may have cut a reply.

use std::time::Duration;

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};

use crate::api::wire::{self, Facets};
use crate::api::{self, Request};
use crate::model::{DAY, Gap, GapReason, Range, Record, Time, Victim};
use crate::schedule::{Endpoint, Priority};
use crate::source::run::bad_reply;
use crate::source::{Run, keyless};

pub const VICTIMS: Endpoint = Endpoint { path: "/darkweb/ransomware/victims", cost: 1 };
pub const FACETS: Endpoint = Endpoint { path: "/darkweb/ransomware/victims/facets", cost: 1 };
const DETAIL: Endpoint = Endpoint { path: "/darkweb/ransomware/victim/{}", cost: 10 };

/// The endpoint has no rows older than this, whatever the key.
const HORIZON_DAYS: u32 = 90;
pub const HORIZON: Duration = DAY.saturating_mul(HORIZON_DAYS);

/// The number of rows that a request asks for, and the cap on a paid key.
pub const LIMIT: usize = 500;
/// The service has been seen to cap the replies to a free key at either of these lengths.
pub const LOW_FREE_CAP: usize = 10;
pub const HIGH_FREE_CAP: usize = 25;

/// Time differences under this are ignored, because the key's window moves while a poll runs.
pub const TIME_TOLERANCE: Duration = Duration::from_mins(10);
/// The server's `Date` has whole seconds, so the facets may count rows that are slightly newer than our `now`.
const CLOCK_MARGIN: Duration = Duration::from_secs(2);

/// The endpoint's filters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub group: Option<String>,
    pub sector: Option<String>,
    pub country: Option<String>,
}

impl Query {
    /// Builds the request for the matching victims that were discovered at or after `since`.
    pub fn request(&self, since: Time, now: Time, priority: Priority) -> Request {
        Request::new(VICTIMS, priority)
            .with("since", (since - Duration::from_secs(1)).to_rfc3339_seconds())
            .with("days", (days_since(since, now) + 1).min(HORIZON_DAYS))
            .with("limit", LIMIT)
            .with_some("group", self.group.as_ref())
            .with_some("sector", self.sector.as_ref())
            .with_some("country", self.country.as_ref())
    }
}

/// Returns the number of days that covers the time since `from`. A few minutes over do not add a day.
pub fn days_since(from: Time, now: Time) -> u32 {
    let days = now.since(from + TIME_TOLERANCE).as_secs().div_ceil(DAY.as_secs()) as u32;
    days.clamp(1, HORIZON_DAYS)
}

pub struct Reply {
    pub records: Vec<Record>,
    /// The time of the oldest row, if the reply is as long as any seen so far and so may have been cut.
    pub cut_at: Option<Time>,
}

impl Reply {
    pub fn summary(&self) -> ReplySummary {
        ReplySummary { rows: self.records.len(), cut_at: self.cut_at }
    }

    pub fn oldest_date(&self) -> Option<Time> {
        self.records.iter().filter_map(Record::date).min()
    }
}

/// What is kept of a [`Reply`] after its records are stored. A backfill's progress holds it as a JSON pair.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "(usize, Option<Time>)", into = "(usize, Option<Time>)")]
pub struct ReplySummary {
    pub rows: usize,
    pub cut_at: Option<Time>,
}

impl From<(usize, Option<Time>)> for ReplySummary {
    fn from((rows, cut_at): (usize, Option<Time>)) -> Self {
        Self { rows, cut_at }
    }
}

impl From<ReplySummary> for (usize, Option<Time>) {
    fn from(summary: ReplySummary) -> Self {
        (summary.rows, summary.cut_at)
    }
}

impl ReplySummary {
    /// Returns the gap between `from` and the cut, for a server that has no facets.
    ///
    /// Nothing else can confirm the cut there, so it counts only if the reply's length is one of the known caps.
    pub fn gap_without_facets(self, from: Time) -> Option<Gap> {
        let range = Range::new(from, self.cut_at?);
        let is_known_cap = [LOW_FREE_CAP, HIGH_FREE_CAP, LIMIT].contains(&self.rows);
        (is_known_cap && !range.is_empty()).then_some(Gap { range, reason: GapReason::Capped, rows: None })
    }
}

/// Fetches victims, and updates `longest_reply`. The cap cannot be lower than the longest reply seen so far.
pub async fn fetch_victims(run: &mut Run, request: &Request, longest_reply: &mut u64) -> api::Result<Reply> {
    let page = run.page(request, &["victims"], wire::victim).await?;
    let received = page.envelope.rows.received;
    let mut reply = Reply { records: page.records, cut_at: None };
    if received >= *longest_reply {
        reply.cut_at = reply.oldest_date();
        *longest_reply = received;
    }
    Ok(reply)
}

/// The service's uncapped counts of victims by group, sector and country.
#[derive(Clone, Debug)]
pub struct Counts {
    pub facets: Facets,
    /// The range of discovery times that was counted.
    pub window: Range,
}

/// Fetches the counts for the last `days`. Returns `None` if the server has no facets endpoint.
pub async fn fetch_counts(run: &Run, days: u32, priority: Priority) -> api::Result<Option<Counts>> {
    let request = Request::new(FACETS, priority).with("days", days);
    let reply = match run.api()?.call(&request).await {
        Err(api::Error::Missing(_)) => return Ok(None),
        reply => reply?,
    };
    let facets = serde_json::from_str(&reply.body.small_text()).with_context(|| bad_reply(FACETS.path))?;
    let (_, now) = run.account().await?;
    let window = Range::new(now - DAY * days, now + CLOCK_MARGIN);
    Ok(Some(Counts { facets, window }))
}

/// Fetches the detail of one victim. Returns `None` if the service has no detail that the key may see.
pub async fn fetch_detail(run: &Run, id: &str) -> api::Result<Option<Box<Victim>>> {
    let request = Request::new(DETAIL, Priority::Spare).of(id);
    let reply = match run.api()?.call(&request).await {
        Err(api::Error::Missing(_)) => return Ok(None),
        reply => reply?,
    };
    let text = keyless::text(reply.body).await?;
    match serde_json::from_str(&text).ok().and_then(|row| wire::victim(row).ok()) {
        Some(Record::Victim(detail)) => Ok(Some(detail)),
        _ => Err(anyhow!(bad_reply(&request.path)).into()),
    }
}
