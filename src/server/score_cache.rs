//! Keeps the costly part of the scorecard between requests.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;

use super::ServerState;
use crate::inspect::{Compositions, Score, compare_sources, score_sources};
use crate::sys::shared::Shared;

/// A comparison is kept for this many times as long as it took, so that scrapes use at most 1% of a core.
const KEPT_FOR_COST: u32 = 100;
/// A comparison that is quicker than this is made again after every change.
const NEGLIGIBLE_COST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct ScoreCache {
    comparison: Mutex<Option<Comparison>>,
    latest: Shared<Option<Scores>>,
}

pub type Scores = Arc<BTreeMap<String, Score>>;

#[derive(Clone)]
struct Comparison {
    compositions: Arc<Compositions>,
    /// The journal's head, and the revision of the entries on trial.
    revision: (u64, u64),
    kept_until: Instant,
}

impl ScoreCache {
    pub async fn scores(&self, state: &ServerState) -> Result<Scores> {
        let mut cached = self.comparison.lock().await;
        let (last, setup, protection) = (cached.clone(), state.setup.clone(), state.protection.current());
        let now = state.clock.now();
        let read = state.store.read(move |store| {
            let revision = (store.journal().head()?, store.trial_revision()?);
            let began = Instant::now();
            let comparison = match last {
                Some(last) if last.revision == revision || began < last.kept_until => last,
                _ => {
                    let compositions = Arc::new(compare_sources(store, &protection, now)?);
                    let kept_for = began.elapsed().saturating_sub(NEGLIGIBLE_COST) * KEPT_FOR_COST;
                    Comparison { compositions, revision, kept_until: began + kept_for }
                }
            };
            Ok((score_sources(&setup, store, &comparison.compositions, now)?, comparison))
        });
        let (scores, comparison) = read.await?;
        *cached = Some(comparison);
        let scores = Arc::new(scores);
        self.latest.replace(Arc::new(Some(scores.clone())));
        Ok(scores)
    }

    /// Returns the current scores if they come quickly, and otherwise the last ones, while the work goes on.
    pub async fn recent_scores(state: &Arc<ServerState>) -> Option<Scores> {
        let shared = state.clone();
        let work = tokio::spawn(async move {
            shared
                .score_cache
                .scores(&shared)
                .await
                .inspect_err(|error| tracing::error!("cannot score the sources: {error:#}"))
        });
        let _ = tokio::time::timeout(NEGLIGIBLE_COST, work).await;
        Option::clone(&state.score_cache.latest.current())
    }
}
