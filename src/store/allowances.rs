//! The values unblocked with `iocsync allow`.

use anyhow::Result;

use super::{Reader, Tx};
use crate::model::{Allowance, Time};

impl Reader<'_> {
    /// Those in force at `now`.
    pub fn allowances(&self, now: Time) -> Result<Vec<Allowance>> {
        let sql = "SELECT key, reason, created, until FROM allowances WHERE until IS NULL OR until > ? ORDER BY key";
        self.all(sql, [now], |row| {
            let (key, reason, created, until) = row.try_into()?;
            Ok(Allowance { key, reason, created, until })
        })
    }
}

impl Tx<'_> {
    pub fn allow(&mut self, allowance: &Allowance) -> Result<()> {
        let Allowance { key, reason, created, until } = allowance;
        self.run("INSERT OR REPLACE INTO allowances VALUES (?, ?, ?, ?)", (key, reason, created, until))
            .map(drop)
    }

    /// Returns whether it was allowed.
    pub fn disallow(&mut self, key: &str) -> Result<bool> {
        Ok(self.run("DELETE FROM allowances WHERE key = ?", [key])? > 0)
    }
}
