//! Tells who here has contacted a value. The answer names machines, so it is kept apart from an [`Explanation`].

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

use super::leases::Leases;
use super::{Explanation, Setup};
use crate::model::{Observable, Sighting, Tally};
use crate::store::sightings::{Activity, Brief, Database};
use crate::sys::text::count;

const MAX_SHOWN: usize = 50;

#[derive(Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Contacts {
    /// The sightings of the indicators that bear on the value, the latest first, and then those of the machine that it names.
    pub sightings: Vec<Sighting>,
    /// The remembered contacts with the value, or with anything inside it, that matched no indicator.
    pub contacts: Vec<RememberedContact>,
    /// Whether there are more of either than are shown.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub more_contacts: bool,
}

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RememberedContact {
    pub value: String,
    pub client: Option<String>,
    pub log: String,
    #[serde(flatten)]
    pub tally: Tally,
}

impl Contacts {
    /// Returns `None` if no log has ever been read, or the explanation is about neither a value nor a machine. An error is only logged,
    /// since the verdict matters more and does not rest on the logs. This blocks.
    pub fn read_if_possible(setup: &Setup, explanation: &Explanation) -> Option<Self> {
        Self::read(setup, explanation).inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default()
    }

    fn read(setup: &Setup, explanation: &Explanation) -> Result<Option<Self>> {
        let value = explanation.key.as_deref().and_then(Observable::from_key);
        // A sighting outlives its indicator, so the values around this one count whether they are listed or not.
        let mut keys = Vec::from_iter(value.iter().flat_map(Observable::covering).map(|around| around.key()));
        keys.extend(explanation.records.iter().map(|record| record.key.clone()));
        keys.sort();
        keys.dedup();
        let machines = machines_named(setup, &explanation.value);
        let found = Database::read_if_any(&setup.state_dir, |activity| {
            let mut found = value
                .as_ref()
                .map(|value| Self::gather(activity, value, &keys))
                .transpose()?
                .unwrap_or_default();
            let mut own = Vec::new();
            activity.each_brief(&mut |brief| {
                let is_meant =
                    |(site, name): &(Site<'_>, String)| site.includes(brief.site) && is_called(&brief, name);
                own.extend(machines.iter().any(is_meant).then_some((brief.worth, brief.id)));
                ControlFlow::Continue(())
            })?;
            own.sort_by_key(|(worth, _)| std::cmp::Reverse(*worth));
            found.more_contacts |= own.len() > MAX_SHOWN;
            for (_, id) in own.into_iter().take(MAX_SHOWN) {
                found.sightings.push(activity.sighting(id)?);
            }
            let mut seen = BTreeSet::new();
            found.sightings.retain(|sighting| seen.insert(sighting.key()));
            Ok(found)
        })?;
        Ok(found.filter(|found| value.is_some() || !found.sightings.is_empty()))
    }

    fn gather(activity: &Activity<'_>, value: &Observable, indicator_keys: &[String]) -> Result<Self> {
        let mut sightings = Vec::new();
        for key in indicator_keys {
            sightings.extend(activity.sightings_of(key, MAX_SHOWN + 1)?.iter().map(|state| state.record()));
        }
        sightings.sort_by_key(|sighting| std::cmp::Reverse(sighting.last_seen));
        let mut contacts = Vec::new();
        activity.each_contact(Some(value), |contact| {
            let (value, client, log, tally) =
                (contact.value.value, contact.client, contact.log, contact.tally);
            contacts.push(RememberedContact { value, client, log, tally });
            Ok(if contacts.len() > MAX_SHOWN { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        let more_contacts = sightings.len().max(contacts.len()) > MAX_SHOWN;
        sightings.truncate(MAX_SHOWN);
        contacts.truncate(MAX_SHOWN);
        Ok(Self { sightings, contacts, more_contacts })
    }

    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for sighting in &self.sightings {
            let line = sighting
                .file
                .as_ref()
                .zip(sighting.line)
                .map(|(file, line)| format!(", line {line} of {file}"));
            let place = format!("{}{}", sighting.log, line.unwrap_or_default());
            lines.push(format!("{} ({}, in {place})", sighting.sentence(), sighting.describe_times()));
        }
        for RememberedContact { value, client, log, tally } in &self.contacts {
            lines.push(format!(
                "{} had {} with {value} while it was not an active indicator{} ({}, in {log})",
                client.as_deref().unwrap_or("an unknown client"),
                count(tally.count, "contact"),
                tally.describe_outcomes(),
                tally.describe_times()
            ));
        }
        if self.more_contacts {
            lines.push("and more; `iocsync match` finds every contact in a log".into());
        }
        if lines.is_empty() {
            lines.push("no contact is on record".into());
        }
        lines
    }
}

#[derive(Clone, Copy)]
enum Site<'a> {
    Any,
    Only(Option<&'a str>),
}

impl Site<'_> {
    fn includes(self, site: Option<&str>) -> bool {
        match self {
            Self::Any => true,
            Self::Only(only) => only == site,
        }
    }
}

/// A machine is usually called by the first label of its name.
fn is_called(brief: &Brief<'_>, name: &str) -> bool {
    let is_label = || !name.contains('.') && name.parse::<u8>().is_err();
    let rests = [brief.client, brief.client_name].map(|known| known?.strip_prefix(name));
    rests.into_iter().flatten().any(|rest| rest.is_empty() || rest.starts_with('.') && is_label())
}

/// Reads an address or a name, which may follow a site as in `lyon/10.0.0.5`. A lease holds only at its own site.
fn machines_named<'a>(setup: &'a Setup, text: &'a str) -> Vec<(Site<'a>, String)> {
    let sites = BTreeSet::from_iter(setup.logs.values().map(|log| log.site.as_deref()).chain([None]));
    let (site, name) = match text.split_once('/') {
        Some((site, name)) if sites.contains(&Some(site)) => (Site::Only(Some(site)), name.to_lowercase()),
        _ => (Site::Any, text.to_lowercase()),
    };
    if let Ok(address) = name.parse::<IpAddr>() {
        return vec![(site, address.to_string())];
    }
    let leased = sites.into_iter().filter(|other| site.includes(*other)).filter_map(|other| {
        Some((Site::Only(other), Leases::read(setup, other).address_of(&name)?.to_string()))
    });
    leased.chain([(site, name.clone())]).collect()
}
