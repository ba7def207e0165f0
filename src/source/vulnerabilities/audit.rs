//! Decides whether rows were really lost when a range left the key's window unread. This module does no I/O.
//!
//! An audit asks the service how many rows a range holds, while the key can still see the range. Once no more of the
//! range will be read, it is a gap only if the store holds fewer rows than were counted.

use serde::{Deserialize, Serialize};

use super::walk::Walk;
use crate::model::{Range, Time};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AuditCounts {
    /// The counts of the ranges that still have a backlog, oldest first.
    counts: Vec<Count>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Count {
    range: Range,
    total: u64,
    /// The part that has left the key's window unread.
    #[serde(rename = "lapsed")]
    aged_out: Option<Range>,
}

impl Count {
    fn is_met_by(&self, stored_dates: &[Time]) -> bool {
        let stored = stored_dates.iter().filter(|date| self.range.contains(**date)).count();
        stored as u64 >= self.total
    }
}

impl AuditCounts {
    pub fn add(&mut self, range: Range, total: u64) {
        self.counts.push(Count { range, total, aged_out: None });
    }

    /// Returns the smallest range that includes every count.
    pub fn span(&self) -> Option<Range> {
        self.counts.iter().map(|count| count.range).reduce(Range::union)
    }

    /// Notes that `unread` has left the key's window. Returns the parts of `unread` that were never counted.
    pub fn mark_aged_out(&mut self, unread: Range) -> Vec<Range> {
        let mut uncounted = Vec::new();
        let mut from = unread.from;
        for count in self.counts.iter_mut().filter(|count| count.range.touches(unread)) {
            count.aged_out = Some(count.aged_out.map_or(unread, |aged_out| aged_out.union(unread)));
            uncounted.push(Range::new(from, count.range.from));
            from = from.max(count.range.to);
        }
        uncounted.push(Range::new(from, unread.to));
        uncounted.retain(|range| !range.is_empty());
        uncounted
    }

    /// Compares the counts with the publication times of the stored rows.
    ///
    /// Removes from `backlog` the walks that can find no more rows, and returns the ranges that are proven to be gaps.
    pub fn reconcile(&mut self, stored_dates: &[Time], backlog: &mut Vec<Walk>) -> Vec<Range> {
        // Only the newest count can end a walk. An older count may not include the late row that the walk looks for.
        if let Some(newest) = self.counts.last()
            && newest.is_met_by(stored_dates)
        {
            let is_within_count = |range: Range| newest.range.union(range) == newest.range;
            backlog.retain(|walk| !is_within_count(walk.unread_range()));
        }
        for count in &mut self.counts {
            if count.is_met_by(stored_dates) {
                count.aged_out = None;
            }
        }
        let has_no_backlog =
            |count: &mut Count| !backlog.iter().any(|walk| walk.unread_range().touches(count.range));
        self.counts.extract_if(.., has_no_backlog).filter_map(|count| count.aged_out).collect()
    }

    /// Returns the range that has left the key's window and may yet prove to be a gap.
    pub fn possible_gap(&self) -> Option<Range> {
        self.counts.iter().filter_map(|count| count.aged_out).reduce(Range::union)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::HOUR;

    fn hour(number: u32) -> Time {
        Time::EPOCH + HOUR * number
    }

    fn hours(from: u32, to: u32) -> Range {
        Range::new(hour(from), hour(to))
    }

    /// Counts two rows, lets hours 10 to 20 age out, and returns the gaps once the backlog is empty.
    fn gaps_after_storing(stored_dates: [Time; 2]) -> Vec<Range> {
        let mut counts = AuditCounts::default();
        counts.add(hours(10, 58), 2);
        assert_eq!(counts.mark_aged_out(hours(10, 20)), []);
        assert_eq!(counts.reconcile(&stored_dates[..1], &mut vec![Walk::new(hours(20, 58))]), []);
        assert_eq!(counts.possible_gap(), Some(hours(10, 20)));

        let gaps = counts.reconcile(&stored_dates, &mut Vec::new());
        assert_eq!(counts.possible_gap(), None);
        assert_eq!(counts.span(), None);
        gaps
    }

    #[test]
    fn an_aged_out_range_is_a_gap_only_if_its_count_is_never_met() {
        assert_eq!(gaps_after_storing([hour(11), hour(30)]), []);
        assert_eq!(gaps_after_storing([hour(30), hour(70)]), [hours(10, 20)]);
    }

    #[test]
    fn an_uncounted_range_is_a_gap_at_once() {
        let mut counts = AuditCounts::default();
        assert_eq!(counts.mark_aged_out(hours(1, 2)), [hours(1, 2)]);
        counts.add(hours(10, 58), 0);
        counts.add(hours(34, 82), 0);
        assert_eq!(counts.mark_aged_out(hours(5, 90)), [hours(5, 10), hours(82, 90)]);
    }

    #[test]
    fn a_walk_ends_early_once_the_newest_count_is_met() {
        let mut counts = AuditCounts::default();
        let mut backlog = vec![Walk::new(hours(35, 40)), Walk::new(hours(80, 90))];
        counts.add(hours(10, 58), 1);
        counts.add(hours(34, 82), 2);
        counts.reconcile(&[hour(50)], &mut backlog);
        assert_eq!(backlog.len(), 2);
        counts.reconcile(&[hour(50), hour(60)], &mut backlog);
        assert_eq!(backlog.iter().map(Walk::unread_range).collect::<Vec<_>>(), [hours(80, 90)]);
    }
}
