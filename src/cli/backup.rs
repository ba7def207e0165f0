//! `iocsync backup` copies the database to a file, and `iocsync restore` puts such a copy back.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::{Exit, Invocation};
use crate::store::{self, Store, lock};
use crate::sys::{atomic, blocking, user};

/// Every SQLite database starts with these bytes.
const SQLITE_MAGIC: &[u8] = b"SQLite";

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file to write. An earlier backup there is replaced
    file: PathBuf,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A file that `backup` wrote. The daemon must be stopped
    file: PathBuf,
}

pub async fn backup(BackupArgs { file }: BackupArgs, invocation: &Invocation) -> Result<Exit> {
    let config = invocation.config_in_force().await?;
    let store = invocation.store(&config).await?;
    let database = config.state_dir.join(store::FILE_NAME);
    let temporary_path = atomic::temporary_name(&file);

    let created = blocking({
        let target = file.clone();
        let temporary_path = temporary_path.clone();
        move || {
            ensure_replaceable(&target, &database)?;
            create_private_file(&temporary_path)
        }
    });
    let temporary = created.await.with_context(|| format!("cannot write {}", file.display()))?;
    store.copy_to(&temporary_path).await?;

    let target = file.clone();
    let renamed = blocking(move || {
        temporary.sync_all()?;
        fs::rename(temporary_path, &target)?;
        atomic::sync_folder_of(&target)
    });
    renamed.await?;
    invocation.print(&serde_json::json!({ "file": file }), [format!("Wrote {}.", file.display())])?;
    Ok(Exit::Success)
}

/// A backup may replace only an empty file or an earlier backup. This blocks.
fn ensure_replaceable(target: &Path, database: &Path) -> Result<()> {
    ensure!(fs::canonicalize(target).ok() != fs::canonicalize(database).ok(), "it is the database itself");
    let mut magic = Vec::new();
    if let Ok(existing) = File::open(target) {
        let _ = existing.take(SQLITE_MAGIC.len() as u64).read_to_end(&mut magic);
    }
    ensure!(
        magic.is_empty() || magic == SQLITE_MAGIC,
        "the file already exists and is not an iocsync backup"
    );
    Ok(())
}

/// Creates a file that only its owner can read, in place of any that an interrupted backup left. This blocks.
fn create_private_file(path: &Path) -> Result<File> {
    let _ = fs::remove_file(path);
    Ok(File::options().write(true).create_new(true).mode(atomic::OWNER_ONLY).open(path)?)
}

pub async fn restore(RestoreArgs { file }: RestoreArgs, invocation: &Invocation) -> Result<Exit> {
    let state_dir = invocation.config().await?.state_dir.clone();
    let _lock = lock::require(&state_dir, "restore").await.context("stop the daemon first")?;

    let staged = blocking({
        let backup = file.clone();
        let state_dir = state_dir.clone();
        move || stage_backup(&backup, &state_dir)
    });
    let staging_dir = staged.await.with_context(|| format!("cannot read {}", file.display()))?;
    verify_database(staging_dir.path())
        .await
        .with_context(|| format!("{} is not a valid backup, so nothing was restored", file.display()))?;

    let database = state_dir.join(store::FILE_NAME);
    let kept_as = state_dir.join(format!("replaced-{}.db", invocation.clock.now().millis()));
    let message = format!("Restored {}. Any earlier state is kept as {}.", file.display(), kept_as.display());
    blocking(move || replace_database(&database, &staging_dir.path().join(store::FILE_NAME), &kept_as))
        .await
        .context("cannot replace the database")?;
    invocation.print(&serde_json::json!({ "file": file }), [message])?;
    Ok(Exit::Success)
}

/// Copies the backup to a temporary folder inside `state_dir`, from where a rename can move it. This blocks.
fn stage_backup(backup: &Path, state_dir: &Path) -> Result<TempDir> {
    let staging_dir = tempfile::tempdir_in(state_dir)?;
    let bytes_copied = fs::copy(backup, staging_dir.path().join(store::FILE_NAME))?;
    ensure!(bytes_copied > 0, "it is empty");
    Ok(staging_dir)
}

/// Checks the database in `folder`, however large it is.
async fn verify_database(folder: &Path) -> Result<()> {
    let verified = async { Store::create(folder).await?.verify(u64::MAX).await };
    match verified.await {
        // That error's advice is about the live database, and its path is the temporary copy.
        Err(error) if error.is::<store::Corrupt>() => bail!("it is damaged, or is not a database"),
        result => result,
    }
}

/// Moves the current database to `kept_as`, and `replacement` into its place. This blocks.
fn replace_database(database: &Path, replacement: &Path, kept_as: &Path) -> std::io::Result<()> {
    // The old write-ahead log moves too. Otherwise SQLite would replay it into the new database.
    for suffix in ["-wal", "-shm", ""] {
        let old_file = PathBuf::from(format!("{}{suffix}", database.display()));
        if old_file.exists() {
            fs::rename(old_file, format!("{}{suffix}", kept_as.display()))?;
        }
    }
    File::open(replacement)?.sync_all()?;
    fs::rename(replacement, database)?;
    user::chown_to_folder_owner(database);
    atomic::sync_folder_of(database)
}
