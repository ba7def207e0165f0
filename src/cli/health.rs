//! `iocsync health`, for a container that has no shell and no curl.

use anyhow::{Context, Result};

use super::{Exit, Invocation};
use crate::store::lock;
use crate::sys::blocking;

/// Unlike `status`, it does not fail for an outage of the service or of a sink, which a restart would not mend.
pub async fn run(call: &Invocation) -> Result<Exit> {
    let config = call.config().await?;
    let folder = config.state_dir.clone();
    let daemon = blocking(move || lock::holder(&folder))
        .await
        .filter(lock::Holder::is_daemon)
        .context("the daemon is not running")?;
    call.store(&config).await?.read(|store| store.head()).await?;
    call.report(&daemon, [format!("running as pid {}", daemon.pid)])?;
    Ok(Exit::Success)
}
