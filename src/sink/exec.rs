//! A plugin in any language: it is run for each batch, reads it on stdin, and answers with its exit status.

use std::num::NonZeroUsize;
use std::sync::Arc;

use serde::Deserialize;

use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport, time_limit};
use crate::format::event::Format;
use crate::model::{Event, Period};
use crate::settings::Check;
use crate::sys::blocking;
use crate::sys::child::Command;

/// As in `sysexits.h`.
const DATA_ERROR: i32 = 65;
const NO_PERMISSION: i32 = 77;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    command: Command,
    #[serde(default)]
    format: Format,
    batch: Option<NonZeroUsize>,
    timeout: Option<Period>,
}

impl Check for Exec {}

impl Plugin for Exec {
    fn open(self: Arc<Self>, context: Context) -> Box<dyn Sink> {
        Stream::open(Self::clone(&self), context)
    }
}

#[async_trait::async_trait]
impl Transport for Exec {
    async fn send(&mut self, events: &[Event]) -> Result<Receipt, Failure> {
        let lines =
            self.format.header().into_iter().chain(events.iter().map(|event| self.format.render(event)));
        let input: String = lines.map(|line| line + "\n").collect();
        let finished = self.command.run(None, input.as_bytes(), time_limit(self.timeout)).await?;
        match (finished.status.code(), self.command.failure(&finished)) {
            (Some(0), _) => Ok(Receipt::default()),
            (Some(DATA_ERROR), failure) => Err(Failure::Refused(failure.to_string())),
            (Some(NO_PERMISSION), failure) => Err(Failure::Denied(failure.to_string())),
            (_, failure) => Err(failure.into()),
        }
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        let command = self.command.clone();
        Ok(blocking(move || command.find()).await?)
    }

    fn batch_limit(&self) -> usize {
        self.batch.map_or(500, NonZeroUsize::get)
    }
}
