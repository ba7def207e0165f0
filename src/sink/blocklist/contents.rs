//! Reads what is in a list's files, and compares that with what the list would hold. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufReader, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;

use super::Blocklist;
use crate::format::list::{self, Companion, Format, LineReader, List, Rule, RuleVisitor, Subdomains};
use crate::model::{Cause, Observable};
use crate::policy::hold::{HeldChange, Proposal, ProposalBuilder};
use crate::store::Reader;

const READ_BUFFER_BYTES: usize = 64 << 10;

/// The entries that a list would lose and gain.
#[derive(Default)]
pub struct Difference {
    pub removed: Vec<String>,
    pub added: Vec<String>,
}

impl Difference {
    pub fn between(old: &BTreeSet<String>, new: &BTreeSet<String>) -> Self {
        Self {
            removed: old.difference(new).cloned().collect(),
            added: new.difference(old).cloned().collect(),
        }
    }

    /// Describes the difference as what `edit` would do to a list of `baseline` entries.
    pub fn to_proposal(&self, edit: serde_json::Value, baseline: u64) -> Proposal {
        let key = |entry: &String| Observable::detect(entry).map_or(format!(":{entry}"), |value| value.key());
        let mut proposal = ProposalBuilder::new(edit);
        self.removed.iter().for_each(|entry| proposal.add(HeldChange::removal(key(entry), Cause::Filtered)));
        self.added.iter().for_each(|entry| proposal.add(HeldChange::addition(key(entry))));
        proposal.finish(baseline)
    }

    /// Returns up to `limit` lines such as `- old.example` and `+ new.example`, with some of each kind.
    pub fn lines(&self, limit: usize) -> impl Iterator<Item = String> {
        let most_removed = limit - self.added.len().min(limit / 2);
        let removed = self.removed.iter().take(most_removed).map(|entry| format!("- {entry}"));
        removed.chain(self.added.iter().map(|entry| format!("+ {entry}"))).take(limit)
    }
}

impl Blocklist {
    /// Returns the format of the files that are in place, which is the old one while an edit of it is held.
    pub fn published_format(&self, store: &Reader<'_>) -> Result<&'static Format> {
        let name = self.published(store)?.and_then(|published| published.format);
        Ok(name.and_then(|name| Format::named(&name)).unwrap_or(self.format))
    }

    /// Visits each rule of the files that are in place. Returns whether the main file exists.
    pub fn each_published_rule(
        &self,
        state_dir: &Path,
        format: &Format,
        visit: RuleVisitor<'_>,
    ) -> Result<bool> {
        let path = self.path(state_dir);
        let mut visit = |rule: Rule<'_>| visit(self.as_the_consumer_reads(rule));
        if !read_file(&path, format.read, &mut visit)? {
            return Ok(false);
        }
        for companion in format.companions {
            read_file(&self.companion_path(&path, companion), companion.read, &mut visit)?;
        }
        Ok(true)
    }

    /// Returns the names of the files that lie beside the main one.
    pub fn companion_names(&self) -> impl Iterator<Item = String> {
        // Rendering an empty list gives those that its settings call for.
        self.render(&List::default(), 0).companions.into_iter().map(|(name, _)| name)
    }

    pub(super) fn companion_path(&self, main_file: &Path, companion: &Companion) -> PathBuf {
        main_file.with_file_name(format!("{}{}", self.identity.stem, companion.suffix))
    }

    /// Returns the addresses and ranges in the files that are in place.
    pub fn published_networks(&self, state_dir: &Path, format: &Format) -> Result<Vec<IpNet>> {
        let mut networks = Vec::new();
        let exists = self.each_published_rule(state_dir, format, &mut |rule| {
            if let Rule::Network(network) = rule {
                networks.push(network);
            }
        })?;
        ensure!(exists, "the list `{}` has no file", self.name);
        Ok(networks)
    }

    pub fn is_published_empty(&self, state_dir: &Path, store: &Reader<'_>) -> Result<bool> {
        let empty = List { types: self.selection.types.clone(), ..List::default() };
        Ok(self.difference(store, state_dir, &empty)?.removed.is_empty())
    }

    /// Compares the files that are in place with `selected`.
    pub fn difference(&self, store: &Reader<'_>, state_dir: &Path, selected: &List) -> Result<Difference> {
        let mut old = BTreeSet::new();
        let format = self.published_format(store)?;
        self.each_published_rule(state_dir, format, &mut |rule| old.extend([rule.to_string()]))?;
        Ok(Difference::between(&self.without_placeholder(old)?, &self.entries_of(selected)?))
    }

    pub(super) fn entries_of(&self, selected: &List) -> Result<BTreeSet<String>> {
        self.without_placeholder(self.rendered_rules(selected)?)
    }

    fn rendered_rules(&self, selected: &List) -> Result<BTreeSet<String>> {
        let mut rules = BTreeSet::new();
        let mut collect = |rule: Rule<'_>| rules.extend([rule.to_string()]);
        let output = self.render(selected, 0);
        list::each_rule(&output.main[..], self.format.read, &mut collect)?;
        for (companion, (_, bytes)) in self.format.companions.iter().zip(&output.companions) {
            list::each_rule(&bytes[..], companion.read, &mut collect)?;
        }
        Ok(rules)
    }

    /// The placeholder in an empty list is no entry.
    fn without_placeholder(&self, rules: BTreeSet<String>) -> Result<BTreeSet<String>> {
        let placeholders =
            self.rendered_rules(&List { types: self.selection.types.clone(), ..List::default() })?;
        Ok(if rules.is_subset(&placeholders) { BTreeSet::new() } else { rules })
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
