//! Keeps the comparison of the sources between requests, since it reads every indicator.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;

use super::ServerState;
use crate::inspect::{Compositions, Score, compare_sources, score_sources};
use crate::model::Time;
use crate::store::Reader;
use crate::sys::shared::Shared;

/// A comparison is kept for this many times as long as it took, so that scrapes use at most 1% of a core.
const KEPT_FOR_COST: u32 = 100;
/// A comparison that is quicker than this is made again after every change.
const NEGLIGIBLE_COST: Duration = Duration::from_millis(30);

#[derive(Default)]
pub struct ScoreCache {
    latest: Shared<Option<Comparison>>,
    /// This is held while a comparison is made.
    turn: Mutex<()>,
}

#[derive(Clone)]
pub struct Comparison {
    pub compositions: Arc<Compositions>,
    pub time: Time,
    /// Whether no source has changed since.
    pub is_current: bool,
    revision: (u64, u64),
    kept_until: Instant,
}

fn revision_of(store: &Reader<'_>) -> Result<(u64, u64)> {
    Ok((store.revision()?, store.trial_revision()?))
}

impl ScoreCache {
    /// Waits for a new comparison, if one is due.
    pub async fn comparison(state: &ServerState) -> Result<Comparison> {
        let _turn = state.score_cache.turn.lock().await;
        match Self::last(state).await? {
            Some(last) if last.is_current || Instant::now() < last.kept_until => return Ok(last),
            _ => {}
        }
        let (setup, protection, time) = (state.setup.clone(), state.protection.current(), state.clock.now());
        let read = state.store.read(move |store| {
            let began = Instant::now();
            let compositions = Arc::new(compare_sources(&setup, store, &protection, time)?);
            let kept_until = began + began.elapsed().saturating_sub(NEGLIGIBLE_COST) * KEPT_FOR_COST;
            Ok(Comparison { compositions, time, is_current: true, revision: revision_of(store)?, kept_until })
        });
        let comparison = read.await?;
        state.score_cache.latest.replace(Arc::new(Some(comparison.clone())));
        Ok(comparison)
    }

    /// Returns a new comparison if it comes quickly, and otherwise the last one, while the work goes on.
    pub async fn quick_comparison(state: &Arc<ServerState>) -> Result<Option<Comparison>> {
        let shared = state.clone();
        let work = tokio::spawn(async move {
            Self::comparison(&shared)
                .await
                .inspect_err(|error| tracing::error!("cannot score the sources: {error:#}"))
        });
        let _ = tokio::time::timeout(NEGLIGIBLE_COST, work).await;
        Self::last(state).await
    }

    async fn last(state: &ServerState) -> Result<Option<Comparison>> {
        let revision = state.store.read(revision_of).await?;
        let last = Option::clone(&state.score_cache.latest.current());
        Ok(last.map(|last| Comparison { is_current: last.revision == revision, ..last }))
    }
}

impl Comparison {
    pub async fn scores(&self, state: &ServerState) -> Result<BTreeMap<String, Score>> {
        let (setup, compositions, now) = (state.setup.clone(), self.compositions.clone(), state.clock.now());
        state.store.read(move |store| score_sources(&setup, store, &compositions, now)).await
    }
}
