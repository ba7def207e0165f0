//! Reads the flag `--filter`.

use anyhow::{Result, ensure};

use super::UsageError;
use crate::config::Config;
use crate::model::{Filter, MANUAL_SOURCE};
use crate::settings::{Node, Origin};

pub fn parse(text: &str, config: Option<&Config>) -> Result<Filter> {
    ensure!(
        text.trim_start().starts_with(['{', '[']),
        UsageError("--filter takes a table in braces, such as '{ types = [\"domain\"] }'".into())
    );
    let mut table = Node::empty(Origin::Flag("--filter"));
    let filter =
        table.set(&["filter".into()], Origin::Flag("--filter"), text).and_then(|()| table.take_as("filter"));
    let filter: Filter = filter.map_err(|error| UsageError(error.to_string()))?.unwrap_or_default();
    if let Some(config) = config {
        for name in filter.named_sources().filter(|name| *name != MANUAL_SOURCE) {
            Config::find_by_name(&config.sources, "source", name)?;
        }
    }
    Ok(filter)
}
