//! Tells who runs a command, and keeps a command run as root from leaving files that the service's own user cannot open.

use std::ffi::CString;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::{self, Gid, Uid, User};

use super::text::printable;
use crate::model::Operator;

const MAX_NAME_CHARS: usize = 64;

/// Returns who runs this command. Under sudo, that is the person, and the account is noted too. This blocks.
pub fn operator(reason: Option<String>) -> Operator {
    let id = Uid::current();
    let account = User::from_uid(id).ok().flatten().map_or_else(|| format!("uid {id}"), |user| user.name);
    // Anyone can set the variable, so the account is always kept beside it.
    match std::env::var("SUDO_USER").ok().filter(|user| !user.is_empty() && *user != account) {
        Some(user) => {
            Operator { user: Some(printable(&user, MAX_NAME_CHARS)), account: Some(account), reason }
        }
        None => Operator { user: Some(account), account: None, reason },
    }
}

/// Returns the owner of `folder`, if this process runs as root and the owner is another user.
pub fn other_owner(folder: &Path) -> Option<(Uid, Gid)> {
    let metadata = std::fs::metadata(folder).ok()?;
    let owner = Uid::from(metadata.uid());
    if !Uid::effective().is_root() || owner.is_root() {
        return None;
    }
    Some((owner, metadata.gid().into()))
}

/// Makes the owner of a file's folder the owner of the file, if this process runs as root.
pub fn chown_to_folder_owner(file: &Path) {
    if let Some((user, group)) = other_owner(super::atomic::folder_of(file)) {
        let _ = lchown(file, Some(user.as_raw()), Some(group.as_raw()));
    }
}

/// Drops root's privileges permanently.
pub fn switch_to(user: Uid, group: Gid) -> Result<()> {
    set_ids(user, group).with_context(|| format!("cannot become user {user}, who owns the state folder"))
}

/// The user id is set last, because only root may change the groups.
fn set_ids(user: Uid, group: Gid) -> nix::Result<()> {
    match user_name(user) {
        Some(name) => unistd::initgroups(&name, group)?,
        None => unistd::setgroups(&[group])?,
    }
    unistd::setgid(group)?;
    unistd::setuid(user)
}

fn user_name(user: Uid) -> Option<CString> {
    let account = User::from_uid(user).ok().flatten()?;
    CString::new(account.name).ok()
}
