//! What `/me` and `/openapi.json` say. Any part may be missing.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::api::meter::{Reading, learn_balance};
use crate::fetch::Body;
use crate::model::Time;
use crate::parse::Row;
use crate::schedule::{Account, DailyLimit};
use crate::sys::text::printable;

/// The parameters beyond the specification that we can use.
const EXTRAS: [&str; 2] = ["ingested_since", "category"];

#[derive(Debug, Default)]
pub struct Me {
    tier: Option<String>,
    per_minute: Option<u32>,
    scopes: Option<Vec<String>>,
    costs: Option<BTreeMap<String, u32>>,
    unlimited: bool,
    balance: Reading,
}

impl Me {
    pub fn read(text: &str) -> Self {
        let mut me: Row<'_> = serde_json::from_str(text).unwrap_or_default();
        let mut credits: Row<'_> = me.take("credits").unwrap_or_default();
        let mut key: Row<'_> = me.take("key").unwrap_or_default();
        // A limit that is there and null means that there is none.
        let stated = credits.has("daily_limit");
        let limit: Option<Option<u32>> = credits.take("daily_limit");
        let by_use = limit
            .flatten()
            .zip(credits.number::<u32>("used_today"))
            .map(|(limit, used)| limit.saturating_sub(used));
        let through_bearer = key.text("source").is_some_and(|source| source == "bearer");
        Self {
            tier: me.text("tier").map(|tier| printable(&tier, 40)),
            per_minute: me
                .text("rate_limit")
                .and_then(|rate| rate.strip_suffix("/minute")?.trim().parse().ok()),
            // A token shows its own scopes, not the key's.
            scopes: key.take("scopes").filter(|_| !through_bearer),
            costs: me.take("request_costs"),
            unlimited: stated && limit == Some(None),
            balance: Reading {
                limit: limit.flatten(),
                remaining: credits.number("remaining_today").or(by_use),
                resets_at: credits.time("resets_at"),
                pack_balance: credits.number("pack_balance"),
                ..Reading::default()
            },
        }
    }

    /// `in_flight` is the cost of the calls that the balance may not include.
    pub fn apply(self, account: &mut Account, now: Time, in_flight: u32) {
        if self.tier.is_some() && self.tier != account.tier {
            (account.tier, account.lookback_days) = (self.tier, None);
        }
        account.per_minute = self.per_minute.or(account.per_minute);
        account.scopes = self.scopes.or(account.scopes.take());
        account.listed_costs = self.costs.unwrap_or_default();
        if self.unlimited {
            (account.budget, account.remaining) = (DailyLimit::Unlimited, None);
        }
        account.refreshed_at = Some(now);
        learn_balance(account, self.balance, in_flight);
    }
}

/// The useful extra parameters of each path, with the paths made relative to the API's root.
pub fn extra_parameters(openapi: &Body) -> BTreeMap<String, Vec<String>> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Document {
        paths: BTreeMap<String, Path>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Path {
        get: Operation,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Operation {
        parameters: Vec<Parameter>,
    }
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Parameter {
        name: String,
    }

    let document: Option<Document> =
        openapi.document().ok().and_then(|json| serde_json::from_slice(&json).ok());
    let extras = document.unwrap_or_default().paths.into_iter().map(|(path, item)| {
        let names = item.get.parameters.into_iter().map(|parameter| parameter.name);
        let relative = path.split_once("/v1").map_or(path.as_str(), |(_, rest)| rest).to_owned();
        (relative, names.filter(|name| EXTRAS.contains(&name.as_str())).collect::<Vec<_>>())
    });
    extras.filter(|(_, names)| !names.is_empty()).collect()
}
