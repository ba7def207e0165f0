//! `/monitoring/company/threats`: leak-site posts that name the monitored company.

use serde::Deserialize;

use super::{Profile, Run, Source};
use crate::api::{self, Request, wire};
use crate::model::Kind;
use crate::schedule::Endpoint;
use crate::settings::Check;

const THREATS: Endpoint = Endpoint { path: "/monitoring/company/threats", cost: 3 };

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Company {}

impl Check for Company {}

#[async_trait::async_trait]
impl Source for Company {
    fn profile(&self) -> Profile {
        Profile::keyed(Kind::Victim, THREATS, &[])
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let page = run
            .page(
                &Request::new(THREATS, run.priority),
                &["threats", "victims", "postings", "items", ""],
                wire::victim,
            )
            .await?;
        Ok(run.store_whole_list(page.records, false).await?)
    }
}
