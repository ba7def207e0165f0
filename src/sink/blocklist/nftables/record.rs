//! Records what was last loaded into a table, and what the table has counted. The record is a file in the state folder.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Firewall;
use crate::sys::atomic::{self, Access};

/// Only the counts of the busiest elements are kept.
const MAX_COUNTED_ELEMENTS: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    /// A table that is missing in a later boot has not been tampered with.
    pub boot_id: String,
    /// A command in another network namespace sees another firewall.
    pub namespace: String,
    /// The digest of the definition that the table was made from.
    pub definition: String,
    /// The same without the owner's mark, which a command does not know.
    pub settings: String,
    /// The digest of the rules, as `nft` listed them just afterwards.
    pub rules: String,
    /// The digest of the elements.
    pub elements: u64,
    pub counters: Counters,
    /// Whether the table was made with `action = "count"`.
    pub only_counts: bool,
}

pub struct NewPackets {
    pub total: u64,
    pub elements: Vec<(IpNet, u64)>,
    pub is_blocked: bool,
}

/// The packets that have matched since the table was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct PacketTotals {
    pub inbound: u64,
    pub outbound: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub totals: PacketTotals,
    /// The packets of each element that has matched any.
    elements: BTreeMap<String, u64>,
}

impl Counters {
    pub(super) fn add_element(&mut self, element: IpNet, packets: u64) {
        if packets > 0 {
            *self.elements.entry(element.to_string()).or_default() += packets;
        }
    }

    pub(super) fn busiest(self) -> Self {
        let mut elements = Vec::from_iter(self.elements);
        elements.sort_by_key(|(_, packets)| std::cmp::Reverse(*packets));
        Self { elements: elements.into_iter().take(MAX_COUNTED_ELEMENTS).collect(), ..self }
    }

    /// Returns what has been counted since an earlier reading, if anything. A count starts again with its element or its table.
    pub(super) fn since(&self, earlier: &Self, is_same_boot: bool, is_blocked: bool) -> Option<NewPackets> {
        let total_of = |counters: &Self| counters.totals.inbound + counters.totals.outbound;
        let none = Self::default();
        let earlier = if is_same_boot && total_of(earlier) <= total_of(self) { earlier } else { &none };
        // An element that was not among the busiest had no more than the least of them.
        let floor =
            earlier.elements.values().min().filter(|_| earlier.elements.len() == MAX_COUNTED_ELEMENTS);
        let gain = |(element, packets): (&String, &u64)| {
            let before = earlier.elements.get(element).filter(|before| *before <= packets).or(floor);
            Some((
                element.parse().ok()?,
                packets.checked_sub(*before.unwrap_or(&0)).filter(|gain| *gain > 0)?,
            ))
        };
        let total = total_of(self) - total_of(earlier);
        (total > 0).then(|| NewPackets {
            total,
            elements: self.elements.iter().filter_map(gain).collect(),
            is_blocked,
        })
    }

    pub fn elements(&self) -> impl Iterator<Item = (IpNet, u64)> {
        self.elements.iter().filter_map(|(element, packets)| Some((element.parse().ok()?, *packets)))
    }
}

/// Everything here blocks.
impl Firewall {
    pub fn counters(&self, state_dir: &Path) -> Counters {
        self.read_record(state_dir).counters
    }

    /// Without a readable record, the table is simply made again.
    pub(super) fn read_record(&self, state_dir: &Path) -> Record {
        serde_json::from_slice(&std::fs::read(record_path(state_dir, &self.table)).unwrap_or_default())
            .unwrap_or_default()
    }

    pub(super) fn write_record(&self, state_dir: &Path, record: &Record) -> Result<()> {
        atomic::write(&record_path(state_dir, &self.table), &serde_json::to_vec(record)?, Access::default())
    }
}

/// This blocks.
pub(super) fn network_namespace() -> String {
    std::fs::read_link("/proc/self/ns/net").unwrap_or_default().display().to_string()
}

pub(super) fn record_path(state_dir: &Path, table: &str) -> PathBuf {
    state_dir.join("tables").join(format!("{table}.json"))
}

/// A unit loads the scripts that are here early in each boot.
pub(super) fn boot_script_path(state_dir: &Path, table: &str) -> PathBuf {
    record_path(state_dir, table).with_extension("nft")
}
