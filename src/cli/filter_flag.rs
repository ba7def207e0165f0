//! Reads the flags `--filter` and `--include`.

use anyhow::{Result, ensure};

use super::UsageError;
use crate::config::Config;
use crate::model::{Filter, Standing};
use crate::settings::{Node, Origin};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Included {
    /// Those that only a backfill has found
    Historical,
    /// Those that no source lists any more
    Removed,
}

impl Included {
    pub fn standing(self) -> Standing {
        match self {
            Self::Historical => Standing::Historical,
            Self::Removed => Standing::Removed,
        }
    }
}

pub fn parse(text: &str, config: Option<&Config>) -> Result<Filter> {
    ensure!(
        text.trim_start().starts_with(['{', '[']),
        UsageError("--filter takes a table in braces, such as '{ types = [\"domain\"] }'".into())
    );
    let mut table = Node::empty(Origin::Flag("--filter"));
    let filter =
        table.set(&["filter".into()], Origin::Flag("--filter"), text).and_then(|()| table.take_as("filter"));
    let mut filter: Filter = filter.map_err(|error| UsageError(error.to_string()))?.unwrap_or_default();
    if let Some(config) = config {
        config
            .complete_filter(&mut filter)
            .map_err(|invalid| UsageError(format!("--filter: {}", invalid.1)))?;
    }
    Ok(filter)
}
