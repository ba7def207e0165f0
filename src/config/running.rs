//! The copy of its config files that a daemon keeps in the state folder. While the files have a typo, commands and the
//! next start use it.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::load::{self, ConfigText};
use super::{Config, Location, resolve};
use crate::settings::{Error, FilePath, Node};
use crate::store::lock;
use crate::sys::atomic::{self, Access};
use crate::sys::text;

pub const FILE_NAME: &str = "running-config.json";
/// The packages keep the state here.
const SYSTEM_STATE_DIR: &str = "/var/lib/iocsync";

#[derive(serde::Serialize, serde::Deserialize)]
struct SavedFiles {
    config: Vec<ConfigText>,
    watchlists: Vec<ConfigText>,
}

/// Everything here blocks.
impl Config {
    pub fn save_as_running(&self) -> Result<()> {
        let access = Access { mode: atomic::OWNER_ONLY, group: None };
        let watchlists = self.watchlists.values().map(|watchlist| watchlist.file.clone()).collect();
        let saved = serde_json::to_vec(&SavedFiles { config: self.texts.clone(), watchlists })?;
        atomic::write(&self.state_dir.join(FILE_NAME), &saved, access)
    }

    /// Returns the config that a daemon last ran on. Another user's copy is ignored, since a config can name commands.
    pub fn last_working(location: &Location, error: String) -> Option<Self> {
        let is_ours = |folder: &&PathBuf| {
            std::fs::metadata(folder.join(FILE_NAME))
                .is_ok_and(|file| file.uid() == nix::unistd::geteuid().as_raw())
        };
        let saved = possible_state_dirs(location)
            .iter()
            .filter(is_ours)
            .find_map(|folder| saved_in(folder, location))?;
        Some(Self { error_in_files: Some(error), ..saved })
    }

    /// Loads the config. If it is invalid while a daemon runs on an earlier version of it, this returns that version.
    pub fn load_or_running(location: &Location) -> Result<Self, Error> {
        Self::load(location).or_else(|error| {
            let running =
                possible_state_dirs(location).iter().find_map(|folder| running_in(folder, location));
            match running {
                Some(running) => Ok(Self { error_in_files: Some(error.to_string()), ..running }),
                None => Err(error),
            }
        })
    }
}

fn running_in(state_dir: &Path, location: &Location) -> Option<Config> {
    lock::holder(state_dir).filter(lock::Holder::is_daemon).and_then(|_| saved_in(state_dir, location))
}

fn saved_in(state_dir: &Path, location: &Location) -> Option<Config> {
    let SavedFiles { config: texts, watchlists } =
        serde_json::from_slice(&std::fs::read(state_dir.join(FILE_NAME)).ok()?).ok()?;
    if texts.first()?.path.canonicalize().ok()? != location.path.as_ref()?.canonicalize().ok()? {
        return None;
    }
    let config = resolve::resolve(location, location.read_saved(texts).ok()?, &watchlists).ok()?;
    Some(Config { state_dir: state_dir.into(), ..config })
}

/// The typo may be anywhere, also in the key `state_dir`. So the value on each line is tried on its own.
fn possible_state_dirs(location: &Location) -> Vec<PathBuf> {
    let mut folders = Vec::from_iter(location.variables.get("IOCSYNC_STATE_DIR").map(PathBuf::from));
    if let Some(path) = &location.path {
        let text = text::read(path).unwrap_or_default();
        for line in text.lines().filter(|line| line.contains('=')) {
            let entries = Node::parse_file(path, line).and_then(Node::into_entries).unwrap_or_default();
            folders
                .extend(entries.into_iter().filter_map(|(_, value)| Some(value.parse::<FilePath>().ok()?.0)));
        }
    }
    folders.extend(load::default_state_dir());
    folders.push(SYSTEM_STATE_DIR.into());
    folders
}
