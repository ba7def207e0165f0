//! Indicators that come in parts, each fetched once: a MISP feed's events, or the IOCs of clusters.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::model::{Cause, DAY, HOUR, Listing, Observable, RowStatus, Time};
use crate::parse::Ioc;
use crate::store::{Absence, Departure, Guard, SnapshotBuilder, Tx};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gathered(pub BTreeMap<String, Part>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub date: Time,
    rows: Vec<(String, Listing)>,
}

impl Part {
    pub fn new(date: Time, iocs: impl IntoIterator<Item = Ioc>) -> Self {
        let row = |ioc: Ioc| match ioc.verdict {
            RowStatus::Listed(listing) => {
                Some((ioc.value?.key(), Listing { last_seen: Some(date), ..listing }))
            }
            _ => None,
        };
        Self { date, rows: iocs.into_iter().filter_map(row).collect() }
    }
}

impl Gathered {
    /// Makes the source's listings those of these parts. What goes once it is older than `window` has aged out.
    pub fn merge(
        &self,
        tx: &mut Tx<'_>,
        source: &str,
        window: Option<Duration>,
        now: Time,
    ) -> anyhow::Result<()> {
        let mut snapshot = SnapshotBuilder::new(tx.folder());
        for (key, listing) in self.0.values().flat_map(|part| &part.rows) {
            let value = Observable::from_key(key).context("the cursor holds a malformed key")?;
            snapshot.push(&value, &RowStatus::Listed(listing.clone()))?;
        }
        let guard = Guard {
            now,
            hold: HOUR * 6,
            hold_if_empty: window.unwrap_or(DAY * 7),
            polls: 3,
            max_added: None,
        };
        let judge = |absence: Absence<'_>| match absence.listing.last_seen.zip(window) {
            Some((last_seen, window)) if now.since(last_seen) >= window => Departure::AgedOut,
            _ => Departure::Dropped(Cause::Retracted),
        };
        tx.merge(source, snapshot.finish()?, &guard, &judge).map(drop)
    }
}
