//! A brief has the few fields by which sightings are ranked and filtered. All of them are read for one page, so they
//! borrow their text from the index.

use std::ops::ControlFlow;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Activity;
use crate::model::{Location, Sighting, Tally, Time};
use crate::policy::sighting::SightingState;

#[derive(Serialize, Deserialize)]
pub struct Brief<'a> {
    #[serde(skip)]
    pub id: SightingId,
    pub indicator: &'a str,
    pub value: &'a str,
    pub client: Option<&'a str>,
    pub client_name: Option<&'a str>,
    pub site: Option<&'a str>,
    pub user: Option<&'a str>,
    pub log: &'a str,
    pub country: Option<&'a str>,
    pub asn: Option<u32>,
    pub network: Option<&'a str>,
    pub worth: u8,
    pub trial: bool,
    pub retro: bool,
    counts: [u64; 5],
    times: [Option<i64>; 2],
}

/// Names a sighting within one transaction.
#[derive(Clone, Copy, Default)]
pub struct SightingId(i64);

impl<'a> Brief<'a> {
    pub(super) fn of(state: &'a SightingState) -> Self {
        let hits = &state.hits;
        let Tally { count, blocked, got_through, inbound, undated, first_seen, last_seen } = hits.tally;
        Self {
            id: SightingId::default(),
            indicator: &hits.indicator,
            value: &hits.value,
            client: hits.client.as_deref(),
            client_name: hits.client_name.as_deref(),
            site: hits.site.as_deref(),
            user: hits.user.as_deref(),
            log: &hits.log,
            country: hits.location.country.as_deref(),
            asn: hits.location.asn,
            network: hits.location.network.as_deref(),
            worth: hits.worth(),
            trial: hits.trial,
            retro: hits.retro,
            counts: [count, blocked, got_through, inbound, undated],
            times: [first_seen, last_seen].map(|time| time.map(Time::micros)),
        }
    }

    pub fn tally(&self) -> Tally {
        let [count, blocked, got_through, inbound, undated] = self.counts;
        let [first_seen, last_seen] = self.times.map(|time| time.map(Time::from_micros));
        Tally { count, blocked, got_through, inbound, undated, first_seen, last_seen }
    }

    pub fn location(&self) -> Location {
        Location {
            country: self.country.map(Into::into),
            asn: self.asn,
            network: self.network.map(Into::into),
        }
    }
}

impl Activity<'_> {
    /// Visits every sighting, from the one whose last contact is the latest.
    pub fn each_brief(&self, visit: &mut dyn FnMut(Brief<'_>) -> ControlFlow<()>) -> Result<()> {
        self.db.each("SELECT rowid, brief FROM sightings ORDER BY last_seen DESC", [], &mut |row| {
            let brief = postcard::from_bytes(row.get_ref(1)?.as_blob()?)?;
            Ok(visit(Brief { id: SightingId(row.get(0)?), ..brief }))
        })
    }

    pub fn sighting(&self, id: SightingId) -> Result<Sighting> {
        let state = self.db.json::<SightingState>("SELECT state FROM sightings WHERE rowid = ?", [id.0])?;
        Ok(state.context("the sighting has gone")?.record())
    }

    /// Gives the sightings of an earlier format their briefs.
    pub(super) fn add_missing_briefs(&self) -> Result<()> {
        while let Some(state) =
            self.db.json("SELECT state FROM sightings WHERE last_seen IS NULL LIMIT 1", [])?
        {
            self.save_sighting(&state)?;
        }
        Ok(())
    }
}
