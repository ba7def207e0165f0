//! Gathers hits and contacts in memory, so that many lines cost one transaction.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Found;
use crate::model::{DAY, Observable, Tally, Time};
use crate::policy::sighting::Hits;
use crate::store::sightings::{Activity, NewContacts, SourceHits};

/// A batch takes about this much memory at most.
const MAX_BYTES: usize = 16 << 20;
const HIT_OVERHEAD_BYTES: usize = 900;

/// Who contacted which value, as one log tells it.
pub struct Visit<'a> {
    pub value: &'a Observable,
    pub client: Option<String>,
    pub log: &'a str,
    pub tally: Tally,
}

/// What else is known about a hit.
#[derive(Default)]
pub struct Details {
    pub site: Option<String>,
    pub client_name: Option<String>,
    pub user: Option<String>,
    pub place: Option<(String, u64)>,
    pub retro: bool,
    /// When the contact was. A line that only tells an outcome has no time in its tally.
    pub time: Time,
}

type Days = BTreeMap<Time, Tally>;

/// An indicator, a client and a site.
type SightingKey = (Observable, Option<String>, Option<String>);

#[derive(Default)]
pub struct Batch {
    contacts: NewContacts,
    hits: BTreeMap<SightingKey, (Hits, Days)>,
    /// These are by day, and then by source, with `None` for the total.
    counts: BTreeMap<(Time, Option<String>), SourceHits>,
    bytes_of_hits: usize,
}

impl Batch {
    pub fn is_full(&self) -> bool {
        self.bytes_of_hits + self.contacts.bytes() >= MAX_BYTES
    }

    pub fn has_hits(&self) -> bool {
        !self.hits.is_empty()
    }

    pub fn remember(&mut self, Visit { value, client, log, tally }: Visit<'_>) {
        self.contacts.add(value, log, client.as_deref(), tally);
    }

    pub fn add_hit(
        &mut self,
        Visit { value, client, log, tally }: Visit<'_>,
        found: Found,
        details: Details,
    ) {
        let Details { site, client_name, user, place, retro, time } = details;
        if tally.is_probe() {
            return self.count(&found.sources, time.floor(DAY), tally, true);
        }
        let Found { indicator, sources, reason, tlp, trial, protected, location, .. } = found;
        let (known, days) =
            self.hits.entry((indicator.clone(), client.clone(), site.clone())).or_insert_with(|| {
                self.bytes_of_hits += HIT_OVERHEAD_BYTES + 2 * value.value.len();
                Default::default()
            });
        days.entry(time.floor(DAY)).or_default().add(tally);
        let (indicator, value, log, retro) =
            (indicator.key(), value.to_string(), log.into(), retro || known.retro);
        let hits = Hits {
            indicator,
            client,
            site,
            client_name,
            user,
            place,
            protected,
            location,
            value,
            log,
            sources,
            reason,
            tlp,
            trial,
            retro,
            tally,
        };
        let earlier = std::mem::replace(known, hits);
        known.follow(earlier);
    }

    fn count(&mut self, sources: &[String], day: Time, tally: Tally, is_probe: bool) {
        for source in sources.iter().cloned().map(Some).chain([None]) {
            let counts = self.counts.entry((day, source)).or_default();
            if is_probe {
                counts.probes += tally.count;
            } else {
                counts.all += tally.count;
                counts.unique += if sources.len() == 1 { tally.count } else { 0 };
                counts.blocked += tally.blocked;
                counts.got_through += tally.got_through;
            }
        }
    }

    pub fn save(mut self, activity: &Activity<'_>, now: Time) -> Result<()> {
        activity.remember(std::mem::take(&mut self.contacts))?;
        let hits = std::mem::take(&mut self.hits);
        for (hits, days) in hits.values() {
            days.iter()
                .for_each(|(day, tally)| self.count(&hits.sources, *day, *tally, hits.tally.is_probe()));
        }
        for ((day, source), counts) in &self.counts {
            activity.count_hits(source.as_deref(), *day, *counts)?;
        }
        if hits.is_empty() {
            return Ok(());
        }
        // Only a later line may have told that a probe was blocked.
        activity.add_hits(hits.into_values().map(|(hits, _)| hits).filter(|hits| !hits.tally.is_probe()), now)
    }
}
