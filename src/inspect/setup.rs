//! What is configured, as far as `status`, `explain` and the server need to know it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::{api, sink, source};

#[derive(Debug)]
pub struct Setup {
    pub state_dir: PathBuf,
    /// Whether the config has an `[api]` table.
    pub has_api: bool,
    pub api_needs: api::Needs,
    pub sources: BTreeMap<String, source::Settings>,
    pub sinks: BTreeMap<String, sink::Settings>,
}

impl Setup {
    /// The names of the TAXII collections.
    pub fn collections(&self) -> impl Iterator<Item = &str> {
        self.sinks.keys().filter_map(|name| name.strip_prefix(sink::taxii::PREFIX))
    }
}
