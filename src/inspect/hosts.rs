//! Ranks our machines by their contacts with indicators. Everything here blocks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;

use anyhow::Result;
use serde::Serialize;

use super::Setup;
use super::leases::Leases;
use crate::model::{Location, Tally, Time};

use crate::store::sightings::{Brief, Database};

/// At most this many of a machine's indicators, and of its users, are named.
const MAX_INDICATORS_NAMED: usize = 10;

#[serde_with::skip_serializing_none]
#[derive(Debug, Default, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Host {
    pub client: String,
    pub site: Option<String>,
    /// The name that a log gave the machine, or else that of the address's present lease.
    pub name: Option<String>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub users: BTreeSet<String>,
    /// How many indicators it had contacts with.
    pub indicators: u64,
    /// The keys of those that matter most.
    pub top_indicators: Vec<String>,
    /// Where the first of those was contacted, if it is an address and the config has `[networks]`.
    pub top_location: Option<Location>,
    #[serde(flatten)]
    pub tally: Tally,
    /// The worth of its sighting that is worth most, and how many indicators it has contacted of its own accord.
    #[serde(skip)]
    rank: (u8, u64),
    /// The worth and the count of each of `top_indicators`.
    #[serde(skip)]
    top_weights: Vec<(u8, u64)>,
}

#[derive(Debug, Default)]
pub struct Hosts {
    pub ranked: Vec<Host>,
    /// The contacts whose log named no client.
    pub without_client: u64,
}

impl Hosts {
    /// Takes the sightings that have had a contact since a time. Those of sources on trial are left out.
    pub fn read(setup: &Setup, since: Option<Time>, site: Option<&str>) -> Result<Self> {
        Self::read_those(setup, &|brief| {
            brief.tally().last_seen >= since && (site.is_none() || brief.site == site)
        })
    }

    pub fn read_those(setup: &Setup, test: &dyn Fn(&Brief<'_>) -> bool) -> Result<Self> {
        let mut hosts = Self::default();
        let mut by_machine = foldhash::HashMap::<String, Host>::default();
        let mut label = String::new();
        let mut take = |brief: Brief<'_>| {
            let is_wanted = !brief.trial && test(&brief);
            match brief.client.filter(|_| is_wanted) {
                Some(client) => {
                    label.clear();
                    label.extend([brief.site.unwrap_or_default(), "/", client]);
                    match by_machine.get_mut(&label) {
                        Some(host) => host.add(&brief),
                        None => by_machine
                            .entry(label.clone())
                            .or_insert(Host::new(client, brief.site))
                            .add(&brief),
                    }
                }
                None if is_wanted => hosts.without_client += brief.tally().count,
                None => {}
            }
            ControlFlow::Continue(())
        };
        Database::read_if_any(&setup.state_dir, |activity| activity.each_brief(&mut take))?;
        let mut leases = BTreeMap::new();
        for mut host in by_machine.into_values() {
            let site = host.site.as_deref();
            let leases = leases.entry(host.site.clone()).or_insert_with(|| Leases::read(setup, site));
            host.name = host.name.or_else(|| leases.name_of(&host.client).cloned());
            hosts.ranked.push(host);
        }
        let importance = |host: &Host| Reverse((host.rank, host.indicators, host.tally.count));
        hosts.ranked.sort_unstable_by(|first, second| {
            (importance(first), &first.site, &first.client).cmp(&(
                importance(second),
                &second.site,
                &second.client,
            ))
        });
        Ok(hosts)
    }
}

impl Host {
    /// Returns a text such as `lyon/10.0.0.5`, which `explain` takes.
    pub fn label(&self) -> String {
        self.site.as_ref().map_or(self.client.clone(), |site| format!("{site}/{}", self.client))
    }

    /// Whether a sighting is of the machine that has this label.
    pub fn has_label(brief: &Brief<'_>, label: &str) -> bool {
        let (site, client) =
            label.rsplit_once('/').map_or((None, label), |(site, client)| (Some(site), client));
        brief.site == site && brief.client == Some(client)
    }

    fn new(client: &str, site: Option<&str>) -> Self {
        Self { client: client.into(), site: site.map(Into::into), ..Self::default() }
    }

    /// The latest sighting comes first.
    fn add(&mut self, brief: &Brief<'_>) {
        let tally = brief.tally();
        self.indicators += 1;
        self.tally.add(tally);
        self.rank = (self.rank.0.max(brief.worth), self.rank.1 + u64::from(tally.inbound < tally.count));
        if self.name.is_none() {
            self.name = brief.client_name.map(Into::into);
        }
        let weight = (brief.worth, tally.count);
        let place = self.top_weights.partition_point(|other| *other >= weight);
        if place == 0 {
            self.top_location = Some(brief.location()).filter(|location| *location != Location::default());
        }
        if place < MAX_INDICATORS_NAMED {
            self.top_weights.insert(place, weight);
            self.top_weights.truncate(MAX_INDICATORS_NAMED);
            self.top_indicators.insert(place, brief.indicator.into());
            self.top_indicators.truncate(MAX_INDICATORS_NAMED);
        }
        if self.users.len() < MAX_INDICATORS_NAMED {
            self.users.extend(brief.user.map(Into::into));
        }
    }
}
