//! Chooses a list's entries. A paused or held list uses the indicators of its basis, and any other list the live ones.
//!
//! Either way it is selected under the present protection and blocks, so `allow` and `block` always reach it.

use anyhow::Result;

use super::{Blocklist, Published};
use crate::format::list::List;
use crate::model::{Block, Entry, Indicator, Listings, Observable, Protected, Time};
use crate::policy::guard::{Limits, Suspicion};
use crate::policy::publish::{self, ListChange};
use crate::policy::{Counts, Policy, Selection};
use crate::protect::{Fingerprints, Protection};
use crate::store::{Approval, Basis, Reader, SinkControl, SinkHold};

/// What the store says about a list.
pub struct ListState {
    pub now: Time,
    /// What this store last published.
    pub published: Option<Published>,
    pub control: SinkControl,
    /// The list is paused, or it or a source in its filter waits for `renamed_from`.
    pub is_stopped: bool,
    pub blocks: Vec<Block>,
    block_source: &'static str,
    /// The protection that the stored indicators were last judged by.
    applied_protection: Fingerprints,
}

impl ListState {
    /// Whether time has confirmed the change that is held.
    pub fn has_hold_ended(&self, limits: &Limits) -> bool {
        let has_ended =
            |hold: &SinkHold| hold.reason.ends_with_time() && self.now.since(hold.since) >= limits.hold.0;
        self.control.hold.as_ref().is_some_and(has_ended)
    }
}

/// The entries that were chosen for a list, and any hold on it.
pub struct Choice {
    /// This is `None` if the file must be left as it is.
    pub selected: Option<(List, Counts)>,
    pub hold: Option<SinkHold>,
    /// This is set if the live indicators were chosen.
    pub basis: Option<Basis>,
}

impl Blocklist {
    pub fn list_state(&self, store: &Reader<'_>, now: Time) -> Result<ListState> {
        let control = store.sink(&self.name).control()?;
        // A stream sink of this name has another kind of checkpoint.
        let is_list = store.sink(&self.name).get()?.is_some_and(|sink| sink.position.is_none());
        let mut blocks = store.blocks().in_force(now)?;
        blocks.retain(|block| block.is_for(&self.name));
        Ok(ListState {
            now,
            published: if is_list { store.sink(&self.name).checkpoint()? } else { None },
            is_stopped: control.is_stopped() || store.names_suspected_rename(&self.selection.filter)?,
            control,
            blocks,
            block_source: store.blocks().source_name()?,
            applied_protection: store.applied_protection()?,
        })
    }

    /// Returns the policy under the list's present settings.
    pub fn policy(&self, shared_protection: &Protection, list_state: &ListState) -> Policy<'_> {
        let record = |block: &Block| {
            let value = Observable::from_key(&block.key)?;
            let listings = Listings::of(list_state.block_source, block.listing());
            Some((value.clone(), Indicator::entry(value, listings, Protected::No, false)?))
        };
        Policy {
            format: self.format,
            options: &self.options,
            selection: &self.selection,
            subdomains: self.subdomains(),
            protection: self.protection(shared_protection),
            trusts_marks: self.protect.is_empty()
                && list_state.applied_protection == *shared_protection.fingerprints(),
            blocks: list_state.blocks.iter().filter_map(record).collect(),
        }
    }

    pub fn protection(&self, shared_protection: &Protection) -> Protection {
        shared_protection.for_list(&self.protect, self.disabled_groups)
    }

    /// Returns what belongs in the list now, whatever is paused or held. This blocks.
    pub fn select(
        &self,
        store: &Reader<'_>,
        protection: &Protection,
        list_state: &ListState,
    ) -> Result<(List, Counts)> {
        let policy = self.policy(protection, list_state);
        let containers = store.containers_for(&self.selection.filter)?;
        policy.select(&|kind, detail, visit| {
            store.indicators().each_live(kind, detail, &mut |entry| match &containers {
                Some(containers) => visit(&containers.complete(entry.clone())),
                None => visit(entry),
            })
        })
    }

    /// This blocks.
    pub fn choose(
        &self,
        store: &Reader<'_>,
        protection: &Protection,
        limits: &Limits,
        list_state: &ListState,
    ) -> Result<Choice> {
        let ListState { control, published, .. } = list_state;
        // What an earlier release published becomes the baseline.
        let is_upgrade = published.is_some() && control.basis.is_none();
        if list_state.is_stopped && !is_upgrade {
            let selected = self.select_as_before(store, protection, limits, list_state)?;
            return Ok(Choice { selected, hold: control.hold.clone(), basis: None });
        }

        let (list, counts) = self.select(store, protection, list_state)?;
        let is_edited = control
            .basis
            .as_ref()
            .is_some_and(|basis| basis.format == self.format.name && basis.selection != self.selection);
        let suspicion = self.suspicion(&counts, is_edited, limits, list_state).filter(|_| !is_upgrade);
        if let Some(hold) = suspicion.and_then(|reason| self.hold_for(reason, limits, list_state)) {
            drop(list);
            let selected = self.select_as_before(store, protection, limits, list_state)?;
            return Ok(Choice { selected, hold: Some(hold), basis: None });
        }
        let head = store.journal().head()?;
        let basis = Basis { head, format: self.format.name.into(), selection: self.selection.clone() };
        Ok(Choice { selected: Some((list, counts)), hold: None, basis: Some(basis) })
    }

    fn suspicion(
        &self,
        after: &Counts,
        is_edited: bool,
        limits: &Limits,
        list_state: &ListState,
    ) -> Option<Suspicion> {
        let nothing = Counts::default();
        let before = list_state.published.as_ref().map_or(&nothing, |published| &published.counts);
        let max_coverage = self.max_coverage.unwrap_or(limits.max_coverage);
        publish::suspicion(ListChange { name: &self.name, before, after, is_edited, max_coverage }, limits)
    }

    /// Returns the hold, unless the change has been approved, or confirmed by time.
    fn hold_for(&self, reason: Suspicion, limits: &Limits, list_state: &ListState) -> Option<SinkHold> {
        let needed = if reason.ends_with_time() { Approval::Everything } else { Approval::Coverage };
        let selection = Some(self.selection.clone());
        let is_same = |hold: &&SinkHold| {
            hold.selection == selection && hold.reason.ends_with_time() == reason.ends_with_time()
        };
        let since =
            list_state.control.hold.as_ref().filter(is_same).map_or(list_state.now, |hold| hold.since);
        let is_confirmed = reason.ends_with_time() && list_state.now.since(since) >= limits.hold.0;
        let is_approved = list_state.control.approval >= Some(needed);
        (!is_confirmed && !is_approved).then_some(SinkHold {
            since: since.min(list_state.now),
            reason,
            filter: None,
            selection,
        })
    }

    /// Selects from the records and the settings of the list's basis. Returns `None` if that would not keep it as it is.
    fn select_as_before(
        &self,
        store: &Reader<'_>,
        protection: &Protection,
        limits: &Limits,
        list_state: &ListState,
    ) -> Result<Option<(List, Counts)>> {
        let Some(basis) = &list_state.control.basis else { return Ok(None) };
        // Another format may be unable to hold the old types.
        let selection: &Selection =
            if basis.format == self.format.name { &basis.selection } else { &self.selection };
        let policy = Policy { selection, trusts_marks: false, ..self.policy(protection, list_state) };
        let (list, counts) = policy.select(&|kind, _, visit| {
            store.indicators().each_as_of(kind, basis.head, &mut |entry: &Entry| {
                // The policy has the blocks that are still in force.
                if entry.sources != [list_state.block_source] {
                    visit(entry);
                }
            })
        })?;
        // If removed protection caused the flood, the old records exceed the limit too, so the file is left unchanged.
        Ok(self.suspicion(&counts, false, limits, list_state).is_none().then_some((list, counts)))
    }
}
