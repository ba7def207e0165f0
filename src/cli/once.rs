//! `iocsync once` polls every source, lets every sink catch up, and exits.

use anyhow::Result;

use super::answer::{StatusProblems, print_answer};
use super::{Exit, Invocation, dry_run};
use crate::daemon::control::Request;

#[derive(clap::Args)]
pub struct Args {
    /// Poll, which costs credits, but only show what would change in each sink
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.runnable_config().await?;
    if args.dry_run {
        return dry_run::run(config, invocation).await;
    }
    let answer = invocation.execute(&config, "once", Request::Sync).await?;
    print_answer(&config, invocation, &answer, StatusProblems::Include).await
}
