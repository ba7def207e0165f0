//! Reads the protection files.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use crate::config::Config;
use crate::protect::{self, RuleSet};
use crate::settings;
use crate::store::Reader;
use crate::sys::atomic::FileStamp;
use crate::sys::{blocking, sha256, text, writing};

/// A file that keeps changing while it is read is tried this often, and then counts as unfinished.
const MAX_READS: usize = 3;

pub type Files = BTreeMap<PathBuf, File>;

/// A protection file as it was read.
pub struct File {
    pub text: Arc<str>,
    pub digest: String,
    pub rules: Arc<RuleSet>,
    /// The file has lost entries, and a program is still writing it.
    pub is_unfinished: bool,
}

/// Fails if a protection file is missing or invalid, so that this is a config error before anything is changed.
pub async fn check(config: &Arc<Config>) -> Result<(), settings::Error> {
    let config = config.clone();
    blocking(move || {
        config.protection_choices().files().iter().try_for_each(|path| File::read(path, &config).map(drop))
    })
    .await
}

/// This blocks.
pub fn read(config: &Config, store: &Reader<'_>) -> Result<Files> {
    let mut files = Files::new();
    for path in config.protection_choices().files() {
        let before = store.accepted_file(&path)?.map_or(0, |accepted| accepted.entries);
        let file = File::read_whole(&path, config, before)?;
        files.insert(path, file);
    }
    Ok(files)
}

impl File {
    fn read(path: &Path, config: &Config) -> Result<Self, settings::Error> {
        if std::fs::metadata(path).is_ok_and(|file| file.file_type().is_fifo()) {
            return Err(settings::Error::new(format!("{} is a pipe, not a file", path.display())));
        }

        let text = text::read_as(path, config.protect.encoding).map_err(settings::Error::new)?;
        let rules = Arc::new(protect::parse_file(path, &text).map_err(settings::Error::new)?);
        Ok(Self { digest: sha256(text.as_bytes()), text: text.into(), rules, is_unfinished: false })
    }

    /// Reads the file again while it has fewer entries than `before`, and is still changing.
    fn read_whole(path: &Path, config: &Config, before: u64) -> Result<Self> {
        let mut reads = 0;
        loop {
            let stamp = FileStamp::at(path);
            let file = Self::read(path, config)?;
            reads += 1;
            let is_complete = match file.rules.entries {
                after if after >= before => true,
                // Its owner may empty a short file, but so does `curl … > file` for a moment.
                0 => writing::is_complete(path, stamp),
                _ => !writing::has_writer(path),
            };
            if is_complete || reads == MAX_READS || FileStamp::at(path) == stamp {
                return Ok(Self { is_unfinished: !is_complete, ..file });
            }
        }
    }
}
