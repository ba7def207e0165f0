//! Tracks what is known about the API key: its tier, limits and balance. The service may omit any of these.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{DAY, Time, format_duration};

/// The limits of the free tier, which apply if the service names that tier but not its limits.
pub(super) const FREE_DAILY_CREDITS: u32 = 100;
const FREE_CALLS_PER_MINUTE: u32 = 30;
const FREE_LOOKBACK_DAYS: u32 = 7;
/// A new day's credits are used only this long after the reset. The estimate of the server's time may be a little
/// ahead, and a call just before the reset would be paid from a credit pack.
pub const RESET_MARGIN: Duration = Duration::from_secs(5);
/// The operator is warned if the local clock differs from the server's by more than this.
pub const TOLERATED_SKEW: Duration = Duration::from_secs(300);
/// A `Date` header has whole seconds and takes time to arrive, so a difference up to this is noise.
const DATE_PRECISION: Duration = Duration::from_secs(2);
/// No call that a source makes is expected to cost more than this.
const MAX_CALL_COST: u32 = 10;

/// An API path, with `{}` for its argument, and its cost according to the specification.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Endpoint {
    pub path: &'static str,
    pub cost: u32,
}

/// A limit on the credits for one day.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DailyLimit {
    #[default]
    Unknown,
    Unlimited,
    Daily(u32),
}

/// The operator's limits on spending the key's credits.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The fraction of the key's daily credits that may be spent.
    pub share: f64,
    /// A cap on all spending in a day.
    pub daily_credits: Option<u32>,
    /// The credits that may be taken from purchased credit packs in a day.
    pub pack_credits: u32,
}

impl Limits {
    pub const NONE: Self = Self { share: 1.0, daily_credits: None, pack_credits: 0 };
}

/// What is known about the key. This is stored in the database. All times are by the server's clock.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    /// A short hash that tells keys apart without revealing them.
    pub key_digest: String,
    pub tier: Option<String>,
    #[serde(rename = "per_minute")]
    pub calls_per_minute: Option<u32>,
    pub scopes: Option<Vec<String>>,
    pub lookback_days: Option<u32>,
    /// The daily limit that the service has stated. [`Self::budget`] also takes the tier into account.
    #[serde(rename = "budget")]
    pub stated_limit: DailyLimit,
    /// The daily credits that are left, not counting credit packs.
    pub remaining: Option<u32>,
    pub resets_at: Option<Time>,
    pub pack_balance: Option<u32>,
    /// The credits taken from packs today.
    pub pack_spent: u32,
    /// The costs that `/me` states, under names that are not documented.
    pub listed_costs: BTreeMap<String, u32>,
    /// The costs that replies have stated, by path.
    pub seen_costs: BTreeMap<String, u32>,
    /// The end of the pause after a 429.
    pub paused_until: Option<Time>,
    /// The server's clock minus the local clock.
    pub skew_micros: i64,
    /// The `Date` of the latest reply.
    #[serde(rename = "dated")]
    pub last_reply_date: Option<Time>,
    /// The query parameters that `/openapi.json` shows but the specification does not, by path.
    #[serde(rename = "extras")]
    pub extra_parameters: BTreeMap<String, Vec<String>>,
    #[serde(rename = "extras_at")]
    pub openapi_read_at: Option<Time>,
}

impl Account {
    /// Returns a blank account for another key. Only what is known about the server's clock carries over.
    pub fn for_new_key(&self, key_digest: String) -> Self {
        Self {
            key_digest,
            skew_micros: self.skew_micros,
            last_reply_date: self.last_reply_date,
            ..Self::default()
        }
    }

    /// Converts a time on the local clock to the server's clock.
    pub fn server_time(&self, local: Time) -> Time {
        Time::from_micros(local.micros().saturating_add(self.skew_micros))
    }

    /// Corrects the skew from a reply's `Date`. Returns how far off the estimate of the server's time was.
    pub fn learn_time(&mut self, date: Time, local: Time) -> Duration {
        let error = Duration::from_micros(self.server_time(local).micros().abs_diff(date.micros()));
        if error > DATE_PRECISION {
            self.skew_micros = date.micros() - local.micros();
        }
        self.last_reply_date = Some(date);
        error
    }

    /// Caps `time` at two days after the latest reply. Expiry uses the result, so that a clock that has jumped ahead
    /// does not delete recent data.
    pub fn capped_by_last_reply(&self, time: Time) -> Time {
        self.last_reply_date.map_or(time, |last_reply| time.min(last_reply + DAY * 2))
    }

    /// Returns a warning if the local clock is far from the server's.
    pub fn clock_warning(&self) -> Option<String> {
        let skew = Duration::from_micros(self.skew_micros.unsigned_abs());
        if skew <= TOLERATED_SKEW {
            return None;
        }
        let direction = if self.skew_micros < 0 { "ahead of" } else { "behind" };
        Some(format!(
            "this machine's clock is {} {direction} the service's; polls go by the service's, but events bear this one's time",
            format_duration(skew)
        ))
    }

    fn is_free(&self) -> bool {
        self.tier.as_deref().is_some_and(|tier| tier.eq_ignore_ascii_case("free"))
    }

    /// Returns the key's daily limit, as stated by the service or implied by the tier.
    pub fn budget(&self) -> DailyLimit {
        if self.stated_limit == DailyLimit::Unknown && self.is_free() {
            DailyLimit::Daily(FREE_DAILY_CREDITS)
        } else {
            self.stated_limit
        }
    }

    /// Returns the calls allowed in a minute, as stated by the service or implied by the tier.
    pub fn rate(&self) -> Option<u32> {
        self.calls_per_minute.or(self.is_free().then_some(FREE_CALLS_PER_MINUTE))
    }

    /// Returns how far back the key can see, or `None` if no limit is known.
    pub fn lookback(&self) -> Option<Duration> {
        let days = self.lookback_days.or(self.is_free().then_some(FREE_LOOKBACK_DAYS))?;
        Some(DAY * days)
    }

    /// Returns the expected cost of a call. Earlier replies take precedence, then `/me`, then the specification.
    pub fn cost(&self, endpoint: Endpoint) -> u32 {
        if let Some(cost) = self.seen_costs.get(endpoint.path) {
            return *cost;
        }
        if let Some(cost) = self.listed_cost(endpoint.path) {
            return cost;
        }
        // The default in `/me` replaces only the specification's default, which is one credit.
        if endpoint.cost == 1
            && let Some(cost) = self.listed_cost("default")
        {
            return cost;
        }
        endpoint.cost
    }

    /// Looks up a cost from `/me`. Its names are undocumented, so the match ignores punctuation and plurals:
    /// `ioc_feed` matches `/iocs/feed`.
    fn listed_cost(&self, wanted: &str) -> Option<u32> {
        let normalize = |name: &str| name.replace(|c: char| !c.is_ascii_alphabetic() || c == 's', "");
        let wanted = normalize(wanted);
        let (_, cost) = self.listed_costs.iter().find(|(name, _)| normalize(name) == wanted)?;
        Some(*cost)
    }

    /// Returns whether `/openapi.json` shows an extra query parameter for the endpoint.
    pub fn supports_parameter(&self, endpoint: Endpoint, parameter: &str) -> bool {
        let names = self.extra_parameters.get(endpoint.path);
        names.is_some_and(|names| names.iter().any(|name| name == parameter))
    }

    /// Returns when the next day's credits can be used. Without a plausible stated reset, this assumes midnight UTC.
    pub fn next_reset(&self, now: Time) -> Time {
        if let Some(stated) = self.resets_at {
            let reset = stated + RESET_MARGIN;
            if reset > now && reset <= now + DAY * 2 {
                return reset;
            }
        }
        (now - RESET_MARGIN).floor(DAY) + DAY + RESET_MARGIN
    }

    /// Returns when the current day's credits were granted.
    pub fn last_reset(&self, now: Time) -> Time {
        (self.next_reset(now) - DAY - RESET_MARGIN).min(now)
    }

    /// Forgets the day's balance if the reset has passed.
    pub fn start_new_day_if_due(&mut self, now: Time) {
        let reset = self.next_reset(now) - RESET_MARGIN;
        if self.resets_at != Some(reset) {
            self.resets_at = Some(reset);
            self.remaining = None;
            self.pack_spent = 0;
        }
    }

    /// Deducts a call's cost from the daily credits, or from a pack if they do not cover the call.
    pub fn charge(&mut self, cost: u32, spent_today: u32) {
        if self.remaining_today(spent_today).is_some_and(|remaining| remaining < cost) {
            self.pack_spent += cost;
            self.pack_balance = self.pack_balance.map(|balance| balance.saturating_sub(cost));
        } else {
            self.remaining = self.remaining.map(|remaining| remaining.saturating_sub(cost));
        }
    }

    /// Returns what is left of the key's daily credits, or `None` if no limit is known.
    fn remaining_today(&self, spent_today: u32) -> Option<u32> {
        match self.budget() {
            DailyLimit::Daily(limit) => Some(self.remaining.unwrap_or(limit.saturating_sub(spent_today))),
            DailyLimit::Unknown => self.remaining,
            DailyLimit::Unlimited => None,
        }
    }

    /// Returns the most that may be spent in a day, given the key's limit and the operator's.
    pub fn spending_limit(&self, limits: Limits) -> DailyLimit {
        let from_packs = self.usable_pack_credits(limits) + self.pack_spent;
        match (self.budget(), limits.daily_credits) {
            (DailyLimit::Daily(key_limit), cap) => {
                let share = (f64::from(key_limit) * limits.share) as u32;
                DailyLimit::Daily(share.saturating_add(from_packs).min(cap.unwrap_or(u32::MAX)))
            }
            (_, Some(cap)) => DailyLimit::Daily(cap),
            (key_limit, None) => key_limit,
        }
    }

    /// Returns what may still be spent before the reset, or `None` if no limit is known.
    pub fn available(&self, limits: Limits, spent_today: u32) -> Option<u32> {
        let within_limit = match self.spending_limit(limits) {
            DailyLimit::Daily(limit) => Some(limit.saturating_sub(spent_today)),
            DailyLimit::Unknown | DailyLimit::Unlimited => None,
        };
        let within_balance = self.usable_balance(limits, spent_today);
        match (within_limit, within_balance) {
            (Some(limit), Some(balance)) => Some(limit.min(balance)),
            _ => within_limit.or(within_balance),
        }
    }

    /// Returns the key's daily credits plus the usable pack credits, or `None` if no limit is known.
    fn usable_balance(&self, limits: Limits, spent_today: u32) -> Option<u32> {
        let daily = self.remaining_today(spent_today)?;
        let pack = self.usable_pack_credits(limits);
        // The server never splits a call between the daily credits and a pack.
        // The two therefore add up only if the pack can pay for any call by itself.
        Some(if pack >= MAX_CALL_COST { daily.saturating_add(pack) } else { daily.max(pack) })
    }

    /// Returns the credits that may still be taken from packs today.
    fn usable_pack_credits(&self, limits: Limits) -> u32 {
        limits.pack_credits.saturating_sub(self.pack_spent).min(self.pack_balance.unwrap_or(0))
    }
}
