//! Gathers hits and contacts in memory, so that many lines cost one transaction.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Found;
use crate::model::{Observable, Tally, Time};
use crate::policy::sighting::Hits;
use crate::store::sightings::{Activity, ContactKey, SourceHits};

/// A batch takes about this much memory at most.
const MAX_BYTES: usize = 16 << 20;
const CONTACT_OVERHEAD_BYTES: usize = 200;
const HIT_OVERHEAD_BYTES: usize = 900;

/// Who contacted which value, as one log tells it.
pub struct Visit<'a> {
    pub value: &'a Observable,
    pub client: Option<String>,
    pub log: &'a str,
    pub tally: Tally,
}

#[derive(Default)]
pub struct Batch {
    /// These are by log, and then by value and client.
    contacts: BTreeMap<String, BTreeMap<(ContactKey, Option<String>), Tally>>,
    /// These are by indicator and client.
    hits: BTreeMap<(Observable, Option<String>), Hits>,
    by_source: BTreeMap<String, SourceHits>,
    bytes: usize,
}

impl Batch {
    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    pub fn has_hits(&self) -> bool {
        !self.hits.is_empty()
    }

    pub fn remember(&mut self, Visit { value, client, log, tally }: Visit<'_>) {
        let contacts = self.contacts.entry(log.into()).or_default();
        let known = contacts.entry((ContactKey::of(value), client)).or_insert_with(|| {
            self.bytes += CONTACT_OVERHEAD_BYTES + value.value.len();
            Tally::default()
        });
        known.add(tally);
    }

    pub fn add_hit(&mut self, Visit { value, client, log, tally }: Visit<'_>, found: Found, retro: bool) {
        for source in &found.sources {
            let hits = self.by_source.entry(source.clone()).or_default();
            hits.all += tally.count;
            hits.unique += if found.sources.len() == 1 { tally.count } else { 0 };
        }
        let hits = self.hits.entry((found.indicator.clone(), client.clone())).or_insert_with(|| {
            self.bytes += HIT_OVERHEAD_BYTES + 2 * value.value.len();
            let Found { indicator, sources, reason, tlp, trial, .. } = found;
            let (indicator, value, log) = (indicator.key(), value.to_string(), log.into());
            Hits { indicator, client, value, log, sources, reason, tlp, trial, ..Hits::default() }
        });
        hits.retro |= retro;
        hits.tally.add(tally);
    }

    /// Returns the hits for which there was no room.
    pub fn save(self, activity: &Activity<'_>, now: Time) -> Result<Vec<Hits>> {
        for (log, contacts) in &self.contacts {
            for ((key, client), tally) in contacts {
                activity.remember(key, client.as_deref(), log, tally)?;
            }
        }
        for (source, hits) in &self.by_source {
            activity.count_hits(source, *hits, now)?;
        }
        if self.hits.is_empty() {
            return Ok(Vec::new());
        }
        activity.count_total_hits(self.hits.values().map(|hits| hits.tally.count).sum(), now)?;
        activity.add_hits(self.hits.into_values(), now)
    }
}
