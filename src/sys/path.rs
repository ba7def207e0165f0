//! Defines the type of a path that is set in the config.

use std::ops::Deref;
use std::path::{Path, PathBuf};

/// A path from the config. The path is absolute, or is `-` for stdout.
#[derive(Clone, Debug, PartialEq)]
pub struct FilePath(pub PathBuf);

impl FilePath {
    pub fn is_stdout(&self) -> bool {
        self.0 == Path::new("-")
    }
}

impl Deref for FilePath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}
