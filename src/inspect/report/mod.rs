//! Gathers what happened in a period, for `iocsync report`. Everything here blocks.

mod page;
mod sections;

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

pub use self::page::ReportPage;
use super::{Compositions, Host, Hosts, Score, Setup, Status, WatchlistMatch, score_sources};
use crate::model::{Audit, Clearance, DAY, ProblemKind, Time};
use crate::source::{Role, Type};
use crate::store::Reader;
use crate::store::sightings::{COUNTS_KEPT, Database};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Report {
    /// This is the start of a day in UTC, since the counts are kept by day.
    pub since: Time,
    pub until: Time,
    /// Without an `nftables` sink no packet is counted, and without a log no contact.
    pub counts_packets: bool,
    pub counts_contacts: bool,
    pub total: Counts,
    /// The days before the first poll are left out.
    pub days: Vec<ReportedDay>,
    pub feeds: Vec<ReportedFeed>,
    pub machines: Vec<Host>,
    pub matches: Vec<WatchlistMatch>,
    pub decisions: Vec<Audit>,
    pub problems: Vec<ReportedProblem>,
    pub credits: Vec<&'static str>,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(rename = "ReportedCounts"))]
pub struct Counts {
    pub packets_blocked: u64,
    /// These matched a table whose action is `count`.
    pub packets_counted: u64,
    /// The logged queries and connections with an indicator, without the probes.
    pub contacts: u64,
    pub contacts_blocked: u64,
    pub contacts_got_through: u64,
    /// The contacts with an indicator that only one source listed.
    pub unique_contacts: u64,
    pub probes: u64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ReportedDay {
    pub day: Time,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ReportedFeed {
    pub name: String,
    /// This is `None` for a source that is no longer configured, or that lists no indicators.
    pub entries: Option<u64>,
    pub unique_share: Option<f64>,
    #[serde(flatten)]
    pub counts: Counts,
    pub verdict: String,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ReportedProblem {
    pub kind: Option<ProblemKind>,
    pub text: String,
    pub began: Option<Time>,
    /// This is `None` while the problem lasts.
    pub ended: Option<Time>,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.packets_blocked += other.packets_blocked;
        self.packets_counted += other.packets_counted;
        self.contacts += other.contacts;
        self.contacts_blocked += other.contacts_blocked;
        self.contacts_got_through += other.contacts_got_through;
        self.unique_contacts += other.unique_contacts;
        self.probes += other.probes;
    }
}

impl Report {
    pub fn read(
        setup: &Setup,
        store: &Reader<'_>,
        status: &Status,
        compositions: &Compositions,
        clearance: &Clearance,
        since: Time,
    ) -> Result<Self> {
        let now = status.time;
        let since = since.max(now - COUNTS_KEPT + DAY).floor(DAY);
        let mut report = Self {
            since,
            until: now,
            counts_packets: setup.sinks.firewalls().next().is_some(),
            counts_contacts: !setup.logs.is_empty(),
            total: Counts::default(),
            days: Vec::new(),
            feeds: Vec::new(),
            machines: Hosts::read(setup, Some(since), None)?.ranked,
            matches: Vec::new(),
            decisions: store.audit_trail(since)?,
            problems: read_problems(store, status, since)?,
            credits: setup.sources.values().flat_map(|source| source.plugin.credits()).collect(),
        };
        report.credits.sort_unstable();
        report.credits.dedup();
        WatchlistMatch::each_newest(setup, store, clearance, &mut |found| {
            if found.date < since {
                return ControlFlow::Break(());
            }
            report.matches.push(found);
            ControlFlow::Continue(())
        })?;

        let (mut by_day, mut by_source) = (BTreeMap::<_, Counts>::new(), BTreeMap::<_, Counts>::new());
        for (day, source, counts) in read_counts(setup, store, since)? {
            match source {
                Some(name) => *by_source.entry(present_name(setup, name)).or_default() += counts,
                None => *by_day.entry(day).or_default() += counts,
            }
        }
        by_day.values().for_each(|counts| report.total += *counts);
        report.counts_packets |= report.total.packets_blocked + report.total.packets_counted > 0;
        report.counts_contacts |= report.total.contacts + report.total.probes > 0;
        let mut first = by_day.keys().next().copied().unwrap_or(now);
        for name in setup.sources.keys() {
            first = first.min(store.source(name).control()?.registered.unwrap_or(now));
        }
        let days = std::iter::successors(Some(first.floor(DAY).max(since)), |day| Some(*day + DAY));
        let with_counts = |day| ReportedDay { day, counts: by_day.get(&day).copied().unwrap_or_default() };
        report.days = days.take_while(|day| *day <= now).map(with_counts).collect();

        let scores = score_sources(setup, store, compositions, now)?;
        let is_feed =
            |name: &&String| scores.contains_key(*name) || setup.sources[*name].type_name == Type::Networks;
        for name in setup.sources.keys().filter(is_feed) {
            by_source.entry(name.clone()).or_default();
        }
        for (name, counts) in by_source {
            let score = scores.get(&name);
            let verdict = match setup.sources.get(&name) {
                Some(source) if source.role == Role::Trial => "It is on trial, and blocks nothing.".into(),
                Some(source) if source.type_name == Type::Networks => {
                    "It is a policy, by country or network.".into()
                }
                Some(_) => report.judge(counts, score),
                None if name == crate::model::MANUAL_SOURCE => "These are the blocks made by hand.".into(),
                None => "It is no longer configured.".into(),
            };
            let entries = score.and(status.sources.get(&name)).and_then(|health| health.entries);
            let unique_share = score.and_then(|score| score.unique_share);
            report.feeds.push(ReportedFeed { name, entries, unique_share, counts, verdict });
        }
        report.feeds.sort_by_key(|ReportedFeed { counts, .. }| {
            std::cmp::Reverse((counts.unique_contacts, counts.packets_blocked + counts.packets_counted))
        });
        Ok(report)
    }

    fn judge(&self, counts: Counts, score: Option<&Score>) -> String {
        let overlap =
            score.and_then(|score| score.largest_overlap.as_ref().filter(|_| score.unique_entries == 0));
        match overlap {
            _ if counts.unique_contacts > 0 => "It caught contacts that no other source did.".into(),
            Some(overlap) => format!("Other sources have all its entries now, above all {}.", overlap.source),
            None if counts != Counts::default() => "Its entries matched traffic.".into(),
            None if self.counts_packets || self.counts_contacts => {
                "Nothing that is counted here matched it.".into()
            }
            None => "Nothing here counts its matches.".into(),
        }
    }
}

/// Returns each day's counts: each source's, and with no source their total.
fn read_counts(
    setup: &Setup,
    store: &Reader<'_>,
    since: Time,
) -> Result<Vec<(Time, Option<String>, Counts)>> {
    let packets = store.daily_packets(since)?.into_iter().map(|daily| {
        let (packets_blocked, packets_counted) =
            if daily.is_blocked { (daily.packets, 0) } else { (0, daily.packets) };
        (daily.day, daily.source, Counts { packets_blocked, packets_counted, ..Counts::default() })
    });
    let hits = Database::read_if_any(&setup.state_dir, |activity| activity.daily_hits(since))?;
    let contacts = hits.into_iter().flatten().map(|(day, source, hits)| {
        let counts = Counts {
            contacts: hits.all,
            contacts_blocked: hits.blocked,
            contacts_got_through: hits.got_through,
            unique_contacts: hits.unique,
            probes: hits.probes,
            ..Counts::default()
        };
        (day, source, counts)
    });
    Ok(packets.chain(contacts).collect())
}

fn present_name(setup: &Setup, name: String) -> String {
    let renamed = setup.sources.iter().find(|(_, source)| source.renamed_from.as_ref() == Some(&name));
    renamed.map_or(name, |(present, _)| present.clone())
}

/// Those that last come first, and then the latest.
fn read_problems(store: &Reader<'_>, status: &Status, since: Time) -> Result<Vec<ReportedProblem>> {
    let present = status.problems.iter().map(|problem| ReportedProblem {
        kind: Some(problem.kind),
        text: problem.title(),
        began: problem.since,
        ended: None,
    });
    let past = store.past_problems(since)?.into_iter().rev().map(|(health, ended)| ReportedProblem {
        kind: health.problem,
        text: health.title,
        began: Some(health.since),
        ended: Some(ended),
    });
    Ok(present.chain(past).collect())
}
