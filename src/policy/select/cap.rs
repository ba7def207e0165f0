//! Keeps a list within its limits, by leaving out what ranks lowest.

use std::cmp::Reverse;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Counts, Detail, Gathered, Policy, Records, reports, size};
use crate::format::list::List;
use crate::model::{Confidence, Entry, Indicator, Observable, Time};

/// An indicator's place when a list is capped. A greater rank is kept first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rank {
    confidence: Option<Confidence>,
    reports: u32,
    last_seen: Option<Time>,
    value: Reverse<String>,
}

/// What one indicator takes of a list's cap.
struct Claim {
    rank: Rank,
    entries: usize,
    bytes: usize,
}

impl Policy<'_> {
    pub fn select(&self, records: Records<'_>) -> Result<(List, Counts)> {
        let max_entries = self.selection.max_entries.or(self.format.max_entries).unwrap_or(usize::MAX);
        // `max_entries` replaces all of the format's limits.
        let max_bytes =
            self.format.max_bytes.filter(|_| self.selection.max_entries.is_none()).unwrap_or(usize::MAX);
        let fits = |it: &Gathered, other_bytes| {
            it.counts.entries <= max_entries as u64 && it.bytes + other_bytes <= max_bytes
        };
        let mut gathered = self.gather(records, None, &self.regions)?;
        if fits(&gathered, if max_bytes == usize::MAX { 0 } else { self.bytes_of_regions() }) {
            return Ok((gathered.list, gathered.counts));
        }

        // No country pushes an indicator out, so the indicators get their room first.
        if !self.regions.is_empty() {
            drop(gathered);
            gathered = self.gather(records, None, &[])?;
        }
        let mut cut_from = None;
        if !fits(&gathered, 0) {
            drop(gathered);
            cut_from = self.first_rank_beyond(records, max_entries, max_bytes)?;
            gathered = self.gather(records, cut_from.as_ref(), &[])?;
        }
        if !self.regions.is_empty() {
            let room = max_entries.saturating_sub(gathered.counts.entries as usize);
            let (regions, regions_cut) = self.regions_within(room, max_bytes.saturating_sub(gathered.bytes));
            drop(gathered);
            gathered = self.gather(records, cut_from.as_ref(), &regions)?;
            gathered.counts.regions_cut = regions_cut;
        }
        Ok((gathered.list, Counts { cut_from, ..gathered.counts }))
    }

    pub(super) fn rank(&self, value: &Observable, indicator: &Indicator, entry: &Entry) -> Rank {
        let reports = reports(indicator, entry).unwrap_or(entry.sources.len() as u32);
        Rank {
            confidence: indicator.confidence,
            reports: if self.blocks.contains_key(value) { u32::MAX } else { reports },
            last_seen: indicator.last_seen,
            value: Reverse(indicator.value.clone()),
        }
    }

    /// Returns the best rank that does not fit within these limits.
    fn first_rank_beyond(
        &self,
        records: Records<'_>,
        max_entries: usize,
        max_bytes: usize,
    ) -> Result<Option<Rank>> {
        let mut claims = Vec::new();
        self.each_decision(records, Detail::Whole, None, |entry, decision, values| {
            if let Some(indicator) = entry.record.indicator().filter(|_| decision.is_listed()) {
                let entries = values.iter().map(self.format.entry_count).sum();
                let rank = self.rank(&indicator.observable(), indicator, entry);
                claims.push(Claim { rank, entries, bytes: size(values) });
            }
        })?;
        claims.sort_unstable_by(|first, second| second.rank.cmp(&first.rank));
        let mut entries = 0;
        let mut bytes = 0;
        for claim in claims {
            entries += claim.entries;
            bytes += claim.bytes;
            if entries > max_entries || bytes > max_bytes {
                return Ok(Some(claim.rank));
            }
        }
        Ok(None)
    }
}
