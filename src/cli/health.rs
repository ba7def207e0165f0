//! `iocsync health` checks that the daemon is running, for a container that has no shell and no curl.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Exit, Invocation};
use crate::store::{Store, UpgradePending, lock};
use crate::sys::blocking;

/// Unlike `status`, this check passes during an outage of the service or of a sink, since a restart would not help.
pub async fn run(invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let folder = config.state_dir.clone();
    let daemon = blocking(move || lock::holder(&folder))
        .await
        .filter(lock::Holder::is_daemon)
        .context("the daemon is not running")?;
    check_store(&config.state_dir).await?;
    invocation.print(&daemon, [format!("running as pid {}", daemon.pid)])?;
    Ok(Exit::Success)
}

async fn check_store(folder: &Path) -> Result<()> {
    let store = match Store::existing_without_waiting(folder).await {
        Ok(store) => store.context("the daemon has not created its store yet")?,
        // A restart would only begin the upgrade again.
        Err(error) if error.is::<UpgradePending>() => return Ok(()),
        Err(error) => return Err(error),
    };
    // Any query shows that the database is readable.
    store.read(|store| store.journal().head()).await?;
    Ok(())
}
