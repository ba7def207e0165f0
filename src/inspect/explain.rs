//! The story of one value: who reported it, what became of it, and why each sink does or does not have it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::format::list::Subdomains;
use crate::inspect::Setup;
use crate::model::{Entry, Event, IndicatorType, Kind, Listings, Observable, Record, Time, cve_id, parents};
use crate::policy::{Decision, Policy};
use crate::protect::{self, Protection};
use crate::sink::Settings;
use crate::sink::blocklist::Published;
use crate::store::{Reader, Standing, Store};

const MOST_MATCHES: usize = 10;

#[derive(Debug, Serialize)]
pub struct Explanation {
    /// What was asked, normalised.
    pub value: String,
    pub key: Option<String>,
    /// Why it must never be blocked, whether or not anyone lists it.
    pub protected: Option<String>,
    /// Its own record, then those of the ranges or parent names that contain it.
    pub records: Vec<Found>,
    /// What the shrink guard is holding back for it.
    pub holds: Vec<String>,
    pub sinks: BTreeMap<String, Presence>,
}

#[derive(Debug, Serialize)]
pub struct Found {
    pub key: String,
    pub kind: Kind,
    pub standing: Standing,
    pub sources: Vec<String>,
    #[serde(rename = "record", serialize_with = "fields")]
    pub entry: Entry,
    /// For an indicator, what each source says.
    #[serde(skip_serializing_if = "Listings::is_empty")]
    pub listings: Listings,
    pub history: Vec<Event>,
}

fn fields<S: serde::Serializer>(entry: &Entry, serializer: S) -> Result<S::Ok, S::Error> {
    entry.record.fields().serialize(serializer)
}

#[derive(Debug, Serialize)]
pub struct Presence {
    pub present: bool,
    pub because: Because,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Because {
    Listed,
    Delivered,
    Unknown,
    Removed,
    Historical,
    Protection,
    Filter,
    Cap,
    Format,
    Pending,
    Refused,
}

impl Because {
    fn since(self, detail: impl Into<String>) -> Presence {
        Presence {
            present: matches!(self, Self::Listed | Self::Delivered),
            because: self,
            detail: detail.into(),
        }
    }
}

impl Explanation {
    /// Judges by the protection that the store has been given.
    pub async fn read(setup: &Arc<Setup>, store: &Store, text: &str) -> Result<Self> {
        let (setup, protection, text) = (setup.clone(), store.protection(), text.trim().to_owned());
        store.read(move |store| Self::gather(&setup, store, &protection, &text)).await
    }

    fn gather(setup: &Setup, store: &Reader<'_>, protection: &Protection, text: &str) -> Result<Self> {
        let value = Observable::from_key(text)
            .and_then(|key| Observable::parse(key.kind.family(), &key.value).ok())
            .or_else(|| Observable::detect(text));
        let key = value.as_ref().map(Observable::key).or_else(|| cve_id(text));
        let records = match &value {
            Some(value) => indicators_about(store, value)?,
            None => reports_about(store, key.as_deref().unwrap_or(text))?,
        };
        let mut holds = Vec::new();
        for (source, change) in key.as_ref().map(|key| store.holds_on(key)).transpose()?.unwrap_or_default() {
            let what = if change.cause.is_some() { "removal" } else { "addition" };
            holds.push(format!("its {what} by {source} is held; see `iocsync approve {source} --dry-run`"));
        }
        let mut explanation = Self {
            value: value.as_ref().map(ToString::to_string).or(key.clone()).unwrap_or(text.into()),
            protected: value.as_ref().and_then(|value| protection.reason(value)),
            key: key.or_else(|| records.first().map(|found| found.key.clone())),
            records,
            holds,
            sinks: BTreeMap::new(),
        };
        for (name, sink) in &setup.sinks {
            let presence = match (sink.plugin.as_list(), &value) {
                (None, _) => explanation.in_stream(store, name, sink)?,
                (Some(_), None) => Because::Format.since("a list holds only indicators"),
                (Some(list), Some(value)) => {
                    let own = protect::load_files(&list.protect)?;
                    explanation.in_list(store, name, &list.policy([protection, &own]), value)?
                }
            };
            explanation.sinks.insert(name.clone(), presence);
        }
        Ok(explanation)
    }

    fn in_stream(&self, store: &Reader<'_>, name: &str, sink: &Settings) -> Result<Presence> {
        let Some(found) = self.records.first() else {
            return Ok(Because::Unknown.since("no source has reported it"));
        };
        let subject = if Some(&found.key) == self.key.as_ref() {
            String::new()
        } else {
            format!(" (as {})", found.entry.record.title())
        };
        let last_seq = found.history.last().map(|event| event.seq);
        let position = store.sink(name)?.and_then(|sink| sink.position);
        Ok(if !sink.filter.admits(&found.entry) {
            Because::Filter.since(format!("outside this sink's filter{subject}"))
        } else if let Some(reason) =
            last_seq.map(|seq| store.refusal_reason(name, seq)).transpose()?.flatten()
        {
            Because::Refused.since(format!("its last event was refused: {reason}"))
        } else if position.is_none() || position < last_seq {
            Because::Pending.since(format!("its last event is not delivered yet{subject}"))
        } else if found.standing == Standing::Removed {
            Because::Removed.since(format!("its removal was delivered{subject}"))
        } else {
            Because::Delivered.since(format!("delivered{subject}"))
        })
    }

    fn in_list(
        &self,
        store: &Reader<'_>,
        name: &str,
        policy: &Policy<'_>,
        value: &Observable,
    ) -> Result<Presence> {
        let published: Option<Published> = store.checkpoint(name)?;
        let protected = policy.protections.iter().find_map(|protection| protection.reason(value));
        let mut presences = self.records.iter().map(|found| {
            let verdict = policy.judge(
                &found.entry,
                published.as_ref().and_then(|published| published.counts.cut_from.as_ref()),
            );
            presence(found, verdict, policy, value)
        });
        let first = presences.next();
        let best = match first {
            Some(first) if !first.present => presences.find(|other| other.present).or(Some(first)),
            first => first,
        };
        let error = store.sink(name)?.and_then(|sink| sink.status.error);
        let presence = match (protected, best) {
            (Some(reason), _) => Because::Protection.since(format!("protected: {reason}")),
            (_, None) => Because::Unknown.since("no source has reported it"),
            (_, Some(best)) if best.present && published.is_none() => {
                Because::Pending.since("due to be listed")
            }
            (_, Some(best)) => best,
        };
        let caveat = match error {
            Some(error) => format!("; but the sink is failing, so an older list may be in force: {error}"),
            None if published.is_none() => {
                "; but nothing is published yet, so any older list is in force".into()
            }
            None => String::new(),
        };
        Ok(Presence { detail: presence.detail + &caveat, ..presence })
    }
}

/// What one record does for `value` in a list.
fn presence(found: &Found, verdict: Decision, policy: &Policy<'_>, value: &Observable) -> Presence {
    let title = found.entry.record.title();
    let subject = if title == value.value { "it".to_owned() } else { title.to_owned() };
    match verdict {
        _ if found.standing == Standing::Removed => {
            Because::Removed.since(format!("{subject} is no longer listed by any source"))
        }
        _ if found.standing == Standing::Historical => {
            Because::Historical.since(format!("{subject} is only known from a backfill"))
        }
        Decision::OtherType => Because::Format.since("this list does not take its type"),
        Decision::Unsupported => {
            Because::Format.since(format!("the format `{}` cannot hold {subject}", policy.format.name))
        }
        Decision::Filtered => Because::Filter
            .since(format!("{subject} is outside this list's filter (medium confidence and up, unless set)")),
        Decision::TooFewReports => {
            Because::Filter.since(format!("{subject} has fewer reports than `min_reports`"))
        }
        Decision::Protected(reason) => Because::Protection.since(format!("{subject} is protected: {reason}")),
        Decision::Cut => Because::Cap.since(format!("{subject} ranks below the list's cap")),
        Decision::Listed(pieces) if title == value.value && pieces.len() > 1 => {
            Because::Listed.since("listed, without its protected addresses")
        }
        Decision::Listed(_) if title == value.value => Because::Listed.since("listed"),
        Decision::Listed(_) => {
            let exact_only =
                policy.subdomains == Subdomains::OrExactly && policy.protected_below(title).next().is_some();
            match value.kind {
                IndicatorType::Ipv4 | IndicatorType::Ipv6 => {
                    Because::Listed.since(format!("inside the listed range {title}"))
                }
                IndicatorType::Domain if policy.subdomains == Subdomains::NotMatched || exact_only => {
                    Because::Format.since(format!("{title} is listed, but here it does not cover subdomains"))
                }
                IndicatorType::Domain => Because::Listed.since(format!("beneath the listed name {title}")),
                _ if value.inner_host().is_some_and(|host| host.value == title) => {
                    Because::Listed.since(format!("its host {title} is listed"))
                }
                _ => Because::Format.since(format!("only {title} is listed")),
            }
        }
    }
}

fn indicators_about(store: &Reader<'_>, value: &Observable) -> Result<Vec<Found>> {
    let host = value.inner_host().filter(|_| value.kind == IndicatorType::Url);
    let place = host.as_ref().unwrap_or(value);
    let ranges =
        std::iter::successors(place.network().and_then(|network| network.supernet()), ipnet::IpNet::supernet)
            .map(Observable::from);
    let names = parents(&place.value)
        .filter(|_| place.kind == IndicatorType::Domain)
        .map(|name| Observable { kind: IndicatorType::Domain, value: name.into() });
    let mut found = Vec::new();
    for candidate in [value.clone()].into_iter().chain(host.clone()).chain(ranges).chain(names) {
        if let Some(row) = store.indicator(&candidate.key())? {
            let (key, standing, listings) = (row.key.clone(), row.standing, row.listings.clone());
            let mut entry = row.into_entry()?;
            if let Record::Indicator(indicator) = &mut entry.record {
                indicator.active &= standing == Standing::Live;
            }
            found.push(Found {
                history: store.history(&key)?,
                key,
                kind: Kind::Indicator,
                standing,
                sources: entry.sources.clone(),
                entry,
                listings,
            });
        }
    }
    Ok(found)
}

/// The report with this key, or else the victims whose name holds the text.
fn reports_about(store: &Reader<'_>, text: &str) -> Result<Vec<Found>> {
    let mut keys = vec![text.to_owned()];
    if store.report(text)?.is_none() {
        keys.clear();
        let wanted = text.to_lowercase();
        store.each_report(Some((Kind::Victim, Time::EPOCH)), |key, entry, _| {
            keys.extend(
                (wanted.len() >= 3 && entry.record.title().to_lowercase().contains(&wanted)).then_some(key),
            );
            Ok(())
        })?;
    }
    let found = |key: String| {
        let entry = store.report(&key)?.context("the record has gone")?;
        let (kind, sources) = (entry.record.kind(), entry.sources.clone());
        Ok(Found {
            history: store.history(&key)?,
            key,
            kind,
            standing: Standing::Live,
            sources,
            entry,
            listings: Listings::default(),
        })
    };
    keys.into_iter().rev().take(MOST_MATCHES).map(found).collect()
}
