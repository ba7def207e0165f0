//! Serves published lists at `/lists/SINK`, their companion files at `/lists/SINK/FILE`, and the checksum of either
//! with the suffix `.md5`.

use std::path::PathBuf;

use axum::Extension;
use axum::extract::Path;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};

use super::conditional::{Encoding, Validators};
use super::list_cache::CachedList;
use super::{HttpError, RequestContext, Resource, Session};
use crate::inspect::Setup;

/// The status is 503 because a firewall would stop blocking if it received an empty list or a 404.
const NOT_READY: HttpError =
    HttpError::new(StatusCode::SERVICE_UNAVAILABLE, "this list has had no good sync yet");

/// What the path after `/lists/` asks for.
struct Target<'a> {
    list_name: &'a str,
    companion: Option<&'a str>,
    wants_checksum: bool,
}

impl<'a> Target<'a> {
    fn parse(path: &'a str) -> Self {
        let wants_checksum = path.ends_with(".md5");
        let path = path.strip_suffix(".md5").unwrap_or(path);
        match path.split_once('/') {
            Some((list_name, file)) => Self { list_name, companion: Some(file), wants_checksum },
            None => Self { list_name: path, companion: None, wants_checksum },
        }
    }

    /// Returns `None` if there is no such list, or if the list has no such companion file.
    fn file_path(&self, setup: &Setup) -> Option<PathBuf> {
        let list = setup.sinks.list(self.list_name)?;
        let path = list.path(&setup.state_dir);
        let Some(companion) = self.companion else { return Some(path) };
        // No other file in the folder may be served.
        let is_companion = list.companion_names().any(|name| name == companion);
        is_companion.then(|| path.with_file_name(companion))
    }
}

pub async fn serve(
    Extension(request): Extension<RequestContext>,
    Path(path): Path<String>,
) -> Result<Response, HttpError> {
    let state = &request.state;
    let target = Target::parse(&path);
    let resource = Resource::List(target.list_name);
    // Someone who opens a list from the console is no device.
    let is_person = matches!(state.shared.sessions.of(&request), Some(Session::Link(_)))
        || request.client_of_session(resource).is_some();
    let client_name = if is_person { None } else { request.authorize(resource)? };
    let file_path = target.file_path(&state.setup).ok_or(HttpError::NOT_FOUND)?;
    let list =
        state.shared.list_cache.get(&state.store, target.list_name, file_path).await?.ok_or(NOT_READY)?;
    if list.is_marked && client_name.is_none() && !is_person {
        return Err(state.access.needs_credential());
    }
    if !is_person {
        state.log_fetch(target.list_name, super::client_label(client_name, request.peer));
    }
    respond(&request, &target, &list).await
}

async fn respond(
    request: &RequestContext,
    target: &Target<'_>,
    list: &CachedList,
) -> Result<Response, HttpError> {
    let use_gzip =
        !target.wants_checksum && request.header(header::ACCEPT_ENCODING).is_some_and(accepts_gzip);
    let encoding = if use_gzip { Encoding::Gzip } else { Encoding::Identity };
    let validators = Validators::new(&list.md5, list.modified, encoding)?;

    let mut headers = HeaderMap::new();
    validators.add_to(&mut headers);
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert(header::VARY, HeaderValue::from_static("accept-encoding"));
    if validators.client_is_current(&request.headers) {
        return Ok((StatusCode::NOT_MODIFIED, headers).into_response());
    }

    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let body = if target.wants_checksum {
        list.md5.clone().into()
    } else if use_gzip {
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        list.gzipped().await
    } else {
        list.bytes.clone()
    };
    Ok((headers, body).into_response())
}

/// Says whether an `Accept-Encoding` header names gzip with a weight other than zero.
pub fn accepts_gzip(accept_encoding: &str) -> bool {
    accept_encoding.split(',').any(|coding| {
        let (name, weight) = coding.split_once(';').unwrap_or((coding, "q=1"));
        let is_excluded = weight.trim().trim_start_matches("q=").parse() == Ok(0.0);
        name.trim().eq_ignore_ascii_case("gzip") && !is_excluded
    })
}
