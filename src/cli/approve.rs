//! `iocsync approve`

use anyhow::Result;
use serde::Serialize;

use super::{Exit, Invocation, once};
use crate::config::Config;
use crate::daemon::control::Request;
use crate::model::Gap;
use crate::store::HeldChange;

#[derive(clap::Args)]
pub struct Args {
    /// The source's name in the config
    source: String,
    /// Only show all that it would change
    #[arg(long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Pending {
    held: u64,
    changes: Vec<HeldChange>,
    gaps: Vec<Gap>,
}

pub async fn run(Args { source, dry_run }: Args, call: &Invocation) -> Result<Exit> {
    let (config, name) = (call.config().await?, source.clone());
    let pending = call.store(&config).await?;
    let pending = pending.read(move |store| {
        Ok(Pending {
            held: store.hold(&name)?.map_or(0, |hold| hold.removals + hold.additions),
            changes: store.held_changes(&name, if dry_run { 100_000 } else { 20 })?,
            gaps: store
                .gaps(&name)?
                .into_iter()
                .filter(|gap| !gap.acknowledged)
                .map(|recorded| recorded.gap)
                .collect(),
        })
    });
    let pending = pending.await?;
    // A source that has left the config can still have removals held.
    if pending.held == 0 {
        Config::named(&config.sources, "source", &source)?;
    }

    let change = |HeldChange { key, cause }: &HeldChange| {
        cause.map_or(format!("add {key}"), |cause| format!("remove {key} ({cause})"))
    };
    let mut lines: Vec<String> = pending.changes.iter().map(change).collect();
    lines.extend(
        Some(pending.held.saturating_sub(lines.len() as u64))
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more")),
    );
    lines.extend(pending.gaps.iter().map(|gap| format!("acknowledge the gap from {gap}")));
    if lines.is_empty() || dry_run {
        lines.push(if lines.is_empty() {
            format!("{source} has nothing to approve.")
        } else {
            format!("To do this, run `iocsync approve {source}`.")
        });
        call.report(&pending, lines)?;
        return Ok(Exit::Success);
    }
    let mut answer = call.execute(&config, "approve", Request::Approve { source }).await?;
    answer.notes = lines;
    Ok(Exit::success_if(once::conclude(&config, call, &answer, false).await?))
}
