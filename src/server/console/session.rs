//! Turns a link from `iocsync sign-in` into a browser's session. Sessions are in memory, so a restart ends them.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use axum::Extension;
use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect};
use headers::{Cookie, HeaderMapExt};

use super::visitor::Refusal;
use crate::model::{HOUR, Time};
use crate::server::RequestContext;
use crate::settings::allows_address;
use crate::store::SignIn;
use crate::sys::{random_token, sha256};

const COOKIE: &str = "iocsync_session";
const SESSION_TIME: Duration = HOUR.saturating_mul(8);

/// The sessions, by the digest of their cookie.
#[derive(Default)]
pub struct Sessions(Mutex<BTreeMap<String, SignIn>>);

impl Sessions {
    pub(super) fn user_of(&self, request: &RequestContext, now: Time) -> Option<String> {
        let digest = sha256(request.headers.typed_get::<Cookie>()?.get(COOKIE)?.as_bytes());
        let mut sessions = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        sessions.retain(|_, session| now < session.until);
        let session = sessions.get(&digest).filter(|_| is_from_allowed_address(request))?;
        Some(session.user.clone())
    }
}

fn is_from_allowed_address(request: &RequestContext) -> bool {
    allows_address(&request.state.settings.allow_from, request.peer)
}

pub async fn begin(
    Extension(request): Extension<RequestContext>,
    Path(token): Path<String>,
) -> Result<impl IntoResponse, Refusal> {
    let state = &request.state;
    let (digest, now) = (sha256(token.as_bytes()), state.clock.now());
    let unknown = || {
        Refusal::new(
            StatusCode::FORBIDDEN,
            "This link has been used, or is too old. Run `iocsync sign-in` again.",
        )
    };
    // A stranger must not be able to queue writes.
    if !is_from_allowed_address(&request)
        || !state.store.read(|store| store.sign_ins()).await?.contains_key(&digest)
    {
        return Err(unknown());
    }
    let link = state.store.write(move |tx| tx.take_sign_in(&digest, now)).await?.ok_or_else(unknown)?;

    let secret = random_token()?;
    let session = SignIn { until: now + SESSION_TIME, ..link };
    state
        .shared
        .sessions
        .0
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .insert(sha256(secret.as_bytes()), session);
    let secure = if state.tls.is_some() { "; Secure" } else { "" };
    let cookie = format!("{COOKIE}={secret}; Path=/; HttpOnly; SameSite=Lax{secure}");
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to("/")))
}
