//! Keeps a command run as root from leaving files that the service's own user cannot open.

use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid, User};

/// The owner of `folder`, if we are root and it is someone else.
pub fn other_owner(folder: &Path) -> Option<(Uid, Gid)> {
    let folder =
        std::fs::metadata(folder).ok().filter(|folder| Uid::effective().is_root() && folder.uid() != 0)?;
    Some((folder.uid().into(), folder.gid().into()))
}

/// Gives a file to the owner of its folder.
pub fn hand_over(file: &Path) {
    if let Some((user, group)) = other_owner(super::atomic::folder_of(file)) {
        let _ = lchown(file, Some(user.as_raw()), Some(group.as_raw()));
    }
}

/// Gives up root for good.
pub fn switch_to(user: Uid, group: Gid) -> Result<()> {
    let name = User::from_uid(user).ok().flatten().and_then(|user| std::ffi::CString::new(user.name).ok());
    name.map_or_else(|| unistd::setgroups(&[group]), |name| unistd::initgroups(&name, group))
        .and_then(|()| unistd::setgid(group))
        .and_then(|()| unistd::setuid(user))
        .with_context(|| format!("cannot become user {user}, who owns the state folder"))
}
