//! Reads what is in a list's files, and compares that with what the list would hold. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;

use super::Blocklist;
use crate::format::list::{self, Companion, LineReader, List, Rule, RuleVisitor, Subdomains};

const READ_BUFFER_BYTES: usize = 64 << 10;

/// The entries that a list would lose and gain.
#[derive(Default)]
pub struct Difference {
    pub removed: Vec<String>,
    pub added: Vec<String>,
}

impl Difference {
    /// Returns lines such as `- old.example` and `+ new.example`.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let removed = self.removed.iter().map(|entry| format!("- {entry}"));
        removed.chain(self.added.iter().map(|entry| format!("+ {entry}")))
    }
}

impl Blocklist {
    /// Visits each rule of the files that are in place. Returns whether the main file exists.
    pub fn each_published_rule(&self, state_dir: &Path, visit: RuleVisitor<'_>) -> Result<bool> {
        let path = self.path(state_dir);
        let mut visit = |rule: Rule<'_>| visit(self.as_the_consumer_reads(rule));
        if !read_file(&path, self.format.read, &mut visit)? {
            return Ok(false);
        }
        for companion in self.format.companions {
            read_file(&self.companion_path(&path, companion), companion.read, &mut visit)?;
        }
        Ok(true)
    }

    pub(super) fn companion_path(&self, main_file: &Path, companion: &Companion) -> PathBuf {
        main_file.with_file_name(format!("{}{}", self.options.stem, companion.suffix))
    }

    /// Returns the addresses and ranges in the files that are in place.
    pub fn published_networks(&self, state_dir: &Path) -> Result<Vec<IpNet>> {
        let mut networks = Vec::new();
        let exists = self.each_published_rule(state_dir, &mut |rule| {
            if let Rule::Network(network) = rule {
                networks.push(network);
            }
        })?;
        ensure!(exists, "the list `{}` has no file", self.name);
        Ok(networks)
    }

    /// Compares the files that are in place with `selected`.
    pub fn difference(&self, state_dir: &Path, selected: &List) -> Result<Difference> {
        let mut old = BTreeSet::new();
        self.each_published_rule(state_dir, &mut |rule| old.extend([rule.to_string()]))?;

        let mut new = BTreeSet::new();
        let mut collect = |rule: Rule<'_>| new.extend([rule.to_string()]);
        let output = self.render(selected, 0);
        list::each_rule(&output.main[..], self.format.read, &mut collect)?;
        for (companion, (_, bytes)) in self.format.companions.iter().zip(&output.companions) {
            list::each_rule(&bytes[..], companion.read, &mut collect)?;
        }

        // The placeholder in an empty list is no entry.
        let empty = self.render(&List { types: selected.types.clone(), ..List::default() }, 0);
        list::each_rule(&empty.main[..], self.format.read, &mut |placeholder| {
            for entries in [&mut old, &mut new].into_iter().filter(|entries| entries.len() == 1) {
                entries.remove(&placeholder.to_string());
            }
        })?;
        Ok(Difference {
            removed: old.difference(&new).cloned().collect(),
            added: new.difference(&old).cloned().collect(),
        })
    }

    fn as_the_consumer_reads<'a>(&self, rule: Rule<'a>) -> Rule<'a> {
        match rule {
            Rule::Exact(text)
                if self.subdomains() == Subdomains::Always
                    && text.contains('.')
                    && !text.contains(['/', '@']) =>
            {
                Rule::Subtree(text)
            }
            Rule::Subtree(name) if self.subdomains() == Subdomains::NotMatched => Rule::Exact(name),
            other => other,
        }
    }
}

/// Returns whether the file exists.
fn read_file(path: &Path, read: LineReader, visit: RuleVisitor<'_>) -> Result<bool> {
    match File::open(path)
        .and_then(|file| list::each_rule(BufReader::with_capacity(READ_BUFFER_BYTES, file), read, visit))
    {
        Ok(()) => Ok(true),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(false),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}
