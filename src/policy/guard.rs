//! The shrink guard. A change that is too large to be believed waits for the operator, or for time to confirm it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::Time;
use crate::sys::text::count;

/// Below this many removals, only losing everything is suspicious.
const SMALLEST_SHRINK: u64 = 20;

/// The guard's limits for one poll.
#[derive(Clone, Debug)]
pub struct Guard {
    pub now: Time,
    /// How long a held change must last before it is applied.
    pub hold: Duration,
    /// How long it must last while the feed is empty.
    pub hold_if_empty: Duration,
    /// How many polls must show a held change before it is applied.
    pub polls: u32,
    pub max_added: Option<u64>,
}

/// What a poll would do to a source's listings. Listings that have aged out are in none of these counts.
#[derive(Clone, Copy, Debug, Default)]
pub struct PollCounts {
    /// How many listings the source has, the dropped ones included.
    pub live: u64,
    pub added: u64,
    pub dropped: u64,
    /// How many of the dropped listings are of indicators that were known before the present hold began.
    pub dropped_from_baseline: u64,
    pub feed_is_empty: bool,
}

/// The changes that are being held for a source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub since: Time,
    pub removals: u64,
    pub additions: u64,
    /// How many indicators the source listed before the hold.
    pub baseline: u64,
    /// Indicators that were created from this version on are no part of the baseline.
    pub version: Time,
}

impl Hold {
    /// Returns the hold if it has removals, since only then does its baseline count.
    pub fn with_removals(hold: Option<&Self>) -> Option<&Self> {
        hold.filter(|hold| hold.removals > 0)
    }
}

impl std::fmt::Display for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut parts = Vec::new();
        if self.removals > 0 {
            parts.push(format!("{} of {}", count(self.removals, "removal"), self.baseline));
        }
        if self.additions > 0 {
            parts.push(count(self.additions, "addition"));
        }
        f.write_str(&parts.join(" and "))
    }
}

/// The guard's decision on one poll.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub holds_removals: bool,
    pub holds_additions: bool,
    pub baseline: u64,
    /// A change that has been held since this time or earlier has waited long enough.
    release_before: Time,
    polls: u32,
}

impl Guard {
    pub fn decide(&self, counts: PollCounts, earlier: Option<&Hold>) -> Verdict {
        let baseline = Hold::with_removals(earlier).map_or(counts.live, |hold| hold.baseline);
        let lost = counts.dropped_from_baseline;
        let loses_all = counts.dropped == counts.live || lost >= baseline;
        let loses_most = lost * 2 > baseline && lost >= SMALLEST_SHRINK;
        let wait = if counts.feed_is_empty { self.hold_if_empty.max(self.hold) } else { self.hold };
        Verdict {
            holds_removals: counts.dropped > 0 && (loses_all || loses_most),
            holds_additions: self.max_added.is_some_and(|most| counts.added > most),
            baseline,
            release_before: self.now - wait,
            polls: self.polls,
        }
    }
}

impl Verdict {
    /// Whether time has confirmed a change that `polls` polls have shown, the first of them at `since`.
    pub fn releases(&self, since: Time, polls: u32) -> bool {
        since <= self.release_before && polls >= self.polls
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{DAY, HOUR};

    fn guard() -> Guard {
        Guard {
            now: Time::EPOCH + DAY * 100,
            hold: HOUR * 6,
            hold_if_empty: DAY * 7,
            polls: 3,
            max_added: None,
        }
    }

    fn dropping(dropped: u64, live: u64) -> PollCounts {
        PollCounts { live, dropped, dropped_from_baseline: dropped, ..PollCounts::default() }
    }

    #[test]
    fn losing_everything_or_over_half_is_held() {
        for (dropped, live, is_held) in
            [(0, 0, false), (1, 1, true), (19, 30, false), (20, 39, true), (20, 40, false), (51, 100, true)]
        {
            let verdict = guard().decide(dropping(dropped, live), None);
            assert_eq!(verdict.holds_removals, is_held, "{dropped} of {live}");
        }
    }

    #[test]
    fn rows_added_during_a_hold_do_not_dilute_it() {
        let hold =
            Hold { since: Time::EPOCH, removals: 60, additions: 0, baseline: 100, version: Time::EPOCH };
        assert!(guard().decide(dropping(60, 1000), Some(&hold)).holds_removals);
        assert!(!guard().decide(dropping(60, 1000), None).holds_removals);
    }

    #[test]
    fn additions_are_held_only_past_the_limit() {
        let limited = Guard { max_added: Some(5), ..guard() };
        let adding = |added| PollCounts { added, ..PollCounts::default() };
        assert!(!limited.decide(adding(5), None).holds_additions);
        assert!(limited.decide(adding(6), None).holds_additions);
        assert!(!guard().decide(adding(1_000_000), None).holds_additions);
    }

    #[test]
    fn a_release_needs_both_the_time_and_the_polls() {
        let now = guard().now;
        let verdict = guard().decide(dropping(9, 9), None);
        assert!(verdict.releases(now - HOUR * 6, 3));
        assert!(!verdict.releases(now - HOUR * 6, 2));
        assert!(!verdict.releases(now - HOUR * 5, 99));

        let empty = guard().decide(PollCounts { feed_is_empty: true, ..dropping(9, 9) }, None);
        assert!(!empty.releases(now - DAY * 6, 99));
        assert!(empty.releases(now - DAY * 7, 3));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(500))]

        #[test]
        fn dropping_more_never_lifts_a_hold(kept in 0..200u64, dropped in 0..200u64, more in 0..200u64) {
            let live = kept + dropped + more;
            let holds = |dropped| guard().decide(dropping(dropped, live), None).holds_removals;
            prop_assert!(holds(dropped + more) >= holds(dropped));
        }
    }
}
