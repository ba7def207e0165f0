//! Shares a day's credits among the sources, and decides which calls can be afforded now.
//!
//! Regular polls take most of the day's credits. The rest is slack for work that cannot be foreseen. Each kind of work
//! must leave enough behind for all more important work until the reset, so none of it can starve the polls.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Account, DailyLimit, Endpoint, Limits};
use crate::model::{DAY, HOUR, MINUTE, Time, human};

/// The service caches its feed for this long, so asking sooner buys nothing.
const CACHE: Duration = Duration::from_secs(15 * 60);
/// The share of the credits that planned intervals take, and the most that set ones may.
const PLANNED_SHARE: f64 = 0.74;
const SET_SHARE: f64 = 0.85;

/// What one source asks of the budget.
#[derive(Clone, Debug)]
pub struct Demand {
    /// The calls that every poll makes.
    pub calls: Vec<Endpoint>,
    /// Its claim on the credits, against the other sources'.
    pub weight: f64,
    pub interval: Option<Duration>,
}

/// Why a call is made, most important first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A poll whose time has come.
    Due,
    /// A poll ahead of its time: a retry, or one that was asked for.
    Early,
    /// Fetching important rows that a poll showed to be missing.
    Recovery,
    Backfill,
    /// Working off a backlog.
    Spare,
    /// Reading old rows again in case they have changed.
    Idle,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub interval: Duration,
    pub credits_per_poll: u32,
    /// The interval in the config, if it could not be afforded.
    pub stretched_from: Option<Duration>,
}

impl Slot {
    pub fn warning(&self) -> Option<String> {
        let (asked, given) = (human(self.stretched_from?), human(self.interval));
        Some(format!(
            "the credits do not cover a poll every {asked}, so the interval is stretched to {given}"
        ))
    }

    pub fn daily_credits(&self) -> f64 {
        f64::from(self.credits_per_poll) * DAY.div_duration_f64(self.interval)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub slots: BTreeMap<String, Slot>,
    pub allowance: DailyLimit,
}

impl Plan {
    pub fn new(demands: &BTreeMap<String, Demand>, account: &Account, limits: Limits) -> Self {
        let allowance = account.allowance(limits);
        let mut slots: BTreeMap<String, Slot> = BTreeMap::new();
        for (name, demand) in demands {
            let credits_per_poll = demand.calls.iter().map(|endpoint| account.cost(*endpoint)).sum();
            let default = if credits_per_poll == 0 { HOUR } else { CACHE };
            slots.insert(
                name.clone(),
                Slot { interval: demand.interval.unwrap_or(default), credits_per_poll, stretched_from: None },
            );
        }
        let credits = f64::from(match allowance {
            DailyLimit::Unlimited => return Self { slots, allowance },
            DailyLimit::Unknown => Account::CAUTIOUS_BUDGET,
            DailyLimit::Daily(credits) => credits.max(1),
        });

        let paying = slots
            .iter_mut()
            .filter(|(_, slot)| slot.credits_per_poll > 0)
            .map(|(name, slot)| (&demands[name], slot));
        let (mut set, open): (Vec<_>, Vec<_>) = paying.partition(|(demand, _)| demand.interval.is_some());
        let asked: f64 = set.iter().map(|(_, slot)| slot.daily_credits()).sum();
        let most = credits * if open.is_empty() { SET_SHARE } else { PLANNED_SHARE };
        if asked > most && allowance != DailyLimit::Unknown {
            fill(set.iter_mut().map(|(demand, slot)| (*demand, &mut **slot)).collect(), most);
        }
        let taken = if allowance == DailyLimit::Unknown {
            0.0
        } else {
            set.iter().map(|(_, slot)| slot.daily_credits()).sum()
        };
        fill(open, (credits * PLANNED_SHARE - taken).max((credits - taken) / 2.0));
        Self { slots, allowance }
    }

    /// What the regular polls cost in a day.
    pub fn daily_credits(&self) -> f64 {
        self.slots.values().map(Slot::daily_credits).sum()
    }
}

/// Shares `credits` by weight. What a source cannot use at its present interval goes to the others.
fn fill(mut sources: Vec<(&Demand, &mut Slot)>, mut credits: f64) {
    let appetite = |(demand, slot): &(&Demand, &mut Slot)| slot.daily_credits() / demand.weight;
    sources.sort_by(|a, b| appetite(a).total_cmp(&appetite(b)));
    let mut weights: f64 = sources.iter().map(|(demand, _)| demand.weight).sum();
    for (demand, slot) in sources {
        let share = credits * demand.weight / weights;
        if slot.daily_credits() > share {
            let seconds = (f64::from(slot.credits_per_poll) * DAY.as_secs_f64() / share.max(0.01))
                .min(86_400.0 * 365.0);
            let step = if seconds > 600.0 { MINUTE * 5 } else { Duration::from_secs(1) };
            slot.interval = step * (seconds / step.as_secs_f64()).ceil() as u32;
            slot.stretched_from = demand.interval;
        }
        credits -= slot.daily_credits();
        weights -= demand.weight;
    }
}

/// The credits at one moment.
#[derive(Clone, Debug)]
pub struct CreditBudget {
    pub plan: Plan,
    /// `None` if nothing limits us.
    pub available: Option<u32>,
    pub spent: u32,
    pub now: Time,
    pub reset: Time,
}

impl CreditBudget {
    /// What may be spent now on work of this priority.
    pub fn spendable(&self, priority: Priority) -> u32 {
        self.available
            .map_or(u32::MAX, |available| available.saturating_sub(self.reserve(priority, self.now)))
    }

    /// The first time at which `cost` can be afforded, if nothing else is spent meanwhile.
    pub fn affordable_at(&self, priority: Priority, cost: u32) -> Time {
        let available = self.available.unwrap_or(u32::MAX);
        let mut times = (0..).map(|step| self.now + MINUTE * 10 * step).take_while(|time| *time < self.reset);
        times
            .find(|time| available.saturating_sub(self.reserve(priority, *time)) >= cost)
            .unwrap_or(self.reset)
    }

    /// A source's interval, lengthened if less is left than the plan needs, as when someone else uses the key.
    pub fn interval(&self, source: &str) -> Duration {
        let Some(slot) = self.plan.slots.get(source) else { return HOUR };
        let needed = self.plan.daily_credits() * self.day_left(self.now);
        match self.available {
            Some(available) if slot.credits_per_poll > 0 && needed > f64::from(available) => {
                slot.interval.mul_f64((needed / f64::from(available.max(1))).min(1e6))
            }
            _ => slot.interval,
        }
    }

    /// What a day leaves for a backfill, once the polls are paid.
    pub fn daily_slack(&self) -> Option<f64> {
        let DailyLimit::Daily(credits) = self.plan.allowance else { return None };
        Some((f64::from(credits) - self.plan.daily_credits()).max(0.0))
    }

    fn day_left(&self, at: Time) -> f64 {
        self.reset.since(at).div_duration_f64(DAY).min(1.0)
    }

    fn reserve(&self, priority: Priority, at: Time) -> u32 {
        let Some(slack) = self.daily_slack() else { return 0 };
        let polls = self.plan.daily_credits();
        // However near the reset is, one more poll of each source may fall due before it.
        let next_polls: u32 = self.plan.slots.values().map(|slot| slot.credits_per_poll).sum();
        let per_day = match priority {
            Priority::Due => return 0,
            Priority::Early => return (polls * 2.0 / 3.0 * self.day_left(at)) as u32,
            Priority::Recovery => polls,
            Priority::Backfill => polls + slack * 0.25,
            Priority::Spare => polls + slack * 0.5,
            Priority::Idle => polls + slack * 0.75,
        };
        ((per_day * self.day_left(at)) as u32).max(next_polls)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: Limits = Limits::NONE;

    fn plan(budget: DailyLimit, limits: Limits, iocs: Option<Duration>) -> Plan {
        let demand =
            |cost, weight, interval| Demand { calls: vec![Endpoint { path: "/", cost }], weight, interval };
        let demands = [
            ("cves", demand(2, 1.0, None)),
            ("iocs", demand(3, 5.0, iocs)),
            ("victims", demand(1, 1.25, None)),
        ];
        let account = Account { budget, pack_balance: Some(2000), ..Account::default() };
        Plan::new(&demands.map(|(name, demand)| (name.into(), demand)).into(), &account, limits)
    }

    fn minutes(plan: &Plan) -> Vec<u64> {
        plan.slots.values().map(|slot| slot.interval.as_secs() / 60).collect()
    }

    #[test]
    fn plans_fit_the_budget_and_never_outrun_the_cache() {
        for credits in [5, 20, 100, 300, 1000] {
            let plan = plan(DailyLimit::Daily(credits), ALL, None);
            assert!(plan.daily_credits() <= f64::from(credits) * PLANNED_SHARE, "{plan:?}");
            assert!(plan.slots.values().all(|slot| slot.interval >= CACHE));
        }
        assert_eq!(minutes(&plan(DailyLimit::Daily(1000), ALL, None)), [15, 15, 15]);
        assert_eq!(minutes(&plan(DailyLimit::Unlimited, ALL, None)), [15, 15, 15]);
        assert_eq!(
            minutes(&plan(DailyLimit::Unknown, ALL, None)),
            minutes(&plan(DailyLimit::Daily(100), ALL, None))
        );
    }

    #[test]
    fn a_set_interval_is_kept_if_affordable_and_stretched_if_not() {
        let hourly = plan(DailyLimit::Daily(100), ALL, Some(HOUR));
        assert_eq!((hourly.slots["iocs"].interval, hourly.slots["iocs"].stretched_from), (HOUR, None));
        let greedy = plan(DailyLimit::Daily(100), ALL, Some(CACHE));
        assert_eq!((greedy.slots["iocs"].interval, greedy.slots["iocs"].stretched_from), (HOUR, Some(CACHE)));
        assert!(greedy.daily_credits() < 90.0);
    }

    #[test]
    fn share_cap_and_packs_set_the_allowance() {
        let allowance = |limits| plan(DailyLimit::Daily(1000), limits, None).allowance;
        assert_eq!(allowance(Limits { share: 0.25, ..ALL }), DailyLimit::Daily(250));
        assert_eq!(allowance(Limits { daily_credits: Some(40), ..ALL }), DailyLimit::Daily(40));
        assert_eq!(allowance(Limits { pack_credits: 50, ..ALL }), DailyLimit::Daily(1050));
    }

    #[test]
    fn lesser_work_leaves_the_polls_their_credits() {
        let now = Time::EPOCH + DAY;
        let credits = CreditBudget {
            plan: plan(DailyLimit::Daily(100), ALL, None),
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
        assert!(f64::from(100 - spendable[2]) > credits.plan.daily_credits() - 1.0);
        let drained = CreditBudget { available: Some(10), ..credits.clone() };
        assert!(drained.interval("iocs") > credits.interval("iocs") * 6);
    }
}
