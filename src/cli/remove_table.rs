//! `iocsync remove-table` deletes the table of an `nftables` sink, which unblocks everything in it.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Exit, Invocation, UsageError};
use crate::config::{Config, is_valid_name};
use crate::inspect::{ConfigSummary, Installed};
use crate::model::{Audit, Operation};
use crate::sink::blocklist::nftables::{self, table_name};
use crate::store::{Store, lock};
use crate::sys::blocking;

#[derive(clap::Args)]
pub struct Args {
    /// The name of the sink or of its table. The sink need not be in the config any more
    name: String,
    /// The reason, which is kept in the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

#[derive(Serialize)]
struct Effect {
    table: String,
    removed: bool,
}

pub async fn run(Args { name, reason }: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let table = find_table(&config, &name)?;
    let is_configured = config.sinks.keys().any(|sink| configured_table(&config, sink) == Some(&table));
    let folder = config.state_dir.clone();
    let is_running = blocking(move || lock::holder(&folder)).await.is_some_and(|holder| holder.is_daemon());
    ensure!(
        !(is_configured && is_running),
        "the daemon would put the table back; first stop the daemon, or take the sink out of the config"
    );

    let removed = nftables::remove_table(&table, &config.state_dir).await?;
    if let Some(store) = Store::existing(&config.state_dir).await? {
        let subject = format!("the table inet {table}");
        let entry = Audit::new(
            Operation::RemoveTable,
            &subject,
            invocation.operator(reason).await,
            invocation.clock.now(),
        );
        let output = Installed::Table(table.clone());
        let written = store.write(move |tx| {
            if let Some(mut summary) = tx.config_summary::<ConfigSummary>()? {
                summary.left_behind.retain(|left| left.output != output);
                summary.outputs.retain(|(kept, _)| *kept != output);
                tx.set_config_summary(&summary)?;
            }
            if removed { tx.audit(entry) } else { Ok(()) }
        });
        written.await?;
    }
    let mut lines = vec![if removed {
        format!("Removed the table inet {table}.")
    } else {
        format!("There is no table inet {table}.")
    }];
    if is_configured {
        lines.push("Its sink is still in the config, so the next run makes the table again.".into());
    }
    invocation.print(&Effect { table, removed }, lines)?;
    Ok(Exit::Success)
}

fn find_table(config: &Config, name: &str) -> Result<String> {
    if let Some(table) = configured_table(config, name) {
        return Ok(table.clone());
    }
    let sink = name.strip_prefix(&table_name("")).unwrap_or(name);
    ensure!(is_valid_name(sink), UsageError("expected the name of a sink or of its table".into()));
    Ok(table_name(sink))
}

fn configured_table<'a>(config: &'a Config, sink: &str) -> Option<&'a String> {
    Some(&config.sinks.firewall(sink)?.table)
}
