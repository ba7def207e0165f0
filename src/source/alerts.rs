//! `/alerts`: the firings of the account's alert rules.

use serde::Deserialize;

use super::{Profile, Run, Source, paged};
use crate::api::{self, Request, wire};
use crate::model::{DAY, Kind, Period};
use crate::schedule::Endpoint;
use crate::settings::Check;

const ALERTS: Endpoint = Endpoint { path: "/alerts", cost: 1 };

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Alerts {
    initial: Option<Period>,
    state: Option<String>,
    alert_source: Option<String>,
    mssp_customer_id: Option<u64>,
}

impl Check for Alerts {}

#[async_trait::async_trait]
impl Source for Alerts {
    fn profile(&self) -> Profile {
        Profile::keyed(Kind::Alert, ALERTS, &["alerts:read"])
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        run.customer = self.mssp_customer_id;
        let request = Request::new(ALERTS, run.priority)
            .with_some("state", self.state.as_ref())
            .with_some("alert_source", self.alert_source.as_ref())
            .with_some("mssp_customer_id", self.mssp_customer_id);
        let (fields, initial) =
            (&["alerts", "triggers", "items", ""], self.initial.map_or(DAY * 7, |initial| initial.0));
        let list = paged::List { request, fields, read: wire::alert, initial, overlap: DAY, windowed: false };
        let mut position: paged::Position = run.state().await?.unwrap_or_default();
        paged::read(run, &list, &mut position, |position| position).await
    }
}
