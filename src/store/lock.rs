//! Only one process at a time may poll, deliver, reconcile or upgrade a state folder. The kernel frees the lock when
//! that process dies.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::open::FORMAT;
use crate::sys::{blocking, user};

const FILE_NAME: &str = "iocsync.lock";
pub(super) const RETRY_INTERVAL: Duration = Duration::from_millis(50);
/// `status` holds the lock for an instant to see whether it is free, and a new holder takes an instant to write its name.
pub(super) const SETTLE_TIME: Duration = Duration::from_millis(200);
/// A process waits this long for a short command to give up the lock.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// The lock is held until every clone has been dropped.
#[derive(Clone)]
pub struct Lock {
    _file: Arc<File>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Holder {
    pub pid: u32,
    pub command: String,
    /// The store format that the holder's release writes. Releases before format 3 do not say.
    #[serde(default, skip_serializing)]
    pub(super) format: usize,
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
        if started.elapsed() >= SETTLE_TIME {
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
pub(super) fn try_acquire(folder: &Path, command: &str) -> Result<Attempt> {
    super::create_folder(folder)?;
    let path = folder.join(FILE_NAME);
    let attempt = || {
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .custom_flags(nix::libc::O_NOFOLLOW)
            .open(&path)?;
        user::chown_to_folder_owner(&path);
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(Attempt::HeldBy(read_holder(&file))),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        let holder = serde_json::json!({ "pid": std::process::id(), "command": command, "format": FORMAT });
        // On a full disk the lock still holds, but without its holder's name.
        let _ = file.set_len(0).and_then(|()| file.write_all(holder.to_string().as_bytes()));
        Ok(Attempt::Acquired(Lock { _file: Arc::new(file) }))
    };
    attempt().with_context(|| format!("cannot lock {}", path.display()))
}

/// Returns who has the lock, if anyone does. This blocks.
pub fn holder(folder: &Path) -> Option<Holder> {
    let file = File::open(folder.join(FILE_NAME)).ok()?;
    file.try_lock_shared().is_err().then(|| read_holder(&file))
}

fn read_holder(file: &File) -> Holder {
    serde_json::from_reader(file).unwrap_or_default()
}
