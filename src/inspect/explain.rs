//! Gathers what is known about one value: the records that match it, their history, and its presence in each sink.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Setup;
use super::presence::{Presence, presence_in_sink};
use crate::model::{
    Entry, Event, IndicatorType, Kind, Listings, Observable, Record, Standing, Time, cve_id, parents,
};
use crate::protect::Protection;
use crate::store::{KeyedEntry, Reader, Store};

const MAX_MATCHED_REPORTS: usize = 10;
/// A shorter search text would match too many victims.
const MIN_SEARCH_BYTES: usize = 3;

#[derive(Debug, Serialize)]
pub struct Explanation {
    /// The value that the operator asked about, normalised.
    pub value: String,
    pub key: Option<String>,
    /// The reason why the value must never be blocked. It is set even if no source lists the value.
    pub protected: Option<String>,
    /// The value's own record comes first, then the records of the ranges or parent names that contain the value.
    pub records: Vec<MatchedRecord>,
    /// One sentence for each held change to the value.
    pub holds: Vec<String>,
    pub sinks: BTreeMap<String, Presence>,
}

#[derive(Debug, Serialize)]
pub struct MatchedRecord {
    pub key: String,
    pub kind: Kind,
    pub standing: Standing,
    pub sources: Vec<String>,
    #[serde(rename = "record", serialize_with = "serialize_record_fields")]
    pub entry: Entry,
    /// What each source says about an indicator. A report has no listings.
    #[serde(skip_serializing_if = "Listings::is_empty")]
    pub listings: Listings,
    pub history: Vec<Event>,
}

fn serialize_record_fields<S: serde::Serializer>(entry: &Entry, serializer: S) -> Result<S::Ok, S::Error> {
    entry.record.fields().serialize(serializer)
}

impl Explanation {
    pub async fn read(
        setup: &Arc<Setup>,
        store: &Store,
        protection: Arc<Protection>,
        text: &str,
    ) -> Result<Self> {
        let setup = setup.clone();
        let text = text.trim().to_owned();
        store.read(move |store| Self::gather(&setup, store, &protection, &text)).await
    }

    fn gather(setup: &Setup, store: &Reader<'_>, protection: &Protection, text: &str) -> Result<Self> {
        let observable = parse_observable(text);
        let key = observable.as_ref().map(Observable::key).or_else(|| cve_id(text));
        let value = match &observable {
            Some(observable) => observable.to_string(),
            None => key.as_deref().unwrap_or(text).to_owned(),
        };
        let records = match &observable {
            Some(observable) => find_indicators(store, observable)?,
            None => find_reports(store, &value)?,
        };
        let holds = match &key {
            Some(key) => describe_holds(store, key)?,
            None => Vec::new(),
        };
        let mut explanation = Self {
            value,
            key: key.or_else(|| records.first().map(|matched| matched.key.clone())),
            protected: observable.as_ref().and_then(|observable| protection.reason(observable)),
            records,
            holds,
            sinks: BTreeMap::new(),
        };
        for (name, sink) in &setup.sinks {
            let presence =
                presence_in_sink(&explanation, observable.as_ref(), store, protection, name, sink)?;
            explanation.sinks.insert(name.clone(), presence);
        }
        Ok(explanation)
    }
}

/// Accepts a record's key, such as `domain:a.example`, or a bare value.
fn parse_observable(text: &str) -> Option<Observable> {
    Observable::from_key(text)
        .and_then(|key| Observable::parse(key.kind.family(), &key.value).ok())
        .or_else(|| Observable::detect(text))
}

fn describe_holds(store: &Reader<'_>, key: &str) -> Result<Vec<String>> {
    let mut holds = Vec::new();
    for (source, change) in store.holds().on_key(key)? {
        let action = if change.cause.is_some() { "removal" } else { "addition" };
        holds.push(format!("its {action} by {source} is held; see `iocsync approve {source} --dry-run`"));
    }
    Ok(holds)
}

/// Returns the value itself, then a URL's host, then each wider range or parent name.
fn covering_values(value: &Observable) -> Vec<Observable> {
    let mut values = vec![value.clone()];
    let url_host = if value.kind == IndicatorType::Url { value.inner_host() } else { None };
    if let Some(host) = &url_host {
        values.push(host.clone());
    }
    let host = url_host.as_ref().unwrap_or(value);
    if let Some(mut network) = host.network() {
        while let Some(wider) = network.supernet() {
            values.push(Observable::from(wider));
            network = wider;
        }
    }
    if host.kind == IndicatorType::Domain {
        for name in parents(&host.value) {
            values.push(Observable { kind: IndicatorType::Domain, value: name.into() });
        }
    }
    values
}

fn find_indicators(store: &Reader<'_>, value: &Observable) -> Result<Vec<MatchedRecord>> {
    let mut matches = Vec::new();
    for candidate in covering_values(value) {
        let Some(state) = store.indicators().get(&candidate)? else { continue };
        let key = candidate.key();
        let standing = state.standing;
        let history = store.journal().history(&key)?;
        // The store keeps a removed indicator beyond `journal.keep` only for TAXII clients.
        if standing == Standing::Removed && history.is_empty() {
            continue;
        }
        let listings = state.listings.clone();
        let mut entry = state.into_entry(candidate).context("the indicator has no listing")?;
        if let Record::Indicator(indicator) = &mut entry.record {
            indicator.active &= standing == Standing::Live;
        }
        matches.push(MatchedRecord {
            history,
            key,
            kind: Kind::Indicator,
            standing,
            sources: entry.sources.clone(),
            entry,
            listings,
        });
    }
    Ok(matches)
}

/// Finds the report whose key is `text`, or else the victims whose name contains `text`.
fn find_reports(store: &Reader<'_>, text: &str) -> Result<Vec<MatchedRecord>> {
    let keys = if store.reports().get(text)?.is_some() {
        vec![text.to_owned()]
    } else {
        search_victims(store, text)?
    };
    keys.into_iter().rev().take(MAX_MATCHED_REPORTS).map(|key| read_report(store, key)).collect()
}

/// Returns the keys of the victims whose name contains `text`, ignoring case.
fn search_victims(store: &Reader<'_>, text: &str) -> Result<Vec<String>> {
    let needle = text.to_lowercase();
    let mut keys = Vec::new();
    if needle.len() < MIN_SEARCH_BYTES {
        return Ok(keys);
    }
    store.reports().each_since(Kind::Victim, Time::EPOCH, |KeyedEntry { key, entry, .. }| {
        if entry.record.title().to_lowercase().contains(&needle) {
            keys.push(key);
        }
        Ok(())
    })?;
    Ok(keys)
}

fn read_report(store: &Reader<'_>, key: String) -> Result<MatchedRecord> {
    let entry = store.reports().get(&key)?.context("the record has gone")?;
    Ok(MatchedRecord {
        history: store.journal().history(&key)?,
        key,
        kind: entry.record.kind(),
        standing: Standing::Live,
        sources: entry.sources.clone(),
        entry,
        listings: Listings::default(),
    })
}
