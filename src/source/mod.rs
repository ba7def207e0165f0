//! Defines the [`Source`] trait and the source types. A source fetches records and commits them to the store.
//!
//! To add a source type, add a file, a variant of [`Type`] and a line in [`Type::registration`].
//!
//! A source's role is to enforce, to be on trial or to protect. Its cursor is what it remembers between polls.

mod access;
mod alerts;
pub mod backfill;
mod company;
mod context;
mod exposure;
mod feed;
mod iocs;
mod keyless;
mod keyword_hits;
mod list;
mod misp;
mod networks;
mod paged;
mod parts;
mod poll;
pub mod preset;
mod protects;
mod public;
mod rss;
mod run;
mod snapshot;
pub mod stale;
mod taxii;
mod threats;
mod victims;
mod vulnerabilities;

use std::sync::Arc;
use std::time::Duration;

use access::Access;
pub use access::Fetcher;
pub use context::Context;
pub use list::{List, WholeFeed};
pub use networks::Database as NetworkDatabase;
pub use poll::{NextPoll, Outcome, deferred_until, next_poll, poll};
use preset::Preset;
pub use run::Run;
use serde::Deserialize;
use strum::{Display, IntoStaticStr};

use crate::api;
use crate::model::{Direction, Kind, Period, Range, Time, format_duration};
use crate::policy::guard::Limits;
use crate::protect::{Group, Groups};
use crate::schedule::{Account, Demand, Endpoint};
use crate::settings::{self, Node, Secret};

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
    Taxii,
    Networks,
    /// This stands for the `[networks]` table.
    #[serde(skip)]
    #[strum(serialize = "database")]
    NetworkDatabase,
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
            Self::Misp => Registration::with_access::<misp::Misp>(),
            Self::Rss => Registration::of::<rss::Rss>(),
            Self::List => Registration::with_access::<List>(),
            Self::Taxii => Registration::with_access::<taxii::Taxii>(),
            Self::Networks => Registration::with_access::<networks::Networks>(),
            Self::NetworkDatabase => Registration::with_access::<NetworkDatabase>(),
        }
    }
}

type ParsePlugin = fn(Node) -> Result<Arc<dyn Source>, settings::Error>;

/// The functions that handle the keys of one type of source.
pub struct Registration {
    parse: ParsePlugin,
    #[cfg(test)]
    pub describe: fn(&mut schemars::SchemaGenerator) -> settings::schema::Table,
    /// Whether the type takes the keys of [`Access`] as well.
    #[cfg(test)]
    pub has_access: bool,
}

impl Registration {
    fn of<S: Source + settings::Check + settings::Keys + 'static>() -> Self {
        Self {
            parse: |node| Ok(Arc::new(node.parse_checked::<S>()?)),
            #[cfg(test)]
            describe: settings::schema::Table::of::<S>,
            #[cfg(test)]
            has_access: false,
        }
    }

    /// Serde cannot both share a group of keys and refuse unknown ones, so the shared keys are parsed apart.
    fn with_access<S: HasAccess + settings::Check + settings::Keys + 'static>() -> Self {
        Self {
            parse: |table| {
                let mut own_keys = table.clone();
                let access = own_keys.take_keys(&Access::KEYS).parse_checked()?;
                let parsed =
                    own_keys.parse().map_err(|error| error.with_extra_keys(&table.place, &Access::KEYS));
                let source = S::with_access(parsed?, access);
                source.check().map_err(|invalid| table.locate_error(invalid))?;
                Ok(Arc::new(source))
            },
            #[cfg(test)]
            describe: settings::schema::Table::of::<S>,
            #[cfg(test)]
            has_access: true,
        }
    }
}

#[cfg(test)]
pub fn describe_access(generator: &mut schemars::SchemaGenerator) -> settings::schema::Table {
    settings::schema::Table::of::<Access>(generator)
}

/// A source that has a publisher of its own.
trait HasAccess: Source {
    fn with_access(self, access: Access) -> Self;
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

    /// Returns the managed customer whose records the source fetches.
    fn customer(&self) -> Option<u64> {
        None
    }

    /// Returns the local file that the source reads, if any. The source is polled whenever that file changes.
    fn input(&self) -> Option<&std::path::Path> {
        None
    }

    /// Returns the host that the source fetches from, unless that is the service. No blocklist may include this host.
    fn host(&self) -> Option<String> {
        None
    }

    fn secrets(&self) -> Vec<&Secret> {
        Vec::new()
    }

    /// Returns how often the publisher of the source's preset may be asked.
    fn publishers_interval(&self) -> Option<Duration> {
        None
    }

    /// The publishers that want to be named wherever their data is shown.
    fn credits(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// Returns the time between polls if the config sets none, and the source needs no credits to be planned.
    fn usual_interval(&self) -> Option<Duration> {
        self.publishers_interval()
    }

    /// Returns the keys of a source of the type `list`.
    fn list_keys(&self) -> Option<&List> {
        None
    }

    /// Tries the source's own publisher, stores nothing, and says in a few words what it found.
    async fn probe(
        &self,
        _fetcher: &mut Fetcher,
        _limits: &Limits,
        _now: Time,
    ) -> anyhow::Result<Option<String>> {
        Ok(None)
    }

    /// Fetches new and changed records, and commits them as they arrive.
    async fn poll(&self, run: &mut Run) -> api::Result<()>;

    /// Returns once the publisher has news, if it is one that can tell. Otherwise this never returns.
    async fn await_news(&self, _run: &mut Run) -> anyhow::Result<()> {
        std::future::pending().await
    }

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

    /// Estimates the credits that a backfill of `range` costs. Without `rows_per_day`, it assumes the usual volume.
    fn estimate(&self, range: Range, rows_per_day: Option<f64>, account: &Account) -> u32;

    /// Fetches `range`, resuming from the state that `run` last committed.
    async fn backfill(&self, run: &mut Run, range: Range) -> api::Result<()>;
}

/// What a source's entries are for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Enforcing,
    /// The source has `enforce = false`.
    Trial,
    /// The source has `protects`.
    Protecting,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub type_name: Type,
    pub plugin: Arc<dyn Source>,
    pub interval: Option<Duration>,
    /// The table as the config has it.
    pub table: Node,
    /// A hash of the source's table in the config, used to notice that the operator has edited the table.
    pub digest: String,
    /// A hash of the keys that decide what the source lists.
    pub reads: String,
    /// A hash of the keys that say where the source's feed is.
    pub address: String,
    pub renamed_from: Option<String>,
    /// The groups of protection that do not apply to the values which this source lists.
    pub disable_protection: Groups,
    pub role: Role,
    pub direction: Option<Direction>,
    /// The source's addresses expire this long after its last good poll.
    pub max_stale: Option<Duration>,
}

impl Settings {
    pub fn parse(node: Node) -> Result<Self, settings::Error> {
        Self::parse_as(node, None)
    }

    /// Reads the `[networks]` table.
    pub fn parse_database(mut node: Node) -> Result<Self, settings::Error> {
        NetworkDatabase::ARRAY_KEYS.iter().for_each(|key| node.make_array(key));
        Self::parse_as(node, Some(Type::NetworkDatabase))
    }

    fn parse_as(mut node: Node, type_name: Option<Type>) -> Result<Self, settings::Error> {
        let table = node.clone();
        // These keys do not change what the source fetches, so they are no part of its digest.
        let renamed_from = node.take_as("renamed_from")?;
        let disable_protection =
            Groups::of(&node.take_as::<Vec<Group>>("disable_protection")?.unwrap_or_default());
        let enforce_place = node.place_of("enforce");
        let is_on_trial = node.take_as("enforce")? == Some(false);
        let direction: Option<Direction> = node.take_as("direction")?;
        let max_stale_place = node.place_of("max_stale");
        let max_stale = node.take_as::<Period>("max_stale")?;
        let digest = node.digest();
        let mut reads = node.clone();
        reads.take_keys(&["interval", "hold", "max_added"]);
        let address = node.clone().take_keys(&["url", "path", "preset"]).digest();
        let table_place = node.place.clone();
        let interval_place = node.place_of("interval");
        let type_name = type_name.map_or_else(|| settings::take_type(&mut node), Ok)?;
        let interval = node.take_as::<Period>("interval")?.map(|period| period.0);
        if interval.is_some_and(|interval| interval < MIN_INTERVAL) {
            return Err(interval_place.error("cannot be under 100ms; leave it out to have it planned"));
        }
        let plugin = (type_name.registration().parse)(node);
        let plugin = plugin.map_err(|error| {
            error.with_extra_keys(
                &table_place,
                &["interval", "renamed_from", "disable_protection", "enforce", "direction", "max_stale"],
            )
        })?;
        if is_on_trial && !plugin.profile().kinds.contains(&Kind::Indicator) {
            return Err(enforce_place.error("only a source of indicators can be put on trial"));
        }
        let role = match plugin.list_keys() {
            Some(list) if list.protects() => Role::Protecting,
            _ if is_on_trial => Role::Trial,
            _ => Role::Enforcing,
        };
        let direction = direction.or_else(|| Direction::of_tags(&plugin.list_keys()?.tags()));
        let direction = direction.or((type_name == Type::Networks).then_some(Direction::Inbound));
        let gives_indicators = plugin.profile().kinds.contains(&Kind::Indicator);
        if max_stale.is_some() && !gives_indicators {
            return Err(max_stale_place.error("applies only to a source of indicators"));
        }
        let default_max_stale =
            (gives_indicators && plugin.input().is_none()).then_some(stale::DEFAULT_MAX_STALE);
        let max_stale = max_stale.or_else(|| plugin.list_keys()?.preset?.max_stale).map(|period| period.0);
        let settings = Self {
            direction,
            max_stale: max_stale.or(default_max_stale).filter(|period| !period.is_zero()),
            type_name,
            plugin,
            interval,
            table,
            digest,
            reads: reads.digest(),
            address,
            renamed_from,
            disable_protection,
            role,
        };
        if let Some(list) = settings.plugin.list_keys()
            && let Some(shortest) = list.preset_interval().filter(|_| !list.is_mirror())
            && interval.is_some_and(|interval| interval < shortest)
        {
            let shortest = format_duration(shortest);
            return Err(
                interval_place.error(format!("this feed's publisher may be asked only every {shortest}"))
            );
        }
        Ok(settings)
    }

    pub fn preset(&self) -> Option<&'static Preset> {
        self.plugin.list_keys()?.preset
    }

    /// Returns the time that must pass between two requests, whatever asks for them. A mirror with an `interval` of
    /// its own has none.
    fn shortest_interval(&self) -> Option<Duration> {
        let shortest = self.plugin.publishers_interval()?;
        self.interval.is_none_or(|interval| interval >= shortest).then_some(shortest)
    }

    /// Returns what the scheduler needs to know to plan the interval of this source.
    pub fn demand(&self) -> Demand {
        let Profile { calls, weight, .. } = self.plugin.profile();
        Demand { calls, weight, interval: self.interval.or_else(|| self.plugin.usual_interval()) }
    }
}
