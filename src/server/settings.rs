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
    /// The HTTP server listens on this address and port. The key may be left out if there is a `dns` table.
    pub listen: Option<SocketAddr>,
    /// This [table](#servertls) turns on TLS. Its files are read again when they change.
    pub tls: Option<Identity>,
    /// The server asks for no credential.
    #[serde(default)]
    pub public: bool,
    /// The server asks for a credential on `/metrics` too.
    #[serde(default)]
    pub protect_metrics: bool,
    /// Clients must connect from these address ranges.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    #[cfg_attr(test, schemars(extend("x-default" = "any")))]
    pub allow_from: Vec<Network>,
    /// Without TLS or a credential, the console answers only if it is called by an IP address, `localhost`, this
    /// machine's name or one of these names.
    #[serde(default)]
    pub host_names: Vec<String>,
    /// These [tables](#serverclientsname) hold the credentials of each client, by name.
    #[serde(default)]
    pub clients: BTreeMap<String, Client>,
    /// This [table](#serverwebhook) lets the service's webhook trigger polls.
    pub webhook: Option<Webhook>,
    /// The server keeps at most this many connections. For a new one, it closes the one that has been idle longest.
    #[cfg_attr(test, schemars(extend("default" = DEFAULT_LIMITS.total)))]
    max_connections: Option<NonZeroUsize>,
    /// One address may have this many connections. Raise it behind a proxy.
    #[cfg_attr(test, schemars(extend("default" = DEFAULT_LIMITS.per_address)))]
    max_connections_per_address: Option<NonZeroUsize>,
    /// A CrowdSec bouncer keeps a decision for this long. The server renews each one halfway.
    #[cfg_attr(test, schemars(extend("default" = "7d")))]
    decision_duration: Option<Period>,
    /// This [table](#serverdns) serves the `rpz` lists by zone transfer.
    pub dns: Option<dns::Settings>,
}

/// The server's TLS certificate and private key.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Identity {
    /// This PEM file holds the server's certificate.
    pub cert_file: FilePath,
    /// This PEM file holds the certificate's private key.
    pub key_file: FilePath,
}

/// A client's credentials and permissions.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// The client gives this user name in Basic authentication.
    #[cfg_attr(test, schemars(extend("x-default" = "the client's name")))]
    pub username: Option<String>,
    /// These secrets are the client's passwords. Several allow rotation.
    #[serde(default)]
    pub passwords: Vec<Secret>,
    /// These secrets are the client's tokens. A request gives one as a bearer token, or as `X-Api-Key`.
    #[serde(default)]
    pub tokens: Vec<Secret>,
    /// The client may read these lists. If `lists` or `collections` is set, the client may read only what those two
    /// keys name.
    pub lists: Option<Vec<String>>,
    /// The client may read these TAXII collections.
    pub collections: Option<Vec<String>>,
    /// The client may see the records of these managed customers, by id.
    #[serde(default)]
    pub customers: Vec<u64>,
    /// On the [console](console.md#roles), a `viewer` also sees the sightings, the watchlist matches and the audit trail.
    /// An `operator` can make changes too.
    pub role: Option<Role>,
    /// The client must connect from these address ranges.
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
    /// This secret is the key of the HMAC that signs each request.
    pub secret: Secret,
    /// This header carries the signature.
    #[cfg_attr(test, schemars(extend("default" = "X-ThreatCluster-Signature")))]
    pub header: Option<String>,
    /// Polls that the webhook triggers are at least this far apart.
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
