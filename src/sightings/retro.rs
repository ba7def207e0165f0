//! Finds the remembered contacts that new indicators match.
//!
//! Only contacts that matched nothing are remembered, and one that comes to match is moved into a sighting. So a
//! search can be repeated after a crash, and finds nothing twice. Everything here blocks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;

use super::batch::{Batch, Details, Visit};
use super::matcher::{Changed, Matcher};
use super::{Found, Settings};
use crate::model::{Observable, Tally, Time};
use crate::policy::sighting::Hits;
use crate::store::sightings::{Activity, StoredContact};

const MAX_CONTACTS_AT_ONCE: usize = 20_000;

impl Matcher {
    /// Turns the remembered contacts that match now into sightings.
    pub fn find_retro_sightings(
        &mut self,
        activity: &Activity<'_>,
        changed: &Changed,
        logs: &BTreeMap<String, Settings>,
        now: Time,
    ) -> Result<()> {
        let to_search: Vec<Option<&Observable>> = match changed {
            Changed::Indicators(indicators) => indicators.iter().map(Some).collect(),
            Changed::All => vec![None],
        };

        for within in to_search {
            while let matches = self.matching_contacts(activity, within)?
                && !matches.is_empty()
            {
                let is_all = matches.len() < MAX_CONTACTS_AT_ONCE;
                let mut batch = Batch::default();
                activity.forget(matches.iter().map(|(contact, _)| contact))?;
                for (contact, found) in matches {
                    let StoredContact { value, client, log, tally } = contact;
                    let site = logs.get(&log).and_then(|log| log.site.clone());
                    let details = Details {
                        site,
                        retro: true,
                        time: tally.last_seen.unwrap_or(now),
                        ..Details::default()
                    };
                    batch.add_hit(Visit { value: &value, client, log: &log, tally }, found, details);
                }
                batch.save(activity, now)?;
                if is_all {
                    break;
                }
            }
        }
        self.end_trials(activity, now)
    }

    fn matching_contacts(
        &mut self,
        activity: &Activity<'_>,
        within: Option<&Observable>,
    ) -> Result<Vec<(StoredContact, Found)>> {
        let mut matches = Vec::new();
        activity.each_contact(within, |contact| {
            let found = self.find(&contact.value)?.filter(|found| found.is_hit(contact.tally.inbound > 0));
            matches.extend(found.map(|found| (contact, found)));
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
            for mut state in
                activity.sightings_of(&key, MAX_CONTACTS_AT_ONCE)?.into_iter().filter(|it| it.hits.trial)
            {
                let value = Observable { value: state.hits.value.clone(), kind: indicator.kind };
                let Some(found) =
                    self.find(&value)?.filter(|found| !found.trial && found.protected.is_none())
                else {
                    continue;
                };
                let sources = found.sources;
                state.add(Hits { sources, trial: false, tally: Tally::default(), ..state.hits.clone() }, now);
                activity.save_sighting(&state)?;
            }
        }
        Ok(())
    }
}
