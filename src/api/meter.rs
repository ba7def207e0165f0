//! Counts credits. The meter admits each call before it is sent, and records the actual cost from the reply.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use reqwest::header::HeaderMap;

use super::{Error, Result};
use crate::fetch;
use crate::model::{DAY, MINUTE, Time};
use crate::schedule::{
    Account, CreditBudget, DailyLimit, Demand, Endpoint, Limits, Plan, Priority, RESET_MARGIN, TOLERATED_SKEW,
};
use crate::store::{Ledger, LedgerHandle, LedgerWriter};
use crate::sys::clock::Clock;

/// A call sleeps through a pause of up to this length. A longer pause ends the poll.
const MAX_SLEEP: Duration = Duration::from_secs(90);
/// A call waits this much longer than the per-minute rate requires, because the server's time is only an estimate.
const RATE_MARGIN: Duration = Duration::from_secs(2);

/// What the configured sources need from the key, and the config's limits on spending.
#[derive(Clone, Debug)]
pub struct Needs {
    pub limits: Limits,
    /// The demand of each source, by name.
    pub demands: Arc<BTreeMap<String, Demand>>,
    /// The scopes that a token must have. No scopes means that the token must have all of the key's scopes.
    pub scopes: Vec<&'static str>,
}

#[derive(Clone)]
pub struct Meter {
    pub ledger: LedgerHandle,
    pub clock: Clock,
    pub needs: Needs,
}

/// A call that has been admitted and entered in the ledger.
#[derive(Clone, Copy)]
pub struct LedgerEntry {
    id: i64,
    endpoint: Endpoint,
    expected_cost: u32,
}

enum Admission {
    Granted(LedgerEntry),
    /// A 429 or the per-minute rate delays the call.
    Paused {
        wait: Duration,
        until: Time,
    },
    Unaffordable {
        until: Time,
    },
}

/// Whether to assume that the server charged for a call, if the reply does not state the cost.
#[derive(Clone, Copy, PartialEq)]
pub enum Billing {
    Charged,
    Free,
}

/// The limit that a 429 is about.
#[derive(Clone, Copy, PartialEq)]
pub enum ExceededLimit {
    DailyCredits,
    Rate,
}

/// The key's balance, as far as one reply states it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Balance {
    pub daily_limit: Option<u32>,
    pub remaining: Option<u32>,
    pub resets_at: Option<Time>,
    pub pack_balance: Option<u32>,
}

impl Balance {
    /// Copies the stated parts to `account`. `in_flight` is the cost of calls that the balance may not include yet.
    pub fn apply(self, account: &mut Account, in_flight: u32) {
        if let Some(limit) = self.daily_limit {
            account.stated_limit = DailyLimit::Daily(limit);
        }
        if let Some(remaining) = self.remaining {
            account.remaining = Some(remaining.saturating_sub(in_flight));
        }
        if let Some(pack_balance) = self.pack_balance {
            account.pack_balance = Some(pack_balance);
        }
        // A reset in the past is ignored, because it would start a new day at once and discard the balance.
        if let Some(reset) = self.resets_at
            && account.resets_at.is_none_or(|known_reset| reset > known_reset - DAY)
        {
            account.resets_at = Some(reset);
        }
    }
}

/// What a reply's headers say about the server's time and the credits.
#[derive(Clone, Copy, Debug, Default)]
pub struct CreditHeaders {
    pub date: Option<Time>,
    cost: Option<u32>,
    balance: Balance,
}

impl CreditHeaders {
    pub fn parse(headers: &HeaderMap) -> Self {
        // A cached reply carries an old balance.
        if fetch::is_cached(headers) {
            return Self::default();
        }
        let number = |name| headers.get(name)?.to_str().ok()?.trim().parse::<u32>().ok();
        Self {
            date: fetch::server_date(headers),
            cost: number("x-request-cost"),
            balance: Balance {
                daily_limit: number("x-ratelimit-limit"),
                remaining: number("x-ratelimit-remaining"),
                resets_at: number("x-ratelimit-reset").map(|seconds| Time::from_seconds(seconds.into())),
                pack_balance: number("x-credits-balance"),
            },
        }
    }
}

impl Needs {
    /// Returns what is known about the key, and the credits when this machine's clock says `local_now`.
    pub fn credits(&self, ledger: &Ledger<'_>, local_now: Time) -> anyhow::Result<(Account, CreditBudget)> {
        let mut account = ledger.account()?;
        let now = account.server_time(local_now);
        account.start_new_day_if_due(now);
        let spent = ledger.spent_since(account.last_reset(now))?;
        let credits = CreditBudget {
            plan: Plan::new(&self.demands, &account, self.limits),
            available: account.available(self.limits, spent),
            spent,
            now,
            reset: account.next_reset(now),
        };
        Ok((account, credits))
    }
}

impl Meter {
    /// Enters a call in the ledger, sleeping first if the per-minute rate requires that.
    /// This fails with [`Error::Waiting`] if the call cannot be afforded or the pause is long.
    pub async fn admit(&self, endpoint: Endpoint, priority: Priority) -> Result<LedgerEntry> {
        loop {
            let meter = self.clone();
            match self.ledger.write(move |ledger| meter.try_admit(ledger, endpoint, priority)).await? {
                Admission::Granted(entry) => return Ok(entry),
                Admission::Paused { wait, .. } if wait <= MAX_SLEEP => self.clock.sleep(wait).await,
                Admission::Paused { until, .. } | Admission::Unaffordable { until } => {
                    return Err(Error::Waiting { until });
                }
            }
        }
    }

    fn try_admit(
        &self,
        ledger: &LedgerWriter<'_>,
        endpoint: Endpoint,
        priority: Priority,
    ) -> anyhow::Result<Admission> {
        let (mut account, credits) = self.needs.credits(ledger, self.clock.now())?;
        let now = credits.now;
        let cost = account.cost(endpoint);

        // No pause is ever set this far ahead, so the clock must have gone back since.
        if account.paused_until.is_some_and(|until| until > now + DAY * 2) {
            account.paused_until = None;
        }
        let rate_allows_at = next_call_within_rate(ledger, &account, now)?;
        if let Some(until) = account.paused_until.max(rate_allows_at)
            && until > now
        {
            return Ok(Admission::Paused { wait: until.since(now), until });
        }
        if cost > credits.spendable(priority) {
            return Ok(Admission::Unaffordable { until: credits.affordable_at(priority, cost) });
        }

        account.charge(cost, credits.spent);
        ledger.set_account(&account)?;
        let id = ledger.enter_call(now, cost)?;
        Ok(Admission::Granted(LedgerEntry { id, endpoint, expected_cost: cost }))
    }

    /// Records a call's actual cost and the balance in its reply. Returns the cost.
    pub async fn settle(&self, entry: LedgerEntry, headers: CreditHeaders, billing: Billing) -> Result<u32> {
        let local_time = self.clock.now();
        let cost = self.ledger.write(move |ledger| {
            let mut account = ledger.account()?;
            if let Some(date) = headers.date {
                learn_time_and_warn(&mut account, date, local_time);
            }
            let now = account.server_time(local_time);
            account.start_new_day_if_due(now);

            let is_charged = billing == Billing::Charged;
            let assumed_cost = if is_charged { entry.expected_cost } else { 0 };
            let cost = headers.cost.unwrap_or(assumed_cost);
            if is_charged && headers.cost.is_some() && cost > 0 && entry.endpoint.cost > 0 {
                account.seen_costs.insert(entry.endpoint.path.into(), cost);
            }
            // Admission deducted the expected cost, which the actual cost now replaces.
            if let Some(remaining) = &mut account.remaining {
                *remaining = remaining.saturating_add(entry.expected_cost).saturating_sub(cost);
            }
            headers.balance.apply(&mut account, ledger.cost_in_flight(entry.id, now)?);

            ledger.set_account(&account)?;
            ledger.settle_call(entry.id, now, cost)?;
            Ok(cost)
        });
        Ok(cost.await?)
    }

    /// Changes the stored account. The second argument of `update` is the server's time.
    pub async fn update_account(
        &self,
        update: impl FnOnce(&mut Account, Time) + Send + 'static,
    ) -> Result<()> {
        let local_time = self.clock.now();
        let written = self.ledger.write(move |ledger| {
            let before = ledger.account()?;
            let mut account = before.clone();
            update(&mut account, before.server_time(local_time));
            if account == before { Ok(()) } else { ledger.set_account(&account) }
        });
        Ok(written.await?)
    }

    /// Corrects the estimate of the server's time from a reply's `Date`.
    pub async fn learn_time(&self, date: Time) -> Result<()> {
        let local_time = self.clock.now();
        self.update_account(move |account, _| learn_time_and_warn(account, date, local_time)).await
    }

    /// Pauses all calls after a 429. The pause is stored, so it survives a restart.
    pub async fn pause(&self, wait: Option<Duration>, limit: ExceededLimit) -> Result<()> {
        self.update_account(move |account, now| {
            let until = match (wait, limit) {
                (Some(wait), _) => now + wait.min(DAY),
                (None, ExceededLimit::DailyCredits) => account.next_reset(now),
                (None, ExceededLimit::Rate) => now + MINUTE,
            };
            account.paused_until = Some(until);
            if limit == ExceededLimit::DailyCredits {
                account.remaining = Some(0);
                if account.pack_balance.is_some() {
                    account.pack_balance = Some(0);
                }
                account.resets_at = Some(until - RESET_MARGIN);
            }
        })
        .await
    }

    /// Returns the cost of the other calls that the balance in the reply to `entry` may not include.
    pub async fn cost_in_flight(&self, entry: LedgerEntry) -> Result<u32> {
        let local_time = self.clock.now();
        let cost = self.ledger.read(move |ledger| {
            let now = ledger.account()?.server_time(local_time);
            ledger.cost_in_flight(entry.id, now)
        });
        Ok(cost.await?)
    }
}

/// Returns the time from which the per-minute rate allows another call, or `None` if the rate sets no bound.
fn next_call_within_rate(ledger: &Ledger<'_>, account: &Account, now: Time) -> anyhow::Result<Option<Time>> {
    let Some(rate) = account.rate() else { return Ok(None) };
    // One call a minute is left for any other user of the key.
    let oldest_counted = ledger.nth_latest_call(rate.saturating_sub(1), now)?;
    Ok(oldest_counted.map(|time| time + MINUTE + RATE_MARGIN))
}

fn learn_time_and_warn(account: &mut Account, date: Time, local_time: Time) {
    let correction = account.learn_time(date, local_time);
    if correction > TOLERATED_SKEW
        && let Some(warning) = account.clock_warning()
    {
        tracing::warn!("{warning}");
    }
}
