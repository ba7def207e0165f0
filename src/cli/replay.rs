//! `iocsync replay` delivers events to a stream sink again, and lists or discards the sink's refused events.

use anyhow::Result;

use super::answer::{StatusProblems, print_answer};
use super::{Exit, Invocation, TimeArg, table};
use crate::config::Config;
use crate::daemon::control::{Replay, Request};
use crate::store::Store;
use crate::sys::text::count;

const MAX_REFUSED_SHOWN: usize = 10_000;

#[derive(clap::Args)]
pub struct Args {
    /// The sink's name in the config. Without options, it is sent every live record as a new `added` event
    sink: String,
    /// Send the journal's events again from this date, time or age on, with the ids that they had
    #[arg(long, value_name = "WHEN")]
    since: Option<TimeArg>,
    /// Send the events that the receiver refused
    #[arg(long, conflicts_with = "since")]
    refused: bool,
    /// Only list the refused events
    #[arg(long, requires = "refused")]
    list: bool,
    /// Discard the refused events
    #[arg(long, requires = "refused", conflicts_with = "list")]
    discard: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config().await?;
    let sink = args.sink;
    Config::find_by_name(&config.sinks, "sink", &sink)?;
    let store = invocation.store(&config).await?;
    if args.list {
        return list_refused(&store, sink, invocation).await;
    }
    if args.discard {
        return discard_refused(&store, sink, invocation).await;
    }

    let what = match args.since {
        Some(since) => Replay::Since(since.resolve(invocation.clock.now())),
        None if args.refused => Replay::Refused,
        None => Replay::Live,
    };
    let mut answer =
        invocation.execute(&config, "replay", Request::Replay { sink: sink.clone(), what }).await?;
    let refused = store.read(move |store| store.sink(&sink).refused_count()).await?;
    if refused > 0 {
        answer.notes.push(format!("{} set aside", count(refused, "refused event")));
    }
    let exit = print_answer(&config, invocation, &answer, StatusProblems::Ignore).await?;
    Ok(if refused > 0 { Exit::NeedsAttention } else { exit })
}

async fn list_refused(store: &Store, sink: String, invocation: &Invocation) -> Result<Exit> {
    let refusals = store.read(move |store| store.sink(&sink).refused_events(MAX_REFUSED_SHOWN)).await?;
    let rows = refusals.iter().map(|refusal| {
        let event = &refusal.event;
        [event.id.to_string(), event.action.to_string(), event.key.clone(), refusal.reason.clone()]
    });
    invocation.print(&refusals, table(rows))?;
    Ok(Exit::Success)
}

async fn discard_refused(store: &Store, sink: String, invocation: &Invocation) -> Result<Exit> {
    let now = invocation.clock.now();
    let discarded = store.write(move |tx| tx.sink_writer(&sink, now).discard_refused()).await?;
    let message = format!("discarded {}", count(discarded, "event"));
    invocation.print(&serde_json::json!({ "discarded": discarded }), [message])?;
    Ok(Exit::Success)
}
