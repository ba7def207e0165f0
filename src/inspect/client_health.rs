//! Judges a resolver, bouncer, device or branch by its fetches from the server.

use anyhow::Result;
use serde::Serialize;

use super::{Evidence, State};
use crate::model::{HOUR, Time};
use crate::sink::blocklist::Published;
use crate::store::{Fetch, Reader};
use crate::sys::text::count;

const FETCHES_THAT_MAY_BE_MISSED: u32 = 3;

#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ClientHealth {
    #[serde(flatten)]
    pub fetch: Fetch,
    pub state: State,
    /// Whether it has been sent all that there is.
    pub current: bool,
    /// At most how many changes a collection's client lacks, once it has read the collection to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behind: Option<u64>,
}

impl ClientHealth {
    /// `published` is `None` for a collection.
    pub(super) fn read(
        fetch: Fetch,
        published: Option<&Published>,
        store: &Reader<'_>,
        now: Time,
    ) -> Result<Self> {
        let evidence = Evidence::good("fetched it", fetch.last);
        let evidence = match fetch.interval() {
            Some(interval) => {
                evidence.lasting((interval * FETCHES_THAT_MAY_BE_MISSED).max(HOUR), State::Silent)
            }
            None => evidence.lasting(HOUR, State::Unconfirmed),
        };
        let behind = fetch.seq.map(|seq| store.journal().lag(seq)).transpose()?.map(|lag| lag.changes);
        let current = published.map_or(behind == Some(0), |published| fetch.last >= published.time);
        let state = match evidence.state(now) {
            State::Ok if !current => State::Behind,
            state => state,
        };
        Ok(Self { fetch, state, current, behind })
    }

    /// Says what the client has.
    pub fn summary(&self) -> String {
        match self.behind {
            _ if self.current => "up to date".into(),
            Some(changes) => format!("up to {} behind", count(changes, "change")),
            None => "not the latest version".into(),
        }
    }
}
