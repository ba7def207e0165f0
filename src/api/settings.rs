//! The `[api]` table.

use anyhow::Context;
use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;

use crate::fetch::Bounds;
use crate::model::Period;
use crate::schedule::Limits;
use crate::settings::{Check, FilePath, HttpUrl, InvalidKey, Secret, Size, credential_path, require};
use crate::sys::net::{self, Tls};

const KEY_VARIABLE: &str = "IOCSYNC_API_KEY";
const KEY_CREDENTIAL: &str = "api-key";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub base_url: HttpUrl,
    site_url: Option<HttpUrl>,
    auth_url: Option<HttpUrl>,
    #[serde(default)]
    allow_http: bool,
    pub key_file: Option<FilePath>,
    #[serde(default)]
    pub auth: Auth,
    pub proxy: Option<Secret>,
    #[serde(default)]
    pub tls: Tls,
    timeout: Option<Period>,
    max_time: Option<Period>,
    max_body: Option<Size>,
    credit_share: Option<f64>,
    daily_credits: Option<u32>,
    #[serde(default)]
    pack_credits_per_day: u32,
    /// The key, once it has been read ahead of giving up root.
    #[serde(skip)]
    pub pinned_key: Option<Secret>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    #[default]
    Key,
    Bearer,
}

impl Check for Settings {
    fn check(&self) -> Result<(), InvalidKey> {
        for (key, url) in [
            ("base_url", Some(&self.base_url)),
            ("site_url", self.site_url.as_ref()),
            ("auth_url", self.auth_url.as_ref()),
        ] {
            let Some(url) = url else { continue };
            require(
                self.allow_http || !url.is_exposed(),
                key,
                "plain http would expose the key; use https, or set `allow_http = true`",
            )?;
            let bare = url.0.username().is_empty() && url.0.password().is_none() && url.0.query().is_none();
            require(bare, key, "takes no user name or query; the key goes in `key_file`")?;
        }
        let share = self.limits().share;
        require(
            share > 0.0 && share <= 1.0,
            "credit_share",
            "expected a fraction above 0 and up to 1, such as 0.5",
        )?;
        require(!self.bounds().silence.is_zero(), "timeout", "cannot be zero")?;
        require(!self.bounds().total.is_zero(), "max_time", "cannot be zero")
    }
}

impl Settings {
    /// Where the key is kept, if anywhere.
    pub fn key(&self) -> Option<Secret> {
        if self.pinned_key.is_some() {
            return self.pinned_key.clone();
        }
        if std::env::var_os(KEY_VARIABLE).is_some_and(|key| !key.is_empty()) {
            return Some(Secret::Variable(KEY_VARIABLE.into()));
        }
        // The file may be the credential's source, which only root can read.
        let credential = credential_path(KEY_CREDENTIAL).map(|_| Secret::Credential(KEY_CREDENTIAL.into()));
        credential.or_else(|| Some(Secret::File(self.key_file.clone()?.0)))
    }

    pub fn use_key_directly(&mut self) {
        self.auth = Auth::Key;
    }

    pub fn site_url(&self, path: &str) -> Url {
        self.root(self.site_url.as_ref(), path)
    }

    pub fn auth_url(&self, path: &str) -> Url {
        self.root(self.auth_url.as_ref(), path)
    }

    fn root(&self, named: Option<&HttpUrl>, path: &str) -> Url {
        let mut origin = self.base_url.clone();
        origin.0.set_path("");
        named.unwrap_or(&origin).below(path)
    }

    pub fn hosts(&self) -> Vec<String> {
        [Some(&self.base_url), self.site_url.as_ref(), self.auth_url.as_ref()]
            .into_iter()
            .flatten()
            .map(HttpUrl::host)
            .collect()
    }

    pub fn bounds(&self) -> Bounds {
        let default = Bounds::default();
        Bounds {
            silence: self.timeout.map_or(default.silence, |period| period.0),
            total: self.max_time.map_or(default.total, |period| period.0),
            bytes: self.max_body.map_or(default.bytes, |size| size.0),
        }
    }

    pub fn limits(&self) -> Limits {
        Limits {
            share: self.credit_share.unwrap_or(1.0),
            daily_credits: self.daily_credits,
            pack_credits: self.pack_credits_per_day,
        }
    }
}

/// A client for `url` with the trust, proxy and time limit of `[api]`. This may block.
pub fn http_client(url: &Url, settings: Option<&Settings>) -> anyhow::Result<reqwest::Client> {
    let tls = settings.map(|settings| settings.tls.clone()).unwrap_or_default();
    let mut builder =
        net::http_client(url, &tls, settings.map(Settings::bounds).unwrap_or_default().silence)?;
    if let Some(proxy) = settings.and_then(|settings| settings.proxy.as_ref()) {
        // The error would quote the URL, with any password in it.
        let proxy = reqwest::Proxy::all(proxy.read_blocking()?.expose_secret())
            .ok()
            .context("`api.proxy` is not a URL")?;
        builder = builder.proxy(proxy);
    }
    Ok(builder.build()?)
}
