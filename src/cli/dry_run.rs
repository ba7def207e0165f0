//! `iocsync once --dry-run`: polls into a scratch copy of the store. Only the ledger of the real one changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Exit, Invocation};
use crate::config::Config;
use crate::daemon::{Engine, control};
use crate::sink::blocklist::Published;
use crate::source::Outcome;
use crate::store::{self, ChangeCounts, Reader, Store};
use crate::sys::blocking;

const SHOWN: usize = 20;

#[derive(Serialize)]
struct Preview {
    sources: BTreeMap<String, Outcome>,
    sinks: BTreeMap<String, Changes>,
}

/// For a list, lines; for a stream sink, events.
#[derive(Default, Serialize)]
struct Changes {
    #[serde(flatten)]
    tally: ChangeCounts,
    first: Vec<String>,
}

pub async fn run(config: Arc<Config>, call: &Invocation) -> Result<Exit> {
    let (ledger, no_store) = call.store_or_scratch(&config).await?;
    let scratch = blocking(tempfile::tempdir).await.context("cannot make a temporary folder")?;
    ledger.copy_to(&scratch.path().join(store::FILE_NAME)).await?;
    let engine =
        Engine::assemble(config.clone(), &Store::create(scratch.path(), call.clock.clone()).await?, &ledger)
            .await?;
    engine.reconcile().await?;
    let sources = control::poll_all(&engine, None).await?;

    let previewed = engine.clone();
    let sinks = engine.store.read(move |store| {
        previewed
            .config
            .sinks
            .keys()
            .map(|name| Ok((name.clone(), changes(&previewed, store, name)?)))
            .collect()
    });
    let preview = Preview { sources, sinks: sinks.await? };
    let mut lines: Vec<String> =
        preview.sources.iter().map(|(name, outcome)| format!("source {name}: {outcome}")).collect();
    for (name, Changes { tally, first }) in &preview.sinks {
        lines.push(format!(
            "sink {name}: {}",
            if tally.is_empty() { "would not change".into() } else { format!("would have {tally}") }
        ));
        lines.extend(first.iter().map(|change| format!("  {change}")));
        let more = (tally.added + tally.updated + tally.removed).saturating_sub(first.len() as u64);
        lines.extend((more > 0).then(|| format!("  and {more} more")));
    }
    call.report(
        &preview,
        lines.into_iter().chain(["This was a dry run: no record or output was changed.".into()]),
    )?;
    drop(no_store);
    Ok(Exit::success_if(!preview.sources.values().any(|outcome| matches!(outcome, Outcome::Failed { .. }))))
}

fn changes(engine: &Engine, store: &Reader<'_>, name: &str) -> Result<Changes> {
    let mut changes = Changes::default();
    let Some(list) = engine.config.sinks[name].plugin.as_list() else {
        store.each_pending(name, |event| {
            changes.tally.count(event.action);
            if changes.first.len() < SHOWN {
                changes.first.push(format!("{} {}", event.action, event.key));
            }
        })?;
        return Ok(changes);
    };
    let generation = store.checkpoint::<Published>(name)?.map_or(0, |published| published.generation);
    let output = list.render(&list.select(store, &engine.store.protection())?.0, generation);
    let path = list.path(name, &engine.config.state_dir);
    for (path, after) in output.files(&path) {
        let before = std::fs::read(path).unwrap_or_default();
        let [before, after] = [&before[..], after].map(String::from_utf8_lossy);
        let [before, after] = [&before, &after].map(|text| text.lines().collect::<BTreeSet<_>>());
        changes.tally.added += after.difference(&before).count() as u64;
        changes.tally.removed += before.difference(&after).count() as u64;
        let lines = before
            .difference(&after)
            .map(|line| format!("- {}", line.trim()))
            .chain(after.difference(&before).map(|line| format!("+ {}", line.trim())));
        changes.first.extend(lines.take(SHOWN - changes.first.len()));
    }
    Ok(changes)
}
