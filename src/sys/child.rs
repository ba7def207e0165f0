//! Runs the commands that a config names: no shell, no secrets, and a time limit.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};

use super::text::printable;
use crate::model::human;

/// A child sees these variables and no others, since any other might hold a secret.
const INHERITED: [&str; 7] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TZ", "TMPDIR"];
const MAX_STDERR_BYTES: usize = 16 << 10;

/// A program with its arguments, run in the folder of the config file that names it.
#[derive(Clone, Debug, PartialEq)]
pub struct Command {
    pub program: String,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
}

pub struct Finished {
    pub status: ExitStatus,
    pub stderr: String,
}

impl Command {
    /// Runs it to the end with `{path}` filled in. What it writes to stderr goes to our log.
    pub async fn run(&self, path: Option<&Path>, input: &[u8], limit: Duration) -> Result<Finished> {
        let mut child = tokio::process::Command::new(self.executable())
            .args(self.arguments.iter().map(|argument| fill(argument, path)))
            .current_dir(&self.folder)
            .env_clear()
            .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run `{}`", self.program))?;
        let mut group = Group(child.id());
        let (stdin, stderr) = (child.stdin.take(), child.stderr.take());
        let mut output = Vec::new();
        let status = {
            let feed = async {
                if let Some(mut stdin) = stdin {
                    // A child that exits without reading tells us through its status.
                    let _ = stdin.write_all(input).await;
                }
            };
            let mut pipes = std::pin::pin!(async { tokio::join!(feed, drain(stderr, &mut output)) });
            let finish = async {
                tokio::select! {
                    _ = &mut pipes => child.wait().await,
                    // A daemon that it started may hold the pipe open for ever.
                    status = child.wait() => {
                        let _ = tokio::time::timeout(Duration::from_millis(200), pipes).await;
                        status
                    }
                }
            };
            tokio::time::timeout(limit, finish).await
        };
        let stderr = String::from_utf8_lossy(&output).into_owned();
        for line in stderr.lines().filter(|line| !line.trim().is_empty()) {
            tracing::warn!("{}: {}", self.program, printable(line, 500));
        }
        let Ok(status) = status else {
            bail!("`{}` did not finish within {}, and was killed", self.program, human(limit))
        };
        group.0 = None;
        Ok(Finished { status: status?, stderr })
    }

    pub async fn succeed(&self, path: &Path, limit: Duration) -> Result<()> {
        let finished = self.run(Some(path), &[], limit).await?;
        if finished.status.success() { Ok(()) } else { Err(self.failure(&finished)) }
    }

    pub fn failure(&self, finished: &Finished) -> anyhow::Error {
        match printable(&finished.stderr, 300) {
            said if said.is_empty() => anyhow::anyhow!("`{}` failed ({})", self.program, finished.status),
            said => anyhow::anyhow!("`{}` failed ({}): {said}", self.program, finished.status),
        }
    }

    /// Fails unless the program exists.
    pub fn find(&self) -> Result<()> {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let executable = self.executable();
        let found = std::env::split_paths(&search).any(|folder| folder.join(&executable).is_file());
        if found { Ok(()) } else { bail!("cannot find the program `{}`", self.program) }
    }

    fn executable(&self) -> PathBuf {
        if self.program.contains('/') { self.folder.join(&self.program) } else { self.program.clone().into() }
    }
}

fn fill(argument: &str, path: Option<&Path>) -> OsString {
    match path {
        Some(path) => argument.split("{path}").map(OsString::from).collect::<Vec<_>>().join(path.as_os_str()),
        None => argument.into(),
    }
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>, kept: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    let mut chunk = vec![0; 4096];
    while let Ok(read @ 1..) = pipe.read(&mut chunk).await {
        kept.extend(chunk[..read].iter().take(MAX_STDERR_BYTES - kept.len()));
    }
}

/// Kills a child that was abandoned, together with whatever it started.
struct Group(Option<u32>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.and_then(|id| i32::try_from(id).ok()) {
            let _ = killpg(Pid::from_raw(leader), Signal::SIGKILL);
        }
    }
}
