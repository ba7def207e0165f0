//! The `keyword-hits` source, which reads the victims and groups that match keywords from `/darkweb/keyword-hits`.
//!
//! A free key's first call to this endpoint starts the account's trial, so no other code may call it.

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
use crate::sys::text::printable;

const HITS: Endpoint = Endpoint { path: "/darkweb/keyword-hits", cost: 3 };
const BUCKET_LIMIT: u64 = 100;
const BARE_ARRAY: &[&str] = &[""];
const MAX_TRIGGER_ID_LENGTH: usize = 100;

#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct KeywordHits {
    /// The keywords to search for. **A free key's first call starts the account's trial.**
    #[cfg_attr(test, schemars(length(min = 1)))]
    keywords: Vec<String>,
}

impl Check for KeywordHits {
    fn check(&self) -> Result<(), InvalidKey> {
        let usable = !self.keywords.is_empty()
            && self.keywords.iter().all(|word| !word.trim().is_empty() && !word.contains(','));
        require(usable, "keywords", "expected at least one keyword, and no commas in any")
    }
}

#[derive(Deserialize)]
struct Reply {
    hits: Hits,
}

/// Each bucket is an array of rows.
#[derive(Deserialize)]
struct Hits {
    victims: Option<Box<RawValue>>,
    groups: Option<Box<RawValue>>,
}

#[async_trait::async_trait]
impl Source for KeywordHits {
    fn profile(&self) -> Profile {
        Profile {
            kinds: vec![Kind::Victim, Kind::Alert],
            ..Profile::keyed(Kind::Victim, HITS, &["darkweb:read"])
        }
    }

    async fn poll(&self, run: &mut Run) -> api::Result<()> {
        let request = Request::new(HITS, run.priority)
            .with("keywords", self.keywords.join(","))
            .with("per_bucket_limit", BUCKET_LIMIT);
        let reply = run.api()?.call(&request).await?;
        let text = keyless::text(reply.body).await?;
        let Reply { hits } = serde_json::from_str(&text).with_context(|| bad_reply(HITS.path))?;
        let victims = run.read_page(bucket_body(hits.victims), HITS.path, BARE_ARRAY, wire::victim).await?;
        let groups = run.read_page(bucket_body(hits.groups), HITS.path, BARE_ARRAY, parse_group).await?;
        let is_truncated =
            victims.envelope.rows.received >= BUCKET_LIMIT || groups.envelope.rows.received >= BUCKET_LIMIT;
        let records = [victims.records, groups.records].concat();
        Ok(run.store_unpaged(records, is_truncated).await?)
    }
}

/// Wraps a bucket so that it can be parsed like a reply of its own. An absent bucket has no rows.
fn bucket_body(bucket: Option<Box<RawValue>>) -> Body {
    Body::from_text(bucket.as_deref().map_or("[]", RawValue::get))
}

/// Parses a ransomware group whose name matches a keyword. A group is not a victim, so it becomes an alert.
fn parse_group(mut row: Row<'_>) -> Result<Record, RowError> {
    let name = row.first_of(&["name", "group"]).ok_or(RowError::Invalid("no name"))?;
    Ok(Record::Alert(Box::new(Alert {
        trigger_id: printable(&name.to_lowercase(), MAX_TRIGGER_ID_LENGTH),
        alert_source: "keyword".into(),
        title: Some(format!("ransomware group {name}")),
        extra: row.into_extra(),
        ..Alert::default()
    })))
}
