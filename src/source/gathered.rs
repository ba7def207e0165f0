//! Indicators that come in parts, each of which is fetched once: a MISP feed's events, or the IOCs of threat clusters.
//! The parts are kept in the source's cursor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use crate::model::{Cause, Listing, Observable, RowStatus, Time};
use crate::parse::Ioc;
use crate::policy::absence::Absence;
use crate::policy::guard::{Guard, Rules};
use crate::protect::Protection;
use crate::store::{MergeRules, SnapshotBuilder, SourceWriter};

/// The parts, by their ids.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gathered(pub BTreeMap<String, Part>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    pub date: Time,
    /// Each row is a key and its listing.
    rows: Vec<(String, Listing)>,
}

impl Part {
    pub fn new(date: Time, iocs: impl IntoIterator<Item = Ioc>) -> Self {
        let mut rows = Vec::new();
        for ioc in iocs {
            if let (Some(value), RowStatus::Listed(listing)) = (ioc.value, ioc.status) {
                rows.push((value.key(), Listing { last_seen: Some(date), ..listing }));
            }
        }
        Self { date, rows }
    }
}

impl Gathered {
    /// Makes the source's listings those of these parts. A listing that goes once it is older than `window` has aged out.
    pub fn merge(
        &self,
        source: &SourceWriter<'_>,
        protection: &Protection,
        rules: Arc<Rules>,
        window: Option<Duration>,
        now: Time,
    ) -> anyhow::Result<()> {
        let mut snapshot = SnapshotBuilder::new(source.folder());
        for (key, listing) in self.0.values().flat_map(|part| &part.rows) {
            let value = Observable::from_key(key).context("the cursor holds a malformed key")?;
            snapshot.push(&value, RowStatus::Listed(listing.clone()), None)?;
        }
        let guard = Guard { rules, now, window, ..Guard::default() };
        let judge = |_, listing: &Listing| match (listing.last_seen, window) {
            (Some(last_seen), Some(window)) if now.since(last_seen) >= window => Absence::AgedOut,
            _ => Absence::Dropped(Cause::Retracted),
        };
        source
            .merge(snapshot.finish()?, &MergeRules { guard, judge: &judge, protection, open_value: None })?;
        Ok(())
    }
}
