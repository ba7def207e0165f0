//! Simulates the account: keys, tokens, scopes, the per-minute rate and the daily credits.

use axum::http::HeaderMap;
use headers::authorization::Bearer;
use headers::{Authorization, HeaderMapExt};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::reply::Reply;
use super::world::{Tier, Token, World};

/// Every tier has these scopes.
const BASIC_SCOPES: [&str; 5] = ["threats:read", "iocs:read", "entities:read", "vulns:read", "darkweb:read"];
const DEFAULT_TOKEN_SECONDS: i64 = 15 * 60;
const SECONDS_PER_DAY: i64 = 86_400;

impl Tier {
    fn name(self) -> &'static str {
        match self {
            Self::Free => "free",
            Self::Starter => "starter",
            Self::Business => "business",
        }
    }

    /// Returns `None` for a tier with unlimited credits.
    pub fn daily_credits(self) -> Option<u32> {
        match self {
            Self::Free => Some(100),
            Self::Starter => Some(1000),
            Self::Business => None,
        }
    }

    fn calls_per_minute(self) -> usize {
        match self {
            Self::Free => 30,
            Self::Starter => 120,
            Self::Business => 600,
        }
    }

    fn extra_scopes(self) -> &'static [&'static str] {
        match self {
            Self::Free => &[],
            Self::Starter => &["feeds:read", "alerts:read"],
            Self::Business => &["feeds:read", "alerts:read", "inventory:read"],
        }
    }
}

fn cost_of(path: &str) -> u32 {
    match path {
        "/me" | "/openapi.json" => 0,
        "/search" => 5,
        "/ask" => 50,
        "/iocs/feed" | "/iocs/export" | "/darkweb/keyword-hits" | "/monitoring/company/threats" => 3,
        _ if path.ends_with("/stix") => 3,
        _ if path.starts_with("/darkweb/ransomware/victim/") => 10,
        _ => 1,
    }
}

fn required_scope(path: &str) -> Option<&'static str> {
    if path.ends_with("/iocs") {
        return Some("iocs:read");
    }
    let first_segment = path.split('/').nth(1)?;
    match first_segment {
        "iocs" => Some("iocs:read"),
        "vulnerabilities" => Some("vulns:read"),
        "darkweb" => Some("darkweb:read"),
        "threats" => Some("threats:read"),
        "feed" | "feeds" => Some("feeds:read"),
        "alerts" => Some("alerts:read"),
        "inventory" => Some("inventory:read"),
        _ => None,
    }
}

fn days_since_epoch(time: Timestamp) -> i64 {
    time.as_second().div_euclid(SECONDS_PER_DAY)
}

impl World {
    fn key_scopes(&self) -> Vec<String> {
        BASIC_SCOPES
            .iter()
            .chain(self.tier.extra_scopes())
            .filter(|scope| !self.missing_scopes.contains(scope))
            .map(ToString::to_string)
            .collect()
    }

    fn has_valid_key(&self, headers: &HeaderMap) -> bool {
        headers.get("x-api-key").is_some_and(|key| key == self.key.as_deref().unwrap_or(super::KEY))
    }

    fn valid_token(&self, headers: &HeaderMap, now: Timestamp) -> Option<&Token> {
        let authorization = headers.typed_get::<Authorization<Bearer>>()?;
        self.tokens.iter().find(|token| token.text == authorization.token() && token.expires > now)
    }

    fn next_reset(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_secs((self.billing_day + 1) * SECONDS_PER_DAY)
    }

    pub(super) fn mint_token(&mut self, headers: &HeaderMap, body: &str) -> Reply {
        if !self.has_valid_key(headers) {
            return Reply::unauthorized();
        }
        let request: Value = serde_json::from_str(body).unwrap_or_default();
        let scopes: Option<Vec<String>> = serde_json::from_value(request["scopes"].clone()).ok();
        if let Some(requested) = &scopes
            && let Some(missing) = requested.iter().find(|scope| !self.key_scopes().contains(scope))
        {
            return Reply::insufficient_scope(missing);
        }
        let seconds = self.token_seconds.unwrap_or(DEFAULT_TOKEN_SECONDS);
        let token = Token {
            text: format!("eyJ.simulated.{}", fastrand::u64(..)),
            scopes,
            expires: self.now() + SignedDuration::from_secs(seconds),
        };
        let reply = json!({
            "access_token": token.text,
            "token_type": "Bearer",
            "expires_in": seconds,
            "scopes": token.scopes,
        });
        self.tokens.push(token);
        Reply::json(200, &reply)
    }

    /// Admits a call and returns the credits charged, or returns the error reply.
    pub(super) fn admit(&mut self, path: &str, headers: &HeaderMap) -> Result<u32, Reply> {
        let now = self.now();
        self.check_access(path, headers, now)?;
        self.count_against_rate(now)?;
        let cost = cost_of(path);
        self.charge(cost, now)?;
        Ok(cost)
    }

    fn check_access(&self, path: &str, headers: &HeaderMap, now: Timestamp) -> Result<(), Reply> {
        let token = self.valid_token(headers, now);
        if token.is_none() && !self.has_valid_key(headers) {
            return Err(Reply::unauthorized());
        }
        let scopes = token.and_then(|token| token.scopes.clone()).unwrap_or_else(|| self.key_scopes());
        if let Some(required) = required_scope(path)
            && !scopes.iter().any(|scope| scope == required)
        {
            return Err(Reply::insufficient_scope(required));
        }
        if path.starts_with("/monitoring") && self.tier != Tier::Business {
            return Err(Reply::upgrade_required());
        }
        Ok(())
    }

    fn count_against_rate(&mut self, now: Timestamp) -> Result<(), Reply> {
        self.recent_calls.retain(|time| now.duration_since(*time) < SignedDuration::from_mins(1));
        if self.recent_calls.len() >= self.tier.calls_per_minute() {
            self.rate_refusals += 1;
            return Err(Reply::too_many_requests("rate_limit_exceeded", 60));
        }
        self.recent_calls.push_back(now);
        Ok(())
    }

    /// Takes `cost` from the daily credits, or from the credit pack if they do not cover the whole cost.
    fn charge(&mut self, cost: u32, now: Timestamp) -> Result<(), Reply> {
        let today = days_since_epoch(now);
        if self.billing_day != today {
            self.billing_day = today;
            self.used_today = 0;
        }
        if self.tier.daily_credits().is_none_or(|limit| self.used_today + cost <= limit) {
            self.used_today += cost;
        } else if self.pack_balance >= cost {
            self.pack_balance -= cost;
        } else {
            self.budget_refusals += 1;
            let retry_seconds = self.next_reset().duration_since(now).as_secs() + 1;
            return Err(Reply::too_many_requests("daily_budget_exceeded", retry_seconds));
        }
        Ok(())
    }

    /// Spends credits as another user of the key would.
    pub fn spend_elsewhere(&mut self, credits: u32) {
        self.billing_day = days_since_epoch(self.now());
        self.used_today += credits;
    }

    /// Sets today's spending so that exactly `credits` are left.
    pub fn leave_credits(&mut self, credits: u32) {
        self.used_today = 0;
        self.spend_elsewhere(self.tier.daily_credits().map_or(0, |limit| limit - credits));
    }

    pub(super) fn add_budget_headers(&self, reply: Reply, cost: u32) -> Reply {
        if !self.switches.budget_headers {
            return reply;
        }
        let reply = reply.with_header("x-request-cost", cost);
        let Some(limit) = self.tier.daily_credits() else { return reply };
        reply
            .with_header("x-ratelimit-limit", limit)
            .with_header("x-ratelimit-remaining", limit.saturating_sub(self.used_today))
            .with_header("x-ratelimit-reset", self.next_reset().as_second())
            .with_header("x-credits-balance", self.pack_balance)
    }

    /// Returns the body of `/me`.
    pub(super) fn me(&self, headers: &HeaderMap) -> Value {
        let limit = self.tier.daily_credits();
        let key_source = if self.has_valid_key(headers) { "api_key" } else { "bearer" };
        json!({
            "tier": self.tier.name(),
            "rate_limit": format!("{}/minute", self.tier.calls_per_minute()),
            "request_costs": {"default": 1, "search": 5, "iocs_feed": 3},
            "credits": {
                "daily_limit": limit,
                "used_today": self.used_today,
                "remaining_today": limit.map(|limit| limit.saturating_sub(self.used_today)),
                "resets_at": limit.map(|_| self.next_reset()),
                "pack_balance": self.pack_balance,
            },
            "key": {"source": key_source, "key_class": "live", "scopes": self.key_scopes()},
        })
    }
}
