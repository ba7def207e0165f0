//! `iocsync rollback` returns a source to how it was, and pauses it.

use anyhow::Result;

use super::answer::{StatusProblems, print_answer};
use super::{Exit, Invocation, TimeArg};
use crate::config::Config;
use crate::daemon::control::Request;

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
    invocation.store(&config).await?;
    let note = format!("source {source} is rolled back and paused; `iocsync resume {source}` polls it again");
    let to = to.map(|to| to.resolve(invocation.clock.now()));
    let request = Request::Rollback { source, to, by: invocation.operator(reason).await };
    let mut answer = invocation.execute(&config, "rollback", request).await?;
    answer.notes.push(note);
    print_answer(&config, invocation, &answer, StatusProblems::Ignore).await
}
