//! What is remembered of the config, to tell what an edit changed and which outputs it left behind.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Setup;
use crate::model::{DAY, Time};
use crate::store::Reader;

/// iocsync cannot see whether a firewall still has a set, so it stops mentioning one after this many days.
const DAYS_A_SET_IS_MENTIONED: u32 = 7;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigSummary {
    /// The digest of each table, by a name such as `sinks.firewall`.
    pub tables: BTreeMap<String, String>,
    /// What the lists write, each with the name of its sink.
    pub outputs: Vec<(Installed, String)>,
    pub left_behind: Vec<LeftBehind>,
}

/// Something that a list keeps up to date, and that goes on blocking if it is no longer updated.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Installed {
    File(PathBuf),
    /// A set in a firewall, described in words.
    Set(String),
    /// The table of an `nftables` sink, by its name.
    Table(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftBehind {
    pub output: Installed,
    pub sink: String,
    pub since: Time,
}

impl ConfigSummary {
    /// Describes the outputs that may be enforced although no sink updates them, as while a renamed sink waits. This blocks.
    pub fn stale_outputs(store: &Reader<'_>, setup: &Setup, now: Time) -> anyhow::Result<Vec<String>> {
        let Self { outputs, left_behind, .. } = store.config_summary()?.unwrap_or_default();
        let of_old_names = outputs.into_iter().filter(|(output, sink)| {
            !matches!(output, Installed::File(_)) && !setup.sinks.contains_key(sink)
        });
        let left = left_behind.into_iter().filter(|left| left.may_be_enforced(now)).map(|left| left.output);
        Ok(of_old_names.map(|(output, _)| output).chain(left).map(|output| output.to_string()).collect())
    }
}

impl std::fmt::Display for Installed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Set(description) => f.write_str(description),
            Self::Table(table) => write!(f, "the nftables table inet {table}"),
        }
    }
}

impl LeftBehind {
    /// This blocks.
    pub fn may_be_enforced(&self, now: Time) -> bool {
        match &self.output {
            Installed::File(path) => path.exists(),
            Installed::Table(_) => true,
            Installed::Set(_) => now.since(self.since) < DAY * DAYS_A_SET_IS_MENTIONED,
        }
    }
}

impl std::fmt::Display for LeftBehind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let output = &self.output;
        write!(
            f,
            "sink {} left behind {output}, which nothing updates any more and which may still be enforced; remove it",
            self.sink
        )?;
        if let Installed::Table(table) = &self.output {
            write!(f, " with `iocsync remove-table {table}`")?;
        }
        Ok(())
    }
}
