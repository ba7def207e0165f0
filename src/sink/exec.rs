//! Runs a command for each batch. The command reads the events on stdin, and answers with its exit status.

use std::num::NonZeroUsize;
use std::sync::Arc;

use serde::Deserialize;

use super::{Context, Failure, Plugin, Receipt, Sink, Stream, Transport, time_limit};
use crate::format::event::Format;
use crate::model::{Event, Period};
use crate::settings::Check;
use crate::sys::blocking;
use crate::sys::child::Command;

const DEFAULT_BATCH_EVENTS: usize = 500;

// These exit statuses come from `sysexits.h`.
const EX_DATAERR: i32 = 65;
const EX_NOPERM: i32 = 77;

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Exec {
    /// The command that reads each batch on its stdin.
    command: Command,
    /// The event format.
    #[serde(default)]
    format: Format,
    /// The most events in a batch.
    #[cfg_attr(test, schemars(extend("default" = DEFAULT_BATCH_EVENTS)))]
    batch: Option<NonZeroUsize>,
    /// The time limit for each run.
    #[cfg_attr(test, schemars(extend("default" = Period(super::time_limit(None)))))]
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
        let mut input = String::new();
        if let Some(header) = self.format.header() {
            input += &header;
            input.push('\n');
        }
        for event in events {
            input += &self.format.render(event);
            input.push('\n');
        }
        let output = self.command.run(None, input.as_bytes(), time_limit(self.timeout)).await?;
        if output.status.success() {
            return Ok(Receipt::default());
        }
        let error = self.command.exit_error(&output);
        Err(match output.status.code() {
            Some(EX_DATAERR) => Failure::Refused(error.to_string()),
            Some(EX_NOPERM) => Failure::Denied(error.to_string()),
            _ => error.into(),
        })
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        let command = self.command.clone();
        Ok(blocking(move || command.find()).await?)
    }

    fn batch_limit(&self) -> usize {
        self.batch.map_or(DEFAULT_BATCH_EVENTS, NonZeroUsize::get)
    }
}
