//! Authenticates requests, either with the API key or with a bearer token minted from the key.

use std::time::Duration;

use anyhow::Context;
use headers::{Authorization, HeaderMapExt};
use reqwest::header::{self, HeaderMap};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;

use super::error::ErrorBody;
use super::settings::Auth;
use super::{Api, Error, Key, Result};
use crate::model::{MINUTE, Time};
use crate::sys::net::sensitive;

const TOKEN_PATH: &str = "/api/auth/agent/token";
/// A token is assumed to last this long if the server does not say.
const DEFAULT_TOKEN_LIFETIME: Duration = Duration::from_secs(15 * 60);

#[derive(Clone)]
pub struct Token {
    pub secret: SecretString,
    /// The digest of the key that the token was minted from.
    key_digest: String,
    minted_at: Time,
    renew_at: Time,
}

impl Token {
    fn parse(json: &str, key: &Key, minted_at: Time) -> anyhow::Result<Self> {
        #[derive(Deserialize)]
        struct TokenReply {
            access_token: String,
            expires_in: Option<u64>,
        }
        // The parser's error is dropped because it could quote the token.
        let reply: TokenReply = serde_json::from_str(json)
            .ok()
            .context("the reply to minting a token holds no `access_token`")?;
        let lifetime = reply.expires_in.map_or(DEFAULT_TOKEN_LIFETIME, Duration::from_secs);
        let margin = MINUTE.min(lifetime / 2);
        Ok(Self {
            secret: reply.access_token.into(),
            key_digest: key.digest.clone(),
            minted_at,
            renew_at: minted_at + (lifetime - margin),
        })
    }

    fn is_usable(&self, key: &Key, now: Time) -> bool {
        self.key_digest == key.digest && (self.minted_at..self.renew_at).contains(&now)
    }
}

/// Returns the `X-API-Key` header, marked sensitive so that debug output hides the key.
pub fn key_header(key: &Key) -> anyhow::Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    headers.insert("x-api-key", sensitive("", &key.secret)?);
    Ok(headers)
}

/// Returns the `Authorization` header, which the `headers` crate marks sensitive.
pub fn bearer_header(token: &SecretString) -> anyhow::Result<HeaderMap> {
    let authorization = Authorization::bearer(token.expose_secret())
        .ok()
        .context("a credential holds characters that a header cannot")?;
    let mut headers = HeaderMap::new();
    headers.typed_insert(authorization);
    Ok(headers)
}

impl Api {
    /// Returns the header that authenticates a call. This mints a token if one is needed.
    pub(super) async fn credential_header(&self, key: &Key) -> Result<HeaderMap> {
        match self.settings().auth {
            Auth::Key => Ok(key_header(key)?),
            Auth::Bearer => Ok(bearer_header(&self.current_token(key).await?.secret)?),
        }
    }

    /// Makes the next call mint a new token.
    pub(super) async fn discard_token(&self) {
        *self.shared.token.lock().await = None;
    }

    async fn current_token(&self, key: &Key) -> Result<Token> {
        // The lock is held while minting, so that concurrent calls share one new token.
        let mut cached = self.shared.token.lock().await;
        if let Some(token) = cached.as_ref()
            && token.is_usable(key, self.shared.meter.clock.now())
        {
            return Ok(token.clone());
        }
        let token = self.mint_token(key).await?;
        *cached = Some(token.clone());
        Ok(token)
    }

    /// Mints a token with the scopes that the sources need, leaving out any scope that the key lacks.
    /// Insisting on such a scope would fail every source, and not only the source that needs the scope.
    async fn mint_token(&self, key: &Key) -> Result<Token> {
        let mut scopes = self.shared.scopes.clone();
        let (account, _) = self.account_and_credits().await?;
        if let Some(granted) = &account.scopes {
            scopes.retain(|scope| granted.iter().any(|name| name == scope));
        }
        loop {
            let body = if scopes.is_empty() { json!({}) } else { json!({ "scopes": scopes }) };
            let builder = self.shared.http.post(self.settings().auth_url(TOKEN_PATH));
            let builder = builder
                .headers(key_header(key)?)
                .header(header::CONTENT_TYPE, "application/json")
                .body(body.to_string());
            let minted_at = self.shared.meter.clock.now();
            let reply = self.fetch_unmetered(builder).await.context("cannot mint a token")?;
            if reply.status.is_success() {
                return Ok(Token::parse(&reply.body.small_text(), key, minted_at)?);
            }

            let missing_scope = ErrorBody::parse(&reply.body.small_text()).required_scope;
            let position = scopes.iter().position(|scope| Some(*scope) == missing_scope.as_deref());
            // The last scope must stay, because a request for no scopes is a request for all of them.
            if let Some(position) = position
                && scopes.len() > 1
            {
                scopes.remove(position);
            } else {
                let body = ErrorBody::redacted(&reply, key, None);
                return Err(Error::from_reply("minting a token", reply.status, &body, key));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_marked_sensitive() {
        let key = Key { secret: "key".into(), digest: String::new(), location: String::new() };
        let with_key = key_header(&key).unwrap();
        assert_eq!(with_key["x-api-key"], "key");
        assert!(with_key["x-api-key"].is_sensitive());

        let with_token = bearer_header(&"token".into()).unwrap();
        assert_eq!(with_token["authorization"], "Bearer token");
        assert!(with_token["authorization"].is_sensitive());
    }
}
