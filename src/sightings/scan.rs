//! Scans one log from start to end on every core. Everything here blocks.
//!
//! One thread reads chunks, and deals them out to the workers in turn. Their results are collected in the same turn,
//! so the contacts come in the order of their lines.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use memchr::memmem;

use super::contact::{Selector, read_chunk};
use super::lines::{Chunk, Splitter};
use super::{Contact, Index, LineCounts, prefilter};
use crate::model::Observable;
use crate::parse::log::{Calendar, Parser, Value, ZEEK_FIELDS_LINE};

/// Each worker holds a few chunks and their contacts, so more workers would need more memory.
const MAX_WORKERS: usize = 8;
/// A worker first reads this much of the lines before its chunk, for the queries that its own lines answer.
const OVERLAP_BYTES: usize = 8 << 10;
const IDLE_AFTER: Duration = Duration::from_millis(500);

pub enum Scanned {
    Lines(Vec<Contact>, LineCounts),
    /// The log is a pipe, and nothing has come through it for a moment.
    Idle,
}

struct Job {
    chunk: Chunk,
    /// Zeek's last `#fields` line before the chunk.
    fields: Arc<str>,
    overlap: Chunk,
}

impl Selector for Index {
    fn offsets_to_parse(&self, lines: &[u8]) -> Option<Vec<usize>> {
        (!has_dnsmasq_query(lines)).then(|| prefilter::offsets_to_parse(lines, self))
    }

    fn may_want(&self, value: Value<'_>) -> bool {
        self.may_match(value)
    }

    fn select(&self, value: &Observable) -> Option<Vec<Observable>> {
        Some(self.candidates(value)).filter(|candidates| !candidates.is_empty())
    }
}

/// The outer error is one of `visit`. The inner one is that of the log, whose lines before it have been visited.
pub fn scan(
    log: impl Read + Send,
    lines_before: u64,
    index: &Index,
    calendar: &Calendar,
    mut visit: impl FnMut(Scanned) -> Result<()>,
) -> Result<io::Result<()>> {
    let workers = thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
    thread::scope(|scope| {
        let mut job_senders = Vec::new();
        let mut result_receivers = Vec::new();
        for _ in 0..workers {
            let (job_sender, jobs) = sync_channel(1);
            let (results, result_receiver) = sync_channel(1);
            scope.spawn(move || work(jobs, &results, index, calendar));
            job_senders.push(job_sender);
            result_receivers.push(result_receiver);
        }
        let reader = scope.spawn(move || deal_out(log, lines_before, &job_senders));
        'collect: for results in result_receivers.iter().cycle() {
            loop {
                match results.recv_timeout(IDLE_AFTER) {
                    Ok(lines) => break visit(lines)?,
                    Err(RecvTimeoutError::Timeout) => visit(Scanned::Idle)?,
                    Err(RecvTimeoutError::Disconnected) => break 'collect,
                }
            }
        }
        Ok(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

fn work(jobs: Receiver<Job>, results: &SyncSender<Scanned>, index: &Index, calendar: &Calendar) {
    for Job { chunk, fields, overlap } in jobs {
        let mut parser = Parser::default();
        read_chunk(&mut parser, &overlap, calendar, index);
        parser.parse(&fields, 0, &mut |_, _| {});
        let (contacts, counts) = read_chunk(&mut parser, &chunk, calendar, index);
        if results.send(Scanned::Lines(contacts, counts)).is_err() {
            return;
        }
    }
}

fn deal_out(mut log: impl Read, lines_before: u64, workers: &[SyncSender<Job>]) -> io::Result<()> {
    let mut splitter = Splitter::after(lines_before);
    let mut fields: Arc<str> = "".into();
    let mut overlap = Vec::new();
    for worker in workers.iter().cycle() {
        // After an error, the last line is cut short. Its end may look like another value, so it is not read.
        let chunk = splitter.read(&mut log)?;
        let is_last = chunk.is_none();
        let chunk = chunk.unwrap_or_else(|| splitter.finish());
        let next_fields = last_fields_line(&chunk.bytes).map_or_else(|| fields.clone(), Into::into);
        let next_overlap = last_lines(&[&overlap, last_lines(&chunk.bytes)].concat()).into();
        let overlap = overlap_before(&chunk, std::mem::replace(&mut overlap, next_overlap));
        let job = Job { fields: std::mem::replace(&mut fields, next_fields), overlap, chunk };
        if worker.send(job).is_err() || is_last {
            break;
        }
    }
    Ok(())
}

/// Only dnsmasq's answers depend on the lines before them, so other logs need no overlap and may have lines skipped.
fn has_dnsmasq_query(lines: &[u8]) -> bool {
    memmem::find(lines, b"query[").is_some()
}

fn overlap_before(chunk: &Chunk, bytes: Vec<u8>) -> Chunk {
    if !has_dnsmasq_query(&bytes) {
        return Chunk::default();
    }
    let lines = memchr::memchr_iter(b'\n', &bytes).count() as u64;
    Chunk { bytes, lines_before: chunk.lines_before.saturating_sub(lines), ..Chunk::default() }
}

fn last_lines(bytes: &[u8]) -> &[u8] {
    let Some(start) = bytes.len().checked_sub(OVERLAP_BYTES) else { return bytes };
    memchr::memchr(b'\n', &bytes[start..]).map_or(&[], |end| &bytes[start + end + 1..])
}

fn last_fields_line(bytes: &[u8]) -> Option<&str> {
    let starts = memmem::find_iter(bytes, ZEEK_FIELDS_LINE);
    let line = &bytes[starts.filter(|start| *start == 0 || bytes[start - 1] == b'\n').last()?..];
    Some(str::from_utf8(&line[..memchr::memchr(b'\n', line)?]).ok()?.trim_end_matches('\r'))
}
