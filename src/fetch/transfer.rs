//! One exchange over HTTP, with no credentials, credits or retries.

use anyhow::anyhow;
use reqwest::header;

use super::{Body, Bounds, Reply, Validators};
use crate::sys::net;

pub enum SendError {
    /// Nothing was sent, so nothing was charged.
    Unreachable(String),
    Broken(anyhow::Error),
}

pub async fn send(
    mut builder: reqwest::RequestBuilder,
    validators: &Validators,
    bounds: Bounds,
) -> Result<reqwest::Response, SendError> {
    for (name, value) in
        [(header::IF_NONE_MATCH, &validators.etag), (header::IF_MODIFIED_SINCE, &validators.last_modified)]
    {
        if let Some(value) = value {
            builder = builder.header(name, value);
        }
    }
    builder.send().await.map_err(|error| match error.is_connect() {
        true => SendError::Unreachable(net::describe(error, bounds.silence)),
        false => SendError::Broken(anyhow!(net::describe(error, bounds.silence))),
    })
}

/// One request outside the budget.
pub async fn fetch(
    builder: reqwest::RequestBuilder,
    validators: &Validators,
    bounds: Bounds,
    folder: &std::path::Path,
) -> anyhow::Result<Reply> {
    let response = send(builder, validators, bounds).await.map_err(|trouble| match trouble {
        SendError::Unreachable(cause) => anyhow!("cannot connect: {cause}"),
        SendError::Broken(error) => error,
    })?;
    let (status, headers) = (response.status(), response.headers().clone());
    Ok(Reply { status, headers, body: Body::receive(response, bounds, folder).await?, cost: 0 })
}
