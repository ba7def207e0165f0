//! `iocsync health` checks that the daemon is running, for a container that has no shell and no curl.

use anyhow::{Context, Result};

use super::{Exit, Invocation};
use crate::store::lock;
use crate::sys::blocking;

/// Unlike `status`, this check passes during an outage of the service or of a sink, since a restart would not help.
pub async fn run(invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config().await?;
    let folder = config.state_dir.clone();
    let daemon = blocking(move || lock::holder(&folder))
        .await
        .filter(lock::Holder::is_daemon)
        .context("the daemon is not running")?;
    // Any query shows that the database is readable.
    invocation.store(&config).await?.read(|store| store.head()).await?;
    invocation.print(&daemon, [format!("running as pid {}", daemon.pid)])?;
    Ok(Exit::Success)
}
