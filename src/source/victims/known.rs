//! Reduces the victims that we already have to the fields that the facets count.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Kind, Record, Time, Victim, country_code, unless_placeholder};
use crate::source::Run;
use crate::store::KeyedEntry;

/// The fields of a victim that the facets count, normalized for comparison.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KnownVictim {
    pub discovered: Time,
    group: Option<String>,
    sector: Option<String>,
    country: Option<String>,
}

/// Known victims, keyed by the service's id.
pub type KnownVictims = BTreeMap<String, KnownVictim>;

/// A field by which the facets count victims.
#[derive(Clone, Copy)]
pub enum Dimension {
    Group,
    Sector,
    Country,
}

impl Dimension {
    /// Maps every spelling of a value to the same text. Returns `None` for a placeholder such as "unknown".
    pub fn normalize(self, value: &str) -> Option<String> {
        let value = match self {
            Self::Group | Self::Sector => value,
            Self::Country => country_code(value).unwrap_or(value),
        };
        unless_placeholder(value).map(|value| value.to_lowercase())
    }

    pub fn is_same(self, left: &str, right: &str) -> bool {
        self.normalize(left) == self.normalize(right)
    }
}

impl KnownVictim {
    fn new(victim: &Victim) -> Option<Self> {
        Some(Self {
            discovered: victim.discovered?,
            group: victim.group.as_deref().and_then(|group| Dimension::Group.normalize(group)),
            sector: victim.sector.as_deref().and_then(|sector| Dimension::Sector.normalize(sector)),
            country: victim.country.as_deref().and_then(|country| Dimension::Country.normalize(country)),
        })
    }

    pub fn value(&self, dimension: Dimension) -> &Option<String> {
        match dimension {
            Dimension::Group => &self.group,
            Dimension::Sector => &self.sector,
            Dimension::Country => &self.country,
        }
    }
}

/// Collects the victims among `records`. A victim without an id or a discovery time cannot be counted, and is skipped.
pub fn known_victims<'a>(records: impl IntoIterator<Item = &'a Record>) -> KnownVictims {
    let mut known = KnownVictims::new();
    for record in records {
        if let Record::Victim(victim) = record
            && let Some(known_victim) = KnownVictim::new(victim)
            && let Some(id) = victim.id.clone().or_else(|| victim.natural_id())
        {
            known.insert(id, known_victim);
        }
    }
    known
}

/// Reads the stored victims that were discovered at or after `since`, whichever source stored them.
pub async fn stored_victims(run: &Run, since: Time) -> anyhow::Result<KnownVictims> {
    let read = run.store.read(move |store| {
        let mut known = KnownVictims::new();
        store.reports().each_since(Kind::Victim, since, |KeyedEntry { entry, .. }| {
            known.extend(known_victims([&entry.record]));
            Ok(())
        })?;
        Ok(known)
    });
    read.await
}
