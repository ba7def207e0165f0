//! `iocsync once --dry-run` polls into a scratch copy of the store, and shows what would change in each sink.
//! In the real store, only the credit ledger changes.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::{Exit, Invocation};
use crate::config::Config;
use crate::daemon::{Engine, control};
use crate::inspect::Problem;
use crate::model::{ChangeCounts, ProblemKind};
use crate::sink::blocklist::{Blocklist, Choice, Difference};
use crate::source::Outcome;
use crate::store::{Reader, Store};

const MAX_EXAMPLES: usize = 20;

#[derive(Serialize)]
struct Preview {
    sources: BTreeMap<String, Outcome>,
    sinks: BTreeMap<String, SinkChanges>,
    /// One sentence for each hold and each evident rename that the store would have after the polls.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    holds: Vec<String>,
}

/// What would change in one sink. A list's changes are entries, and a stream sink's changes are events.
#[derive(Default, Serialize)]
struct SinkChanges {
    #[serde(flatten)]
    counts: ChangeCounts,
    #[serde(rename = "first")]
    examples: Vec<String>,
    /// Why the guard would hold a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    held: Option<String>,
}

pub async fn run(config: Arc<Config>, invocation: &Invocation) -> Result<Exit> {
    let ledger = Store::existing_or_copy(&config.state_dir).await?;
    let scratch_store = Store::copy_of(&config.state_dir).await?;
    let engine = Engine::assemble(config, &scratch_store, &ledger, &invocation.clock).await?;
    engine.reconcile().await?;

    let sources = control::poll_all(&engine, None).await?;
    let problems = engine.status().await?.problems;
    let is_hold = |problem: &&Problem| matches!(problem.kind, ProblemKind::Held | ProblemKind::Renamed);
    let holds = problems.iter().filter(is_hold).map(Problem::title).collect();
    let sinks = scratch_store.read(move |store| preview_sinks(&engine, store)).await?;
    let preview = Preview { sources, sinks, holds };
    invocation.print(&preview, preview.describe())?;
    let any_failed = preview.sources.values().any(|outcome| matches!(outcome, Outcome::Failed { .. }));
    Ok(Exit::success_if(!any_failed))
}

impl Preview {
    fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, outcome) in &self.sources {
            lines.push(format!("source {name}: {outcome}"));
        }
        lines.extend_from_slice(&self.holds);
        for (name, SinkChanges { counts, examples, held }) in &self.sinks {
            lines.extend(held.iter().map(|reason| format!("sink {name}: would be held, because {reason}")));
            if counts.is_empty() {
                lines.push(format!("sink {name}: would not change"));
            } else {
                lines.push(format!("sink {name}: would have {counts}"));
            }
            lines.extend(examples.iter().map(|example| format!("  {example}")));
            let total = counts.added + counts.updated + counts.removed;
            let not_shown = total.saturating_sub(examples.len() as u64);
            if not_shown > 0 {
                lines.push(format!("  and {not_shown} more"));
            }
        }
        lines.push("This was a dry run: no record or sink was changed.".into());
        lines
    }
}

fn preview_sinks(engine: &Engine, store: &Reader<'_>) -> Result<BTreeMap<String, SinkChanges>> {
    let mut sinks = BTreeMap::new();
    for name in engine.config.sinks.keys() {
        let changes = match engine.config.sinks.list(name) {
            Some(list) => preview_list(engine, store, list)?,
            None => preview_stream(store, name)?,
        };
        sinks.insert(name.clone(), changes);
    }
    Ok(sinks)
}

fn preview_stream(store: &Reader<'_>, name: &str) -> Result<SinkChanges> {
    let mut changes = SinkChanges::default();
    store.sink(name).each_pending(|event| {
        changes.counts.count(event.action);
        if changes.examples.len() < MAX_EXAMPLES {
            changes.examples.push(format!("{} {}", event.action, event.key));
        }
    })?;
    Ok(changes)
}

/// Compares what the list would hold with the entries of its files.
fn preview_list(engine: &Engine, store: &Reader<'_>, list: &Blocklist) -> Result<SinkChanges> {
    let list_state = list.list_state(store, engine.clock.now())?;
    let Choice { selected, hold, .. } = list.choose(
        store,
        &engine.config.state_dir,
        &engine.protection.current(),
        &engine.config.guard,
        &list_state,
    )?;
    let difference = match selected {
        Some((selected, _)) => list.difference(store, &engine.config.state_dir, &selected)?,
        None => Difference::default(),
    };
    let counts = ChangeCounts {
        added: difference.added.len() as u64,
        updated: 0,
        removed: difference.removed.len() as u64,
    };
    let examples = difference.lines(MAX_EXAMPLES).collect();
    Ok(SinkChanges { counts, examples, held: hold.map(|hold| hold.reason.to_string()) })
}
