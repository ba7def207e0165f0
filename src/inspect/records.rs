//! Finds the records that bear on a value or a name, each with its history. Everything here blocks.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;

use super::Question;
use crate::model::{Entry, Event, IndicatorType, Kind, Listings, Observable, Record, Standing, Time};
use crate::store::{KeyedEntry, Reader};

const MAX_MATCHED_REPORTS: usize = 10;
/// At most this many of the indicators inside a range, or of the URLs on a host, are shown.
const MAX_RECORDS_INSIDE: usize = 10;
/// A shorter search text would match too many victims.
const MIN_SEARCH_BYTES: usize = 3;
pub(super) const URL_SCHEMES: [&str; 3] = ["http", "https", "ftp"];

/// How a record bears on the value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Relation {
    Same,
    /// The record is a wider range, a parent name, or the host of a URL.
    Around,
    /// The record is a part of a range, or a URL on a host.
    Inside,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct MatchedRecord {
    pub key: String,
    pub kind: Kind,
    pub standing: Standing,
    pub relation: Relation,
    /// When a live indicator became live.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    pub sources: Vec<String>,
    #[serde(rename = "record", serialize_with = "serialize_record_fields")]
    #[cfg_attr(test, schemars(with = "crate::model::Extra"))]
    pub entry: Entry,
    /// What each source says about an indicator. A report has no listings.
    #[serde(skip_serializing_if = "Listings::is_empty")]
    #[cfg_attr(test, schemars(with = "BTreeMap<String, crate::model::Listing>"))]
    pub listings: Listings,
    /// When the value left the feed of each source whose `retain` keeps it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub retained: BTreeMap<String, Time>,
    /// When each source that lists the value, and is failing, last had a good poll.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unconfirmed: BTreeMap<String, Time>,
    pub history: Vec<Event>,
}

fn serialize_record_fields<S: serde::Serializer>(entry: &Entry, serializer: S) -> Result<S::Ok, S::Error> {
    entry.record.fields().serialize(serializer)
}

/// Returns some of the live indicators inside a range, or of the live URLs on a host.
pub(super) fn values_inside(store: &Reader<'_>, question: &Question) -> Result<Vec<Observable>> {
    let value = &question.value;
    let indicators = store.indicators();
    if let Some(range) = value.range() {
        let pieces = if question.pieces.is_empty() { vec![range] } else { question.pieces.clone() };
        // Every IPv4 address in the range begins with the octets that the prefix fixes.
        let fixed_octets =
            if value.kind == IndicatorType::Ipv4 { usize::from(range.prefix_len() / 8) } else { 0 };
        let prefix = Observable {
            kind: value.kind,
            value: value.value.split_inclusive('.').take(fixed_octets).collect(),
        };
        return indicators.beginning_with(&prefix, MAX_RECORDS_INSIDE, |found| {
            let overlaps = |network: ipnet::IpNet| {
                pieces.iter().any(|piece| piece.contains(&network) || network.contains(piece))
            };
            found.network().is_some_and(|network| overlaps(network) && !network.contains(&range))
        });
    }
    let host = match value.kind {
        IndicatorType::Ipv6 => format!("[{value}]"),
        IndicatorType::Ipv4 | IndicatorType::Domain => value.value.clone(),
        _ => return Ok(Vec::new()),
    };
    let mut urls = Vec::new();
    for scheme in URL_SCHEMES {
        let prefix = Observable { kind: IndicatorType::Url, value: format!("{scheme}://{host}") };
        let is_on_host = |url: &Observable| url.inner_host().as_ref() == Some(value);
        urls.extend(indicators.beginning_with(&prefix, MAX_RECORDS_INSIDE - urls.len(), is_on_host)?);
    }
    Ok(urls)
}

pub(super) fn read_indicator(
    store: &Reader<'_>,
    value: &Observable,
    relation: Relation,
) -> Result<Option<MatchedRecord>> {
    let Some(state) = store.indicators().get(value)? else { return Ok(None) };
    let key = value.key();
    let standing = state.standing;
    let history = store.journal().history(&key)?;
    // The store keeps a removed indicator beyond `journal.keep` only for TAXII clients.
    if standing == Standing::Removed && history.is_empty() {
        return Ok(None);
    }
    let listings = state.listings.clone();
    let mut entry = state.into_entry(value.clone()).context("the indicator has no listing")?;
    if let Record::Indicator(indicator) = &mut entry.record {
        indicator.active &= standing == Standing::Live;
    }
    let (mut retained, mut unconfirmed) = (BTreeMap::new(), BTreeMap::new());
    for name in entry.sources.iter().filter(|_| standing == Standing::Live) {
        let (source, status) = (store.source(name), store.source(name).status()?);
        retained.extend(source.departure(value)?.map(|left| (name.clone(), left)));
        unconfirmed.extend(status.error.and(status.last_success).map(|last| (name.clone(), last)));
    }
    Ok(Some(MatchedRecord {
        retained,
        unconfirmed,
        history,
        key,
        kind: Kind::Indicator,
        standing,
        relation,
        since: store.indicators().live_since(value)?,
        sources: entry.sources.clone(),
        entry,
        listings,
    }))
}

/// Finds the report whose key is `text`, or else the victims whose name contains `text`.
pub(super) fn find_reports(store: &Reader<'_>, text: &str) -> Result<Vec<MatchedRecord>> {
    let keys = if store.reports().get(text)?.is_some() {
        vec![text.to_owned()]
    } else {
        search_victims(store, text)?
    };
    keys.into_iter().rev().take(MAX_MATCHED_REPORTS).map(|key| read_report(store, key)).collect()
}

/// Returns the keys of the victims whose name contains `text`, ignoring case.
pub(super) fn search_victims(store: &Reader<'_>, text: &str) -> Result<Vec<String>> {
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

pub(super) fn read_report(store: &Reader<'_>, key: String) -> Result<MatchedRecord> {
    let entry = store.reports().get(&key)?.context("the record has gone")?;
    Ok(MatchedRecord {
        history: store.journal().history(&key)?,
        key,
        kind: entry.record.kind(),
        standing: Standing::Live,
        relation: Relation::Same,
        since: None,
        sources: entry.sources.clone(),
        entry,
        listings: Listings::default(),
        retained: BTreeMap::new(),
        unconfirmed: BTreeMap::new(),
    })
}
