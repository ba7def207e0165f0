//! `iocsync pause` stops a source's polls or a sink's updates, and `iocsync resume` ends that.

use anyhow::{Result, ensure};

use super::answer::{StatusProblems, print_answer};
use super::target::Target;
use super::{Exit, Invocation, UsageError};
use crate::daemon::control::Request;
use crate::model::{Audit, Operation};
use crate::sink::taxii;
use crate::store::Pause;

#[derive(clap::Args)]
pub struct Args {
    /// A source or a sink. If a source has the same name, write the sink as sink:NAME
    name: String,
    /// The reason, which is kept in the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub async fn pause(args: Args, invocation: &Invocation) -> Result<Exit> {
    run(args, Operation::Pause, invocation).await
}

pub async fn resume(args: Args, invocation: &Invocation) -> Result<Exit> {
    run(args, Operation::Resume, invocation).await
}

async fn run(args: Args, operation: Operation, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let target = Target::find(&config, &args.name)?;
    let is_collection = matches!(&target, Target::Sink(name) if name.starts_with(taxii::PREFIX));
    ensure!(!is_collection, UsageError("a TAXII collection cannot be paused; pause its sources".into()));
    let by = invocation.operator(args.reason).await;
    // The store must know the source or sink, which may be new in the config.
    invocation.execute(&config, "pause", Request::Reconcile).await?;

    let is_pause = operation == Operation::Pause;
    let consequence = match &target {
        Target::Source(_) if is_pause => "it is not polled, and keeps what it lists",
        Target::Source(_) => "its next poll brings it up to date",
        Target::Sink(_) if !is_pause => "it catches up now",
        Target::Sink(name) if config.sinks[name].plugin.as_list().is_some() => {
            "only `allow`, `block` and protection change it"
        }
        Target::Sink(_) => "its events wait in the journal",
    };
    let subject = target.to_string();
    let now = invocation.clock.now();
    let store = invocation.store(&config).await?;
    let written = store.write(move |tx| {
        let mut has_changed = false;
        let mut update = |pause: &mut Option<Pause>| {
            has_changed = pause.is_some() != is_pause;
            *pause = is_pause.then(|| pause.take().unwrap_or(Pause { since: now, by: by.clone() }));
        };
        match &target {
            Target::Source(name) => {
                tx.source_writer(name, now).update_control(|control| update(&mut control.pause))?
            }
            Target::Sink(name) => {
                tx.sink_writer(name, now).update_control(|control| update(&mut control.pause))?
            }
        }
        if has_changed {
            tx.audit(Audit::new(operation, &target.to_string(), by, now))?;
        }
        Ok(has_changed)
    });
    let note = match (written.await?, is_pause) {
        (true, true) => format!("{subject} is paused: {consequence}"),
        (true, false) => format!("{subject} is resumed: {consequence}"),
        (false, true) => format!("{subject} was paused already"),
        (false, false) => format!("{subject} was not paused"),
    };
    drop(store);

    let mut answer = invocation.execute(&config, "pause", Request::Deliver).await?;
    answer.notes.push(note);
    let exit = print_answer(&config, invocation, &answer, StatusProblems::Ignore).await?;
    // A sink is often paused because it fails, and the pause has succeeded all the same.
    Ok(if is_pause { Exit::Success } else { exit })
}
