//! `iocsync approve` releases a source's held changes and acknowledges its gaps.

use anyhow::Result;
use serde::Serialize;

use super::answer::{StatusProblems, print_answer};
use super::{Exit, Invocation};
use crate::config::Config;
use crate::daemon::control::Request;
use crate::model::Gap;
use crate::store::{HeldChange, Reader};

const MAX_CHANGES_SHOWN: usize = 20;
const MAX_CHANGES_SHOWN_IN_DRY_RUN: usize = 100_000;

#[derive(clap::Args)]
pub struct Args {
    /// The source's name in the config
    source: String,
    /// Only show all that it would change
    #[arg(long)]
    dry_run: bool,
}

/// What waits for the operator's approval.
#[derive(Serialize)]
struct Pending {
    /// The number of held changes. `changes` may show only the first few.
    held: u64,
    changes: Vec<HeldChange>,
    gaps: Vec<Gap>,
}

impl Pending {
    fn read(store: &Reader<'_>, source: &str, max_changes: usize) -> Result<Self> {
        let held = store.holds().of_source(source)?.map_or(0, |hold| hold.removals + hold.additions);
        let changes = store.holds().changes(source, max_changes)?;
        let unacknowledged =
            store.source(source).gaps()?.into_iter().filter(|recorded| !recorded.acknowledged);
        let gaps = unacknowledged.map(|recorded| recorded.gap).collect();
        Ok(Self { held, changes, gaps })
    }

    fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for HeldChange { key, cause } in &self.changes {
            lines.push(match cause {
                Some(cause) => format!("remove {key} ({cause})"),
                None => format!("add {key}"),
            });
        }
        let not_shown = self.held.saturating_sub(self.changes.len() as u64);
        if not_shown > 0 {
            lines.push(format!("and {not_shown} more"));
        }
        for gap in &self.gaps {
            lines.push(format!("acknowledge the gap from {gap}"));
        }
        lines
    }
}

pub async fn run(Args { source, dry_run }: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config().await?;
    let store = invocation.store(&config).await?;
    let max_changes = if dry_run { MAX_CHANGES_SHOWN_IN_DRY_RUN } else { MAX_CHANGES_SHOWN };
    let name = source.clone();
    let pending = store.read(move |store| Pending::read(store, &name, max_changes)).await?;
    // A source that has left the config can still have removals held.
    if pending.held == 0 {
        Config::find_by_name(&config.sources, "source", &source)?;
    }

    let mut lines = pending.describe();
    if lines.is_empty() {
        invocation.print(&pending, [format!("{source} has nothing to approve.")])?;
        return Ok(Exit::Success);
    }
    if dry_run {
        lines.push(format!("To do this, run `iocsync approve {source}`."));
        invocation.print(&pending, lines)?;
        return Ok(Exit::Success);
    }
    let mut answer = invocation.execute(&config, "approve", Request::Approve { source }).await?;
    answer.notes = lines;
    print_answer(&config, invocation, &answer, StatusProblems::Ignore).await
}
