//! Reads the configured logs a step at a time, and saves what they give. Everything here blocks.
//!
//! A log's position is stored in the same transaction as what its lines gave, so a crash loses and repeats nothing.

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::contact::ChunkReader;
use super::files::{Files, Position};
use super::journal::Journal;
use super::lines::Splitter;
use super::listener::Inbox;
use super::matcher::Matcher;
use super::recorder::{Origin, Recorder, Written};
use super::{Context, Joiner, Settings};
use crate::model::Time;
use crate::parse::log::Parser;
use crate::store::sightings::{Activity, Database, LogStatus};

const LOCK_FILE: &str = "sightings.lock";
/// One step reads at most this many chunks of each file.
const CHUNKS_PER_STEP: usize = 8;
/// This is for hits, and for what was received, which cannot be read again after a crash.
const SAVE_URGENT_AFTER: Duration = Duration::from_secs(1);
/// Saving less often spares an appliance's flash memory, since most contacts repeat.
const SAVE_CONTACTS_AFTER: Duration = Duration::from_secs(10);

const MAX_WAIT_FOR_FIRST_POLLS: Duration = Duration::from_secs(300);

pub struct Tracker {
    logs: Vec<Log>,
    context: Context,
    database: Database,
    matcher: Matcher,
    batch: Batch,
    last_save: Time,
    /// Until this time, a log's first reading waits for the first polls. Its old lines would meet no indicator.
    waits_until: Option<Time>,
    /// After a reload, the last tracker may still be finishing a step.
    _lock: File,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    HasMore,
    /// Nothing more is read until some of the sightings have been sent.
    Waiting,
    Done,
}

struct Log {
    input: Input,
    recorder: Recorder,
    saved: (LogStatus, Bookmark),
}

enum Input {
    Files(Files),
    Journal { journal: Journal, reader: ChunkReader },
    Syslog { inbox: Inbox, splitter: Splitter, reader: ChunkReader },
}

/// How far a log has been read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Bookmark {
    Files(Vec<Position>),
    Journal(String),
}

impl Tracker {
    /// Only the daemon has inboxes. Without them, a log with `listen` is left out, and the journal is read to its end.
    pub fn open(context: Context, inboxes: Option<&BTreeMap<String, Inbox>>) -> Result<Self> {
        let folder = context.store.folder();
        let lock = File::create(folder.join(LOCK_FILE)).context("cannot lock the sightings")?;
        lock.lock()?;
        let mut database = Database::create(folder)?;
        let mut logs = Vec::new();
        database.write(|activity| {
            for (name, settings) in context.logs.iter() {
                for old_name in former_names(activity, settings, &context)? {
                    activity.rename_log(&old_name, name)?;
                }
                let bookmark = activity.log_position(name)?.unwrap_or(Bookmark::Files(Vec::new()));
                let inbox = inboxes.and_then(|inboxes| inboxes.get(name));
                let Some(input) = Input::open(settings, bookmark.clone(), inbox, inboxes.is_some()) else {
                    continue;
                };
                let mut status = activity.log_statuses()?.remove(name).unwrap_or_default();
                status.rhythm.followed_since.get_or_insert(context.clock.now());
                let exchanges = activity.log_exchanges(name)?.unwrap_or_default();
                activity.save_log(name, &status, &bookmark, &exchanges)?;
                let recorder = Recorder::new(name, settings, status.clone(), Joiner::resume(exchanges));
                logs.push(Log { input, recorder, saved: (status, bookmark) });
            }
            Ok(())
        })?;
        let matcher = Matcher::new(&context.store, context.protection.current());
        let waits_until = inboxes.map(|_| context.clock.now() + MAX_WAIT_FOR_FIRST_POLLS);
        Ok(Self {
            logs,
            waits_until,
            context,
            database,
            matcher,
            batch: Batch::default(),
            last_save: Time::EPOCH,
            _lock: lock,
        })
    }

    /// Does a bounded piece of work.
    pub fn step(&mut self) -> Result<Step> {
        let now = self.context.clock.now();
        if self.database.read(|activity| activity.is_backed_up(now))? {
            return Ok(Step::Waiting);
        }
        if let Some(end) = self.waits_until
            && (now >= end || self.has_every_source_been_polled()?)
        {
            self.waits_until = None;
        }
        if let Some(changed) = self.matcher.refresh(self.context.protection.current())? {
            self.save()?;
            let Self { database, matcher, context, .. } = self;
            database
                .write(|activity| matcher.find_retro_sightings(activity, &changed, &context.logs, now))?;
        }
        let mut has_more = false;
        for index in 0..self.logs.len() {
            let log = &mut self.logs[index];
            if self.waits_until.is_some()
                && matches!(log.input, Input::Files(_))
                && log.recorder.status.lines == 0
            {
                continue;
            }
            has_more |= log.read(&mut self.matcher, &mut self.batch, now)?;
            if self.batch.is_full() {
                self.save()?;
            }
        }
        let has_new_error = self.logs.iter().any(|log| log.recorder.status.error != log.saved.0.error);
        let is_urgent = self.batch.has_hits() || self.logs.iter().any(Log::has_unsaved_messages);
        let wait = if is_urgent { SAVE_URGENT_AFTER } else { SAVE_CONTACTS_AFTER };
        if has_new_error || !(now - wait..=now).contains(&self.last_save) {
            self.save()?;
        }
        Ok(if has_more { Step::HasMore } else { Step::Done })
    }

    fn has_every_source_been_polled(&self) -> Result<bool> {
        self.context.store.read_blocking(|store| {
            for name in &self.context.sources {
                let status = store.source(name).status()?;
                if status.last_success.or(status.failing_since).or(status.waiting_until).is_none() {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    pub fn save(&mut self) -> Result<()> {
        let now = self.context.clock.now();
        if self.logs.iter().all(|log| log.saved == log.progress()) {
            return Ok(());
        }
        let max_bytes = self.context.logs.values().map(Settings::max_bytes).fold(0, u64::saturating_add);
        self.database.write(|activity| {
            std::mem::take(&mut self.batch).save(activity, now)?;
            let evicted = activity.evict_contacts(max_bytes)?;
            for log in &mut self.logs {
                log.recorder.status.evicted_contacts += evicted.get(&log.recorder.name).unwrap_or(&0);
                let progress @ (status, bookmark) = &log.progress();
                if *progress != log.saved {
                    activity.save_log(
                        &log.recorder.name,
                        status,
                        bookmark,
                        &log.recorder.joiner.exchanges(),
                    )?;
                }
            }
            Ok(())
        })?;
        for log in &mut self.logs {
            log.saved = log.progress();
        }
        self.last_save = now;
        Ok(())
    }

    /// Ends the tracker after an error. Its files will be read again, but what it had received is lost.
    pub fn count_unsaved_as_dropped(self) {
        for Log { input, recorder, saved } in self.logs {
            if let Input::Syslog { inbox, .. } = input {
                inbox.lock().dropped += recorder.status.lines - saved.0.lines;
            }
        }
    }
}

/// Returns `renamed_from`, and then the logs that have left the config and read what this one reads. No line is counted twice
/// because a table has a new name.
fn former_names(activity: &Activity<'_>, settings: &Settings, context: &Context) -> Result<Vec<String>> {
    let mut names = Vec::from_iter(settings.renamed_from.clone());
    let is_in_config = |name: &String| {
        context.logs.iter().any(|(other, log)| other == name || log.renamed_from.as_ref() == Some(name))
    };
    for name in activity.log_statuses()?.into_keys().filter(|name| !is_in_config(name)) {
        let has_same_input = match activity.log_position(&name)? {
            Some(Bookmark::Files(positions)) => {
                positions.iter().any(|position| settings.follows(&position.path))
            }
            Some(Bookmark::Journal(_)) => settings.journal,
            None => false,
        };
        names.extend(has_same_input.then_some(name));
    }
    Ok(names)
}

impl Input {
    fn open(settings: &Settings, bookmark: Bookmark, inbox: Option<&Inbox>, is_daemon: bool) -> Option<Self> {
        let parser = Parser::new(&settings.fields);
        let reader = ChunkReader::new(&parser, settings.encoding);
        let (positions, cursor) = match bookmark {
            Bookmark::Files(positions) => (positions, None),
            Bookmark::Journal(cursor) => (Vec::new(), Some(cursor)),
        };
        Some(match &settings.path {
            Some(path) => Self::Files(Files::new(path, parser, settings.encoding, positions)),
            None if settings.journal => Self::Journal { journal: Journal::new(cursor, is_daemon), reader },
            None => Self::Syslog { inbox: inbox?.clone(), splitter: Splitter::of_lines(), reader },
        })
    }
}

impl Log {
    fn has_unsaved_messages(&self) -> bool {
        matches!(self.input, Input::Syslog { .. }) && self.recorder.status.lines != self.saved.0.lines
    }

    fn progress(&self) -> (LogStatus, Bookmark) {
        let bookmark = match &self.input {
            Input::Files(files) => Bookmark::Files(files.positions()),
            Input::Journal { journal: Journal { cursor: Some(cursor), .. }, .. } => {
                Bookmark::Journal(cursor.clone())
            }
            Input::Journal { .. } | Input::Syslog { .. } => Bookmark::Files(Vec::new()),
        };
        (self.recorder.status.clone(), bookmark)
    }

    /// Returns whether there may be more lines.
    fn read(&mut self, matcher: &mut Matcher, batch: &mut Batch, now: Time) -> Result<bool> {
        let recorder = &mut self.recorder;
        let mut has_more = false;
        let mut error = None;
        match &mut self.input {
            Input::Files(files) => {
                error = files.refresh(now).err();
                for index in 0..files.open.len() {
                    let file = files.ready(index);
                    for chunks_left in (0..CHUNKS_PER_STEP).rev() {
                        let chunk = file.read(now).unwrap_or_else(|failure| error.replace(failure).and(None));
                        let Some(chunk) = chunk else { break };
                        let written = if file.is_catching_up {
                            Written::Before(file.modified.min(now))
                        } else {
                            Written::JustNow
                        };
                        let origin = Origin { file: Some(&file.opened_as), written, now };
                        recorder.record(&mut file.reader, &chunk, &origin, matcher, batch)?;
                        has_more |= chunks_left == 0;
                    }
                    if batch.is_full() {
                        has_more = true;
                        break;
                    }
                }
            }
            Input::Journal { journal, reader } => {
                for chunks_left in (0..CHUNKS_PER_STEP).rev() {
                    let chunk = journal.read(now).unwrap_or_else(|failure| error.replace(failure).and(None));
                    let Some(chunk) = chunk else { break };
                    recorder.record(
                        reader,
                        &chunk,
                        &Origin { file: None, written: Written::Before(now), now },
                        matcher,
                        batch,
                    )?;
                    has_more |= chunks_left == 0;
                }
            }
            Input::Syslog { inbox, splitter, reader } => {
                let received = inbox.take();
                recorder.status.dropped_lines += received.dropped;
                recorder.status.refused += received.refused;
                error = received.error.map(anyhow::Error::msg);
                let mut lines = &received.lines[..];
                while let Some(chunk) = splitter.read(&mut lines)? {
                    recorder.record(
                        reader,
                        &chunk,
                        &Origin { file: None, written: Written::JustNow, now },
                        matcher,
                        batch,
                    )?;
                }
            }
        }
        recorder.set_error(error.map(|error| format!("{error:#}")));
        Ok(has_more)
    }
}
