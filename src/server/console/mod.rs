//! The console. Each page has a file here and a template in `templates/`, and gives the same answer as JSON under `/api/v1`.

mod action_form;
mod actions;
mod chart;
mod history;
mod layout;
mod lookup;
#[cfg(test)]
mod openapi;
mod overview;
mod refusal;
mod report;
mod show;
mod sign_in;
mod sinks;
mod sources;
mod visitor;

pub use actions::{Action, ActionKind, ActionResult, Perform, ReviewOutdated, Turns};
use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::http::header;
use axum::middleware::from_fn;
use axum::response::IntoResponse;
use axum::routing::{get, post};

use self::refusal::{Refusal, respond};
use self::visitor::Visitor;
use super::HttpError;

/// This leaves room for the most values that one look-up takes, even if all are long URLs.
const MAX_LOOKUP_BYTES: usize = 8 << 20;

pub fn routes() -> Router {
    let in_bulk = lookup::bulk_json.layer(DefaultBodyLimit::max(MAX_LOOKUP_BYTES));
    Router::new()
        .route("/", get(overview::page))
        .route("/lookup", get(lookup::page).post(lookup::page))
        .route("/feeds", get(sources::table_page))
        .route("/feeds/{name}", get(sources::source_page))
        .route("/outputs", get(sinks::page))
        .route("/machines", get(history::machines_page))
        .route("/machines/{*label}", get(history::machine_page))
        .route("/sightings", get(history::sightings_page))
        .route("/matches", get(history::matches_page))
        .route("/report", get(report::page))
        .route("/report.html", get(report::file))
        .route("/audit", get(history::audit_page))
        .route("/sign-in", get(sign_in::page).post(sign_in::with_password))
        .route("/sign-in/{token}", get(sign_in::with_link))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/actions/{kind}", get(action_form::page).post(action_form::submit))
        .route("/actions/done/{id}", get(action_form::result_page))
        .route("/api/v1/status", get(overview::json))
        .route("/api/v1/lookup", get(lookup::json).post(in_bulk))
        .route("/api/v1/by-hand", get(lookup::by_hand_json))
        .route("/api/v1/feeds", get(sources::json))
        .route("/api/v1/feeds/{name}/rollback", get(sources::rollback_json))
        .route("/api/v1/outputs", get(sinks::json))
        .route("/api/v1/machines", get(history::machines_json))
        .route("/api/v1/sightings", get(history::sightings_json))
        .route("/api/v1/matches", get(history::matches_json))
        .route("/api/v1/report", get(report::json))
        .route("/api/v1/audit", get(history::audit_json))
        .route("/api/v1/actions/{kind}", post(actions::from_json))
        .route("/api/v1/openapi.json", get(describe_api))
        .fallback(async || Refusal::from(HttpError::NOT_FOUND))
        .layer(from_fn(respond))
}

async fn describe_api(_: Visitor) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"))
}
