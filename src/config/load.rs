//! Finds the config file and merges the file, its includes and the environment variables into one tree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::settings::{Error, Node, Origin};
use crate::sys::{atomic, text};

const SYSTEM_PATH: &str = "/etc/iocsync/iocsync.toml";
const VARIABLE_PREFIX: &str = "IOCSYNC_";
/// This separates the parts of a key in a variable's name, as in `IOCSYNC_API__BASE_URL`.
const KEY_SEPARATOR: &str = "__";

/// Where a config comes from.
#[derive(Clone, Debug)]
pub struct Location {
    /// The main file. This is `None` if the whole config comes from environment variables.
    pub path: Option<PathBuf>,
    /// The environment variables that set keys, by name.
    pub(super) variables: BTreeMap<String, String>,
}

/// A config that has been read but not yet checked.
pub(super) struct RawConfig {
    pub root: Node,
    /// The files that were read, followed by the `include` patterns.
    pub inputs: Vec<PathBuf>,
    pub texts: Vec<ConfigText>,
}

/// A config file as it was read.
#[derive(Clone, Serialize, Deserialize)]
pub struct ConfigText {
    pub path: PathBuf,
    pub text: String,
}

impl ConfigText {
    fn read(path: &Path) -> Result<Self, Error> {
        Ok(Self { path: path.into(), text: text::read(path).map_err(Error::new)? })
    }

    fn parse(&self) -> Result<Node, Error> {
        Node::parse_file(&self.path, &self.text)
    }
}

/// The text may hold secrets.
impl std::fmt::Debug for ConfigText {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

impl Location {
    /// Uses the `named` file, or else the user's config, or else the system's. The working directory is never searched,
    /// because a config can run commands.
    pub fn find(named: Option<PathBuf>) -> Result<Self, Error> {
        let variables = config_variables();
        let path = named.or_else(existing_default_path);
        if path.is_none() && !variables.keys().any(|name| name.contains(KEY_SEPARATOR)) {
            let user = user_path().map(|path| format!("{} or ", path.display())).unwrap_or_default();
            return Err(Error::new(format!(
                "found no config at {user}{SYSTEM_PATH}; name one with --config, or write one with `iocsync init`"
            )));
        }
        let path = path.map(std::path::absolute).transpose().map_err(Error::new)?;
        Ok(Self { path, variables })
    }

    /// Uses the file at `path` and ignores environment variables.
    pub fn file_only(path: PathBuf) -> Self {
        Self { path: Some(path), variables: BTreeMap::new() }
    }

    /// Reads the files, and then applies the environment variables.
    pub(super) fn read(&self) -> Result<RawConfig, Error> {
        let config = match &self.path {
            Some(path) => read_with_includes(path)?,
            None => RawConfig {
                root: Node::empty(Origin::Variable("IOCSYNC_…".into())),
                inputs: Vec::new(),
                texts: Vec::new(),
            },
        };
        self.apply_variables(config)
    }

    /// Does the same with files that were read earlier. The main file comes first.
    pub(super) fn read_saved(&self, texts: Vec<ConfigText>) -> Result<RawConfig, Error> {
        let mut files = texts.iter().map(ConfigText::parse);
        let mut root = files.next().ok_or_else(|| Error::new("no config file was saved"))??;
        root.take("include");
        for included in files {
            root.merge(included?)?;
        }
        self.apply_variables(RawConfig { root, inputs: Vec::new(), texts })
    }

    fn apply_variables(&self, mut config: RawConfig) -> Result<RawConfig, Error> {
        for (name, text) in &self.variables {
            let key: Vec<String> =
                name[VARIABLE_PREFIX.len()..].split(KEY_SEPARATOR).map(str::to_lowercase).collect();
            config.root.set(&key, Origin::Variable(name.clone()), text)?;
        }
        Ok(config)
    }
}

fn config_variables() -> BTreeMap<String, String> {
    let sets_a_key = |name: &str| {
        name == "IOCSYNC_STATE_DIR" || (name.starts_with(VARIABLE_PREFIX) && name.contains(KEY_SEPARATOR))
    };
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| sets_a_key(name))
        .collect()
}

fn existing_default_path() -> Option<PathBuf> {
    [user_path(), Some(SYSTEM_PATH.into())].into_iter().flatten().find(|path| path.exists())
}

fn read_with_includes(main_file: &Path) -> Result<RawConfig, Error> {
    let folder = atomic::folder_of(main_file);
    let mut texts = vec![ConfigText::read(main_file)?];
    let mut root = texts[0].parse()?;
    let mut inputs = vec![main_file.to_owned()];
    let include_place = root.place_of("include");
    for pattern in root.take_as::<Vec<String>>("include")?.unwrap_or_default() {
        for file in expand(folder, &pattern).map_err(|message| include_place.error(message))? {
            if inputs.contains(&file) {
                continue;
            }
            let text = ConfigText::read(&file)?;
            let mut included = text.parse()?;
            texts.push(text);
            if let Some(nested) = included.take("include") {
                return Err(nested.place.error("only the main file can include others"));
            }
            root.merge(included)?;
            // The main file stays first, and the patterns stay last.
            inputs.insert(1, file);
        }
        inputs.push(folder.join(&pattern));
    }
    Ok(RawConfig { root, inputs, texts })
}

/// Returns the files that match `pattern`, in order. A glob may match nothing, but a plain name is always returned, so
/// that a missing file is an error.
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

/// Returns iocsync's folder in an XDG base directory.
fn xdg_folder(variable: &str, default_in_home: &str) -> Option<PathBuf> {
    let named = std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let base = match named {
        Some(folder) => folder,
        None => std::env::home_dir()?.join(default_in_home),
    };
    Some(base.join("iocsync"))
}

/// Returns the default path of the user's own config.
pub fn user_path() -> Option<PathBuf> {
    Some(xdg_folder("XDG_CONFIG_HOME", ".config")?.join("iocsync.toml"))
}

pub(super) fn default_state_dir() -> Option<PathBuf> {
    xdg_folder("XDG_STATE_HOME", ".local/state")
}
