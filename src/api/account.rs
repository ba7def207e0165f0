//! Keeps the stored [`Account`] up to date from `/me`, `/openapi.json` and the envelopes of replies.

use reqwest::StatusCode;

use super::client::Attempt;
use super::meter::LedgerEntry;
use super::{Api, Key, Request, Result, wire};
use crate::fetch::Reply;
use crate::model::{DAY, MINUTE, Time};
use crate::parse;
use crate::schedule::{Account, CreditBudget, Endpoint, Priority};
use crate::sys::blocking;

pub const ME: Endpoint = Endpoint { path: "/me", cost: 0 };
const OPENAPI: Endpoint = Endpoint { path: "/openapi.json", cost: 0 };

/// The last time that this process called `/me`.
#[derive(Clone, Copy)]
pub(super) struct LastRefresh {
    local_time: Time,
    reply_date: Option<Time>,
}

impl LastRefresh {
    fn is_recent(self, now: Time) -> bool {
        (self.local_time..self.local_time + MINUTE).contains(&now)
    }
}

/// The successful reply to an optional call.
struct OptionalReply {
    reply: Box<Reply>,
    entry: LedgerEntry,
}

impl Api {
    /// Returns what is known about the key, and the credits at this moment.
    pub async fn account_and_credits(&self) -> anyhow::Result<(Account, CreditBudget)> {
        let meter = self.shared.meter.clone();
        self.shared.meter.ledger.read(move |ledger| meter.needs.credits(ledger, meter.clock.now())).await
    }

    /// Returns a short hash that changes when the key does.
    pub async fn key_digest(&self) -> Result<String> {
        Ok(Key::read(self.settings()).await?.digest)
    }

    /// Reads the balance again, because other programs may share the key.
    /// The calls cost no credits, and a server need not support them.
    pub async fn refresh(&self) -> Result<()> {
        let mut last_refresh = self.shared.last_refresh.lock().await;
        let key_digest = self.key_digest().await?;
        let now = self.shared.meter.clock.now();
        let (account, _) = self.account_and_credits().await?;
        if account.key_digest != key_digest {
            let new_account = account.for_new_key(key_digest);
            self.shared.meter.update_account(|account, _| *account = new_account).await?;
        } else if let Some(last) = *last_refresh
            && last.is_recent(now)
        {
            self.last_reply_date.send_replace(last.reply_date);
            return Ok(());
        }
        self.refresh_balance().await?;
        *last_refresh = Some(LastRefresh { local_time: now, reply_date: *self.last_reply_date.borrow() });
        self.refresh_extra_parameters().await
    }

    async fn refresh_balance(&self) -> Result<()> {
        let Some(OptionalReply { reply, entry }) = self.call_optional(ME).await? else { return Ok(()) };
        let me = wire::Me::read(&reply.body.small_text());
        let in_flight = self.shared.meter.cost_in_flight(entry).await?;
        self.shared.meter.update_account(move |account, _| me.apply(account, in_flight)).await
    }

    /// Reads `/openapi.json`, at most once a day.
    async fn refresh_extra_parameters(&self) -> Result<()> {
        let (account, credits) = self.account_and_credits().await?;
        if account.openapi_read_at.is_some_and(|read_at| (read_at..read_at + DAY).contains(&credits.now)) {
            return Ok(());
        }
        let openapi = self.call_optional(OPENAPI).await?;
        let parameters =
            blocking(move || openapi.map(|openapi| wire::extra_parameters(&openapi.reply.body))).await;
        let update = |account: &mut Account, now| {
            account.extra_parameters = parameters.unwrap_or_default();
            account.openapi_read_at = Some(now);
        };
        self.shared.meter.update_account(update).await
    }

    /// Makes a call that polling can do without. The call is not retried, and most failures give `None`.
    async fn call_optional(&self, endpoint: Endpoint) -> Result<Option<OptionalReply>> {
        let key = Key::read(self.settings()).await?;
        let request = Request::new(endpoint, Priority::Due);
        let Attempt::Replied { reply, entry } = self.attempt(&request, &key).await? else { return Ok(None) };
        if reply.status.is_success() {
            return Ok(Some(OptionalReply { reply, entry }));
        }
        if reply.status == StatusCode::TOO_MANY_REQUESTS {
            self.record_throttling(&reply, &key).await?;
        }
        Ok(None)
    }

    /// Records the tier and the lookback that a reply's envelope states.
    pub async fn learn_tier(&self, envelope: &parse::Envelope) -> Result<()> {
        let tier = envelope.tier.clone();
        let lookback_days = envelope.lookback_days;
        if tier.is_none() && lookback_days.is_none() {
            return Ok(());
        }
        let update = move |account: &mut Account, _| {
            account.tier = tier.or(account.tier.take());
            account.lookback_days = lookback_days.or(account.lookback_days);
        };
        self.shared.meter.update_account(update).await
    }
}
