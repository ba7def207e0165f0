//! Defines and validates the `[server]` table of the config.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::dns;
use crate::model::{DAY, Period};
use crate::settings::{Check, FilePath, InvalidKey, Network, Secret, require};
use crate::sys::connections::Limits;

/// The total is half of the usual limit on open files, so that the store can always open its own files.
const DEFAULT_LIMITS: Limits = Limits { total: 512, per_address: 128 };
/// ipset takes no timeout above 24 days.
const DECISION_DURATIONS: RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_hours(24 * 24);

/// The key `collections` is parsed elsewhere, since each collection becomes a sink.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The HTTP address and port. It is optional with a `dns` table.
    pub listen: Option<SocketAddr>,
    /// Turns on [TLS](#servertls).
    pub tls: Option<Identity>,
    /// Asks for no credential.
    #[serde(default)]
    pub public: bool,
    /// Asks for a credential on `/metrics` too.
    #[serde(default)]
    pub protect_metrics: bool,
    /// The ranges that clients may connect from.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    #[cfg_attr(test, schemars(extend("x-default" = "any")))]
    pub allow_from: Vec<Network>,
    /// More names by which the [console](console.md#roles) may be called without TLS or a credential.
    #[serde(default)]
    pub host_names: Vec<String>,
    /// The [clients](#serverclientsname), by name.
    #[serde(default)]
    pub clients: BTreeMap<String, Client>,
    /// Lets the service's [webhook](#serverwebhook) trigger polls.
    pub webhook: Option<Webhook>,
    /// The most [connections](server.md#limits).
    #[cfg_attr(test, schemars(extend("default" = DEFAULT_LIMITS.total)))]
    max_connections: Option<NonZeroUsize>,
    /// The most connections from one address. Raise it behind a proxy.
    #[cfg_attr(test, schemars(extend("default" = DEFAULT_LIMITS.per_address)))]
    max_connections_per_address: Option<NonZeroUsize>,
    /// How long a CrowdSec bouncer keeps a decision.
    #[cfg_attr(test, schemars(extend("default" = "7d")))]
    decision_duration: Option<Period>,
    /// Serves the `rpz` lists by [zone transfer](#serverdns).
    pub dns: Option<dns::Settings>,
}

/// The server's TLS certificate and private key.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Identity {
    /// The PEM file of the server's certificate.
    pub cert_file: FilePath,
    /// The PEM file of its private key.
    pub key_file: FilePath,
}

/// A client's credentials and permissions.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// Its user name in Basic authentication.
    #[cfg_attr(test, schemars(extend("x-default" = "the client's name")))]
    pub username: Option<String>,
    /// Its passwords, as secrets. Several allow rotation.
    #[serde(default)]
    pub passwords: Vec<Secret>,
    /// Its tokens, as secrets, sent as a bearer token or `X-Api-Key`.
    #[serde(default)]
    pub tokens: Vec<Secret>,
    /// The lists that it may read. With `lists` or `collections`, it may read nothing else.
    pub lists: Option<Vec<String>>,
    /// The TAXII collections that it may read.
    pub collections: Option<Vec<String>>,
    /// The managed customers whose records it may see, by id.
    #[serde(default)]
    pub customers: Vec<u64>,
    /// Its [role](console.md#roles) on the console.
    pub role: Option<Role>,
    /// The ranges that the client may connect from.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    #[cfg_attr(test, schemars(extend("x-default" = "any")))]
    pub allow_from: Vec<Network>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline))]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
}

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// The HMAC key, as a secret.
    pub secret: Secret,
    /// The header with the signature.
    #[cfg_attr(test, schemars(extend("default" = "X-ThreatCluster-Signature")))]
    pub header: Option<String>,
    /// The least time between triggered polls.
    #[cfg_attr(test, schemars(extend("default" = "1m")))]
    pub min_interval: Option<Period>,
}

impl Check for Settings {
    fn check(&self) -> Result<(), InvalidKey> {
        self.dns.iter().try_for_each(Check::check)?;
        require(self.listen.is_some() || self.dns.is_some(), "listen", "is missing")?;
        require(
            DECISION_DURATIONS.contains(&self.decision_duration()),
            "decision_duration",
            "must be from 10s to 24d",
        )?;
        require(
            self.host_names.iter().all(|name| name != "*"),
            "host_names",
            "no longer takes `*`; list each name by which the console is called",
        )?;
        for (name, client) in &self.clients {
            let has_credential = !client.passwords.is_empty() || !client.tokens.is_empty();
            require(has_credential, "clients", format!("`{name}` needs `passwords` or `tokens`"))?;
            let is_limited = client.lists.is_some() || client.collections.is_some();
            let message = format!(
                "`{name}` has a role, which opens the whole console, so it cannot be limited to lists or collections"
            );
            require(client.role.is_none() || !is_limited, "clients", message)?;
        }
        require(
            !self.protect_metrics || !self.clients.is_empty(),
            "protect_metrics",
            "needs a credential under `clients`",
        )
    }
}

impl Settings {
    /// Whether lists, collections and the console need no credential.
    pub fn is_open(&self) -> bool {
        let is_limited_by_address =
            self.listen.is_some_and(|address| address.ip().is_loopback()) || !self.allow_from.is_empty();
        self.public || (self.clients.is_empty() && is_limited_by_address)
    }

    pub fn limits(&self) -> Limits {
        Limits {
            total: self.max_connections.map_or(DEFAULT_LIMITS.total, usize::from),
            per_address: self.max_connections_per_address.map_or(DEFAULT_LIMITS.per_address, usize::from),
        }
    }

    pub fn decision_duration(&self) -> Duration {
        self.decision_duration.map_or(DAY * 7, |period| period.0)
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let mut secrets = Vec::new();
        for client in self.clients.values() {
            secrets.extend(&client.passwords);
            secrets.extend(&client.tokens);
        }
        if let Some(webhook) = &self.webhook {
            secrets.push(&webhook.secret);
        }
        secrets.extend(self.dns.iter().flat_map(dns::Settings::secrets));
        secrets.into_iter()
    }

    /// Returns the files that the daemon watches, so that it reloads the server when they change.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let mut files = Vec::new();
        for secret in self.secrets() {
            if let Secret::File(path) = secret {
                files.push(path.clone());
            }
        }
        if let Some(tls) = &self.tls {
            files.push(tls.cert_file.0.clone());
            files.push(tls.key_file.0.clone());
        }
        files.into_iter()
    }
}
