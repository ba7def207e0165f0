//! Keeps the database from growing for ever.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;

use super::db::{Db, Meta};
use super::indicator_rows::{IndicatorRow, RowEdits};
use super::journal::{CHANGES, IndicatorChange};
use super::key::Key;
use super::listings::{self, ListingEdit, StateRef};
use super::{Store, Tx};
use crate::format::stix;
use crate::model::{Action, DAY, Period, Time};

/// A TAXII collection shows an object that is not an active indicator until it has gone unchanged for this long.
pub const ENDED_OBJECTS_KEPT: Duration = days(180);
/// A report is remembered for as long as any query could return it.
const REPORTS_KEPT: Duration = days(120);
const CVES_KEPT: Duration = days(760);
const LEDGER_KEPT: Duration = days(2);
const FETCHES_KEPT: Duration = days(30);
const STATISTICS_KEPT: Duration = days(366);
const REQUESTS_KEPT: u32 = 1000;
/// One transaction prunes at most this many pages of changes, so that other writers need not wait long.
const PAGES_PER_STEP: usize = 40;

const fn days(count: u64) -> Duration {
    Duration::from_hours(count * 24)
}

/// The `[journal]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    /// Delivered events stay for this long, for `explain` and `replay`. An event that a sink still needs always stays.
    pub keep: Period,
    /// A sink that left the config keeps its position for this long.
    pub keep_removed_sinks: Period,
}

impl Default for Retention {
    fn default() -> Self {
        Self { keep: Period(DAY * 30), keep_removed_sinks: Period(DAY * 7) }
    }
}

impl Store {
    pub async fn prune(&self, retention: &Retention, local_now: Time) -> Result<()> {
        let retention = retention.clone();
        let collect_up_to = self.write(move |tx| prune_by_age(tx, &retention, local_now)).await?;
        while self.write(move |tx| collect_step(tx.db, collect_up_to)).await?.has_more {}
        // Each step of this statement gives one free page back to the file system.
        self.write(|tx| tx.db.all("PRAGMA incremental_vacuum", [], |_| Ok(()))).await?;
        Ok(())
    }
}

/// Deletes what is old, apart from the changes of indicators. Returns the seq up to which those may be collected.
fn prune_by_age(tx: &Tx<'_>, retention: &Retention, local_now: Time) -> Result<u64> {
    let db = tx.db;
    // The ledger and the reports use the API server's clock. All other times use the local clock.
    let account = tx.ledger().account()?;
    let now = account.capped_by_last_reply(local_now);
    let server_now = account.server_time(local_now).min(now);
    let old = now - retention.keep.0;

    db.run("DELETE FROM sinks WHERE left_at < ?", [now - retention.keep_removed_sinks.0])?;
    let head = tx.journal().head()?;
    // A list that is held or paused is rendered from the records as they were at its basis.
    let sql = "SELECT min(coalesce(position, control ->> '$.basis.head')) FROM sinks
               WHERE coalesce(position, control ->> '$.pause') IS NOT NULL OR name IN (SELECT sink FROM holds)";
    let delivered: u64 = db.value(sql, [])?.unwrap_or(head);
    let last_old = delivered.min(last_change_before(db, old, local_now, db.meta(Meta::Pruned)?)?);
    if last_old > db.meta(Meta::Pruned)? {
        db.set_meta(Meta::Pruned, &last_old)?;
        db.run(
            "DELETE FROM copied_changes WHERE seq <= ? AND seq NOT IN (SELECT seq FROM refused)",
            [last_old],
        )?;
    }

    prune_reports(db, server_now)?;
    db.run("DELETE FROM ledger WHERE time < ?", [server_now - LEDGER_KEPT])?;
    db.run("DELETE FROM daily_changes WHERE day < ?", [now - STATISTICS_KEPT])?;
    db.run("DELETE FROM daily_packets WHERE day < ?", [now - STATISTICS_KEPT])?;
    db.run("DELETE FROM past_problems WHERE ended < ?", [now - STATISTICS_KEPT])?;
    db.run("DELETE FROM turnover WHERE day < ?", [now - STATISTICS_KEPT])?;
    db.run("DELETE FROM gaps WHERE acknowledged AND end < ?", [now - STATISTICS_KEPT])?;
    db.run("DELETE FROM fetches WHERE last < ?", [now - FETCHES_KEPT])?;
    db.run("DELETE FROM rejects WHERE time < ?", [old])?;
    db.run("DELETE FROM allowances WHERE until < ?", [old])?;
    db.run("DELETE FROM blocks WHERE until < ?", [old])?;
    db.run("DELETE FROM requests WHERE id < (SELECT max(id) - ? FROM requests)", [REQUESTS_KEPT])?;
    db.run(
        "DELETE FROM objects WHERE (sink, id) IN (SELECT sink, id FROM objects AS this WHERE NOT lasting AND added < ?
             AND version = (SELECT max(version) FROM objects WHERE sink = this.sink AND id = this.id))",
        [now - ENDED_OBJECTS_KEPT],
    )?;

    let pruned = db.meta(Meta::Pruned)?;
    if db.value::<bool>("SELECT 1 FROM sinks WHERE collection IS NOT NULL", [])?.is_none() {
        return Ok(pruned);
    }
    // A collection reads an indicator's versions from its changes, so they stay for as long as it shows them.
    let collected = db.meta(Meta::Collected)?;
    Ok(pruned.min(last_change_before(db, now - ENDED_OBJECTS_KEPT, local_now, collected)?))
}

fn prune_reports(db: Db<'_>, now: Time) -> Result<()> {
    // The company's posts and keyword hits have no window, so those are never forgotten. Nor are exposures.
    db.run(
        "DELETE FROM reports WHERE kind IN ('victim', 'threat', 'alert') AND date < ?1 AND created < ?1
         AND NOT EXISTS (SELECT 1 FROM json_each(entry, '$.sources') JOIN sources ON name = value
                         WHERE sources.type IN ('company', 'keyword-hits'))",
        [now - REPORTS_KEPT],
    )?;
    // CVEs in the KEV catalogue are kept, because a poll of that catalogue returns them however old they are.
    db.run(
        "DELETE FROM reports WHERE kind = 'vulnerability' AND date < ?1 AND created < ?1
         AND entry ->> '$.record.vulnerability.in_kev' IS NOT TRUE",
        [now - CVES_KEPT],
    )
}

/// Returns the last seq from before `old`, looking only after the seq `floor`. The clock may have jumped. A change that
/// is dated over a day ahead does not stop pruning, and a change with an old date is kept if a recent change precedes it.
fn last_change_before(db: Db<'_>, old: Time, local_now: Time, floor: u64) -> Result<u64> {
    let sql = "SELECT first_seq FROM segments WHERE first_seq > ? AND time BETWEEN ? AND ? ORDER BY first_seq LIMIT 1";
    let first_recent: i64 = db.value(sql, (floor, old, local_now + DAY))?.unwrap_or(i64::MAX);
    let sql =
        "SELECT last_seq FROM segments WHERE first_seq < ? AND time < ? ORDER BY first_seq DESC LIMIT 1";
    Ok(db.value(sql, (first_recent, old))?.unwrap_or(0))
}

struct Collected {
    has_more: bool,
}

/// Visits each change once, when it has become old, and deletes what it superseded. So the cost follows the number of
/// changes, and each indicator keeps its last change.
fn collect_step(db: Db<'_>, up_to: u64) -> Result<Collected> {
    let mut collected: u64 = db.meta(Meta::Collected)?;
    if collected >= up_to {
        return Ok(Collected { has_more: false });
    }
    for _ in 0..PAGES_PER_STEP {
        let page = IndicatorChange::page(db, collected + 1..=up_to)?;
        collected = page.last().map_or(up_to, |change| change.seq);
        let mut garbage = Garbage::default();
        for change in page {
            garbage.add_superseded(db, &change)?;
            if change.action == Action::Removed {
                garbage.add_if_still_removed(db, &change)?;
            }
        }
        garbage.delete(db)?;
    }
    db.set_meta(Meta::Collected, &collected)?;
    if collected == up_to {
        db.run(
            "DELETE FROM segments WHERE first_seq <= ?1 AND last_seq <= ?1
             AND NOT EXISTS (SELECT 1 FROM change_chunks WHERE last BETWEEN first_seq AND last_seq)
             AND NOT EXISTS (SELECT 1 FROM copied_changes WHERE seq BETWEEN first_seq AND last_seq)",
            [up_to],
        )?;
    }
    Ok(Collected { has_more: collected < up_to })
}

/// What one page of old changes makes needless. It is deleted together, since neighbours share a chunk.
#[derive(Default)]
struct Garbage {
    listings: BTreeMap<u64, ListingEdit>,
    changes: BTreeMap<u64, ChangeEdit>,
    indicators: BTreeSet<Key>,
}

enum ChangeEdit {
    /// What is left of the change says only that the indicator was in this state from then on.
    ForgetEarlier,
    Delete,
}

impl Garbage {
    /// Adds the change before this one, and the listings that only the earlier state refers to.
    fn add_superseded(&mut self, db: Db<'_>, change: &IndicatorChange) -> Result<()> {
        let Some(prior_seq) = change.prior else { return Ok(()) };
        let prior = IndicatorChange::find(db, prior_seq)?;
        let earlier_states = prior.iter().map(|prior| &prior.after).chain(&change.before);
        let earlier: BTreeSet<u64> = earlier_states.flat_map(StateRef::listing_ids).collect();
        self.add_listings(&earlier - &change.after.listing_ids().collect());
        self.changes.extend([(prior_seq, ChangeEdit::Delete), (change.seq, ChangeEdit::ForgetEarlier)]);
        Ok(())
    }

    /// Forgets an indicator whose last change is this removal.
    fn add_if_still_removed(&mut self, db: Db<'_>, removal: &IndicatorChange) -> Result<()> {
        let mut key = None;
        listings::each_with_id(db, removal.after.listing_ids().next().as_slice(), |stored| {
            key = Some(stored.key);
            Ok(false)
        })?;
        let Some(key) = key else { return Ok(()) };
        let Some(row) = IndicatorRow::find(db, &key)?.filter(|row| row.last_seq == removal.seq) else {
            return Ok(());
        };
        self.add_listings(row.state.listing_ids().chain(removal.after.listing_ids()));
        self.changes.insert(removal.seq, ChangeEdit::Delete);
        let id = stix::id("indicator", &key.value()?.key());
        self.indicators.insert(key);
        // A stored version would otherwise become the latest again.
        db.run(
            "DELETE FROM objects WHERE sink IN (SELECT name FROM sinks WHERE collection IS NOT NULL) AND id = ?",
            [id],
        )
    }

    fn add_listings(&mut self, ids: impl IntoIterator<Item = u64>) {
        self.listings.extend(ids.into_iter().map(|id| (id, ListingEdit::Delete)));
    }

    fn delete(self, db: Db<'_>) -> Result<()> {
        let mut indicators = RowEdits::default();
        self.indicators.into_iter().for_each(|key| indicators.delete(key));
        indicators.save(db)?;
        listings::edit(db, self.listings)?;
        CHANGES.edit(db, self.changes, |edit, row| {
            let ChangeEdit::ForgetEarlier = edit else { return Ok(None) };
            Ok(Some(postcard::to_stdvec(&IndicatorChange {
                prior: None,
                before: None,
                ..postcard::from_bytes(row)?
            })?))
        })
    }
}
