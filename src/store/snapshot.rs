//! Sorts a feed of any size by key in a few megabytes, spilling sorted runs to unnamed files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::SpooledTempFile;

use crate::model::Listing;

const RUN_BYTES: usize = 12 << 20;
const BUFFER_BYTES: usize = 64 << 10;

/// What a row says about its value. Of several rows for one value, the earliest variant counts.
#[derive(Debug, PartialEq)]
pub enum Verdict<L = Listing> {
    Listed(L),
    FalsePositive,
    /// The row is bad, but its value could be read, so it is not absent.
    Unreadable,
}

/// Lines of text, in memory while they are few and on disk after that.
pub(super) struct Spool(BufWriter<SpooledTempFile>);

impl Spool {
    pub fn new(folder: &Path) -> Self {
        Self(BufWriter::with_capacity(BUFFER_BYTES, tempfile::spooled_tempfile_in(1 << 20, folder)))
    }

    pub fn push(&mut self, parts: &[&str]) -> io::Result<()> {
        parts.iter().try_for_each(|part| self.0.write_all(part.as_bytes()))?;
        self.0.write_all(b"\n")
    }

    pub fn into_lines(self) -> io::Result<Lines> {
        let mut file = self.0.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        Ok(Lines(BufReader::with_capacity(BUFFER_BYTES, Box::new(file))))
    }
}

pub(super) struct Lines(BufReader<Box<dyn Read + Send>>);

impl Lines {
    /// Replaces `line` with the next one, and returns whether there was one.
    pub fn next_into(&mut self, line: &mut String) -> io::Result<bool> {
        line.clear();
        self.0.read_line(line)?;
        Ok(line.pop().is_some())
    }
}

/// Each row is a line: its key, a tab, then `+` and its listing, or `-` or `?`. Keys hold no control characters and
/// JSON escapes them, so sorting the lines sorts by key exactly as SQLite does.
pub struct SnapshotBuilder {
    folder: PathBuf,
    text: Vec<u8>,
    rows: Vec<std::ops::Range<u32>>,
    runs: Vec<Lines>,
    listed: u64,
}

impl SnapshotBuilder {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), text: Vec::new(), rows: Vec::new(), runs: Vec::new(), listed: 0 }
    }

    pub fn push(&mut self, key: &str, verdict: &Verdict) -> Result<()> {
        let start = self.text.len() as u32;
        self.text.extend(key.as_bytes());
        match verdict {
            Verdict::Listed(listing) => {
                self.text.extend(b"\t+");
                serde_json::to_writer(&mut self.text, listing)?;
                self.listed += 1;
            }
            Verdict::FalsePositive => self.text.extend(b"\t-"),
            Verdict::Unreadable => self.text.extend(b"\t?"),
        }
        self.text.push(b'\n');
        self.rows.push(start..self.text.len() as u32);
        if self.text.len() >= RUN_BYTES { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> Result<()> {
        let line = |row: &std::ops::Range<u32>| &self.text[row.start as usize..row.end as usize];
        self.rows.sort_unstable_by(|a, b| line(a).cmp(line(b)));
        let mut run = Spool::new(&self.folder);
        let written =
            self.rows.iter().try_for_each(|row| run.0.write_all(line(row))).and_then(|()| run.into_lines());
        self.runs
            .push(written.with_context(|| format!("cannot sort the feed in {}", self.folder.display()))?);
        self.text.clear();
        self.rows.clear();
        Ok(())
    }

    pub fn finish(mut self) -> Result<Snapshot> {
        self.spill()?;
        let mut snapshot = Snapshot { runs: self.runs, listed: self.listed, ..Snapshot::default() };
        for run in 0..snapshot.runs.len() {
            snapshot.refill(run, String::new())?;
        }
        Ok(snapshot)
    }
}

/// A feed's rows in key order, one for each key.
#[derive(Default)]
pub struct Snapshot {
    runs: Vec<Lines>,
    heads: BinaryHeap<Reverse<(String, usize)>>,
    current: String,
    listed: u64,
}

impl Snapshot {
    pub fn is_empty(&self) -> bool {
        self.listed == 0
    }

    /// The row that [`Self::advance`] moved to, with its listing as JSON.
    pub fn current(&self) -> Option<(&str, Verdict<&str>)> {
        parse(&self.current)
    }

    pub fn advance(&mut self) -> Result<()> {
        let spare = std::mem::take(&mut self.current);
        self.current = self.pop(spare)?;
        while let Some(Reverse((next, _))) = self.heads.peek()
            && parse(next).map(|row| row.0) == self.current().map(|row| row.0)
        {
            let duplicate = self.pop(String::new())?;
            if let (Some((key, Verdict::Listed(a))), Some((_, Verdict::Listed(b)))) =
                (self.current(), parse(&duplicate))
            {
                let joined = serde_json::from_str::<Listing>(a)?.join(serde_json::from_str(b)?);
                self.current = format!("{key}\t+{}", serde_json::to_string(&joined)?);
            }
        }
        Ok(())
    }

    /// The least line, or an empty one at the end. `spare` lends its allocation to the line that takes its place.
    fn pop(&mut self, spare: String) -> Result<String> {
        let Some(Reverse((line, run))) = self.heads.pop() else { return Ok(String::new()) };
        self.refill(run, spare)?;
        Ok(line)
    }

    fn refill(&mut self, run: usize, mut line: String) -> Result<()> {
        if self.runs[run].next_into(&mut line)? {
            self.heads.push(Reverse((line, run)));
        }
        Ok(())
    }
}

fn parse(line: &str) -> Option<(&str, Verdict<&str>)> {
    let (key, rest) = line.split_once('\t')?;
    let verdict = match rest {
        "-" => Verdict::FalsePositive,
        "?" => Verdict::Unreadable,
        _ => Verdict::Listed(rest.strip_prefix('+')?),
    };
    Some((key, verdict))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Confidence;

    #[test]
    fn rows_come_back_sorted_and_joined_across_runs() {
        let folder = tempfile::tempdir().unwrap();
        let listed =
            |confidence| Verdict::Listed(Listing { confidence: Some(confidence), ..Listing::default() });
        let mut builder = SnapshotBuilder::new(folder.path());
        builder.push("b", &listed(Confidence::Low)).unwrap();
        builder.push("a.b", &Verdict::Unreadable).unwrap();
        builder.spill().unwrap();
        builder.push("b", &Verdict::FalsePositive).unwrap();
        builder.push("a", &Verdict::FalsePositive).unwrap();
        builder.push("b", &listed(Confidence::High)).unwrap();
        let mut snapshot = builder.finish().unwrap();
        for expected in [
            Some(("a", Verdict::FalsePositive)),
            Some(("a.b", Verdict::Unreadable)),
            Some(("b", Verdict::Listed(r#"{"confidence":"high"}"#))),
            None,
        ] {
            snapshot.advance().unwrap();
            assert_eq!(snapshot.current(), expected);
        }
    }
}
