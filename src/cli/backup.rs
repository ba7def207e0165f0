//! `iocsync backup` copies the database to a file, and `iocsync restore` puts such a copy back.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Exit, Invocation};
use crate::daemon::restore::{self, Restored};
use crate::store;
use crate::store::sightings::{self, Database};
use crate::sys::atomic::{self, Access, Staged};
use crate::sys::blocking;
use crate::sys::text::count;

const MAX_KEYS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to write. An earlier backup there is replaced
    file: PathBuf,
    /// Also copy the sightings and contacts, which say who contacted what, to FILE.sightings
    #[arg(long)]
    sightings: bool,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file that `backup` wrote. The daemon must be stopped
    file: PathBuf,
    /// Also restore the sightings and contacts, from FILE.sightings
    #[arg(long)]
    sightings: bool,
    /// Discard the allowances, blocks and pauses of sources that were made after the backup
    #[arg(long)]
    discard_later: bool,
    /// The reason, which is kept in the audit trail
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

fn sightings_beside(backup: &Path) -> PathBuf {
    backup.with_added_extension("sightings")
}

pub async fn backup(BackupArgs { file, sightings }: BackupArgs, invocation: &Invocation) -> Result<Exit> {
    let state_dir = invocation.config_in_force().await?.state_dir.clone();
    let target = file.clone();
    let written = blocking(move || {
        ensure!(state_dir.join(store::FILE_NAME).try_exists()?, super::invocation::never_ran(&state_dir));
        write_copy(&target, store::is_store, |temporary| store::copy(&state_dir, temporary))?;
        let has_sightings = state_dir.join(sightings::FILE_NAME).exists();
        if has_sightings && sightings {
            write_copy(&sightings_beside(&target), Database::is_at, |temporary| {
                Database::copy(&state_dir, temporary)
            })?;
        }
        Ok(has_sightings)
    });
    let has_sightings = written.await?;
    let of_sightings = (has_sightings && sightings).then(|| sightings_beside(&file));
    let mut lines = Vec::from_iter(
        [&file].into_iter().chain(&of_sightings).map(|file| format!("Wrote {}.", file.display())),
    );
    if has_sightings && !sightings {
        lines.push(
            "The sightings were left out, since they say who contacted what. `--sightings` copies them too."
                .into(),
        );
    }
    invocation.print(&serde_json::json!({ "file": file, "sightings": of_sightings }), lines)?;
    Ok(Exit::Success)
}

/// Replaces only an empty file or an earlier backup. This blocks.
fn write_copy(
    target: &Path,
    is_backup: fn(&Path) -> bool,
    copy: impl FnOnce(&Path) -> Result<()>,
) -> Result<()> {
    let check = || {
        let Ok(found) = fs::canonicalize(target) else { return Ok(()) };
        let is_in_use = [store::FILE_NAME, sightings::FILE_NAME].iter().any(|name| found.ends_with(name))
            && store::lock::is_in(atomic::folder_of(&found));
        ensure!(!is_in_use, "it is the database itself, or another install's");
        ensure!(
            fs::metadata(&found)?.len() == 0 || is_backup(&found),
            "the file already exists and is not an iocsync backup"
        );
        Ok(())
    };
    check().with_context(|| format!("cannot write {}", target.display()))?;
    let staged = Staged::new(target, &[], Access { mode: atomic::OWNER_ONLY, group: None })?;
    copy(staged.path())?;
    fs::File::open(staged.path())?.sync_all()?;
    staged.publish()
}

pub async fn restore(args: RestoreArgs, invocation: &Invocation) -> Result<Exit> {
    let RestoreArgs { file, sightings, discard_later, reason } = args;
    let request = restore::Request {
        backup: file.clone(),
        sightings: sightings.then(|| sightings_beside(&file)),
        keeps_later_decisions: !discard_later,
        by: invocation.operator(reason).await,
    };
    let restored = restore::restore(invocation.config().await?, &invocation.clock, request).await?;
    let mut lines = vec![format!("Restored {}.", file.display())];
    lines.extend(describe(&restored, discard_later));
    let mut json = serde_json::to_value(&restored)?;
    json["file"] = serde_json::to_value(&file)?;
    invocation.print(&json, lines)?;
    Ok(Exit::Success)
}

fn describe(restored: &Restored, has_discarded: bool) -> Vec<String> {
    let mut lines = Vec::from_iter(
        restored.kept_as.iter().map(|path| format!("The earlier state is kept as {}.", path.display())),
    );
    for (keys, noun) in
        [(&restored.later_allowances, "later allowance"), (&restored.later_blocks, "later block")]
    {
        if !keys.is_empty() {
            let verb = if has_discarded { "Discarded" } else { "Kept" };
            let shown = keys[..keys.len().min(MAX_KEYS_SHOWN)].join(", ");
            let more = if keys.len() > MAX_KEYS_SHOWN { " and more" } else { "" };
            lines.push(format!("{} {}: {shown}{more}.", verb, count(keys.len(), noun)));
        }
    }
    for name in &restored.paused_sources {
        lines.push(format!(
            "{name} is paused, and has the backup's entries again. That undoes any later `rollback` of it."
        ));
    }
    if !restored.unreadable.is_empty() {
        lines.push(format!(
            "Could not read {} from the earlier state. What was decided or sent after the backup may be lost: check \
             `iocsync allow --list`, and have each receiver drop the indicators that it is not sent again.",
            restored.unreadable.join(", or ")
        ));
    }
    for (sink, events) in restored.events.iter().filter(|(_, events)| **events > 0) {
        lines.push(format!("Queued {} for {sink}.", count(*events, "event")));
    }
    lines.push("The sinks change when the daemon or `iocsync once` next runs.".into());
    lines
}
