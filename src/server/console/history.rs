//! Shows the machines, the sightings, the watchlist matches and the audit trail.

use askama::Template;
use axum::Json;
use axum::extract::{Path, Query};

use super::layout::{Layout, Rendered, render};
use super::refusal::Refusal;
use super::show;
use super::visitor::Visitor;
use crate::inspect::{Host, Hosts, LogHealth, Page, PageRequest, Setup, State, WatchlistMatch};
use crate::model::watchlist::VersionStatus;
use crate::model::{Audit, Sighting, Time};
use crate::store::Reader;

async fn read<T: Send + 'static>(
    visitor: &Visitor,
    work: impl FnOnce(&Setup, &Reader<'_>) -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Refusal> {
    visitor.require_sight_of_people()?;
    let setup = visitor.state().setup.clone();
    Ok(visitor.state().store.read(move |store| work(&setup, store)).await?)
}

/// Returns a sentence for each reason why contacts may be missing.
async fn gaps_in_logs(visitor: &Visitor) -> Result<Vec<String>, Refusal> {
    let now = visitor.now;
    let logs = read(visitor, move |setup, _| Ok(LogHealth::read_all(setup, now))).await?;
    if logs.is_empty() {
        return Ok(vec!["No log is followed. That needs a `[logs.NAME]` table in the config.".into()]);
    }
    let unwell = logs.iter().filter(|(_, log)| log.state != State::Ok);
    Ok(unwell
        .map(|(name, log)| {
            format!("Contacts in the log {name} may be missing: {}.", log.evidence.describe(now))
        })
        .collect())
}

/// What `paged.html` shows.
struct Paged<T> {
    page: Page<T>,
    filter: String,
    warnings: Vec<String>,
    now: Time,
}

impl<T> Paged<T> {
    fn new(Json(page): Json<Page<T>>, request: PageRequest, visitor: &Visitor) -> Self {
        Self { page, filter: request.filter, warnings: Vec::new(), now: visitor.now }
    }

    async fn with_gaps_in_logs(self, visitor: &Visitor) -> Result<Self, Refusal> {
        Ok(Self { warnings: gaps_in_logs(visitor).await?, ..self })
    }
}

type Answer<T> = Result<Json<Page<T>>, Refusal>;

#[derive(Template)]
#[template(path = "sightings.html")]
struct SightingsPage {
    layout: Layout,
    paged: Paged<Sighting>,
}

pub async fn sightings_json(visitor: Visitor, Query(request): Query<PageRequest>) -> Answer<Sighting> {
    read(&visitor, move |setup, _| Page::of_sightings(setup, &request)).await.map(Json)
}

pub async fn sightings_page(visitor: Visitor, request: Query<PageRequest>) -> Rendered {
    let page = sightings_json(visitor.clone(), request.clone()).await?;
    let paged = Paged::new(page, request.0, &visitor).with_gaps_in_logs(&visitor).await?;
    render(&SightingsPage { layout: Layout::new("Sightings", &visitor), paged })
}

#[derive(Template)]
#[template(path = "machines.html")]
struct MachinesPage {
    layout: Layout,
    paged: Paged<Host>,
}

pub async fn machines_json(visitor: Visitor, Query(request): Query<PageRequest>) -> Answer<Host> {
    read(&visitor, move |setup, _| Page::of_machines(setup, &request)).await.map(Json)
}

pub async fn machines_page(visitor: Visitor, request: Query<PageRequest>) -> Rendered {
    let page = machines_json(visitor.clone(), request.clone()).await?;
    let paged = Paged::new(page, request.0, &visitor).with_gaps_in_logs(&visitor).await?;
    render(&MachinesPage { layout: Layout::new("Machines", &visitor), paged })
}

#[derive(Template)]
#[template(path = "machine.html")]
struct MachinePage {
    layout: Layout,
    /// This is `None` if only sources on trial list what the machine has contacted.
    host: Option<Host>,
    paged: Paged<Sighting>,
}

pub async fn machine_page(
    visitor: Visitor,
    Path(label): Path<String>,
    Query(request): Query<PageRequest>,
) -> Rendered {
    let (layout, asked) = (Layout::new(&label, &visitor), request.clone());
    let (host, page) = read(&visitor, move |setup, _| {
        let is_of_host = |brief: &crate::store::sightings::Brief<'_>| Host::has_label(brief, &label);
        Ok((
            Hosts::read_those(setup, &is_of_host)?.ranked.pop(),
            Page::of_sightings_that(setup, &asked, &is_of_host)?,
        ))
    })
    .await?;
    render(&MachinePage {
        layout,
        host,
        paged: Paged::new(Json(page), request, &visitor).with_gaps_in_logs(&visitor).await?,
    })
}

#[derive(Template)]
#[template(path = "matches.html")]
struct MatchesPage {
    layout: Layout,
    paged: Paged<WatchlistMatch>,
}

pub async fn matches_json(visitor: Visitor, Query(request): Query<PageRequest>) -> Answer<WatchlistMatch> {
    let clearance = visitor.clearance.clone();
    read(&visitor, move |setup, store| Page::of_matches(setup, store, &clearance, &request)).await.map(Json)
}

pub async fn matches_page(visitor: Visitor, request: Query<PageRequest>) -> Rendered {
    let mut paged = Paged::new(matches_json(visitor.clone(), request.clone()).await?, request.0, &visitor);
    if visitor.state().setup.watchlists.is_empty() {
        paged
            .warnings
            .push("There is no watchlist. That needs a `[watchlists.NAME]` table in the config.".into());
    }
    render(&MatchesPage { layout: Layout::new("Watchlist matches", &visitor), paged })
}

#[derive(Template)]
#[template(path = "audit.html")]
struct AuditPage {
    layout: Layout,
    paged: Paged<Audit>,
}

pub async fn audit_json(visitor: Visitor, Query(request): Query<PageRequest>) -> Answer<Audit> {
    read(&visitor, move |_, store| Page::of_audit_trail(store, &request)).await.map(Json)
}

pub async fn audit_page(visitor: Visitor, request: Query<PageRequest>) -> Rendered {
    let paged = Paged::new(audit_json(visitor.clone(), request.clone()).await?, request.0, &visitor);
    render(&AuditPage { layout: Layout::new("Audit trail", &visitor), paged })
}
