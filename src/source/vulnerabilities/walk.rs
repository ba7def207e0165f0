//! Reads every CVE published in a fixed range, whatever the page size, the sort order or the bounds' inclusiveness.
//! This module does no I/O.
//!
//! While pages are sorted by time, the walk asks only for page 1 and moves a bound past the rows that it has read. Rows
//! that shift between pages cannot be missed that way, and the walk needs to remember only a range. The `total` of the
//! next reply proves that the step skipped nothing.
//!
//! If pages are not sorted, the walk divides the range into slices. It reads each slice by page number until it has seen
//! as many different rows as the `total` says.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::api::Request;
use crate::model::{Backlog, Range, Time};

pub const PAGE_SIZE: u64 = 100;
const SECOND: Duration = Duration::from_secs(1);
/// The server's `Date` has whole seconds, so a walk that ends at the present reads this much further.
pub const CLOCK_MARGIN: Duration = Duration::from_secs(3);
/// A slice with more pages than this is halved, so that reading it again after rows shift costs little.
const MAX_SLICE_PAGES: u64 = 10;
/// A slice of this length or less is never halved.
const MIN_SLICE_LENGTH: Duration = Duration::from_secs(4);
/// The walk fails if this many readings of a slice do not yield all of its rows.
const MAX_ROUNDS: u8 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Walk {
    /// The range that is left to read, in whole seconds.
    range: Range,
    /// The number of rows that are left to read, if it is known.
    rows: Option<u64>,
    mode: Mode,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Mode {
    /// The walk moves a bound after each page. The step is `None` before the first page.
    Narrowing(Option<Step>),
    /// The walk reads one slice by page number.
    Paging(Paging),
}

/// The last move of a bound, which the next reply has yet to prove.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Step {
    #[serde(rename = "before")]
    previous_range: Range,
    /// The next reply's `total` is at least this if the step skipped nothing.
    #[serde(rename = "rows_left")]
    min_rows_left: u64,
}

/// The part of the range that is left after a sorted page.
struct Narrowed {
    range: Range,
    min_rows_left: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Paging {
    /// The part being read, which is the newest part of the range.
    slice: Range,
    /// The number of the next page to ask for.
    page: u64,
    /// A round is one reading of the slice from its first page to its last. The first round is 1.
    round: u8,
    /// The number of rows received in this round.
    received: u64,
    /// The number of those rows that could not be parsed.
    skipped: u64,
    /// The ids seen in any round.
    seen: BTreeSet<String>,
}

impl Paging {
    fn new(slice: Range) -> Self {
        Self { slice, page: 1, round: 1, received: 0, skipped: 0, seen: BTreeSet::new() }
    }

    /// Returns whether the slice's first page shows that the slice should be halved.
    fn should_halve(&self, page: &PageSummary, requested: Range) -> bool {
        let received = page.received();
        let has_many_pages =
            received > 0 && page.total.is_some_and(|total| total > received * MAX_SLICE_PAGES);
        // Halving does not help if the server ignores the bounds.
        let server_obeys_bounds = page.times_within(requested).is_some();
        self.page == 1 && has_many_pages && server_obeys_bounds && self.slice.length() > MIN_SLICE_LENGTH
    }

    fn count_page(&mut self, page: &PageSummary) {
        self.seen.extend(page.rows.iter().map(|row| row.id.clone()));
        self.page += 1;
        self.received += page.received();
        self.skipped += page.skipped;
    }

    /// Returns the slice that precedes this one. It is twice as long if this one had few pages.
    fn next_slice(&self, earliest: Time) -> Range {
        let growth = if self.page <= MAX_SLICE_PAGES / 2 { 2 } else { 1 };
        let from = self.slice.from - self.slice.length() * growth;
        Range::new(from.max(earliest), self.slice.from)
    }

    fn start_next_round(&mut self) {
        self.round += 1;
        self.page = 1;
        self.received = 0;
        self.skipped = 0;
    }
}

/// What a walk needs to know about a reply.
pub struct PageSummary {
    pub rows: Vec<RowSummary>,
    /// The number of rows that could not be parsed.
    pub skipped: u64,
    /// The number of rows that match the request, on all pages.
    pub total: Option<u64>,
}

#[derive(Clone)]
pub struct RowSummary {
    pub id: String,
    pub published: Option<Time>,
}

impl PageSummary {
    fn received(&self) -> u64 {
        self.rows.len() as u64 + self.skipped
    }

    /// Returns the rows' publication times, or `None` if any row has no time or lies outside `range`.
    fn times_within(&self, range: Range) -> Option<Vec<Time>> {
        self.rows.iter().map(|row| row.published.filter(|time| range.contains(*time))).collect()
    }
}

impl Walk {
    /// Starts a walk over `range`, widened to whole seconds.
    pub fn new(range: Range) -> Self {
        let to = (range.to - Duration::from_micros(1)).floor(SECOND) + SECOND;
        let from = if range.is_empty() { to } else { range.from.floor(SECOND) };
        Self { range: Range::new(from, to), rows: None, mode: Mode::Narrowing(None) }
    }

    pub fn is_done(&self) -> bool {
        self.range.is_empty()
    }

    /// Returns the range that is not yet proven to have been read.
    pub fn unread_range(&self) -> Range {
        match self.mode {
            Mode::Narrowing(Some(step)) => step.previous_range,
            _ => self.range,
        }
    }

    pub fn backlog(&self) -> Backlog {
        Backlog { range: self.unread_range(), rows: self.rows }
    }

    /// Returns the range that the next request asks for. It starts a second early, in case that bound is exclusive.
    pub fn request_range(&self) -> Range {
        let range = match &self.mode {
            Mode::Narrowing(_) => self.range,
            Mode::Paging(paging) => paging.slice,
        };
        Range::new(range.from - SECOND, range.to)
    }

    fn page_number(&self) -> u64 {
        match &self.mode {
            Mode::Narrowing(_) => 1,
            Mode::Paging(paging) => paging.page,
        }
    }

    /// Adds the bounds and the number of the next page to `request`.
    pub fn next_request(&self, request: Request) -> Request {
        let Range { from, to } = self.request_range();
        request
            .with("published_after", from.to_rfc3339_seconds())
            .with("published_before", to.to_rfc3339_seconds())
            .with("page", self.page_number())
            .with("limit", PAGE_SIZE)
    }

    /// Removes the unread range before `cutoff` from the walk, and returns that range.
    pub fn drop_before(&mut self, cutoff: Time) -> Option<Range> {
        let cutoff = cutoff.floor(SECOND);
        let unread = self.unread_range();
        let dropped = Range::new(unread.from, unread.to.min(cutoff));
        if dropped.is_empty() {
            return None;
        }
        match &self.mode {
            Mode::Paging(paging) if paging.slice.from >= cutoff => self.range.from = cutoff,
            // Rows have left the range being read, so the totals and page numbers seen so far are no longer valid.
            _ => *self = Self::new(Range::new(cutoff, unread.to)),
        }
        Some(dropped)
    }

    /// Advances the walk past the reply to [`Self::next_request`].
    pub fn advance(&mut self, page: &PageSummary) -> Result<()> {
        match self.mode {
            Mode::Narrowing(last_step) => self.advance_narrowing(page, last_step),
            Mode::Paging(_) => self.advance_paging(page),
        }
    }

    fn advance_narrowing(&mut self, page: &PageSummary, last_step: Option<Step>) -> Result<()> {
        if let Some(step) = last_step
            && page.total.is_none_or(|total| total < step.min_rows_left)
        {
            // The last step may have skipped rows, so the walk undoes it and reads by page number.
            self.range = step.previous_range;
            self.mode = Mode::Paging(Paging::new(step.previous_range));
            return Ok(());
        }

        let received = page.received();
        let is_last_page = page.total.map_or(received == 0, |total| received >= total);
        if is_last_page {
            let empty = Range::new(self.range.to, self.range.to);
            *self = Self { rows: Some(0), ..Self::new(empty) };
            return Ok(());
        }

        self.rows = page.total.map(|total| total - received);
        if let Some(Narrowed { range, min_rows_left }) = self.narrow(page) {
            self.mode = Mode::Narrowing(Some(Step { previous_range: self.range, min_rows_left }));
            self.range = range;
            return Ok(());
        }
        // No bound can be moved, so this reply serves as page 1 of a slice that spans the whole range.
        self.mode = Mode::Paging(Paging::new(self.range));
        self.advance_paging(page)
    }

    /// Works out the range that is left after `page`. Returns `None` if the page is unsorted or allows no progress.
    fn narrow(&self, page: &PageSummary) -> Option<Narrowed> {
        let times = page.times_within(self.request_range())?;
        let first = *times.first()?;
        let last = *times.last()?;
        // The server may or may not count a row that lies exactly on a bound, so the new bound avoids every row's time.
        let mut range = self.range;
        let rows_passed = if first > last && times.is_sorted_by(|a, b| a >= b) {
            range.to =
                (1..).map(|seconds| last.floor(SECOND) + SECOND * seconds).find(|to| !times.contains(to))?;
            times.iter().filter(|time| **time > range.to).count()
        } else if first < last && times.is_sorted() {
            let published_after = (1..=times.len() as u32 + 1)
                .map(|seconds| last.floor(SECOND) - SECOND * seconds)
                .find(|bound| !times.contains(bound))?;
            // `request_range` subtracts this second again.
            range.from = published_after + SECOND;
            times.iter().filter(|time| **time < published_after).count()
        } else {
            return None;
        };
        let min_rows_left = page.total?.saturating_sub(rows_passed as u64 + page.skipped);
        let made_progress = rows_passed > 0 && !range.is_empty() && range.length() < self.range.length();
        made_progress.then_some(Narrowed { range, min_rows_left })
    }

    fn advance_paging(&mut self, page: &PageSummary) -> Result<()> {
        let requested = self.request_range();
        let Mode::Paging(paging) = &mut self.mode else { return Ok(()) };
        let slice = paging.slice;
        if paging.should_halve(page, requested) {
            let middle = (slice.to - slice.length() / 2).floor(SECOND);
            *paging = Paging::new(Range::new(middle, slice.to));
            return Ok(());
        }

        let ids_before = paging.seen.len();
        paging.count_page(page);
        let seen = paging.seen.len() as u64 + paging.skipped;
        let slice_is_complete = match page.total {
            Some(total) => seen >= total,
            None => paging.seen.len() == ids_before,
        };
        let round_is_over = page.received() == 0 || page.total.is_some_and(|total| paging.received >= total);
        if slice_is_complete {
            self.range.to = slice.from;
            self.rows = None;
            *paging = Paging::new(paging.next_slice(self.range.from));
        } else if round_is_over {
            if paging.round == MAX_ROUNDS {
                *paging = Paging::new(slice);
                bail!(
                    "the pages of CVEs published from {slice} hold {seen} different rows, not the {} announced",
                    page.total.unwrap_or(0)
                );
            }
            paging.start_next_round();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MAX_REQUESTS: usize = 400;

    #[derive(Clone, Copy, Debug)]
    enum Order {
        Unsorted,
        OldestFirst,
        NewestFirst,
    }

    fn rows_at(half_seconds: &[i64], order: Order) -> Vec<RowSummary> {
        let mut rows = Vec::new();
        for (id, half_seconds) in half_seconds.iter().enumerate() {
            let published = Some(Time::from_micros(half_seconds * 500_000));
            rows.push(RowSummary { id: id.to_string(), published });
        }
        match order {
            Order::Unsorted => {}
            Order::OldestFirst => rows.sort_by_key(|row| row.published),
            Order::NewestFirst => {
                rows.sort_by_key(|row| row.published);
                rows.reverse();
            }
        }
        rows
    }

    struct Server {
        rows: Vec<RowSummary>,
        page_size: usize,
        inclusive_bounds: bool,
    }

    impl Server {
        fn reply_to(&self, walk: &Walk) -> PageSummary {
            let range = walk.request_range();
            let matches = |time: Time| {
                let is_on_bound = time == range.from || time == range.to;
                range.contains(time) && (self.inclusive_bounds || !is_on_bound)
            };
            let matching: Vec<_> =
                self.rows.iter().filter(|row| row.published.is_some_and(matches)).cloned().collect();
            let rows =
                matching.chunks(self.page_size).nth(walk.page_number() as usize - 1).unwrap_or_default();
            PageSummary { rows: rows.to_vec(), skipped: 0, total: Some(matching.len() as u64) }
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(1500))]

        /// Times fall on half seconds, so ties and rows on a bound are common.
        #[test]
        fn reads_every_row_in_any_order_at_any_page_size(
            half_seconds in prop::collection::vec(200..400i64, 0..80),
            page_size in 1..12usize,
            order in prop::sample::select(vec![Order::Unsorted, Order::OldestFirst, Order::NewestFirst]),
            inclusive_bounds: bool,
        ) {
            let server = Server { rows: rows_at(&half_seconds, order), page_size, inclusive_bounds };
            let mut walk = Walk::new(Range::new(Time::from_seconds(100), Time::from_seconds(200)));
            let mut seen = BTreeSet::new();
            for _ in 0..MAX_REQUESTS {
                if walk.is_done() {
                    break;
                }
                let page = server.reply_to(&walk);
                seen.extend(page.rows.iter().map(|row| row.id.clone()));
                walk.advance(&page).unwrap();
                let unread = walk.unread_range();
                for row in &server.rows {
                    prop_assert!(seen.contains(&row.id) || row.published.is_some_and(|time| unread.contains(time)));
                }
            }
            prop_assert!(walk.is_done());
            prop_assert_eq!(seen.len(), server.rows.len());
        }
    }
}
