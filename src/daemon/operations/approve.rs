//! Releases what a guard holds, and acknowledges the problems that only need to have been seen.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{Done, Operations, target};
use crate::config::Config;
use crate::daemon::control::Request;
use crate::daemon::protection;
use crate::inspect::Status;
use crate::model::{Audit, ChangeCounts, Gap, GapReason, Operation, Operator, ProblemKind, Subject, Time};
use crate::policy::hold::{HeldChange, Hold};
use crate::protect::Protection;
use crate::server::ReviewOutdated;
use crate::source::Outcome;
use crate::source::backfill::Progress;
use crate::store::{Reader, Role, Tx};

const MAX_CHANGES_SHOWN: usize = 20;
const MAX_CHANGES_SHOWN_IN_DRY_RUN: usize = 100_000;

/// What waits for the operator's approval.
#[derive(Serialize)]
pub struct Pending {
    /// The number of held changes. `changes` and `entries` may show only some.
    held: u64,
    changes: Vec<HeldChange>,
    gaps: Vec<Gap>,
    /// What a held list would lose and gain, such as `- bad.example`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    entries: Vec<String>,
    /// One sentence for each further thing that approval would do, and for why anything is held.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    #[serde(skip)]
    pub(super) review_token: Option<String>,
    #[serde(skip)]
    approval: Approval,
}

/// What an approval stores.
struct Approval {
    target: Subject,
    holds: Vec<Hold>,
    accepts_frozen: bool,
    /// The clients of a sink that have stopped fetching it.
    forgotten_clients: Vec<String>,
    /// The protecting sources that the lists are to stop waiting for.
    waived_sources: Vec<String>,
}

/// What `Pending` is read from. Every method blocks.
struct PendingReader<'a> {
    store: &'a Reader<'a>,
    config: &'a Config,
    status: &'a Status,
    protection: &'a Protection,
    max_changes: usize,
}

impl PendingReader<'_> {
    fn read(&self, target: Subject) -> Result<Pending> {
        let mut pending = Pending {
            held: 0,
            changes: Vec::new(),
            gaps: Vec::new(),
            entries: Vec::new(),
            notes: Vec::new(),
            review_token: self.status.review_token(&target),
            approval: Approval {
                target: target.clone(),
                holds: Vec::new(),
                accepts_frozen: false,
                forgotten_clients: Vec::new(),
                waived_sources: Vec::new(),
            },
        };
        for problem in self.status.approvable(&target) {
            let consequence = match problem.kind {
                ProblemKind::Renamed => Some("start it afresh"),
                ProblemKind::Frozen => Some("accept that until it changes"),
                ProblemKind::UnfinishedBackfill => Some("give it up"),
                ProblemKind::MissedFetches => Some("stop expecting that"),
                _ => None,
            };
            pending
                .notes
                .extend(consequence.map(|consequence| format!("{}; {consequence}", problem.title())));
            pending.approval.accepts_frozen |= problem.kind == ProblemKind::Frozen;
            if let Some(hold) = &problem.hold {
                if consequence.is_none() {
                    self.add_changes(&mut pending, hold)?;
                }
                pending.approval.holds.push(hold.clone());
            }
        }
        if let Subject::Source(name) = &target {
            let gaps = self.store.source(name).gaps()?.into_iter().filter(|recorded| !recorded.acknowledged);
            pending.gaps.extend(gaps.map(|recorded| recorded.gap));
        }
        if let Subject::Sink(name) = &target {
            let clients = self.status.sinks.get(name).into_iter().flat_map(|sink| &sink.clients);
            let silent = clients.filter(|client| client.state == crate::inspect::State::Silent);
            pending.approval.forgotten_clients = silent.map(|client| client.fetch.client.clone()).collect();
        }
        for source in self.awaited_sources(&target)? {
            pending.notes.push(format!("publish the lists without the protection of {source}"));
            pending.approval.waived_sources.push(source.into());
        }
        Ok(pending)
    }

    fn add_changes(
        &self,
        pending: &mut Pending,
        Hold { subject, reason, proposal, .. }: &Hold,
    ) -> Result<()> {
        let Self { store, config, max_changes, .. } = *self;
        pending.notes.push(format!("{subject} is held, because {reason}"));
        let room = max_changes.saturating_sub(pending.changes.len());
        if let Subject::Sink(name) = subject
            && let Some(list) = config.sinks.list(name)
        {
            let (selected, _) =
                list.select(store, self.protection, &list.list_state(store, self.status.time)?)?;
            let difference = list.difference(store, &config.state_dir, &selected)?;
            pending.held += (difference.removed.len() + difference.added.len()) as u64;
            pending.entries = difference.lines(max_changes).collect();
            return Ok(());
        }
        pending.held += proposal.changes();
        match subject {
            // The first changes by key may all be of one kind, so a short list is the sample.
            Subject::Source(name) if proposal.changes() <= room as u64 || max_changes > MAX_CHANGES_SHOWN => {
                pending.changes.extend(store.holds().changes(name, room)?);
            }
            _ => pending.changes.extend_from_slice(&proposal.sample),
        }
        Ok(())
    }

    /// Approving a first poll that is held gives the lists what they wait for, so such a source is left out.
    fn awaited_sources(&self, target: &Subject) -> Result<Vec<&str>> {
        let mut awaited = Vec::new();
        for name in self.config.protecting_sources() {
            let source = self.store.source(name);
            let is_meant = match target {
                Subject::Sink(sink) => self
                    .status
                    .sinks
                    .get(sink)
                    .is_some_and(|health| !health.waiting_for_protection.is_empty()),
                _ => target.is_protection() || *target == source.subject(),
            };
            let is_released = !matches!(target, Subject::Sink(_)) && source.hold()?.is_some();
            if is_meant
                && !is_released
                && source.control()?.progress().is_some_and(|progress| progress.is_awaited())
            {
                awaited.push(name);
            }
        }
        Ok(awaited)
    }
}

impl Pending {
    pub fn describe(&self) -> Vec<String> {
        let mut lines = self.notes.clone();
        lines.extend(self.changes.iter().map(ToString::to_string));
        lines.extend_from_slice(&self.entries);
        let not_shown = self.held.saturating_sub((self.changes.len() + self.entries.len()) as u64);
        if not_shown > 0 {
            lines.push(format!("and {not_shown} more"));
        }
        lines.extend(self.gaps.iter().map(|gap| format!("acknowledge the gap from {gap}")));
        lines
    }
}

impl Approval {
    /// The next reconcile, or the sink's next step, acts on this.
    fn store(&self, tx: &Tx<'_>, by: &Operator, now: Time) -> Result<()> {
        let audit = |subject: &Subject| Audit::new(Operation::Approve, &subject.to_string(), by.clone(), now);
        for hold in &self.holds {
            ensure!(tx.approve(hold)?, ReviewOutdated);
            tx.audit(
                audit(&hold.subject)
                    .with_detail((hold.proposal.changes() > 0).then(|| hold.proposal.to_string())),
            )?;
        }
        for source in &self.waived_sources {
            tx.source_writer(source, now).update_control(|control| {
                if let Role::Protecting(progress) = &mut control.role {
                    progress.is_waived = true;
                }
            })?;
        }
        if let Subject::Sink(name) = &self.target {
            self.forgotten_clients.iter().try_for_each(|client| tx.fetch_writer().forget(name, client))?;
        }
        if let Subject::Source(name) = &self.target {
            let source = tx.source_writer(name, now);
            source.acknowledge_gaps()?;
            for backfill in source.reader().backfills::<Progress>()?.iter().filter(|backfill| !backfill.done)
            {
                source.forget_backfill(&backfill.request)?;
                source.record_gap(Gap { range: backfill.range, reason: GapReason::Abandoned, rows: None })?;
            }
            if self.accepts_frozen {
                source.update_control(|control| control.accepted_as_frozen = Some(now))?;
            }
        }
        if self.holds.is_empty() { tx.audit(audit(&self.target)) } else { Ok(()) }
    }
}

impl Operations {
    /// Returns what an approval of `name` would do. A dry run gets nearly every change, and otherwise only a few.
    pub async fn pending_approval(&self, name: &str, is_dry_run: bool) -> Result<Pending> {
        let (config, now) = (self.config.clone(), self.clock.now());
        let status = Status::read(&config.setup(), &self.store, now).await?;
        let target = match name {
            Subject::PROTECT => Subject::Protection,
            // A source that has left the config can still have removals held.
            _ if status.sources.contains_key(name) => Subject::Source(name.into()),
            _ => target::find(&config, name)?,
        };
        let protection = match target {
            Subject::Sink(_) => protection::in_force(&config, &self.store, now).await?,
            _ => Default::default(),
        };
        let max_changes = if is_dry_run { MAX_CHANGES_SHOWN_IN_DRY_RUN } else { MAX_CHANGES_SHOWN };
        let read = self.store.read(move |store| {
            PendingReader { store, config: &config, status: &status, protection: &protection, max_changes }
                .read(target)
        });
        read.await
    }

    pub async fn approve(&self, pending: Pending) -> Result<Done> {
        let mut notes = pending.describe();
        let Pending { approval, .. } = pending;
        let holds = approval.holds.clone();
        // An edit of the config or of a local feed may have ended a hold, or changed it. A remote feed is not asked again.
        let local_sources = self.config.sources.iter().filter(|(name, source)| {
            source.plugin.input().is_some()
                && holds.iter().any(|hold| hold.subject == Subject::Source(name.to_string()))
        });
        self.execute("approve", Request::Poll(local_sources.map(|(name, _)| name.clone()).collect())).await?;
        let (by, now) = (self.by.clone(), self.clock.now());
        self.store.write(move |tx| approval.store(tx, &by, now)).await?;
        let mut done = Done::new(self.execute("approve", Request::Deliver).await?);

        let left = self.store.read(|store| store.holds().all()).await?;
        for Hold { subject, proposal, .. } in holds {
            match (left.iter().find(|hold| hold.subject == subject), &subject) {
                (Some(hold), _) if hold.approved => {
                    notes.push(format!("{subject} is approved, and changes when it next runs"))
                }
                (Some(hold), _) => {
                    notes.push(format!(
                        "{subject} now holds a change that was not approved, because {}",
                        hold.reason
                    ));
                    done.has_full_effect = false;
                }
                (None, Subject::Source(name)) => {
                    let counts = ChangeCounts {
                        added: proposal.additions,
                        updated: proposal.regrades,
                        removed: proposal.removals,
                    };
                    done.answer.sources.insert(name.clone(), Outcome::Polled(counts));
                }
                (None, _) => {}
            }
        }
        done.answer.notes = notes;
        Ok(done)
    }
}
