//! Reads every CVE published in a frozen range, whatever the page size, the sort order or the bounds' inclusiveness.
//!
//! While pages come sorted by time, the walk asks only for page 1 and moves a bound past what it has read, so rows that
//! shift cannot slip by, and all that it must remember is a range. Each next `total` proves that the step skipped nothing.
//! If pages are not sorted, it pages through slices by number until it has seen as many different rows as there are.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::api::Request;
use crate::model::{Backlog, Range, Time};

const SECOND: Duration = Duration::from_secs(1);
/// A slice with more pages than this is halved, so that a shifted page costs little to read again.
const SLICE_PAGES: u64 = 10;
const ROUNDS: u8 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Walk {
    /// What is left to read, in whole seconds.
    range: Range,
    rows: Option<u64>,
    mode: Mode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    Narrowing(Option<Step>),
    Paging(Paging),
}

/// A step that the next reply has yet to prove.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Step {
    before: Range,
    rows_left: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Paging {
    /// The newest part of the range.
    slice: Range,
    page: u64,
    round: u8,
    /// Rows received in this round, and how many of them were unreadable.
    received: u64,
    skipped: u64,
    seen: BTreeSet<String>,
}

impl Paging {
    fn of(slice: Range) -> Self {
        Self { slice, page: 1, round: 1, received: 0, skipped: 0, seen: BTreeSet::new() }
    }
}

/// What a walk needs to know about a reply.
pub struct Listed {
    pub rows: Vec<(String, Option<Time>)>,
    pub skipped: u64,
    pub total: Option<u64>,
}

impl Walk {
    pub fn new(range: Range) -> Self {
        let to = (range.to - Duration::from_micros(1)).floor(SECOND) + SECOND;
        let range =
            if range.is_empty() { Range::new(to, to) } else { Range::new(range.from.floor(SECOND), to) };
        Self { range, rows: None, mode: Mode::Narrowing(None) }
    }

    pub fn is_done(&self) -> bool {
        self.range.is_empty()
    }

    /// What is not yet known to have been read.
    pub fn left(&self) -> Backlog {
        let range = if let Mode::Narrowing(Some(step)) = self.mode { step.before } else { self.range };
        Backlog { range, rows: self.rows }
    }

    /// The range that the next request asks for. It starts a second early, in case its bound is exclusive.
    pub fn asked(&self) -> Range {
        let range = if let Mode::Paging(paging) = &self.mode { paging.slice } else { self.range };
        Range::new(range.from - SECOND, range.to)
    }

    pub fn request(&self, request: Request) -> Request {
        let Range { from, to } = self.asked();
        let page = if let Mode::Paging(paging) = &self.mode { paging.page } else { 1 };
        request
            .with("published_after", from.with_seconds())
            .with("published_before", to.with_seconds())
            .with("page", page)
            .with("limit", 100)
    }

    /// Gives up what lies before `reach`, and returns it.
    pub fn clip(&mut self, reach: Time) -> Option<Range> {
        let (left, reach) = (self.left().range, reach.floor(SECOND));
        let lost = Range::new(left.from, left.to.min(reach));
        if lost.is_empty() {
            return None;
        }
        match &mut self.mode {
            Mode::Paging(paging) if paging.slice.from >= reach => self.range.from = reach,
            // Rows have left the range, so neither totals nor page numbers mean what they did.
            _ => *self = Self::new(Range::new(reach, left.to)),
        }
        Some(lost)
    }

    pub fn absorb(&mut self, listed: &Listed) -> Result<()> {
        let received = listed.rows.len() as u64 + listed.skipped;
        if let Mode::Narrowing(step) = self.mode {
            if let Some(step) = step.filter(|step| listed.total < Some(step.rows_left)) {
                (self.range, self.mode) = (step.before, Mode::Paging(Paging::of(step.before)));
                return Ok(());
            }
            if listed.total.map_or(received == 0, |total| received >= total) {
                *self = Self { rows: Some(0), ..Self::new(Range::new(self.range.to, self.range.to)) };
                return Ok(());
            }
            self.rows = listed.total.map(|total| total - received);
            if let Some((range, rows_left)) = self.narrowed(listed) {
                self.mode = Mode::Narrowing(Some(Step {
                    before: std::mem::replace(&mut self.range, range),
                    rows_left,
                }));
                return Ok(());
            }
            self.mode = Mode::Paging(Paging::of(self.range));
        }
        self.turn_page(listed, received)
    }

    /// The range without the part that a page sorted by time has covered, and the fewest rows that it must still hold.
    fn narrowed(&self, listed: &Listed) -> Option<(Range, u64)> {
        let times: Vec<Time> = listed
            .rows
            .iter()
            .map(|(_, time)| time.filter(|time| self.asked().contains(*time)))
            .collect::<Option<_>>()?;
        let (first, last) = (*times.first()?, *times.last()?);
        // A row exactly on a bound may or may not be counted, so no bound is put on one.
        let (range, read) = if first > last && times.is_sorted_by(|a, b| a >= b) {
            let to = (1..).map(|step| last.floor(SECOND) + SECOND * step).find(|to| !times.contains(to))?;
            (Range::new(self.range.from, to), times.iter().filter(|time| **time > to).count())
        } else if first < last && times.is_sorted() {
            let after = (1..=times.len() as u32 + 1)
                .map(|step| last.floor(SECOND) - SECOND * step)
                .find(|after| !times.contains(after))?;
            (Range::new(after + SECOND, self.range.to), times.iter().filter(|time| **time < after).count())
        } else {
            return None;
        };
        let rows_left = listed.total?.saturating_sub(read as u64 + listed.skipped);
        (read > 0 && !range.is_empty() && range.length() < self.range.length()).then_some((range, rows_left))
    }

    fn turn_page(&mut self, listed: &Listed, received: u64) -> Result<()> {
        let asked = self.asked();
        let Mode::Paging(paging) = &mut self.mode else { return Ok(()) };
        let slice = paging.slice;
        let bounds_work = listed.rows.iter().all(|(_, time)| time.is_some_and(|time| asked.contains(time)));
        if paging.page == 1
            && received > 0
            && listed.total > Some(received * SLICE_PAGES)
            && bounds_work
            && slice.length() > SECOND * 4
        {
            *paging = Paging::of(Range::new((slice.to - slice.length() / 2).floor(SECOND), slice.to));
            return Ok(());
        }

        let known = paging.seen.len();
        paging.seen.extend(listed.rows.iter().map(|(id, _)| id.clone()));
        (paging.page, paging.received, paging.skipped) =
            (paging.page + 1, paging.received + received, paging.skipped + listed.skipped);
        let seen = paging.seen.len() as u64 + paging.skipped;
        if listed.total.map_or(paging.seen.len() == known, |total| seen >= total) {
            let length = slice.length() * if paging.page <= SLICE_PAGES / 2 { 2 } else { 1 };
            self.range.to = slice.from;
            self.rows = None;
            *paging = Paging::of(Range::new(self.range.from.max(slice.from - length), slice.from));
        } else if received == 0 || listed.total.is_some_and(|total| paging.received >= total) {
            if paging.round == ROUNDS {
                *paging = Paging::of(slice);
                bail!(
                    "the pages of CVEs published from {slice} hold {seen} different rows, not the {} announced",
                    listed.total.unwrap_or(0)
                );
            }
            (paging.round, paging.page, paging.received, paging.skipped) = (paging.round + 1, 1, 0, 0);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(1500))]

        /// Times fall on half seconds, so ties and rows on a bound are common.
        #[test]
        fn reads_every_row_in_any_order_at_any_page_size(
            halves in prop::collection::vec(200..400i64, 0..80),
            page_size in 1..12usize,
            order in 0..3,
            inclusive: bool,
        ) {
            let mut rows: Vec<_> = halves.iter().enumerate().map(|(id, half)| (id.to_string(), Some(Time::from_micros(half * 500_000)))).collect();
            if order > 0 {
                rows.sort_by_key(|(_, time)| *time);
            }
            if order > 1 {
                rows.reverse();
            }
            let mut walk = Walk::new(Range::new(Time::from_seconds(100), Time::from_seconds(200)));
            let mut seen = BTreeSet::new();
            for _ in 0..400 {
                if walk.is_done() {
                    break;
                }
                let asked = walk.asked();
                let inside = |time: Time| asked.contains(time) && (inclusive || time != asked.from && time != asked.to);
                let matching: Vec<_> = rows.iter().filter(|(_, time)| time.is_some_and(inside)).cloned().collect();
                let page = if let Mode::Paging(paging) = &walk.mode { paging.page as usize } else { 1 };
                let page = matching.chunks(page_size).nth(page - 1).unwrap_or_default().to_vec();
                seen.extend(page.iter().map(|(id, _)| id.clone()));
                walk.absorb(&Listed { rows: page, skipped: 0, total: Some(matching.len() as u64) }).unwrap();
                let left = walk.left().range;
                prop_assert!(rows.iter().all(|(id, time)| seen.contains(id) || time.is_some_and(|time| left.contains(time))));
            }
            prop_assert!(walk.is_done());
            prop_assert_eq!(seen.len(), rows.len());
        }
    }
}
