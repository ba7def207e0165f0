//! Compares a sorted snapshot with the store in one ordered scan, then writes only what differs.
//!
//! The differences are spooled first, because the shrink guard must see them all before any is applied.

use anyhow::{Result, bail};

use super::Tx;
use super::guard::{Counts, Guard};
use super::newcomers::Newcomers;
use super::snapshot::Snapshot;
use super::spool::{Line, Spool};
use crate::model::{Cause, Listing, Listings, RowStatus, Time};

/// A listing that the snapshot no longer has.
pub struct Absence<'a> {
    pub key: &'a str,
    pub listing: &'a Listing,
}

/// What becomes of an absent listing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Departure {
    /// Kept for now.
    Retained,
    /// Known to have left the window, which is no cause for alarm.
    AgedOut,
    Dropped(Cause),
}

#[derive(Debug, Default)]
pub struct Merged {
    /// Whether merging the same snapshot again could change nothing, however late.
    pub settled: bool,
}

/// One spooled difference.
enum Step<'a> {
    /// A key that the store has no row for.
    Insert(&'a str),
    /// A key that this source did not list.
    Add(&'a str),
    Update(&'a str),
    AgeOut,
    Drop(Cause),
}

impl<'a> Step<'a> {
    fn write(&self, key: &str, spool: &mut Spool) -> Result<()> {
        let (tag, rest) = match *self {
            Self::Insert(listing) => ("i", listing),
            Self::Add(listing) => ("a", listing),
            Self::Update(listing) => ("u", listing),
            Self::AgeOut => ("o", ""),
            Self::Drop(cause) => ("d", cause.into()),
        };
        Ok(spool.push(key.len(), &[key, "\t", tag, rest].map(str::as_bytes))?)
    }

    fn read(line: &'a Line) -> Result<Self> {
        Ok(match line.rest().split_at_checked(1) {
            Some(("i", listing)) => Self::Insert(listing),
            Some(("a", listing)) => Self::Add(listing),
            Some(("u", listing)) => Self::Update(listing),
            Some(("o", _)) => Self::AgeOut,
            Some(("d", cause)) => Self::Drop(cause.parse()?),
            _ => bail!("the spooled differences are damaged"),
        })
    }
}

struct Comparison<'a> {
    source: &'a str,
    /// `{"source":`, which opens the listings of a row that no earlier source lists.
    opening: String,
    judge: &'a dyn Fn(Absence<'_>) -> Departure,
    hold_began: Option<Time>,
    steps: Spool,
    counts: Counts,
    retained: bool,
}

impl Tx<'_> {
    /// Makes the store's listings from `source` match `snapshot`, as far as the guard allows.
    pub fn merge(
        &mut self,
        source: &str,
        mut snapshot: Snapshot,
        guard: &Guard,
        judge: &dyn Fn(Absence<'_>) -> Departure,
    ) -> Result<Merged> {
        let earlier = self.hold(source)?;
        let mut comparison = Comparison {
            source,
            opening: format!("{{\"{source}\":"),
            judge,
            hold_began: earlier.as_ref().filter(|hold| hold.removals > 0).map(|hold| hold.version),
            steps: Spool::new(self.folder),
            counts: Counts::default(),
            retained: false,
        };
        self.compare(&mut snapshot, &mut comparison)?;
        // What sorts after the store's last key is new, and need wait only if the guard counts additions.
        if guard.max_added.is_some() {
            comparison.insert_before(None, &mut snapshot)?;
        }
        let mut holding = guard.decide(source, &comparison.counts, earlier, snapshot.is_empty());

        let (mut steps, mut line) = (comparison.steps.into_lines()?, Line::default());
        let mut newcomers = Newcomers::new(self, source)?;
        while steps.next_into(&mut line)? {
            let (key, step) = (line.key(), Step::read(&line)?);
            // Events keep the order of their keys.
            if !matches!(step, Step::Insert(_)) {
                newcomers.flush(self)?;
            }
            match step {
                Step::Insert(listing) | Step::Add(listing) if holding.keeps_out(self, key, listing)? => {}
                Step::Insert(listing) => newcomers.push(self, key, listing)?,
                Step::Add(listing) | Step::Update(listing) => {
                    self.list(key, source, serde_json::from_str(listing)?)?
                }
                Step::AgeOut => self.unlist(key, source, Cause::Expired)?,
                Step::Drop(cause) if holding.keeps_in(self, key, cause)? => {}
                Step::Drop(cause) => self.unlist(key, source, cause)?,
            }
        }
        snapshot.each_listed_before(None, |key, listing| newcomers.push(self, key, listing))?;
        newcomers.flush(self)?;
        let held = holding.finish(self)?;
        Ok(Merged { settled: !held && !comparison.retained })
    }

    /// Leaves `snapshot` at its first row beyond the store's last.
    fn compare(&self, snapshot: &mut Snapshot, comparison: &mut Comparison<'_>) -> Result<()> {
        let sql = "SELECT key, iif(standing = 'live', listings, NULL), created FROM indicators ORDER BY key";
        let mut statement = self.db.prepare(sql)?;
        let mut rows = statement.query([])?;
        snapshot.advance()?;
        while let Some(row) = rows.next()? {
            let key = row.get_ref(0)?.as_str()?;
            comparison.insert_before(Some(key), snapshot)?;
            let verdict =
                snapshot.current().filter(|(current, _)| *current == key).map(|(_, verdict)| verdict);
            let matched = verdict.is_some();
            comparison.row(key, row.get_ref(1)?.as_str_or_null()?, row.get(2)?, verdict)?;
            if matched {
                snapshot.advance()?;
            }
        }
        Ok(())
    }
}

impl Comparison<'_> {
    fn insert_before(&mut self, end: Option<&str>, snapshot: &mut Snapshot) -> Result<()> {
        snapshot.each_listed_before(end, |key, listing| self.add(key, &Step::Insert(listing)))
    }

    fn add(&mut self, key: &str, step: &Step<'_>) -> Result<()> {
        self.counts.added += 1;
        step.write(key, &mut self.steps)
    }

    /// Compares one stored row, whose `listings` are given if it is live, with the snapshot's word on it.
    fn row(
        &mut self,
        key: &str,
        listings: Option<&str>,
        created: Time,
        verdict: Option<RowStatus<&str>>,
    ) -> Result<()> {
        // Nearly every row is unchanged and has one source, and is recognised without parsing.
        if let (Some(listings), Some(RowStatus::Listed(fresh))) = (listings, &verdict)
            && listings.strip_prefix(&self.opening).and_then(|rest| rest.strip_suffix('}')) == Some(fresh)
        {
            self.counts.live += 1;
            return Ok(());
        }
        let ours = match listings.filter(|listings| listings.contains(&self.opening[1..])) {
            Some(listings) => serde_json::from_str::<Listings>(listings)?.remove(self.source),
            None => None,
        };
        let Some(known) = ours else {
            return if let Some(RowStatus::Listed(listing)) = verdict {
                self.add(key, &Step::Add(listing))
            } else {
                Ok(())
            };
        };
        let departure = match verdict {
            Some(RowStatus::Listed(fresh)) => {
                self.counts.live += 1;
                let listing = serde_json::from_str::<Listing>(fresh)?.over(&known);
                if listing == known {
                    return Ok(());
                }
                return Step::Update(&serde_json::to_string(&listing)?).write(key, &mut self.steps);
            }
            Some(RowStatus::Unreadable) => {
                self.counts.live += 1;
                return Ok(());
            }
            Some(RowStatus::FalsePositive) => Departure::Dropped(Cause::Retracted),
            None => (self.judge)(Absence { key, listing: &known }),
        };
        match departure {
            Departure::Retained => self.retained = true,
            Departure::AgedOut => Step::AgeOut.write(key, &mut self.steps)?,
            Departure::Dropped(cause) => {
                self.counts.live += 1;
                self.counts.dropped += 1;
                self.counts.dropped_from_before_hold +=
                    u64::from(self.hold_began.is_none_or(|began| created < began));
                Step::Drop(cause).write(key, &mut self.steps)?;
            }
        }
        Ok(())
    }
}
