//! Keeps the sessions of the people who have signed in to the console. They are in memory, so a restart ends them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use headers::{Cookie, HeaderMapExt};

use super::RequestContext;
use super::access::Presented;
use crate::model::{HOUR, Time};
use crate::settings::allows_address;
use crate::sys::{locked, random_token, sha256};

const COOKIE: &str = "iocsync_session";
/// A browser never forgets a Basic password, so this cookie says that it is not to be used.
const SIGNED_OUT: &str = "none";
const SESSION_TIME: Duration = HOUR.saturating_mul(8);
const MAX_SESSIONS: usize = 10_000;

/// The sessions with their ends, by the digest of their cookie.
#[derive(Default)]
pub struct Sessions(Mutex<BTreeMap<String, (Time, Session)>>);

#[derive(Clone)]
pub enum Session {
    /// The password is checked on each request, so a change of it ends the session.
    Password(Presented),
    /// This user ran `iocsync sign-in`, and so may read the whole store anyway.
    Link(String),
}

impl Sessions {
    pub fn of(&self, request: &RequestContext) -> Option<Session> {
        let digest = sha256(cookie(request)?.as_bytes());
        let (until, session) = self.locked().get(&digest)?.clone();
        let is_allowed = allows_address(&request.state.settings.allow_from, request.peer);
        (is_allowed && request.state.clock.now() < until).then_some(session)
    }

    /// Returns the value of a `Set-Cookie` header.
    pub fn begin(&self, request: &RequestContext, session: Session) -> Result<String> {
        self.end(request);
        let (secret, now) = (random_token()?, request.state.clock.now());
        let mut sessions = self.locked();
        sessions.retain(|_, (until, _)| now < *until);
        if sessions.len() >= MAX_SESSIONS {
            sessions.pop_first();
        }
        sessions.insert(sha256(secret.as_bytes()), (now + SESSION_TIME, session));
        Ok(set_cookie(request, &secret))
    }

    /// Returns the value of a `Set-Cookie` header.
    pub fn end(&self, request: &RequestContext) -> String {
        if let Some(secret) = cookie(request) {
            self.locked().remove(&sha256(secret.as_bytes()));
        }
        set_cookie(request, SIGNED_OUT)
    }

    fn locked(&self) -> MutexGuard<'_, BTreeMap<String, (Time, Session)>> {
        locked(&self.0)
    }
}

pub fn has_signed_out(request: &RequestContext) -> bool {
    cookie(request).is_some_and(|value| value == SIGNED_OUT)
}

fn cookie(request: &RequestContext) -> Option<String> {
    request.headers.typed_get::<Cookie>()?.get(COOKIE).map(Into::into)
}

fn set_cookie(request: &RequestContext, value: &str) -> String {
    let secure = if request.scheme() == "https" { "; Secure" } else { "" };
    format!("{COOKIE}={value}; Path=/; HttpOnly; SameSite=Lax{secure}")
}
