//! The groups of built-in protection.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};

use super::rule::{Entry, Rule};
use super::rule_set::{RuleSet, RuleSetBuilder};
use crate::model::parse_network;

/// A group of built-in protections that the user can disable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Group {
    Special,
    Resolvers,
    RootServers,
    Cdn,
    Platforms,
    Services,
    Popular,
    EmptyFiles,
    PublicSuffixes,
    WidePrefixes,
    OwnHosts,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Group);

/// A set of groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Groups(u16);

impl Groups {
    pub fn of(groups: &[Group]) -> Self {
        Self(groups.iter().fold(0, |bits, group| bits | 1 << *group as u16))
    }

    pub fn contains(self, group: Group) -> bool {
        self.0 & 1 << group as u16 != 0
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn intersection(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

/// Whether the names in a data file are protected with their subdomains.
#[derive(Clone, Copy, PartialEq)]
enum Names {
    WithSubdomains,
    /// The subdomains may belong to tenants, who may be blocked.
    Exact,
}

/// The data files, apart from that of `popular`. Of two entries for one value, the later gives the reason.
const DATA_FILES: [(Group, Names, &str); 10] = [
    (Group::Special, Names::WithSubdomains, include_str!("builtin/special.txt")),
    (Group::Resolvers, Names::WithSubdomains, include_str!("builtin/resolvers.txt")),
    (Group::RootServers, Names::WithSubdomains, include_str!("builtin/root-servers.txt")),
    (Group::Cdn, Names::Exact, include_str!("builtin/compiled/cdn.txt")),
    (Group::Cdn, Names::WithSubdomains, include_str!("builtin/cdn.txt")),
    (Group::Services, Names::Exact, include_str!("builtin/compiled/services.txt")),
    (Group::Services, Names::WithSubdomains, include_str!("builtin/services.txt")),
    (Group::Platforms, Names::Exact, include_str!("builtin/compiled/platforms.txt")),
    (Group::Platforms, Names::Exact, include_str!("builtin/platforms.txt")),
    (Group::EmptyFiles, Names::Exact, include_str!("builtin/empty-files.txt")),
];

/// The rules of each group that has data files. They are parsed once, however often the config is reloaded.
pub static BUILT_IN: LazyLock<Vec<(Group, Arc<RuleSet>)>> = LazyLock::new(|| {
    let mut groups = Vec::new();
    for files in DATA_FILES.chunk_by(|first, second| first.0 == second.0) {
        let mut builder = RuleSetBuilder::default();
        for (_, names, text) in files {
            for (entry, reason) in text.lines().filter_map(parse_line) {
                builder.add(if *names == Names::Exact { entry.without_subdomains() } else { entry }, reason);
            }
        }
        groups.push((files[0].0, Arc::new(builder.finish())));
    }
    groups
});

/// Reads `VALUE # REASON`. A test checks that only comments and blank lines give `None`.
fn parse_line(line: &str) -> Option<(Entry, &str)> {
    let (value, reason) = line.split_once(" # ").filter(|_| !line.starts_with('#'))?;
    let entry = match parse_network(value.trim()) {
        Some(network) => Rule::Network(network).into(),
        // Every command reads these files, and their names need no normalising.
        None if value.contains('.') => Rule::Subtree(value.trim().trim_start_matches('.').into()).into(),
        None => Entry::parse(value)?,
    };
    Some((entry, reason))
}

#[cfg(test)]
#[test]
fn every_line_of_the_data_files_is_an_entry_with_a_reason() {
    for line in DATA_FILES.iter().flat_map(|(_, _, text)| text.lines()) {
        if !line.is_empty() && !line.starts_with('#') {
            let as_a_users_entry = Entry::parse(line.split(" # ").next().unwrap()).unwrap();
            assert_eq!(parse_line(line).unwrap().0.rules, as_a_users_entry.rules, "{line}");
        }
    }
}
