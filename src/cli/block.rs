//! `iocsync block` adds, removes and lists blocks, which are values that the operator blocks by hand.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::answer::{StatusProblems, print_answer_with};
use super::by_hand::{self, describe_until, parse_value, search_lists};
use super::{Exit, Invocation, UsageError, table};
use crate::config::Config;
use crate::daemon::control::Request;
use crate::daemon::protection;
use crate::model::{Audit, Block, Observable, Operation};
use crate::policy::enforced::Enforced;
use crate::store::Store;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: by_hand::Args,
    /// Only in this list. Stream sinks then hear nothing of it
    #[arg(long, value_name = "NAME", conflicts_with = "list")]
    sink: Option<String>,
}

#[derive(Serialize)]
struct Effect {
    /// The lists that block the value now.
    blocked_in: Vec<String>,
}

pub async fn run(Args { common, sink }: Args, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let Some(text) = &common.value else { return list(&config, invocation).await };
    let value = parse_value(text)?;
    let now = invocation.clock.now();
    let by = invocation.operator(common.reason.clone()).await;
    let store = Store::create(&config.state_dir).await?;
    let scope = sink.as_ref().map(|sink| format!(" in {sink}")).unwrap_or_default();

    let note = if common.remove {
        let entry = Audit::new(Operation::RemoveBlock, &value.value, by, now).with_detail(sink.clone());
        let message = format!("{value} is not blocked by hand{scope}; see `iocsync block --list`");
        let key = value.key();
        let removed = store.write(move |tx| {
            ensure!(tx.remove_block(&key, sink.as_deref(), now)?, message);
            tx.audit(entry)
        });
        removed.await?;
        format!("{value} is no longer blocked by hand{scope}")
    } else {
        ensure_blockable(&value, sink.as_deref(), &config, &store, invocation).await?;
        common.confirm_if_wide("block", &value).await?;
        let block = Block {
            key: value.key(),
            reason: common.reason.clone(),
            created: now,
            until: common.until(now),
            sink,
        };
        let entry = Audit::new(Operation::Block, &value.value, by, now)
            .with_detail(describe_until(block.until) + &scope);
        store.write(move |tx| tx.add_block(&block).and_then(|()| tx.audit(entry))).await?;
        format!("{value} is blocked by hand{scope}{}", common.for_how_long())
    };

    let mut answer = invocation.execute(&config, "block", Request::Deliver).await?;
    let searches = search_lists(&config, &value).await;
    let has_lists = !searches.is_empty();
    let blocks = |result: Enforced| result.is_blocked() || result == Enforced::Partly;
    let blocking = searches
        .into_iter()
        .filter(|(_, search)| search.as_ref().is_ok_and(|search| blocks(search.result())));
    let blocked_in: Vec<String> = blocking.map(|(name, _)| name).collect();
    answer.notes.push(note);
    answer.notes.push(match (blocked_in.join(", "), common.remove) {
        (lists, false) if lists.is_empty() => format!("No list has it; `iocsync explain {value}` says why."),
        (lists, true) if lists.is_empty() => "No list has it any more.".into(),
        (lists, false) => format!("It is now in {lists}."),
        (lists, true) => format!("It is still in {lists}; `iocsync explain {value}` says why."),
    });
    let has_missed_the_lists = !common.remove && has_lists && blocked_in.is_empty();
    let exit = print_answer_with(&config, invocation, &answer, StatusProblems::Ignore, Effect { blocked_in })
        .await?;
    Ok(if has_missed_the_lists { Exit::NeedsAttention } else { exit })
}

/// Fails if the value is protected, or if the one list that it is for does not take it.
async fn ensure_blockable(
    value: &Observable,
    sink: Option<&str>,
    config: &Arc<Config>,
    store: &Store,
    invocation: &Invocation,
) -> Result<()> {
    let shared = protection::in_force(config, store, invocation.clock.now()).await?;
    let reason = match sink {
        Some(name) => {
            let Some(list) = Config::find_by_name(&config.sinks, "sink", name)?.plugin.as_list() else {
                bail!(UsageError(format!(
                    "`{name}` is not a list; without --sink, stream sinks hear of a block too"
                )));
            };
            let takes_it = list.selection.types.contains(&value.kind);
            ensure!(takes_it, UsageError(format!("the list `{name}` does not take the type {}", value.kind)));
            list.protection(&shared).reason(value)
        }
        None => shared.reason(value),
    };
    match reason {
        Some(reason) => {
            bail!("{value} was not blocked, because it is protected: {reason}; see `iocsync explain {value}`")
        }
        None => Ok(()),
    }
}

async fn list(config: &Config, invocation: &Invocation) -> Result<Exit> {
    let now = invocation.clock.now();
    let opened = invocation.store_or_scratch(config).await?;
    let blocks = opened.store.read(move |store| store.blocks().in_force(now)).await?;
    let row = |block: &Block| {
        let scope = format!("in {}", block.sink.as_deref().unwrap_or("every list"));
        [block.key.clone(), describe_until(block.until), scope, block.reason.clone().unwrap_or_default()]
    };
    let lines = if blocks.is_empty() {
        vec!["Nothing is blocked by hand.".into()]
    } else {
        table(blocks.iter().map(row))
    };
    invocation.print(&blocks, lines)?;
    Ok(Exit::Success)
}
