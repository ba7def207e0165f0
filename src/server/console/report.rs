//! Shows the report of a period, and offers it as one file.

use std::sync::Arc;

use askama::Template;
use axum::Json;
use axum::extract::Query;
use axum::http::header;
use axum::response::{Html, IntoResponse};
use serde::Deserialize;

use super::layout::{Layout, Rendered, render};
use super::refusal::Refusal;
use super::sources::ComparisonNote;
use super::visitor::Visitor;
use crate::inspect::{Compositions, Report, ReportPage};
use crate::model::DAY;
use crate::server::score_cache::ScoreCache;

const OFFERED_DAYS: [u16; 4] = [7, 30, 90, 365];

#[derive(Clone, Copy, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct ReportRequest {
    /// The report begins this many days ago, and at most a year ago.
    days: u16,
}

impl Default for ReportRequest {
    fn default() -> Self {
        Self { days: 30 }
    }
}

#[derive(Template)]
#[template(path = "report_page.html")]
struct Page {
    layout: Layout,
    report: ReportPage,
    days: u16,
    comparison: ComparisonNote,
}

async fn read(visitor: &Visitor, days: u16, compositions: Arc<Compositions>) -> anyhow::Result<Report> {
    let (setup, status, clearance) =
        (visitor.state().setup.clone(), visitor.status().await?, visitor.clearance.clone());
    let since = visitor.now - DAY * days.into();
    visitor
        .state()
        .store
        .read(move |store| Report::read(&setup, store, &status, &compositions, &clearance, since))
        .await
}

pub async fn page(visitor: Visitor, Query(ReportRequest { days }): Query<ReportRequest>) -> Rendered {
    visitor.require_sight_of_people()?;
    let comparison = ScoreCache::quick_comparison(&visitor.request.state).await?;
    let report =
        read(&visitor, days, comparison.as_ref().map(|it| it.compositions.clone()).unwrap_or_default())
            .await?;
    let comparison = ComparisonNote { comparison, now: visitor.now };
    render(&Page {
        layout: Layout::new("Report", &visitor),
        report: ReportPage::of(&report),
        days,
        comparison,
    })
}

pub async fn json(visitor: Visitor, Query(request): Query<ReportRequest>) -> Result<Json<Report>, Refusal> {
    visitor.require_sight_of_people()?;
    let comparison = ScoreCache::comparison(visitor.state()).await?;
    Ok(Json(read(&visitor, request.days, comparison.compositions).await?))
}

pub async fn file(visitor: Visitor, request: Query<ReportRequest>) -> Result<impl IntoResponse, Refusal> {
    let Json(report) = json(visitor, request).await?;
    Ok((
        [(header::CONTENT_DISPOSITION, "attachment; filename=\"iocsync-report.html\"")],
        Html(ReportPage::of(&report).html()?),
    ))
}
