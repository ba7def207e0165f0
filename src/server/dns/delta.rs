//! Finds the lines that differ between two versions of a zone, without holding either version in memory.

use std::collections::HashSet;
use std::io::{self, BufRead};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct Delta {
    pub removed: Arc<[String]>,
    pub added: Arc<[String]>,
}

/// One version, as far as it has been read.
struct Side<R> {
    reader: R,
    /// The next line. It is empty at the end.
    line: String,
    /// The lines that the other version has not had so far.
    unmatched: HashSet<String>,
}

impl<R: BufRead> Side<R> {
    fn new(reader: R) -> io::Result<Self> {
        let mut side = Self { reader, line: String::new(), unmatched: HashSet::new() };
        side.advance()?;
        Ok(side)
    }

    fn advance(&mut self) -> io::Result<()> {
        self.line.clear();
        self.reader.read_line(&mut self.line).map(drop)
    }

    fn leave_unmatched(&mut self) -> io::Result<()> {
        if !self.line.is_empty() {
            self.unmatched.insert(self.line.clone());
        }
        self.advance()
    }

    fn into_unmatched(self) -> Arc<[String]> {
        let mut lines = Vec::from_iter(self.unmatched.iter().map(|line| line.trim_end().to_owned()));
        lines.sort_unstable();
        lines.into()
    }
}

impl Delta {
    /// Returns `None` if over `max_lines` differ. No version may have a line twice. This blocks.
    ///
    /// The result is right for lines in any order. It needs little memory if both versions have the same order.
    pub fn between(old: impl BufRead, new: impl BufRead, max_lines: usize) -> io::Result<Option<Self>> {
        let (mut old, mut new) = (Side::new(old)?, Side::new(new)?);
        while !old.line.is_empty() || !new.line.is_empty() {
            if old.line == new.line {
                old.advance()?;
                new.advance()?;
            } else if new.unmatched.remove(&old.line) {
                old.advance()?;
            } else if old.unmatched.remove(&new.line) {
                new.advance()?;
            } else {
                old.leave_unmatched()?;
                new.leave_unmatched()?;
                if old.unmatched.len() + new.unmatched.len() > max_lines {
                    return Ok(None);
                }
            }
        }
        Ok(Some(Self { removed: old.into_unmatched(), added: new.into_unmatched() }))
    }

    pub fn line_count(&self) -> usize {
        self.removed.len() + self.added.len()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn version() -> impl Strategy<Value = Vec<String>> {
        prop::collection::btree_set("[a-e]{1,2}", 0..20).prop_map(Vec::from_iter).prop_shuffle()
    }

    fn text(lines: &[String]) -> String {
        lines.iter().map(|line| format!("{line}\n")).collect()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(300))]

        #[test]
        fn the_delta_is_the_difference_of_the_two_sets(old in version(), new in version()) {
            let delta = Delta::between(text(&old).as_bytes(), text(&new).as_bytes(), 100).unwrap().unwrap();
            let (old, new) = (BTreeSet::from_iter(old), BTreeSet::from_iter(new));
            prop_assert_eq!(delta.removed.to_vec(), Vec::from_iter(&old - &new));
            prop_assert_eq!(delta.added.to_vec(), Vec::from_iter(&new - &old));
        }
    }

    #[test]
    fn only_the_lines_that_differ_count_towards_the_limit() {
        let lines = Vec::from_iter((0..1000).map(|number| number.to_string()));
        let without = |count: usize| {
            Delta::between(text(&lines).as_bytes(), text(&lines[count..]).as_bytes(), 10).unwrap()
        };
        assert_eq!(without(4).unwrap().line_count(), 4);
        assert!(without(11).is_none());
    }
}
