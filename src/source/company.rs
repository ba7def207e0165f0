//! The `company` source, which reads the leak-site posts that name the monitored company.

use serde::Deserialize;

use super::{Profile, Run, Source};
use crate::api::{self, Request, wire};
use crate::model::Kind;
use crate::schedule::Endpoint;
use crate::settings::Check;

const THREATS: Endpoint = Endpoint { path: "/monitoring/company/threats", cost: 3 };
const ROW_FIELDS: &[&str] = &["threats", "victims", "postings", "items", ""];

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Company {}

impl Check for Company {}

#[async_trait::async_trait]
impl Source for Company {
    fn profile(&self) -> Profile {
        Profile::keyed(Kind::Victim, THREATS, &[])
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let request = Request::new(THREATS, run.priority);
        let page = run.page(&request, ROW_FIELDS, wire::victim).await?;
        // The endpoint has no known limit.
        let is_truncated = false;
        Ok(run.store_unpaged(page.records, is_truncated).await?)
    }
}
