//! Notices edits to files. Editors replace files, and Kubernetes swaps a link above them, so this watches their folders.
//! It then compares contents, since neither an event's file name nor a file's time can be trusted.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::{Notify, mpsc};

use crate::sys::{atomic, blocking, sha256};

/// An editor's save is several events, and may leave the file half written between them.
const SETTLING_TIME: Duration = Duration::from_millis(300);
/// The files are also checked this often, because some file systems send no events.
const FALLBACK_INTERVAL: Duration = Duration::from_secs(30);

pub struct FileWatcher {
    folders: WatchedFolders,
    activity: Arc<Notify>,
}

#[derive(Default)]
struct WatchedFolders {
    /// This is `None` if the system would not give us a watcher.
    watcher: Option<RecommendedWatcher>,
    paths: BTreeSet<PathBuf>,
}

impl FileWatcher {
    pub fn new() -> Self {
        let activity = Arc::new(Notify::new());
        let notifier = activity.clone();
        // Opens are left out, or reading a file would wake us again.
        let config = notify::Config::default().with_event_kinds(EventKindMask::CORE);
        let watcher = RecommendedWatcher::new(move |_| notifier.notify_one(), config)
            .inspect_err(|error| tracing::warn!("cannot watch for edits, so looking every 30s: {error}"))
            .ok();
        Self { folders: WatchedFolders { watcher, paths: BTreeSet::new() }, activity }
    }

    /// Watches these files in place of any others, and returns a digest of their contents. A path may be a pattern.
    pub async fn watch_and_digest(&mut self, patterns: Vec<PathBuf>) -> String {
        let mut folders = std::mem::take(&mut self.folders);
        let watched = blocking(move || {
            let files: Vec<PathBuf> = patterns.iter().flat_map(|pattern| expand(pattern)).collect();
            folders.watch_folders_of(&files);
            (folders, digest(&files))
        });
        let (folders, digest) = watched.await;
        self.folders = folders;
        digest
    }

    /// Returns a channel that gets a message whenever a file may have changed.
    pub fn activity(&self) -> mpsc::Receiver<()> {
        let (sender, receiver) = mpsc::channel(1);
        let activity = self.activity.clone();
        tokio::spawn(async move {
            while !sender.is_closed() {
                let _ = tokio::time::timeout(FALLBACK_INTERVAL, activity.notified()).await;
                tokio::time::sleep(SETTLING_TIME).await;
                let _ = sender.try_send(());
            }
        });
        receiver
    }
}

impl WatchedFolders {
    /// This blocks.
    fn watch_folders_of(&mut self, files: &[PathBuf]) {
        let mut wanted = BTreeSet::new();
        for file in files {
            wanted.insert(atomic::folder_of(file).to_owned());
            if let Ok(target) = file.canonicalize() {
                wanted.insert(atomic::folder_of(&target).to_owned());
            }
        }
        wanted.retain(|folder| folder.is_dir());
        if let Some(watcher) = &mut self.watcher {
            // A folder that cannot be watched is still checked at the fallback interval.
            for folder in self.paths.difference(&wanted) {
                let _ = watcher.unwatch(folder);
            }
            for folder in wanted.difference(&self.paths) {
                let _ = watcher.watch(folder, RecursiveMode::NonRecursive);
            }
        }
        self.paths = wanted;
    }
}

/// This blocks.
fn digest(files: &[PathBuf]) -> String {
    let mut text = String::new();
    for file in files {
        let contents = std::fs::read(file).map(|bytes| sha256(&bytes)).unwrap_or_default();
        text += &format!("{}:{contents}", file.display());
    }
    sha256(text.as_bytes())
}

/// Returns a pattern's matches, and the pattern itself, so that its folder is watched while nothing matches.
fn expand(pattern: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    if let Ok(matches) = glob::glob(&pattern.to_string_lossy()) {
        files.extend(matches.flatten().filter(|found| found != pattern));
    }
    files.push(pattern.into());
    files
}
