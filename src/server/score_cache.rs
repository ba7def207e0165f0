//! Keeps the costly part of the scorecard between scrapes of the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;

use super::ServerState;
use crate::inspect::{Compositions, Score, compare_sources, score_sources};

/// A comparison is kept for this many times as long as it took, so that scrapes use at most 1% of a core.
const KEPT_FOR_COST: u32 = 100;
/// A comparison that is quicker than this is made again after every change.
const NEGLIGIBLE_COST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct ScoreCache(Mutex<Option<Comparison>>);

#[derive(Clone)]
struct Comparison {
    compositions: Arc<Compositions>,
    /// The journal's head, and the revision of the entries on trial.
    revision: (u64, u64),
    kept_until: Instant,
}

impl ScoreCache {
    pub async fn scores(&self, state: &ServerState) -> Result<BTreeMap<String, Score>> {
        let mut cached = self.0.lock().await;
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
        Ok(scores)
    }
}
