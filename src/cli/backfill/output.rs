//! A backfill into one file. It has a store of its own beside the file, with a file sink as its only sink, so it
//! resumes and writes each record once just as the daemon does, and the real store's records play no part.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use crate::cli::Usage;
use crate::config::Config;
use crate::daemon::Engine;
use crate::daemon::control::PATIENCE;
use crate::settings::{Node, Origin};
use crate::sink::{self, DeliveryOutcome};
use crate::store::{Store, lock};
use crate::sys::{blocking, sha256};

const SINK: &str = "output";

pub struct Output {
    pub engine: Engine,
    folder: PathBuf,
    _lock: lock::Lock,
}

impl Output {
    pub async fn open(
        path: &Path,
        format: &str,
        request: &str,
        config: &Config,
        ledger: &Store,
    ) -> Result<Self> {
        let path = if path == "-" { path.into() } else { std::path::absolute(path)? };
        let mut table = Node::empty(Origin::Flag("--output"));
        for (flag, key, text) in [
            ("--output", "type", "file"),
            ("--output", "path", &path.to_string_lossy()),
            ("--format", "format", format),
        ] {
            table.set(&[key.into()], Origin::Flag(flag), text)?;
        }
        let sink = sink::Settings::parse(SINK, table).map_err(|error| Usage(error.to_string()))?;

        let job = sha256(format!("{request} {format}").as_bytes());
        let folder = path
            .with_file_name(format!(".{}.{job:.8}.backfill", path.file_name().unwrap_or_default().display()));
        let resuming = tokio::fs::try_exists(&folder).await?;
        let occupied =
            path != Path::new("-") && tokio::fs::metadata(&path).await.is_ok_and(|file| file.len() > 0);
        ensure!(
            resuming || !occupied,
            Usage(format!(
                "{} exists, and is not this backfill's; remove it, or name another file",
                path.display()
            ))
        );

        let _lock = lock::require(&folder, "backfill").await?;
        let store = Store::create(&folder, ledger.clock().clone()).await?;
        let config = Config { sinks: [(SINK.into(), sink)].into(), ..config.clone() };
        let engine = Engine::assemble(Arc::new(config), &store, ledger).await?;
        let now = ledger.clock().now();
        let allowances = ledger.read(move |store| store.allowances(now)).await?;
        store.write(move |tx| allowances.iter().try_for_each(|allowance| tx.allow(allowance))).await?;
        engine.reconcile().await?;
        Ok(Self { engine, folder, _lock })
    }

    /// Writes what has been fetched, and clears up if that is everything.
    pub async fn finish(self, complete: bool) -> Result<BTreeMap<String, DeliveryOutcome>> {
        let report = self.engine.worker(SINK, false)?.drain(PATIENCE, &CancellationToken::new()).await;
        if complete && report.error.is_none() {
            let file =
                self.engine.config.sinks[SINK].output().filter(|path| *path != "-").map(Path::to_owned);
            let cleared = blocking(move || {
                drop(self.engine);
                // An empty range still gives its file.
                file.map(|path| std::fs::File::options().append(true).create(true).open(path)).transpose()?;
                std::fs::remove_dir_all(self.folder)
            });
            cleared.await?;
        }
        Ok([(SINK.into(), report)].into())
    }
}
