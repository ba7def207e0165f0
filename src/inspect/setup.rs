//! Holds the parts of the config that `status`, `explain` and the server need.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use crate::model::watchlist::Watchlist;
use crate::policy::guard::Limits;
use crate::{api, sightings, sink, source};

#[derive(Debug)]
pub struct Setup {
    pub state_dir: PathBuf,
    /// Whether the config has an `[api]` table.
    pub has_api: bool,
    pub api_needs: api::Needs,
    pub sources: BTreeMap<String, source::Settings>,
    pub sinks: sink::Sinks,
    /// The sources whose records each sink can receive.
    pub sources_of: BTreeMap<String, Vec<String>>,
    pub logs: Arc<BTreeMap<String, sightings::Settings>>,
    pub watchlists: Vec<Watchlist>,
    /// For each watchlist with a row that cannot be decoded, the file and the line of the first.
    pub undecodable_watchlists: BTreeMap<String, String>,
    pub guard: Limits,
    /// What is wrong with the config files, if this is the older config that the daemon runs on.
    pub config_error: Option<String>,
}
