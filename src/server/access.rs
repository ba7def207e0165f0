//! Who may have what.

use std::net::IpAddr;

use anyhow::Result;
use aws_lc_rs::{constant_time, digest};
use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use secrecy::ExposeSecret;

use super::settings::{Client, Network, Settings};

#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    Metrics,
    Page,
    List(&'a str),
    /// TAXII's discovery and API root.
    Catalogue,
    Collection(&'a str),
}

pub struct Access {
    settings: Settings,
    /// The digest of each valid `Authorization`, with its client's name. Digests are all of one length.
    credentials: Vec<(digest::Digest, String)>,
}

fn fingerprint(scheme: &str, secret: &[u8]) -> digest::Digest {
    digest::digest(&digest::SHA256, &[scheme.as_bytes(), b" ", secret].concat())
}

fn admits(networks: &[Network], peer: IpAddr) -> bool {
    networks.is_empty() || networks.iter().any(|network| network.0.contains(&peer))
}

impl Client {
    fn may_have(&self, resource: Resource<'_>) -> bool {
        let names =
            |named: &Option<Vec<String>>, name: &str| named.iter().flatten().any(|allowed| allowed == name);
        match resource {
            _ if self.lists.is_none() && self.collections.is_none() => true,
            Resource::List(name) => names(&self.lists, name),
            Resource::Collection(name) => names(&self.collections, name),
            Resource::Catalogue => self.collections.as_ref().is_some_and(|names| !names.is_empty()),
            Resource::Metrics | Resource::Page => false,
        }
    }
}

impl Access {
    /// This blocks.
    pub fn load(settings: &Settings) -> Result<Self> {
        let mut credentials = Vec::new();
        for (name, client) in &settings.clients {
            for password in &client.passwords {
                let pair = format!(
                    "{}:{}",
                    client.username.as_ref().unwrap_or(name),
                    password.read_blocking()?.expose_secret()
                );
                credentials.push((fingerprint("basic", pair.as_bytes()), name.clone()));
            }
            for token in &client.tokens {
                credentials.push((
                    fingerprint("bearer", token.read_blocking()?.expose_secret().as_bytes()),
                    name.clone(),
                ));
            }
        }
        Ok(Self { settings: settings.clone(), credentials })
    }

    /// The name of the client whose credential admits the request, if one was needed.
    pub fn check(
        &self,
        peer: IpAddr,
        headers: &HeaderMap,
        resource: Resource<'_>,
    ) -> Result<Option<&str>, StatusCode> {
        let Settings { listen, public, protect_metrics, allow_from, clients, .. } = &self.settings;
        let open = match resource {
            Resource::Metrics => !protect_metrics,
            _ => *public || clients.is_empty() && (listen.ip().is_loopback() || !allow_from.is_empty()),
        };
        if !admits(allow_from, peer) || !open && clients.is_empty() {
            return Err(StatusCode::FORBIDDEN);
        }
        let presented = self.clients_presenting(headers);
        let admitted = presented
            .iter()
            .find(|name| clients[**name].may_have(resource) && admits(&clients[**name].allow_from, peer));
        match admitted {
            Some(name) => Ok(Some(name)),
            None if open => Ok(None),
            None => Err(if presented.is_empty() { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN }),
        }
    }

    /// Every credential is compared, so the time taken says nothing of which matched.
    fn clients_presenting(&self, headers: &HeaderMap) -> Vec<&str> {
        let authorization = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok());
        let Some((scheme, secret)) = authorization.and_then(|value| value.split_once(' ')) else {
            return Vec::new();
        };
        let (scheme, secret) = (scheme.to_ascii_lowercase(), secret.trim());
        let presented = fingerprint(
            &scheme,
            &if scheme == "basic" {
                BASE64_STANDARD.decode(secret).unwrap_or_default()
            } else {
                secret.into()
            },
        );
        let matches = |known: &digest::Digest| {
            constant_time::verify_slices_are_equal(known.as_ref(), presented.as_ref()).is_ok()
        };
        self.credentials.iter().filter(|(known, _)| matches(known)).map(|(_, name)| name.as_str()).collect()
    }
}
