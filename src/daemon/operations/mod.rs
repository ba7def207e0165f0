//! What an operator can do: allow, block, approve, pause and roll back. The commands and the console both use this.

mod allow;
mod approve;
mod block;
mod lists;
mod pause;
mod regions;
mod suspend;
mod target;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
pub use lists::describe_until;

use super::control::{self, Answer, Request};
use crate::config::Config;
use crate::inspect::parse_value;
use crate::model::{Operator, Region, Time};
use crate::server::{Action, ActionKind, ActionResult, ReviewOutdated};
use crate::source::Outcome;
use crate::store::Store;
use crate::sys::clock::Clock;

/// One operator's access to one install.
pub struct Operations {
    pub config: Arc<Config>,
    pub store: Store,
    pub clock: Clock,
    pub by: Operator,
}

/// What an operation did. The notes of `answer` say it in words.
pub struct Done<T = ()> {
    pub answer: Answer,
    pub effect: T,
    /// This is false if an allowance or a block has not reached the lists' files, or what was approved is held again.
    pub has_full_effect: bool,
}

impl Done {
    fn new(answer: Answer) -> Self {
        Self { answer, effect: (), has_full_effect: true }
    }
}

impl Operations {
    /// Returns a source to how it was at a time, or else before its last change, and pauses it.
    pub async fn roll_back(&self, source: &str, to: Option<Time>, reviewed: Option<String>) -> Result<Done> {
        Config::find_by_name(&self.config.sources, "source", source)?;
        let name = source.to_owned();
        let token = self.store.read(move |store| store.source(&name).rollback_token()).await?;
        ensure!(reviewed.as_ref().is_none_or(|reviewed| *reviewed == token), ReviewOutdated);
        let mut answer = self
            .execute(
                "rollback",
                Request::Rollback { source: source.into(), to, by: self.by.clone(), reviewed },
            )
            .await?;
        let has_undone =
            !matches!(answer.sources.get(source), Some(Outcome::Polled(counts)) if counts.is_empty());
        let state = if has_undone {
            "is rolled back and paused"
        } else {
            "had no change of its values to undo, and is paused"
        };
        answer.notes.push(format!("source {source} {state}; `iocsync resume {source}` polls it again"));
        Ok(Done::new(answer))
    }

    /// Carries out what was asked for on the console.
    pub async fn perform(
        &self,
        Action { kind, target, period, review_token, peer }: Action,
    ) -> Result<ActionResult> {
        Ok(match kind {
            ActionKind::Allow => self.result_of(self.allow(&parse_value(&target)?, None, period).await?),
            ActionKind::RemoveAllowance => {
                self.result_of(self.remove_allowance(parse_value(&target)?, None).await?)
            }
            ActionKind::Block if let Some(Ok(region)) = Region::parse(&target) => {
                let addresses = self.addresses_of(region).await?;
                ensure!(
                    !addresses.covers(peer.into()),
                    "{region} was not blocked, because you are connected from {peer}, which is in it"
                );
                self.result_of(self.block_region(region, &addresses, None, period).await?)
            }
            ActionKind::Block => self.result_of(self.block(&parse_value(&target)?, None, period).await?),
            ActionKind::RemoveBlock if let Some(Ok(region)) = Region::parse(&target) => {
                self.result_of(self.remove_region_block(region, None).await?)
            }
            ActionKind::RemoveBlock => self.result_of(self.remove_block(&parse_value(&target)?, None).await?),
            ActionKind::Approve => {
                let pending = self.pending_approval(&target, false).await?;
                ensure!(review_token.is_none() || review_token == pending.review_token, ReviewOutdated);
                ensure!(!pending.describe().is_empty(), "{target} has nothing to approve.");
                let mut result = self.result_of(self.approve(pending).await?);
                result.notes.insert(0, "You approved the following.".into());
                result
            }
            ActionKind::Pause => self.result_of(self.pause(&target).await?),
            ActionKind::Resume => self.result_of(self.resume(&target).await?),
            ActionKind::Rollback => self.result_of(self.roll_back(&target, None, review_token).await?),
            ActionKind::Suspend => {
                self.result_of(self.suspend(&target, period.context("give a duration")?).await?)
            }
        })
    }

    /// A failing stream sink does not make an action fail, since the events wait for it.
    fn result_of<T>(&self, Done { answer, has_full_effect, .. }: Done<T>) -> ActionResult {
        let mut result = ActionResult { succeeded: has_full_effect, notes: answer.notes };
        for (source, outcome) in answer.sources {
            if let Outcome::Polled(counts) = outcome {
                result.notes.push(format!("The indicators of {source} changed: {counts}."));
            }
        }
        for (sink, outcome) in answer.sinks {
            let Some(error) = outcome.error else { continue };
            result.succeeded &= self.config.sinks.list(&sink).is_none();
            result.notes.push(format!("The sink {sink} is failing, and gets any change later: {error}"));
        }
        result
    }

    async fn execute(&self, command: &'static str, request: Request) -> Result<Answer> {
        control::execute(&self.config, &self.clock, command, request).await
    }
}
