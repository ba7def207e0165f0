//! Reads the name that `approve`, `pause` and `resume` act on.

use anyhow::Result;

use crate::config::Config;
use crate::model::Subject;
use crate::settings::UsageError;

/// A source wins over a sink of the same name, which is then written `sink:NAME`.
pub fn find(config: &Config, name: &str) -> Result<Subject> {
    if let Some(sink) = name.strip_prefix("sink:") {
        Config::find_by_name(&config.sinks, "sink", sink)?;
        return Ok(Subject::Sink(sink.into()));
    }
    if config.sources.contains_key(name) {
        return Ok(Subject::Source(name.into()));
    }
    if config.sinks.contains_key(name) {
        return Ok(Subject::Sink(name.into()));
    }
    let names: Vec<&str> = config.sources.keys().chain(config.sinks.keys()).map(String::as_str).collect();
    Err(UsageError(format!(
        "there is no source or sink named `{name}`; the config has: {}",
        names.join(", ")
    ))
    .into())
}
