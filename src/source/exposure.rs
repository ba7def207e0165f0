//! The `exposure` source, which reads the threats to the account's inventory from `/inventory/threats`.
//!
//! The endpoint has no paging, and returns the worst threats first.

use serde::Deserialize;

use super::{Profile, Run, Source};
use crate::api::{self, Request, wire};
use crate::model::Kind;
use crate::schedule::Endpoint;
use crate::settings::Check;

const THREATS: Endpoint = Endpoint { path: "/inventory/threats", cost: 1 };
const ROW_FIELDS: &[&str] = &["threats", "rows", "items", ""];
const LIMIT: u64 = 500;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Exposure {
    /// The strength of the matches to take.
    #[cfg_attr(test, schemars(extend("x-default" = "both")))]
    strength: Option<Strength>,
    /// The managed customer whose records are read.
    mssp_customer_id: Option<u64>,
}

#[derive(Clone, Copy, Debug, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
enum Strength {
    Direct,
    Related,
}

#[cfg(test)]
crate::settings::schema::enum_schema!(Strength);

impl Check for Exposure {}

#[async_trait::async_trait]
impl Source for Exposure {
    fn profile(&self) -> Profile {
        Profile::keyed(Kind::Exposure, THREATS, &[])
    }

    fn customer(&self) -> Option<u64> {
        self.mssp_customer_id
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        run.customer = self.mssp_customer_id;
        let request = Request::new(THREATS, run.priority)
            .with("limit", LIMIT)
            .with_some("strength", self.strength)
            .with_some("mssp_customer_id", self.mssp_customer_id);
        let page = run.page(&request, ROW_FIELDS, wire::exposure).await?;
        let is_truncated = page.envelope.rows.received >= LIMIT;
        Ok(run.store_unpaged(page.records, is_truncated).await?)
    }
}
