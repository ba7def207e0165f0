//! `/darkweb/keyword-hits`. A free key's first call starts the account's trial, so nothing but this source calls it.

use anyhow::Context;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::run::bad_reply;
use super::{Profile, Run, Source, keyless};
use crate::api::wire;
use crate::api::{self, Request};
use crate::fetch::Body;
use crate::model::{Alert, Kind, Record};
use crate::parse::{Row, RowError};
use crate::schedule::Endpoint;
use crate::settings::{Check, InvalidKey, require};

const HITS: Endpoint = Endpoint { path: "/darkweb/keyword-hits", cost: 3 };
const LIMIT: u64 = 100;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeywordHits {
    keywords: Vec<String>,
}

impl Check for KeywordHits {
    fn check(&self) -> Result<(), InvalidKey> {
        let usable = !self.keywords.is_empty()
            && self.keywords.iter().all(|word| !word.trim().is_empty() && !word.contains(','));
        require(usable, "keywords", "expected at least one keyword, and no commas in any")
    }
}

#[async_trait::async_trait]
impl Source for KeywordHits {
    fn profile(&self) -> Profile {
        Profile {
            yields: vec![Kind::Victim, Kind::Alert],
            ..Profile::keyed(Kind::Victim, HITS, &["darkweb:read"])
        }
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        #[derive(Deserialize)]
        struct Reply {
            hits: Hits,
        }
        #[derive(Deserialize)]
        struct Hits {
            victims: Option<Box<RawValue>>,
            groups: Option<Box<RawValue>>,
        }
        let request = Request::new(HITS, run.priority)
            .with("keywords", self.keywords.join(","))
            .with("per_bucket_limit", LIMIT);
        let text = keyless::text(run.api()?.call(&request).await?.body).await?;
        let Reply { hits } = serde_json::from_str(&text).with_context(|| bad_reply(HITS.path))?;
        let bucket = |rows: Option<Box<RawValue>>| Body::of_text(rows.as_deref().map_or("[]", RawValue::get));
        let victims = run.read_page(bucket(hits.victims), HITS.path, &[""], wire::victim).await?;
        let groups = run.read_page(bucket(hits.groups), HITS.path, &[""], group).await?;
        let cut = victims.envelope.rows.received.max(groups.envelope.rows.received) >= LIMIT;
        Ok(run.store_whole_list([victims.records, groups.records].concat(), cut).await?)
    }
}

/// A group whose name matches is no victim, so it is told of as an alert.
fn group(mut row: Row<'_>) -> Result<Record, RowError> {
    let name = row.first_of(&["name", "group"]).ok_or(RowError::Invalid("no name"))?;
    let (trigger_id, title) =
        (crate::sys::text::printable(&name.to_lowercase(), 100), Some(format!("ransomware group {name}")));
    Ok(Record::Alert(Box::new(Alert {
        trigger_id,
        alert_source: "keyword".into(),
        title,
        extra: row.into_extra(),
        ..Alert::default()
    })))
}
