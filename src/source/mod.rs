//! Defines the [`Source`] trait and the source types. A source fetches records and commits them to the store.
//!
//! To add a source type, add a file, a variant of [`Type`] and a line in [`Type::registration`].

mod alerts;
pub mod backfill;
mod company;
mod context;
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
mod snapshot;
mod threats;
mod victims;
mod vulnerabilities;

use std::sync::Arc;
use std::time::Duration;

pub use context::Context;
pub use poll::{NextPoll, Outcome, next_poll, poll};
pub use run::Run;
use serde::Deserialize;
use strum::{Display, IntoStaticStr};

use crate::api;
use crate::model::{Kind, Period, Range};
use crate::protect::{Group, Groups};
use crate::schedule::{Account, Demand, Endpoint};
use crate::settings::{self, Node};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
/// The service caps the pages of a free key at this many rows.
const FREE_PAGE_SIZE: u64 = 10;
/// An `ingested_since` query starts this long before the previous one was made, so that no row falls between them.
const INGESTED_SINCE_OVERLAP: Duration = Duration::from_mins(10);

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

impl Type {
    pub fn registration(self) -> Registration {
        match self {
            Self::Iocs => Registration::of::<iocs::Iocs>(),
            Self::Vulnerabilities => Registration::of::<vulnerabilities::Vulnerabilities>(),
            Self::Victims => Registration::of::<victims::Victims>(),
            Self::Threats => Registration::of::<threats::Threats>(),
            Self::Feed => Registration::of::<threats::AccountFeed>(),
            Self::Alerts => Registration::of::<alerts::Alerts>(),
            Self::Company => Registration::of::<company::Company>(),
            Self::KeywordHits => Registration::of::<keyword_hits::KeywordHits>(),
            Self::Exposure => Registration::of::<exposure::Exposure>(),
            Self::PublicIocs => Registration::of::<public::PublicIocs>(),
            Self::PublicVictims => Registration::of::<public::PublicVictims>(),
            Self::Misp => Registration::of::<misp::Misp>(),
            Self::Rss => Registration::of::<rss::Rss>(),
            Self::List => Registration::of::<list::List>(),
        }
    }
}

type ParsePlugin = fn(Node) -> Result<Arc<dyn Source>, settings::Error>;

/// The functions that handle the keys of one type of source.
pub struct Registration {
    parse: ParsePlugin,
    #[cfg(test)]
    pub describe: fn(&mut schemars::SchemaGenerator) -> settings::schema::Table,
}

impl Registration {
    fn of<S: Source + settings::Check + settings::Keys + 'static>() -> Self {
        Self {
            parse: |node| Ok(Arc::new(node.parse_checked::<S>()?)),
            #[cfg(test)]
            describe: settings::schema::Table::of::<S>,
        }
    }
}

/// What the rest of the program needs to know about a source without polling it.
pub struct Profile {
    /// The kinds of record that the source stores.
    pub kinds: Vec<Kind>,
    /// The calls that every poll makes. This is empty if the source needs no key.
    pub calls: Vec<Endpoint>,
    /// The source's share of the credits, relative to the weights of the other sources.
    pub weight: f64,
    /// The scopes that the key needs.
    pub scopes: Vec<&'static str>,
}

impl Profile {
    /// Describes a source that makes one call in each poll. `scopes` is empty if the API's specification names none.
    fn keyed(kind: Kind, call: Endpoint, scopes: &[&'static str]) -> Self {
        Self { kinds: vec![kind], calls: vec![call], weight: 1.0, scopes: scopes.into() }
    }

    fn keyless(kind: Kind) -> Self {
        Self { kinds: vec![kind], calls: Vec::new(), weight: 0.0, scopes: Vec::new() }
    }
}

#[async_trait::async_trait]
pub trait Source: std::fmt::Debug + Send + Sync {
    fn profile(&self) -> Profile;

    fn needs_api(&self) -> bool {
        true
    }

    /// Returns the local file that the source reads, if any. The source is polled whenever that file changes.
    fn input(&self) -> Option<&std::path::Path> {
        None
    }

    /// Returns the host that the source fetches from, unless that is the service. No blocklist may include this host.
    fn host(&self) -> Option<String> {
        None
    }

    /// Fetches new and changed records, and commits them as they arrive.
    async fn poll(&self, run: &mut Run) -> api::Result<()>;

    /// Returns the means to backfill this source, if it supports backfills.
    fn history(&self) -> Option<&dyn History> {
        None
    }
}

/// A source that can fetch past records for a backfill.
#[async_trait::async_trait]
pub trait History: Send + Sync {
    /// Returns how far back the endpoint goes, whatever the key.
    fn horizon(&self) -> Option<Duration> {
        None
    }

    /// Estimates the credits that a backfill of `range` costs, at the service's usual volumes.
    fn estimate(&self, range: Range, account: &Account) -> u32;

    /// Fetches `range`, resuming from the state that `run` last committed.
    async fn backfill(&self, run: &mut Run, range: Range) -> api::Result<()>;
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub type_name: Type,
    pub plugin: Arc<dyn Source>,
    pub interval: Option<Duration>,
    /// A hash of the source's table in the config, used to notice that the operator has edited the table.
    pub digest: String,
    pub renamed_from: Option<String>,
    /// The groups of protection that do not apply to the values which this source lists.
    pub disable_protection: Groups,
}

impl Settings {
    pub fn parse(mut node: Node) -> Result<Self, settings::Error> {
        // Neither key changes what the source fetches, so they are no part of its digest.
        let renamed_from = node.take_as("renamed_from")?;
        let disable_protection =
            Groups::of(&node.take_as::<Vec<Group>>("disable_protection")?.unwrap_or_default());
        let digest = node.digest();
        let table_place = node.place.clone();
        let interval_place = node.place_of("interval");
        let type_name: Type = settings::take_type(&mut node)?;
        let interval = node.take_as::<Period>("interval")?.map(|period| period.0);
        if interval.is_some_and(|interval| interval < MIN_INTERVAL) {
            return Err(interval_place.error("cannot be under 100ms; leave it out to have it planned"));
        }
        let plugin = (type_name.registration().parse)(node);
        let plugin = plugin.map_err(|error| {
            error.with_extra_keys(&table_place, &["interval", "renamed_from", "disable_protection"])
        })?;
        Ok(Self { type_name, plugin, interval, digest, renamed_from, disable_protection })
    }

    /// Returns what the scheduler needs to know to plan the interval of this source.
    pub fn demand(&self) -> Demand {
        let Profile { calls, weight, .. } = self.plugin.profile();
        Demand { calls, weight, interval: self.interval }
    }
}
