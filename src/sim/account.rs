//! Keys, tokens, scopes, the minute rate and the daily credits.

use axum::http::HeaderMap;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::routes::Reply;
use super::world::{Tier, Token, World};

const READ_SCOPES: [&str; 5] = ["threats:read", "iocs:read", "entities:read", "vulns:read", "darkweb:read"];

impl Tier {
    fn name(self) -> &'static str {
        ["free", "starter", "business"][self as usize]
    }

    pub fn daily_credits(self) -> Option<u32> {
        [Some(100), Some(1000), None][self as usize]
    }

    fn per_minute(self) -> usize {
        [30, 120, 600][self as usize]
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

fn scope_of(path: &str) -> Option<&'static str> {
    match path.split('/').nth(1)? {
        _ if path.ends_with("/iocs") => Some("iocs:read"),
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

fn forbidden(code: &str, scope: Option<&str>) -> Reply {
    let message = scope.map_or("This endpoint needs a higher plan.".into(), |scope| {
        format!("This endpoint requires the '{scope}' scope.")
    });
    Reply::json(
        403,
        &json!({"error": "Forbidden", "detail": {"error": code, "message": message, "required_scope": scope}}),
    )
}

fn unauthorized() -> Reply {
    Reply::json(401, &json!({"error": "Unauthorized", "detail": "Authentication required"}))
}

pub fn too_many(code: &str, seconds: i64) -> Reply {
    let reply = Reply::json(
        429,
        &json!({"error": "Too Many Requests", "detail": {"error": code, "retry_after": seconds}}),
    );
    reply.with("retry-after", seconds)
}

impl World {
    fn scopes(&self) -> Vec<String> {
        let more: &[&str] =
            [&[][..], &["feeds:read", "alerts:read"], &["feeds:read", "alerts:read", "inventory:read"]]
                [self.tier as usize];
        READ_SCOPES
            .iter()
            .chain(more)
            .filter(|scope| !self.missing_scopes.contains(scope))
            .map(ToString::to_string)
            .collect()
    }

    fn has_key(&self, headers: &HeaderMap) -> bool {
        headers.get("x-api-key").is_some_and(|key| key == self.key.as_deref().unwrap_or(super::KEY))
    }

    fn reset(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_hours((self.day + 1) * 24)
    }

    pub(super) fn mint(&mut self, headers: &HeaderMap, body: &str) -> Reply {
        let scopes: Option<Vec<String>> = serde_json::from_str::<Value>(body)
            .ok()
            .and_then(|body| serde_json::from_value(body["scopes"].clone()).ok());
        if !self.has_key(headers) {
            return unauthorized();
        }
        if let Some(lacking) = scopes.iter().flatten().find(|scope| !self.scopes().contains(scope)) {
            return forbidden("insufficient_scope", Some(lacking));
        }
        let seconds = self.token_seconds.unwrap_or(900);
        let token = Token {
            text: format!("eyJ.simulated.{}", fastrand::u64(..)),
            scopes,
            expires: self.now() + SignedDuration::from_secs(seconds),
        };
        let reply = json!({"access_token": token.text, "token_type": "Bearer", "expires_in": seconds, "scopes": token.scopes});
        self.tokens.push(token);
        Reply::json(200, &reply)
    }

    /// Lets a call in and charges for it, or refuses it.
    pub(super) fn admit(&mut self, path: &str, headers: &HeaderMap) -> Result<u32, Reply> {
        let now = self.now();
        let bearer =
            headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let token =
            self.tokens.iter().find(|token| Some(token.text.as_str()) == bearer && token.expires > now);
        if token.is_none() && !self.has_key(headers) {
            return Err(unauthorized());
        }
        let scopes = token.and_then(|token| token.scopes.clone()).unwrap_or_else(|| self.scopes());
        if let Some(scope) = scope_of(path).filter(|scope| !scopes.iter().any(|granted| granted == scope)) {
            return Err(forbidden("insufficient_scope", Some(scope)));
        }
        if path.starts_with("/monitoring") && self.tier != Tier::Business {
            return Err(forbidden("upgrade_required", None));
        }

        self.last_minute.retain(|then| now.duration_since(*then) < SignedDuration::from_mins(1));
        if self.last_minute.len() >= self.tier.per_minute() {
            self.rate_refusals += 1;
            return Err(too_many("rate_limit_exceeded", 60));
        }
        self.last_minute.push_back(now);

        if std::mem::replace(&mut self.day, now.as_second().div_euclid(86_400)) != self.day {
            self.used_today = 0;
        }
        let cost = cost_of(path);
        if self.tier.daily_credits().is_none_or(|limit| self.used_today + cost <= limit) {
            self.used_today += cost;
        } else if self.pack_balance >= cost {
            self.pack_balance -= cost;
        } else {
            self.budget_refusals += 1;
            return Err(too_many("daily_budget_exceeded", self.reset().duration_since(now).as_secs() + 1));
        }
        Ok(cost)
    }

    /// Spends credits as another user of the key would.
    pub fn spend_elsewhere(&mut self, credits: u32) {
        self.day = self.now().as_second().div_euclid(86_400);
        self.used_today += credits;
    }

    /// The same, until only so many of today's are left.
    pub fn leave_credits(&mut self, credits: u32) {
        self.used_today = 0;
        self.spend_elsewhere(self.tier.daily_credits().map_or(0, |limit| limit - credits));
    }

    pub(super) fn add_budget_headers(&self, reply: Reply, cost: u32) -> Reply {
        match self.tier.daily_credits() {
            _ if !self.switches.budget_headers => reply,
            None => reply.with("x-request-cost", cost),
            Some(limit) => reply
                .with("x-request-cost", cost)
                .with("x-ratelimit-limit", limit)
                .with("x-ratelimit-remaining", limit.saturating_sub(self.used_today))
                .with("x-ratelimit-reset", self.reset().as_second())
                .with("x-credits-balance", self.pack_balance),
        }
    }

    pub(super) fn me(&self, headers: &HeaderMap) -> Value {
        let limit = self.tier.daily_credits();
        json!({
            "tier": self.tier.name(),
            "rate_limit": format!("{}/minute", self.tier.per_minute()),
            "request_costs": {"default": 1, "search": 5, "iocs_feed": 3},
            "credits": {
                "daily_limit": limit,
                "used_today": self.used_today,
                "remaining_today": limit.map(|limit| limit.saturating_sub(self.used_today)),
                "resets_at": limit.map(|_| self.reset()),
                "pack_balance": self.pack_balance,
            },
            "key": {"source": if self.has_key(headers) { "api_key" } else { "bearer" }, "key_class": "live", "scopes": self.scopes()},
        })
    }
}
