//! Keeps the sightings, and hands their events to the journal.

use std::ops::ControlFlow;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Activity;
use crate::model::{Entry, HOUR, Sighting, Time};
use crate::policy::sighting::{Hits, SightingState};
use crate::store::column::{Columns, Json};

const MAX_SIGHTINGS: u64 = 50_000;
const MAX_EVENTS_IN_BATCH: u32 = 500;

#[derive(Serialize, Deserialize)]
pub struct Announcement {
    pub entry: Entry,
    /// What the last event said.
    pub before: Option<Entry>,
    pub created: Time,
}

#[derive(Serialize, Deserialize)]
pub struct Announcements {
    pub id: Uuid,
    pub sightings: Vec<Announcement>,
}

impl Activity<'_> {
    /// Adds each group of hits to its sighting. Returns those for which there was no room.
    pub fn add_hits(&self, groups: impl IntoIterator<Item = Hits>, now: Time) -> Result<Vec<Hits>> {
        let stored: u64 = self.db.value("SELECT count(*) FROM sightings", [])?.unwrap_or(0);
        let mut room = MAX_SIGHTINGS.saturating_sub(stored);
        let mut dropped = Vec::new();
        let mut has_unsent_only = false;
        for hits in groups {
            let sql = "SELECT state FROM sightings WHERE indicator = ? AND client = ?";
            let client = hits.client.as_deref().unwrap_or_default();
            if let Some(mut state) = self.db.json::<SightingState>(sql, [&hits.indicator, client])? {
                state.add(hits, now);
                self.save_sighting(&state)?;
                continue;
            }
            if room == 0 && !has_unsent_only {
                let sql = "DELETE FROM sightings WHERE rowid IN
                               (SELECT rowid FROM sightings WHERE due IS NULL ORDER BY changed LIMIT ?)";
                room = self.db.count_changed(sql, [MAX_EVENTS_IN_BATCH])?;
                has_unsent_only = room == 0;
            }
            if room == 0 {
                dropped.push(hits);
            } else {
                room -= 1;
                self.save_sighting(&SightingState::new(hits, now))?;
            }
        }
        Ok(dropped)
    }

    pub fn save_sighting(&self, state: &SightingState) -> Result<()> {
        let Hits { indicator, client, trial, .. } = &state.hits;
        self.db.run(
            "INSERT OR REPLACE INTO sightings VALUES (?, ?, ?, ?, ?, ?)",
            (indicator, client.as_deref().unwrap_or_default(), trial, state.changed, state.due, Json(state)),
        )
    }

    /// Returns at most `limit` of an indicator's sightings, the latest first.
    pub fn sightings_of(&self, indicator: &str, limit: usize) -> Result<Vec<SightingState>> {
        let sql = "SELECT state FROM sightings WHERE indicator = ? ORDER BY changed DESC LIMIT ?";
        self.db.all(sql, (indicator, limit), |row| row.json(0))
    }

    /// Visits every sighting, the latest first.
    pub fn each_sighting(&self, visit: &mut dyn FnMut(Sighting) -> ControlFlow<()>) -> Result<()> {
        let sql = "SELECT state FROM sightings ORDER BY changed DESC";
        self.db.each(sql, [], &mut |row| Ok(visit(row.json::<SightingState>(0)?.record())))
    }

    pub fn indicators_sighted_on_trial(&self) -> Result<Vec<String>> {
        self.db.all("SELECT DISTINCT indicator FROM sightings WHERE trial", [], |row| row.get(0))
    }

    /// Whether [`Self::next_announcements`] would return any.
    pub fn has_announcements(&self, due_by: Time) -> Result<bool> {
        let is_waiting = self.db.value::<bool>("SELECT 1 FROM outbox", [])?.is_some();
        Ok(is_waiting || !self.due_sightings(due_by, 1)?.is_empty())
    }

    /// Returns the batch that is on its way to the journal, or else makes one of the sightings that are due.
    pub fn next_announcements(&self, due_by: Time, now: Time) -> Result<Announcements> {
        if let Some(waiting) = self.db.json("SELECT batch FROM outbox", [])? {
            return Ok(waiting);
        }
        let mut batch = Announcements { id: Uuid::new_v4(), sightings: Vec::new() };
        for mut state in self.due_sightings(due_by, MAX_EVENTS_IN_BATCH)? {
            let (entry, before) = state.announce(now);
            batch.sightings.push(Announcement { entry, before, created: state.created });
            self.save_sighting(&state)?;
        }
        self.db.run("INSERT INTO outbox VALUES (?)", [Json(&batch)])?;
        Ok(batch)
    }

    pub fn finish_announcements(&self, id: Uuid) -> Result<()> {
        self.db.run("DELETE FROM outbox WHERE batch ->> 'id' = ?", [id.to_string()])
    }

    /// A sighting that is due in over two hours shows that the clock has been set back.
    fn due_sightings(&self, due_by: Time, limit: u32) -> Result<Vec<SightingState>> {
        let sql = "SELECT state FROM sightings WHERE due <= ?1 UNION ALL SELECT state FROM sightings WHERE due > ?2 LIMIT ?3";
        self.db.all(sql, (due_by, due_by + HOUR * 2, limit), |row| row.json(0))
    }
}
