//! Finds the records that name an actor, a malware family or a victim's website. Everything here blocks.

use anyhow::Result;

use crate::model::watchlist::{host_of, words};
use crate::model::{Kind, Observable, Record, Time, parents};

use crate::store::Reader;

const MAX_OF_EACH_KIND: usize = 20;

#[derive(Default)]
pub struct Found {
    pub reports: Vec<String>,
    pub indicators: Vec<Observable>,
    /// How many more records there are than these.
    pub left_out: u64,
}

impl Found {
    /// Finds the victims whose website or name is this host, or is above or beneath it.
    pub fn by_website(store: &Reader<'_>, text: &str) -> Result<Self> {
        let mut found = Self::default();
        let Some(host) = host_of(text) else { return Ok(found) };
        let is_within =
            |inner: &str, outer: &str| inner == outer || parents(inner).any(|parent| parent == outer);
        found.add_reports(store, Kind::Victim, |record| {
            let mut hosts =
                [record.website(), Some(record.title())].into_iter().flatten().filter_map(host_of);
            hosts.any(|own| is_within(&own, &host) || is_within(&host, &own))
        })?;
        Ok(found)
    }

    /// Finds the threats, claims and live indicators of an actor, a ransomware group or a malware family.
    pub fn by_name(store: &Reader<'_>, text: &str) -> Result<Self> {
        let mut found = Self::default();
        let letters = |name: &str| words(name).concat();
        let wanted = letters(text);
        if wanted.is_empty() {
            return Ok(found);
        }
        let is_wanted = |name: &String| letters(name) == wanted;
        let names_it = |record: &Record| match record {
            Record::Victim(victim) => victim.group.iter().any(is_wanted),
            Record::Threat(threat) => threat
                .related
                .iter()
                .flatten()
                .map(|it| &it.name)
                .chain(threat.keywords.iter().flatten())
                .any(is_wanted),
            _ => false,
        };
        found.add_reports(store, Kind::Threat, names_it)?;
        found.add_reports(store, Kind::Victim, names_it)?;
        let is_wanted_tag = |tag: &String| {
            is_wanted(tag) || tag.split_once(':').is_some_and(|(_, name)| letters(name) == wanted)
        };
        store.indicators().each_tagged(|tags| tags.iter().any(is_wanted_tag), &mut |value| {
            if found.indicators.len() < MAX_OF_EACH_KIND {
                found.indicators.push(value);
            } else {
                found.left_out += 1;
            }
            Ok(())
        })?;
        Ok(found)
    }

    /// Adds the newest reports of a kind that pass a test.
    fn add_reports(&mut self, store: &Reader<'_>, kind: Kind, test: impl Fn(&Record) -> bool) -> Result<()> {
        let mut keys = Vec::new();
        store.reports().each_since(kind, Time::EPOCH, |stored| {
            keys.extend(test(&stored.entry.record).then_some(stored.key));
            Ok(())
        })?;
        self.left_out += keys.len().saturating_sub(MAX_OF_EACH_KIND) as u64;
        self.reports.extend(keys.into_iter().rev().take(MAX_OF_EACH_KIND));
        Ok(())
    }
}
