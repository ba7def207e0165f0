//! Defines and validates the `[server]` table of the config.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::Deserialize;

use crate::model::{Period, parse_network};
use crate::settings::{Check, FilePath, InvalidKey, Secret, require};

/// The key `collections` is parsed elsewhere, since each collection becomes a sink.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub listen: SocketAddr,
    pub tls: Option<Identity>,
    #[serde(default)]
    pub public: bool,
    #[serde(default)]
    pub protect_metrics: bool,
    #[serde(default)]
    pub allow_from: Vec<Network>,
    #[serde(default)]
    pub clients: BTreeMap<String, Client>,
    pub webhook: Option<Webhook>,
    pub max_connections: Option<NonZeroUsize>,
}

/// The server's TLS certificate and private key.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub cert_file: FilePath,
    pub key_file: FilePath,
}

/// A client's credentials and permissions.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    /// The default is the client's name in the config.
    pub username: Option<String>,
    #[serde(default)]
    pub passwords: Vec<Secret>,
    #[serde(default)]
    pub tokens: Vec<Secret>,
    /// If `lists` or `collections` is set, the client may read only what those two keys name.
    pub lists: Option<Vec<String>>,
    pub collections: Option<Vec<String>>,
    #[serde(default)]
    pub allow_from: Vec<Network>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    pub secret: Secret,
    pub header: Option<String>,
    pub min_interval: Option<Period>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Network(pub IpNet);

impl TryFrom<String> for Network {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        parse_network(&text).map(Self).ok_or("expected an address or a CIDR range")
    }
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
