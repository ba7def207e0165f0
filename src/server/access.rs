//! Decides whether a request may read a resource, from the peer's address and the request's credential.

use std::net::IpAddr;

use anyhow::Result;
use aws_lc_rs::constant_time;
use aws_lc_rs::digest::{self, Digest};
use axum::http::{HeaderMap, StatusCode};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use secrecy::ExposeSecret;

use super::HttpError;
use super::listener::Gate;
use super::settings::{Client, Settings};
use crate::model::Clearance;
use crate::settings::allows_address;

const UNAUTHORIZED: HttpError = HttpError::new(StatusCode::UNAUTHORIZED, "a valid credential is needed");
const FORBIDDEN: HttpError = HttpError::new(StatusCode::FORBIDDEN, "the [server] settings do not allow this");

#[derive(Clone, Copy, Debug)]
pub enum Resource<'a> {
    Metrics,
    /// The console, and the same answers as JSON.
    Console,
    /// The stream of CrowdSec decisions. It needs a credential, since the server stores a position for each client.
    Decisions,
    List(&'a str),
    /// TAXII's discovery document, API root and index of collections.
    TaxiiIndex,
    Collection(&'a str),
}

pub struct AccessControl {
    settings: Settings,
    credentials: Vec<Credential>,
}

/// One password or token of a client.
struct Credential {
    client_name: String,
    /// Digests all have the same length, so comparing them does not reveal the length of a secret.
    digest: Digest,
}

impl AccessControl {
    /// Reads every client's passwords and tokens. This blocks.
    pub fn load(settings: &Settings) -> Result<Self> {
        let mut credentials = Vec::new();
        for (name, client) in &settings.clients {
            let username = client.username.as_ref().unwrap_or(name);
            for password in &client.passwords {
                let digest = basic_digest(username, password.read_blocking()?.expose_secret());
                credentials.push(Credential { client_name: name.clone(), digest });
            }
            for token in &client.tokens {
                let digest = bearer_digest(token.read_blocking()?.expose_secret());
                credentials.push(Credential { client_name: name.clone(), digest });
            }
        }
        Ok(Self { settings: settings.clone(), credentials })
    }

    /// Fails unless the request may read `resource`. Returns the client's name if a credential admitted the request.
    pub fn authorize(
        &self,
        peer: IpAddr,
        headers: &HeaderMap,
        resource: Resource<'_>,
        gate: &Gate,
    ) -> Result<Option<&str>, HttpError> {
        let clients = &self.settings.clients;
        if !allows_address(&self.settings.allow_from, peer) {
            gate.count_refused_address(peer);
            return Err(FORBIDDEN);
        }
        let authenticated = self.authenticate(headers);
        for name in &authenticated {
            let client = &clients[*name];
            if client.may_read(resource) && allows_address(&client.allow_from, peer) {
                return Ok(Some(name));
            }
        }
        if self.allows_anonymous(resource) {
            return Ok(None);
        }
        if authenticated.is_empty() && presented_digest(headers).is_some() {
            gate.count_refused_key(peer, "its password or token is wrong");
        }
        // Asking for a credential helps only if the request had no valid credential and the config has some.
        if authenticated.is_empty() && !clients.is_empty() { Err(UNAUTHORIZED) } else { Err(FORBIDDEN) }
    }

    fn allows_anonymous(&self, resource: Resource<'_>) -> bool {
        match resource {
            Resource::Metrics => !self.settings.protect_metrics,
            Resource::Decisions => false,
            _ => self.settings.is_open(),
        }
    }

    /// Returns what a client, or a request without a credential, may see.
    pub fn clearance(&self, client: Option<&str>) -> Clearance {
        let client = client.and_then(|name| self.settings.clients.get(name));
        Clearance {
            sees_marked: client.is_some(),
            customers: Some(client.map(|it| it.customers.clone()).unwrap_or_default()),
        }
    }

    /// Returns the reply to a request without a credential for something that needs one.
    pub fn needs_credential(&self) -> HttpError {
        const MESSAGE: &str = "this holds data that is not public, so it needs the credential of a client";
        HttpError::new(
            if self.settings.clients.is_empty() { StatusCode::FORBIDDEN } else { StatusCode::UNAUTHORIZED },
            MESSAGE,
        )
    }

    /// Returns the names of the clients that have the request's credential. Every known credential is compared, each
    /// in constant time, so the time taken does not reveal which of them matched.
    fn authenticate(&self, headers: &HeaderMap) -> Vec<&str> {
        let Some(presented) = presented_digest(headers) else { return Vec::new() };
        let mut names = Vec::new();
        for credential in &self.credentials {
            if constant_time::verify_slices_are_equal(credential.digest.as_ref(), presented.as_ref()).is_ok()
            {
                names.push(credential.client_name.as_str());
            }
        }
        names
    }
}

impl Client {
    fn may_read(&self, resource: Resource<'_>) -> bool {
        let is_unrestricted = self.lists.is_none() && self.collections.is_none();
        if is_unrestricted {
            return true;
        }
        let lists = self.lists.as_deref().unwrap_or_default();
        let collections = self.collections.as_deref().unwrap_or_default();
        match resource {
            Resource::List(name) => lists.iter().any(|allowed| allowed == name),
            Resource::Collection(name) => collections.iter().any(|allowed| allowed == name),
            Resource::Decisions => !lists.is_empty(),
            Resource::TaxiiIndex => !collections.is_empty(),
            Resource::Metrics | Resource::Console => false,
        }
    }
}

/// Returns the digest of the request's password or token.
fn presented_digest(headers: &HeaderMap) -> Option<Digest> {
    if let Some(basic) = headers.typed_get::<Authorization<Basic>>() {
        return Some(basic_digest(basic.username(), basic.password()));
    }
    if let Some(token) = super::header_text(headers, "x-api-key") {
        return Some(bearer_digest(token));
    }
    let bearer = headers.typed_get::<Authorization<Bearer>>()?;
    Some(bearer_digest(bearer.token()))
}

/// The scheme is part of the digest, so a password is never accepted as a token.
fn basic_digest(username: &str, password: &str) -> Digest {
    digest::digest(&digest::SHA256, format!("basic {username}:{password}").as_bytes())
}

fn bearer_digest(token: &str) -> Digest {
    digest::digest(&digest::SHA256, format!("bearer {token}").as_bytes())
}

#[cfg(test)]
mod tests {
    use axum::http::header;

    use super::*;

    fn presents(authorization: &str, expected: Digest) -> bool {
        let mut headers = HeaderMap::new();
        headers.insert(header::AUTHORIZATION, authorization.parse().unwrap());
        presented_digest(&headers).is_some_and(|digest| digest.as_ref() == expected.as_ref())
    }

    #[test]
    fn the_case_of_the_scheme_does_not_matter() {
        for authorization in ["Basic Znc6b2xk", "basic Znc6b2xk", "BASIC  Znc6b2xk"] {
            assert!(presents(authorization, basic_digest("fw", "old")), "{authorization}");
        }
        for authorization in ["Bearer abc", "bearer abc", "BEARER  abc"] {
            assert!(presents(authorization, bearer_digest("abc")), "{authorization}");
        }
    }

    #[test]
    fn a_password_is_not_a_token() {
        assert!(!presents("Bearer fw:old", basic_digest("fw", "old")));
        assert!(!presents("Basic Znc6b2xk", bearer_digest("fw:old")));
    }
}
