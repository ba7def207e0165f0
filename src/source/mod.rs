//! Sources turn calls to the service into batches for the store. A new one is a file and a line in [`Settings::parse`].

pub mod backfill;
mod feed;
mod iocs;
mod poll;
mod run;
mod victims;
mod vulnerabilities;

use std::sync::Arc;
use std::time::Duration;

pub use poll::{Outcome, next_poll, poll};
pub use run::Run;
use serde::Deserialize;
use strum::{Display, IntoStaticStr};

use crate::api;
use crate::config::{self, Node};
use crate::model::{Kind, Period, Range};
use crate::schedule::{Account, Demand, Endpoint};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Display, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Type {
    Iocs,
    Vulnerabilities,
    Victims,
}

/// What the rest of the program needs to know about a source without polling it.
pub struct Profile {
    pub yields: Kind,
    /// The calls that every poll makes; none if it needs no key.
    pub calls: Vec<Endpoint>,
    /// Its claim on the credits, against the other sources'.
    pub weight: f64,
    pub scopes: Vec<&'static str>,
}

#[async_trait::async_trait]
pub trait Source: std::fmt::Debug + Send + Sync {
    fn profile(&self) -> Profile;

    fn needs_api(&self) -> bool {
        true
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
    pub name_of_type: Type,
    pub kind: Arc<dyn Source>,
    pub interval: Option<Duration>,
    /// Changes when any of its keys does.
    pub digest: String,
}

impl Settings {
    pub fn parse(mut node: Node) -> Result<Self, config::Error> {
        let (digest, table, interval_place) = (node.digest(), node.place.clone(), node.place_of("interval"));
        let name_of_type = config::take_type(&mut node)?;
        let interval = node.take_as::<Period>("interval")?.map(|period| period.0);
        if interval.is_some_and(|interval| interval < Duration::from_millis(100)) {
            return Err(interval_place.error("cannot be under 100ms; leave it out to have it planned"));
        }
        let kind = match name_of_type {
            Type::Iocs => plugin::<iocs::Iocs>(node),
            Type::Vulnerabilities => plugin::<vulnerabilities::Vulnerabilities>(node),
            Type::Victims => plugin::<victims::Victims>(node),
        };
        Ok(Self {
            name_of_type,
            kind: kind.map_err(|error| error.also_valid(&table, &["interval"]))?,
            interval,
            digest,
        })
    }

    pub fn demand(&self) -> Demand {
        let Profile { calls, weight, .. } = self.kind.profile();
        Demand { calls, weight, interval: self.interval }
    }
}

fn plugin<S: Source + config::Check + serde::de::DeserializeOwned + 'static>(
    node: Node,
) -> Result<Arc<dyn Source>, config::Error> {
    Ok(Arc::new(node.parse_checked::<S>()?))
}
