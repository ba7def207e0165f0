//! Prints a line of JSON for each contact with an indicator.

use std::collections::VecDeque;
use std::io::{BufWriter, Stdout, Write};

use anyhow::Result;
use serde::Serialize;

use super::{Hit, Report};
use crate::format::event::json;
use crate::model::{Standing, Time};

/// A resolver logs its verdict after the query, so this many hits wait before they are printed.
const MAX_WAITING: usize = 1000;

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct HitLine {
    value: String,
    key: String,
    client: Option<String>,
    time: Option<Time>,
    blocked: Option<bool>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inbound: bool,
    sources: Vec<String>,
    /// This is left out for a live indicator.
    standing: Option<Standing>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    trial: bool,
    covered_by: Option<Vec<String>>,
    file: String,
    line: u64,
}

pub struct HitLines {
    /// Each line has the id of its contact.
    waiting: VecDeque<(u64, HitLine)>,
    out: BufWriter<Stdout>,
}

impl HitLines {
    pub fn new() -> Self {
        Self { waiting: VecDeque::new(), out: BufWriter::new(std::io::stdout()) }
    }

    fn print_all_but(&mut self, kept: usize) -> Result<()> {
        for (_, line) in self.waiting.drain(..self.waiting.len().saturating_sub(kept)) {
            writeln!(self.out, "{}", json(&line))?;
        }
        Ok(())
    }
}

impl Report for HitLines {
    fn add(&mut self, Hit { contact, matched, joined, log, line }: Hit<'_>) -> Result<()> {
        let blocked = joined.tally.was_blocked();
        if joined.tally.count == 0 {
            let lacks_verdict = |(id, line): &&mut (u64, HitLine)| *id == joined.id && line.blocked.is_none();
            if blocked.is_some()
                && let Some((_, line)) = self.waiting.iter_mut().rfind(lacks_verdict)
            {
                line.blocked = blocked;
            }
            return Ok(());
        }
        let line = HitLine {
            value: contact.value.value,
            key: matched.found.indicator.key(),
            client: contact.client,
            time: contact.time,
            blocked,
            inbound: contact.is_origin,
            sources: matched.found.sources,
            standing: Some(matched.found.standing).filter(|standing| *standing != Standing::Live),
            trial: matched.found.trial,
            covered_by: matched.covered_by,
            file: log.to_string_lossy().into(),
            line,
        };
        self.waiting.push_back((joined.id, line));
        self.print_all_but(MAX_WAITING)
    }

    fn flush(&mut self) -> Result<()> {
        self.print_all_but(0)?;
        Ok(self.out.flush()?)
    }
}
