//! `iocsync status` prints the problems, the credits, and the health of each source and sink.

use anyhow::Result;

use super::{Exit, Invocation, table};
use crate::inspect::{Status, relative_time};
use crate::store::{Store, UpgradePending};
use crate::sys::text::count;

pub async fn run(invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let setup = config.setup();
    let now = invocation.clock.now();
    let status = match Store::existing_without_waiting(&config.state_dir).await {
        Ok(Some(store)) => {
            config.restricted_outputs(&store).await?.iter().for_each(|warning| tracing::warn!("{warning}"));
            Status::read(&setup, &store, now).await?
        }
        Ok(None) => Status::without_store(&setup, now),
        Err(error) => match error.downcast_ref::<UpgradePending>() {
            Some(pending) => Status::before_upgrade(pending, now),
            None => return Err(error),
        },
    };
    invocation.print(&status, describe(&status))?;
    Ok(Exit::success_if(status.problems.is_empty()))
}

fn describe(status: &Status) -> Vec<String> {
    let mut lines = vec![status.headline() + if status.problems.is_empty() { "." } else { ":" }];
    for problem in &status.problems {
        lines.push(format!("  {problem}"));
        lines.push(format!("    {}", problem.advice(status.time)));
        if !problem.sample.is_empty() {
            let sample = Vec::from_iter(problem.sample.iter().map(ToString::to_string));
            lines.push(format!("    Among the changes: {}.", sample.join(", ")));
        }
    }

    lines.push(String::new());
    lines.push(match &status.daemon {
        Some(daemon) => format!("Daemon:  running, pid {}", daemon.pid),
        None => "Daemon:  not running".into(),
    });
    if let Some(credits) = &status.credits {
        lines.push(format!("Credits: {}", credits.summary()));
    }
    if status.allowances + status.blocks > 0 {
        let (allowances, blocks) = (count(status.allowances, "allowance"), count(status.blocks, "block"));
        lines.push(format!("By hand: {allowances}, {blocks}"));
    }

    if !status.sources.is_empty() {
        lines.push(String::new());
        lines.extend(source_table(status));
    }
    if !status.sinks.is_empty() {
        lines.push(String::new());
        lines.extend(sink_table(status));
    }
    if !status.logs.is_empty() {
        lines.push(String::new());
        lines.extend(log_table(status));
    }
    let notes = status.notes();
    if !notes.is_empty() {
        lines.push(String::new());
        lines.push("Notes:".into());
        lines.extend(notes.iter().map(|note| format!("  {note}")));
    }
    lines
}

fn source_table(status: &Status) -> Vec<String> {
    let now = status.server_time;
    let headings =
        ["SOURCE", "STATE", "ENTRIES", "LAST CHANGE", "LAST SUCCESS", "NEWEST RECORD", "NEXT POLL"];
    let mut rows = vec![headings.map(String::from)];
    for (name, source) in &status.sources {
        let last_success = relative_time(source.last_success, now);
        let newest_record = match source.newest_record {
            Some(time) => relative_time(Some(time), now),
            None => "-".into(),
        };
        let next_poll = source.describe_next_poll(now);
        let entries = source.entries.map_or("-".into(), |entries| entries.to_string());
        let last_change =
            source.last_change.map_or("-".into(), |time| relative_time(Some(time), status.time));
        rows.push([
            name.clone(),
            source.state().into(),
            entries,
            last_change,
            last_success,
            newest_record,
            next_poll,
        ]);
    }
    table(rows)
}

fn sink_table(status: &Status) -> Vec<String> {
    let mut rows = vec![["SINK", "STATE", "LAST CHANGE", "CONTENT"].map(String::from)];
    for (name, sink) in &status.sinks {
        let last_change = relative_time(sink.status.last_success, status.time);
        rows.push([name.clone(), sink.state().into(), last_change, sink.summary()]);
    }
    table(rows)
}

fn log_table(status: &Status) -> Vec<String> {
    let mut rows = vec![["LOG", "STATE", "LINES", "HITS", "LAST LINE"].map(String::from)];
    for (name, log) in &status.logs {
        let last_line = relative_time(log.0.last_line, status.time);
        rows.push([
            name.clone(),
            log.state().into(),
            log.0.lines.to_string(),
            log.0.hits.to_string(),
            last_line,
        ]);
    }
    table(rows)
}
