//! Reads a local feed as if it had been served, so that an unchanged file is not read again.

use std::fs::{File, Metadata};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use nix::fcntl::OFlag;
use reqwest::StatusCode;
use reqwest::header::{ETAG, HeaderMap, HeaderValue};

use super::{Body, Reply, TooLarge, Validators};
use crate::model::Time;

/// A file system may date changes this coarsely, so a file that changed more recently could change again unnoticed.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);

/// Replies 304 if the file is as `validators` describe it, and otherwise 200 with its contents. This blocks.
pub fn read_file(path: &Path, validators: &Validators, max_bytes: u64, now: Time) -> Result<Reply> {
    // Opening a pipe would otherwise wait for a writer.
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    let metadata = file.metadata()?;
    ensure!(metadata.is_file(), "it is a folder, a pipe or a device, not a regular file");
    ensure!(metadata.len() <= max_bytes, TooLarge { subject: "it", limit: max_bytes });
    // The tag is made before the file is read. Otherwise it could describe an edit that the reading missed.
    let tag = entity_tag(&metadata, now);
    let mut headers = HeaderMap::new();
    if let Some(value) = tag.as_deref().and_then(|tag| HeaderValue::from_str(tag).ok()) {
        headers.insert(ETAG, value);
    }
    if tag.is_some() && tag.as_deref() == validators.etag() {
        return Ok(Reply { status: StatusCode::NOT_MODIFIED, headers, body: Body::default(), cost: 0 });
    }
    Ok(Reply { status: StatusCode::OK, headers, body: Body::from_file(file)?, cost: 0 })
}

/// The tag uses the time of the last status change, because programs can set the time of the last modification.
fn entity_tag(file: &Metadata, now: Time) -> Option<String> {
    let has_settled = Time::from_seconds(file.ctime()) + TIMESTAMP_RESOLUTION < now;
    // A file that the kernel makes up as it is read has no length.
    (has_settled && file.len() > 0).then(|| {
        format!("{}-{}-{}-{}.{}", file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_again_only_if_it_may_have_changed() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("feed.txt");
        std::fs::write(&path, "a.example\n").unwrap();
        let written = Time::from_seconds(path.metadata().unwrap().ctime());
        let read = |validators: &Validators, now| read_file(&path, validators, u64::MAX, now).unwrap();

        let too_fresh = read(&Validators::default(), written).validators();
        assert!(!read(&too_fresh, written).is_unchanged());

        let settled = read(&Validators::default(), Time::MAX).validators();
        assert!(read(&settled, Time::MAX).is_unchanged());
        std::fs::write(&path, "a.example\nb.example\n").unwrap();
        assert!(!read(&settled, Time::MAX).is_unchanged());
    }
}
