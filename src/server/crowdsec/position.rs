//! Remembers what each bouncer has been sent, because its polls carry no cursor. A position is a file in the state
//! folder: one line of JSON, a line for each decision, and a line for each change that is yet to be repeated.
//! Everything here blocks.
//!
//! The journal would not do, because merging and protection change a list's entries without an event for each. The
//! files are in `bouncers/`. If they are lost, each bouncer gets every decision again.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Banned;
use crate::model::{DAY, MINUTE, Time};
use crate::policy::elements::{ElementChanges, Elements};
use crate::sys::atomic::{self, Access, FileStamp};
use crate::sys::locked;

/// No decision lasts this long, so an older position has nothing left to delete.
const DAYS_KEPT: u32 = 30;

/// A bouncer does not confirm a reply, so each change is sent once more after this long, in case the reply was lost.
const REPEAT_AFTER: Duration = MINUTE;
/// The line of a change that is yet to be repeated begins with this.
const REPEAT_MARK: char = '?';

/// The positions that could not be written, as on a full disk. The lock also keeps two polls from one temporary file.
static UNSAVED: Mutex<BTreeMap<PathBuf, Vec<u8>>> = Mutex::new(BTreeMap::new());

pub struct PositionFile {
    path: PathBuf,
    decision_duration: Duration,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Header {
    /// All of the bouncer's decisions end at this time.
    until: Time,
    digest: u64,
    repeat_at: Option<Time>,
}

struct Position {
    header: Header,
    banned: Arc<Banned>,
    to_repeat: Vec<IpNet>,
}

/// What to send to a bouncer.
pub struct Update {
    pub changes: ElementChanges,
    /// How long the new decisions last.
    pub remaining: Duration,
    /// This is `None` if the stored position is still right.
    position: Option<Position>,
}

impl PositionFile {
    /// Bouncers that share a token are told apart by their address and the name of their program.
    pub fn new(
        state_dir: &Path,
        client: &str,
        peer: IpAddr,
        program: &str,
        decision_duration: Duration,
    ) -> Self {
        // These names may hold any character.
        let name = format!("{:.16}-{peer}", crate::sys::sha256(format!("{client} {program}").as_bytes()));
        Self { path: state_dir.join("bouncers").join(name), decision_duration }
    }

    pub(super) fn update_for(&self, banned: Arc<Banned>, is_startup: bool, now: Time) -> Result<Update> {
        let unsaved = locked(&UNSAVED).get(&self.path).cloned();
        let text: Option<Box<dyn Read>> = match (unsaved, File::open(&self.path)) {
            (Some(text), _) => Some(Box::new(std::io::Cursor::new(text))),
            (None, Ok(file)) => Some(Box::new(file)),
            (None, Err(error)) if error.kind() == ErrorKind::NotFound => None,
            (None, Err(error)) => {
                return Err(error).with_context(|| format!("cannot read {}", self.path.display()));
            }
        };
        let mut lines = text.map(|text| BufReader::new(text).lines());
        let first_line = lines.as_mut().and_then(Iterator::next).transpose()?;
        let stored: Option<Header> = first_line.and_then(|line| serde_json::from_str(&line).ok());
        // Decisions are renewed halfway, and also if they last too long because the clock or the config has changed.
        let is_fresh = |header: &Header| {
            (self.decision_duration / 2..=self.decision_duration).contains(&header.until.since(now))
        };
        let fresh = stored.filter(|header| !is_startup && is_fresh(header));
        let until = fresh.map_or(now + self.decision_duration, |header| header.until);
        let remaining = until.since(now);
        let repeat_at = stored.and_then(|header| header.repeat_at);
        let is_repeat_due = repeat_at.is_some_and(|time| time <= now);
        if fresh.is_some_and(|header| header.digest == banned.digest) && !is_repeat_due {
            return Ok(Update { changes: ElementChanges::default(), remaining, position: None });
        }

        let (mut sent, mut to_repeat) = (Vec::new(), Vec::new());
        for line in lines.into_iter().flatten() {
            let line = line?;
            match line.strip_prefix(REPEAT_MARK) {
                Some(element) => to_repeat.extend(element.parse::<IpNet>()),
                None => sent.extend(line.parse::<IpNet>()),
            }
        }
        let changes = Elements::from(sent).changes_to(&banned.elements);
        let changed = [changes.removed, changes.added].concat();
        let repeated = if is_repeat_due { std::mem::take(&mut to_repeat) } else { Vec::new() };
        // A bouncer repeats a failed startup by itself.
        if !is_startup {
            to_repeat.extend(&changed);
        }
        let elements = banned.elements.as_slice();
        let to_send = Elements::from([changed, repeated].concat());
        let (added, removed) =
            to_send.as_slice().iter().partition(|element| elements.binary_search(element).is_ok());
        let changes =
            ElementChanges { removed, added: if fresh.is_some() { added } else { elements.into() } };

        let repeat_at = (!to_repeat.is_empty())
            .then(|| repeat_at.filter(|_| !is_repeat_due).unwrap_or(now + REPEAT_AFTER));
        let header = Header { until, digest: banned.digest, repeat_at };
        Ok(Update { changes, remaining, position: Some(Position { header, banned, to_repeat }) })
    }

    pub fn store(&self, update: &Update, now: Time) -> Result<()> {
        let Some(Position { header, banned, to_repeat }) = &update.position else { return Ok(()) };
        let mut text = serde_json::to_vec(header)?;
        for element in banned.elements.as_slice() {
            write!(text, "\n{element}")?;
        }
        for element in to_repeat {
            write!(text, "\n{REPEAT_MARK}{element}")?;
        }
        let mut unsaved = locked(&UNSAVED);
        unsaved.insert(self.path.clone(), text.clone());
        for other in fs::read_dir(atomic::folder_of(&self.path)).into_iter().flatten().flatten() {
            if FileStamp::at(&other.path()).is_some_and(|file| now.since(file.modified()) > DAY * DAYS_KEPT) {
                fs::remove_file(other.path())?;
            }
        }
        atomic::write(&self.path, &text, Access::default())?;
        unsaved.remove(&self.path);
        Ok(())
    }
}

#[cfg(test)]
#[test]
fn changes_are_repeated_once_and_decisions_are_renewed_halfway() {
    let folder = tempfile::tempdir().unwrap();
    let file = PositionFile::new(folder.path(), "edge", [192, 0, 2, 1].into(), "bouncer", MINUTE * 20);
    let update = |hosts: &[u8], minutes: u32| {
        let elements = Elements::covering(hosts.iter().map(|host| IpAddr::from([203, 0, 113, *host]).into()));
        let banned =
            Arc::new(Banned { files: Vec::new(), digest: elements.digest(), elements, is_complete: true });
        file.update_for(banned, minutes == 0, Time::EPOCH + MINUTE * minutes).unwrap()
    };
    // This returns how many decisions are new, how many are deleted, and how many minutes the new ones last.
    let poll = |hosts: &[u8], minutes: u32| {
        let update = update(hosts, minutes);
        file.store(&update, Time::EPOCH).unwrap();
        (update.changes.added.len(), update.changes.removed.len(), update.remaining.as_secs() / 60)
    };
    assert_eq!(poll(&[1, 2], 0), (2, 0, 20));
    assert_eq!(poll(&[1, 2], 2), (0, 0, 18));
    assert_eq!(update(&[2, 3], 3).changes.removed.len(), 1, "this reply is not stored as sent");
    assert_eq!(poll(&[2, 3], 3), (1, 1, 17));
    assert_eq!(poll(&[2, 3], 3), (0, 0, 17));
    assert_eq!(poll(&[2, 3], 5), (1, 1, 15));
    assert_eq!(poll(&[2, 3], 7), (0, 0, 13));
    assert_eq!(poll(&[2, 3], 11), (2, 0, 20));
}
