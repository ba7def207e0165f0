//! Keeps the daemon's index in step with the store, and finds the remembered contacts that new indicators match.
//!
//! Only contacts that matched nothing are remembered, and one that comes to match is moved into a sighting. So a
//! search can be repeated after a crash, and finds nothing twice. Everything here blocks.

use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::Result;

use super::batch::{Batch, Visit};
use super::{Found, Index, Lookup, Scope};
use crate::model::{Observable, Standing, Tally, Time};
use crate::policy::sighting::Hits;
use crate::protect::Protection;
use crate::store::sightings::{Activity, StoredContact};
use crate::store::{Reader, Store};

/// After this many changes the index is loaded afresh, which also drops the indicators that have gone.
const MAX_CHANGES: u64 = 100_000;
const MAX_CONTACTS_AT_ONCE: usize = 20_000;

/// How far the store had come when the index was last brought up to date.
#[derive(Clone, Copy, PartialEq)]
struct Progress {
    head: u64,
    trial_revision: u64,
}

/// The indicators that may match contacts which they did not match before.
pub enum News {
    Few(Vec<Observable>),
    Any,
}

pub struct Matcher {
    store: Store,
    index: Index,
    lookup: Lookup<'static>,
    protection: Arc<Protection>,
    progress: Option<Progress>,
    changes_since_load: u64,
}

impl Matcher {
    pub fn new(store: &Store, protection: Arc<Protection>) -> Self {
        Self {
            store: store.clone(),
            index: Index::default(),
            lookup: Lookup::new(store, Scope::active(protection.clone())),
            protection,
            progress: None,
            changes_since_load: 0,
        }
    }

    pub fn find(&mut self, value: &Observable) -> Result<Option<Found>> {
        self.lookup.find(value, &self.index.candidates(value))
    }

    /// Returns `None` if no indicator has changed.
    pub fn refresh(&mut self, protection: Arc<Protection>) -> Result<Option<News>> {
        let mut news = self.store.clone().read_blocking(|store| self.read_changes(store))?;
        if protection.fingerprints() != self.protection.fingerprints() {
            self.protection = protection;
            news = Some(News::Any);
        }
        if news.is_some() {
            self.lookup = Lookup::new(&self.store, Scope::active(self.protection.clone()));
        }
        Ok(news)
    }

    fn read_changes(&mut self, store: &Reader<'_>) -> Result<Option<News>> {
        let progress = Progress { head: store.journal().head()?, trial_revision: store.trial_revision()? };
        let earlier = self.progress.replace(progress);
        if earlier == Some(progress) {
            return Ok(None);
        }
        if let Some(earlier) = earlier.filter(|earlier| earlier.trial_revision == progress.trial_revision)
            && let Some(changed) =
                store.journal().changed_indicators(earlier.head, MAX_CHANGES - self.changes_since_load)?
        {
            self.changes_since_load += changed.len() as u64;
            changed.iter().for_each(|indicator| self.index.add(indicator));
            return Ok((!changed.is_empty()).then_some(News::Few(changed)));
        }
        self.index = Index::default();
        self.index = Index::load(store, &[Standing::Live])?;
        self.changes_since_load = 0;
        Ok(Some(News::Any))
    }

    /// Turns the remembered contacts that match now into sightings. Returns the hits for which there was no room.
    pub fn find_retro_sightings(
        &mut self,
        activity: &Activity<'_>,
        news: &News,
        now: Time,
    ) -> Result<Vec<Hits>> {
        let places: Vec<Option<&Observable>> = match news {
            News::Few(indicators) => indicators.iter().map(Some).collect(),
            News::Any => vec![None],
        };
        let mut dropped = Vec::new();
        for place in places {
            while let matches = self.matching_contacts(activity, place)?
                && !matches.is_empty()
            {
                let is_all = matches.len() < MAX_CONTACTS_AT_ONCE;
                let mut batch = Batch::default();
                for (contact, found) in matches {
                    activity.forget(&contact)?;
                    let StoredContact { value, client, log, tally } = contact;
                    batch.add_hit(Visit { value: &value, client, log: &log, tally }, found, true);
                }
                dropped.extend(batch.save(activity, now)?);
                if is_all {
                    break;
                }
            }
        }
        self.end_trials(activity, now)?;
        Ok(dropped)
    }

    fn matching_contacts(
        &mut self,
        activity: &Activity<'_>,
        place: Option<&Observable>,
    ) -> Result<Vec<(StoredContact, Found)>> {
        let mut matches = Vec::new();
        activity.each_contact(place, |contact| {
            matches.extend(self.find(&contact.value)?.map(|found| (contact, found)));
            Ok(if matches.len() < MAX_CONTACTS_AT_ONCE {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            })
        })?;
        Ok(matches)
    }

    /// Raises a sighting again when an enforced source comes to list what only a source on trial had.
    fn end_trials(&mut self, activity: &Activity<'_>, now: Time) -> Result<()> {
        for key in activity.indicators_sighted_on_trial()? {
            let Some(indicator) = Observable::from_key(&key) else { continue };
            let Some(found) = self.find(&indicator)?.filter(|found| !found.trial) else { continue };
            for mut state in
                activity.sightings_of(&key, MAX_CONTACTS_AT_ONCE)?.into_iter().filter(|it| it.hits.trial)
            {
                let sources = found.sources.clone();
                state.add(
                    Hits {
                        sources,
                        trial: false,
                        retro: true,
                        tally: Tally::default(),
                        ..state.hits.clone()
                    },
                    now,
                );
                activity.save_sighting(&state)?;
            }
        }
        Ok(())
    }
}
