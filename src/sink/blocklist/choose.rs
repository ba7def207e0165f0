//! Chooses a list's entries. A paused or held list uses the indicators of its basis, and any other list the live ones.
//!
//! Either way it is selected under the present protection and blocks, so `allow` and `block` always reach it.
//!
//! The basis is the seq and the settings from which the list was last rendered while it was neither paused nor held.
//! The journal is kept from that seq on.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;

use super::{Blocklist, Difference, Published, owner};
use crate::format::list::{List, Scope, Subdomains};
use crate::model::{
    Block, Chosen, Direction, Entry, Indicator, Listings, MANUAL_SOURCE, Observable, Protected, Reach,
    Standing, Subject, Time,
};
use crate::policy::guard::{Check, Limits, Suspicion};
use crate::policy::hold::{self, Hold, Proposal};
use crate::policy::publish::{self, ListChange};
use crate::policy::{BlockEnd, Counts, Policy, Regions};
use crate::protect::{Fingerprints, Protection};
use crate::store::{Basis, ListSettings, Reader, SinkControl};
use crate::sys::sha256;

/// What the store says about a list.
pub struct ListState {
    pub now: Time,
    /// What this store last published.
    pub published: Option<Published>,
    pub control: SinkControl,
    pub hold: Option<Hold>,
    /// The list is paused, or it or a source in its filter waits for `renamed_from`.
    pub is_stopped: bool,
    pub blocks: Vec<Block>,
    block_ends: BTreeMap<Observable, BlockEnd>,
    pub reaches: Arc<BTreeMap<String, Reach>>,
    /// What each `networks` source has chosen, and the version of the database. A list of no addresses has neither.
    pub chosen: BTreeMap<String, Chosen>,
    pub networks: Option<String>,

    /// The protection that the stored indicators were last judged by.
    applied_protection: Fingerprints,
}

/// The entries that were chosen for a list, and any hold on it.
pub struct Choice {
    /// This is `None` if the file must be left as it is.
    pub selected: Option<(List, Counts)>,
    pub hold: Option<Hold>,
    /// This is set if the live indicators were chosen.
    pub basis: Option<Basis>,
}

impl Blocklist {
    pub fn list_state(&self, store: &Reader<'_>, now: Time) -> Result<ListState> {
        let sink = store.sink(&self.name);
        let mut blocks = store.blocks().in_force(now)?;
        blocks.retain(|block| block.is_for(&self.name));
        let networks = store.networks().version()?.filter(|_| self.holds_addresses());
        Ok(ListState {
            now,
            chosen: if networks.is_some() { store.chosen_networks()? } else { BTreeMap::new() },
            networks,
            published: self.published(store)?,
            control: sink.control()?,
            hold: sink.hold()?,
            is_stopped: sink.is_stopped()? || store.names_suspected_rename(&self.selection.filter)?,
            block_ends: block_ends(store, &blocks)?,
            reaches: Arc::new(if self.subdomains() == Subdomains::NotMatched {
                BTreeMap::new()
            } else {
                store.reaches()?
            }),
            blocks,
            applied_protection: store.applied_protection()?,
        })
    }

    pub fn published(&self, store: &Reader<'_>) -> Result<Option<Published>> {
        let sink = store.sink(&self.name);
        // A stream sink of this name has another kind of checkpoint.
        if sink.get()?.is_some_and(|sink| sink.position.is_none()) { sink.checkpoint() } else { Ok(None) }
    }

    fn settings(&self) -> ListSettings {
        ListSettings { format: self.format.name.into(), selection: self.selection.clone() }
    }

    fn subject(&self) -> Subject {
        Subject::Sink(self.name.clone())
    }

    /// Returns the policy under the list's present settings.
    pub fn policy(&self, shared_protection: &Protection, list_state: &ListState) -> Policy<'_> {
        let record = |block: &Block| {
            let value = Observable::from_key(&block.key)?;
            let listings = Listings::of(MANUAL_SOURCE, block.listing());
            Some((value.clone(), Indicator::entry(value, listings, Protected::No, false)?))
        };
        Policy {
            format: self.format,
            renderer: &*self.renderer,
            selection: &self.selection,
            subdomains: self.subdomains(),
            protection: self.protection(shared_protection),
            trusts_marks: !shared_protection.has_more_for_list(&self.name)
                && list_state.applied_protection == *shared_protection.fingerprints(),
            blocks: list_state.blocks.iter().filter_map(record).collect(),
            block_ends: list_state.block_ends.clone(),
            direction: self.direction(),
            reaches: list_state.reaches.clone(),
            regions: Vec::new(),
        }
    }

    /// Returns the sources and the blocks whose countries and networks a policy takes, each with what it stops.
    pub fn choices(
        &self,
        policy: &Policy<'_>,
        chosen: &BTreeMap<String, Chosen>,
        list_state: &ListState,
    ) -> Vec<(String, Scope, Chosen)> {
        let of_sources = chosen.iter().filter_map(|(source, chosen)| {
            let direction = policy.selection.direction_of_regions(source, policy.format, policy.direction)?;
            Some((source.clone(), Scope::Lasting(direction), chosen.clone()))
        });
        let blocks = list_state.blocks.iter().filter(|block| !self.format.detailed || block.sink.is_some());
        let of_blocks = blocks.filter_map(|block| {
            let scope = block.until.map_or(Scope::Lasting(Direction::Both), Scope::Until);
            Some((MANUAL_SOURCE.into(), scope, block.region()?.into()))
        });
        of_sources.chain(of_blocks).filter(|_| list_state.networks.is_some()).collect()
    }

    fn add_regions(
        &self,
        policy: &mut Policy<'_>,
        chosen: &BTreeMap<String, Chosen>,
        list_state: &ListState,
        store: &Reader<'_>,
    ) -> Result<()> {
        let choices = self.choices(policy, chosen, list_state);
        let pages = if choices.is_empty() { Default::default() } else { store.networks().pages()? };
        for (source, scope, chosen) in choices {
            let addresses = policy.unprotected_part(&source, &pages.addresses(&chosen));
            policy.regions.push(Regions { source, scope, addresses });
        }
        Ok(())
    }

    pub fn protection(&self, shared_protection: &Protection) -> Protection {
        shared_protection.for_list(&self.name)
    }

    /// Returns what belongs in the list now, whatever is paused or held. This blocks.
    pub fn select(
        &self,
        store: &Reader<'_>,
        protection: &Protection,
        list_state: &ListState,
    ) -> Result<(List, Counts)> {
        let mut policy = self.policy(protection, list_state);
        self.add_regions(&mut policy, &list_state.chosen, list_state, store)?;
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
        state_dir: &Path,
        protection: &Protection,
        limits: &Limits,
        list_state: &ListState,
    ) -> Result<Choice> {
        let settings = self.settings();
        let edit = serde_json::to_value(&settings)?;
        let shared_path = self.hold_for_owner(store, state_dir, &edit, limits, list_state)?;
        let is_taken_over = shared_path.is_some();
        if let Some(hold) =
            shared_path.and_then(|present| hold::review(list_state.hold.as_ref(), present, limits.hold.0))
        {
            return Ok(Choice { selected: None, hold: Some(hold), basis: None });
        }
        let as_before = || self.select_as_before(store, protection, limits, list_state);
        if list_state.is_stopped {
            // A later edit is judged when the list is resumed.
            let hold = list_state.hold.clone().filter(|hold| hold.proposal.edit == edit);
            return Ok(Choice { selected: as_before()?, hold, basis: None });
        }

        let (list, counts) = self.select(store, protection, list_state)?;
        let is_edited = list_state.control.basis.as_ref().is_some_and(|basis| basis.settings != settings);
        let mut suspicion = self.suspicion(&counts, is_edited, limits, list_state);
        if suspicion.is_none() && list_state.published.is_none() && !is_taken_over {
            suspicion = self.shrunk_file(state_dir, &list, &counts, limits)?;
        }
        if let Some(reason) = suspicion {
            let kept = as_before()?;
            let difference = match &kept {
                Some((kept, _)) => Difference::between(&self.entries_of(kept)?, &self.entries_of(&list)?),
                None => self.difference(store, state_dir, &list)?,
            };
            let baseline = kept
                .as_ref()
                .map(|(_, counts)| counts)
                .or(list_state.published.as_ref().map(|it| &it.counts));
            let proposal = difference.to_proposal(edit, baseline.map_or(0, |counts| counts.entries));
            let present = Hold::new(self.subject(), reason, proposal, list_state.now);
            if let Some(hold) = hold::review(list_state.hold.as_ref(), present, limits.hold.0) {
                return Ok(Choice { selected: kept, hold: Some(hold), basis: None });
            }
        }
        let basis = Basis { head: store.journal().head()?, settings, chosen: list_state.chosen.clone() };
        Ok(Choice { selected: Some((list, counts)), hold: None, basis: Some(basis) })
    }

    /// Returns a hold if the file is another install's to write.
    fn hold_for_owner(
        &self,
        store: &Reader<'_>,
        state_dir: &Path,
        settings: &serde_json::Value,
        limits: &Limits,
        list_state: &ListState,
    ) -> Result<Option<Hold>> {
        let we = owner::this_install(state_dir, store)?;
        let last_taken_from = list_state.published.as_ref().and_then(|published| published.taken_from);
        let other = owner::read(&self.path(state_dir)).filter(|other| {
            limits.is_on(Check::SharedPaths)
                && !publish::may_take_over(&we, other, last_taken_from, owner::has_state(other))
        });
        Ok(other.map(|other| {
            let state_dir = other.state_dir.display().to_string();
            let proposal = Proposal {
                digest: Some(sha256(settings.to_string().as_bytes())),
                ..Proposal::of_edit(state_dir.as_str())
            };
            Hold::new(self.subject(), Suspicion::SharedPath { state_dir }, proposal, list_state.now)
        }))
    }

    /// Measures a list that has no past, as after a rename, against the file that it finds. An empty one never replaces it.
    fn shrunk_file(
        &self,
        state_dir: &Path,
        list: &List,
        counts: &Counts,
        limits: &Limits,
    ) -> Result<Option<Suspicion>> {
        let (mut from, mut last) = (0, String::new());
        self.each_published_rule(state_dir, self.format, &mut |rule| {
            // A zone has two rules in a row for most names.
            let entry = rule.to_string();
            from += u64::from(entry != last);
            last = entry;
        })?;
        if counts.entries == 0 || !limits.is_shrinking(from, counts.entries) {
            return Ok(None);
        }
        // Some formats write several rules for an entry.
        let to = self.entries_of(list)?.len() as u64;
        Ok(limits.is_shrinking(from, to).then_some(Suspicion::FileShrinks { from, to }))
    }

    fn suspicion(
        &self,
        after: &Counts,
        is_edited: bool,
        limits: &Limits,
        list_state: &ListState,
    ) -> Option<Suspicion> {
        let nothing = Counts::default();
        let change = ListChange {
            name: &self.name,
            before: list_state.published.as_ref().map_or(&nothing, |published| &published.counts),
            after,
            is_edited,
            approved_addresses: list_state.control.approved_addresses.unwrap_or(0),
            max_coverage: self.max_coverage.unwrap_or(limits.max_coverage),
        };
        publish::suspicion(change, limits)
    }

    /// Selects from the records and the selection of the list's basis. Returns `None` if that would not keep it as it is.
    fn select_as_before(
        &self,
        store: &Reader<'_>,
        protection: &Protection,
        limits: &Limits,
        list_state: &ListState,
    ) -> Result<Option<(List, Counts)>> {
        let Some(basis) = &list_state.control.basis else { return Ok(None) };
        let mut selection = basis.settings.selection.clone();
        selection.types.retain(|kind| self.format.types.contains(kind));
        if !self.format.can_hold_types(&selection.types) {
            return Ok(None);
        }
        let mut policy =
            Policy { selection: &selection, trusts_marks: false, ..self.policy(protection, list_state) };
        self.add_regions(&mut policy, &basis.chosen, list_state, store)?;
        let (list, counts) = policy.select(&|kind, _, visit| {
            store.indicators().each_as_of(kind, basis.head, &mut |entry: &Entry| {
                // The policy has the blocks that are still in force.
                if entry.sources != [MANUAL_SOURCE] {
                    visit(entry);
                }
            })
        })?;
        // A new format may hold few of the old entries, and lifted protection may flood the list with old records.
        let has_new_format = !std::ptr::eq(self.published_format(store)?, self.format);
        Ok(self.suspicion(&counts, has_new_format, limits, list_state).is_none().then_some((list, counts)))
    }
}

/// Leaves out a value that has a lasting block too.
fn block_ends(store: &Reader<'_>, blocks: &[Block]) -> Result<BTreeMap<Observable, BlockEnd>> {
    let mut ends = BTreeMap::new();
    for of_one_value in blocks.chunk_by(|first, second| first.key == second.key) {
        let end = of_one_value
            .iter()
            .map(|block| block.until)
            .collect::<Option<Vec<Time>>>()
            .and_then(|all| all.into_iter().max());
        let Some((time, value)) = end.zip(Observable::from_key(&of_one_value[0].key)) else { continue };
        let live = store.indicators().get(&value)?.filter(|state| state.standing == Standing::Live);
        let remaining = live.and_then(|mut state| {
            state.listings.remove(MANUAL_SOURCE);
            state.into_entry(value.clone())
        });
        ends.insert(value, BlockEnd { time, remaining });
    }
    Ok(ends)
}
