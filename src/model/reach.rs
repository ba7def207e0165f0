//! What a publisher meant a value to stop: which connections, and which names beneath it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[derive(Serialize, Deserialize, strum::Display, strum::EnumString)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    Inbound,
    Outbound,
    #[default]
    Both,
}

impl Direction {
    /// Reads tags such as `direction:inbound`.
    pub fn of_tags(tags: &[String]) -> Option<Self> {
        tags.iter().filter_map(|tag| tag.strip_prefix("direction:")?.parse().ok()).reduce(Self::union)
    }

    pub fn union(self, other: Self) -> Self {
        if self == other { self } else { Self::Both }
    }

    pub fn intersection(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Both, narrower) | (narrower, Self::Both) => Some(narrower),
            _ => (self == other).then_some(self),
        }
    }
}

/// How far the names of one source reach.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reach {
    /// Whether a name stands for itself alone, as in a hosts file.
    pub is_exact: bool,
    /// The names that the feed lets through beneath its own, each written backwards so that siblings sort together.
    exceptions: BTreeSet<String>,
}

impl Reach {
    pub fn add_exception(&mut self, name: &str) {
        self.exceptions.insert(backwards(name));
    }

    pub fn exceptions_below(&self, parent: &str) -> Vec<String> {
        if self.exceptions.is_empty() {
            return Vec::new();
        }
        let prefix = backwards(parent) + ".";
        let below = self.exceptions.range(prefix.clone()..).take_while(|name| name.starts_with(&prefix));
        below.map(|name| backwards(name)).collect()
    }

    /// Whether the name is an exception, or beneath one.
    pub fn lets_through(&self, name: &str) -> bool {
        std::iter::once(name)
            .chain(super::parents(name))
            .any(|name| self.exceptions.contains(&backwards(name)))
    }
}

fn backwards(name: &str) -> String {
    name.chars().rev().collect()
}
