//! Shows the sources as a table that sorts, and each on a page with its score, its hold and its rejected rows.

use std::cmp::Ordering;

use askama::Template;
use axum::Json;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};

use super::actions::ActionKind;
use super::layout::{Layout, Rendered, render};
use super::refusal::Refusal;
use super::show;
use super::visitor::Visitor;
use crate::inspect::{Problem, Score, SourceHealth, Status};
use crate::model::{Subject, Time};
use crate::policy::hold::HeldChange;
use crate::server::score_cache::{Comparison, ScoreCache};
use crate::store::{self, RollbackPlan};
use crate::sys::text::percent;

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Source {
    name: String,
    #[serde(flatten)]
    health: SourceHealth,
    score: Option<Score>,
    /// When the sources were last compared, which the score's sizes and shares rest on.
    compared: Option<Time>,
    /// Some held changes of each kind and type.
    held_sample: Vec<HeldChange>,
    problems: Vec<Problem>,
    /// An approval can give this, to show what was reviewed.
    review_token: Option<String>,
}

/// Says so if the scores are missing or out of date.
#[derive(Template)]
#[template(path = "comparison_note.html")]
pub struct ComparisonNote {
    pub comparison: Option<Comparison>,
    pub now: Time,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Column {
    Name,
    #[default]
    State,
    Entries,
    Unique,
    Hits,
    Polled,
    Changed,
}

const COLUMNS: [(Column, &str); 7] = [
    (Column::Name, "Name"),
    (Column::State, "State"),
    (Column::Entries, "Entries"),
    (Column::Unique, "In no other source"),
    (Column::Hits, "Hits"),
    (Column::Polled, "Last good poll"),
    (Column::Changed, "Last change"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Order {
    sort: Column,
    reverse: bool,
}

impl Order {
    /// What is worst, largest or latest comes first.
    fn compare(&self, first: &Source, second: &Source) -> Ordering {
        let figure = |Source { health, score, .. }: &Source| match self.sort {
            Column::Name => None,
            Column::State => Some(show::urgency(health.state).into()),
            Column::Entries => health.entries.map(|entries| entries as f64),
            Column::Unique => score.as_ref()?.unique_share,
            Column::Hits => score.as_ref()?.hits.map(|hits| hits as f64),
            Column::Polled => health.last_success.map(|time| time.micros() as f64),
            Column::Changed => health.last_change.map(|time| time.micros() as f64),
        };
        let by_figure = figure(second).partial_cmp(&figure(first)).unwrap_or(Ordering::Equal);
        let order = by_figure.then_with(|| first.name.cmp(&second.name));
        if self.reverse { order.reverse() } else { order }
    }

    fn is_ascending(&self) -> bool {
        (self.sort == Column::Name) != self.reverse
    }
}

#[derive(Template)]
#[template(path = "sources.html")]
struct TablePage {
    layout: Layout,
    sources: Vec<Source>,
    order: Order,
    status: Status,
    comparison: ComparisonNote,
}

#[derive(Template)]
#[template(path = "source.html")]
struct SourcePage {
    layout: Layout,
    source: Source,
    status: Status,
    comparison: ComparisonNote,
}

async fn read(visitor: &Visitor, comparison: Option<&Comparison>) -> anyhow::Result<(Vec<Source>, Status)> {
    let mut status = visitor.status().await?;
    let mut scores = match comparison {
        Some(comparison) => comparison.scores(visitor.state()).await?,
        None => Default::default(),
    };
    let mut sources = Vec::new();
    for (name, health) in std::mem::take(&mut status.sources) {
        let subject = Subject::Source(name.clone());
        let problems = status.problems_of(&subject);
        sources.push(Source {
            health,
            score: scores.remove(&name),
            compared: comparison.map(|comparison| comparison.time),
            held_sample: problems.iter().flat_map(|problem| problem.sample.clone()).collect(),
            review_token: status.review_token(&subject),
            problems,
            name,
        });
    }
    Ok((sources, status))
}

pub async fn table_page(visitor: Visitor, Query(order): Query<Order>) -> Rendered {
    let comparison = ScoreCache::quick_comparison(&visitor.request.state).await?;
    let (mut sources, status) = read(&visitor, comparison.as_ref()).await?;
    sources.sort_by(|first, second| order.compare(first, second));
    let comparison = ComparisonNote { comparison, now: visitor.now };
    render(&TablePage { layout: Layout::new("Sources", &visitor), sources, order, status, comparison })
}

pub async fn source_page(visitor: Visitor, Path(name): Path<String>) -> Rendered {
    let comparison = ScoreCache::quick_comparison(&visitor.request.state).await?;
    let (sources, status) = read(&visitor, comparison.as_ref()).await?;
    let source = sources.into_iter().find(|source| source.name == name).ok_or_else(no_such_source)?;
    let comparison = ComparisonNote { comparison, now: visitor.now };
    render(&SourcePage { layout: Layout::new(&name, &visitor), source, status, comparison })
}

pub async fn json(visitor: Visitor) -> Result<Json<Vec<Source>>, Refusal> {
    let comparison = ScoreCache::comparison(visitor.state()).await?;
    Ok(Json(read(&visitor, Some(&comparison)).await?.0))
}

pub async fn plan_rollback(visitor: &Visitor, name: String) -> Result<RollbackPlan, Refusal> {
    visitor.state().setup.sources.get(&name).ok_or_else(no_such_source)?;
    let plan = visitor.state().store.read(move |store| store.source(&name).plan_rollback()).await;
    plan.map_err(|error| {
        let cause = format!("It cannot be rolled back: {error}.");
        if store::is_failure(&error) {
            error.into()
        } else {
            Refusal::new(StatusCode::UNPROCESSABLE_ENTITY, cause)
        }
    })
}

pub async fn rollback_json(
    visitor: Visitor,
    Path(name): Path<String>,
) -> Result<Json<RollbackPlan>, Refusal> {
    visitor.require_operator()?;
    plan_rollback(&visitor, name).await.map(Json)
}

fn no_such_source() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "No source has that name.")
}
