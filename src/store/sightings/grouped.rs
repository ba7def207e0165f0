//! Keeps the sightings, and hands their events to the journal.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Activity, Brief};
use crate::model::{Entry, HOUR, Time};
use crate::policy::sighting::{Hits, SightingState};
use crate::store::column::{Columns, Json, Packed};

/// This many are kept after their events have been sent.
const MAX_SIGHTINGS: u64 = 50_000;
const MAX_WAITING: u64 = 20_000;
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
    /// Adds each group of hits to its sighting. A sighting is never forgotten before its event has been sent.
    pub fn add_hits(&self, groups: impl IntoIterator<Item = Hits>, now: Time) -> Result<()> {
        for hits in groups {
            let sql = "SELECT state FROM sightings WHERE indicator = ? AND client = ? AND site = ?";
            match self.db.json::<SightingState>(sql, identity(&hits))? {
                Some(mut state) => {
                    state.add(hits, now);
                    self.save_sighting(&state)?;
                }
                // A verdict alone is about a contact that was counted as a probe, or has been forgotten.
                None if hits.tally.count == 0 => {}
                None => self.save_sighting(&SightingState::new(hits, now))?,
            }
        }
        let sql = "DELETE FROM sightings WHERE rowid IN (SELECT rowid FROM sightings WHERE due IS NULL ORDER BY worth, changed
                   LIMIT max(0, (SELECT count(*) FROM sightings) - (SELECT count(*) FROM sightings WHERE due IS NOT NULL) - ?))";
        self.db.run(sql, [MAX_SIGHTINGS])
    }

    /// Whether so many sightings wait to be sent that no more lines should be read for now.
    pub fn is_backed_up(&self, now: Time) -> Result<bool> {
        Ok(self.db.value::<u64>("SELECT count(*) FROM sightings WHERE due <= ?", [now])? >= Some(MAX_WAITING))
    }

    pub fn save_sighting(&self, state: &SightingState) -> Result<()> {
        let [indicator, client, site] = identity(&state.hits);
        self.db.run(
            "INSERT OR REPLACE INTO sightings VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                indicator,
                client,
                site,
                state.hits.trial,
                state.hits.worth(),
                state.changed,
                state.due,
                Json(state),
                state.hits.tally.last_seen.unwrap_or(state.changed),
                Packed(Brief::of(state)),
            ),
        )
    }

    /// Returns at most `limit` of an indicator's sightings, the latest first.
    pub fn sightings_of(&self, indicator: &str, limit: usize) -> Result<Vec<SightingState>> {
        let sql = "SELECT state FROM sightings WHERE indicator = ? ORDER BY last_seen DESC LIMIT ?";
        self.db.all(sql, (indicator, limit), |row| row.json(0))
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

fn identity(hits: &Hits) -> [&str; 3] {
    [&hits.indicator, hits.client.as_deref().unwrap_or_default(), hits.site.as_deref().unwrap_or_default()]
}
