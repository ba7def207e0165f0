//! Remembers what each bouncer has been sent, because its polls carry no cursor. A position is a file in the state
//! folder, with one line of JSON and then a line for each decision. Everything here blocks.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Banned;
use crate::model::{DAY, Time};
use crate::policy::elements::{ElementChanges, Elements};
use crate::sys::atomic::{self, Access, FileStamp};

/// No decision lasts this long, so an older position has nothing left to delete.
const DAYS_KEPT: u32 = 30;

/// Two polls from one address would share a temporary file.
static WRITING: Mutex<()> = Mutex::new(());

pub struct PositionFile {
    path: PathBuf,
    decision_duration: Duration,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Header {
    /// All of the bouncer's decisions end at this time.
    until: Time,
    digest: u64,
}

/// What to send to a bouncer.
pub struct Update {
    pub changes: ElementChanges,
    /// How long the new decisions last.
    pub remaining: Duration,
    /// This is `None` if the stored position is still right.
    position: Option<(Header, Arc<Banned>)>,
}

impl PositionFile {
    pub fn new(state_dir: &Path, client: &str, peer: IpAddr, decision_duration: Duration) -> Self {
        // A client's name may hold any character.
        let name = format!("{:.16}-{peer}", crate::sys::sha256(client.as_bytes()));
        Self { path: state_dir.join("bouncers").join(name), decision_duration }
    }

    pub(super) fn update_for(&self, banned: Arc<Banned>, is_startup: bool, now: Time) -> Result<Update> {
        let mut lines = match File::open(&self.path) {
            Ok(file) => Some(BufReader::new(file).lines()),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error).with_context(|| format!("cannot read {}", self.path.display())),
        };
        let first_line = lines.as_mut().and_then(Iterator::next).transpose()?;
        let stored: Option<Header> = first_line.and_then(|line| serde_json::from_str(&line).ok());
        // Decisions are renewed halfway, and also if they last too long because the clock or the config has changed.
        let is_fresh = |header: &Header| {
            (self.decision_duration / 2..=self.decision_duration).contains(&header.until.since(now))
        };
        let fresh = stored.filter(|header| !is_startup && is_fresh(header));
        let header = Header {
            until: fresh.map_or(now + self.decision_duration, |header| header.until),
            digest: banned.digest,
        };
        let remaining = header.until.since(now);
        if fresh == Some(header) {
            return Ok(Update { changes: ElementChanges::default(), remaining, position: None });
        }

        let mut sent = Vec::new();
        for line in lines.into_iter().flatten() {
            sent.extend(line?.parse::<ipnet::IpNet>());
        }
        let mut changes = Elements::from(sent).changes_to(&banned.elements);
        if fresh.is_none() {
            changes.added = banned.elements.as_slice().into();
        }
        Ok(Update { changes, remaining, position: Some((header, banned)) })
    }

    pub fn store(&self, update: &Update, now: Time) -> Result<()> {
        let Some((header, banned)) = &update.position else { return Ok(()) };
        let mut text = serde_json::to_vec(header)?;
        for element in banned.elements.as_slice() {
            write!(text, "\n{element}")?;
        }
        let _writing = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
        for other in fs::read_dir(atomic::folder_of(&self.path)).into_iter().flatten().flatten() {
            if FileStamp::at(&other.path()).is_some_and(|file| now.since(file.modified()) > DAY * DAYS_KEPT) {
                fs::remove_file(other.path())?;
            }
        }
        atomic::write(&self.path, &text, Access::default())
    }
}

#[cfg(test)]
#[test]
fn decisions_are_renewed_halfway_and_a_reply_that_was_not_stored_is_repeated() {
    use crate::model::HOUR;

    let folder = tempfile::tempdir().unwrap();
    let file = PositionFile::new(folder.path(), "edge", [192, 0, 2, 1].into(), HOUR * 4);
    let update = |hosts: &[u8], hours: u32| {
        let elements = Elements::covering(hosts.iter().map(|host| IpAddr::from([203, 0, 113, *host]).into()));
        let banned = Arc::new(Banned { files: Vec::new(), digest: elements.digest(), elements });
        file.update_for(banned, false, Time::EPOCH + HOUR * hours).unwrap()
    };
    let poll = |hosts: &[u8], hours: u32| {
        let update = update(hosts, hours);
        file.store(&update, Time::EPOCH).unwrap();
        (update.changes.added.len(), update.changes.removed.len(), update.remaining.as_secs() / 3600)
    };
    assert_eq!(poll(&[1, 2], 0), (2, 0, 4));
    assert_eq!(poll(&[1, 2], 1), (0, 0, 3));
    assert_eq!(update(&[2, 3], 1).changes.removed.len(), 1);
    assert_eq!(poll(&[2, 3], 1), (1, 1, 3));
    assert_eq!(poll(&[2, 3], 3), (2, 0, 4));
}
