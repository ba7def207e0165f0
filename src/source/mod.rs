//! Sources turn calls to the service into batches for the store. A new one is a file and a line in [`Settings::parse`].

mod alerts;
pub mod backfill;
mod company;
mod exposure;
mod feed;
mod gathered;
mod iocs;
mod keyless;
mod keyword_hits;
mod list;
mod misp;
mod paged;
mod poll;
mod public;
mod rss;
mod run;
mod threats;
mod victims;
mod vulnerabilities;

use std::sync::Arc;
use std::time::Duration;

pub use poll::{Outcome, next_poll, poll};
pub use run::Run;
use serde::Deserialize;
use strum::{Display, IntoStaticStr};

use crate::api;
use crate::model::{Kind, Period, Range};
use crate::schedule::{Account, Demand, Endpoint};
use crate::settings::{self, Node};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Type {
    Iocs,
    Vulnerabilities,
    Victims,
    Threats,
    Feed,
    Alerts,
    Company,
    KeywordHits,
    Exposure,
    PublicIocs,
    PublicVictims,
    Misp,
    Rss,
    List,
}

/// What the rest of the program needs to know about a source without polling it.
pub struct Profile {
    pub yields: Vec<Kind>,
    /// The calls that every poll makes; none if it needs no key.
    pub calls: Vec<Endpoint>,
    /// Its claim on the credits, against the other sources'.
    pub weight: f64,
    pub scopes: Vec<&'static str>,
}

impl Profile {
    /// `scopes` is empty where the specification does not give one.
    fn keyed(kind: Kind, call: Endpoint, scopes: &[&'static str]) -> Self {
        Self { yields: vec![kind], calls: vec![call], weight: 1.0, scopes: scopes.into() }
    }

    fn keyless(kind: Kind) -> Self {
        Self { yields: vec![kind], calls: Vec::new(), weight: 0.0, scopes: Vec::new() }
    }
}

#[async_trait::async_trait]
pub trait Source: std::fmt::Debug + Send + Sync {
    fn profile(&self) -> Profile;

    fn needs_api(&self) -> bool {
        true
    }

    /// A local file, which is polled whenever it changes.
    fn input(&self) -> Option<&std::path::Path> {
        None
    }

    /// The host that it fetches from, if not the service's, which no list may block.
    fn host(&self) -> Option<String> {
        None
    }

    /// Fetches what is new, committing as it goes.
    async fn poll(&self, run: &mut Run) -> api::Result<()>;

    /// How much history it can fetch, if any.
    fn history(&self) -> Option<&dyn History> {
        None
    }
}

#[async_trait::async_trait]
pub trait History: Send + Sync {
    /// How far back the endpoint goes, whatever the key.
    fn horizon(&self) -> Option<Duration> {
        None
    }

    /// The credits that `range` is likely to cost, at the service's usual volumes.
    fn estimate(&self, range: Range, account: &Account) -> u32;

    /// Fetches `range`, going on from where `run` last committed.
    async fn backfill(&self, run: &mut Run, range: Range) -> api::Result<()>;
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub type_name: Type,
    pub plugin: Arc<dyn Source>,
    pub interval: Option<Duration>,
    /// Changes when any of its keys does.
    pub digest: String,
}

impl Settings {
    pub fn parse(mut node: Node) -> Result<Self, settings::Error> {
        let (digest, table, interval_place) = (node.digest(), node.place.clone(), node.place_of("interval"));
        let type_name = settings::take_type(&mut node)?;
        let interval = node.take_as::<Period>("interval")?.map(|period| period.0);
        if interval.is_some_and(|interval| interval < Duration::from_millis(100)) {
            return Err(interval_place.error("cannot be under 100ms; leave it out to have it planned"));
        }
        let plugin = match type_name {
            Type::Iocs => plugin::<iocs::Iocs>(node),
            Type::Vulnerabilities => plugin::<vulnerabilities::Vulnerabilities>(node),
            Type::Victims => plugin::<victims::Victims>(node),
            Type::Threats => plugin::<threats::Clusters<false>>(node),
            Type::Feed => plugin::<threats::Clusters<true>>(node),
            Type::Alerts => plugin::<alerts::Alerts>(node),
            Type::Company => plugin::<company::Company>(node),
            Type::KeywordHits => plugin::<keyword_hits::KeywordHits>(node),
            Type::Exposure => plugin::<exposure::Exposure>(node),
            Type::PublicIocs => plugin::<public::PublicIocs>(node),
            Type::PublicVictims => plugin::<public::PublicVictims>(node),
            Type::Misp => plugin::<misp::Misp>(node),
            Type::Rss => plugin::<rss::Rss>(node),
            Type::List => plugin::<list::List>(node),
        };
        Ok(Self {
            type_name,
            plugin: plugin.map_err(|error| error.also_valid(&table, &["interval"]))?,
            interval,
            digest,
        })
    }

    pub fn demand(&self) -> Demand {
        let Profile { calls, weight, .. } = self.plugin.profile();
        Demand { calls, weight, interval: self.interval }
    }
}

fn plugin<S: Source + settings::Check + serde::de::DeserializeOwned + 'static>(
    node: Node,
) -> Result<Arc<dyn Source>, settings::Error> {
    Ok(Arc::new(node.parse_checked::<S>()?))
}
