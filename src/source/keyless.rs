//! Fetches feeds that need no API key. These requests never carry the key, so they may follow redirects.

use url::Url;

use super::Run;
use crate::api;
use crate::fetch::{Body, FinalReply, Reply, Validators, get_following_redirects};
use crate::sys::blocking;
use crate::sys::text::decode;

/// Returns the URL of `path` on the service's web site.
pub fn site_url(run: &Run, path: &str) -> anyhow::Result<Url> {
    Ok(run.api()?.settings().site_url(path))
}

/// GETs `url` with the proxy, TLS settings and limits of `[api]`, and returns the 2xx or 304 reply.
pub async fn fetch(run: &Run, url: Url, validators: &Validators) -> anyhow::Result<Reply> {
    let settings = run.api.as_ref().map(|api| api.settings().clone());
    let limits = settings.as_ref().map(api::Settings::reply_limits).unwrap_or_default();
    let build_client = move |url: &Url| api::http_client(url, settings.as_ref());
    let FinalReply { url, reply } =
        get_following_redirects(url, build_client, validators, limits, run.store.folder()).await?;

    // Only the service's own site is trusted to tell the service's time.
    if let Some(api) = &run.api
        && api.settings().site_url("/").origin() == url.origin()
    {
        api.check_clock(&reply).await?;
    }
    Ok(reply)
}

/// Decodes a whole body as text. This fails if the body exceeds the limits for documents.
pub async fn text(body: Body) -> anyhow::Result<String> {
    blocking(move || Ok(decode(&body.document()?))).await
}
