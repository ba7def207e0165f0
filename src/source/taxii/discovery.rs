//! Finds a TAXII collection from the URL of a server's discovery, of an API root, or of the collection itself.

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use url::Url;

use crate::fetch::{Client, Validators};
use crate::settings::HttpUrl;
use crate::source::keyless;
use crate::source::run::bad_reply;
use crate::sys::text::printable;

const MAX_API_ROOTS: usize = 20;
const MAX_QUOTED_CHARS: usize = 600;

/// The fields of a discovery, of an API root and of its list of collections.
#[derive(Deserialize)]
struct Resource {
    api_roots: Option<Vec<String>>,
    #[serde(default)]
    collections: Vec<Collection>,
}

#[derive(Deserialize)]
struct Collection {
    id: String,
    alias: Option<String>,
    title: Option<String>,
    can_read: Option<bool>,
}

impl Collection {
    fn has_name(&self, name: &str) -> bool {
        self.id == name || self.alias.as_deref() == Some(name) || self.title.as_deref() == Some(name)
    }
}

/// Returns the URL of the objects of the collection called `wanted`, or of the only one that can be read.
pub async fn objects_url(client: &mut Client, url: HttpUrl, wanted: Option<&str>) -> Result<Url> {
    let segments: Vec<&str> = url.0.path().split('/').filter(|segment| !segment.is_empty()).collect();
    let indexes = match segments[..] {
        [.., "collections", _, "objects"] => return Ok(url.below("/")),
        [.., "collections", _] => return Ok(url.below("/objects/")),
        [.., "collections"] => vec![HttpUrl(url.below("/"))],
        _ => collection_indexes(client, &url).await?,
    };
    let mut readable = Vec::new();
    for index in &indexes {
        match fetch(client, index.0.clone()).await {
            Ok(resource) => {
                let collections =
                    resource.collections.into_iter().filter(|collection| collection.can_read != Some(false));
                readable.extend(collections.map(|collection| (index, collection)));
            }
            // A user may be let into only some of the roots.
            Err(error) if indexes.len() > 1 && is_closed(&error) => {}
            Err(error) => return Err(error),
        }
    }
    let names: Vec<&str> = readable
        .iter()
        .map(|(_, collection)| collection.title.as_deref().unwrap_or(&collection.id))
        .collect();
    let names = printable(&names.join(", "), MAX_QUOTED_CHARS);
    ensure!(!readable.is_empty(), "the server has no collection that these credentials may read");
    readable.retain(|(_, collection)| wanted.is_none_or(|name| collection.has_name(name)));
    let [(index, collection)] = &readable[..] else {
        bail!("set `collection` to one of these, or to its id: {names}")
    };
    Ok(index.below(&format!("/{}/objects/", collection.id)))
}

fn is_closed(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<crate::fetch::StatusError>()
        .is_some_and(|refusal| refusal.status.is_client_error() && !refusal.asks_to_wait())
}

/// Returns the URL of the list of collections of each API root.
async fn collection_indexes(client: &mut Client, url: &HttpUrl) -> Result<Vec<HttpUrl>> {
    let Some(roots) = fetch(client, url.below("/")).await?.api_roots else {
        return Ok(vec![HttpUrl(url.below("/collections/"))]);
    };
    ensure!(roots.len() <= MAX_API_ROOTS, "the server has more than 20 API roots; put one of them in `url`");
    let roots: Vec<HttpUrl> =
        roots.iter().filter_map(|root| url.below("/").join(root).ok()).map(HttpUrl).collect();
    // The credentials are only for the configured origin, and another may be plain http.
    let own_roots: Vec<&HttpUrl> = roots.iter().filter(|root| root.0.origin() == url.0.origin()).collect();
    if let ([], [other, ..]) = (&own_roots[..], &roots[..]) {
        bail!("the server's API roots are at {other}; put the URL of one of them in `url`");
    }
    Ok(own_roots.into_iter().map(|root| HttpUrl(root.below("/collections/"))).collect())
}

async fn fetch(client: &mut Client, url: Url) -> Result<Resource> {
    let origin = url.origin().ascii_serialization();
    let text = keyless::text(client.get(url, &Validators::default()).await?.reply.body).await?;
    serde_json::from_str(&text).ok().context("it is not TAXII 2.1").with_context(|| bad_reply(&origin))
}
