//! Describes the rows that a source has not delivered: gaps, backlogs and rejected rows.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GapReason {
    Outage,
    Credits,
    History,
    Capped,
    Abandoned,
}

impl GapReason {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Outage => "no poll succeeded for longer than the key can see back",
            Self::Credits => "rows left the key's window before there were credits to fetch them",
            Self::History => "rows from before the first poll left the key's window before they were fetched",
            Self::Capped => "the service cuts its list short, and no narrower query reaches these rows",
            Self::Abandoned => "its backfill was given up, so rows may be missing or out of date",
        }
    }

    /// Returns whether the gap needs the operator's attention. Rows from before the first poll are only mentioned.
    pub fn needs_attention(self) -> bool {
        !matches!(self, Self::History | Self::Abandoned)
    }
}

/// A time range whose rows may be missing and can no longer be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Gap {
    #[serde(flatten)]
    pub range: Range,
    pub reason: GapReason,
    /// The number of missing rows, if the service gives it.
    pub rows: Option<u64>,
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.range, self.reason.describe())?;
        if let Some(rows) = self.rows {
            write!(f, " ({rows} missing)")?;
        }
        Ok(())
    }
}

/// A time range whose rows have not been fetched yet, but still can be.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Backlog {
    #[serde(flatten)]
    pub range: Range,
    pub rows: Option<u64>,
}

/// An example of a rejected row, with the reason why it could not be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RejectedRow {
    pub reason: String,
    pub sample: String,
}
