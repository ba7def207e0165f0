//! Fetches history for one source, resumably. Its progress is kept apart from the cursor, which it never moves.

use std::sync::Arc;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{History, Run, Settings};
use crate::api::{self, Api};
use crate::model::{Gap, Range, Time};
use crate::schedule::{Account, Priority};
use crate::store::{ChangeCounts, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Progress {
    /// The range as the user wrote it, by which a repeated command finds its progress.
    pub request: String,
    /// What that meant the first time.
    pub range: Range,
    pub done: bool,
    pub added: u64,
    pub out_of_reach: Vec<Gap>,
    pub(super) state: Option<Box<RawValue>>,
}

/// The oldest time that a backfill can reach, and what sets that limit.
pub fn reach(history: &dyn History, account: &Account, now: Time) -> Option<(Time, &'static str)> {
    let limits = [(account.lookback(), "the key's plan"), (history.horizon(), "the endpoint")];
    limits.into_iter().filter_map(|(limit, by)| Some((now - limit?, by))).max_by_key(|(time, _)| *time)
}

pub struct Backfill<'a> {
    pub name: &'a str,
    pub settings: &'a Settings,
    pub store: &'a Store,
    pub api: &'a Api,
    pub request: &'a str,
    pub range: Range,
}

impl Backfill<'_> {
    pub async fn progress(&self) -> anyhow::Result<Progress> {
        let (name, request) = (self.name.to_owned(), self.request.to_owned());
        let stored = self.store.read(move |store| store.backfill_progress(&name, &request)).await?;
        let fresh = || Progress {
            request: self.request.into(),
            range: self.range,
            done: false,
            added: 0,
            out_of_reach: Vec::new(),
            state: None,
        };
        Ok(stored.unwrap_or_else(fresh))
    }

    /// Goes on until it is done, fails, or has no more credits.
    pub async fn advance(
        &self,
        on_progress: Arc<dyn Fn(f64, ChangeCounts) + Send + Sync>,
    ) -> api::Result<()> {
        let progress = self.progress().await?;
        if progress.done {
            return Ok(());
        }
        let history = self.settings.plugin.history().context("this source has no history to fetch")?;
        let mut run = Run::new(self.name, self.store, Some(self.api), Priority::Backfill);
        run.api()?.refresh().await?;
        let range = progress.range;
        (run.backfill, run.on_progress) = (Some(progress), on_progress);
        history.backfill(&mut run, range).await?;
        run.backfill = run.backfill.map(|progress| Progress { done: true, ..progress });
        Ok(run.commit(|_, _| Ok(())).await?)
    }
}
