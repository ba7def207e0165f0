//! Tells whether rows were really lost with a stretch that left the key's window unread.
//!
//! A stretch is counted while the key can still see it. Once no more of it will be read, it is a gap only if the store
//! holds fewer rows than were counted.

use serde::{Deserialize, Serialize};

use super::walk::Walk;
use crate::model::{Range, Time};

/// The counts of the stretches that still have a backlog, oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Census(Vec<Count>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Count {
    range: Range,
    total: u64,
    /// The part that has left the window unread.
    lapsed: Option<Range>,
}

impl Count {
    fn is_met_by(&self, known: &[Time]) -> bool {
        known.iter().filter(|date| self.range.contains(**date)).count() as u64 >= self.total
    }
}

impl Census {
    pub fn record(&mut self, range: Range, total: u64) {
        self.0.push(Count { range, total, lapsed: None });
    }

    /// From the first count's start to the last one's end.
    pub fn span(&self) -> Option<Range> {
        self.0.iter().map(|count| count.range).reduce(Range::union)
    }

    /// Notes that `unread` has left the window. Returns the parts of it that were never counted.
    pub fn lapse(&mut self, unread: Range) -> Vec<Range> {
        let (mut uncounted, mut from) = (Vec::new(), unread.from);
        for count in self.0.iter_mut().filter(|count| count.range.touches(unread)) {
            count.lapsed = Some(count.lapsed.map_or(unread, |lapsed| lapsed.union(unread)));
            uncounted.push(Range::new(from, count.range.from));
            from = from.max(count.range.to);
        }
        uncounted.push(Range::new(from, unread.to));
        uncounted.retain(|range| !range.is_empty());
        uncounted
    }

    /// Drops the walks that can bring nothing more, and returns the stretches whose rows are now known to be lost.
    /// `known` are the dates of the stored rows.
    pub fn settle(&mut self, known: &[Time], backlog: &mut Vec<Walk>) -> Vec<Range> {
        // An older count may not include the late row that a walk is looking for.
        if let Some(newest) = self.0.last().filter(|count| count.is_met_by(known)) {
            backlog.retain(|walk| newest.range.union(walk.left().range) != newest.range);
        }
        self.0.iter_mut().filter(|count| count.is_met_by(known)).for_each(|count| count.lapsed = None);
        let is_closed =
            |count: &mut Count| !backlog.iter().any(|walk| walk.left().range.touches(count.range));
        self.0.extract_if(.., is_closed).filter_map(|count| count.lapsed).collect()
    }

    /// What has left the window and may or may not prove to be a gap.
    pub fn undecided(&self) -> Option<Range> {
        self.0.iter().filter_map(|count| count.lapsed).reduce(Range::union)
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

    #[test]
    fn a_lapsed_stretch_is_lost_only_if_its_count_is_never_met() {
        for (known, lost) in
            [(vec![hour(11), hour(30)], vec![]), (vec![hour(30), hour(70)], vec![hours(10, 20)])]
        {
            let mut census = Census::default();
            census.record(hours(10, 58), 2);
            assert_eq!(census.lapse(hours(10, 20)), []);
            assert_eq!(census.settle(&known[..1], &mut vec![Walk::new(hours(20, 58))]), []);
            assert_eq!(census.undecided(), Some(hours(10, 20)));
            assert_eq!(census.settle(&known, &mut Vec::new()), lost);
            assert_eq!((census.undecided(), census.span()), (None, None));
        }
    }

    #[test]
    fn what_was_never_counted_is_given_up_at_once() {
        let mut census = Census::default();
        assert_eq!(census.lapse(hours(1, 2)), [hours(1, 2)]);
        census.record(hours(10, 58), 0);
        census.record(hours(34, 82), 0);
        assert_eq!(census.lapse(hours(5, 90)), [hours(5, 10), hours(82, 90)]);
    }

    #[test]
    fn a_walk_ends_early_once_the_newest_count_is_met() {
        let (mut census, mut backlog) =
            (Census::default(), vec![Walk::new(hours(35, 40)), Walk::new(hours(80, 90))]);
        census.record(hours(10, 58), 1);
        census.record(hours(34, 82), 2);
        census.settle(&[hour(50)], &mut backlog);
        assert_eq!(backlog.len(), 2);
        census.settle(&[hour(50), hour(60)], &mut backlog);
        assert_eq!(backlog.iter().map(|walk| walk.left().range).collect::<Vec<_>>(), [hours(80, 90)]);
    }
}
