//! Admits each call to the budget before it is made, and learns from its reply afterwards.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;

use super::{Error, Result};
use crate::model::{DAY, MINUTE, Time};
use crate::schedule::{
    Account, CreditBudget, DailyLimit, Demand, Endpoint, Limits, Plan, Priority, TOLERATED_SKEW,
};
use crate::store::{Reader, Store};

/// A pause up to this long is sat out; a longer one ends the poll.
const LONGEST_SLEEP: Duration = Duration::from_secs(90);

/// What the configured sources need of the key, and the limits that the config sets on spending.
#[derive(Clone, Debug)]
pub struct Needs {
    pub limits: Limits,
    pub demands: Arc<BTreeMap<String, Demand>>,
    /// The scopes that a token must have. It is empty if a token must have all of the key's.
    pub scopes: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Meter {
    pub store: Store,
    limits: Limits,
    demands: Arc<BTreeMap<String, Demand>>,
}

/// A call that has been entered in the ledger.
#[derive(Clone, Copy)]
pub struct Ticket {
    id: i64,
    endpoint: Endpoint,
    cost: u32,
}

enum Admission {
    Granted(Ticket),
    Paused(Duration, Time),
    Unaffordable(Time),
}

/// What a reply's headers say about the day's credits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub date: Option<Time>,
    pub cost: Option<u32>,
    pub limit: Option<u32>,
    pub remaining: Option<u32>,
    pub resets_at: Option<Time>,
    pub pack_balance: Option<u32>,
}

impl Reading {
    pub fn of(headers: &HeaderMap) -> Self {
        let text = |name| Some(headers.get(name)?.to_str().ok()?.trim());
        let number = |name| text(name)?.parse::<u32>().ok();
        // A cached reply carries the date and the balance of another time.
        if number("age").is_some_and(|age| age > 0) {
            return Self::default();
        }
        Self {
            date: text("date").and_then(Time::from_http_date),
            cost: number("x-request-cost"),
            limit: number("x-ratelimit-limit"),
            remaining: number("x-ratelimit-remaining"),
            resets_at: number("x-ratelimit-reset").map(|seconds| Time::from_seconds(seconds.into())),
            pack_balance: number("x-credits-balance"),
        }
    }
}

impl Meter {
    pub fn new(needs: &Needs, store: &Store) -> Self {
        Self { store: store.clone(), limits: needs.limits, demands: needs.demands.clone() }
    }

    pub fn credits(&self, store: &Reader<'_>) -> anyhow::Result<(Account, CreditBudget)> {
        let mut account = store.account()?;
        let now = account.server_time(self.store.clock().now());
        account.roll(now);
        let spent = store.spent_since(account.last_reset(now))?;
        let plan = Plan::new(&self.demands, &account, self.limits);
        let credits = CreditBudget {
            plan,
            available: account.available(self.limits, spent),
            spent,
            now,
            reset: account.next_reset(now),
        };
        Ok((account, credits))
    }

    /// Waits for the minute rate, and fails with [`Error::Waiting`] if the call cannot be afforded.
    pub async fn admit(&self, endpoint: Endpoint, priority: Priority) -> Result<Ticket> {
        loop {
            let meter = self.clone();
            let admission = self.store.write(move |tx| {
                let (mut account, credits) = meter.credits(tx)?;
                let (cost, now) = (account.cost(endpoint), credits.now);
                // One call a minute is left for whoever else uses the key.
                let oldest = account
                    .rate()
                    .map(|rate| tx.nth_latest_call(rate.saturating_sub(1), now))
                    .transpose()?
                    .flatten();
                let by_rate = oldest.map(|time| time + MINUTE + Duration::from_secs(2));
                // No pause is set for this long, so the clock has gone back since.
                account.paused_until.take_if(|until| *until > now + DAY * 2);
                if let Some(until) = account.paused_until.max(by_rate).filter(|until| *until > now) {
                    return Ok(Admission::Paused(until.since(now), until));
                }
                if cost > credits.spendable(priority) {
                    return Ok(Admission::Unaffordable(credits.affordable_at(priority, cost)));
                }
                account.charge(cost, credits.spent);
                tx.set_account(&account)?;
                Ok(Admission::Granted(Ticket { id: tx.enter_call(now, cost)?, endpoint, cost }))
            });
            match admission.await? {
                Admission::Granted(ticket) => return Ok(ticket),
                Admission::Paused(wait, _) if wait <= LONGEST_SLEEP => self.store.clock().sleep(wait).await,
                Admission::Paused(_, until) | Admission::Unaffordable(until) => {
                    return Err(Error::Waiting { until });
                }
            }
        }
    }

    /// Records what a call cost and what its reply showed. `charged` says whether to assume that it cost anything.
    pub async fn settle(&self, ticket: Ticket, reading: Reading, charged: bool) -> Result<u32> {
        let local = self.store.clock().now();
        let settled = self.store.write(move |tx| {
            let mut account = tx.account()?;
            reading.date.inspect(|date| learn_time(&mut account, *date, local));
            let now = account.server_time(local);
            account.roll(now);
            let cost = reading.cost.unwrap_or(if charged { ticket.cost } else { 0 });
            if charged && cost > 0 && ticket.endpoint.cost > 0 && reading.cost.is_some() {
                account.seen_costs.insert(ticket.endpoint.path.into(), cost);
            }
            account.remaining =
                account.remaining.map(|remaining| remaining.saturating_add(ticket.cost).saturating_sub(cost));
            learn_balance(&mut account, reading, tx.cost_in_flight(ticket.id, now)?);
            tx.set_account(&account)?;
            tx.settle_call(ticket.id, now, cost)?;
            Ok(cost)
        });
        Ok(settled.await?)
    }

    /// Changes what is known about the key. `learn` gets the server's time too.
    pub async fn learn(&self, learn: impl FnOnce(&mut Account, Time) + Send + 'static) -> Result<()> {
        let local = self.store.clock().now();
        let learnt = self.store.write(move |tx| {
            let before = tx.account()?;
            let mut account = before.clone();
            learn(&mut account, before.server_time(local));
            if account == before { Ok(()) } else { tx.set_account(&account) }
        });
        Ok(learnt.await?)
    }

    pub async fn learn_time(&self, date: Time) -> Result<()> {
        let local = self.store.clock().now();
        self.learn(move |account, _| learn_time(account, date, local)).await
    }

    /// Honours a 429, across restarts too.
    pub async fn pause(&self, wait: Option<Duration>, daily: bool) -> Result<()> {
        self.learn(move |account, now| {
            let default = if daily { account.next_reset(now) } else { now + MINUTE };
            account.paused_until = Some(wait.map_or(default, |wait| now + wait.min(DAY)));
            if daily {
                (account.remaining, account.pack_balance) = (Some(0), account.pack_balance.map(|_| 0));
                account.resets_at = account.paused_until.map(|until| until - Duration::from_secs(5));
            }
        })
        .await
    }

    pub async fn in_flight(&self, ticket: Ticket) -> Result<u32> {
        let local = self.store.clock().now();
        Ok(self
            .store
            .read(move |store| store.cost_in_flight(ticket.id, store.account()?.server_time(local)))
            .await?)
    }
}

fn learn_time(account: &mut Account, date: Time, local: Time) {
    if account.learn_time(date, local) > TOLERATED_SKEW {
        account.clock_warning().inspect(|warning| tracing::warn!("{warning}"));
    }
}

pub fn learn_balance(account: &mut Account, reading: Reading, in_flight: u32) {
    if let Some(limit) = reading.limit {
        account.budget = DailyLimit::Daily(limit);
    }
    account.remaining =
        reading.remaining.map(|remaining| remaining.saturating_sub(in_flight)).or(account.remaining);
    account.pack_balance = reading.pack_balance.or(account.pack_balance);
    // A reset in the past would start a new day at once, and with it forget the balance.
    let day_began = account.resets_at.map(|reset| reset - DAY);
    account.resets_at = reading.resets_at.filter(|reset| Some(*reset) > day_began).or(account.resets_at);
}
