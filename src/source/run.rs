//! A run is one poll or one backfill of one source. It collects what has been found, and commits it to the store.

use std::sync::Arc;

use anyhow::Context as _;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Context;
use super::backfill::Progress;
use crate::api::{self, Api, Request};
use crate::model::{Backlog, ChangeCounts, Gap, GapReason, Range, Record, RejectedRow, Time};
use crate::parse::{self, Envelope, Row, RowError};
use crate::policy::guard::SharedRules;
use crate::protect::SharedProtection;
use crate::schedule::{Account, Priority};
use crate::store::{Arrival, SourceHandle, SourceWriter};
use crate::sys::blocking;
use crate::sys::clock::Clock;

pub struct Run {
    pub name: String,
    pub store: SourceHandle,
    pub clock: Clock,
    pub protection: SharedProtection,
    pub guard: SharedRules,
    pub api: Option<Api>,
    /// The priority of the calls that every poll makes.
    pub priority: Priority,
    /// The managed customer whose records these are.
    pub customer: Option<u64>,
    pub counts: ChangeCounts,
    pub rejected: u64,
    pub newest: Option<Time>,
    /// This is set once the source has worked out what it has left to fetch.
    pub backlog: Option<Vec<Backlog>>,
    /// This is set in a backfill, whose state is kept apart from the cursor.
    pub(super) backfill: Option<Progress>,
    /// This is told what fraction of a backfill is done, and how many events there have been.
    pub(super) on_progress: Arc<dyn Fn(f64, ChangeCounts) + Send + Sync>,
    /// The next commit stores these samples of rejected rows, and these gaps.
    samples: Vec<RejectedRow>,
    gaps: Vec<Gap>,
}

#[derive(Debug, thiserror::Error)]
#[error("the source is paused; see `iocsync status`")]
pub struct Paused;

pub struct Page {
    pub records: Vec<Record>,
    pub envelope: Envelope,
}

impl Run {
    pub fn new(context: &Context, priority: Priority) -> Self {
        Self {
            name: context.name.clone(),
            store: context.store.clone(),
            clock: context.clock.clone(),
            protection: context.protection.clone(),
            guard: context.guard.clone(),
            api: context.api.as_ref().map(Api::for_one_poll),
            priority,
            customer: None,
            counts: ChangeCounts::default(),
            rejected: 0,
            newest: None,
            backlog: None,
            backfill: None,
            on_progress: Arc::new(|_, _| {}),
            samples: Vec::new(),
            gaps: Vec::new(),
        }
    }

    pub fn api(&self) -> anyhow::Result<&Api> {
        self.api.as_ref().context("this source needs an `[api]` table")
    }

    /// Returns what is known about the key, and the server's time.
    pub async fn account(&self) -> anyhow::Result<(Account, Time)> {
        match &self.api {
            Some(api) => {
                let (account, credits) = api.account_and_credits().await?;
                Ok((account, api.checked_server_time(credits.now)))
            }
            None => Ok((Account::default(), self.clock.now())),
        }
    }

    /// Returns the state that the last [`Self::commit`] left: the cursor, or a backfill's progress.
    pub async fn state<T: DeserializeOwned + Send + 'static>(&self) -> anyhow::Result<Option<T>> {
        match &self.backfill {
            Some(progress) => {
                Ok(progress.state.as_ref().map(|state| serde_json::from_str(state.get())).transpose()?)
            }
            None => {
                let name = self.name.clone();
                self.store.read(move |store| store.source(&name).cursor()).await
            }
        }
    }

    /// Fetches one page, whose rows lie under one of `fields`.
    pub async fn page(
        &mut self,
        request: &Request,
        fields: &'static [&'static str],
        read: impl Fn(Row<'_>) -> Result<Record, RowError> + Send + 'static,
    ) -> api::Result<Page> {
        let reply = self.api()?.call(request).await?;
        self.read_page(reply.body, &request.path, fields, read).await
    }

    pub async fn read_page(
        &mut self,
        body: crate::fetch::Body,
        origin: &str,
        fields: &'static [&'static str],
        read: impl Fn(Row<'_>) -> Result<Record, RowError> + Send + 'static,
    ) -> api::Result<Page> {
        let page = blocking(move || {
            let mut records = Vec::new();
            let envelope = parse::read_rows(&body.document()?[..], fields, |row| {
                match read(row) {
                    Ok(record) => records.push(record),
                    Err(error) => return Ok(Some(error)),
                }
                Ok(None)
            })?;
            anyhow::Ok(Page { records, envelope })
        });
        let mut page = page.await.with_context(|| bad_reply(origin))?;
        self.note(&mut page.envelope, page.records.iter().filter_map(Record::date).max()).await?;
        Ok(page)
    }

    /// Notes what a reply showed about its rows and the key.
    pub async fn note(&mut self, envelope: &mut Envelope, newest: Option<Time>) -> api::Result<()> {
        self.rejected += envelope.rows.skipped();
        self.samples.append(&mut envelope.rows.samples);
        self.newest = self.newest.max(newest);
        match &self.api {
            Some(api) => api.learn_tier(envelope).await,
            None => Ok(()),
        }
    }

    /// Records a gap with the next commit.
    pub fn gap(&mut self, gap: Gap) {
        self.gaps.push(gap);
    }

    pub fn report_progress(&self, fraction: f64) {
        (self.on_progress)(fraction, self.counts);
    }

    /// Stores records together with the state that covers them.
    pub async fn store_records(
        &mut self,
        state: &impl Serialize,
        records: Vec<(Record, Arrival)>,
    ) -> anyhow::Result<()> {
        let state = serde_json::value::to_raw_value(state)?;
        let customer = self.customer;
        let committed = self.commit(move |source| {
            for (record, arrival) in records {
                source.store_report(customer, record, arrival)?;
            }
            Ok(state)
        });
        committed.await
    }

    /// Stores the reply of an endpoint that has no pages. If it was `cut` at the endpoint's limit, that is one gap, however
    /// many polls it lasts.
    pub async fn store_unpaged(&mut self, records: Vec<Record>, cut: bool) -> anyhow::Result<()> {
        let (_, now) = self.account().await?;
        if cut && self.state::<bool>().await? != Some(true) {
            self.gap(Gap { range: Range::new(now, now), reason: GapReason::Capped, rows: None });
        }
        self.store_records(&cut, records.into_iter().map(|record| (record, Arrival::Listed)).collect()).await
    }

    /// Does `work` and stores the state that it returns, in one transaction.
    pub async fn commit<S: Serialize>(
        &mut self,
        work: impl FnOnce(&SourceWriter<'_>) -> anyhow::Result<S> + Send + 'static,
    ) -> anyhow::Result<()> {
        let mut backfill = self.backfill.clone();
        let samples = std::mem::take(&mut self.samples);
        let gaps = std::mem::take(&mut self.gaps);
        let committed = self.store.write(self.clock.now(), move |source| {
            // The operator may have paused the source, or rolled it back, while this poll was on its way.
            anyhow::ensure!(!source.reader().control()?.is_stopped(), Paused);
            let state = serde_json::value::to_raw_value(&work(source)?)?;
            source.keep_rejects(&samples)?;
            if let Some(progress) = &mut backfill {
                progress.state = Some(state);
                progress.out_of_reach.extend(gaps);
                progress.added += source.change_counts().added;
                source.set_backfill_progress(&progress.request, progress)?;
            } else {
                for gap in gaps {
                    source.record_gap(gap)?;
                }
                source.set_cursor(&state)?;
            }
            Ok((source.change_counts(), backfill))
        });
        let (counts, backfill) = committed.await?;
        self.counts += counts;
        self.backfill = backfill;
        Ok(())
    }
}

pub fn bad_reply(origin: &str) -> String {
    format!("bad reply from {origin}, so nothing was changed")
}

/// Turns a lack of credits into `None`, for work that can wait.
pub fn if_affordable<T>(result: api::Result<T>) -> api::Result<Option<T>> {
    match result {
        Err(api::Error::Waiting { .. }) => Ok(None),
        other => other.map(Some),
    }
}
