//! Decides whether a request may read a resource, from the peer's address and the request's credential.

use std::net::IpAddr;
use std::time::Instant;

use anyhow::Result;
use aws_lc_rs::constant_time;
use aws_lc_rs::digest::{self, Digest};
use axum::http::{HeaderMap, StatusCode};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use secrecy::ExposeSecret;

use super::settings::{Client, Settings};
use super::{HttpError, Shared};
use crate::model::Clearance;
use crate::settings::allows_address;

const UNAUTHORIZED: HttpError = HttpError::new(StatusCode::UNAUTHORIZED, "a valid credential is needed");
const FORBIDDEN: HttpError = HttpError::new(StatusCode::FORBIDDEN, "the [server] settings do not allow this");

const TOO_MANY_GUESSES: HttpError = HttpError::new(
    StatusCode::TOO_MANY_REQUESTS,
    "this address has guessed wrong too often; try again in a minute",
);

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

/// The password or the token of a request.
#[derive(Clone)]
pub struct Presented {
    /// A token has none.
    user: Option<String>,
    digest: Digest,
}

impl Presented {
    pub fn password(user: &str, password: &str) -> Self {
        Self { user: Some(user.into()), digest: basic_digest(user, password) }
    }

    fn of(headers: &HeaderMap) -> Option<Self> {
        if let Some(basic) = headers.typed_get::<Authorization<Basic>>() {
            return Some(Self::password(basic.username(), basic.password()));
        }
        let digest = match super::header_text(headers, "x-api-key") {
            Some(token) => bearer_digest(token),
            None => bearer_digest(headers.typed_get::<Authorization<Bearer>>()?.token()),
        };
        Some(Self { user: None, digest })
    }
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
        shared: &Shared,
    ) -> Result<Option<&str>, HttpError> {
        let clients = &self.settings.clients;
        if !allows_address(&self.settings.allow_from, peer) {
            shared.http_gate.count_refused_address(peer);
            return Err(FORBIDDEN);
        }
        let authenticated = match Presented::of(headers) {
            Some(presented) => self.authenticate(peer, &presented, shared)?,
            None => Vec::new(),
        };
        let client = self.first_admitted(&authenticated, peer, resource);
        if client.is_some() || self.allows_anonymous(resource) {
            return Ok(client);
        }
        // Asking for a credential helps only if the request had no valid credential and the config has some.
        if authenticated.is_empty() && !clients.is_empty() { Err(UNAUTHORIZED) } else { Err(FORBIDDEN) }
    }

    /// Returns the names of the clients that have the credential. Fails if the peer has guessed too often.
    pub fn authenticate(
        &self,
        peer: IpAddr,
        presented: &Presented,
        shared: &Shared,
    ) -> Result<Vec<&str>, HttpError> {
        let names = self.clients_with(presented);
        if self.credentials.is_empty() {
            return Ok(names);
        }
        let mut users =
            self.settings.clients.iter().map(|(name, client)| client.username.as_ref().unwrap_or(name));
        let guessed = match &presented.user {
            Some(user) if users.any(|known| known == user) => user,
            Some(_) => "an unknown user",
            None => "a token",
        };
        if !shared.throttle.admit(peer, guessed, presented.digest.as_ref(), !names.is_empty(), Instant::now())
        {
            shared.http_gate.count_refused_key(peer, "it has guessed wrong too often");
            return Err(TOO_MANY_GUESSES);
        }
        if names.is_empty() {
            shared.http_gate.count_refused_key(peer, "its password or token is wrong");
        }
        Ok(names)
    }

    /// Returns the first of these clients that may read `resource` from this address.
    pub fn first_admitted<'a>(
        &self,
        names: &[&'a str],
        peer: IpAddr,
        resource: Resource<'_>,
    ) -> Option<&'a str> {
        names.iter().copied().find(|name| {
            let client = &self.settings.clients[*name];
            client.may_read(resource) && allows_address(&client.allow_from, peer)
        })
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

    /// Returns the names of the clients that have the credential. Every known credential is compared, each
    /// in constant time, so the time taken does not reveal which of them matched.
    pub fn clients_with(&self, presented: &Presented) -> Vec<&str> {
        let mut names = Vec::new();
        for credential in &self.credentials {
            if constant_time::verify_slices_are_equal(credential.digest.as_ref(), presented.digest.as_ref())
                .is_ok()
            {
                names.push(credential.client_name.as_str());
            }
        }
        names
    }
}

impl Client {
    pub(super) fn may_read(&self, resource: Resource<'_>) -> bool {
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
        Presented::of(&headers).is_some_and(|presented| presented.digest.as_ref() == expected.as_ref())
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
