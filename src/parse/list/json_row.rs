//! Reads one row of a JSON feed: a plain row, a STIX object, or an OTX pulse.

use std::borrow::Cow;

use anyhow::{Result, bail};
use serde_json::value::RawValue;

use super::names::{self, Field, Tier, ValueName};
use super::rows::{FeedRow, RowReader};
use super::stix::{self, BundleFacts};
use super::values;
use crate::model::{Family, Listing, Observable};
use crate::parse::envelope::RowVisitor;
use crate::parse::ioc::read_listing;
use crate::parse::row::json_text;
use crate::parse::{Row, RowError, RowStats};
use crate::sys::text::printable;

/// Only this many keys of a row are considered for its indicator.
const MAX_CANDIDATES: usize = 64;
const MAX_KEYS_REPORTED: usize = 10;
const MAX_KEY_CHARS: usize = 60;
/// A pulse's name and tags, counted once for each of its indicators, may take this much.
const MAX_COPIED_PULSE_BYTES: usize = 64 << 20;

pub struct JsonRows<'a, 'r> {
    reader: &'a mut RowReader<'r>,
    /// The keys that `column` names.
    keys: Vec<String>,
    bundle: BundleFacts,
    pub keys_used: Vec<String>,
}

/// A key of a row that may hold the indicator.
struct Candidate<'a> {
    key: String,
    name: Option<ValueName>,
    texts: Vec<Cow<'a, str>>,
}

impl<'a, 'r> JsonRows<'a, 'r> {
    pub(super) fn new(reader: &'a mut RowReader<'r>, keys: Vec<String>, bundle: BundleFacts) -> Self {
        Self { reader, keys, bundle, keys_used: Vec::new() }
    }

    fn read_plain_row(
        &mut self,
        mut row: Row<'_>,
        json: &str,
        pulse: Option<&Listing>,
        stats: &mut RowStats,
    ) -> Result<()> {
        let chosen = if json.starts_with('"') { choose(&row, &[])? } else { choose(&row, &self.keys)? };
        if let Some(error) = why_not_a_row(&row, &chosen) {
            stats.count(Some(error), || json.into());
            return Ok(());
        }
        let mut cells = Vec::new();
        for Candidate { key, texts, .. } in chosen {
            row.take_json(&key);
            cells.extend(texts);
            if self.keys_used.len() < MAX_KEYS_REPORTED && !self.keys_used.contains(&key) {
                self.keys_used.push(key);
            }
        }
        let field = |(name, json)| Some((names::field(name)?, scalar_text(json)?));
        let mut fields: Vec<(Field, Cow<'_, str>)> = row.fields().filter_map(field).collect();
        let prefix_length = fields.iter().find(|(field, _)| *field == Field::PrefixLength);
        if let ([cell], Some((_, length))) = (&mut cells[..], prefix_length)
            && let Some(network) = values::network_at(cell, length)
        {
            *cell = network.to_string().into();
        }
        row.take_json("type");
        row.take_json("confidence");
        let mut listing = read_listing(row);
        if let Some(pulse) = pulse {
            listing = listing.over(pulse);
            fields.retain(|(field, _)| *field != Field::Note);
        }
        let raw_row = pulse.is_none().then_some(json.as_bytes());
        let row = FeedRow { cells, fields, listing, is_exception: false };
        self.reader.read(Ok(row), raw_row, stats, || json.into())
    }

    /// An OTX pulse is a report that holds its own array of indicators.
    fn read_pulse(
        &mut self,
        mut pulse: Row<'_>,
        indicators: &[&RawValue],
        stats: &mut RowStats,
    ) -> Result<()> {
        let listing = Listing {
            reason: pulse.string("name"),
            tags: pulse.names("tags", |_| None),
            ..Listing::default()
        };
        anyhow::ensure!(
            listing.size_for(indicators.len()) <= MAX_COPIED_PULSE_BYTES,
            "a pulse's name and tags, counted once for each indicator, are larger than 64 MiB"
        );
        for json in indicators.iter().map(|json| json.get()) {
            match serde_json::from_str(json) {
                Ok(row) => self.read_plain_row(row, json, Some(&listing), stats)?,
                Err(_) => stats.count(Some(RowError::Invalid("not a JSON object")), || json.into()),
            }
        }
        Ok(())
    }
}

impl RowVisitor for JsonRows<'_, '_> {
    fn is_known(&mut self, json: &str) -> bool {
        // A row that was listed before may have a later version by now.
        self.bundle.is_empty() && self.reader.visitor.is_known(json.as_bytes())
    }

    fn visit(&mut self, mut row: Row<'_>, json: &str, stats: &mut RowStats) -> Result<()> {
        if stix::is_object(&row) {
            return stix::read_object(row, json, &self.bundle, self.reader, stats);
        }
        match pulse_indicators(&mut row) {
            Some(indicators) => self.read_pulse(row, &indicators, stats),
            None => self.read_plain_row(row, json, None, stats),
        }
    }
}

fn pulse_indicators<'a>(row: &mut Row<'a>) -> Option<Vec<&'a RawValue>> {
    let holds_rows =
        |json: &str| json.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['{', ']']));
    let is_pulse = row.fields().any(|(name, json)| name == "indicators" && holds_rows(json));
    if is_pulse { row.take("indicators") } else { None }
}

fn why_not_a_row(row: &Row<'_>, chosen: &[Candidate<'_>]) -> Option<RowError> {
    let has = |key: &str, test: fn(&str) -> bool| row.fields().any(|(name, json)| name == key && test(json));
    let is_error = has("error", |json| json.starts_with('{') || json == "true" || json_text(json).is_some())
        || has("message", |json| json.starts_with('"'))
            && has("status", |json| matches!(json.parse(), Ok(400..600)));
    if is_error {
        Some(RowError::Invalid("an error message"))
    } else if !chosen.is_empty() {
        None
    } else if has("type", |json| json == "\"metadata\"") {
        Some(RowError::Ignored("the feed's own description"))
    } else {
        Some(RowError::Invalid("it has no known key for an indicator; name the key in `column`"))
    }
}

/// Whether an item of an array is an indicator, or a row that has one.
pub fn has_value(json: &str, keys: &[String]) -> bool {
    if let Some(text) = json_text(json) {
        return values::certain_family(&text).is_some();
    }
    let Ok(mut row) = serde_json::from_str::<Row<'_>>(json) else { return false };
    row.has("pattern")
        || pulse_indicators(&mut row).is_some()
        || candidates(&row, keys)
            .iter()
            .flat_map(|candidate| &candidate.texts)
            .any(|text| values::is_value(text))
}

/// Returns the text of a string, a number or a flag.
fn scalar_text(json: &str) -> Option<Cow<'_, str>> {
    if json.starts_with(['"', '[', '{']) { json_text(json) } else { Some(json.into()) }
}

/// Returns the text of a string, or of each string in an array.
fn texts(json: &str) -> Vec<Cow<'_, str>> {
    if !json.starts_with('[') {
        return json_text(json).into_iter().collect();
    }
    let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
    items.into_iter().filter_map(|item| json_text(item.get())).collect()
}

/// Finds a key, or a path such as `source.ip`.
fn find<'a>(row: &Row<'a>, key: &str) -> Option<&'a str> {
    let direct = row
        .fields()
        .find(|(name, _)| *name == key)
        .or_else(|| row.fields().find(|(name, _)| names::is_same(name, key)));
    direct.map(|(_, json)| json).or_else(|| {
        let (outer, inner) = key.split_once('.')?;
        find(&serde_json::from_str(find(row, outer)?).ok()?, inner)
    })
}

fn candidates<'a>(row: &Row<'a>, keys: &[String]) -> Vec<Candidate<'a>> {
    let candidate = |key: &str, name, json| {
        Some(Candidate { key: key.into(), name, texts: texts(json) })
            .filter(|candidate| !candidate.texts.is_empty())
    };
    if keys.is_empty() {
        row.fields()
            .filter_map(|(key, json)| candidate(key, Some(names::value_name(key)?), json))
            .take(MAX_CANDIDATES)
            .collect()
    } else {
        keys.iter().filter_map(|key| candidate(key, None, find(row, key)?)).collect()
    }
}

/// Chooses the keys that hold the row's indicator. It fails if two keys have an equal claim.
fn choose<'a>(row: &Row<'a>, keys: &[String]) -> Result<Vec<Candidate<'a>>> {
    let mut candidates = candidates(row, keys);
    if candidates.len() <= 1 || !keys.is_empty() {
        return Ok(candidates);
    }
    let best_name = candidates.iter().filter_map(|candidate| candidate.name).min();
    let mut parsed: Vec<(Candidate<'a>, Observable)> = Vec::new();
    if best_name.is_some_and(|name| name.tier == Tier::Indicator) {
        candidates.retain(|candidate| candidate.name == best_name);
        candidates.truncate(1);
        return Ok(candidates);
    }
    let mut unreadable = Vec::new();
    for candidate in candidates {
        match values::detect(&candidate.texts[0]) {
            Some(value) => parsed.push((candidate, value)),
            None => unreadable.push(candidate),
        }
    }
    // The host of an invalid URL must not be blocked in its place.
    let has_invalid_url = unreadable.iter().any(|candidate| candidate.texts[0].contains("://"));
    if parsed.is_empty() || has_invalid_url {
        unreadable.truncate(1);
        return Ok(unreadable);
    }
    choose_by_family(parsed)
}

fn choose_by_family(mut parsed: Vec<(Candidate<'_>, Observable)>) -> Result<Vec<Candidate<'_>>> {
    // A row that is about a URL may give its host and address too, which other sites may share.
    if let Some(index) = parsed.iter().position(|(_, value)| value.kind.family() == Family::Url) {
        let (candidate, url) = parsed.remove(index);
        let is_reference = parsed
            .iter()
            .any(|(_, other)| values::is_report_on(&url, other) || values::is_unrelated_name(&url, other));
        if !is_reference {
            return Ok(vec![candidate]);
        }
    }
    let Some((best, best_value)) = parsed.iter().min_by_key(|(candidate, _)| candidate.name) else {
        return Ok(Vec::new());
    };
    let (best_key, family) = (best.key.clone(), best_value.kind.family());
    if let Some(rival) =
        earlier_host_of_other_family(&parsed, family).or_else(|| other_end(&parsed, &best_key))
    {
        let [first, second] = [rival, &best_key].map(|key| printable(key, MAX_KEY_CHARS));
        bail!("its rows have both `{first}` and `{second}`; name the one to block in `column`");
    }
    parsed.retain(|(candidate, value)| {
        candidate.key == best_key || family == Family::Hash && value.kind.family() == family
    });
    Ok(parsed.into_iter().map(|(candidate, _)| candidate).collect())
}

/// A name beside an address may be the threat, or only the provider's. So the highest-ranked key, whose value is of
/// `family`, is trusted only if it also comes first.
fn earlier_host_of_other_family<'a>(
    parsed: &'a [(Candidate<'_>, Observable)],
    family: Family,
) -> Option<&'a str> {
    let is_host = |family| matches!(family, Family::Ip | Family::Domain);
    let (first, value) = parsed.iter().find(|(_, value)| is_host(value.kind.family()))?;
    (is_host(family) && value.kind.family() != family).then_some(&first.key)
}

/// Finds the key of a connection's other end. Either end may be the threat.
fn other_end<'a>(parsed: &'a [(Candidate<'_>, Observable)], key: &str) -> Option<&'a str> {
    let is_other_end = |other: &&str| {
        names::is_source_address(key) && names::is_destination_address(other)
            || names::is_destination_address(key) && names::is_source_address(other)
    };
    parsed.iter().map(|(candidate, _)| candidate.key.as_str()).find(is_other_end)
}
