//! `iocsync once --dry-run` polls into a scratch copy of the store, and shows what would change in each sink.
//! In the real store, only the credit ledger changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Exit, Invocation};
use crate::config::Config;
use crate::daemon::{Engine, control};
use crate::model::ChangeCounts;
use crate::sink::blocklist::{Blocklist, Published};
use crate::source::Outcome;
use crate::store::{self, Reader, Store};
use crate::sys::blocking;

const MAX_EXAMPLES: usize = 20;

#[derive(Serialize)]
struct Preview {
    sources: BTreeMap<String, Outcome>,
    sinks: BTreeMap<String, SinkChanges>,
}

/// What would change in one sink. A list's changes are lines, and a stream sink's changes are events.
#[derive(Default, Serialize)]
struct SinkChanges {
    #[serde(flatten)]
    counts: ChangeCounts,
    #[serde(rename = "first")]
    examples: Vec<String>,
}

pub async fn run(config: Arc<Config>, invocation: &Invocation) -> Result<Exit> {
    let opened = invocation.store_or_scratch(&config).await?;
    let ledger = &opened.store;
    let scratch_folder = blocking(tempfile::tempdir).await.context("cannot make a temporary folder")?;
    ledger.copy_to(&scratch_folder.path().join(store::FILE_NAME)).await?;
    let scratch_store = Store::create(scratch_folder.path()).await?;
    let engine = Engine::assemble(config, &scratch_store, ledger, &invocation.clock).await?;
    engine.reconcile().await?;

    let sources = control::poll_all(&engine, None).await?;
    let sinks = scratch_store.read(move |store| preview_sinks(&engine, store)).await?;
    let preview = Preview { sources, sinks };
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
        for (name, SinkChanges { counts, examples }) in &self.sinks {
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
        lines.push("This was a dry run: no record or output was changed.".into());
        lines
    }
}

fn preview_sinks(engine: &Engine, store: &Reader<'_>) -> Result<BTreeMap<String, SinkChanges>> {
    let mut sinks = BTreeMap::new();
    for (name, sink) in &engine.config.sinks {
        let changes = match sink.plugin.as_list() {
            Some(list) => preview_list(engine, store, name, list)?,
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

/// Renders the list, and compares each of its files with the file on disk.
fn preview_list(engine: &Engine, store: &Reader<'_>, name: &str, list: &Blocklist) -> Result<SinkChanges> {
    let generation = store.sink(name).checkpoint::<Published>()?.map_or(0, |published| published.generation);
    let (selected, _) = list.select(store, &engine.protection.current())?;
    let output = list.render(&selected, generation);
    drop(selected);

    let mut changes = SinkChanges::default();
    let main_path = list.path(name, &engine.config.state_dir);
    for (path, new_bytes) in output.files(&main_path) {
        let old_bytes = std::fs::read(path).unwrap_or_default();
        changes.add_line_diff(&String::from_utf8_lossy(&old_bytes), &String::from_utf8_lossy(new_bytes));
    }
    Ok(changes)
}

impl SinkChanges {
    fn add_line_diff(&mut self, old_text: &str, new_text: &str) {
        let old_lines: BTreeSet<_> = old_text.lines().collect();
        let new_lines: BTreeSet<_> = new_text.lines().collect();
        for line in old_lines.difference(&new_lines) {
            self.counts.removed += 1;
            self.add_example_line('-', line);
        }
        for line in new_lines.difference(&old_lines) {
            self.counts.added += 1;
            self.add_example_line('+', line);
        }
    }

    fn add_example_line(&mut self, sign: char, line: &str) {
        if self.examples.len() < MAX_EXAMPLES {
            self.examples.push(format!("{sign} {}", line.trim()));
        }
    }
}
