//! Makes a source's listings match a snapshot of its feed, as far as the guard allows.
//!
//! The guard must see every difference before any is applied, so there are two passes. The first compares the new rows
//! with the store, finds the listings that are absent, and sorts the differences. The second applies them in key order.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Tx;
use super::editor::{Editor, Known};
use super::holds::{self, Holding};
use super::indicators::IndicatorRow;
use super::key::Key;
use super::listings::{self, ListingColumns};
use super::row_index::{Mark, RowHash, RowIndex};
use super::snapshot::{Snapshot, SnapshotRow};
use super::sorter::Sorter;
use crate::model::{Cause, IndicatorType, Listing, RowStatus, Time};
use crate::policy::absence::Absence;
use crate::policy::guard::{Guard, Hold, PollCounts};
use crate::policy::merge::{self, Difference, Edit};
use crate::protect::Protection;

/// The rules by which a snapshot is merged.
pub struct MergeRules<'a> {
    pub guard: Guard,
    /// Says what becomes of a listing that the feed no longer has.
    pub judge: &'a dyn Fn(IndicatorType, &Listing) -> Absence,
    pub protection: &'a Protection,
}

#[derive(Debug)]
pub struct Merged {
    /// This is true if nothing is held or retained, so merging the same snapshot again would change nothing.
    pub settled: bool,
}

/// The source's listings changed while its feed was being read, so the feed must be read again.
#[derive(Debug, thiserror::Error)]
#[error("another command changed the source's indicators during this poll")]
pub struct OutdatedSnapshot;

/// A difference that waits for the guard's verdict.
#[derive(Serialize, Deserialize)]
enum Step {
    Add { listing: ListingColumns, hash: Option<RowHash> },
    Update { listing: ListingColumns, hash: Option<RowHash> },
    AgeOut,
    Drop(Cause),
}

/// `now` is the time of the events, by this machine's clock. The guard goes by the server's.
pub(super) fn merge(
    tx: &Tx<'_>,
    source: &str,
    mut snapshot: Snapshot,
    rules: &MergeRules<'_>,
    now: Time,
) -> Result<Merged> {
    let index = match snapshot.index.take() {
        Some(index) if index.is_outdated(tx.db, source)? => bail!(OutdatedSnapshot),
        Some(index) => index,
        None => RowIndex::load(tx.db, source)?,
    };
    let earlier = holds::hold_of(tx.db, source)?;
    let listed_before = index.len() as u64;
    let mut editor = Editor::new(tx, now, rules.protection)?.for_source(source, index)?;
    if listed_before == 0 && earlier.is_none() && rules.guard.max_added.is_none() {
        // Nothing can be held, so a first sync need not sort its rows twice.
        add_all(&mut editor, &mut snapshot)?;
        editor.finish()?;
        return Ok(Merged { settled: true });
    }

    let mut comparison = Comparison {
        tx,
        steps: Sorter::new(tx.folder),
        counts: PollCounts {
            live: listed_before,
            feed_is_empty: snapshot.lists_nothing,
            ..PollCounts::default()
        },
        hold_began: Hold::with_removals(earlier.as_ref()).map(|hold| hold.version),
        retains_some: false,
    };
    comparison.compare_new_rows(&mut editor, snapshot)?;
    comparison.judge_absent_listings(&mut editor, rules)?;

    let verdict = rules.guard.decide(comparison.counts, earlier.as_ref());
    let mut holding = Holding::new(tx, source, verdict, earlier, &rules.guard, now);
    apply_steps(&mut editor, comparison.steps, &mut holding)?;
    editor.finish()?;
    let holds_some = holding.finish()?;
    Ok(Merged { settled: !holds_some && !comparison.retains_some })
}

fn add_all(editor: &mut Editor<'_>, snapshot: &mut Snapshot) -> Result<()> {
    while let Some(batch) = snapshot.next_batch()? {
        editor.each_known(batch, |editor, key, known, row| match row.status {
            RowStatus::Listed(listing) => editor.apply(key, known, Edit::List(listing), row.hash),
            RowStatus::FalsePositive | RowStatus::Unreadable => Ok(()),
        })?;
    }
    Ok(())
}

fn apply_steps(editor: &mut Editor<'_>, steps: Sorter<Step>, holding: &mut Holding<'_>) -> Result<()> {
    let mut steps = steps.finish()?;
    while let Some(batch) = steps.next_batch(|_, _| bail!("a poll found two differences for one key"))? {
        editor.each_known(batch, |editor, key, known, step| match step {
            Step::Add { listing, hash } => {
                let listing = listing.unpack()?;
                if holding.hold_addition(&key, &listing)? {
                    return Ok(());
                }
                editor.apply(key, known, Edit::List(listing), hash)
            }
            Step::Update { listing, hash } => editor.apply(key, known, Edit::List(listing.unpack()?), hash),
            Step::AgeOut => editor.apply(key, known, Edit::Unlist(Cause::Expired), None),
            Step::Drop(cause) => {
                if holding.hold_removal(&key, cause)? {
                    return Ok(());
                }
                editor.apply(key, known, Edit::Unlist(cause), None)
            }
        })?;
    }
    Ok(())
}

/// The first pass.
struct Comparison<'a> {
    tx: &'a Tx<'a>,
    steps: Sorter<Step>,
    counts: PollCounts,
    /// The version at which the present hold on removals began.
    hold_began: Option<Time>,
    retains_some: bool,
}

impl Comparison<'_> {
    fn compare_new_rows(&mut self, editor: &mut Editor<'_>, mut snapshot: Snapshot) -> Result<()> {
        while let Some(batch) = snapshot.next_batch()? {
            editor.each_known(batch, |editor, key, known, row| self.compare_row(editor, key, known, row))?;
        }
        Ok(())
    }

    fn compare_row(
        &mut self,
        editor: &mut Editor<'_>,
        key: Key,
        known: Option<Known>,
        SnapshotRow { mut status, mut hash }: SnapshotRow,
    ) -> Result<()> {
        let source = editor.source()?;
        let live = known.as_ref().filter(|known| known.row.state.is_live());
        let own_id = live.and_then(|known| known.row.state.listing_of(source.id));
        let own_listing = live.and_then(|known| known.state.listings.get(&source.name));
        if let (Some(id), Some(own_listing)) = (own_id, own_listing) {
            if source.index.mark_named(id) {
                // The feed also has the row that the stored listing came from, which was not normalised again.
                status = merge::join_rows(RowStatus::Listed(own_listing.clone()), status);
                hash = None;
            }
            if !matches!(&status, RowStatus::Listed(listing) if listing.covers(own_listing)) {
                hash = None;
            }
        }
        match merge::compare(own_listing, status) {
            Difference::None => {
                if let Some(id) = own_id {
                    source.index.set_hash(id, hash);
                }
                Ok(())
            }
            // This makes no event and is never held, so it need not wait.
            Difference::Reworded(listing) => editor.apply(key, known, Edit::List(listing), hash),
            Difference::Regraded(listing) => {
                self.steps.push(&key, &Step::Update { listing: ListingColumns::pack(listing)?, hash })
            }
            Difference::New(listing) => {
                self.counts.added += 1;
                self.steps.push(&key, &Step::Add { listing: ListingColumns::pack(listing)?, hash })
            }
            Difference::Retracted => self.drop_listing(&key, Cause::Retracted),
        }
    }

    fn judge_absent_listings(&mut self, editor: &mut Editor<'_>, rules: &MergeRules<'_>) -> Result<()> {
        let absent: Vec<u64> = editor.source()?.index.ids_marked(Mark::Absent).collect();
        listings::each_with_id(self.tx.db, &absent, |stored| {
            match (rules.judge)(stored.key.kind()?, &stored.columns.unpack()?) {
                Absence::Retained => {
                    self.counts.live -= 1;
                    self.retains_some = true;
                }
                Absence::AgedOut => {
                    self.counts.live -= 1;
                    self.steps.push(&stored.key, &Step::AgeOut)?;
                }
                Absence::Dropped(cause) => self.drop_listing(&stored.key, cause)?,
            }
            Ok(true)
        })
    }

    fn drop_listing(&mut self, key: &Key, cause: Cause) -> Result<()> {
        let is_in_baseline = match self.hold_began {
            Some(began) => IndicatorRow::find(self.tx.db, key)?.is_some_and(|row| row.created < began),
            None => true,
        };
        self.counts.dropped += 1;
        self.counts.dropped_from_baseline += u64::from(is_in_baseline);
        self.steps.push(key, &Step::Drop(cause))
    }
}
