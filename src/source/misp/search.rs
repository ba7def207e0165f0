//! Reads a MISP server's REST search. Each poll reads the whole window, because a deleted attribute leaves no trace.

use anyhow::{Context, Result, anyhow};
use reqwest::header::{ACCEPT, HeaderValue};
use url::Url;

use super::{Misp, store_part};
use crate::api;
use crate::fetch::{Body, Client};
use crate::model::Time;
use crate::parse::Ioc;
use crate::parse::list::{self, Format, Options};
use crate::source::Run;
use crate::store::Part;
use crate::sys::blocking;

const ATTRIBUTES_PER_PAGE: u32 = 10_000;
const EVENTS_PER_PAGE: u32 = 100;
const MAX_PAGES: u32 = 1000;

pub async fn probe(client: &mut Client, url: Url, since: Time) -> Result<String> {
    let body = fetch_page(client, &url, since, 1, 1).await?;
    let options = Options { format: Some(Format::Misp), ..Options::default() };
    let read = blocking(move || list::read(&|| body.reader(), &options, &mut Vec::<Ioc>::new()).map(drop));
    read.await.context("the search's reply is refused")?;
    Ok("its search answers".into())
}

pub async fn poll(misp: &Misp, run: &mut Run, client: &mut Client, url: Url) -> api::Result<()> {
    let (_, now) = run.account().await?;
    let limit = if searches_events(&url) { EVENTS_PER_PAGE } else { ATTRIBUTES_PER_PAGE };
    let mut last_digest = None;
    for page in 1..=MAX_PAGES {
        let body = fetch_page(client, &url, now - misp.window(), page, limit).await?;
        // A server may cap a page at fewer rows than were asked for, so only an empty or repeated page is the end.
        let is_repeat = last_digest.replace(body.digest.clone()).is_some_and(|digest| digest == body.digest);
        let stored = run.commit_and_return(move |source| {
            if page == 1 {
                source.forget_parts()?;
            }
            let id = format!("page {page} of the search");
            Ok((None::<()>, store_part(source, &Part { id: &id, date: now, expires: None }, None, &body)?))
        });
        let mut envelope = stored.await?;
        if is_repeat || envelope.rows.received == 0 && !envelope.shape.has_events {
            return Ok(misp.merge().commit(run, None::<()>).await?);
        }
        run.note(&mut envelope, None).await?;
    }
    Err(anyhow!("its search has more than {MAX_PAGES} pages; shorten `window`").into())
}

fn searches_events(url: &Url) -> bool {
    url.path().contains("/events/")
}

async fn fetch_page(client: &mut Client, url: &Url, since: Time, page: u32, limit: u32) -> Result<Body> {
    let changed_since = if searches_events(url) { "timestamp" } else { "event_timestamp" };
    let query = serde_json::json!({
        "returnFormat": "json",
        "page": page,
        "limit": limit,
        changed_since: since.seconds(),
        "to_ids": true,
        "published": true,
        "includeEventTags": true,
    });
    client.settings.headers.insert(ACCEPT, HeaderValue::from_static("application/json"));
    Ok(client.post_json(url.clone(), &query.to_string()).await?.body)
}
