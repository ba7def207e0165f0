//! Holds the first lines of a text feed, which show its syntax and its columns.

use std::io::BufRead;

use anyhow::Result;

use crate::parse::cells::{self, TableRow};
use crate::parse::lines::{Lines, is_comment};

const MAX_ROWS: usize = 200;
const MAX_BYTES: usize = 2 << 20;
/// A header in a comment is looked for in this many comments before the first row.
const MAX_COMMENTS: usize = 100;
const MAX_TITLES_BEFORE_COMMENTS: usize = 1;

#[derive(Default)]
pub struct Sample {
    /// The comments before the rows, without their markers.
    pub comments: Vec<String>,
    /// The lines that are neither blank nor comments.
    pub lines: Vec<SampleLine>,
}

pub struct SampleLine {
    pub number: u64,
    pub text: String,
}

impl Sample {
    pub fn read(input: impl BufRead) -> Result<Self> {
        let mut sample = Self::default();
        let mut lines = Lines::new(input);
        let mut text = String::new();
        let mut bytes = 0;
        while sample.lines.len() < MAX_ROWS && bytes < MAX_BYTES && lines.read(&mut text)? {
            if !is_comment(cells::unquote(&text)) && !text.trim().is_empty() {
                bytes += text.len();
                sample.lines.push(SampleLine { number: lines.number, text: text.clone() });
            } else if sample.lines.len() <= MAX_TITLES_BEFORE_COMMENTS
                && text.len() < MAX_BYTES / MAX_COMMENTS
            {
                sample.add_comment(&text);
            }
        }
        Ok(sample)
    }

    fn add_comment(&mut self, line: &str) {
        let text = line.trim().trim_start_matches(['#', '!', '/', ';']);
        // Zeek begins its header with `#fields`, and some lists with `# Format:`.
        let label = ["fields\t", " Format:", " Fields:", " Columns:"]
            .iter()
            .find_map(|label| text.strip_prefix(label));
        if self.comments.len() == MAX_COMMENTS {
            self.comments.remove(0);
        }
        self.comments.push(label.unwrap_or(text).into());
    }

    /// Splits the lines from the one at `index` on into rows, each numbered by its last line. A row whose quote is
    /// not closed is left out.
    pub fn rows_from(&self, index: usize, delimiter: char) -> Vec<TableRow> {
        let mut rows = Vec::new();
        let mut text = String::new();
        for line in self.lines.iter().skip(index) {
            text += &line.text;
            let Some(cells) = cells::split(&text, delimiter) else { continue };
            if cells.iter().any(|cell| !cell.is_empty()) {
                rows.push(TableRow::new(line.number, cells));
            }
            text.clear();
        }
        rows
    }

    /// Returns the delimiter that most of the lines have, if any.
    pub fn delimiter(&self) -> Option<char> {
        let of_lines: Vec<Option<char>> =
            self.lines.iter().map(|line| cells::delimiter_of(&line.text)).collect();
        let lines_with =
            |delimiter: &char| of_lines.iter().filter(|found| **found == Some(*delimiter)).count();
        let commonest = cells::DELIMITERS.into_iter().rev().max_by_key(lines_with);
        commonest.filter(|delimiter| lines_with(delimiter) * 2 >= self.lines.len().max(1))
    }
}
