//! What an operator can do: allow, block, approve, pause and roll back. The commands and the console both use this.

mod allow;
mod approve;
mod block;
mod lists;
mod pause;
mod target;

use std::sync::Arc;

use anyhow::Result;
pub use lists::describe_until;

use super::control::{self, Answer, Request};
use crate::config::Config;
use crate::inspect::parse_value;
use crate::model::{Operator, Time};
use crate::server::{Action, ActionKind, ActionResult};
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
    /// Whether the operation has had its whole effect.
    pub succeeded: bool,
}

impl Done {
    fn new(answer: Answer) -> Self {
        Self { succeeded: answer.succeeded(), answer, effect: () }
    }
}

impl<T> From<Done<T>> for ActionResult {
    fn from(Done { answer, succeeded, .. }: Done<T>) -> Self {
        let failures = answer
            .sinks
            .into_iter()
            .filter_map(|(name, outcome)| Some(format!("sink {name}: {}", outcome.error?)));
        Self { succeeded, notes: answer.notes.into_iter().chain(failures).collect() }
    }
}

impl Operations {
    /// Returns a source to how it was at a time, or else before its last change, and pauses it.
    pub async fn roll_back(&self, source: &str, to: Option<Time>) -> Result<Done> {
        Config::find_by_name(&self.config.sources, "source", source)?;
        let mut answer = self
            .execute("rollback", Request::Rollback { source: source.into(), to, by: self.by.clone() })
            .await?;
        answer.notes.push(format!(
            "source {source} is rolled back and paused; `iocsync resume {source}` polls it again"
        ));
        Ok(Done::new(answer))
    }

    /// Carries out what was asked for on the console.
    pub async fn perform(&self, Action { kind, target, period }: Action) -> Result<ActionResult> {
        Ok(match kind {
            ActionKind::Allow => self.allow(&parse_value(&target)?, period).await?.into(),
            ActionKind::RemoveAllowance => self.remove_allowance(parse_value(&target)?).await?.into(),
            ActionKind::Block => self.block(&parse_value(&target)?, None, period).await?.into(),
            ActionKind::RemoveBlock => self.remove_block(&parse_value(&target)?, None).await?.into(),
            ActionKind::Approve => self.approve(self.pending_approval(&target, false).await?).await?.into(),
            ActionKind::Pause => self.pause(&target).await?.into(),
            ActionKind::Resume => self.resume(&target).await?.into(),
            ActionKind::Rollback => self.roll_back(&target, None).await?.into(),
        })
    }

    async fn execute(&self, command: &'static str, request: Request) -> Result<Answer> {
        control::execute(&self.config, &self.clock, command, request).await
    }
}
