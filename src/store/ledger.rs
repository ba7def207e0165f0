//! The ledger of calls to the API, and what is known about the key. Every process that uses the store shares them.

use std::ops::Deref;

use anyhow::Result;

use super::Tx;
use super::db::{Db, Meta};
use crate::model::{MINUTE, Time};
use crate::schedule::Account;

pub struct Ledger<'a>(pub(super) Db<'a>);

impl Ledger<'_> {
    pub fn account(&self) -> Result<Account> {
        self.0.meta(Meta::Account)
    }

    pub fn spent_since(&self, since: Time) -> Result<u32> {
        Ok(self.0.value("SELECT sum(cost) FROM ledger WHERE time >= ?", [since])?.unwrap_or(0))
    }

    /// Returns when the `nth` most recent call before `now` was made, counting from 1.
    pub fn nth_latest_call(&self, nth: u32, now: Time) -> Result<Option<Time>> {
        let sql = "SELECT time FROM ledger WHERE time <= ? ORDER BY time DESC LIMIT 1 OFFSET ?";
        self.0.value(sql, (now + MINUTE, nth.saturating_sub(1)))
    }

    /// Returns the cost of the other calls, which the balance in `call`'s reply may not include.
    pub fn cost_in_flight(&self, call: i64, now: Time) -> Result<u32> {
        let sql = "SELECT sum(cost) FROM ledger WHERE time >= ?2 AND (id > ?1 OR id < ?1 AND NOT settled)";
        Ok(self.0.value(sql, (call, now - MINUTE))?.unwrap_or(0))
    }
}

pub struct LedgerWriter<'a>(Ledger<'a>);

impl<'a> Tx<'a> {
    pub fn ledger_writer(&self) -> LedgerWriter<'a> {
        LedgerWriter(self.ledger())
    }
}

impl<'a> Deref for LedgerWriter<'a> {
    type Target = Ledger<'a>;

    fn deref(&self) -> &Ledger<'a> {
        &self.0
    }
}

impl LedgerWriter<'_> {
    pub fn set_account(&self, account: &Account) -> Result<()> {
        self.db().set_meta(Meta::Account, account)
    }

    /// Enters a call before it is made, so that a crash cannot hide its cost. Returns the call's id.
    pub fn enter_call(&self, time: Time, cost: u32) -> Result<i64> {
        self.db().run("INSERT INTO ledger (time, cost, settled) VALUES (?, ?, 0)", (time, cost))?;
        Ok(self.db().last_insert_id())
    }

    pub fn settle_call(&self, call: i64, time: Time, cost: u32) -> Result<()> {
        self.db().run("UPDATE ledger SET time = ?, cost = ?, settled = 1 WHERE id = ?", (time, cost, call))
    }

    fn db(&self) -> Db<'_> {
        self.0.0
    }
}
