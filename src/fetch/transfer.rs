//! Performs one HTTP exchange, with no credentials, credits or retries.

use std::path::Path;

use anyhow::anyhow;
use reqwest::{RequestBuilder, Response};

use super::{Body, Reply, ReplyLimits, Validators};
use crate::sys::net;

pub enum RequestError {
    /// No connection was made, so the server cannot have charged for the request.
    Unreachable(String),
    /// The exchange failed after connecting, so the server may have acted on the request.
    Interrupted(anyhow::Error),
}

/// Sends a request, and returns when the reply's headers have arrived.
pub async fn send(
    builder: RequestBuilder,
    validators: &Validators,
    limits: ReplyLimits,
) -> Result<Response, RequestError> {
    validators.add_to(builder).send().await.map_err(|error| {
        let is_unreachable = error.is_connect();
        let cause = net::describe(error, limits.idle_timeout);
        if is_unreachable {
            RequestError::Unreachable(cause)
        } else {
            RequestError::Interrupted(anyhow!(cause))
        }
    })
}

/// Sends a request and receives the whole reply, whatever its status. A large body is kept in `folder`.
pub async fn fetch(
    builder: RequestBuilder,
    validators: &Validators,
    limits: ReplyLimits,
    folder: &Path,
) -> anyhow::Result<Reply> {
    let response = send(builder, validators, limits).await.map_err(|error| match error {
        RequestError::Unreachable(cause) => anyhow!("cannot connect: {cause}"),
        RequestError::Interrupted(error) => error,
    })?;
    let status = response.status();
    let headers = response.headers().clone();
    let body = Body::receive(response, limits, folder).await?;
    Ok(Reply { status, headers, body, cost: 0 })
}
