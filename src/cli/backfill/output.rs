//! Writes a backfill to one file, for `--output`.
//!
//! The backfill gets a store of its own beside the file, with a file sink as the only sink. So it resumes and writes
//! each record once, just as the daemon does, and the records in the real store play no part.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use super::summary::Summary;
use crate::cli::UsageError;
use crate::config::Config;
use crate::daemon::Engine;
use crate::daemon::control::SINK_STALL_TIMEOUT;
use crate::model::Time;
use crate::settings::{Node, Origin};
use crate::sink::{self, RunMode};
use crate::store::{Store, lock};
use crate::sys::clock::Clock;
use crate::sys::{blocking, sha256};

const SINK_NAME: &str = "output";
const STDOUT: &str = "-";

pub struct OutputFile {
    pub engine: Engine,
    state_dir: PathBuf,
    _lock: lock::Lock,
}

impl OutputFile {
    pub async fn open(
        path: &Path,
        format: &str,
        range_text: &str,
        config: &Config,
        ledger: &Store,
        clock: &Clock,
    ) -> Result<Self> {
        let path = if path == STDOUT { path.into() } else { std::path::absolute(path)? };
        let sink = file_sink_settings(&path, format)?;

        let state_dir = state_dir_for(&path, format, range_text);
        let is_resuming = tokio::fs::try_exists(&state_dir).await?;
        let has_content =
            path != Path::new(STDOUT) && tokio::fs::metadata(&path).await.is_ok_and(|file| file.len() > 0);
        ensure!(
            is_resuming || !has_content,
            UsageError(format!(
                "{} already exists and was not written by this backfill; remove it, or name another file",
                path.display()
            ))
        );

        let lock = lock::require(&state_dir, "backfill").await?;
        let store = Store::create_with_lock(&state_dir, &lock).await?;
        let config = Config { sinks: sink::Sinks([(SINK_NAME.into(), sink)].into()), ..config.clone() };
        let engine = Engine::assemble(Arc::new(config), &store, ledger, clock).await?;
        copy_allowances(ledger, &store, clock.now()).await?;
        engine.reconcile().await?;
        Ok(Self { engine, state_dir, _lock: lock })
    }

    /// Writes the fetched records to the file, and adds the outcome to `summary`. Deletes the backfill's store if
    /// nothing is left to fetch or to write.
    pub async fn finish(self, summary: &mut Summary) -> Result<()> {
        let delivery = self
            .engine
            .worker(SINK_NAME, RunMode::Command)?
            .drain(SINK_STALL_TIMEOUT, &CancellationToken::new())
            .await;
        if summary.complete && delivery.error.is_none() {
            blocking(move || self.clean_up()).await?;
        }
        summary.sinks.insert(SINK_NAME.into(), delivery);
        Ok(())
    }

    /// This blocks.
    fn clean_up(self) -> std::io::Result<()> {
        let path =
            self.engine.config.sinks[SINK_NAME].path().filter(|path| *path != STDOUT).map(Path::to_owned);
        drop(self.engine);
        if let Some(path) = path {
            // The file must exist even if the range held no records.
            File::options().append(true).create(true).open(path)?;
        }
        std::fs::remove_dir_all(self.state_dir)
    }
}

fn file_sink_settings(path: &Path, format: &str) -> Result<sink::Settings> {
    let mut table = Node::empty(Origin::Flag("--output"));
    table.set(&["type".into()], Origin::Flag("--output"), "file")?;
    table.set(&["path".into()], Origin::Flag("--output"), &path.to_string_lossy())?;
    table.set(&["format".into()], Origin::Flag("--format"), format)?;
    Ok(sink::Settings::parse(SINK_NAME, table).map_err(|error| UsageError(error.to_string()))?)
}

/// Names a hidden folder beside the file. The name depends on the arguments, so that only the same command resumes.
fn state_dir_for(path: &Path, format: &str, range_text: &str) -> PathBuf {
    let digest = sha256(format!("{range_text} {format}").as_bytes());
    let file_name = path.file_name().unwrap_or_default();
    path.with_file_name(format!(".{}.{digest:.8}.backfill", file_name.display()))
}

async fn copy_allowances(from: &Store, to: &Store, now: Time) -> Result<()> {
    let allowances = from.read(move |store| store.allowances().in_force(now)).await?;
    let copied = to.write(move |tx| {
        for allowance in &allowances {
            tx.allowance_writer().add(allowance)?;
        }
        Ok(())
    });
    copied.await
}
