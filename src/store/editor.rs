//! The one path by which indicators are written. `policy::merge` decides what an edit does, and the editor stores the
//! result: the listing, the indicator's row, the change in the journal, and the source's index.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::{Context, Result};

use super::chunks::NewRows;
use super::column::Code;
use super::db::Meta;
use super::indicator_rows::{IndicatorRow, RowEdits};
use super::journal::{CHANGES, Content, IndicatorChange, NewSegment};
use super::key::Key;
use super::listings::{
    self, LISTINGS, ListingColumns, ListingEdit, ListingRef, RefersToListings, SourceId, SourceNames,
    StateRef, with_listings,
};
use super::revisions::Revisions;
use super::row_index::{RowHash, RowIndex};
use super::turnover::TurnoverCounter;
use super::{Tx, agreement};
use crate::model::{Action, DAY, IndicatorState, IndicatorType, Standing, Summary, Time};
use crate::policy::merge::{self, Edit, Edited};
use crate::protect::Protection;

/// Pending listings are written once they take this much memory.
const MAX_PENDING_BYTES: usize = 2 << 20;

/// An indicator as it is stored before an edit.
pub struct Known {
    pub row: IndicatorRow,
    pub state: IndicatorState,
}

/// The source whose listings are being edited.
pub struct EditedSource {
    pub name: String,
    pub id: SourceId,
    pub index: RowIndex,
    turnover: TurnoverCounter,
}

/// What waits to be written together.
#[derive(Default)]
struct Pending {
    listings: NewRows,
    listing_edits: BTreeMap<u64, ListingEdit>,
    indicators: RowEdits,
    changes: NewRows,
}

pub struct Editor<'a> {
    tx: &'a Tx<'a>,
    now: Time,
    protection: &'a Protection,
    /// This is `None` while no listing is edited.
    source: Option<EditedSource>,
    names: SourceNames,
    is_backfill: bool,
    last_listing: u64,
    head: u64,
    /// The head before the first edit.
    first_head: u64,
    pending: Pending,
    revisions: BTreeMap<IndicatorType, Revisions>,
}

/// An item whose indicator has been looked up.
struct Located<T> {
    key: Key,
    row: Option<IndicatorRow>,
    item: T,
}

impl<T> RefersToListings for Located<T> {
    fn listing_ids(&self, ids: &mut Vec<u64>) {
        if let Some(row) = &self.row {
            row.listing_ids(ids);
        }
    }
}

impl<'a> Editor<'a> {
    /// Makes an editor that can apply only [`Edit::Protect`] and [`Edit::Cover`].
    pub fn new(tx: &'a Tx<'a>, now: Time, protection: &'a Protection) -> Result<Self> {
        Ok(Self {
            tx,
            now,
            protection,
            source: None,
            names: SourceNames::load(tx.db)?,
            is_backfill: false,
            last_listing: tx.db.meta(Meta::LastListing)?,
            head: tx.db.meta(Meta::Head)?,
            first_head: tx.db.meta(Meta::Head)?,
            pending: Pending::default(),
            revisions: BTreeMap::new(),
        })
    }

    pub fn for_source(self, name: &str, index: RowIndex) -> Result<Self> {
        let id = SourceNames::register(self.tx.db, name)?;
        let turnover = TurnoverCounter::new(self.tx.db, id, index.len() == 0)?;
        Ok(Self { source: Some(EditedSource { name: name.into(), id, index, turnover }), ..self })
    }

    /// Marks the events as those of a backfill.
    pub fn for_backfill(self) -> Self {
        Self { is_backfill: true, ..self }
    }

    pub fn source(&mut self) -> Result<&mut EditedSource> {
        self.source.as_mut().context("a listing cannot be edited without a source")
    }

    /// Visits each item with its indicator, if the store has it. The keys must be sorted and distinct. What `visit`
    /// applies is in the tables when this returns.
    pub fn each_known<T>(
        &mut self,
        items: Vec<(Key, T)>,
        mut visit: impl FnMut(&mut Self, Key, Option<Known>, T) -> Result<()>,
    ) -> Result<()> {
        let db = self.tx.db;
        let keys: Vec<&Key> = items.iter().map(|(key, _)| key).collect();
        let rows = IndicatorRow::find_all(db, &keys)?;
        let located =
            items.into_iter().zip(rows).map(|((key, item), row)| Located { key, row, item }).collect();
        let _ =
            with_listings(db, &SourceNames::load(db)?, located, |Located { key, row, item }, listings| {
                let known = match row {
                    Some(row) => Some(Known { state: listings.resolve(&row.state)?.state, row }),
                    None => None,
                };
                visit(self, key, known, item)?;
                Ok(ControlFlow::Continue(()))
            })?;
        self.flush()
    }

    /// Applies edits whose keys are sorted and distinct, and that come from no hashed row.
    pub fn apply_all(&mut self, edits: Vec<(Key, Edit)>) -> Result<()> {
        self.each_known(edits, |editor, key, known, edit| editor.apply(key, known, edit, None))
    }

    /// Applies one edit, from within [`Self::each_known`]. `hash` is that of the row that gave the edit's listing.
    pub fn apply(&mut self, key: Key, known: Option<Known>, edit: Edit, hash: Option<RowHash>) -> Result<()> {
        if let Some(id) = self.listing_whose_last_seen_moves(known.as_ref(), &edit)
            && let Edit::List(listing) = edit
        {
            self.source()?.index.set_hash(id, hash);
            self.pending.listing_edits.insert(id, ListingEdit::replace(self.tx.db, &key, listing)?);
            self.count_revision(key.kind()?, None, false);
            return Ok(());
        }
        self.count_turnover(&key, known.as_ref(), &edit)?;
        let cause = if let Edit::Unlist(cause) = edit { Some(cause) } else { None };
        let brings_listing = matches!(edit, Edit::List(_) | Edit::Backfill(..));
        let is_cover = matches!(edit, Edit::Cover(_));
        let summary_before = known.as_ref().map(|known| known.state.listings.summary());
        let (before, state_before) = known.map(|known| (known.row, known.state)).unzip();

        let value = key.value()?;
        let source = self.source.as_ref().map_or("", |source| &source.name);
        let Some(Edited { mut state, action }) =
            merge::apply(&value, state_before, source, edit, self.protection)
        else {
            return Ok(());
        };
        let summary = state.listings.summary();
        let last_seen = state.listings.last_seen();

        let replaced = if brings_listing || cause.is_some() { self.unindex(before.as_ref())? } else { None };
        let new_listing = if brings_listing { Some(self.add_listing(&key, &mut state, hash)?) } else { None };
        let after = self.references_after(before.as_ref(), state, action, replaced, new_listing)?;
        let members_changed = before.as_ref().is_none_or(|before| {
            before.state.standing != after.standing || before.state.protected != after.protected
        });
        self.count_revision(
            value.kind,
            action,
            members_changed || is_regraded(summary_before.as_ref(), &summary),
        );

        let version = self.tx.version(self.now)?;
        let created = before.as_ref().map_or(version, |before| before.created);
        let last_seq = match (action, before) {
            (Some(action), before) => {
                self.head += 1;
                if !is_cover {
                    self.tx.count_change(action);
                }
                let change = IndicatorChange {
                    seq: self.head,
                    action,
                    cause: cause.filter(|_| action == Action::Removed),
                    prior: before.as_ref().map(|before| before.last_seq),
                    created: before.is_some().then_some(created),
                    last_seen,
                    after: after.clone(),
                    before: before.map(|before| before.state).filter(|before| needs_before(action, before)),
                    id: None,
                };
                self.pending.changes.push(self.head, &change)?;
                self.head
            }
            (None, before) => {
                let last_seq = before.context("a new indicator must have a change")?.last_seq;
                self.delete_unless_journalled(replaced, last_seq)?;
                last_seq
            }
        };

        let row = IndicatorRow { key, state: after, created, last_seq };
        self.pending.indicators.put(self.tx.db, row, summary)?;
        if self.pending.listings.bytes >= MAX_PENDING_BYTES { self.flush() } else { Ok(()) }
    }

    /// Writes what is pending, the source's index and the revisions.
    pub fn finish(self) -> Result<()> {
        let Self { tx, now, protection, first_head, .. } = self;
        let has_events = |revisions: &Revisions| revisions.members + revisions.sources > 0;
        let changed = self.revisions.iter().filter(|(_, revisions)| has_events(revisions));
        let changed: Vec<IndicatorType> = changed.map(|(kind, _)| *kind).collect();
        self.finish_without_agreement()?;
        agreement::follow_changes(tx, &changed, first_head, protection, now)
    }

    pub fn finish_without_agreement(mut self) -> Result<()> {
        self.flush()?;
        if let Some(source) = &self.source {
            source.index.save(self.tx.db, source.id)?;
            source.turnover.save(self.tx.db, self.now)?;
            if self.head > self.first_head && !self.is_backfill {
                let sql = "UPDATE source_names SET changed = ?, changed_after = ? WHERE id = ?";
                self.tx.db.run(sql, (self.now, self.first_head, source.id.0))?;
            }
            if self.head > self.first_head {
                let sql = "INSERT OR REPLACE INTO daily_sizes SELECT id, ?, coalesce(listings, 0) FROM source_names WHERE id = ?";
                self.tx.db.run(sql, (self.now.floor(DAY), source.id.0))?;
            }
        }
        for (kind, revisions) in self.revisions {
            revisions.add_to(self.tx.db, kind)?;
            self.tx.note_lists_may_change();
        }
        Ok(())
    }

    fn count_turnover(&mut self, key: &Key, known: Option<&Known>, edit: &Edit) -> Result<()> {
        let Some(source) = &mut self.source else { return Ok(()) };
        let live = known.map(|known| &known.row.state).filter(|state| state.is_live());
        let is_listed = live.is_some_and(|state| state.listing_of(source.id).is_some());
        match edit {
            Edit::List(_) if !is_listed => source.turnover.count_addition(
                self.tx.db,
                key,
                live.map(StateRef::sources).unwrap_or_default(),
            )?,
            Edit::Unlist(_) if is_listed => source.turnover.count_removal(),
            _ => {}
        }
        Ok(())
    }

    /// Returns the id of the source's listing if the edit changes only its `last_seen`, as some feeds do on most rows in
    /// every poll. Such a listing is updated in place.
    fn listing_whose_last_seen_moves(&self, known: Option<&Known>, edit: &Edit) -> Option<u64> {
        let (Edit::List(listing), source) = (edit, self.source.as_ref()?) else { return None };
        let known = known.filter(|known| known.row.state.is_live())?;
        let is_alike = known.state.listings.get(&source.name)?.equals_apart_from_last_seen(listing);
        known.row.state.listing_of(source.id).filter(|_| is_alike)
    }

    /// Takes the source's listing of an indicator that is not removed out of its index, and returns the listing's id.
    fn unindex(&mut self, row: Option<&IndicatorRow>) -> Result<Option<u64>> {
        let source = self.source()?;
        let row = row.filter(|row| row.state.standing.0 != Standing::Removed);
        let id = row.and_then(|row| row.state.listing_of(source.id));
        if let Some(id) = id {
            source.index.remove(id);
        }
        Ok(id)
    }

    /// Queues the source's listing in `state` as a new row, and takes it out of `state`.
    fn add_listing(
        &mut self,
        key: &Key,
        state: &mut IndicatorState,
        hash: Option<RowHash>,
    ) -> Result<ListingRef> {
        self.last_listing += 1;
        let id = self.last_listing;
        let source = self.source()?;
        if state.standing == Standing::Live {
            source.index.add(id, hash);
        }
        let columns =
            ListingColumns::pack(state.listings.remove(&source.name).context("the edit left no listing")?)?;
        let source = source.id;
        listings::push(self.tx.db, &mut self.pending.listings, id, key, columns)?;
        Ok(ListingRef { source, id })
    }

    /// Returns the state after an edit, with references in place of its listings.
    fn references_after(
        &mut self,
        before: Option<&IndicatorRow>,
        state: IndicatorState,
        action: Option<Action>,
        replaced: Option<u64>,
        new_listing: Option<ListingRef>,
    ) -> Result<StateRef> {
        let earlier = before.map_or(&[][..], |before| &before.state.listings);
        let mut listings = Vec::with_capacity(state.listings.len() + 1);
        match action {
            Some(Action::Added) => {}
            // A removed indicator keeps its last listing, so that it can be explained.
            Some(Action::Removed) => listings.extend(earlier),
            _ => listings.extend(earlier.iter().filter(|listing| Some(listing.id) != replaced)),
        }
        if let Some(new_listing) = new_listing {
            let (Ok(position) | Err(position)) = state.listings.position(&self.source()?.name);
            listings.insert(position, new_listing);
        }
        let covered_by = state.covered_by.iter().filter_map(|name| self.names.id(name)).collect();
        Ok(StateRef { standing: Code(state.standing), protected: state.protected, listings, covered_by })
    }

    /// Deletes a listing that was replaced without an event, unless the indicator's latest change refers to it.
    fn delete_unless_journalled(&mut self, replaced: Option<u64>, last_seq: u64) -> Result<()> {
        let Some(replaced) = replaced else { return Ok(()) };
        let latest = IndicatorChange::find(self.tx.db, last_seq)?;
        if latest.is_some_and(|change| change.after.listing_ids().any(|id| id == replaced)) {
            return Ok(());
        }
        self.pending.listing_edits.insert(replaced, ListingEdit::Delete);
        Ok(())
    }

    fn count_revision(&mut self, kind: IndicatorType, action: Option<Action>, members_changed: bool) {
        let revisions = self.revisions.entry(kind).or_default();
        match action {
            None => revisions.details += 1,
            Some(_) if members_changed => revisions.members += 1,
            Some(_) => revisions.sources += 1,
        }
    }

    fn flush(&mut self) -> Result<()> {
        let db = self.tx.db;
        let Pending { listings, listing_edits, indicators, changes } = std::mem::take(&mut self.pending);
        if listings.count > 0 {
            LISTINGS.append(db, listings)?;
            db.set_meta(Meta::LastListing, &self.last_listing)?;
        }
        listings::edit(db, listing_edits)?;
        indicators.save(db)?;
        if changes.count > 0 {
            let segment =
                NewSegment { content: Content::Indicators, backfill: self.is_backfill, audience: None };
            self.tx.extend_journal(segment, changes.count, self.now)?;
            CHANGES.append(db, changes)?;
        }
        Ok(())
    }
}

fn is_regraded(before: Option<&Summary>, after: &Summary) -> bool {
    before.is_some_and(|before| before.confidence != after.confidence || before.tags != after.tags)
}

/// Whether a change must keep the state before it. A sink that had an indicator as historical must hear if becoming
/// live takes the indicator out of its filter.
fn needs_before(action: Action, before: &StateRef) -> bool {
    action == Action::Updated || before.standing.0 == Standing::Historical
}
