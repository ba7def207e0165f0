//! Finds the watchlist entries and filter values that match no stored record, since those may be misspelt.
//!
//! Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use strum::VariantArray;

use crate::model::watchlist::{Watchlist, words};
use crate::model::{Filter, IndicatorType, Kind, NamedValue, Record, Time};
use crate::policy::Detail;
use crate::store::Reader;
use crate::sys::text::{count, printable};

/// Each entry that is shown is compared with every known name.
const MAX_ENTRIES_SHOWN: usize = 50;
const MAX_NAME_CHARS: usize = 80;
/// Two names are alike if this share of their letters is the same.
const LEAST_LIKENESS: f64 = 0.7;

/// Returns a line that says how many entries match, and then one for each of the first that do not.
pub fn review_watchlist(watchlist: &Watchlist, store: &Reader<'_>) -> Result<Vec<String>> {
    let labels = watchlist.labels();
    let mut has_matched = vec![false; labels.len()];
    let mut known = BTreeSet::new();
    let mut records: u64 = 0;
    store.reports().each_since(watchlist.kind, Time::EPOCH, |stored| {
        records += 1;
        watchlist
            .find(&stored.entry.record)
            .into_iter()
            .for_each(|(position, _)| has_matched[position] = true);
        match &stored.entry.record {
            Record::Vulnerability(cve) => {
                let vendor = cve.vendors().first().map_or("", String::as_str);
                known.extend(
                    cve.products()
                        .iter()
                        .flat_map(|product| [format!("{vendor} {product}"), product.clone()]),
                );
                known.extend(cve.vendors().iter().cloned());
            }
            record => known.extend([record.title().to_owned()]),
        }
        Ok(())
    })?;
    let noun = if watchlist.kind == Kind::Victim { "stored victim" } else { "stored CVE" };
    let unmatched = Vec::from_iter(labels.iter().zip(has_matched).filter(|(_, has_matched)| !has_matched));
    let mut lines = vec![format!(
        "Watchlist {} has {}, and {} matched {} of them.",
        watchlist.name,
        count(labels.len(), "entry"),
        count(records, noun),
        labels.len() - unmatched.len(),
    )];
    if records > 0 {
        let known = Spellings::new(&known);
        for (label, _) in unmatched.iter().take(MAX_ENTRIES_SHOWN) {
            lines.push(format!("  `{}` matches none{}", printable(label, MAX_NAME_CHARS), known.hint(label)));
        }
        let not_shown = unmatched.len().saturating_sub(MAX_ENTRIES_SHOWN);
        lines.extend((not_shown > 0).then(|| format!("  and {not_shown} more")));
    }
    Ok(lines)
}

/// Returns a warning for each value of a sink's filter that no stored record has.
pub fn unknown_filter_values(filters: &[(&String, &Filter)], store: &Reader<'_>) -> Result<Vec<String>> {
    let is_used =
        |key: &&NamedValue| filters.iter().any(|(_, filter)| key.in_filter(filter).next().is_some());
    let mut known: BTreeMap<NamedValue, BTreeSet<String>> =
        NamedValue::VARIANTS.iter().filter(is_used).map(|key| (*key, BTreeSet::new())).collect();
    let needs_indicators = known.contains_key(&NamedValue::Tags);
    let needs_reports = known.len() > usize::from(needs_indicators);
    let mut note = |record: &Record| {
        known.iter_mut().for_each(|(key, values)| values.extend(key.in_record(record).iter().cloned()))
    };
    for kind in IndicatorType::VARIANTS.iter().filter(|_| needs_indicators) {
        store.indicators().each_live(*kind, Detail::Summary, &mut |entry| note(&entry.record))?;
    }
    for kind in [Kind::Vulnerability, Kind::Victim].into_iter().filter(|_| needs_reports) {
        store.reports().each_since(kind, Time::EPOCH, |stored| {
            note(&stored.entry.record);
            Ok(())
        })?;
    }
    let mut warnings = Vec::new();
    for (key, values) in known.iter().filter(|(_, values)| !values.is_empty()) {
        let spellings = Spellings::new(values);
        for (sink, filter) in filters {
            for wanted in
                key.in_filter(filter).filter(|wanted| !values.iter().any(|it| key.matches(it, wanted)))
            {
                warnings.push(format!(
                    "sink {sink}: no stored record has `{wanted}` among its {key}{}",
                    spellings.hint(wanted)
                ));
            }
        }
    }
    Ok(warnings)
}

/// Each known name, after its letters alone.
struct Spellings<'a>(Vec<(String, &'a String)>);

impl<'a> Spellings<'a> {
    fn new(names: &'a BTreeSet<String>) -> Self {
        // A tag such as `malware:Emotet` may be asked for without its prefix.
        let letters = |name: &String| words(name.split_once(':').map_or(name, |(_, rest)| rest)).concat();
        Self(names.iter().map(|name| (letters(name), name)).collect())
    }

    fn hint(&self, given: &str) -> String {
        let given = words(given).concat();
        let near_in_length =
            self.0.iter().filter(|(letters, _)| letters.len().abs_diff(given.len()) <= given.len() / 2);
        let scored = near_in_length
            .map(|(letters, name)| (strsim::normalized_damerau_levenshtein(&given, letters), name));
        let nearest =
            scored.filter(|(likeness, _)| *likeness >= LEAST_LIKENESS).max_by(|a, b| a.0.total_cmp(&b.0));
        nearest
            .map(|(_, name)| format!("; the nearest is `{}`", printable(name, MAX_NAME_CHARS)))
            .unwrap_or_default()
    }
}
