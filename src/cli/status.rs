//! `iocsync status`

use anyhow::Result;

use super::{Exit, Invocation, table};
use crate::inspect::{SinkHealth, SourceHealth, Status, ago};
use crate::store::Store;

pub async fn run(call: &Invocation) -> Result<Exit> {
    let config = call.config().await?;
    let status = match Store::existing(&config.state_dir, call.clock.clone()).await? {
        Some(store) => Status::read(&config.setup(), &store).await?,
        None => Status::without_store(&config.setup(), call.clock.now()),
    };
    call.report(&status, lines(&status))?;
    Ok(Exit::success_if(status.problems.is_empty()))
}

fn lines(status: &Status) -> Vec<String> {
    let mut lines =
        vec![if status.problems.is_empty() { "All is well.".into() } else { "Needs attention:".into() }];
    lines.extend(status.problems.iter().map(|problem| format!("  {problem}")));
    lines.push(String::new());
    lines.push(format!(
        "Daemon:  {}",
        status.daemon.as_ref().map_or("not running".into(), |daemon| format!("running, pid {}", daemon.pid))
    ));
    lines.extend(status.credits.iter().map(|credits| format!("Credits: {}", credits.summary())));

    let when = |time| ago(time, status.server_time);
    let source = |(name, source): (&String, &SourceHealth)| {
        let next = source.next_poll.map_or("-".into(), |next| {
            if next <= status.server_time { "due".into() } else { when(Some(next)) }
        });
        [
            name.clone(),
            source.state().into(),
            when(source.last_success),
            source.newest_record.map_or("-".into(), |time| when(Some(time))),
            next,
        ]
    };
    let sink = |(name, sink): (&String, &SinkHealth)| {
        [name.clone(), sink.state().into(), ago(sink.status.last_success, status.time), sink.summary()]
    };
    if !status.sources.is_empty() {
        lines.push(String::new());
        lines.extend(table(
            [["SOURCE", "STATE", "LAST SUCCESS", "NEWEST RECORD", "NEXT POLL"].map(Into::into)]
                .into_iter()
                .chain(status.sources.iter().map(source)),
        ));
    }
    if !status.sinks.is_empty() {
        lines.push(String::new());
        lines.extend(table(
            [["SINK", "STATE", "LAST CHANGE", "CONTENT"].map(Into::into)]
                .into_iter()
                .chain(status.sinks.iter().map(sink)),
        ));
    }

    let notes: Vec<String> = status.notes().iter().map(|note| format!("  {note}")).collect();
    if !notes.is_empty() {
        lines.extend([String::new(), "Notes:".into()].into_iter().chain(notes));
    }
    lines
}
