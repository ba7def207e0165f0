//! Reads the protection files, and holds an edit that takes too much out of one.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::config::Config;
use crate::model::Time;
use crate::policy::guard::{Check, Limits};
use crate::protect::{self, Files, Protection, ProtectionInputs, RuleSet, SourceProgress};
use crate::settings;
use crate::store::{AcceptedFile, FileHold, FileUpdate, Reader, SourceReader, Store, lock};
use crate::sys::atomic::FileStamp;
use crate::sys::{blocking, sha256, text, writing};

/// A file that keeps changing while it is read is tried this often, and is then held.
const MAX_READS: usize = 3;

/// The protection that the config and its files give, without the allowances.
pub struct Loaded {
    pub protection: Protection,
    /// What to store about the files once this protection is in force.
    pub updates: Vec<(PathBuf, FileUpdate)>,
    pub has_held_file: bool,
    /// Whether a file is held only because a program is still writing it.
    pub has_unfinished_file: bool,
}

/// Fails if a protection file is missing or invalid, so that this is a config error before anything is changed.
pub async fn check_files(config: &Arc<Config>) -> Result<(), settings::Error> {
    let paths = config.protection_files();
    blocking(move || paths.iter().try_for_each(|path| File::read(path).map(drop))).await
}

pub async fn load(config: &Arc<Config>, store: &Store, now: Time) -> Result<Loaded> {
    let config = config.clone();
    store.read(move |store| load_files(&config, store, now)).await
}

/// Returns the protection that is in force, with the allowances, for a command that changes nothing. Beside a daemon,
/// that has the files as the daemon accepted them, whatever has become of them since.
pub async fn in_force(config: &Arc<Config>, store: &Store, now: Time) -> Result<Arc<Protection>> {
    let config = config.clone();
    let read = store.read(move |store| {
        let has_daemon = lock::holder(&config.state_dir).is_some_and(|holder| holder.is_daemon());
        let configured = match load_files(&config, store, now) {
            Ok(loaded) => loaded.protection,
            Err(error) if has_daemon => {
                tracing::warn!("the daemon runs on its old settings: {error:#}");
                let mut files = Files::new();
                for AcceptedFile { path, .. } in store.protection_files().all()? {
                    files.insert(path.clone(), vec![accepted_rules(store, &path)?]);
                }
                assemble(&config, files)
            }
            Err(error) => return Err(error),
        };
        with_stored(&configured, &config, store, now)
    });
    read.await
}

/// Adds the entries of the protecting sources, and the allowances. This blocks.
pub fn with_stored(
    configured: &Protection,
    config: &Config,
    store: &Reader<'_>,
    now: Time,
) -> Result<Arc<Protection>> {
    let mut rule_sets = Vec::new();
    for name in config.protecting_sources() {
        let reason = format!("listed by the source `{name}`");
        rule_sets.push(protect::published_rules(
            stored_source(config, store, name)?.protection_entries()?,
            &reason,
        ));
    }
    let with_sources = configured.with_sources(source_progress(config, store)?, rule_sets);
    Ok(Arc::new(with_sources.with_allowances(&store.allowances().in_force(now)?)))
}

pub fn source_progress(config: &Config, store: &Reader<'_>) -> Result<Vec<SourceProgress>> {
    let progress = |name| Ok(stored_source(config, store, name)?.control()?.protecting.unwrap_or_default());
    config.protecting_sources().map(progress).collect()
}

/// A renamed source has its state under its old name until the next reconcile, which needs its entries already.
fn stored_source<'a>(config: &'a Config, store: &Reader<'a>, name: &'a str) -> Result<SourceReader<'a>> {
    let has_entries = |name| {
        Ok::<_, anyhow::Error>(
            store.source(name).control()?.protecting.is_some_and(|progress| progress.revision > 0),
        )
    };
    match &config.sources[name].renamed_from {
        Some(old_name) if !has_entries(name)? => Ok(store.source(old_name)),
        _ => Ok(store.source(name)),
    }
}

fn load_files(config: &Config, store: &Reader<'_>, now: Time) -> Result<Loaded> {
    let accepted_files = store.protection_files().all()?;
    let mut files = Files::new();
    let mut updates = Vec::new();
    let mut has_held_file = false;
    let mut has_unfinished_file = false;
    for path in config.protection_files() {
        let accepted = accepted_files.iter().find(|accepted| accepted.path == path);
        let (file, review) = read_and_review(&path, accepted, &config.guard, now)?;
        let earlier_hold = accepted.and_then(|accepted| accepted.hold.as_ref());
        let entries = file.rules.entries;
        let mut rule_sets = vec![Arc::new(file.rules)];
        let update = if review != Review::Accept {
            has_held_file = true;
            has_unfinished_file |= review == Review::Unfinished;
            rule_sets.insert(0, accepted_rules(store, &path)?);
            let hold = FileHold { since: earlier_hold.map_or(now, |hold| hold.since), entries };
            (earlier_hold != Some(&hold)).then_some(FileUpdate::SetHold(Some(hold)))
        } else if accepted.is_some_and(|accepted| accepted.digest == file.digest) {
            earlier_hold.map(|_| FileUpdate::SetHold(None))
        } else {
            Some(FileUpdate::Accept { digest: file.digest, entries, text: file.text })
        };
        updates.extend(update.map(|update| (path.clone(), update)));
        files.insert(path, rule_sets);
    }
    Ok(Loaded { protection: assemble(config, files), updates, has_held_file, has_unfinished_file })
}

fn assemble(config: &Config, files: Files) -> Protection {
    let sources = config.sources.iter().filter(|(_, source)| !source.disable_protection.is_empty());
    let disabled_by_source =
        sources.map(|(name, source)| (name.clone(), source.disable_protection)).collect();
    Protection::configured(
        &config.protect,
        ProtectionInputs { own_hosts: config.own_hosts(), files, disabled_by_source },
    )
}

fn accepted_rules(store: &Reader<'_>, path: &Path) -> Result<Arc<RuleSet>> {
    let text = store.protection_files().text(path)?.context("the store has lost a protection file")?;
    Ok(Arc::new(protect::parse_file(path, &text)?))
}

/// A protection file as it is now.
struct File {
    stamp: Option<FileStamp>,
    text: String,
    digest: String,
    rules: RuleSet,
}

impl File {
    fn read(path: &Path) -> Result<Self, settings::Error> {
        let stamp = FileStamp::at(path);
        if std::fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo()) {
            return Err(settings::Error::new(format!("{} is a pipe, not a file", path.display())));
        }
        let text = text::read(path).map_err(settings::Error::new)?;
        let rules = protect::parse_file(path, &text).map_err(settings::Error::new)?;
        Ok(Self { stamp, digest: sha256(text.as_bytes()), text, rules })
    }
}

#[derive(PartialEq)]
enum Review {
    Accept,
    /// The file has lost too many entries.
    Shrunk,
    /// The file has lost entries, and a program is still writing it.
    Unfinished,
}

fn read_and_review(
    path: &Path,
    accepted: Option<&AcceptedFile>,
    limits: &Limits,
    now: Time,
) -> Result<(File, Review)> {
    let before = accepted.filter(|_| limits.is_on(Check::Protection)).map_or(0, |accepted| accepted.entries);
    let peak = accepted.map_or(0, |accepted| accepted.peak(now).entries);
    let mut reads = 0;
    loop {
        let file = File::read(path)?;
        reads += 1;
        let after = file.rules.entries;
        if after >= before {
            return Ok((file, Review::Accept));
        }
        // A failed download leaves a blank file, but so does deleting a file's only line.
        let is_blanked = before > 1 && file.text.trim().is_empty();
        if is_blanked || limits.is_large_loss(peak, after) {
            return Ok((file, Review::Shrunk));
        }
        // Its owner may empty a short file, but so does `curl … > file` for a moment.
        let is_complete =
            if after == 0 { writing::is_complete(path, file.stamp) } else { !writing::has_writer(path) };
        if is_complete {
            return Ok((file, Review::Accept));
        }
        if reads == MAX_READS || FileStamp::at(path) == file.stamp {
            return Ok((file, Review::Unfinished));
        }
    }
}
