//! Follows redirects, for requests that carry no credential in a header.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Client, header};
use url::Url;

use super::{Reply, ReplyLimits, Validators, fetch};
use crate::sys::blocking;

const MAX_REDIRECTS: usize = 5;

/// A 2xx or 304 reply, and the URL that served it.
pub struct FinalReply {
    pub url: Url,
    pub reply: Reply,
}

/// GETs `url` and follows redirects. Any final status other than 2xx or 304 is an error.
///
/// `build_client` runs for each URL, because TLS trust and proxying depend on the URL. It may block.
/// Errors name only the origin, because the rest of a URL may hold a token.
pub async fn get_following_redirects(
    mut url: Url,
    build_client: impl Fn(&Url) -> Result<Client> + Clone + Send + 'static,
    validators: &Validators,
    limits: ReplyLimits,
    folder: &Path,
) -> Result<FinalReply> {
    for _ in 0..=MAX_REDIRECTS {
        let origin = url.origin().ascii_serialization();
        let client = {
            let build_client = build_client.clone();
            let url = url.clone();
            blocking(move || build_client(&url)).await?
        };
        let reply =
            fetch(client.get(url.clone()), validators, limits, folder).await.context(origin.clone())?;
        if reply.status.is_success() || reply.is_unchanged() {
            return Ok(FinalReply { url, reply });
        }
        let Some(target) = redirect_target(&url, &reply) else {
            bail!("{origin}: HTTP {}", reply.status);
        };
        ensure!(
            target.scheme() == "https" || target.scheme() == url.scheme(),
            "{origin} redirects from https to something less safe"
        );
        url = target;
    }
    bail!("it redirects more than {MAX_REDIRECTS} times")
}

fn redirect_target(url: &Url, reply: &Reply) -> Option<Url> {
    if !reply.status.is_redirection() {
        return None;
    }
    url.join(reply.header(header::LOCATION)?).ok()
}
