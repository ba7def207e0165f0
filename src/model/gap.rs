//! What a source has not delivered: rows out of reach, rows that wait, and rows that could not be read.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use super::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GapReason {
    Outage,
    Credits,
    History,
    Capped,
}

impl GapReason {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Outage => "no poll succeeded for longer than the key can see back",
            Self::Credits => "rows left the key's window before there were credits to fetch them",
            Self::History => "rows from before the first poll left the key's window before they were fetched",
            Self::Capped => "the service cuts its list short, and no narrower query reaches these rows",
        }
    }

    /// History that was never ours to lose is listed, but wakes nobody.
    pub fn needs_a_person(self) -> bool {
        self != Self::History
    }
}

/// A stretch of time whose rows may be missing and cannot be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gap {
    #[serde(flatten)]
    pub range: Range,
    pub reason: GapReason,
    /// How many rows are missing, where the service tells.
    pub rows: Option<u64>,
}

impl std::fmt::Display for Gap {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.range, self.reason.describe())?;
        self.rows.map_or(Ok(()), |rows| write!(f, " ({rows} missing)"))
    }
}

/// Rows that are within reach and still to be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Backlog {
    #[serde(flatten)]
    pub range: Range,
    pub rows: Option<u64>,
}

/// A sample of the rows that could not be read.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reject {
    pub reason: String,
    pub sample: String,
}
