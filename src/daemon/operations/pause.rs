//! Pauses and resumes a source or a sink.

use anyhow::{Result, ensure};

use super::{Done, Operations, target};
use crate::daemon::control::Request;
use crate::model::{Audit, Operation, Subject};
use crate::settings::UsageError;
use crate::sink::taxii;
use crate::store::Pause;

impl Operations {
    pub async fn pause(&self, name: &str) -> Result<Done> {
        self.set_pause(name, Operation::Pause).await
    }

    pub async fn resume(&self, name: &str) -> Result<Done> {
        match target::find(&self.config, name)? {
            Subject::Sink(name) if let Some(done) = self.end_suspension(&name).await? => Ok(done),
            _ => self.set_pause(name, Operation::Resume).await,
        }
    }

    async fn set_pause(&self, name: &str, operation: Operation) -> Result<Done> {
        let Self { config, store, clock, by } = self;
        let target = target::find(config, name)?;
        let is_collection = matches!(&target, Subject::Sink(name) if name.starts_with(taxii::PREFIX));
        ensure!(!is_collection, UsageError("a TAXII collection cannot be paused; pause its sources".into()));
        let by = by.clone();
        // The store must know the source or sink, which may be new in the config.
        self.execute("pause", Request::Reconcile).await?;

        let is_pause = operation == Operation::Pause;
        let consequence = match &target {
            Subject::Sink(_) if !is_pause => "it catches up now",
            Subject::Sink(name) if config.sinks.list(name).is_some() => {
                "the sources no longer change it, but allowances, blocks and protection do"
            }
            Subject::Sink(_) => "its events wait in the journal",
            _ if is_pause => "it is not polled, and keeps what it lists",
            _ => "its next poll brings it up to date",
        };
        let subject = target.to_string();
        let now = clock.now();
        let written = store.write(move |tx| {
            let mut has_changed = false;
            let mut update = |pause: &mut Option<Pause>| {
                has_changed = pause.is_some() != is_pause;
                *pause = is_pause.then(|| pause.take().unwrap_or(Pause { since: now, by: by.clone() }));
            };
            match &target {
                Subject::Source(name) => {
                    tx.source_writer(name, now).update_control(|control| update(&mut control.pause))?
                }
                Subject::Sink(name) => {
                    tx.sink_writer(name, now).update_control(|control| update(&mut control.pause))?
                }
                _ => {}
            }
            if has_changed {
                tx.audit(Audit::new(operation, &target.to_string(), by, now))?;
            }
            Ok(has_changed)
        });
        let note = match (written.await?, is_pause) {
            (true, true) => format!("{subject} is paused: {consequence}"),
            (true, false) => format!("{subject} is resumed: {consequence}"),
            (false, true) => format!("{subject} was paused already"),
            (false, false) => format!("{subject} was not paused"),
        };

        let mut answer = self.execute("pause", Request::Deliver).await?;
        answer.notes.push(note);
        Ok(Done::new(answer))
    }
}
