//! The console. Each page has a file here and a template in `templates/`, and gives the same answer as JSON under `/api/v1`.

mod actions;
mod chart;
mod feeds;
mod history;
mod layout;
mod lookup;
mod outputs;
mod overview;
mod session;
mod show;
mod visitor;

pub use actions::{Action, ActionKind, ActionResult, HoldChanged, Perform};
use axum::Router;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

pub use self::session::Sessions;
use self::visitor::{Refusal, Visitor};

pub fn routes() -> Router {
    Router::new()
        .route("/", get(overview::page))
        .route("/lookup", get(lookup::page).post(lookup::page))
        .route("/feeds", get(feeds::page))
        .route("/outputs", get(outputs::page))
        .route("/sightings", get(history::sightings_page))
        .route("/matches", get(history::matches_page))
        .route("/audit", get(history::audit_page))
        .route("/sign-in", get(visitor::sign_in))
        .route("/sign-in/{token}", get(session::begin))
        .route("/actions/{kind}", post(actions::from_form))
        .route("/api/v1/status", get(overview::json))
        .route("/api/v1/lookup", get(lookup::json))
        .route("/api/v1/by-hand", get(lookup::by_hand_json))
        .route("/api/v1/feeds", get(feeds::json))
        .route("/api/v1/outputs", get(outputs::json))
        .route("/api/v1/sightings", get(history::sightings_json))
        .route("/api/v1/matches", get(history::matches_json))
        .route("/api/v1/audit", get(history::audit_json))
        .route("/api/v1/actions/{kind}", post(actions::from_json))
        .route("/api/v1/openapi.json", get(describe_api))
        .route_layer(axum::middleware::from_fn(respond))
}

async fn describe_api(_: Visitor) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"))
}

/// Writes a refusal as a page or as JSON, and gives every response the headers that confine a browser.
async fn respond(request: axum::extract::Request, next: axum::middleware::Next) -> Response {
    let wants_json = request.uri().path().starts_with("/api/");
    let mut response = next.run(request).await;
    if response.status().is_client_error() || response.status().is_server_error() {
        response = Refusal::of(response).await.with_body(wants_json);
    }
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // With `no-referrer`, a browser would send no usable `Origin` with our own forms.
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.insert(header::CONTENT_SECURITY_POLICY, layout::CONTENT_SECURITY_POLICY.clone());
    response
}
