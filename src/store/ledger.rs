//! What the key has cost and what is known about it, shared by every process that uses this store.

use anyhow::Result;

use super::{Meta, Reader, Tx};
use crate::model::{MINUTE, Time};
use crate::schedule::Account;

impl Reader<'_> {
    pub fn account(&self) -> Result<Account> {
        self.meta(Meta::Account)
    }

    pub fn spent_since(&self, since: Time) -> Result<u32> {
        Ok(self.value("SELECT sum(cost) FROM ledger WHERE time >= ?", [since])?.unwrap_or(0))
    }

    /// When the `nth` most recent call before `now` was made, counting from 1.
    pub fn nth_latest_call(&self, nth: u32, now: Time) -> Result<Option<Time>> {
        let sql = "SELECT time FROM ledger WHERE time <= ? ORDER BY time DESC LIMIT 1 OFFSET ?";
        self.value(sql, (now + MINUTE, nth.saturating_sub(1)))
    }

    /// The cost of the other calls that the balance in `call`'s reply may not include.
    pub fn cost_in_flight(&self, call: i64, now: Time) -> Result<u32> {
        let sql = "SELECT sum(cost) FROM ledger WHERE time >= ?2 AND (id > ?1 OR id < ?1 AND NOT settled)";
        Ok(self.value(sql, (call, now - MINUTE))?.unwrap_or(0))
    }
}

impl Tx<'_> {
    pub fn set_account(&mut self, account: &Account) -> Result<()> {
        self.set_meta(Meta::Account, account)
    }

    /// Enters a call before it is made, so that a crash cannot hide its cost.
    pub fn enter_call(&mut self, time: Time, cost: u32) -> Result<i64> {
        self.run("INSERT INTO ledger (time, cost, settled) VALUES (?, ?, 0)", (time, cost))?;
        Ok(self.db.last_insert_rowid())
    }

    pub fn settle_call(&mut self, call: i64, time: Time, cost: u32) -> Result<()> {
        self.run("UPDATE ledger SET time = ?, cost = ?, settled = 1 WHERE id = ?", (time, cost, call))
            .map(drop)
    }
}
