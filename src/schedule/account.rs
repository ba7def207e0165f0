//! What is known about the key. The service may leave any of it unsaid.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{DAY, Time, human};

const FREE_CREDITS: u32 = 100;
const FREE_RATE: u32 = 30;
const FREE_LOOKBACK_DAYS: u32 = 7;
/// Our idea of the server's clock may be a little ahead, and a call just before the reset would be paid from a pack.
const RESET_MARGIN: Duration = Duration::from_secs(5);
pub const TOLERATED_SKEW: Duration = Duration::from_secs(300);

/// A path of the API, with `{}` for its argument, and what the specification says that it costs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Endpoint {
    pub path: &'static str,
    pub cost: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DailyLimit {
    #[default]
    Unknown,
    Unlimited,
    Daily(u32),
}

/// How much of the key the user lets us spend.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub share: f64,
    pub daily_credits: Option<u32>,
    pub pack_credits: u32,
}

impl Limits {
    pub const NONE: Self = Self { share: 1.0, daily_credits: None, pack_credits: 0 };
}

/// Its times are the server's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// Tells one key from the next without revealing it.
    pub key_digest: String,
    pub tier: Option<String>,
    pub per_minute: Option<u32>,
    pub scopes: Option<Vec<String>>,
    pub lookback_days: Option<u32>,
    pub budget: DailyLimit,
    pub remaining: Option<u32>,
    pub resets_at: Option<Time>,
    pub pack_balance: Option<u32>,
    pub pack_spent: u32,
    /// From `/me`, under names that are not documented.
    pub listed_costs: BTreeMap<String, u32>,
    /// From replies, by path.
    pub seen_costs: BTreeMap<String, u32>,
    /// Set by a 429.
    pub paused_until: Option<Time>,
    /// The server's clock minus ours.
    pub skew_micros: i64,
    /// The last reply's `Date`.
    pub dated: Option<Time>,
    pub refreshed_at: Option<Time>,
    /// The query parameters that `/openapi.json` shows beyond the specification, by path.
    pub extras: BTreeMap<String, Vec<String>>,
    pub extras_at: Option<Time>,
}

impl Account {
    pub fn server_time(&self, local: Time) -> Time {
        Time::from_micros(local.micros().saturating_add(self.skew_micros))
    }

    /// Follows a reply's `Date`, which has whole seconds and took time to arrive.
    /// Returns how far our idea of the server's time was out.
    pub fn learn_time(&mut self, date: Time, local: Time) -> Duration {
        let error = Duration::from_micros(self.server_time(local).micros().abs_diff(date.micros()));
        if error > Duration::from_secs(2) {
            self.skew_micros = date.micros() - local.micros();
        }
        self.dated = Some(date);
        error
    }

    /// The time to judge what is old by. A clock that has jumped ahead must not delete what is still young.
    pub fn confirmed(&self, time: Time) -> Time {
        self.dated.map_or(time, |dated| time.min(dated + DAY * 2))
    }

    /// What is wrong with this machine's clock, if anything.
    pub fn clock_warning(&self) -> Option<String> {
        let skew = Duration::from_micros(self.skew_micros.unsigned_abs());
        let way = if self.skew_micros < 0 { "ahead of" } else { "behind" };
        (skew > TOLERATED_SKEW).then(|| {
            format!("this machine's clock is {} {way} the service's; polls go by the service's, but events bear this one's time", human(skew))
        })
    }

    fn is_free(&self) -> bool {
        self.tier.as_deref().is_some_and(|tier| tier.eq_ignore_ascii_case("free"))
    }

    pub fn budget(&self) -> DailyLimit {
        if self.budget == DailyLimit::Unknown && self.is_free() {
            DailyLimit::Daily(FREE_CREDITS)
        } else {
            self.budget
        }
    }

    /// The calls allowed in a minute, if that is known or can be told from the tier.
    pub fn rate(&self) -> Option<u32> {
        self.per_minute.or(self.is_free().then_some(FREE_RATE))
    }

    /// How far back the key can see, if it is limited.
    pub fn lookback(&self) -> Option<Duration> {
        self.lookback_days.or(self.is_free().then_some(FREE_LOOKBACK_DAYS)).map(|days| DAY * days)
    }

    pub fn cost(&self, endpoint: Endpoint) -> u32 {
        let letters = |name: &str| name.replace(|c: char| !c.is_ascii_alphabetic(), "").replace('s', "");
        let listed = |wanted: &str| {
            self.listed_costs.iter().find(|(name, _)| letters(name) == letters(wanted)).map(|(_, cost)| cost)
        };
        let default = || listed("default").filter(|_| endpoint.cost == 1);
        *self
            .seen_costs
            .get(endpoint.path)
            .or_else(|| listed(endpoint.path))
            .or_else(default)
            .unwrap_or(&endpoint.cost)
    }

    pub fn offers(&self, endpoint: Endpoint, parameter: &str) -> bool {
        self.extras.get(endpoint.path).is_some_and(|names| names.iter().any(|name| name == parameter))
    }

    pub fn next_reset(&self, now: Time) -> Time {
        let known = self
            .resets_at
            .map(|reset| reset + RESET_MARGIN)
            .filter(|reset| *reset > now && *reset <= now + DAY * 2);
        known.unwrap_or_else(|| (now - RESET_MARGIN).floor(DAY) + DAY + RESET_MARGIN)
    }

    /// When the current day's credits were granted.
    pub fn last_reset(&self, now: Time) -> Time {
        (self.next_reset(now) - DAY - RESET_MARGIN).min(now)
    }

    /// Starts a new day if the reset has passed.
    pub fn roll(&mut self, now: Time) {
        let reset = self.next_reset(now) - RESET_MARGIN;
        if self.resets_at != Some(reset) {
            (self.resets_at, self.remaining, self.pack_spent) = (Some(reset), None, 0);
        }
    }

    /// Takes a call's cost off the balance, from a pack if the day's credits do not cover it.
    pub fn charge(&mut self, cost: u32, spent_today: u32) {
        match self.remaining_today(spent_today) {
            Some(remaining) if remaining < cost => {
                self.pack_spent += cost;
                self.pack_balance = self.pack_balance.map(|balance| balance.saturating_sub(cost));
            }
            _ => self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(cost)),
        }
    }

    /// What is left of the key's own daily credits, if it has a budget.
    pub fn remaining_today(&self, spent_today: u32) -> Option<u32> {
        match self.budget() {
            DailyLimit::Daily(limit) => Some(self.remaining.unwrap_or(limit.saturating_sub(spent_today))),
            DailyLimit::Unknown => self.remaining,
            DailyLimit::Unlimited => None,
        }
    }

    /// The most that we may spend in a day.
    pub fn allowance(&self, limits: Limits) -> DailyLimit {
        let pack = self.pack_room(limits) + self.pack_spent;
        match (self.budget(), limits.daily_credits) {
            (DailyLimit::Daily(limit), cap) => {
                let share = (f64::from(limit) * limits.share) as u32;
                DailyLimit::Daily(share.saturating_add(pack).min(cap.unwrap_or(u32::MAX)))
            }
            (_, Some(cap)) => DailyLimit::Daily(cap),
            (budget, None) => budget,
        }
    }

    /// What we may still spend before the reset, if there is any limit.
    pub fn available(&self, limits: Limits, spent_today: u32) -> Option<u32> {
        let ours = match self.allowance(limits) {
            DailyLimit::Daily(allowance) => Some(allowance.saturating_sub(spent_today)),
            _ => None,
        };
        // A call that the day's credits do not wholly cover is paid wholly from a pack.
        let keys = self.remaining_today(spent_today).map(|remaining| match self.pack_room(limits) {
            pack @ 10.. => remaining.saturating_add(pack),
            pack => remaining.max(pack),
        });
        ours.into_iter().chain(keys).min()
    }

    fn pack_room(&self, limits: Limits) -> u32 {
        limits.pack_credits.saturating_sub(self.pack_spent).min(self.pack_balance.unwrap_or(0))
    }

    /// The budget to plan for when the service has not told us one.
    pub(super) const CAUTIOUS_BUDGET: u32 = FREE_CREDITS;
}
