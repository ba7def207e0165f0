//! The `[server]` table.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use ipnet::IpNet;
use serde::Deserialize;

use crate::model::{Period, parse_network};
use crate::settings::{Check, FilePath, InvalidKey, Secret, require};

/// Its `collections` are read apart, since each becomes a sink.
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

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Identity {
    pub cert_file: FilePath,
    pub key_file: FilePath,
}

/// A credential. Its name in the config is its user name, unless it gives one.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub username: Option<String>,
    #[serde(default)]
    pub passwords: Vec<Secret>,
    #[serde(default)]
    pub tokens: Vec<Secret>,
    /// Naming either limits it to what is named.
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
            require(
                client.passwords.len() + client.tokens.len() > 0,
                "clients",
                format!("`{name}` needs `passwords` or `tokens`"),
            )?;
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
        let clients = self.clients.values().flat_map(|client| client.passwords.iter().chain(&client.tokens));
        clients.chain(self.webhook.iter().map(|webhook| &webhook.secret))
    }

    /// The files whose edits it follows.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let secrets = self
            .secrets()
            .filter_map(|secret| if let Secret::File(path) = secret { Some(path.clone()) } else { None });
        secrets.chain(self.tls.iter().flat_map(|tls| [tls.cert_file.0.clone(), tls.key_file.0.clone()]))
    }
}
