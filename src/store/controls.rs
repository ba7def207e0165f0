//! What the config and the operator have decided about a source or a sink, such as its role and any pause.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Trial;
use super::column::Json;
use super::holds::Holds;
use super::sinks::{SinkReader, SinkWriter};
use super::sources::{SourceReader, SourceWriter};
use crate::model::{Chosen, Operator, Range, Subject, Time};
use crate::policy::Selection;
use crate::policy::hold::Hold;
use crate::protect::SourceProgress;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Pause {
    pub since: Time,
    #[serde(flatten)]
    pub by: Operator,
}

/// The operator's order that a list block nothing for a while.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Suspension {
    pub since: Time,
    pub until: Time,
    #[serde(flatten)]
    pub by: Operator,
}

/// What a source's entries are for, with what is kept for that purpose.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    #[default]
    Enforcing,
    Trial(Trial),
    Protecting(SourceProgress),
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceControl {
    pub role: Role,
    pub pause: Option<Pause>,
    /// A digest of the keys that decide what the source lists. It is empty once the source has left the config.
    pub reads: Option<String>,
    /// The listings no longer match the feed, so the next poll must compare them even if the feed has not changed.
    #[serde(rename = "was_rolled_back")]
    pub differs_from_feed: bool,
    /// When the source was first seen in the config.
    pub registered: Option<Time>,
    /// When the operator last said that it is all right for the feed not to change.
    pub accepted_as_frozen: Option<Time>,
    /// A digest of the settings under which the listings last matched the source's parts, apart from `changed_keys`.
    pub parts_merged_with: Option<String>,
    /// The ranges that backfills have fetched, which polls keep current. No two touch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub backfilled: Vec<Range>,
    /// What a `networks` source has chosen.
    pub chosen: Option<Chosen>,
}

impl SourceControl {
    /// Whether the source was last configured to list something else. A held poll then says nothing about it.
    pub fn reads_other_than(&self, digest: &str) -> bool {
        self.reads.as_ref().is_some_and(|reads| reads != digest)
    }

    /// Returns how far the source has come, if it protects.
    pub fn progress(&self) -> Option<&SourceProgress> {
        match &self.role {
            Role::Protecting(progress) => Some(progress),
            Role::Enforcing | Role::Trial(_) => None,
        }
    }
}

/// The keys of a list that decide which indicators it has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListSettings {
    pub format: String,
    pub selection: Selection,
}

/// What a list was last rendered from while it was neither held nor paused. It can be rendered from that again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    /// The journal's head.
    pub head: u64,
    pub settings: ListSettings,
    /// What each `networks` source had chosen.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub chosen: BTreeMap<String, Chosen>,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SinkControl {
    pub pause: Option<Pause>,
    /// This stays after it has ended, until the list has been put back.
    pub suspension: Option<Suspension>,
    pub basis: Option<Basis>,
    /// How many IPv4 addresses the list covers with an approved poll. Its next change is measured from this.
    pub approved_addresses: Option<u64>,
    /// The operator has asked for the list's `apply` command to run again.
    pub wants_apply: bool,
}

impl SinkControl {
    /// Returns when the list's suspension ends, if it has one now.
    pub fn suspended_until(&self, now: Time) -> Option<Time> {
        self.suspension.as_ref().map(|suspension| suspension.until).filter(|until| now < *until)
    }
}

impl SourceReader<'_> {
    pub fn subject(&self) -> Subject {
        Subject::Source(self.name.into())
    }

    pub fn control(&self) -> Result<SourceControl> {
        Ok(self.db.json("SELECT control FROM sources WHERE name = ?", [self.name])?.unwrap_or_default())
    }

    pub fn hold(&self) -> Result<Option<Hold>> {
        Holds(self.db).of(&self.subject())
    }

    /// Whether the source is paused, or waits for `renamed_from`.
    pub fn is_stopped(&self) -> Result<bool> {
        Ok(self.control()?.pause.is_some() || Holds(self.db).awaits_rename(&self.subject())?)
    }
}

impl SourceWriter<'_> {
    pub fn update_control(&self, update: impl FnOnce(&mut SourceControl)) -> Result<()> {
        let Some(control) = changed(self.reader().control()?, update) else { return Ok(()) };
        self.tx.db.run("UPDATE sources SET control = ? WHERE name = ?", (Json(control), self.name))
    }

    /// A source that changes its role starts afresh. Its listings must have been withdrawn.
    pub fn set_role(&self, role: Role) -> Result<()> {
        if std::mem::discriminant(&self.reader().control()?.role) == std::mem::discriminant(&role) {
            return Ok(());
        }
        self.forget_trial_entries()?;
        self.tx.db.run(
            "UPDATE sources SET cursor = NULL, sizes = NULL, status = '{}' WHERE name = ?",
            [self.name],
        )?;
        self.forget_parts()?;
        self.drop_hold()?;
        self.update_control(|control| control.role = role)
    }

    /// Notes the digest of the keys that decide what the source lists, and drops a poll that was held under others.
    pub fn set_reads(&self, digest: &str) -> Result<()> {
        let is_edited = self.reader().control()?.reads_other_than(digest);
        if is_edited && !Holds(self.tx.db).awaits_rename(&self.reader().subject())? {
            self.drop_hold()?;
        }
        self.update_control(|control| {
            control.reads = Some(digest.into());
            if let Role::Protecting(progress) = &mut control.role {
                progress.is_outdated |= is_edited;
            }
        })
    }
}

impl SinkReader<'_> {
    pub fn subject(&self) -> Subject {
        Subject::Sink(self.name.into())
    }

    pub fn control(&self) -> Result<SinkControl> {
        Ok(self.db.json("SELECT control FROM sinks WHERE name = ?", [self.name])?.unwrap_or_default())
    }

    pub fn hold(&self) -> Result<Option<Hold>> {
        Holds(self.db).of(&self.subject())
    }

    /// Whether the sink is paused, or waits for `renamed_from`.
    pub fn is_stopped(&self) -> Result<bool> {
        Ok(self.control()?.pause.is_some() || Holds(self.db).awaits_rename(&self.subject())?)
    }
}

impl SinkWriter<'_> {
    pub fn update_control(&self, update: impl FnOnce(&mut SinkControl)) -> Result<()> {
        let Some(control) = changed(self.reader().control()?, update) else { return Ok(()) };
        self.tx.db.run("UPDATE sinks SET control = ? WHERE name = ?", (Json(control), self.name))
    }

    pub fn set_hold(&self, hold: Option<Hold>) -> Result<()> {
        self.tx.set_hold(&self.reader().subject(), hold)
    }
}

/// Returns the updated value, if it differs.
fn changed<T: Clone + PartialEq>(before: T, update: impl FnOnce(&mut T)) -> Option<T> {
    let mut after = before.clone();
    update(&mut after);
    (after != before).then_some(after)
}
