//! The `victims` source, which reads `/darkweb/ransomware/victims`.
//!
//! The endpoint has no paging and gives no total, and an undocumented cap drops the oldest rows of a reply. [`search`]
//! finds the rows behind that cap, for both [`poll`] and [`backfill`].

mod backfill;
mod cursor;
mod fetch;
mod known;
mod poll;
mod search;

use std::time::Duration;

use serde::Deserialize;

use self::fetch::{Query, VICTIMS};
use super::{History, Profile, Run, Source};
use crate::api;
use crate::model::{Filter, Kind, Period};
use crate::settings::Check;

const DEFAULT_INITIAL: Duration = Duration::from_hours(7 * 24);
const CREDIT_WEIGHT: f64 = 1.25;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Victims {
    /// How far back the first poll reaches. Raising it fetches [history](backfill.md).
    #[cfg_attr(test, schemars(extend("default" = Period(DEFAULT_INITIAL))))]
    initial: Option<Period>,
    /// The endpoint's ransomware group filter.
    group: Option<String>,
    /// The endpoint's sector filter.
    sector: Option<String>,
    /// The endpoint's country filter.
    country: Option<String>,
    /// A [filter](#filters) for the victims whose details are fetched, at 10 credits each.
    #[cfg_attr(test, schemars(extend("x-default" = "none")))]
    detail_filter: Option<Filter>,
}

impl Check for Victims {}

impl Victims {
    fn query(&self) -> Query {
        Query { group: self.group.clone(), sector: self.sector.clone(), country: self.country.clone() }
    }

    fn initial(&self) -> Duration {
        self.initial.map_or(DEFAULT_INITIAL, |initial| initial.0)
    }
}

#[async_trait::async_trait]
impl Source for Victims {
    fn profile(&self) -> Profile {
        Profile { weight: CREDIT_WEIGHT, ..Profile::keyed(Kind::Victim, VICTIMS, &["darkweb:read"]) }
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        poll::poll(self, run).await
    }

    fn history(&self) -> Option<&dyn History> {
        Some(self)
    }
}
