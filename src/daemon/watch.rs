//! Notices edits to files. Editors replace files and Kubernetes swaps a link above them, so it watches their folders,
//! and then compares contents, since neither an event's name nor a file's time can be trusted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

use crate::sys::{atomic, blocking, sha256};

/// An editor's save is several events, and may leave the file half written between them.
const SETTLE: Duration = Duration::from_millis(300);
/// For file systems that send no events.
const FALLBACK: Duration = Duration::from_secs(30);

pub struct Watch {
    watcher: Option<RecommendedWatcher>,
    activity: Arc<Notify>,
    folders: BTreeSet<PathBuf>,
}

impl Watch {
    pub fn new() -> Self {
        let activity = Arc::new(Notify::new());
        let notifier = activity.clone();
        // Opens are left out, or reading a file would wake us again.
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(move |_| notifier.notify_one(), config);
        let watcher = watcher
            .inspect_err(|error| tracing::warn!("cannot watch for edits, so looking every 30s: {error}"))
            .ok();
        Self { watcher, activity, folders: BTreeSet::new() }
    }

    /// Watches these files, among which may be patterns, and returns a digest of what they hold.
    pub async fn look(&mut self, files: Vec<PathBuf>) -> String {
        let (mut watcher, watched) = (self.watcher.take(), std::mem::take(&mut self.folders));
        let looked = blocking(move || {
            let files: Vec<PathBuf> = files.iter().flat_map(|pattern| expand(pattern)).collect();
            let targets =
                files.iter().cloned().chain(files.iter().filter_map(|file| file.canonicalize().ok()));
            let folders: BTreeSet<PathBuf> = targets
                .map(|file| atomic::folder_of(&file).into())
                .filter(|folder: &PathBuf| folder.is_dir())
                .collect();
            if let Some(watcher) = &mut watcher {
                watched.difference(&folders).for_each(|folder| drop(watcher.unwatch(folder)));
                folders
                    .difference(&watched)
                    .for_each(|folder| drop(watcher.watch(folder, RecursiveMode::NonRecursive)));
            }
            let contents = files.iter().map(|file| {
                format!(
                    "{}:{}",
                    file.display(),
                    std::fs::read(file).map(|bytes| sha256(&bytes)).unwrap_or_default()
                )
            });
            (watcher, folders, sha256(contents.collect::<String>().as_bytes()))
        });
        let digest;
        (self.watcher, self.folders, digest) = looked.await;
        digest
    }

    /// Sends a message whenever something may have changed.
    pub fn activity(&self) -> tokio::sync::mpsc::Receiver<()> {
        let ((sender, receiver), activity) = (tokio::sync::mpsc::channel(1), self.activity.clone());
        tokio::spawn(async move {
            while !sender.is_closed() {
                let _ = tokio::time::timeout(FALLBACK, activity.notified()).await;
                tokio::time::sleep(SETTLE).await;
                let _ = sender.try_send(());
            }
        });
        receiver
    }
}

/// A pattern and its matches. The pattern itself stays, so that its folder is watched while nothing matches.
fn expand(pattern: &Path) -> Vec<PathBuf> {
    let matches = glob::glob(&pattern.to_string_lossy())
        .into_iter()
        .flatten()
        .flatten()
        .filter(|found| found != pattern);
    matches.chain([pattern.into()]).collect()
}
