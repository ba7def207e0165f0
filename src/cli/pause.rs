//! `iocsync pause` stops a source's polls or a sink's updates, and `iocsync resume` ends that.

use anyhow::Result;

use super::answer::print_done;
use super::{Exit, Invocation};
use crate::store::Store;

#[derive(clap::Args)]
pub struct Args {
    /// A source or a sink. If a source has the same name, write the sink as sink:NAME
    name: String,
    /// The reason, which is kept in the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub async fn pause(Args { name, reason }: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let operations = invocation.operations(&config, Store::create(&config.state_dir).await?, reason).await;
    print_done(&config, invocation, operations.pause(&name).await?).await?;
    // A sink is often paused because it fails, and the pause has succeeded all the same.
    Ok(Exit::Success)
}

pub async fn resume(Args { name, reason }: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let operations = invocation.operations(&config, Store::create(&config.state_dir).await?, reason).await;
    print_done(&config, invocation, operations.resume(&name).await?).await
}
