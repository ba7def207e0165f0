//! Sorts a feed of any size by key in a few megabytes, spilling sorted runs to an unnamed file.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::spool::{Line, Lines, Opening, Spool};
use crate::model::{Listing, Observable, RowStatus};

const RUN_BYTES: usize = 4 << 20;

/// Each row becomes a [`Line`] whose rest is `+` and its listing, or `-` or `?`.
pub struct SnapshotBuilder {
    folder: PathBuf,
    text: Vec<u8>,
    rows: Vec<Unsorted>,
    runs: Spool,
    listed: u64,
}

struct Unsorted {
    opening: Opening,
    text: Range<u32>,
    key_length: usize,
}

impl SnapshotBuilder {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.into(),
            text: Vec::new(),
            rows: Vec::new(),
            runs: Spool::new(folder),
            listed: 0,
        }
    }

    pub fn push(&mut self, value: &Observable, verdict: &RowStatus) -> Result<()> {
        let start = self.text.len();
        value.key_parts().iter().for_each(|part| self.text.extend(part.as_bytes()));
        let key_length = self.text.len() - start;
        match verdict {
            RowStatus::Listed(listing) => {
                self.text.extend(b"\t+");
                serde_json::to_writer(&mut self.text, listing)?;
                self.listed += 1;
            }
            RowStatus::FalsePositive => self.text.extend(b"\t-"),
            RowStatus::Unreadable => self.text.extend(b"\t?"),
        }
        let line = &self.text[start..];
        self.rows.push(Unsorted {
            opening: Opening::of(line),
            text: start as u32..self.text.len() as u32,
            key_length,
        });
        if self.text.len() >= RUN_BYTES { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let line = |row: &Unsorted| &self.text[row.text.start as usize..row.text.end as usize];
        self.rows.sort_unstable_by(|a, b| a.opening.cmp(&b.opening).then_with(|| line(a).cmp(line(b))));
        let written = self
            .runs
            .begin_part()
            .and_then(|()| self.rows.iter().try_for_each(|row| self.runs.push(row.key_length, &[line(row)])));
        written.with_context(|| cannot_sort_in(&self.folder))?;
        self.text.clear();
        self.rows.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Snapshot> {
        self.spill()?;
        let mut snapshot = Snapshot { listed: self.listed, ..Snapshot::default() };
        let runs = self.runs.into_parts().with_context(|| cannot_sort_in(&self.folder))?;
        runs.into_iter().try_for_each(|run| snapshot.add(run)).map(|()| snapshot)
    }
}

fn cannot_sort_in(folder: &Path) -> String {
    format!("cannot sort the feed in {}", folder.display())
}

/// A feed's rows in key order, one for each key.
#[derive(Default)]
pub struct Snapshot {
    runs: Vec<Lines>,
    /// The next line of each run that has one.
    heads: BinaryHeap<Reverse<(Line, usize)>>,
    current: Option<Line>,
    listed: u64,
}

impl Snapshot {
    pub fn is_empty(&self) -> bool {
        self.listed == 0
    }

    /// The row that [`Self::advance`] moved to, with its listing as JSON.
    pub fn current(&self) -> Option<(&str, RowStatus<&str>)> {
        self.current.as_ref().map(|line| (line.key(), verdict(line)))
    }

    pub fn advance(&mut self) -> Result<()> {
        let mut line = self.current.take().unwrap_or_default();
        if !self.pop_into(&mut line)? {
            return Ok(());
        }
        let mut duplicate = Line::default();
        while self.heads.peek().is_some_and(|Reverse((next, _))| next.key() == line.key()) {
            self.pop_into(&mut duplicate)?;
            if let (RowStatus::Listed(a), RowStatus::Listed(b)) = (verdict(&line), verdict(&duplicate))
                && a != b
            {
                let joined = serde_json::from_str::<Listing>(a)?.join(serde_json::from_str(b)?);
                line.replace_rest(&format!("+{}", serde_json::to_string(&joined)?));
            }
        }
        self.current = Some(line);
        Ok(())
    }

    /// Visits the listings from the current row up to the key `end`, or to the last, and moves past them.
    pub fn each_listed_before(
        &mut self,
        end: Option<&str>,
        mut visit: impl FnMut(&str, &str) -> Result<()>,
    ) -> Result<()> {
        while let Some((key, verdict)) = self.current().filter(|(key, _)| end.is_none_or(|end| *key < end)) {
            if let RowStatus::Listed(listing) = verdict {
                visit(key, listing)?;
            }
            self.advance()?;
        }
        Ok(())
    }

    fn add(&mut self, mut run: Lines) -> Result<()> {
        let mut first = Line::default();
        if run.next_into(&mut first)? {
            self.heads.push(Reverse((first, self.runs.len())));
            self.runs.push(run);
        }
        Ok(())
    }

    /// Replaces `line` with the least one left, and returns whether there was one.
    fn pop_into(&mut self, line: &mut Line) -> Result<bool> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(false) };
        let Reverse((least, run)) = &mut *head;
        std::mem::swap(least, line);
        if !self.runs[*run].next_into(least)? {
            PeekMut::pop(head);
        }
        Ok(true)
    }
}

fn verdict(line: &Line) -> RowStatus<&str> {
    match line.rest().split_at(1) {
        ("+", listing) => RowStatus::Listed(listing),
        ("-", _) => RowStatus::FalsePositive,
        _ => RowStatus::Unreadable,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Confidence;

    fn snapshot(runs: &[&[(&str, RowStatus)]]) -> Snapshot {
        let folder = tempfile::tempdir().unwrap();
        let mut builder = SnapshotBuilder::new(folder.path());
        for run in runs {
            for (name, verdict) in *run {
                builder.push(&Observable::from_key(&format!("domain:{name}")).unwrap(), verdict).unwrap();
            }
            builder.spill().unwrap();
        }
        builder.finish().unwrap()
    }

    fn listed(confidence: Confidence) -> RowStatus {
        RowStatus::Listed(Listing { confidence: Some(confidence), ..Listing::default() })
    }

    #[test]
    fn rows_come_back_sorted_and_joined_across_runs() {
        let mut snapshot = snapshot(&[
            &[
                ("b", listed(Confidence::Low)),
                ("a.b", RowStatus::Unreadable),
                ("a.long.name.2", RowStatus::Unreadable),
            ],
            &[
                ("b", RowStatus::FalsePositive),
                ("a", RowStatus::FalsePositive),
                ("b", listed(Confidence::High)),
            ],
            &[("a.long.name.3", RowStatus::Unreadable), ("a.long.name.1", RowStatus::Unreadable)],
        ]);
        for expected in [
            Some(("domain:a", RowStatus::FalsePositive)),
            Some(("domain:a.b", RowStatus::Unreadable)),
            Some(("domain:a.long.name.1", RowStatus::Unreadable)),
            Some(("domain:a.long.name.2", RowStatus::Unreadable)),
            Some(("domain:a.long.name.3", RowStatus::Unreadable)),
            Some(("domain:b", RowStatus::Listed(r#"{"confidence":"high"}"#))),
            None,
        ] {
            snapshot.advance().unwrap();
            assert_eq!(snapshot.current(), expected);
        }
    }
}
