//! Plans the polling intervals, by sharing a day's credits among the sources.
//!
//! Regular polls get most of the credits. The rest is slack for unplanned work, which
//! [`CreditBudget`](super::CreditBudget) hands out.

use std::collections::BTreeMap;
use std::time::Duration;

use super::account::FREE_DAILY_CREDITS;
use super::{Account, DailyLimit, Endpoint, Limits};
use crate::model::{DAY, HOUR, MINUTE, format_duration};

/// The service caches its feed for this long, so polling more often gains nothing.
const FEED_CACHE_TIME: Duration = Duration::from_secs(15 * 60);
/// The share of the daily credits that regular polls get.
const POLL_SHARE: f64 = 0.74;
/// The larger share that regular polls may get if the operator has set every interval.
const CONFIGURED_POLL_SHARE: f64 = 0.85;
/// A source is planned for at least this many credits a day, which avoids a division by zero.
const MIN_DAILY_CREDITS: f64 = 0.01;
const MAX_INTERVAL_SECONDS: f64 = 365.0 * 86_400.0;
/// An interval longer than this is rounded up to a multiple of five minutes.
const COARSE_ROUNDING_SECONDS: f64 = 600.0;

/// What one source needs from the credit budget.
#[derive(Clone, Debug)]
pub struct Demand {
    /// The calls that every poll makes.
    pub calls: Vec<Endpoint>,
    /// The source's share of the credits, relative to the other sources.
    pub weight: f64,
    /// The interval in the config, if the operator has set one.
    pub interval: Option<Duration>,
}

/// The plan for one source.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SourcePlan {
    pub interval: Duration,
    pub credits_per_poll: u32,
    /// The interval in the config, if the credits do not cover it.
    pub stretched_from: Option<Duration>,
}

impl SourcePlan {
    /// Returns the slot that a source would get with unlimited credits.
    fn unconstrained(demand: &Demand, account: &Account) -> Self {
        let credits_per_poll = demand.calls.iter().map(|endpoint| account.cost(*endpoint)).sum();
        let default_interval = if credits_per_poll == 0 { HOUR } else { FEED_CACHE_TIME };
        Self { interval: demand.interval.unwrap_or(default_interval), credits_per_poll, stretched_from: None }
    }

    /// Returns a warning if the configured interval had to be lengthened.
    pub fn warning(&self) -> Option<String> {
        let configured = format_duration(self.stretched_from?);
        let planned = format_duration(self.interval);
        Some(format!(
            "the credits do not cover a poll every {configured}, so the interval is stretched to {planned}"
        ))
    }

    pub fn daily_credits(&self) -> f64 {
        f64::from(self.credits_per_poll) * DAY.div_duration_f64(self.interval)
    }

    /// Returns the shortest round interval at which the polls cost at most `daily_credits`.
    fn interval_for(&self, daily_credits: f64) -> Duration {
        let daily_credits = daily_credits.max(MIN_DAILY_CREDITS);
        let seconds = f64::from(self.credits_per_poll) * DAY.as_secs_f64() / daily_credits;
        let seconds = seconds.min(MAX_INTERVAL_SECONDS);
        let step = if seconds > COARSE_ROUNDING_SECONDS { MINUTE * 5 } else { Duration::from_secs(1) };
        step * (seconds / step.as_secs_f64()).ceil() as u32
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The slot of each source, by name.
    pub slots: BTreeMap<String, SourcePlan>,
    /// The most that may be spent in a day.
    pub allowance: DailyLimit,
}

impl Plan {
    pub fn new(demands: &BTreeMap<String, Demand>, account: &Account, limits: Limits) -> Self {
        let spending_limit = account.spending_limit(limits);
        let mut slots = BTreeMap::new();
        for (name, demand) in demands {
            slots.insert(name.clone(), SourcePlan::unconstrained(demand, account));
        }

        let paid_sources = slots
            .iter_mut()
            .filter(|(_, slot)| slot.credits_per_poll > 0)
            .map(|(name, slot)| PaidSource { demand: &demands[name], slot });
        let (mut configured, mut automatic): (Vec<_>, Vec<_>) =
            paid_sources.partition(|source| source.demand.interval.is_some());
        match spending_limit {
            DailyLimit::Unlimited => {}
            // The limit is only a guess here, so the configured intervals are neither changed nor counted.
            DailyLimit::Unknown => {
                share_by_weight(&mut automatic, f64::from(FREE_DAILY_CREDITS) * POLL_SHARE)
            }
            DailyLimit::Daily(credits) => fit_to_limit(&mut configured, &mut automatic, credits),
        }
        Self { slots, allowance: spending_limit }
    }

    /// Returns what the regular polls cost in a day.
    pub fn daily_credits(&self) -> f64 {
        self.slots.values().map(SourcePlan::daily_credits).sum()
    }
}

/// A source whose polls cost credits.
struct PaidSource<'a> {
    demand: &'a Demand,
    slot: &'a mut SourcePlan,
}

impl PaidSource<'_> {
    fn credits_per_weight(&self) -> f64 {
        self.slot.daily_credits() / self.demand.weight
    }
}

fn total_daily_credits(sources: &[PaidSource<'_>]) -> f64 {
    sources.iter().map(|source| source.slot.daily_credits()).sum()
}

/// Lengthens intervals to fit the daily limit. Sources with a configured interval are served first.
fn fit_to_limit(configured: &mut [PaidSource<'_>], automatic: &mut [PaidSource<'_>], daily_limit: u32) {
    let credits = f64::from(daily_limit.max(1));
    let configured_share = if automatic.is_empty() { CONFIGURED_POLL_SHARE } else { POLL_SHARE };
    let configured_cap = credits * configured_share;
    if total_daily_credits(configured) > configured_cap {
        share_by_weight(configured, configured_cap);
    }
    // The other sources get the rest of the polls' share, and at least half of all that is left.
    let taken = total_daily_credits(configured);
    share_by_weight(automatic, (credits * POLL_SHARE - taken).max((credits - taken) / 2.0));
}

/// Shares `credits` by weight, and lengthens the interval of each source that would exceed its share.
fn share_by_weight(sources: &mut [PaidSource<'_>], mut credits: f64) {
    // The sources that need least come first, so that what they leave unused goes to the others.
    let mut sources: Vec<_> = sources.iter_mut().collect();
    sources.sort_by(|a, b| a.credits_per_weight().total_cmp(&b.credits_per_weight()));
    let mut total_weight: f64 = sources.iter().map(|source| source.demand.weight).sum();
    for PaidSource { demand, slot } in sources {
        let share = credits * demand.weight / total_weight;
        if slot.daily_credits() > share {
            slot.interval = slot.interval_for(share);
            slot.stretched_from = demand.interval;
        }
        credits -= slot.daily_credits();
        total_weight -= demand.weight;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Time;
    use crate::schedule::{CreditBudget, Priority};

    fn plan(stated_limit: DailyLimit, limits: Limits, iocs_interval: Option<Duration>) -> Plan {
        let demand =
            |cost, weight, interval| Demand { calls: vec![Endpoint { path: "/", cost }], weight, interval };
        let demands = [
            ("cves", demand(2, 1.0, None)),
            ("iocs", demand(3, 5.0, iocs_interval)),
            ("victims", demand(1, 1.25, None)),
        ];
        let account = Account { stated_limit, pack_balance: Some(2000), ..Account::default() };
        Plan::new(&demands.map(|(name, demand)| (name.into(), demand)).into(), &account, limits)
    }

    fn interval_minutes(plan: &Plan) -> Vec<u64> {
        plan.slots.values().map(|slot| slot.interval.as_secs() / 60).collect()
    }

    #[test]
    fn plans_fit_the_budget_and_never_poll_faster_than_the_cache() {
        for credits in [5, 20, 100, 300, 1000] {
            let plan = plan(DailyLimit::Daily(credits), Limits::NONE, None);
            assert!(plan.daily_credits() <= f64::from(credits) * POLL_SHARE, "{plan:?}");
            assert!(plan.slots.values().all(|slot| slot.interval >= FEED_CACHE_TIME));
        }
        assert_eq!(interval_minutes(&plan(DailyLimit::Daily(1000), Limits::NONE, None)), [15, 15, 15]);
        assert_eq!(interval_minutes(&plan(DailyLimit::Unlimited, Limits::NONE, None)), [15, 15, 15]);
        assert_eq!(
            interval_minutes(&plan(DailyLimit::Unknown, Limits::NONE, None)),
            interval_minutes(&plan(DailyLimit::Daily(100), Limits::NONE, None))
        );
    }

    #[test]
    fn a_configured_interval_is_kept_if_affordable_and_stretched_if_not() {
        let hourly = plan(DailyLimit::Daily(100), Limits::NONE, Some(HOUR));
        assert_eq!(hourly.slots["iocs"].interval, HOUR);
        assert_eq!(hourly.slots["iocs"].stretched_from, None);
        let too_frequent = plan(DailyLimit::Daily(100), Limits::NONE, Some(FEED_CACHE_TIME));
        assert_eq!(too_frequent.slots["iocs"].interval, HOUR);
        assert_eq!(too_frequent.slots["iocs"].stretched_from, Some(FEED_CACHE_TIME));
        assert!(too_frequent.daily_credits() < 90.0);
    }

    #[test]
    fn share_cap_and_packs_set_the_spending_limit() {
        let spending_limit = |limits| plan(DailyLimit::Daily(1000), limits, None).allowance;
        assert_eq!(spending_limit(Limits { share: 0.25, ..Limits::NONE }), DailyLimit::Daily(250));
        assert_eq!(spending_limit(Limits { daily_credits: Some(40), ..Limits::NONE }), DailyLimit::Daily(40));
        assert_eq!(spending_limit(Limits { pack_credits: 50, ..Limits::NONE }), DailyLimit::Daily(1050));
    }

    #[test]
    fn lower_priorities_leave_enough_credits_for_the_polls() {
        let now = Time::EPOCH + DAY;
        let credits = CreditBudget {
            plan: plan(DailyLimit::Daily(100), Limits::NONE, None),
            available: Some(100),
            spent: 0,
            now,
            reset: now + DAY,
        };
        let spendable = [
            Priority::Due,
            Priority::Early,
            Priority::Recovery,
            Priority::Backfill,
            Priority::Spare,
            Priority::Idle,
        ]
        .map(|priority| credits.spendable(priority));
        assert!(spendable.is_sorted_by(|a, b| a > b), "{spendable:?}");
        let reserved = 100 - credits.spendable(Priority::Recovery);
        assert!(f64::from(reserved) > credits.plan.daily_credits() - 1.0);
        let drained = CreditBudget { available: Some(10), ..credits.clone() };
        assert!(drained.interval("iocs") > credits.interval("iocs") * 6);
    }
}
