//! Fetches feeds that need no API key. These requests never carry the key, so they may follow redirects.

use url::Url;

use super::Run;
use super::access::Access;
use crate::fetch::{Body, FinalReply, Reply, Validators};
use crate::sys::blocking;
use crate::sys::text::Encoding;

/// GETs `url` with the proxy, TLS settings and limits of `[api]`, and returns the 2xx or 304 reply.
pub async fn fetch(run: &mut Run, url: Url, validators: &Validators) -> anyhow::Result<Reply> {
    let mut client = run.fetcher.client(&Access::default(), &url).await?;
    let FinalReply { url, reply } = client.get(url, validators).await?;
    check_clock(run, &url, &reply).await?;
    Ok(reply)
}

/// Only the service's own site is trusted to tell the service's time.
pub async fn check_clock(run: &Run, url: &Url, reply: &Reply) -> anyhow::Result<()> {
    if let Some(api) = &run.api
        && api.settings().site_url("/").origin() == url.origin()
    {
        api.check_clock(reply).await?;
    }
    Ok(())
}

/// Decodes a whole body as text. This fails if the body exceeds the limits for documents.
pub async fn text(body: Body) -> anyhow::Result<String> {
    blocking(move || Ok(Encoding::default().decode(&body.document()?))).await
}
