//! Decides what the sender of a request may see and do on the console, and turns away requests that another site has
//! made a browser send.

use std::net::IpAddr;

use axum::extract::{FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{Method, StatusCode, Uri, header};

use super::refusal::Refusal;
use crate::inspect::Status;
use crate::model::{Clearance, Time};
use crate::server::sessions::{Session, has_signed_out};
use crate::server::settings::Role;
use crate::server::{HttpError, RequestContext, Resource, ServerState};
use crate::settings::allows_address;

/// A request that may open the console.
#[derive(Clone)]
pub struct Visitor {
    pub request: RequestContext,
    /// The name of the client or the user, if the request has a credential or a session.
    pub name: Option<String>,
    role: Option<Role>,
    pub clearance: Clearance,
    /// The path and the query of the page that the visitor is on.
    pub page: String,
    pub now: Time,
}

impl<S: Sync> FromRequestParts<S> for Visitor {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        parts.extensions.remove::<Result<Self, Refusal>>().ok_or(HttpError::NOT_FOUND)?
    }
}

/// Returns the page that a request asks for, or else the one whose form sent it.
pub fn page_of(request: &Request, context: &RequestContext) -> String {
    let referrer = || context.header(header::REFERER)?.parse::<Uri>().ok();
    let uri = if request.method() == Method::GET { Some(request.uri().clone()) } else { referrer() };
    uri.as_ref().and_then(Uri::path_and_query).map_or("/", |page| page.as_str()).into()
}

impl Visitor {
    pub fn identify(mut request: RequestContext, page: String) -> Result<Self, Refusal> {
        let state = request.state.clone();
        let now = state.clock.now();
        if has_signed_out(&request) {
            request.headers.remove(header::AUTHORIZATION);
        }
        if let Some(Session::Link(user)) = state.shared.sessions.of(&request) {
            return Ok(Self {
                request,
                name: Some(user),
                role: Some(Role::Operator),
                clearance: Clearance::ALL,
                page,
                now,
            });
        }
        let name = request.authorize_person(Resource::Console).map_err(|error| Refusal {
            signing_in_helps: allows_address(&state.settings.allow_from, request.peer),
            ..error.into()
        })?;
        // In DNS rebinding, a hostile site points its own name at this server. It has neither our certificate nor a credential.
        if name.is_none() && state.tls.is_none() && !uses_known_host_name(&request) {
            let message =
                "The console does not answer to this host name. Add the name to `host_names` under [server].";
            return Err(Refusal::new(StatusCode::MISDIRECTED_REQUEST, message));
        }
        let role = name.and_then(|name| state.settings.clients.get(name)?.role);
        Ok(Self {
            clearance: state.access.clearance(name),
            name: name.map(Into::into),
            role,
            request,
            page,
            now,
        })
    }

    pub fn state(&self) -> &ServerState {
        &self.request.state
    }

    pub async fn status(&self) -> anyhow::Result<Status> {
        let status = Status::read(&self.state().setup, &self.state().store, self.now).await?;
        let status = status.permitted_by(&self.clearance, &self.state().setup);
        Ok(if self.sees_people() { status } else { status.without_operators() })
    }

    pub fn is_operator(&self) -> bool {
        self.role == Some(Role::Operator)
    }

    /// Whether the visitor may see what names people and machines: the sightings, the watchlist matches and the audit trail.
    pub fn sees_people(&self) -> bool {
        self.role.is_some()
    }

    pub fn require_sight_of_people(&self) -> Result<(), Refusal> {
        if self.sees_people() { Ok(()) } else { Err(self.lacks_role("`viewer` or `operator`")) }
    }

    pub fn require_operator(&self) -> Result<(), Refusal> {
        if self.is_operator() { Ok(()) } else { Err(self.lacks_role("`operator`")) }
    }

    fn lacks_role(&self, role: &str) -> Refusal {
        let has_roles = self.state().settings.clients.values().any(|client| client.role.is_some());
        let status =
            if self.name.is_none() && has_roles { StatusCode::UNAUTHORIZED } else { StatusCode::FORBIDDEN };
        let message =
            format!("This needs a client with the role {role}, or the link that `iocsync sign-in` prints.");
        Refusal { signing_in_helps: self.name.is_none(), ..Refusal::new(status, message) }
    }

    /// Returns the scheme, host and port by which the visitor reaches the server.
    pub fn base_url(&self) -> String {
        let listen = self.state().settings.listen.map(|address| address.to_string()).unwrap_or_default();
        format!("{}://{}", self.request.scheme(), self.request.header(header::HOST).unwrap_or(&listen))
    }
}

/// Fails unless the request comes from the console itself, or from no browser.
pub fn require_own_origin(request: &RequestContext) -> Result<(), Refusal> {
    let is_own =
        |origin: &str| origin.split_once("://").map(|(_, host)| host) == request.header(header::HOST);
    let is_from_console = match request.header("sec-fetch-site") {
        Some(site) => site == "same-origin",
        None => request.header(header::ORIGIN).is_none_or(is_own),
    };
    let message = "Another site sent this request, so nothing was changed.";
    if is_from_console { Ok(()) } else { Err(Refusal::new(StatusCode::FORBIDDEN, message)) }
}

fn uses_known_host_name(request: &RequestContext) -> bool {
    // Every browser sends this header.
    let Some(host) = request.headers.get(header::HOST) else { return true };
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    let host = authority.host().trim_end_matches('.');
    let own_name = nix::unistd::gethostname().unwrap_or_default();
    let configured = request.state.settings.host_names.iter().map(String::as_str);
    let mut known = configured.chain(["localhost"]).chain(own_name.to_str());
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || known.any(|name| name.eq_ignore_ascii_case(host))
}
