//! `iocsync apply` runs the `apply` command of one list, or of every list, again.

use anyhow::{Result, ensure};

use super::answer::{StatusProblems, print_answer};
use super::{Exit, Invocation, UsageError};
use crate::config::Config;
use crate::daemon::control::Request;
use crate::model::{Audit, Operation};

#[derive(clap::Args)]
pub struct Args {
    /// The list's name in the config. Without it, every list that has an `apply` command is applied
    sink: Option<String>,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let has_command = |name: &str| config.sinks.list(name).is_some_and(|list| list.is_applied_by_iocsync());
    let names: Vec<String> = match args.sink.as_deref().map(|name| name.trim_start_matches("sink:")) {
        Some(name) => {
            Config::find_by_name(&config.sinks, "sink", name)?;
            ensure!(has_command(name), UsageError(format!("`{name}` is not a list with an `apply` command")));
            vec![name.into()]
        }
        None => config.sinks.keys().filter(|name| has_command(name)).cloned().collect(),
    };
    ensure!(!names.is_empty(), UsageError("no list has an `apply` command".into()));

    let by = invocation.operator(None).await;
    let now = invocation.clock.now();
    let lists = names.clone();
    let store = invocation.store(&config).await?;
    let requested = store.write(move |tx| {
        for name in &lists {
            tx.sink_writer(name, now).update_control(|control| control.wants_apply = true)?;
            tx.audit(Audit::new(Operation::Apply, &format!("sink {name}"), by.clone(), now))?;
        }
        Ok(())
    });
    requested.await?;

    let mut answer = invocation.execute(&config, "apply", Request::Deliver).await?;
    answer.sinks.retain(|name, _| names.contains(name));
    for (name, outcome) in answer.sinks.iter_mut().filter(|(_, outcome)| outcome.error.is_none()) {
        let path = config.sinks.list(name).map(|list| list.path(&config.state_dir));
        if tokio::fs::try_exists(path.unwrap_or_default()).await? {
            answer.notes.push(format!("applied {name}"));
        } else {
            outcome.error = Some("it has no file to apply yet".into());
        }
    }
    print_answer(&config, invocation, &answer, StatusProblems::Ignore).await
}
