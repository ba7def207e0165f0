//! Defines and validates the `[server]` table of the config.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use serde::Deserialize;

use crate::model::Period;
use crate::settings::{Check, FilePath, InvalidKey, Network, Secret, require};

/// The key `collections` is parsed elsewhere, since each collection becomes a sink.
#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The server listens on this address and port.
    pub listen: SocketAddr,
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
    /// These [tables](#serverclientsname) hold the credentials of each client, by name.
    #[serde(default)]
    pub clients: BTreeMap<String, Client>,
    /// This [table](#serverwebhook) lets the service's webhook trigger polls.
    pub webhook: Option<Webhook>,
    /// The server keeps at most this many connections, and closes any more at once.
    #[cfg_attr(test, schemars(extend("default" = 512)))]
    pub max_connections: Option<NonZeroUsize>,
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
    /// These secrets are the client's bearer tokens.
    #[serde(default)]
    pub tokens: Vec<Secret>,
    /// The client may read these lists. If `lists` or `collections` is set, the client may read only what those two
    /// keys name.
    pub lists: Option<Vec<String>>,
    /// The client may read these TAXII collections.
    pub collections: Option<Vec<String>>,
    /// The client must connect from these address ranges.
    #[serde(default)]
    #[cfg_attr(test, schemars(with = "Vec<String>"))]
    #[cfg_attr(test, schemars(extend("x-default" = "any")))]
    pub allow_from: Vec<Network>,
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
        for (name, client) in &self.clients {
            let has_credential = !client.passwords.is_empty() || !client.tokens.is_empty();
            require(has_credential, "clients", format!("`{name}` needs `passwords` or `tokens`"))?;
        }
        require(
            !self.protect_metrics || !self.clients.is_empty(),
            "protect_metrics",
            "needs a credential under `clients`",
        )
    }
}

impl Settings {
    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let mut secrets = Vec::new();
        for client in self.clients.values() {
            secrets.extend(&client.passwords);
            secrets.extend(&client.tokens);
        }
        if let Some(webhook) = &self.webhook {
            secrets.push(&webhook.secret);
        }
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
