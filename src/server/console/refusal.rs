//! Says why a request was not answered: as JSON, as a page, or by sending a browser to sign in.

use askama::Template;
use axum::extract::Request;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Serialize;

use super::layout::{self, Layout, render};
use super::show;
use super::visitor::{Visitor, page_of};
use crate::server::{HttpError, RequestContext};

const MAX_ERROR_BYTES: usize = 4096;

#[derive(Clone, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Refusal {
    #[serde(skip)]
    pub status: StatusCode,
    #[serde(rename = "error")]
    pub message: String,
    #[serde(skip)]
    pub signing_in_helps: bool,
}

/// Marks an error response that is a whole page already, because it shows a form again.
#[derive(Clone)]
pub struct WholePage;

#[derive(Template)]
#[template(path = "refusal.html")]
struct RefusalPage<'a> {
    layout: Layout,
    message: &'a str,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string(), signing_in_helps: false }
    }

    pub fn bad_request(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Takes the refusal out of an error response. The framework's own errors have a text instead.
    async fn of(mut response: Response) -> Self {
        if let Some(refusal) = response.extensions_mut().remove() {
            return refusal;
        }
        let status = response.status();
        let text = axum::body::to_bytes(response.into_body(), MAX_ERROR_BYTES).await.unwrap_or_default();
        Self::new(status, format!("{status}. {}", String::from_utf8_lossy(&text)).trim())
    }

    fn with_body(&self, content_type: &'static str, body: String) -> Response {
        HttpError::new(self.status, "").response_with_body(content_type, body)
    }
}

impl<E: Into<HttpError>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let HttpError { status, message } = error.into();
        Self {
            signing_in_helps: status == StatusCode::UNAUTHORIZED,
            ..Self::new(status, show::sentence(message))
        }
    }
}

/// The body is added by [`respond`], which knows what was asked for.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

/// Finds out who sent a request, writes any refusal, and gives every response the headers that confine a browser.
pub async fn respond(mut request: Request, next: Next) -> Response {
    let Some(context) = request.extensions().get::<RequestContext>().cloned() else {
        return HttpError::NOT_FOUND.into_response();
    };
    let wants_json = request.uri().path().starts_with("/api/");
    let is_browser = context.header(header::ACCEPT).is_some_and(|accept| accept.contains("text/html"));
    let is_action = request.method() == Method::POST && request.uri().path().starts_with("/actions/");
    let page = page_of(&request, &context);
    let visitor = Visitor::identify(context, page.clone());
    request.extensions_mut().insert(visitor.clone());

    let mut response = next.run(request).await;
    let has_failed = response.status().is_client_error() || response.status().is_server_error();
    if has_failed && response.extensions().get::<WholePage>().is_none() {
        let refusal = Refusal::of(response).await;
        response = if wants_json {
            refusal.with_body("application/json", serde_json::json!(refusal).to_string())
        } else if is_browser && refusal.signing_in_helps {
            Redirect::to(&(layout::sign_in_link(&page) + if is_action { "&dropped=true" } else { "" }))
                .into_response()
        } else {
            let layout = visitor
                .as_ref()
                .map_or_else(|_| Layout::for_stranger(&page), |visitor| Layout::new("", visitor));
            let page = RefusalPage {
                layout: Layout { title: "That did not work".into(), ..layout },
                message: &refusal.message,
            };
            refusal
                .with_body("text/html; charset=utf-8", render(&page).map(|html| html.0).unwrap_or_default())
        };
    }
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // With `no-referrer`, a browser would send no usable `Origin` with our own forms.
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("same-origin"));
    headers.insert(header::CONTENT_SECURITY_POLICY, layout::CONTENT_SECURITY_POLICY.clone());
    response
}
