//! Everything that a config says about protection. It is stored, so that an edit which takes some away can be held.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::rule::{Entry, Rule};
use super::{Group, Groups, Settings};
use crate::model::Observable;
use crate::settings::FilePath;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Choices {
    pub(super) entries: BTreeSet<Rule>,
    /// The shortest IPv4 and IPv6 prefixes that may be blocked.
    pub(super) widest_prefixes: [u8; 2],
    pub(super) shared: Scope,
    /// What each list adds to the shared protection, and takes from it.
    pub lists: BTreeMap<String, Scope>,
    /// The groups that do not protect what a source lists, by the source's name.
    pub disabled_by_source: BTreeMap<String, Groups>,
    pub protecting_sources: BTreeSet<String>,
}

/// The files that apply, and the built-in groups that do not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub files: BTreeSet<PathBuf>,
    pub disabled: Groups,
}

impl Scope {
    pub fn new(files: &[FilePath], disabled: &[Group]) -> Self {
        Self { files: files.iter().map(|path| path.0.clone()).collect(), disabled: Groups::of(disabled) }
    }

    fn add(&mut self, other: &Self) {
        self.files.extend(other.files.iter().cloned());
        self.disabled = self.disabled.intersection(other.disabled);
    }
}

impl Choices {
    pub fn new(settings: &Settings) -> Self {
        Self {
            entries: settings.entries.iter().flat_map(|entry| entry.rules.iter().cloned()).collect(),
            widest_prefixes: [settings.widest_ipv4_prefix, settings.widest_ipv6_prefix],
            shared: Scope::new(&settings.files, &settings.disable),
            lists: BTreeMap::new(),
            disabled_by_source: BTreeMap::new(),
            protecting_sources: BTreeSet::new(),
        }
    }

    pub fn files(&self) -> BTreeSet<PathBuf> {
        self.lists.values().chain([&self.shared]).flat_map(|scope| scope.files.iter().cloned()).collect()
    }

    /// Returns these choices with all the protection that `earlier` gave the same outputs.
    pub fn with_all_of(&self, earlier: &Self) -> Self {
        let mut both = self.clone();
        both.entries.extend(earlier.entries.iter().cloned());
        both.widest_prefixes =
            [0, 1].map(|index| self.widest_prefixes[index].max(earlier.widest_prefixes[index]));
        both.shared.add(&earlier.shared);
        for (name, scope) in &mut both.lists {
            earlier.lists.get(name).into_iter().for_each(|earlier| scope.add(earlier));
        }
        for (name, groups) in &mut both.disabled_by_source {
            *groups = groups.intersection(earlier.disabled_by_source.get(name).copied().unwrap_or_default());
        }
        both.protecting_sources.extend(earlier.protecting_sources.iter().cloned());
        both
    }

    /// Adds protection that is known to have been in force.
    pub fn add_all(&mut self, files: Vec<PathBuf>, sources: Vec<String>, values: Vec<Observable>) {
        let known = self.files();
        self.shared.files.extend(files.into_iter().filter(|path| !known.contains(path)));
        self.protecting_sources.extend(sources);
        self.entries.extend(values.into_iter().flat_map(|value| Entry::from(value).rules));
    }

    pub fn rename_source(&mut self, old: &str, new: &str) {
        if let Some(groups) = self.disabled_by_source.remove(old) {
            self.disabled_by_source.insert(new.into(), groups);
        }
        if self.protecting_sources.remove(old) {
            self.protecting_sources.insert(new.into());
        }
    }

    pub fn rename_list(&mut self, old: &str, new: &str) {
        if let Some(scope) = self.lists.remove(old) {
            self.lists.insert(new.into(), scope);
        }
    }
}

impl Default for Choices {
    fn default() -> Self {
        Self::new(&Settings::default())
    }
}
