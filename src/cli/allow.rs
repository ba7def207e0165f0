//! `iocsync allow`

use anyhow::Result;

use super::{Exit, Invocation, Usage, once, table};
use crate::daemon::control::Request;
use crate::inspect::Status;
use crate::model::{Allowance, Observable, Period, human};
use crate::store::Store;
use crate::sys::text::printable;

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

pub async fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let (config, now) = (call.config().await?, call.clock.now());
    let Some(text) = args.value else {
        let allowances =
            call.store_or_scratch(&config).await?.0.read(move |store| store.allowances(now)).await?;
        let until = |allowance: &Allowance| {
            allowance.until.map_or("until removed".into(), |until| format!("until {}", until.with_seconds()))
        };
        let rows = allowances.iter().map(|allowance| {
            [allowance.key.clone(), until(allowance), allowance.reason.clone().unwrap_or_default()]
        });
        call.report(
            &allowances,
            if allowances.is_empty() { vec!["Nothing is allowed by hand.".into()] } else { table(rows) },
        )?;
        return Ok(Exit::Success);
    };
    let value = Observable::detect(&text).ok_or_else(|| {
        Usage(format!("`{}` is not an address, range, name, URL or hash", printable(&text, 80)))
    })?;

    let allowance = Allowance {
        key: value.key(),
        reason: args.reason,
        created: now,
        until: args.period.map(|period| now + period.0),
    };
    let store = Store::create(&config.state_dir, call.clock.clone()).await?;
    let changed = store.write(move |tx| {
        if args.remove { tx.disallow(&allowance.key) } else { tx.allow(&allowance).map(|()| true) }
    });
    anyhow::ensure!(changed.await?, "{value} is not allowed by hand; see `iocsync allow --list`");
    drop(store);

    let mut answer = call.execute(&config, "allow", Request::Deliver).await?;
    answer.notes.push(match args.period {
        _ if args.remove => format!("{value} is no longer allowed"),
        Some(period) => format!("{value} is allowed for {}", human(period.0)),
        None => format!("{value} is allowed"),
    });
    let status = Status::read(&config.setup(), &call.store(&config).await?).await?;
    for (name, report) in &mut answer.sinks {
        let path = config
            .sinks
            .get(name)
            .and_then(|sink| sink.plugin.as_list())
            .map(|list| list.path(name, &config.state_dir));
        let Some(path) = path.filter(|_| status.sinks.get(name).is_some_and(|sink| sink.list.is_none()))
        else {
            continue;
        };
        if tokio::fs::try_exists(&path).await? {
            report.error.get_or_insert(format!(
                "{} is an earlier store's and is still in force unchanged; edit or delete it",
                path.display()
            ));
        }
    }
    Ok(Exit::success_if(once::conclude(&config, call, &answer, false).await?))
}
