//! A file that a user has named.

use std::ops::Deref;
use std::path::{Path, PathBuf};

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
