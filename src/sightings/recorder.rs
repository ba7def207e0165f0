//! Turns the chunks of one followed log into hits and remembered contacts. Everything here blocks.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::tz::TimeZone;

use super::batch::{Batch, Details, Visit};
use super::contact::{ChunkReader, Selector};
use super::files::Samples;
use super::lines::{Chunk, count_lines};
use super::matcher::Matcher;
use super::{Contact, Joined, Joiner, LineCounts, Settings};
use crate::model::{Observable, Tally, Time};
use crate::parse::log::{Calendar, Value};
use crate::store::sightings::LogStatus;

/// Many logs give only whole seconds.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(2);
const MAX_REMEMBERED_VALUE_BYTES: usize = 1024;

pub struct Recorder {
    pub name: String,
    pub status: LogStatus,
    settings: Settings,
    pub joiner: Joiner,
}

/// Where a chunk came from.
pub struct Origin<'a> {
    pub file: Option<&'a Path>,
    pub written: Written,
    pub now: Time,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Written {
    JustNow,
    /// The lines were there when the log was opened, and none is later than this.
    Before(Time),
}

/// The daemon remembers every contact, and not only the hits.
struct EveryValue;

impl Selector for EveryValue {
    fn may_want(&self, _: Value<'_>) -> bool {
        true
    }

    fn select(&self, _: &Observable) -> Option<Vec<Observable>> {
        Some(Vec::new())
    }
}

impl Recorder {
    pub fn new(name: &str, settings: &Settings, status: LogStatus, joiner: Joiner) -> Self {
        Self { name: name.into(), status, settings: settings.clone(), joiner }
    }

    pub fn set_error(&mut self, error: Option<String>) {
        if let Some(error) = error.as_ref().filter(|error| Some(*error) != self.status.error.as_ref()) {
            tracing::warn!(log = self.name, "{error}");
        }
        self.status.error = error;
    }

    pub fn record(
        &mut self,
        reader: &mut ChunkReader,
        chunk: &Chunk,
        origin: &Origin<'_>,
        matcher: &mut Matcher,
        batch: &mut Batch,
    ) -> Result<()> {
        let latest = if let Written::Before(latest) = origin.written { latest } else { origin.now };
        let (contacts, counts) =
            reader.read(chunk, &Calendar { zone: TimeZone::system(), latest }, &EveryValue);
        self.count_lines(&counts, latest);
        let remember = self.settings.remember();
        for mut contact in contacts {
            // A contact that is dated in the future would never be forgotten.
            let stated = contact.time.filter(|time| *time <= latest + CLOCK_TOLERANCE);
            let time = *contact.time.insert(stated.unwrap_or(latest));
            let listed = matcher.find(&contact.value)?;
            let is_listed = listed.is_some() && !contact.is_from_local_address();
            let found = listed.filter(|found| found.is_hit(contact.is_origin));
            let is_remembered =
                !remember.is_zero() && time >= origin.now - remember && is_worth_remembering(&contact);
            if found.is_none() && !is_listed && !is_remembered {
                continue;
            }
            let Joined { id, mut tally } =
                self.joiner.join(&contact, found.as_ref().map_or(&contact.value, |it| &it.indicator));
            if found.is_some() && tally.count + tally.got_through > 0 && tally.blocked == 0 {
                self.joiner.keep(id);
            }
            if stated.is_none() && origin.written != Written::JustNow {
                tally.undated = tally.count;
            }
            let visit = Visit { value: &contact.value, client: contact.client, log: &self.name, tally };
            match found {
                _ if tally == Tally::default() => {}
                Some(found) => {
                    *if tally.is_probe() { &mut self.status.probes } else { &mut self.status.hits } +=
                        tally.count;
                    let details = Details {
                        time,
                        site: self.settings.site.clone(),
                        client_name: contact.client_name,
                        user: contact.user,
                        place: origin
                            .file
                            .filter(|_| tally.count > 0)
                            .map(|file| (file.to_string_lossy().into(), contact.line)),
                        retro: origin.written != Written::JustNow
                            && Some(time + CLOCK_TOLERANCE) < found.since,
                    };
                    batch.add_hit(visit, found, details);
                }
                None => {
                    self.status.protected_contacts += if is_listed { tally.count } else { 0 };
                    if is_remembered && !tally.is_probe() {
                        batch.remember(visit);
                    }
                }
            }
        }
        Ok(())
    }

    fn count_lines(&mut self, counts: &LineCounts, latest: Time) {
        let status = &mut self.status;
        status.lines += counts.total();
        status.known_lines += counts.known;
        status.unrecognised_lines += counts.without_value + counts.unrecognised;
        status.dropped_lines += counts.too_long;
        status.invalid_clients += counts.invalid_clients;
        status.last_line = status.last_line.max((counts.total() > 0).then_some(latest));
        if counts.is_understood() {
            status.rhythm.note_line(latest);
        }
    }
}

/// Reads a file's header and its last lines again without counting them, for the sake of the lines that follow.
/// `lines` have been read so far. Each keeps its number, which may name its query.
pub fn recall(reader: &mut ChunkReader, Samples { head, tail }: Samples, lines: u64) {
    let calendar = Calendar { zone: TimeZone::UTC, latest: Time::EPOCH };
    let lines_before = lines.saturating_sub(count_lines(&tail));
    reader.read(&Chunk { bytes: head, ..Chunk::default() }, &calendar, &EveryValue);
    reader.read(&Chunk { bytes: tail, lines_before, ..Chunk::default() }, &calendar, &EveryValue);
}

/// Every connection from inside names a local address, which no feed will list.
fn is_worth_remembering(contact: &Contact) -> bool {
    !contact.is_from_local_address() && contact.value.value.len() <= MAX_REMEMBERED_VALUE_BYTES
}
