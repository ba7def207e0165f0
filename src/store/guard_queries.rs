//! Runs the store queries that the guards need. Each query scans the indicators.

use std::ops::ControlFlow;

use anyhow::Result;
use ipnet::IpNet;

use super::column::Coded;
use super::db::Db;
use super::indicators::Indicators;
use super::key::Key;
use crate::model::{Family, Indicator, IndicatorType, Listings, Observable, Protected};
use crate::policy::Detail;
use crate::policy::guard::{Others, OutputRange, StoreQueries, View};

pub(super) struct GuardQueries<'a> {
    pub db: Db<'a>,
    /// The source that is being polled.
    pub source: &'a str,
}

impl StoreQueries for GuardQueries<'_> {
    fn own_networks(&self) -> Result<Vec<(IpNet, Vec<IpNet>)>> {
        let mut networks = Vec::new();
        for kind in [IndicatorType::Ipv4, IndicatorType::Ipv6] {
            Indicators(self.db).each_live(kind, Detail::Summary, &mut |entry| {
                if entry.sources.iter().any(|source| source == self.source)
                    && let Some(indicator) = entry.record.indicator()
                    && let Some(network) = indicator.observable().network()
                {
                    networks.push((network, indicator.protection().cut_from(network)));
                }
            })?;
        }
        Ok(networks)
    }

    fn others(&self, view: &View, family: Family, enough: u64) -> Result<Others> {
        let admits = |value: &Observable, listings: Listings, protected: &Protected| {
            Indicator::entry(value.clone(), listings, protected.clone(), false)
                .is_some_and(|entry| view.admits(&entry))
        };
        let mut others = Others::default();
        for kind in IndicatorType::VARIANTS.iter().filter(|kind| kind.family() == family) {
            let _ = Indicators(self.db).each_resolved(*kind, &Key::default(), None, &mut |resolved, _| {
                let value = resolved.key.value()?;
                let mut state = resolved.state;
                let own =
                    state.listings.remove(self.source).map(|listing| Listings::of(self.source, listing));
                if admits(&value, state.listings, &state.protected) {
                    if own.is_some_and(|own| admits(&value, own, &state.protected)) {
                        others.shared += 1;
                    } else {
                        others.theirs_alone += 1;
                    }
                }
                Ok(if others.theirs_alone >= enough {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                })
            })?;
        }
        Ok(others)
    }

    fn ranges_in(&self, view: &View) -> Result<Vec<OutputRange>> {
        let mut ranges = Vec::new();
        Indicators(self.db).each_live(IndicatorType::Ipv4, Detail::Summary, &mut |entry| {
            if let Some(indicator) =
                entry.record.indicator().filter(|indicator| indicator.value.contains('/'))
                && let Some(range) = indicator.observable().network()
                && view.admits(entry)
            {
                let pieces = indicator.protection().cut_from(range);
                ranges.push(OutputRange {
                    range,
                    pieces,
                    is_only_from_polled_source: entry.sources == [self.source],
                });
            }
        })?;
        Ok(ranges)
    }
}
