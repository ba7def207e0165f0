//! What the operator and the guards have decided about a source or a sink: pauses, holds and approvals.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Reader;
use super::column::Json;
use super::sinks::{SinkReader, SinkWriter};
use super::sources::{SourceReader, SourceWriter};
use crate::model::{Filter, Operator, Time};
use crate::policy::Selection;
use crate::policy::guard::Suspicion;
use crate::protect::SourceProgress;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    pub since: Time,
    #[serde(flatten)]
    pub by: Operator,
}

/// A new source or sink has the settings of one that left the config in the same edit, so it waits for `renamed_from`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SuspectedRename {
    pub since: Time,
    pub old_name: String,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceControl {
    pub pause: Option<Pause>,
    pub rename: Option<SuspectedRename>,
    /// The listings no longer match the feed, so the next poll must compare them even if the feed has not changed.
    pub was_rolled_back: bool,
    /// When this release first saw the source.
    pub registered: Option<Time>,
    /// When the operator last said that it is all right for the feed not to change.
    pub accepted_as_frozen: Option<Time>,
    /// This is set while the source has `protects`.
    pub protecting: Option<SourceProgress>,
    /// This is set while the source has `enforce = false`.
    pub trial: Option<super::Trial>,
    /// A digest of the settings under which the listings last matched the source's parts, apart from `changed_keys`.
    pub parts_merged_with: Option<String>,
}

impl SourceControl {
    pub fn is_stopped(&self) -> bool {
        self.pause.is_some() || self.rename.is_some()
    }
}

/// A sink stays as it was, because a guard does not believe what it would become.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SinkHold {
    pub since: Time,
    pub reason: Suspicion,
    /// The filter that a stream sink is waiting to take. Another edit of it begins another hold.
    pub filter: Option<Filter>,
    /// The same for a list.
    pub selection: Option<Selection>,
}

/// What the operator has approved for a sink's next change.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    /// A source's flood was approved, so the list may grow with it.
    Coverage,
    Everything,
}

/// What a list was last rendered from while it was neither held nor paused. It can be rendered from that again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    /// The journal's head.
    pub head: u64,
    pub format: String,
    pub selection: Selection,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkControl {
    pub pause: Option<Pause>,
    pub rename: Option<SuspectedRename>,
    pub hold: Option<SinkHold>,
    pub approval: Option<Approval>,
    pub basis: Option<Basis>,
    /// The operator has asked for the list's `apply` command to run again.
    pub wants_apply: bool,
}

impl SinkControl {
    pub fn is_stopped(&self) -> bool {
        self.pause.is_some() || self.rename.is_some()
    }
}

impl Reader<'_> {
    /// Whether the filter names a source that waits for `renamed_from`, and so lists nothing yet.
    pub fn names_suspected_rename(&self, filter: &Filter) -> Result<bool> {
        for source in filter.named_sources() {
            if self.source(source).control()?.rename.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl SourceReader<'_> {
    pub fn control(&self) -> Result<SourceControl> {
        Ok(self.db.json("SELECT control FROM sources WHERE name = ?", [self.name])?.unwrap_or_default())
    }
}

impl SourceWriter<'_> {
    pub fn update_control(&self, update: impl FnOnce(&mut SourceControl)) -> Result<()> {
        let Some(control) = changed(self.reader().control()?, update) else { return Ok(()) };
        self.tx.db.run("UPDATE sources SET control = ? WHERE name = ?", (Json(control), self.name))
    }
}

impl SinkReader<'_> {
    pub fn control(&self) -> Result<SinkControl> {
        Ok(self.db.json("SELECT control FROM sinks WHERE name = ?", [self.name])?.unwrap_or_default())
    }
}

impl SinkWriter<'_> {
    pub fn update_control(&self, update: impl FnOnce(&mut SinkControl)) -> Result<()> {
        let Some(control) = changed(self.reader().control()?, update) else { return Ok(()) };
        self.tx.db.run("UPDATE sinks SET control = ? WHERE name = ?", (Json(control), self.name))
    }
}

/// Returns the updated value, if it differs.
fn changed<T: Clone + PartialEq>(before: T, update: impl FnOnce(&mut T)) -> Option<T> {
    let mut after = before.clone();
    update(&mut after);
    (after != before).then_some(after)
}
