//! Fetching what needs no key. The key is never sent from here, so redirects may be followed.

use anyhow::{Context, anyhow, ensure};
use url::Url;

use super::Run;
use crate::api;
use crate::fetch::{self, Reply, Validators};
use crate::sys::blocking;

const MOST_REDIRECTS: usize = 5;

pub fn site_url(run: &Run, path: &str) -> anyhow::Result<Url> {
    Ok(run.api()?.settings().site_url(path))
}

/// Messages name only the origin, since the rest of a list's URL may hold a token.
pub async fn fetch(run: &Run, mut url: Url, validators: &Validators) -> anyhow::Result<Reply> {
    let settings = run.api.as_ref().map(|api| api.settings().clone());
    let bounds = settings.as_ref().map(api::Settings::bounds).unwrap_or_default();
    for _ in 0..=MOST_REDIRECTS {
        let (origin, target, settings) = (url.origin().ascii_serialization(), url.clone(), settings.clone());
        let client = blocking(move || api::http_client(&target, settings.as_ref())).await?;
        let reply = fetch::fetch(client.get(url.clone()), validators, bounds, run.store.folder())
            .await
            .context(origin.clone())?;
        if reply.status.is_success() || reply.is_unchanged() {
            if let Some(api) =
                run.api.as_ref().filter(|api| api.settings().site_url("/").origin() == url.origin())
            {
                api.check_clock(&reply).await?;
            }
            return Ok(reply);
        }
        let location = reply.headers.get("location").filter(|_| reply.status.is_redirection());
        let next = location
            .and_then(|location| url.join(location.to_str().ok()?).ok())
            .ok_or_else(|| anyhow!("{origin}: HTTP {}", reply.status))?;
        ensure!(
            next.scheme() == "https" || next.scheme() == url.scheme(),
            "{origin} redirects from https to something less safe"
        );
        url = next;
    }
    Err(anyhow!("it redirects more than {MOST_REDIRECTS} times"))
}

/// The whole of a small document.
pub async fn text(body: crate::fetch::Body) -> anyhow::Result<String> {
    blocking(move || Ok(crate::sys::text::decode(&body.document()?))).await
}
