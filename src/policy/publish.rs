//! Whether a list's file may be overwritten, and which generation the new file gets.
//!
//! A new store knows too little to overrule a list that is in force. After a lost database, the old list must go on
//! blocking until the sources have been polled again.
//!
//! The generation is a number that rises when a list's contents change. A DNS zone uses it as its serial.

use super::Counts;
use super::guard::{Limits, Share, Suspicion, judge_edit};
use crate::model::Time;

/// What is known before a list is rendered.
#[derive(Clone, Copy, Debug)]
pub struct Readiness {
    /// Whether this store has published the list before.
    pub was_published: bool,
    pub file_exists: bool,
    /// How many sources can contribute to the list.
    pub sources: usize,
    /// How many of them have had a good poll into this store.
    pub sources_polled: usize,
    /// Whether any value has been blocked by hand for the list.
    pub has_blocks: bool,
    /// Whether a source that protects has yet to give its entries.
    pub awaits_protection: bool,
}

/// Whether the store knows enough for the list to be rendered at all.
pub fn may_render(readiness: Readiness) -> bool {
    if readiness.was_published {
        return true;
    }
    if readiness.awaits_protection {
        return false;
    }
    if readiness.sources_polled == 0 {
        return readiness.has_blocks && !readiness.file_exists;
    }
    !readiness.file_exists || readiness.sources_polled >= readiness.sources
}

/// What is known once a list has been rendered.
#[derive(Clone, Copy, Debug)]
pub struct Replacement {
    /// Whether this store has published the list before.
    pub was_published: bool,
    pub new_entries: u64,
    /// Whether the file that is in place has contents, and they differ from the new ones.
    pub file_has_other_contents: bool,
}

/// Whether the rendered list may replace the file. A store's first list may not empty one that is in force.
pub fn may_overwrite(replacement: Replacement) -> bool {
    replacement.was_published || replacement.new_entries > 0 || !replacement.file_has_other_contents
}

/// What a list would become, beside what it is.
#[derive(Clone, Copy, Debug)]
pub struct ListChange<'a> {
    pub name: &'a str,
    pub before: &'a Counts,
    pub after: &'a Counts,
    /// Whether the keys that choose its indicators have been edited. The guard on each source judges all other losses.
    pub is_edited: bool,
    /// How many addresses the list covers with a poll that the operator has approved.
    pub approved_addresses: u64,
    pub max_coverage: Share,
}

/// Returns why a list must stay as it is, if it must.
pub fn suspicion(change: ListChange<'_>, limits: &Limits) -> Option<Suspicion> {
    let ListChange { name, before, after, is_edited, approved_addresses, max_coverage } = change;
    let baseline = before.ipv4_addresses.max(approved_addresses);
    if limits.exceeds_coverage(max_coverage, baseline, after.ipv4_addresses) {
        return Some(Suspicion::OutputFloods { sinks: vec![name.into()], addresses: after.ipv4_addresses });
    }
    judge_edit(&before.admitted(), &after.admitted(), limits).filter(|_| is_edited)
}

/// Who wrote a list's file. The file carries this as an extended attribute.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Owner {
    pub state_dir: std::path::PathBuf,
    pub store: uuid::Uuid,
}

/// Whether `we` may replace a file that `owner` wrote. `last_taken_from` is the store whose file we last replaced, and
/// `owner_has_state` says whether the owner's state folder still has a store.
pub fn may_take_over(
    we: &Owner,
    owner: &Owner,
    last_taken_from: Option<uuid::Uuid>,
    owner_has_state: bool,
) -> bool {
    if we.state_dir != owner.state_dir {
        return !owner_has_state;
    }
    // Another store at the same path was either replaced by ours, or belongs to another container. So we take the
    // file over once. If that store writes it again, it is still running.
    we.store == owner.store || last_taken_from != Some(owner.store)
}

/// Returns the next generation. It is at least the Unix time, so a zone's serial still rises after the store is lost.
pub fn next_generation(last: u32, now: Time) -> u32 {
    last.wrapping_add(1).max(now.seconds() as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_store_waits_for_every_source_before_it_replaces_a_file() {
        let new = |file_exists, sources_polled| Readiness {
            was_published: false,
            file_exists,
            sources: 2,
            sources_polled,
            has_blocks: false,
            awaits_protection: false,
        };
        assert!(!may_render(new(false, 0)));
        assert!(may_render(new(false, 1)));
        assert!(!may_render(new(true, 1)));
        assert!(!may_render(Readiness { awaits_protection: true, ..new(false, 2) }));
        assert!(may_render(new(true, 2)));
        assert!(may_render(Readiness { was_published: true, ..new(true, 0) }));
        assert!(may_render(Readiness { has_blocks: true, ..new(false, 0) }));
        assert!(!may_render(Readiness { has_blocks: true, ..new(true, 0) }));
    }

    #[test]
    fn a_file_is_taken_over_from_a_lost_store_but_not_from_a_living_one() {
        let owner =
            |state_dir: &str, id| Owner { state_dir: state_dir.into(), store: uuid::Uuid::from_u128(id) };
        let we = owner("/ours", 1);
        assert!(!may_take_over(&we, &owner("/theirs", 2), None, true));
        assert!(may_take_over(&we, &owner("/theirs", 2), None, false));
        let same_path = owner("/ours", 2);
        assert!(may_take_over(&we, &same_path, None, true));
        assert!(!may_take_over(&we, &same_path, Some(same_path.store), true));
    }

    #[test]
    fn a_list_is_held_for_an_edit_that_shrinks_it_and_for_any_flood() {
        let limits = Limits::default();
        let counts = |indicators, ipv4_addresses| Counts { indicators, ipv4_addresses, ..Counts::default() };
        let is_held = |before, after, is_edited| {
            let max_coverage = limits.max_coverage;
            suspicion(
                ListChange {
                    name: "list",
                    before: &before,
                    after: &after,
                    is_edited,
                    approved_addresses: 0,
                    max_coverage,
                },
                &limits,
            )
            .is_some()
        };
        assert!(is_held(counts(100, 0), counts(0, 0), true));
        assert!(!is_held(counts(100, 0), counts(0, 0), false));
        assert!(!is_held(counts(100, 0), counts(50, 0), true));
        assert!(is_held(counts(1, 42_000_000), counts(1, 43_000_000), false));
        assert!(!is_held(counts(1, 50_000_000), counts(1, 90_000_000), false));
        assert!(is_held(counts(1, 50_000_000), counts(1, 95_000_000), false));
    }

    #[test]
    fn only_a_stores_first_list_may_not_empty_a_file() {
        let emptying = Replacement { was_published: false, new_entries: 0, file_has_other_contents: true };
        assert!(!may_overwrite(emptying));
        assert!(may_overwrite(Replacement { was_published: true, ..emptying }));
        assert!(may_overwrite(Replacement { new_entries: 1, ..emptying }));
        assert!(may_overwrite(Replacement { file_has_other_contents: false, ..emptying }));
    }

    #[test]
    fn a_generation_rises_even_if_the_clock_does_not() {
        assert_eq!(next_generation(0, Time::from_seconds(1000)), 1000);
        assert_eq!(next_generation(2000, Time::from_seconds(1000)), 2001);
    }
}
