//! Releases what a guard holds, and acknowledges the problems that only need to have been seen.

use std::sync::Arc;

use anyhow::Result;
use serde::Serialize;

use super::target::Target;
use super::{Done, Operations};
use crate::config::Config;
use crate::daemon::control::{Answer, Request};
use crate::daemon::protection;
use crate::inspect::Status;
use crate::model::{Audit, Gap, Operation, Operator, ProblemKind, Time};
use crate::protect::Protection;
use crate::store::{Approval, HeldChange, Reader, Store};
use crate::sys::text::count;

const MAX_CHANGES_SHOWN: usize = 20;
const MAX_CHANGES_SHOWN_IN_DRY_RUN: usize = 100_000;
/// This name stands for the protection files, unless a source or a sink has it.
const PROTECT: &str = "protect";

/// What waits for the operator's approval.
#[derive(Default, Serialize)]
pub struct Pending {
    /// This is `None` for the protection files.
    #[serde(skip)]
    target: Option<Target>,
    /// The number of held changes. `changes` and `entries` may show only the first few.
    held: u64,
    /// The changes that sources hold.
    changes: Vec<HeldChange>,
    gaps: Vec<Gap>,
    /// What a held list would lose and gain, such as `- bad.example`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    entries: Vec<String>,
    /// One sentence for each further thing that approval would do, and for why anything is held.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    /// The sources whose holds, gaps and backfills are to be approved.
    #[serde(skip)]
    sources: Vec<String>,
    /// Whether a sink's hold, a rename, a frozen feed or a protection file needs approval.
    #[serde(skip)]
    needs_stored_approval: bool,
    /// The protecting sources that the lists are to stop waiting for.
    #[serde(skip)]
    waived_sources: Vec<String>,
}

/// What `Pending` is read from.
struct Review<'a> {
    store: &'a Reader<'a>,
    config: &'a Config,
    status: Status,
    max_changes: usize,
    pending: Pending,
}

impl Review<'_> {
    fn add_source_hold(&mut self, source: &str) -> Result<()> {
        let Some(hold) = self.store.source(source).hold()? else { return Ok(()) };
        let pending = &mut self.pending;
        pending.held += hold.changes();
        pending.changes.extend(self.store.holds().changes(source, self.max_changes - pending.changes.len())?);
        pending.notes.extend(hold.reason.map(|reason| format!("source {source} is held, because {reason}")));
        pending.sources.push(source.into());
        Ok(())
    }

    fn add_source(&mut self, source: &str) -> Result<()> {
        self.add_source_hold(source)?;
        let gaps = self.store.source(source).gaps()?.into_iter().filter(|recorded| !recorded.acknowledged);
        self.pending.gaps.extend(gaps.map(|recorded| recorded.gap));
        let has_backfill =
            self.add_notes(&format!("source {source}"), ProblemKind::UnfinishedBackfill, "give it up");
        if has_backfill || !self.pending.gaps.is_empty() {
            self.pending.sources = vec![source.into()];
        }
        let is_renamed = self.add_notes(&format!("source {source}"), ProblemKind::Renamed, "start it afresh");
        let is_frozen =
            self.add_notes(&format!("source {source}"), ProblemKind::Frozen, "accept that until it changes");
        self.pending.needs_stored_approval = is_renamed || is_frozen;
        // Approving a first poll that is held gives the lists what they wait for.
        if self.pending.held == 0 {
            self.add_wait_for(source)?;
        }
        Ok(())
    }

    fn add_wait_for(&mut self, source: &str) -> Result<()> {
        if self.store.source(source).control()?.protecting.is_some_and(|progress| progress.is_awaited()) {
            self.pending.notes.push(format!("publish the lists without the protection of {source}"));
            self.pending.waived_sources.push(source.into());
            self.pending.needs_stored_approval = true;
        }
        Ok(())
    }

    /// A sink's approval also releases the sources that are held for its sake.
    fn add_sink(&mut self, sink: &str, protection: &Protection) -> Result<()> {
        for source in self.store.sources()? {
            let reason = source.hold.and_then(|hold| hold.reason);
            if reason.is_some_and(|reason| reason.sinks().iter().any(|name| name == sink)) {
                self.add_source_hold(&source.name)?;
            }
        }
        let is_renamed = self.add_notes(&format!("sink {sink}"), ProblemKind::Renamed, "start it afresh");
        let is_held = self.add_notes(&format!("sink {sink}"), ProblemKind::Held, "let it change");
        self.pending.needs_stored_approval = is_renamed || is_held;
        let awaited = self.status.sinks.get(sink).map(|health| health.waiting_for_protection.clone());
        for source in awaited.unwrap_or_default() {
            self.add_wait_for(&source)?;
        }
        if let Some(list) = self.config.sinks[sink].plugin.as_list().filter(|_| is_held) {
            let (selected, _) =
                list.select(self.store, protection, &list.list_state(self.store, self.status.time)?)?;
            let difference = list.difference(&self.config.state_dir, &selected)?;
            self.pending.held += (difference.removed.len() + difference.added.len()) as u64;
            self.pending.entries = difference.lines().take(self.max_changes).collect();
        }
        Ok(())
    }

    fn add_protection(&mut self) -> Result<()> {
        for file in self.store.protection_files().all()? {
            let Some(hold) = file.hold else { continue };
            let entries = count(hold.entries, "entry");
            self.pending.notes.push(format!(
                "accept {} with {entries}, where it had {}",
                file.path.display(),
                file.entries
            ));
            self.pending.needs_stored_approval = true;
        }
        for source in self.config.protecting_sources() {
            if self.store.source(source).hold()?.is_some() {
                self.add_source_hold(source)?;
            } else {
                self.add_wait_for(source)?;
            }
        }
        Ok(())
    }

    /// Notes each of the subject's problems of one kind, with what approval does about it. Returns whether it has any.
    fn add_notes(&mut self, subject: &str, kind: ProblemKind, consequence: &str) -> bool {
        let problems = self.status.problems.iter();
        let found =
            problems.filter(|problem| problem.kind == kind && problem.subject.as_deref() == Some(subject));
        let notes: Vec<String> =
            found.map(|problem| format!("{subject}: {}; {consequence}", problem.text)).collect();
        self.pending.notes.extend_from_slice(&notes);
        !notes.is_empty()
    }
}

impl Pending {
    pub fn describe(&self) -> Vec<String> {
        let mut lines = self.notes.clone();
        for HeldChange { key, cause, regrade } in &self.changes {
            lines.push(match cause {
                Some(cause) => format!("remove {key} ({cause})"),
                None if *regrade => format!("regrade {key}"),
                None => format!("add {key}"),
            });
        }
        lines.extend_from_slice(&self.entries);
        let not_shown = self.held.saturating_sub((self.changes.len() + self.entries.len()) as u64);
        if not_shown > 0 {
            lines.push(format!("and {not_shown} more"));
        }
        for gap in &self.gaps {
            lines.push(format!("acknowledge the gap from {gap}"));
        }
        lines
    }
}

impl Operations {
    /// Returns what an approval of `name` would do. A dry run gets nearly every change, and otherwise only the first few.
    pub async fn pending_approval(&self, name: &str, is_dry_run: bool) -> Result<Pending> {
        let target = find_target(&self.config, &self.store, name).await?;
        let max_changes = if is_dry_run { MAX_CHANGES_SHOWN_IN_DRY_RUN } else { MAX_CHANGES_SHOWN };
        read_pending(&self.config, &self.store, target, max_changes, self.clock.now()).await
    }

    pub async fn approve(&self, pending: Pending) -> Result<Done> {
        let notes = pending.describe();
        let mut answer = Answer::default();
        if pending.needs_stored_approval {
            store_approval(
                &self.store,
                pending.target,
                pending.waived_sources,
                self.by.clone(),
                self.clock.now(),
            )
            .await?;
            answer = self.execute("approve", Request::Deliver).await?;
        }
        for source in pending.sources {
            let approved = self.execute("approve", Request::Approve { source, by: self.by.clone() }).await?;
            answer.sources.extend(approved.sources);
            answer.sinks = approved.sinks;
        }
        Ok(Done::new(Answer { notes, ..answer }))
    }
}

/// Returns `None` for the protection files.
async fn find_target(config: &Config, store: &Store, name: &str) -> Result<Option<Target>> {
    let source = name.to_owned();
    // A source that has left the config can still have removals held.
    if store.read(move |store| store.source(&source).hold()).await?.is_some() {
        return Ok(Some(Target::Source(name.into())));
    }
    match Target::find(config, name) {
        Err(_) if name == PROTECT => Ok(None),
        target => target.map(Some),
    }
}

async fn read_pending(
    config: &Arc<Config>,
    store: &Store,
    target: Option<Target>,
    max_changes: usize,
    now: Time,
) -> Result<Pending> {
    let protection = match target {
        Some(Target::Sink(_)) => protection::in_force(config, store, now).await?,
        _ => Arc::default(),
    };
    let config = config.clone();
    let read = store.read(move |store| {
        let status = Status::gather(&config.setup(), store, now)?;
        let mut review = Review { store, config: &config, status, max_changes, pending: Pending::default() };
        match &target {
            Some(Target::Source(source)) => review.add_source(source)?,
            Some(Target::Sink(sink)) => review.add_sink(sink, &protection)?,
            None => review.add_protection()?,
        }
        Ok(Pending { target, ..review.pending })
    });
    read.await
}

/// Stores the approvals that the next reconcile, or the sink's next step, acts on.
async fn store_approval(
    store: &Store,
    target: Option<Target>,
    waived_sources: Vec<String>,
    by: Operator,
    now: Time,
) -> Result<()> {
    let written = store.write(move |tx| {
        for source in &waived_sources {
            tx.source_writer(source, now)
                .update_control(|control| control.protecting.get_or_insert_default().is_waived = true)?;
        }
        match &target {
            Some(Target::Source(name)) => tx.source_writer(name, now).update_control(|control| {
                if control.rename.take().is_none() {
                    control.accepted_as_frozen = Some(now);
                }
            })?,
            Some(Target::Sink(name)) => tx.sink_writer(name, now).update_control(|control| {
                control.rename = None;
                control.approval = control.hold.is_some().then_some(Approval::Everything);
            })?,
            None => tx.approve_protection_files()?,
        }
        let subject = target.map_or("the protection files".into(), |target| target.to_string());
        tx.audit(Audit::new(Operation::Approve, &subject, by, now))
    });
    written.await
}
