//! What the sources share that get their indicators in parts, each of which is fetched once: STIX objects, MISP events
//! and the IOCs of clusters. `store::parts` keeps the parts.
//!
//! A source stores each part as it arrives, and marks the values that it touches. Its snapshot has only those values,
//! each with the rows of all its parts, and is merged and judged like any other.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

use super::Run;
use super::snapshot::ListingDefaults;
use crate::model::{Cause, Confidence, Family, IndicatorType, Listing, Observable, RowStatus, Time};
use crate::parse::{Ioc, IocVisitor};
use crate::policy::absence::Absence;
use crate::policy::guard::Guard;
use crate::store::{MergeRules, PartWriter};
use crate::sys::sha256;

/// Stores each value that it is given in one part.
pub struct PartRows<'a> {
    pub writer: PartWriter<'a>,
    /// If this is set, it is each row's `last_seen`.
    pub date: Option<Time>,
}

impl IocVisitor for PartRows<'_> {
    fn is_known(&mut self, _: &[u8]) -> bool {
        false
    }

    fn visit(&mut self, ioc: Ioc, _: Option<&[u8]>) -> Result<()> {
        let (Some(value), RowStatus::Listed(listing)) = (ioc.value, ioc.status) else { return Ok(()) };
        self.writer.add(&value, Listing { last_seen: self.date.or(listing.last_seen), ..listing })
    }
}

/// How a source's parts become its listings.
#[derive(Default, Serialize)]
pub struct Merge {
    /// Every row gets this grade, whatever its own.
    pub confidence: Option<Confidence>,
    pub defaults: Option<ListingDefaults>,
    /// An empty list admits every type.
    pub types: Vec<IndicatorType>,
    /// A part that is older than this is dropped.
    pub window: Option<Duration>,
    #[serde(skip)]
    pub hold: Option<Duration>,
    #[serde(skip)]
    pub max_added: Option<u64>,
    /// What has become of values that no part has.
    #[serde(skip)]
    pub others: BTreeMap<Observable, RowStatus>,
    /// The poll has failed, so addresses that `max_stale` has ended must not come back.
    #[serde(skip)]
    pub has_failed: bool,
}

impl Merge {
    /// Drops the parts that have expired, and makes the listings match the rest. `cursor` is stored with them.
    pub async fn commit(self, run: &mut Run, cursor: impl Serialize + Send + 'static) -> Result<()> {
        let (_, now) = run.account().await?;
        let (protection, rules) = (run.protection.clone(), run.guard.current());
        let committed = run.commit(move |source| {
            source.age_parts(now)?;
            if let Some(window) = self.window {
                source.remove_parts_until(now - window)?;
            }
            let status = source.reader().status()?;
            let is_stale = self.has_failed && status.addresses_have_expired;
            // The first poll is no flood, however large it is.
            let has_polled = status.last_success.is_some();
            let max_added = self.max_added.filter(|_| has_polled && !status.addresses_have_expired);
            let guard =
                Guard { rules, now, window: self.window, hold: self.hold, max_added, ..Guard::default() };
            let judge = |kind, listing: &Listing| self.judge(kind, listing, now);
            let rules = MergeRules {
                guard,
                judge: &judge,
                retention: None,
                protection: &protection.current(),
                open_value: None,
            };
            let settings = sha256(&serde_json::to_vec(&(&self, is_stale))?);
            let prepare = |value: &Observable, listing| {
                self.prepare(value, listing).filter(|_| !is_stale || value.kind.family() != Family::Ip)
            };
            source.merge_parts(&settings, prepare, &self.others, &rules)?;
            Ok(cursor)
        });
        committed.await
    }

    fn admits(&self, kind: IndicatorType) -> bool {
        self.types.is_empty() || self.types.contains(&kind)
    }

    fn prepare(&self, value: &Observable, mut listing: Listing) -> Option<Listing> {
        listing.confidence = self.confidence.or(listing.confidence);
        if let Some(defaults) = &self.defaults {
            defaults.apply(&mut listing);
        }
        self.admits(value.kind).then_some(listing)
    }

    fn judge(&self, kind: IndicatorType, listing: &Listing, now: Time) -> Absence {
        match listing.last_seen.zip(self.window) {
            _ if !self.admits(kind) => Absence::Dropped(Cause::Unconfigured),
            Some((last_seen, window)) if now.since(last_seen) >= window => Absence::AgedOut,
            _ => Absence::Dropped(Cause::Retracted),
        }
    }
}
