//! Shows the sightings, the watchlist matches and the audit trail.

use askama::Template;
use axum::Json;
use axum::extract::Query;

use super::layout::{Layout, Rendered, render};
use super::show;
use super::visitor::{Refusal, Visitor};
use crate::inspect::{Page, PageRequest, Setup, WatchlistMatch};
use crate::model::{Audit, Sighting, Time};
use crate::store::Reader;

type ReadPage<T> = fn(&Setup, &Reader<'_>, &PageRequest) -> anyhow::Result<Page<T>>;

async fn read<T: Send + 'static>(
    visitor: &Visitor,
    request: PageRequest,
    read_page: ReadPage<T>,
) -> Result<Page<T>, Refusal> {
    visitor.require_sight_of_people()?;
    let setup = visitor.state().setup.clone();
    Ok(visitor.state().store.read(move |store| read_page(&setup, store, &request)).await?)
}

#[derive(Template)]
#[template(path = "sightings.html")]
struct SightingsPage {
    layout: Layout,
    filter: String,
    page: Page<Sighting>,
    now: Time,
}

pub async fn sightings_page(visitor: Visitor, Query(request): Query<PageRequest>) -> Rendered {
    let page = read(&visitor, request.clone(), Page::of_sightings).await?;
    render(&SightingsPage {
        layout: Layout::new("Sightings", &visitor),
        filter: request.filter,
        page,
        now: visitor.now,
    })
}

pub async fn sightings_json(
    visitor: Visitor,
    Query(request): Query<PageRequest>,
) -> Result<Json<Page<Sighting>>, Refusal> {
    read(&visitor, request, Page::of_sightings).await.map(Json)
}

#[derive(Template)]
#[template(path = "matches.html")]
struct MatchesPage {
    layout: Layout,
    filter: String,
    page: Page<WatchlistMatch>,
    now: Time,
}

pub async fn matches_page(visitor: Visitor, Query(request): Query<PageRequest>) -> Rendered {
    let page = read(&visitor, request.clone(), Page::of_matches).await?;
    render(&MatchesPage {
        layout: Layout::new("Watchlist matches", &visitor),
        filter: request.filter,
        page,
        now: visitor.now,
    })
}

pub async fn matches_json(
    visitor: Visitor,
    Query(request): Query<PageRequest>,
) -> Result<Json<Page<WatchlistMatch>>, Refusal> {
    read(&visitor, request, Page::of_matches).await.map(Json)
}

#[derive(Template)]
#[template(path = "audit.html")]
struct AuditPage {
    layout: Layout,
    filter: String,
    page: Page<Audit>,
    now: Time,
}

pub async fn audit_page(visitor: Visitor, Query(request): Query<PageRequest>) -> Rendered {
    let page = read(&visitor, request.clone(), Page::of_audit_trail).await?;
    render(&AuditPage {
        layout: Layout::new("Audit trail", &visitor),
        filter: request.filter,
        page,
        now: visitor.now,
    })
}

pub async fn audit_json(
    visitor: Visitor,
    Query(request): Query<PageRequest>,
) -> Result<Json<Page<Audit>>, Refusal> {
    read(&visitor, request, Page::of_audit_trail).await.map(Json)
}
