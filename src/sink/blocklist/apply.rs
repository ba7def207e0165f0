//! Puts a published list in force, and puts it back if the device has drifted from it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use tokio::time::Instant;

use super::nftables::Enforcer;
use super::{Blocklist, Published};
use crate::sink::{Context, RunMode};
use crate::store::Repair;
use crate::sys::atomic::FileStamp;
use crate::sys::child::Command;
use crate::sys::{blocking, boot_id, sha256};

/// An idle list that can detect drift is looked at this often.
const DRIFT_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A `verify` command that has succeeded is not run again for this long.
const VERIFY_INTERVAL: Duration = Duration::from_secs(8);

/// Whether the list's `apply` command has to run.
#[derive(Clone, Copy, PartialEq)]
enum Apply {
    /// A daemon applies the list when it starts, whatever the store says.
    Always,
    /// The command runs unless the checkpoint shows that it has succeeded since the last boot.
    IfNotRecorded,
    Done,
}

pub struct Applier {
    list: Arc<Blocklist>,
    context: Context,
    path: PathBuf,
    apply: Apply,
    next_verify: Instant,
    /// An `nftables` sink has this in place of commands.
    enforcer: Option<Enforcer>,
}

impl Applier {
    pub fn new(list: Arc<Blocklist>, context: Context) -> Self {
        let state_dir = context.store.folder();
        let path = list.path(state_dir);
        let enforcer = list.firewall.clone().map(|firewall| Enforcer::new(list.clone(), firewall, state_dir));
        let apply = if context.mode == RunMode::Daemon { Apply::Always } else { Apply::IfNotRecorded };
        Self { list, context, path, apply, next_verify: Instant::now(), enforcer }
    }

    pub fn check_interval(&self) -> Option<Duration> {
        (self.enforcer.is_some() || self.list.keys.verify.is_some()).then_some(DRIFT_CHECK_INTERVAL)
    }

    pub async fn probe(&self) -> Result<()> {
        match &self.enforcer {
            Some(enforcer) => enforcer.probe().await,
            None => Ok(()),
        }
    }

    pub fn note_new_files(&mut self) {
        if self.apply == Apply::Done {
            self.apply = Apply::IfNotRecorded;
        }
    }

    pub async fn step(&mut self) -> Result<()> {
        if !self.list.is_applied_by_iocsync() && self.list.keys.verify.is_none() {
            return Ok(());
        }
        if self.context.control().await?.wants_apply {
            self.apply_again().await?;
            self.context.write(|sink| sink.update_control(|control| control.wants_apply = false)).await?;
        }
        let path = self.path.clone();
        let Some(file) = blocking(move || FileStamp::at(&path)).await else { return Ok(()) };
        self.enforce(file).await?;
        self.run_apply().await?;
        self.verify().await
    }

    /// Forgets that the list was applied, so that a later run tries again if this one fails.
    async fn apply_again(&mut self) -> Result<()> {
        self.apply = Apply::Always;
        self.set_applied_in(None).await
    }

    async fn set_applied_in(&self, applied_in: Option<String>) -> Result<()> {
        let published: Option<Published> = self.context.checkpoint().await?;
        match published.filter(|published| published.applied_in != applied_in) {
            Some(published) => self.context.set_checkpoint(Published { applied_in, ..published }).await,
            None => Ok(()),
        }
    }

    async fn enforce(&mut self, file: FileStamp) -> Result<()> {
        let Some(enforcer) = &mut self.enforcer else { return Ok(()) };
        let drift = match enforcer.enforce(file, self.apply == Apply::Always).await {
            Ok(drift) => drift,
            Err(error) => {
                self.set_applied_in(None).await?;
                return Err(error.context("the list is published but not enforced"));
            }
        };
        self.apply = Apply::Done;
        self.set_applied_in(Some(blocking(boot_id).await)).await?;
        match drift {
            Some(cause) => self.record_repair(cause.into()).await,
            None => Ok(()),
        }
    }

    async fn run_apply(&mut self) -> Result<()> {
        let Some(command) = self.list.keys.apply.as_ref().filter(|_| self.apply != Apply::Done) else {
            return Ok(());
        };
        let applied_in = Some(application_id(&blocking(boot_id).await, command)?);
        let published: Option<Published> = self.context.checkpoint().await?;
        let is_recorded = published.is_some_and(|published| published.applied_in == applied_in);
        if self.apply == Apply::Always || !is_recorded {
            let applied = command.run_checked(&self.path, self.list.time_limit()).await;
            applied
                .map_err(|error| self.with_advice(error))
                .context("the list is published but not applied")?;
            self.set_applied_in(applied_in).await?;
        }
        self.apply = Apply::Done;
        Ok(())
    }

    /// nftables refuses to declare a set again unless its options are the same.
    fn with_advice(&self, error: anyhow::Error) -> anyhow::Error {
        if self.list.format.name == "nftables" && error.to_string().contains("File exists") {
            return error.context("if your ruleset declares the sets, as with `counter` or `timeout`, set `declare_sets = false`");
        }
        error
    }

    async fn verify(&mut self) -> Result<()> {
        let list = self.list.clone();
        let Some(verify) = list.keys.verify.as_ref().filter(|_| Instant::now() >= self.next_verify) else {
            return Ok(());
        };
        if let Err(drift) = verify.run_checked(&self.path, list.time_limit()).await {
            self.apply_again().await?;
            self.run_apply().await?;
            if let Err(error) = verify.run_checked(&self.path, list.time_limit()).await {
                self.set_applied_in(None).await?;
                return Err(error.context("`verify` finds that the list is not in force"));
            }
            if list.keys.apply.is_some() {
                self.record_repair(format!("{drift:#}")).await?;
            }
        }
        self.next_verify = Instant::now() + VERIFY_INTERVAL;
        Ok(())
    }

    async fn record_repair(&self, cause: String) -> Result<()> {
        tracing::warn!(sink = self.context.name, "put the list back in force, because {cause}");
        let written = self.context.write(|sink| {
            sink.update_status(|status, time| {
                let count = status.repair.as_ref().map_or(0, |repair| repair.count) + 1;
                status.repair = Some(Repair { time, cause, count });
            })
        });
        written.await
    }
}

/// Identifies one command in one boot. Released stores hold this digest, so the text that is hashed must stay as it is.
fn application_id(boot_id: &str, command: &Command) -> Result<String> {
    let program = serde_json::to_string(&command.program)?;
    let arguments: Vec<String> =
        command.arguments.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
    let arguments = arguments.join(", ");
    let folder = serde_json::to_string(&command.folder.to_string_lossy())?;
    let text =
        format!("{boot_id}Command {{ program: {program}, arguments: [{arguments}], folder: {folder} }}");
    Ok(sha256(text.as_bytes())[..16].to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_keeps_the_id_that_released_stores_hold() {
        let command = Command {
            program: "nft".into(),
            arguments: vec!["-f".into(), "{path}".into()],
            folder: "/etc".into(),
        };
        let released = r#"bootCommand { program: "nft", arguments: ["-f", "{path}"], folder: "/etc" }"#;
        assert_eq!(application_id("boot", &command).unwrap(), sha256(released.as_bytes())[..16]);
    }
}
