//! The records that iocsync makes about itself: problems, and what operators did.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

use super::{Extra, Time};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum HealthState {
    Began,
    Ended,
    /// The event only shows that iocsync is running.
    Heartbeat,
}

/// The beginning or the end of a problem, or a heartbeat.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub state: HealthState,
    pub problem: Option<ProblemKind>,
    /// What has the problem, such as `source drop`.
    pub subject: Option<String>,
    pub title: String,
    /// What still holds meanwhile, and what to do.
    pub description: Option<String>,
    pub since: Time,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ProblemKind {
    /// The store does not exist, or cannot be read until it has been upgraded.
    NoStore,
    DiskFull,
    /// The store cannot be written, for a reason other than a full disk.
    StoreFailing,
    StoreDamaged,
    /// The database was deleted, or replaced by an older copy.
    StoreReverted,
    InvalidConfig,
    CreditsUsedUp,
    /// A source has had no good poll yet, or a list has not been published yet.
    Waiting,
    Failing,
    /// A source has failed for half of its `max_stale`, or for all of it.
    Expiring,
    Expired,
    /// A source is overdue, or a sink has been behind for long.
    Stale,
    /// A list's file or table is not what was published, or it has not been applied in this boot.
    NotInForce,
    /// The operator has switched a list off for a while.
    Suspended,
    /// A client of the server has missed its usual fetches.
    MissedFetches,
    /// No output takes any of a source's entries.
    Unused,
    /// A source's feed has not changed for long.
    Frozen,
    /// A value in a feed or a watchlist cannot be decoded.
    Undecodable,
    Held,
    Renamed,
    Gap,
    UnfinishedBackfill,
    RefusedEvents,
    /// A source lists one of this machine's own addresses.
    OwnAddressListed,
    /// A log cannot be read, or none of its lines is understood.
    LogFailing,
    /// A log has been silent for much longer than is usual for it.
    Silent,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, Display, EnumString, IntoStaticStr)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Allow,
    RemoveAllowance,
    Block,
    RemoveBlock,
    Approve,
    Pause,
    Resume,
    Suspend,
    Rollback,
    Restore,
    Apply,
    RemoveTable,
    /// The config or a protection file was edited.
    Config,
}

/// Who ran a command, and why.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Operator {
    /// The person's login name, also through sudo. iocsync cannot tell who edited a file.
    pub user: Option<String>,
    /// The account that the command ran as, if that is another.
    pub account: Option<String>,
    pub reason: Option<String>,
}

/// One entry of the audit trail.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Audit {
    pub time: Time,
    pub operation: Operation,
    /// The value, source, sink or table that the operation was on.
    pub subject: String,
    #[serde(flatten)]
    pub by: Operator,
    /// A sentence that says all of it.
    pub title: String,
    /// Further facts, such as when an allowance ends.
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "Extra::is_empty")]
    pub extra: Extra,
}

impl Audit {
    pub fn new(operation: Operation, subject: &str, by: Operator, time: Time) -> Self {
        let verb = match operation {
            Operation::Allow => "allowed",
            Operation::RemoveAllowance => "removed the allowance of",
            Operation::Block => "blocked",
            Operation::RemoveBlock => "removed the block of",
            Operation::Approve => "approved",
            Operation::Pause => "paused",
            Operation::Resume => "resumed",
            Operation::Suspend => "suspended",
            Operation::Rollback => "rolled back",
            Operation::Restore => "restored",
            Operation::Apply => "asked to apply",
            Operation::RemoveTable => "removed",
            Operation::Config => "edited",
        };
        let title = format!("{} {verb} {subject}", by.user.as_deref().unwrap_or("someone"));
        Self { time, operation, subject: subject.into(), by, title, detail: None, extra: Extra::new() }
    }

    pub fn with_detail(self, detail: impl Into<Option<String>>) -> Self {
        Self { detail: detail.into(), ..self }
    }
}
