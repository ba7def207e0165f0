//! Defines and checks the config's `[api]` table.

use serde::Deserialize;
use url::Url;

use crate::fetch::ReplyLimits;
use crate::model::Period;
use crate::schedule::Limits;
use crate::settings::{Check, FilePath, HttpUrl, InvalidKey, Secret, Size, credential_path, require};
use crate::sys::net::{self, Tls};

const KEY_VARIABLE: &str = "IOCSYNC_API_KEY";
const KEY_CREDENTIAL: &str = "api-key";

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// The API's root URL.
    pub base_url: HttpUrl,
    /// The root of the keyless feeds.
    #[cfg_attr(test, schemars(extend("x-default" = "the origin of `base_url`")))]
    site_url: Option<HttpUrl>,
    /// The root for minting tokens.
    #[cfg_attr(test, schemars(extend("x-default" = "the origin of `base_url`")))]
    auth_url: Option<HttpUrl>,
    /// Allows plain http beyond loopback.
    #[serde(default)]
    allow_http: bool,
    /// The API key's file, read for each call. `$IOCSYNC_API_KEY`, then the systemd credential `api-key`, take
    /// precedence.
    pub key_file: Option<FilePath>,
    /// With `bearer`, calls carry a minted token with only the scopes that the sources need.
    #[serde(default)]
    pub auth: Auth,
    /// A proxy's URL, as a secret.
    #[cfg_attr(test, schemars(extend("x-default" = "the proxy variables")))]
    pub proxy: Option<Secret>,
    /// The [TLS settings](#tls).
    #[serde(default)]
    pub tls: Tls,
    /// The longest silence on a connection.
    #[cfg_attr(test, schemars(extend("default" = Period(ReplyLimits::default().idle_timeout))))]
    timeout: Option<Period>,
    /// The time limit for a response body.
    #[cfg_attr(test, schemars(extend("default" = Period(ReplyLimits::default().max_time))))]
    max_time: Option<Period>,
    /// The largest feed, after decompression.
    #[cfg_attr(test, schemars(extend("default" = format!("{}MiB", ReplyLimits::default().max_bytes >> 20))))]
    max_body: Option<Size>,
    /// The fraction of the key's daily credits to use.
    #[cfg_attr(test, schemars(range(max = 1), extend("exclusiveMinimum" = 0, "default" = 1.0)))]
    credit_share: Option<f64>,
    /// The most credits to spend a day, and the budget if the server states none.
    daily_credits: Option<u32>,
    /// The purchased credits to spend a day.
    #[serde(default)]
    pack_credits_per_day: u32,
    /// The key, if it was read before the process gave up root.
    #[serde(skip)]
    pub pinned_key: Option<Secret>,
}

/// How calls authenticate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    /// Every call carries the key.
    #[default]
    Key,
    /// Every call carries a short-lived token that is minted from the key.
    Bearer,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Auth);

impl Check for Settings {
    fn check(&self) -> Result<(), InvalidKey> {
        self.check_url("base_url", &self.base_url)?;
        if let Some(url) = &self.site_url {
            self.check_url("site_url", url)?;
        }
        if let Some(url) = &self.auth_url {
            self.check_url("auth_url", url)?;
        }
        let share = self.limits().share;
        require(
            share > 0.0 && share <= 1.0,
            "credit_share",
            "expected a fraction above 0 and up to 1, such as 0.5",
        )?;
        let reply_limits = self.reply_limits();
        require(!reply_limits.idle_timeout.is_zero(), "timeout", "cannot be zero")?;
        require(!reply_limits.max_time.is_zero(), "max_time", "cannot be zero")
    }
}

impl Settings {
    fn check_url(&self, config_key: &'static str, url: &HttpUrl) -> Result<(), InvalidKey> {
        require(
            self.allow_http || !url.is_unencrypted_remote(),
            config_key,
            "plain http would expose the key; use https, or set `allow_http = true`",
        )?;
        let is_bare = url.0.username().is_empty() && url.0.password().is_none() && url.0.query().is_none();
        require(is_bare, config_key, "takes no user name or query; the key goes in `key_file`")
    }

    /// Returns where the API key is kept, or `None` if no key is configured.
    pub fn key(&self) -> Option<Secret> {
        if self.pinned_key.is_some() {
            return self.pinned_key.clone();
        }
        if std::env::var_os(KEY_VARIABLE).is_some_and(|key| !key.is_empty()) {
            return Some(Secret::Variable(KEY_VARIABLE.into()));
        }
        // The systemd credential comes before `key_file`, which may be its source and readable only by root.
        if credential_path(KEY_CREDENTIAL).is_some() {
            return Some(Secret::Credential(KEY_CREDENTIAL.into()));
        }
        self.key_file.clone().map(|path| Secret::File(path.0))
    }

    /// Makes calls carry the key, even if the config asks for bearer tokens.
    pub fn use_key_directly(&mut self) {
        self.auth = Auth::Key;
    }

    /// Returns the URL of `path` on the service's web site.
    pub fn site_url(&self, path: &str) -> Url {
        self.url_below(self.site_url.as_ref(), path)
    }

    /// Returns the URL of `path` on the server that mints tokens.
    pub fn auth_url(&self, path: &str) -> Url {
        self.url_below(self.auth_url.as_ref(), path)
    }

    /// Appends `path` to `root`, which defaults to the origin of `base_url`.
    fn url_below(&self, root: Option<&HttpUrl>, path: &str) -> Url {
        let mut origin = self.base_url.clone();
        origin.0.set_path("");
        root.unwrap_or(&origin).below(path)
    }

    /// Returns the host of every configured URL.
    pub fn hosts(&self) -> Vec<String> {
        let mut hosts = vec![self.base_url.host()];
        if let Some(url) = &self.site_url {
            hosts.push(url.host());
        }
        if let Some(url) = &self.auth_url {
            hosts.push(url.host());
        }
        hosts
    }

    pub fn reply_limits(&self) -> ReplyLimits {
        let default = ReplyLimits::default();
        ReplyLimits {
            idle_timeout: self.timeout.map_or(default.idle_timeout, |period| period.0),
            max_time: self.max_time.map_or(default.max_time, |period| period.0),
            max_bytes: self.max_body.map_or(default.max_bytes, |size| size.0),
        }
    }

    /// Returns the limits on spending credits.
    pub fn limits(&self) -> Limits {
        Limits {
            share: self.credit_share.unwrap_or(1.0),
            daily_credits: self.daily_credits,
            pack_credits: self.pack_credits_per_day,
        }
    }
}

/// Builds an HTTP client for `url` with the TLS settings, proxy and timeout of `[api]`. This may block.
pub fn http_client(url: &Url, settings: &Settings) -> anyhow::Result<reqwest::Client> {
    let mut builder = net::http_client(url, &settings.tls, settings.reply_limits().idle_timeout)?;
    if let Some(proxy) = &settings.proxy {
        builder = builder.proxy(net::proxy(&proxy.read_blocking()?, "api.proxy")?);
    }
    Ok(builder.build()?)
}
