//! `iocsync backup` and `iocsync restore`

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Exit, Invocation};
use crate::store::{self, Store, lock};
use crate::sys::{atomic, blocking, user};

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write. An earlier backup there is replaced
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct Restore {
    /// A file that `backup` wrote. The daemon must be stopped
    file: PathBuf,
}

pub async fn backup(Backup { file }: Backup, call: &Invocation) -> Result<Exit> {
    let config = call.config().await?;
    let store = call.store(&config).await?;
    let (target, temporary) = (file.clone(), atomic::temporary_name(&file));
    let (database, staged) = (config.state_dir.join(store::FILE_NAME), temporary.clone());
    let prepared = blocking(move || {
        ensure!(
            fs::canonicalize(&target).ok() != fs::canonicalize(database).ok(),
            "it is the database itself"
        );
        let mut start = Vec::new();
        let _ = File::open(&target).and_then(|existing| existing.take(6).read_to_end(&mut start));
        ensure!(start.is_empty() || start == b"SQLite", "it exists, and is no earlier backup");
        let _ = fs::remove_file(&staged);
        Ok(File::options().write(true).create_new(true).mode(0o600).open(staged)?)
    });
    let copy = prepared.await.with_context(|| format!("cannot write {}", file.display()))?;
    store.copy_to(&temporary).await?;
    let target = file.clone();
    blocking(move || {
        copy.sync_all()
            .and_then(|()| fs::rename(temporary, &target))
            .and_then(|()| atomic::sync_folder_of(&target))
    })
    .await?;
    call.report(&serde_json::json!({ "file": file }), [format!("Wrote {}.", file.display())])?;
    Ok(Exit::Success)
}

pub async fn restore(Restore { file }: Restore, call: &Invocation) -> Result<Exit> {
    let folder = call.config().await?.state_dir.clone();
    let _lock = lock::require(&folder, "restore").await.context("stop the daemon first")?;
    let (source, place) = (file.clone(), folder.clone());
    let trial = blocking(move || {
        let trial = tempfile::tempdir_in(place)?;
        ensure!(fs::copy(source, trial.path().join(store::FILE_NAME))? > 0, "it is empty");
        Ok(trial)
    });
    let trial = trial.await.with_context(|| format!("cannot read {}", file.display()))?;
    let verified = async { Store::create(trial.path(), call.clock.clone()).await?.verify(u64::MAX).await };
    verified
        .await
        .with_context(|| format!("{} is no usable backup, and nothing was restored", file.display()))?;

    let database = folder.join(store::FILE_NAME);
    let replaced = folder.join(format!("replaced-{}.db", call.clock.now().millis()));
    let line = format!("Restored {}. Any earlier state is kept as {}.", file.display(), replaced.display());
    let swap = blocking(move || {
        // The old log must not be replayed into the new file.
        for suffix in ["-wal", "-shm", ""] {
            let [from, to] =
                [&database, &replaced].map(|path| PathBuf::from(format!("{}{suffix}", path.display())));
            if from.exists() {
                fs::rename(from, to)?;
            }
        }
        File::open(trial.path().join(store::FILE_NAME))?.sync_all()?;
        fs::rename(trial.path().join(store::FILE_NAME), &database)?;
        user::hand_over(&database);
        atomic::sync_folder_of(&database)
    });
    swap.await.context("cannot replace the database")?;
    call.report(&serde_json::json!({ "file": file }), [line])?;
    Ok(Exit::Success)
}
