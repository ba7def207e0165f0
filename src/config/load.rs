//! Finds the config file and gathers it, its includes and the overriding variables into one tree.

use std::path::{Path, PathBuf};

use crate::settings::{Error, Node, Origin};
use crate::sys::atomic;

const SYSTEM_PATH: &str = "/etc/iocsync/iocsync.toml";

/// Where a config comes from.
#[derive(Clone, Debug)]
pub struct Location {
    /// `None` when variables say it all.
    pub path: Option<PathBuf>,
    variables: Vec<(String, String)>,
}

impl Location {
    /// Never looks in the working directory: a config can name commands.
    pub fn find(named: Option<PathBuf>) -> Result<Self, Error> {
        let mut variables: Vec<(String, String)> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| {
                name == "IOCSYNC_STATE_DIR" || name.starts_with("IOCSYNC_") && name.contains("__")
            })
            .collect();
        variables.sort();
        let path =
            named.or_else(|| user_path().into_iter().chain([SYSTEM_PATH.into()]).find(|path| path.exists()));
        if path.is_none() && !variables.iter().any(|(name, _)| name.contains("__")) {
            let user = user_path().map(|path| format!("{} or ", path.display())).unwrap_or_default();
            return Err(Error::new(format!(
                "found no config at {user}{SYSTEM_PATH}; name one with --config, or write one with `iocsync init`"
            )));
        }
        Ok(Self { path: path.map(std::path::absolute).transpose().map_err(Error::new)?, variables })
    }

    /// One file, which no variable overrides.
    pub fn alone(path: PathBuf) -> Self {
        Self { path: Some(path), variables: Vec::new() }
    }

    /// The tree, and the patterns of the files that it was read from.
    pub(super) fn gather(&self) -> Result<(Node, Vec<PathBuf>), Error> {
        let mut root = Node::empty(Origin::Variable("IOCSYNC_…".into()));
        let mut inputs = Vec::new();
        if let Some(path) = &self.path {
            root = Node::read(path)?;
            inputs.push(path.clone());
            let place = root.place_of("include");
            for pattern in root.take_as::<Vec<String>>("include")?.unwrap_or_default() {
                let folder = atomic::folder_of(path);
                inputs.push(folder.join(&pattern));
                for file in expand(folder, &pattern).map_err(|message| place.error(message))? {
                    if inputs[..inputs.len() - 1].contains(&file) {
                        continue;
                    }
                    let mut included = Node::read(&file)?;
                    if let Some(nested) = included.take("include") {
                        return Err(nested.place.error("only the main file can include others"));
                    }
                    root.merge(included)?;
                    inputs.insert(1, file);
                }
            }
        }
        for (name, text) in &self.variables {
            let path: Vec<String> = name["IOCSYNC_".len()..].split("__").map(str::to_lowercase).collect();
            root.set(&path, Origin::Variable(name.clone()), text)?;
        }
        Ok((root, inputs))
    }
}

/// The files that match, in order. A pattern may match none, but a plain name must exist.
fn expand(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    if !pattern.contains(['*', '?', '[']) {
        return Ok(vec![folder.join(pattern)]);
    }
    let pattern = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    // Editors keep their lock and swap files under hidden names.
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let matches = glob::glob_with(&pattern.to_string_lossy(), options).map_err(|error| error.to_string())?;
    matches.map(|found| found.map_err(|error| error.to_string())).collect()
}

fn xdg_folder(variable: &str, fallback: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(named.or_else(|| Some(std::env::home_dir()?.join(fallback)))?.join("iocsync"))
}

pub fn user_path() -> Option<PathBuf> {
    Some(xdg_folder("XDG_CONFIG_HOME", ".config")?.join("iocsync.toml"))
}

pub(super) fn default_state_dir() -> Option<PathBuf> {
    xdg_folder("XDG_STATE_HOME", ".local/state")
}
