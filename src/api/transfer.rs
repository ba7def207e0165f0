//! One exchange over HTTP, with no credentials, credits or retries.

use anyhow::{Context, anyhow};
use reqwest::header;
use secrecy::ExposeSecret;
use url::Url;

use super::settings::Bounds;
use super::{Body, Reply, Settings, Validators};
use crate::sys::net;

pub enum Trouble {
    /// Nothing was sent, so nothing was charged.
    Unreachable(String),
    Broken(anyhow::Error),
}

pub async fn send(
    mut builder: reqwest::RequestBuilder,
    validators: &Validators,
    bounds: Bounds,
) -> Result<reqwest::Response, Trouble> {
    for (name, value) in
        [(header::IF_NONE_MATCH, &validators.etag), (header::IF_MODIFIED_SINCE, &validators.last_modified)]
    {
        if let Some(value) = value {
            builder = builder.header(name, value);
        }
    }
    builder.send().await.map_err(|error| match error.is_connect() {
        true => Trouble::Unreachable(net::describe(error, bounds.silence)),
        false => Trouble::Broken(anyhow!(net::describe(error, bounds.silence))),
    })
}

/// One request outside the budget.
pub async fn fetch(
    builder: reqwest::RequestBuilder,
    validators: &Validators,
    bounds: Bounds,
    folder: &std::path::Path,
) -> anyhow::Result<Reply> {
    let response = send(builder, validators, bounds).await.map_err(|trouble| match trouble {
        Trouble::Unreachable(cause) => anyhow!("cannot connect: {cause}"),
        Trouble::Broken(error) => error,
    })?;
    let (status, headers) = (response.status(), response.headers().clone());
    Ok(Reply { status, headers, body: Body::receive(response, bounds, folder).await?, cost: 0 })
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
