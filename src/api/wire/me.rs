//! Parses the reply of `/me`, which describes the key. Any field may be missing.

use std::collections::BTreeMap;

use crate::api::meter::Balance;
use crate::parse::Row;
use crate::schedule::{Account, DailyLimit};
use crate::sys::text::printable;

const MAX_TIER_LENGTH: usize = 40;

#[derive(Debug, Default)]
pub struct Me {
    tier: Option<String>,
    calls_per_minute: Option<u32>,
    scopes: Option<Vec<String>>,
    costs: Option<BTreeMap<String, u32>>,
    is_unlimited: bool,
    balance: Balance,
}

impl Me {
    pub fn read(text: &str) -> Self {
        let mut me: Row<'_> = serde_json::from_str(text).unwrap_or_default();
        let mut credits: Row<'_> = me.take("credits").unwrap_or_default();
        let mut key: Row<'_> = me.take("key").unwrap_or_default();

        // An explicit null means that the key has no limit. A missing field says nothing.
        let limit_field = credits.take::<serde_json::Value>("daily_limit");
        let is_unlimited = limit_field.as_ref().is_some_and(serde_json::Value::is_null);
        let daily_limit: Option<u32> = limit_field.and_then(|limit| serde_json::from_value(limit).ok());
        let used_today: Option<u32> = credits.number("used_today");
        let unused_today = daily_limit.zip(used_today).map(|(limit, used)| limit.saturating_sub(used));

        // When a token makes the call, the reply shows the token's scopes and not the key's.
        let is_token = key.text("source").is_some_and(|source| source == "bearer");
        let scopes = if is_token { None } else { key.take("scopes") };

        Self {
            tier: me.text("tier").map(|tier| printable(&tier, MAX_TIER_LENGTH)),
            calls_per_minute: me.text("rate_limit").and_then(|rate| parse_calls_per_minute(&rate)),
            scopes,
            costs: me.take("request_costs"),
            is_unlimited,
            balance: Balance {
                daily_limit,
                remaining: credits.number("remaining_today").or(unused_today),
                resets_at: credits.time("resets_at"),
                pack_balance: credits.number("pack_balance"),
            },
        }
    }

    /// Updates `account`. `in_flight` is the cost of calls that the balance may not include yet.
    pub fn apply(self, account: &mut Account, in_flight: u32) {
        if self.tier.is_some() && self.tier != account.tier {
            account.tier = self.tier;
            account.lookback_days = None;
        }
        account.calls_per_minute = self.calls_per_minute.or(account.calls_per_minute);
        account.scopes = self.scopes.or(account.scopes.take());
        account.listed_costs = self.costs.unwrap_or_default();
        if self.is_unlimited {
            account.stated_limit = DailyLimit::Unlimited;
            account.remaining = None;
        }
        self.balance.apply(account, in_flight);
    }
}

/// Parses a rate such as `30/minute`.
fn parse_calls_per_minute(rate: &str) -> Option<u32> {
    rate.strip_suffix("/minute")?.trim().parse().ok()
}
