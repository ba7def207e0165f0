//! Signs a browser in, by a client's password or by a link from `iocsync sign-in`, and out again.

use askama::Template;
use axum::extract::{Path, Query};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::{Extension, Form};
use serde::Deserialize;

use super::layout::{Layout, Rendered, render, render_refused};
use super::refusal::Refusal;
use super::visitor::{Visitor, require_own_origin};
use crate::server::access::Presented;
use crate::server::sessions::Session;
use crate::server::{RequestContext, Resource};
use crate::settings::allows_address;
use crate::sys::sha256;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    user: String,
    password: String,
    /// The page that asked for the sign-in.
    next: String,
    /// Whether an action was refused for the lack of a session.
    dropped: bool,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage {
    layout: Layout,
    user: String,
    next: String,
    has_passwords: bool,
    error: Option<&'static str>,
}

impl SignInPage {
    fn new(
        request: &RequestContext,
        visitor: Option<Visitor>,
        Fields { user, next, dropped, .. }: Fields,
    ) -> Self {
        let layout = visitor.map_or_else(|| Layout::for_stranger(&next), |visitor| Layout::new("", &visitor));
        Self {
            layout: Layout { title: "Sign in".into(), sign_in_link: None, ..layout },
            has_passwords: request.state.settings.clients.values().any(|client| !client.passwords.is_empty()),
            error: dropped
                .then_some("You were no longer signed in, so nothing was changed. Sign in, and do it again."),
            user,
            next,
        }
    }
}

pub async fn page(
    Extension(request): Extension<RequestContext>,
    visitor: Result<Visitor, Refusal>,
    Query(fields): Query<Fields>,
) -> Rendered {
    require_allowed_address(&request)?;
    render(&SignInPage::new(&request, visitor.ok(), fields))
}

pub async fn with_password(
    Extension(request): Extension<RequestContext>,
    visitor: Result<Visitor, Refusal>,
    Form(fields): Form<Fields>,
) -> Result<Response, Refusal> {
    require_allowed_address(&request)?;
    require_own_origin(&request)?;
    let (state, presented) = (&request.state, Presented::password(fields.user.trim(), &fields.password));
    let (status, error) = match state.access.authenticate(request.peer, &presented, &state.shared) {
        Ok(names) if state.access.first_admitted(&names, request.peer, Resource::Console).is_some() => {
            return begin(&request, Session::Password(presented), &fields.next);
        }
        Ok(names) if names.is_empty() => (StatusCode::FORBIDDEN, "The name or the password is wrong."),
        Ok(_) => (
            StatusCode::FORBIDDEN,
            "That client may not open the console. It is limited to some lists, collections or addresses.",
        ),
        Err(error) => (error.status, "There have been too many wrong guesses. Try again in a minute."),
    };
    render_refused(
        status,
        &SignInPage { error: Some(error), ..SignInPage::new(&request, visitor.ok(), fields) },
    )
}

pub async fn with_link(
    Extension(request): Extension<RequestContext>,
    Path(token): Path<String>,
) -> Result<Response, Refusal> {
    require_allowed_address(&request)?;
    let store = &request.state.store;
    let (digest, now) = (sha256(token.as_bytes()), request.state.clock.now());
    let unknown = || {
        Refusal::new(
            StatusCode::FORBIDDEN,
            "This link has been used, or is too old. Run `iocsync sign-in` again.",
        )
    };
    // A stranger must not be able to queue writes.
    if !store.read(|store| store.sign_ins()).await?.contains_key(&digest) {
        return Err(unknown());
    }
    let link = store.write(move |tx| tx.take_sign_in(&digest, now)).await?.ok_or_else(unknown)?;
    begin(&request, Session::Link(link.user), "/")
}

pub async fn sign_out(Extension(request): Extension<RequestContext>) -> Result<impl IntoResponse, Refusal> {
    require_own_origin(&request)?;
    Ok(([(header::SET_COOKIE, request.state.shared.sessions.end(&request))], Redirect::to("/sign-in")))
}

fn begin(request: &RequestContext, session: Session, next: &str) -> Result<Response, Refusal> {
    // A browser takes `//host` and `/\host` for another site.
    let is_own_page = next
        .strip_prefix('/')
        .is_some_and(|rest| !rest.starts_with(['/', '\\']) && !rest.starts_with("sign-in"))
        && next.bytes().all(|byte| byte.is_ascii_graphic());
    let cookie = request.state.shared.sessions.begin(request, session)?;
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(if is_own_page { next } else { "/" })).into_response())
}

fn require_allowed_address(request: &RequestContext) -> Result<(), Refusal> {
    let is_allowed = allows_address(&request.state.settings.allow_from, request.peer);
    if is_allowed {
        Ok(())
    } else {
        Err(Refusal::new(StatusCode::FORBIDDEN, "Your address is outside `allow_from`."))
    }
}
