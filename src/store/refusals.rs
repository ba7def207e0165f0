//! Events that a receiver refused, which are set aside so that the rest can go on.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::{Reader, Tx};
use crate::model::{Change, Event, Time};

#[derive(Clone, Debug, Serialize)]
pub struct Refusal {
    pub time: Time,
    pub reason: String,
    pub event: Event,
}

impl Reader<'_> {
    pub fn refusal_count(&self, sink: &str) -> Result<u64> {
        Ok(self.value("SELECT count(*) FROM refused WHERE sink = ?", [sink])?.unwrap_or(0))
    }

    /// Why the event with this `seq` was set aside, if it was.
    pub fn refusal_reason(&self, sink: &str, seq: u64) -> Result<Option<String>> {
        self.value("SELECT reason FROM refused WHERE sink = ? AND seq = ?", (sink, seq))
    }

    pub fn refusals(&self, sink: &str, limit: usize) -> Result<Vec<Refusal>> {
        self.refusals_where(sink, "TRUE", limit)
    }

    pub(super) fn refusals_to_retry(&self, sink: &str, limit: usize) -> Result<Vec<Refusal>> {
        self.refusals_where(sink, "retry", limit)
    }

    fn refusals_where(&self, name: &str, condition: &str, limit: usize) -> Result<Vec<Refusal>> {
        let sql = format!(
            "SELECT seq, reason, time FROM refused WHERE sink = ? AND {condition} ORDER BY seq LIMIT ?"
        );
        let rows = self.all(&sql, (name, limit), |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?))))?;
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let (mut details, filters) = (BTreeMap::from_iter(rows), self.known_sink(name)?.filters);
        let mut refusals = Vec::new();
        self.each_of(&Vec::from_iter(details.keys().copied()), |change| {
            let seq = change.event.seq;
            let found = change.seen_through(filters.at(seq)).zip(details.remove(&seq));
            refusals.extend(found.map(|(event, (reason, time))| Refusal { event, reason, time }));
        })?;
        Ok(refusals)
    }
}

impl Tx<'_> {
    /// Of the events `sent`, keeps those that were `refused`, by index, and forgets any earlier refusal of the others.
    pub(super) fn set_aside(
        &mut self,
        sink: &str,
        sent: &[Event],
        refused: &[(usize, String)],
    ) -> Result<()> {
        if self.refusal_count(sink)? > 0 {
            sent.iter().try_for_each(|event| self.forget_refusal(sink, event.seq))?;
        }
        for (event, reason) in refused.iter().filter_map(|(index, reason)| Some((sent.get(*index)?, reason)))
        {
            self.run(
                "INSERT OR REPLACE INTO refused VALUES (?, ?, ?, ?, 0)",
                (sink, event.seq, reason, self.now),
            )?;
        }
        Ok(())
    }

    /// Forgets refused events that these newer ones make pointless, for a sink that holds only the current state.
    pub fn supersede_refusals(&mut self, sink: &str, newer: &[Event]) -> Result<()> {
        let refused =
            self.all("SELECT seq FROM refused WHERE sink = ? ORDER BY seq", [sink], |row| row.get(0))?;
        let newest: BTreeMap<&str, u64> = newer.iter().map(|event| (&*event.key, event.seq)).collect();
        let mut pointless = Vec::new();
        self.each_of(&refused, |Change { event, .. }| {
            pointless.extend((newest.get(&*event.key) > Some(&event.seq)).then_some(event.seq));
        })?;
        pointless.into_iter().try_for_each(|seq| self.forget_refusal(sink, seq))
    }

    fn forget_refusal(&self, sink: &str, seq: u64) -> Result<()> {
        self.run("DELETE FROM refused WHERE sink = ? AND seq = ?", (sink, seq)).map(drop)
    }

    pub fn retry_refusals(&mut self, sink: &str) -> Result<u64> {
        self.is_news = true;
        Ok(self.run("UPDATE refused SET retry = 1 WHERE sink = ?", [sink])? as u64)
    }

    pub fn discard_refusals(&mut self, sink: &str) -> Result<u64> {
        Ok(self.run("DELETE FROM refused WHERE sink = ?", [sink])? as u64)
    }
}
