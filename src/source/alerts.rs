//! The `alerts` source, which reads the triggers of the account's alert rules from `/alerts`.

use std::time::Duration;

use serde::Deserialize;

use super::paged::{self, Pages};
use super::{Profile, Run, Source};
use crate::api::{self, Request, wire};
use crate::model::{DAY, Kind, Period};
use crate::schedule::Endpoint;
use crate::settings::Check;

const ALERTS: Endpoint = Endpoint { path: "/alerts", cost: 1 };
const DEFAULT_INITIAL: Duration = Duration::from_hours(7 * 24);
/// A change to an alert's state is seen for this long after the trigger.
const OVERLAP: Duration = DAY;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Alerts {
    /// How far back the first poll reaches. Raising it fetches [history](backfill.md).
    #[cfg_attr(test, schemars(extend("default" = Period(DEFAULT_INITIAL))))]
    initial: Option<Period>,
    /// The endpoint's state filter.
    state: Option<String>,
    /// The endpoint's filter on the alert's source.
    alert_source: Option<String>,
    /// The managed customer whose records are read.
    mssp_customer_id: Option<u64>,
}

impl Check for Alerts {}

#[async_trait::async_trait]
impl Source for Alerts {
    fn profile(&self) -> Profile {
        Profile::keyed(Kind::Alert, ALERTS, &["alerts:read"])
    }

    fn customer(&self) -> Option<u64> {
        self.mssp_customer_id
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        run.customer = self.mssp_customer_id;
        let request = Request::new(ALERTS, run.priority)
            .with_some("state", self.state.as_ref())
            .with_some("alert_source", self.alert_source.as_ref())
            .with_some("mssp_customer_id", self.mssp_customer_id);
        let pages = Pages {
            request,
            row_fields: &["alerts", "triggers", "items", ""],
            parse_row: wire::alert,
            initial: self.initial.map_or(DEFAULT_INITIAL, |initial| initial.0),
            overlap: OVERLAP,
            takes_time_filter: false,
        };
        let mut position: paged::Position = run.state().await?.unwrap_or_default();
        paged::read(run, &pages, &mut position, |position| position).await
    }
}
