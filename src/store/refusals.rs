//! Events that a receiver refused, which are set aside so that the rest can go on.

use anyhow::Result;
use serde::Serialize;

use super::{Reader, Tx};
use crate::model::{Event, Time};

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
        let rows: Vec<(u64, String, Time)> = self.all(&sql, (name, limit), |row| row.try_into())?;
        if rows.is_empty() {
            return Ok(Vec::new());
        }
        let (filters, mut refusals) = (self.known_sink(name)?.filters, Vec::new());
        for (seq, reason, time) in rows {
            let event = self.change(seq)?.and_then(|change| change.seen_through(filters.at(seq)));
            refusals.extend(event.map(|event| Refusal { event, reason, time }));
        }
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
            for event in sent {
                self.run("DELETE FROM refused WHERE sink = ? AND seq = ?", (sink, event.seq))?;
            }
        }
        for (event, reason) in refused.iter().filter_map(|(index, reason)| Some((sent.get(*index)?, reason)))
        {
            self.run(
                "INSERT OR REPLACE INTO refused VALUES (?, ?, ?, ?, 0, ?)",
                (sink, event.seq, reason, self.now, &event.key),
            )?;
        }
        Ok(())
    }

    /// Forgets refused events that these newer ones make pointless, for a sink that holds only the current state.
    pub fn supersede_refusals(&mut self, sink: &str, newer: &[Event]) -> Result<()> {
        if self.refusal_count(sink)? > 0 {
            let sql = "DELETE FROM refused WHERE sink = ? AND seq < ? AND key = ?";
            newer.iter().try_for_each(|event| self.run(sql, (sink, event.seq, &event.key)).map(drop))?;
        }
        Ok(())
    }

    pub fn retry_refusals(&mut self, sink: &str) -> Result<u64> {
        self.is_news = true;
        Ok(self.run("UPDATE refused SET retry = 1 WHERE sink = ?", [sink])? as u64)
    }

    pub fn discard_refusals(&mut self, sink: &str) -> Result<u64> {
        Ok(self.run("DELETE FROM refused WHERE sink = ?", [sink])? as u64)
    }
}
