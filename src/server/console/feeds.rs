//! Shows each source with its score, its hold and its rejected rows.

use askama::Template;
use axum::Json;
use serde::Serialize;

use super::layout::{Layout, Rendered, render};
use super::show;
use super::visitor::{Refusal, Visitor};
use crate::inspect::{Problem, Score, SourceHealth};
use crate::model::Time;
use crate::server::score_cache::{ScoreCache, Scores};
use crate::store::HeldChange;
use crate::sys::text::percent;

const MAX_HELD_SHOWN: usize = 10;

#[derive(Serialize)]
pub struct Feed {
    name: String,
    state: &'static str,
    #[serde(flatten)]
    health: SourceHealth,
    score: Option<Score>,
    /// The first few of the held changes.
    held_sample: Vec<HeldChange>,
    problems: Vec<Problem>,
    /// An approval can give this, to show what was reviewed.
    review_token: Option<String>,
}

#[derive(Template)]
#[template(path = "feeds.html")]
struct FeedsPage {
    layout: Layout,
    feeds: Vec<Feed>,
    /// The holds of protection files.
    protection_problems: Vec<Problem>,
    has_scores: bool,
    now: Time,
    /// The times of polls are by the clock of the API's server.
    server_now: Time,
}

async fn read(visitor: &Visitor, scores: Option<Scores>) -> anyhow::Result<FeedsPage> {
    let status = visitor.status().await?;
    let layout = Layout::new("Feeds", visitor);
    let read = visitor.state().store.read(move |store| {
        let mut feeds = Vec::new();
        for (name, health) in status.sources {
            let problems = Problem::about(&status.problems, &format!("source {name}"));
            feeds.push(Feed {
                state: health.state(),
                health,
                score: scores.as_ref().and_then(|scores| scores.get(&name).cloned()),
                held_sample: store.holds().changes(&name, MAX_HELD_SHOWN)?,
                review_token: Problem::review_token(&problems),
                problems,
                name,
            });
        }
        let is_about_protection = |problem: &Problem| {
            problem.subject.as_ref().is_some_and(|subject| subject.starts_with("protection file"))
        };
        let protection_problems = status.problems.into_iter().filter(is_about_protection).collect();
        Ok(FeedsPage {
            layout,
            feeds,
            protection_problems,
            has_scores: scores.is_some(),
            now: status.time,
            server_now: status.server_time,
        })
    });
    read.await
}

pub async fn page(visitor: Visitor) -> Rendered {
    render(&read(&visitor, ScoreCache::recent_scores(&visitor.request.state).await).await?)
}

pub async fn json(visitor: Visitor) -> Result<Json<Vec<Feed>>, Refusal> {
    let scores = visitor.state().score_cache.scores(visitor.state()).await?;
    Ok(Json(read(&visitor, Some(scores)).await?.feeds))
}
