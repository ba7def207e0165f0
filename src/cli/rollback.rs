//! `iocsync rollback` returns a source to how it was, and pauses it.

use anyhow::Result;

use super::answer::print_done;
use super::{Exit, Invocation, TimeArg};
use crate::config::Config;

#[derive(clap::Args)]
pub struct Args {
    /// The source's name in the config
    source: String,
    /// Return to this date, time or age, instead of to just before the source's last change
    #[arg(long, value_name = "WHEN")]
    to: Option<TimeArg>,
    /// The reason, which is kept in the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub async fn run(Args { source, to, reason }: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    Config::find_by_name(&config.sources, "source", &source)?;
    let operations = invocation.operations(&config, invocation.store(&config).await?, reason).await;
    let to = to.map(|to| to.resolve(invocation.clock.now()));
    print_done(&config, invocation, operations.roll_back(&source, to, None).await?).await
}
