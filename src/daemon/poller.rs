//! Polls one source whenever the plan says so.

use std::time::Duration;

use anyhow::Result;

use super::Engine;
use crate::api::Meter;
use crate::config::Config;
use crate::model::Time;
use crate::schedule::{Priority, Slot};
use crate::source::{self, Outcome, Settings};
use crate::store::SourceStatus;
use crate::sys::atomic::FileStamp;

pub struct Poller {
    engine: Engine,
    name: String,
    settings: Settings,
    /// The key that a stalled source last tried, once this process has tried.
    tried_key: Option<Option<String>>,
    warned: Option<String>,
    /// A local file as it was when last polled, and when last looked at.
    polled_input: Option<FileStamp>,
    seen_input: Option<FileStamp>,
}

struct Turn {
    status: SourceStatus,
    now: Time,
    at: Time,
    priority: Priority,
}

impl Poller {
    pub fn new(engine: &Engine, name: &str) -> Result<Self> {
        let settings = Config::named(&engine.config.sources, "source", name)?.clone();
        Ok(Self {
            engine: engine.clone(),
            name: name.into(),
            settings,
            tried_key: None,
            warned: None,
            polled_input: None,
            seen_input: None,
        })
    }

    /// Polls if it is time. Returns how long there is to wait, which is nothing after a poll.
    pub async fn tick(&mut self) -> Result<Duration> {
        let Turn { status, now, at, priority } = self.turn().await?;
        let stalled = status.parked || status.waiting_until.is_some();
        let input = self.input().await;
        // A file that is the same at two looks is no longer being written.
        let edited = std::mem::replace(&mut self.seen_input, input) == input && input != self.polled_input;
        if at <= now || edited {
            self.poll(priority).await?;
        } else if stalled && self.tried_key != Some(self.key().await) {
            self.poll(if status.parked { Priority::Early } else { Priority::Due }).await?;
        } else {
            return Ok(at.since(now));
        }
        Ok(Duration::ZERO)
    }

    /// Polls now, if the credits allow.
    pub async fn poll_now(&mut self) -> Outcome {
        let polled = async {
            let Turn { status, now, at, priority } = self.turn().await?;
            self.poll(if at <= now {
                priority
            } else if status.waiting_until.is_some() {
                Priority::Due
            } else {
                Priority::Early
            })
            .await
        };
        let polled = polled.await.inspect_err(|error| tracing::error!(source = self.name, "{error:#}"));
        polled.unwrap_or_else(|error| Outcome::Failed { error: format!("{error:#}") })
    }

    async fn poll(&mut self, priority: Priority) -> Result<Outcome> {
        self.polled_input = self.input().await;
        self.tried_key = Some(self.key().await);
        let outcome =
            source::poll(&self.name, &self.settings, &self.engine.store, self.engine.api.as_ref(), priority)
                .await?;
        if let Some(api) = &self.engine.api {
            let warning =
                api.account_and_credits().await?.1.plan.slots.get(&self.name).and_then(Slot::warning);
            warning
                .iter()
                .filter(|_| warning != self.warned)
                .for_each(|warning| tracing::warn!(source = self.name, "{warning}"));
            self.warned = warning;
        }
        Ok(outcome)
    }

    async fn input(&self) -> Option<FileStamp> {
        tokio::fs::metadata(self.settings.plugin.input()?).await.ok().map(|file| FileStamp::of(&file))
    }

    async fn key(&self) -> Option<String> {
        self.engine.api.as_ref()?.key_digest().await.ok()
    }

    async fn turn(&self) -> Result<Turn> {
        let (name, meter) =
            (self.name.clone(), Meter::new(&self.engine.config.api_needs(), &self.engine.store));
        let (status, (_, credits)) = self
            .engine
            .store
            .read(move |store| Ok((store.source_status(&name)?, meter.credits(store)?)))
            .await?;
        let (at, priority) =
            source::next_poll(&self.settings, &status, credits.interval(&self.name), credits.now);
        Ok(Turn { status, now: credits.now, at, priority })
    }
}
