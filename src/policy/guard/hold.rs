//! What is being held, and why.

use serde::{Deserialize, Serialize};

use super::share_of_ipv4;
use crate::model::{Family, Time};
use crate::sys::text::count;

/// The changes that are being held for a source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub since: Time,
    pub removals: u64,
    pub additions: u64,
    /// These are changes of a grade or of tags.
    #[serde(default)]
    pub regrades: u64,
    /// How many indicators the source lists meanwhile.
    pub baseline: u64,
    /// This is `None` for a hold that an older version of iocsync began.
    #[serde(default)]
    pub reason: Option<Suspicion>,
}

impl Hold {
    pub fn changes(&self) -> u64 {
        self.removals + self.additions + self.regrades
    }
}

impl std::fmt::Display for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut parts = Vec::new();
        if self.removals > 0 {
            parts.push(format!("{} of {}", count(self.removals, "removal"), self.baseline));
        }
        if self.additions > 0 {
            parts.push(count(self.additions, "addition"));
        }
        if self.regrades > 0 {
            parts.push(count(self.regrades, "regrade"));
        }
        f.write_str(&parts.join(" and "))
    }
}

/// Why a guard does not believe a change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Suspicion {
    SourceShrinks {
        from: u64,
        to: u64,
    },
    OutputShrinks {
        sinks: Vec<String>,
        family: Family,
        from: u64,
        to: u64,
    },
    /// An edit of a sink's own settings would shrink it.
    EditShrinks {
        from: u64,
        to: u64,
    },
    /// The feed ends without a line break in this value, and has lost a value that begins with it.
    CutLine {
        value: String,
    },
    TooManyAdditions {
        most: u64,
    },
    SourceFloods {
        from: u64,
        to: u64,
    },
    OutputFloods {
        sinks: Vec<String>,
        addresses: u64,
    },
    WrongFeed {
        well_known: u64,
        added: u64,
    },
    ProtectionShrinks {
        from: u64,
        to: u64,
    },
    /// A source that protects has added this range or public suffix.
    ProtectionTooWide {
        value: String,
    },
    ProtectionGrows,
    /// The list's file belongs to another install.
    SharedPath {
        state_dir: String,
    },
}

impl Suspicion {
    /// Whether time can confirm the change. Otherwise it waits for `approve`, or for the feed to recover.
    pub fn ends_with_time(&self) -> bool {
        !matches!(
            self,
            Self::SourceFloods { .. }
                | Self::OutputFloods { .. }
                | Self::WrongFeed { .. }
                | Self::ProtectionShrinks { .. }
                | Self::ProtectionTooWide { .. }
                | Self::ProtectionGrows
                | Self::SharedPath { .. }
        )
    }

    /// Returns the sinks that the change would harm, if the guard has named any.
    pub fn sinks(&self) -> &[String] {
        match self {
            Self::OutputShrinks { sinks, .. } | Self::OutputFloods { sinks, .. } => sinks,
            _ => &[],
        }
    }
}

impl std::fmt::Display for Suspicion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::SourceShrinks { from, to } => write!(f, "the source would shrink from {from} to {to}"),
            Self::OutputShrinks { sinks, family, from, to } => {
                write!(f, "the {} in {} would shrink from {from} to {to}", family.plural(), sinks.join(", "))
            }
            Self::EditShrinks { from, to } => {
                write!(f, "the edit of its settings would shrink it from {from} indicators to {to}")
            }
            Self::CutLine { value } => {
                write!(f, "the feed seems to be cut short inside its last value, {value}")
            }
            Self::TooManyAdditions { most } => write!(f, "that is more than `max_added`, {most}"),
            Self::SourceFloods { from, to } => {
                write!(f, "the addresses that the source covers would grow from {from} to {to}")
            }
            Self::OutputFloods { sinks, addresses } => {
                let share = share_of_ipv4(*addresses);
                write!(f, "{} would cover {share}, which is beyond `max_coverage`", sinks.join(", "))
            }
            Self::ProtectionShrinks { from, to } => {
                write!(f, "its protection would shrink from {from} to {to}")
            }
            Self::ProtectionTooWide { value } => write!(f, "it would protect all of {value}"),
            Self::ProtectionGrows => f.write_str("it would protect far more than before"),
            Self::SharedPath { state_dir } => {
                write!(f, "its file is written by another install, whose state is in {state_dir}")
            }
            Self::WrongFeed { well_known, added } => write!(
                f,
                "{well_known} of its {added} new values are popular sites or vital services, so it may be the wrong feed"
            ),
        }
    }
}
