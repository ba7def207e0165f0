//! `iocsync sign-in` prints a link that signs a browser in to the console once, as an operator.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Exit, Invocation};
use crate::model::MINUTE;
use crate::store::SignIn;
use crate::sys::{random_token, sha256};

const LINK_TIME: Duration = MINUTE.saturating_mul(10);

pub async fn run(invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let server = config.server.as_ref().and_then(|server| Some((server.listen?, server.tls.is_some())));
    let (mut address, has_tls) = server.context("there is no console; add `listen` under `[server]`")?;
    if address.ip().is_unspecified() {
        address = SocketAddr::new(Ipv4Addr::LOCALHOST.into(), address.port());
    }
    let (token, now) = (random_token()?, invocation.clock.now());
    let digest = sha256(token.as_bytes());
    let link = SignIn {
        user: invocation.operator(None).await.user.unwrap_or("someone".into()),
        until: now + LINK_TIME,
    };
    invocation.store(&config).await?.write(move |tx| tx.add_sign_in(digest, link, now)).await?;

    let url = format!("{}://{address}/sign-in/{token}", if has_tls { "https" } else { "http" });
    tracing::info!("the link works once, within ten minutes");
    invocation.print(&serde_json::json!({ "url": url }), [url.clone()])?;
    Ok(Exit::Success)
}
