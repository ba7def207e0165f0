//! Decides what the sender of a request may see and do on the console, and turns away requests that another site has
//! made a browser send.

use std::net::IpAddr;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};

use super::layout;
use crate::inspect::Status;
use crate::model::{Clearance, Time};
use crate::server::settings::Role;
use crate::server::{HttpError, RequestContext, Resource, ServerState};

const MAX_ERROR_BYTES: usize = 4096;

/// A request that may open the console.
pub struct Visitor {
    pub request: RequestContext,
    /// The name of the client, if the request has a credential.
    pub client: Option<String>,
    pub role: Option<Role>,
    /// Whether it came by `iocsync sign-in`, whose user may read the whole store anyway.
    has_session: bool,
    pub now: Time,
}

/// Why a request was not answered.
#[derive(Clone)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl<S: Sync> FromRequestParts<S> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let request: RequestContext = parts.extensions.remove().ok_or(HttpError::NOT_FOUND)?;
        let now = request.state.clock.now();
        if let Some(user) = request.state.shared.sessions.user_of(&request, now) {
            return Ok(Self {
                request,
                client: Some(user),
                role: Some(Role::Operator),
                has_session: true,
                now,
            });
        }
        let client = request.authorize(Resource::Console)?.map(str::to_owned);
        let role = client.as_ref().and_then(|name| request.state.settings.clients.get(name)?.role);
        let visitor = Self { request, client, role, has_session: false, now };
        // In DNS rebinding, a hostile site points its own name at this server. It has neither our certificate nor a credential.
        if visitor.client.is_none() && visitor.state().tls.is_none() && !visitor.uses_known_host_name() {
            let message =
                "The console does not answer to this host name. Add the name to `host_names` under [server].";
            return Err(Refusal::new(StatusCode::MISDIRECTED_REQUEST, message));
        }
        Ok(visitor)
    }
}

impl Visitor {
    pub fn state(&self) -> &ServerState {
        &self.request.state
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        let status = Status::read(&self.state().setup, &self.state().store, self.now).await?;
        let status = status.permitted_by(&self.clearance(), &self.state().setup);
        Ok(if self.sees_people() { status } else { status.without_operators() })
    }

    pub fn clearance(&self) -> Clearance {
        if self.has_session { Clearance::ALL } else { self.state().access.clearance(self.client.as_deref()) }
    }

    pub fn is_operator(&self) -> bool {
        self.role == Some(Role::Operator)
    }

    /// Whether the visitor may see what names people and machines: the sightings, the watchlist matches and the audit trail.
    pub fn sees_people(&self) -> bool {
        self.role.is_some()
    }

    pub fn can_sign_in(&self) -> bool {
        self.client.is_none() && self.state().settings.clients.values().any(|client| client.role.is_some())
    }

    pub fn require_sight_of_people(&self) -> Result<(), Refusal> {
        if self.sees_people() { Ok(()) } else { Err(self.lacks_role("the role `viewer` or `operator`")) }
    }

    /// Fails unless the visitor is an operator, and the request comes from the console itself or from no browser.
    pub fn require_operator(&self) -> Result<(), Refusal> {
        let is_own_origin = |origin: &str| {
            origin.split_once("://").map(|(_, host)| host) == self.request.header(header::HOST)
        };
        let is_from_console = match self.request.header("sec-fetch-site") {
            Some(site) => site == "same-origin",
            None => self.request.header(header::ORIGIN).is_none_or(is_own_origin),
        };
        if !is_from_console {
            return Err(Refusal::new(
                StatusCode::FORBIDDEN,
                "Another site sent this request, so nothing was changed.",
            ));
        }
        if self.is_operator() { Ok(()) } else { Err(self.lacks_role("the role `operator`")) }
    }

    fn lacks_role(&self, role: &str) -> Refusal {
        let status = if self.can_sign_in() { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN };
        Refusal::new(
            status,
            format!(
                "This needs the credential of a client with {role}, or the link that `iocsync sign-in` prints."
            ),
        )
    }

    /// Returns the scheme, host and port by which the visitor reaches the server.
    pub fn base_url(&self) -> String {
        let scheme = if self.state().tls.is_some() { "https" } else { "http" };
        let listen = self.state().settings.listen.map(|address| address.to_string()).unwrap_or_default();
        format!("{scheme}://{}", self.request.header(header::HOST).unwrap_or(&listen))
    }

    fn uses_known_host_name(&self) -> bool {
        // Every browser sends this header.
        let Some(host) = self.request.headers.get(header::HOST) else { return true };
        let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
        let host = authority.host().trim_end_matches('.');
        let own_name = nix::unistd::gethostname().unwrap_or_default();
        let mut known = self
            .state()
            .settings
            .host_names
            .iter()
            .map(String::as_str)
            .chain(["localhost"])
            .chain(own_name.to_str());
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || known.any(|name| name.eq_ignore_ascii_case(host))
    }
}

/// A browser asks for a password only after a 401, which an open console would otherwise never send.
pub async fn sign_in(visitor: Visitor) -> Result<Redirect, Refusal> {
    if visitor.client.is_some() { Ok(Redirect::to("/")) } else { Err(visitor.lacks_role("a role")) }
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    /// Takes the refusal out of an error response. The framework's own errors have a text instead.
    pub async fn of(mut response: Response) -> Self {
        if let Some(refusal) = response.extensions_mut().remove() {
            return refusal;
        }
        let status = response.status();
        let text = axum::body::to_bytes(response.into_body(), MAX_ERROR_BYTES).await.unwrap_or_default();
        Self::new(status, format!("{status}. {}", String::from_utf8_lossy(&text)).trim())
    }

    pub fn with_body(self, wants_json: bool) -> Response {
        let error = HttpError::new(self.status, "");
        if wants_json {
            error.response_with_body(
                "application/json",
                serde_json::json!({"error": self.message}).to_string(),
            )
        } else {
            error.response_with_body("text/html; charset=utf-8", layout::refusal_page(&self))
        }
    }
}

impl<E: Into<HttpError>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let HttpError { status, message } = error.into();
        Self::new(status, super::show::sentence(message))
    }
}

/// The body is added later, when it is known whether a page or JSON was asked for.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}
