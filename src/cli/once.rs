//! `iocsync once`

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::{Exit, Invocation, dry_run, table};
use crate::config::Config;
use crate::daemon::control::{Answer, Request};
use crate::inspect::Status;
use crate::sys::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// Poll, which costs credits, but only show what would change in each sink
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let config = call.runnable_config().await?;
    if args.dry_run {
        return dry_run::run(config, call).await;
    }
    let answer = call.execute(&config, "once", Request::Sync).await?;
    let well = conclude(&config, call, &answer, true).await?;
    Ok(Exit::success_if(well))
}

/// Prints what a request did. Returns whether all is well; `with_problems` counts what was already amiss too.
pub async fn conclude(
    config: &Arc<Config>,
    call: &Invocation,
    answer: &Answer,
    with_problems: bool,
) -> Result<bool> {
    #[derive(Serialize)]
    struct Summary<'a> {
        #[serde(flatten)]
        answer: &'a Answer,
        problems: &'a [String],
    }
    let status = Status::read(&config.setup(), &call.store(config).await?).await?;
    let problems = if with_problems { &status.problems[..] } else { &[] };
    // A failure is already in its own row.
    let errors: Vec<_> = status
        .sources
        .values()
        .filter_map(|source| source.error.as_ref())
        .chain(answer.sinks.values().filter_map(|sink| sink.error.as_ref()))
        .collect();
    let further = problems
        .iter()
        .filter(|problem| !errors.iter().any(|error| problem.ends_with(*error)))
        .map(|problem| format!("attention: {problem}"));
    let lines = answer.notes.iter().cloned().chain(rows(answer, &status)).chain(further);
    call.report_delivery(config, &Summary { answer, problems }, lines)?;
    Ok(answer.succeeded() && problems.is_empty())
}

pub fn rows(answer: &Answer, status: &Status) -> Vec<String> {
    let sources = answer.sources.iter().map(|(name, outcome)| {
        let report = status.sources.get(name);
        let skipped = report
            .filter(|report| report.rejected_rows > 0)
            .map(|report| format!("; {} skipped", count(report.rejected_rows, "bad row")));
        let backlog =
            report.filter(|report| !report.backlog.is_empty()).map(|_| "; a backlog waits for credits");
        [
            "source".into(),
            name.clone(),
            format!("{outcome}{}{}", skipped.unwrap_or_default(), backlog.unwrap_or_default()),
        ]
    });
    let sinks = answer.sinks.iter().map(|(name, report)| {
        let text = match (&report.error, status.sinks.get(name)) {
            (Some(error), _) => format!("failed: {error}"),
            (None, Some(sink)) if sink.kind == "blocklist" => sink.summary(),
            (None, _) if report.delivered == 0 => "up to date".into(),
            (None, _) => format!("{} delivered", count(report.delivered, "event")),
        };
        ["sink".into(), name.clone(), text]
    });
    table(sources.chain(sinks))
}
