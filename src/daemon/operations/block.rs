//! Adds and removes blocks.

use anyhow::{Result, bail, ensure};
use serde::Serialize;

use super::lists::{describe_replaced, describe_scope, describe_until, for_how_long, search_lists};
use super::{Done, Operations};
use crate::config::Config;
use crate::daemon::control::{Answer, Request};
use crate::daemon::protection;
use crate::model::{Audit, Block, Observable, Operation, Period};
use crate::policy::enforced::Enforced;
use crate::settings::UsageError;
use crate::sink::Output;

#[derive(Serialize)]
pub struct Effect {
    /// The lists that block the value now.
    pub(super) blocked_in: Vec<String>,
}

impl Operations {
    /// Blocks the value in every list, or only in `sink`.
    pub async fn block(
        &self,
        value: &Observable,
        sink: Option<String>,
        period: Option<Period>,
    ) -> Result<Done<Effect>> {
        self.ensure_blockable(value, sink.as_deref()).await?;
        let (mut answer, scope) = self.add_block(value.key(), &value.value, sink, period).await?;
        let blocking = self.lists_that_block(value).await?;
        let has_missed_the_lists = blocking.as_ref().is_some_and(Vec::is_empty);
        let blocked_in = blocking.unwrap_or_default();
        answer.notes.push(format!("{value} is blocked by hand{scope}{}", for_how_long(period)));
        answer.notes.push(if self.config.sinks.lists().next().is_none() {
            "No list is configured, so only the stream sinks get this.".into()
        } else if blocked_in.is_empty() {
            format!("No list blocks it; `iocsync explain {value}` says why.")
        } else {
            format!("It is now in {}.", blocked_in.join(", "))
        });
        Ok(Done { has_full_effect: !has_missed_the_lists, answer, effect: Effect { blocked_in } })
    }

    /// Stores a block and delivers it. Also returns a text such as ` in edge`.
    pub(super) async fn add_block(
        &self,
        key: String,
        subject: &str,
        sink: Option<String>,
        period: Option<Period>,
    ) -> Result<(Answer, String)> {
        let (scope, now) = (describe_scope(sink.as_deref()), self.clock.now());
        let block = Block {
            key,
            reason: self.by.reason.clone(),
            created: now,
            until: period.map(|period| now + period.0),
            sink,
        };
        let entry = Audit::new(Operation::Block, subject, self.by.clone(), now)
            .with_detail(describe_until(block.until) + &scope);
        let added = self.store.write(move |tx| {
            let mut earlier = tx.blocks().in_force(now)?.into_iter();
            tx.add_block(&block)?;
            tx.audit(entry)?;
            Ok(earlier.find(|old| (&old.key, &old.sink) == (&block.key, &block.sink)))
        });
        let replaced = added.await?;
        let mut answer = self.execute("block", Request::Deliver).await?;
        answer.notes.extend(replaced.map(|old| describe_replaced("block", old.until, old.reason.as_deref())));
        Ok((answer, scope))
    }

    pub(super) async fn delete_block(
        &self,
        key: String,
        subject: &str,
        sink: Option<String>,
    ) -> Result<Answer> {
        let (scope, now) = (describe_scope(sink.as_deref()), self.clock.now());
        let entry =
            Audit::new(Operation::RemoveBlock, subject, self.by.clone(), now).with_detail(sink.clone());
        let message = format!("{subject} is not blocked by hand{scope}; see `iocsync block --list`");
        let removed = self.store.write(move |tx| {
            ensure!(tx.remove_block(&key, sink.as_deref(), now)?, message);
            tx.audit(entry)
        });
        removed.await?;
        let mut answer = self.execute("block", Request::Deliver).await?;
        answer.notes.push(format!("{subject} is no longer blocked by hand{scope}"));
        Ok(answer)
    }

    pub async fn remove_block(&self, value: &Observable, sink: Option<String>) -> Result<Done<Effect>> {
        let mut answer = self.delete_block(value.key(), &value.value, sink).await?;
        let blocked_in = self.lists_that_block(value).await?.unwrap_or_default();

        answer.notes.push(if blocked_in.is_empty() {
            "No list has it any more.".into()
        } else {
            format!("It is still in {}; `iocsync explain {value}` says why.", blocked_in.join(", "))
        });
        Ok(Done { has_full_effect: true, answer, effect: Effect { blocked_in } })
    }

    /// Returns `None` if no list takes values of this kind.
    async fn lists_that_block(&self, value: &Observable) -> Result<Option<Vec<String>>> {
        let searches = search_lists(&self.config, &self.store, value).await?;
        let is_taken = !searches.is_empty();
        let blocks = |result: Enforced| result.is_blocked() || result == Enforced::Partly;
        let blocking = searches
            .into_iter()
            .filter(|(_, search)| search.as_ref().is_ok_and(|search| blocks(search.result())));
        Ok(is_taken.then(|| blocking.map(|(name, _)| name).collect()))
    }

    /// Fails if the value is protected, or if the one list that it is for does not take it.
    async fn ensure_blockable(&self, value: &Observable, sink: Option<&str>) -> Result<()> {
        let Self { config, store, clock, .. } = self;
        let shared = protection::in_force(config, store, clock.now()).await?;
        let reason = match sink {
            Some(name) => {
                let Output::List(list) = &Config::find_by_name(&config.sinks, "sink", name)?.output else {
                    bail!(UsageError(format!(
                        "`{name}` is not a list; omit --sink to send the block to every sink"
                    )));
                };
                let takes_it = list.selection.types.contains(&value.kind);
                ensure!(
                    takes_it,
                    UsageError(format!("the list `{name}` does not take the type {}", value.kind))
                );
                list.protection(&shared).reason(value)
            }
            None => shared.reason(value),
        };
        match reason {
            Some(reason) => {
                bail!(
                    "{value} was not blocked, because it is protected: {reason}; see `iocsync explain {value}`"
                )
            }
            None => Ok(()),
        }
    }
}
