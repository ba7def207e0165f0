//! The overview: the verdict, the problems, the trends and what has happened lately.

use askama::Template;
use axum::Json;
use axum::extract::Query;
use axum::response::{IntoResponse, Response};
use serde::Serialize;

use super::layout::{Layout, render};
use super::lookup::{self, Search};
use super::refusal::Refusal;
use super::visitor::Visitor;
use super::{chart, show};
use crate::inspect::{Condition, Day, Page, PageRequest, SourceHealth, State, Status, read_trends};
use crate::model::{Event, Sighting, Subject};

const MAX_ROWS: usize = 6;
/// The visitor may not see every event, so more events than rows are read.
const EVENTS_READ: usize = 30;
/// The sources that are well are left out beyond this many.
const MAX_SOURCES: usize = 8;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Overview {
    /// A few words for people. A program should test whether `problems` is empty.
    verdict: String,
    #[serde(flatten)]
    status: Status,
    trends: Vec<Day>,
    recent_changes: Vec<Event>,
    /// This is `None` if the visitor may not see sightings.
    recent_sightings: Option<Vec<Sighting>>,
}

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage {
    layout: Layout,

    overview: Overview,
}

impl Overview {
    async fn read(visitor: &Visitor) -> anyhow::Result<Self> {
        let status = visitor.status().await?;
        let verdict = status.headline();
        let (setup, sees_people) = (visitor.state().setup.clone(), visitor.sees_people());
        let clearance = visitor.clearance.clone();
        let read = visitor.state().store.read(move |store| {
            let events = store.journal().latest(EVENTS_READ)?.into_iter();
            let recent_changes =
                events.filter(|event| clearance.permits_entry(&event.entry)).take(MAX_ROWS).collect();
            let sightings =
                sees_people.then(|| Page::of_sightings(&setup, &PageRequest::default())).transpose()?;
            let recent_sightings = sightings.map(|page| page.rows.into_iter().take(MAX_ROWS).collect());
            Ok(Self {
                verdict,
                trends: read_trends(&setup, store, status.time)?,
                status,
                recent_changes,
                recent_sightings,
            })
        });
        read.await
    }

    /// Returns the sources that are shown, the most urgent first.
    fn sources(&self) -> Vec<(&String, &SourceHealth)> {
        let mut sources = Vec::from_iter(&self.status.sources);
        sources.sort_by_key(|(_, source)| std::cmp::Reverse(show::urgency(source.state)));
        sources.truncate(
            sources.iter().filter(|(_, source)| source.state != State::Ok).count().max(MAX_SOURCES),
        );
        sources
    }

    fn has_clients(&self) -> bool {
        self.status.sinks.values().any(|sink| !sink.clients.is_empty())
    }

    /// Returns the CSS class of the verdict.
    fn tone(&self) -> &'static str {
        match self.status.condition() {
            Condition::Well => "good",
            Condition::Starting | Condition::Paused | Condition::LeftBehind => "warn",
            Condition::NeedsAttention => "bad",
        }
    }
}

pub async fn page(visitor: Visitor, Query(search): Query<Search>) -> Result<Response, Refusal> {
    if !search.text.trim().is_empty() {
        return lookup::render_search(&visitor, search).await;
    }
    let page =
        OverviewPage { layout: Layout::new("Overview", &visitor), overview: Overview::read(&visitor).await? };
    Ok(render(&page)?.into_response())
}

pub async fn json(visitor: Visitor) -> Result<Json<Overview>, Refusal> {
    Ok(Json(Overview::read(&visitor).await?))
}
