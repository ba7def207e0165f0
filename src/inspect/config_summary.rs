//! What is remembered of the config, to tell what an edit changed and which outputs it left behind.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::{DAY, Time};

/// iocsync cannot see whether a firewall still has a set, so it stops mentioning one after this many days.
const DAYS_A_SET_IS_MENTIONED: u32 = 7;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigSummary {
    /// The digest of each table, by a name such as `sinks.firewall`.
    pub tables: BTreeMap<String, String>,
    /// What the lists write, each with the name of its sink.
    pub outputs: Vec<(Output, String)>,
    pub left_behind: Vec<LeftBehind>,
}

/// Something that a list keeps up to date, and that goes on blocking if it is no longer updated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Output {
    File(PathBuf),
    /// A set in a firewall, described in words.
    Set(String),
    /// The table of an `nftables` sink, by its name.
    Table(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftBehind {
    pub output: Output,
    pub sink: String,
    pub since: Time,
}

impl LeftBehind {
    /// This blocks.
    pub fn may_be_enforced(&self, now: Time) -> bool {
        match &self.output {
            Output::File(path) => path.exists(),
            Output::Table(_) => true,
            Output::Set(_) => now.since(self.since) < DAY * DAYS_A_SET_IS_MENTIONED,
        }
    }
}

impl std::fmt::Display for LeftBehind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let output = match &self.output {
            Output::File(path) => path.display().to_string(),
            Output::Set(description) => description.clone(),
            Output::Table(table) => format!("the nftables table inet {table}"),
        };
        write!(
            f,
            "sink {} left behind {output}, which nothing updates any more and which may still be enforced; remove it",
            self.sink
        )?;
        if let Output::Table(table) = &self.output {
            write!(f, " with `iocsync remove-table {table}`")?;
        }
        Ok(())
    }
}
