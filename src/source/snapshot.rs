//! Turns a feed's body into a snapshot. A row whose hash the store knows is not normalised again.
//!
//! A snapshot is all that a feed says in one poll. A rejected row cannot be read, and an ignored row is valid but asks
//! for no whole value to be blocked.

use std::sync::Arc;

use anyhow::Result;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::fetch::Body;
use crate::model::{Confidence, IndicatorType, Listing, Reach, RowStatus, Time, Tlp};
use crate::parse::{Envelope, Ioc, IocVisitor};
use crate::policy::absence::Scope;
use crate::store::{RowHash, Snapshot, SnapshotBuilder};
use crate::sys::RELEASE;

/// Passes each row of a body to the visitor.
pub type Parser = Arc<dyn Fn(&Body, &mut dyn IocVisitor) -> Result<Envelope> + Send + Sync>;

/// What a source adds to each row. Its scope's selector must change whenever this does.
#[derive(Clone, Default, serde::Serialize)]
pub struct ListingDefaults {
    /// The grade of a row that gives none.
    pub confidence: Option<Confidence>,
    pub tags: Vec<String>,
    /// The marking of a row that has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tlp: Option<Tlp>,
}

impl ListingDefaults {
    pub fn with_marking(tlp: Tlp) -> Self {
        Self { tlp: Some(tlp), ..Self::default() }
    }

    pub fn apply(&self, listing: &mut Listing) {
        listing.confidence = listing.confidence.or(self.confidence);
        let tags = listing.tags.get_or_insert_default();
        tags.extend_from_slice(&self.tags);
        tags.extend(self.tlp.filter(|_| Tlp::strictest_in(tags).is_none()).map(Tlp::tag));
        tags.sort();
        tags.dedup();
    }
}

pub struct ReadFeed {
    pub snapshot: Snapshot,
    pub envelope: Envelope,
    /// The latest `last_seen` among the rows that were normalised.
    pub newest: Option<Time>,
    /// This has the feed's exceptions.
    pub reach: Reach,
}

/// This blocks.
pub fn read(
    body: &Body,
    parser: &Parser,
    builder: SnapshotBuilder,
    scope: Scope,
    defaults: Option<ListingDefaults>,
) -> Result<ReadFeed> {
    // The same row may give another listing in another release or under other settings, so both seed its hash.
    let seed = xxh3_64(&serde_json::to_vec(&(RELEASE, &scope))?);
    let mut collector = Collector { builder, scope, defaults, seed, newest: None, reach: Reach::default() };
    let envelope = parser(body, &mut collector)?;
    Ok(ReadFeed {
        snapshot: collector.builder.finish()?,
        envelope,
        newest: collector.newest,
        reach: collector.reach,
    })
}

struct Collector {
    builder: SnapshotBuilder,
    scope: Scope,
    defaults: Option<ListingDefaults>,
    seed: u64,
    reach: Reach,
    newest: Option<Time>,
}

impl Collector {
    fn hash(&self, raw_row: &[u8]) -> Option<RowHash> {
        RowHash::new(xxh3_64_with_seed(raw_row, self.seed))
    }
}

impl IocVisitor for Collector {
    fn is_known(&mut self, raw_row: &[u8]) -> bool {
        self.hash(raw_row).is_some_and(|hash| self.builder.recognise(hash))
    }

    fn withdraw(&mut self, value: crate::model::Observable) -> Result<()> {
        self.builder.push(&value, RowStatus::FalsePositive, None)
    }

    fn visit(&mut self, ioc: Ioc, raw_row: Option<&[u8]>) -> Result<()> {
        let Some(value) = ioc.value else { return Ok(()) };
        if matches!(ioc.status, RowStatus::Exempt) && value.kind == IndicatorType::Domain {
            self.reach.add_exception(&value.value);
        }
        let RowStatus::Listed(mut listing) = ioc.status else {
            return self.builder.push(&value, ioc.status, None);
        };
        if let Some(defaults) = &self.defaults {
            defaults.apply(&mut listing);
        }
        if self.scope.admits(value.kind, listing.confidence) {
            self.newest = self.newest.max(listing.last_seen);
            let hash = raw_row.and_then(|raw_row| self.hash(raw_row));
            return self.builder.push(&value, RowStatus::Listed(listing), hash);
        }
        // A row without a grade keeps the grade that it had, so its value must not count as absent.
        if listing.confidence.is_none() && self.scope.admits(value.kind, Some(Confidence::High)) {
            return self.builder.push(&value, RowStatus::Unreadable, None);
        }
        Ok(())
    }
}
