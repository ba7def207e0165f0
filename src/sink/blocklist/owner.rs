//! Marks a list's file with the install that wrote it, so that two installs do not overwrite each other.
//!
//! The mark is an extended attribute. On a file system that has none, no file has an owner. Everything here blocks.

use std::path::Path;

use crate::policy::publish::Owner;
use crate::store::{self, Reader};

const ATTRIBUTE: &str = "user.iocsync.owner";

pub fn this_install(state_dir: &Path, store: &Reader<'_>) -> anyhow::Result<Owner> {
    Ok(Owner { state_dir: state_dir.canonicalize().unwrap_or(state_dir.into()), store: store.id()? })
}

pub fn read(path: &Path) -> Option<Owner> {
    serde_json::from_slice(&xattr::get_deref(path, ATTRIBUTE).ok()??).ok()
}

pub fn mark(path: &Path, owner: &Owner) {
    if let Ok(bytes) = serde_json::to_vec(owner) {
        let _ = xattr::set_deref(path, ATTRIBUTE, &bytes);
    }
}

/// Whether the owner's store still exists. One that this user may not look at is taken to exist.
pub fn has_state(owner: &Owner) -> bool {
    owner.state_dir.join(store::FILE_NAME).try_exists().unwrap_or(true)
}
