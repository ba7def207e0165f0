//! Reads the name that `approve`, `pause` and `resume` act on.

use anyhow::Result;

use crate::config::Config;
use crate::settings::UsageError;

#[derive(Clone)]
pub enum Target {
    Source(String),
    Sink(String),
}

impl Target {
    /// A source wins over a sink of the same name, which is then written `sink:NAME`.
    pub fn find(config: &Config, name: &str) -> Result<Self> {
        if let Some(sink) = name.strip_prefix("sink:") {
            Config::find_by_name(&config.sinks, "sink", sink)?;
            return Ok(Self::Sink(sink.into()));
        }
        if config.sources.contains_key(name) {
            return Ok(Self::Source(name.into()));
        }
        if config.sinks.contains_key(name) {
            return Ok(Self::Sink(name.into()));
        }
        let names: Vec<&str> = config.sources.keys().chain(config.sinks.keys()).map(String::as_str).collect();
        Err(UsageError(format!(
            "there is no source or sink named `{name}`; the config has: {}",
            names.join(", ")
        ))
        .into())
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Source(name) => write!(f, "source {name}"),
            Self::Sink(name) => write!(f, "sink {name}"),
        }
    }
}
