//! One poll of victims: the newest rows, then a search for any that the cap hid, then a look for later changes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::search::{Query, Search, Sightings};
use super::{
    DETAIL, HORIZON, LIST, Listed, Victims, days_since, facets, gap_without_facets, list, request, sightings,
    stored_sightings,
};
use crate::api::{self, Request, wire};
use crate::model::{Backlog, DAY, Filter, Gap, GapReason, HOUR, Kind, MINUTE, Range, Record, Time};
use crate::schedule::{Account, DailyLimit, Priority};
use crate::source::run::{bad_reply, if_affordable};
use crate::source::{Run, keyless};
use crate::store::Arrival;

/// A search begins with a call that fetches no rows, so it is not begun with fewer credits than this.
const WORTH_SEARCHING: u32 = 4;
/// How long after its discovery a row is still expected to turn up.
const LATE_BY: Duration = Duration::from_secs(2 * 86_400);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Cursor {
    query: Query,
    /// The oldest discovery time that this source answers for.
    start: Time,
    first_poll: Time,
    last_poll: Time,
    longest_reply: u64,
    /// Set while rows from this time on may be missing.
    doubt: Option<Doubt>,
    audited: Time,
    /// When a search last accounted for every row.
    #[serde(default)]
    settled: Time,
    /// By group: how many rows are out of reach, and the time that they all precede.
    given_up: BTreeMap<String, (u64, Time)>,
    /// The groups still to be read again for changes, and when that round began.
    to_reread: Vec<String>,
    reread_began: Time,
    changes_asked: Time,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Doubt {
    from: Time,
    tried: Vec<(Query, Option<Time>)>,
    /// What was missing when the credits ran out, by group.
    missing: BTreeMap<String, u64>,
    /// More rows have been hidden since, so the counts cannot show whether those are still within reach.
    grew: bool,
}

struct Pass<'a> {
    run: &'a mut Run,
    cursor: Cursor,
    account: Account,
    now: Time,
}

pub async fn poll(settings: &Victims, run: &mut Run) -> api::Result<()> {
    let (account, now) = run.account().await?;
    let cursor =
        run.state::<Cursor>().await?.filter(|cursor| cursor.query == settings.query()).unwrap_or_else(|| {
            let start = now - settings.initial.map_or(DAY * 7, |initial| initial.0);
            let times = Cursor {
                start,
                last_poll: start,
                first_poll: now,
                audited: now,
                reread_began: now,
                changes_asked: now,
                ..Cursor::default()
            };
            Cursor { query: settings.query(), ..times }
        });
    let mut pass = Pass { run, cursor, account, now };
    let result = pass.work(settings.detail_filter.as_ref()).await;
    let backlog = |doubt: &Doubt| Backlog {
        range: Range::new(doubt.from, now),
        rows: Some(doubt.missing.values().sum()).filter(|rows| *rows > 0),
    };
    pass.run.backlog = Some(pass.cursor.doubt.iter().map(backlog).collect());
    result
}

impl Pass<'_> {
    async fn work(&mut self, detail_filter: Option<&Filter>) -> api::Result<()> {
        let (newest, since) = self.newest_rows().await?;
        // Rows can arrive backdated, behind the cap, with nothing in the list to show it.
        if self.cursor.doubt.is_none()
            && newest.1.is_some()
            && self.now.since(self.cursor.audited) >= HOUR * 20
        {
            let whole_days = self.now.since(self.cursor.start).as_secs() / 86_400;
            self.cursor.doubt =
                Some(Doubt { from: self.now - DAY * whole_days.clamp(1, 7) as u32, ..Doubt::default() });
        }
        if self.cursor.doubt.is_some()
            && self.run.api()?.account_and_credits().await?.1.spendable(Priority::Recovery) >= WORTH_SEARCHING
        {
            if_affordable(self.search(newest).await)?;
        }
        if let Some(filter) = detail_filter {
            if_affordable(self.fetch_details(filter.clone()).await)?;
        }
        if newest.1.is_some() || since > self.floor() {
            if_affordable(self.look_for_changes().await)?;
        }
        self.store(Vec::new()).await
    }

    fn reach(&self) -> Time {
        self.now - self.account.lookback().unwrap_or(HORIZON).min(HORIZON)
    }

    /// The oldest time worth asking about.
    fn floor(&self) -> Time {
        self.cursor.start.min(self.now).max(self.reach())
    }

    async fn store(&mut self, records: Vec<Record>) -> api::Result<()> {
        Ok(self
            .run
            .store_records(
                &self.cursor,
                records.into_iter().map(|record| (record, Arrival::Listed)).collect(),
            )
            .await?)
    }

    async fn list(&mut self, query: &Query, since: Time, priority: Priority) -> api::Result<Listed> {
        list(self.run, &request(query, since, self.now, priority), &mut self.cursor.longest_reply).await
    }

    fn lose(&mut self, range: Range, reason: GapReason, rows: Option<u64>) {
        let reason = if range.to <= self.cursor.first_poll && reason != GapReason::Capped {
            GapReason::History
        } else {
            reason
        };
        self.run.gap(Gap { range, reason, rows });
    }

    /// A wide query costs the same as a narrow one, and shows changes to the rows that it returns again.
    /// Returns the reply's length and where it may have been cut, and how far back it asked.
    async fn newest_rows(&mut self) -> api::Result<((usize, Option<Time>), Time)> {
        let last_poll = self.cursor.last_poll.min(self.now);
        let since = (last_poll - DAY).min(self.now - DAY * 10).max(self.floor());
        let lookback = self.account.lookback();
        let Listed { records, cut_at } =
            self.list(&self.cursor.query.clone(), since, self.run.priority).await?;
        self.account = self.run.account().await?.0;
        // Another plan may have a lower cap.
        let replanned =
            self.account.lookback() != lookback || self.cursor.longest_reply > 25 && lookback.is_some();
        if replanned {
            self.cursor.longest_reply = records.len() as u64;
        }
        let cut_at = if replanned { records.iter().filter_map(Record::date).min() } else { cut_at };
        if last_poll + MINUTE * 10 < self.reach() {
            self.lose(Range::new(last_poll, self.reach()), GapReason::Outage, None);
        }

        if let Some(cut_at) = cut_at.filter(|cut_at| *cut_at > since) {
            let known = stored_sightings(self.run, cut_at).await?;
            let oldest = sightings(records.iter().filter(|record| record.date() == Some(cut_at)));
            if cut_at > last_poll || !oldest.keys().all(|id| known.contains_key(id)) {
                let from = (last_poll.min(cut_at) - HOUR).max(self.floor());
                let earlier = self.cursor.doubt.take();
                let from = earlier.as_ref().map_or(from, |earlier| earlier.from.min(from));
                self.cursor.doubt =
                    Some(Doubt { from, tried: Vec::new(), grew: true, ..earlier.unwrap_or_default() });
                // What lies behind this cut may be older still, so the daily count is brought forward.
                self.cursor.audited = Time::EPOCH;
            }
        }
        self.cursor.last_poll = self.now;
        let received = records.len();
        self.store(records).await?;
        Ok(((received, cut_at), since))
    }

    async fn search(&mut self, (received, cut_at): (usize, Option<Time>)) -> api::Result<()> {
        let Some(doubt) = self.cursor.doubt.clone() else { return Ok(()) };
        let whole_days = self.now.since(self.floor() - MINUTE * 10).as_secs() / 86_400;
        let days = days_since(doubt.from.max(self.reach()), self.now).max(whole_days.min(7) as u32);
        let Some((facets, window)) = facets(self.run, days, Priority::Recovery).await? else {
            let gap = gap_without_facets(received, Range::new(doubt.from, cut_at.unwrap_or(doubt.from)));
            gap.into_iter().filter(|_| doubt.grew).for_each(|gap| self.run.gap(gap));
            (self.cursor.doubt, self.cursor.audited) = (None, self.now);
            return Ok(());
        };
        self.cursor.given_up.retain(|_, (_, before)| *before > window.from);
        let given_up = self.cursor.given_up.iter().map(|(group, (rows, _))| (group.clone(), *rows)).collect();
        let mut search =
            Search { window, facets, base: self.cursor.query.clone(), tried: doubt.tried.clone(), given_up };
        let mut known = stored_sightings(self.run, window.from).await?;
        self.count_the_aged_out(&doubt, &search, &known);

        let mut records = Vec::new();
        while let Some(query) = search.next(&known) {
            self.cursor.doubt = Some(Doubt {
                from: window.from,
                tried: search.tried.clone(),
                missing: search.pending(&known),
                grew: false,
            });
            self.store(records).await?;
            let listed = self.list(&query, window.from, Priority::Recovery).await?;
            search.tried.push((query, listed.cut_at));
            known.extend(sightings(&listed.records));
            records = listed.records;
        }
        for (group, rows, gap) in search.unreachable(&known) {
            self.cursor.given_up.insert(group, (rows, gap.range.to));
            self.run.gap(gap);
        }
        (self.cursor.doubt, self.cursor.audited, self.cursor.settled) = (None, self.now, self.now);
        self.store(records).await
    }

    async fn fetch_details(&mut self, filter: Filter) -> api::Result<()> {
        let name = self.run.name.clone();
        for entry in
            self.run.store.read(move |store| store.wanting_detail(&name, Kind::Victim, &filter, 10)).await?
        {
            let Record::Victim(mut victim) = entry.record else { continue };
            let Some(id) = &victim.id else { continue };
            let request = Request::new(DETAIL, Priority::Spare).of(id);
            match self.run.api()?.call(&request).await {
                Err(api::Error::Missing(_)) => {}
                reply => {
                    let text = keyless::text(reply?.body).await?;
                    let detail = serde_json::from_str(&text).ok().and_then(|row| wire::victim(row).ok());
                    let Some(Record::Victim(detail)) = detail else {
                        return Err(anyhow::anyhow!(bad_reply(&request.path)).into());
                    };
                    // The list stays the authority for what both give, or the two would undo each other's spelling.
                    victim.keep_known(&detail);
                    victim.enriched = Some(true);
                }
            }
            self.run.store_records(&self.cursor, vec![(Record::Victim(victim), Arrival::Detailed)]).await?;
        }
        Ok(())
    }

    /// Rows that were missing when the last search stopped, and no longer are, have left the key's window.
    fn count_the_aged_out(&mut self, doubt: &Doubt, search: &Search, known: &Sightings) {
        let passed = Range::new(doubt.from, search.window.from);
        if passed.length() < MINUTE * 10 {
            return;
        }
        let still = search.pending(known);
        let gone: u64 = doubt
            .missing
            .iter()
            .map(|(group, rows)| rows.saturating_sub(still.get(group).copied().unwrap_or(0)))
            .sum();
        // Rows that had long been in place at the last whole search are not among those hidden since.
        let unsettled = passed.to + LATE_BY > self.cursor.settled;
        if gone > 0 || doubt.grew && unsettled {
            self.lose(passed, GapReason::Credits, (!doubt.grew).then_some(gone));
        }
    }

    /// Nobody knows whether a delisting counts for `ingested_since`, so each group is read again daily as well.
    async fn look_for_changes(&mut self) -> api::Result<()> {
        let pause = if self.account.budget() == DailyLimit::Unlimited { MINUTE } else { HOUR * 6 };
        if self.account.offers(LIST, "ingested_since") && self.now.since(self.cursor.changes_asked) >= pause {
            let since = (self.cursor.changes_asked - MINUTE * 10).with_seconds();
            let request = request(&self.cursor.query, self.floor(), self.now, Priority::Spare)
                .with("ingested_since", since);
            let listed = list(self.run, &request, &mut self.cursor.longest_reply).await?;
            self.cursor.changes_asked = self.now;
            self.store(listed.records).await?;
        }

        if self.cursor.to_reread.is_empty() && self.now.since(self.cursor.reread_began) >= DAY {
            let (name, floor) = (self.run.name.clone(), self.floor());
            let groups = self.run.store.read(move |store| {
                let mut groups = BTreeSet::new();
                store.each_report(Some((Kind::Victim, floor)), |_, entry, _| {
                    if let (Record::Victim(victim), true) = (entry.record, entry.sources.contains(&name)) {
                        groups.extend(victim.group);
                    }
                    Ok(())
                })?;
                Ok(groups)
            });
            (self.cursor.to_reread, self.cursor.reread_began) =
                (groups.await?.into_iter().collect(), self.now);
        }
        while let Some(group) = self.cursor.to_reread.last().cloned() {
            let query = Query { group: Some(group), ..self.cursor.query.clone() };
            let listed = self.list(&query, self.floor(), Priority::Idle).await?;
            self.cursor.to_reread.pop();
            self.store(listed.records).await?;
        }
        Ok(())
    }
}
