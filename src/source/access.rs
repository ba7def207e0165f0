//! The keys with which a source reaches its own publisher, and the clients that are made from them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use base64::Engine;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use url::Url;

use crate::api;
use crate::fetch::{Client, ClientSettings, ReplyLimits};
use crate::model::Period;
use crate::settings::{Check, HttpUrl, InvalidKey, Secret, Size, require};
use crate::sys::net::{self, Tls};

const PLAIN_HTTP_ERROR: &str =
    "over plain http anyone on the way could change the feed; use https, or set `allow_http = true`";
/// A part of a secret URL that is at least this long may be a key.
const MIN_KEY_BYTES: usize = 8;
/// Removing anything shorter would garble ordinary words.
const MIN_SECRET_BYTES: usize = 4;
const REDACTED: &str = "[redacted]";

#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Access {
    /// Extra headers, each a secret.
    headers: BTreeMap<String, Secret>,
    /// The user name for Basic authentication.
    username: Option<String>,
    /// The password, as a secret.
    password: Option<Secret>,
    /// A bearer token, as a secret.
    token: Option<Secret>,
    /// The [TLS settings](#tls).
    #[cfg_attr(test, schemars(extend("x-default" = "`api.tls`")))]
    tls: Option<Tls>,
    /// A proxy's URL, as a secret.
    #[cfg_attr(test, schemars(extend("x-default" = "`api.proxy`")))]
    proxy: Option<Secret>,
    /// Allows plain http beyond loopback.
    allow_http: bool,
    /// The longest silence on a connection.
    #[cfg_attr(test, schemars(extend("x-default" = "`api.timeout`")))]
    timeout: Option<Period>,
    /// The time limit for a response body.
    #[cfg_attr(test, schemars(extend("x-default" = "`api.max_time`")))]
    max_time: Option<Period>,
    /// The largest reply or local file, after decompression too.
    #[cfg_attr(test, schemars(extend("x-default" = "`api.max_body`")))]
    max_body: Option<Size>,
}

impl Check for Access {
    fn check(&self) -> Result<(), InvalidKey> {
        let is_header_name = |name: &String| HeaderName::try_from(name).is_ok();
        require(self.headers.keys().all(is_header_name), "headers", "one of these is not a header's name")?;
        require(self.username.is_some() || self.password.is_none(), "password", "needs `username`")?;
        require(self.username.is_none() || self.token.is_none(), "token", "cannot be used with `username`")?;
        require(self.timeout != Some(Period::default()), "timeout", "cannot be zero")?;
        require(self.max_time != Some(Period::default()), "max_time", "cannot be zero")
    }
}

impl Access {
    pub const KEYS: [&str; 10] = [
        "headers",
        "username",
        "password",
        "token",
        "tls",
        "proxy",
        "allow_http",
        "timeout",
        "max_time",
        "max_body",
    ];

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.headers.values().chain(&self.password).chain(&self.token).chain(&self.proxy)
    }

    pub fn has_header(&self, name: &str) -> bool {
        self.headers.keys().any(|known| known.eq_ignore_ascii_case(name))
    }

    /// A URL that is kept in a file or a variable is checked when it is read.
    pub fn check_url(&self, url: &Secret) -> Result<(), InvalidKey> {
        let Secret::Inline(text) = url else { return Ok(()) };
        self.parse_url(text).map(drop).map_err(|message| InvalidKey("url", message.into()))
    }

    fn parse_url(&self, text: &SecretString) -> Result<HttpUrl, &'static str> {
        let url = HttpUrl::try_from(text.expose_secret().to_owned())?;
        if url.is_unencrypted_remote() && !self.allow_http { Err(PLAIN_HTTP_ERROR) } else { Ok(url) }
    }
}

/// Returns the host of a URL that may be a secret. This blocks.
pub fn host_of(url: &Secret) -> Option<String> {
    Some(HttpUrl::try_from(url.read_blocking().ok()?.expose_secret().to_owned()).ok()?.host())
}

/// Makes the clients for one poll. It remembers the secrets that they send, because a server may quote one.
pub struct Fetcher {
    /// A source falls back on these settings.
    api: Option<api::Settings>,
    folder: PathBuf,
    secrets: Vec<SecretString>,
}

impl Fetcher {
    /// `folder` is for scratch files.
    pub fn new(api: Option<&api::Settings>, folder: &Path) -> Self {
        Self { api: api.cloned(), folder: folder.into(), secrets: Vec::new() }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn site_url(&self, path: &str) -> Result<Url> {
        Ok(self.api.as_ref().context("this source needs an `[api]` table")?.site_url(path))
    }

    /// Removes the secrets from text that a server may have written.
    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in self.secrets.iter().map(ExposeSecret::expose_secret) {
            text = text.replace(secret, REDACTED);
            // A quotation may have been shortened in the middle of a secret.
            if text.contains('…') {
                for (length, _) in
                    secret.char_indices().rev().filter(|(length, _)| *length >= MIN_SECRET_BYTES)
                {
                    text = text.replace(&format!("{}…", &secret[..length]), REDACTED);
                }
            }
        }
        text
    }

    pub async fn read_secret(&mut self, secret: &Secret) -> Result<SecretString> {
        let text = secret.read().await?;
        // Of `Bearer KEY`, a server would quote only the key. It may quote that as a URL has it.
        let key = text.expose_secret().rsplit(' ').next().unwrap_or_default();
        let encoded: String = url::form_urlencoded::byte_serialize(key.as_bytes()).collect();
        let forms = [text.expose_secret(), key, &encoded];
        self.secrets.extend(forms.into_iter().filter(|form| form.len() >= MIN_SECRET_BYTES).map(Into::into));
        Ok(text)
    }

    pub async fn read_url(&mut self, access: &Access, secret: &Secret) -> Result<HttpUrl> {
        let url =
            access.parse_url(&secret.read().await?).map_err(|message| anyhow!("{secret}: {message}"))?;
        if !matches!(secret, Secret::Inline(_)) {
            let parts =
                url.0[url::Position::BeforePath..].split(['/', '?', '&', '=']).chain(url.0.password());
            self.secrets.extend(parts.filter(|part| part.len() >= MIN_KEY_BYTES).map(Into::into));
        }
        Ok(url)
    }

    pub fn limits(&self, access: &Access) -> ReplyLimits {
        let default = self.api.as_ref().map(api::Settings::reply_limits).unwrap_or_default();
        ReplyLimits {
            idle_timeout: access.timeout.map_or(default.idle_timeout, |period| period.0),
            max_time: access.max_time.map_or(default.max_time, |period| period.0),
            max_bytes: access.max_body.map_or(default.max_bytes, |size| size.0),
        }
    }

    /// Makes a client that sends its credentials to the origin of `url`.
    pub async fn client(&mut self, access: &Access, url: &Url) -> Result<Client> {
        let api_proxy = self.api.as_ref().and_then(|api| api.proxy.clone());
        let proxy = match access.proxy.as_ref().or(api_proxy.as_ref()) {
            Some(proxy) => Some(net::proxy(&proxy.read().await?, "proxy")?),
            None => None,
        };
        Ok(Client::new(ClientSettings {
            origin: url.origin(),
            credentials: self.credentials(access).await?,
            headers: HeaderMap::new(),
            tls: access.tls.clone().unwrap_or_else(|| self.api_tls(url)),
            proxy,
            limits: self.limits(access),
            folder: self.folder.clone(),
        }))
    }

    /// Has the client send a secret in this header too.
    pub async fn add_credential(&mut self, client: &mut Client, header: &str, secret: &Secret) -> Result<()> {
        let value = net::sensitive("", &self.read_secret(secret).await?)?;
        client.settings.credentials.insert(HeaderName::try_from(header)?, value);
        Ok(())
    }

    /// The service's pin would make every other server untrusted.
    fn api_tls(&self, url: &Url) -> Tls {
        let Some(api) = &self.api else { return Tls::default() };
        let is_the_service = url.origin() == api.base_url.0.origin();
        Tls { pin_sha256: api.tls.pin_sha256.filter(|_| is_the_service), ..api.tls.clone() }
    }

    async fn credentials(&mut self, access: &Access) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        if let Some(username) = &access.username {
            ensure!(!username.contains(':'), "`username` cannot hold a colon");
            let password = match &access.password {
                Some(password) => self.read_secret(password).await?,
                None => SecretString::default(),
            };
            let pair = format!("{username}:{}", password.expose_secret());
            let encoded: SecretString = base64::engine::general_purpose::STANDARD.encode(pair).into();
            headers.insert(AUTHORIZATION, net::sensitive("Basic ", &encoded)?);
            self.secrets.push(encoded);
        }
        if let Some(token) = &access.token {
            headers.insert(AUTHORIZATION, net::sensitive("Bearer ", &self.read_secret(token).await?)?);
        }
        for (name, secret) in &access.headers {
            headers
                .insert(HeaderName::try_from(name)?, net::sensitive("", &self.read_secret(secret).await?)?);
        }
        Ok(headers)
    }
}
