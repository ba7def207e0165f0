//! Only one process at a time may poll, deliver, reconcile or upgrade a state folder. The kernel frees the lock when
//! that process dies.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::open::FORMAT;
use crate::sys::atomic::FileIdentity;
use crate::sys::text::printable;
use crate::sys::{blocking, user};

const FILE_NAME: &str = "iocsync.lock";
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// `status` holds the lock for an instant to see whether it is free, and a new holder takes an instant to write its name.
pub(super) const SETTLE_TIME: Duration = Duration::from_millis(200);
/// A process waits this long for a short command to give up the lock.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// The file is always this long, so that it can be written again on a full disk.
const FILE_BYTES: usize = 2048;
const MAX_ERROR_CHARS: usize = 300;

/// The lock is held until every clone has been dropped.
#[derive(Clone)]
pub struct Lock {
    file: Arc<File>,
    path: PathBuf,
    identity: Option<FileIdentity>,
    command: &'static str,
}

impl Lock {
    /// Fails if the lock file has been deleted, since another process could then take the lock too. This blocks.
    pub fn ensure_in_place(&self) -> Result<()> {
        ensure!(
            FileIdentity::at(&self.path) == self.identity,
            "{} was deleted while in use",
            self.path.display()
        );
        Ok(())
    }

    /// Writes who holds the lock, and why the holder cannot write to the store, if it cannot. This blocks.
    pub fn describe_holder(&self, store_error: Option<&str>) {
        let holder = serde_json::json!({
            "pid": std::process::id(),
            "command": self.command,
            "format": FORMAT,
            "store_error": store_error.map(|error| printable(error, MAX_ERROR_CHARS)),
        });
        let mut bytes = holder.to_string().into_bytes();
        bytes.resize(FILE_BYTES, b' ');
        // If even this fails, the lock still holds, but without its holder's name.
        let _ = self.file.write_all_at(&bytes, 0);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Holder {
    pub pid: u32,
    pub command: String,
    /// The store format that the holder's release writes. Releases before format 3 do not say.
    #[serde(default, skip_serializing)]
    pub(super) format: usize,
    /// Why the holder cannot write to the store. The store cannot hold this, since it is what fails.
    #[serde(default, skip_serializing)]
    store_error: Option<String>,
}

impl Holder {
    pub fn is_daemon(&self) -> bool {
        self.command == "run"
    }
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "`iocsync {}` (pid {})", self.command, self.pid)
    }
}

pub enum Attempt {
    Acquired(Lock),
    HeldBy(Holder),
}

/// Takes the lock, and waits for it if a short command has it. It does not wait for a daemon.
pub async fn acquire(folder: &Path, command: &'static str) -> Result<Attempt> {
    let started = tokio::time::Instant::now();
    let mut has_warned = false;
    loop {
        let place = folder.to_owned();
        let attempt = blocking(move || try_acquire(&place, command)).await?;
        let Attempt::HeldBy(holder) = &attempt else { return Ok(attempt) };
        // The console's actions run inside the daemon.
        if started.elapsed() >= SETTLE_TIME || holder.is_daemon() && holder.pid == std::process::id() {
            if holder.is_daemon() {
                return Ok(attempt);
            }
            if started.elapsed() > LONGEST_WAIT {
                bail!("{} is still in use by {holder}", folder.display());
            }
            if !has_warned {
                tracing::warn!("waiting for {holder} to finish");
                has_warned = true;
            }
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
}

/// Takes the lock, or fails with the name of the daemon that has it.
pub async fn require(folder: &Path, command: &'static str) -> Result<Lock> {
    match acquire(folder, command).await? {
        Attempt::Acquired(lock) => Ok(lock),
        Attempt::HeldBy(holder) => bail!("{} is in use by {holder}", folder.display()),
    }
}

/// This blocks.
pub(super) fn try_acquire(folder: &Path, command: &'static str) -> Result<Attempt> {
    super::create_folder(folder)?;
    let path = folder.join(FILE_NAME);
    let attempt = || {
        let file = File::options()
            .read(true)
            .write(true)
            .truncate(false)
            .create(true)
            .custom_flags(nix::libc::O_NOFOLLOW)
            .open(&path)?;
        user::chown_to_folder_owner(&path);
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(Attempt::HeldBy(read_holder(&file))),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let lock =
            Lock { file: Arc::new(file), identity: FileIdentity::at(&path), path: path.clone(), command };
        lock.describe_holder(None);
        Ok(Attempt::Acquired(lock))
    };
    attempt().with_context(|| format!("cannot lock {}", path.display()))
}

/// Whether the folder is, or has been, a state folder. This blocks.
pub fn is_in(folder: &Path) -> bool {
    folder.join(FILE_NAME).exists()
}

/// Returns who has the lock, if anyone does. This blocks.
pub fn holder(folder: &Path) -> Option<Holder> {
    let file = File::open(folder.join(FILE_NAME)).ok()?;
    file.try_lock_shared().is_err().then(|| read_holder(&file))
}

/// Returns why the lock's present or last holder could not write to the store, if it could not. This blocks.
pub fn store_error(folder: &Path) -> Option<String> {
    read_holder(&File::open(folder.join(FILE_NAME)).ok()?).store_error
}

fn read_holder(file: &File) -> Holder {
    serde_json::from_reader(file).unwrap_or_default()
}
