//! Whether a list's file may be overwritten, and which generation the new file gets.
//!
//! A new store knows too little to overrule a list that is in force. After a lost database, the old list must go on
//! blocking until the sources have been polled again.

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
}

/// Whether the store knows enough for the list to be rendered at all.
pub fn may_render(readiness: Readiness) -> bool {
    if readiness.was_published {
        return true;
    }
    if readiness.sources_polled == 0 {
        return false;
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
        };
        assert!(!may_render(new(false, 0)));
        assert!(may_render(new(false, 1)));
        assert!(!may_render(new(true, 1)));
        assert!(may_render(new(true, 2)));
        assert!(may_render(Readiness { was_published: true, ..new(true, 0) }));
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
