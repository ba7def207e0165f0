//! `iocsync replay`

use anyhow::Result;

use super::{Exit, Invocation, When, once, table};
use crate::config::Config;
use crate::daemon::control::{Replay, Request};
use crate::sys::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// The sink's name in the config. Without options, it is sent every live record as a new `added` event
    sink: String,
    /// Send the journal's events again from this date, time or age on, with the ids that they had
    #[arg(long, value_name = "WHEN")]
    since: Option<When>,
    /// Send the events that the receiver refused
    #[arg(long, conflicts_with = "since")]
    refused: bool,
    /// Only list the refused events
    #[arg(long, requires = "refused")]
    list: bool,
    /// Give the refused events up
    #[arg(long, requires = "refused", conflicts_with = "list")]
    discard: bool,
}

pub async fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let (config, sink) = (call.config().await?, args.sink);
    Config::named(&config.sinks, "sink", &sink)?;
    let store = call.store(&config).await?;
    if args.list {
        let refusals = store.read(move |store| store.refusals(&sink, 10_000)).await?;
        let rows = refusals.iter().map(|refusal| {
            [
                refusal.event.id.to_string(),
                refusal.event.action.to_string(),
                refusal.event.key.clone(),
                refusal.reason.clone(),
            ]
        });
        call.report(&refusals, table(rows))?;
        return Ok(Exit::Success);
    }
    if args.discard {
        let discarded = store.write(move |tx| tx.discard_refusals(&sink)).await?;
        call.report(
            &serde_json::json!({ "discarded": discarded }),
            [format!("discarded {}", count(discarded, "event"))],
        )?;
        return Ok(Exit::Success);
    }

    let what = args.since.map_or(if args.refused { Replay::Refused } else { Replay::Live }, |since| {
        Replay::Since(since.resolve(call.clock.now()))
    });
    let mut answer = call.execute(&config, "replay", Request::Replay { sink: sink.clone(), what }).await?;
    let refused = store.read(move |store| store.refusal_count(&sink)).await?;
    answer.notes.extend((refused > 0).then(|| format!("{} set aside", count(refused, "refused event"))));
    Ok(Exit::success_if(once::conclude(&config, call, &answer, false).await? && refused == 0))
}
