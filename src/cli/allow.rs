//! `iocsync allow` adds, removes and lists allowances, which are values that the operator unblocks by hand.

use anyhow::{Result, ensure};

use super::answer::{StatusProblems, print_answer};
use super::{Exit, Invocation, UsageError, table};
use crate::config::Config;
use crate::daemon::control::{Answer, Request};
use crate::inspect::Status;
use crate::model::{Allowance, Observable, Period, Time, format_duration};
use crate::store::Store;
use crate::sys::text::printable;

/// An error message quotes at most this much of an invalid value.
const MAX_QUOTED_CHARS: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    /// An address, range, name (with its subdomains), URL or hash
    #[arg(required_unless_present = "list")]
    value: Option<String>,
    /// Allow it only for this long, such as 24h
    #[arg(long = "for", value_name = "TIME")]
    period: Option<Period>,
    /// Why, for whoever asks later
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Take an allowance back
    #[arg(long, conflicts_with_all = ["period", "reason"])]
    remove: bool,
    /// List the allowances in force
    #[arg(long, conflicts_with_all = ["value", "period", "reason", "remove"])]
    list: bool,
}

pub async fn run(args: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config().await?;
    let now = invocation.clock.now();
    let Some(text) = args.value else {
        return list_allowances(&config, invocation, now).await;
    };
    let value = Observable::detect(&text).ok_or_else(|| {
        UsageError(format!(
            "`{}` is not an address, range, name, URL or hash",
            printable(&text, MAX_QUOTED_CHARS)
        ))
    })?;

    let store = Store::create(&config.state_dir).await?;
    let key = value.key();
    let note = if args.remove {
        let removed = store.write(move |tx| tx.allowance_writer().remove(&key)).await?;
        ensure!(removed, "{value} is not allowed by hand; see `iocsync allow --list`");
        format!("{value} is no longer allowed")
    } else {
        let until = args.period.map(|period| now + period.0);
        let allowance = Allowance { key, reason: args.reason, created: now, until };
        store.write(move |tx| tx.allowance_writer().add(&allowance)).await?;
        match args.period {
            Some(period) => format!("{value} is allowed for {}", format_duration(period.0)),
            None => format!("{value} is allowed"),
        }
    };
    drop(store);

    let mut answer = invocation.execute(&config, "allow", Request::Deliver).await?;
    answer.notes.push(note);
    flag_stale_lists(&config, invocation, &mut answer).await?;
    print_answer(&config, invocation, &answer, StatusProblems::Ignore).await
}

async fn list_allowances(config: &Config, invocation: &Invocation, now: Time) -> Result<Exit> {
    let opened = invocation.store_or_scratch(config).await?;
    let allowances = opened.store.read(move |store| store.allowances().in_force(now)).await?;
    let lines = if allowances.is_empty() {
        vec!["Nothing is allowed by hand.".into()]
    } else {
        table(allowances.iter().map(allowance_row))
    };
    invocation.print(&allowances, lines)?;
    Ok(Exit::Success)
}

fn allowance_row(allowance: &Allowance) -> [String; 3] {
    let until = match allowance.until {
        Some(until) => format!("until {}", until.to_rfc3339_seconds()),
        None => "until removed".into(),
    };
    [allowance.key.clone(), until, allowance.reason.clone().unwrap_or_default()]
}

/// Marks a list as failed if its file exists although this database has never published it. Such a file was left
/// unchanged, so it may still block the value.
async fn flag_stale_lists(config: &Config, invocation: &Invocation, answer: &mut Answer) -> Result<()> {
    let store = invocation.store(config).await?;
    let status = Status::read(&config.setup(), &store, invocation.clock.now()).await?;
    for (name, outcome) in &mut answer.sinks {
        let Some(list) = config.sinks.get(name).and_then(|sink| sink.plugin.as_list()) else { continue };
        let path = list.path(name, &config.state_dir);
        let is_unpublished = status.sinks.get(name).is_some_and(|sink| sink.list.is_none());
        if is_unpublished && tokio::fs::try_exists(&path).await? && outcome.error.is_none() {
            outcome.error = Some(format!(
                "{} is an earlier store's and is still in force unchanged; edit or delete it",
                path.display()
            ));
        }
    }
    Ok(())
}
