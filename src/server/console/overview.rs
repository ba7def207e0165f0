//! The overview: the verdict, the problems, the trends and what has happened lately.

use askama::Template;
use axum::Json;
use axum::extract::Query;
use serde::Serialize;

use super::layout::{Layout, Rendered, render};
use super::lookup::{self, Search};
use super::visitor::{Refusal, Visitor};
use super::{chart, show};
use crate::inspect::{Condition, Day, Page, PageRequest, Status, read_trends};
use crate::model::{Event, Sighting};

const MAX_ROWS: usize = 6;
/// Audit, health and sighting events are not changes, so more events than rows are read.
const EVENTS_READ: usize = 100;

#[derive(Serialize)]
pub struct Overview {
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
    base_url: String,
    overview: Overview,
}

impl Overview {
    async fn read(visitor: &Visitor) -> anyhow::Result<Self> {
        let status = visitor.status().await?;
        let verdict = status.headline();
        let (setup, sees_people) = (visitor.state().setup.clone(), visitor.sees_people());
        let clearance = visitor.clearance();
        let read = visitor.state().store.read(move |store| {
            let events = store.journal().latest(EVENTS_READ)?.into_iter();
            let recent_changes = events
                .filter(|event| !event.record().kind().is_opt_in() && clearance.permits_entry(&event.entry))
                .take(MAX_ROWS)
                .collect();
            let sightings = sees_people
                .then(|| Page::of_sightings(&setup, store, &PageRequest::default()))
                .transpose()?;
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

    /// Returns the CSS class of the verdict.
    fn tone(&self) -> &'static str {
        match self.status.condition() {
            Condition::Well => "good",
            Condition::Starting | Condition::Paused | Condition::LeftBehind => "warn",
            Condition::NeedsAttention => "bad",
        }
    }
}

pub async fn page(visitor: Visitor, Query(search): Query<Search>) -> Rendered {
    if !search.text.trim().is_empty() {
        return lookup::render_search(&visitor, search).await;
    }
    render(&OverviewPage {
        layout: Layout::new("Overview", &visitor),
        base_url: visitor.base_url(),
        overview: Overview::read(&visitor).await?,
    })
}

pub async fn json(visitor: Visitor) -> Result<Json<Overview>, Refusal> {
    Ok(Json(Overview::read(&visitor).await?))
}
