//! Names the part of an install that has a problem or a hold.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, serde_with::SerializeDisplay)]
pub enum Subject {
    Source(String),
    Sink(String),
    Log(String),
    Watchlist(String),
    ProtectionFile(PathBuf),
    /// The protection that the config chooses.
    Protection,
}

impl Subject {
    /// `approve` takes this name for all of protection, so no source or sink may have it.
    pub const PROTECT: &str = "protect";

    /// Whether `approve protect` stands for this subject.
    pub fn is_protection(&self) -> bool {
        matches!(self, Self::ProtectionFile(_) | Self::Protection)
    }

    /// Returns a name by which `approve` finds the subject, whatever else the config has.
    pub fn target(&self) -> String {
        match self {
            Self::Source(name) | Self::Log(name) | Self::Watchlist(name) => name.clone(),
            Self::Sink(name) => format!("sink:{name}"),
            Self::ProtectionFile(_) | Self::Protection => Self::PROTECT.into(),
        }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Source(name) => write!(f, "source {name}"),
            Self::Sink(name) => write!(f, "sink {name}"),
            Self::Log(name) => write!(f, "log {name}"),
            Self::Watchlist(name) => write!(f, "watchlist {name}"),
            Self::ProtectionFile(path) => write!(f, "protection file {}", path.display()),
            Self::Protection => f.write_str("protection"),
        }
    }
}
