//! Publishes a list when it has changed: stage, validate, rename, apply.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard};

use super::Blocklist;
use super::apply::Applier;
use super::draft::{Draft, Drafter, staging_folder};
use super::freshness::{Inputs, Rendering, StampedFile};
use crate::model::Time;
use crate::policy::Counts;
use crate::policy::hold::Hold;
use crate::sink::{Context, Failure, RunMode, Sink, Step, probe_writable};
use crate::store::{Basis, Reader, Suspension};
use crate::sys::atomic::FileStamp;
use crate::sys::blocking;

/// Lists are rendered one at a time, to bound memory.
static RENDERING_TURN: Mutex<()> = Mutex::const_new(());
/// A list waits for this long without a change, so that several polls in a row cost one rendering.
const SETTLING_TIME: Duration = Duration::from_millis(150);

/// A list's checkpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// This rises with each change, and is a zone's serial.
    pub generation: u32,
    pub time: Time,
    pub counts: Counts,
    /// The name of the files' format.
    pub(super) format: Option<String>,
    /// The digest of the list's files.
    pub(super) digest: String,
    /// This begins with the id of the boot in which this generation was last put in force. A reboot empties the kernel's sets.
    pub(super) applied_in: Option<String>,
    /// This saves the next command from rendering the list again.
    #[serde(default)]
    pub(super) rendering: Option<Rendering>,
    /// The last other store whose file this one replaced.
    #[serde(default)]
    pub(super) taken_from: Option<uuid::Uuid>,
}

impl Published {
    /// Whether `apply` has ever succeeded for this generation.
    pub fn was_applied(&self) -> bool {
        self.applied_in.is_some()
    }

    /// This blocks.
    pub fn is_applied_in_this_boot(&self) -> bool {
        self.applied_in.as_ref().is_some_and(|id| id.starts_with(&crate::sys::boot_id()))
    }
}

pub struct Publisher {
    list: Arc<Blocklist>,
    context: Context,
    path: PathBuf,
    last_rendering: Option<Rendering>,
    applier: Applier,
    turn: Option<MutexGuard<'static, ()>>,
}

/// The result of checking whether the list must be rendered again.
enum ListCheck {
    /// Nothing that the list is rendered from has changed.
    Unchanged,
    /// Some indicators have changed, but none of the list's own.
    Unaffected(Rendering),
    Drafted(Inputs, Box<Draft>),
}

#[async_trait::async_trait]
impl Sink for Publisher {
    fn settling_time(&self) -> Option<Duration> {
        Some(SETTLING_TIME)
    }

    fn check_interval(&self) -> Option<Duration> {
        self.applier.check_interval()
    }

    async fn wait_for_turn(&mut self) {
        self.turn = Some(RENDERING_TURN.lock().await);
    }

    async fn step(&mut self) -> Result<Step, Failure> {
        // After a reboot the old list must be put back in force even if no new one can be published.
        let began = self.context.clock.now();
        let published = self.publish().await;
        let applied = self.applier.step().await;
        let was_replaced = published?;
        applied?;
        self.forget_ended_suspension(began).await?;
        Ok(if was_replaced { Step::Worked(1) } else { Step::CaughtUp })
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        self.applier.probe().await?;
        probe_writable(&self.path).await
    }
}

impl Publisher {
    pub fn new(list: Arc<Blocklist>, context: Context) -> Self {
        let path = list.path(context.store.folder());
        let applier = Applier::new(list.clone(), context.clone());
        Self { list, context, path, last_rendering: None, applier, turn: None }
    }

    /// `status` shows a suspension until the list is known to be back.
    async fn forget_ended_suspension(&self, began: Time) -> Result<()> {
        let has_ended = move |suspension: &mut Suspension| suspension.until <= began;
        if self.context.control().await?.suspension.take_if(has_ended).is_none() {
            return Ok(());
        }
        self.context
            .write(move |sink| sink.update_control(|control| drop(control.suspension.take_if(has_ended))))
            .await
    }

    /// Returns whether the files were replaced.
    async fn publish(&mut self) -> Result<bool> {
        let (mut inputs, mut draft) = match self.look().await? {
            ListCheck::Unchanged => return Ok(false),
            ListCheck::Unaffected(rendering) => {
                self.follow_journal(&rendering.inputs).await?;
                self.remember(rendering).await?;
                return Ok(false);
            }
            ListCheck::Drafted(inputs, draft) => (inputs, *draft),
        };
        let replaces_files = !draft.staged.is_empty();
        if let (Some(validate), Some(main_file)) = (&self.list.keys.validate, draft.staged.last()) {
            let accepted = validate.run_checked(main_file.path(), self.list.time_limit()).await;
            accepted.context("the new list was not published, since `validate` refused it")?;
        }
        // The generation is stored first, so that no crash can give two different lists the same one.
        if let Some(published) = &draft.published {
            self.store_published(published.clone()).await?;
            inputs.readiness = None;
            if replaces_files {
                tracing::info!(sink = self.context.name, "publishing {}", published.counts);
            }
        }
        if replaces_files {
            self.applier.note_new_files();
        }
        let staging = staging_folder(&self.path);
        let (hold, basis) = (draft.hold.take(), draft.basis.take());
        let outputs = blocking(move || put_in_place(draft, staging)).await?;
        self.store_decision(hold, basis, &mut inputs).await?;
        self.remember(Rendering { inputs, outputs }).await?;
        Ok(replaces_files)
    }

    /// Drafts the list, unless the last rendering is still right.
    async fn look(&mut self) -> Result<ListCheck> {
        let list = self.list.clone();
        let context = self.context.clone();
        let path = self.path.clone();
        let last_rendering = self.last_rendering.clone();
        let turn = self.turn.take();
        let read = self.context.store.read(move |store| {
            let _turn = turn;
            let list_state = &list.list_state(store, context.clock.now())?;
            let limits = &context.guard.current().limits;
            look(
                &Drafter { list: &list, context: &context, path: &path, list_state, limits },
                last_rendering,
                store,
            )
        });
        read.await
    }

    async fn store_published(&self, published: Published) -> Result<()> {
        let written = self.context.write(move |sink| {
            sink.set_checkpoint(&published)?;
            sink.update_status(|status, now| status.last_success = Some(now))
        });
        written.await
    }

    /// Stores whether the list is held, and uses up the approvals that the list was drafted with.
    async fn store_decision(
        &self,
        hold: Option<Hold>,
        basis: Option<Basis>,
        inputs: &mut Inputs,
    ) -> Result<()> {
        inputs.is_hold_due = hold.as_ref().is_some_and(|hold| hold.is_due(self.context.clock.now()));
        let used_addresses = inputs.approved_addresses.take_if(|_| basis.is_some());
        let written = self.context.write(move |sink| {
            if sink.reader().hold()?.is_none_or(|stored| stored.old_name().is_none()) {
                sink.set_hold(hold)?;
            }
            sink.update_control(|control| {
                control.basis = basis.or(control.basis.take());
                control.approved_addresses.take_if(|addresses| Some(*addresses) == used_addresses);
            })
        });
        written.await
    }

    /// Moves the basis past changes that left the list as it was, since the journal may be pruned up to them.
    async fn follow_journal(&self, inputs: &Inputs) -> Result<()> {
        if inputs.is_stopped {
            return Ok(());
        }
        let head = inputs.head;
        let written = self.context.write(move |sink| {
            let is_held = sink.reader().hold()?.is_some();
            sink.update_control(|control| {
                if let Some(basis) = control.basis.as_mut().filter(|_| !is_held) {
                    basis.head = head;
                }
            })
        });
        written.await
    }

    async fn remember(&mut self, rendering: Rendering) -> Result<()> {
        self.last_rendering = Some(rendering);
        let stored: Option<Published> = self.context.checkpoint().await?;
        match stored.filter(|stored| stored.rendering != self.last_rendering) {
            Some(stored) => {
                self.context
                    .set_checkpoint(Published { rendering: self.last_rendering.clone(), ..stored })
                    .await
            }
            None => Ok(()),
        }
    }
}

/// This blocks.
fn look(drafter: &Drafter<'_>, last_rendering: Option<Rendering>, store: &Reader<'_>) -> Result<ListCheck> {
    let protection = drafter.context.protection.current();
    let inputs = Inputs::read(drafter, &protection, store)?;
    // A daemon always renders at startup, so a restart mends whatever this check misses.
    let stored_rendering = match (drafter.context.mode, &drafter.list_state.published) {
        (RunMode::Command, Some(stored)) => stored.rendering.clone(),
        _ => None,
    };
    if let Some(last) = last_rendering.or(stored_rendering)
        && last.is_current(&inputs, drafter, &protection)
    {
        return Ok(if inputs.has_other_revisions_than(&last.inputs) {
            ListCheck::Unaffected(Rendering { inputs, ..last })
        } else {
            ListCheck::Unchanged
        });
    }
    Ok(ListCheck::Drafted(inputs, Box::new(drafter.draft(store, &protection)?)))
}

/// Renames the staged files, and returns how all of the list's files look. This blocks.
fn put_in_place(Draft { staged, mut files, .. }: Draft, staging_folder: PathBuf) -> Result<Vec<StampedFile>> {
    for (staged, file) in staged.into_iter().zip(&mut files) {
        file.stamp = FileStamp::at(staged.path());
        staged.publish()?;
    }
    let _ = fs::remove_dir(staging_folder);
    Ok(files)
}
