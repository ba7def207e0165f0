//! Tells whether another program is still writing a file. Everything here blocks.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::Duration;

use super::atomic::FileStamp;

/// A file that has not changed for this long is taken to be complete, unless a program has it open for writing.
const QUIET_TIME: Duration = Duration::from_secs(2);
const OWNER_WRITE_BIT: u32 = 0o200;

/// Waits until the file has had time to change again. Returns whether it still has this stamp, and no writer.
pub fn is_complete(path: &Path, stamp: Option<FileStamp>) -> bool {
    let age = fs::metadata(path).and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
    std::thread::sleep(QUIET_TIME.saturating_sub(age.unwrap_or(QUIET_TIME)));
    !has_writer(path) && FileStamp::at(path) == stamp
}

/// Whether a process has the file open for writing. Only root can see the files of other users' processes.
pub fn has_writer(path: &Path) -> bool {
    let (Ok(file), Ok(target)) = (fs::metadata(path), path.canonicalize()) else { return false };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut descriptors =
        processes.filter_map(|process| fs::read_dir(process.path().join("fd")).ok()).flatten();
    descriptors.any(|descriptor| {
        let Ok(descriptor) = descriptor else { return false };
        // The link's own permissions show how the file was opened.
        fs::read_link(descriptor.path()).is_ok_and(|opened| opened == target)
            && descriptor.metadata().is_ok_and(|link| link.permissions().mode() & OWNER_WRITE_BIT != 0)
            && fs::metadata(descriptor.path()).is_ok_and(|opened| opened.ino() == file.ino())
    })
}
