//! One poll of CVEs, most important work first, each kind at a priority that the credits may or may not stretch to.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::census::Census;
use super::sweep::{Lane, Outlook, Sweep};
use super::walk::Walk;
use super::{LIST, Query, Vulnerabilities, fetch_page, with_detail};
use crate::api::{self, Request};
use crate::model::{Backlog, DAY, Filter, Gap, GapReason, HOUR, Kind, MINUTE, Range, Record, Severity, Time};
use crate::schedule::{Account, Priority};
use crate::source::Run;
use crate::source::run::if_affordable;
use crate::store::Arrival;

const AUDITED_SPAN: Duration = Duration::from_secs(2 * 86_400);
/// These keep one poll from holding up the next, when credits are plenty.
const DETAILS_PER_POLL: usize = 20;
const ARCHIVE_PAGES_PER_POLL: u32 = 3;
const BACKLOG_PAGES_PER_POLL: u32 = 300;

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Cursor {
    query: Query,
    /// The oldest publication time that this source answers for.
    start: Time,
    first_poll: Time,
    /// Everything published before this has been read, or is in the backlog or a gap.
    frontier: Time,
    /// Oldest first.
    backlog: Vec<Walk>,
    sweeps: BTreeMap<Lane, Sweep>,
    audited: Time,
    #[serde(default)]
    census: Census,
}

/// Which walk a page belongs to.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    Sweep(Lane),
    /// The newest part of the backlog, which is where new rows go.
    Backlog,
}

struct Pass<'a> {
    settings: &'a Vulnerabilities,
    run: &'a mut Run,
    cursor: Cursor,
    account: Account,
    now: Time,
}

pub async fn poll(settings: &Vulnerabilities, run: &mut Run) -> api::Result<()> {
    let (account, now) = run.account().await?;
    let cursor =
        run.state::<Cursor>().await?.filter(|cursor| cursor.query == settings.query()).unwrap_or_else(|| {
            let start = now - settings.initial.map_or(DAY * 7, |initial| initial.0);
            Cursor {
                query: settings.query(),
                start,
                first_poll: now,
                frontier: start,
                backlog: Vec::new(),
                sweeps: BTreeMap::new(),
                audited: now,
                census: Census::default(),
            }
        });
    let mut pass = Pass { settings, run, cursor, account, now };
    let result = pass.work().await;
    let recent = pass.cursor.sweeps.get(&Lane::Recent).and_then(|sweep| sweep.walk.as_ref());
    let undecided = pass.cursor.census.undecided().map(|range| Backlog { range, rows: None });
    let walks = pass.cursor.backlog.iter().chain(recent).map(Walk::left);
    pass.run.backlog = Some(undecided.into_iter().chain(walks).collect());
    result
}

impl Pass<'_> {
    async fn work(&mut self) -> api::Result<()> {
        let first_poll = self.cursor.first_poll == self.now;
        self.begin(Lane::Kev);
        self.page(Target::Sweep(Lane::Kev), self.run.priority).await?;
        // That reply may have been the first to show the key's window.
        self.account = self.run.account().await?.0;
        self.give_up_the_unreachable();
        self.queue_new_rows();
        if_affordable(self.page(Target::Backlog, self.run.priority).await)?;
        self.drain(Target::Sweep(Lane::Kev), Priority::Recovery, u32::MAX).await?;
        self.audit().await?;

        let behind = !self.cursor.backlog.is_empty() && self.account.lookback().is_some();
        if behind || !first_poll {
            self.sweep(Lane::Exploited, Priority::Recovery, u32::MAX).await?;
        }
        if behind {
            self.sweep(Lane::Critical, Priority::Spare, u32::MAX).await?;
        }
        self.drain(Target::Backlog, Priority::Spare, BACKLOG_PAGES_PER_POLL).await?;
        self.settle_counts().await?;
        if !first_poll && self.account.offers(LIST, "ingested_since") {
            self.sweep(Lane::Ingested, Priority::Spare, u32::MAX).await?;
        }
        if !first_poll {
            self.sweep(Lane::Recent, Priority::Spare, u32::MAX).await?;
        }
        self.fetch_details().await?;
        if !first_poll {
            self.sweep(Lane::Archive, Priority::Idle, ARCHIVE_PAGES_PER_POLL).await?;
        }
        Ok(self.run.store_records(&self.cursor, Vec::new()).await?)
    }

    fn reach(&self) -> Time {
        self.account.lookback().map_or(Time::EPOCH + DAY, |lookback| self.now - lookback)
    }

    /// The oldest time that is sure to stay within reach until the poll ends. The window moves on while we wait for the
    /// minute rate, and a page that has lost rows to it looks like any other.
    fn edge(&self) -> Time {
        self.reach() + MINUTE * 10
    }

    fn give_up_the_unreachable(&mut self) {
        let (reach, edge, cursor) = (self.reach(), self.edge(), &mut self.cursor);
        let mut lost: Vec<_> = cursor
            .backlog
            .iter_mut()
            .filter_map(|walk| walk.clip(edge))
            .flat_map(|unread| cursor.census.lapse(unread))
            .map(|range| (range, GapReason::Credits))
            .collect();
        // With a backlog, new rows are read without overlap, so late ones are sure to be missing wherever no audit has been.
        let audited_to = self
            .account
            .lookback()
            .filter(|_| !cursor.backlog.is_empty())
            .map(|lookback| cursor.audited - lookback + AUDITED_SPAN);
        let unaudited = audited_to.map(|to| Range::new(to.max(cursor.start), edge.min(cursor.frontier)));
        lost.extend(unaudited.filter(|range| !range.is_empty()).map(|range| (range, GapReason::Credits)));
        cursor.backlog.retain(|walk| !walk.is_done());
        // By default a first poll asks for just what a free key can see, which is no gap.
        if cursor.frontier < if cursor.frontier == cursor.start { reach - MINUTE } else { edge } {
            lost.push((Range::new(cursor.frontier, edge), GapReason::Outage));
        }
        cursor.frontier = cursor.frontier.max(reach);
        lost.into_iter().for_each(|(range, reason)| self.lose(range, reason));
    }

    fn lose(&mut self, Range { from, to }: Range, reason: GapReason) {
        let split = self.cursor.first_poll.clamp(from, to);
        for (range, reason) in
            [(Range::new(from, split), GapReason::History), (Range::new(split, to), reason)]
        {
            if !range.is_empty() {
                self.run.gap(Gap { range, reason, rows: None });
            }
        }
    }

    fn queue_new_rows(&mut self) {
        // The overlap catches most late rows, but is a luxury while there is a backlog.
        let overlap = if self.cursor.backlog.is_empty() { HOUR } else { Duration::ZERO };
        let from = (self.cursor.frontier.min(self.now) - overlap)
            .max(self.cursor.start.min(self.now))
            .max(self.reach());
        self.cursor.backlog.push(Walk::new(Range::new(from, self.now + Duration::from_secs(3))));
        self.cursor.frontier = self.now;
    }

    /// Once a day, counts the rows that are about to leave the key's window, and queues them if any came late.
    async fn audit(&mut self) -> api::Result<()> {
        let range =
            Range::new(self.edge().max(self.cursor.start), (self.reach() + AUDITED_SPAN).min(self.now));
        // A stored row may no longer match a filter, or have come through an earlier one, and would hide a missing row.
        let counts_prove = self.cursor.query == Query::default();
        let uncounted_backlog = counts_prove
            && self.cursor.census.span().is_none()
            && self.cursor.backlog.iter().any(|walk| walk.left().range.touches(range));
        let due = uncounted_backlog || self.now.since(self.cursor.audited) >= HOUR * 20;
        if self.account.lookback().is_none() || !due || range.is_empty() {
            return Ok(());
        }
        let walk = Walk::new(range);
        // It is what finds the rows to recover, so it outranks fetching them.
        let request = self.cursor.query.request(Priority::Early);
        let Some((records, listed)) = if_affordable(fetch_page(self.run, &walk, request).await)? else {
            return Ok(());
        };
        self.store(records).await?;
        listed
            .total
            .filter(|_| counts_prove)
            .inspect(|total| self.cursor.census.record(walk.asked(), *total));
        if listed.total > Some(self.known_dates(walk.asked()).await?.len() as u64) {
            let (overlapping, mut rest): (Vec<_>, Vec<_>) =
                self.cursor.backlog.drain(..).partition(|walk| walk.left().range.touches(range));
            rest.push(Walk::new(
                overlapping.iter().fold(range, |range, walk| range.union(walk.left().range)),
            ));
            rest.sort_by_key(|walk| walk.left().range.to);
            self.cursor.backlog = rest;
        }
        self.cursor.audited = self.now;
        Ok(())
    }

    async fn settle_counts(&mut self) -> anyhow::Result<()> {
        let Some(span) = self.cursor.census.span() else { return Ok(()) };
        let known = self.known_dates(span).await?;
        for range in self.cursor.census.settle(&known, &mut self.cursor.backlog) {
            self.lose(range, GapReason::Credits);
        }
        Ok(())
    }

    async fn known_dates(&self, range: Range) -> anyhow::Result<Vec<Time>> {
        let name = self.run.name.clone();
        self.run.store.read(move |store| store.report_dates(&name, Kind::Vulnerability, range)).await
    }

    async fn sweep(&mut self, lane: Lane, priority: Priority, most_pages: u32) -> api::Result<()> {
        self.begin(lane);
        self.drain(Target::Sweep(lane), priority, most_pages).await
    }

    fn begin(&mut self, lane: Lane) {
        let outlook = self.outlook();
        self.cursor.sweeps.entry(lane).or_default().begin(lane, outlook);
    }

    fn outlook(&self) -> Outlook {
        let (windowed, has_backlog) = (self.account.lookback().is_some(), !self.cursor.backlog.is_empty());
        Outlook { now: self.now, start: self.cursor.start, reach: self.reach(), windowed, has_backlog }
    }

    async fn drain(&mut self, target: Target, priority: Priority, most_pages: u32) -> api::Result<()> {
        for _ in 0..most_pages {
            if if_affordable(self.page(target, priority).await)? != Some(true) {
                break;
            }
        }
        Ok(())
    }

    fn request(&self, target: Target, priority: Priority) -> Option<Request> {
        let mut query = self.cursor.query.clone();
        match target {
            Target::Sweep(Lane::Kev) => query.kev_only = true,
            Target::Sweep(Lane::Exploited) => query.has_exploit = true,
            Target::Sweep(Lane::Critical)
                if query.severity.is_empty() || query.severity.contains(&Severity::Critical) =>
            {
                query.severity = vec![Severity::Critical];
            }
            Target::Sweep(Lane::Critical) => return None,
            Target::Sweep(Lane::Ingested) => {
                let since =
                    self.cursor.sweeps.get(&Lane::Ingested)?.last_began.unwrap_or(self.cursor.first_poll);
                return Some(
                    query.request(priority).with("ingested_since", (since - MINUTE * 10).with_seconds()),
                );
            }
            _ => {}
        }
        Some(query.request(priority))
    }

    /// Reads and stores one page. Returns whether there was one to read.
    async fn page(&mut self, target: Target, priority: Priority) -> api::Result<bool> {
        let walk = match target {
            Target::Sweep(lane) => self.cursor.sweeps.get(&lane).and_then(|sweep| sweep.walk.clone()),
            Target::Backlog => self.cursor.backlog.last().cloned(),
        };
        let Some((mut walk, request)) = walk.zip(self.request(target, priority)) else { return Ok(false) };
        let (records, listed) = fetch_page(self.run, &walk, request).await?;
        let records = self.arrivals(records, target).await?;
        let absorbed = walk.absorb(&listed);
        let walk = Some(walk).filter(|walk| !walk.is_done());
        match target {
            Target::Backlog => {
                self.cursor.backlog.pop();
                self.cursor.backlog.extend(walk);
            }
            Target::Sweep(lane) => {
                let outlook = self.outlook();
                self.cursor.sweeps.entry(lane).or_default().advance(lane, walk, listed.total, outlook);
            }
        }
        self.run.store_records(&self.cursor, records).await?;
        absorbed?;
        Ok(true)
    }

    async fn store(&mut self, records: Vec<Record>) -> api::Result<()> {
        let records = self.arrivals(records, Target::Backlog).await?;
        Ok(self.run.store_records(&self.cursor, records).await?)
    }

    /// Says how each row arrived. A CVE that is new to KEV gets its detail first, so that one event tells it all.
    async fn arrivals(
        &mut self,
        records: Vec<Record>,
        target: Target,
    ) -> api::Result<Vec<(Record, Arrival)>> {
        let first_sweep = target == Target::Sweep(Lane::Kev)
            && self.cursor.sweeps.get(&Lane::Kev).is_none_or(|sweep| sweep.last_began.is_none());
        let is_kev = |record: &Record| matches!(record, Record::Vulnerability(cve) if cve.is_kev());
        let in_kev: Vec<String> =
            records.iter().filter(|record| is_kev(record)).map(|record| record.title().into()).collect();
        let new_to_kev = self.run.store.read(move |store| {
            let mut new = Vec::new();
            for id in in_kev {
                if !store.report(&id)?.is_some_and(|known| is_kev(&known.record)) {
                    new.push(id);
                }
            }
            Ok(new)
        });
        let mut new_to_kev =
            if self.settings.details == Some(false) { Vec::new() } else { new_to_kev.await? };

        let mut arrivals = Vec::new();
        for record in records {
            if first_sweep && record.date().is_some_and(|date| date < self.cursor.start) {
                arrivals.push((record, Arrival::Old));
            } else if !new_to_kev.iter().any(|id| id == record.title()) {
                arrivals.push((record, Arrival::Listed));
            } else if let Ok(detail) = with_detail(self.run, &record, Priority::Recovery).await {
                arrivals.push((detail, Arrival::Detailed));
            } else {
                // The rows matter more than their details, which are tried again later.
                new_to_kev.clear();
                arrivals.push((record, Arrival::Listed));
            }
        }
        Ok(arrivals)
    }

    async fn fetch_details(&mut self) -> api::Result<()> {
        if self.settings.details == Some(false) {
            return Ok(());
        }
        let name = self.run.name.clone();
        for entry in self
            .run
            .store
            .read(move |store| {
                store.wanting_detail(&name, Kind::Vulnerability, &Filter::default(), DETAILS_PER_POLL)
            })
            .await?
        {
            let priority =
                if entry.record.detail_urgency() > 1 { Priority::Recovery } else { Priority::Spare };
            let Some(detail) = if_affordable(with_detail(self.run, &entry.record, priority).await)? else {
                break;
            };
            self.run.store_records(&self.cursor, vec![(detail, Arrival::Detailed)]).await?;
        }
        Ok(())
    }
}
