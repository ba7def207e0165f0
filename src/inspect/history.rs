//! Reads the sightings, the machines, the watchlist matches and the audit trail, a page at a time. Everything here blocks.

use std::net::IpAddr;
use std::ops::ControlFlow;

use anyhow::Result;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Host, Hosts, Setup};
use crate::model::watchlist::Matched;
use crate::model::{Audit, Clearance, Kind, Sighting, Time, any_byte, parse_network, refang};
use crate::store::Reader;
use crate::store::sightings::{Brief, Database};

const PAGE_ROWS: usize = 50;

#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PageRequest {
    /// A row must contain each of these words, in any case. An address or a range matches whole addresses.
    #[serde(default)]
    pub filter: String,
    /// The first page is 1, and each has 50 rows.
    pub page: Option<std::num::NonZeroU32>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(rename = "PageOf{T}"))]
pub struct Page<T> {
    pub rows: Vec<T>,
    pub page: u32,
    /// Whether a later page has rows.
    pub more: bool,
    #[serde(skip)]
    words: Vec<Word>,
    #[serde(skip)]
    rows_to_skip: usize,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct WatchlistMatch {
    pub key: String,
    pub kind: Kind,
    pub title: String,
    pub description: Option<String>,
    pub date: Time,
    pub matched: Vec<Matched>,
}

/// One word of a filter.
enum Word {
    /// It matches whole addresses, so that `10.0.0.1` does not find 10.0.0.10.
    Network(IpNet),
    Text(String),
}

impl Word {
    fn new(word: &str) -> Self {
        let word = refang(word).to_lowercase();
        parse_network(&word).map_or(Self::Text(word), Self::Network)
    }

    fn is_in(&self, text: &str) -> bool {
        match self {
            Self::Text(word) if any_byte(text, |byte| byte.is_ascii_uppercase() || !byte.is_ascii()) => {
                text.to_lowercase().contains(word)
            }
            Self::Text(word) => text.contains(word),
            Self::Network(network) => {
                let is_part =
                    |c: char| c.is_alphanumeric() || c == '.' || c == ':' && network.addr().is_ipv6();
                let mut runs = text
                    .split(|c| !is_part(c))
                    .map(|run| run.trim_start_matches("ipv6:").trim_end_matches('.'));
                runs.any(|run| run.parse::<IpAddr>().is_ok_and(|address| network.contains(&address)))
            }
        }
    }
}

impl<T> Page<T> {
    fn new(request: &PageRequest) -> Self {
        let page = request.page.map_or(1, u32::from);
        let words = request.filter.split_whitespace().map(Word::new).collect();
        Self {
            rows: Vec::new(),
            page,
            more: false,
            words,
            rows_to_skip: (page as usize - 1).saturating_mul(PAGE_ROWS),
        }
    }

    /// Takes the next row, if its texts pass the filter. Breaks once the page is complete.
    fn offer(&mut self, texts: &[&str], row: impl FnOnce() -> T) -> ControlFlow<()> {
        if !self.words.iter().all(|word| texts.iter().any(|text| word.is_in(text))) {
            return ControlFlow::Continue(());
        }
        if self.rows_to_skip > 0 {
            self.rows_to_skip -= 1;
        } else if self.rows.len() < PAGE_ROWS {
            self.rows.push(row());
        } else {
            self.more = true;
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}

impl Page<Sighting> {
    pub fn of_sightings(setup: &Setup, request: &PageRequest) -> Result<Self> {
        Self::of_sightings_that(setup, request, &|_| true)
    }

    pub fn of_sightings_that(
        setup: &Setup,
        request: &PageRequest,
        test: &dyn Fn(&Brief<'_>) -> bool,
    ) -> Result<Self> {
        let mut ids = Page::new(request);
        let rows = Database::read_if_any(&setup.state_dir, |activity| {
            activity.each_brief(&mut |brief| {
                if !test(&brief) {
                    return ControlFlow::Continue(());
                }
                let tally = brief.tally();
                let outcome =
                    tally.was_blocked().map(|is_blocked| if is_blocked { "blocked" } else { "got through" });
                let Brief {
                    indicator, value, client, client_name, site, user, log, country, network, ..
                } = brief;
                let texts = [
                    client,
                    Some(value),
                    Some(indicator),
                    client_name,
                    site,
                    user,
                    Some(log),
                    country,
                    network,
                    outcome,
                    (tally.inbound > 0).then_some("inbound"),
                    brief.retro.then_some("before it was listed"),
                    brief.trial.then_some("on trial"),
                ];
                ids.offer(&texts.map(Option::unwrap_or_default), || brief.id)
            })?;
            ids.rows.iter().map(|id| activity.sighting(*id)).collect()
        })?;
        Ok(Self { rows: rows.unwrap_or_default(), more: ids.more, ..Self::new(request) })
    }
}

impl Page<Host> {
    /// The machines are ranked as by `iocsync hosts`.
    pub fn of_machines(setup: &Setup, request: &PageRequest) -> Result<Self> {
        let mut page = Self::new(request);
        for host in Hosts::read(setup, None, None)?.ranked {
            let names = host.name.iter().chain(&host.users).chain(host.top_indicators.first());
            let text = names.fold(host.label(), |text, name| text + " " + name);
            if page.offer(&[&text], || host).is_break() {
                break;
            }
        }
        Ok(page)
    }
}

impl Page<Audit> {
    pub fn of_audit_trail(store: &Reader<'_>, request: &PageRequest) -> Result<Self> {
        let mut page = Self::new(request);
        store.each_audit_entry(&mut |entry| {
            let [reason, detail] =
                [&entry.by.reason, &entry.detail].map(|text| text.as_deref().unwrap_or_default());
            page.offer(&[&entry.title, reason, detail], || entry.clone())
        })?;
        Ok(page)
    }
}

impl Page<WatchlistMatch> {
    pub fn of_matches(
        setup: &Setup,
        store: &Reader<'_>,
        clearance: &Clearance,
        request: &PageRequest,
    ) -> Result<Self> {
        let mut page = Self::new(request);
        WatchlistMatch::each_newest(setup, store, clearance, &mut |found| {
            let entries = Vec::from_iter(found.matched.iter().map(Matched::to_string)).join(" ");
            let description = found.description.as_deref().unwrap_or_default();
            page.offer(&[&format!("{} {} {entries} {description}", found.title, found.kind)], || found)
        })?;
        Ok(page)
    }
}

impl WatchlistMatch {
    pub(super) fn each_newest(
        setup: &Setup,
        store: &Reader<'_>,
        clearance: &Clearance,
        visit: &mut dyn FnMut(Self) -> ControlFlow<()>,
    ) -> Result<()> {
        let kinds = Vec::from_iter(setup.watchlists.iter().map(|list| list.kind));
        store.reports().each_newest(&kinds, &mut |key, entry, date| {
            let record = &entry.record;
            let matched = Vec::from_iter(setup.watchlists.iter().flat_map(|list| list.matches(record)));
            if matched.is_empty() || !clearance.permits_entry(&entry) {
                return ControlFlow::Continue(());
            }
            let (title, description) = (record.title().to_owned(), record.description().map(Into::into));
            visit(Self { key, kind: record.kind(), title, description, date, matched })
        })
    }
}
