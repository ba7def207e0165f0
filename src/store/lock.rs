//! One process at a time polls, delivers and reconciles a state folder. The kernel frees the lock when it dies.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::sys::{blocking, user};

const FILE_NAME: &str = "iocsync.lock";
const RETRY: Duration = Duration::from_millis(50);
/// `status` holds the lock for an instant to see whether it is free, and a new holder takes one to sign it.
const GRACE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Lock(#[expect(dead_code, reason = "held until dropped")] File);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Holder {
    pub pid: u32,
    pub command: String,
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

/// Takes the lock, waiting for a short command to finish. A daemon that has it is returned instead.
pub async fn acquire(folder: &Path, command: &'static str) -> Result<Result<Lock, Holder>> {
    let (started, mut told) = (tokio::time::Instant::now(), false);
    loop {
        let place = folder.to_owned();
        let holder = match blocking(move || try_acquire(&place, command)).await? {
            Ok(lock) => return Ok(Ok(lock)),
            Err(holder) => holder,
        };
        match started.elapsed() {
            waited if waited < GRACE => {}
            _ if holder.is_daemon() => return Ok(Err(holder)),
            waited if waited > PATIENCE => bail!("{} is still in use by {holder}", folder.display()),
            _ if !std::mem::replace(&mut told, true) => tracing::warn!("waiting for {holder} to finish"),
            _ => {}
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Takes the lock, or fails naming the daemon that has it.
pub async fn require(folder: &Path, command: &'static str) -> Result<Lock> {
    acquire(folder, command)
        .await?
        .map_err(|holder| anyhow::anyhow!("{} is in use by {holder}", folder.display()))
}

fn try_acquire(folder: &Path, command: &str) -> Result<Result<Lock, Holder>> {
    super::create_folder(folder)?;
    let path = folder.join(FILE_NAME);
    let attempt = || {
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .custom_flags(nix::libc::O_NOFOLLOW)
            .open(&path)?;
        user::hand_over(&path);
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                return Ok(Err(serde_json::from_reader(&file).unwrap_or_default()));
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // On a full disk the lock still holds, only unsigned.
        let signature = serde_json::to_vec(&Holder { pid: std::process::id(), command: command.into() })?;
        let _ = file.set_len(0).and_then(|()| file.write_all(&signature));
        Ok(Ok(Lock(file)))
    };
    attempt().with_context(|| format!("cannot lock {}", path.display()))
}

/// Who has the lock, if anyone. This blocks.
pub fn holder(folder: &Path) -> Option<Holder> {
    let file = File::open(folder.join(FILE_NAME)).ok()?;
    file.try_lock_shared().is_err().then(|| serde_json::from_reader(&file).unwrap_or_default())
}
