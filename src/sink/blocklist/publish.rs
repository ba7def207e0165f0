//! Publishes a list when it has changed: stage, validate, rename, apply.

use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::Blocklist;
use crate::format::list::{Output, serial_of};
use crate::model::{MINUTE, Time};
use crate::policy::Counts;
use crate::settings;
use crate::sink::{Context, Failure, Sink, Step, probe_writable};
use crate::store::Reader;
use crate::sys::atomic::{self, FileStamp, Staged};
use crate::sys::{blocking, sha256};

/// Large lists are rendered one at a time, to bound memory.
static RENDERING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// What the store keeps about a list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Published {
    /// Rises with each change, and is a zone's serial.
    pub generation: u32,
    pub time: Time,
    pub counts: Counts,
    digest: String,
    /// The boot in which `apply` last succeeded for this generation. A reboot empties the kernel's sets.
    applied_in: Option<String>,
    /// Spares the next process a rendering.
    #[serde(default)]
    seen: Option<Seen>,
}

/// What a list was last rendered from, and what its files looked like afterwards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Seen {
    /// The digest of the sink's table.
    settings: String,
    revision: u64,
    files: Signatures,
}

/// Each is taken before its file is read or put in place. Taken after, it could vouch for someone else's edit.
type Signatures = Vec<(PathBuf, Option<FileStamp>)>;

pub struct Publisher {
    list: Arc<Blocklist>,
    context: Context,
    path: PathBuf,
    seen: Option<Seen>,
    /// Whether `apply` is known to have run for what is published.
    applied: bool,
    /// A daemon applies at start-up whatever the store says.
    must_apply: bool,
}

struct Draft {
    /// One for each of `files`, the main one last, or none if they are already right.
    staged: Vec<Staged>,
    files: Signatures,
    published: Option<Published>,
}

impl Publisher {
    pub fn new(list: Arc<Blocklist>, context: Context) -> Self {
        let path = list.path(&context.name, context.store.folder());
        Self { must_apply: context.is_daemon, list, context, path, seen: None, applied: false }
    }

    /// Returns whether the files were replaced.
    async fn publish(&mut self) -> Result<bool> {
        // A daemon renders at its start in any case, and so has read the list's own protection before any bad edit.
        let (seen, context, trusts_store) =
            (self.seen.clone(), self.context.clone(), !self.context.is_daemon);
        let unchanged = move |store: &Reader<'_>| {
            let stored = store
                .checkpoint::<Published>(&context.name)?
                .and_then(|published| published.seen)
                .filter(|_| trusts_store);
            let inputs = (store.revision()?, context.digest);
            let is_current = |seen: Seen| {
                (seen.revision, seen.settings) == inputs
                    && seen.files.iter().all(|(path, was)| FileStamp::at(path) == *was)
            };
            Ok(seen.or(stored).is_some_and(is_current))
        };
        if self.context.store.read(unchanged).await? {
            return Ok(false);
        }

        let (list, context, path) = (self.list.clone(), self.context.clone(), self.path.clone());
        let turn = RENDERING.lock().await;
        let rendered = self.context.store.read(move |store| {
            let inputs = signatures(list.protect.iter().map(|file| file.0.clone()));
            Ok((store.revision()?, inputs, draft(&list, &context, &path, store)?))
        });
        let (revision, mut files, Draft { staged, files: mut outputs, published }) = rendered.await?;
        drop(turn);

        let replaced = !staged.is_empty();
        if let (Some(validate), Some(main)) = (&self.list.keys.validate, staged.last()) {
            let accepted = validate.succeed(main.path(), self.time_limit()).await;
            accepted.context("the new list was not published, since `validate` refused it")?;
        }
        // The generation is stored first, so that no crash can give two different lists the same one.
        if let Some(published) = published {
            let (sink, counts) = (self.context.name.clone(), published.counts.to_string());
            let stored = self.context.store.write(move |tx| {
                tx.set_checkpoint(&sink, &published)?;
                tx.update_sink_status(&sink, |status, now| status.last_success = Some(now))
            });
            stored.await?;
            self.applied &= !replaced;
            if replaced {
                tracing::info!(sink = self.context.name, "publishing {counts}");
            }
        }
        let staging = staging_folder(&self.path);
        let written = blocking(move || {
            for (file, (_, signature)) in staged.into_iter().zip(&mut outputs) {
                *signature = FileStamp::at(file.path());
                file.publish()?;
            }
            let _ = fs::remove_dir(staging);
            anyhow::Ok(outputs)
        });
        files.extend(written.await?);
        self.seen = Some(Seen { settings: self.context.digest.clone(), revision, files });
        if let Some(published) =
            self.context.checkpoint::<Published>().await?.filter(|published| published.seen != self.seen)
        {
            self.context.set_checkpoint(Published { seen: self.seen.clone(), ..published }).await?;
        }
        Ok(replaced)
    }

    async fn apply(&mut self) -> Result<()> {
        let Some(apply) = self.list.keys.apply.as_ref().filter(|_| !self.applied) else { return Ok(()) };
        let path = self.path.clone();
        let (exists, boot) = blocking(move || {
            (path.exists(), fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default())
        })
        .await;
        let published: Option<Published> = self.context.checkpoint().await?;
        let applied_in = Some(sha256(format!("{boot}{apply:?}").as_bytes())[..16].to_owned());
        if exists
            && (self.must_apply
                || published.as_ref().is_none_or(|published| published.applied_in != applied_in))
        {
            apply
                .succeed(&self.path, self.time_limit())
                .await
                .context("the list is published but not applied")?;
            if let Some(published) = published {
                self.context.set_checkpoint(Published { applied_in, ..published }).await?;
            }
        }
        (self.applied, self.must_apply) = (true, false);
        Ok(())
    }

    fn time_limit(&self) -> std::time::Duration {
        self.list.keys.timeout.map_or(MINUTE, |timeout| timeout.0)
    }
}

#[async_trait::async_trait]
impl Sink for Publisher {
    async fn step(&mut self) -> Result<Step, Failure> {
        // After a reboot the old list must be put back in force even if no new one can be published.
        let published = self.publish().await;
        let applied = self.apply().await;
        let replaced = published?;
        applied?;
        Ok(if replaced { Step::Worked(1) } else { Step::CaughtUp })
    }

    async fn probe(&mut self) -> Result<(), Failure> {
        let list = self.list.clone();
        blocking(move || {
            list.keys.validate.iter().chain(&list.keys.apply).try_for_each(|command| command.find())
        })
        .await?;
        probe_writable(&self.path).await
    }
}

fn draft(list: &Blocklist, context: &Context, path: &Path, store: &Reader<'_>) -> Result<Draft> {
    let stored: Option<Published> = store.checkpoint(&context.name)?;
    let (polled, found) = (context.sources_polled(store)?, FileStamp::at(path));
    let untouched = || Draft { staged: Vec::new(), files: vec![(path.into(), found)], published: None };
    // A new store knows too little to overrule a list that is in force.
    if stored.is_none() && (polled == 0 || found.is_some() && polled < context.sources.len()) {
        return Ok(untouched());
    }
    let (selected, counts) = list.select(store, &context.store.protection())?;
    let has_entries = || {
        fs::metadata(path).is_ok_and(|file| file.len() > 0)
            && !on_disk(path, &list.render(&selected, serial_on_disk(path)))
    };
    if stored.is_none() && counts.entries == 0 && has_entries() {
        tracing::warn!(
            sink = context.name,
            "leaving the existing list in force: this store is new, and has nothing for it"
        );
        return Ok(untouched());
    }

    let before = stored.clone().unwrap_or_default();
    let mut published =
        Published { counts, generation: before.generation.max(serial_on_disk(path)), ..before.clone() };
    let mut output = list.render(&selected, published.generation);
    let files = signatures(output.files(path).map(|(path, _)| path));
    let (mut current, mut fresh_digest) = (on_disk(path, &output), digest(&output));
    if stored.is_none() || fresh_digest != before.digest {
        published.time = context.store.clock().now();
        if !current || published.generation == 0 {
            // Starting from the time keeps a serial ahead of the one that secondaries had from a lost store.
            published.generation = published.generation.wrapping_add(1).max(published.time.seconds() as u32);
            if list.format.has_serial {
                output = list.render(&selected, published.generation);
                (current, fresh_digest) = (on_disk(path, &output), digest(&output));
            }
        }
        (published.digest, published.applied_in) = (fresh_digest, None);
    } else if !current {
        tracing::warn!(sink = context.name, "{} was deleted or changed; writing it again", path.display());
    }
    drop(selected);

    let access = settings::access(list.keys.mode, list.keys.group);
    current &= fs::metadata(path).is_ok_and(|file| {
        list.keys.mode.is_none_or(|_| file.mode() & 0o777 == access.mode)
            && access.group.is_none_or(|group| file.gid() == group)
    });
    let mut staged = Vec::new();
    if !current {
        published.applied_in = None;
        // Files are staged under their own names, since checkers go by extension and rules name their datasets.
        for (target, bytes) in output.files(path) {
            staged.push(Staged::at(
                staging_folder(path).join(target.file_name().unwrap_or_default()),
                &target,
                bytes,
                access,
            )?);
        }
    }
    Ok(Draft {
        published: Some(published).filter(|published| !current || Some(published) != stored.as_ref()),
        staged,
        files,
    })
}

fn signatures(paths: impl Iterator<Item = PathBuf>) -> Signatures {
    paths.map(|path| (path.clone(), FileStamp::at(&path))).collect()
}

fn staging_folder(path: &Path) -> PathBuf {
    atomic::temporary_name(&atomic::resolve(path))
}

fn on_disk(path: &Path, output: &Output) -> bool {
    output.files(path).all(|(path, bytes)| {
        fs::metadata(&path).is_ok_and(|file| file.len() == bytes.len() as u64)
            && fs::read(path).is_ok_and(|found| found == bytes)
    })
}

fn serial_on_disk(path: &Path) -> u32 {
    let mut start = Vec::new();
    let _ = fs::File::open(path).and_then(|file| file.take(256).read_to_end(&mut start));
    serial_of(&String::from_utf8_lossy(&start)).unwrap_or(0)
}

fn digest(output: &Output) -> String {
    sha256(output.files(Path::new("")).map(|(_, bytes)| sha256(bytes)).collect::<String>().as_bytes())
}
